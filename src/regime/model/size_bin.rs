//! Reads the intervals of one request class and size, and yields their latency at the lowest queue depth observed.

use serde::{Deserialize, Serialize};

use super::op_class::OpClass;
use super::prior::{RequestProfile, StorageMedium};
use crate::regime::thresholds::Thresholds;
use crate::util::moving_average::{add_with_decay, update_weighted_mean};

/// The depth that is stored for a latency under external load, which says nothing about this node's queue. Any other
/// observation replaces it.
pub const UNKNOWN_DEPTH: f64 = 1e6;
/// The size of one page in bytes. Smaller requests are assumed to have the same latency as a one-page request.
pub const MIN_REQUEST_BYTES: f64 = 4096.0;
/// The decay per interval of the sums of a bin, which therefore reflect about the last seven intervals.
const DECAY_FACTOR: f64 = 0.85;
/// The decay per interval of the maxima of a bin, so that an outlier loses its effect after some days of I/O.
const MAXIMUM_DECAY_FACTOR: f64 = 1.0 - 1.0 / 86_400.0;

/// Returns the index of the bin for `size_bytes`: 0 for up to 4 KiB, and 1 more for each doubling, rounded.
pub fn get_size_log2(size_bytes: f64) -> u8 {
    (size_bytes / MIN_REQUEST_BYTES).log2().round().max(0.0) as u8
}

/// The statistics of requests of one class and similar size, at the lowest queue depth observed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SizeBin {
    /// The class of the requests.
    #[serde(rename = "side")]
    pub op_class: OpClass,
    /// The result of [`get_size_log2`] for the requests.
    #[serde(rename = "doublings")]
    pub size_log2: u8,
    /// The mean request size, at least `MIN_REQUEST_BYTES`.
    #[serde(rename = "bytes")]
    pub mean_size_bytes: f64,
    /// The decayed number of requests.
    #[serde(rename = "ops")]
    pub op_count: f64,
    /// The decayed sum of the requests' latencies, in seconds.
    #[serde(rename = "seconds")]
    pub latency_sum: f64,
    /// The maximum amount by which the timer's resolution has shortened `latency_sum`.
    #[serde(rename = "resolution")]
    pub resolution_seconds: f64,
    /// The lowest queue depth observed, 1 if the latency is known not to depend on the depth, or `UNKNOWN_DEPTH`.
    #[serde(rename = "depth")]
    pub queue_depth: f64,
    /// The running minimum of `estimate_latency`, in seconds.
    #[serde(rename = "best_seconds")]
    pub min_latency: Option<f64>,
    /// The highest service time outside saturation, in seconds, which approximates the latency of a cache miss.
    #[serde(rename = "slowest_seconds")]
    pub max_unsaturated_latency: f64,
    /// The highest request rate of any merged interval, in requests per second.
    pub peak_ops_per_second: f64,
}

impl SizeBin {
    /// Returns the mean latency in seconds, multiplied by `1 + 1 / op_count` so that one fast request does not set
    /// the baseline.
    fn estimate_latency(&self) -> f64 {
        (self.latency_sum + self.resolution_seconds) / self.op_count * (1.0 + 1.0 / self.op_count)
    }

    /// Returns whether the latency includes no time in a queue.
    pub fn is_unloaded(&self, thresholds: &Thresholds) -> bool {
        self.queue_depth <= thresholds.unloaded_depth_count
    }

    /// Returns the baseline latency in seconds. For remote storage, the result is capped at the larger of
    /// `max_drift_ratio * min_latency` and the latency of a cache miss.
    pub fn get_baseline_latency(&self, medium: StorageMedium, thresholds: &Thresholds) -> f64 {
        match self.min_latency {
            Some(min_latency) if medium.is_remote() => {
                let requests =
                    RequestProfile { op_class: self.op_class, size_bytes: self.mean_size_bytes, ops_per_second: 1.0 };
                let max_latency =
                    (min_latency * thresholds.max_drift_ratio).max(medium.get_cache_miss_latency(requests, thresholds));
                self.estimate_latency().min(max_latency)
            }
            _ => self.estimate_latency(),
        }
    }

