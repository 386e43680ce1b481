//! Reads `--http.config.file`, in the YAML format of `promtool`, into the credentials and TLS settings of a client.
//!
//! No error message repeats a value that may be secret.

use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use serde::Deserialize;
use ureq::http::HeaderValue;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::tls_config::{convert_certificate_error, parse_certificates, parse_private_key, read_pem};
use crate::sys::file_reader::FileReader;
use crate::util::document::scalars::NonEmptyString;
use crate::util::document::{DocumentError, deserialize_value, parse_yaml};

/// The top level of the file. No section implements `Debug`, because they hold secrets.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ClientConfigDocument {
    basic_auth: Option<BasicAuthSection>,
    authorization: Option<AuthorizationSection>,
    tls_config: ClientTlsSection,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BasicAuthSection {
    username: Option<String>,
    username_file: Option<NonEmptyString>,
    password: Option<String>,
    password_file: Option<NonEmptyString>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AuthorizationSection {
    #[serde(rename = "type")]
    scheme: Option<NonEmptyString>,
    credentials: Option<String>,
    credentials_file: Option<NonEmptyString>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ClientTlsSection {
    ca: Option<NonEmptyString>,
    ca_file: Option<NonEmptyString>,
    cert: Option<NonEmptyString>,
    cert_file: Option<NonEmptyString>,
    key: Option<NonEmptyString>,
    key_file: Option<NonEmptyString>,
    insecure_skip_verify: bool,
}

/// The credentials and the TLS settings of a client.
pub struct ClientConfig {
    /// The `Authorization` header, if credentials are configured.
    pub authorization: Option<Authorization>,
    /// The trusted certificates and the client certificate.
    pub tls: TlsConfig,
}

/// The `Authorization` header of each request.
pub struct Authorization {
    /// The header value.
    pub header: HeaderValue,
    /// The password or the token, and its encoding in `header`. No message may contain them.
    pub secrets: Vec<String>,
}

/// Reads the files that a client configuration names, relative to `base_directory`.
struct ConfigFileReader<'a> {
    base_directory: &'a Path,
    file_reader: &'a mut FileReader,
}

/// Parses the text of a client configuration file. If `uses_tls` and `text` names no CA, this loads the system's CAs.
pub fn parse_client_config(
    text: &str,
    base_directory: &Path,
    file_reader: &mut FileReader,
    uses_tls: bool,
) -> Result<ClientConfig, DocumentError> {
    let document: ClientConfigDocument = deserialize_value(parse_yaml(text)?.into())?;
    let mut files = ConfigFileReader { base_directory, file_reader };
    let authorization = match (document.basic_auth, document.authorization) {
        (Some(_), Some(_)) => {
            return Err(DocumentError::new("`basic_auth` and `authorization` are mutually exclusive"));
        }
        (Some(section), None) => Some(section.load_header(&mut files).map_err(|error| error.with_key("basic_auth"))?),
        (None, Some(section)) => {
            Some(section.load_header(&mut files).map_err(|error| error.with_key("authorization"))?)
        }
        (None, None) => None,
    };
    let tls = document.tls_config.load_tls(&mut files, uses_tls).map_err(|error| error.with_key("tls_config"))?;
    Ok(ClientConfig { authorization, tls })
}

impl ConfigFileReader<'_> {
    /// Returns `inline_value`, which is the value of `key`, or the trimmed content of the file in `{key}_file`.
    fn read_secret(
        &mut self,
        key: &str,
        inline_value: Option<String>,
        path: Option<NonEmptyString>,
    ) -> Result<String, DocumentError> {
        match (inline_value, path) {
            (Some(value), None) => Ok(value),
            (None, Some(NonEmptyString(path))) => match self.file_reader.read_text(&self.base_directory.join(path)) {
                Ok(text) => Ok(text.trim().into()),
                // The message omits the path, which is the secret itself if the two keys were confused.
                Err(error) => Err(DocumentError::from_key(
                    format!("{key}_file"),
                    format!("cannot read the file: {}", error.cause),
                )),
            },
            _ => Err(DocumentError::new(format!("expected exactly one of `{key}` and `{key}_file`"))),
        }
    }

    fn read_pem(
        &mut self,
        key: &str,
        inline_pem: &Option<NonEmptyString>,
        path: &Option<NonEmptyString>,
    ) -> Result<Option<String>, DocumentError> {
        read_pem(key, inline_pem, path, self.base_directory, self.file_reader)
    }
}

impl BasicAuthSection {
    fn load_header(self, files: &mut ConfigFileReader) -> Result<Authorization, DocumentError> {
        let username = files.read_secret("username", self.username, self.username_file)?;
        let password = files.read_secret("password", self.password, self.password_file)?;
        let mut authorization = Authorization::new("Basic", BASE64_STANDARD.encode(format!("{username}:{password}")))?;
        authorization.secrets.push(password);
        Ok(authorization)
    }
}

