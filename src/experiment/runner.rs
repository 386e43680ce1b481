//! Runs the I/O tasks of an experiment and yields their results. While tasks run, the runner reports progress, samples
//! the storage, and fails on a stop request, an I/O timeout or insufficient free space.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::directories::DirectoryRegistry;
use super::error::{ExperimentError, Result};
use super::event::{EventSender, ExperimentEvent};
use super::hang_detector::TimeoutDetector;
use super::progress::{ExperimentStage, ProgressTracker, StageLength};
use super::stale_directories::StaleDirectoryScan;
use super::storage::TestStorage;
use super::storage_monitor::StorageMonitor;
use super::task_pool::TaskPool;
use crate::regime::ResourceLimits;
use crate::workload::{PrivateDirectory, ProgressCallback, WorkloadError};

/// The maximum interval between two polls of the running tasks.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The default interval between two samples of the classifier, equal to the daemon's sample period.
pub const DEFAULT_SAMPLE_PERIOD: Duration = Duration::from_secs(1);
/// The interval between two checks of the free space. On Lustre each check sends a request to every server.
const SPACE_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// The parameters that are common to `qualify` and `sweep`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExperimentSetup {
    /// The absolute path of the directory under test.
    pub directory: PathBuf,
    /// The value of `--root`, from which the core count, the memory size and the tunables are read.
    pub root: PathBuf,
    /// The configured limits of the resources, for the classifier.
    pub limits: ResourceLimits,
    /// The maximum time without a completed request or a heartbeat of another node.
    pub timeout: Duration,
}

/// The experiment-specific settings of an `ExperimentRunner`.
pub struct RunnerSettings {
    /// The candidate directories for staged copies, in order of preference. Empty if the experiment has no staged
    /// series.
    pub scratch_candidates: Vec<PathBuf>,
    /// The time that a task spends without I/O between two requests, which is added to the timeout.
    pub compute_time: Duration,
    /// The interval between two samples of the classifier.
    pub sample_period: Duration,
}

impl Default for RunnerSettings {
    fn default() -> Self {
        Self { scratch_candidates: Vec::new(), compute_time: Duration::ZERO, sample_period: DEFAULT_SAMPLE_PERIOD }
    }
}

/// A request to stop the experiment, shared between threads.
#[derive(Clone, Default)]
pub struct StopFlag(Arc<AtomicBool>);

