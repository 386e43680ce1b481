//! Reads `--web.config.file`, in the YAML format of Prometheus's exporter-toolkit, into the server's security policy.
//!
//! No error message repeats a value that may be secret.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use config::{Value, ValueKind};
use serde::Deserialize;
use serde::de::Error as _;

use super::tls_config::TlsSection;
use crate::config::{Config, ConfigError};
use crate::http::WebPolicy;
use crate::sys::file_reader::FileReader;
use crate::util::document::scalars::{StringOrNumber, UnsignedInteger};
use crate::util::document::{DocumentError, deserialize_value, parse_yaml, redact_key};
use crate::util::rate_limit::RateLimit;
use crate::util::units::parse_duration;

const MIN_BCRYPT_COST: u32 = 4;
/// Each increment of the cost doubles the time of a password check. A check at this cost takes about 15 s.
const MAX_BCRYPT_COST: u32 = 18;
const MAX_RATE_LIMIT_INTERVAL: Duration = Duration::from_secs(86_400);
/// The maximum of `rate_limit.burst`. Larger values are clamped.
const MAX_BURST: usize = 1 << 20;

/// The top level of the web configuration file.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WebConfigDocument {
    tls_server_config: TlsSection,
    /// The hashes stay untyped, because the key path of a type error would contain the unredacted user name.
    basic_auth_users: BTreeMap<String, Value>,
    http_server_config: HttpSection,
    rate_limit: RateLimitSection,
}

/// The `http_server_config` section.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HttpSection {
    /// Accepted and ignored: the server supports only HTTP/1.1, to which Prometheus falls back.
    http2: bool,
    /// The keys stay strings, because a map with `SecurityHeader` keys would merge two spellings of one name.
    headers: BTreeMap<String, StringOrNumber>,
}

/// A response header that `http_server_config.headers` may set.
#[derive(Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
enum SecurityHeader {
    ContentSecurityPolicy,
    StrictTransportSecurity,
    XContentTypeOptions,
    XFrameOptions,
    XXssProtection,
}

/// The `rate_limit` section. The values stay untyped, because `interval` may be null, and `burst` may then be invalid.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RateLimitSection {
    interval: Value,
    burst: Option<Value>,
}

/// Loads the web configuration file of `config`. Returns `None` if `config` names no such file.
pub fn load_policy(config: &Config, file_reader: &mut FileReader) -> Result<Option<WebPolicy>, ConfigError> {
    config.web_config_file.as_ref().map(|path| load_policy_file(path, file_reader)).transpose()
}

/// Loads the web configuration file at `path`, and the certificates and keys that the file names.
pub fn load_policy_file(path: &Path, file_reader: &mut FileReader) -> Result<WebPolicy, ConfigError> {
    let text = file_reader.read_text(path)?;
    parse_policy(&text, path.parent().unwrap_or(path), file_reader)
        .map_err(|error| ConfigError::InvalidFile(path.into(), error))
}

/// Parses the text of a web configuration file. Relative paths in `text` are resolved against `base_directory`.
pub fn parse_policy(
    text: &str,
    base_directory: &Path,
    file_reader: &mut FileReader,
) -> Result<WebPolicy, DocumentError> {
    let table = parse_yaml(text)?;
    if table.is_empty() {
        return Err(DocumentError::new(
            "the file is empty; configure TLS or basic_auth_users, or omit --web.config.file to serve without \
             authentication",
        ));
    }
    let document: WebConfigDocument = deserialize_value(table.into())?;
    let tls = document.tls_server_config.load_tls(base_directory, file_reader);
    Ok(WebPolicy {
        tls: tls.map_err(|error| error.with_key("tls_server_config"))?,
        password_hashes: validate_users(document.basic_auth_users)
            .map_err(|error| error.with_key("basic_auth_users"))?,
        headers: validate_headers(document.http_server_config.headers)
            .map_err(|error| error.with_key("http_server_config.headers"))?,
        rate_limit: document.rate_limit.into_rate_limit().map_err(|error| error.with_key("rate_limit"))?,
    })
}

