//! Measures the efficiency of modelled analysis jobs against the job count, the buffer size and the read mode.
//!
//! A sweep writes a `data_set`, runs the `measurement` of each point that the options or the `search` select, and
//! yields a `report` with a `conclusion`.

mod conclusion;
mod data_set;
mod measurement;
mod options;
mod report;
mod search;

pub use conclusion::{KneeSummary, SweepConclusion};
pub use options::{InputMode, SeriesSetting, SweepOptions};
pub use report::{SweepPoint, SweepReport, split_into_series};

use super::StorageInfo;
use super::error::Result;
use super::runner::ExperimentRunner;
use data_set::DataSet;
use measurement::SweepPointRunner;

/// Writes the `DataSet`, measures every `SweepPoint` that `options` selects, and returns the `SweepReport`.
pub(super) fn run_sweep(runner: &mut ExperimentRunner, options: &SweepOptions) -> Result<SweepReport> {
    runner.remove_stale_directories()?;
    let storage_info = StorageInfo::from_runner(runner);
    let file_bytes = data_set::choose_file_bytes(runner, options)?;
    runner.set_total_stage_weight(options.estimate_sweep_duration(file_bytes).as_secs_f64());

    let scratch_directory = match runner.scratch() {
        Some(scratch) => Some(runner.create_directory(scratch.path().into(), "staged")?),
        None => None,
    };
    let mut data_set = DataSet::write_files(runner, options, file_bytes)?;
    let points = SweepPointRunner { runner, options, data_set: &data_set, scratch_directory }.measure_points()?;
    // Probe again, because the reads may have populated a server cache that caches only reads.
    data_set.probe_server_cache(runner)?;
    data_set.check_cached_ratio(runner)?;
    Ok(SweepReport {
        conclusion: SweepConclusion::from_points(&points),
        points,
        job: options.job,
        file_bytes,
        data_set_bytes: data_set.get_total_bytes(),
        cached_ratio: data_set.cached_ratio(),
        storage: storage_info,
        notes: report::list_cache_and_scratch_notes(runner, &data_set),
    })
}