impl StopFlag {
    /// Sets the atomic flag, so that `report_progress` returns `ExperimentError::Interrupted`.
    pub fn request_stop(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Returns `true` if `request_stop` has been called on any clone of this flag.
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Supervises the tasks of one experiment on the storage under test.
pub struct ExperimentRunner {
    root_path: PathBuf,
    timeout: Duration,
    storage: TestStorage,
    scratch: Option<TestStorage>,
    monitor: StorageMonitor,
    hang_detector: TimeoutDetector,
    progress: ProgressTracker,
    directories: DirectoryRegistry,
    stop_flag: StopFlag,
    send_event: EventSender,
}

impl ExperimentRunner {
    /// Opens the directory under test and the scratch directory, and reads the first sample. Creates no files.
    pub fn new(
        setup: ExperimentSetup,
        settings: RunnerSettings,
        stop_flag: StopFlag,
        send_event: EventSender,
    ) -> Result<Self> {
        let storage = TestStorage::from_path(&setup.directory)?;
        let scratch = open_scratch_storage(&settings.scratch_candidates)?;
        Ok(Self {
            root_path: setup.root,
            timeout: setup.timeout,
            monitor: StorageMonitor::new(storage.mount().clone(), setup.limits, settings.sample_period),
            storage,
            scratch,
            hang_detector: TimeoutDetector::new(setup.timeout + settings.compute_time),
            progress: ProgressTracker::default(),
            directories: DirectoryRegistry::new(send_event),
            stop_flag,
            send_event,
        })
    }

    /// The value of `--root`: the directory from which procfs and sysfs files are read.
    pub fn root_path(&self) -> &Path {
        &self.root_path
    }

    /// The value of `--timeout`: the base timeout for I/O requests and peer heartbeats.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// The directory under test and the properties of its file system.
    pub fn storage(&self) -> &TestStorage {
        &self.storage
    }

    /// The scratch storage for staged copies. `None` if `scratch_candidates` is empty.
    pub fn scratch(&self) -> Option<&TestStorage> {
        self.scratch.as_ref()
    }

    /// Iterates over the storage under test and the scratch storage.
    pub fn iter_storages(&self) -> impl Iterator<Item = &TestStorage> {
        std::iter::once(&self.storage).chain(&self.scratch)
    }

    /// The `StorageMonitor` that classifies the storage under test.
    pub fn monitor(&self) -> &StorageMonitor {
        &self.monitor
    }

    /// The flag that requests a stop of the experiment.
    pub fn stop_flag(&self) -> &StopFlag {
        &self.stop_flag
    }

    /// Sends `event` to the parent process.
    pub fn send_event(&self, event: ExperimentEvent) {
        (self.send_event)(event);
    }

    /// Creates a working directory for `purpose` in `parent`, and schedules that directory for removal.
    pub fn create_directory(&mut self, parent: PathBuf, purpose: &str) -> Result<PrivateDirectory> {
        self.directories.create_directory(&parent, purpose).map_err(|error| self.storage.convert_error(error))
    }

    /// Records this process as the owner of the new `directory`, and schedules `directory` for removal.
    pub fn claim_directory(&mut self, directory: &PrivateDirectory) -> Result<()> {
        self.directories.claim_directory(directory).map_err(|error| self.storage.convert_error(error))
    }

    /// Schedules `directory`, which another process has created, for removal.
    pub fn register_directory(&mut self, directory: PrivateDirectory) {
        self.directories.register_directory(directory);
    }

    /// Consumes the runner and returns its `DirectoryRegistry` for cleanup.
    pub fn into_directories(self) -> DirectoryRegistry {
        self.directories
    }

    /// Removes the stale directories from `storage` and `scratch`, and then refreshes each `SpaceBudget`.
    pub fn remove_stale_directories(&mut self) -> Result<()> {
        let create_scan = |storage: &TestStorage| StaleDirectoryScan {
            parent: storage.path().into(),
            is_local_storage: !storage.mount().may_be_remote(),
            excluded_paths: self.directories.list_paths(),
        };
        let mut scans: Vec<_> = self.iter_storages().map(create_scan).collect();
        scans.dedup();
        for notice in self.run_tasks(scans, |scan, _| Ok(scan.remove_stale_directories()))?.concat() {
            self.send_event(ExperimentEvent::Notice(notice));
        }
        std::iter::once(&mut self.storage).chain(&mut self.scratch).try_for_each(TestStorage::refresh_space_budget)
    }

    /// Sets the progress title that is shown before the first stage.
    pub fn set_initial_title(&mut self, title: &str) {
        self.progress.set_initial_title(title);
    }

    /// Sets the sum of the weights that the experiment will pass to [`Self::begin_stage`].
    pub fn set_total_stage_weight(&mut self, total_weight: f64) {
        self.progress.set_total_weight(total_weight);
    }

    /// Returns the stage in progress, or `None` before the first stage.
    pub fn get_current_stage(&self) -> Option<&ExperimentStage> {
        self.progress.get_current_stage()
    }

    /// Starts the next stage, which accounts for `weight` of the total stage weight.
    pub fn begin_stage(&mut self, title: String, length: StageLength, weight: f64) {
        self.enter_stage(self.progress.create_next_stage(title, length, weight));
    }

    /// Makes `stage` the current stage and clears the regime labels. On a follower, `stage` is from the leader's state
    /// file.
    pub fn enter_stage(&mut self, stage: ExperimentStage) {
        self.progress.enter_stage(stage);
        self.monitor.clear_stage_labels();
    }

    /// Discards the classifier's state except its baselines.
    pub fn reset_classifier(&mut self) {
        self.monitor.reset_classifier();
    }

    /// Returns whether a peer with `heartbeat_age` has timed out, according to `hang_detector`.
    pub fn is_peer_unresponsive(&self, heartbeat_age: Duration) -> bool {
        self.hang_detector.is_peer_unresponsive(heartbeat_age, self.monitor.get_activity())
    }

    /// Sleeps for `duration`, and then calls [`Self::report_progress`].
    pub fn sleep_and_report_progress(&mut self, duration: Duration) -> Result<()> {
        std::thread::sleep(duration);
        self.report_progress()
    }

    /// Runs `task` for all `inputs` concurrently, and returns the outputs in the order of `inputs`.
    pub fn run_tasks<I: Send + 'static, T: Send + 'static>(
        &mut self,
        inputs: Vec<I>,
        task: impl Fn(I, ProgressCallback) -> std::result::Result<T, WorkloadError> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        self.run_tasks_with_callback(inputs, task, |_| Ok(()))
    }

    /// Runs tasks like [`Self::run_tasks`], and calls `on_poll` at least once per [`POLL_INTERVAL`] while they run.
    /// Returns the first error without waiting for the remaining tasks, which may be blocked.
    pub fn run_tasks_with_callback<I: Send + 'static, T: Send + 'static>(
        &mut self,
        inputs: Vec<I>,
        task: impl Fn(I, ProgressCallback) -> std::result::Result<T, WorkloadError> + Send + Sync + 'static,
        mut on_poll: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<Vec<T>> {
        let mut pool = TaskPool::spawn_tasks(inputs, task)?;
        let mut last_progress_time = Instant::now();
        let mut last_space_check_time = Instant::now();
        while !pool.is_finished() {
            let activity = pool.poll_activity(POLL_INTERVAL).map_err(|error| self.storage.convert_error(error))?;
            if activity.has_progressed {
                last_progress_time = Instant::now();
            }
            self.progress.add_transferred_bytes(activity.transferred_bytes);
            self.report_progress()?;
            self.check_io_timeout(last_progress_time.elapsed())?;
            if last_space_check_time.elapsed() >= SPACE_CHECK_INTERVAL {
                self.iter_storages().try_for_each(TestStorage::check_reserved_space)?;
                last_space_check_time = Instant::now();
            }
            on_poll(self)?;
        }
        Ok(pool.into_outputs())
    }

    /// Reads a sample and sends a `Progress` event if their intervals have elapsed. Fails if `stop_flag` is set.
    fn report_progress(&mut self) -> Result<()> {
        if self.stop_flag.is_set() {
            return Err(ExperimentError::Interrupted);
        }
        self.monitor.take_sample_if_due();
        if let Some(progress) = self.progress.poll_progress() {
            self.send_event(ExperimentEvent::Progress(progress));
        }
        Ok(())
    }

    fn check_io_timeout(&self, idle_time: Duration) -> Result<()> {
        if !self.hang_detector.is_storage_timed_out(idle_time, self.monitor.get_activity()) {
            return Ok(());
        }
        let paths: Vec<_> = self.iter_storages().map(|storage| storage.path().display().to_string()).collect();
        let evidence = self.monitor.get_stall_evidence().map(String::from);
        Err(ExperimentError::StorageHang { locations: paths.join(" or "), idle_time, evidence })
    }
}

/// Opens the first usable directory of `candidates`. If none is usable, fails with the error of the first candidate.
fn open_scratch_storage(candidates: &[PathBuf]) -> Result<Option<TestStorage>> {
    let mut first_error = None;
    for path in candidates {
        match TestStorage::from_path(path) {
            Ok(storage) => return Ok(Some(storage)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    match first_error {
        Some(error) => Err(ExperimentError::ScratchUnusable(error.into())),
        None => Ok(None),
    }
}
