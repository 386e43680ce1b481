//! Reads the ZFS pools and the md arrays of a `Sample`, and yields the conditions of those that have lost devices.

use crate::regime::adapters::AdapterContext;
use crate::regime::condition::{Condition, ConditionKind};
use crate::source::host::raid::RaidArray;
use crate::source::zfs::{PoolState, ZfsPool};
use crate::util::format::format_count;

/// The pool is also the root cause of the verdict, whose advice describes `zpool clear`. Up to OpenZFS 2.2.3,
/// `zfs_ioc_clear` refuses a suspended pool with `multihost=on`.
const SUSPENDED_POOL_ADVICE: &str = "dmesg shows why the pool was suspended. Before OpenZFS 2.2.4, `zpool clear` does not \
    resume a pool with multihost=on, so fail it over or reboot this server.";
const FAILED_POOL_ADVICE: &str =
    "Requests to the pool fail. Run `zpool status`, and restore the missing devices before you run `zpool clear`.";
const DEGRADED_POOL_ADVICE: &str = "Run `zpool status -x`, and replace the failed device with `zpool replace` unless a \
    resilver already runs. Another failure can lose data.";
const DEGRADED_ARRAY_ADVICE: &str = "Find the failed member with `mdadm --detail`, and add a replacement with \
    `mdadm --add`. Another failure can lose data.";
const RECOVERING_ARRAY_ADVICE: &str =
    "Let the rebuild finish; /proc/mdstat shows its progress. Until then, another failure can lose data.";

/// Adds the conditions of the pools and arrays in the sample of `context` to `conditions`.
pub fn add_conditions(context: &AdapterContext, conditions: &mut Vec<Condition>) {
    let pools = context.sample.zfs.get().into_iter().flat_map(|zfs| zfs.iter_pools());
    conditions.extend(pools.filter_map(find_pool_condition));
    let arrays = context.sample.raid.get().into_iter().flat_map(|raid| raid.iter_arrays());
    conditions.extend(arrays.filter_map(find_array_condition));
}

fn find_pool_condition(pool: &ZfsPool) -> Option<Condition> {
    let state = pool.state?;
    let (kind, consequence, advice) = match state {
        PoolState::Suspended => (ConditionKind::PoolSuspended, "blocks all I/O", SUSPENDED_POOL_ADVICE),
        PoolState::Faulted | PoolState::Unavail | PoolState::Removed => {
            (ConditionKind::PoolDegraded, "has lost more than its redundancy covers", FAILED_POOL_ADVICE)
        }
        PoolState::Degraded => (ConditionKind::PoolDegraded, "has a failed or offline device", DEGRADED_POOL_ADVICE),
        PoolState::Offline | PoolState::Split | PoolState::Transitioning | PoolState::Unknown | PoolState::Online => {
            return None;
        }
    };
    let state_name = <&str>::from(state).to_uppercase();
    let summary = format!("the ZFS pool {} is {state_name} and {consequence}", pool.name);
    Some(Condition::new(kind, &pool.name, &summary, advice))
}

fn find_array_condition(array: &RaidArray) -> Option<Condition> {
    let missing_count = array.missing_member_count.filter(|&count| count > 0)?;
    let (progress, advice) = if array.sync_action == Some("recover") {
        (" and is being rebuilt", RECOVERING_ARRAY_ADVICE)
    } else {
        ("", DEGRADED_ARRAY_ADVICE)
    };
    let summary = format!("the md array {} lacks {}{progress}", array.name, format_count(missing_count, "member"));
    Some(Condition::new(ConditionKind::ArrayDegraded, &array.name, &summary, advice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pool_has_condition_only_after_failure() {
        for (state, expected) in [
            (Some(PoolState::Suspended), Some(ConditionKind::PoolSuspended)),
            (Some(PoolState::Degraded), Some(ConditionKind::PoolDegraded)),
            (Some(PoolState::Unavail), Some(ConditionKind::PoolDegraded)),
            (Some(PoolState::Transitioning), None),
            (Some(PoolState::Online), None),
            (None, None),
        ] {
            let condition = find_pool_condition(&ZfsPool { name: "tank".into(), state, is_scanning: None });
            assert_eq!(condition.map(|condition| condition.kind), expected, "state {state:?}");
        }
    }

    #[test]
    fn array_has_condition_only_with_missing_member() {
        for (missing_member_count, sync_action, expected) in [
            (Some(2), None, Some("the md array md0 lacks 2 members")),
            (Some(1), Some("recover"), Some("the md array md0 lacks 1 member and is being rebuilt")),
            (Some(0), Some("check"), None),
            (None, None, None),
        ] {
            let array = RaidArray { name: "md0".into(), members: Vec::new(), sync_action, missing_member_count };
            assert_eq!(find_array_condition(&array).map(|condition| condition.summary).as_deref(), expected);
        }
    }
}
