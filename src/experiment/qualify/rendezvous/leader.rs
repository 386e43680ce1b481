//! The node that admits the followers and runs the plan. Writes each command to its state file, reads the results from
//! the followers' state files, and yields the report.

use std::time::{Duration, Instant};

use super::node_state::NodeState;
use super::state_file::{FOLLOWER_FILE_PREFIX, LEADER_FILE_NAME, LocalStateFile, PeerStateFile};
use super::{get_join_timeout, get_state_poll_interval};
use crate::experiment::error::{ExperimentError, Result};
use crate::experiment::qualify::command::{NodeGroup, NodeResult, PassResult, StreamCommand};
use crate::experiment::qualify::node_info::NodeInfo;
use crate::experiment::qualify::streams::StreamSet;
use crate::experiment::qualify::{QualifyOptions, QualifyReport, plan};
use crate::experiment::runner::ExperimentRunner;
use crate::util::format::{format_count, format_duration};
use crate::workload::{self, PrivateDirectory};

/// The `NodeGroup` of a multi-node run, which publishes each `StreamCommand` and collects the followers' results.
struct LeaderNode {
    local_file: LocalStateFile,
    followers: FollowerSet,
    streams: StreamSet,
}

/// The state files of the admitted followers.
struct FollowerSet {
    directory: PrivateDirectory,
    /// The state files, sorted by rank once all followers have joined.
    files: Vec<PeerStateFile>,
    poll_interval: Duration,
    last_poll_time: Instant,
}

/// Runs as the leader in the rendezvous `directory`, which this node has created.
pub fn run_as_leader(
    runner: &mut ExperimentRunner,
    state: NodeState,
    directory: PrivateDirectory,
    options: &QualifyOptions,
) -> Result<QualifyReport> {
    let mut leader = LeaderNode {
        streams: StreamSet::new(directory.clone(), state.node.stream_count, options),
        local_file: LocalStateFile::new(state, LEADER_FILE_NAME.into(), directory.clone(), runner.stop_flag().clone()),
        followers: FollowerSet {
            directory,
            files: Vec::new(),
            poll_interval: get_state_poll_interval(options.node_count),
            last_poll_time: Instant::now(),
        },
    };
    let result = leader.coordinate_run(runner, options);

    leader.local_file.state.payload.report = result.as_ref().ok().cloned();
    let mut remaining_followers = leader.followers.files;
    remaining_followers.retain(|follower| follower.get_heartbeat_age() < runner.timeout());
    leader.local_file.publish_exit_status(runner, result.as_ref().err(), |directory| {
        remaining_followers.retain_mut(|follower| {
            follower.refresh_state(directory);
            !follower.has_exited()
        });
        remaining_followers.is_empty()
    });
    result
}

impl LeaderNode {
    fn coordinate_run(&mut self, runner: &mut ExperimentRunner, options: &QualifyOptions) -> Result<QualifyReport> {
        self.wait_for_followers(runner, options)?;
        // All nodes must have joined, because a late node would reuse the index of a removed rendezvous directory.
        runner.remove_stale_directories()?;
        plan::run_plan(runner, self, options)
    }

    /// Admits `options.node_count - 1` followers, and then publishes their ranks in `follower_file_names`.
    fn wait_for_followers(&mut self, runner: &mut ExperimentRunner, options: &QualifyOptions) -> Result<()> {
        let start_time = Instant::now();
        let join_timeout = get_join_timeout(runner);
        let follower_count = options.node_count - 1;
        self.local_file.publish_state(runner)?;
        while self.followers.files.len() < follower_count {
            runner.sleep_and_report_progress(self.followers.poll_interval)?;
            self.followers.admit_new_followers(&self.local_file.state, follower_count)?;
            self.followers.poll_followers_if_due(runner)?;
            if start_time.elapsed() > join_timeout && self.followers.files.len() < follower_count {
                let joined_names: Vec<_> = self.list_nodes().into_iter().map(|node| node.name).collect();
                return Err(ExperimentError::Peer(describe_missing_nodes(&joined_names, options, join_timeout)));
            }
        }
        self.followers.files.sort_by(|left, right| left.get_node_name().cmp(right.get_node_name()));
        self.local_file.state.follower_file_names =
            self.followers.files.iter().map(|follower| follower.file_name().into()).collect();
        self.local_file.publish_state(runner)
    }
}

impl NodeGroup for LeaderNode {
    fn list_nodes(&self) -> Vec<NodeInfo> {
        let follower_states = self.followers.files.iter().filter_map(PeerStateFile::state);
        std::iter::once(&self.local_file.state).chain(follower_states).map(|state| state.node.clone()).collect()
    }

