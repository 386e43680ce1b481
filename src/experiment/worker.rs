//! The process that runs an experiment. Reads one task from standard input, and writes events to standard output.
//!
//! The process stops and removes its directories when its standard input closes, regardless of how the parent process
//! has exited. If I/O is blocked, the process continues to run after the parent process exits.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::directories::DirectoryRegistry;
use super::error::Result;
use super::event::ExperimentEvent;
use super::runner::{ExperimentRunner, ExperimentSetup, RunnerSettings, StopFlag};
use super::{qualify, sweep};
use crate::sys::signal::listen_for_stop_signal;
use crate::sys::subprocess;
use crate::workload::PrivateDirectory;

/// The command-line argument that starts the program as an experiment worker.
pub const WORKER_ARGUMENT: &str = "experiment-worker";

/// The request that the parent process sends to a worker process.
#[derive(Serialize, Deserialize)]
pub enum ExperimentTask {
    /// Runs the `qualify` experiment with the `ExperimentSetup` and `QualifyOptions`.
    Qualify(ExperimentSetup, qualify::QualifyOptions),
    /// Runs the `sweep` experiment with the `ExperimentSetup` and `SweepOptions`.
    Sweep(ExperimentSetup, sweep::SweepOptions),
    /// Removes the directories of a worker process that was killed.
    RemoveDirectories(Vec<PathBuf>),
}

/// Runs the task on the first line of standard input. Fails only if that task could not be started.
pub fn run_worker() -> io::Result<()> {
    // The standard error of this process is `/dev/null`, so a panic is reported as an event.
    std::panic::set_hook(Box::new(|panic| send_event(ExperimentEvent::Failed(format!("the worker process {panic}")))));
    // File names must differ between nodes that start simultaneously, and fastrand seeds itself only from the clock.
    fastrand::seed(RandomState::new().hash_one(()));
    raise_open_file_limit();
    let stop_flag = StopFlag::default();
    spawn_signal_listener(stop_flag.clone())?;
    let task = serde_json::from_str(&io::stdin().lines().next().transpose()?.unwrap_or_default())?;
    spawn_stdin_listener(stop_flag.clone());
    let directories = match task {
        ExperimentTask::Qualify(setup, options) => {
            run_experiment(setup, RunnerSettings::default(), stop_flag, |runner| qualify::run_qualify(runner, &options))
        }
        ExperimentTask::Sweep(setup, options) => {
            run_experiment(setup, options.get_runner_settings(), stop_flag, |runner| sweep::run_sweep(runner, &options))
        }
        ExperimentTask::RemoveDirectories(paths) => {
            let directories = paths.iter().filter_map(|path| PrivateDirectory::open(path).ok()).collect();
            DirectoryRegistry::from_directories(directories, send_event)
        }
    };
    directories.remove_directories();
    Ok(())
}

/// Writes `event` to standard output. Ignores write errors, because the cleanup must continue after the parent process
/// has exited.
fn send_event(event: ExperimentEvent) {
    subprocess::encode_message(&event).and_then(|line| io::stdout().write_all(&line)).ok();
}

/// Raises `RLIMIT_NOFILE` to its hard limit, because every stream and job has at least one file open.
fn raise_open_file_limit() {
    let hard_limit = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: hard_limit, maximum: hard_limit }).ok();
}

/// Sets `stop_flag` on a stop signal, which a batch system sends to every process of a job.
fn spawn_signal_listener(stop_flag: StopFlag) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let stop_signal = {
        let _runtime_guard = runtime.enter();
        listen_for_stop_signal()?
    };
    std::thread::spawn(move || {
        runtime.block_on(stop_signal);
        stop_flag.request_stop();
    });
    Ok(())
}

/// Sets `stop_flag` when standard input reaches end of file.
fn spawn_stdin_listener(stop_flag: StopFlag) {
    std::thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        stop_flag.request_stop();
    });
}

/// Runs `experiment`, sends its report or its error to the parent process, and returns the directories to remove.
fn run_experiment<R: Serialize>(
    setup: ExperimentSetup,
    settings: RunnerSettings,
    stop_flag: StopFlag,
    experiment: impl FnOnce(&mut ExperimentRunner) -> Result<R>,
) -> DirectoryRegistry {
    let mut runner = match ExperimentRunner::new(setup, settings, stop_flag, send_event) {
        Ok(runner) => runner,
        Err(error) => {
            send_event(ExperimentEvent::Failed(error.to_string()));
            return DirectoryRegistry::new(send_event);
        }
    };
    send_event(match experiment(&mut runner).map(serde_json::to_value) {
        Ok(Ok(report)) => ExperimentEvent::Report(report),
        Ok(Err(error)) => ExperimentEvent::Failed(format!("cannot serialize the report as JSON: {error}")),
        Err(error) => ExperimentEvent::Failed(error.to_string()),
    });
    runner.into_directories()
}
