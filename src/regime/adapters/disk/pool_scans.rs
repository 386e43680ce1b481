//! Reads the ZFS pools of a `Sample`, and yields the scrub or resilver that affects each disk.

use std::sync::Arc;

use foldhash::HashMap;

use super::ArrayOperation;
use crate::regime::adapters::AdapterContext;
use crate::regime::adapters::served_disks::{iter_pool_targets, list_pool_disks};
use crate::regime::features::Maintenance;
use crate::regime::tracker_map::TrackerMap;
use crate::source::Sample;
use crate::source::lustre::{ServedTarget, TargetKind};
use crate::source::zfs::PoolState;

/// The time in seconds after the last request to its targets for which jobs use a pool.
const POOL_IDLE_SECONDS: f64 = 2.5;

/// The use of each scanning pool by the clients of this server.
#[derive(Debug, Default)]
pub struct PoolScans {
    activities: TrackerMap<Arc<str>, PoolActivity>,
}

#[derive(Debug)]
struct PoolActivity {
    request_total: Option<u64>,
    /// The time at which `request_total` last changed, in seconds on the monotonic clock.
    change_time: Option<f64>,
}

impl PoolScans {
    /// Returns the scan that runs on each disk of a scanning pool, by device name.
    pub(super) fn list_operations<'a>(&mut self, context: &AdapterContext<'a>) -> HashMap<&'a str, ArrayOperation> {
        let AdapterContext { sample, now, .. } = *context;
        let mut operations = HashMap::default();
        let pools = sample.zfs.get().into_iter().flat_map(|zfs| zfs.iter_pools());
        for pool in pools.filter(|pool| pool.is_scanning == Some(true)) {
            let request_total = sum_target_requests(sample, &pool.name);
            let activity = self
                .activities
                .get_or_insert_with(pool.name.clone(), || PoolActivity { request_total, change_time: None });
            if activity.request_total != request_total {
                *activity = PoolActivity { request_total, change_time: Some(now) };
            }
            // The requests to a pool without Lustre targets are not counted, so any waiting task may use that pool.
            let is_in_use =
                request_total.is_none() || activity.change_time.is_some_and(|time| now - time < POOL_IDLE_SECONDS);
            let has_waiting_job = is_in_use && context.block_wait.may_have_waiting_task(context.thresholds);
            // The kernel's files do not tell the two apart. The advice for a resilver is safe for any degraded pool,
            // and `zpool scrub -p` does not pause a resilver.
            let action = if pool.state == Some(PoolState::Online) { "scrub" } else { "resilver" };
            for disk_name in list_pool_disks(sample, &pool.name) {
                let maintenance = Maintenance { array: pool.name.clone(), action };
                operations.insert(disk_name, ArrayOperation { maintenance, has_waiting_job });
            }
        }
        self.activities.remove_absent_trackers();
        operations
    }
}

/// Returns a total that changes with each job request to a target in `pool_name`, or `None` if there is no such target.
fn sum_target_requests(sample: &Sample, pool_name: &str) -> Option<u64> {
    let server = sample.lustre_server.get()?;
    let targets = iter_pool_targets(sample, pool_name).filter_map(|name| server.targets.get(name));
    targets.map(|(_, target)| count_job_requests(target)).reduce(u64::wrapping_add)
}

fn count_job_requests(target: &ServedTarget) -> u64 {
    let is_job_request = |operation: &str| match target.kind {
        TargetKind::Ost => matches!(operation, "read" | "write" | "sync" | "punch"),
        _ => operation != "statfs",
    };
    let counts = target.iter_operation_counts().filter(|(operation, _)| is_job_request(operation));
    counts.map(|(_, count)| count).fold(0, u64::wrapping_add)
}
