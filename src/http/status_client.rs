//! Fetches the status or the incidents of a running daemon: over HTTP, or from a Unix socket if HTTP needs credentials.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use anyhow::Context;

use super::status_socket::{self, ApiDocument};
use crate::incident::IncidentList;
use crate::output::status::NodeStatus;
use crate::sys::hostname::get_hostname;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// A blocking client for the daemon at one address.
#[derive(Clone)]
pub struct StatusClient {
    /// The daemon's address as `HOST:PORT`.
    address: String,
    is_own_address: bool,
    /// The port that names the daemon's status socket. `None` if the daemon is on another node.
    status_socket_port: Option<u16>,
}

impl StatusClient {
    /// Creates a client for the daemon whose `listen` setting is `listen_address`. Blocks on name resolution.
    pub fn new(listen_address: &str) -> Self {
        let address = replace_wildcard_with_loopback(listen_address);
        let resolved_addresses = Vec::from_iter(address.to_socket_addrs().into_iter().flatten());
        let is_own_address = address.rsplit_once(':').is_some_and(|(host, _)| host == get_hostname())
            || resolved_addresses.iter().any(|&resolved| is_primary_address(resolved).unwrap_or(false));
        // A daemon can listen on every bindable address, including the secondary addresses and all of 127.0.0.0/8, for
        // which `is_primary_address` returns `false`.
        let local_address = resolved_addresses.iter().find(|resolved| UdpSocket::bind((resolved.ip(), 0)).is_ok());
        Self { address, is_own_address, status_socket_port: local_address.map(SocketAddr::port) }
    }

    /// Returns whether the address belongs to this node, so that local samples can replace the daemon's status.
    pub fn is_own_address(&self) -> bool {
        self.is_own_address
    }

    /// Requests the status document. Blocks for up to `REQUEST_TIMEOUT`, plus the timeout of the status socket.
    pub fn fetch_status(&self) -> anyhow::Result<NodeStatus> {
        Ok(serde_json::from_str(&self.fetch_json(ApiDocument::STATUS)?)?)
    }

    /// Like `fetch_status`, for the incident list.
    pub fn fetch_incidents(&self) -> anyhow::Result<IncidentList> {
        let list: Option<IncidentList> = serde_json::from_str(&self.fetch_json(ApiDocument::INCIDENTS)?)?;
        list.context("the server has incidents disabled, or replays a recording")
    }

    fn fetch_json(&self, document: ApiDocument) -> anyhow::Result<String> {
        // Clusters set `http_proxy` for Internet access, and that proxy cannot reach the daemon.
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(REQUEST_TIMEOUT));
        let json = match config.build().new_agent().get(format!("http://{}{}", self.address, document.path)).call() {
            Ok(mut response) => response.body_mut().read_to_string()?,
            Err(ureq::Error::Io(error)) if error.kind() == io::ErrorKind::ConnectionRefused => return Err(error.into()),
            // A server listens on the port, and may require TLS or a password.
            Err(http_error) => {
                match self.status_socket_port.map(|port| status_socket::connect_to_daemon(document, port)) {
                    Some(Ok(stream)) => status_socket::read_status_json(stream)?,
                    Some(Err(_)) | None => return Err(http_error.into()),
                }
            }
        };
        Ok(json)
    }
}

fn replace_wildcard_with_loopback(listen_address: &str) -> String {
    match listen_address.parse::<SocketAddr>() {
        Ok(SocketAddr::V4(address)) if address.ip().is_unspecified() => format!("127.0.0.1:{}", address.port()),
        Ok(SocketAddr::V6(address)) if address.ip().is_unspecified() => format!("[::1]:{}", address.port()),
        _ => listen_address.into(),
    }
}

/// Returns whether the IP address of `destination` is this node's primary address in its subnet.
fn is_primary_address(destination: SocketAddr) -> io::Result<bool> {
    // Connecting a UDP socket sends no packet. The kernel selects the destination as the source address only if the
    // destination is such an address.
    let socket = UdpSocket::bind(if destination.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect(destination)?;
    Ok(socket.local_addr()?.ip() == destination.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcard_address_becomes_loopback_of_same_family() {
        assert_eq!(
            ["0.0.0.0:80", "[::]:80", "192.0.2.1:80", "node1:80"].map(replace_wildcard_with_loopback),
            ["127.0.0.1:80", "[::1]:80", "192.0.2.1:80", "node1:80"]
        );
    }

    #[test]
    fn loopback_address_has_status_socket_and_is_own_only_if_primary() {
        let port_reservation = UdpSocket::bind("127.0.0.1:0").unwrap();
        let port = port_reservation.local_addr().unwrap().port();
        for (host, expected_is_own) in [("0.0.0.0", true), ("127.0.0.1", true), ("127.0.0.2", false)] {
            let client = StatusClient::new(&format!("{host}:{port}"));
            assert_eq!(client.is_own_address(), expected_is_own, "is_own_address for host {host}");
            assert_eq!(client.status_socket_port, Some(port), "status_socket_port for host {host}");
        }
    }
}
