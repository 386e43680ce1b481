//! The worker process that accesses the store, and its client.
//!
//! The first line to the worker is a `WorkerSetup`, and each later line is a `StoreRequest`. The store does not share
//! the worker of the default canary, because a slow save would count as a slow probe.

use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::Mode;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::IncidentList;
use super::entry::RECORD_SAVE_INTERVAL_MS;
use super::protocol::{StoreOperation, StoreRequest, StoreResponse};
use super::store::IncidentStore;
use crate::canary::worker::{initialize_worker_process, open_node_state_directory};
use crate::sys::clock::SampleTime;
use crate::sys::hostname::get_hostname;
use crate::sys::sandbox::UserIdentity;
use crate::sys::subprocess::{WorkerProcess, encode_message};
use crate::workload::{DirectoryAccess, WorkloadError, open_directory, open_or_create_directory};

/// The first command-line argument that makes the program run as the worker of the incident store.
pub const WORKER_SUBCOMMAND: &str = "incident-worker";
/// The name of the store in this node's subdirectory of the state directory.
const STORE_DIRECTORY_NAME: &str = "incidents";
/// The age of `Incident::last_seen_ms` above which a record without an end is from a daemon that was killed.
const MAX_ONGOING_AGE_MS: i64 = 2 * RECORD_SAVE_INTERVAL_MS as i64;

#[derive(Serialize, Deserialize)]
struct WorkerSetup {
    state_directory: PathBuf,
    /// The user to run as, which requires root.
    user: Option<UserIdentity>,
}

/// Sends requests to a worker process, which starts with the first request.
pub struct StoreClient {
    setup: WorkerSetup,
    /// `None` before the first request and during a request, so that a cancelled request ends the worker.
    process: Option<WorkerProcess>,
}

impl StoreClient {
    /// Creates a client for this node's store in `state_directory`. If `user` is `Some`, the worker runs as that user.
    pub fn new(state_directory: &Path, user: Option<UserIdentity>) -> Self {
        Self { setup: WorkerSetup { state_directory: state_directory.into(), user }, process: None }
    }

    /// Returns the path of the store.
    pub fn get_store_path(&self) -> PathBuf {
        get_store_path(&self.setup.state_directory)
    }

    /// Executes `request`, and waits for the response without a timeout.
    pub async fn execute_request(&mut self, request: &StoreRequest) -> Result<StoreResponse, String> {
        self.exchange_messages(request).await.map_err(|error| format!("the worker process failed: {error}"))?
    }

    /// Reads the stored incidents, for a command that has no daemon to query.
    pub async fn load_incidents(mut self, timeout: Duration) -> Result<IncidentList, String> {
        let Ok(result) = tokio::time::timeout(timeout, self.execute_request(&StoreRequest::new_load())).await else {
            return Err(format!("reading {} timed out after {timeout:?}", self.get_store_path().display()));
        };
        let mut list = result?.list;
        let min_ongoing_ms = SampleTime::now().unix_ms - MAX_ONGOING_AGE_MS;
        for incident in list.incidents.iter_mut().filter(|incident| incident.last_seen_ms < min_ongoing_ms) {
            Arc::make_mut(incident).end_at_last_sample();
        }
        Ok(list)
    }

    /// Ends the worker process, if one runs, and waits for its exit.
    pub async fn stop_worker(&mut self) {
        if let Some(process) = self.process.take() {
            process.wait_for_exit().await;
        }
    }

    async fn exchange_messages(&mut self, request: &StoreRequest) -> io::Result<Result<StoreResponse, String>> {
        let mut process = match self.process.take_if(WorkerProcess::is_running) {
            Some(process) => process,
            None => {
                let mut process = WorkerProcess::spawn(WORKER_SUBCOMMAND)?;
                process.send_message(&self.setup).await?;
                process
            }
        };
        process.send_message(request).await?;
        let response = process.receive_message().await?;
        self.process = Some(process);
        Ok(response)
    }
}

/// The entry point of the worker process, which exits at the end of its standard input.
pub fn run_worker() -> io::Result<()> {
    let mut lines = io::stdin().lock().lines();
    let setup: WorkerSetup = serde_json::from_str(&lines.next().transpose()?.unwrap_or_default())?;
    initialize_worker_process(setup.user.as_ref())?;
    lines.try_for_each(|line| {
        let result = handle_request(&setup.state_directory, &serde_json::from_str(&line?)?);
        io::stdout().write_all(&encode_message(&result.map_err(|error| error.detail))?)
    })
}

/// Opens the store, which only a save creates, and executes `request`. No descriptor stays open between requests.
fn handle_request(state_directory: &Path, request: &StoreRequest) -> Result<StoreResponse, WorkloadError> {
    let path = get_store_path(state_directory);
    let should_create = matches!(request.operation, StoreOperation::Save(_));
    let Some((node_directory, mount)) = open_node_state_directory(state_directory, should_create)? else {
        return Ok(StoreResponse::default());
    };
    let open_result = if should_create {
        open_or_create_directory(&node_directory, STORE_DIRECTORY_NAME, DirectoryAccess::Read, Mode::RWXU)
    } else {
        open_directory(&node_directory, STORE_DIRECTORY_NAME, DirectoryAccess::Read)
    };
    let directory = match open_result {
        Err(Errno::NOENT) if !should_create => return Ok(StoreResponse::default()),
        result => result.map_err(WorkloadError::map_io_error(format!("open {}", path.display())))?,
    };
    let action = format!("{} {}", if should_create { "write to" } else { "read" }, path.display());
    let store = IncidentStore { directory, path, is_in_memory: mount.is_memory() };
    store.handle_request(request).map_err(WorkloadError::map_io_error(action))
}

fn get_store_path(state_directory: &Path) -> PathBuf {
    state_directory.join(get_hostname()).join(STORE_DIRECTORY_NAME)
}
