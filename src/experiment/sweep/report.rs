//! The report of a sweep: its points, and notes about caches and the scratch directory.

use serde::{Deserialize, Serialize};

use super::conclusion::SweepConclusion;
use super::data_set::DataSet;
use super::options::InputMode;
use crate::experiment::runner::ExperimentRunner;
use crate::experiment::storage::TestStorage;
use crate::experiment::{RegimeLabel, StorageInfo};
use crate::util::format::{format_bytes, format_percent};
use crate::workload::AnalysisJob;

/// The result of `ioregime sweep`, which `--json` prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepReport {
    /// The points, sorted by mode, then by buffer size, then by job count.
    pub points: Vec<SweepPoint>,
    /// The job count at the efficiency knee, and the effects of buffer size and staging, derived from `points`.
    pub conclusion: SweepConclusion,
    /// The record size, read ratio, compute time and access order of each simulated job.
    pub job: AnalysisJob,
    /// The size of each input file in bytes.
    pub file_bytes: u64,
    /// The total size of the input files in bytes.
    pub data_set_bytes: u64,
    /// The fraction of reads that had server cache latency after the last point. `None` on local storage.
    pub cached_ratio: Option<f64>,
    /// The directory under test and the properties of its file system.
    pub storage: StorageInfo,
    /// Sentences that state the limitations of the measurement, such as cache effects.
    pub notes: Vec<String>,
}

/// The measurement with one mode, buffer size and job count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepPoint {
    /// The input source of the jobs: the storage under test (`Direct`) or a scratch copy (`Staged`).
    pub mode: InputMode,
    /// The number of concurrent jobs.
    #[serde(rename = "jobs")]
    pub job_count: usize,
    /// The size of each read request in bytes (`--buffer`).
    pub buffer_bytes: u64,
    /// Compute time divided by wall time, from 0 to 1.
    pub efficiency: f64,
    /// The number of events per second, summed over all jobs. One event processes one record.
    pub events_per_second: f64,
    /// The read throughput of all jobs from the storage under test, in bytes per second.
    pub bytes_per_second: f64,
    /// The regime of the storage under test while this `SweepPoint` was measured.
    #[serde(flatten)]
    pub label: RegimeLabel,
}

/// Splits `points` into series, which are runs of points that differ only in their job count.
pub fn split_into_series(points: &[SweepPoint]) -> impl Iterator<Item = &[SweepPoint]> {
    points.chunk_by(|left, right| left.mode == right.mode && left.buffer_bytes == right.buffer_bytes)
}

/// Returns a note about the caching of `data_set`, and one about the scratch directory if `runner` has one.
pub(super) fn list_cache_and_scratch_notes(runner: &ExperimentRunner, data_set: &DataSet) -> Vec<String> {
    let mut notes = vec![describe_caching(data_set)];
    if let Some(scratch) = runner.scratch() {
        notes.push(describe_scratch_directory(scratch, runner.storage()));
    }
    notes
}

fn describe_caching(data_set: &DataSet) -> String {
    let total_size = format_bytes(data_set.get_total_bytes() as f64);
    match data_set.cached_ratio().map(format_percent) {
        Some(percentage) => {
            format!("The input files total {total_size}, and {percentage} of the reads had server cache latency.")
        }
        None => format!(
            "The input files total {total_size}. A controller cache of at least that size inflates the throughput; \
             increase --file-size until the total exceeds the cache size."
        ),
    }
}

fn describe_scratch_directory(scratch: &TestStorage, storage: &TestStorage) -> String {
    let path = scratch.path().display();
    if scratch.mount().device == storage.mount().device || scratch.backing().is_remote() {
        format!("The scratch directory {path} is remote or on the storage under test; set --scratch to a local disk.")
    } else {
        let fs_type = &scratch.mount().fs_type;
        format!("Staged files were synced to {path} ({fs_type}), and read from the page cache if they fit in memory.")
    }
}
