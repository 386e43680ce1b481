//! The cause `own_load`: this node's requests fill the resource. Four rules prove it in different ways.

use crate::regime::features::{QueueFeatures, RequestKind};
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence, Regime};

/// Matches a standing queue in which a request waits at least as long as it is served.
///
/// Latency also rises when requests stop hitting a cache, so either the load must be high enough to explain a queue, or
/// the latency must exceed that of a cache miss.
pub fn detect_own_queue(queue: &QueueFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let latency = queue.latency?;
    let saturated_ratio = queue.get_saturated_ratio(thresholds);
    // All metadata operations share one baseline, so their latency also rises when the operations change. Only a load
    // that would keep the server busy at the baseline latency excludes that.
    let is_metadata = queue.request_kind == RequestKind::Metadata;
    let is_load_high = latency.offered_load.min(latency.peak_rate_ratio) >= thresholds.own_load_fraction
        && (!is_metadata || latency.offered_load >= thresholds.sustained_busy_fraction);
    let exceeds_cache_miss = latency.cache_miss_ratio >= saturated_ratio;
    let is_slow = latency.baseline_ratio >= saturated_ratio && (is_load_high || exceeds_cache_miss);
    if !queue.has_queue || !is_slow || queue.has_faster_point {
        return None;
    }
    let is_proven = (latency.has_similar_baseline() && !is_metadata)
        || (latency.is_baseline_measured() && exceeds_cache_miss)
        || is_at_configured_limit(queue, thresholds)
        || is_at_observed_capacity(queue, thresholds);
    let evidence = Evidence::HighLatency { is_baseline_measured: latency.is_baseline_measured() };
    Some(create_finding(Rule::OwnQueue, queue, is_proven, evidence, thresholds))
}

/// Matches a sustained load at `iops` or `bandwidth` of the `[limits]` table.
pub fn detect_configured_limit(queue: &QueueFeatures, thresholds: &Thresholds) -> Option<Finding> {
    (queue.is_sustained && is_at_configured_limit(queue, thresholds))
        .then(|| create_finding(Rule::ConfiguredLimit, queue, true, Evidence::CapacityReached, thresholds))
}

/// Matches a sustained load at a rate that is proven to saturate the resource, unless the latency shows headroom. The capacity
/// of shared storage depends on the load from other nodes, so it proves nothing.
pub fn detect_observed_capacity(queue: &QueueFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let has_headroom = queue.latency?.is_unqueued(thresholds);
    (queue.is_sustained && !queue.is_shared_queue && !has_headroom && is_at_observed_capacity(queue, thresholds))
        .then(|| create_finding(Rule::ObservedCapacity, queue, true, Evidence::CapacityReached, thresholds))
}

/// Matches a flush of many bytes that takes far longer than a commit, so the server writes them as fast as it can.
///
/// A flush that has not completed looks the same on a server that hangs, so that finding is tentative.
pub fn detect_slow_flush(queue: &QueueFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let saturated_ratio = queue.get_saturated_ratio(thresholds);
    if let Some(latency) = queue.latency
        && let Some(byte_count) = queue.bytes_per_flush
        && queue.request_kind == RequestKind::Large
        && latency.baseline_ratio.min(latency.prior_ratio) >= saturated_ratio
    {
        let is_proven = latency.is_baseline_measured() && latency.prior_ratio >= thresholds.external_latency_ratio;
        let evidence = Evidence::SlowFlush { seconds: latency.dominant_seconds, byte_count, is_pending: false };
        return Some(create_finding(Rule::SlowFlush, queue, is_proven, evidence, thresholds));
    }
    let flush = queue.pending_flush?;
    if flush.byte_count <= thresholds.large_request_bytes
        || flush.seconds < saturated_ratio * thresholds.commit_prior_seconds
    {
        return None;
    }
    let evidence = Evidence::SlowFlush { seconds: flush.seconds, byte_count: flush.byte_count, is_pending: true };
    Some(Finding { regime: Regime::Bandwidth, ..create_finding(Rule::SlowFlush, queue, false, evidence, thresholds) })
}

fn is_at_configured_limit(queue: &QueueFeatures, thresholds: &Thresholds) -> bool {
    queue.configured_limit.is_some_and(|usage| usage.ratio >= 1.0 - thresholds.rate_tolerance_fraction)
}

fn is_at_observed_capacity(queue: &QueueFeatures, thresholds: &Thresholds) -> bool {
    queue.capacity_ratio.is_some_and(|ratio| (ratio - 1.0).abs() <= thresholds.rate_tolerance_fraction)
}

