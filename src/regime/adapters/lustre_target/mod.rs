//! Reads one OST or MDT as a Lustre client sees it, and yields its assessment.

mod gauge_leak;

use super::AdapterContext;
use super::canary_io::{CanaryIoCounts, OstReadTimes};
use super::lustre_file_system::{FileSystemState, TargetLoad};
use crate::regime::assessment::Assessment;
use crate::regime::features::{ClientFeatures, QueueContext, WriteCache};
use crate::regime::model::flow::{OpCounters, is_majority};
use crate::regime::model::interval::QueueInterval;
use crate::regime::model::op_class::PerOpClass;
use crate::regime::model::prior::StorageMedium;
use crate::regime::model::queue_sample::{LatencyMeasurementMethod, QueueDepthCounter, QueueSample, QueueTraits};
use crate::regime::model::recent_peak::RecentPeak;
use crate::regime::model::store::BaselineStore;
use crate::regime::queue::{IntervalInputs, QueueTracker};
use crate::regime::verdict::ResourceKind;
use crate::regime::wait::lustre::CallWait;
use crate::source::lustre::{ClientTarget, CountAndSum, TargetGauges, TargetKind};
use crate::util::ReadWrite;
use gauge_leak::TargetGaugeLeaks;

/// The page size for converting Lustre's page counts to approximate bytes. Only some Arm nodes have larger pages.
const PAGE_BYTES: f64 = 4096.0;
/// The default of `max_pages_per_rpc`.
const DEFAULT_PAGES_PER_RPC: u64 = 256;
/// Without RPC statistics, RPCs count as outstanding only if the import has received no reply for more than this many
/// seconds.
const MAX_RESPONSIVE_IDLE_SECONDS: u64 = 1;

/// The inputs of a target other than its own counters.
pub struct TargetContext<'a> {
    /// The inputs of every adapter.
    pub context: &'a AdapterContext<'a>,
    /// The state of the target's file system.
    pub file_system: &'a FileSystemState,
    /// The per-OST reads of the canaries.
    pub ost_read_times: &'a OstReadTimes<'a>,
    /// The blocking callbacks per second from all servers, if they are readable.
    pub blocking_callbacks_per_second: Option<f64>,
}

/// The state of one target between samples.
#[derive(Debug, Default)]
pub struct TargetState {
    /// The tracker of the target's RPC queue.
    pub tracker: QueueTracker,
    /// The last interval, for the sum over the file system.
    pub load: TargetLoad,
    previous: ClientCounters,
    leaks: TargetGaugeLeaks,
    peaks: GaugePeaks,
}

/// The recent extremes of the gauges that show a limit of the client.
#[derive(Debug, Default)]
struct GaugePeaks {
    pending_page_count: RecentPeak,
    dirty_bytes: RecentPeak,
    /// The negated grant, whose peak is the lowest grant.
    negated_grant_bytes: RecentPeak,
}

/// The values of a target that are not part of a `QueueSample`.
#[derive(Clone, Copy, Debug, Default)]
struct ClientCounters {
    lock_request_count: u64,
    lock_cancel_count: u64,
    dirty_bytes: Option<u64>,
    pending_page_count: u64,
}

