//! Reads I/O pressure, blocked tasks and write-back from a `Sample`, and yields how many tasks wait for I/O.

use crate::regime::model::flow::is_majority;
use crate::regime::model::interval::QueueInterval;
use crate::regime::thresholds::Thresholds;
use crate::source::Sample;

/// The node-wide I/O wait in one sample, without that of the canaries.
#[derive(Clone, Copy, Debug, Default)]
pub struct BlockWait {
    /// A lower bound on the mean number of tasks that wait for I/O. `None` if the kernel provides no such value.
    pub min_waiting_tasks: Option<f64>,
    /// The fraction of the time in which a task waited for I/O, as a mean over the non-idle CPUs.
    pub stall_fraction: f64,
    /// The CPU time in the kernel per second.
    pub system_cpu_seconds_per_second: f64,
    /// The page cache bytes under write-back.
    pub write_back_bytes: f64,
    /// The lower value of `procs_blocked` at the two ends of the interval.
    blocked_task_count: f64,
}

impl BlockWait {
    /// Returns whether an I/O-bound task waits, or may wait because the kernel does not tell.
    pub fn may_have_waiting_task(&self, thresholds: &Thresholds) -> bool {
        self.min_waiting_tasks.is_none_or(|count| count >= thresholds.min_waiting_tasks)
    }

    /// Estimates the mean number of waiting tasks. Pressure counts at most one task on each CPU, so under a high
    /// pressure the gauge of blocked tasks is the better estimate.
    pub fn estimate_waiting_tasks(&self, thresholds: &Thresholds) -> Option<f64> {
        let is_pressure_high = self.stall_fraction >= thresholds.io_bound_fraction;
        self.min_waiting_tasks.map(|count| if is_pressure_high { count.max(self.blocked_task_count) } else { count })
    }

    /// Returns whether the writes of `interval` come from the page cache. Direct writes bypass it.
    pub fn has_page_cache_writes(&self, interval: &QueueInterval) -> bool {
        let writes = interval.flow.sum_write_classes();
        let in_flight = interval.in_flight_at_start.max(interval.in_flight_at_end).max(1) as f64;
        // The two gauges are read at different times, so they need not agree exactly.
        writes.op_count > 0.0 && is_majority(self.write_back_bytes, in_flight * writes.get_mean_size())
    }

    /// Returns whether nearly all of the latency sum of `interval` is write-back of the page cache.
    pub fn is_write_back(&self, interval: &QueueInterval, thresholds: &Thresholds) -> bool {
        interval.flow.is_mostly_writes(thresholds) && self.has_page_cache_writes(interval)
    }
}

/// Holds the counters and gauges of the previous sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct BlockWaitTracker {
    previous: Option<WaitCounters>,
}

/// The values from which the number of waiting tasks is derived.
#[derive(Clone, Copy, Debug)]
struct WaitCounters {
    monotonic_seconds: f64,
    /// The `some` total of `/proc/pressure/io`.
    stall_seconds: Option<f64>,
    cpu_busy_seconds: f64,
    cpu_system_seconds: f64,
    /// The value of `procs_blocked`, without the flusher threads.
    blocked_count: Option<u64>,
    has_blocked_flusher: bool,
    write_back_bytes: u64,
}

impl WaitCounters {
    fn from_sample(sample: &Sample) -> Self {
        let cpu = sample.cpu.get();
        let flushers = sample.flushers.get();
        let blocked_flusher_count = flushers.map_or(0, |flushers| flushers.blocked_flusher_count);
        let min_blocked_count = u64::from(flushers.is_some_and(|flushers| flushers.has_blocked_process));
        let blocked_task_count = cpu.and_then(|cpu| cpu.blocked_task_count);
        let system_mode = cpu.and_then(|cpu| cpu.iter_mode_seconds().find(|(mode, _)| *mode == "system"));
        Self {
            monotonic_seconds: sample.time.get_monotonic_seconds(),
            stall_seconds: sample.pressure.get().map(|pressure| pressure.get_partial_stall_seconds()),
            cpu_busy_seconds: cpu.map_or(0.0, |cpu| cpu.get_busy_seconds()),
            cpu_system_seconds: system_mode.map_or(0.0, |(_, seconds)| seconds),
            blocked_count: blocked_task_count
                .map(|count| count.saturating_sub(blocked_flusher_count).max(min_blocked_count)),
            has_blocked_flusher: blocked_flusher_count > 0,
            write_back_bytes: sample.memory.get().map_or(0, |memory| memory.writeback_bytes),
        }
    }
}

impl BlockWaitTracker {
    /// Returns the I/O wait since the previous sample. `waiting_probe_count` is the mean number of probes that wait for local storage.
    pub fn process_sample(&mut self, sample: &Sample, waiting_probe_count: f64) -> BlockWait {
        let current = WaitCounters::from_sample(sample);
        let Some(previous) = self.previous.replace(current) else { return BlockWait::default() };
        let elapsed_seconds = current.monotonic_seconds - previous.monotonic_seconds;
        let compute_rate = |current: f64, previous: f64| (current - previous).max(0.0) / elapsed_seconds;

        // `/proc/pressure/io` does not distinguish a job from a flusher thread that is blocked on a full device queue.
        let stall_fraction = match current.stall_seconds.zip(previous.stall_seconds) {
            Some((current_seconds, previous_seconds)) if !current.has_blocked_flusher => {
                Some(compute_rate(current_seconds, previous_seconds))
            }
            _ => None,
        };
        // Pressure is a mean over the non-idle CPUs, which are the busy ones and that of the waiting task.
        let cpu_count = sample.cpu.get().map_or(1, |cpu| cpu.logical_cpu_count.max(1)) as f64;
        let non_idle_cpu_count =
            (compute_rate(current.cpu_busy_seconds, previous.cpu_busy_seconds) + 1.0).min(cpu_count);
        // A gauge is an instantaneous value, so without pressure the maximum of two samples is used.
        let max_blocked_count = current.blocked_count.max(previous.blocked_count).map(|count| count as f64);
        let waiting_tasks = stall_fraction.map(|fraction| fraction * non_idle_cpu_count).or(max_blocked_count);
        let subtract_probes = |count: f64| (count - waiting_probe_count).max(0.0);
        BlockWait {
            min_waiting_tasks: waiting_tasks.map(subtract_probes),
            stall_fraction: (stall_fraction.unwrap_or(0.0) - waiting_probe_count / non_idle_cpu_count).max(0.0),
            system_cpu_seconds_per_second: compute_rate(current.cpu_system_seconds, previous.cpu_system_seconds),
            write_back_bytes: current.write_back_bytes.max(previous.write_back_bytes) as f64,
            blocked_task_count: subtract_probes(current.blocked_count.min(previous.blocked_count).unwrap_or(0) as f64),
        }
    }
}
