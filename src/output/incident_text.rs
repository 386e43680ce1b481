//! Describes incidents for the terminal, and selects the victims that an incident stores.

use anstyle::Style;

use super::status::{JobList, JobSummary};
use super::terminal::{
    TextTable, TextTableRow, get_regime_style, get_severity_style, render_conditions, render_labelled_line,
};
use super::verdict_text::describe_consumer;
use super::{Severity, condition_text, verdict_text};
use crate::incident::{Incident, IncidentEpisode, Victim};
use crate::monitor::Snapshot;
use crate::monitor::condition_group::ConditionGroup;
use crate::regime::{Consumer, ConsumerKind, NodeVerdict};
use crate::util::format::{
    escape_control_characters, format_count, format_date_and_time, format_duration, format_time,
};

/// The `io_wait_ratio` or `lost_cpus` from which a job is a victim. Only `lost_cpus` includes the waits for Lustre.
const MIN_VICTIM_WAIT: f64 = 0.05;

/// Returns the batch jobs that wait for a saturated or stalled resource, except those that cause its load.
pub fn list_victims(snapshot: &Snapshot) -> Vec<Victim> {
    let verdict = &snapshot.assessment.verdict;
    if !verdict.regime.is_saturated_or_stalled() {
        return Vec::new();
    }
    select_victims(&JobList::from_batch_jobs(snapshot).top, verdict)
}

fn select_victims(jobs: &[JobSummary], verdict: &NodeVerdict) -> Vec<Victim> {
    let is_victim = |job: &&JobSummary| {
        let is_same_job = |consumer: &Consumer| consumer.kind == ConsumerKind::Job && *consumer.name == job.id;
        let is_waiting = job.io_wait_ratio >= Some(MIN_VICTIM_WAIT) || job.lost_cpus >= Some(MIN_VICTIM_WAIT);
        is_waiting && !verdict.top_consumers.iter().any(is_same_job)
    };
    let convert_job = |job| {
        serde_json::to_value(job)
            .and_then(serde_json::from_value)
            .expect("`JobSummary` should serialize to an object with the strings `id` and `summary`")
    };
    jobs.iter().filter(is_victim).map(convert_job).collect()
}

/// Describes `incident` in one line, for `ioregime status`.
pub fn summarize_incident(incident: &Incident) -> String {
    let consumer = incident.verdict.top_consumers.first().filter(|_| incident.condition.is_none());
    let load = consumer.map(|consumer| format!(", load from {}", describe_consumer(consumer))).unwrap_or_default();
    format!("{}{load}, {}; `ioregime incidents {}`", incident.get_title(), describe_period(incident), incident.id)
}

/// Renders one table row for each of `incidents`.
pub fn render_incident_table<'a>(incidents: impl Iterator<Item = &'a Incident>) -> String {
    let create_row = |incident: &Incident| {
        let verdict = incident.condition.is_none().then_some(&incident.verdict);
        let consumer = verdict.and_then(|verdict| verdict.top_consumers.first());
        let duration = format_duration(incident.get_duration_seconds().round());
        let cells = [
            incident.id.clone(),
            format_date_and_time(incident.start_ms),
            if incident.end_ms.is_some() { duration } else { format!("{duration}, ongoing") },
            incident.get_title(),
            verdict_text::format_cause_cell(verdict.and_then(|verdict| verdict.cause)).into(),
            consumer.map_or_else(|| "-".into(), describe_consumer),
        ];
        TextTableRow { style: get_incident_style(incident), cells: escape_cells(&cells) }
    };
    let titles = vec!["id", "start", "duration", "incident", "cause", "top consumer"];
    let rows = incidents.map(create_row).collect();
    TextTable { text_column_count: titles.len(), titles, styled_column_index: 3, rows }.render_text()
}

/// Renders everything that is stored about `incident`.
pub fn render_incident(incident: &Incident) -> String {
    let verdict = &incident.verdict;
    let style = get_incident_style(incident).bold();
    let title = escape_control_characters(&incident.get_title());
    let mut text = format!("{style}{title}{style:#} {}\n", describe_period(incident));
    let mut add_line = |label, content: &str| text += &render_labelled_line(label, Severity::Neutral, content);
    add_line("id", &incident.id);
    add_line("peak", &describe_peak(verdict));
    if let Some(description) = verdict_text::describe_cause(verdict) {
        add_line("cause", &description);
    }
    add_line("evidence", &verdict.evidence);
    if let Some(description) = verdict_text::describe_waiting_tasks(verdict) {
        add_line("waiting", &description);
    }
    for consumer in &verdict.top_consumers {
        add_line("consumer", &describe_consumer(consumer));
    }
    for victim in &incident.victims {
        add_line("victim", &format!("job {}: {}", victim.id, victim.summary));
    }
    if let Some(advice) = condition_text::find_regime_advice(verdict) {
        add_line("advice", advice);
    }
    add_line("recording", &describe_recording(incident));
    text += &render_conditions(&ConditionGroup::list_groups(&verdict.conditions));
    if incident.omitted_condition_count > 0 {
        let description = format!("and {} more", incident.omitted_condition_count);
        text += &render_labelled_line("condition", Severity::Neutral, &description);
    }
    text + &render_episodes(incident)
}

