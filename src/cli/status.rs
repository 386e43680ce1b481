//! `ioregime status`: prints the status document once or repeatedly, and applies `--fail-on`.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::arguments::StatusArguments;
use super::health_check::{HealthCheck, HealthCheckResult};
use super::status_provider::StatusProvider;
use super::{CommandOutcome, processes, stdout};
use crate::config::Config;
use crate::output::status::NodeStatus;
use crate::output::terminal;
use crate::regime::{Cause, ResourceKind};
use crate::sys::signal::listen_for_stop_signal;

/// The interval between requests to the daemon under `--watch`.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// The time after which the processes are omitted. A read in `/proc/PID` blocks while that process hangs in `execve`.
const PROCESS_SCAN_TIMEOUT: Duration = Duration::from_secs(3);
/// The ANSI sequences that move the cursor to the top left corner and clear the screen.
pub const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// Runs `ioregime status`. If `should_query_daemon` is `false`, the status is sampled from `root_directory`.
pub async fn run_status(
    options: StatusArguments,
    config: &Config,
    root_directory: &Path,
    should_query_daemon: bool,
) -> Result<CommandOutcome> {
    let health_check = HealthCheck::from_arguments(&options);
    let mut provider = StatusProvider::new(config, root_directory, health_check.is_enabled());
    let stop_signal = listen_for_stop_signal()?;
    let show_status = async {
        if should_query_daemon {
            provider.select_daemon().await?;
        }
        run_status_loop(&options, &health_check, &mut provider, root_directory).await
    };
    let result = tokio::select! {
        result = show_status => result,
        () = stop_signal => if options.watch {
            Ok(CommandOutcome::Success)
        } else {
            Err(anyhow!("`ioregime status` was interrupted by SIGINT or SIGTERM"))
        },
    };
    provider.stop_sampling().await;
    result
}

/// Prints one status, or under `--watch` one per second until `health_check` fails.
async fn run_status_loop(
    options: &StatusArguments,
    health_check: &HealthCheck,
    provider: &mut StatusProvider<'_>,
    root_directory: &Path,
) -> Result<CommandOutcome> {
    loop {
        let mut status = provider.fetch_status(!options.watch).await?;
        // Without a daemon, only further samples can show whether a regime reaches the `--for` duration.
        while provider.is_sampling()
            && !options.watch
            && health_check.evaluate_status(&status) == HealthCheckResult::Pending
        {
            status = provider.fetch_status(false).await?;
        }
        let is_interactive = !options.json && !health_check.is_enabled();
        let processes = if is_interactive { list_processes(&status, root_directory).await } else { Vec::new() };
        let print_result = print_status(options, &status, &processes);
        // `CheckFailed` takes precedence over a broken pipe error, so that `| head` preserves exit status 1.
        if health_check.evaluate_status(&status) == HealthCheckResult::Failed {
            return Ok(CommandOutcome::CheckFailed);
        }
        print_result?;
        if !options.watch {
            return Ok(CommandOutcome::Success);
        }
        if !provider.is_sampling() {
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }
}

/// Describes the busiest processes, if this node's own load saturates a disk.
async fn list_processes(status: &NodeStatus, root_directory: &Path) -> Vec<String> {
    let verdict = &status.verdict;
    if status.recording.is_some() || (verdict.kind, verdict.cause) != (Some(ResourceKind::Disk), Some(Cause::OwnLoad)) {
        return Vec::new();
    }
    let root_directory = root_directory.to_owned();
    let task = tokio::task::spawn_blocking(move || processes::describe_busiest_processes(&root_directory));
    tokio::time::timeout(PROCESS_SCAN_TIMEOUT, task).await.ok().and_then(Result::ok).unwrap_or_default()
}

fn print_status(options: &StatusArguments, status: &NodeStatus, processes: &[String]) -> io::Result<()> {
    if options.json {
        return writeln!(stdout::open_raw_writer(), "{}", serde_json::to_string(status)?);
    }
    if options.watch {
        let separator = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" };
        write!(stdout::open_raw_writer(), "{separator}")?;
    }
    write!(stdout::open_styled_writer(), "{}{}", terminal::render_status(status), terminal::render_processes(processes))
}
