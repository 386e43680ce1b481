//! Reads the intervals of one resource, and yields its baseline latency, its peak rates and its capacity.

use serde::{Deserialize, Serialize};

use super::capacity::OperatingPoints;
use super::flow::RequestFlow;
use super::interval::QueueInterval;
use super::latency_estimate::{BaselineLatency, estimate_baseline};
use super::migration::StoredResourceBaseline;
use super::op_class::OpClass;
use super::prior::{RequestProfile, StorageMedium};
use super::queue_sample::LatencyMeasurementMethod;
use super::size_bin::{MIN_REQUEST_BYTES, SizeBin, UNKNOWN_DEPTH, get_size_log2};
use crate::regime::thresholds::Thresholds;

/// A baseline from more than this many intervals, which is one minute of I/O, is kept while its resource is absent.
const MAX_SHORT_LIVED_INTERVAL_COUNT: u8 = 60;

/// The learned performance of one resource, or of all OSTs or all MDTs of one file system.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredResourceBaseline")]
pub struct ResourceBaseline {
    /// The latency at the lowest load, for each class and size of request.
    pub(super) bins: Vec<SizeBin>,
    /// The rate at the highest load, for each mix of requests.
    pub operating_points: OperatingPoints,
    /// The number of intervals learned, saturating at 255.
    #[serde(rename = "intervals")]
    pub(super) interval_count: u8,
}

/// The explanation of the latency of an interval, which determines what a baseline learns from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadState {
    /// The resource has headroom.
    Unsaturated,
    /// This node's requests wait for each other.
    OwnQueue,
    /// The latency is high for a reason other than this node's queue.
    Disturbed,
}

impl ResourceBaseline {
    /// Updates the size bins from `interval`. Unless `state` is `Unsaturated`, the interval raises no baseline latency.
    pub fn learn_interval(&mut self, interval: &QueueInterval, state: LoadState, thresholds: &Thresholds) {
        let flow = &interval.flow;
        let timing = interval.traits.latency_timing;
        self.interval_count = self.interval_count.saturating_add(1);
        for (op_class, counters) in flow.iter_active_classes() {
            // A microsecond timer measures a nonzero latency for every request, so a sum of zero is a counter error.
            if counters.latency_sum == 0.0 && timing == LatencyMeasurementMethod::Microseconds {
                continue;
            }
            let observation = SizeBin {
                op_class,
                size_log2: get_size_log2(counters.get_mean_size()),
                mean_size_bytes: counters.get_mean_size().max(MIN_REQUEST_BYTES),
                op_count: counters.op_count,
                latency_sum: counters.latency_sum,
                resolution_seconds: timing.get_resolution_seconds(),
                queue_depth: match state {
                    LoadState::Unsaturated => interval.queue_depth,
                    LoadState::OwnQueue => interval.queue_depth.max(interval.get_concurrency()),
                    LoadState::Disturbed => UNKNOWN_DEPTH,
                },
                min_latency: None,
                max_unsaturated_latency: 0.0,
                peak_ops_per_second: counters.op_count / flow.duration_seconds,
            };
            match self.find_bin_index(op_class, counters.get_mean_size()) {
                Some(index) => {
                    self.bins[index].merge_observation(observation, state != LoadState::Unsaturated, thresholds)
                }
                None => self.bins.push(observation),
            }
        }
    }

    /// Records the service times of `interval`, which was not part of a saturation.
    pub fn record_unsaturated_latency(&mut self, interval: &QueueInterval) {
        for (op_class, counters) in interval.flow.iter_active_classes() {
            if let Some(index) = self.find_bin_index(op_class, counters.get_mean_size()) {
                let max_latency = &mut self.bins[index].max_unsaturated_latency;
                *max_latency = max_latency.max(counters.get_mean_latency() / interval.queue_depth);
            }
        }
    }

    /// Returns the highest service time outside saturation, in seconds, of requests that are similar to `requests` or
    /// smaller. Returns `None` until the baseline has `min_history_interval_count` intervals.
    pub fn find_max_unsaturated_latency(&self, requests: RequestProfile, thresholds: &Thresholds) -> Option<f64> {
        if f64::from(self.interval_count) < thresholds.min_history_interval_count {
            return None;
        }
        let max_size_bytes = requests.size_bytes.max(MIN_REQUEST_BYTES) * thresholds.similar_size_ratio;
        let bins =
            self.bins.iter().filter(|bin| bin.op_class == requests.op_class && bin.mean_size_bytes <= max_size_bytes);
        bins.map(|bin| bin.max_unsaturated_latency).reduce(f64::max)
    }

    /// Estimates the baseline latency of `requests`.
    pub fn estimate_latency(
        &self,
        requests: RequestProfile,
        medium: StorageMedium,
        thresholds: &Thresholds,
    ) -> BaselineLatency {
        estimate_baseline(&self.bins, requests, medium, thresholds)
    }

