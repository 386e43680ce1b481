//! Loads and saves `baselines.json` in the state directory, through a worker process.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tracing::warn;

use super::PendingInputs;
use crate::canary::StateFiles;
use crate::monitor::Monitor;
use crate::regime::{BaselineStore, BaselineStoreError};
use crate::util::format::escape_control_characters;
use crate::workload::WorkloadError;

const FILE_NAME: &str = "baselines.json";

/// A handle that loads and saves `baselines.json` in the state directory.
pub struct BaselineFile {
    files: StateFiles,
    pending_inputs: PendingInputs,
    /// Unset until the file has been read, and `false` if the file has a newer format.
    may_overwrite: OnceLock<bool>,
}

impl BaselineFile {
    /// Creates the handle to the file, and spawns a task that queues the stored baselines in `pending_inputs`.
    pub fn start_loading(files: StateFiles, pending_inputs: PendingInputs) -> Arc<Self> {
        let baseline_file = Arc::new(Self { files, pending_inputs, may_overwrite: OnceLock::new() });
        let task_handle = baseline_file.clone();
        tokio::spawn(async move { task_handle.load_baselines().await.ok() });
        baseline_file
    }

    /// Saves the baselines of `monitor`, unless that would overwrite stored baselines that `monitor` does not have.
    pub async fn save_baselines(&self, monitor: &Mutex<Monitor>) -> Result<(), WorkloadError> {
        // The first load fails if the state directory is on a file system that was not mounted at startup.
        if self.may_overwrite.get().is_none() {
            self.load_baselines().await?;
        }
        let is_load_pending = self.pending_inputs.lock().baselines.is_some();
        if self.may_overwrite.get() == Some(&false) || is_load_pending {
            return Ok(());
        }
        let json = serde_json::to_string(monitor.lock().get_baselines())
            .expect("BaselineStore should serialize to JSON, because all its map keys are strings");
        self.files.write_file(FILE_NAME, json).await
    }

    async fn load_baselines(&self) -> Result<(), WorkloadError> {
        let mut may_overwrite = true;
        if let Some(json) = self.files.read_file(FILE_NAME).await? {
            match BaselineStore::from_json(&json) {
                Ok(baselines) => self.pending_inputs.lock().baselines = Some(baselines),
                Err(error @ BaselineStoreError::NewerFormat(_)) => {
                    may_overwrite = false;
                    warn!("{FILE_NAME} {error}; the file is kept unchanged, and no baselines are saved");
                }
                Err(error) => {
                    let error = escape_control_characters(&error.to_string());
                    warn!("{FILE_NAME} {error}; ignoring the file and starting with empty baselines");
                }
            }
        }
        self.may_overwrite.set(may_overwrite).ok();
        Ok(())
    }
}
