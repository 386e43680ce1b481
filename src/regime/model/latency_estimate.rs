//! Reads the size bins of a resource, and yields the baseline latency for one `OpClass` and request size.

use super::prior::{RequestProfile, StorageMedium};
use super::size_bin::{MIN_REQUEST_BYTES, SizeBin, UNKNOWN_DEPTH};
use crate::regime::thresholds::Thresholds;

/// The origin of a baseline latency. A later variant is more reliable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum BaselineSource {
    /// No measurement is lower than the prior of the storage class.
    #[default]
    Prior,
    /// Measured for requests of a dissimilar size, and scaled.
    OtherSize,
    /// Measured for similar requests under load, or for larger ones, so the latency is only an upper bound.
    Loaded,
    /// Measured for similar requests without a queue, or configured.
    Unloaded,
}

/// An upper bound on the latency of a request without queueing.
#[derive(Clone, Copy, Debug, Default)]
pub struct BaselineLatency {
    /// The latency in seconds.
    pub seconds: f64,
    /// The lowest value that `seconds` has had.
    pub best_seconds: f64,
    /// The queue depth at which `seconds` was observed.
    pub queue_depth: f64,
    /// The origin of `seconds`.
    pub source: BaselineSource,
}

impl BaselineLatency {
    /// Returns the estimate with the lower latency, or `self` if both are equal.
    pub fn select_lower_latency(self, other: Self) -> Self {
        if other.seconds < self.seconds { other } else { self }
    }

    /// Returns the configured `access_seconds` plus the transfer time, which is at most `access_seconds` per extra
    /// page.
    pub fn from_configured_latency(access_seconds: f64, requests: RequestProfile, min_transfer_rate: f64) -> Self {
        let transfer_rate = (requests.size_bytes * requests.ops_per_second).max(min_transfer_rate);
        let extra_page_count = (requests.size_bytes / MIN_REQUEST_BYTES - 1.0).max(0.0);
        let transfer_seconds = (requests.size_bytes / transfer_rate).min(access_seconds * extra_page_count);
        let seconds = access_seconds + transfer_seconds;
        Self { seconds, best_seconds: seconds, queue_depth: 1.0, source: BaselineSource::Unloaded }
    }
}

/// Estimates the baseline latency of `requests` from `bins`.
///
/// An unloaded measurement of similar requests decides alone. Without one, the prior and every measurement of the class
/// are upper bounds, and the result is the lowest of them.
pub fn estimate_baseline(
    bins: &[SizeBin],
    requests: RequestProfile,
    medium: StorageMedium,
    thresholds: &Thresholds,
) -> BaselineLatency {
    let size_bytes = requests.size_bytes.max(MIN_REQUEST_BYTES);
    let iter_bins = || bins.iter().filter(|bin| bin.op_class == requests.op_class);
    let get_size_ratio = |bin: &SizeBin| (size_bytes / bin.mean_size_bytes).max(bin.mean_size_bytes / size_bytes);
    // One request is assumed to transfer at the highest throughput that the resource has shown.
    let peak_rates = iter_bins().map(|bin| bin.peak_ops_per_second * bin.mean_size_bytes);
    let transfer_rate =
        peak_rates.fold(size_bytes * requests.ops_per_second, f64::max).max(medium.get_min_transfer_rate(thresholds));

    let scale_to_size = |bin: &SizeBin| {
        let bin_seconds = bin.get_baseline_latency(medium, thresholds);
        // A larger request adds the transfer time of its extra bytes, and costs no more per byte.
        let extra_bytes = (size_bytes - bin.mean_size_bytes).max(0.0);
        let extra_seconds = (extra_bytes / transfer_rate).min(bin_seconds * extra_bytes / bin.mean_size_bytes);
        let source = if get_size_ratio(bin) > thresholds.similar_size_ratio {
            BaselineSource::OtherSize
        } else if bin.is_unloaded(thresholds) && bin.mean_size_bytes <= thresholds.saturated_latency_ratio * size_bytes
        {
            BaselineSource::Unloaded
        } else {
            BaselineSource::Loaded
        };
        let queue_depth = if bin.queue_depth < UNKNOWN_DEPTH { bin.queue_depth } else { 1.0 };
        let best_seconds = bin.min_latency.unwrap_or(bin_seconds) + extra_seconds;
        BaselineLatency { seconds: bin_seconds + extra_seconds, best_seconds, queue_depth, source }
    };

    let is_reliable =
        |bin: &&SizeBin| bin.is_unloaded(thresholds) && get_size_ratio(bin) <= thresholds.similar_size_ratio;
    let nearest_bin =
        iter_bins().filter(is_reliable).min_by(|left, right| get_size_ratio(left).total_cmp(&get_size_ratio(right)));
    match nearest_bin {
        // A bin that is nearer in size bounds the latency more tightly, even if it was measured under load.
        Some(unloaded_bin) => iter_bins()
            .filter(|bin| get_size_ratio(bin) < get_size_ratio(unloaded_bin))
            .map(scale_to_size)
            .chain(interpolate_baseline(bins, unloaded_bin, size_bytes, medium, thresholds))
            .fold(scale_to_size(unloaded_bin), BaselineLatency::select_lower_latency),
        None => {
            // No request is faster than the round trip, which the fastest class of request has shown.
            let unloaded_bins = bins.iter().filter(|bin| medium.is_remote() && bin.is_unloaded(thresholds));
            let round_trip_seconds =
                unloaded_bins.map(|bin| bin.get_baseline_latency(medium, thresholds)).reduce(f64::min);
            let min_seconds = round_trip_seconds.map_or(0.0, |seconds| seconds + size_bytes / transfer_rate);
            let seconds = medium.get_prior_latency(requests, thresholds).max(min_seconds);
            let prior =
                BaselineLatency { seconds, best_seconds: seconds, queue_depth: 1.0, source: BaselineSource::Prior };
            iter_bins().map(scale_to_size).fold(prior, BaselineLatency::select_lower_latency)
        }
    }
}

/// Interpolates linearly at `size_bytes` between `larger_bin` and the nearest smaller unloaded bin, since latency is an
/// access time plus a transfer time. Returns `None` unless `size_bytes` lies between two such bins.
fn interpolate_baseline(
    bins: &[SizeBin],
    larger_bin: &SizeBin,
    size_bytes: f64,
    medium: StorageMedium,
    thresholds: &Thresholds,
) -> Option<BaselineLatency> {
    if larger_bin.mean_size_bytes <= size_bytes {
        return None;
    }
    let smaller_bin = bins
        .iter()
        .filter(|bin| {
            bin.op_class == larger_bin.op_class && bin.is_unloaded(thresholds) && bin.mean_size_bytes < size_bytes
        })
        .max_by_key(|bin| bin.size_log2)?;
    let fraction =
        (size_bytes - smaller_bin.mean_size_bytes) / (larger_bin.mean_size_bytes - smaller_bin.mean_size_bytes);
    let [smaller_seconds, larger_seconds] =
        [smaller_bin, larger_bin].map(|bin| bin.get_baseline_latency(medium, thresholds));
    let seconds = smaller_seconds + fraction * (larger_seconds - smaller_seconds);
    Some(BaselineLatency { seconds, best_seconds: seconds, queue_depth: 1.0, source: BaselineSource::Unloaded })
}
