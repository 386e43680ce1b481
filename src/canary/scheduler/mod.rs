//! The task that runs one canary in the daemon: decides when to probe, stream and read OSTs, sends the requests to
//! a worker, and records the responses in a [`CanaryState`].

mod pending_request;
mod state;
mod stream_schedule;
#[cfg(test)]
mod tests;

pub use state::CanaryState;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::jitter::{INITIAL_JITTER, STEADY_JITTER, apply_jitter};
use super::pool::WorkerClient;
use super::protocol::{CanaryRequest, CanaryResponse, LocationKind, OST_REQUEST_INTERVAL, ProbeLocation};
use super::{CanarySettings, CanaryTarget};
use state::create_timeout_error;
use stream_schedule::StreamSchedule;

/// The default write interval, in probe intervals, on storage that is not known to be local. Every node probes shared
/// storage, and a write causes more server load than a read.
const PROBES_PER_WRITE: u32 = 30;

/// The settings, worker clients and shared state with which `run_canary` schedules one canary's requests.
pub struct CanaryScheduler<W> {
    /// The target, interval and timeout of the canary.
    pub settings: CanarySettings,
    /// The worker client that executes probe and stream requests.
    pub worker: W,
    /// Executes per-OST reads, if `settings.per_ost` is set.
    pub ost_worker: Option<W>,
    /// The shared state in which the scheduler records each `CanaryResponse`.
    pub state: Arc<Mutex<CanaryState>>,
    /// Whether the regime is saturated or stalled. Streams are postponed while the flag is `true`.
    pub is_saturated_or_stalled: Arc<AtomicBool>,
}

impl<W: WorkerClient> CanaryScheduler<W> {
    /// Runs the canary until the task is cancelled.
    pub async fn run_canary(self) {
        tokio::join!(self.run_probe_loop(), self.run_ost_loop());
    }

    async fn run_probe_loop(&self) {
        let interval = self.settings.interval;
        let mut stream_schedule = self.settings.stream.map(|stream| StreamSchedule::new(stream, Instant::now()));
        // The first probe starts within 0.5 s to minimize startup latency. `INITIAL_JITTER` then randomizes the phase.
        sleep(apply_jitter(interval.min(Duration::from_secs(1)), 0.0..0.5)).await;
        let mut jitter = INITIAL_JITTER;
        loop {
            // Jitter only shortens `interval`, which therefore bounds the time to detect a stall.
            let next_probe_time = Instant::now() + apply_jitter(interval, jitter);
            jitter = STEADY_JITTER;
            let has_succeeded = self.run_probe().await;
            if has_succeeded && let Some(schedule) = &mut stream_schedule {
                self.run_due_streams(schedule, next_probe_time).await;
            }
            sleep_until(next_probe_time).await;
        }
    }

    /// Returns `true` if the probe succeeded, and `false` if it failed or was skipped for an idle automount.
    async fn run_probe(&self) -> bool {
        let response = self.execute_timed_request(self.build_probe_request()).await;
        let is_paused = response.is_paused;
        let mut state = self.state.lock();
        state.record_probe(response);
        !is_paused && !state.has_error()
    }

    /// Sends a `CanaryRequest::RunStream` for each due time in `schedule` before `next_probe_time`.
    async fn run_due_streams(&self, schedule: &mut StreamSchedule, next_probe_time: Instant) {
        let Some(location) = self.build_location() else { return };
        let node_count = self.state.lock().node_count();
        while schedule.get_due_time(node_count) < next_probe_time {
            sleep_until(schedule.get_due_time(node_count)).await;
            if self.is_saturated_or_stalled.load(Ordering::Relaxed) || Instant::now() >= next_probe_time {
                schedule.postpone_stream(next_probe_time);
                return;
            }
            self.state.lock().record_stream_start();
            let request = CanaryRequest::RunStream { location: location.clone(), bytes: schedule.settings.bytes };
            let response = self.execute_timed_request(request).await;
            self.state.lock().record_stream_end(response);
            schedule.record_stream(Instant::now());
        }
    }

    /// Waits indefinitely for the response, so that no probe starts while another is blocked. Records a timeout as soon
    /// as the request has made no progress for `settings.timeout`.
    async fn execute_timed_request(&self, request: CanaryRequest) -> CanaryResponse {
        self.state.lock().record_request_start();
        let mut execution = pin!(self.worker.execute_request(request, || self.state.lock().record_progress()));
        loop {
            let check_delay = self.state.lock().get_check_delay(self.settings.timeout);
            match timeout(check_delay, &mut execution).await {
                Ok(mut response) => {
                    self.state.lock().record_request_end(&mut response, self.settings.timeout);
                    return response;
                }
                Err(_elapsed) => self.state.lock().check_timeout(self.settings.timeout),
            }
        }
    }

    async fn run_ost_loop(&self) {
        let Some((worker, location)) = self.ost_worker.as_ref().zip(self.build_location()) else { return };
        sleep(apply_jitter(OST_REQUEST_INTERVAL, 0.0..1.0)).await;
        loop {
            let next_request_time = Instant::now() + OST_REQUEST_INTERVAL;
            let mut execution = pin!(worker.execute_request(CanaryRequest::ReadOsts(location.clone()), || {}));
            let response = match timeout(self.settings.timeout, &mut execution).await {
                Ok(response) => response,
                Err(_elapsed) => {
                    self.state.lock().record_ost_reads(create_timeout_error(self.settings.timeout).into());
                    execution.await
                }
            };
            self.state.lock().record_ost_reads(response);
            sleep_until(next_request_time).await;
        }
    }

    /// Returns the `ProbeLocation` of `settings.target`, or `None` for `CanaryTarget::Command`.
    fn build_location(&self) -> Option<ProbeLocation> {
        let kind = match self.settings.target {
            CanaryTarget::File(_) => LocationKind::File,
            _ if self.settings.is_default => LocationKind::StateDirectory,
            _ => LocationKind::CanaryDirectory,
        };
        let path = self.settings.target.get_path()?.to_owned();
        Some(ProbeLocation { path, kind, fs_type: self.settings.fs_type.clone() })
    }

    fn build_probe_request(&self) -> CanaryRequest {
        let settings = &self.settings;
        if let CanaryTarget::Command { program, arguments } = &settings.target {
            return CanaryRequest::RunCommand {
                program: program.clone(),
                arguments: arguments.clone(),
                timeout: settings.timeout,
                captures_output: settings.captures_output,
            };
        }
        let location = self
            .build_location()
            .expect("build_location should return Some for every target except CanaryTarget::Command");
        // A failing canary never pauses, because its error would then persist for as long as no job uses the mount.
        let may_pause = !settings.keeps_mounted && !settings.per_ost && !self.state.lock().has_error();
        if location.kind == LocationKind::File {
            CanaryRequest::ProbeFile { location, may_pause }
        } else {
            CanaryRequest::ProbeDirectory { location, write_interval: self.get_write_interval(), may_pause }
        }
    }

    /// Returns the time between writes, or zero if every probe writes.
    fn get_write_interval(&self) -> Duration {
        match self.settings.write_interval {
            Some(configured) if configured > self.settings.interval => configured,
            None if self.state.lock().is_local() == Some(false) => self.settings.interval * PROBES_PER_WRITE,
            _ => Duration::ZERO,
        }
    }
}
