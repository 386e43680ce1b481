//! Accumulates probe durations in the form of a Prometheus histogram.

use serde::{Deserialize, Serialize};

/// The upper bounds of the buckets in seconds, ranging from an NVMe read to a server failover.
pub const DURATION_BUCKET_SECONDS: [f64; 13] =
    [0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0];

/// The distribution of the durations of one operation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DurationHistogram {
    /// For each bound in `DURATION_BUCKET_SECONDS`, the number of durations that do not exceed that bound.
    pub buckets: [u64; DURATION_BUCKET_SECONDS.len()],
    /// The total number of recorded durations, including those above the last bucket bound.
    pub count: u64,
    /// The sum of the durations in seconds.
    pub sum: f64,
}

impl DurationHistogram {
    /// Adds one duration of `seconds`.
    pub fn record_duration(&mut self, seconds: f64) {
        for (count, upper_bound) in self.buckets.iter_mut().zip(DURATION_BUCKET_SECONDS) {
            *count += u64::from(seconds <= upper_bound);
        }
        self.count += 1;
        self.sum += seconds;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_cumulative_and_include_upper_bound() {
        let mut histogram = DurationHistogram::default();
        for seconds in [0.25, 1.0, 400.0] {
            histogram.record_duration(seconds);
        }
        assert_eq!(
            histogram,
            DurationHistogram { buckets: [0, 0, 0, 0, 0, 0, 1, 2, 2, 2, 2, 2, 2], count: 3, sum: 401.25 }
        );
    }
}
