//! Converts the `tls_server_config` section of `--web.config.file` to a rustls server configuration.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{NamedGroup, RootCertStore, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion, version};
use serde::Deserialize;

use crate::http::TlsPolicy;
use crate::sys::file_reader::FileReader;
use crate::util::document::scalars::NonEmptyString;
use crate::util::document::{DocumentError, format_suggestion};

/// The minimum length in bytes of a base64-encoded private key, used by `is_base64_key`.
const MIN_BASE64_KEY_LENGTH: usize = 64;

/// The `tls_server_config` section. It does not implement `Debug`, because `key` is secret.
#[derive(Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsSection {
    cert: Option<NonEmptyString>,
    cert_file: Option<NonEmptyString>,
    key: Option<NonEmptyString>,
    key_file: Option<NonEmptyString>,
    client_ca: Option<NonEmptyString>,
    client_ca_file: Option<NonEmptyString>,
    client_auth_type: Option<ClientAuthType>,
    client_allowed_sans: Option<Vec<NonEmptyString>>,
    min_version: Option<TlsVersion>,
    max_version: Option<TlsVersion>,
    cipher_suites: Option<Vec<NonEmptyString>>,
    prefer_server_cipher_suites: Option<bool>,
    curve_preferences: Option<Vec<KeyExchangeCurve>>,
}

/// A value of `min_version` or `max_version`.
#[derive(Clone, Copy, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum TlsVersion {
    Tls10,
    Tls11,
    Tls12,
    Tls13,
}

/// A value of `client_auth_type`. The variant names are those of Go's `tls.ClientAuthType`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum ClientAuthType {
    NoClientCert,
    RequestClientCert,
    RequireAnyClientCert,
    VerifyClientCertIfGiven,
    RequireAndVerifyClientCert,
}

/// An element of `curve_preferences`. The names are those of Go's `tls.CurveID`.
#[derive(Clone, Copy, PartialEq, Deserialize)]
enum KeyExchangeCurve {
    #[serde(rename = "X25519MLKEM768")]
    X25519MlKem768,
    X25519,
    CurveP256,
    CurveP384,
    CurveP521,
}

impl KeyExchangeCurve {
    fn to_named_group(self) -> NamedGroup {
        match self {
            Self::X25519MlKem768 => NamedGroup::X25519MLKEM768,
            Self::X25519 => NamedGroup::X25519,
            Self::CurveP256 => NamedGroup::secp256r1,
            Self::CurveP384 => NamedGroup::secp384r1,
            Self::CurveP521 => NamedGroup::secp521r1,
        }
    }
}

