//! The latency probes of one canary: times a write, a read and metadata operations on a file of `PROBE_BYTES`.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, open, statat};
use rustix::io::Errno;

use super::directory::ResolvedLocation;
use super::write_schedule::WriteSchedule;
use crate::canary::protocol::{CanaryResponse, ProbeLocation};
use crate::canary::status::ProbeOperation;
use crate::workload::{
    DirectoryAccess, FILE_NAME_PREFIX, ProgressCallback, TestFile, WorkloadError, WorkloadErrorKind,
    remove_abandoned_files,
};

const PROBE_BYTES: u64 = 4096;

/// Probes this node's subdirectory of a canary directory for read, write and metadata latency.
#[derive(Default)]
pub struct DirectoryProber {
    retained_file: Option<RetainedFile>,
    /// `false` if a crash or a failed request may have left files in the directory.
    is_directory_clean: bool,
    /// The directories that this prober has created, the deepest first. They are removed on exit, because directories
    /// left by `ioregime check` as root would be inaccessible to the daemon's user.
    created_directories: Vec<PathBuf>,
    write_schedule: WriteSchedule,
}

/// The file of the last write. Later probes read this file, which verifies that the data has persisted.
struct RetainedFile {
    location: ProbeLocation,
    test_file: TestFile,
}

impl DirectoryProber {
    /// Runs one probe, and stores the durations in `response`.
    ///
    /// If `write_interval` is zero, every probe writes, and the metadata time covers a create, a stat and an unlink.
    /// Otherwise the metadata time of every probe is that of a lookup, so that all probes are comparable.
    pub fn run_probe(
        &mut self,
        resolved: &ResolvedLocation,
        write_interval: Duration,
        response: &mut CanaryResponse,
        on_progress: ProgressCallback,
    ) -> Result<(), WorkloadError> {
        let is_write_due = self.write_schedule.is_due(Instant::now(), write_interval, self.retained_file.is_some());
        let access = if is_write_due { DirectoryAccess::Read } else { DirectoryAccess::PathOnly };
        let directory = match resolved.open_node_directory(access)? {
            Some(directory) => directory,
            None if is_write_due => self.create_node_directory(resolved)?,
            None => {
                self.retained_file = None;
                return self.write_schedule.check_last_write();
            }
        };
        if is_write_due {
            let result = self.replace_retained_file(resolved.location, &directory, response, on_progress);
            self.write_schedule.record_write(Instant::now(), result.as_ref().err());
            result?;
        } else {
            self.read_retained_file(&directory, response, on_progress)?;
        }
        if !write_interval.is_zero() {
            on_progress(0);
            response.measurements.insert(ProbeOperation::Metadata, time_lookup(&directory, Path::new(""))?);
        }
        self.write_schedule.check_last_write()
    }

    /// Clears `is_directory_clean`, so that the next write probe calls `remove_abandoned_files` first.
    pub fn schedule_cleanup(&mut self) {
        self.is_directory_clean = false;
    }

    /// Returns the location of `retained_file`, or `None` if no file is retained.
    pub fn get_retained_location(&self) -> Option<&ProbeLocation> {
        self.retained_file.as_ref().map(|retained| &retained.location)
    }

    /// Removes the probe files in `directory`, and then each created directory that is empty.
    pub fn remove_created_files(&self, directory: &OwnedFd) {
        remove_abandoned_files(directory, None);
        for path in &self.created_directories {
            std::fs::remove_dir(path).ok();
        }
    }

    fn create_node_directory(&mut self, resolved: &ResolvedLocation) -> Result<OwnedFd, WorkloadError> {
        if self.created_directories.is_empty() {
            self.created_directories = resolved.list_directories_to_create();
        }
        resolved
            .open_or_create_node_directory()
            .inspect_err(|error| self.write_schedule.record_write(Instant::now(), Some(error)))
    }

    /// Times a read of the retained file. A missing or unreadable file is dropped, so that the next probe writes.
    fn read_retained_file(
        &mut self,
        directory: &OwnedFd,
        response: &mut CanaryResponse,
        on_progress: ProgressCallback,
    ) -> Result<(), WorkloadError> {
        let Some(mut retained) = self.retained_file.take() else { return Ok(()) };
        let Some(file) = open_file_if_exists(&retained.test_file, directory)? else { return Ok(()) };
        on_progress(0);
        response
            .measurements
            .insert(ProbeOperation::Read, retained.test_file.read_and_verify_content(&file, on_progress)?);
        response.is_buffered = retained.test_file.is_buffered;
        self.retained_file = Some(retained);
        Ok(())
    }

