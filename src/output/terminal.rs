//! Renders text with ANSI colours. The caller's `anstream` removes the colours for a pipe or under `NO_COLOR`.

use anstyle::{AnsiColor, Style};

use super::experiment_report::{LabelledText, ReportDocument};
use super::status::{JobList, LOAD_COLUMNS, NodeStatus};
use super::{Severity, condition_text, incident_text, verdict_text};
use crate::monitor::condition_group::ConditionGroup;
use crate::monitor::history::RegimeEpisode;
use crate::regime::{NodeVerdict, Regime};
use crate::util::format::{escape_control_characters, format_duration, format_time};

/// The maximum number of resource rows, so that the status output fits in a terminal of 24 lines.
const MAX_RESOURCE_ROWS: usize = 8;
const MAX_JOB_ROWS: usize = 4;
/// The width of the start time and the duration of an episode, with their separators.
const EPISODE_INDENT: usize = 19;
const DIM: Style = Style::new().dimmed();

/// Returns the terminal style for a result with `severity`.
pub fn get_severity_style(severity: Severity) -> Style {
    match severity {
        Severity::Neutral => Style::new(),
        Severity::Ok => AnsiColor::Green.on_default(),
        Severity::Warning => AnsiColor::Yellow.on_default(),
        Severity::Error => AnsiColor::Red.on_default().bold(),
        Severity::Unknown => AnsiColor::Magenta.on_default(),
    }
}

/// Returns the terminal style for `regime`.
pub fn get_regime_style(regime: Regime) -> Style {
    match regime {
        Regime::Idle => get_severity_style(Severity::Neutral),
        Regime::Healthy => get_severity_style(Severity::Ok),
        Regime::Latency => get_severity_style(Severity::Warning),
        Regime::Unknown => get_severity_style(Severity::Unknown),
        Regime::Stalled => get_severity_style(Severity::Error),
        Regime::Iops | Regime::Bandwidth | Regime::Network | Regime::Client | Regime::Metadata | Regime::Contention => {
            AnsiColor::Red.on_default()
        }
    }
}

/// Returns the terminal style for the regime of `verdict`, which is never green while a condition holds.
pub fn get_verdict_style(verdict: &NodeVerdict) -> Style {
    condition_text::find_overriding_severity(verdict).map_or(get_regime_style(verdict.regime), get_severity_style)
}

/// Renders the output of `ioregime status`.
pub fn render_status(status: &NodeStatus) -> String {
    let mut text = render_status_headline(status);
    if let Some(description) = verdict_text::describe_cause(&status.verdict) {
        text += &render_labelled_line("cause", Severity::Neutral, &description);
    }
    text += &render_labelled_line("evidence", Severity::Neutral, &status.verdict.evidence);
    if let Some(advice) = condition_text::find_regime_advice(&status.verdict) {
        text += &render_labelled_line("advice", Severity::Neutral, advice);
    }
    text += &render_conditions(&ConditionGroup::list_groups(&status.verdict.conditions));
    if let Some(description) = verdict_text::describe_waiting_tasks(&status.verdict) {
        text += &render_labelled_line("waiting", Severity::Neutral, &description);
    }
    if let Some(description) = verdict_text::describe_headroom(&status.verdict) {
        text += &render_labelled_line("headroom", Severity::Neutral, &description);
    }
    if let Some(description) = status.describe_throughput_per_core() {
        text += &render_labelled_line("per core", Severity::Neutral, &description);
    }
    for note in &status.notes {
        text += &render_labelled_line("note", Severity::Warning, note);
    }
    text += &render_job_list("load", &status.lustre_jobs);
    text += &render_job_list("batch", &status.batch_jobs);
    for canary in &status.canaries {
        text += &render_labelled_line("canary", canary.get_severity(), &format!("{}: {}", canary.name, canary.summary));
    }
    for error in &status.source_errors {
        text += &render_labelled_line("error", Severity::Unknown, &format!("{}: {}", error.source, error.detail));
    }
    if let Some(incident) = &status.last_incident {
        text += &render_labelled_line("incident", Severity::Neutral, &incident_text::summarize_incident(incident));
    }
    text + &render_resource_table(status)
}

