//! The cause `rpc_slots`: the limit on RPCs in flight binds.

use crate::regime::features::QueueFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::model::flow::is_majority;
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence, Regime};
use crate::regime::wait::lustre::CallWait;

/// Matches a target whose RPC slots are all in use while more requests wait for one. The finding is firm if tasks wait
/// and the latency shows that the server has headroom.
pub fn detect_rpc_slot_limit(queue: &QueueFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let client = queue.context.client?;
    let limit = client.reached_rpc_limit?;
    // Asynchronous I/O waits outside the calls that Lustre times.
    let may_tasks_wait = client.check_wait(CallWait::get_total, thresholds).is_some();
    (queue.latency.is_some() && client.has_backlog).then(|| Finding {
        rule: Rule::RpcSlots,
        regime: Regime::Client,
        cause: Cause::RpcSlots,
        confidence: Confidence::from_is_firm(may_tasks_wait && queue.has_proven_headroom(thresholds)),
        evidence: Evidence::RpcLimitReached(limit),
    })
}

/// Matches an NFS mount whose calls mostly wait on this node while their round trip is not slow. A slow server or a full
/// link fills the slots too, but also lengthens the round trip. The finding is tentative unless a slot table is full.
pub fn detect_nfs_slot_limit(queue: &QueueFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let slot_wait = queue.context.slot_wait?;
    let is_round_trip_slow = queue.latency?.baseline_ratio >= thresholds.saturated_latency_ratio;
    // In a short burst, or if the calls wait for something else, no slot is in use for most of the time.
    let is_sustained = queue.is_sustained && is_majority(queue.concurrency, 1.0);
    (is_sustained && !is_round_trip_slow).then(|| Finding {
        rule: Rule::NfsSlots,
        regime: Regime::Client,
        cause: Cause::RpcSlots,
        confidence: Confidence::from_is_firm(slot_wait.table.is_some() && queue.has_proven_headroom(thresholds)),
        evidence: Evidence::NfsSlotsFull(slot_wait),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::features::{NfsSlotTable, NfsSlotWait};
    use crate::regime::rules::test_support::*;
    use crate::source::lustre::RpcLimitTunable;

    #[test]
    fn full_slots_match_only_with_backlog_and_are_firm_only_with_proven_headroom() {
        for (is_reached, has_backlog, source, expected) in [
            (true, true, BaselineSource::Unloaded, Some(Firm)),
            (true, true, BaselineSource::Loaded, Some(Tentative)),
            (true, false, BaselineSource::Unloaded, None),
            (false, true, BaselineSource::Unloaded, None),
        ] {
            let reached_rpc_limit = is_reached.then_some(RpcLimitTunable { parameter: "max_rpcs_in_flight", value: 1 });
            let queue = create_target(ClientFeatures { reached_rpc_limit, has_backlog, ..ClientFeatures::default() });
            let queue = QueueFeatures { latency: create_latency(1.0, 1.0, source), ..queue };
            assert_eq!(get_confidence(detect_rpc_slot_limit(&queue, &Thresholds::default())), expected, "{queue:?}");
        }
    }

    #[test]
    fn nfs_slot_wait_matches_only_with_sustained_load_and_normal_round_trip() {
        for (has_slot_wait, concurrency, baseline_ratio, source, expected) in [
            (true, 16.0, 1.1, BaselineSource::Unloaded, Some(Firm)),
            (true, 16.0, 0.5, BaselineSource::Prior, Some(Tentative)),
            (true, 16.0, 8.0, BaselineSource::Unloaded, None),
            (true, 0.1, 1.1, BaselineSource::Unloaded, None),
            (false, 16.0, 1.1, BaselineSource::Unloaded, None),
        ] {
            let mut queue = create_queue(concurrency, create_latency(baseline_ratio, 0.5, source));
            let slot_wait =
                NfsSlotWait { table: Some(NfsSlotTable::Session), wait_seconds: 2.0, waiting_call_count: 100.0 };
            queue.context.slot_wait = has_slot_wait.then_some(slot_wait);
            assert_eq!(get_confidence(detect_nfs_slot_limit(&queue, &Thresholds::default())), expected, "{queue:?}");
        }
    }
}