    /// Writes a new file, and then reads and removes the previous file. Reads the new file if there is no previous one.
    fn replace_retained_file(
        &mut self,
        location: &ProbeLocation,
        directory: &OwnedFd,
        response: &mut CanaryResponse,
        on_progress: ProgressCallback,
    ) -> Result<(), WorkloadError> {
        let old_file = self.retained_file.take().map(|retained| retained.test_file);
        if !self.is_directory_clean {
            remove_abandoned_files(directory, old_file.as_ref());
            self.is_directory_clean = true;
        }

        let mut new_file = TestFile::new(PROBE_BYTES);
        let mut metadata_timer = MetadataTimer::default();
        if let Err(error) = write_new_file(&mut new_file, directory, &mut metadata_timer, response, on_progress) {
            for test_file in old_file.iter().chain([&new_file]) {
                test_file.remove_file(directory).ok();
            }
            return Err(error);
        }
        response.is_buffered = new_file.is_buffered;

        // `old_handle` is `None` in the first probe, and if a file system purge has deleted `old_file`.
        let old_handle = match &old_file {
            Some(old_file) => open_file_if_exists(old_file, directory)?,
            None => None,
        };
        let retained = self.retained_file.insert(RetainedFile { location: location.clone(), test_file: new_file });
        if let Some((mut old_file, old_handle)) = old_file.zip(old_handle) {
            let read_result = old_file.read_and_verify_content(&old_handle, on_progress);
            drop(old_handle);
            metadata_timer.time_call(on_progress, || old_file.remove_file(directory))?;
            response.measurements.insert(ProbeOperation::Read, read_result?);
        } else {
            let read_seconds =
                retained.test_file.read_and_verify_content(&retained.test_file.open_file(directory)?, on_progress)?;
            response.measurements.insert(ProbeOperation::Read, read_seconds);
            // The metadata time of every probe includes an unlink, so that all probes are comparable.
            let empty_file = TestFile::new(0);
            empty_file.create_file(directory)?;
            metadata_timer.time_call(on_progress, || empty_file.remove_file(directory))?;
        }
        response.measurements.insert(ProbeOperation::Metadata, metadata_timer.total_seconds);
        Ok(())
    }
}

/// Sums the durations of the metadata operations of one probe.
#[derive(Default)]
struct MetadataTimer {
    total_seconds: f64,
}

impl MetadataTimer {
    /// Adds the duration of `call` to `total_seconds`, and then calls `on_progress`.
    fn time_call<T>(&mut self, on_progress: ProgressCallback, call: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = call();
        self.total_seconds += start.elapsed().as_secs_f64();
        on_progress(0);
        result
    }
}

/// Creates, writes, closes and stats `test_file`, and stores the duration of the write in `response`.
fn write_new_file(
    test_file: &mut TestFile,
    directory: &OwnedFd,
    metadata_timer: &mut MetadataTimer,
    response: &mut CanaryResponse,
    on_progress: ProgressCallback,
) -> Result<(), WorkloadError> {
    let file = metadata_timer.time_call(on_progress, || test_file.create_file(directory))?;
    response.measurements.insert(ProbeOperation::Write, test_file.write_and_sync_content(&file, on_progress)?);
    on_progress(0);
    drop(file);
    metadata_timer.time_call(on_progress, || test_file.stat_file(directory))
}

fn open_file_if_exists(test_file: &TestFile, directory: &OwnedFd) -> Result<Option<File>, WorkloadError> {
    match test_file.open_file(directory) {
        Err(error) if error.reason == WorkloadErrorKind::Missing => Ok(None),
        result => result.map(Some),
    }
}

/// The probe of a read-only canary: times a read of the first page of `path`, and a lookup in its directory.
pub fn probe_file(
    path: &Path,
    response: &mut CanaryResponse,
    on_progress: ProgressCallback,
) -> Result<(), WorkloadError> {
    let display_path = path.display();
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = open(path, flags, Mode::empty())
        .map(File::from)
        .map_err(WorkloadError::map_io_error(format!("open {display_path}")))?;
    let metadata = file.metadata().map_err(WorkloadError::map_io_error(format!("stat {display_path}")))?;
    // Lustre reads an empty file without a request to an OST.
    if !metadata.is_file() || metadata.len() == 0 {
        let detail = format!("{display_path} is empty or not a regular file");
        return Err(WorkloadError::new(WorkloadErrorKind::Missing, detail));
    }
    on_progress(0);
    // The seed is unused, because the content is not verified.
    let mut first_page = TestFile::with_name(display_path.to_string(), PROBE_BYTES, 0);
    response.measurements.insert(ProbeOperation::Read, first_page.read_unverified_content(&file)?);
    response.is_buffered = first_page.is_buffered;
    on_progress(0);
    response.measurements.insert(ProbeOperation::Metadata, time_lookup(CWD, path.parent().unwrap_or(path))?);
    Ok(())
}

/// Times the lookup of a random, nonexistent name in `directory`, which is relative to `base`. No client cache holds
/// that name, so the lookup reaches the metadata server without modifying anything.
fn time_lookup(base: impl AsFd, directory: &Path) -> Result<f64, WorkloadError> {
    let path = directory.join(format!("{FILE_NAME_PREFIX}lookup-{:016x}", fastrand::u64(..)));
    let start = Instant::now();
    match statat(base, &path, AtFlags::SYMLINK_NOFOLLOW) {
        Ok(_) | Err(Errno::NOENT) => Ok(start.elapsed().as_secs_f64()),
        Err(errno) => Err(WorkloadError::map_io_error(format!("look up {}", path.display()))(errno)),
    }
}
