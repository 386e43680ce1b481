//! Serves the status document and the incident list on one Unix socket each, so that `ioregime status` and
//! `ioregime incidents` need no password or certificate.
//!
//! Each socket is in the abstract namespace and named after the TCP port, so it needs no file system entry.

use std::io::{self, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use rustix::process::{getegid, geteuid};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;
use tokio::net::unix::UCred;
use tracing::warn;

use super::{SnapshotStore, routes};
use crate::monitor::Snapshot;

/// The timeout for writing the status document, and for each `read` call of the client.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(3);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(3);

/// A JSON document that the daemon serves both over HTTP and on a Unix socket.
#[derive(Clone, Copy)]
pub struct ApiDocument {
    /// The HTTP path.
    pub path: &'static str,
    /// The part of the socket name that precedes the port.
    socket_prefix: &'static str,
    render_json: fn(&SnapshotStore, &Snapshot) -> String,
}

impl ApiDocument {
    /// The status document.
    pub const STATUS: Self =
        Self { path: routes::STATUS_PATH, socket_prefix: "ioregime-status", render_json: routes::render_status_json };
    /// The incident list.
    pub const INCIDENTS: Self = Self {
        path: routes::INCIDENTS_PATH,
        socket_prefix: "ioregime-incidents",
        render_json: routes::render_incidents_json,
    };
}

fn get_socket_address(document: ApiDocument, port: u16) -> io::Result<net::SocketAddr> {
    net::SocketAddr::from_abstract_name(format!("{}-{port}", document.socket_prefix))
}

/// Binds the socket of `document` for the TCP port `port`, or logs a warning and returns `None`. A daemon without
/// authentication binds it too, so that no other process holds the name when a reload enables authentication.
pub fn bind_listener(document: ApiDocument, port: u16) -> Option<UnixListener> {
    let bind_socket = || {
        let listener = net::UnixListener::bind_addr(&get_socket_address(document, port)?)?;
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener)
    };
    bind_socket()
        .inspect_err(|error| {
            warn!(port, %error, "cannot bind the status socket, which local commands need with TLS or passwords");
        })
        .ok()
}

/// Writes `document` to each trusted peer, and closes the connection of any other peer. Never returns.
pub async fn serve_document(document: ApiDocument, listener: UnixListener, store: Arc<SnapshotStore>) {
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        if stream.peer_cred().is_ok_and(is_trusted_peer)
            && let Some(snapshot) = store.get_latest_snapshot()
        {
            let json = (document.render_json)(&store, &snapshot);
            tokio::time::timeout(TRANSFER_TIMEOUT, stream.write_all(json.as_bytes())).await.ok();
        }
    }
}

/// Returns whether `peer` is root or has the daemon's user or primary group. Other users need the HTTP password.
fn is_trusted_peer(peer: UCred) -> bool {
    peer.uid() == 0 || peer.uid() == geteuid().as_raw() || peer.gid() == getegid().as_raw()
}

/// Connects to the socket of `document` of the daemon on this node that listens on the TCP port `port`.
pub fn connect_to_daemon(document: ApiDocument, port: u16) -> io::Result<UnixStream> {
    UnixStream::connect_addr(&get_socket_address(document, port)?)
}

/// Reads the JSON document from a connected status socket.
pub fn read_status_json(mut stream: UnixStream) -> anyhow::Result<String> {
    stream.set_read_timeout(Some(TRANSFER_TIMEOUT))?;
    let mut json = String::new();
    stream.read_to_string(&mut json)?;
    ensure!(
        !json.is_empty(),
        "the status socket refused uid {}: only root and the daemon's user or group may query it",
        geteuid().as_raw()
    );
    Ok(json)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn status_socket_closed_without_data_reports_refused_uid() {
        let (client_stream, _) = UnixStream::pair().unwrap();
        let message = read_status_json(client_stream).unwrap_err().to_string();
        assert!(
            message.starts_with(&format!("the status socket refused uid {}:", geteuid().as_raw())),
            "expected the prefix `the status socket refused uid` and the effective uid, got {message:?}"
        );
    }
}