impl TargetState {
    /// Processes the interval that ends at the last read of `target`. Targets are read round-robin, so most have no new
    /// data in a sample.
    pub fn process_sample(&mut self, target: &ClientTarget, inputs: &TargetContext, baselines: &mut BaselineStore) {
        let start_time = self.tracker.get_last_read_time();
        let Some(read_time) = target.last_read_seconds.filter(|&read_time| Some(read_time) != start_time) else {
            return;
        };
        let context = inputs.context;
        let thresholds = context.thresholds;
        let raw_gauges = target.sum_gauges();
        let gauges = self.leaks.subtract_leaks(target, &raw_gauges);
        let current = ClientCounters {
            lock_request_count: target.rpcs.count_extent_lock_enqueues(),
            lock_cancel_count: target.rpcs.count_lock_cancels(),
            dirty_bytes: gauges.dirty_bytes,
            pending_page_count: gauges.pending_pages.map_or(0, ReadWrite::get_total),
        };
        let previous = std::mem::replace(&mut self.previous, current);
        self.load = TargetLoad::default();
        let sample = convert_target(target, &gauges, read_time, context.link_backlog_seconds);
        let Some(mut interval) = self.tracker.begin_interval(sample, &target.name, thresholds) else { return };

        let completed_flow = interval.flow;
        let client = compute_client_features(target, &gauges, &interval, previous, current, &mut self.peaks, inputs);
        assign_request_classes(&mut interval, target.kind, &gauges, &client, inputs);
        let file_system = inputs.file_system;
        let canary_io = CanaryIoCounts {
            // The interval of each target starts at a different time.
            ost_read_count: match (target.kind, start_time.unwrap_or(read_time)) {
                (TargetKind::Ost, start_time) => inputs.ost_read_times.count_target_reads(&target.name, start_time),
                (TargetKind::Mdt, start_time) => inputs.ost_read_times.count_all_reads(start_time),
            },
            ..context.canary_io.lustre
        };
        let interval_inputs = IntervalInputs {
            group_baseline_key: Some(match target.kind {
                TargetKind::Ost => &file_system.ost_baseline_key,
                TargetKind::Mdt => &file_system.mdt_baseline_key,
            }),
            ..context.create_interval_inputs(
                &target.name,
                &interval,
                canary_io,
                compute_queue_context(&interval, client, inputs),
            )
        };
        // A server can answer a canary from its cache while the RPCs of jobs are blocked on its disk.
        let job_flow = (!interval_inputs.is_canary_io).then_some(&completed_flow);
        self.leaks.add_interval(read_time, target, &raw_gauges, job_flow);
        self.load = compute_load(&interval, &gauges, interval_inputs.is_canary_io, context);
        self.tracker.finish_interval(&interval, interval_inputs, baselines, thresholds);
    }

    /// Returns the assessment of `target`, or `None` if it is idle.
    pub fn assess(&self, target: &ClientTarget, context: &AdapterContext) -> Option<Assessment> {
        let kind = match target.kind {
            TargetKind::Ost => ResourceKind::Ost,
            TargetKind::Mdt => ResourceKind::Mdt,
        };
        let assessment = self.tracker.assess(kind, &target.name, context.now, context.thresholds)?;
        Some(Assessment { server: target.find_server_nid().cloned(), ..assessment })
    }
}

fn compute_client_features(
    target: &ClientTarget,
    gauges: &TargetGauges,
    interval: &QueueInterval,
    previous: ClientCounters,
    current: ClientCounters,
    peaks: &mut GaugePeaks,
    inputs: &TargetContext,
) -> ClientFeatures {
    let flow = &interval.flow;
    let file_system = inputs.file_system;
    let compute_rate =
        |count: u64, previous_count: u64| count.saturating_sub(previous_count) as f64 / flow.duration_seconds;
    let lock_requests_per_second = compute_rate(current.lock_request_count, previous.lock_request_count);
    // Lustre does not time lock requests apart from the other RPCs without data.
    let other_rpcs = flow.counters.metadata;
    let are_other_rpcs_locks = is_majority(lock_requests_per_second * flow.duration_seconds, other_rpcs.op_count);

    let thresholds = inputs.context.thresholds;
    let max_pending_page_count = peaks.pending_page_count.add_reading(current.pending_page_count as f64, thresholds);
    let dirty_bytes = peaks.dirty_bytes.add_reading(gauges.dirty_bytes.unwrap_or(0) as f64, thresholds);
    let grant_bytes =
        gauges.grant_bytes.map(|bytes| -peaks.negated_grant_bytes.add_reading(-(bytes as f64), thresholds));
    let write_cache = (flow.counters.write.op_count > 0.0).then(|| WriteCache {
        dirty_bytes,
        max_dirty_bytes: gauges.max_dirty_bytes,
        grant_bytes,
        uses_page_cache: inputs.context.block_wait.has_page_cache_writes(interval),
        is_blocked: current.dirty_bytes > Some(0)
            && current.dirty_bytes == previous.dirty_bytes
            && current.pending_page_count == 0
            && !is_majority(file_system.previous_load.writes_per_second, file_system.write_calls_per_second),
    });
    ClientFeatures {
        call_wait: file_system.call_wait,
        reached_rpc_limit: target.find_reached_rpc_limit(),
        has_backlog: match target.kind {
            TargetKind::Ost => max_pending_page_count > 0.0,
            // An mdc reports no backlog, but a caller in excess of the RPCs in flight must be waiting for a slot.
            TargetKind::Mdt => file_system.call_wait.is_some_and(|wait| wait.metadata >= flow.get_concurrency() + 1.0),
        },
        write_cache,
        lock_requests_per_second,
        lock_concurrency: if are_other_rpcs_locks { other_rpcs.latency_sum / flow.duration_seconds } else { 0.0 },
        lock_cancels_per_second: compute_rate(current.lock_cancel_count, previous.lock_cancel_count),
        blocking_callbacks_per_second: inputs.blocking_callbacks_per_second,
    }
}

