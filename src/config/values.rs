//! Value types that only the configuration file uses: addresses, paths, command lines and bounded durations.

use std::net::Ipv6Addr;
use std::path::{Component, PathBuf};
use std::str::FromStr;

use serde::Deserialize;
use serde::de::{Deserializer, Error};

use crate::util::document::DocumentError;
use crate::util::document::scalars::{BoundedDuration, NonEmptyString};

const MICROS_PER_SECOND: u64 = 1_000_000;
const MICROS_PER_DAY: u64 = 86_400 * MICROS_PER_SECOND;

/// An interval or a timeout of a canary's probes, from 100 ms to one day.
pub(super) type ProbeDuration = BoundedDuration<{ MICROS_PER_SECOND / 10 }, MICROS_PER_DAY>;
/// The `stream_interval` between two throughput tests of a canary, from 1 s to one week.
pub(super) type StreamInterval = BoundedDuration<MICROS_PER_SECOND, { 7 * MICROS_PER_DAY }>;
/// The baseline latency of a resource, from 1 µs to 60 s.
pub(super) type BaselineLatency = BoundedDuration<1, { 60 * MICROS_PER_SECOND }>;
/// The `min_duration` or `merge_gap` of incidents, from 2 s to one day. Consecutive samples are up to 2 s apart.
pub(super) type IncidentDuration = BoundedDuration<{ 2 * MICROS_PER_SECOND }, MICROS_PER_DAY>;
/// The `max_age` of incidents, from one hour to ten years.
pub(super) type IncidentAge = BoundedDuration<{ 3600 * MICROS_PER_SECOND }, { 3650 * MICROS_PER_DAY }>;

/// A validated `HOST:PORT`. An empty host becomes `0.0.0.0`, because other exporters then listen on all addresses.
pub struct ListenAddress(pub String);

/// An absolute path without `..`, with repeated and trailing slashes removed.
pub(super) struct AbsolutePath(pub PathBuf);

/// The command line of a canary. Deserialization errors omit the arguments, which can contain a password.
pub(super) struct CanaryCommand {
    pub program: String,
    pub arguments: Vec<String>,
}

impl FromStr for ListenAddress {
    type Err = DocumentError;

    fn from_str(text: &str) -> Result<Self, DocumentError> {
        match text.trim().rsplit_once(':') {
            Some((host, port)) if is_valid_host(host) && port.parse::<u16>().is_ok() => {
                let host = if host.is_empty() { "0.0.0.0" } else { host };
                Ok(Self(format!("{host}:{port}")))
            }
            _ => Err(DocumentError::new(format!(
                "{text:?} is not HOST:PORT, such as \"127.0.0.1:10469\" or \"[::]:10469\""
            ))),
        }
    }
}

fn is_valid_host(host: &str) -> bool {
    match host.strip_circumfix('[', ']') {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.chars().all(|character| character.is_ascii_alphanumeric() || "-._".contains(character)),
    }
}

impl<'de> Deserialize<'de> for ListenAddress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        NonEmptyString::deserialize(deserializer)?.0.parse().map_err(D::Error::custom)
    }
}

impl<'de> Deserialize<'de> for AbsolutePath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let path = PathBuf::from(NonEmptyString::deserialize(deserializer)?.0);
        if !path.is_absolute() || path.components().any(|component| component == Component::ParentDir) {
            let message = format!("{path:?} must be an absolute path without `..`; `~` and variables are not expanded");
            return Err(D::Error::custom(message));
        }
        Ok(Self(path.components().collect()))
    }
}

impl<'de> Deserialize<'de> for CanaryCommand {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Vec::<String>::deserialize(deserializer).as_deref() {
            Ok([program, arguments @ ..]) if !program.is_empty() => {
                Ok(Self { program: program.clone(), arguments: arguments.to_vec() })
            }
            _ => Err(D::Error::custom(
                "expected a list of strings such as [\"xrdfs\", \"pool1\", \"stat\", \"/data\"], not a shell command",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::document::deserialize_value;

    #[test]
    fn listen_address_requires_valid_host_and_port() {
        let parse_address = |text: &str| text.parse().ok().map(|ListenAddress(address)| address);
        assert_eq!(parse_address(":80").as_deref(), Some("0.0.0.0:80"));
        assert_eq!(parse_address(" [::1]:80 ").as_deref(), Some("[::1]:80"));
        for text in ["80", "::1:80", "[a]:80", "a:65536", "http://a:80"] {
            assert_eq!(parse_address(text), None, "expected listen address {text:?} to be rejected");
        }
    }

    #[test]
    fn absolute_path_is_normalized_and_has_no_parent_component() {
        let parse_path =
            |text: &str| deserialize_value(text.into()).ok().map(|AbsolutePath(path)| path.into_os_string());
        assert_eq!(parse_path("/a//./b/"), Some("/a/b".into()));
        assert_eq!(parse_path("/a/../b"), None);
        assert_eq!(parse_path("a"), None);
    }
}
