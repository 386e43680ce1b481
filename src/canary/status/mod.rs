//! The results of a canary, as the classifier, the metrics and the status output read them.
//!
//! Recordings store these types in `frame.json`, so a new field needs a default, and the keys must not change.

mod histogram;
mod per_ost;

pub use histogram::{DURATION_BUCKET_SECONDS, DurationHistogram};
pub use per_ost::{OstProbe, OstProbeMap, OstProbeState, OstStatusEntry};

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumCount, IntoStaticStr, VariantArray};

use crate::source::locality::LocalityChecker;
use crate::sys::mounts::{Mount, MountTable};
use crate::util::stats::compute_median;
use crate::workload::{WorkloadError, WorkloadErrorKind};

/// A probe that has waited for less than this many seconds is in progress, not stalled.
const MIN_STALL_SECONDS: f64 = 1.0;

/// A timed operation. The variant names are the values of the `op` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)] //
#[derive(Display, EnumCount, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ProbeOperation {
    /// A `pread` that bypasses the page cache.
    Read,
    /// A write with `fsync`.
    Write,
    /// A create, a stat and an unlink if every probe writes, and otherwise a lookup.
    Metadata,
    /// The execution of an external command.
    Command,
}

/// Returns whether a probe that lasted `seconds` reaches both `MIN_LATENCY_RATIO` times `baseline_seconds` and
/// `baseline_seconds + MIN_EXCESS_SECONDS`.
pub fn is_slow_probe(seconds: f64, baseline_seconds: f64) -> bool {
    /// Single-request latency has a higher variance than a mean, so this threshold exceeds the queueing ratio of 2.
    const MIN_LATENCY_RATIO: f64 = 4.0;
    /// The minimum excess over the baseline in seconds. CPU scheduling and disk wake-up latency are below this value.
    const MIN_EXCESS_SECONDS: f64 = 0.05;
    seconds >= (baseline_seconds * MIN_LATENCY_RATIO).max(baseline_seconds + MIN_EXCESS_SECONDS)
}

/// An immutable snapshot of one canary's results, built by `CanaryState::to_status` for each sample. The struct is flat
/// because it defines the serialized format in `frame.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CanaryStatus {
    /// The canary's configured name, which is the value of the `canary` label.
    pub name: Arc<str>,
    /// The probed directory or file, or `None` for a command.
    pub path: Option<PathBuf>,
    /// The mount to which the last probe resolved `path`.
    pub mount: Option<Mount>,
    /// The configured timeout of each system call or command.
    pub timeout_seconds: f64,
    /// The time for which the outstanding request has made no progress, or `None` if there is no such request.
    pub waiting_seconds: Option<f64>,
    /// The number of completed probes, including failed probes.
    #[serde(rename = "probes")]
    pub probe_count: u64,
    /// The error of the last probe or stream, or the timeout error of the outstanding request.
    #[serde(rename = "fault")]
    pub error: Option<WorkloadError>,
    /// The cumulative number of errors of each `WorkloadErrorKind`.
    #[serde(rename = "failures")]
    pub failure_counts: BTreeMap<WorkloadErrorKind, u64>,
    /// The duration in seconds of each operation of the last probe.
    pub last_seconds: BTreeMap<ProbeOperation, f64>,
    /// The duration in seconds of the last write, which can be older than `last_seconds`.
    pub last_write_seconds: Option<f64>,
    /// Whether probes are suspended, so that an idle automount can expire.
    pub is_paused: bool,
    /// The captured output of a command. The output can contain secrets, and is therefore never stored.
    #[serde(skip)]
    pub output: Option<String>,
    /// The distribution of the durations of each operation.
    pub durations: BTreeMap<ProbeOperation, DurationHistogram>,
    /// Whether the file system rejects `O_DIRECT`, so that probes evict their file from the page cache instead.
    pub is_buffered: bool,
    /// The number of completed streams, including failed streams.
    #[serde(rename = "streams")]
    pub stream_count: u64,
    /// `true` while a `CanaryRequest::RunStream` throughput measurement is outstanding.
    pub is_streaming: bool,
    /// The configured `StreamSettings::bytes`, or 0 if `CanarySettings::stream` is `None`.
    pub stream_bytes: u64,
    /// The read and write throughput of the last stream.
    pub stream_bytes_per_second: BTreeMap<ProbeOperation, f64>,
    /// The Unix time in milliseconds at which the last stream ended.
    pub stream_time_ms: Option<i64>,
    /// The status of each OST. Empty unless `per_ost` is set.
    #[serde(rename = "targets", skip_serializing_if = "BTreeMap::is_empty")]
    pub ost_probes: Arc<OstProbeMap>,
    /// The reason why no OST can be read. Recordings of format 1 store this field under the key `sweep_fault`, and
    /// `serde(default)` would silently load `None` under any other key. The key is unrelated to `ioregime sweep`.
    #[serde(rename = "sweep_fault")]
    pub per_ost_error: Option<WorkloadError>,
}