/// Creates the finding. A configured limit that is reached determines the regime, and otherwise the request size does.
fn create_finding(
    rule: Rule,
    queue: &QueueFeatures,
    is_proven: bool,
    evidence: Evidence,
    thresholds: &Thresholds,
) -> Finding {
    let regime = match queue.configured_limit {
        Some(usage) if queue.request_kind != RequestKind::Metadata && is_at_configured_limit(queue, thresholds) => {
            if usage.is_bandwidth {
                Regime::Bandwidth
            } else {
                Regime::Iops
            }
        }
        _ => queue.request_kind.get_saturated_regime(),
    };
    Finding {
        rule,
        regime,
        cause: Cause::OwnLoad,
        confidence: Confidence::from_is_firm(is_proven && queue.is_timed),
        evidence,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::model::limit::LimitUsage;
    use crate::regime::model::stall::PendingFlush;
    use crate::regime::rules::test_support::*;

    #[test]
    fn queue_matches_at_twice_baseline_if_load_or_latency_excludes_cache_misses() {
        for (concurrency, baseline_ratio, reference_ratio, load_fraction, source, expected) in [
            (8.0, 4.0, 0.3, 1.0, BaselineSource::Unloaded, Some(Firm)),
            (8.0, 4.0, 3.0, 0.1, BaselineSource::OtherSize, Some(Firm)),
            (8.0, 4.0, 0.3, 1.0, BaselineSource::OtherSize, Some(Tentative)),
            (8.0, 4.0, 3.0, 1.0, BaselineSource::Prior, Some(Tentative)),
            (8.0, 80.0, 0.5, 0.1, BaselineSource::Unloaded, None),
            (16.0, 1.1, 3.0, 1.0, BaselineSource::Unloaded, None),
            (1.0, 4.0, 3.0, 1.0, BaselineSource::Unloaded, None),
        ] {
            let latency = create_latency(baseline_ratio, reference_ratio, source).map(|latency| LatencyComparison {
                offered_load: load_fraction,
                peak_rate_ratio: load_fraction,
                ..latency
            });
            let queue = create_queue(concurrency, latency);
            assert_eq!(get_confidence(detect_own_queue(&queue, &Thresholds::default())), expected, "{queue:?}");
        }
    }

    #[test]
    fn metadata_queue_below_cache_miss_latency_needs_load_that_fills_server() {
        for (offered_load, expected) in [(0.6, None), (1.0, Some(Tentative))] {
            let latency = create_latency(3.0, 0.3, BaselineSource::Unloaded).map(|latency| LatencyComparison {
                offered_load,
                peak_rate_ratio: 1.0,
                ..latency
            });
            let queue = QueueFeatures { request_kind: RequestKind::Metadata, ..create_queue(2.0, latency) };
            assert_eq!(get_confidence(detect_own_queue(&queue, &Thresholds::default())), expected);
        }
    }

    #[test]
    fn saturated_queue_stays_saturated_slightly_below_threshold() {
        for (was_saturated, expected) in [(true, Some(Firm)), (false, None)] {
            let queue = QueueFeatures {
                was_saturated,
                ..create_queue(8.0, create_latency(1.8, 3.0, BaselineSource::Unloaded))
            };
            assert_eq!(get_confidence(detect_own_queue(&queue, &Thresholds::default())), expected);
        }
    }

    #[test]
    fn reached_configured_limit_determines_regime() {
        for (ratio, is_bandwidth, is_sustained, expected) in [
            (0.95, true, true, Some(Regime::Bandwidth)),
            (1.2, false, true, Some(Regime::Iops)),
            (0.8, false, true, None),
            (0.95, false, false, None),
        ] {
            let configured_limit = Some(LimitUsage { ratio, is_bandwidth });
            let queue = QueueFeatures { configured_limit, is_sustained, ..create_queue(4.0, None) };
            let finding = detect_configured_limit(&queue, &Thresholds::default());
            assert_eq!(finding.map(|finding| finding.regime), expected, "{queue:?}");
        }
    }

    #[test]
    fn observed_capacity_matches_unless_latency_shows_headroom_or_storage_is_shared() {
        for (capacity_ratio, source, is_shared_queue, expected) in [
            (0.97, BaselineSource::Loaded, false, Some(Firm)),
            (0.97, BaselineSource::Unloaded, false, None),
            (0.97, BaselineSource::Loaded, true, None),
            (0.7, BaselineSource::Loaded, false, None),
            (1.5, BaselineSource::Loaded, false, None),
        ] {
            let queue = create_queue(12.0, create_latency(1.0, 0.5, source));
            let queue = QueueFeatures { capacity_ratio: Some(capacity_ratio), is_shared_queue, ..queue };
            assert_eq!(get_confidence(detect_observed_capacity(&queue, &Thresholds::default())), expected, "{queue:?}");
        }
    }

    #[test]
    fn completed_flush_matches_only_if_large_and_far_slower_than_commit() {
        for (request_kind, ratio, source, expected) in [
            (RequestKind::Large, 9.0, BaselineSource::Unloaded, Some(Firm)),
            (RequestKind::Large, 9.0, BaselineSource::Prior, Some(Tentative)),
            (RequestKind::Large, 1.2, BaselineSource::Unloaded, None),
            (RequestKind::Small, 9.0, BaselineSource::Unloaded, None),
        ] {
            let queue = create_queue(1.0, create_latency(ratio, ratio, source));
            let queue = QueueFeatures { request_kind, bytes_per_flush: Some(4.0 * MIB), ..queue };
            assert_eq!(get_confidence(detect_slow_flush(&queue, &Thresholds::default())), expected, "{queue:?}");
        }
    }

    #[test]
    fn pending_flush_of_many_bytes_is_tentative_bandwidth() {
        for (seconds, byte_count, is_match) in [(6.0, 32.0 * MIB, true), (0.5, 32.0 * MIB, false), (6.0, 4096.0, false)]
        {
            let queue =
                QueueFeatures { pending_flush: Some(PendingFlush { seconds, byte_count }), ..create_queue(1.0, None) };
            let finding = detect_slow_flush(&queue, &Thresholds::default());
            let expected = is_match.then_some((Regime::Bandwidth, Tentative));
            assert_eq!(finding.map(|finding| (finding.regime, finding.confidence)), expected, "{queue:?}");
        }
    }
}
