//! The live state of one canary. The scheduler task updates the state, and each sample converts it to a
//! [`CanaryStatus`].

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::pending_request::{CHECKPOINT_INTERVAL, PendingRequest};
use crate::canary::CanarySettings;
use crate::canary::protocol::CanaryResponse;
use crate::canary::status::{CanaryStatus, DurationHistogram, OstProbe, OstProbeMap, ProbeOperation};
use crate::source::locality::LocalityChecker;
use crate::sys::clock::SampleTime;
use crate::sys::mounts::Mount;
use crate::util::format::format_duration;
use crate::workload::{WorkloadError, WorkloadErrorKind};

/// The results of one canary and its outstanding request.
#[derive(Default)]
pub struct CanaryState {
    counters: CanaryCounters,
    last_probe: ProbeResult,
    stream: StreamResult,
    per_ost: PerOstResult,
    pending_request: Option<PendingRequest>,
    /// The error of the last probe or stream, or the timeout error of `pending_request`.
    error: Option<WorkloadError>,
    is_buffered: bool,
    is_paused: bool,
    /// Whether the mount is known to be local. `None` until the first sample after a probe has resolved the mount.
    is_local: Option<bool>,
}

/// The cumulative counters and histograms of a canary, which persist across reloads that keep its name.
#[derive(Default)]
struct CanaryCounters {
    probe_count: u64,
    stream_count: u64,
    failure_counts: BTreeMap<WorkloadErrorKind, u64>,
    durations: BTreeMap<ProbeOperation, DurationHistogram>,
}

#[derive(Default)]
struct ProbeResult {
    mount: Option<Mount>,
    seconds: BTreeMap<ProbeOperation, f64>,
    /// The duration of the last write in seconds. Read-only probes retain the previous value.
    write_seconds: Option<f64>,
    command_output: Option<String>,
    node_count: u32,
}

#[derive(Default)]
struct StreamResult {
    is_running: bool,
    bytes_per_second: BTreeMap<ProbeOperation, f64>,
    end_unix_ms: Option<i64>,
}

#[derive(Default)]
struct PerOstResult {
    probes: Arc<OstProbeMap>,
    error: Option<WorkloadError>,
}

/// Returns the error for a request that has made no progress for `timeout`.
pub fn create_timeout_error(timeout: Duration) -> WorkloadError {
    let detail = format!("no response within the timeout of {}", format_duration(timeout.as_secs_f64()));
    WorkloadError::new(WorkloadErrorKind::Timeout, detail)
}

impl CanaryState {
    /// Returns a `CanaryStatus` with the current results and the name, path and timeout from `settings`.
    pub fn to_status(&self, settings: &CanarySettings) -> CanaryStatus {
        CanaryStatus {
            name: settings.name.clone(),
            path: settings.target.get_path().map(Path::to_owned),
            mount: self.last_probe.mount.clone(),
            timeout_seconds: settings.timeout.as_secs_f64(),
            waiting_seconds: self.pending_request.as_ref().map(|request| request.get_wait_time().as_secs_f64()),
            probe_count: self.counters.probe_count,
            error: self.error.clone(),
            failure_counts: self.counters.failure_counts.clone(),
            last_seconds: self.last_probe.seconds.clone(),
            last_write_seconds: self.last_probe.write_seconds,
            is_paused: self.is_paused,
            output: self.last_probe.command_output.clone(),
            durations: self.counters.durations.clone(),
            is_buffered: self.is_buffered,
            stream_count: self.counters.stream_count,
            is_streaming: self.stream.is_running,
            stream_bytes: settings.stream.map_or(0, |stream| stream.bytes),
            stream_bytes_per_second: self.stream.bytes_per_second.clone(),
            stream_time_ms: self.stream.end_unix_ms,
            ost_probes: self.per_ost.probes.clone(),
            per_ost_error: self.per_ost.error.clone(),
        }
    }

    /// Prepares for a new scheduler task with `new_settings`. If the target changes, only `counters` is kept.
    pub fn prepare_restart(&mut self, old_settings: &CanarySettings, new_settings: &CanarySettings) {
        if old_settings.target != new_settings.target {
            let counters = std::mem::take(&mut self.counters);
            *self = Self { counters, ..Self::default() };
        }
        self.stream.is_running = false;
        self.per_ost = PerOstResult::default();
    }

    /// Records whether the last probe's mount is local. Keeps the previous value if that probe resolved no mount.
    pub fn update_locality(&mut self, locality: LocalityChecker) {
        if let Some(mount) = &self.last_probe.mount {
            self.is_local = Some(locality.is_local_mount(mount));
        }
    }

    pub(super) fn is_local(&self) -> Option<bool> {
        self.is_local
    }

