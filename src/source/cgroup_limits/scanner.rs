//! Searches the cgroup hierarchies breadth-first for I/O limits. A scan of a large tree spans several samples.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::source::ReadContext;
use crate::source::cgroup::{Cgroup, MAX_CGROUP_DEPTH};
use crate::source::context::ReadSchedule;

/// The minimum time between the starts of two scans.
pub const SCAN_PERIOD_SECONDS: f64 = 3.0;
/// The maximum mean rate of visits. After a scan of many cgroups, this rate lengthens the period.
const MAX_CGROUPS_PER_SECOND: f64 = 64.0;
/// The maximum number of cgroups that one sample visits.
pub const MAX_CGROUPS_PER_SAMPLE: usize = 256;
/// The maximum number of cgroups that one scan visits.
const MAX_CGROUPS_PER_SCAN: usize = 16_384;

/// The schedule and the progress of the scans.
#[derive(Clone, Debug, Default)]
pub struct CgroupScanner {
    schedule: ReadSchedule,
    /// The current scan, or the last one if it has finished. Samples that visit no cgroup share this value.
    scan: Arc<Scan>,
    /// The `wait_microseconds` of the scan before `scan`.
    previous_wait_microseconds: Arc<BTreeMap<Arc<str>, u64>>,
}

#[derive(Clone, Debug, Default)]
struct Scan {
    queue: VecDeque<QueuedCgroup>,
    /// The number of cgroups that have been added to `queue`.
    cgroup_count: usize,
    /// The `io.pressure` total of each visited cgroup, by directory.
    wait_microseconds: BTreeMap<Arc<str>, u64>,
}

#[derive(Clone, Debug)]
struct QueuedCgroup {
    cgroup: Cgroup,
    depth: usize,
}

impl Scan {
    fn enqueue_cgroups(&mut self, cgroups: impl IntoIterator<Item = Cgroup>, depth: usize) {
        for cgroup in cgroups.into_iter().take(MAX_CGROUPS_PER_SCAN - self.cgroup_count) {
            self.queue.push_back(QueuedCgroup { cgroup, depth });
            self.cgroup_count += 1;
        }
    }
}

impl CgroupScanner {
    /// Continues the current scan, or starts one if it is due. Returns the cgroups with a limit that this call visited.
    pub fn find_limited_cgroups(&mut self, context: &mut ReadContext) -> Vec<Cgroup> {
        let mut limited_cgroups = Vec::new();
        if self.scan.queue.is_empty() {
            let period_seconds = SCAN_PERIOD_SECONDS.max(self.scan.cgroup_count as f64 / MAX_CGROUPS_PER_SECOND);
            if !self.schedule.start_period_if_due(context, period_seconds) {
                return limited_cgroups;
            }
            self.start_scan();
        }
        let scan = Arc::make_mut(&mut self.scan);
        for _ in 0..MAX_CGROUPS_PER_SAMPLE {
            let Some(QueuedCgroup { cgroup, depth }) = scan.queue.pop_front() else { break };
            if let Some(wait_microseconds) = cgroup.read_wait_microseconds(context) {
                scan.wait_microseconds.insert(cgroup.directory.clone(), wait_microseconds);
                // No task in this subtree has waited for I/O since the previous scan, so no limit in it binds.
                if self.previous_wait_microseconds.get(&cgroup.directory) == Some(&wait_microseconds) {
                    continue;
                }
            }
            if depth < MAX_CGROUP_DEPTH {
                scan.enqueue_cgroups(cgroup.list_io_children(context), depth + 1);
            }
            if !cgroup.read_limits(context).is_empty() {
                limited_cgroups.push(cgroup);
            }
        }
        limited_cgroups
    }

    fn start_scan(&mut self) {
        let mut scan = Scan::default();
        scan.enqueue_cgroups(Cgroup::list_io_roots(), 0);
        self.previous_wait_microseconds = Arc::new(self.scan.wait_microseconds.clone());
        self.scan = Arc::new(scan);
    }
}