impl TlsSection {
    /// Reads the PEM files relative to `base_directory` and validates all keys. Returns `None` if no key is set.
    pub(super) fn load_tls(
        &self,
        base_directory: &Path,
        file_reader: &mut FileReader,
    ) -> Result<Option<TlsPolicy>, DocumentError> {
        if *self == Self::default() {
            return Ok(None);
        }
        // Read all three files before returning an error, so that `file_reader` records all of them for the watcher.
        let certificate_pem = read_pem("cert", &self.cert, &self.cert_file, base_directory, file_reader);
        let key_pem = read_pem("key", &self.key, &self.key_file, base_directory, file_reader);
        let client_ca_pem = read_pem("client_ca", &self.client_ca, &self.client_ca_file, base_directory, file_reader);
        let certificate_pem = certificate_pem?;
        let key_pem = key_pem?;
        let client_ca_pem = client_ca_pem?;

        let auth_type = self.client_auth_type.unwrap_or(ClientAuthType::NoClientCert);
        let requires_certificate = auth_type == ClientAuthType::RequireAndVerifyClientCert;
        let allowed_sans = self.validate_allowed_sans(requires_certificate)?;
        let versions = self.select_protocol_versions()?;
        let provider = Arc::new(self.create_crypto_provider()?);
        let certificate_chain = parse_certificates(certificate_pem).map_err(|error| error.with_key("cert_file"))?;
        let private_key = parse_private_key(key_pem).map_err(|error| error.with_key("key_file"))?;
        check_key_algorithm(&private_key, &provider, &versions)?;

        let mut config = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)
            .map_err(|error| {
                DocumentError::from_key(
                    "cipher_suites",
                    format!("the suites are incompatible with min_version, max_version and curve_preferences: {error}"),
                )
            })?
            .with_client_cert_verifier(create_client_verifier(auth_type, client_ca_pem, provider)?)
            .with_single_cert(certificate_chain, private_key)
            .map_err(convert_certificate_error)?;
        config.ignore_client_order = self.prefer_server_cipher_suites.unwrap_or(true);
        Ok(Some(TlsPolicy {
            config: config.into(),
            requires_client_certificate: requires_certificate,
            allowed_client_names: allowed_sans,
        }))
    }

    /// Returns the names in `client_allowed_sans`, or an empty list if that key is not set.
    fn validate_allowed_sans(&self, requires_certificate: bool) -> Result<Vec<String>, DocumentError> {
        let Some(names) = &self.client_allowed_sans else { return Ok(Vec::new()) };
        let names: Vec<_> = names.iter().map(|name| name.0.clone()).collect();
        let message = if names.is_empty() {
            "an empty list would reject every client certificate"
        } else if names.iter().any(|name| name.contains('@') && !name.contains(':')) {
            "e-mail addresses cannot be matched; use a DNS name, an IP address or a URI"
        } else if !requires_certificate {
            "this key requires client_auth_type RequireAndVerifyClientCert"
        } else {
            return Ok(names);
        };
        Err(DocumentError::from_key("client_allowed_sans", message))
    }

    /// Returns the supported TLS versions from `min_version` to `max_version`. rustls implements none before TLS 1.2.
    fn select_protocol_versions(&self) -> Result<Vec<&'static SupportedProtocolVersion>, DocumentError> {
        let range = self.min_version.unwrap_or(TlsVersion::Tls10)..=self.max_version.unwrap_or(TlsVersion::Tls13);
        let mut versions = Vec::new();
        if range.contains(&TlsVersion::Tls12) {
            versions.push(&version::TLS12);
        }
        if range.contains(&TlsVersion::Tls13) {
            versions.push(&version::TLS13);
        }
        if versions.is_empty() {
            let message = "the range from min_version to max_version includes neither TLS12 nor TLS13";
            return Err(DocumentError::from_key("max_version", message));
        }
        Ok(versions)
    }

    /// Applies `cipher_suites` and `curve_preferences`, and skips the suites and curves that rustls does not implement.
    /// As in Go, `cipher_suites` applies only to TLS 1.2, and an empty list selects the defaults.
    fn create_crypto_provider(&self) -> Result<CryptoProvider, DocumentError> {
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is small and links statically")]
        let mut provider = ring::default_provider();
        if let Some(names @ [_, ..]) = self.cipher_suites.as_deref() {
            let mut selected_suites = Vec::new();
            for NonEmptyString(name) in names {
                if !name.contains("_CBC_") && !name.starts_with("TLS_RSA_") {
                    selected_suites.push(find_cipher_suite(&provider.cipher_suites, name)?);
                }
            }
            provider.cipher_suites.retain(|suite| suite.tls13().is_some() || selected_suites.contains(suite));
        }
        if let Some(curves @ [_, ..]) = self.curve_preferences.as_deref() {
            provider.kx_groups.retain(|group| curves.iter().any(|curve| curve.to_named_group() == group.name()));
        }
        Ok(provider)
    }
}

/// Returns the element of `suites` whose IANA name is `name` in any letter case.
fn find_cipher_suite(suites: &[SupportedCipherSuite], name: &str) -> Result<SupportedCipherSuite, DocumentError> {
    let iana_names: Vec<_> =
        suites.iter().map(|suite| format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")).collect();
    if let Some(index) = iana_names.iter().position(|iana_name| iana_name.eq_ignore_ascii_case(name)) {
        return Ok(suites[index]);
    }
    let suggestion = format_suggestion(name, &iana_names.iter().map(String::as_str).collect::<Vec<_>>());
    Err(DocumentError::from_key("cipher_suites", format!("{name:?} is unknown; {suggestion}")))
}

/// Returns `inline_pem`, which is the value of `key`, or the content of the file at `path`, the value of `{key}_file`.
pub(super) fn read_pem(
    key: &str,
    inline_pem: &Option<NonEmptyString>,
    path: &Option<NonEmptyString>,
    base_directory: &Path,
    file_reader: &mut FileReader,
) -> Result<Option<String>, DocumentError> {
    let Some(NonEmptyString(path)) = path else { return Ok(inline_pem.as_ref().map(|pem| pem.0.clone())) };
    let file_key = format!("{key}_file");
    // A read error would print the path, so a pasted private key must be detected first.
    if path.contains("-----BEGIN") || is_base64_key(path) {
        return Err(DocumentError::from_key(file_key, format!("expected a file path; set inline PEM text in `{key}`")));
    }
    let pem =
        file_reader.read_text(&base_directory.join(path)).map_err(|error| DocumentError::from_key(&file_key, error))?;
    if inline_pem.is_some() {
        return Err(DocumentError::from_key(key, format!("`{key}` and `{file_key}` are mutually exclusive")));
    }
    Ok(Some(pem))
}

/// Returns whether `text` has at least `MIN_BASE64_KEY_LENGTH` bytes, all base64 or whitespace. A path normally
/// contains `.` or `-`.
fn is_base64_key(text: &str) -> bool {
    let is_base64 = |character: char| character.is_ascii_alphanumeric() || "+/=".contains(character);
    text.len() >= MIN_BASE64_KEY_LENGTH
        && text.chars().all(|character| is_base64(character) || character.is_whitespace())
}

pub(super) fn parse_certificates(pem: Option<String>) -> Result<Vec<CertificateDer<'static>>, DocumentError> {
    let pem = pem.ok_or(DocumentError::new("missing required key"))?;
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(DocumentError::new("the PEM text contains no certificate, or a malformed certificate")),
    }
}

