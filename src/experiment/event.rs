//! The messages that the worker process sends to the parent process, one line of JSON each.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::progress::ExperimentProgress;

/// A message from the worker process to the parent process. Both run the same executable, so the JSON format requires
/// no backward compatibility.
#[derive(Debug, Serialize, Deserialize)]
pub enum ExperimentEvent {
    /// The current `ExperimentProgress`. This event is also the heartbeat of the worker process.
    Progress(ExperimentProgress),
    /// A directory to remove after the run. If the worker process is killed, a second worker removes the directory.
    DirectoryRegistered(PathBuf),
    /// A message that the parent process prints to standard error.
    Notice(String),
    /// The serialized report of a successful experiment.
    Report(serde_json::Value),
    /// The error message of a failed experiment.
    Failed(String),
    /// The end of the cleanup, with an error message for each directory that could not be removed.
    CleanupFinished(Vec<String>),
}

/// A function that sends an `ExperimentEvent` to the parent process.
pub type EventSender = fn(ExperimentEvent);
