//! Reads the NFS mounts of a `Sample`, and yields their assessments and the tasks that wait for them.

use std::sync::Arc;

use super::nfs_slots::SlotCounters;
use super::{AdapterContext, AdapterOutput};
use crate::regime::assessment::Assessment;
use crate::regime::features::{NFS_DISCONNECTED_STATE, QueueContext};
use crate::regime::model::flow::OpCounters;
use crate::regime::model::op_class::PerOpClass;
use crate::regime::model::prior::StorageMedium;
use crate::regime::model::queue_sample::{LatencyMeasurementMethod, QueueDepthCounter, QueueSample, QueueTraits};
use crate::regime::model::store::BaselineStore;
use crate::regime::queue::QueueTracker;
use crate::regime::tracker_map::TrackerMap;
use crate::regime::verdict::ResourceKind;
use crate::regime::wait::accumulator::WaitAccumulator;
use crate::source::Sample;
use crate::source::nfs::{NfsCallCounters, NfsMount};

/// The state of all NFS mounts between samples, by name and `NfsMount::stack_index`.
#[derive(Debug, Default)]
pub struct NfsAdapter {
    mounts: TrackerMap<(Arc<str>, usize), MountState>,
}

#[derive(Debug, Default)]
struct MountState {
    tracker: QueueTracker,
    wait: WaitAccumulator,
    previous_slot_counters: SlotCounters,
    /// The number of samples in which the connection made progress and no other connection had blocked calls.
    progress_count: u64,
}

impl NfsAdapter {
    /// Adds the mounts that are not idle to `output`.
    pub fn assess_mounts(
        &mut self,
        context: &AdapterContext,
        baselines: &mut BaselineStore,
        output: &mut AdapterOutput,
    ) {
        let AdapterContext { sample, now, thresholds, block_wait, .. } = *context;
        // Pages count as write-back until their `COMMIT` completes.
        let has_uncommitted_pages = block_wait.write_back_bytes > thresholds.large_request_bytes;
        let is_flushing = |&(mount_point, mount): &(&Arc<str>, &NfsMount)| {
            let state = self.mounts.get(&(mount_point.clone(), mount.stack_index));
            let unflushed_bytes = state.map_or(0.0, |state| state.tracker.unflushed_bytes());
            has_uncommitted_pages && unflushed_bytes > thresholds.large_request_bytes
        };
        let flushing_mounts: Vec<_> = iter_mounts(sample).filter(is_flushing).collect();

        for (mount_point, mount) in iter_mounts(sample) {
            // The mounts of one server share a connection, whose calls in flight belong to a mount that is flushing.
            let mut flushing_peers =
                flushing_mounts.iter().filter(|(_, other)| other.get_server() == mount.get_server()).peekable();
            let owns_calls = match flushing_peers.peek() {
                Some(_) => flushing_peers.any(|(other_mount_point, _)| *other_mount_point == mount_point),
                None => mount.owns_calls_in_flight,
            };
            let MountState { tracker, wait, previous_slot_counters, progress_count } =
                self.mounts.get_or_insert_with((mount_point.clone(), mount.stack_index), MountState::default);
            // A pNFS mount completes metadata calls while a data server hangs.
            let has_blocked_calls = mount.gauge_reading.is_some_and(|reading| reading.additional_count > 0);
            *progress_count += u64::from(!mount.transport.is_quiet && !has_blocked_calls);
            let queue_sample = convert_mount(mount, context, *progress_count, owns_calls, has_uncommitted_pages);
            let slot_counters = SlotCounters::from_mount(mount);
            if let Some(mut interval) = tracker.begin_interval(queue_sample, &mount.export, thresholds) {
                let is_background =
                    block_wait.is_write_back(&interval, thresholds) && !block_wait.may_have_waiting_task(thresholds);
                // The client asks the server to commit a direct write, and a write-back that fits in one small call.
                let has_small_writes = interval.flow.counters.write.get_mean_size() <= thresholds.large_request_bytes;
                let has_synchronous_writes = has_small_writes || !block_wait.has_page_cache_writes(&interval);
                // One task can have many write-back calls in flight, and pressure counts the task that waits for them.
                let write_back_seconds =
                    if has_synchronous_writes { 0.0 } else { interval.flow.counters.write.latency_sum };
                let call_seconds = interval.flow.sum_all_classes().latency_sum - write_back_seconds;
                // A `COMMIT` can outlast an interval. Other calls that do not complete are the start of a stall.
                let is_committing = has_uncommitted_pages && interval.uncompleted_count > 0.0;
                let has_io_bound_jobs = interval.is_closed_loop(thresholds) || is_committing;
                let slot_wait = slot_counters.apply_queue_time(previous_slot_counters, &mut interval);
                if has_synchronous_writes {
                    interval.flow.mark_writes_synchronous();
                }
                let queue_context =
                    QueueContext { is_background, has_io_bound_jobs, slot_wait, ..QueueContext::default() };
                let inputs =
                    context.create_interval_inputs(mount_point, &interval, context.canary_io.nfs, queue_context);
                let duration_seconds = interval.flow.duration_seconds;
                let completed_tasks = if inputs.is_canary_io { 0.0 } else { call_seconds / duration_seconds };
                output.add_remote_wait(wait.count_waiting_tasks(
                    completed_tasks,
                    interval.uncompleted_count,
                    duration_seconds,
                ));
                tracker.finish_interval(&interval, inputs, baselines, thresholds);
            }
            *previous_slot_counters = slot_counters;
            output.add_traffic(tracker);
            if let Some(assessment) = tracker.assess(ResourceKind::Nfs, mount_point, now, thresholds) {
                output.assessments.push(Assessment { server: Some(mount.get_server().into()), ..assessment });
            }
        }
        self.mounts.remove_absent_trackers();
    }
}

