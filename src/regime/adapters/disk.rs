//! Reads the block devices of a `Sample`, and yields their assessments.

mod gauge_leak;
mod pool_scans;

use std::sync::Arc;

use foldhash::HashMap;

use super::cgroup::CgroupTracker;
use super::disk_peers::DiskPeers;
use super::served_disks::ServedDisks;
use super::{AdapterContext, AdapterOutput};
use crate::regime::assessment::Assessment;
use crate::regime::features::{Maintenance, QueueContext, UnprovenLeak};
use crate::regime::model::flow::OpCounters;
use crate::regime::model::interval::QueueInterval;
use crate::regime::model::op_class::PerOpClass;
use crate::regime::model::prior::StorageMedium;
use crate::regime::model::queue_sample::{LatencyMeasurementMethod, QueueDepthCounter, QueueSample, QueueTraits};
use crate::regime::model::store::BaselineStore;
use crate::regime::queue::QueueTracker;
use crate::regime::tracker_map::TrackerMap;
use crate::regime::verdict::{Cause, ResourceKind};
use crate::source::Sample;
use crate::source::host::disk::{BlockDevice, DiskLayer, DiskOperationCounters};
use gauge_leak::{GaugeLeakFilter, GaugeReading, WaitEvidence};
use pool_scans::PoolScans;

/// The state of all disks between samples.
#[derive(Debug, Default)]
pub struct DiskAdapter {
    trackers: TrackerMap<Arc<str>, QueueTracker>,
    leak_filters: TrackerMap<Arc<str>, GaugeLeakFilter>,
    cgroups: CgroupTracker,
    pool_scans: PoolScans,
}

/// An md operation or a ZFS scan, as it affects one array or member.
struct ArrayOperation {
    maintenance: Maintenance,
    /// Whether the requests of the device include those of a job for which a task waits.
    has_waiting_job: bool,
}

impl DiskAdapter {
    /// Adds the disks that are not idle to `output`.
    pub fn assess_disks(
        &mut self,
        context: &AdapterContext,
        baselines: &mut BaselineStore,
        output: &mut AdapterOutput,
    ) {
        let AdapterContext { sample, now, thresholds, block_wait, .. } = *context;
        let served_disks = ServedDisks::new(sample);
        let mut cgroups = self.cgroups.compute_usage(context);
        let mut operations = self.pool_scans.list_operations(context);
        operations.extend(self.list_array_operations(context));
        let node_wait = find_wait_evidence(context);
        // The trackers hold the load up to the previous sample, which is smoother than one interval.
        let peers = DiskPeers::new(sample, thresholds, |name| Some(self.trackers.get(name)?.recent_flow()));

        for (name, disk) in iter_disks(sample) {
            let tracker = self.trackers.get_or_insert_with(name.clone(), QueueTracker::default);
            let served_targets = served_disks.find_targets(name);
            // A server cannot observe whether the jobs of its clients are blocked.
            let wait = if served_targets.is_some() { WaitEvidence::MayWait } else { node_wait };
            let leak_filter = self.leak_filters.get_or_insert_with(name.clone(), GaugeLeakFilter::default);
            let gauge = leak_filter.correct_reading(read_gauge(disk, now, wait));
            if let Some(request_count) = leak_filter.get_unproven_leaked_count() {
                output.unproven_leak.get_or_insert_with(|| UnprovenLeak { disk_name: name.clone(), request_count });
            }
            if let Some(interval) =
                tracker.begin_interval(convert_disk(disk, &gauge, context), &disk.attributes.identity, thresholds)
            {
                let operation = operations.remove(&**name);
                let is_write_back = block_wait.is_write_back(&interval, thresholds);
                let queue_context = QueueContext {
                    is_background: (is_write_back && !block_wait.may_have_waiting_task(thresholds))
                        || operation.as_ref().is_some_and(|operation| !operation.has_waiting_job),
                    // A server cannot observe whether the jobs of its clients are blocked.
                    has_io_bound_jobs: served_targets.is_none()
                        && has_io_bound_jobs(&interval, context)
                        && !super::nfs_server::is_serving_from_disk(name, context),
                    cgroup: cgroups.remove(name),
                    maintenance: operation.map(|operation| operation.maintenance),
                    peers: peers.compare_with_peers(name),
                    ..QueueContext::default()
                };
                let inputs = context.create_interval_inputs(name, &interval, context.canary_io.disks, queue_context);
                let finding = tracker.finish_interval(&interval, inputs, baselines, thresholds);
                output.read_hints.reads_flushers |= is_write_back && finding.is_some();
                if finding.is_some_and(|finding| finding.cause == Cause::OwnLoad) {
                    output.loaded_disks.push(name.clone());
                }
            }
            if disk.attributes.layer == DiskLayer::Physical {
                output.add_traffic(tracker);
            }
            let assessment = tracker.assess(ResourceKind::Disk, name, now, thresholds);
            output.assessments.extend(assessment.map(|assessment| Assessment { served_targets, ..assessment }));
        }
        self.trackers.remove_absent_trackers();
        self.leak_filters.remove_absent_trackers();
        output.read_hints.reads_io_limits =
            block_wait.min_waiting_tasks.is_some_and(|count| count >= thresholds.min_limited_tasks);
    }

