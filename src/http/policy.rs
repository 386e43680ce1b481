//! The access policy parsed from `--web.config.file`: TLS, passwords, response headers and a rate limit.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use axum::http::HeaderMap;
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, ServerName};
use webpki::EndEntityCert;

use crate::util::rate_limit::RateLimit;

/// The access rules of the HTTP server. The default accepts every request over plain HTTP.
#[derive(Default)]
pub struct WebPolicy {
    /// The TLS settings, or `None` for plain HTTP.
    pub tls: Option<TlsPolicy>,
    /// The bcrypt hash for each user name. An empty map disables authentication.
    pub password_hashes: BTreeMap<String, String>,
    /// The headers that are added to every response.
    pub headers: HeaderMap,
    /// The limit on authenticated requests, summed over all clients.
    pub rate_limit: Option<RateLimit>,
}

/// The server's TLS configuration and its requirements for client certificates.
pub struct TlsPolicy {
    /// The certificate, protocol versions, cipher suites and client verifier.
    pub config: Arc<ServerConfig>,
    /// Whether `config` rejects a client that has no verified certificate.
    pub requires_client_certificate: bool,
    /// The subject alternative names of which a client certificate needs one. An empty list allows every client.
    pub allowed_client_names: Vec<String>,
}

impl WebPolicy {
    /// Returns the names of the enabled access restrictions, for the log and `ioregime check`.
    pub fn list_security_features(&self) -> Vec<&'static str> {
        let mut features = Vec::new();
        if let Some(tls) = &self.tls {
            features.push("TLS");
            if tls.requires_client_certificate {
                features.push("client certificates");
            }
            if !tls.allowed_client_names.is_empty() {
                features.push("client_allowed_sans");
            }
        }
        if !self.password_hashes.is_empty() {
            features.push("passwords");
        }
        features
    }
}

impl TlsPolicy {
    /// Returns whether the first certificate of `chain` has one of `allowed_client_names`. rustls has already verified
    /// `chain` during the handshake.
    pub(super) fn is_client_allowed(&self, chain: Option<&[CertificateDer]>) -> bool {
        if self.allowed_client_names.is_empty() {
            return true;
        }
        let Some(Ok(certificate)) = chain.and_then(<[_]>::first).map(EndEntityCert::try_from) else { return false };
        self.allowed_client_names.iter().any(|name| has_subject_alternative_name(&certificate, name))
    }
}

/// Returns whether `certificate` has `name` as an IP address, a DNS name or a URI. Wildcards are not expanded.
fn has_subject_alternative_name(certificate: &EndEntityCert, name: &str) -> bool {
    match name.parse::<IpAddr>() {
        Ok(address) => certificate.verify_is_valid_for_subject_name(&ServerName::from(address)).is_ok(),
        Err(_) => certificate.valid_dns_names().chain(certificate.valid_uri_names()).any(|listed| listed == name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subject_alternative_name_matches_exact_dns_name_or_ip_address() {
        let names = ["*.example.org", "prometheus", "192.0.2.9"].map(String::from);
        let generated = rcgen::generate_simple_self_signed(names).unwrap();
        let certificate = EndEntityCert::try_from(generated.cert.der()).unwrap();
        for (name, expected) in
            [("prometheus", true), ("192.0.2.9", true), ("192.0.2.8", false), ("node.example.org", false)]
        {
            assert_eq!(
                has_subject_alternative_name(&certificate, name),
                expected,
                "has_subject_alternative_name for the name {name}"
            );
        }
    }
}
