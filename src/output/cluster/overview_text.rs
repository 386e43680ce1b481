//! Renders the output of `ioregime top`: a summary, one table row for each cause, and the conditions.

use super::layout::{DIM, LINE_WIDTH, fit_table, format_name_list, render_labelled_text, wrap_text};
use crate::cluster::overview::{CauseGroup, ClusterOverview, ConditionSummary};
use crate::output::terminal::{TextTable, TextTableRow, get_regime_style, get_severity_style};
use crate::output::{Severity, condition_text, verdict_text};
use crate::regime::{Cause, Confidence, Regime, ResourceKind};
use crate::util::format::{
    escape_control_characters, format_byte_rate, format_count, format_duration, format_number, format_percent,
    format_time,
};

const COLUMN_TITLES: [&str; 6] = ["regime", "resource", "server", "cause", "victims", "load from"];
const DETAIL_INDENT: &str = "  ";
/// The number of nodes or resources that a list names.
const MAX_NAME_COUNT: usize = 3;
/// The conditions and the down nodes take at most one part in this many of a limited screen.
const FOOTER_DIVISOR: usize = 3;

/// Renders `overview` in at most `max_line_count` lines, omitting the last causes and conditions if necessary.
pub fn render_overview(overview: &ClusterOverview, max_line_count: usize) -> String {
    let header = render_summary(overview) + "\n";
    let footer = join_blocks(&render_footer_blocks(overview), max_line_count / FOOTER_DIVISOR);
    let footer = if footer.is_empty() { footer } else { format!("\n{footer}") };
    if overview.causes.is_empty() {
        return format!("{header}Storage holds back no node that reports.\n{footer}");
    }
    let mut table = TextTable {
        titles: COLUMN_TITLES.into(),
        styled_column_index: 0,
        text_column_count: COLUMN_TITLES.len(),
        rows: overview.causes.iter().map(create_row).collect(),
    };
    fit_table(&mut table);
    let table_text = table.render_text();
    let mut table_lines = table_text.split_inclusive('\n');
    let header = header + table_lines.next().unwrap_or_default();
    let blocks =
        table_lines.zip(&overview.causes).map(|(row, group)| row.to_owned() + &render_details(group, overview));
    let remaining_line_count = max_line_count.saturating_sub(header.lines().count() + footer.lines().count());
    header + &join_blocks(&Vec::from_iter(blocks), remaining_line_count) + &footer
}

/// Concatenates as many of `blocks` as fit in `max_line_count` lines, including a line that counts the rest.
fn join_blocks(blocks: &[String], max_line_count: usize) -> String {
    let mut text = String::new();
    let mut line_count = 0;
    for (index, block) in blocks.iter().enumerate() {
        line_count += block.lines().count();
        if line_count + usize::from(index + 1 < blocks.len()) > max_line_count {
            return format!("{text}{DIM}and {} more, which --once lists{DIM:#}\n", blocks.len() - index);
        }
        text += block;
    }
    text
}

fn render_summary(overview: &ClusterOverview) -> String {
    let mut counts = Vec::from_iter(&overview.regimes);
    counts.sort_by_key(|(name, _)| std::cmp::Reverse(name.parse::<Regime>().unwrap_or_default().get_severity()));
    let counts = Vec::from_iter(counts.iter().map(|(name, count)| format!("{count} {name}")));
    let summary = format!(
        "{} at {}: {}",
        format_count(overview.node_count, "node"),
        format_time(overview.time_ms),
        counts.join(", ")
    );
    wrap_text(summary.trim_end_matches([':', ' ']), LINE_WIDTH).join("\n") + "\n"
}

fn create_row(group: &CauseGroup) -> TextTableRow {
    let resource = match &group.resources[..] {
        [] => "-".into(),
        [name] if group.kind == Some(ResourceKind::Canary) => format!("canary {name}"),
        [name] => name.clone(),
        [name, rest @ ..] => format!("{name} +{}", rest.len()),
    };
    let own_node = if let [node] = &group.nodes[..] { Some(node) } else { None };
    let is_own_resource = group.kind.is_some_and(|kind| !kind.is_remote() && kind != ResourceKind::Canary);
    let server = group.server_node.as_ref().or(group.server.as_ref()).or(own_node.filter(|_| is_own_resource));
    let cause = match group.cause {
        Some(Cause::OwnLoad) if group.server_resource.is_some() => "client load",
        cause => verdict_text::format_cause_cell(cause),
    };
    let consumer = group.top_consumers.first().map(|consumer| format!("{} {}", consumer.kind, consumer.name));
    let cells = [
        format!("{}{}", group.regime, if is_tentative(group) { "?" } else { "" }),
        resource,
        server.map_or("-", String::as_str).into(),
        cause.into(),
        format!("{:>7}", group.victim_count),
        consumer.unwrap_or("-".into()),
    ];
    TextTableRow {
        style: get_regime_style(group.regime),
        cells: cells.map(|cell| escape_control_characters(&cell)).into(),
    }
}

fn is_tentative(group: &CauseGroup) -> bool {
    group.confidence == Confidence::Tentative && group.regime != Regime::Unknown && group.since_ms.is_some()
}

