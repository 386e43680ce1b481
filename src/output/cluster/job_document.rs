//! Converts a `JobReport` into the text that both the terminal and the HTML report show.

use anstyle::Style;

use super::job_advice::{SYNCHRONOUS_IO_ADVICE, build_advice, describe_load};
use super::layout::{LINE_WIDTH, format_name_list, render_labelled_text, wrap_text};
use crate::cluster::job::{DelayEpisode, JobOutcome, JobReport, JobRun};
use crate::output::experiment_report::LabelledText;
use crate::output::terminal::{get_regime_style, get_severity_style};
use crate::output::{Severity, verdict_text};
use crate::regime::{Cause, Regime, ResourceKind};
use crate::util::format::{
    format_bytes, format_count, format_date_and_time, format_duration, format_number, format_percent, format_time,
};

const MAX_NODE_NAME_COUNT: usize = 2;
/// The length of the date at the start of `format_date_and_time`.
const DATE_LENGTH: usize = "2000-01-01".len();

/// The unescaped text of a job report.
pub struct JobDocument {
    /// The answer in one sentence.
    pub headline: String,
    /// The severity with which `headline` is displayed.
    pub severity: Severity,
    /// The totals and the notes.
    pub summary: Vec<LabelledText>,
    /// One section for each episode.
    pub episodes: Vec<EpisodeSection>,
}

/// The description of one episode.
pub struct EpisodeSection {
    /// The regime of the episode.
    pub regime: Regime,
    /// The regime, the resource and its server.
    pub title: String,
    /// The time, the loss, the cause, the consumers and the advice.
    pub lines: Vec<LabelledText>,
}

/// Renders the output of `ioregime job` for a terminal of 80 columns.
pub fn render_job_text(report: &JobReport) -> String {
    let render_section = |title: &str, title_style: Style, lines: &[LabelledText]| {
        let mut text = format!("{title_style}{}{title_style:#}\n", wrap_text(title, LINE_WIDTH).join("\n"));
        text.extend(lines.iter().map(|line| render_labelled_text(line.label, &line.text, Style::new())));
        text
    };
    let document = JobDocument::new(report);
    let mut sections =
        vec![render_section(&document.headline, get_severity_style(document.severity).bold(), &document.summary)];
    for episode in &document.episodes {
        sections.push(render_section(&episode.title, get_regime_style(episode.regime), &episode.lines));
    }
    sections.join("\n")
}

impl JobDocument {
    /// Describes `report`.
    pub fn new(report: &JobReport) -> Self {
        let jobid = &report.jobid;
        let Some(run) = &report.run else { return describe_missing_job(report) };
        let (headline, severity) = match report.outcome {
            JobOutcome::HeldBack => {
                let loss = format_percent(run.lost_cpu_ratio.unwrap_or_default());
                (format!("Storage held job {jobid} back: it lost {loss} of its CPU time."), Severity::Error)
            }
            JobOutcome::IoBound => {
                let wait = format_percent(run.own_io_cpu_ratio.unwrap_or_default());
                (format!("Job {jobid} waited for its own I/O for {wait} of its CPU time."), Severity::Warning)
            }
            JobOutcome::NotStorage if run.episodes.iter().any(|episode| episode.regime.is_saturated_or_stalled()) => {
                let percent = format_number(100.0 * run.lost_cpu_ratio.unwrap_or_default());
                (
                    format!("Storage was not the cause: it cost job {jobid} only {percent}% of its CPU time."),
                    Severity::Ok,
                )
            }
            JobOutcome::NotStorage => {
                (format!("Storage was not the cause: it did not hold job {jobid} back."), Severity::Ok)
            }
            JobOutcome::NotMeasured | JobOutcome::NoData => {
                (format!("The data does not show whether storage held job {jobid} back."), Severity::Unknown)
            }
        };
        let mut summary = describe_totals(run);
        if report.outcome == JobOutcome::IoBound && run.episodes.iter().all(|episode| episode.regime != Regime::Latency)
        {
            summary.push(create_line("advice", SYNCHRONOUS_IO_ADVICE));
        }
        summary.extend(list_notes(run).into_iter().map(|note| create_line("note", note)));
        let episodes = run.episodes.iter().map(|episode| describe_episode(episode, jobid)).collect();
        Self { headline, severity, summary, episodes }
    }
}

fn create_line(label: &'static str, text: impl Into<String>) -> LabelledText {
    LabelledText { label, text: text.into() }
}

fn describe_missing_job(report: &JobReport) -> JobDocument {
    let reason = match report.reporting_node_count {
        0 => "No daemon reports to this Prometheus now, so check its URL and its scrape targets.".into(),
        count => format!(
            "Prometheus scrapes the daemon on {} now. The job may be older (--since searches further back), may have \
             ended between two scrapes, or may have run on other nodes.",
            format_count(count, "node")
        ),
    };
    JobDocument {
        headline: format!(
            "There is no data for job {} since {}.",
            report.jobid,
            format_date_and_time(report.search_start_ms)
        ),
        severity: Severity::Unknown,
        summary: vec![create_line("note", reason)],
        episodes: Vec::new(),
    }
}

