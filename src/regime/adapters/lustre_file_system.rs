//! Reads the llite counters and the loads of the targets of one Lustre file system, and yields the tasks that wait for
//! the file system.

use std::sync::Arc;

use super::AdapterContext;
use crate::regime::model::activity::ActivityTracker;
use crate::regime::model::debounce::VoteWindow;
use crate::regime::model::flow::{OpCounters, is_majority};
use crate::regime::thresholds::Thresholds;
use crate::regime::wait::accumulator::WaitAccumulator;
use crate::regime::wait::lustre::{CallWait, CallWaitEstimator, LliteCounters};
use crate::source::lustre::ClientFileSystem;

/// The state of one Lustre file system between samples.
#[derive(Debug, Default)]
pub struct FileSystemState {
    /// The key of the common baseline of all OSTs.
    pub ost_baseline_key: Arc<str>,
    /// The key of the common baseline of all MDTs.
    pub mdt_baseline_key: Arc<str>,
    /// The tasks in calls that returned in this sample, if Lustre times the calls.
    pub call_wait: Option<CallWait>,
    /// The `write` calls per second in this sample.
    pub write_calls_per_second: f64,
    /// The sum over the targets in the previous sample.
    pub previous_load: TargetLoad,
    /// The sum over the targets that this sample has processed.
    current_load: TargetLoad,
    previous_counters: Option<LliteCounters>,
    elapsed_seconds: f64,
    /// The tasks that wait in calls, including the canaries.
    total_call_tasks: Option<f64>,
    call_wait_estimator: CallWaitEstimator,
    wait: WaitAccumulator,
    activity: ActivityTracker,
    striped_wait_votes: VoteWindow,
}

/// The last interval of one target, or the sum over several.
#[derive(Clone, Copy, Debug, Default)]
pub struct TargetLoad {
    /// The number of targets that completed a request.
    pub active_count: usize,
    /// The mean number of completed requests in flight.
    pub concurrency: f64,
    /// The part of `concurrency` that is not write-back, by the kind of call that waits for it.
    pub rpc_wait: CallWait,
    /// The in-flight gauge at the end of the interval.
    pub in_flight: f64,
    /// The requests other than write-back that were outstanding throughout the interval.
    pub uncompleted_count: f64,
    /// The estimated fraction of their time for which jobs are blocked on the target.
    pub wait_fraction: f64,
    /// The write RPCs per second.
    pub writes_per_second: f64,
}

impl FileSystemState {
    /// Creates the state of the file system `fs_name`.
    pub fn new(fs_name: &str) -> Self {
        Self {
            ost_baseline_key: format!("{fs_name}-OST*").into(),
            mdt_baseline_key: format!("{fs_name}-MDT*").into(),
            ..Self::default()
        }
    }

    /// Starts a sample, and updates the activity and the waiting tasks from `llite`.
    pub fn begin_sample(&mut self, llite: Option<&ClientFileSystem>, context: &AdapterContext) {
        let current = llite.filter(|llite| llite.is_readable).map(|llite| LliteCounters::new(context.now, llite));
        let previous = std::mem::replace(&mut self.previous_counters, current);
        self.call_wait = None;
        self.total_call_tasks = None;
        let (Some(previous), Some(current)) = (previous, current) else { return };
        let mut calls = current.compute_calls_since(&previous);
        self.elapsed_seconds = calls.duration_seconds;
        self.write_calls_per_second = calls.counters.write.op_count / calls.duration_seconds;
        if current.is_timed {
            let call_wait = self.call_wait_estimator.estimate_wait(
                &calls,
                self.previous_load.rpc_wait,
                context.block_wait.system_cpu_seconds_per_second,
                context.thresholds,
            );
            self.total_call_tasks = Some(call_wait.get_total());
            self.call_wait = Some(call_wait.subtract_from_each_kind(context.canary_io.lustre.waiting_probe_count));
        }
        // Any process makes metadata calls, and the targets show those that miss the cache.
        calls.counters.metadata = OpCounters::default();
        if !context.canary_io.lustre.accounts_for_all_requests(&calls) {
            self.activity.record_flow(context.now, &calls, false, context.thresholds);
        } else if context.canary_io.lustre.stream_bytes > 0.0 {
            self.activity.extend_activity(context.now, context.thresholds);
        }
    }

    /// Adds the last interval of one target to the sum of this sample.
    pub fn add_target_load(&mut self, load: TargetLoad) {
        let sum = &mut self.current_load;
        sum.active_count += load.active_count;
        sum.concurrency += load.concurrency;
        sum.rpc_wait.add_counts(load.rpc_wait);
        sum.in_flight += load.in_flight;
        sum.uncompleted_count += load.uncompleted_count;
        sum.wait_fraction += load.wait_fraction;
        sum.writes_per_second += load.writes_per_second;
    }

    /// Ends the sample, and returns the mean number of tasks that wait for the file system, without the canaries.
    pub fn end_sample(&mut self, context: &AdapterContext) -> f64 {
        let load = std::mem::take(&mut self.current_load);
        self.previous_load = load;
        // A synchronous job on a striped file is always blocked on the file system, but only briefly on each OST. Its
        // requests in flight stay near their mean, which is rare for random arrivals.
        let max_deviation = context.thresholds.steady_deviation_count * load.concurrency.sqrt();
        let has_steady_in_flight = load.in_flight >= 1.0 && (load.in_flight - load.concurrency).abs() <= max_deviation;
        let is_io_bound = load.wait_fraction >= context.thresholds.io_bound_fraction;
        self.striped_wait_votes.add_vote(is_io_bound && has_steady_in_flight, context.thresholds);

        let waiting_tasks = match self.total_call_tasks {
            Some(task_count) => self.wait.count_waiting_tasks(task_count, load.uncompleted_count, self.elapsed_seconds),
            None => load.rpc_wait.get_total().max(load.uncompleted_count),
        };
        let has_job_requests = load.active_count > 0 || load.uncompleted_count > 0.0 || self.is_active(context.now);
        if has_job_requests { (waiting_tasks - context.canary_io.lustre.waiting_probe_count).max(0.0) } else { 0.0 }
    }

    /// Returns the tasks that wait for the file system, including those whose requests have not completed, or `None` if
    /// Lustre does not time the calls.
    pub fn count_waiting_tasks(&self) -> Option<f64> {
        Some(self.call_wait?.get_total().max(self.previous_load.uncompleted_count))
    }

    /// Returns whether tasks wait in `write`, so that the state of the write cache is relevant.
    pub fn has_waiting_writers(&self, thresholds: &Thresholds) -> bool {
        self.call_wait.is_some_and(|call_wait| call_wait.write >= thresholds.min_limited_tasks)
    }

    /// Returns whether jobs block on one request at a time across the targets.
    pub fn has_striped_wait(&self, thresholds: &Thresholds) -> bool {
        self.previous_load.active_count > 1 && self.striped_wait_votes.is_unanimous(thresholds)
    }

    /// Returns whether a target with `concurrency` has at least half of the mean load of the active targets.
    pub fn has_fair_share(&self, concurrency: f64) -> bool {
        is_majority(concurrency * self.previous_load.active_count as f64, self.previous_load.concurrency)
    }

    /// Returns whether jobs have read or written the file system recently, including cache hits.
    pub fn is_active(&self, now: f64) -> bool {
        self.activity.is_active(now)
    }
}