/// Renders the indented lines below the row of `group`.
fn render_details(group: &CauseGroup, overview: &ClusterOverview) -> String {
    let mut impact = Vec::new();
    impact.extend(
        group
            .since_ms
            .map(|since_ms| format!("for {}", format_duration(((overview.time_ms - since_ms).max(0) / 1000) as f64))),
    );
    // Both values would mislead if the verdicts of most victims name a worse cause.
    if !group.nodes.is_empty() && 2 * group.nodes.len() as u64 >= group.victim_count {
        impact.extend(group.waiting_tasks.map(|count| format!("waiting tasks: {}", format_number(count))));
        impact.push(format!("on {}", format_name_list(&group.nodes, MAX_NAME_COUNT - 1)));
    }
    let consumers = group.top_consumers.iter();
    let consumers =
        consumers.map(|consumer| format!("{} {} {}", consumer.kind, consumer.name, format_percent(consumer.ratio)));
    let jobs = group.top_jobs.iter().map(|job| match job.unit {
        "bytes" => format!("{} {}", job.jobid, format_byte_rate(job.rate)),
        unit => format!("{} {} {unit}/s", job.jobid, format_number(job.rate)),
    });
    let loaded_resource = group.server_resource.as_ref().or(group.resources.first()).map_or("", String::as_str);
    let lists = [
        (String::new(), impact.join("; ")),
        (format!("load on {loaded_resource}: "), Vec::from_iter(consumers).join(", ")),
        (format!("top jobs of {}: ", group.fs.as_deref().unwrap_or_default()), Vec::from_iter(jobs).join(", ")),
    ];
    let mut text = String::new();
    for (prefix, list) in lists.iter().filter(|(_, list)| !list.is_empty()) {
        for line in wrap_text(&format!("{prefix}{list}"), LINE_WIDTH - DETAIL_INDENT.len()) {
            text += &format!("{DETAIL_INDENT}{DIM}{line}{DIM:#}\n");
        }
    }
    text
}

/// Renders one block for the down nodes, and one for each kind of condition.
fn render_footer_blocks(overview: &ClusterOverview) -> Vec<String> {
    let mut blocks = Vec::new();
    if !overview.down_nodes.is_empty() {
        let nodes = format_name_list(&overview.down_nodes, MAX_NAME_COUNT);
        blocks.push(render_labelled_text("down", &nodes, get_severity_style(Severity::Unknown)));
    }
    for conditions in overview.conditions.chunk_by(|left, right| left.condition == right.condition) {
        let kind = conditions[0].condition;
        let resources = format_name_list(&Vec::from_iter(conditions.iter().map(describe_condition)), MAX_NAME_COUNT);
        let style = get_severity_style(condition_text::get_severity(kind));
        blocks.push(render_labelled_text("condition", &format!("{kind}: {resources}"), style));
    }
    blocks
}

fn describe_condition(condition: &ConditionSummary) -> String {
    match &condition.node {
        Some(node) if condition.node_count == 1 => format!("{} on {node}", condition.resource),
        _ => format!("{} on {}", condition.resource, format_count(condition.node_count, "node")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cluster::overview::JobLoad;
    use crate::regime::{ConditionKind, Consumer, ConsumerKind};
    use crate::util::create_proptest_config;

    /// Creates an overview with `group_count` causes, in which each label value is `name`.
    fn create_overview(name: &str, group_count: usize) -> ClusterOverview {
        let create_group = |_| CauseGroup {
            regime: Regime::Contention,
            cause: Some(Cause::UnmeasuredFilesystem),
            resources: vec![name.into(); 12],
            fs: Some(name.into()),
            server: Some(name.into()),
            victim_count: 10_000,
            nodes: vec![name.into(); 4],
            since_ms: Some(0),
            top_consumers: vec![Consumer { kind: ConsumerKind::Container, name: name.into(), ratio: 1.0 }],
            top_jobs: vec![JobLoad { jobid: name.into(), ratio: 1.0, rate: 1e9, unit: "bytes" }],
            ..CauseGroup::default()
        };
        let condition =
            ConditionSummary { condition: ConditionKind::Eviction, resource: name.into(), node_count: 1, node: None };
        ClusterOverview {
            time_ms: 1000,
            node_count: 10_000,
            regimes: [(name.into(), 10_000)].into(),
            down_nodes: vec![name.into(); 5],
            causes: (0..group_count).map(create_group).collect(),
            conditions: vec![condition],
        }
    }

    #[test]
    fn limited_screen_counts_omitted_causes_and_keeps_conditions() {
        let text = anstream::adapter::strip_str(&render_overview(&create_overview("x", 9), 23)).to_string();
        assert_eq!(text.matches("contention?").count(), 4, "{text}");
        assert!(text.contains("and 5 more, which") && text.contains("eviction: x on 1 node"), "{text}");
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn any_names_fit_screen_without_control_characters(name in "[a-cé \\n\\x1b\\[]{1,90}", group_count in 0..12usize) {
            let styled_text = render_overview(&create_overview(&name, group_count), 23);
            let text = anstream::adapter::strip_str(&styled_text).to_string();
            prop_assert!(text.lines().count() <= 23, "{}", text);
            prop_assert!(text.lines().all(|line| line.chars().count() <= LINE_WIDTH), "{}", text);
            let has_only_styles = styled_text.split('\x1b').skip(1).all(|rest| rest[1..].starts_with(char::is_numeric));
            prop_assert!(has_only_styles, "{:?}", styled_text);
        }
    }
}
