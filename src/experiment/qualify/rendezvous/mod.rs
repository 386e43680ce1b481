//! Coordinates the nodes of a run through a rendezvous directory, which is their only communication channel.
//!
//! The node that creates the directory is the [`leader`], and each other node is a [`follower`]. Each node writes one
//! [`state_file`]. Followers read only the leader's file, so the load grows linearly with the number of nodes.
//! A directory whose leader has no heartbeat belongs to an earlier run, and every node continues with the next index.
//! The nodes also skip an entry that is not a private directory of this user.

mod follower;
mod leader;
mod node_state;
mod state_file;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::node_info::NodeInfo;
use super::{QualifyOptions, QualifyReport};
use crate::experiment::ExperimentEvent;
use crate::experiment::error::{ExperimentError, Result};
use crate::experiment::runner::{ExperimentRunner, POLL_INTERVAL};
use crate::workload::{FILE_NAME_PREFIX, PrivateDirectory, WorkloadError};
use node_state::NodeState;
use state_file::{LEADER_FILE_NAME, PeerStateFile};

/// The join timeout as a multiple of `--timeout`, which allows for nodes that are started manually.
const JOIN_TIMEOUT_MULTIPLE: u32 = 2;
/// The heartbeat age above which a rendezvous directory is stale. A leader that waits for followers generates no I/O
/// load that could delay its heartbeat.
const ABANDONED_HEARTBEAT_AGE: Duration = Duration::from_secs(6);
/// The poll interval per node, which limits the request rate: each read of a state file is a metadata server request.
const STATE_POLL_INTERVAL_PER_NODE: Duration = Duration::from_millis(2);
/// The upper bound of the poll interval, and therefore of the start skew between nodes.
const MAX_STATE_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A rendezvous directory that another node has created, with the state file of that node.
struct ExistingRendezvous {
    directory: PrivateDirectory,
    leader_file: PeerStateFile,
}

/// The result of polling an [`ExistingRendezvous`].
enum RendezvousStatus {
    /// The leader's heartbeat is current, and the leader accepts followers.
    Joinable,
    /// The leader's heartbeat has timed out.
    Abandoned,
    /// The rendezvous directory has been removed from its path.
    Removed,
}

/// The role of this node in the run.
enum NodeRole {
    /// This node has created the rendezvous directory.
    Leader(PrivateDirectory),
    /// Another node is the leader and accepts followers.
    Follower(Box<ExistingRendezvous>),
}

/// Runs `qualify` as the leader or as a follower, depending on which node creates the rendezvous directory.
pub fn join_or_lead_run(
    runner: &mut ExperimentRunner,
    mut node: NodeInfo,
    options: &QualifyOptions,
) -> Result<QualifyReport> {
    node.name = format!("{} (pid {})", node.name, std::os::unix::process::parent_id());
    let state = NodeState::new(node, options);
    runner.set_initial_title("waiting for the other nodes");
    let mut abandoned_rendezvous = Vec::new();
    let report = match determine_role(runner, &mut abandoned_rendezvous)? {
        NodeRole::Leader(directory) => leader::run_as_leader(runner, state, directory, options)?,
        NodeRole::Follower(rendezvous) => follower::run_as_follower(runner, state, *rendezvous, options)?,
    };
    // A rendezvous directory whose leader heartbeat did not change during this run is stale and can be removed.
    for ExistingRendezvous { directory, mut leader_file } in abandoned_rendezvous {
        leader_file.refresh_state(&directory);
        if leader_file.get_heartbeat_age() > ABANDONED_HEARTBEAT_AGE {
            runner.register_directory(directory);
        }
    }
    Ok(report)
}