fn render_status_headline(status: &NodeStatus) -> String {
    let subject = match (&status.recording, &status.host) {
        (Some(name), _) => format!("recording {}: ", escape_control_characters(name)),
        (None, Some(host)) => format!("{}: ", escape_control_characters(host)),
        (None, None) => String::new(),
    };
    let regime = status.verdict.regime;
    let resource = match &status.verdict.resource {
        Some(name) => format!(" on {}", escape_control_characters(name)),
        None => String::new(),
    };
    let conditions = condition_text::format_headline_suffix(&status.verdict);
    let regime_style = get_verdict_style(&status.verdict).bold();
    let details = escape_control_characters(&status.describe_verdict_details());
    format!("{subject}{regime_style}{regime}{resource}{conditions}{regime_style:#} {details}\n")
}

/// Renders one line with a dimmed `label`, and escapes the control characters of `content`.
pub(super) fn render_labelled_line(label: &str, severity: Severity, content: &str) -> String {
    let content_style = get_severity_style(severity);
    format!("{DIM}{label:<10}{DIM:#}{content_style}{}{content_style:#}\n", escape_control_characters(content))
}

/// Renders the summaries and the advice of `groups` as labelled lines.
pub fn render_conditions(groups: &[ConditionGroup]) -> String {
    let mut text = String::new();
    for group in groups {
        let severity = condition_text::get_severity(group.kind);
        for paragraph in condition_text::list_paragraphs(group) {
            text +=
                &render_labelled_line("condition", severity, &format!("{}: {}", group.kind, paragraph.summaries[0]));
            for summary in &paragraph.summaries[1..] {
                text += &render_labelled_line("", severity, summary);
            }
            text += &render_labelled_line("advice", Severity::Neutral, paragraph.advice);
        }
    }
    text
}

/// Renders the processes that `ioregime status` has measured itself, or nothing if `descriptions` is empty.
pub fn render_processes(descriptions: &[String]) -> String {
    if descriptions.is_empty() {
        return String::new();
    }
    let heading = render_labelled_line("processes", Severity::Neutral, "the busiest that you may see, on any disk");
    let lines = descriptions.iter().map(|description| render_labelled_line("", Severity::Neutral, description));
    format!("\n{heading}{}", String::from_iter(lines))
}

fn render_job_list(label: &str, jobs: &JobList) -> String {
    let Some(summary) = &jobs.summary else { return String::new() };
    let mut text = render_labelled_line(label, Severity::Neutral, summary);
    for job in jobs.top.iter().take(MAX_JOB_ROWS) {
        text += &render_labelled_line("", Severity::Neutral, &format!("{}: {}", job.id, job.summary));
    }
    text
}

fn render_resource_table(status: &NodeStatus) -> String {
    if status.resources.is_empty() {
        return String::new();
    }
    let mut titles = vec!["resource", "regime", "cause"];
    titles.extend(LOAD_COLUMNS.iter().map(|column| column.title));
    let mut table = TextTable { titles, styled_column_index: 1, text_column_count: 3, rows: Vec::new() };
    for resource in status.resources.iter().take(MAX_RESOURCE_ROWS) {
        let mut cells = vec![
            escape_control_characters(&resource.name),
            resource.regime.to_string(),
            verdict_text::format_cause_cell(resource.cause).into(),
        ];
        cells.extend(LOAD_COLUMNS.iter().map(|column| column.format_cell(&resource.load)));
        table.rows.push(TextTableRow { style: get_regime_style(resource.regime), cells });
    }
    match status.resources.len() - table.rows.len() + status.omitted_resource_count {
        0 => format!("\n{}", table.render_text()),
        omitted_count => format!("\n{}{DIM}and {omitted_count} more{DIM:#}\n", table.render_text()),
    }
}

/// Renders the report of an experiment. The conclusion is printed last, so that the table does not scroll the
/// conclusion out of the terminal.
pub fn render_report(document: &ReportDocument) -> String {
    let render_lines = |lines: &[LabelledText]| -> String {
        lines.iter().map(|line| render_labelled_line(line.label, Severity::Neutral, &line.text)).collect()
    };
    let rows = document.rows.iter().map(|row| TextTableRow {
        style: get_regime_style(row.regime),
        cells: row.cells.iter().map(|cell| escape_control_characters(cell)).collect(),
    });
    let table = TextTable {
        titles: document.column_titles.clone(),
        styled_column_index: 0,
        text_column_count: document.text_column_count,
        rows: rows.collect(),
    };
    let headline_style = get_severity_style(document.severity).bold();
    format!(
        "{}\n{}\n{headline_style}{}{headline_style:#}\n{}",
        render_lines(&document.setup),
        table.render_text(),
        escape_control_characters(&document.headline),
        render_lines(&document.findings)
    )
}