    /// Returns the sum, over the classes in `flow`, of the request rate divided by the peak rate for that request size.
    /// A class without a bin counts as 1.
    pub fn compute_peak_rate_ratio(&self, flow: &RequestFlow) -> f64 {
        let ratios = flow.iter_active_classes().map(|(op_class, counters)| {
            let index = self.find_bin_index(op_class, counters.get_mean_size());
            index.map_or(1.0, |index| counters.op_count / flow.duration_seconds / self.bins[index].peak_ops_per_second)
        });
        ratios.sum()
    }

    /// Returns whether the baseline was learned from more than `MAX_SHORT_LIVED_INTERVAL_COUNT` intervals.
    pub fn has_enough_samples(&self) -> bool {
        self.interval_count > MAX_SHORT_LIVED_INTERVAL_COUNT
    }

    /// Returns whether every bin and operating point is valid. A stored baseline may be corrupt.
    pub fn is_valid(&self) -> bool {
        self.bins.iter().all(SizeBin::is_valid) && self.operating_points.is_valid()
    }

    fn find_bin_index(&self, op_class: OpClass, size_bytes: f64) -> Option<usize> {
        let size_log2 = get_size_log2(size_bytes);
        self.bins.iter().position(|bin| bin.op_class == op_class && bin.size_log2 == size_log2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::model::latency_estimate::BaselineSource;

    /// Learns ten seconds of `concurrency` reads of `size_bytes` at `latency_seconds`.
    fn learn_reads(
        baseline: &mut ResourceBaseline,
        concurrency: f64,
        size_bytes: f64,
        latency_seconds: f64,
        state: LoadState,
    ) {
        let flow = RequestFlow::from_reads(concurrency / latency_seconds, size_bytes, latency_seconds);
        for _ in 0..10 {
            baseline.learn_interval(&QueueInterval::from_flow(flow, concurrency), state, &Thresholds::default());
        }
    }

    /// Returns the baseline of reads of `size_bytes` in whole milliseconds, and its source.
    fn estimate_reads(baseline: &ResourceBaseline, size_bytes: f64) -> (f64, BaselineSource) {
        let requests = RequestProfile { op_class: OpClass::Read, size_bytes, ops_per_second: 100.0 };
        let estimate = baseline.estimate_latency(requests, StorageMedium::Rotational, &Thresholds::default());
        ((estimate.seconds * 1e3).round(), estimate.source)
    }

    #[test]
    fn same_latency_at_other_concurrency_replaces_prior() {
        let mut baseline = ResourceBaseline::default();
        learn_reads(&mut baseline, 10.0, 4096.0, 0.045, LoadState::OwnQueue);
        assert_eq!(estimate_reads(&baseline, 4096.0), (20.0, BaselineSource::Prior));
        learn_reads(&mut baseline, 20.0, 4096.0, 0.045, LoadState::OwnQueue);
        assert_eq!(estimate_reads(&baseline, 4096.0), (45.0, BaselineSource::Unloaded));
    }

    #[test]
    fn saturation_does_not_raise_baseline() {
        for state in [LoadState::OwnQueue, LoadState::Disturbed] {
            let mut baseline = ResourceBaseline::default();
            learn_reads(&mut baseline, 1.0, 4096.0, 0.004, LoadState::Unsaturated);
            learn_reads(&mut baseline, 1.0, 4096.0, 0.4, state);
            assert_eq!(estimate_reads(&baseline, 4096.0), (4.0, BaselineSource::Unloaded), "{state:?}");
        }
    }

    #[test]
    fn larger_request_adds_transfer_time_at_highest_throughput() {
        let mut baseline = ResourceBaseline::default();
        learn_reads(&mut baseline, 1.0, 4096.0, 0.004, LoadState::Unsaturated);
        assert_eq!(estimate_reads(&baseline, 1_048_576.0), (14.0, BaselineSource::OtherSize));
    }

    #[test]
    fn lower_latency_under_load_replaces_baseline_only_beyond_its_sampling_error() {
        for (latency_seconds, expected_milliseconds) in [(0.08, 100.0..104.0), (0.01, 10.0..14.0)] {
            let mut baseline = ResourceBaseline::default();
            learn_reads(&mut baseline, 1.0, 4096.0, 0.1, LoadState::Unsaturated);
            learn_reads(&mut baseline, 8.0, 4096.0, latency_seconds, LoadState::OwnQueue);
            let (milliseconds, _) = estimate_reads(&baseline, 4096.0);
            assert!(
                expected_milliseconds.contains(&milliseconds),
                "{milliseconds} ms after {latency_seconds} s under load"
            );
        }
    }

    #[test]
    fn size_between_two_unloaded_sizes_is_interpolated() {
        let mut baseline = ResourceBaseline::default();
        learn_reads(&mut baseline, 1.0, 4096.0, 0.002, LoadState::Unsaturated);
        learn_reads(&mut baseline, 1.0, 1_048_576.0, 0.018, LoadState::Unsaturated);
        assert_eq!(estimate_reads(&baseline, 262_144.0), (6.0, BaselineSource::Unloaded));
    }
}
