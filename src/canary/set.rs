//! The set of running canaries: starts and stops their scheduler tasks, and collects their statuses.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::pool::WorkerPool;
use super::scheduler::{CanaryScheduler, CanaryState};
use super::status::CanaryStatus;
use super::{CanarySettings, CanaryTarget, StateFiles};
use crate::source::locality::LocalityChecker;
use crate::sys::sandbox::UserIdentity;

/// The timeout at shutdown for the workers to remove their files and exit.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(300);

/// The running canaries and their worker processes.
pub struct CanarySet {
    pool: WorkerPool,
    running: Mutex<Vec<RunningCanary>>,
    /// Whether the regime is saturated or stalled. No stream starts while the flag is `true`.
    pub is_saturated_or_stalled: Arc<AtomicBool>,
}

/// A canary and its scheduler task. `Drop` aborts `task`.
struct RunningCanary {
    settings: CanarySettings,
    state: Arc<Mutex<CanaryState>>,
    task: JoinHandle<()>,
}

impl RunningCanary {
    fn get_status(&self) -> CanaryStatus {
        self.state.lock().to_status(&self.settings)
    }

    /// Returns the canary's status. For the default canary, returns `None` on an in-memory file system, and before the
    /// first result or stall.
    fn get_visible_status(&self) -> Option<CanaryStatus> {
        let status = self.get_status();
        let is_in_memory = status.mount.as_ref().is_some_and(|mount| mount.is_memory());
        let has_result_or_stall = status.is_success().is_some() || status.get_stall_duration_seconds().is_some();
        let is_visible = !self.settings.is_default || (has_result_or_stall && !is_in_memory);
        is_visible.then_some(status)
    }
}

impl Drop for RunningCanary {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl CanarySet {
    /// Creates an empty set. If `user` is `Some`, which requires root, the workers run as that user.
    pub fn new(user: Option<UserIdentity>) -> Self {
        Self { pool: WorkerPool::new(user), running: Mutex::default(), is_saturated_or_stalled: Arc::default() }
    }

    /// Records for each canary with a resolved mount whether that mount is known to be local.
    pub fn update_locality(&self, locality: LocalityChecker) {
        for canary in self.running.lock().iter() {
            canary.state.lock().update_locality(locality);
        }
    }

    /// Replaces the running canaries. An unchanged canary keeps running, and a changed canary with the same name
    /// keeps its counters.
    pub fn apply_settings(&self, all_settings: Vec<CanarySettings>) {
        let mut running = self.running.lock();
        let mut old_canaries = std::mem::take(&mut *running);
        for settings in all_settings {
            let old_index = old_canaries.iter().position(|old| old.settings.name == settings.name);
            let canary = match old_index.map(|index| old_canaries.swap_remove(index)) {
                Some(old) if old.settings == settings => old,
                Some(old) => {
                    old.state.lock().prepare_restart(&old.settings, &settings);
                    self.start_canary(settings, old.state.clone())
                }
                None => self.start_canary(settings, Arc::default()),
            };
            running.push(canary);
        }
    }

    fn start_canary(&self, settings: CanarySettings, state: Arc<Mutex<CanaryState>>) -> RunningCanary {
        let ost_worker = match settings.target.get_path() {
            Some(directory) if settings.per_ost => {
                Some(self.pool.get_worker(&CanaryTarget::OstFiles(directory.to_owned())))
            }
            _ => None,
        };
        let scheduler = CanaryScheduler {
            settings: settings.clone(),
            worker: self.pool.get_worker(&settings.target),
            ost_worker,
            state: state.clone(),
            is_saturated_or_stalled: self.is_saturated_or_stalled.clone(),
        };
        RunningCanary { settings, state, task: tokio::spawn(scheduler.run_canary()) }
    }

    /// Returns the current status of each canary, in the order of the configuration.
    pub fn collect_statuses(&self) -> Vec<CanaryStatus> {
        self.running.lock().iter().filter_map(RunningCanary::get_visible_status).collect()
    }

    /// Returns whether every canary has a first result. A timeout counts as a result.
    pub fn has_all_first_results(&self) -> bool {
        self.running.lock().iter().all(|canary| canary.get_status().is_success().is_some())
    }

    /// Returns a `StateFiles` handle that accesses this node's files in `directory` through a worker process.
    pub fn get_state_files(&self, directory: &Path) -> StateFiles {
        StateFiles::new(directory, self.pool.get_worker(&CanaryTarget::Directory(directory.to_owned())))
    }

    /// Stops all canaries, and waits up to `SHUTDOWN_TIMEOUT` for the workers to remove their files.
    pub async fn stop_canaries(&self) {
        self.running.lock().clear();
        tokio::time::timeout(SHUTDOWN_TIMEOUT, self.pool.stop_workers()).await.ok();
    }
}