    /// Returns the md operation of each array that has one, and of each of its member disks, by device name.
    fn list_array_operations<'a>(&self, context: &AdapterContext<'a>) -> HashMap<&'a str, ArrayOperation> {
        let mut operations = HashMap::default();
        let (Some(raid), Some(disks)) = (context.sample.raid.get(), context.sample.disks.get()) else {
            return operations;
        };
        let has_waiting_task = context.block_wait.may_have_waiting_task(context.thresholds);
        for array in raid.iter_arrays() {
            let Some(action) = array.sync_action else { continue };
            let maintenance = Maintenance { array: array.name.clone(), action };
            // The counters of the array itself omit the requests of the operation.
            let array_tracker = self.trackers.get(&array.name).filter(|tracker| tracker.is_active(context.now));
            for member_name in &array.members {
                let Some((disk_name, _)) = disks.find_disk_by_name(member_name) else { continue };
                let has_other_partitions = disk_name != member_name;
                let waiting_readers =
                    array_tracker.zip(self.trackers.get(&disk_name.into())).map(estimate_waiting_readers);
                let has_waiting_job = (has_waiting_task && (array_tracker.is_some() || has_other_partitions))
                    || waiting_readers >= Some(context.thresholds.min_waiting_tasks);
                operations.insert(disk_name, ArrayOperation { maintenance: maintenance.clone(), has_waiting_job });
            }
            operations.insert(&*array.name, ArrayOperation { maintenance, has_waiting_job: true });
        }
        operations
    }
}

/// Estimates by Little's law how many readers of an array wait, if each read takes as long as the requests of a member.
///
/// md makes a request wait for the operation's requests at a barrier. Neither I/O pressure nor the latency of the array
/// includes that time.
fn estimate_waiting_readers((array, member): (&QueueTracker, &QueueTracker)) -> f64 {
    let array_flow = array.recent_flow();
    let reads_per_second = array_flow.counters.read.op_count / array_flow.duration_seconds;
    reads_per_second * member.recent_flow().sum_all_classes().get_mean_latency()
}

/// Returns whether tasks wait, and spend most of their time blocked on the disk of `interval`.
///
/// Many jobs that each wait a little add up to waiting tasks too, and the pressure may come from another disk, so
/// the queue must show synchronous jobs. A journal commit issues its writes in parallel, which hides that pattern.
fn has_io_bound_jobs(interval: &QueueInterval, context: &AdapterContext) -> bool {
    let AdapterContext { thresholds, block_wait, .. } = *context;
    // Pressure omits the time for which `fsync` waits for the journal thread, so little of it suffices.
    let is_stalled_on_disk = interval.flow.is_mostly_writes(thresholds)
        && block_wait.stall_fraction >= thresholds.min_limited_tasks
        && interval.busy_fraction >= Some(thresholds.io_bound_fraction);
    is_stalled_on_disk || (block_wait.may_have_waiting_task(thresholds) && interval.is_closed_loop(thresholds))
}

/// Iterates over the block devices, except the memory-backed ones.
pub(super) fn iter_disks(sample: &Sample) -> impl Iterator<Item = (&Arc<str>, &BlockDevice)> {
    let disks = sample.disks.get().into_iter().flat_map(|disks| disks.iter());
    disks.filter(|(_, disk)| disk.attributes.layer != DiskLayer::Memory)
}

/// Returns the cumulative counters of the reads and writes of `disk`.
pub(super) fn convert_requests(disk: &BlockDevice) -> PerOpClass<OpCounters> {
    let convert_counters = |operations: DiskOperationCounters| OpCounters {
        op_count: operations.count.total() as f64,
        byte_count: operations.get_byte_count() as f64,
        latency_sum: operations.duration_ms.total() as f64 / 1e3,
    };
    PerOpClass { read: convert_counters(disk.read), write: convert_counters(disk.write), ..PerOpClass::default() }
}

/// Returns whether a task or write-back of this node may be waiting for a disk.
fn find_wait_evidence(context: &AdapterContext) -> WaitEvidence {
    let AdapterContext { sample, block_wait, thresholds, .. } = *context;
    let may_wait = sample.cpu.get().and_then(|cpu| cpu.blocked_task_count).is_some_and(|count| count > 0)
        || block_wait.min_waiting_tasks.is_none_or(|count| count >= thresholds.min_limited_tasks)
        || block_wait.write_back_bytes > 0.0;
    if may_wait {
        WaitEvidence::MayWait
    } else if sample.pressure.get().is_some() {
        WaitEvidence::NoPressure
    } else {
        WaitEvidence::NoBlockedTask
    }
}

fn read_gauge(disk: &BlockDevice, time: f64, wait: WaitEvidence) -> GaugeReading {
    let iter_counters = || disk.iter_operations().map(|(_, operations)| operations);
    GaugeReading {
        time,
        in_flight: disk.in_flight,
        completion_count: iter_counters().map(|operations| operations.count.total()).fold(0, u64::wrapping_add),
        latency_seconds: iter_counters().map(|operations| operations.duration_ms.total() as f64 / 1e3).sum(),
        busy_seconds: disk.busy_ms.total() as f64 / 1e3,
        wait,
    }
}

fn convert_disk(disk: &BlockDevice, gauge: &GaugeReading, context: &AdapterContext) -> QueueSample {
    let is_flash = disk.attributes.is_rotational == Some(false);
    QueueSample {
        traits: QueueTraits {
            medium: if is_flash { StorageMedium::Flash } else { StorageMedium::Rotational },
            latency_timing: LatencyMeasurementMethod::Milliseconds,
            has_in_flight_gauge: true,
            has_housekeeping: true,
            serves_metadata: false,
        },
        read_time: context.now,
        requests: convert_requests(disk),
        depth: QueueDepthCounter::BusyTime { seconds: gauge.busy_seconds },
        in_flight: gauge.in_flight,
        outstanding_count: gauge.in_flight,
        completion_count: gauge.completion_count,
        may_be_flushing: false,
        link_backlog_seconds: 0.0,
        is_background_request: gauge.in_flight == 1 && !context.block_wait.may_have_waiting_task(context.thresholds),
        lost_connection_state: None,
    }
}
