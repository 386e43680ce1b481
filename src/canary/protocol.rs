//! The messages between the daemon and a canary worker, each encoded as one line of JSON.
//!
//! The first line to a worker is the `Option<UserIdentity>` to run as. Each later line is a [`CanaryRequest`], to
//! which the worker replies with any number of [`CanaryMessage::Progress`] and one [`CanaryMessage::Response`].

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::status::{OstProbeMap, ProbeOperation};
use crate::sys::mounts::Mount;
use crate::workload::WorkloadError;

/// The time between two [`CanaryRequest::ReadOsts`] requests.
pub const OST_REQUEST_INTERVAL: Duration = Duration::from_secs(2);

/// The path on which a request operates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeLocation {
    /// The configured path, which can contain symbolic links.
    pub path: PathBuf,
    /// The role of `path`: canary directory, state directory or file.
    pub kind: LocationKind,
    /// The type of file system that must be mounted at `path`.
    pub fs_type: Option<String>,
}

/// The role of a [`ProbeLocation`], which determines what the worker may create.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LocationKind {
    /// A configured directory. The worker creates the directory only if its parent exists and `check_creation_allowed`
    /// has verified the mount.
    CanaryDirectory,
    /// The state directory, which the worker creates with all missing parents.
    StateDirectory,
    /// The existing file of a read-only canary.
    File,
}

/// An operation that the daemon requests from a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CanaryRequest {
    /// Measures read, write and metadata latency in this node's subdirectory of `location`.
    ProbeDirectory {
        /// The directory that contains the subdirectory of each node.
        location: ProbeLocation,
        /// The time between writes. If zero, every probe writes.
        write_interval: Duration,
        /// Whether the worker may skip the probe, so that an idle automount can expire.
        may_pause: bool,
    },
    /// Times a read of an existing file, and a lookup in the file's directory.
    ProbeFile {
        /// The path and expected file system type of the file to read.
        location: ProbeLocation,
        /// Whether the worker may skip the probe, so that an idle automount can expire.
        may_pause: bool,
    },
    /// Measures the throughput of an uncached write and read.
    RunStream {
        /// The directory that contains the subdirectory of each node.
        location: ProbeLocation,
        /// The size of the test file in bytes.
        bytes: u64,
    },
    /// Starts the next batch of per-OST reads, and returns the status of all OSTs without waiting for the reads.
    ReadOsts(ProbeLocation),
    /// Runs `program` with `arguments`, and measures its wall-clock duration.
    RunCommand {
        /// The executable's name or path.
        program: String,
        /// The command-line arguments that are passed to `program`.
        arguments: Vec<String>,
        /// The time after which the command is killed.
        timeout: Duration,
        /// If `true`, `CanaryResponse::text` contains the command's standard output and standard error.
        captures_output: bool,
    },
    /// Reads the file `name` in this node's subdirectory of `location`.
    ReadStateFile {
        /// The state directory (`state_dir`), which contains this node's subdirectory.
        location: ProbeLocation,
        /// The name of the state file to read, such as `baselines.json`.
        name: String,
    },
    /// Atomically replaces the file `name` in this node's subdirectory of `location` with `text`.
    WriteStateFile {
        /// The state directory (`state_dir`), which contains this node's subdirectory.
        location: ProbeLocation,
        /// The name of the state file to replace, such as `baselines.json`.
        name: String,
        /// The new content of the file `name`.
        text: String,
    },
}

/// A message from a worker to the daemon, encoded as one JSON line.
#[derive(Debug, Serialize, Deserialize)]
pub enum CanaryMessage {
    /// A system call has returned. The timeout applies per call, so each `Progress` message resets the request's wait
    /// time.
    Progress,
    /// The result of the completed `CanaryRequest`.
    Response(Box<CanaryResponse>),
}

/// The result of a [`CanaryRequest`]. A failed request keeps the fields that were set before the failure.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CanaryResponse {
    /// The error of the request, or `None` on success.
    pub error: Option<WorkloadError>,
    /// The mount that contains the request's location.
    pub mount: Option<Mount>,
    /// The result of each `ProbeOperation`: a duration in seconds for a probe or a command, and a throughput in bytes
    /// per second for `CanaryRequest::RunStream`.
    pub measurements: BTreeMap<ProbeOperation, f64>,
    /// Whether the file system rejected `O_DIRECT`.
    pub is_buffered: bool,
    /// Whether the probe was skipped, so that an idle automount can expire.
    pub is_paused: bool,
    /// The number of nodes that have a subdirectory in the canary directory, or 0 if the file system is not shared.
    pub node_count: u32,
    /// The content of a state file, or the output of a command.
    pub text: Option<String>,
    /// The status of each OST, for [`CanaryRequest::ReadOsts`].
    pub ost_probes: OstProbeMap,
}

impl From<WorkloadError> for CanaryResponse {
    fn from(error: WorkloadError) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}
