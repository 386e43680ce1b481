//! Defines `JobReport`, the result of one poll of the `job_stats` files. Its size is independent of the job count.
//!
//! Recordings store these types, so their JSON keys and array positions must not change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::util::ReadWrite;

/// The job id of the series that sums all jobs except the top jobs.
pub const OTHER_JOBS_ID: &str = "(other)";
/// The maximum length of `LoadDistribution::top_jobs`.
const MAX_TOP_JOB_COUNT: usize = 4;

/// The per-job load on the targets of one server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobReport {
    /// The time since the previous `job_stats` poll in seconds, or `None` for the first poll.
    #[serde(rename = "seconds")]
    pub interval_seconds: Option<f64>,
    /// The number of entries in `job_stats`, by target name.
    #[serde(rename = "entries")]
    pub entry_counts: BTreeMap<String, usize>,
    /// The per-job load during the poll interval, by target name.
    pub targets: BTreeMap<String, TargetJobLoads>,
    /// The per-job totals and loads, by file system name.
    pub file_systems: BTreeMap<String, FileSystemJobs>,
    /// The load by client. `None` unless the server was saturated at this poll and at the previous one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clients: Option<ClientReport>,
}

/// The per-client load on the targets of one server. In each `LoadDistribution`, a client's NID takes the place of a job id.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientReport {
    /// The time between the two polls, in seconds.
    pub interval_seconds: f64,
    /// The load by target name.
    pub targets: BTreeMap<String, TargetJobLoads>,
    /// The load by file system name.
    pub file_systems: BTreeMap<String, FileSystemJobLoads>,
}

/// The jobs of one file system, summed over the targets of this server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileSystemJobs {
    /// The totals and rates of the top jobs and of the `OTHER_JOBS_ID` series, by job id.
    pub jobs: BTreeMap<String, JobIoStats>,
    /// The number of jobs that sent a request during the interval, or `None` in the first poll or if
    /// `has_unknown_increase` was set.
    #[serde(rename = "active")]
    pub active_job_count: Option<usize>,
    /// The distribution of bytes and requests over the jobs during the poll interval.
    #[serde(rename = "shares")]
    pub loads: FileSystemJobLoads,
}

/// Selects the byte count, the OST request count or the MDT request count as the load metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadMetric {
    /// The number of bytes read and written.
    Bytes,
    /// The number of requests to OSTs.
    OstOperations,
    /// The number of requests to MDTs.
    MdtOperations,
}

/// The per-job load on one target, serialized as the JSON array `[bytes, operations]`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "[LoadDistribution; 2]", into = "[LoadDistribution; 2]")]
pub struct TargetJobLoads {
    /// The per-job distribution of the bytes read and written during the poll interval.
    pub bytes: LoadDistribution,
    /// The per-job distribution of the request count during the poll interval.
    pub operations: LoadDistribution,
}

/// The per-job load on one file system, serialized as the JSON array `[bytes, ost_operations, mdt_operations]`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "[LoadDistribution; 3]", into = "[LoadDistribution; 3]")]
pub struct FileSystemJobLoads {
    /// The per-job distribution of the bytes read and written during the poll interval.
    pub bytes: LoadDistribution,
    /// The per-job distribution of the OST request count during the poll interval.
    pub ost_operations: LoadDistribution,
    /// The per-job distribution of the MDT request count during the poll interval.
    pub mdt_operations: LoadDistribution,
}

/// The byte and request totals and rates of one job, or their sum over all jobs that are not reported individually.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobIoStats {
    /// The total bytes read and written.
    pub bytes: ReadWrite<u64>,
    /// The total number of requests, by operation.
    pub operations: BTreeMap<String, u64>,
    /// The mean byte rate and request rate during the poll interval.
    #[serde(rename = "recent")]
    pub(super) rates: JobRates,
}

/// The mean rates of a job between two polls. Stored as `[bytes_per_second, operations_per_second]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f64; 2]", into = "[f64; 2]")]
pub struct JobRates {
    /// The bytes read and written per second.
    pub bytes_per_second: f64,
    /// The mean request rate, in requests per second.
    pub operations_per_second: f64,
}

/// The distribution of bytes or requests over the jobs that were active during one interval.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadDistribution {
    /// The number of jobs with a nonzero byte or request count.
    #[serde(rename = "jobs")]
    pub job_count: usize,
    /// The byte or request count, summed over all jobs.
    pub total: u64,
    /// At most `MAX_TOP_JOB_COUNT` jobs, sorted by descending `amount` and then by `id`.
    #[serde(rename = "leaders")]
    top_jobs: Vec<TopJobLoad>,
}

/// The bytes or requests of one job during one interval. Stored as `[id, amount]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "(String, u64)", into = "(String, u64)")]
struct TopJobLoad {
    id: String,
    amount: u64,
}

impl TargetJobLoads {
    /// Returns the `LoadDistribution` that `metric` selects. Both operation metrics select the target's requests,
    /// regardless of the target's type.
    pub fn get_load_distribution(&self, metric: LoadMetric) -> &LoadDistribution {
        match metric {
            LoadMetric::Bytes => &self.bytes,
            LoadMetric::OstOperations | LoadMetric::MdtOperations => &self.operations,
        }
    }
}