/// Separates synchronous writes from write-back, and removes the RPCs of an OST whose latency says nothing about the
/// storage.
fn assign_request_classes(
    interval: &mut QueueInterval,
    kind: TargetKind,
    gauges: &TargetGauges,
    client: &ClientFeatures,
    inputs: &TargetContext,
) {
    let flow = &mut interval.flow;
    if let Some(cache) = client.write_cache {
        let pending_page_count = gauges.pending_pages.map_or(0, |page_counts| page_counts.write);
        let has_pending_rpc = pending_page_count >= gauges.max_pages_per_rpc.unwrap_or(DEFAULT_PAGES_PER_RPC);
        let write_concurrency = flow.counters.write.latency_sum / flow.duration_seconds;
        let do_writers_wait =
            inputs.file_system.call_wait.is_some_and(|wait| is_majority(wait.write, write_concurrency));
        // A small write-back usually precedes a flush, and cannot be told from a direct write.
        let has_small_writes = flow.counters.write.get_mean_size() <= inputs.context.thresholds.large_request_bytes;
        if has_small_writes || !cache.uses_page_cache || (do_writers_wait && !has_pending_rpc) {
            flow.mark_writes_synchronous();
        }
    }
    // The latency of a lock request depends on the lock holder. From Lustre 2.17, the time of the RPCs without data
    // also includes the time that data RPCs spend in the client's queue.
    let is_mostly_data = flow.sum_data_classes().op_count > flow.counters.metadata.op_count;
    if kind == TargetKind::Ost && (client.lock_concurrency > 0.0 || is_mostly_data) {
        flow.counters.metadata = OpCounters::default();
    }
}

fn compute_queue_context(interval: &QueueInterval, client: ClientFeatures, inputs: &TargetContext) -> QueueContext {
    let AdapterContext { thresholds, block_wait, .. } = *inputs.context;
    let file_system = inputs.file_system;
    let waiting_tasks = file_system.count_waiting_tasks();
    let waiting_writers = file_system.call_wait.map_or(0.0, |wait| wait.write + wait.fsync);
    let is_background = block_wait.is_write_back(interval, thresholds)
        && waiting_writers < thresholds.min_limited_tasks
        && block_wait.min_waiting_tasks.is_some_and(|count| count < thresholds.min_waiting_tasks);

    let has_fair_share = interval.flow.has_completions() && file_system.has_fair_share(interval.get_concurrency());
    let is_striped = has_fair_share && file_system.has_striped_wait(thresholds);
    // A task in excess of the RPCs in flight waits for something that the RPC counters omit.
    let has_excess_tasks = has_fair_share
        && client.call_wait.is_some_and(|wait| wait.get_total() >= file_system.previous_load.concurrency + 1.0);
    // One `fsync` sends several RPCs in parallel, so the queue does not show that the job is synchronous.
    let is_fsync_bound =
        has_fair_share && client.call_wait.is_some_and(|wait| wait.fsync >= thresholds.io_bound_fraction);
    let is_blocked_here = interval.is_closed_loop(thresholds) || interval.uncompleted_count > 0.0;
    QueueContext {
        is_background,
        has_io_bound_jobs: waiting_tasks.is_none_or(|count| count >= thresholds.min_waiting_tasks)
            && (is_blocked_here || is_striped || has_excess_tasks || is_fsync_bound),
        striped_target_count: (is_striped && !is_blocked_here).then_some(file_system.previous_load.active_count),
        client: Some(client),
        ..QueueContext::default()
    }
}

