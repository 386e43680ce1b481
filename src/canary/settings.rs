//! The validated settings of one canary, parsed from the configuration.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// The settings of one canary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CanarySettings {
    /// The unique name, which is the value of the `canary` label.
    pub name: Arc<str>,
    /// The directory, file or command to probe.
    pub target: CanaryTarget,
    /// The maximum time between the starts of two probes.
    pub interval: Duration,
    /// The time after which a system call or a command counts as timed out.
    pub timeout: Duration,
    /// The time between probes that write. If `None`, every probe writes on local storage, and one in
    /// `PROBES_PER_WRITE` probes writes on other storage.
    pub write_interval: Option<Duration>,
    /// The interval and file size of the periodic throughput measurement, or `None` to disable the measurement.
    pub stream: Option<StreamSettings>,
    /// The type of file system that must be mounted at the path.
    pub fs_type: Option<String>,
    /// Whether the canary also reads one file on every OST.
    pub per_ost: bool,
    /// Whether the canary keeps probing an idle automount, which then never expires.
    pub keeps_mounted: bool,
    /// Whether a command's output is captured for display on a terminal. The output can contain secrets.
    pub captures_output: bool,
    /// Whether this is the implicit canary in the state directory. That canary creates missing parent directories,
    /// and does not probe a file system in memory.
    pub is_default: bool,
}

impl CanarySettings {
    /// The default of `interval`.
    pub const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);
    /// The default of `timeout`.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
    /// The default of `stream` for a configured directory.
    pub const DEFAULT_STREAM: StreamSettings = StreamSettings { interval: Duration::from_secs(300), bytes: 8 << 20 };

    /// Returns the implicit canary, which probes the state directory when no canary is configured.
    pub fn from_state_directory(directory: &Path) -> Self {
        Self {
            name: "state".into(),
            target: CanaryTarget::Directory(directory.to_owned()),
            interval: Self::DEFAULT_INTERVAL,
            timeout: Self::DEFAULT_TIMEOUT,
            write_interval: None,
            stream: None,
            fs_type: None,
            per_ost: false,
            keeps_mounted: false,
            captures_output: false,
            is_default: true,
        }
    }
}

/// The directory, file or command that a canary probes. Each distinct target has its own worker process.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CanaryTarget {
    /// A directory in which each node writes and reads files in its own subdirectory.
    Directory(PathBuf),
    /// An existing file, which is only read.
    File(PathBuf),
    /// The per-OST files under a directory. Their reads need a separate worker, because the directory's worker can be
    /// blocked on the OST that these reads should identify.
    OstFiles(PathBuf),
    /// An external command, which succeeds if it exits with status 0.
    Command {
        /// The executable's name or path.
        program: String,
        /// The command-line arguments of `program`, which can contain secrets.
        arguments: Vec<String>,
    },
}

impl CanaryTarget {
    /// Returns the path of the directory or file, or `None` for a command.
    pub fn get_path(&self) -> Option<&Path> {
        match self {
            Self::Directory(path) | Self::File(path) | Self::OstFiles(path) => Some(path),
            Self::Command { .. } => None,
        }
    }
}

/// The settings of a stream: a periodic uncached write and read of one file, which measures throughput.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamSettings {
    /// The time between streams. `StreamSchedule` extends this interval if the total rate of all nodes would exceed
    /// `MAX_STREAM_BYTES_PER_SECOND`.
    pub interval: Duration,
    /// The size of the test file in bytes.
    pub bytes: u64,
}
