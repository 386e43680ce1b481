//! Test I/O for canaries and experiments: creates, writes, reads and verifies files, and times each system call.
//!
//! Any call in this module can block indefinitely, so only worker processes use it. Timed operations fail with
//! [`WorkloadError`]. Helpers for directories and text files return the error of the operating system, which callers
//! convert with [`WorkloadError::map_io_error`].

mod abandoned_files;
mod analysis_job;
mod cache_probe;
mod command;
mod directory;
mod error;
mod pattern;
mod pinned_file;
mod private_directory;
mod shared_file;
mod test_file;
mod text_file;

pub use abandoned_files::{has_process_ended, remove_abandoned_files};
pub use analysis_job::{AnalysisJob, JobMeasurement};
pub use cache_probe::measure_cached_ratio;
pub use command::{redact_program_name, time_command};
pub use directory::{
    DirectoryAccess, SHARED_DIRECTORY_MODE, list_entry_names, open_directory, open_or_create_directory,
};
pub use error::{WorkloadError, WorkloadErrorKind};
pub use private_directory::PrivateDirectory;
pub use shared_file::{OstProbeFile, open_shared_directory};
pub use test_file::{IoMode, STREAM_REQUEST_BYTES, TestFile};
pub use text_file::{read_text_file, write_text_file};

/// The prefix of the name of every temporary file that ioregime creates. No other file is ever removed.
pub const FILE_NAME_PREFIX: &str = "ioregime-";

/// Called after each completed request with the number of bytes transferred. Returning `false` cancels the workload.
pub type ProgressCallback<'a> = &'a mut dyn FnMut(u64) -> bool;

/// Creates a temporary directory, and returns its guard and a descriptor for it.
#[cfg(test)]
pub(crate) fn create_test_directory() -> (tempfile::TempDir, std::os::fd::OwnedFd) {
    let temp_dir = tempfile::TempDir::new().unwrap();
    let directory = std::fs::File::open(&temp_dir).unwrap().into();
    (temp_dir, directory)
}

/// Returns the sorted names of the entries of `directory`, without `.` and `..`.
#[cfg(test)]
pub(crate) fn list_sorted_names(directory: &std::os::fd::OwnedFd) -> Vec<String> {
    let mut names: Vec<_> = list_entry_names(directory).filter(|name| name != "." && name != "..").collect();
    names.sort();
    names
}
