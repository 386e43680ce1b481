//! `ioregime sweep`: measures the CPU efficiency of a model job at increasing job counts.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};

use super::arguments;
use super::experiment::{print_report, run_experiment};
use crate::config::Config;
use crate::experiment::sweep::{InputMode, SeriesSetting, SweepOptions, SweepReport};
use crate::experiment::worker::ExperimentTask;
use crate::output::experiment_report::build_sweep_document;
use crate::util::format::format_bytes;
use crate::workload::AnalysisJob;

/// The limit on the total size of the read buffers of all jobs.
const MAX_TOTAL_BUFFER_BYTES: u64 = 4 << 30;
const DEFAULT_BUFFER_BYTES: [u64; 3] = [4 << 10, 64 << 10, 128 << 10];

/// Runs the `sweep` experiment that `arguments` specifies, and prints the `SweepReport`.
pub async fn run_sweep(arguments: arguments::SweepArguments, config: &Config, root_directory: &Path) -> Result<()> {
    let scratch_candidates = match &arguments.scratch {
        Some(path) => vec![std::path::absolute(path)?],
        None => vec![std::path::absolute(std::env::temp_dir())?, "/var/tmp".into()],
    };
    let options = SweepOptions {
        series: list_series_settings(&arguments.mode, arguments.buffer.as_deref()),
        job_counts: arguments
            .jobs
            .map(|job_counts| collect_sorted_unique_values(job_counts.into_iter().map(usize::from))),
        job: AnalysisJob {
            record_bytes: arguments.record,
            read_ratio: arguments.read_fraction,
            compute_seconds: arguments.compute.as_secs_f64(),
            is_in_order: arguments.in_order,
        },
        file_bytes: arguments.file_size,
        point_duration: arguments.seconds,
        scratch_candidates,
    };
    let max_buffer_bytes = options.series.iter().map(|setting| setting.buffer_bytes).max().unwrap_or(0);
    let total_buffer_bytes = options.get_max_job_count() as u64 * max_buffer_bytes;
    ensure!(
        total_buffer_bytes <= MAX_TOTAL_BUFFER_BYTES,
        "the total buffer size (--jobs multiplied by --buffer) is {}, which exceeds the limit of {}",
        format_bytes(total_buffer_bytes as f64),
        format_bytes(MAX_TOTAL_BUFFER_BYTES as f64)
    );
    let create_task = |setup| ExperimentTask::Sweep(setup, options);
    let report: SweepReport = run_experiment(&arguments.experiment, config, root_directory, create_task).await?;
    print_report(&arguments.experiment, &report, &build_sweep_document(&report), "").await
}

fn list_series_settings(modes: &[InputMode], buffer_sizes: Option<&[u64]>) -> Vec<SeriesSetting> {
    let mut settings = Vec::new();
    for mode in [InputMode::Direct, InputMode::Staged].into_iter().filter(|mode| modes.contains(mode)) {
        // A staged copy is read from the page cache, where `buffer_bytes` does not affect the throughput.
        let default_sizes = if mode == InputMode::Staged { &DEFAULT_BUFFER_BYTES[..1] } else { &DEFAULT_BUFFER_BYTES };
        let sizes = collect_sorted_unique_values(buffer_sizes.unwrap_or(default_sizes));
        settings.extend(sizes.into_iter().map(|&buffer_bytes| SeriesSetting { mode, buffer_bytes }));
    }
    settings
}

fn collect_sorted_unique_values<T: Ord>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    BTreeSet::from_iter(values).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_settings_in_staged_mode_use_first_default_or_all_specified_sizes() {
        let list_sizes = |modes, buffer_sizes| -> Vec<_> {
            list_series_settings(modes, buffer_sizes).iter().map(|setting| setting.buffer_bytes >> 10).collect()
        };
        assert_eq!(list_sizes(&[InputMode::Staged, InputMode::Direct], None), [4, 64, 128, 4]);
        assert_eq!(list_sizes(&[InputMode::Staged], Some(&[8192, 1024, 8192])), [1, 8]);
    }
}
