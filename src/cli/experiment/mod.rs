//! Runs an experiment in a worker process and prints its report. This process does no I/O on the tested storage, so
//! SIGINT and SIGTERM always terminate the command.

mod progress_display;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::arguments::ExperimentArguments;
use super::output_file::OutputFile;
use super::{print_notice, stdout};
use crate::config::Config;
use crate::experiment::worker::{self, ExperimentTask};
use crate::experiment::{ExperimentEvent, ExperimentSetup};
use crate::output::experiment_report::ReportDocument;
use crate::output::html::report::render_report_page;
use crate::output::terminal::render_report;
use crate::sys::signal::listen_for_stop_signal;
use crate::sys::subprocess::WorkerProcess;
use crate::util::format::format_duration;
use progress_display::ProgressDisplay;

/// The margin that the parent process adds to `--timeout`, so that a worker that is still responsive reports the
/// blocked operation first.
const WORKER_TIMEOUT_MARGIN: Duration = Duration::from_secs(3);
/// The timeout for publishing the exit status to the other nodes and deleting the test directories.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(8);

/// Runs the task that `create_task` returns, deletes the test files, and returns the deserialized report.
pub async fn run_experiment<R: DeserializeOwned>(
    arguments: &ExperimentArguments,
    config: &Config,
    root_directory: &Path,
    create_task: impl FnOnce(ExperimentSetup) -> ExperimentTask,
) -> Result<R> {
    if let Some(output) = get_html_output(arguments) {
        output.check_writable().await.context("--html")?;
    }
    let directory = std::path::absolute(&arguments.directory)?;
    ensure!(directory.to_str().is_some(), "{} is not UTF-8; use a symlink with a UTF-8 path", directory.display());
    let setup = ExperimentSetup {
        directory,
        root: root_directory.into(),
        limits: config.limits.clone(),
        timeout: arguments.timeout,
    };
    let stop_signal = listen_for_stop_signal()?;
    let worker = spawn_worker(&create_task(setup)).await?;
    let mut supervisor = WorkerSupervisor { worker, test_directories: Vec::new() };
    let report = tokio::select! {
        report = supervisor.wait_for_report(arguments) => report,
        () = stop_signal => Err(anyhow!("the experiment in {} was interrupted by a signal", arguments.directory.display())),
    };
    supervisor.stop_worker_and_remove_directories().await;
    Ok(serde_json::from_value(report?)?)
}

/// Prints `report` as JSON, or `document` followed by `trailer` as text. Writes the `--html` file even if printing fails.
pub async fn print_report(
    arguments: &ExperimentArguments,
    report: &impl Serialize,
    document: &ReportDocument,
    trailer: &str,
) -> Result<()> {
    let print_result = if arguments.json {
        writeln!(stdout::open_raw_writer(), "{}", serde_json::to_string(report)?)
    } else {
        write!(stdout::open_styled_writer(), "{}{trailer}", render_report(document))
    };
    if let Some(output) = get_html_output(arguments) {
        output.write_content(render_report_page(document)).await?;
    }
    Ok(print_result?)
}

fn get_html_output(arguments: &ExperimentArguments) -> Option<OutputFile> {
    arguments.html.as_deref().map(|path| OutputFile::new_for_report(path, arguments.force))
}

async fn spawn_worker(task: &ExperimentTask) -> Result<WorkerProcess> {
    let mut worker = WorkerProcess::spawn(worker::WORKER_ARGUMENT)
        .with_context(|| format!("cannot start the worker process `ioregime {}`", worker::WORKER_ARGUMENT))?;
    worker.send_message(task).await?;
    Ok(worker)
}

/// Receives the events of a worker, and tracks the directories that must be deleted if the worker exits unexpectedly.
struct WorkerSupervisor {
    worker: WorkerProcess,
    /// The directories that the worker has created and not yet deleted.
    test_directories: Vec<PathBuf>,
}

impl WorkerSupervisor {
    async fn wait_for_report(&mut self, arguments: &ExperimentArguments) -> Result<serde_json::Value> {
        let mut display = ProgressDisplay::new();
        loop {
            let Ok(event) = timeout(arguments.timeout + WORKER_TIMEOUT_MARGIN, self.receive_event()).await else {
                let duration = format_duration(arguments.timeout.as_secs_f64());
                bail!(
                    "I/O in {} timed out after {duration}: the worker process sent no event",
                    arguments.directory.display()
                );
            };
            match event.context("the worker process exited unexpectedly")? {
                ExperimentEvent::Progress(progress) => display.show_progress(progress),
                ExperimentEvent::Notice(text) => display.print_notice(&text),
                ExperimentEvent::Report(report) => return Ok(report),
                ExperimentEvent::Failed(message) => bail!(message),
                ExperimentEvent::DirectoryRegistered(_) | ExperimentEvent::CleanupFinished(_) => {}
            }
        }
    }

    async fn receive_event(&mut self) -> io::Result<ExperimentEvent> {
        let event = self.worker.receive_message().await?;
        match &event {
            ExperimentEvent::DirectoryRegistered(directory) => self.test_directories.push(directory.clone()),
            ExperimentEvent::CleanupFinished(errors) => {
                for error in errors {
                    print_notice(error);
                }
                self.test_directories.clear();
            }
            _ => {}
        }
        Ok(event)
    }

    /// Closes the standard input of the worker, and receives events until the worker exits.
    async fn stop_worker(&mut self) {
        self.worker.close_stdin();
        while self.receive_event().await.is_ok() {}
    }

    /// Stops the worker. If `test_directories` is not empty, starts a second worker to delete those directories.
    async fn stop_worker_and_remove_directories(mut self) {
        let cleanup = async {
            self.stop_worker().await;
            if !self.test_directories.is_empty()
                && let Ok(cleanup_worker) =
                    spawn_worker(&ExperimentTask::RemoveDirectories(self.test_directories.clone())).await
            {
                self.worker = cleanup_worker;
                self.stop_worker().await;
            }
        };
        timeout(CLEANUP_TIMEOUT, cleanup).await.ok();
        for directory in &self.test_directories {
            print_notice(&format!(
                "{} is not deleted yet; the worker process deletes the directory when its blocked I/O completes",
                directory.display()
            ));
        }
    }
}
