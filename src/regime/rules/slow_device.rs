//! The cause `slow_device`: a disk is far slower than its peers, under no more load.

use crate::regime::features::QueueFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence};

/// Matches a disk whose latency exceeds that of its peers, and that of a cache miss for each request in its queue. A
/// sound disk under random reads is slow too, but completes one request per seek.
///
/// The finding is firm if the disk itself has been faster. Otherwise it may be another model than its peers.
pub fn detect_slow_device(queue: &QueueFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let peers = queue.context.peers?;
    let latency = queue.latency?;
    let saturated_ratio = queue.get_saturated_ratio(thresholds);
    // Among equally fast disks, the one with the longest queue also has the highest latency.
    let min_latency_ratio = thresholds.slow_device_latency_ratio.max(saturated_ratio * queue.concurrency);
    let is_slow =
        peers.latency_ratio >= min_latency_ratio && latency.cache_miss_ratio >= saturated_ratio.max(queue.concurrency);
    if !is_slow
        || peers.load_ratio >= thresholds.concurrency_step_ratio
        || queue.concurrency < thresholds.min_limited_tasks
    {
        return None;
    }
    Some(Finding {
        rule: Rule::SlowDevice,
        regime: queue.request_kind.get_saturated_regime(),
        cause: Cause::SlowDevice,
        confidence: Confidence::from_is_firm(
            latency.is_baseline_measured() && latency.baseline_ratio >= saturated_ratio,
        ),
        evidence: Evidence::SlowDevice(peers),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::features::PeerLoad;
    use crate::regime::rules::test_support::*;

    #[test]
    fn disk_matches_only_if_slower_than_peers_and_cache_miss_under_no_more_load() {
        for (latency_ratio, load_ratio, baseline_ratio, cache_miss_ratio, expected) in [
            (25.0, 0.4, 25.0, 30.0, Some(Firm)),
            (25.0, 1.0, 1.0, 30.0, Some(Tentative)),
            (25.0, 5.0, 25.0, 30.0, None),
            (3.0, 1.0, 25.0, 30.0, None),
            (80.0, 1.0, 80.0, 0.5, None),
        ] {
            let mut queue =
                create_queue(1.0, create_latency(baseline_ratio, cache_miss_ratio, BaselineSource::Unloaded));
            queue.context.peers = Some(PeerLoad { peer_count: 3, latency_seconds: 0.02, latency_ratio, load_ratio });
            assert_eq!(get_confidence(detect_slow_device(&queue, &Thresholds::default())), expected, "{queue:?}");
        }
    }

    #[test]
    fn latency_that_longer_queue_explains_does_not_match() {
        let mut queue = create_queue(4.0, create_latency(25.0, 30.0, BaselineSource::Unloaded));
        queue.context.peers =
            Some(PeerLoad { peer_count: 3, latency_seconds: 0.1, latency_ratio: 4.5, load_ratio: 1.0 });
        assert_eq!(get_confidence(detect_slow_device(&queue, &Thresholds::default())), None);
    }
}
