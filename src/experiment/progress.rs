//! Tracks the stages of an experiment. Reads elapsed time or transferred bytes, and yields the completed fraction.

use std::ops::Range;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// The minimum interval between two progress events of one stage.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// The stage title and completed fraction that an `ExperimentEvent::Progress` reports to the parent process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExperimentProgress {
    /// The title of the current stage.
    pub title: String,
    /// The completed fraction of the experiment, from 0 to 1.
    pub completed_ratio: f64,
}

/// The length of a stage, as a duration or a byte count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StageLength {
    /// The expected duration of the stage.
    Time(Duration),
    /// The number of bytes that the stage transfers on this node.
    Bytes(u64),
}

/// One phase of an experiment, such as writing or reading, with its `title` and `ratio_range` in the progress bar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExperimentStage {
    /// The text of the progress display, such as `writing on 2 nodes`.
    pub title: String,
    /// The duration or byte count at which the stage is complete.
    pub length: StageLength,
    /// The completed fraction of the experiment at the start and at the end of the stage.
    pub ratio_range: Range<f64>,
}

/// The current stage with its start time and transferred byte count.
struct ActiveStage {
    stage: ExperimentStage,
    start_time: Instant,
    transferred_bytes: u64,
}

/// Computes the progress of an experiment, and limits the rate of progress events.
#[derive(Default)]
pub struct ProgressTracker {
    /// The sum of the weights of all stages.
    total_weight: f64,
    /// The progress title that is displayed while `active_stage` is `None`.
    initial_title: String,
    active_stage: Option<ActiveStage>,
    /// The time at which `poll_progress` last returned `Some`. `None` until the first call in `active_stage`.
    last_event_time: Option<Instant>,
}

impl ProgressTracker {
    /// Sets the sum of the weights of all stages. Must precede [`Self::create_next_stage`].
    pub fn set_total_weight(&mut self, total_weight: f64) {
        self.total_weight = total_weight;
    }

    /// Sets the title that is shown before the first stage.
    pub fn set_initial_title(&mut self, title: &str) {
        self.initial_title = title.into();
    }

    /// Returns the stage in progress, or `None` before the first stage.
    pub fn get_current_stage(&self) -> Option<&ExperimentStage> {
        self.active_stage.as_ref().map(|active| &active.stage)
    }

    /// Returns a stage that starts at the end of the current stage and covers `weight` of the total weight.
    pub fn create_next_stage(&self, title: String, length: StageLength, weight: f64) -> ExperimentStage {
        let start_ratio = self.get_current_stage().map_or(0.0, |stage| stage.ratio_range.end);
        ExperimentStage { title, length, ratio_range: start_ratio..start_ratio + weight / self.total_weight }
    }

    /// Makes `stage` the current stage, and resets `last_event_time` so that the next poll returns the progress.
    pub fn enter_stage(&mut self, stage: ExperimentStage) {
        self.active_stage = Some(ActiveStage { stage, start_time: Instant::now(), transferred_bytes: 0 });
        self.last_event_time = None;
    }

    /// Adds `bytes` to the bytes that the current stage has transferred.
    pub fn add_transferred_bytes(&mut self, bytes: u64) {
        if let Some(active) = &mut self.active_stage {
            active.transferred_bytes += bytes;
        }
    }

    /// Returns the `ExperimentProgress` on the first call in a stage, and then at most once per [`PROGRESS_INTERVAL`].
    /// Other calls return `None`.
    pub fn poll_progress(&mut self) -> Option<ExperimentProgress> {
        if self.last_event_time.is_some_and(|time| time.elapsed() < PROGRESS_INTERVAL) {
            return None;
        }
        self.last_event_time = Some(Instant::now());
        Some(self.compute_progress())
    }

    fn compute_progress(&self) -> ExperimentProgress {
        let Some(ActiveStage { stage, start_time, transferred_bytes }) = &self.active_stage else {
            return ExperimentProgress { title: self.initial_title.clone(), completed_ratio: 0.0 };
        };
        let stage_ratio = match stage.length {
            StageLength::Time(duration) => start_time.elapsed().div_duration_f64(duration),
            StageLength::Bytes(bytes) => *transferred_bytes as f64 / bytes as f64,
        };
        let Range { start, end } = stage.ratio_range;
        let completed_ratio = start + (end - start) * stage_ratio.min(1.0);
        ExperimentProgress { title: stage.title.clone(), completed_ratio: completed_ratio.min(1.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin_stage(tracker: &mut ProgressTracker, title: &str, weight: f64) {
        tracker.enter_stage(tracker.create_next_stage(title.into(), StageLength::Bytes(100), weight));
    }

    #[test]
    fn progress_with_weighted_stages_is_byte_ratio_clamped_to_stage_range() {
        let mut tracker = ProgressTracker::default();
        tracker.set_total_weight(4.0);
        begin_stage(&mut tracker, "writing", 1.0);
        tracker.add_transferred_bytes(500);
        assert_eq!(tracker.compute_progress().completed_ratio, 0.25);
        begin_stage(&mut tracker, "reading", 3.0);
        tracker.add_transferred_bytes(50);
        assert_eq!(tracker.compute_progress().completed_ratio, 0.625);
    }

    #[test]
    fn poll_after_stage_change_returns_new_title_immediately() {
        let mut tracker = ProgressTracker::default();
        tracker.set_total_weight(1.0);
        tracker.set_initial_title("waiting");
        assert_eq!(tracker.poll_progress().unwrap().title, "waiting");
        begin_stage(&mut tracker, "writing", 1.0);
        assert_eq!(tracker.poll_progress().unwrap().title, "writing");
    }
}
