//! Binds the TCP port and runs the HTTP server on a dedicated sandboxed thread.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::LocalSet;
use tracing::info;

use super::auth::Authenticator;
use super::connection::ConnectionHandler;
use super::status_socket::ApiDocument;
use super::{SnapshotStore, WebPolicy, listener, routes, status_socket};
use crate::sys::sandbox::{self, SandboxProfile};

/// A listening TCP socket whose connections wait in the backlog until [`BoundPort::start_server`].
pub struct BoundPort(std::net::TcpListener);

/// The handle of the server thread. Dropping the handle stops the thread and frees the port.
pub struct HttpServer {
    policy_sender: watch::Sender<Arc<WebPolicy>>,
}

/// A reloaded policy lacks an access restriction that the running policy has.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("disabling {feature} requires a restart")]
pub struct SecurityDowngradeError {
    feature: &'static str,
}

impl BoundPort {
    /// Listens on `address`, which has the format `HOST:PORT`.
    pub fn bind(address: &str) -> anyhow::Result<Self> {
        let listener = std::net::TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        // The standard library's backlog of 128 would drop a burst of connections, whose clients then retry after 1 s.
        rustix::net::listen(&listener, i32::MAX)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// Starts the server thread. `background_task` runs on that thread, so it progresses only while the server does.
    pub fn start_server(
        self,
        store: Arc<SnapshotStore>,
        policy: Option<WebPolicy>,
        background_task: impl Future<Output = ()> + Send + 'static,
    ) -> anyhow::Result<HttpServer> {
        let address = self.0.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let runtime_guard = runtime.enter();
        let tcp_listener = TcpListener::from_std(self.0)?;
        for document in [ApiDocument::STATUS, ApiDocument::INCIDENTS] {
            if let Some(listener) = status_socket::bind_listener(document, address.port()) {
                runtime.spawn(status_socket::serve_document(document, listener, store.clone()));
            }
        }
        drop(runtime_guard);

        let policy = Arc::new(policy.unwrap_or_default());
        let (policy_sender, policy_receiver) = watch::channel(policy.clone());
        let run_thread = move || {
            runtime.spawn(background_task);
            LocalSet::new().block_on(&runtime, serve_http_until_stopped(tcp_listener, store, policy_receiver));
        };
        sandbox::run_sandboxed(SandboxProfile::NoFiles, || {
            std::thread::Builder::new().name("web".into()).spawn(run_thread)
        })?;
        log_listen_address(address, &policy);
        Ok(HttpServer { policy_sender })
    }
}

impl HttpServer {
    /// Applies `policy` to new requests. Fails with `SecurityDowngradeError` if `policy` disables an enabled security
    /// feature, for example because the file was truncated.
    pub fn update_policy(&self, policy: WebPolicy) -> Result<(), SecurityDowngradeError> {
        let old_features = self.policy_sender.borrow().list_security_features();
        let new_features = policy.list_security_features();
        if let Some(feature) = old_features.into_iter().find(|feature| !new_features.contains(feature)) {
            return Err(SecurityDowngradeError { feature });
        }
        self.policy_sender.send_replace(Arc::new(policy));
        Ok(())
    }
}

/// Serves HTTP until the [`HttpServer`], which holds the sender of `policy_receiver`, is dropped.
async fn serve_http_until_stopped(
    tcp_listener: TcpListener,
    store: Arc<SnapshotStore>,
    mut policy_receiver: watch::Receiver<Arc<WebPolicy>>,
) {
    let authenticator = Arc::new(Authenticator::default());
    let router = routes::create_router(store, authenticator.clone());
    let handler = Rc::new(ConnectionHandler::new(router, policy_receiver.clone()));
    tokio::select! {
        () = listener::accept_connections(tcp_listener, handler) => {}
        () = authenticator.password_checker.run_password_checks() => {}
        () = async { while policy_receiver.changed().await.is_ok() {} } => {}
    }
}

fn log_listen_address(address: SocketAddr, policy: &WebPolicy) {
    let scheme = if policy.tls.is_some() { "https" } else { "http" };
    info!(version = %env!("CARGO_PKG_VERSION"), url = %format_args!("{scheme}://{address}/"), "listening");
    let features = policy.list_security_features();
    if !features.is_empty() {
        info!(security_features = features.join(", "), "security features are enabled on {address}");
    } else if !address.ip().is_loopback() {
        info!(%address, "serving without TLS or authentication; set --web.config.file to enable them");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_policy_with_user(user_name: &str) -> WebPolicy {
        WebPolicy { password_hashes: [(user_name.into(), "hash".into())].into(), ..WebPolicy::default() }
    }

    #[test]
    fn policy_update_without_passwords_is_rejected_and_keeps_current_policy() {
        let server = HttpServer { policy_sender: watch::Sender::new(Arc::default()) };
        assert_eq!(server.update_policy(create_policy_with_user("alice")), Ok(()));
        assert_eq!(server.update_policy(create_policy_with_user("bob")), Ok(()));
        assert_eq!(server.update_policy(WebPolicy::default()), Err(SecurityDowngradeError { feature: "passwords" }));
        assert_eq!(Vec::from_iter(server.policy_sender.borrow().password_hashes.keys()), ["bob"]);
    }
}
