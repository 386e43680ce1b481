//! Sends signals to a daemon's processes, sets their resource limits, and lists the canary's probe files.

use std::collections::BTreeSet;
use std::path::Path;

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};

use crate::support::*;

/// The processes to which `kill_daemon` sends SIGKILL.
#[derive(Clone, Copy)]
pub enum KillScope {
    /// Only the daemon receives SIGKILL. The workers must exit when the daemon exits.
    DaemonOnly,
    /// The workers receive SIGKILL first, followed by the daemon.
    DaemonAndWorkers,
}

/// Returns the TOML of a canary in `directory` with an `interval` of 100 ms and a `stream_interval` of 1 s.
pub fn format_fast_canary_config(directory: &Path) -> String {
    format!(
        "[[canary]]\nname = 'a'\npath = {directory:?}\ninterval = '100ms'\nstream_interval = '1s'\nstream_size = '64k'\n"
    )
}

/// Returns the file names in `directory/HOSTNAME`, where `directory` is a canary path or `state_dir`.
pub fn list_host_files(directory: &Path) -> Vec<String> {
    list_file_names(&directory.join(ioregime::sys::hostname::get_hostname()))
}

/// Waits until the only canary of `daemon` has completed `additional_count` more probes.
#[track_caller]
pub fn wait_for_probes(daemon: &DaemonProcess, additional_count: u32) {
    let initial_count = daemon.scrape_metrics().sum_series("canary_probes_total", &[]).unwrap_or(0.0);
    daemon.wait_for_metric("canary_probes_total", &[], |count| count >= initial_count + f64::from(additional_count));
}

/// Sends SIGKILL to the workers of `daemon`, and returns their process IDs.
pub fn kill_workers(daemon: &DaemonProcess) -> Vec<u32> {
    let worker_pids = daemon.list_worker_pids();
    for &pid in &worker_pids {
        // During the daemon's shutdown, a worker may have exited since `list_worker_pids` returned.
        kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).ok();
    }
    worker_pids
}

/// Sends SIGKILL to the processes in `scope`, and waits until all workers of `daemon` have exited.
pub fn kill_daemon(daemon: DaemonProcess, scope: KillScope) {
    // SIGSTOP prevents the daemon from spawning or reaping a worker after the worker PIDs are listed.
    daemon.send_signal(Signal::STOP);
    let worker_pids = match scope {
        KillScope::DaemonOnly => daemon.list_worker_pids(),
        KillScope::DaemonAndWorkers => kill_workers(&daemon),
    };
    let log = daemon.read_log();
    assert!(!log.contains("is corrupt"), "expected a valid baselines.json after SIGKILL, but the log reports: {log}");
    drop(daemon);
    wait_until(&format!("the worker processes {worker_pids:?} exit"), CONDITION_TIMEOUT_SECONDS, || {
        worker_pids.iter().all(|pid| std::fs::read_link(format!("/proc/{pid}/exe")).is_err())
    });
}

/// Asserts that the probe files in `directory` belong to at most `max_worker_count` workers.
///
/// A worker has at most two probe files, and deletes those of exited workers before creating its first probe file.
#[track_caller]
pub fn assert_probe_files_are_bounded(directory: &Path, max_worker_count: usize) {
    let mut file_names = list_host_files(directory);
    file_names.retain(|name| !["baselines.json", "baselines.json.new"].contains(&name.as_str()));
    let worker_prefixes: BTreeSet<_> =
        file_names.iter().map(|name| name.rsplit_once('-').map(|(prefix, _)| prefix)).collect();
    assert!(
        worker_prefixes.len() <= max_worker_count && file_names.len() <= 2 * max_worker_count,
        "expected the files of at most {max_worker_count} workers, found {file_names:?}"
    );
}

/// Sets the daemon's soft `RLIMIT_NOFILE` to `limit`. `None` restores the limit of the test process.
pub fn set_descriptor_limit(daemon: &DaemonProcess, limit: Option<u64>) {
    let inherited_limit = getrlimit(Resource::Nofile);
    let new_limit = Rlimit { current: limit.or(inherited_limit.current), ..inherited_limit };
    prlimit(Pid::from_raw(daemon.get_pid() as i32), Resource::Nofile, new_limit).unwrap();
}
