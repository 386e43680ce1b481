//! Writes this node's state file and its heartbeat, and reads those of other nodes.
//!
//! The heartbeat of a node is a change of its state file's mtime. The reader measures the heartbeat age with its local
//! monotonic clock, so the clocks of the nodes are never compared. An mtime update writes no data, so queued test I/O
//! does not delay the update.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, Timespec, Timestamps, UTIME_NOW, statat, utimensat};

use super::node_state::{NodeExitStatus, NodeState};
use crate::experiment::ExperimentEvent;
use crate::experiment::error::{ExperimentError, Result};
use crate::experiment::runner::{ExperimentRunner, POLL_INTERVAL, StopFlag};
use crate::util::format::format_duration;
use crate::workload::{self, PrivateDirectory, WorkloadError};

/// The name of the leader's state file.
pub const LEADER_FILE_NAME: &str = "ioregime-leader";
/// The name of a follower's state file is this prefix and a random number.
pub const FOLLOWER_FILE_PREFIX: &str = "ioregime-follower-";
/// The interval between two updates of a state file's mtime.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// The maximum time that a node waits for the other nodes to read its exit status.
const EXIT_ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(4);

/// The state file of this node.
pub struct LocalStateFile {
    /// The state that [`Self::publish_state`] writes.
    pub state: NodeState,
    file_name: String,
    directory: PrivateDirectory,
    /// Dropping this sender stops the heartbeat thread.
    _heartbeat_guard: mpsc::Sender<()>,
}

impl LocalStateFile {
    /// Starts the heartbeat of `file_name` in `directory`, which ends when `stop_flag` is set. Does not write the file.
    pub fn new(state: NodeState, file_name: String, directory: PrivateDirectory, stop_flag: StopFlag) -> Self {
        let _heartbeat_guard = spawn_heartbeat_thread(directory.clone(), file_name.clone(), stop_flag);
        Self { state, file_name, directory, _heartbeat_guard }
    }

    /// The name of the state file in the rendezvous directory.
    pub fn file_name(&self) -> &str {
        &self.file_name
    }

    /// The directory on shared storage in which the nodes exchange their state files.
    pub fn directory(&self) -> &PrivateDirectory {
        &self.directory
    }

    /// Writes the state in a task of `runner`, because the write can be blocked by the queued test I/O of other nodes.
    pub fn publish_state(&self, runner: &mut ExperimentRunner) -> Result<()> {
        let directory = self.directory.clone();
        let file_name = self.file_name.clone();
        runner.run_tasks(vec![self.state.clone()], move |state, _| write_state(&directory, &file_name, &state))?;
        Ok(())
    }

    /// Writes the exit status for `error`, and waits until `is_acknowledged` or [`EXIT_ACKNOWLEDGEMENT_TIMEOUT`].
    pub fn publish_exit_status(
        &mut self,
        runner: &ExperimentRunner,
        error: Option<&ExperimentError>,
        mut is_acknowledged: impl FnMut(&PrivateDirectory) -> bool,
    ) {
        if let Some(error) = error {
            // Send `Failed` to the parent process first, because `write_state` blocks on unresponsive storage.
            runner.send_event(ExperimentEvent::Failed(error.to_string()));
        }
        self.state.exit_status = Some(match error {
            None => NodeExitStatus::Completed,
            Some(ExperimentError::Peer(message)) => NodeExitStatus::Failed(message.clone()),
            Some(error) => NodeExitStatus::Failed(format!("{} has exited: {error}", self.state.node.name)),
        });
        let start_time = Instant::now();
        if write_state(&self.directory, &self.file_name, &self.state).is_ok() {
            while start_time.elapsed() < EXIT_ACKNOWLEDGEMENT_TIMEOUT && !is_acknowledged(&self.directory) {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
    }
}

fn write_state(
    directory: &PrivateDirectory,
    file_name: &str,
    state: &NodeState,
) -> std::result::Result<(), WorkloadError> {
    let action = format!("write {file_name} in the rendezvous directory {}", directory.path.display());
    let text = serde_json::to_string(state).map_err(WorkloadError::map_io_error(&action))?;
    workload::write_text_file(&directory.handle, file_name, &text, false).map_err(WorkloadError::map_io_error(&action))
}

/// Updates the mtime of `file_name` every [`HEARTBEAT_INTERVAL`] until the returned sender is dropped.
fn spawn_heartbeat_thread(directory: PrivateDirectory, file_name: String, stop_flag: StopFlag) -> mpsc::Sender<()> {
    let (guard, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let timestamps = Timestamps { last_access: now, last_modification: now };
        while receiver.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout) && !stop_flag.is_set() {
            utimensat(&directory.handle, &file_name, &timestamps, AtFlags::SYMLINK_NOFOLLOW).ok();
        }
    });
    guard
}

