//! Reads the core count, memory size and host name of this node, and yields a `NodeInfo`.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::QualifyOptions;
use crate::experiment::error::{ExperimentError, Result};
use crate::experiment::storage::read_single_sample;
use crate::source::host::memory;
use crate::sys::hostname::get_hostname;
use crate::sys::rootfs::{LiveRootFs, RootFs};
use crate::workload::WorkloadError;

/// The full method requires 4 GB per stream. The margin is for memory that the kernel excludes from `MemTotal`.
const MIN_MEMORY_BYTES_PER_STREAM: u64 = 3_500_000_000;

/// A node that participates in a run. Its JSON keys are part of the state file header that all versions read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeInfo {
    /// The host name, followed by the pid of the parent process if `--nodes` exceeds 1.
    pub name: String,
    /// The number of concurrent streams on the node.
    #[serde(rename = "streams")]
    pub stream_count: usize,
    /// The value of `MemTotal` in `/proc/meminfo`, in bytes.
    pub memory_bytes: u64,
    /// The number of CPUs that the worker process may run on.
    #[serde(rename = "cpus")]
    pub cpu_count: usize,
    /// The node's throughput target per core, in bytes per second.
    pub floor_per_core: f64,
}

impl NodeInfo {
    /// Reads the description of this node from `root_path`. Fails if `--full` is set without `--size` and `MemTotal`
    /// per stream is below `MIN_MEMORY_BYTES_PER_STREAM`.
    pub fn from_local_node(root_path: &Path, options: &QualifyOptions) -> Result<Self> {
        let mut root_fs = LiveRootFs::new(root_path);
        let core_count = read_single_sample(&mut root_fs).topology.get().map(|topology| topology.physical_core_count);
        let stream_count = options.stream_count.or(core_count).ok_or(ExperimentError::UnknownCoreCount)?;
        let meminfo = root_fs.read_file("proc/meminfo").map_err(|_| ExperimentError::UnknownMemorySize)?;
        let memory_bytes =
            memory::parse_meminfo_bytes(&meminfo, "MemTotal:").ok_or(ExperimentError::UnknownMemorySize)?;
        let is_sized_by_memory = options.is_full && options.file_bytes.is_none();
        if is_sized_by_memory && memory_bytes / (stream_count as u64) < MIN_MEMORY_BYTES_PER_STREAM {
            return Err(ExperimentError::InsufficientMemory { memory_bytes, stream_count });
        }
        let cpu_count = std::thread::available_parallelism()
            .map_err(WorkloadError::map_io_error("determine the number of CPUs available to this process"))?
            .get();
        Ok(Self { name: get_hostname(), stream_count, memory_bytes, cpu_count, floor_per_core: options.floor_per_core })
    }
}

/// Returns the number of streams on all `nodes`.
pub fn count_streams(nodes: &[NodeInfo]) -> usize {
    nodes.iter().map(|node| node.stream_count).sum()
}
