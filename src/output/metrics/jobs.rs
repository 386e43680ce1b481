//! Exports the load of each top job on a Lustre server, and what the batch jobs on a compute node use and lose.

use strum::VariantArray;

use super::family::metrics;
use super::regime::round_to_milliseconds;
use crate::config::OutputSettings;
use crate::monitor::Snapshot;
use crate::regime::{JobAccount, JobAccounts, Regime};
use crate::source::batch::BatchJobSource;
use crate::source::lustre::{JobReport, split_target_name};

/// The maximum number of batch jobs that have counters of their own.
const MAX_ACCOUNTED_JOB_COUNT: usize = 256;

metrics! {
    LUSTRE_JOB_BYTES: COUNTER "lustre_job_bytes_total" [fs, jobid, op] "Bytes that the job read from or wrote to this Lustre server (job_stats). Jobs outside the top jobs are summed under jobid=(other).";
    LUSTRE_JOB_OPERATIONS: COUNTER "lustre_job_operations_total" [fs, jobid, op] "Requests that the job sent to this Lustre server (job_stats). Jobs outside the top jobs are summed under jobid=(other).";
    LUSTRE_ACTIVE_JOBS: GAUGE "lustre_active_jobs" [fs] "Number of jobs that sent a request to this Lustre server between the last two reads of job_stats.";
    LUSTRE_JOB_ENTRIES: GAUGE "lustre_job_entries" [fs, target] "Number of job entries in the job_stats file of the served Lustre target.";
    BATCH_JOBS: GAUGE "batch_jobs" [] "Number of Slurm and HTCondor jobs on this node.";
    BATCH_CPU_SECONDS: COUNTER "batch_cpu_seconds_total" [] "CPU seconds used by the batch jobs whose CPU allocation is known. The rate divided by the rate of ioregime_batch_allocated_cpu_seconds_total is the CPU efficiency.";
    BATCH_ALLOCATED_CPU_SECONDS: COUNTER "batch_allocated_cpu_seconds_total" [] "CPU seconds allocated to the batch jobs on this node whose CPU allocation is known.";
    BATCH_IO_WAIT_SECONDS: COUNTER "batch_io_wait_seconds_total" [] "Seconds in which a batch job had a task waiting for I/O, summed over the jobs (cgroup v2). The kernel excludes most waits for Lustre.";
    BATCH_LOST_CPU_SECONDS: COUNTER "batch_lost_cpu_seconds_total" [regime] "Allocated CPU seconds that the batch jobs left unused while they waited for storage, by the regime of the node. The part of a saturation's wait that unloaded storage would also cause counts as healthy.";
    BATCH_JOB_LOST_CPU_SECONDS: COUNTER "batch_job_lost_cpu_seconds_total" [scheduler, jobid, regime] "The batch job's part of ioregime_batch_lost_cpu_seconds_total. A regime other than healthy has a series once it is above zero.";
    BATCH_JOB_WAIT_SECONDS: COUNTER "batch_job_wait_seconds_total" [scheduler, jobid] "Time that the tasks of the batch job have waited for storage, summed over the tasks.";
    BATCH_JOB_BYTES: COUNTER "batch_job_bytes_total" [scheduler, jobid, op] "Bytes that the batch job read from or wrote to this node's physical disks. Requires the cgroup I/O controller.";
    BATCH_JOB_OPERATIONS: COUNTER "batch_job_operations_total" [scheduler, jobid, op] "Requests of the batch job to this node's physical disks, before merging. Requires the cgroup I/O controller.";
    BATCH_JOB_CPU_SECONDS: COUNTER "batch_job_cpu_seconds_total" [scheduler, jobid] "CPU seconds used by the batch job. At most 256 jobs have series. The jobid of an HTCondor job is its slot name.";
    BATCH_JOB_ALLOCATED_CPUS: GAUGE "batch_job_allocated_cpus" [scheduler, jobid] "Number of CPUs allocated to the batch job.";
    BATCH_JOB_CPU_EFFICIENCY: GAUGE "batch_job_cpu_efficiency_ratio" [scheduler, jobid] "Fraction of its allocated CPUs that the batch job used in the last 5 seconds. Only the jobs.top jobs with the most unused CPUs have this series and the next.";
    BATCH_JOB_IO_WAIT: GAUGE "batch_job_io_wait_ratio" [scheduler, jobid] "Fraction of the last 5 seconds in which the batch job had a task waiting for I/O.";
}

