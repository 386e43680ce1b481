//! Renders the snapshots of a recording for `ioregime replay`: as a terminal timeline, or as an HTML page.

use strum::VariantArray;

use crate::config::OutputSettings;
use crate::monitor::Snapshot;
use crate::monitor::history::{EpisodePriority, RegimeEpisode, RegimeHistory};
use crate::output::html::page;
use crate::output::status::NodeStatus;
use crate::output::terminal;
use crate::regime::Regime;
use crate::util::format::{escape_control_characters, format_date_and_time, format_duration};

/// Produces the timeline line by line: a heading, each episode with its conditions, and the total time in each regime.
pub struct TimelineRenderer<'a> {
    title: &'a str,
    current_episode: Option<RegimeEpisode>,
    /// The cumulative seconds in each regime, in the order of `Regime::VARIANTS`.
    regime_seconds: [f64; Regime::VARIANTS.len()],
}

impl<'a> TimelineRenderer<'a> {
    /// Creates the timeline for the recording named `title`.
    pub fn new(title: &'a str) -> Self {
        Self { title, current_episode: None, regime_seconds: Default::default() }
    }

    /// Returns the line that `snapshot` completes: the heading for the first snapshot, or the episode that has ended.
    pub fn add_snapshot(&mut self, snapshot: &Snapshot) -> Option<String> {
        self.regime_seconds = snapshot.assessment.regime_seconds;
        let line = match &mut self.current_episode {
            None => {
                let start_time = format_date_and_time(snapshot.sample.time.unix_ms);
                format!("{}, from {start_time}", escape_control_characters(self.title))
            }
            Some(episode) => {
                if episode.extend_duration_to_snapshot(snapshot) {
                    return None;
                }
                terminal::render_episode(episode)
            }
        };
        self.current_episode = Some(RegimeEpisode::from_snapshot(snapshot));
        Some(line)
    }

    /// Returns the lines for the last episode and the totals, or `None` if no snapshot was added.
    pub fn render_last_lines(&self) -> Option<String> {
        let episode = self.current_episode.as_ref()?;
        Some(format!("{}\n{}", terminal::render_episode(episode), format_regime_totals(&self.regime_seconds)))
    }
}

/// Formats the nonzero entries of `regime_seconds`, which is in the order of `Regime::VARIANTS`.
fn format_regime_totals(regime_seconds: &[f64]) -> String {
    let mut totals = Vec::new();
    for (regime, &seconds) in Regime::VARIANTS.iter().zip(regime_seconds) {
        if seconds > 0.0 {
            totals.push(format!("{regime} {}", format_duration(seconds.round())));
        }
    }
    format!("total: {}", if totals.is_empty() { "one sample".into() } else { totals.join(", ") })
}

/// Accumulates the `RegimeHistory` of a recording, and the snapshot of its most severe episode.
pub struct ReplayPageBuilder {
    history: RegimeHistory,
    /// The snapshots that the current episode retains, oldest first. The first is the source of its verdict.
    retained_snapshots: Vec<Snapshot>,
    most_severe_episode: Option<MostSevereEpisode>,
    incomplete_reason: Option<String>,
}

/// The highest episode priority so far, and the snapshot whose verdict that episode shows.
struct MostSevereEpisode {
    priority: EpisodePriority,
    snapshot: Snapshot,
}

impl Default for ReplayPageBuilder {
    fn default() -> Self {
        Self {
            history: RegimeHistory::new_for_recording(),
            retained_snapshots: Vec::new(),
            most_severe_episode: None,
            incomplete_reason: None,
        }
    }
}

impl ReplayPageBuilder {
    /// Appends `snapshot` to the history. Of two episodes with equal priority, the later episode is selected as the
    /// most severe.
    pub fn add_snapshot(&mut self, snapshot: &Snapshot) {
        self.history.push_snapshot(snapshot);
        let Some(episode) = self.history.episodes.back() else { return };
        self.retained_snapshots.retain(|retained| episode.retains_sample(retained.sample.time.monotonic_ms));
        if episode.retains_sample(snapshot.sample.time.monotonic_ms) {
            self.retained_snapshots.push(snapshot.clone());
        }
        let priority = episode.get_priority();
        if self.most_severe_episode.as_ref().is_none_or(|most_severe| priority >= most_severe.priority) {
            self.most_severe_episode =
                self.retained_snapshots.first().cloned().map(|snapshot| MostSevereEpisode { priority, snapshot });
        }
    }

    /// Makes the page state that the replay stopped before the end of the recording. `reason` is a clause without a
    /// final period.
    pub fn mark_incomplete(&mut self, reason: String) {
        self.incomplete_reason = Some(reason);
    }

    /// Returns the HTML page for the recording named `title`, or `None` if no snapshot was added.
    pub fn render_page(&self, title: &str, settings: &OutputSettings) -> Option<String> {
        let status = NodeStatus::new(&self.most_severe_episode.as_ref()?.snapshot, settings, None);
        Some(page::render_recording_report(title, &status, &self.history, self.incomplete_reason.as_deref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regime_totals_omit_zero_durations() {
        assert_eq!(format_regime_totals(&[0.0; Regime::VARIANTS.len()]), "total: one sample");
        let get_seconds = |regime: &Regime| if *regime == Regime::Stalled { 12.4 } else { 0.0 };
        let regime_seconds = Vec::from_iter(Regime::VARIANTS.iter().map(get_seconds));
        assert_eq!(format_regime_totals(&regime_seconds), "total: stalled 12 s");
    }
}
