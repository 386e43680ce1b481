//! Reads the wall clock, the monotonic clock and the CPU clock of the calling thread.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The interval between two consecutive samples.
pub const SAMPLE_PERIOD: Duration = Duration::from_secs(1);
/// The sampling jitter in seconds that `has_period_elapsed` subtracts from `period`.
const JITTER_TOLERANCE_SECONDS: f64 = 0.5;

/// The timestamp of a sample, on the wall clock and on the monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleTime {
    /// Wall-clock time, for display only: the wall clock can step in either direction.
    pub unix_ms: i64,
    /// `CLOCK_BOOTTIME`, for rates and timeouts: this clock never steps and includes time in suspend.
    pub monotonic_ms: u64,
}

impl SampleTime {
    /// Returns the current wall-clock time and `CLOCK_BOOTTIME`, in milliseconds.
    pub fn now() -> Self {
        let boot_time = clock_gettime(ClockId::Boottime);
        Self {
            unix_ms: jiff::Timestamp::now().as_millisecond(),
            monotonic_ms: boot_time.tv_sec as u64 * 1000 + boot_time.tv_nsec as u64 / 1_000_000,
        }
    }

    /// Returns `monotonic_ms` in seconds.
    pub fn get_monotonic_seconds(self) -> f64 {
        self.monotonic_ms as f64 / 1000.0
    }
}

/// Returns the user plus system CPU time of the calling thread in seconds (`CLOCK_THREAD_CPUTIME_ID`).
pub fn get_thread_cpu_seconds() -> f64 {
    let cpu_time = clock_gettime(ClockId::ThreadCPUTime);
    cpu_time.tv_sec as f64 + cpu_time.tv_nsec as f64 / 1e9
}

/// Returns whether `period` seconds have elapsed between `since` and `now`, with a tolerance so that sampling jitter
/// does not delay a periodic read by one sample.
pub fn has_period_elapsed(period: f64, since: f64, now: f64) -> bool {
    now - since >= period - JITTER_TOLERANCE_SECONDS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn period_elapses_within_jitter_tolerance() {
        assert_eq!([129.1, 129.9, 130.1].map(|now| has_period_elapsed(30.0, 100.0, now)), [false, true, true]);
    }
}
