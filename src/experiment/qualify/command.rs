//! Defines the `StreamCommand` that `run_plan` sends to a `NodeGroup`, and the `NodeResult` that each node returns.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::node_info::NodeInfo;
use crate::experiment::RegimeLabel;
use crate::experiment::error::Result;
use crate::experiment::runner::ExperimentRunner;

/// The minimum ratio of the slowest stream's time to `group_duration` at which the nodes are considered concurrent.
const MIN_OVERLAP_RATIO: f64 = 0.9;

/// The nodes that participate in a run.
pub trait NodeGroup {
    /// Returns the nodes in the order in which `run_plan` adds them as the node count increases. Index 0 is the local
    /// node.
    fn list_nodes(&self) -> Vec<NodeInfo>;

    /// Executes `command` on the first `command.node_count` nodes, and waits for their results.
    fn run_pass(&mut self, runner: &mut ExperimentRunner, command: StreamCommand) -> Result<PassResult>;
}

/// The operation that each stream performs on its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamOperation {
    /// Unlinks the stream's test file.
    Remove,
    /// Creates, writes and syncs the stream's test file.
    Write,
    /// Reads the stream's test file and verifies its content.
    Read,
}

/// The parameters of one pass, in which each stream performs one operation on its file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StreamCommand {
    /// The operation of every stream.
    pub operation: StreamOperation,
    /// The first `node_count` nodes of the group execute the command.
    pub node_count: usize,
    /// The size of each stream's file in bytes.
    pub file_bytes: u64,
    /// Whether the total file size of each node is at least its `MemTotal`, so that no page cache eviction is required.
    pub exceeds_memory: bool,
}

/// The result of one `StreamCommand` on one node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeResult {
    /// The wall time of each stream in seconds.
    pub stream_seconds: Vec<f64>,
    /// Whether the byte counters of the disks and links increased by less than `TrafficVerifier` requires.
    pub is_served_from_memory: bool,
    /// The regime of the storage during the current stage.
    pub label: RegimeLabel,
}

/// The results of one `StreamCommand` on all nodes that executed that command.
pub struct PassResult {
    /// One `NodeResult` for each node, in the order of `NodeGroup::list_nodes`.
    pub node_results: Vec<NodeResult>,
    /// The time from sending the command to receiving the last result. `None` for a single node.
    pub group_duration: Option<Duration>,
}

impl PassResult {
    /// Iterates over the wall times of the streams of all nodes.
    pub fn iter_stream_seconds(&self) -> impl Iterator<Item = f64> {
        self.node_results.iter().flat_map(|result| &result.stream_seconds).copied()
    }

    /// Returns the wall time of the slowest stream, but at least [`MIN_OVERLAP_RATIO`] of `group_duration`. With start
    /// skew the nodes contend for the storage during only part of the pass, so `stream_seconds` overstates the
    /// throughput.
    pub fn get_effective_duration_seconds(&self) -> f64 {
        let group_seconds = self.group_duration.unwrap_or_default().as_secs_f64();
        self.get_slowest_stream_seconds().max(MIN_OVERLAP_RATIO * group_seconds)
    }

    /// Returns the factor, at least 1, by which the stream times are scaled to compensate for start skew between nodes.
    pub fn get_skew_factor(&self) -> f64 {
        self.get_effective_duration_seconds() / self.get_slowest_stream_seconds()
    }

    fn get_slowest_stream_seconds(&self) -> f64 {
        self.iter_stream_seconds().fold(0.0, f64::max)
    }
}
