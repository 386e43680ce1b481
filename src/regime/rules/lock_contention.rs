//! The cause `lock_contention`: jobs wait for LDLM locks that other clients take back.

use crate::regime::features::QueueFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::model::flow::is_majority;
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence, Regime};
use crate::regime::wait::lustre::CallWait;

/// Matches a target whose extent locks are requested and revoked repeatedly, while tasks wait in reads and writes.
///
/// A job that creates and deletes files also loses locks, but waits mostly in metadata calls. If the blocking callbacks
/// are unreadable, the cancellations that answer them substitute for them, and the finding is tentative.
pub fn detect_lock_contention(queue: &QueueFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let client = queue.context.client?;
    let revocations_per_second = client.blocking_callbacks_per_second.unwrap_or(client.lock_cancels_per_second);
    let exchanges_per_second = revocations_per_second.min(client.lock_requests_per_second);
    // A lock that covers much dirty data is transferred slowly, and each request for it waits long.
    let is_frequent = exchanges_per_second >= thresholds.min_lock_revocations_per_second
        || (exchanges_per_second > 0.0 && client.lock_concurrency >= thresholds.min_limited_tasks);
    let are_locks_lost =
        revocations_per_second >= thresholds.min_revoked_lock_fraction * client.lock_requests_per_second;
    let count_data_tasks = |wait: CallWait| {
        if is_majority(wait.read + wait.write, wait.get_total()) { wait.read + wait.write } else { 0.0 }
    };
    let wait_confidence = client.check_wait(count_data_tasks, thresholds)?;
    (is_frequent && are_locks_lost).then(|| Finding {
        rule: Rule::LockContention,
        regime: Regime::Contention,
        cause: Cause::LockContention,
        confidence: Confidence::from_is_firm(
            wait_confidence == Confidence::Firm && client.blocking_callbacks_per_second.is_some(),
        ),
        evidence: Evidence::LockContention {
            requests_per_second: client.lock_requests_per_second,
            revocations_per_second,
            waiting_tasks: client.call_wait.map(count_data_tasks),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::rules::test_support::*;

    #[test]
    fn locks_match_only_if_revoked_repeatedly_while_tasks_wait_for_data() {
        for (requests_per_second, callbacks_per_second, lock_concurrency, data_waiting_tasks, expected) in [
            (22.0, Some(20.0), 0.1, 0.7, Some(Firm)),
            (22.0, None, 0.1, 0.7, Some(Tentative)),
            (1.0, Some(1.0), 0.6, 0.7, Some(Firm)),
            (1.0, Some(1.0), 0.01, 0.7, None),
            (22.0, Some(0.0), 0.6, 0.7, None),
            (200.0, Some(5.0), 0.6, 0.7, None),
            (22.0, Some(20.0), 0.1, 0.3, None),
        ] {
            let queue = create_target(ClientFeatures {
                call_wait: Some(CallWait {
                    write: data_waiting_tasks,
                    metadata: 0.9 - data_waiting_tasks,
                    ..CallWait::default()
                }),
                lock_requests_per_second: requests_per_second,
                lock_cancels_per_second: 12.0,
                lock_concurrency,
                blocking_callbacks_per_second: callbacks_per_second,
                ..ClientFeatures::default()
            });
            assert_eq!(get_confidence(detect_lock_contention(&queue, &Thresholds::default())), expected, "{queue:?}");
        }
    }
}
