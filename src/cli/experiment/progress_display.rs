//! Shows the progress of an experiment on standard error: a bar on a terminal, and otherwise one line for each stage.

use std::time::Instant;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::cli::print_notice;
use crate::experiment::ExperimentProgress;
use crate::util::format::{escape_control_characters, format_duration};

const BAR_STEP_COUNT: f64 = 1000.0;
/// The minimum `completed_ratio` at which the estimate of the remaining time is displayed.
const MIN_FRACTION_FOR_ESTIMATE: f64 = 0.02;

/// The progress bar and stage title of one experiment on standard error.
pub struct ProgressDisplay {
    bar: ProgressBar,
    stage_title: String,
    /// The last time at which `completed_ratio` was 0, so that the time estimate excludes the wait for other nodes.
    work_started_at: Instant,
}

impl ProgressDisplay {
    /// Creates an empty bar, which is cleared when the display is dropped.
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {wide_msg}")
            .expect("the progress bar template should be valid indicatif syntax");
        let bar = ProgressBar::new(BAR_STEP_COUNT as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, stage_title: String::new(), work_started_at: Instant::now() }
    }

    /// Prints `text` above the bar.
    pub fn print_notice(&self, text: &str) {
        self.bar.suspend(|| print_notice(text));
    }

    /// Updates the bar, or prints a line if standard error is not a terminal and a new stage has started.
    pub fn show_progress(&mut self, progress: ExperimentProgress) {
        let fraction = progress.completed_ratio;
        if fraction == 0.0 {
            self.work_started_at = Instant::now();
        }
        let mut message = progress.title.clone();
        if fraction >= MIN_FRACTION_FOR_ESTIMATE {
            let remaining_seconds = self.work_started_at.elapsed().as_secs_f64() * (1.0 - fraction) / fraction;
            message += &format!("; {} left", format_duration(remaining_seconds.ceil()));
        }
        if self.bar.is_hidden() && progress.title != self.stage_title {
            print_notice(&message);
        }
        self.bar.set_message(escape_control_characters(&message));
        self.bar.set_position((fraction * BAR_STEP_COUNT) as u64);
        self.stage_title = progress.title;
    }
}