impl FileSystemJobLoads {
    /// Returns the `LoadDistribution` that `metric` selects.
    pub fn get_load_distribution(&self, metric: LoadMetric) -> &LoadDistribution {
        match metric {
            LoadMetric::Bytes => &self.bytes,
            LoadMetric::OstOperations => &self.ost_operations,
            LoadMetric::MdtOperations => &self.mdt_operations,
        }
    }
}

impl JobIoStats {
    /// Returns the mean byte rate and request rate during the poll interval.
    pub fn get_rates(&self) -> JobRates {
        self.rates
    }
}

impl LoadDistribution {
    /// Iterates over the `id` and `amount` of each entry of `top_jobs`, in descending order of `amount`.
    pub fn iter_top_jobs(&self) -> impl Iterator<Item = (&str, u64)> {
        self.top_jobs.iter().map(|job| (job.id.as_str(), job.amount))
    }

    /// Adds the job `id` with load `amount` to `job_count`, `total` and `top_jobs`, unless `amount` is 0.
    pub(super) fn add_job(&mut self, id: &str, amount: u64) {
        if amount == 0 {
            return;
        }
        self.job_count += 1;
        self.total = self.total.saturating_add(amount);
        let rank =
            self.top_jobs.partition_point(|job| job.amount > amount || (job.amount == amount && job.id.as_str() < id));
        if rank < MAX_TOP_JOB_COUNT {
            self.top_jobs.insert(rank, TopJobLoad { id: id.into(), amount });
            self.top_jobs.truncate(MAX_TOP_JOB_COUNT);
        }
    }
}

impl From<[LoadDistribution; 2]> for TargetJobLoads {
    fn from([bytes, operations]: [LoadDistribution; 2]) -> Self {
        Self { bytes, operations }
    }
}

impl From<TargetJobLoads> for [LoadDistribution; 2] {
    fn from(loads: TargetJobLoads) -> Self {
        [loads.bytes, loads.operations]
    }
}

impl From<[LoadDistribution; 3]> for FileSystemJobLoads {
    fn from([bytes, ost_operations, mdt_operations]: [LoadDistribution; 3]) -> Self {
        Self { bytes, ost_operations, mdt_operations }
    }
}

impl From<FileSystemJobLoads> for [LoadDistribution; 3] {
    fn from(loads: FileSystemJobLoads) -> Self {
        [loads.bytes, loads.ost_operations, loads.mdt_operations]
    }
}

impl From<[f64; 2]> for JobRates {
    fn from([bytes_per_second, operations_per_second]: [f64; 2]) -> Self {
        Self { bytes_per_second, operations_per_second }
    }
}

impl From<JobRates> for [f64; 2] {
    fn from(rates: JobRates) -> Self {
        [rates.bytes_per_second, rates.operations_per_second]
    }
}

impl From<(String, u64)> for TopJobLoad {
    fn from((id, amount): (String, u64)) -> Self {
        Self { id, amount }
    }
}

impl From<TopJobLoad> for (String, u64) {
    fn from(job: TopJobLoad) -> Self {
        (job.id, job.amount)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED_REPORT: &str = concat!(
        r#"{"seconds":30.0,"entries":{"fs-OST0000":9},"targets":{"fs-OST0000":["#,
        r#"{"jobs":1,"total":11,"leaders":[["a",11]]},{"jobs":0,"total":12,"leaders":[]}]},"#,
        r#""file_systems":{"fs":{"jobs":{"a":{"bytes":[1,2],"operations":{"open":5},"recent":[3.0,4.0]}},"#,
        r#""active":6,"shares":[{"jobs":0,"total":21,"leaders":[]},{"jobs":0,"total":22,"leaders":[]},"#,
        r#"{"jobs":0,"total":23,"leaders":[]}]}}}"#,
    );

    #[test]
    fn stored_report_round_trips_unchanged() {
        let report: JobReport = serde_json::from_str(STORED_REPORT).unwrap();
        assert_eq!(serde_json::to_string(&report).unwrap(), STORED_REPORT);
    }

    #[test]
    fn stored_array_positions_map_to_named_fields() {
        let report: JobReport = serde_json::from_str(STORED_REPORT).unwrap();
        let metrics = [LoadMetric::Bytes, LoadMetric::OstOperations, LoadMetric::MdtOperations];
        assert_eq!(
            metrics.map(|metric| report.targets["fs-OST0000"].get_load_distribution(metric).total),
            [11, 12, 12]
        );
        assert_eq!(Vec::from_iter(report.targets["fs-OST0000"].bytes.iter_top_jobs()), [("a", 11)]);

        let file_system = &report.file_systems["fs"];
        assert_eq!(metrics.map(|metric| file_system.loads.get_load_distribution(metric).total), [21, 22, 23]);
        assert_eq!(file_system.jobs["a"].bytes, ReadWrite { read: 1, write: 2 });
        assert_eq!(file_system.jobs["a"].get_rates(), JobRates { bytes_per_second: 3.0, operations_per_second: 4.0 });
    }

    #[test]
    fn distribution_keeps_four_largest_jobs_and_breaks_ties_by_id() {
        let mut distribution = LoadDistribution::default();
        for (id, amount) in [("small", 1), ("b", 5), ("idle", 0), ("large", 9), ("a", 5), ("c", 5)] {
            distribution.add_job(id, amount);
        }
        assert_eq!(Vec::from_iter(distribution.iter_top_jobs()), [("large", 9), ("a", 5), ("b", 5), ("c", 5)]);
        assert_eq!(distribution.job_count, 5);
        assert_eq!(distribution.total, 25);
    }
}