impl AuthorizationSection {
    fn load_header(self, files: &mut ConfigFileReader) -> Result<Authorization, DocumentError> {
        let credentials = files.read_secret("credentials", self.credentials, self.credentials_file)?;
        Authorization::new(self.scheme.as_ref().map_or("Bearer", |scheme| &scheme.0), credentials)
    }
}

impl Authorization {
    fn new(scheme: &str, credentials: String) -> Result<Self, DocumentError> {
        let mut header = HeaderValue::from_str(&format!("{scheme} {credentials}"))
            .map_err(|_| DocumentError::new("the type or the credentials contain a control character"))?;
        header.set_sensitive(true);
        Ok(Self { header, secrets: vec![credentials] })
    }
}

impl ClientTlsSection {
    fn load_tls(&self, files: &mut ConfigFileReader, uses_tls: bool) -> Result<TlsConfig, DocumentError> {
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is small and links statically")]
        let provider = Arc::new(ring::default_provider());
        let roots = match files.read_pem("ca", &self.ca, &self.ca_file)? {
            Some(pem) => parse_certificates(Some(pem)).map_err(|error| error.with_key("ca_file"))?,
            None if uses_tls => rustls_native_certs::load_native_certs().certs,
            None => Vec::new(),
        };
        Ok(TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&convert_certificates(&roots)))
            .client_cert(self.load_client_certificate(files, &provider)?)
            .disable_verification(self.insecure_skip_verify)
            .unversioned_rustls_crypto_provider(provider)
            .build())
    }

    fn load_client_certificate(
        &self,
        files: &mut ConfigFileReader,
        provider: &CryptoProvider,
    ) -> Result<Option<ClientCert>, DocumentError> {
        let certificate_pem = files.read_pem("cert", &self.cert, &self.cert_file)?;
        let key_pem = files.read_pem("key", &self.key, &self.key_file)?;
        if certificate_pem.is_none() && key_pem.is_none() {
            return Ok(None);
        }
        let chain = parse_certificates(certificate_pem).map_err(|error| error.with_key("cert_file"))?;
        let key = parse_private_key(key_pem.clone()).map_err(|error| error.with_key("key_file"))?;
        // `ureq` panics on a key that is unsupported or does not match the certificate.
        let signing_key = provider.key_provider.load_private_key(key);
        let signing_key = signing_key.map_err(|error| DocumentError::from_key("key_file", error))?;
        CertifiedKey::new(chain.clone(), signing_key).keys_match().map_err(convert_certificate_error)?;
        let key = PrivateKey::from_pem(key_pem.unwrap_or_default().as_bytes())
            .map_err(|_| DocumentError::from_key("key_file", "the PEM text is malformed"))?;
        Ok(Some(ClientCert::new_with_certs(&convert_certificates(&chain), key)))
    }
}

fn convert_certificates(certificates: &[CertificateDer]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_header(text: &str) -> Result<String, String> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("token"), "sesame\n").unwrap();
        let config = parse_client_config(text, directory.path(), &mut FileReader::default(), false);
        Ok(config.map_err(|error| error.to_string())?.authorization.unwrap().header.to_str().unwrap().into())
    }

    #[test]
    fn inline_and_file_credentials_give_authorization_header() {
        for (text, expected) in [
            ("basic_auth: {username: alice, password: sesame}", "Basic YWxpY2U6c2VzYW1l"),
            ("basic_auth: {username: alice, password_file: token}", "Basic YWxpY2U6c2VzYW1l"),
            ("authorization: {credentials_file: token}", "Bearer sesame"),
            ("authorization: {type: Token, credentials: sesame}", "Token sesame"),
        ] {
            assert_eq!(parse_header(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn error_names_key_and_omits_secret() {
        for (text, expected) in [
            ("basic_auth: {username: alice, password_file: sesame}", "basic_auth.password_file: cannot read the file"),
            ("basic_auth: {password: sesame}", "basic_auth: expected exactly one of `username` and `username_file`"),
            ("basic_auth: {username: alice, password:sesame}", "unknown key"),
            ("authorization: {credentials: \"sesame\\n\"}", "control character"),
            ("authorization: sesame", "authorization: expected a table"),
            ("authorization: {credentials: sesame}\nbasic_auth: {}", "mutually exclusive"),
            ("tls_config: {key: sesame}", "tls_config.cert_file: missing"),
            ("tls_config: {ca_file: token}", "tls_config.ca_file: the PEM text contains no certificate"),
        ] {
            let message = parse_header(text).unwrap_err();
            assert!(message.contains(expected) && !message.contains("sesame"), "{text}: {message}");
        }
    }

    #[test]
    fn client_key_of_other_certificate_is_rejected() {
        let [first, second] = ["a", "b"].map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
        let text =
            format!("tls_config: {{cert: {:?}, key: {:?}}}", first.cert.pem(), second.signing_key.serialize_pem());
        assert!(parse_header(&text).unwrap_err().contains("does not match the certificate"));
    }
}