    /// Merges `observation`, which holds one interval of requests with the same `op_class` and `size_log2`. If
    /// `is_saturated`, the observation does not raise the latency at the depth of the bin.
    pub fn merge_observation(&mut self, observation: Self, is_saturated: bool, thresholds: &Thresholds) {
        self.peak_ops_per_second =
            (self.peak_ops_per_second * MAXIMUM_DECAY_FACTOR).max(observation.peak_ops_per_second);
        self.max_unsaturated_latency *= MAXIMUM_DECAY_FACTOR;
        let has_headroom = self.has_same_latency_at_other_depth(&observation, thresholds);
        let has_lower_load = !self.is_unloaded(thresholds)
            && observation.queue_depth * thresholds.unloaded_depth_count < self.queue_depth;
        let has_similar_load = observation.is_unloaded(thresholds)
            || observation.queue_depth <= self.queue_depth * (1.0 + thresholds.rate_tolerance_fraction);
        if has_lower_load {
            *self = Self {
                peak_ops_per_second: self.peak_ops_per_second,
                max_unsaturated_latency: self.max_unsaturated_latency,
                ..observation
            };
        } else if has_similar_load && !is_saturated {
            self.update_averages(&observation, thresholds);
        } else {
            self.apply_upper_bound(&observation, thresholds);
        }
        if has_headroom {
            self.queue_depth = 1.0;
        }
        self.min_latency = Some(self.estimate_latency().min(self.min_latency.unwrap_or(f64::MAX)));
    }

    /// Returns whether the depth of `observation` differs from that of the bin and its latency does not, which proves
    /// that requests do not queue at either depth.
    fn has_same_latency_at_other_depth(&self, observation: &Self, thresholds: &Thresholds) -> bool {
        let compute_spread = |left: f64, right: f64| left.max(right) / left.min(right);
        let is_precise = |bin: &Self| {
            bin.queue_depth < UNKNOWN_DEPTH && bin.op_count >= thresholds.precise_request_count * bin.queue_depth.sqrt()
        };
        is_precise(self)
            && is_precise(observation)
            && compute_spread(self.queue_depth, observation.queue_depth) >= thresholds.concurrency_step_ratio
            && compute_spread(self.estimate_latency(), observation.estimate_latency())
                <= 1.0 + thresholds.rate_tolerance_fraction
    }

    fn update_averages(&mut self, observation: &Self, thresholds: &Thresholds) {
        let timer_tick_count = self.latency_sum / observation.resolution_seconds;
        let decay_factor =
            if self.op_count.min(timer_tick_count) >= thresholds.precise_request_count { DECAY_FACTOR } else { 1.0 };
        self.op_count = add_with_decay(self.op_count, observation.op_count, decay_factor);
        self.latency_sum = add_with_decay(self.latency_sum, observation.latency_sum, decay_factor);
        self.mean_size_bytes = update_weighted_mean(
            self.mean_size_bytes,
            observation.mean_size_bytes,
            observation.op_count,
            self.op_count,
        );
        self.queue_depth = self.queue_depth.min(observation.queue_depth);
    }

    /// Lowers the latency to that of `observation`, because a latency under load is an upper bound on the baseline.
    fn apply_upper_bound(&mut self, observation: &Self, thresholds: &Thresholds) {
        let noise_margin = 1.0 + thresholds.standard_error_count / observation.op_count.sqrt();
        let size_ratio = (self.mean_size_bytes / observation.mean_size_bytes).max(1.0);
        let upper_bound = observation.estimate_latency() * noise_margin * size_ratio;
        self.latency_sum *= (upper_bound / self.estimate_latency()).min(1.0);
    }

    /// Returns whether `latency_sum` is non-negative, and the size, count, resolution, depth, peak rate and
    /// `min_latency` are positive. A stored bin may be corrupt.
    pub fn is_valid(&self) -> bool {
        let positive_values =
            [self.mean_size_bytes, self.op_count, self.resolution_seconds, self.queue_depth, self.peak_ops_per_second];
        self.latency_sum >= 0.0 && positive_values.into_iter().chain(self.min_latency).all(|value| value > 0.0)
    }
}
