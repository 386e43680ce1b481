//! The keys of a `[[canary]]` table, and their conversion to a `CanarySettings`.

use serde::Deserialize;

use super::values::{AbsolutePath, CanaryCommand, ProbeDuration, StreamInterval};
use crate::canary::{CanarySettings, CanaryTarget, StreamSettings};
use crate::util::document::DocumentError;
use crate::util::document::scalars::{ByteSize, NonEmptyString};

/// The maximum number of canaries, each of which needs a worker process.
const MAX_CANARY_COUNT: usize = 64;
const MAX_STREAM_BYTES: u64 = 1 << 30;

/// A `[[canary]]` table. `config.example.toml` documents each key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CanaryTable {
    name: NonEmptyString,
    command: Option<CanaryCommand>,
    interval: Option<ProbeDuration>,
    timeout: Option<ProbeDuration>,
    path: Option<AbsolutePath>,
    fstype: Option<NonEmptyString>,
    read_only: Option<bool>,
    keep_mounted: Option<bool>,
    write_interval: Option<ProbeDuration>,
    stream_interval: Option<StreamInterval>,
    stream_size: Option<ByteSize>,
    per_ost: Option<bool>,
}

/// Fails on a duplicate name, or if the count of `tables` exceeds `MAX_CANARY_COUNT`.
pub(super) fn check_canary_names(tables: &[CanaryTable]) -> Result<(), DocumentError> {
    if tables.len() > MAX_CANARY_COUNT {
        let message = format!("canary count {} exceeds the limit of {MAX_CANARY_COUNT}", tables.len());
        return Err(DocumentError::new(message));
    }
    for (index, table) in tables.iter().enumerate() {
        if tables[..index].iter().any(|other| other.name == table.name) {
            let message = format!("duplicate canary name {:?}", table.name.0);
            return Err(DocumentError::from_key("name", message).with_element(index + 1));
        }
    }
    Ok(())
}

/// Converts `tables` to `CanarySettings`. Fails if `check_canary_names` does, or on a duplicate path or command.
pub(super) fn convert_canary_tables(tables: Vec<CanaryTable>) -> Result<Vec<CanarySettings>, DocumentError> {
    check_canary_names(&tables)?;
    let mut canaries = Vec::<CanarySettings>::new();
    for table in tables {
        let quoted_name = format!("{:?}", table.name.0);
        let canary = table.into_canary().map_err(|error| error.with_element(&quoted_name))?;
        if let Some(other) = canaries.iter().find(|other| other.target == canary.target) {
            let message = format!("`path` or `command` duplicates that of canary {:?}", other.name);
            return Err(DocumentError::new(message).with_element(quoted_name));
        }
        canaries.push(canary);
    }
    Ok(canaries)
}

impl CanaryTable {
    fn into_canary(self) -> Result<CanarySettings, DocumentError> {
        let target = self.create_canary_target()?;
        self.check_keys_for_target(&target)?;
        let stream = self.create_stream_settings()?;
        let has_stream = stream.bytes > 0 && matches!(target, CanaryTarget::Directory(_));
        Ok(CanarySettings {
            name: self.name.0.into(),
            target,
            interval: self.interval.map_or(CanarySettings::DEFAULT_INTERVAL, |duration| duration.0),
            timeout: self.timeout.map_or(CanarySettings::DEFAULT_TIMEOUT, |duration| duration.0),
            write_interval: self.write_interval.map(|duration| duration.0),
            stream: has_stream.then_some(stream),
            fs_type: self.fstype.map(|name| name.0),
            per_ost: self.per_ost.unwrap_or(false),
            keeps_mounted: self.keep_mounted.unwrap_or(false),
            captures_output: false,
            is_default: false,
        })
    }

    fn create_canary_target(&self) -> Result<CanaryTarget, DocumentError> {
        match (&self.path, &self.command) {
            (Some(AbsolutePath(path)), None) if self.read_only == Some(true) => Ok(CanaryTarget::File(path.clone())),
            (Some(AbsolutePath(path)), None) => Ok(CanaryTarget::Directory(path.clone())),
            (None, Some(command)) => {
                Ok(CanaryTarget::Command { program: command.program.clone(), arguments: command.arguments.clone() })
            }
            _ => Err(DocumentError::new("exactly one of `path` and `command` must be set")),
        }
    }