impl CanaryStatus {
    /// Returns the probed mount. If no probe has resolved the mount, matches `path` lexically against `mounts`.
    pub fn find_mount<'a>(&'a self, mounts: Option<&'a MountTable>) -> Option<&'a Mount> {
        self.mount.as_ref().or_else(|| mounts?.find_mount_by_path(self.path.as_ref()?))
    }

    /// Returns whether `self.mount` is known to be local. `path` is not used, because a symbolic link can resolve to
    /// any file system.
    pub fn is_local(&self, locality: LocalityChecker) -> bool {
        self.mount.as_ref().is_some_and(|mount| locality.is_local_mount(mount))
    }

    /// Returns the `reason` of `self.error`, or `None` if there is no error.
    pub fn get_error_kind(&self) -> Option<WorkloadErrorKind> {
        self.error.as_ref().map(|error| error.reason)
    }

    /// Returns whether the canary has no current error, or `None` before the first result or timeout.
    pub fn is_success(&self) -> Option<bool> {
        (self.probe_count > 0 || self.error.is_some()).then_some(self.error.is_none())
    }

    /// Returns the OSTs at the monotonic time `now_ms`, sorted by descending severity and then by descending latency.
    pub fn list_osts_by_severity(&self, now_ms: u64) -> Vec<OstStatusEntry<'_>> {
        let mut entries: Vec<_> = self
            .ost_probes
            .iter()
            .map(|(name, probe)| OstStatusEntry { name, state: probe.get_state(now_ms, self.timeout_seconds), probe })
            .collect();
        let get_seconds = |entry: &OstStatusEntry| entry.probe.seconds.unwrap_or(0.0);
        entries
            .sort_by(|left, right| left.state.cmp(&right.state).then(get_seconds(right).total_cmp(&get_seconds(left))));
        entries
    }

    /// Returns the median read latency of the OSTs whose state is `Ok` at the monotonic time `now_ms`.
    pub fn compute_median_ost_latency_seconds(&self, now_ms: u64) -> Option<f64> {
        let successful_probes =
            self.ost_probes.values().filter(|probe| probe.get_state(now_ms, self.timeout_seconds) == OstProbeState::Ok);
        compute_median(successful_probes.filter_map(|probe| probe.seconds).collect())
    }

    /// Returns `waiting_seconds` if it is at least `timeout_seconds`.
    pub fn get_overdue_duration_seconds(&self) -> Option<f64> {
        self.waiting_seconds.filter(|&seconds| seconds >= self.timeout_seconds)
    }

    /// Returns `waiting_seconds` if it is at least `MIN_STALL_SECONDS` or `timeout_seconds`, so that a stall is visible
    /// before the timeout.
    pub fn get_stall_duration_seconds(&self) -> Option<f64> {
        self.waiting_seconds.filter(|&seconds| seconds >= MIN_STALL_SECONDS.min(self.timeout_seconds))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_probe_needs_both_latency_ratio_and_absolute_excess() {
        assert!(!is_slow_probe(0.05, 0.001));
        assert!(is_slow_probe(0.052, 0.001));
        assert!(!is_slow_probe(0.39, 0.1));
        assert!(is_slow_probe(0.4, 0.1));
    }

    #[test]
    fn stall_is_reported_after_one_second_or_shorter_timeout() {
        for (timeout_seconds, waiting_seconds, expected_stalled, expected_overdue) in [
            (5.0, 0.9, None, None),
            (5.0, 1.0, Some(1.0), None),
            (5.0, 5.0, Some(5.0), Some(5.0)),
            (0.5, 0.5, Some(0.5), Some(0.5)),
        ] {
            let status = CanaryStatus { timeout_seconds, waiting_seconds: Some(waiting_seconds), ..Default::default() };
            assert_eq!(status.get_stall_duration_seconds(), expected_stalled);
            assert_eq!(status.get_overdue_duration_seconds(), expected_overdue);
        }
    }

    #[test]
    fn osts_are_sorted_by_state_then_latency_and_median_ignores_stalled() {
        let create_probe = |seconds| OstProbe { ended_ms: Some(0), seconds: Some(seconds), ..Default::default() };
        let ost_probes = OstProbeMap::from([
            ("fast".into(), create_probe(1.0)),
            ("slow".into(), create_probe(3.0)),
            ("stalled".into(), OstProbe { started_ms: Some(0), has_reached_ost: true, ..create_probe(0.5) }),
        ]);
        let status = CanaryStatus { timeout_seconds: 5.0, ost_probes: ost_probes.into(), ..Default::default() };
        let names: Vec<_> = status.list_osts_by_severity(10_000).iter().map(|entry| &**entry.name).collect();
        assert_eq!(names, ["stalled", "slow", "fast"]);
        assert_eq!(status.compute_median_ost_latency_seconds(10_000), Some(2.0));
    }
}
