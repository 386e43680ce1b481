//! Reads the latencies of a canary's probes, and yields the baseline latency of each probe operation.

use serde::{Deserialize, Serialize};
use strum::EnumCount;

use crate::canary::status::ProbeOperation;
use crate::regime::thresholds::Thresholds;

/// The weight of a new probe in the geometric moving average.
const LEARNING_RATE: f64 = 0.2;
/// The lower bound on a probe latency, which keeps the geometric average positive.
const MIN_LATENCY_SECONDS: f64 = 1e-6;

/// The baseline latencies of one canary, indexed by the discriminant of the probe operation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProbeLatencyBaseline([Option<ProbeLatencyAverage>; ProbeOperation::COUNT]);

/// The baseline latency of one probe operation. Serializes as the array `[mean_seconds, min_mean_seconds]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f64; 2]", into = "[f64; 2]")]
struct ProbeLatencyAverage {
    /// The geometric moving average of the latency, which is insensitive to single outliers.
    mean_seconds: f64,
    /// The running minimum of `mean_seconds`.
    min_mean_seconds: f64,
}

impl From<[f64; 2]> for ProbeLatencyAverage {
    fn from([mean_seconds, min_mean_seconds]: [f64; 2]) -> Self {
        Self { mean_seconds, min_mean_seconds }
    }
}

impl From<ProbeLatencyAverage> for [f64; 2] {
    fn from(average: ProbeLatencyAverage) -> Self {
        [average.mean_seconds, average.min_mean_seconds]
    }
}

impl ProbeLatencyBaseline {
    /// Returns the baseline latency of `op` in seconds, or `None` before the first probe.
    pub fn get_latency(&self, op: ProbeOperation) -> Option<f64> {
        self.0[op as usize].map(|average| average.mean_seconds)
    }

    /// Updates the baseline latency of `op` with the measured probe latency `seconds`.
    pub fn learn_latency(&mut self, op: ProbeOperation, seconds: f64, thresholds: &Thresholds) {
        let seconds = seconds.max(MIN_LATENCY_SECONDS);
        let average =
            self.0[op as usize].get_or_insert(ProbeLatencyAverage { mean_seconds: seconds, min_mean_seconds: seconds });
        let geometric_mean = average.mean_seconds * (seconds / average.mean_seconds).powf(LEARNING_RATE);
        average.mean_seconds = geometric_mean.min(average.min_mean_seconds * thresholds.max_probe_drift_ratio);
        average.min_mean_seconds = average.min_mean_seconds.min(average.mean_seconds);
    }

    /// Returns whether every latency is positive. A stored baseline may be corrupt.
    pub fn is_valid(&self) -> bool {
        self.0.iter().flatten().all(|average| average.mean_seconds > 0.0 && average.min_mean_seconds > 0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_operations_are_in_order_read_write_metadata_command() {
        let baseline: ProbeLatencyBaseline = serde_json::from_str("[[1,0.5],[2,0.5],[3,0.5],[4,0.5]]").unwrap();
        let latencies =
            [ProbeOperation::Read, ProbeOperation::Write, ProbeOperation::Metadata, ProbeOperation::Command]
                .map(|op| baseline.get_latency(op));
        assert_eq!(latencies, [1.0, 2.0, 3.0, 4.0].map(Some));
    }

    #[test]
    fn rising_latency_is_capped_at_twice_the_minimum() {
        let mut baseline = ProbeLatencyBaseline::default();
        for seconds in [0.25, 100.0, 100.0] {
            baseline.learn_latency(ProbeOperation::Write, seconds, &Thresholds::default());
        }
        assert_eq!(serde_json::to_string(&baseline).unwrap(), "[null,[0.5,0.25],null,null]");
    }
}
