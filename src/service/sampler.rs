//! Takes one sample per second on a dedicated thread. A watchdog replaces that thread when a read blocks.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime};

use crate::monitor::{Monitor, SampleInputs, Snapshot};
use crate::recording::{RecordedSample, RecordingRootFs};
use crate::sys::clock::{SAMPLE_PERIOD, SampleTime, has_period_elapsed};
use crate::sys::rootfs::{BlockedReadTracker, LiveRootFs};

/// The time between watchdog checks while a sample is overdue. A read that spans two checks counts as blocked.
const WATCHDOG_INTERVAL: Duration = Duration::from_millis(400);
/// The time between the samples of a recording that contain every file.
const COMPLETE_SAMPLE_PERIOD_SECONDS: f64 = 60.0;

/// The argument that the sampler thread passes to `on_output` after each sample.
pub struct SamplerOutput {
    /// The result of `Monitor::classify_sample`.
    pub snapshot: Snapshot,
    /// The files and inputs of the sample. `None` under `RecordingMode::Off`.
    pub recorded_sample: Option<RecordedSample>,
}

/// Selects the content of `SamplerOutput::recorded_sample`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RecordingMode {
    /// No sample is recorded.
    Off,
    /// Each sample is recorded, for a recording that starts with the first sample.
    Samples,
    /// Like `Samples`, and each complete sample has a checkpoint, at which a recording can start.
    SamplesWithCheckpoints,
}

/// The state that is shared between the watchdog thread and successive sampler threads.
pub struct Sampler {
    /// The monitor, which is never locked during a read.
    pub monitor: Mutex<Monitor>,
    /// When set, the sampler thread exits without reporting another sample.
    pub is_stopped: AtomicBool,
    /// The mode of the next sample.
    pub recording_mode: Mutex<RecordingMode>,
    root_directory: PathBuf,
    /// The monotonic time of the last recorded sample that contained every file.
    last_complete_seconds: Mutex<Option<f64>>,
    read_tracker: BlockedReadTracker,
    /// A timerfd that is re-armed after each sample, so that the watchdog thread wakes only when a sample is overdue.
    watchdog_timer: OwnedFd,
    take_inputs: Box<dyn Fn() -> SampleInputs + Send + Sync>,
    on_output: Mutex<Box<dyn FnMut(SamplerOutput) + Send>>,
}

impl Sampler {
    /// Starts the sampler and watchdog threads. Each sample calls `take_inputs` and then `on_output`.
    pub fn start_threads(
        root_directory: PathBuf,
        recording_mode: RecordingMode,
        take_inputs: impl Fn() -> SampleInputs + Send + Sync + 'static,
        on_output: impl FnMut(SamplerOutput) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let sampler = Arc::new(Self {
            monitor: Mutex::default(),
            is_stopped: AtomicBool::new(false),
            root_directory,
            recording_mode: Mutex::new(recording_mode),
            last_complete_seconds: Mutex::default(),
            read_tracker: BlockedReadTracker::default(),
            watchdog_timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            take_inputs: Box::new(take_inputs),
            on_output: Mutex::new(Box::new(on_output)),
        });
        sampler.spawn_thread("watchdog", Self::run_watchdog)?;
        sampler.spawn_thread("sampler", Self::run_sample_loop)?;
        Ok(sampler)
    }

    fn spawn_thread(self: &Arc<Self>, name: &str, function: fn(&Arc<Self>)) -> io::Result<()> {
        let sampler = self.clone();
        thread::Builder::new().name(name.into()).spawn(move || function(&sampler))?;
        Ok(())
    }

    fn run_watchdog(self: &Arc<Self>) {
        while rustix::io::retry_on_intr(|| rustix::io::read(&self.watchdog_timer, &mut [0; 8])).is_ok() {
            if self.read_tracker.quarantine_blocked_read() {
                while self.spawn_thread("sampler", Self::run_sample_loop).is_err() {
                    thread::sleep(SAMPLE_PERIOD);
                }
            }
        }
    }

    fn run_sample_loop(self: &Arc<Self>) {
        let mut root_fs = LiveRootFs::with_tracker(&self.root_directory, self.read_tracker.clone());
        let mut next_sample_at = Instant::now();
        self.arm_watchdog(Duration::ZERO);
        while let Some(output) = self.take_sample(&mut root_fs) {
            if self.is_stopped.load(Ordering::Acquire) {
                return;
            }
            (self.on_output.lock())(output);
            // A late sample shifts the schedule, because an interval shorter than `SAMPLE_PERIOD / 2` would produce
            // inaccurate rates.
            let now = Instant::now();
            next_sample_at = (next_sample_at + SAMPLE_PERIOD).max(now + SAMPLE_PERIOD / 2);
            self.arm_watchdog(next_sample_at - now);
            thread::sleep(next_sample_at - now);
        }
    }

    /// Reads and classifies one sample. Returns `None` if the watchdog replaced this thread during a read.
    fn take_sample(&self, root_fs: &mut LiveRootFs) -> Option<SamplerOutput> {
        let time = SampleTime::now();
        let now = time.get_monotonic_seconds();
        let recording_mode = *self.recording_mode.lock();
        let is_recording = recording_mode != RecordingMode::Off;
        let is_complete = is_recording && self.is_complete_sample_due(now);
        let plan = self.monitor.lock().create_read_plan(is_complete);
        let (sample, frame) = if is_recording {
            let mut recorder = RecordingRootFs::new(root_fs);
            (plan.read_sample(&mut recorder, time), Some(recorder.frame))
        } else {
            (plan.read_sample(root_fs, time), None)
        };
        if root_fs.is_superseded() {
            return None;
        }
        self.read_tracker.release_expired_quarantines();
        if is_complete || !is_recording {
            *self.last_complete_seconds.lock() = is_complete.then_some(now);
        }
        let inputs = (self.take_inputs)();
        let mut monitor = self.monitor.lock();
        let has_checkpoint = is_complete && recording_mode == RecordingMode::SamplesWithCheckpoints;
        let checkpoint = has_checkpoint.then(|| monitor.create_checkpoint(&sample));
        let recorded_sample =
            frame.map(|frame| RecordedSample { time, is_complete, frame, inputs: inputs.clone(), checkpoint });
        Some(SamplerOutput { snapshot: monitor.classify_sample(sample, inputs), recorded_sample })
    }

    fn is_complete_sample_due(&self, now: f64) -> bool {
        let last_complete = *self.last_complete_seconds.lock();
        last_complete.is_none_or(|last| has_period_elapsed(COMPLETE_SAMPLE_PERIOD_SECONDS, last, now))
    }

    /// Schedules watchdog checks every `WATCHDOG_INTERVAL`, starting one interval after `delay`.
    fn arm_watchdog(&self, delay: Duration) {
        let to_timespec = |duration: Duration| {
            duration.try_into().expect("the seconds of the watchdog duration should be at most i64::MAX")
        };
        let schedule = Itimerspec {
            it_interval: to_timespec(WATCHDOG_INTERVAL),
            it_value: to_timespec(delay + WATCHDOG_INTERVAL),
        };
        timerfd_settime(&self.watchdog_timer, TimerfdTimerFlags::empty(), &schedule)
            .expect("timerfd_settime should succeed for watchdog_timer with a positive it_value");
    }
}
