//! The results of the per-OST reads, and the state of an OST that is derived from those results.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::workload::{WorkloadError, WorkloadErrorKind};

/// The age in milliseconds above which a result is stale. A round over all OSTs takes less than 60 s.
const MAX_RESULT_AGE_MS: u64 = 60_000;
/// The maximum delay until the daemon receives the result of a read. The daemon polls the worker every 2 s.
const MAX_REPORTING_DELAY_SECONDS: f64 = 2.5;

/// The status of each OST, by the OST's name.
pub type OstProbeMap = BTreeMap<Arc<str>, OstProbe>;

/// The last read and the outstanding read of one OST's file. Times are on the monotonic clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OstProbe {
    /// The monotonic start time of the outstanding read in milliseconds, or `None` if no read is outstanding.
    pub started_ms: Option<u64>,
    /// Whether the outstanding read has completed its MDS requests, so that only the OST can block it.
    #[serde(rename = "has_reached")]
    pub has_reached_ost: bool,
    /// The monotonic end time of the last read in milliseconds, or `None` if no read has completed.
    pub ended_ms: Option<u64>,
    /// The duration of the last read in seconds, or `None` if that read failed.
    pub seconds: Option<f64>,
    /// The number of consecutive reads that satisfied `is_slow_probe` relative to the median latency of all OSTs.
    #[serde(rename = "slow_reads")]
    pub slow_read_count: u32,
    /// The error of the last read, or `None` if that read succeeded.
    #[serde(rename = "fault")]
    pub error: Option<WorkloadError>,
}

/// The state of an OST, ordered by descending severity. The variant names are the values of the `state` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum OstProbeState {
    /// A read has been blocked on the OST for at least `timeout_seconds + MAX_REPORTING_DELAY_SECONDS`.
    Stalled,
    /// The last read returned an error.
    Failed,
    /// The state is unknown: no read completed within `MAX_RESULT_AGE_MS`, the read is blocked on the MDS, or the OST
    /// has no probe file (`NoCreate`).
    Skipped,
    /// The last read succeeded.
    Ok,
}

/// One OST with the `OstProbeState` that `list_osts_by_severity` computed.
#[derive(Clone, Copy, Debug)]
pub struct OstStatusEntry<'a> {
    /// The OST's name, such as `scratch-OST0003`.
    pub name: &'a Arc<str>,
    /// The state that is derived from `probe`.
    pub state: OstProbeState,
    /// The OST's last read and outstanding read.
    pub probe: &'a OstProbe,
}

impl OstProbe {
    /// Returns the age of the outstanding read at the monotonic time `now_ms`.
    pub fn get_wait_time_seconds(&self, now_ms: u64) -> Option<f64> {
        self.started_ms.map(|started_ms| now_ms.saturating_sub(started_ms) as f64 / 1e3)
    }

    /// Returns the error of the last read, except for `NoCreate`, which only means that the OST has no file to read.
    pub fn get_failure(&self) -> Option<&WorkloadError> {
        self.error.as_ref().filter(|error| error.reason != WorkloadErrorKind::NoCreate)
    }

    /// Returns the OST's state at the monotonic time `now_ms`, for a canary with a timeout of `timeout_seconds`.
    pub fn get_state(&self, now_ms: u64, timeout_seconds: f64) -> OstProbeState {
        let max_waiting_seconds = timeout_seconds + MAX_REPORTING_DELAY_SECONDS;
        if self.get_wait_time_seconds(now_ms).is_some_and(|seconds| seconds >= max_waiting_seconds) {
            return if self.has_reached_ost { OstProbeState::Stalled } else { OstProbeState::Skipped };
        }
        if self.ended_ms.is_none_or(|ended_ms| now_ms.saturating_sub(ended_ms) > MAX_RESULT_AGE_MS) {
            OstProbeState::Skipped
        } else if self.get_failure().is_some() {
            OstProbeState::Failed
        } else if self.error.is_some() {
            OstProbeState::Skipped
        } else {
            OstProbeState::Ok
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_depends_on_outstanding_read_result_age_and_error() {
        const NOW_MS: u64 = 100_000;
        let create_ended_probe = |age_ms| OstProbe { ended_ms: Some(NOW_MS - age_ms), ..OstProbe::default() };
        let create_failed_probe =
            |kind| OstProbe { error: Some(WorkloadError::new(kind, "")), ..create_ended_probe(0) };
        let create_waiting_probe = |age_ms: u64, has_reached_ost| OstProbe {
            started_ms: Some(NOW_MS - age_ms),
            has_reached_ost,
            ..create_ended_probe(10_000)
        };
        for (probe, expected) in [
            (OstProbe::default(), OstProbeState::Skipped),
            (create_ended_probe(60_000), OstProbeState::Ok),
            (create_ended_probe(60_001), OstProbeState::Skipped),
            (create_failed_probe(WorkloadErrorKind::Io), OstProbeState::Failed),
            (create_failed_probe(WorkloadErrorKind::NoCreate), OstProbeState::Skipped),
            (create_waiting_probe(7499, true), OstProbeState::Ok),
            (create_waiting_probe(7500, true), OstProbeState::Stalled),
            (create_waiting_probe(7500, false), OstProbeState::Skipped),
        ] {
            assert_eq!(probe.get_state(NOW_MS, 5.0), expected, "OstProbeState of {probe:?}");
        }
    }
}