    pub(super) fn has_error(&self) -> bool {
        self.error.is_some()
    }

    pub(super) fn node_count(&self) -> u32 {
        self.last_probe.node_count
    }

    /// Sets `pending_request` if it is `None`. After a reload, the cancelled task's wait time and timeout flag are
    /// retained, because the worker must finish that task's request first.
    pub(super) fn record_request_start(&mut self) {
        self.pending_request.get_or_insert_with(PendingRequest::new);
    }

    pub(super) fn record_progress(&mut self) {
        if let Some(request) = &mut self.pending_request {
            request.record_progress();
        }
    }

    /// Returns the time until [`Self::check_timeout`] must next be called.
    pub(super) fn get_check_delay(&self, timeout: Duration) -> Duration {
        match &self.pending_request {
            Some(request) if !request.has_timed_out => {
                timeout.saturating_sub(request.get_wait_time()).min(CHECKPOINT_INTERVAL)
            }
            _ => CHECKPOINT_INTERVAL,
        }
    }

    /// Records a timeout, at most once for each request, if the request has made no progress for `timeout`.
    pub(super) fn check_timeout(&mut self, timeout: Duration) {
        let Some(request) = &mut self.pending_request else { return };
        request.record_checkpoint();
        if !request.has_timed_out && request.get_wait_time() >= timeout {
            request.has_timed_out = true;
            self.increment_failure_count(WorkloadErrorKind::Timeout);
            self.error = Some(create_timeout_error(timeout));
        }
    }

    /// Records `response.error`, and clears `response.measurements` if the daemon was suspended during the request. A
    /// request that has timed out keeps the kind `Timeout`, even if it then succeeds.
    pub(super) fn record_request_end(&mut self, response: &mut CanaryResponse, timeout: Duration) {
        let Some(mut request) = self.pending_request.take() else { return };
        request.record_checkpoint();
        // The worker may have been suspended together with the daemon, in the middle of a timed call.
        if request.was_suspended {
            response.measurements.clear();
        }
        if !response.measurements.is_empty() {
            self.is_buffered = response.is_buffered;
        }
        if !request.has_timed_out {
            self.error = response.error.clone();
            if let Some(error) = &response.error {
                self.increment_failure_count(error.reason);
            }
        } else if let Some(error) = &response.error
            && error.reason != WorkloadErrorKind::Timeout
        {
            self.increment_failure_count(error.reason);
            let detail = format!("{}; subsequent error: {error}", create_timeout_error(timeout));
            self.error = Some(WorkloadError::new(WorkloadErrorKind::Timeout, detail));
        }
    }

    fn increment_failure_count(&mut self, kind: WorkloadErrorKind) {
        *self.counters.failure_counts.entry(kind).or_default() += 1;
    }

    /// Records the measurements of a probe. A paused probe leaves the previous result unchanged.
    pub(super) fn record_probe(&mut self, response: CanaryResponse) {
        self.is_paused = response.is_paused;
        if response.is_paused {
            return;
        }
        self.counters.probe_count += 1;
        for (&operation, &seconds) in &response.measurements {
            self.counters.durations.entry(operation).or_default().record_duration(seconds);
        }
        let previous_write_seconds = if self.has_error() { None } else { self.last_probe.write_seconds };
        self.last_probe = ProbeResult {
            mount: response.mount,
            write_seconds: response.measurements.get(&ProbeOperation::Write).copied().or(previous_write_seconds),
            seconds: response.measurements,
            command_output: response.text,
            node_count: response.node_count,
        };
    }

    pub(super) fn record_stream_start(&mut self) {
        self.stream.is_running = true;
    }

    pub(super) fn record_stream_end(&mut self, response: CanaryResponse) {
        self.counters.stream_count += 1;
        self.stream = StreamResult {
            is_running: false,
            bytes_per_second: response.measurements,
            end_unix_ms: Some(SampleTime::now().unix_ms),
        };
    }

    pub(super) fn record_ost_reads(&mut self, response: CanaryResponse) {
        self.per_ost = if response.error.is_some() {
            // Without a result, each known OST counts as skipped: neither successful nor stalled.
            let skipped_probes = self.per_ost.probes.keys().map(|name| (name.clone(), OstProbe::default()));
            PerOstResult { probes: Arc::new(skipped_probes.collect()), error: response.error }
        } else if response.ost_probes.is_empty() {
            let detail = "no active OST found: the canary directory is not on Lustre, or all OSTs are inactive";
            PerOstResult { probes: Arc::default(), error: Some(WorkloadError::new(WorkloadErrorKind::Missing, detail)) }
        } else {
            PerOstResult { probes: Arc::new(response.ost_probes), error: None }
        };
    }
}
