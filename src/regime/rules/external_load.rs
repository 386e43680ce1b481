//! The cause `external_load`: shared storage is slower than this node's load explains.

use crate::regime::features::QueueFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence};

/// Matches shared storage whose latency exceeds what the requests of this node would cause if they were served one at a
/// time.
///
/// Latency also rises when requests stop hitting a cache, so it must exceed the prior too. A smaller rise matches
/// tentatively if it exceeds a cache miss while jobs wait, or the slowest unsaturated request of a long history.
pub fn detect_external_load(queue: &QueueFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let latency = queue.latency?;
    let saturated_ratio = queue.get_saturated_ratio(thresholds);
    let explained_ratio = (queue.queue_depth / latency.baseline.queue_depth).max(1.0);
    let is_unexplained = latency.baseline_ratio >= thresholds.external_latency_ratio * explained_ratio;
    let exceeds_prior = latency.prior_ratio >= saturated_ratio;
    let delays_jobs = latency.cache_miss_ratio >= saturated_ratio && queue.concurrency >= thresholds.min_waiting_tasks;
    let exceeds_cache_miss = exceeds_prior || delays_jobs || latency.history_ratio >= saturated_ratio;
    if !(queue.is_shared_queue && queue.is_timed && is_unexplained && exceeds_cache_miss) {
        return None;
    }
    Some(Finding {
        rule: Rule::ExternalLoad,
        regime: queue.request_kind.get_saturated_regime(),
        cause: Cause::ExternalLoad,
        confidence: Confidence::from_is_firm(
            latency.is_baseline_measured() && latency.prior_ratio >= thresholds.external_latency_ratio,
        ),
        evidence: Evidence::HighLatency { is_baseline_measured: latency.is_baseline_measured() },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::rules::test_support::*;

    #[test]
    fn shared_storage_matches_only_if_own_queue_and_cache_misses_do_not_explain_latency() {
        for (is_shared_queue, concurrency, baseline_ratio, reference_ratio, source, expected) in [
            (true, 0.7, 14.0, 8.0, BaselineSource::Unloaded, Some(Firm)),
            (true, 0.7, 8.0, 8.0, BaselineSource::Prior, Some(Tentative)),
            (true, 8.0, 14.0, 8.0, BaselineSource::Unloaded, None),
            (true, 0.7, 14.0, 1.1, BaselineSource::Unloaded, None),
            (false, 0.7, 14.0, 8.0, BaselineSource::Unloaded, None),
        ] {
            let latency = create_latency(baseline_ratio, reference_ratio, source);
            let queue = QueueFeatures { is_shared_queue, ..create_queue(concurrency, latency) };
            assert_eq!(get_confidence(detect_external_load(&queue, &Thresholds::default())), expected, "{queue:?}");
        }
    }

    #[test]
    fn latency_below_cache_miss_and_above_long_history_is_tentative() {
        let latency = create_latency(40.0, 0.6, BaselineSource::Unloaded);
        let latency = latency.map(|latency| LatencyComparison { history_ratio: 10.0, ..latency });
        let queue = QueueFeatures { is_shared_queue: true, ..create_queue(0.1, latency) };
        assert_eq!(get_confidence(detect_external_load(&queue, &Thresholds::default())), Some(Tentative));
    }
}
