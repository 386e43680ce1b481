//! Serves one TCP connection: the TLS handshake, HTTP/1.1 through hyper, and the timeouts.

use std::cell::Cell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Request};
use axum::response::Response;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{Notify, watch};
use tokio_rustls::TlsAcceptor;
use tracing::debug;

use super::auth::{self, RequestContext};
use super::pending_responses::{PendingResponses, SharedBody};
use super::{TlsPolicy, WebPolicy};

/// The combined timeout for the TLS handshake and the headers of the first request.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The keep-alive timeout. The value exceeds scrape intervals of up to 5 min, so that Prometheus can reuse its
/// connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(330);
/// The `TCP_USER_TIMEOUT` for a client that reads no part of its response.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// The size of hyper's read buffer, which bounds the head of a request.
const MAX_REQUEST_BYTES: usize = 64 << 10;

/// The state of one connection that its task shares with the eviction loop.
pub struct ClientConnection {
    /// The IP address of the client.
    pub client_address: IpAddr,
    activity: Cell<ConnectionActivity>,
}

/// The last use time and request state of a connection, which determine its timeout and its eviction order.
#[derive(Clone, Copy)]
pub struct ConnectionActivity {
    /// The time of the last request that the policy accepted, or else the time of `accept`.
    pub last_use_time: Instant,
    has_sent_request: bool,
}

/// The router, the `WebPolicy` receiver and the `PendingResponses` that all connections share.
pub struct ConnectionHandler {
    router: TowerToHyperService<Router>,
    policy_receiver: watch::Receiver<Arc<WebPolicy>>,
    pending_responses: PendingResponses,
}

impl ClientConnection {
    /// Creates the state of a connection that has just been accepted.
    pub fn new(client_address: IpAddr) -> Self {
        let activity = ConnectionActivity { last_use_time: Instant::now(), has_sent_request: false };
        Self { client_address, activity: activity.into() }
    }

    /// Returns a copy of the connection's current `ConnectionActivity`.
    pub fn get_activity(&self) -> ConnectionActivity {
        self.activity.get()
    }
}

impl ConnectionHandler {
    /// Creates a handler that passes requests to `router`, with the latest policy from `policy_receiver`.
    pub fn new(router: Router, policy_receiver: watch::Receiver<Arc<WebPolicy>>) -> Self {
        Self { router: TowerToHyperService::new(router), policy_receiver, pending_responses: Default::default() }
    }

    /// Serves `stream` until the client closes it, `FIRST_REQUEST_TIMEOUT`, `IDLE_TIMEOUT` or `WRITE_TIMEOUT` expires,
    /// or `MAX_REQUEST_BYTES` or `MAX_PENDING_BYTES` is exceeded.
    pub async fn handle_connection(self: Rc<Self>, stream: TcpStream, connection: Rc<ClientConnection>) {
        stream.set_nodelay(true).ok();
        rustix::net::sockopt::set_tcp_user_timeout(&stream, WRITE_TIMEOUT.as_millis() as u32).ok();
        let policy = self.policy_receiver.borrow().clone();
        let mut session = std::pin::pin!(async {
            match &policy.tls {
                None => self.serve_http(stream, &connection, &policy).await,
                // Without the box, the future of every plain connection would be large enough for the TLS state.
                Some(tls) => Box::pin(self.serve_https(stream, tls, &connection, &policy)).await,
            }
        });
        let is_still_open = tokio::time::timeout(FIRST_REQUEST_TIMEOUT, &mut session).await.is_err();
        if is_still_open && connection.get_activity().has_sent_request {
            session.await;
        }
    }

    async fn serve_https(
        &self,
        stream: TcpStream,
        tls: &TlsPolicy,
        connection: &ClientConnection,
        initial_policy: &Arc<WebPolicy>,
    ) {
        let client = connection.client_address;
        match TlsAcceptor::from(tls.config.clone()).accept(stream).await {
            Ok(stream) if tls.is_client_allowed(stream.get_ref().1.peer_certificates()) => {
                self.serve_http(stream, connection, initial_policy).await;
            }
            Ok(_) => debug!(%client, "the client certificate has no name from client_allowed_sans"),
            Err(error) => debug!(%client, %error, "the TLS handshake failed"),
        }
    }

    /// Serves requests from `stream`. `initial_policy` is the policy under which the connection was accepted.
    async fn serve_http(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        connection: &ClientConnection,
        initial_policy: &Arc<WebPolicy>,
    ) {
        let close_signal = &Rc::new(Notify::new());
        let service = service_fn(|request| async move {
            let mut response = self.handle_request(request, connection, initial_policy).await;
            if let Some(body) = response.extensions_mut().remove::<SharedBody>() {
                self.pending_responses.register_response(&body, close_signal);
            }
            Ok::<_, !>(response)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_REQUEST_BYTES);
        tokio::select! {
            _ = builder.serve_connection(TokioIo::new(stream), service) => {}
            () = close_signal.notified() => {}
        }
    }

    async fn handle_request(
        &self,
        mut request: Request<Incoming>,
        connection: &ClientConnection,
        initial_policy: &Arc<WebPolicy>,
    ) -> Response {
        connection.activity.update(|activity| ConnectionActivity { has_sent_request: true, ..activity });
        let client_address = connection.client_address;
        let policy = self.policy_receiver.borrow().clone();
        let is_policy_reloaded = !Arc::ptr_eq(&policy, initial_policy);
        request.extensions_mut().insert(RequestContext { client_address, policy });
        let method = request.method().clone();
        let uri = request.uri().clone();

        let Ok(mut response) = self.router.call(request).await;
        let status = response.status();
        // The query string and the headers are not logged, because they may hold credentials.
        debug!(client = %client_address, %method, path = uri.path(), status = status.as_u16(), "handled a request");
        if !auth::is_rejection(status) {
            connection.activity.update(|activity| ConnectionActivity { last_use_time: Instant::now(), ..activity });
        }
        if is_policy_reloaded {
            // The client must reconnect, so that its handshake uses the reloaded certificates.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}
