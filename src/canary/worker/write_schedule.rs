//! Decides which probes write. Every node probes shared storage, so writes are limited by an interval, and back off
//! exponentially while they fail.

use std::time::{Duration, Instant};

use crate::canary::jitter::{INITIAL_JITTER, STEADY_JITTER, sample_uniform_value};
use crate::workload::{WorkloadError, WorkloadErrorKind};

/// The time and the result of a canary's last write.
#[derive(Default)]
pub struct WriteSchedule {
    last_write_time: Option<Instant>,
    /// The delay of the next write as a fraction of the write interval.
    delay_ratio: f64,
    consecutive_failures: Option<ConsecutiveWriteFailures>,
}

/// The start time and the last error of a sequence of consecutive failed writes.
struct ConsecutiveWriteFailures {
    start_time: Instant,
    last_error: WorkloadError,
}

impl WriteSchedule {
    /// Returns whether a probe at `now` must write. `has_file` is whether a retained file exists for a read-only probe.
    pub fn is_due(&self, now: Instant, write_interval: Duration, has_file: bool) -> bool {
        let Some(last_write_time) = self.last_write_time else { return true };
        let delay = match &self.consecutive_failures {
            // The delay equals the time from the first to the last consecutive failure, so it doubles per failure.
            Some(failures) => (last_write_time - failures.start_time).min(write_interval),
            None if has_file => write_interval.mul_f64(self.delay_ratio),
            None => Duration::ZERO,
        };
        now - last_write_time >= delay
    }

    /// Records a write that ended at `now`, with `error` if it failed.
    pub fn record_write(&mut self, now: Instant, error: Option<&WorkloadError>) {
        self.delay_ratio =
            sample_uniform_value(if self.last_write_time.is_none() { INITIAL_JITTER } else { STEADY_JITTER });
        self.last_write_time = Some(now);
        let start_time = self.consecutive_failures.as_ref().map_or(now, |failures| failures.start_time);
        self.consecutive_failures = error
            .filter(|error| requires_backoff(error.reason))
            .map(|error| ConsecutiveWriteFailures { start_time, last_error: error.clone() });
    }

    /// Fails with the error of the last write while writes back off, so that read-only probes keep reporting it.
    pub fn check_last_write(&self) -> Result<(), WorkloadError> {
        match &self.consecutive_failures {
            Some(failures) => Err(failures.last_error.clone()),
            None => Ok(()),
        }
    }
}

/// Returns whether `kind` requires write backoff. Other kinds occur before any write, so their retries add no write
/// load.
fn requires_backoff(kind: WorkloadErrorKind) -> bool {
    matches!(
        kind,
        WorkloadErrorKind::Full | WorkloadErrorKind::Quota | WorkloadErrorKind::Io | WorkloadErrorKind::WrongData
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the write times in seconds over 1 h, with a probe every 10 s and a write interval of 300 s.
    fn list_write_times_seconds(error_kind: Option<WorkloadErrorKind>) -> Vec<u64> {
        let error = error_kind.map(|kind| WorkloadError::new(kind, ""));
        let mut schedule = WriteSchedule::default();
        let start = Instant::now();
        let mut write_seconds = Vec::new();
        for second in (0..3600).step_by(10) {
            let now = start + Duration::from_secs(second);
            if schedule.is_due(now, Duration::from_secs(300), error.is_none()) {
                schedule.record_write(now, error.as_ref());
                write_seconds.push(second);
            }
        }
        write_seconds
    }

    #[test]
    fn successful_writes_repeat_within_jitter_bounds() {
        fastrand::seed(1);
        let gaps: Vec<_> =
            list_write_times_seconds(None).array_windows().map(|[earlier, later]| later - earlier).collect();
        assert!((11..=14).contains(&gaps.len()), "expected 11 to 14 write intervals, got {gaps:?}");
        assert!((30..=300).contains(&gaps[0]), "expected a first write interval of 30 to 300 s, got {gaps:?}");
        assert!(
            gaps[1..].iter().all(|gap| (270..=300).contains(gap)),
            "expected subsequent write intervals of 270 to 300 s, got {gaps:?}"
        );
    }

    #[test]
    fn writes_to_full_storage_back_off_up_to_write_interval() {
        assert_eq!(
            list_write_times_seconds(Some(WorkloadErrorKind::Full))[..9],
            [0, 10, 20, 40, 80, 160, 320, 620, 920]
        );
    }

    #[test]
    fn write_after_not_mounted_error_is_retried_without_backoff() {
        assert_eq!(list_write_times_seconds(Some(WorkloadErrorKind::NotMounted)).len(), 360);
    }
}
