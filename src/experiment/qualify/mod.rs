//! Measures the throughput per physical core, by the method of SAS's `rhel_iotest.sh` or a short form of that method.
//!
//! One node runs the `plan`, which issues commands. Every node, including the leader, executes the commands with its
//! `streams`. Several nodes exchange commands and results through a `rendezvous` directory. The result is a `report`.

mod command;
mod node_info;
mod plan;
mod rendezvous;
mod report;
mod sizing;
mod streams;

pub use report::{NodeCountResult, QualifyReport, ThroughputResult};

use serde::{Deserialize, Serialize};

use super::error::Result;
use super::runner::ExperimentRunner;
use command::{NodeGroup, PassResult, StreamCommand};
use node_info::NodeInfo;
use streams::StreamSet;

/// The options of `ioregime qualify`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QualifyOptions {
    /// The number of streams on this node. `None` means one for each physical core.
    pub stream_count: Option<usize>,
    /// The size of each stream's file in bytes. `None` selects the size automatically.
    pub file_bytes: Option<u64>,
    /// `true` if `--full` is set, which selects the full method of `rhel_iotest.sh`.
    pub is_full: bool,
    /// The number of nodes that participate in the run (`--nodes`).
    pub node_count: usize,
    /// The host names of the nodes, for reporting the nodes that do not join. Empty if the names are unknown.
    pub expected_hostnames: Vec<String>,
    /// The throughput target per core, in bytes per second.
    pub floor_per_core: f64,
}

/// A `NodeGroup` that contains only the local node.
struct SingleNodeGroup {
    node: NodeInfo,
    streams: StreamSet,
}

impl NodeGroup for SingleNodeGroup {
    fn list_nodes(&self) -> Vec<NodeInfo> {
        vec![self.node.clone()]
    }

    fn run_pass(&mut self, runner: &mut ExperimentRunner, command: StreamCommand) -> Result<PassResult> {
        let node_result = self.streams.execute_command(runner, command, |_| Ok(()))?;
        Ok(PassResult { node_results: vec![node_result], group_duration: None })
    }
}

/// Runs `qualify` on this node, together with other nodes if `options.node_count` exceeds 1.
pub(super) fn run_qualify(runner: &mut ExperimentRunner, options: &QualifyOptions) -> Result<QualifyReport> {
    let node = NodeInfo::from_local_node(runner.root_path(), options)?;
    if options.node_count > 1 {
        return rendezvous::join_or_lead_run(runner, node, options);
    }
    runner.remove_stale_directories()?;
    let directory = runner.create_directory(runner.storage().path().into(), "qualify")?;
    let streams = StreamSet::new(directory, node.stream_count, options);
    plan::run_plan(runner, &mut SingleNodeGroup { node, streams }, options)
}