fn compute_load(
    interval: &QueueInterval,
    gauges: &TargetGauges,
    is_canary_io: bool,
    context: &AdapterContext,
) -> TargetLoad {
    let flow = &interval.flow;
    let has_write_back = context.block_wait.write_back_bytes > 0.0;
    let write_back_count = if has_write_back { gauges.in_flight.map_or(0, |counts| counts.write) } else { 0 };
    let uncompleted_count =
        interval.uncompleted_count.min(interval.in_flight_at_end.saturating_sub(write_back_count) as f64);
    if is_canary_io || !flow.has_completions() {
        return TargetLoad { uncompleted_count, ..TargetLoad::default() };
    }
    TargetLoad {
        active_count: 1,
        concurrency: flow.get_concurrency(),
        rpc_wait: CallWait::from_rpcs(flow),
        in_flight: interval.in_flight_at_end as f64,
        uncompleted_count,
        wait_fraction: interval.estimate_wait_fraction(context.thresholds),
        writes_per_second: flow.sum_write_classes().op_count / flow.duration_seconds,
    }
}

fn convert_target(
    target: &ClientTarget,
    gauges: &TargetGauges,
    read_time: f64,
    link_backlog_seconds: f64,
) -> QueueSample {
    let rpcs = &target.rpcs;
    let import = target.find_most_severe_import();
    let requests = convert_requests(target);
    let data_in_flight = gauges.in_flight.unwrap_or_default();
    // Pings and lock requests still complete on a target whose disk is blocked, so while data RPCs are outstanding only
    // data RPCs count as completions.
    let (outstanding_count, completion_count) = if data_in_flight.get_total() > 0 {
        (data_in_flight.get_total(), (requests.read.op_count + requests.write.op_count) as u64)
    } else if target.has_stats() {
        (gauges.outstanding_rpcs, rpcs.get_all_rpcs().saturating_sub(rpcs.get_ping_totals()).count)
    } else {
        let idle_seconds = import.and_then(|import| import.idle_seconds);
        let is_unresponsive = idle_seconds.is_some_and(|seconds| seconds > MAX_RESPONSIVE_IDLE_SECONDS);
        (if is_unresponsive { gauges.outstanding_rpcs } else { 0 }, 0)
    };
    let queue_depths = rpcs.get_queue_depths();
    QueueSample {
        traits: QueueTraits {
            medium: StorageMedium::BatchingServer,
            latency_timing: if target.has_stats() {
                LatencyMeasurementMethod::Microseconds
            } else {
                LatencyMeasurementMethod::Sampled
            },
            has_in_flight_gauge: true,
            has_housekeeping: false,
            serves_metadata: target.kind == TargetKind::Mdt,
        },
        read_time,
        requests,
        depth: QueueDepthCounter::DepthAtSend {
            depth_sum: queue_depths.get_sum_or_zero() as f64,
            send_count: queue_depths.count as f64,
        },
        in_flight: data_in_flight.get_total().max(gauges.outstanding_rpcs),
        outstanding_count,
        completion_count,
        // Reads pass a commit, and a client with pending pages waits for its writes, not for a flush.
        may_be_flushing: gauges.outstanding_rpcs > data_in_flight.write
            && data_in_flight.read == 0
            && (data_in_flight.write == 0 || gauges.pending_pages.is_none_or(|page_counts| page_counts.write == 0)),
        link_backlog_seconds,
        is_background_request: false,
        lost_connection_state: import.filter(|import| import.is_connection_lost()).map(|import| import.state),
    }
}

/// Returns the cumulative counters of the RPCs to `target`, with all writes in `OpClass::Write`. Without a readable
/// `stats` file they come from the page histograms, which have no latencies.
pub(super) fn convert_requests(target: &ClientTarget) -> PerOpClass<OpCounters> {
    let rpcs = &target.rpcs;
    if !target.has_stats() {
        let ReadWrite { read, write } = rpcs.get_fallback_data_pages().map(|pages| OpCounters {
            op_count: pages.count as f64,
            byte_count: pages.get_sum_or_zero() as f64 * PAGE_BYTES,
            latency_sum: 0.0,
        });
        return PerOpClass { read, write, ..PerOpClass::default() };
    }
    let convert_counters = |microseconds: CountAndSum, byte_count: Option<u64>| OpCounters {
        op_count: microseconds.count as f64,
        byte_count: byte_count.unwrap_or(0) as f64,
        latency_sum: microseconds.get_sum_or_zero() as f64 / 1e6,
    };
    let ReadWrite { read, write } = rpcs.get_data_rpcs().zip_with(rpcs.get_data_bytes(), convert_counters);
    let sync_rpcs = rpcs.get_sync_rpcs();
    let metadata = convert_counters(rpcs.compute_metadata_rpcs().saturating_sub(sync_rpcs), None);
    PerOpClass { read, write, metadata, flush: convert_counters(sync_rpcs, None), ..PerOpClass::default() }
}