/// Returns the bcrypt hash of each user.
fn validate_users(users: BTreeMap<String, Value>) -> Result<BTreeMap<String, String>, DocumentError> {
    let mut hashes = BTreeMap::new();
    for (name, value) in users {
        let hash = value.into_string().unwrap_or_default().trim().to_owned();
        check_user(&name, &hash)?;
        hashes.insert(name, hash);
    }
    Ok(hashes)
}

fn check_user(name: &str, hash: &str) -> Result<(), DocumentError> {
    let reason = match hash.parse::<bcrypt::HashParts>().map(|parts| parts.get_cost()) {
        _ if name.contains(':') => "has a colon in the name".into(),
        Ok(MIN_BCRYPT_COST..=MAX_BCRYPT_COST) => return Ok(()),
        Ok(cost) => format!("has a hash of cost {cost}, which is not between {MIN_BCRYPT_COST} and {MAX_BCRYPT_COST}"),
        Err(_) => "has no bcrypt hash; create one with `htpasswd -nB NAME`".into(),
    };
    Err(DocumentError::new(format!("user {} {reason}", redact_key(name))))
}

/// Converts `entries` to a `HeaderMap`. Rejects a name that is not a `SecurityHeader` or is a case-insensitive
/// duplicate.
fn validate_headers(entries: BTreeMap<String, StringOrNumber>) -> Result<HeaderMap, DocumentError> {
    let mut headers = HeaderMap::new();
    for (key, StringOrNumber(text)) in entries {
        let name: &'static str = deserialize_value::<SecurityHeader>(key.into())?.into();
        let value = HeaderValue::try_from(text).map_err(|error| DocumentError::from_key(name, error))?;
        if headers.insert(HeaderName::from_static(name), value).is_some() {
            return Err(DocumentError::duplicate_field(name));
        }
    }
    Ok(headers)
}

impl RateLimitSection {
    fn into_rate_limit(self) -> Result<Option<RateLimit>, DocumentError> {
        // exporter-toolkit also ignores `burst` while the rate limiter is off.
        let Some(interval) = parse_interval(self.interval).map_err(|error| error.with_key("interval"))? else {
            return Ok(None);
        };
        match self.burst.map(deserialize_value).transpose().map_err(|error| error.with_key("burst"))? {
            Some(UnsignedInteger(burst @ 1..)) => Ok(Some(RateLimit { interval, burst: burst.min(MAX_BURST) as u32 })),
            _ => Err(DocumentError::from_key("burst", "must be at least 1, because 0 would reject every request")),
        }
    }
}

