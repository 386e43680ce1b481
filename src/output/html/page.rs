//! Renders the status page: live at `/`, or as the report of a recording. The page loads no other resource.

use askama::Template;
use strum::VariantArray;

use super::glossary::{self, GlossaryEntry};
use super::inspector;
use super::script::PageScript;
use super::timeline::HistoryTimeline;
use crate::incident::Incident;
use crate::monitor::condition_group::ConditionGroup;
use crate::monitor::history::{RegimeEpisode, RegimeHistory};
use crate::output::status::{self, JobList, NodeStatus};
use crate::output::{condition_text, incident_text, verdict_text};
use crate::regime::{Consumer, NodeVerdict, Regime};
use crate::util::format;

#[derive(Template)]
#[template(path = "page.html")]
struct StatusPage<'a> {
    title: &'a str,
    is_live: bool,
    is_replay: bool,
    /// The reason why a report ends before its recording does.
    incomplete_reason: Option<&'a str>,
    status: &'a NodeStatus,
    /// The monotonic time of the verdict in `status`, in milliseconds.
    verdict_monotonic_ms: u64,
    condition_groups: Vec<ConditionGroup>,
    history: &'a RegimeHistory,
    timeline: HistoryTimeline,
    /// The regimes that occur in `timeline`.
    legend: Vec<Regime>,
    job_sections: [JobSection<'a>; 2],
    episodes: Vec<&'a RegimeEpisode>,
    glossary: &'static [GlossaryEntry],
    script: PageScript,
}

struct JobSection<'a> {
    heading: &'static str,
    jobs: &'a JobList,
}

/// Returns the CSS class that gives `verdict` its colour, which is never green while a condition holds.
fn get_verdict_class(verdict: &NodeVerdict) -> String {
    let severity = condition_text::find_overriding_severity(verdict);
    severity.map_or_else(|| verdict.regime.to_string(), |severity| severity.to_string())
}

/// Returns the CSS class that gives `incident` the colour of its condition, or else of its regime.
fn get_incident_class(incident: &Incident) -> String {
    let severity = incident.condition.map(condition_text::get_severity);
    severity.map_or_else(|| incident.verdict.regime.to_string(), |severity| severity.to_string())
}

fn describe_incident_duration(incident: &Incident) -> String {
    let duration = format::format_duration(incident.get_duration_seconds().round());
    let mut text = if incident.end_ms.is_some() { duration } else { format!("ongoing for {duration}") };
    if incident.episode_count > 1 {
        let active_duration = format::format_duration(incident.active_seconds.round());
        text += &format!(", of which {active_duration} in {} episodes", incident.episode_count);
    }
    text
}

/// Lists `consumers` with their shares of the load, or returns `None` if there is none.
pub(super) fn describe_consumers(consumers: &[Consumer]) -> Option<String> {
    let descriptions = Vec::from_iter(consumers.iter().map(verdict_text::describe_consumer));
    (!consumers.is_empty()).then(|| format::escape_control_characters(&descriptions.join(", ")))
}

impl<'a> StatusPage<'a> {
    fn new(title: &'a str, is_replay: bool, status: &'a NodeStatus, history: &'a RegimeHistory) -> Self {
        let is_live = !history.covers_whole_recording;
        let timeline = HistoryTimeline::new(history);
        let mut legend = Regime::VARIANTS.to_vec();
        legend.retain(|&regime| timeline.bands.iter().any(|band| band.regime == regime));
        let mut episodes: Vec<_> = history.episodes.iter().collect();
        if is_live {
            episodes.reverse();
        }
        let shown_episode =
            episodes.iter().find(|episode| !is_live && episode.verdict.time_ms == status.verdict.time_ms);
        let last_monotonic_ms = history.points.back().map_or(0, |point| point.monotonic_ms);
        Self {
            title,
            is_live,
            is_replay,
            incomplete_reason: None,
            status,
            verdict_monotonic_ms: shown_episode.map_or(last_monotonic_ms, |episode| episode.verdict_monotonic_ms),
            condition_groups: ConditionGroup::list_groups(&status.verdict.conditions),
            history,
            timeline,
            legend,
            job_sections: [
                JobSection { heading: "Busiest jobs on this server", jobs: &status.lustre_jobs },
                JobSection { heading: "Batch jobs on this node", jobs: &status.batch_jobs },
            ],
            episodes,
            glossary: glossary::STATUS_ENTRIES,
            script: PageScript::new(is_live),
        }
    }

    /// Returns the text after the heading of a section that shows `status`, which in a report is a single sample.
    fn format_heading_suffix(&self) -> String {
        if self.is_live {
            return String::new();
        }
        format!(" at {} only", format::format_time(self.status.verdict.time_ms))
    }

    /// Returns the times of the first and the last point.
    fn describe_time_range(&self) -> String {
        let [start, end] = [self.history.points.front(), self.history.points.back()]
            .map(|point| format::format_date_and_time(point.map_or(0, |point| point.unix_ms)));
        format!("{start} to {end}")
    }

    /// Returns whether the timeline still includes the sample of the verdict of `episode`.
    fn is_verdict_plotted(&self, episode: &RegimeEpisode) -> bool {
        self.history.points.front().is_some_and(|point| point.monotonic_ms <= episode.verdict_monotonic_ms)
    }
}

/// Renders the live page, which refreshes itself, from the latest `status` and the recent `history`.
pub fn render_page(title: &str, is_replay: bool, status: &NodeStatus, history: &RegimeHistory) -> String {
    StatusPage::new(title, is_replay, status, history).to_string()
}

/// Renders the report of a recording. `history` must cover the whole recording, and `status` must describe its most
/// severe episode. `incomplete_reason` is the error or the truncation that ended the replay early.
pub fn render_recording_report(
    title: &str,
    status: &NodeStatus,
    history: &RegimeHistory,
    incomplete_reason: Option<&str>,
) -> String {
    StatusPage { incomplete_reason, ..StatusPage::new(title, true, status, history) }.to_string()
}