/// Formats an interval with its duration. The end has a date only if that differs from the date of the start.
fn format_interval(start_ms: i64, end_ms: i64) -> String {
    let [start, end] = [start_ms, end_ms].map(format_date_and_time);
    let end = if start.get(..DATE_LENGTH) == end.get(..DATE_LENGTH) { format_time(end_ms) } else { end };
    format!("{start} to {end} ({})", format_duration((end_ms - start_ms) as f64 / 1e3))
}

/// Formats `seconds`, which is a sum over several of `noun`, such as `1.5 core-hours`.
fn format_summed_time(seconds: f64, noun: &str) -> String {
    let (value, unit) = match seconds {
        7200.0.. => (seconds / 3600.0, "hours"),
        120.0.. => (seconds / 60.0, "minutes"),
        _ => (seconds, "seconds"),
    };
    format!("{} {noun}-{unit}", format_number(value))
}

fn describe_totals(run: &JobRun) -> Vec<LabelledText> {
    let time_label = match (run.is_running, run.nodes.is_empty()) {
        (true, _) => "running",
        (false, false) => "ran",
        (false, true) => "seen",
    };
    let mut lines = vec![create_line(time_label, format_interval(run.start_ms, run.end_ms))];
    if !run.nodes.is_empty() {
        let mut nodes = format_name_list(&run.nodes, MAX_NODE_NAME_COUNT);
        if let Some(cpu_count) = run.allocated_cpus {
            nodes += &format!("; {}", format_count(cpu_count.round() as u64, "CPU"));
            if let (Some(used_seconds), Some(allocated_seconds @ 1.0..)) =
                (run.used_cpu_seconds, run.allocated_cpu_seconds)
            {
                nodes += &format!(", {} used", format_percent((used_seconds / allocated_seconds).min(1.0)));
            }
        }
        lines.push(create_line("nodes", nodes));
    }
    for (index, traffic) in run.traffic.iter().enumerate() {
        let text = format!(
            "{}: read {}, wrote {}, in {}",
            traffic.fs.as_ref().map_or("local disks".into(), |fs| format!("Lustre {fs}")),
            format_bytes(traffic.read_bytes),
            format_bytes(traffic.written_bytes),
            format_count(traffic.operations as u64, "request")
        );
        lines.push(create_line(if index == 0 { "I/O" } else { "" }, text));
    }
    if let Some(seconds) = run.wait_seconds {
        lines.push(create_line("waited", format!("{} for storage", format_summed_time(seconds, "task"))));
    }
    if let (Some(seconds), Some(ratio), Some(own_io_ratio)) =
        (run.lost_cpu_seconds, run.lost_cpu_ratio, run.own_io_cpu_ratio)
    {
        let loss = format_summed_time(seconds, "core");
        lines.push(create_line("lost", format!("{loss} ({}) to saturated or stalled storage", format_percent(ratio))));
        let own_io = format!("{} in waits that unloaded storage would also cause", format_percent(own_io_ratio));
        lines.push(create_line("", own_io));
    }
    lines
}

fn list_notes(run: &JobRun) -> Vec<String> {
    let mut notes = Vec::new();
    if run.nodes.is_empty() {
        let finding = if run.episodes.is_empty() {
            "None of the servers that it used was saturated or stalled."
        } else {
            "The servers that it used were saturated or stalled at the times below."
        };
        notes.push(format!("Only Lustre servers know this job, so its waits are not measured. {finding}"));
    } else if run.lost_cpu_seconds.is_none() {
        notes.push("The nodes export no lost CPU time for this job.".into());
    }
    if format_percent(run.unknown_ratio) != "0%" {
        let ratio = format_percent(run.unknown_ratio);
        notes.push(format!("For {ratio} of the time, the daemon could not measure all storage of the job's nodes."));
    }
    if run.is_partial {
        notes.push("The job started before this data, so the totals cover only a part of it; see --since.".into());
    }
    if run.has_earlier_run {
        notes.push("The totals exclude an earlier run with the same ID.".into());
    }
    if run.omitted_episode_count > 0 {
        let episodes = format_count(run.omitted_episode_count as u64, "smaller episode");
        notes.push(format!("The totals include {episodes} that the list omits."));
    }
    notes
}

fn describe_episode(episode: &DelayEpisode, jobid: &str) -> EpisodeSection {
    let mut title = episode.regime.to_string();
    let kind = if episode.kind == Some(ResourceKind::Canary) { "canary " } else { "" };
    title.extend(episode.resource.as_ref().map(|resource| format!(" on {kind}{resource}")));
    title.extend(episode.node.as_ref().or(episode.server.as_ref()).map(|node| format!(" ({node})")));
    if episode.other_resource_count > 0 {
        title += &format!(" and {}", format_count(episode.other_resource_count as u64, "other resource"));
    }
    let mut lines = vec![create_line("when", format_interval(episode.start_ms, episode.end_ms))];
    lines.extend(episode.lost_cpu_seconds.map(|seconds| create_line("lost", format_summed_time(seconds, "core"))));
    match (describe_load(episode, jobid), episode.cause) {
        (Some(load), _) => lines.push(create_line("load", load)),
        (None, Some(Cause::SynchronousIo) | None) => {}
        (None, Some(cause)) => lines.push(create_line("cause", verdict_text::get_cause_title(cause))),
    }
    lines.push(create_line("advice", build_advice(episode, jobid)));
    EpisodeSection { regime: episode.regime, title, lines }
}