pub(super) fn parse_private_key(pem: Option<String>) -> Result<PrivateKeyDer<'static>, DocumentError> {
    let pem = pem.ok_or(DocumentError::new("missing required key"))?;
    PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .map_err(|_| DocumentError::new("the PEM text contains no private key, or only an encrypted key"))
}

/// Checks that `provider` supports `private_key`, and has a cipher suite for that key in one of `versions`.
fn check_key_algorithm(
    private_key: &PrivateKeyDer<'static>,
    provider: &CryptoProvider,
    versions: &[&SupportedProtocolVersion],
) -> Result<(), DocumentError> {
    let Ok(signing_key) = provider.key_provider.load_private_key(private_key.clone_key()) else {
        let message = "the private key is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519";
        return Err(DocumentError::from_key("key_file", message));
    };
    let algorithm = signing_key.algorithm();
    let mut enabled_suites = provider.cipher_suites.iter().filter(|suite| versions.contains(&suite.version()));
    if !enabled_suites.any(|suite| suite.usable_for_signature_algorithm(algorithm)) {
        let message = format!("no listed suite supports the enabled TLS versions and a key of type {algorithm:?}");
        return Err(DocumentError::from_key("cipher_suites", message));
    }
    Ok(())
}

pub(super) fn convert_certificate_error(error: rustls::Error) -> DocumentError {
    match error {
        rustls::Error::InconsistentKeys(_) => {
            DocumentError::from_key("key_file", "the private key does not match the certificate in cert_file")
        }
        _ => DocumentError::from_key("cert_file", format!("the certificate is malformed or not X.509 v3: {error}")),
    }
}

fn create_client_verifier(
    auth_type: ClientAuthType,
    client_ca_pem: Option<String>,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, DocumentError> {
    match auth_type {
        ClientAuthType::VerifyClientCertIfGiven | ClientAuthType::RequireAndVerifyClientCert => {}
        ClientAuthType::NoClientCert | ClientAuthType::RequestClientCert if client_ca_pem.is_none() => {
            return Ok(WebPkiClientVerifier::no_client_auth());
        }
        _ => {
            let message = format!("{auth_type:?} does not verify client certificates; use RequireAndVerifyClientCert");
            return Err(DocumentError::from_key("client_auth_type", message));
        }
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        parse_certificates(client_ca_pem).map_err(|error| error.with_key("client_ca_file"))?,
    );
    let mut builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
    if auth_type == ClientAuthType::VerifyClientCertIfGiven {
        builder = builder.allow_unauthenticated();
    }
    builder.build().map_err(|error| DocumentError::from_key("client_ca_file", error))
}

#[cfg(test)]
mod tests {
    use rustls::CipherSuite;

    use super::*;
    use crate::util::document::{deserialize_value, parse_yaml};

    fn parse_section(text: &str) -> TlsSection {
        deserialize_value(parse_yaml(text).unwrap().into()).unwrap()
    }

    #[test]
    fn version_range_selects_only_implemented_versions() {
        let select_versions = |text| parse_section(text).select_protocol_versions().ok();
        assert_eq!(select_versions("min_version: tls10"), Some(vec![&version::TLS12, &version::TLS13]));
        assert_eq!(select_versions("min_version: TLS13"), Some(vec![&version::TLS13]));
        assert_eq!(select_versions("max_version: TLS11"), None);
    }

    #[test]
    fn crypto_provider_with_unsupported_entries_keeps_supported_suites_and_curves() {
        let section = parse_section(
            "cipher_suites: [tls_ecdhe_rsa_with_aes_128_gcm_sha256, TLS_RSA_WITH_AES_128_CBC_SHA]\n\
             curve_preferences: [CurveP521, CurveP384]",
        );
        let provider = section.create_crypto_provider().unwrap();
        let tls12_suites = provider.cipher_suites.iter().filter(|suite| suite.tls13().is_none());
        let tls12_suites: Vec<_> = tls12_suites.map(|suite| suite.suite()).collect();
        assert_eq!(tls12_suites, [CipherSuite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]);
        assert_eq!(provider.kx_groups.iter().map(|group| group.name()).collect::<Vec<_>>(), [NamedGroup::secp384r1]);
    }

    #[test]
    fn unreadable_certificate_does_not_prevent_watching_key() {
        let directory = tempfile::tempdir().unwrap();
        let mut file_reader = FileReader::default();
        let result = parse_section("{cert_file: a.crt, key_file: a.key}").load_tls(directory.path(), &mut file_reader);
        assert!(result.err().unwrap().to_string().starts_with("cert_file: cannot read"));
        let expected = ["a.crt", "a.key"].map(|name| directory.path().join(name));
        assert_eq!(file_reader.iter_paths().collect::<Vec<_>>(), expected);
    }
}