    fn run_pass(&mut self, runner: &mut ExperimentRunner, command: StreamCommand) -> Result<PassResult> {
        let followers = &mut self.followers;
        // Send no command while a follower's heartbeat is older than the timeout: saturated storage extends the
        // heartbeat timeout, so more load would delay the detection of a failed node.
        while followers.files.iter().any(|follower| follower.get_heartbeat_age() > runner.timeout()) {
            followers.sleep_and_poll_followers(runner)?;
        }
        let state = &mut self.local_file.state;
        state.command_number += 1;
        state.payload.command = Some(command);
        state.payload.stage = runner.get_current_stage().cloned();
        let command_number = state.command_number;
        self.local_file.publish_state(runner)?;
        let command_time = Instant::now();
        // The followers read the command within one poll interval, so the leader starts in the middle of that interval.
        runner.sleep_and_report_progress(followers.poll_interval / 2)?;
        let leader_result =
            self.streams.execute_command(runner, command, |runner| followers.poll_followers_if_due(runner))?;
        loop {
            if let Some(mut node_results) = followers.collect_results(command.node_count - 1, command_number) {
                node_results.insert(0, leader_result);
                let group_duration = (command.node_count > 1).then(|| command_time.elapsed());
                return Ok(PassResult { node_results, group_duration });
            }
            followers.sleep_and_poll_followers(runner)?;
        }
    }
}

impl FollowerSet {
    /// Adds new state files, up to `max_count` in total. Fails if a follower is incompatible with `leader_state`.
    fn admit_new_followers(&mut self, leader_state: &NodeState, max_count: usize) -> Result<()> {
        for file_name in workload::list_entry_names(&self.directory.handle) {
            // A `file_name` that contains `.` is the temporary file of an unfinished `write_text_file` call.
            let is_state_file = file_name.starts_with(FOLLOWER_FILE_PREFIX) && !file_name.contains('.');
            let is_admitted = self.files.iter().any(|follower| follower.file_name() == file_name);
            if !is_state_file || is_admitted || self.files.len() >= max_count {
                continue;
            }
            let mut follower = PeerStateFile::new(file_name);
            follower.refresh_state(&self.directory);
            let Some(follower_state) = follower.state() else { continue };
            let compatibility = leader_state.check_compatibility(follower_state);
            // An incompatible follower is added too, so that the leader waits until that follower has read the error.
            self.files.push(follower);
            compatibility?;
        }
        Ok(())
    }

    /// Reads the state files if `poll_interval` has elapsed. Fails if a follower has failed or timed out.
    fn poll_followers_if_due(&mut self, runner: &ExperimentRunner) -> Result<()> {
        if self.last_poll_time.elapsed() < self.poll_interval {
            return Ok(());
        }
        self.last_poll_time = Instant::now();
        for follower in &mut self.files {
            follower.refresh_state(&self.directory);
            follower.check_liveness(runner)?;
        }
        Ok(())
    }

    fn sleep_and_poll_followers(&mut self, runner: &mut ExperimentRunner) -> Result<()> {
        runner.sleep_and_report_progress(self.poll_interval)?;
        self.poll_followers_if_due(runner)
    }

    /// Returns the results of the first `follower_count` followers for `command_number`, or `None` if a result is
    /// missing.
    fn collect_results(&self, follower_count: usize, command_number: u64) -> Option<Vec<NodeResult>> {
        let mut results = Vec::new();
        for follower in &self.files[..follower_count] {
            let state = follower.state().filter(|state| state.command_number == command_number)?;
            results.push(state.payload.result.clone()?);
        }
        Some(results)
    }
}

/// Returns a message that lists `joined_names`, and the missing nodes by name if `options` has their names.
fn describe_missing_nodes(joined_names: &[String], options: &QualifyOptions, join_timeout: Duration) -> String {
    let has_joined =
        |hostname: &str| joined_names.iter().any(|name| get_short_hostname(name) == get_short_hostname(hostname));
    let missing_names: Vec<_> =
        options.expected_hostnames.iter().filter(|hostname| !has_joined(hostname)).cloned().collect();
    let missing_nodes = if missing_names.is_empty() {
        format_count((options.node_count - joined_names.len()) as u64, "node")
    } else {
        missing_names.join(", ")
    };
    format!(
        "{missing_nodes} did not join within {}; {} of {} nodes joined: {}",
        format_duration(join_timeout.as_secs_f64()),
        joined_names.len(),
        options.node_count,
        joined_names.join(", ")
    )
}

/// Returns `node_name` without its domain and its pid suffix.
fn get_short_hostname(node_name: &str) -> &str {
    node_name.split(['.', ' ']).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_nodes_message_lists_hostnames_or_node_count() {
        let joined_names = ["n1.example.org (pid 7)".into(), "n2 (pid 8)".into()];
        for (hostnames, expected_subject) in [(&["n1", "n2.example.org", "n3", "n10"][..], "n3, n10"), (&[], "2 nodes")]
        {
            let expected_hostnames = hostnames.iter().map(ToString::to_string).collect();
            let options = QualifyOptions { node_count: 4, expected_hostnames, ..QualifyOptions::default() };
            assert_eq!(
                describe_missing_nodes(&joined_names, &options, Duration::from_secs(10)),
                format!(
                    "{expected_subject} did not join within 10 s; 2 of 4 nodes joined: n1.example.org (pid 7), n2 (pid 8)"
                )
            );
        }
    }
}
