//! Reads the I/O counters of the cgroup tree while a disk is saturated, and yields the load of each consumer on each
//! block device.
//!
//! A cgroup's counters include its descendants, so a scan skips each subtree whose counters have not changed.

mod owner;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cgroup::{Cgroup, MAX_CGROUP_DEPTH, RequestCounts};
use super::consumer::{ConsumerId, ConsumerKind};
use super::context::ReadSchedule;
use super::{ReadContext, Source, SourceError};

/// The maximum mean rate of cgroup reads. After a scan of more cgroups, this rate lengthens the period.
const MAX_CGROUPS_PER_SECOND: f64 = 128.0;
/// The maximum number of cgroups that one scan reads. The load of further cgroups belongs to no consumer.
const MAX_CGROUPS_PER_SCAN: usize = 2048;

/// The load of the cgroups. No file is read unless `ReadHints::reads_cgroup_usage` is set.
#[derive(Clone, Debug, Default)]
pub struct CgroupUsageSource {
    /// The load between the last two scans. `None` unless this sample has completed such an interval.
    pub interval: Option<UsageInterval>,
    last_scan: Option<TreeScan>,
    schedule: ReadSchedule,
}

/// The requests that cgroups submitted between two scans.
#[derive(Clone, Debug, Default)]
pub struct UsageInterval {
    /// The time between the scans, in seconds.
    pub duration_seconds: f64,
    /// The load by device number, in the form `MAJOR:MINOR`.
    pub devices: BTreeMap<String, DeviceUsage>,
}

/// The requests to one block device. The root cgroup, which has the kernel's threads, is not included.
#[derive(Clone, Debug, Default)]
pub struct DeviceUsage {
    /// The requests of all cgroups.
    pub total: RequestCounts,
    /// The requests of the cgroups that belong to a consumer.
    pub consumers: BTreeMap<ConsumerId, RequestCounts>,
}

#[derive(Clone, Debug)]
struct TreeScan {
    time_seconds: f64,
    read_count: usize,
    /// The children of the root of each hierarchy.
    top_nodes: NodeMap,
}

/// Sibling cgroups by directory.
type NodeMap = BTreeMap<Arc<str>, Arc<CgroupNode>>;

#[derive(Debug, Default)]
struct CgroupNode {
    /// The raw counters by device number.
    counters: BTreeMap<String, RequestCounts>,
    children: NodeMap,
}

impl Source for CgroupUsageSource {
    const NAME: &'static str = "cgroup_usage";

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        self.interval = None;
        if !context.hints.reads_cgroup_usage {
            *self = Self::default();
            return Ok(());
        }
        let period_seconds =
            self.last_scan.as_ref().map_or(0.0, |scan| scan.read_count as f64 / MAX_CGROUPS_PER_SECOND);
        if !self.schedule.start_period_if_due(context, period_seconds) {
            return Ok(());
        }
        let previous_scan = self.last_scan.take();
        let mut scanner = TreeScanner::default();
        let mut top_nodes = NodeMap::new();
        for root in Cgroup::list_io_roots() {
            let position = TreePosition { cgroup: &root, owner: None, depth: 0 };
            top_nodes.extend(scanner.scan_children(
                context,
                position,
                previous_scan.as_ref().map(|scan| &scan.top_nodes),
            ));
        }
        self.last_scan =
            Some(TreeScan { time_seconds: context.now_seconds, read_count: scanner.read_count, top_nodes });
        self.interval = previous_scan.map(|previous| UsageInterval {
            duration_seconds: context.now_seconds - previous.time_seconds,
            devices: scanner.devices,
        });
        Ok(())
    }
}

/// A cgroup and what its ancestors determine.
#[derive(Clone, Copy)]
struct TreePosition<'a> {
    cgroup: &'a Cgroup,
    owner: Option<&'a ConsumerId>,
    depth: usize,
}

/// The results of the scan in progress.
#[derive(Default)]
struct TreeScanner {
    read_count: usize,
    devices: BTreeMap<String, DeviceUsage>,
}

impl TreeScanner {
    /// Reads the descendants of `parent`, and records the increases since `previous_nodes`.
    fn scan_children(
        &mut self,
        context: &mut ReadContext,
        parent: TreePosition,
        previous_nodes: Option<&NodeMap>,
    ) -> NodeMap {
        let mut nodes = NodeMap::new();
        if parent.depth == MAX_CGROUP_DEPTH || parent.owner.is_some_and(|owner| owner.kind == ConsumerKind::Job) {
            return nodes;
        }
        for cgroup in parent.cgroup.list_io_children(context) {
            if self.read_count == MAX_CGROUPS_PER_SCAN {
                break;
            }
            self.read_count += 1;
            let counters = cgroup.read_subtree_counts(context);
            let previous = previous_nodes.and_then(|nodes| nodes.get(&cgroup.directory));
            if let Some(previous) = previous.filter(|previous| previous.counters == counters) {
                nodes.insert(cgroup.directory, previous.clone());
                continue;
            }
            let owner = owner::find_owner(cgroup.get_name(), parent.cgroup.get_name(), parent.owner);
            let position = TreePosition { cgroup: &cgroup, owner: owner.as_ref(), depth: parent.depth + 1 };
            if let Some(previous) = previous {
                self.add_increases(&previous.counters, &counters, parent, position);
            }
            let children = if counters.is_empty() {
                NodeMap::new()
            } else {
                self.scan_children(context, position, previous.map(|previous| &previous.children))
            };
            nodes.insert(cgroup.directory, Arc::new(CgroupNode { counters, children }));
        }
        nodes
    }

    /// Moves the increases of the cgroup `child` from the owner of `parent`, which has been charged with them, to the
    /// owner of `child`.
    fn add_increases(
        &mut self,
        previous: &BTreeMap<String, RequestCounts>,
        current: &BTreeMap<String, RequestCounts>,
        parent: TreePosition,
        child: TreePosition,
    ) {
        for (device_number, counts) in current {
            let increase = counts.subtract_counts(previous.get(device_number).copied().unwrap_or_default());
            let device = self.devices.entry(device_number.clone()).or_default();
            if parent.depth == 0 {
                device.total.add_counts(increase);
            }
            if let Some(counts) = parent.owner.and_then(|owner| device.consumers.get_mut(owner)) {
                *counts = counts.subtract_counts(increase);
            }
            if let Some(owner) = child.owner {
                device.consumers.entry(owner.clone()).or_default().add_counts(increase);
            }
        }
    }
}