fn render_episodes(incident: &Incident) -> String {
    if incident.episode_count <= 1 {
        return String::new();
    }
    let create_row = |episode: &IncidentEpisode| {
        let cells = [
            format_date_and_time(episode.start_ms),
            format_duration((episode.end_ms.saturating_sub(episode.start_ms) as f64 / 1e3).round()),
            episode.regime.map_or("-", <&str>::from).into(),
            episode.resource.as_deref().unwrap_or("-").into(),
            verdict_text::format_cause_cell(episode.cause).into(),
        ];
        TextTableRow { style: episode.regime.map_or(Style::new(), get_regime_style), cells: escape_cells(&cells) }
    };
    let titles = vec!["start", "duration", "regime", "resource", "cause"];
    let rows = incident.episodes.iter().map(create_row).collect();
    let table = TextTable { text_column_count: titles.len(), titles, styled_column_index: 2, rows };
    let is_partial = incident.episode_count > incident.episodes.len() as u64;
    format!(
        "\n{}, {} in total{}:\n{}",
        format_count(incident.episode_count, "episode"),
        format_duration(incident.active_seconds),
        if is_partial { "; the worst and the last" } else { "" },
        table.render_text()
    )
}

fn describe_period(incident: &Incident) -> String {
    let start = format_date_and_time(incident.start_ms);
    let duration = format_duration(incident.get_duration_seconds().round());
    match incident.end_ms {
        Some(_) => format!("at {start} for {duration}"),
        None => format!("since {start} ({duration}, ongoing)"),
    }
}

fn describe_peak(verdict: &NodeVerdict) -> String {
    let server = verdict.server.as_ref().map(|server| format!(", server {server}")).unwrap_or_default();
    let confidence = super::status::describe_confidence(verdict.confidence);
    format!("{} at {}{server}, confidence: {confidence}", verdict.regime, format_date_and_time(verdict.time_ms))
}

/// Returns the path of the recording of `incident`, with its end if it does not cover the whole incident.
pub fn describe_recording(incident: &Incident) -> String {
    let Some(path) = &incident.recording else { return "none is stored".into() };
    match incident.recording_end_ms {
        Some(end_ms) if end_ms < incident.last_seen_ms => format!("{path}, only until {}", format_time(end_ms)),
        _ => path.clone(),
    }
}

fn get_incident_style(incident: &Incident) -> Style {
    match incident.condition {
        Some(kind) => get_severity_style(condition_text::get_severity(kind)),
        None => get_regime_style(incident.verdict.regime),
    }
}

fn escape_cells(cells: &[String]) -> Vec<String> {
    cells.iter().map(|cell| escape_control_characters(cell)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_consumer(name: &str) -> Consumer {
        Consumer { kind: ConsumerKind::Job, name: name.into(), ratio: 0.9 }
    }

    #[test]
    fn victims_are_waiting_jobs_that_are_not_consumers() {
        let mut jobs = [
            ("lustre", Some(0.0)),
            ("culprit", Some(0.9)),
            ("victim", Some(0.8)),
            ("computing", Some(0.01)),
            ("unknown", None),
        ]
        .map(|(id, io_wait_ratio)| JobSummary { id: id.into(), io_wait_ratio, ..JobSummary::default() });
        jobs[0].lost_cpus = Some(3.0);
        let verdict = NodeVerdict { top_consumers: vec![create_consumer("culprit")], ..NodeVerdict::default() };
        let victims = select_victims(&jobs, &verdict);
        assert_eq!(Vec::from_iter(victims.iter().map(|victim| &victim.id)), ["lustre", "victim"]);
        assert_eq!(victims[1].measurements["io_wait_ratio"], 0.8);
    }

    #[test]
    fn control_characters_in_names_are_escaped() {
        let name = "a\x07b";
        let incident = Incident {
            verdict: NodeVerdict {
                resource: Some(name.into()),
                top_consumers: vec![create_consumer(name)],
                ..NodeVerdict::default()
            },
            victims: vec![Victim { id: name.into(), ..Victim::default() }],
            episode_count: 2,
            episodes: vec![IncidentEpisode { resource: Some(name.into()), ..IncidentEpisode::default() }],
            ..Incident::default()
        };
        let text = render_incident(&incident) + &render_incident_table([&incident].into_iter());
        assert_eq!((text.matches(name).count(), text.matches("a\\u{7}b").count()), (0, 6), "{text}");
    }
}