    /// Returns an error if the table sets a key that does not apply to a canary with this `target`.
    fn check_keys_for_target(&self, target: &CanaryTarget) -> Result<(), DocumentError> {
        let path_key = find_first_set_key(&[
            ("fstype", self.fstype.is_some()),
            ("read_only", self.read_only.is_some()),
            ("keep_mounted", self.keep_mounted.is_some()),
        ]);
        let write_key = find_first_set_key(&[
            ("write_interval", self.write_interval.is_some()),
            ("stream_interval", self.stream_interval.is_some()),
            ("stream_size", self.stream_size.is_some()),
            ("per_ost", self.per_ost.is_some()),
        ]);
        let (invalid_key, condition) = match target {
            CanaryTarget::Command { .. } => (path_key.or(write_key), "with a `path`"),
            CanaryTarget::File(_) => (write_key, "without `read_only`"),
            _ => return Ok(()),
        };
        match invalid_key {
            Some(key) => Err(DocumentError::from_key(key, format!("this key applies only to a canary {condition}"))),
            None => Ok(()),
        }
    }

    fn create_stream_settings(&self) -> Result<StreamSettings, DocumentError> {
        let bytes = self.stream_size.as_ref().map_or(CanarySettings::DEFAULT_STREAM.bytes, |size| size.0);
        if bytes > MAX_STREAM_BYTES {
            return Err(DocumentError::from_key("stream_size", format!("{bytes} bytes exceeds the limit of 1 GiB")));
        }
        let interval =
            self.stream_interval.as_ref().map_or(CanarySettings::DEFAULT_STREAM.interval, |duration| duration.0);
        Ok(StreamSettings { interval, bytes })
    }
}

/// Returns the name of the first key that is set. Each element of `keys` is a `(name, is_set)` pair.
fn find_first_set_key(keys: &[(&'static str, bool)]) -> Option<&'static str> {
    keys.iter().find_map(|&(key, is_set)| is_set.then_some(key))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn parse_canary(keys: &str) -> Result<CanarySettings, DocumentError> {
        Ok(Config::from_toml(&format!("[canary]\nname = 'a'\n{keys}"))?.list_canaries().remove(0))
    }

    #[test]
    fn stream_exists_only_for_writable_directory_with_nonzero_size() {
        assert_eq!(
            parse_canary("path = '/a'\nread_only = false").unwrap().stream,
            Some(CanarySettings::DEFAULT_STREAM)
        );
        for keys in ["path = '/a'\nstream_size = 0", "path = '/a'\nread_only = true", "command = ['true']"] {
            assert_eq!(parse_canary(keys).unwrap().stream, None, "stream settings for keys {keys:?}");
        }
    }

    #[test]
    fn inapplicable_key_or_oversized_stream_is_rejected() {
        for (keys, expected) in [
            ("command = ['true']\nread_only = false", "read_only: this key applies only to a canary with a `path`"),
            ("command = ['true']\nper_ost = true", "per_ost: this key applies only to a canary with a `path`"),
            (
                "path = '/a'\nread_only = true\nstream_size = 0",
                "stream_size: this key applies only to a canary without `read_only`",
            ),
            ("path = '/a'\nstream_size = '2G'", "stream_size: 2147483648 bytes exceeds the limit of 1 GiB"),
            ("path = '/a'\ncommand = ['true']", "exactly one of `path` and `command` must be set"),
        ] {
            assert_eq!(parse_canary(keys).unwrap_err().to_string(), format!("canary \"a\": {expected}"));
        }
    }

    #[test]
    fn canaries_with_same_normalized_path_are_rejected() {
        let error = Config::from_toml("canary = [{name = 'a', path = '/x/y'}, {name = 'b', path = '/x//y/'}]");
        let expected = "canary \"b\": `path` or `command` duplicates that of canary \"a\"";
        assert_eq!(error.unwrap_err().to_string(), expected);
    }
}