/// Renders one entry of the timeline that `ioregime replay` prints: a line for the regime, and indented lines for the
/// conditions. The caller must escape the control characters of the evidence.
pub fn render_episode(episode: &RegimeEpisode) -> String {
    let verdict = &episode.verdict;
    let regime_style = get_verdict_style(verdict);
    let start = format_time(episode.start_ms);
    let duration = format_duration(episode.duration_seconds.round());
    let summary = verdict_text::format_summary_prefix(verdict);
    let mut text = format!(
        "{start} {duration:>8}  {regime_style}{:10}{regime_style:#}  {summary}{}",
        verdict.regime, verdict.evidence
    );
    for line in render_conditions(&episode.condition_groups).lines() {
        text += &format!("\n{:EPISODE_INDENT$}{line}", "");
    }
    text
}

/// A table with aligned columns.
pub struct TextTable<'a> {
    /// The column titles.
    pub titles: Vec<&'a str>,
    /// The text column to which the style of each row applies.
    pub styled_column_index: usize,
    /// The number of leading columns that are aligned left. The remaining columns are aligned right.
    pub text_column_count: usize,
    /// The rows, each with one cell for each title.
    pub rows: Vec<TextTableRow>,
}

/// One row of a `TextTable`.
pub struct TextTableRow {
    /// The style of the cell at `styled_column_index`.
    pub style: Style,
    /// The cells, with control characters already escaped.
    pub cells: Vec<String>,
}

impl TextTable<'_> {
    /// Renders the titles and the rows. A table without rows renders as an empty string.
    pub fn render_text(&self) -> String {
        if self.rows.is_empty() {
            return String::new();
        }
        let get_width = |index: usize| {
            self.rows.iter().map(|row| row.cells[index].chars().count()).fold(self.titles[index].len(), usize::max)
        };
        let widths: Vec<_> = (0..self.titles.len()).map(get_width).collect();
        let mut text = format!("{DIM}{}{DIM:#}\n", self.render_row(&self.titles, Style::new(), &widths));
        for row in &self.rows {
            text += &self.render_row(&row.cells, row.style, &widths);
            text.push('\n');
        }
        text
    }

    fn render_row(&self, cells: &[impl AsRef<str>], row_style: Style, widths: &[usize]) -> String {
        let mut padded_cells = Vec::new();
        for (index, (cell, &width)) in cells.iter().zip(widths).enumerate() {
            let cell = cell.as_ref();
            let cell_style = if index == self.styled_column_index { row_style } else { Style::new() };
            padded_cells.push(if index < self.text_column_count {
                format!("{cell_style}{cell:width$}{cell_style:#}")
            } else {
                format!("{cell:>width$}")
            });
        }
        padded_cells.join("  ").trim_end().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn status_shows_cause_waiting_tasks_and_headroom_of_node_and_resources() {
        let status = serde_json::from_str(include_str!("../../tests/data/golden/status-complete.json")).unwrap();
        let text = anstream::adapter::strip_str(&render_status(&status)).to_string();
        for expected in [
            "\ncause     own load: the requests",
            "\nwaiting   3.5 tasks on average\n",
            "\nheadroom  25%; fs-OST0000 is at 75% of its estimated capacity\n",
            "\nost_io    latency  synchronous I/O ",
            " 50%\n",
        ] {
            assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
        }
    }

    #[test]
    fn table_aligns_text_left_and_numbers_right_by_character_count() {
        let rows = [["données", "7"], ["sda", "12345"]].map(|cells| TextTableRow {
            style: get_regime_style(Regime::Stalled),
            cells: cells.map(String::from).into(),
        });
        let table =
            TextTable { titles: vec!["name", "ops"], styled_column_index: 0, text_column_count: 1, rows: rows.into() };
        let plain_text = anstream::adapter::strip_str(&table.render_text()).to_string();
        assert_eq!(plain_text, "name       ops\ndonnées      7\nsda      12345\n");
    }
}
