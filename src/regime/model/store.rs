//! All learned baselines, in the form that `baselines.json` stores across restarts.

use std::sync::Arc;

use foldhash::HashMap;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::baseline::ResourceBaseline;
use super::probe_baseline::ProbeLatencyBaseline;
use crate::sys::rootfs::is_safe_mount_source;
use crate::util::format_version::parse_format_version;

/// The format that this release writes. `migration` converts the entries of format 1.
const FORMAT_VERSION: u32 = 2;
/// The maximum number of entries for absent resources, which are kept because a resource can reappear after a remount.
const MAX_ABSENT_ENTRY_COUNT: usize = 2048;
/// The retention of a long-lived entry. Hardware that has been absent for 30 days has probably changed.
const LONG_RETENTION_MS: i64 = 30 * 86_400_000;
/// The retention of an entry for a resource with at most `MAX_SHORT_LIVED_INTERVAL_COUNT` intervals of I/O, such as the
/// loop device of a container.
const SHORT_RETENTION_MS: i64 = 300_000;

/// The baselines of all resources and canaries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BaselineStore {
    #[serde(rename = "format")]
    format_version: u32,
    /// The baselines of disks, NFS exports, Lustre targets and groups of targets.
    pub(in crate::regime) resources: ExpiringMap<ResourceBaseline>,
    /// The baselines of canaries, keyed by the canary name, a space and the mount source.
    pub(in crate::regime) canaries: ExpiringMap<ProbeLatencyBaseline>,
}

impl Default for BaselineStore {
    fn default() -> Self {
        Self { format_version: FORMAT_VERSION, resources: ExpiringMap::default(), canaries: ExpiringMap::default() }
    }
}

/// The reason why a baselines file is unusable. The caller prefixes the message with the file name.
#[derive(Debug, thiserror::Error)]
pub enum BaselineStoreError {
    /// The format version of the file, which the field contains, is greater than `FORMAT_VERSION`.
    #[error("has format {0}, but this release supports only formats up to {FORMAT_VERSION}")]
    NewerFormat(u64),
    /// The file is not valid JSON of the expected structure.
    #[error("is corrupt: {0}")]
    InvalidJson(#[from] serde_json::Error),
}

impl BaselineStore {
    /// Parses the content of `baselines.json`. Checks the version first, because a newer format may have other fields.
    pub fn from_json(json: &str) -> Result<Self, BaselineStoreError> {
        let format_version = parse_format_version(json.as_bytes())?;
        if format_version > FORMAT_VERSION.into() {
            return Err(BaselineStoreError::NewerFormat(format_version));
        }
        let mut stored: Self = serde_json::from_str(json)?;
        // A canary's key ends in its mount source, which can contain a credential in a file of format 1.
        stored.canaries.0.retain(|key, _| key.rsplit(' ').next().is_some_and(is_safe_mount_source));
        Ok(stored)
    }

    /// Adds the valid entries of `stored`. They replace the entries that were learned since the process started.
    pub(in crate::regime) fn merge_stored_baselines(&mut self, mut stored: Self) {
        if stored.format_version <= FORMAT_VERSION {
            stored.resources.0.retain(|_, entry| entry.value.is_valid());
            stored.canaries.0.retain(|_, entry| entry.value.is_valid());
            self.resources.0.extend(stored.resources.0);
            self.canaries.0.extend(stored.canaries.0);
        }
    }
}

/// A map whose entries expire `SHORT_RETENTION_MS` or `LONG_RETENTION_MS` after their last update.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(in crate::regime) struct ExpiringMap<T>(HashMap<Arc<str>, ExpiringEntry<T>>);

/// An entry of `baselines.json`. A corrupt entry is skipped, so that the other entries stay usable.
#[derive(Deserialize)]
#[serde(untagged)]
enum StoredBaselineEntry<T> {
    Parsed(ExpiringEntry<T>),
    Corrupt(IgnoredAny),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ExpiringMap<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored_entries = HashMap::<Arc<str>, StoredBaselineEntry<T>>::deserialize(deserializer)?;
        let parsed_entries = stored_entries.into_iter().filter_map(|(key, stored_entry)| match stored_entry {
            StoredBaselineEntry::Parsed(entry) => Some((key, entry)),
            StoredBaselineEntry::Corrupt(IgnoredAny) => None,
        });
        Ok(Self(parsed_entries.collect()))
    }
}

/// An entry of [`ExpiringMap`]. Serializes as the array `[updated_unix_ms, value]`.
#[derive(Clone, Debug, Default, PartialEq)]
struct ExpiringEntry<T> {
    updated_unix_ms: i64,
    value: T,
}

impl<T: Serialize> Serialize for ExpiringEntry<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.updated_unix_ms, &self.value).serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ExpiringEntry<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (updated_unix_ms, value) = Deserialize::deserialize(deserializer)?;
        Ok(Self { updated_unix_ms, value })
    }
}

impl<T: Default> ExpiringMap<T> {
    /// Returns the value for `key`, without changing its update time.
    pub fn get(&self, key: &str) -> Option<&T> {
        self.0.get(key).map(|entry| &entry.value)
    }