/// The state file of another node, as last read.
pub struct PeerStateFile {
    file_name: String,
    state: Option<NodeState>,
    heartbeat_mtime: Option<i64>,
    /// The local time of the last read that detected a change of `heartbeat_mtime`.
    last_heartbeat_time: Instant,
}

impl PeerStateFile {
    /// Creates a reader for `file_name`, which has no state until [`Self::refresh_state`].
    pub fn new(file_name: String) -> Self {
        Self { file_name, state: None, heartbeat_mtime: None, last_heartbeat_time: Instant::now() }
    }

    /// The name of the state file in the rendezvous directory.
    pub fn file_name(&self) -> &str {
        &self.file_name
    }

    /// The `NodeState` from the last successful read.
    pub fn state(&self) -> Option<&NodeState> {
        self.state.as_ref()
    }

    /// The mtime from the last successful `statat`, in Unix seconds.
    pub fn heartbeat_mtime(&self) -> Option<i64> {
        self.heartbeat_mtime
    }

    /// Reads the file in `directory`. A file can be unreadable during its replacement, so a failed read keeps the
    /// previous state and counts only as a missing heartbeat.
    pub fn refresh_state(&mut self, directory: &PrivateDirectory) {
        let text = workload::read_text_file(&directory.handle, &self.file_name).ok().flatten();
        let Some(state) = text.and_then(|text| NodeState::from_json(&text)) else {
            // NFS caches a failed lookup until the directory is opened again.
            workload::list_entry_names(&directory.handle).next();
            return;
        };
        self.state = Some(state);
        if let Ok(metadata) = statat(&directory.handle, &self.file_name, AtFlags::SYMLINK_NOFOLLOW)
            && self.heartbeat_mtime != Some(metadata.st_mtime)
        {
            self.heartbeat_mtime = Some(metadata.st_mtime);
            self.last_heartbeat_time = Instant::now();
        }
    }

    /// Returns the time elapsed since `last_heartbeat_time`.
    pub fn get_heartbeat_age(&self) -> Duration {
        self.last_heartbeat_time.elapsed()
    }

    /// Returns the name of the node, or a placeholder if its state has never been read.
    pub fn get_node_name(&self) -> &str {
        self.state.as_ref().map_or("an unknown node", |state| &state.node.name)
    }

    /// Returns whether the node has published an exit status.
    pub fn has_exited(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.exit_status.is_some())
    }

    /// Fails if the node has published an error, or if its heartbeat has timed out.
    pub fn check_liveness(&self, runner: &ExperimentRunner) -> Result<()> {
        if let Some(NodeState { exit_status: Some(NodeExitStatus::Failed(message)), .. }) = &self.state {
            return Err(ExperimentError::Peer(message.clone()));
        }
        let heartbeat_age = self.get_heartbeat_age();
        if runner.is_peer_unresponsive(heartbeat_age) {
            return Err(ExperimentError::Peer(format!(
                "{} timed out: no heartbeat for {}",
                self.get_node_name(),
                format_duration(heartbeat_age.as_secs_f64())
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::qualify::QualifyOptions;
    use crate::experiment::qualify::node_info::NodeInfo;

    #[test]
    fn peer_with_unreadable_file_keeps_previous_state() {
        let parent = tempfile::tempdir().unwrap();
        let directory = PrivateDirectory::create(&parent.path().join("rendezvous")).unwrap();
        let mut peer = PeerStateFile::new(LEADER_FILE_NAME.into());
        peer.refresh_state(&directory);
        assert_eq!(peer.heartbeat_mtime(), None);

        let mut state =
            NodeState::new(NodeInfo { name: "node1".into(), ..NodeInfo::default() }, &QualifyOptions::default());
        state.exit_status = Some(NodeExitStatus::Completed);
        write_state(&directory, LEADER_FILE_NAME, &state).unwrap();
        peer.refresh_state(&directory);
        std::fs::write(directory.path.join(LEADER_FILE_NAME), "{").unwrap();
        peer.refresh_state(&directory);
        assert_eq!(peer.get_node_name(), "node1");
        assert!(peer.has_exited() && peer.heartbeat_mtime().is_some());
    }
}
