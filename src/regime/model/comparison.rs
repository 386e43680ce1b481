//! Reads one interval and the baselines of its queue, and yields the latency as a multiple of each reference.

use super::baseline::ResourceBaseline;
use super::interval::QueueInterval;
use super::latency_estimate::{BaselineLatency, BaselineSource};
use super::op_class::OpClass;
use super::prior::{RequestProfile, StorageMedium};
use crate::regime::thresholds::Thresholds;

/// The references with which the latency of a queue is compared.
#[derive(Clone, Copy)]
pub struct LatencyReferences<'a> {
    /// The baseline of the resource.
    pub own_baseline: &'a ResourceBaseline,
    /// The common baseline of all OSTs, or all MDTs, of the resource's file system.
    pub group_baseline: Option<&'a ResourceBaseline>,
    /// The value of `latency` in the `[limits]` table, in seconds. It replaces the baselines and the priors.
    pub configured_seconds: Option<f64>,
}

/// The mean latency of the requests of one interval, against the references.
#[derive(Clone, Copy, Debug, Default)]
pub struct LatencyComparison {
    /// The mean latency in seconds of the class with the highest latency sum.
    pub dominant_seconds: f64,
    /// The mean baseline latency of the requests. Its `source` is that of the class with the highest latency sum.
    pub baseline: BaselineLatency,
    /// The latency divided by the baseline latency, with an allowance for commits.
    pub baseline_ratio: f64,
    /// The latency of the dominant class divided by the lowest baseline latency that it has had.
    pub best_ratio: f64,
    /// The latency divided by that of a cache miss.
    pub cache_miss_ratio: f64,
    /// The latency divided by the prior.
    pub prior_ratio: f64,
    /// The service time divided by the highest one outside saturation, or 0 if the history is too short.
    pub history_ratio: f64,
    /// The mean number of requests that would be in flight at the baseline latency.
    pub offered_load: f64,
    /// The request rate divided by the highest rate seen for such requests.
    pub peak_rate_ratio: f64,
}

/// The latency sums that the requests of an interval would have at each reference, in seconds.
#[derive(Default)]
struct ReferenceSums {
    baseline: f64,
    baseline_with_commits: f64,
    cache_miss: f64,
    prior: f64,
    history: f64,
}

impl LatencyComparison {
    /// Compares the requests of `interval` with `references`. Returns `None` if no request completed.
    pub fn new(interval: &QueueInterval, references: LatencyReferences, thresholds: &Thresholds) -> Option<Self> {
        let flow = &interval.flow;
        let medium = interval.traits.medium;
        let total = flow.sum_all_classes();
        let (dominant_class, dominant_counters) = flow.find_dominant_class()?;
        let mut sums = ReferenceSums::default();
        let mut dominant_baseline = BaselineLatency::default();
        for (op_class, counters) in flow.iter_active_classes() {
            let ops_per_second = counters.op_count / flow.duration_seconds;
            let requests = RequestProfile { op_class, size_bytes: counters.get_mean_size(), ops_per_second };
            let baseline = references.estimate_baseline(requests, medium, thresholds);
            if op_class == dominant_class {
                dominant_baseline = baseline;
            }
            // A class that is faster than a reference must not hide the delay of the other classes.
            let limit_sum = |seconds: f64| {
                let sum = seconds * counters.op_count;
                if op_class == dominant_class { sum } else { sum.min(counters.latency_sum) }
            };
            let is_batched = medium.waits_for_commit(op_class) && baseline.source != BaselineSource::Prior;
            let commit_ratio = if is_batched { thresholds.commit_latency_ratio } else { 1.0 };
            sums.baseline += limit_sum(baseline.seconds);
            sums.baseline_with_commits += limit_sum(baseline.seconds * commit_ratio);
            if references.get_configured_seconds(op_class).is_some() {
                sums.cache_miss += limit_sum(baseline.seconds);
                sums.prior += limit_sum(baseline.seconds);
            } else {
                sums.cache_miss += limit_sum(medium.get_cache_miss_latency(requests, thresholds));
                sums.prior += limit_sum(medium.get_prior_latency(requests, thresholds));
            }
            sums.history +=
                limit_sum(references.find_history_seconds(requests, medium, thresholds).unwrap_or(f64::INFINITY));
        }
        Some(Self {
            dominant_seconds: dominant_counters.get_mean_latency(),
            baseline: BaselineLatency { seconds: sums.baseline / total.op_count, ..dominant_baseline },
            baseline_ratio: total.latency_sum / sums.baseline_with_commits,
            best_ratio: dominant_counters.get_mean_latency() / dominant_baseline.best_seconds,
            cache_miss_ratio: total.latency_sum / sums.cache_miss,
            prior_ratio: total.latency_sum / sums.prior,
            history_ratio: total.latency_sum / interval.queue_depth / sums.history,
            offered_load: sums.baseline / flow.duration_seconds,
            peak_rate_ratio: references.own_baseline.compute_peak_rate_ratio(flow),
        })
    }

