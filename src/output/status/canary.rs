//! Summarizes one canary for the status document.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::canary::status::{CanaryStatus, OstProbeState, ProbeOperation};
use crate::monitor::Snapshot;
use crate::output::Severity;
use crate::regime::ResourceScope;
use crate::util::format::{format_byte_rate, format_duration};
use crate::workload::WorkloadErrorKind;

/// The latest result of one canary. The serialized form is a public interface.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CanaryReport {
    /// The `name` of the canary in the configuration.
    pub name: String,
    /// The scope of the probed storage. The Slurm health check requires the JSON key `success` to follow directly.
    #[serde(default)]
    pub scope: ResourceScope,
    /// Whether the last probe succeeded, or `None` before the first result.
    #[serde(rename = "success")]
    pub is_success: Option<bool>,
    /// With `per_ost`, the number of OSTs whose read is stalled or has failed.
    #[serde(rename = "osts_in_trouble")]
    pub degraded_ost_count: usize,
    /// The kind of error, if the last probe failed.
    pub reason: Option<WorkloadErrorKind>,
    /// The time in seconds for which the current probe has been blocked.
    pub stalled_seconds: Option<f64>,
    /// The latest duration of each `ProbeOperation` in seconds.
    pub seconds: BTreeMap<ProbeOperation, f64>,
    /// The throughput of each `ProbeOperation` of the latest stream probe, in bytes per second.
    pub stream_bytes_per_second: BTreeMap<ProbeOperation, f64>,
    /// A one-line summary of the probe result for display.
    pub summary: String,
}

impl CanaryReport {
    /// Summarizes `canary`, with the scope and the time of `snapshot`.
    pub fn from_snapshot(canary: &CanaryStatus, snapshot: &Snapshot) -> Self {
        let scope = if snapshot.is_canary_local(canary) { ResourceScope::Node } else { ResourceScope::Shared };
        Self::new(canary, scope, snapshot.sample.time.monotonic_ms)
    }

    /// Summarizes `canary` at the monotonic time `now_ms`.
    pub fn new(canary: &CanaryStatus, scope: ResourceScope, now_ms: u64) -> Self {
        let mut seconds = canary.last_seconds.clone();
        if let Some(write_seconds) = canary.last_write_seconds {
            seconds.insert(ProbeOperation::Write, write_seconds);
        }
        let is_degraded = |state| matches!(state, OstProbeState::Stalled | OstProbeState::Failed);
        Self {
            name: canary.name.to_string(),
            scope,
            is_success: canary.is_success(),
            degraded_ost_count: canary
                .list_osts_by_severity(now_ms)
                .iter()
                .filter(|ost| is_degraded(ost.state))
                .count(),
            reason: canary.get_error_kind(),
            stalled_seconds: canary.get_stall_duration_seconds(),
            summary: describe_last_probe(canary, &seconds) + &describe_ost_reads(canary, now_ms),
            seconds,
            stream_bytes_per_second: canary.stream_bytes_per_second.clone(),
        }
    }

    /// Returns the severity with which this result is displayed.
    pub fn get_severity(&self) -> Severity {
        if self.is_success == Some(false) || self.degraded_ost_count > 0 {
            Severity::Error
        } else if self.stalled_seconds.is_some() {
            Severity::Warning
        } else if self.is_success == Some(true) {
            Severity::Ok
        } else {
            Severity::Neutral
        }
    }
}

fn describe_last_probe(canary: &CanaryStatus, seconds: &BTreeMap<ProbeOperation, f64>) -> String {
    if let Some(stalled_seconds) = canary.get_stall_duration_seconds() {
        return format!("no response for {}", format_duration(stalled_seconds));
    }
    if let Some(error) = &canary.error {
        return format!("{}: {error}", error.reason);
    }
    if canary.probe_count == 0 {
        return "no result yet".into();
    }
    let mut text = format_operation_values(seconds, format_duration);
    if !canary.stream_bytes_per_second.is_empty() {
        text += &format!("; stream {}", format_operation_values(&canary.stream_bytes_per_second, format_byte_rate));
    }
    if canary.is_buffered {
        text += "; buffered, because O_DIRECT is not supported";
    }
    if canary.is_paused {
        text += "; paused so that the automount can expire";
    }
    text
}

fn format_operation_values(values: &BTreeMap<ProbeOperation, f64>, format_value: fn(f64) -> String) -> String {
    let parts: Vec<_> =
        values.iter().map(|(operation, &value)| format!("{operation} {}", format_value(value))).collect();
    parts.join(", ")
}

/// Returns the number of OSTs in each state as a suffix for the summary, or an empty string without `per_ost`.
fn describe_ost_reads(canary: &CanaryStatus, now_ms: u64) -> String {
    if let Some(error) = &canary.per_ost_error {
        return format!("; cannot probe the OSTs: {error}");
    }
    let mut parts = Vec::new();
    for group in canary.list_osts_by_severity(now_ms).chunk_by(|first, second| first.state == second.state) {
        let state = group[0].state;
        let detail = match state {
            OstProbeState::Ok => canary
                .compute_median_ost_latency_seconds(now_ms)
                .map(|median| format!(" (median {})", format_duration(median))),
            OstProbeState::Failed | OstProbeState::Skipped => {
                group.iter().find_map(|ost| Some(format!(" ({}: {})", ost.name, ost.probe.error.as_ref()?)))
            }
            OstProbeState::Stalled => Some(format!(" ({})", group[0].name)),
        };
        parts.push(format!("{} {state}{}", group.len(), detail.unwrap_or_default()));
    }
    if parts.is_empty() { String::new() } else { format!("; OSTs: {}", parts.join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocked_probe_replaces_durations_in_summary_and_has_warning_severity() {
        let mut canary = CanaryStatus {
            probe_count: 1,
            timeout_seconds: 5.0,
            last_seconds: [(ProbeOperation::Read, 0.002)].into(),
            last_write_seconds: Some(0.01),
            ..CanaryStatus::default()
        };
        let report = CanaryReport::new(&canary, ResourceScope::Node, 0);
        assert_eq!((&*report.summary, report.get_severity()), ("read 2 ms, write 10 ms", Severity::Ok));
        canary.waiting_seconds = Some(2.0);
        let report = CanaryReport::new(&canary, ResourceScope::Node, 0);
        assert_eq!((&*report.summary, report.get_severity()), ("no response for 2 s", Severity::Warning));
    }
}
