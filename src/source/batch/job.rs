//! Converts the cgroup counters of one batch job into rates, and adds their increases to the node's totals.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::source::Counter;
use crate::source::cgroup::{Cgroup, RequestCounts};

/// The monotonic CPU and I/O wait totals of all batch jobs since the daemon started.
#[derive(Clone, Copy, Debug, Default)]
pub struct BatchTotals {
    /// The CPU seconds used by jobs with a known allocation.
    pub used_cpu_seconds: f64,
    /// The CPU seconds allocated to jobs with a known allocation.
    pub allocated_cpu_seconds: f64,
    /// The seconds in which a job had a task waiting for I/O; `None` until a job has an `io.pressure` file.
    pub io_wait_seconds: Option<f64>,
}

/// What one batch job did between the last two reads.
#[derive(Clone, Debug, Default)]
pub struct JobInterval {
    /// The time between the reads, in seconds.
    pub duration_seconds: f64,
    /// The increase of the `some` total of `io.pressure` in seconds; `None` without that file.
    pub pressure_seconds: Option<f64>,
    /// The requests by device number.
    pub device_requests: BTreeMap<String, RequestCounts>,
}

/// The CPU usage and I/O wait of one batch job.
#[derive(Clone, Debug, Default)]
pub struct BatchJob {
    /// The Slurm job ID or the HTCondor slot name, with a suffix if another job on the node already had that ID.
    pub id: Arc<str>,
    /// The cgroup that has the job's threads.
    pub cgroup: Cgroup,
    /// The interval that ends with the last read; `None` if that read was the first or has failed.
    pub last_interval: Option<JobInterval>,
    /// The raw I/O counters of the last read, by device number.
    device_counts: BTreeMap<String, RequestCounts>,
    /// The cumulative CPU time of the job's cgroup in microseconds.
    pub cpu_microseconds: Counter,
    /// The number of CPUs allocated; `None` if neither a cpuset nor a CPU weight determines it.
    pub allocated_cpus: Option<f64>,
    /// The mean number of CPUs used between the last two cgroup reads; `None` until the second read.
    pub used_cpus: Option<f64>,
    /// The fraction of the time between the last two reads in which a task waited for I/O.
    pub io_wait_ratio: Option<f64>,
    /// Whether the last read of the CPU time succeeded. An unreadable job stays in `jobs` and retains its counters.
    pub(super) is_readable: bool,
    /// The microseconds in which a task waited for I/O; `None` in cgroup v1, which has no `io.pressure`.
    wait_microseconds: Option<Counter>,
    /// The maximum of `used_cpus` since the cgroup was created.
    peak_used_cpus: f64,
    /// The monotonic time of the last successful read, in seconds.
    last_read_seconds: Option<f64>,
}

impl BatchJob {
    /// Creates a job whose cgroup has not been read.
    pub(super) fn new(id: Arc<str>, cgroup: Cgroup) -> Self {
        Self { id, cgroup, ..Self::default() }
    }

    /// Returns `used_cpus / allocated_cpus`, if both are known.
    pub fn get_cpu_efficiency(&self) -> Option<f64> {
        Some(self.used_cpus? / self.allocated_cpus?)
    }

    /// Returns `allocated_cpus - used_cpus`, if both are known.
    pub fn get_unused_cpus(&self) -> Option<f64> {
        Some(self.allocated_cpus? - self.used_cpus?)
    }

    /// Returns the unused CPUs if they are known, or else `io_wait_ratio`, or else 0.
    pub(super) fn estimate_unused_cpus(&self) -> f64 {
        self.get_unused_cpus().or(self.io_wait_ratio).unwrap_or(0.0)
    }

    /// Includes the interval that ends with the raw `cpu_microseconds` at `now_seconds` in the peak usage, and returns
    /// that peak in CPUs. Must precede [`Self::update_usage`] for the same values.
    pub(super) fn update_peak_usage(&mut self, cpu_microseconds: u64, now_seconds: f64) -> f64 {
        // An HTCondor slot reuses the cgroup name for its next job.
        if self.cpu_microseconds.is_reset_by(cpu_microseconds) {
            self.peak_used_cpus = 0.0;
        }
        if let Some(read_seconds) = self.last_read_seconds.filter(|&read_seconds| read_seconds < now_seconds) {
            let mut counter = self.cpu_microseconds;
            let used_seconds = counter.update_total(cpu_microseconds) as f64 / 1e6;
            self.peak_used_cpus = self.peak_used_cpus.max(used_seconds / (now_seconds - read_seconds));
        }
        self.peak_used_cpus
    }

