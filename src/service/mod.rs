//! Runs the sampler, the slow poller, the canaries and the baseline store together. The daemon and every command that
//! monitors the node start one `MonitorService`.

mod baseline_file;
mod sampler;
mod slow_poll_thread;

pub use sampler::SamplerOutput;

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use crate::canary::{CanarySet, CanarySettings};
use crate::config::Config;
use crate::monitor::SampleInputs;
use crate::source::locality::LocalityChecker;
use crate::sys::sandbox::{SandboxProfile, run_sandboxed};
use crate::workload::WorkloadError;
use baseline_file::BaselineFile;
use sampler::{RecordingMode, Sampler};
use slow_poll_thread::SlowPollThread;

/// The timeout for the first slow poll of a command that takes only one sample. Reading a million `job_stats` entries
/// takes about 1 s.
const READ_ONLY_FIRST_POLL_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout for the first slow poll in all other modes, after which sampling starts without a `SlowPollResult`.
const FIRST_POLL_TIMEOUT: Duration = Duration::from_millis(50);

/// The inputs that background tasks have queued for the next sample.
type PendingInputs = Arc<Mutex<SampleInputs>>;

/// Selects the components that a `MonitorService` runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServiceMode {
    /// Runs all canaries, loads the baselines, and outputs the files of each sample if incidents have recordings.
    Daemon,
    /// Like `Daemon`, but always outputs the files of each sample.
    Recorder,
    /// Does not write to the state directory, so this mode has no default canary. Runs no stream or per-OST probes.
    OneShot,
    /// Reads only kernel files: runs no canary, and does not load `baselines.json`.
    ReadOnly,
}

/// A handle to the running sampler, slow poller and canaries.
pub struct MonitorService {
    mode: ServiceMode,
    sampler: Arc<Sampler>,
    slow_poll_thread: SlowPollThread,
    canaries: Arc<CanarySet>,
    pending_inputs: PendingInputs,
    baseline_file: Option<Arc<BaselineFile>>,
}

impl MonitorService {
    /// Starts sampling `root_directory`. The sampler thread calls `on_sample` with the output of each sample.
    pub fn start_monitoring(
        config: &Config,
        root_directory: &Path,
        mode: ServiceMode,
        on_sample: impl FnMut(SamplerOutput) + Send + 'static,
    ) -> io::Result<Self> {
        // A command that runs as root must run its probes as the daemon's user; otherwise its results would differ from
        // the daemon's.
        let probe_user = match mode {
            ServiceMode::Recorder | ServiceMode::OneShot => config.find_service_user(),
            ServiceMode::Daemon | ServiceMode::ReadOnly => None,
        };
        let canaries = Arc::new(CanarySet::new(probe_user));
        canaries.apply_settings(select_canaries(config, mode));
        let pending_inputs =
            Arc::new(Mutex::new(SampleInputs { limits: config.limits.clone(), ..SampleInputs::default() }));
        let slow_poll_thread = start_slow_poll_thread(config, root_directory, mode, &canaries, pending_inputs.clone())?;
        let recording_mode = select_recording_mode(config, mode);
        let sampler =
            start_sampler(root_directory, recording_mode, canaries.clone(), pending_inputs.clone(), on_sample)?;
        let baseline_file = match &config.state_dir {
            Some(directory) if mode != ServiceMode::ReadOnly => {
                Some(BaselineFile::start_loading(canaries.get_state_files(directory), pending_inputs.clone()))
            }
            _ => None,
        };
        Ok(Self { mode, sampler, slow_poll_thread, canaries, pending_inputs, baseline_file })
    }

    /// Applies a reloaded `config` to the limits, the sampler, the slow poller and the canaries.
    pub fn apply_config(&self, config: &Config) {
        *self.sampler.recording_mode.lock() = select_recording_mode(config, self.mode);
        self.slow_poll_thread.apply_settings(config.into());
        self.pending_inputs.lock().limits = config.limits.clone();
        self.canaries.apply_settings(select_canaries(config, self.mode));
    }

