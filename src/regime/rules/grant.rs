//! The cause `grant`: the client has no space reserved on the OST, so cached writes become synchronous.

use crate::regime::features::QueueFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Regime};

/// Matches an OST that completes writes with almost no grant, while tasks wait in writes.
pub fn detect_grant_limit(queue: &QueueFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let client = queue.context.client?;
    let grant_bytes = client.write_cache?.grant_bytes?;
    let confidence = client.check_wait(|wait| wait.write, thresholds)?;
    (grant_bytes < thresholds.min_grant_bytes).then(|| Finding {
        rule: Rule::Grant,
        regime: Regime::Client,
        cause: Cause::Grant,
        confidence,
        evidence: Evidence::GrantExhausted { grant_bytes, waiting_tasks: client.call_wait.map(|wait| wait.write) },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::rules::test_support::*;

    #[test]
    fn low_grant_matches_only_with_waiting_writers() {
        for (grant_bytes, write_waiting_tasks, expected) in [
            (Some(MIB), Some(0.9), Some(Firm)),
            (Some(0.0), Some(0.3), Some(Firm)),
            (Some(MIB), Some(0.05), None),
            (Some(70.0 * MIB), Some(0.9), None),
            (None, Some(0.9), None),
            (Some(MIB), None, Some(Tentative)),
        ] {
            let write_cache = Some(WriteCache { grant_bytes, ..WriteCache::default() });
            let queue = create_target(ClientFeatures {
                write_cache,
                call_wait: write_waiting_tasks.map(|write| CallWait { write, ..CallWait::default() }),
                ..ClientFeatures::default()
            });
            assert_eq!(get_confidence(detect_grant_limit(&queue, &Thresholds::default())), expected, "{queue:?}");
        }
    }
}
