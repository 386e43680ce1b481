//! Converts the files of one sample to a `Snapshot`. The daemon and `replay_recording` both use `Monitor`.

pub mod condition_group;
pub mod history;
pub mod slow_poll;
mod snapshot;

pub use snapshot::Snapshot;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::canary::status::CanaryStatus;
use crate::regime::{BaselineStore, Classifier, ResourceLimits};
use crate::source::{ReadHints, Sample};
use crate::sys::clock::SampleTime;
use crate::sys::rootfs::RootFs;
use slow_poll::SlowPollResult;

/// The classifier's inputs other than kernel files. Recordings store this type in `frame.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SampleInputs {
    /// The current status of each canary.
    pub canaries: Vec<CanaryStatus>,
    /// The `[limits]` table of the configuration.
    pub limits: ResourceLimits,
    /// The baselines that an earlier run saved. Present only in the first sample after they were loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baselines: Option<BaselineStore>,
    /// The result of a slow poll. Present only in the first sample after the poll finished.
    #[serde(rename = "survey", skip_serializing_if = "Option::is_none")]
    pub slow_poll: Option<SlowPollResult>,
}

/// The state with which a replay can start at a complete sample in the middle of a run. The classifier's other state,
/// such as its moving averages, is rebuilt from the samples. Recordings store this type in `frame.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MonitorCheckpoint {
    baselines: BaselineStore,
    #[serde(rename = "survey")]
    slow_poll: Option<Arc<SlowPollResult>>,
    /// A replay that used another slot would read targets that the recorder did not read.
    round_robin_slot: Option<usize>,
}

/// The state that persists between samples: the previous `Sample`, the `Classifier` and the latest `SlowPollResult`.
#[derive(Default)]
pub struct Monitor {
    previous_sample: Arc<Sample>,
    classifier: Classifier,
    slow_poll: Option<Arc<SlowPollResult>>,
    first_sample_seconds: Option<f64>,
    /// The value of `MonitorCheckpoint::round_robin_slot`, until the first sample.
    restored_round_robin_slot: Option<usize>,
}

/// The state that reading the next sample requires. A plan does not borrow the `Monitor`, so a blocked read holds no
/// lock.
pub struct ReadPlan {
    previous_sample: Arc<Sample>,
    hints: ReadHints,
}

impl ReadPlan {
    /// Reads all sources that are due at `time` from `root_fs`.
    pub fn read_sample(&self, root_fs: &mut dyn RootFs, time: SampleTime) -> Sample {
        self.previous_sample.read_next_sample(root_fs, time, &self.hints)
    }
}

impl Monitor {
    /// Creates a monitor whose first sample is the one for which `checkpoint` was created.
    pub fn from_checkpoint(checkpoint: MonitorCheckpoint) -> Self {
        let mut classifier = Classifier::default();
        classifier.restore_baselines(checkpoint.baselines);
        let restored_round_robin_slot = checkpoint.round_robin_slot;
        Self { classifier, slow_poll: checkpoint.slow_poll, restored_round_robin_slot, ..Self::default() }
    }

    /// Creates the checkpoint for the complete `sample`, which must not have been classified yet.
    pub fn create_checkpoint(&self, sample: &Sample) -> MonitorCheckpoint {
        MonitorCheckpoint {
            baselines: self.get_baselines().clone(),
            slow_poll: self.slow_poll.clone(),
            round_robin_slot: sample.lustre_targets.get().map(|targets| targets.round_robin_slot),
        }
    }

    /// Creates the plan for the next sample. With `reads_all_files`, the plan ignores the read schedules.
    pub fn create_read_plan(&self, reads_all_files: bool) -> ReadPlan {
        ReadPlan {
            previous_sample: self.previous_sample.clone(),
            hints: ReadHints {
                reads_all_files,
                round_robin_slot: self.restored_round_robin_slot,
                ..self.classifier.read_hints().clone()
            },
        }
    }

    /// Runs the classifier on `sample` and `inputs`, and stores `sample` as `previous_sample` for the next `ReadPlan`.
    pub fn classify_sample(&mut self, sample: Sample, inputs: SampleInputs) -> Snapshot {
        self.restored_round_robin_slot = None;
        self.classifier.limits = inputs.limits;
        if let Some(stored_baselines) = inputs.baselines {
            self.classifier.restore_baselines(stored_baselines);
        }
        self.update_slow_poll(inputs.slow_poll, sample.time.get_monotonic_seconds());
        let jobs = self.slow_poll.as_ref().and_then(|poll| Some((poll.start_seconds, poll.jobs.as_ref()?)));
        let assessment = self.classifier.classify_sample(&sample, &inputs.canaries, jobs);
        self.previous_sample = Arc::new(sample);
        Snapshot {
            sample: self.previous_sample.clone(),
            assessment,
            canaries: inputs.canaries,
            slow_poll: self.slow_poll.clone(),
        }
    }

    /// Reads and classifies one sample, for callers that need no watchdog.
    pub fn sample_and_classify(
        &mut self,
        root_fs: &mut dyn RootFs,
        time: SampleTime,
        reads_all_files: bool,
        inputs: SampleInputs,
    ) -> Snapshot {
        let sample = self.create_read_plan(reads_all_files).read_sample(root_fs, time);
        self.classify_sample(sample, inputs)
    }

    /// Returns the baselines that the classifier has learned or loaded.
    pub fn get_baselines(&self) -> &BaselineStore {
        self.classifier.baselines()
    }

    /// Stores `new_result` if it is `Some`, and replaces a stale result with a timeout error.
    fn update_slow_poll(&mut self, new_result: Option<SlowPollResult>, now: f64) {
        if let Some(result) = new_result {
            self.slow_poll = Some(Arc::new(result));
        }
        let first_sample_seconds = *self.first_sample_seconds.get_or_insert(now);
        if let Some(result) =
            SlowPollResult::create_timeout_result(self.slow_poll.as_deref(), first_sample_seconds, now)
        {
            self.slow_poll = Some(Arc::new(result));
        }
    }
}