    /// Writes the current baselines to the state directory. Does nothing if `baseline_file` is `None`.
    pub async fn save_baselines(&self) -> Result<(), WorkloadError> {
        match &self.baseline_file {
            Some(baseline_file) => baseline_file.save_baselines(&self.sampler.monitor).await,
            None => Ok(()),
        }
    }

    /// Stops the sampler and the canaries.
    pub async fn stop_monitoring(&self) {
        // The sampler stops first: a sample taken after the canaries stop would report an ongoing stall as ended.
        self.sampler.is_stopped.store(true, Ordering::Release);
        self.canaries.stop_canaries().await;
    }
}

fn select_recording_mode(config: &Config, mode: ServiceMode) -> RecordingMode {
    match mode {
        ServiceMode::Daemon if config.incidents.has_recordings && config.state_dir.is_some() => {
            RecordingMode::SamplesWithCheckpoints
        }
        ServiceMode::Recorder => RecordingMode::Samples,
        ServiceMode::Daemon | ServiceMode::OneShot | ServiceMode::ReadOnly => RecordingMode::Off,
    }
}

fn select_canaries(config: &Config, mode: ServiceMode) -> Vec<CanarySettings> {
    match mode {
        ServiceMode::Daemon | ServiceMode::Recorder => config.list_canaries(),
        ServiceMode::OneShot => {
            let configured_canaries = config.canaries.iter().flatten();
            configured_canaries
                .map(|canary| CanarySettings { stream: None, per_ost: false, ..canary.clone() })
                .collect()
        }
        ServiceMode::ReadOnly => Vec::new(),
    }
}

/// Starts the slow poller, and waits up to `FIRST_POLL_TIMEOUT` (`READ_ONLY_FIRST_POLL_TIMEOUT` in
/// `ServiceMode::ReadOnly`) so that the first sample can include the first result.
fn start_slow_poll_thread(
    config: &Config,
    root_directory: &Path,
    mode: ServiceMode,
    canaries: &CanarySet,
    pending_inputs: PendingInputs,
) -> io::Result<SlowPollThread> {
    let (finished_sender, finished_receiver) = mpsc::sync_channel(1);
    let on_result = move |result| {
        pending_inputs.lock().slow_poll = Some(result);
        finished_sender.try_send(()).ok();
    };
    let thread = run_sandboxed(SandboxProfile::KernelFiles(root_directory), || {
        SlowPollThread::start_polling(
            config.into(),
            root_directory,
            canaries.is_saturated_or_stalled.clone(),
            on_result,
        )
    })?;
    let timeout = if mode == ServiceMode::ReadOnly { READ_ONLY_FIRST_POLL_TIMEOUT } else { FIRST_POLL_TIMEOUT };
    finished_receiver.recv_timeout(timeout).ok();
    Ok(thread)
}

/// Starts the sampler, which takes the canary results as input and reports each verdict back to the canaries.
fn start_sampler(
    root_directory: &Path,
    recording_mode: RecordingMode,
    canaries: Arc<CanarySet>,
    pending_inputs: PendingInputs,
    mut on_sample: impl FnMut(SamplerOutput) + Send + 'static,
) -> io::Result<Arc<Sampler>> {
    let input_canaries = canaries.clone();
    let take_inputs = move || {
        let mut pending = pending_inputs.lock();
        SampleInputs {
            canaries: input_canaries.collect_statuses(),
            limits: pending.limits.clone(),
            baselines: pending.baselines.take(),
            slow_poll: pending.slow_poll.take(),
        }
    };
    let on_output = move |output: SamplerOutput| {
        canaries
            .is_saturated_or_stalled
            .store(output.snapshot.assessment.verdict.regime.is_saturated_or_stalled(), Ordering::Relaxed);
        canaries.update_locality(LocalityChecker::new(&output.snapshot.sample));
        on_sample(output);
    };
    run_sandboxed(SandboxProfile::KernelFiles(root_directory), || {
        Sampler::start_threads(root_directory.to_owned(), recording_mode, take_inputs, on_output)
    })
}
