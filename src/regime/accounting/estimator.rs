//! Limits the noisy estimates from a job's thread samples to the bounds that its exact counters give.
//!
//! The thread samples are right on average, but one interval has only about five. Limiting each interval on its own
//! would remove the errors in one direction only, so the part beyond a bound carries over to the next interval.

/// The limit on `WaitEstimator::excess_seconds`. It is several times the sampling error of one interval, and bounds the
/// effect of a wait that has pressure and no blocked thread, such as one in `io_uring`.
const MAX_EXCESS_SECONDS: f64 = 30.0;
/// The limit on `LossEstimator::uncounted_seconds`. A job with more waiting threads than CPUs must not accumulate a wait
/// that later counts for its idle CPUs.
const MAX_UNCOUNTED_SECONDS: f64 = 10.0;

/// Estimates the task-seconds that a job waits for disks.
///
/// Pressure is only a lower bound. `collect_percpu_times` in the kernel's `psi.c` counts the time in which any task
/// waits on each CPU, and takes the mean over the CPUs, weighted by their non-idle time. One thread that moves evenly
/// among N CPUs therefore has 1/N of its wait as pressure, and so have N threads on N CPUs.
#[derive(Clone, Copy, Debug, Default)]
pub struct WaitEstimator {
    /// The amount by which the estimates so far exceed the thread samples.
    excess_seconds: f64,
}

impl WaitEstimator {
    /// Returns the wait in an interval whose thread samples show `blocked_seconds`. It is at least `pressure_seconds`.
    pub fn estimate_wait_seconds(&mut self, blocked_seconds: f64, pressure_seconds: f64) -> f64 {
        let wait_seconds = (blocked_seconds - self.excess_seconds).max(pressure_seconds);
        self.excess_seconds = (self.excess_seconds + wait_seconds - blocked_seconds).clamp(0.0, MAX_EXCESS_SECONDS);
        wait_seconds
    }
}

/// Estimates the CPU time that a job loses to its wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct LossEstimator {
    /// The wait that has not been counted, because it exceeded the unused CPU time.
    uncounted_seconds: f64,
}

impl LossEstimator {
    /// Returns the loss in an interval with `wait_seconds`. It is at most `unused_seconds`, the unused CPU time, and
    /// it is 0 without a wait.
    pub fn estimate_lost_seconds(&mut self, wait_seconds: f64, unused_seconds: f64) -> f64 {
        if wait_seconds == 0.0 {
            return 0.0;
        }
        let total_seconds = wait_seconds + self.uncounted_seconds;
        let lost_seconds = total_seconds.min(unused_seconds);
        self.uncounted_seconds = (total_seconds - lost_seconds).min(MAX_UNCOUNTED_SECONDS);
        lost_seconds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLES_PER_INTERVAL: usize = 5;

    #[test]
    fn estimates_of_one_hour_are_unbiased_for_any_share_of_pressure() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (thread_count, wait_ratio, pressure_ratio) in [(1, 0.5, 1.0), (1, 0.8, 0.8), (1, 0.8, 0.25), (4, 0.3, 0.25)]
        {
            // Each thread has a CPU, and computes whenever it does not wait.
            let sample_count = thread_count * SAMPLES_PER_INTERVAL;
            let true_seconds = wait_ratio * sample_count as f64;
            let (mut wait_estimator, mut loss_estimator) = (WaitEstimator::default(), LossEstimator::default());
            let (mut wait_sum, mut lost_sum) = (0.0, 0.0);
            let interval_count = 3600 / SAMPLES_PER_INTERVAL;
            for _ in 0..interval_count {
                let blocked_seconds = (0..sample_count).filter(|_| rng.f64() < wait_ratio).count() as f64;
                let wait_seconds = wait_estimator.estimate_wait_seconds(blocked_seconds, pressure_ratio * true_seconds);
                wait_sum += wait_seconds;
                lost_sum += loss_estimator.estimate_lost_seconds(wait_seconds, true_seconds);
            }
            for sum in [wait_sum, lost_sum] {
                let ratio = sum / (true_seconds * interval_count as f64);
                assert!((ratio - 1.0).abs() < 0.08, "ratio {ratio} for {thread_count}, {wait_ratio}, {pressure_ratio}");
            }
        }
    }

    #[test]
    fn pressure_without_blocked_threads_delays_later_samples_by_bounded_amount() {
        let mut estimator = WaitEstimator::default();
        for _ in 0..1000 {
            assert_eq!(estimator.estimate_wait_seconds(0.0, 5.0), 5.0);
        }
        assert_eq!(estimator.estimate_wait_seconds(100.0, 5.0), 100.0 - MAX_EXCESS_SECONDS);
        assert_eq!(estimator.estimate_wait_seconds(100.0, 5.0), 100.0);
    }

    #[test]
    fn wait_beyond_allocation_adds_bounded_loss_and_none_without_wait() {
        let mut estimator = LossEstimator::default();
        let losses = [80.0, 80.0, 0.0, 6.0, 6.0].map(|seconds| estimator.estimate_lost_seconds(seconds, 20.0));
        assert_eq!(losses, [20.0, 20.0, 0.0, 16.0, 6.0]);
    }
}
