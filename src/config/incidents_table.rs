//! The `[incidents]` table and its validated form.

use std::time::Duration;

use serde::Deserialize;

use super::values::{IncidentAge, IncidentDuration};
use crate::util::document::DocumentError;
use crate::util::document::scalars::{BoundedDuration, ByteSize};

/// The smallest `incidents.max_size`, which holds the largest record and a short recording.
const MIN_STORE_BYTES: u64 = 1 << 20;

/// The settings for detecting and storing incidents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IncidentSettings {
    /// Whether the daemon tracks incidents.
    pub is_enabled: bool,
    /// Whether the daemon keeps its latest samples in memory, and stores a recording with each incident.
    pub has_recordings: bool,
    /// The total time for which a saturation, stall or condition must hold to become an incident.
    pub min_duration: Duration,
    /// The quiet time after which a recurrence is a new incident.
    pub merge_gap: Duration,
    /// The limit on the total size of the stored incidents of this node.
    pub max_bytes: u64,
    /// The time after its end at which an incident is removed.
    pub max_age: Duration,
}

impl Default for IncidentSettings {
    fn default() -> Self {
        Self {
            is_enabled: true,
            has_recordings: true,
            min_duration: Duration::from_secs(5),
            merge_gap: Duration::from_mins(5),
            max_bytes: 64 << 20,
            max_age: Duration::from_hours(30 * 24),
        }
    }
}

/// The `[incidents]` table. `config.example.toml` documents each key.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct IncidentsTable {
    enabled: bool,
    recordings: bool,
    min_duration: IncidentDuration,
    merge_gap: IncidentDuration,
    max_size: ByteSize,
    max_age: IncidentAge,
}

impl Default for IncidentsTable {
    fn default() -> Self {
        let defaults = IncidentSettings::default();
        Self {
            enabled: defaults.is_enabled,
            recordings: defaults.has_recordings,
            min_duration: BoundedDuration(defaults.min_duration),
            merge_gap: BoundedDuration(defaults.merge_gap),
            max_size: ByteSize(defaults.max_bytes),
            max_age: BoundedDuration(defaults.max_age),
        }
    }
}

impl IncidentsTable {
    pub(super) fn into_settings(self) -> Result<IncidentSettings, DocumentError> {
        if self.max_size.0 < MIN_STORE_BYTES {
            let message = "the size must be at least 1 MiB; `enabled = false` turns incidents off";
            return Err(DocumentError::from_key("incidents.max_size", message));
        }
        Ok(IncidentSettings {
            is_enabled: self.enabled,
            has_recordings: self.enabled && self.recordings,
            min_duration: self.min_duration.0,
            merge_gap: self.merge_gap.0,
            max_bytes: self.max_size.0,
            max_age: self.max_age.0,
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn disabled_incidents_have_no_recordings() {
        assert!(!Config::from_toml("incidents.enabled = false").unwrap().incidents.has_recordings);
    }

    #[test]
    fn values_out_of_range_are_rejected_with_their_key() {
        for (key, value) in [("max_size", "0"), ("max_age", "'1s'"), ("merge_gap", "'1s'"), ("min_duration", "5")] {
            let message = Config::from_toml(&format!("incidents.{key} = {value}")).unwrap_err().to_string();
            assert!(message.starts_with(&format!("incidents.{key}: ")), "error for {key} = {value}: {message}");
        }
    }
}
