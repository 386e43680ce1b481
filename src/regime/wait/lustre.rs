//! Reads the llite counters of one Lustre file system, and yields how many tasks wait in each kind of call.

use crate::regime::model::flow::{OpCounters, RequestFlow};
use crate::regime::model::op_class::{OpClass, PerOpClass};
use crate::regime::thresholds::Thresholds;
use crate::source::lustre::{ClientFileSystem, CountAndSum};

/// The size of one page. A call costs at least the CPU time of copying it.
const PAGE_BYTES: f64 = 4096.0;

/// The cumulative counters of the applications' calls to a file system.
#[derive(Clone, Copy, Debug)]
pub struct LliteCounters {
    /// The time at which the counters were read, in seconds on the monotonic clock.
    read_time: f64,
    /// The calls by class: `read`, `write`, `fsync` as `OpClass::Flush`, and all others as `OpClass::Metadata`.
    calls: PerOpClass<OpCounters>,
    /// Whether Lustre times the calls, which it does from 2.14.
    pub is_timed: bool,
}

impl LliteCounters {
    /// Copies the counters of `llite`, which were read at `read_time`.
    pub fn new(read_time: f64, llite: &ClientFileSystem) -> Self {
        let total_seconds = llite.sum_call_duration_seconds();
        let mut calls = PerOpClass::<OpCounters>::default();
        for line in llite.iter_calls() {
            let op_class = match line.name {
                "read" => OpClass::Read,
                "write" => OpClass::Write,
                "fsync" => OpClass::Flush,
                _ => OpClass::Metadata,
            };
            calls[op_class].op_count += line.value.count as f64;
            calls[op_class].latency_sum += total_seconds.and(line.value.to_seconds()).unwrap_or(0.0);
        }
        let set_bytes = |counters: &mut OpCounters, bytes: CountAndSum| {
            counters.op_count = bytes.count as f64;
            counters.byte_count = bytes.get_sum_or_zero() as f64;
        };
        let bytes = llite.get_data_bytes();
        set_bytes(&mut calls.read, bytes.read);
        set_bytes(&mut calls.write, bytes.write);
        Self { read_time, calls, is_timed: total_seconds.is_some() }
    }

    /// Returns the calls that have returned since `previous`.
    pub fn compute_calls_since(&self, previous: &Self) -> RequestFlow {
        RequestFlow::from_counters(&previous.calls, &self.calls, self.read_time - previous.read_time)
    }
}

/// The mean number of tasks that wait in each kind of call.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallWait {
    /// The tasks in `read`.
    pub read: f64,
    /// The tasks in `write`.
    pub write: f64,
    /// The tasks in `fsync`.
    pub fsync: f64,
    /// The tasks in all other calls.
    pub metadata: f64,
}

impl CallWait {
    /// Returns the mean number of the RPCs of `flow` in flight, by the kind of call that waits for them. No call waits
    /// for write-back.
    pub fn from_rpcs(flow: &RequestFlow) -> Self {
        let get_concurrency = |counters: OpCounters| counters.latency_sum / flow.duration_seconds;
        let PerOpClass { read, sync_write, flush, metadata, .. } = flow.counters;
        Self {
            read: get_concurrency(read),
            write: get_concurrency(sync_write),
            fsync: get_concurrency(flush),
            metadata: get_concurrency(metadata),
        }
    }

    /// Adds each count of `other` to that of `self`.
    pub fn add_counts(&mut self, other: Self) {
        self.read += other.read;
        self.write += other.write;
        self.fsync += other.fsync;
        self.metadata += other.metadata;
    }

    /// Returns the counts without `task_count` tasks, which may be in any kind of call.
    pub fn subtract_from_each_kind(self, task_count: f64) -> Self {
        let [read, write, fsync, metadata] =
            [self.read, self.write, self.fsync, self.metadata].map(|count| (count - task_count).max(0.0));
        Self { read, write, fsync, metadata }
    }

    /// Returns the tasks in all calls.
    pub fn get_total(self) -> f64 {
        self.read + self.write + self.fsync + self.metadata
    }
}

/// Separates the CPU time of calls from their wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallWaitEstimator {
    /// The highest rate in bytes per second at which each class of call has transferred data.
    peak_rates: PerOpClass<f64>,
}

impl CallWaitEstimator {
    /// Returns the time in `calls`, less the CPU time that copying explains.
    ///
    /// That CPU time is at most the node's time in the kernel, `system_cpu_seconds_per_second`. It does not include the
    /// time of `rpc_wait`, the mean number of RPCs in flight for which each kind of call can wait.
    pub fn estimate_wait(
        &mut self,
        calls: &RequestFlow,
        rpc_wait: CallWait,
        system_cpu_seconds_per_second: f64,
        thresholds: &Thresholds,
    ) -> CallWait {
        let mut max_cpu_seconds = PerOpClass::<f64>::default();
        for (op_class, counters) in calls.iter_active_classes().filter(|(_, counters)| counters.latency_sum > 0.0) {
            let copied_bytes = counters.byte_count.max(counters.op_count * PAGE_BYTES);
            let peak_rate = &mut self.peak_rates[op_class];
            *peak_rate = peak_rate.max(copied_bytes / counters.latency_sum);
            let copy_rate = (*peak_rate / thresholds.copy_time_ratio).max(thresholds.min_copy_bytes_per_second);
            max_cpu_seconds[op_class] = (copied_bytes / copy_rate).min(counters.latency_sum);
        }
        let total_cpu_seconds: f64 = calls.iter_active_classes().map(|(op_class, _)| max_cpu_seconds[op_class]).sum();
        let cpu_fraction = (system_cpu_seconds_per_second * calls.duration_seconds / total_cpu_seconds).min(1.0);
        let count_tasks = |op_class, rpc_count: f64| {
            let call_count = calls.counters[op_class].latency_sum / calls.duration_seconds;
            (call_count - cpu_fraction * max_cpu_seconds[op_class] / calls.duration_seconds)
                .max(call_count.min(rpc_count))
        };
        CallWait {
            read: count_tasks(OpClass::Read, rpc_wait.read),
            write: count_tasks(OpClass::Write, rpc_wait.write),
            fsync: count_tasks(OpClass::Flush, rpc_wait.fsync),
            metadata: count_tasks(OpClass::Metadata, rpc_wait.metadata),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the tasks that wait while one task is always in `read`, at each of `bytes_per_second` in turn.
    fn estimate_last_wait(bytes_per_second: &[f64], rpc_count: f64, system_cpu_seconds_per_second: f64) -> f64 {
        let mut estimator = CallWaitEstimator::default();
        let mut wait = CallWait::default();
        for rate in bytes_per_second {
            let calls = RequestFlow::from_reads(100.0, rate / 100.0, 0.01);
            let rpc_wait = CallWait { read: rpc_count, ..CallWait::default() };
            wait = estimator.estimate_wait(&calls, rpc_wait, system_cpu_seconds_per_second, &Thresholds::default());
        }
        wait.get_total()
    }

    #[test]
    fn copy_time_is_bounded_by_kernel_time_by_rpcs_and_by_faster_calls() {
        assert_eq!(estimate_last_wait(&[1e9], 0.0, 4.0), 0.0);
        assert_eq!(estimate_last_wait(&[1e9], 0.0, 0.25), 0.75);
        assert_eq!(estimate_last_wait(&[2e8], 0.9, 4.0), 0.9);
        assert_eq!(estimate_last_wait(&[2e9, 2.5e8], 0.0, 4.0), 0.75);
        assert_eq!(estimate_last_wait(&[25e6], 0.0, 4.0), 0.5);
    }
}
