//! Reads the times of write passes and yields a file size, since a buffered write cannot be stopped at a deadline.
//!
//! A pass takes `overhead + file_bytes / rate`. The overhead is the creation of the files, the final commit and the
//! start skew between nodes. The overhead can exceed a second, so the target duration of a pass is at least
//! `OVERHEAD_MULTIPLE` times the overhead, up to `MAX_PASS_SECONDS`.

use crate::workload::STREAM_REQUEST_BYTES;

/// The minimum file size in bytes, which is also the file size of the first trial pass.
pub const MIN_FILE_BYTES: u64 = 1 << 20;
/// The target ratio of pass duration to overhead, at which the overhead reduces the measured rate by 2.5%.
const OVERHEAD_MULTIPLE: f64 = 40.0;
/// The maximum planned duration of a pass in seconds, regardless of the overhead.
const MAX_PASS_SECONDS: f64 = 90.0;
/// The minimum ratio of a pass's `file_bytes` to the planned size at which the pass is not repeated with larger files.
const ACCEPTED_SIZE_RATIO: f64 = 0.7;
/// The ratio of overhead to pass duration above which the measured rate is reported as a lower bound.
const MAX_OVERHEAD_RATIO: f64 = 0.05;
/// The minimum transfer time of a trial from which the rate is estimated. The transfer time must also reach the
/// overhead.
const MIN_TRANSFER_SECONDS: f64 = 1.5;
/// The target transfer time of the next trial as a multiple of the required time, so that noise rarely causes an extra
/// trial.
const TRIAL_MARGIN_FACTOR: f64 = 1.5;
/// The minimum ratio of the file sizes of two consecutive trials.
const MIN_TRIAL_GROWTH: f64 = 2.0;
/// The maximum ratio of the file sizes of two consecutive trials.
const MAX_TRIAL_GROWTH: f64 = 8.0;

/// Rounds `bytes` down to a multiple of [`STREAM_REQUEST_BYTES`].
pub fn round_down_to_request_size(bytes: u64) -> u64 {
    bytes - bytes % STREAM_REQUEST_BYTES
}

/// The target pass duration and the soft and hard limits from which the file size is selected.
#[derive(Clone, Copy)]
pub struct FileSizeLimits {
    /// The target duration of a pass, unless that duration needs more than `preferred_max_bytes`.
    pub pass_seconds: f64,
    /// The soft limit of the file size, which is exceeded only to amortize the overhead.
    pub preferred_max_bytes: u64,
    /// The hard limit of the file size in bytes, from the available space and `RLIMIT_FSIZE`.
    pub max_bytes: u64,
}

/// The measured duration of a write pass.
#[derive(Clone, Copy)]
pub struct WritePassTiming {
    /// The size of each stream's file in bytes.
    pub file_bytes: u64,
    /// The wall time of the pass in seconds, corrected for start skew between nodes.
    pub seconds: f64,
}

/// Estimates the overhead and the rate from the first and the last write pass.
pub struct FileSizeEstimator {
    limits: FileSizeLimits,
    first_pass: WritePassTiming,
    last_pass: WritePassTiming,
    shortest_seconds: f64,
}

impl FileSizeEstimator {
    /// Creates an estimator with `limits` from `first_pass`, the first trial write pass.
    pub fn new(limits: FileSizeLimits, first_pass: WritePassTiming) -> Self {
        Self { limits, first_pass, last_pass: first_pass, shortest_seconds: first_pass.seconds }
    }

    /// Updates the estimate with `pass`, the most recent write pass.
    pub fn add_pass(&mut self, pass: WritePassTiming) {
        self.last_pass = pass;
        self.shortest_seconds = self.shortest_seconds.min(pass.seconds);
    }

    /// Returns the file size of the next trial, or `None` if `last_pass` is sufficient to estimate the rate.
    pub fn get_next_trial_file_bytes(&self) -> Option<u64> {
        let required_seconds = MIN_TRANSFER_SECONDS.max(self.get_overhead_seconds());
        let transfer_seconds = self.get_transfer_duration_seconds();
        let growth =
            (TRIAL_MARGIN_FACTOR * required_seconds / transfer_seconds).clamp(MIN_TRIAL_GROWTH, MAX_TRIAL_GROWTH);
        let bytes = round_down_to_request_size((self.last_pass.file_bytes as f64 * growth) as u64);
        // Separating the overhead from the transfer time requires two different file sizes.
        let is_predictive =
            self.last_pass.file_bytes > self.first_pass.file_bytes && transfer_seconds >= required_seconds;
        (!is_predictive && bytes < self.get_planned_file_bytes()).then_some(bytes)
    }

    /// Returns the file size for the measurement, estimated from `first_pass` and `last_pass`.
    pub fn get_planned_file_bytes(&self) -> u64 {
        let overhead_seconds = self.get_overhead_seconds();
        let bytes_per_second = self.last_pass.file_bytes as f64 / self.get_transfer_duration_seconds();
        let get_bytes_within = |seconds: f64| (seconds - overhead_seconds).max(0.0) * bytes_per_second;
        let bytes_for_duration = get_bytes_within(self.limits.pass_seconds).min(self.limits.preferred_max_bytes as f64);
        let bytes_for_overhead = get_bytes_within(MAX_PASS_SECONDS.min(OVERHEAD_MULTIPLE * overhead_seconds));
        round_down_to_request_size(self.limits.max_bytes.min(bytes_for_duration.max(bytes_for_overhead) as u64))
            .max(MIN_FILE_BYTES)
    }

