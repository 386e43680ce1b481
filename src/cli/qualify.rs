//! `ioregime qualify`: compares the measured streaming throughput per core with the floor.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::experiment::{print_report, run_experiment};
use super::{CommandOutcome, arguments, print_notice};
use crate::config::Config;
use crate::experiment::qualify::{QualifyOptions, QualifyReport};
use crate::experiment::worker::ExperimentTask;
use crate::output::experiment_report::{build_qualify_document, format_iotest_lines};

const NO_FLOOR_MESSAGE: &str =
    "floor_per_core is 0, so the run has no verdict; set --floor RATE, such as --floor 100MiB";

/// Runs the `qualify` experiment and prints the `QualifyReport`. Returns an error if the report has no verdict.
pub async fn run_qualify(
    arguments: arguments::QualifyArguments,
    config: &Config,
    root_directory: &Path,
) -> Result<CommandOutcome> {
    let options = QualifyOptions {
        stream_count: arguments.streams.map(usize::from),
        file_bytes: arguments.size,
        is_full: arguments.full,
        node_count: arguments.nodes.into(),
        expected_hostnames: arguments.nodelist.map(|names| names.0).unwrap_or_default(),
        floor_per_core: arguments.floor.unwrap_or(config.floor_per_core),
    };
    let node_count = options.node_count;
    if options.floor_per_core == 0.0 && node_count == 1 {
        print_notice(NO_FLOOR_MESSAGE);
    }
    let create_task = |setup| ExperimentTask::Qualify(setup, options);
    let report: QualifyReport = run_experiment(&arguments.experiment, config, root_directory, create_task).await?;
    if !is_secondary_srun_task(node_count) {
        let trailer = if arguments.full { format_iotest_lines(&report) } else { String::new() };
        let print_result =
            print_report(&arguments.experiment, &report, &build_qualify_document(&report), &trailer).await;
        // The exit status must report the test result even if the reader of stdout has exited.
        if let Err(error) = print_result
            && !super::stdout::is_closed_by_reader(&error)
        {
            return Err(error);
        }
    }
    if report.has_failed() {
        return Ok(CommandOutcome::CheckFailed);
    }
    if report.floor_per_core_bytes_per_second == 0.0 {
        bail!(NO_FLOOR_MESSAGE);
    }
    ensure!(
        report.has_passed,
        "read throughput could not be measured in {}, so the run has no verdict",
        report.storage.directory
    );
    Ok(CommandOutcome::Success)
}

/// Returns whether `srun` started this process as a task other than task 0. `srun` merges the output of all tasks, so
/// only task 0 prints the report.
fn is_secondary_srun_task(node_count: usize) -> bool {
    let is_srun = std::env::var("SLURM_STEP_NUM_TASKS").is_ok_and(|task_count| task_count == node_count.to_string());
    is_srun && std::env::var("SLURM_PROCID").is_ok_and(|task_id| task_id != "0")
}