/// Iterates over the NFS mounts, with their mount points.
pub(super) fn iter_mounts(sample: &Sample) -> impl Iterator<Item = (&Arc<str>, &NfsMount)> {
    sample.nfs.get().into_iter().flat_map(|nfs| nfs.iter())
}

/// Returns the cumulative counters of the calls of `mount`, with all writes in `OpClass::Write`.
pub(super) fn convert_requests(mount: &NfsMount) -> PerOpClass<OpCounters> {
    let convert_counters = |calls: NfsCallCounters| OpCounters {
        op_count: calls.count.total() as f64,
        byte_count: calls.bytes.total() as f64,
        latency_sum: calls.duration_ms.total() as f64 / 1e3,
    };
    PerOpClass {
        read: convert_counters(mount.read),
        write: convert_counters(mount.write),
        metadata: convert_counters(mount.metadata),
        flush: convert_counters(mount.commit),
        ..PerOpClass::default()
    }
}

fn convert_mount(
    mount: &NfsMount,
    context: &AdapterContext,
    completion_count: u64,
    owns_calls: bool,
    may_be_flushing: bool,
) -> QueueSample {
    let transport = &mount.transport;
    let gauge_reading = mount.gauge_reading.unwrap_or_default();
    let in_flight = gauge_reading.additional_count.saturating_add(if owns_calls { transport.in_flight } else { 0 });
    QueueSample {
        traits: QueueTraits {
            medium: StorageMedium::JournalingServer,
            latency_timing: LatencyMeasurementMethod::Milliseconds,
            has_in_flight_gauge: mount.gauge_reading.is_some_and(|reading| !reading.is_owner_uncertain),
            has_housekeeping: false,
            serves_metadata: false,
        },
        read_time: context.now,
        requests: convert_requests(mount),
        depth: QueueDepthCounter::DepthAtSend {
            // The transport omits the calls to pNFS data servers. With a constant sum, the depth is the concurrency.
            depth_sum: if mount.uses_pnfs { 0.0 } else { transport.depth_sum as f64 },
            send_count: transport.sends.total() as f64,
        },
        in_flight,
        outstanding_count: in_flight,
        completion_count,
        may_be_flushing,
        link_backlog_seconds: context.link_backlog_seconds,
        is_background_request: false,
        lost_connection_state: gauge_reading.is_disconnected.then_some(NFS_DISCONNECTED_STATE),
    }
}