    /// Returns the expected duration of a pass with files of `file_bytes`.
    pub fn predict_pass_duration_seconds(&self, file_bytes: u64) -> f64 {
        self.get_overhead_seconds()
            + self.get_transfer_duration_seconds() * file_bytes as f64 / self.last_pass.file_bytes as f64
    }

    /// Returns whether the last pass had at least [`ACCEPTED_SIZE_RATIO`] of the planned file size.
    pub fn is_last_file_size_accepted(&self) -> bool {
        self.last_pass.file_bytes as f64 >= ACCEPTED_SIZE_RATIO * self.get_planned_file_bytes() as f64
    }

    /// Returns whether the overhead has lowered the last pass's rate by more than [`MAX_OVERHEAD_RATIO`].
    pub fn is_overhead_significant(&self) -> bool {
        self.get_overhead_seconds() > MAX_OVERHEAD_RATIO * self.last_pass.seconds
    }

    /// Extrapolates the first and the last pass linearly to a file size of 0. The result is at most `shortest_seconds`.
    fn get_overhead_seconds(&self) -> f64 {
        let added_bytes = self.last_pass.file_bytes.saturating_sub(self.first_pass.file_bytes);
        if added_bytes == 0 {
            return 0.0;
        }
        let seconds_per_byte = (self.last_pass.seconds - self.first_pass.seconds) / added_bytes as f64;
        (self.first_pass.seconds - seconds_per_byte * self.first_pass.file_bytes as f64)
            .clamp(0.0, self.shortest_seconds)
    }

    /// Returns the last pass's time without overhead. The lower bound `last_pass.seconds / MAX_TRIAL_GROWTH` keeps the
    /// predicted rate finite despite noise.
    fn get_transfer_duration_seconds(&self) -> f64 {
        (self.last_pass.seconds - self.get_overhead_seconds()).max(self.last_pass.seconds / MAX_TRIAL_GROWTH)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::format::MIB;

    const LIMITS: FileSizeLimits =
        FileSizeLimits { pass_seconds: 14.0, preferred_max_bytes: 1 << 30, max_bytes: 1 << 40 };

    struct SizingSimulationResult {
        estimator: FileSizeEstimator,
        /// The total duration of all simulated passes in seconds.
        total_seconds: f64,
    }

    /// Chooses a file size on storage with a constant overhead and rate.
    fn simulate_passes(limits: FileSizeLimits, overhead_seconds: f64, mib_per_second: f64) -> SizingSimulationResult {
        let mut total_seconds = 0.0;
        let mut run_pass = |file_bytes| {
            let seconds = overhead_seconds + file_bytes as f64 / MIB / mib_per_second;
            total_seconds += seconds;
            WritePassTiming { file_bytes, seconds }
        };
        let mut estimator = FileSizeEstimator::new(limits, run_pass(MIN_FILE_BYTES));
        while let Some(bytes) = estimator.get_next_trial_file_bytes() {
            estimator.add_pass(run_pass(bytes));
        }
        while !estimator.is_last_file_size_accepted() {
            estimator.add_pass(run_pass(estimator.get_planned_file_bytes()));
        }
        SizingSimulationResult { estimator, total_seconds }
    }

    #[test]
    fn chosen_size_with_any_overhead_and_rate_measures_within_4_percent() {
        for overhead_seconds in [0.001, 0.1, 0.5, 1.2, 2.0] {
            for mib_per_second in [0.2, 2.8, 40.0, 3000.0] {
                let SizingSimulationResult { estimator, total_seconds } =
                    simulate_passes(LIMITS, overhead_seconds, mib_per_second);
                let ratio = estimator.last_pass.file_bytes as f64 / MIB / estimator.last_pass.seconds / mib_per_second;
                assert!(
                    ratio > 0.96 && total_seconds < 130.0 && !estimator.is_overhead_significant(),
                    "overhead {overhead_seconds} s at {mib_per_second} MiB/s: measured/actual rate is {ratio} after \
                     {total_seconds} s, expected above 0.96 within 130 s and is_overhead_significant() == false"
                );
            }
        }
    }

    #[test]
    fn file_size_on_fast_storage_does_not_exceed_preferred_maximum() {
        assert!(simulate_passes(LIMITS, 0.002, 3000.0).estimator.last_pass.file_bytes <= LIMITS.preferred_max_bytes);
    }

    #[test]
    fn file_size_limited_by_max_bytes_has_significant_overhead() {
        let estimator = simulate_passes(FileSizeLimits { max_bytes: 20 << 20, ..LIMITS }, 1.0, 10.0).estimator;
        assert!(estimator.last_pass.file_bytes <= 20 << 20 && estimator.is_overhead_significant());
    }
}
