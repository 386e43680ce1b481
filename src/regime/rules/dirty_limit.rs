//! The cause `dirty_limit`: the client's write cache is full, and the server has headroom.

use crate::regime::features::QueueFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence, Regime};

/// Matches an OST whose dirty data is at `max_dirty_mb` while tasks wait in writes.
///
/// A cache that admits nothing below that value is at another limit on dirty data, such as the client-wide one, so that
/// finding is tentative. So is one on a slow server, which fills a cache of any size.
pub fn detect_dirty_limit(queue: &QueueFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let client = queue.context.client?;
    let cache = client.write_cache?;
    let is_reached = |&max_bytes: &f64| cache.dirty_bytes >= (1.0 - thresholds.rate_tolerance_fraction) * max_bytes;
    let reached_limit_bytes = cache.max_dirty_bytes.filter(is_reached);
    let is_full = cache.uses_page_cache && (reached_limit_bytes.is_some() || cache.is_blocked);
    let wait_confidence = client.check_wait(|wait| wait.write, thresholds)?;
    let is_server_slow =
        queue.latency.is_some_and(|latency| latency.baseline_ratio >= thresholds.saturated_latency_ratio);
    let is_proven = wait_confidence == Confidence::Firm && reached_limit_bytes.is_some() && !is_server_slow;
    is_full.then(|| Finding {
        rule: Rule::DirtyLimit,
        regime: Regime::Client,
        cause: Cause::DirtyLimit,
        confidence: Confidence::from_is_firm(is_proven),
        evidence: Evidence::DirtyLimitReached {
            dirty_bytes: cache.dirty_bytes,
            reached_limit_bytes,
            waiting_tasks: client.call_wait.map(|wait| wait.write),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::rules::test_support::*;

    #[test]
    fn full_write_cache_matches_only_with_waiting_buffered_writers() {
        for (max_dirty_mib, is_blocked, uses_page_cache, write_waiting_tasks, expected) in [
            (1.0, false, true, 0.9, Some(Firm)),
            (246.0, true, true, 0.9, Some(Tentative)),
            (246.0, false, true, 0.9, None),
            (1.0, true, false, 0.9, None),
            (1.0, true, true, 0.1, None),
        ] {
            let write_cache = Some(WriteCache {
                dirty_bytes: MIB,
                max_dirty_bytes: Some(max_dirty_mib * MIB),
                uses_page_cache,
                is_blocked,
                ..WriteCache::default()
            });
            let queue = create_target(ClientFeatures {
                write_cache,
                call_wait: Some(CallWait { write: write_waiting_tasks, ..CallWait::default() }),
                ..ClientFeatures::default()
            });
            assert_eq!(get_confidence(detect_dirty_limit(&queue, &Thresholds::default())), expected, "{queue:?}");
        }
    }
}
