//! The error type of the experiments. The `Display` output of each variant is the error message.

use std::path::PathBuf;
use std::time::Duration;

use crate::util::format::{format_bytes, format_count, format_duration, format_percent};
use crate::workload::WorkloadError;

/// A result whose error is an [`ExperimentError`].
pub type Result<T> = std::result::Result<T, ExperimentError>;

/// The reason why an experiment ended without a report.
#[derive(Debug, thiserror::Error)]
pub enum ExperimentError {
    /// A system call or the verification of test data failed.
    #[error(transparent)]
    Io(#[from] WorkloadError),

    /// The worker process received a stop signal, or the parent process closed the worker's standard input.
    #[error("the experiment was interrupted by a signal or by the exit of the parent process")]
    Interrupted,

    /// No I/O request completed within `--timeout`, and the kernel counters show no progress.
    #[error(
        "I/O in {locations} timed out after {}{}",
        format_duration(idle_time.as_secs_f64()),
        evidence.as_ref().map(|evidence| format!(": {evidence}")).unwrap_or_default()
    )]
    StorageHang {
        /// The directory under test and the scratch directory, joined by "or".
        locations: String,
        /// The time since the last request completed.
        idle_time: Duration,
        /// The classifier's evidence, if its verdict is `stalled`.
        evidence: Option<String>,
    },

    /// The directory is on tmpfs or on a RAM disk.
    #[error("{directory} is on {location}, which is memory-backed; use a directory on a disk or a network file system")]
    MemoryBacked {
        /// The directory under test or the scratch directory.
        directory: PathBuf,
        /// The mount or device that is memory-backed, such as `tmpfs at /dev/shm`.
        location: String,
    },

    /// The counters of disks and links did not increase by the written bytes.
    #[error(
        "writes to {0} did not increase any disk or network byte counter, so the run would measure only memory \
         throughput"
    )]
    WritesCached(PathBuf),

    /// The counters of disks and links did not increase by the read bytes.
    #[error(
        "reads from {0} were served from a local cache that cannot be bypassed, so the run would measure only memory \
         throughput"
    )]
    ReadsCached(PathBuf),

    /// The cached fraction of a sweep's default data set exceeds `MAX_CACHED_RATIO`.
    #[error(
        "sweep aborted: {} of the reads from {} of input files in {directory} had server cache latency; set a \
         --file-size that exceeds the server cache size, or any --file-size for flash storage",
        format_percent(*cached_ratio),
        format_bytes(*data_set_bytes as f64)
    )]
    ServerCached {
        /// The directory under test.
        directory: PathBuf,
        /// The total size of the input files in bytes.
        data_set_bytes: u64,
        /// The fraction of sampled reads that had the latency of a cache hit.
        cached_ratio: f64,
    },

    /// No scratch directory could be opened. Contains the error of the first candidate.
    #[error("{0}; set --scratch to a directory on a local disk, or use --mode direct")]
    ScratchUnusable(Box<ExperimentError>),

    /// The test files would exceed `RLIMIT_FSIZE`.
    #[error(
        "the file size of {} exceeds the RLIMIT_FSIZE limit of {} (ulimit -f)",
        format_bytes(*file_bytes as f64),
        format_bytes(*limit_bytes as f64)
    )]
    FileSizeLimit {
        /// The size of each test file in bytes.
        file_bytes: u64,
        /// The soft limit of `RLIMIT_FSIZE` in bytes.
        limit_bytes: u64,
    },

    /// The total size of the test files would exceed `usable_bytes`.
    #[error(
        "insufficient space for {} of {} in {directory}: {} is available, of which the run may use {}",
        format_count(*file_count as u64, "file"),
        format_bytes(*file_bytes as f64),
        format_bytes(*available_bytes as f64),
        format_bytes(*usable_bytes as f64)
    )]
    InsufficientSpace {
        /// The directory under test or the scratch directory.
        directory: PathBuf,
        /// The number of test files.
        file_count: usize,
        /// The size of each test file in bytes.
        file_bytes: u64,
        /// The space that is available to unprivileged users in bytes (`f_bavail` times `f_frsize`).
        available_bytes: u64,
        /// The part of `available_bytes` that an experiment may use.
        usable_bytes: u64,
    },

    /// The files of `qualify --full` do not fit on the file system at `mount_point`.
    #[error(
        "insufficient space on {mount_point} for --full, which reserves 10% of the file system size: {} is usable \
         per file, and the minimum is {}",
        format_bytes(*max_file_bytes as f64),
        format_bytes(*min_file_bytes as f64)
    )]
    InsufficientSpaceForFullMethod {
        /// The mount point of the file system under test.
        mount_point: String,
        /// The largest file size in bytes at which the files of all streams fit in the unreserved space.
        max_file_bytes: u64,
        /// The value of `MIN_FILE_BYTES`.
        min_file_bytes: u64,
    },

    /// The available space decreased below `SpaceBudget::get_min_available_bytes` during the run.
    #[error(
        "run aborted: the available space on {mount_point} decreased to {}, which is below the minimum of {}",
        format_bytes(*available_bytes as f64),
        format_bytes(*min_available_bytes as f64)
    )]
    ReserveExhausted {
        /// The result of `SpaceBudget::get_min_available_bytes`.
        min_available_bytes: u64,
        /// The mount point of the file system.
        mount_point: String,
        /// The space that is available to unprivileged users in bytes (`f_bavail` times `f_frsize`).
        available_bytes: u64,
    },

    /// A write failed with `EDQUOT`.
    #[error(
        "a quota on {mount_point} is exceeded, either of uid {uid} or of the directory's group or project; run \
         `{quota_command}` for details ({error})"
    )]
    QuotaExceeded {
        /// The mount point of the file system.
        mount_point: String,
        /// The effective uid of this process.
        uid: u32,
        /// The command that shows quotas on this type of file system.
        quota_command: &'static str,
        /// The `WorkloadError` of the call that failed with `EDQUOT`.
        error: WorkloadError,
    },

    /// `--record` exceeds the size of the input files.
    #[error(
        "--record {} exceeds the file size of {}; increase --file-size",
        format_bytes(*record_bytes as f64),
        format_bytes(*file_bytes as f64)
    )]
    RecordTooLarge {
        /// The value of `--record` in bytes.
        record_bytes: u64,
        /// The size of each input file in bytes.
        file_bytes: u64,
    },

    /// The CPU topology could not be read, and `--streams` is not set.
    #[error("cannot read the physical core count from the CPU topology; set --streams")]
    UnknownCoreCount,

    /// `MemTotal` could not be read from `/proc/meminfo`.
    #[error("cannot read MemTotal in /proc/meminfo")]
    UnknownMemorySize,

    /// `MemTotal` per stream is below `MIN_MEMORY_BYTES_PER_STREAM`, which `qualify --full` requires.
    #[error(
        "--full requires 4 GB of memory for each stream, but MemTotal is {} for {}; set --streams or --size",
        format_bytes(*memory_bytes as f64),
        format_count(*stream_count as u64, "stream")
    )]
    InsufficientMemory {
        /// The value of `MemTotal` in `/proc/meminfo`, in bytes.
        memory_bytes: u64,
        /// The number of streams on this node.
        stream_count: usize,
    },

    /// Another run of this user used the rendezvous directory for longer than the join timeout.
    #[error("rendezvous directory {directory} is in use by another run with leader {leader_name}")]
    RunInProgress {
        /// The name of the other run's leader.
        leader_name: String,
        /// The directory on shared storage in which the nodes exchange their state files.
        directory: PathBuf,
    },

    /// The leader with this name had admitted `--nodes` nodes before this node tried to join.
    #[error("leader {0} rejected this node because the node count has already reached --nodes")]
    NotAdmitted(String),

    /// Another node failed or did not join. The message names that node, so all nodes print the message unchanged.
    #[error("{0}")]
    Peer(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn storage_hang_message_appends_evidence_only_if_present() {
        let format_message = |evidence: Option<&str>| {
            let idle_time = Duration::from_secs(30);
            let evidence = evidence.map(String::from);
            ExperimentError::StorageHang { locations: "/data".into(), idle_time, evidence }.to_string()
        };
        assert_eq!(format_message(None), "I/O in /data timed out after 30 s");
        assert_eq!(format_message(Some("sda")), "I/O in /data timed out after 30 s: sda");
    }
}
