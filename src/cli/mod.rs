//! The command-line interface: parses the arguments, and dispatches to the module of the selected subcommand.
//!
//! Results are written to standard output. Logs, notices and progress are written to standard error.

mod arguments;
mod audit;
mod check;
mod experiment;
mod health_check;
mod incidents;
mod job;
mod logging;
mod metrics;
mod output_file;
mod processes;
mod prometheus_arguments;
mod qualify;
mod record;
mod replay;
mod rules;
mod sample_stream;
mod startup;
mod status;
mod status_provider;
mod stdout;
mod sweep;
mod top;
mod values;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::daemon;
use arguments::Subcommand;
use logging::print_notice;
use startup::CommandContext;

pub use arguments::Arguments;

/// The exit status of a command that could not run.
const ERROR_EXIT_STATUS: u8 = 2;

/// The result of a command that completed without an error. The discriminant is the exit status.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CommandOutcome {
    /// The command succeeded (exit status 0).
    Success = 0,
    /// A check of `status`, `check`, `audit` or `qualify` failed (exit status 1).
    CheckFailed = 1,
}

/// Runs the program with the arguments of this process, and returns its exit status.
pub fn main() -> ExitCode {
    if let Some(exit_code) = run_worker_process() {
        return exit_code;
    }
    match run_command_with_logging(Arguments::parse()) {
        Ok(outcome) => ExitCode::from(outcome as u8),
        Err(error) if stdout::is_closed_by_reader(&error) => ExitCode::SUCCESS,
        Err(error) => {
            logging::print_fatal_error(&format!("{error:#}"));
            ExitCode::from(ERROR_EXIT_STATUS)
        }
    }
}

/// Runs this process as a worker if the first argument is one of the internal worker commands.
fn run_worker_process() -> Option<ExitCode> {
    use crate::canary::worker as canary_worker;
    use crate::experiment::worker as experiment_worker;
    use crate::incident::worker as incident_worker;
    use crate::sys::file_reader::worker as file_reader_worker;

    let to_exit_code = |is_ok| if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    match std::env::args_os().nth(1)?.to_str()? {
        canary_worker::WORKER_SUBCOMMAND => Some(to_exit_code(canary_worker::main().is_ok())),
        experiment_worker::WORKER_ARGUMENT => Some(to_exit_code(experiment_worker::run_worker().is_ok())),
        incident_worker::WORKER_SUBCOMMAND => Some(to_exit_code(incident_worker::run_worker().is_ok())),
        file_reader_worker::WORKER_SUBCOMMAND => Some(file_reader_worker::run_file_worker()),
        _ => None,
    }
}

/// Starts the logger and the tokio runtime, runs the command, and flushes the log.
fn run_command_with_logging(arguments: Arguments) -> Result<CommandOutcome> {
    let _flush_guard = logging::start_logger(arguments.log_level, arguments.log_format)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(dispatch_command(arguments));
    // Dropping `runtime` would wait for `spawn_blocking` tasks, which can block indefinitely in I/O.
    runtime.shutdown_background();
    result
}

async fn dispatch_command(arguments: Arguments) -> Result<CommandOutcome> {
    let CommandContext { origin, config, config_reader, root_directory, has_root_without_listen } =
        CommandContext::from_arguments(&arguments)?;
    let root_directory = root_directory.as_path();
    match arguments.command.unwrap_or(Subcommand::Run) {
        Subcommand::Run => daemon::run_daemon(origin, config, config_reader, root_directory).await?,
        Subcommand::Metrics => metrics::run_metrics(&config, root_directory).await?,
        Subcommand::Status(options) => {
            // The daemon does not read the directory in `--root`, so only an explicit `--listen` selects the daemon.
            return status::run_status(options, &config, root_directory, !has_root_without_listen).await;
        }
        Subcommand::Incidents(options) => {
            let selects_directory = has_root_without_listen || (origin.state_dir.is_some() && origin.listen.is_none());
            incidents::run_incidents(options, &config, !selects_directory).await?;
        }
        Subcommand::Top(options) => top::run_top(options).await?,
        Subcommand::Job(options) => job::run_job(options).await?,
        Subcommand::Rules(options) => rules::run_rules(options).await?,
        Subcommand::Check => return check::run_check(&origin, &config, root_directory).await,
        Subcommand::Audit(options) => return audit::run_audit(options, &config, root_directory).await,
        Subcommand::Record(options) => record::run_record(options, &config, root_directory).await?,
        Subcommand::Replay(options) => replay::run_replay(options, &config).await?,
        Subcommand::Qualify(options) => return qualify::run_qualify(options, &config, root_directory).await,
        Subcommand::Sweep(options) => sweep::run_sweep(options, &config, root_directory).await?,
    }
    Ok(CommandOutcome::Success)
}
