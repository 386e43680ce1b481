//! The canary worker process: executes the requests on its standard input until end of file, and writes the responses
//! to its standard output. Any call in this module and its submodules can block indefinitely.

mod automount;
mod directory;
mod mount_check;
mod per_ost;
mod permission;
mod prober;
mod write_schedule;

use std::io::{self, BufRead, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::Mode;
use rustix::process::{DumpableBehavior, set_dumpable_behavior, umask};
use rustix::thread::set_name;

use super::protocol::{CanaryMessage, CanaryRequest, CanaryResponse, LocationKind, ProbeLocation};
use super::status::ProbeOperation;
use crate::sys::mounts::{Mount, MountTable};
use crate::sys::sandbox::{UserIdentity, drop_capabilities};
use crate::sys::subprocess::encode_message;
use crate::workload::{self, DirectoryAccess, ProgressCallback, TestFile, WorkloadError, WorkloadErrorKind};
use automount::Automount;
use directory::{ResolvedLocation, get_node_directory_path};
use per_ost::OstReader;
use permission::find_denial_cause;
use prober::{DirectoryProber, probe_file};

/// The first command-line argument that makes the program run as a canary worker.
pub const WORKER_SUBCOMMAND: &str = "canary-worker";
/// The minimum time between two progress messages, because each message wakes the daemon.
const MIN_PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// The entry point of the worker process.
pub fn main() -> io::Result<()> {
    let mut lines = io::stdin().lock().lines();
    let user: Option<UserIdentity> = serde_json::from_str(&lines.next().transpose()?.unwrap_or_default())?;
    initialize_worker_process(user.as_ref())?;
    // An inherited stricter umask would deny other nodes read access to the shared files.
    umask(Mode::WGRP | Mode::WOTH);

    let mut worker = CanaryWorker::default();
    let result = lines.try_for_each(|line| {
        let mut last_report_time = Instant::now();
        let mut report_progress = |_bytes| {
            if last_report_time.elapsed() >= MIN_PROGRESS_INTERVAL {
                last_report_time = Instant::now();
                send_message(&CanaryMessage::Progress).ok();
            }
            true
        };
        let response = worker.handle_request(serde_json::from_str(&line?)?, &mut report_progress);
        send_message(&CanaryMessage::Response(Box::new(response)))
    });
    worker.remove_own_files();
    result
}

/// Sets the name of this process, switches to `user` if that is `Some`, and drops all capabilities.
pub fn initialize_worker_process(user: Option<&UserIdentity>) -> io::Result<()> {
    set_name(crate::sys::subprocess::CANARY_PROCESS_NAME)?;
    if let Some(user) = user {
        user.apply_to_thread()?;
        // Changing the user clears the dumpable flag, which makes root the owner of the files in `/proc/self`.
        set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    }
    drop_capabilities()
}

/// Opens this node's subdirectory of `state_directory`, after verifying that the expected file system is mounted.
/// Returns the descriptor and the mount, or `None` if the subdirectory is missing and `should_create` is `false`.
pub fn open_node_state_directory(
    state_directory: &Path,
    should_create: bool,
) -> Result<Option<(OwnedFd, Mount)>, WorkloadError> {
    let location = ProbeLocation { path: state_directory.into(), kind: LocationKind::StateDirectory, fs_type: None };
    let resolved = ResolvedLocation::new(&location, &mut MountTable::default(), None)?;
    let directory = if should_create {
        Some(resolved.open_or_create_node_directory()?)
    } else {
        resolved.open_node_directory(DirectoryAccess::Read)?
    };
    Ok(directory.map(|directory| (directory, resolved.mount)))
}

fn send_message(message: &CanaryMessage) -> io::Result<()> {
    io::stdout().write_all(&encode_message(message)?)
}

/// The state that a worker keeps between requests.
#[derive(Default)]
struct CanaryWorker {
    /// The mount to which the last request's location was resolved.
    mount: Option<Mount>,
    /// The autofs expiry state of `mount`, or `None` if `mount` never expires.
    automount: Option<Automount>,
    mount_table: MountTable,
    prober: DirectoryProber,
    ost_reader: OstReader,
}

impl CanaryWorker {
    fn handle_request(&mut self, request: CanaryRequest, on_progress: ProgressCallback) -> CanaryResponse {
        let mut response = CanaryResponse::default();
        if let Err(error) = self.dispatch_request(request, &mut response, on_progress) {
            response.error = Some(error);
            self.prober.schedule_cleanup();
        }
        response
    }

    fn dispatch_request(
        &mut self,
        request: CanaryRequest,
        response: &mut CanaryResponse,
        on_progress: ProgressCallback,
    ) -> Result<(), WorkloadError> {
        match request {
            CanaryRequest::ProbeDirectory { may_pause: true, .. }
            | CanaryRequest::ProbeFile { may_pause: true, .. }
                if self.has_idle_automount() =>
            {
                response.is_paused = true;
            }
            CanaryRequest::ProbeDirectory { location, write_interval, .. } => {
                let result = self.probe_directory(&location, write_interval, response, on_progress);
                result.map_err(|error| self.add_denial_cause(error, &location))?;
            }
            CanaryRequest::ProbeFile { location, .. } => {
                self.resolve_location(&location, response)?;
                probe_file(&location.path, response, on_progress)?;
            }
            CanaryRequest::RunStream { location, bytes } => {
                let directory = self.resolve_location(&location, response)?.open_or_create_node_directory()?;
                run_stream(&directory, bytes, response, on_progress)?;
            }
            CanaryRequest::ReadOsts(location) => {
                let resolved = self.resolve_location(&location, response)?;
                response.ost_probes = self.ost_reader.start_next_batch(&resolved)?;
            }
            CanaryRequest::RunCommand { program, arguments, timeout, captures_output } => {
                let output = captures_output.then(|| response.text.insert(String::new()));
                let seconds = workload::time_command(&program, &arguments, timeout, output)?;
                response.measurements.insert(ProbeOperation::Command, seconds);
            }
            CanaryRequest::ReadStateFile { location, name } => {
                let resolved = self.resolve_location(&location, response)?;
                if let Some(directory) = resolved.open_node_directory(DirectoryAccess::Read)? {
                    response.text = workload::read_text_file(&directory, &name)
                        .map_err(WorkloadError::map_io_error(format!("read {name}")))?;
                }
            }
            CanaryRequest::WriteStateFile { location, name, text } => {
                let directory = self.resolve_location(&location, response)?.open_or_create_node_directory()?;
                workload::write_text_file(&directory, &name, &text, true)
                    .map_err(WorkloadError::map_io_error(format!("write {name}")))?;
            }
        }
        Ok(())
    }

    fn probe_directory(
        &mut self,
        location: &ProbeLocation,
        write_interval: Duration,
        response: &mut CanaryResponse,
        on_progress: ProgressCallback,
    ) -> Result<(), WorkloadError> {
        let resolved = self.resolve_location(location, response)?;
        if location.kind == LocationKind::StateDirectory && resolved.mount.is_memory() {
            return Ok(());
        }
        response.node_count = resolved.count_nodes();
        self.prober.run_probe(&resolved, write_interval, response, on_progress)
    }

    /// Resolves `location`, and records its mount in `self` and in `response`.
    fn resolve_location<'a>(
        &mut self,
        location: &'a ProbeLocation,
        response: &mut CanaryResponse,
    ) -> Result<ResolvedLocation<'a>, WorkloadError> {
        let resolved = ResolvedLocation::new(location, &mut self.mount_table, self.mount.as_ref())?;
        self.automount = Automount::from_mount(&resolved.mount, &self.mount_table, Instant::now());
        self.mount = Some(resolved.mount.clone());
        response.mount = Some(resolved.mount.clone());
        Ok(resolved)
    }

    fn has_idle_automount(&mut self) -> bool {
        self.automount.as_ref().is_some_and(|automount| {
            self.mount_table.read_process_mount_table().is_ok()
                && !automount.is_in_use(&self.mount_table, Instant::now())
        })
    }

    /// Appends the probable cause to the message of a permission error. Returns any other `error` unchanged.
    fn add_denial_cause(&mut self, mut error: WorkloadError, location: &ProbeLocation) -> WorkloadError {
        if error.reason == WorkloadErrorKind::Permission && self.mount_table.read_process_mount_table().is_ok() {
            let mount = self.mount.as_ref().or_else(|| self.mount_table.find_mount_by_path(&location.path));
            if let Some(cause) = find_denial_cause(&get_node_directory_path(location), mount) {
                error.detail += &format!("; {cause}");
            }
        }
        error
    }

    /// Removes the probe files and the empty directories that this worker has created.
    fn remove_own_files(&mut self) {
        if let Some(location) = self.prober.get_retained_location()
            && let Ok(resolved) = ResolvedLocation::new(location, &mut self.mount_table, self.mount.as_ref())
            && let Ok(Some(directory)) = resolved.open_node_directory(DirectoryAccess::Read)
        {
            self.prober.remove_created_files(&directory);
        }
    }
}

