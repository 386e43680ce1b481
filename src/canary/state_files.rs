//! Reads and writes the daemon's state files through a worker process, because I/O on a network file system can block
//! indefinitely.

use std::path::Path;

use super::pool::{WorkerClient, WorkerHandle};
use super::protocol::{CanaryRequest, LocationKind, ProbeLocation};
use crate::workload::WorkloadError;

/// The files in this node's subdirectory of the state directory.
#[derive(Clone)]
pub struct StateFiles {
    location: ProbeLocation,
    worker: WorkerHandle,
}

impl StateFiles {
    pub(super) fn new(directory: &Path, worker: WorkerHandle) -> Self {
        let location = ProbeLocation { path: directory.to_owned(), kind: LocationKind::StateDirectory, fs_type: None };
        Self { location, worker }
    }

    /// Returns the content of the file `name`, or `None` if the file does not exist.
    pub async fn read_file(&self, name: &str) -> Result<Option<String>, WorkloadError> {
        let request = CanaryRequest::ReadStateFile { location: self.location.clone(), name: name.into() };
        let response = self.worker.execute_request(request, || {}).await;
        response.error.map_or(Ok(response.text), Err)
    }

    /// Atomically replaces the file `name` with `text`.
    pub async fn write_file(&self, name: &str, text: String) -> Result<(), WorkloadError> {
        let request = CanaryRequest::WriteStateFile { location: self.location.clone(), name: name.into(), text };
        let response = self.worker.execute_request(request, || {}).await;
        response.error.map_or(Ok(()), Err)
    }
}
