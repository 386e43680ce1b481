//! Measures how long an outstanding request has made no progress.
//!
//! Time during which the daemon was stopped or starved of CPU is excluded, because that delay is not storage latency.

use std::time::Duration;

use tokio::time::Instant;

/// The maximum time between two checkpoints while the daemon is running.
pub const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(500);
/// A checkpoint gap above this duration is treated as a suspension of the daemon process.
const MAX_CHECKPOINT_GAP: Duration = Duration::from_secs(2);

/// The wait time of the request that a worker is executing.
pub struct PendingRequest {
    /// The wait time up to `last_checkpoint`.
    accumulated_wait: Duration,
    last_checkpoint: Instant,
    /// Whether the daemon was suspended at any time during the request.
    pub was_suspended: bool,
    /// Whether a timeout has been recorded for the request.
    pub has_timed_out: bool,
}

impl PendingRequest {
    /// Creates a `PendingRequest` with an `accumulated_wait` of zero and a checkpoint at the current time.
    pub fn new() -> Self {
        Self {
            accumulated_wait: Duration::ZERO,
            last_checkpoint: Instant::now(),
            was_suspended: false,
            has_timed_out: false,
        }
    }

    /// Returns the time since the last `record_progress` call, excluding suspensions of the daemon.
    pub fn get_wait_time(&self) -> Duration {
        self.accumulated_wait + self.get_running_time().unwrap_or_default()
    }

    /// Adds the time since `last_checkpoint` to `accumulated_wait`, or sets `was_suspended` if that time exceeds
    /// `MAX_CHECKPOINT_GAP`.
    pub fn record_checkpoint(&mut self) {
        match self.get_running_time() {
            Some(running_time) => self.accumulated_wait += running_time,
            None => self.was_suspended = true,
        }
        self.last_checkpoint = Instant::now();
    }

    /// Records a checkpoint, and resets `accumulated_wait` to zero.
    pub fn record_progress(&mut self) {
        self.record_checkpoint();
        self.accumulated_wait = Duration::ZERO;
    }

    /// Returns the time since the last checkpoint, or `None` if that time exceeds `MAX_CHECKPOINT_GAP`.
    fn get_running_time(&self) -> Option<Duration> {
        Some(self.last_checkpoint.elapsed()).filter(|&gap| gap <= MAX_CHECKPOINT_GAP)
    }
}
