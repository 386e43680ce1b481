//! A node that reads commands from the leader's state file, executes them, and writes the results to its own state
//! file. Yields the leader's report.

use std::time::{Duration, Instant};

use super::node_state::NodeState;
use super::state_file::{FOLLOWER_FILE_PREFIX, HEARTBEAT_INTERVAL, LocalStateFile, PeerStateFile};
use super::{ExistingRendezvous, get_state_poll_interval};
use crate::experiment::error::{ExperimentError, Result};
use crate::experiment::progress::{ExperimentStage, StageLength};
use crate::experiment::qualify::streams::StreamSet;
use crate::experiment::qualify::{QualifyOptions, QualifyReport};
use crate::experiment::runner::ExperimentRunner;

/// A node of a multi-node run that executes the `StreamCommand`s in the leader's state file.
struct FollowerNode {
    local_file: LocalStateFile,
    leader_file: PeerStateFile,
    poll_interval: Duration,
    last_poll_time: Instant,
}

/// Joins the run in `rendezvous`, and executes commands until the leader publishes the report.
pub fn run_as_follower(
    runner: &mut ExperimentRunner,
    state: NodeState,
    rendezvous: ExistingRendezvous,
    options: &QualifyOptions,
) -> Result<QualifyReport> {
    let ExistingRendezvous { directory, leader_file } = rendezvous;
    let streams = StreamSet::new(directory.clone(), state.node.stream_count, options);
    let file_name = format!("{FOLLOWER_FILE_PREFIX}{:016x}", fastrand::u64(..));
    let mut follower = FollowerNode {
        local_file: LocalStateFile::new(state, file_name, directory.clone(), runner.stop_flag().clone()),
        leader_file,
        poll_interval: get_state_poll_interval(options.node_count),
        last_poll_time: Instant::now(),
    };
    let result = follower.execute_commands(runner, streams);

    // A rejected node must not modify the rendezvous directory. Every other node registers the directory, because that
    // node may be the last to exit.
    if !follower.is_rejected() {
        runner.register_directory(directory);
        follower.local_file.publish_exit_status(runner, result.as_ref().err(), |directory| {
            !directory.is_still_at_path().unwrap_or(false)
        });
    }
    result
}

impl FollowerNode {
    fn execute_commands(&mut self, runner: &mut ExperimentRunner, mut streams: StreamSet) -> Result<QualifyReport> {
        self.local_file.publish_state(runner)?;
        loop {
            runner.sleep_and_report_progress(self.poll_interval)?;
            self.poll_leader_if_due(runner)?;
            let Some(leader_state) = self.leader_file.state() else { continue };
            if let Some(report) = &leader_state.payload.report {
                return Ok(report.clone());
            }
            let command_number = leader_state.command_number;
            if let Some(command) = leader_state.payload.command
                && command_number > self.local_file.state.command_number
                && self.find_rank().is_some_and(|rank| rank < command.node_count)
            {
                let result = streams.execute_command(runner, command, |runner| self.poll_leader_if_due(runner))?;
                self.local_file.state.command_number = command_number;
                self.local_file.state.payload.result = Some(result);
                self.local_file.publish_state(runner)?;
            }
        }
    }

    /// Reads the leader's state file if `poll_interval` has elapsed, and enters the leader's stage. Fails if the leader
    /// has failed, timed out or rejected this node.
    fn poll_leader_if_due(&mut self, runner: &mut ExperimentRunner) -> Result<()> {
        if self.last_poll_time.elapsed() < self.poll_interval {
            return Ok(());
        }
        self.last_poll_time = Instant::now();
        let directory = self.local_file.directory();
        self.leader_file.refresh_state(directory);
        self.leader_file.check_liveness(runner)?;
        let leader_name = self.leader_file.get_node_name();
        // A leader that fails before admitting this node removes the directory without waiting for this node.
        if self.leader_file.get_heartbeat_age() > 2 * HEARTBEAT_INTERVAL
            && !directory.is_still_at_path().unwrap_or(true)
        {
            let path = directory.path.display();
            return Err(ExperimentError::Peer(format!(
                "{leader_name} has exited, and the rendezvous directory {path} has been removed"
            )));
        }
        if self.is_rejected() {
            return Err(ExperimentError::NotAdmitted(leader_name.into()));
        }
        if let Some(leader_state) = self.leader_file.state()
            && let Some(stage) = scale_leader_stage(leader_state, self.local_file.state.node.stream_count)
            && runner.get_current_stage().is_none_or(|current_stage| current_stage.title != stage.title)
        {
            runner.enter_stage(stage);
        }
        Ok(())
    }

    /// Returns the index of this node in the group, in which the leader has index 0.
    fn find_rank(&self) -> Option<usize> {
        let file_names = &self.leader_file.state()?.follower_file_names;
        Some(file_names.iter().position(|name| name == self.local_file.file_name())? + 1)
    }

    /// Returns whether the leader has published `follower_file_names` without the state file name of this node.
    fn is_rejected(&self) -> bool {
        let is_group_complete = self.leader_file.state().is_some_and(|state| !state.follower_file_names.is_empty());
        is_group_complete && self.find_rank().is_none()
    }
}

/// Returns the leader's stage with its byte count scaled to `stream_count` streams. The leader writes its state file
/// only once per command, which can take hours, so each follower computes the progress from its own bytes.
fn scale_leader_stage(leader_state: &NodeState, stream_count: usize) -> Option<ExperimentStage> {
    let mut stage = leader_state.payload.stage.clone()?;
    if let StageLength::Bytes(bytes) = &mut stage.length {
        *bytes = bytes.checked_div(leader_state.node.stream_count as u64)? * stream_count as u64;
    }
    Some(stage)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::qualify::node_info::NodeInfo;

    #[test]
    fn leader_stage_with_byte_length_is_scaled_to_follower_stream_count() {
        let create_stage = |length| ExperimentStage { title: "reading".into(), length, ratio_range: 0.5..0.75 };
        let mut leader_state =
            NodeState::new(NodeInfo { stream_count: 2, ..NodeInfo::default() }, &QualifyOptions::default());
        let time = StageLength::Time(Duration::from_secs(14));
        for (leader_length, expected_length) in [(StageLength::Bytes(200), StageLength::Bytes(400)), (time, time)] {
            leader_state.payload.stage = Some(create_stage(leader_length));
            assert_eq!(scale_leader_stage(&leader_state, 4), Some(create_stage(expected_length)));
        }
    }
}