/// Adds the series of the sources `lustre_jobs` and `batch`.
pub fn collect_series(collector: &mut SeriesCollector, snapshot: &Snapshot, settings: &OutputSettings) {
    if let Some(report) = snapshot.get_job_report() {
        add_lustre_job_series(collector, report);
    }
    if let Some(batch) = snapshot.sample.batch.get() {
        add_batch_job_series(collector, batch, &snapshot.assessment.job_accounts, settings.top_job_count);
    }
}

fn add_lustre_job_series(collector: &mut SeriesCollector, report: &JobReport) {
    for (target_name, &entry_count) in &report.entry_counts {
        let (fs_name, target_label) = split_target_name(target_name);
        collector.add_series(LUSTRE_JOB_ENTRIES, [fs_name, target_label], entry_count);
    }
    for (fs_name, file_system) in &report.file_systems {
        collector.add_series(LUSTRE_ACTIVE_JOBS, [fs_name], file_system.active_job_count);
        for (job_id, counts) in &file_system.jobs {
            for (operation, bytes) in counts.bytes.into_labelled() {
                collector.add_series(LUSTRE_JOB_BYTES, [fs_name, job_id, operation], bytes);
            }
            for (operation, &count) in &counts.operations {
                collector.add_series(LUSTRE_JOB_OPERATIONS, [fs_name, job_id, operation], count);
            }
        }
    }
}

fn add_batch_job_series(
    collector: &mut SeriesCollector,
    batch: &BatchJobSource,
    accounts: &JobAccounts,
    top_job_count: usize,
) {
    collector.add_series(BATCH_JOBS, [], batch.jobs.len());
    collector.add_series(BATCH_CPU_SECONDS, [], batch.totals.used_cpu_seconds);
    collector.add_series(BATCH_ALLOCATED_CPU_SECONDS, [], batch.totals.allocated_cpu_seconds);
    collector.add_series(BATCH_IO_WAIT_SECONDS, [], batch.totals.io_wait_seconds);
    for &regime in Regime::VARIANTS {
        let seconds = round_to_milliseconds(accounts.lost_cpu_seconds[regime as usize]);
        collector.add_series(BATCH_LOST_CPU_SECONDS, [regime.into()], seconds);
    }
    let max_job_count = if top_job_count == 0 { 0 } else { MAX_ACCOUNTED_JOB_COUNT.max(top_job_count) };
    for (rank, (key, job)) in batch.list_jobs_by_unused_cpus().into_iter().take(max_job_count).enumerate() {
        let labels = [key.get_scheduler_name(), &job.id];
        collector.add_series(BATCH_JOB_CPU_SECONDS, labels, job.cpu_microseconds.total() as f64 / 1e6);
        collector.add_series(BATCH_JOB_ALLOCATED_CPUS, labels, job.allocated_cpus);
        if rank < top_job_count {
            collector.add_series(BATCH_JOB_CPU_EFFICIENCY, labels, job.get_cpu_efficiency());
            collector.add_series(BATCH_JOB_IO_WAIT, labels, job.io_wait_ratio);
        }
        if let Some(account) = accounts.jobs.get(key) {
            add_account_series(collector, labels, account);
        }
    }
}

fn add_account_series(collector: &mut SeriesCollector, [scheduler, job_id]: [&str; 2], account: &JobAccount) {
    collector.add_series(BATCH_JOB_WAIT_SECONDS, [scheduler, job_id], round_to_milliseconds(account.wait_seconds));
    for &regime in Regime::VARIANTS {
        let seconds = round_to_milliseconds(account.lost_cpu_seconds[regime as usize]);
        if seconds > 0.0 || regime == Regime::Healthy {
            collector.add_series(BATCH_JOB_LOST_CPU_SECONDS, [scheduler, job_id, regime.into()], seconds);
        }
    }
    let Some(requests) = account.disk_requests else { return };
    for (family, counts) in [(BATCH_JOB_BYTES, requests.bytes), (BATCH_JOB_OPERATIONS, requests.operations)] {
        for (operation, count) in counts.into_labelled() {
            collector.add_series(family, [scheduler, job_id, operation], count);
        }
    }
}