/// A stream that is slower than this rate is shortened. It adds to the load of storage that is slow already, and the
/// classifier cannot assess the jobs' requests meanwhile.
const MIN_STREAM_BYTES_PER_SECOND: f64 = 4.0 * 1024.0 * 1024.0;
/// The time for which a stream may write at any rate.
const MIN_STREAM_DURATION: Duration = Duration::from_secs(2);

/// Writes, reads and removes a file of `bytes` in `directory`, and stores the throughput in `response`.
fn run_stream(
    directory: &OwnedFd,
    bytes: u64,
    response: &mut CanaryResponse,
    on_progress: ProgressCallback,
) -> Result<(), WorkloadError> {
    let mut test_file = TestFile::new(bytes);
    test_file.max_write_duration =
        Duration::from_secs_f64(bytes as f64 / MIN_STREAM_BYTES_PER_SECOND).max(MIN_STREAM_DURATION);
    let transfer_result = measure_throughput(&mut test_file, directory, response, on_progress);
    let removal_result = test_file.remove_file(directory);
    transfer_result.and(removal_result)
}

fn measure_throughput(
    test_file: &mut TestFile,
    directory: &OwnedFd,
    response: &mut CanaryResponse,
    on_progress: ProgressCallback,
) -> Result<(), WorkloadError> {
    let write_seconds = test_file.write_and_sync_content(&test_file.create_file(directory)?, on_progress)?;
    on_progress(0);
    let read_seconds = test_file.read_and_verify_content(&test_file.open_file(directory)?, on_progress)?;
    response.measurements.insert(ProbeOperation::Write, test_file.size_bytes as f64 / write_seconds);
    response.measurements.insert(ProbeOperation::Read, test_file.size_bytes as f64 / read_seconds);
    response.is_buffered = test_file.is_buffered;
    Ok(())
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    /// A worker with an empty canary directory.
    struct WorkerFixture {
        worker: CanaryWorker,
        location: ProbeLocation,
        temp_dir: TempDir,
    }

    impl WorkerFixture {
        fn new() -> Self {
            let temp_dir = TempDir::new().unwrap();
            let location =
                ProbeLocation { path: temp_dir.path().into(), kind: LocationKind::CanaryDirectory, fs_type: None };
            Self { worker: CanaryWorker::default(), location, temp_dir }
        }

        /// Runs a probe that must succeed, and returns the operations that it has timed.
        fn run_probe(&mut self, write_interval: Duration) -> Vec<ProbeOperation> {
            let request =
                CanaryRequest::ProbeDirectory { location: self.location.clone(), write_interval, may_pause: false };
            let response = self.worker.handle_request(request, &mut |_| true);
            assert_eq!(response.error, None);
            response.measurements.into_keys().collect()
        }

        fn list_node_files(&self) -> Vec<std::path::PathBuf> {
            get_node_directory_path(&self.location).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
        }
    }

    #[test]
    fn probe_without_write_interval_replaces_its_file_and_cleanup_removes_directory() {
        let mut fixture = WorkerFixture::new();
        assert_eq!(
            fixture.run_probe(Duration::ZERO),
            [ProbeOperation::Read, ProbeOperation::Write, ProbeOperation::Metadata]
        );
        let first_files = fixture.list_node_files();
        assert_eq!(
            fixture.run_probe(Duration::ZERO),
            [ProbeOperation::Read, ProbeOperation::Write, ProbeOperation::Metadata]
        );
        assert_eq!(fixture.list_node_files().len(), 1);
        assert_ne!(fixture.list_node_files(), first_files);

        fixture.worker.remove_own_files();
        assert_eq!(fixture.temp_dir.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn probe_within_write_interval_writes_only_after_its_file_is_purged() {
        const WRITE_INTERVAL: Duration = Duration::from_hours(100);
        let mut fixture = WorkerFixture::new();
        assert_eq!(
            fixture.run_probe(WRITE_INTERVAL),
            [ProbeOperation::Read, ProbeOperation::Write, ProbeOperation::Metadata]
        );
        assert_eq!(fixture.run_probe(WRITE_INTERVAL), [ProbeOperation::Read, ProbeOperation::Metadata]);

        std::fs::remove_file(&fixture.list_node_files()[0]).unwrap();
        assert_eq!(fixture.run_probe(WRITE_INTERVAL), [ProbeOperation::Metadata]);
        assert_eq!(
            fixture.run_probe(WRITE_INTERVAL),
            [ProbeOperation::Read, ProbeOperation::Write, ProbeOperation::Metadata]
        );
    }

    #[test]
    fn stream_on_success_reports_read_and_write_bytes_and_removes_file() {
        const STREAM_BYTES: u64 = 2 << 20;
        let mut fixture = WorkerFixture::new();
        let mut transferred_bytes = 0;
        let request = CanaryRequest::RunStream { location: fixture.location.clone(), bytes: STREAM_BYTES };
        let response = fixture.worker.handle_request(request, &mut |bytes| {
            transferred_bytes += bytes;
            true
        });
        assert_eq!(response.error, None);
        assert_eq!(
            response.measurements.into_keys().collect::<Vec<_>>(),
            [ProbeOperation::Read, ProbeOperation::Write]
        );
        assert_eq!(transferred_bytes, 2 * STREAM_BYTES);
        assert_eq!(fixture.list_node_files().len(), 0);
    }
}
