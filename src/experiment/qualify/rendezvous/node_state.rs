//! The format of the state file, which is the only file that a node writes for the other nodes.
//!
//! The header, which is every key except `payload`, must keep its JSON key names in all versions. Nodes of different
//! versions can then read each other's names and exit status, and report the mismatch instead of timing out.

use serde::{Deserialize, Serialize};

use crate::experiment::error::{ExperimentError, Result};
use crate::experiment::progress::ExperimentStage;
use crate::experiment::qualify::command::{NodeResult, StreamCommand};
use crate::experiment::qualify::node_info::NodeInfo;
use crate::experiment::qualify::{QualifyOptions, QualifyReport};

/// All nodes of a run must have this version. Increment the protocol number when [`NodePayload`] changes in a release.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (protocol 2)");

/// The content of a node's state file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeState {
    /// The node that writes the file.
    pub node: NodeInfo,
    /// The writer's [`VERSION`]. Protocol 1 has no such key.
    version: Option<String>,
    /// The options that must be equal on all nodes. Ends with [`VERSION`], because protocol 1 compares only this key.
    #[serde(rename = "terms")]
    shared_options: String,
    /// The number of the leader's current command, or of a follower's last executed command. The first command is 1.
    #[serde(rename = "serial")]
    pub command_number: u64,
    /// The `NodeExitStatus` of the writer, or `None` until that node exits.
    #[serde(rename = "farewell")]
    pub exit_status: Option<NodeExitStatus>,
    /// For the leader, the state file names of the followers in rank order. Empty until all followers have joined.
    #[serde(rename = "roster")]
    pub follower_file_names: Vec<String>,
    /// The version-specific fields. Empty if the writer's `version` differs from `VERSION`.
    #[serde(default)]
    pub payload: NodePayload,
}

/// The part of a state file that only nodes of the same version read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodePayload {
    /// For the leader, the current command.
    pub command: Option<StreamCommand>,
    /// For the leader, the stage that `command` belongs to.
    pub stage: Option<ExperimentStage>,
    /// For the leader, the report of a completed run.
    pub report: Option<QualifyReport>,
    /// For a follower, the result of its last executed command.
    pub result: Option<NodeResult>,
}

/// The exit status that a node publishes in its state file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NodeExitStatus {
    /// The node completed the run without an error.
    #[serde(rename = "Ok")]
    Completed,
    /// The run failed. The message names the node that caused the failure.
    #[serde(rename = "Err")]
    Failed(String),
}

impl NodeState {
    /// Creates the state of `node` before its first command.
    pub fn new(node: NodeInfo, options: &QualifyOptions) -> Self {
        let size_option = options.file_bytes.map(|bytes| format!(" --size {bytes}")).unwrap_or_default();
        let full_option = if options.is_full { " --full" } else { "" };
        Self {
            node,
            version: Some(VERSION.into()),
            shared_options: format!("--nodes {}{size_option}{full_option} in ioregime {VERSION}", options.node_count),
            command_number: 0,
            exit_status: None,
            follower_file_names: Vec::new(),
            payload: NodePayload::default(),
        }
    }

    /// Parses a state file, and ignores the payload of another version. Returns `None` if `text` is invalid.
    pub fn from_json(text: &str) -> Option<Self> {
        let mut object: serde_json::Map<String, serde_json::Value> = serde_json::from_str(text).ok()?;
        if object.get("version").is_none_or(|version| version != VERSION) {
            object.remove("payload");
        }
        serde_json::from_value(object.into()).ok()
    }

    /// Fails if `follower` differs from this node in `version` or `shared_options`.
    pub fn check_compatibility(&self, follower: &Self) -> Result<()> {
        let leader_name = &self.node.name;
        let follower_name = &follower.node.name;
        if follower.version != self.version {
            let follower_version = follower.version.as_deref().unwrap_or("with protocol 1");
            return Err(ExperimentError::Peer(format!(
                "{follower_name} runs ioregime {follower_version}, but {leader_name} runs ioregime {VERSION}; \
                 install the same version on all nodes"
            )));
        }
        if follower.shared_options != self.shared_options {
            return Err(ExperimentError::Peer(format!(
                "{follower_name} was started with {}, but {leader_name} was started with {}",
                follower.shared_options, self.shared_options
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn create_state(name: &str, is_full: bool) -> NodeState {
        let node = NodeInfo { name: name.into(), ..NodeInfo::default() };
        NodeState::new(node, &QualifyOptions { node_count: 2, is_full, ..QualifyOptions::default() })
    }

    /// Returns the keys that protocol 1 requires, and an exit status.
    fn create_protocol_1_json() -> Value {
        json!({
            "node": {"name": "b", "streams": 0, "memory_bytes": 0, "cpus": 0, "floor_per_core": 0.0},
            "terms": "--nodes 2", "serial": 0, "farewell": {"Err": "message"}, "roster": [],
        })
    }

    #[test]
    fn serialized_header_matches_protocol_1_except_shared_options() {
        let state =
            NodeState { exit_status: Some(NodeExitStatus::Failed("message".into())), ..create_state("b", false) };
        let actual = serde_json::to_value(state).unwrap();
        for (key, expected) in create_protocol_1_json().as_object().unwrap() {
            assert_eq!(
                actual[key] == *expected,
                key != "terms",
                "header key {key} is {}; expected only `terms` to differ from the protocol 1 value {expected}",
                actual[key]
            );
        }
    }

    #[test]
    fn follower_of_other_version_is_parsed_and_rejected() {
        let mut newer_json = create_protocol_1_json();
        newer_json["version"] = "9.0.0 (protocol 7)".into();
        newer_json["payload"] = json!({"command": "unknown format"});
        for (json, expected) in [(create_protocol_1_json(), "with protocol 1"), (newer_json, "9.0.0 (protocol 7)")] {
            let follower = NodeState::from_json(&json.to_string()).unwrap();
            assert_eq!(follower.exit_status, Some(NodeExitStatus::Failed("message".into())));
            let message = create_state("a", false).check_compatibility(&follower).unwrap_err().to_string();
            assert!(
                message.starts_with(&format!("b runs ioregime {expected}, but a runs")),
                "expected a version mismatch error with {expected:?}, got: {message}"
            );
        }
    }

    #[test]
    fn follower_of_same_version_is_accepted_only_with_equal_options() {
        let leader = create_state("a", false);
        assert!(leader.check_compatibility(&create_state("b", false)).is_ok());
        let message = leader.check_compatibility(&create_state("b", true)).unwrap_err().to_string();
        assert!(
            message.starts_with("b was started with --nodes 2 --full"),
            "expected an option mismatch error for --full, got: {message}"
        );
    }
}