    /// Returns the value for `key`, or a new default value, and sets its update time to `unix_ms`.
    pub fn get_value_for_update(&mut self, key: &Arc<str>, unix_ms: i64) -> &mut T {
        let entry = self.0.entry(key.clone()).or_default();
        entry.updated_unix_ms = unix_ms;
        &mut entry.value
    }

    /// Removes the absent entries that have exceeded their retention, and the oldest above `MAX_ABSENT_ENTRY_COUNT`.
    pub fn remove_expired_entries(
        &mut self,
        unix_ms: i64,
        is_present: impl Fn(&str) -> bool,
        is_long_lived: fn(&T) -> bool,
    ) {
        let mut absent_by_age: Vec<_> = self
            .0
            .iter()
            .filter(|(key, _)| !is_present(key))
            .map(|(key, entry)| (unix_ms.saturating_sub(entry.updated_unix_ms), key.clone()))
            .collect();
        absent_by_age.sort();
        for (index, (age_ms, key)) in absent_by_age.into_iter().enumerate() {
            let retention_ms = if is_long_lived(&self.0[&key].value) { LONG_RETENTION_MS } else { SHORT_RETENTION_MS };
            if index >= MAX_ABSENT_ENTRY_COUNT || age_ms > retention_ms {
                self.0.remove(&key);
            }
        }
        self.0.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_keys<T>(map: &ExpiringMap<T>) -> Vec<&str> {
        let mut keys: Vec<_> = map.0.keys().map(|key| &**key).collect();
        keys.sort_unstable();
        keys
    }

    #[test]
    fn entry_serializes_as_update_time_and_value() {
        let mut map = ExpiringMap::<u8>::default();
        *map.get_value_for_update(&"sda".into(), 1000) = 7;
        assert_eq!(serde_json::to_string(&map).unwrap(), r#"{"sda":[1000,7]}"#);
    }

    #[test]
    fn absent_entries_expire_after_their_retention() {
        let mut map = ExpiringMap::<bool>::default();
        for (key, is_long_lived) in [("long", true), ("present", false), ("short", false)] {
            *map.get_value_for_update(&key.into(), 0) = is_long_lived;
        }
        for (unix_ms, expected_keys) in [
            (SHORT_RETENTION_MS, &["long", "present", "short"][..]),
            (SHORT_RETENTION_MS + 1, &["long", "present"]),
            (LONG_RETENTION_MS + 1, &["present"]),
        ] {
            map.remove_expired_entries(unix_ms, |key| key == "present", |&is_long_lived| is_long_lived);
            assert_eq!(list_keys(&map), expected_keys);
        }
    }

    #[test]
    fn absent_entries_above_max_count_are_removed_oldest_first() {
        let mut map = ExpiringMap::<()>::default();
        for unix_ms in 0..=MAX_ABSENT_ENTRY_COUNT as i64 {
            map.get_value_for_update(&unix_ms.to_string().into(), unix_ms);
        }
        map.remove_expired_entries(10_000, |_| false, |_| true);
        assert_eq!(map.0.len(), MAX_ABSENT_ENTRY_COUNT);
        assert_eq!(map.get("0"), None);
    }

    #[test]
    fn newer_format_is_reported_despite_unknown_structure() {
        assert!(matches!(
            BaselineStore::from_json(r#"{"format":3,"resources":0}"#),
            Err(BaselineStoreError::NewerFormat(3))
        ));
        assert!(matches!(
            BaselineStore::from_json(r#"{"format":1,"resources":0}"#),
            Err(BaselineStoreError::InvalidJson(_))
        ));
    }

    #[test]
    fn entry_with_unknown_op_class_is_skipped_and_others_are_kept() {
        let create_entry = |op_class: u8| {
            let bin = serde_json::json!({
                "side": op_class, "doublings": 0, "bytes": 4096, "ops": 1, "seconds": 1, "resolution": 1, "depth": 1,
                "best_seconds": null, "slowest_seconds": 0, "peak_ops_per_second": 1,
            });
            serde_json::json!([0, {"bins": [bin], "peak_bytes_per_second": [0, 0, 0], "ceilings": [null, null]}])
        };
        let resources = serde_json::json!({"sda": create_entry(2), "sdb": create_entry(9)});
        let json = format!(r#"{{"format":1,"resources":{resources},"canaries":{{}}}}"#);
        assert_eq!(list_keys(&BaselineStore::from_json(&json).unwrap().resources), ["sda"]);
    }

    #[test]
    fn merge_skips_invalid_entries() {
        let json = r#"{"format":1,"resources":{},"canaries":{
            "valid /dev/sda":[0,[[1,1],null,null,null]],"negative /dev/sda":[0,[[-1,1],null,null,null]]}}"#;
        let mut baselines = BaselineStore::default();
        baselines.merge_stored_baselines(BaselineStore::from_json(json).unwrap());
        assert_eq!(list_keys(&baselines.canaries), ["valid /dev/sda"]);
    }
}