    /// Updates the job from the raw counters read at `now_seconds`. From the second read on, also updates the rates
    /// and adds the increases to `totals`.
    pub(super) fn update_usage(
        &mut self,
        cpu_microseconds: u64,
        wait_microseconds: Option<u64>,
        now_seconds: f64,
        totals: &mut BatchTotals,
    ) {
        let is_new_cgroup = self.cpu_microseconds.is_reset_by(cpu_microseconds);
        let used_seconds = self.cpu_microseconds.update_total(cpu_microseconds) as f64 / 1e6;
        let wait_seconds = wait_microseconds.and_then(|raw_value| self.update_wait_counter(raw_value, is_new_cgroup));
        let previous_read_seconds = self.last_read_seconds;
        self.last_read_seconds = Some(now_seconds);
        let Some(previous_read_seconds) = previous_read_seconds else { return };
        let elapsed_seconds = now_seconds - previous_read_seconds;
        self.used_cpus = Some(used_seconds / elapsed_seconds);
        self.io_wait_ratio = wait_seconds.map(|wait_seconds| (wait_seconds / elapsed_seconds).min(1.0));
        self.last_interval = (elapsed_seconds > 0.0).then(|| JobInterval {
            duration_seconds: elapsed_seconds,
            pressure_seconds: wait_seconds.map(|seconds| seconds.min(elapsed_seconds)),
            device_requests: BTreeMap::new(),
        });
        if let Some(allocated_cpus) = self.allocated_cpus {
            totals.used_cpu_seconds += used_seconds;
            totals.allocated_cpu_seconds += allocated_cpus * elapsed_seconds;
        }
        if let Some(wait_seconds) = wait_seconds {
            *totals.io_wait_seconds.get_or_insert(0.0) += wait_seconds;
        }
    }

    /// Adds the increases of the raw `device_counts` to `last_interval`. Must follow [`Self::update_usage`].
    pub(super) fn update_device_counts(&mut self, device_counts: BTreeMap<String, RequestCounts>) {
        for (device_number, counts) in device_counts {
            let previous_counts = self.device_counts.insert(device_number.clone(), counts).unwrap_or_default();
            if let Some(interval) = &mut self.last_interval {
                interval.device_requests.insert(device_number, counts.subtract_counts(previous_counts));
            }
        }
    }

    /// Returns the increase of the I/O wait in seconds. Returns `None` if `raw_microseconds` has decreased within the
    /// same cgroup, which means that the file was truncated.
    fn update_wait_counter(&mut self, raw_microseconds: u64, is_new_cgroup: bool) -> Option<f64> {
        let counter = self.wait_microseconds.get_or_insert_default();
        if counter.is_reset_by(raw_microseconds) && !is_new_cgroup {
            return None;
        }
        Some(counter.update_total(raw_microseconds) as f64 / 1e6)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_and_totals_exclude_usage_before_first_read() {
        let mut job = BatchJob { allocated_cpus: Some(4.0), ..BatchJob::default() };
        let mut totals = BatchTotals::default();
        job.update_usage(90_000_000, Some(7_000_000), 100.0, &mut totals);
        assert_eq!((job.used_cpus, totals.io_wait_seconds), (None, None));
        job.update_usage(100_000_000, Some(8_000_000), 105.0, &mut totals);
        assert_eq!((job.used_cpus, job.get_cpu_efficiency(), job.io_wait_ratio), (Some(2.0), Some(0.5), Some(0.2)));
        assert_eq!((totals.used_cpu_seconds, totals.allocated_cpu_seconds), (10.0, 20.0));
        assert_eq!(totals.io_wait_seconds, Some(1.0));
    }

    #[test]
    fn wait_counter_decrease_is_reset_only_if_cpu_counter_decreases() {
        for (cpu_microseconds, expected_ratio) in [(11, None), (9, Some(0.2))] {
            let mut job = BatchJob::default();
            job.update_usage(10, Some(7_000_000), 100.0, &mut BatchTotals::default());
            job.update_usage(cpu_microseconds, Some(1_000_000), 105.0, &mut BatchTotals::default());
            assert_eq!(job.io_wait_ratio, expected_ratio);
        }
    }
}