/// Creates or finds the first usable rendezvous directory. Adds skipped directories without a heartbeat to
/// `abandoned_rendezvous`.
fn determine_role(
    runner: &mut ExperimentRunner,
    abandoned_rendezvous: &mut Vec<ExistingRendezvous>,
) -> Result<NodeRole> {
    let mut deadline = Instant::now() + get_join_timeout(runner);
    let mut index = 0;
    loop {
        let path = get_rendezvous_path(runner.storage().path(), index);
        let convert_error = WorkloadError::map_io_error(format!("use the rendezvous directory {}", path.display()));
        match PrivateDirectory::create(&path) {
            Ok(directory) => {
                runner.claim_directory(&directory)?;
                return Ok(NodeRole::Leader(directory));
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(convert_error(error).into()),
        }
        let directory = match PrivateDirectory::open(&path) {
            Ok(directory) => directory,
            // The previous run removed the directory between `create` and `open`.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            // Every node skips the same entries, so another user cannot block the run.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                runner.send_event(ExperimentEvent::Notice(format!(
                    "skipping rendezvous directory {}: {error}",
                    path.display()
                )));
                index += 1;
                continue;
            }
            Err(error) => return Err(convert_error(error).into()),
        };
        let mut rendezvous = ExistingRendezvous { directory, leader_file: PeerStateFile::new(LEADER_FILE_NAME.into()) };
        match rendezvous.wait_for_status(runner, deadline)? {
            RendezvousStatus::Joinable => return Ok(NodeRole::Follower(rendezvous.into())),
            RendezvousStatus::Abandoned => {
                deadline += ABANDONED_HEARTBEAT_AGE;
                index += 1;
                abandoned_rendezvous.push(rendezvous);
            }
            RendezvousStatus::Removed => {}
        }
    }
}

impl ExistingRendezvous {
    /// Polls the leader's state file until the `RendezvousStatus` is determined. Fails if a run is still in progress at
    /// `deadline`.
    fn wait_for_status(&mut self, runner: &mut ExperimentRunner, deadline: Instant) -> Result<RendezvousStatus> {
        let Self { directory, leader_file } = self;
        leader_file.refresh_state(directory);
        let initial_mtime = leader_file.heartbeat_mtime();
        loop {
            runner.sleep_and_report_progress(POLL_INTERVAL)?;
            leader_file.refresh_state(directory);
            if !directory.is_still_at_path().unwrap_or(false) {
                return Ok(RendezvousStatus::Removed);
            }
            let has_heartbeat = leader_file.heartbeat_mtime() != initial_mtime;
            let is_admitting = leader_file.state().is_some_and(|state| state.follower_file_names.is_empty());
            if has_heartbeat && is_admitting && !leader_file.has_exited() {
                return Ok(RendezvousStatus::Joinable);
            }
            let max_heartbeat_age = if has_heartbeat { runner.timeout() } else { ABANDONED_HEARTBEAT_AGE };
            if leader_file.get_heartbeat_age() > max_heartbeat_age {
                return Ok(RendezvousStatus::Abandoned);
            }
            if has_heartbeat && Instant::now() > deadline {
                let leader_name = leader_file.get_node_name().into();
                return Err(ExperimentError::RunInProgress { leader_name, directory: directory.path.clone() });
            }
        }
    }
}

/// Returns the path of this user's rendezvous directory with `index`. All versions must use the same name.
fn get_rendezvous_path(parent: &Path, index: usize) -> PathBuf {
    let uid = rustix::process::geteuid().as_raw();
    parent.join(format!("{FILE_NAME_PREFIX}qualify-user-{uid}-meeting-{index}"))
}

fn get_join_timeout(runner: &ExperimentRunner) -> Duration {
    runner.timeout() * JOIN_TIMEOUT_MULTIPLE
}

/// Returns the interval between two reads of a state file in a run with `node_count` nodes.
fn get_state_poll_interval(node_count: usize) -> Duration {
    (STATE_POLL_INTERVAL_PER_NODE * node_count as u32).clamp(POLL_INTERVAL, MAX_STATE_POLL_INTERVAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_poll_interval_grows_with_node_count_within_bounds() {
        assert_eq!([2, 64, 4096].map(|node_count| get_state_poll_interval(node_count).as_millis()), [50, 128, 250]);
    }
}
