//! Lists jobs for the status document: those that load a Lustre server, and the batch jobs of a compute node.

use serde::{Deserialize, Serialize};

use crate::monitor::Snapshot;
use crate::source::lustre::{JobRates, JobReport, OTHER_JOBS_ID};
use crate::sys::subprocess::is_canary_job_id;
use crate::util::format::{format_byte_rate, format_count, format_duration, format_number, format_percent};

const MAX_LISTED_JOB_COUNT: usize = 10;
/// The minimum `io_wait_ratio` that is displayed. The kernel does not account most Lustre waits as I/O pressure, so
/// "0%" would be misleading.
const MIN_DISPLAYED_IO_WAIT_RATIO: f64 = 0.01;
/// The minimum `lost_cpus` that is displayed.
const MIN_DISPLAYED_LOST_CPUS: f64 = 0.05;

/// A ranked list of jobs. The serialized form is a public interface.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobList {
    /// A one-line summary of all jobs, or `None` if the node has no jobs of this kind.
    pub summary: Option<String>,
    /// The first `MAX_LISTED_JOB_COUNT` jobs, in descending order of Lustre load or of unused CPUs.
    pub top: Vec<JobSummary>,
}

/// One entry of a `JobList`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobSummary {
    /// The `job_id` from Lustre's `job_stats`, or the job id of the batch system.
    pub id: String,
    /// The throughput of a Lustre job in bytes per second. `None` for a batch job.
    pub bytes_per_second: Option<f64>,
    /// The requests per second of a Lustre job. `None` for a batch job.
    pub operations_per_second: Option<f64>,
    /// The ratio of used to allocated CPU time of a batch job.
    pub cpu_efficiency: Option<f64>,
    /// The fraction of time in which some task of a batch job waits for I/O.
    pub io_wait_ratio: Option<f64>,
    /// The mean number of allocated CPUs that a batch job leaves unused because it waits for storage.
    #[serde(default)]
    pub lost_cpus: Option<f64>,
    /// A one-line summary of the job's rates or CPU usage for display.
    pub summary: String,
}

/// The load of one job on one Lustre file system.
struct LustreJobLoad<'a> {
    file_system: &'a str,
    id: &'a str,
    rates: JobRates,
}

impl JobList {
    /// Lists the jobs with the largest fraction of this server's bytes or requests, except the canaries.
    pub fn from_lustre_job_stats(snapshot: &Snapshot) -> Self {
        let Some(report) = snapshot.get_job_report().filter(|report| !report.entry_counts.is_empty()) else {
            return Self::default();
        };
        let active_count: Option<usize> = report.file_systems.values().map(|jobs| jobs.active_job_count).sum();
        let (Some(seconds), Some(active_count)) = (report.interval_seconds, active_count) else {
            let summary = "job_stats has been read once, and rates require two reads";
            return Self { summary: Some(summary.into()), top: Vec::new() };
        };
        let summary = if report.entry_counts.values().all(|&entry_count| entry_count == 0) {
            "job_stats is empty; Lustre counts by job only if jobid_var is set on the clients".into()
        } else {
            format!(
                "{} active in the last {}",
                format_count(active_count as u64, "job"),
                format_duration(seconds.round())
            )
        };
        Self { summary: Some(summary), top: rank_lustre_jobs(report) }
    }

    /// Lists up to `MAX_LISTED_JOB_COUNT` batch jobs in descending order of unused CPUs.
    pub fn from_batch_jobs(snapshot: &Snapshot) -> Self {
        let Some(batch) = snapshot.sample.batch.get().filter(|batch| !batch.jobs.is_empty()) else {
            return Self::default();
        };
        let mut top = Vec::new();
        for (key, job) in batch.list_jobs_by_unused_cpus().into_iter().take(MAX_LISTED_JOB_COUNT) {
            let mut summary = match (job.used_cpus.map(format_number), job.allocated_cpus) {
                (Some(used), Some(allocated)) => format!("uses {used} of {} CPUs", format_number(allocated)),
                (Some(used), None) => format!("uses {used} CPUs"),
                (None, _) => "has no CPU usage measurement yet".into(),
            };
            if let Some(ratio) = job.io_wait_ratio.filter(|&ratio| ratio >= MIN_DISPLAYED_IO_WAIT_RATIO) {
                summary += &format!(", and waits for I/O {} of the time", format_percent(ratio));
            }
            let lost_cpus = snapshot.assessment.job_accounts.jobs.get(key).and_then(|account| account.lost_cpus);
            if let Some(count) = lost_cpus.filter(|&count| count >= MIN_DISPLAYED_LOST_CPUS) {
                summary += &format!("; storage costs it {} CPUs", format_number(count));
            }
            top.push(JobSummary {
                id: job.id.to_string(),
                lost_cpus,
                cpu_efficiency: job.get_cpu_efficiency(),
                io_wait_ratio: job.io_wait_ratio,
                summary,
                ..JobSummary::default()
            });
        }
        let mut summary = format_count(batch.jobs.len() as u64, "job");
        if let Some(ratio) = batch.get_cpu_efficiency() {
            summary += &format!(" at {} CPU efficiency", format_percent(ratio));
        }
        Self { summary: Some(summary), top }
    }
}

fn rank_lustre_jobs(report: &JobReport) -> Vec<JobSummary> {
    let mut loads = Vec::new();
    for (file_system, jobs) in &report.file_systems {
        loads.extend(jobs.jobs.iter().map(|(id, counts)| LustreJobLoad { file_system, id, rates: counts.get_rates() }));
    }
    let total_bytes = loads.iter().map(|load| load.rates.bytes_per_second).sum::<f64>().max(f64::MIN_POSITIVE);
    let total_operations =
        loads.iter().map(|load| load.rates.operations_per_second).sum::<f64>().max(f64::MIN_POSITIVE);
    let get_byte_ratio = |load: &LustreJobLoad| load.rates.bytes_per_second / total_bytes;
    let get_operation_ratio = |load: &LustreJobLoad| load.rates.operations_per_second / total_operations;
    let get_larger_ratio = |load: &LustreJobLoad| get_byte_ratio(load).max(get_operation_ratio(load));

    loads.retain(|load| load.id != OTHER_JOBS_ID && !is_canary_job_id(load.id) && get_larger_ratio(load) > 0.0);
    loads.sort_by(|first, second| get_larger_ratio(second).total_cmp(&get_larger_ratio(first)));
    let summarize_job = |load: &LustreJobLoad| JobSummary {
        id: load.id.into(),
        bytes_per_second: Some(load.rates.bytes_per_second),
        operations_per_second: Some(load.rates.operations_per_second),
        summary: format!(
            "{} ({}) and {} requests/s ({}) on {}",
            format_byte_rate(load.rates.bytes_per_second),
            format_percent(get_byte_ratio(load)),
            format_number(load.rates.operations_per_second),
            format_percent(get_operation_ratio(load)),
            load.file_system
        ),
        ..JobSummary::default()
    };
    loads.iter().take(MAX_LISTED_JOB_COUNT).map(summarize_job).collect()
}
