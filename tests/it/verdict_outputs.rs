//! Tests that the metrics, the page and `replay` show the cause, the wait, the utilization and the trace of a verdict.

use std::process::Command;

use ioregime::config::Config;
use ioregime::monitor::Snapshot;
use ioregime::monitor::history::RegimeHistory;
use ioregime::output::html::page::render_page;
use ioregime::output::metrics::encode_snapshot;
use ioregime::output::status::NodeStatus;
use ioregime::regime::{Cause, NodeVerdict, Regime};
use serde_json::{Value, json};

use crate::support::*;

/// Returns a snapshot in which `cause` saturates `sda`, and `sdb` is healthy. No value comes from the classifier.
fn create_saturated_snapshot(cause: Cause) -> Snapshot {
    let mut node = MockNode::with_files(&[]);
    node.advance_and_sample(2);
    let mut snapshot = node.get_snapshot().clone();
    snapshot.assessment.verdict = NodeVerdict {
        regime: Regime::Iops,
        cause: Some(cause),
        resource: Some("sda".into()),
        waiting_tasks: Some(7.5),
        utilization: Some(0.96),
        ..NodeVerdict::default()
    };
    snapshot.assessment.wait_seconds[Regime::Iops as usize] = 12.5;
    let resources = json!([
        { "kind": "disk", "name": "sda", "regime": "iops", "cause": cause, "scope": "node", "confidence": "firm", "utilization": 0.96 },
        { "kind": "disk", "name": "sdb", "regime": "healthy", "scope": "node", "confidence": "firm", "utilization": 0.25 },
    ]);
    snapshot.assessment.resources = serde_json::from_value(resources).unwrap();
    snapshot
}

fn scrape_snapshot(snapshot: &Snapshot) -> MetricsScrape {
    MetricsScrape::from_exposition(encode_snapshot(snapshot, &Config::default().get_output_settings()))
}

fn create_replay_command(flags: &[&str]) -> Command {
    let mut command = create_command();
    command.arg("replay").args(flags).arg(get_project_path("recordings/host-stall.tar.zst"));
    command
}

#[test]
fn metrics_have_cause_wait_and_utilization_of_healthy_resources() {
    let scrape = scrape_snapshot(&create_saturated_snapshot(Cause::OwnLoad));
    assert_eq!(scrape.get_value("regime_info", &["regime=iops", "cause=own_load"]), 1.0);
    assert_eq!(scrape.get_value("waiting_tasks", &[]), 7.5);
    assert_eq!(scrape.get_value("wait_seconds_total", &["regime=iops"]), 12.5);
    assert_eq!(scrape.get_value("wait_seconds_total", &["regime=contention"]), 0.0);
    assert_eq!(scrape.get_value("resource_cause", &["resource=sda", "cause=own_load"]), 1.0);
    assert_eq!(scrape.get_value("resource_utilization_ratio", &["kind=disk", "resource=sdb"]), 0.25);
}

#[test]
fn stale_snapshot_keeps_wait_counter_and_has_no_wait_or_utilization_gauge() {
    let scrape = scrape_snapshot(&create_saturated_snapshot(Cause::OwnLoad).to_stale(10.0));
    assert_eq!(scrape.get_value("regime_info", &["regime=unknown", "cause=unreadable_source"]), 1.0);
    assert_eq!(scrape.get_value("wait_seconds_total", &["regime=iops"]), 12.5);
    assert_eq!(scrape.find_series("waiting_tasks", &[]), []);
    assert_eq!(scrape.find_series("resource_utilization_ratio", &[]), []);
}

#[test]
fn page_shows_cause_wait_and_headroom_and_one_row_for_each_cause() {
    let snapshots = [Cause::OwnLoad, Cause::OwnLoad, Cause::SlowDevice].map(create_saturated_snapshot);
    let mut history = RegimeHistory::default();
    for snapshot in &snapshots {
        history.push_snapshot(snapshot);
    }
    assert_eq!(history.episodes.len(), 2);
    let status = NodeStatus::new(&snapshots[2], &Config::default().get_output_settings(), None);
    let page = render_page("node1", false, &status, &history);
    for expected in [
        ">slow device: the device is far slower",
        ">7.5 tasks on average<",
        ">4%; sda is at 96% of its estimated capacity<",
        r#"data-title="cause">slow device<"#,
        r#"data-title="utilization">25%<"#,
        ">own load, 7.5 tasks waiting, 96% utilization<",
        ">slow device, 7.5 tasks waiting, 96% utilization<",
    ] {
        assert_contains(&page, expected);
    }
}

#[test]
fn replay_json_with_explain_adds_only_explanation() {
    let plain_lines = run_checked_command(&mut create_replay_command(&["--json"]));
    let explained_lines = run_checked_command(&mut create_replay_command(&["--json", "--explain"]));
    assert_eq!(explained_lines.lines().count(), plain_lines.lines().count());
    assert_contains(&plain_lines, r#""regime":"stalled""#);
    for (plain_line, explained_line) in plain_lines.lines().zip(explained_lines.lines()) {
        let mut verdict: Value = serde_json::from_str(explained_line).unwrap();
        let explanation = verdict.as_object_mut().unwrap().remove("explanation").unwrap();
        assert_eq!(verdict, serde_json::from_str::<Value>(plain_line).unwrap());
        assert!(explanation["rule"].is_string(), "expected a rule in {explanation}");
        if verdict["regime"] == "stalled" {
            let resources = explanation["resources"].as_array().unwrap();
            let named_resource = resources.iter().find(|resource| resource["name"] == verdict["resource"]).unwrap();
            assert_ne!(named_resource["features"], json!({}));
        }
    }
}

#[test]
fn replay_with_explain_prints_rule_of_every_sample() {
    let sample_count = run_checked_command(&mut create_replay_command(&["--json"])).lines().count();
    let text = run_checked_command(&mut create_replay_command(&["--explain"]));
    let headings = Vec::from_iter(text.lines().filter(|line| !line.starts_with(' ')));
    assert_eq!(headings.len(), sample_count);
    assert!(headings.iter().all(|line| line.contains(", rule ")), "expected a rule in each of {headings:?}");
    assert_contains(&text, ": stalled, cause no_response, rule ");
}