    /// Returns whether the baseline latency comes from a measurement or the configuration, instead of a prior.
    pub fn is_baseline_measured(&self) -> bool {
        self.baseline.source != BaselineSource::Prior
    }

    /// Returns whether the baseline latency was measured for requests of a similar size, or is configured.
    pub fn has_similar_baseline(&self) -> bool {
        self.baseline.source >= BaselineSource::Loaded
    }

    /// Returns whether the latency is close to a baseline that includes no time in a queue.
    pub fn is_unqueued(&self, thresholds: &Thresholds) -> bool {
        self.baseline.source == BaselineSource::Unloaded && self.baseline_ratio < thresholds.unqueued_latency_ratio
    }
}

impl LatencyReferences<'_> {
    /// Returns the configured latency, which does not describe a commit.
    fn get_configured_seconds(self, op_class: OpClass) -> Option<f64> {
        if matches!(op_class, OpClass::SyncWrite | OpClass::Flush) { None } else { self.configured_seconds }
    }

    /// Returns the estimate from `own_baseline` if that estimate is unloaded and plausible, because one file system can
    /// have both hard disk and flash targets. Otherwise the target may have been slow since the first sample, so the
    /// function returns the lower of the estimates from `own_baseline` and `group_baseline`.
    fn estimate_baseline(
        self,
        requests: RequestProfile,
        medium: StorageMedium,
        thresholds: &Thresholds,
    ) -> BaselineLatency {
        if let Some(seconds) = self.get_configured_seconds(requests.op_class) {
            return BaselineLatency::from_configured_latency(
                seconds,
                requests,
                medium.get_min_transfer_rate(thresholds),
            );
        }
        let own_estimate = self.own_baseline.estimate_latency(requests, medium, thresholds);
        let cache_miss_seconds = medium.get_cache_miss_latency(requests, thresholds);
        let is_plausible = own_estimate.source == BaselineSource::Unloaded
            && own_estimate.seconds <= thresholds.saturated_latency_ratio * cache_miss_seconds;
        match self.group_baseline {
            Some(group_baseline) if own_estimate.source == BaselineSource::Prior => {
                group_baseline.estimate_latency(requests, medium, thresholds)
            }
            Some(group_baseline) if !is_plausible => {
                own_estimate.select_lower_latency(group_baseline.estimate_latency(requests, medium, thresholds))
            }
            _ => own_estimate,
        }
    }

    /// Returns the slowest unsaturated service time of `requests`. That of a commit varies too much.
    fn find_history_seconds(
        self,
        requests: RequestProfile,
        medium: StorageMedium,
        thresholds: &Thresholds,
    ) -> Option<f64> {
        if medium.waits_for_commit(requests.op_class) {
            return None;
        }
        self.group_baseline.unwrap_or(self.own_baseline).find_max_unsaturated_latency(requests, thresholds)
    }
}