/// Parses `rate_limit.interval`. Returns `None` for null, zero and negative durations, which disable exporter-toolkit's
/// rate limiter.
fn parse_interval(value: Value) -> Result<Option<Duration>, DocumentError> {
    if value.kind == ValueKind::Nil {
        return Ok(None);
    }
    let StringOrNumber(text) = deserialize_value(value)?;
    if text.parse::<f64>().is_ok_and(|number| number <= 0.0) {
        return Ok(None);
    }
    let magnitude = text.strip_prefix(['-', '+']).unwrap_or(&text);
    let interval = parse_duration(magnitude, Duration::ZERO..=MAX_RATE_LIMIT_INTERVAL).map_err(DocumentError::new)?;
    Ok(if interval.is_zero() || text.starts_with('-') { None } else { Some(interval) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HASH: &str = "$2y$05$aaaaaaaaaaaaaaaaaaaaaeaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";

    fn parse_policy_text(text: &str) -> Result<WebPolicy, DocumentError> {
        parse_policy(text, "/".as_ref(), &mut FileReader::default())
    }

    /// Parses `keys` as the `rate_limit` section, and returns its `interval` and `burst`.
    fn parse_rate_limit(keys: &str) -> Result<Option<(Duration, u32)>, DocumentError> {
        let policy = parse_policy_text(&format!("rate_limit: {{{keys}}}"))?;
        Ok(policy.rate_limit.map(|limit| (limit.interval, limit.burst)))
    }

    #[test]
    fn sections_with_empty_map_are_disabled() {
        let text = "{tls_server_config: {}, basic_auth_users: {}, http_server_config: {}, rate_limit: {}}";
        let policy = parse_policy_text(text).unwrap();
        assert!(policy.tls.is_none() && policy.password_hashes.is_empty());
        assert!(policy.headers.is_empty() && policy.rate_limit.is_none());
    }

    #[test]
    fn user_names_differing_in_case_and_separator_are_not_normalized() {
        let policy = parse_policy_text(&format!("Basic-Auth-Users: {{A-b: {HASH}, a_b: {HASH}}}")).unwrap();
        assert_eq!(policy.password_hashes.keys().collect::<Vec<_>>(), ["A-b", "a_b"]);
    }

    #[test]
    fn header_names_match_in_any_case() {
        let policy =
            parse_policy_text("http_server_config: {headers: {X-XSS-Protection: 0, x-frame-options: deny}}").unwrap();
        assert_eq!(policy.headers["x-xss-protection"], "0");
        assert_eq!(policy.headers["x-frame-options"], "deny");
    }

    #[test]
    fn header_in_two_letter_cases_is_rejected() {
        let result =
            parse_policy_text("http_server_config: {headers: {X-Frame-Options: deny, x-frame-options: sameorigin}}");
        let expected =
            "http_server_config.headers.x-frame-options: duplicate key (keys are case-insensitive, and `-` equals `_`)";
        assert_eq!(result.err().unwrap().to_string(), expected);
    }

    #[test]
    fn invalid_section_is_rejected_without_secret() {
        for (text, expected) in [
            ("tls_server_config:".into(), "tls_server_config: expected a table, found null"),
            ("tls_server_config: {client_allowed_sans: }".into(), "client_allowed_sans: expected a list, found null"),
            ("basic_auth_users: secret".into(), "basic_auth_users: expected a table, found a string"),
            ("basic_auth_users: {a: [secret]}".into(), "basic_auth_users: user a has no bcrypt hash"),
            (format!("basic_auth_users: {{'a:secret': {HASH}}}"), "user a… has a colon in the name"),
            (
                format!("basic_auth_users: {{a: {}}}", HASH.replace("05", "19")),
                "cost 19, which is not between 4 and 18",
            ),
            ("http_server_config: {headers: {Server: secret}}".into(), "headers: \"Server\" is unknown"),
        ] {
            let message = parse_policy_text(&text).err().unwrap().to_string();
            assert!(
                message.contains(expected) && !message.contains("secret"),
                "expected {expected:?} and no secret value in the error {message:?}"
            );
        }
    }

    #[test]
    fn rate_limit_with_zero_negative_or_null_interval_is_disabled() {
        for interval in ["0", "'0'", "0.0", "-0", "0x0", "0s", "0h0m0s", "+0s", "-1", "-1s", "~", "null", ""] {
            for burst in ["", ", burst: 0", ", burst: 20", ", burst: -1", ", burst: ~"] {
                assert_eq!(
                    parse_rate_limit(&format!("interval: {interval}{burst}")),
                    Ok(None),
                    "rate limit for `interval: {interval}{burst}`"
                );
            }
        }
        assert_eq!(parse_rate_limit("burst: 20"), Ok(None));
    }

    #[test]
    fn rate_limit_with_go_duration_is_enabled() {
        for (interval, micros) in [("1s", 1_000_000), ("+1.5s", 1_500_000), ("1m30s", 90_000_000), ("250µs", 250)] {
            let expected = Some((Duration::from_micros(micros), 20));
            assert_eq!(parse_rate_limit(&format!("interval: {interval}, burst: 20")), Ok(expected));
        }
    }

    #[test]
    fn rate_limit_without_unit_or_burst_is_rejected() {
        for (keys, expected) in [
            ("interval: 5, burst: 1", "5 has no unit"),
            ("interval: -soon, burst: 1", "is not a duration"),
            ("interval: 1s", "burst: must be at least 1"),
            ("interval: 1s, burst: 0", "burst: must be at least 1"),
        ] {
            let message = parse_rate_limit(keys).unwrap_err().to_string();
            assert!(message.contains(expected), "expected {expected:?} in the error {message:?}");
        }
    }
}
