//! Checks how conditions appear in the status text and JSON, the page, the replay timeline, the metrics and the log.

use ioregime::monitor::history::RegimeHistory;
use ioregime::output::html::page::render_page;
use ioregime::output::replay_report::{ReplayPageBuilder, TimelineRenderer};
use ioregime::output::status::NodeStatus;
use ioregime::output::terminal::render_status;

use crate::support::*;

const POOL_COUNT: usize = 250;

/// Creates an idle node with `POOL_COUNT` degraded pools and a degraded md array.
fn create_degraded_node() -> MockNode {
    let mut node = MockNode::with_files(&[("sys/block/md0/md/degraded", "1\n")]);
    for index in 0..POOL_COUNT {
        node.root_fs.set_file(format!("proc/spl/kstat/zfs/<b>{index:03}/state"), "DEGRADED\n");
    }
    node.advance_and_sample(3);
    node
}

fn build_status(node: &MockNode) -> NodeStatus {
    NodeStatus::new(node.get_snapshot(), &node.config.get_output_settings(), None)
}

fn strip_styles(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

#[test]
fn status_with_many_conditions_fits_terminal_and_json_lists_all() {
    let status = build_status(&create_degraded_node());
    let text = strip_styles(&render_status(&status));
    for expected in ["idle, with 251 conditions", "and 247 more", "zpool replace", "array_degraded: ", "mdadm --add"] {
        assert_contains(&text, expected);
    }
    let line_count = text.lines().filter(|line| !line.starts_with("error")).count();
    assert!(line_count <= 12 && !text.contains("No action"), "{text}");
    let json = serde_json::to_value(&status).unwrap();
    assert_eq!(json["conditions"].as_array().unwrap().len(), POOL_COUNT + 1);
    assert_eq!(json["conditions"][POOL_COUNT]["condition"], "array_degraded");
}

#[test]
fn page_has_warning_colour_and_escapes_resource_names() {
    let node = create_degraded_node();
    let mut history = RegimeHistory::default();
    history.push_snapshot(node.get_snapshot());
    let page = render_page("node", false, &build_status(&node), &history);
    for expected in [r#"id="verdict" class="warning""#, r#"id="condition-timeline""#, "and 247 more", "mdadm --add"] {
        assert_contains(&page, expected);
    }
    assert!(!page.contains("<b>") && !page.contains("No action"), "{page}");
}

#[test]
fn series_are_capped_for_each_kind_of_condition() {
    let scrape = create_degraded_node().scrape_metrics();
    assert!((32..POOL_COUNT).contains(&scrape.find_series("condition", &["condition=pool_degraded"]).len()));
    assert_eq!(scrape.get_value("condition", &["condition=array_degraded", "resource=md0"]), 1.0);
}

#[test]
fn replay_shows_condition_that_has_ended() {
    let mut node = MockNode::with_files(&[]);
    let mut timeline = TimelineRenderer::new("recording");
    let mut page_builder = ReplayPageBuilder::default();
    let mut lines = Vec::new();
    for second in 0..60 {
        let state = if (10..20).contains(&second) { "DEGRADED\n" } else { "ONLINE\n" };
        node.root_fs.set_file("proc/spl/kstat/zfs/tank/state", state);
        node.advance_and_sample(1);
        lines.extend(timeline.add_snapshot(node.get_snapshot()));
        page_builder.add_snapshot(node.get_snapshot());
    }
    assert!(!timeline.render_last_lines().unwrap().contains("condition"));
    let episode = strip_styles(lines.last().unwrap());
    assert_contains(&episode, "10 s  idle");
    assert_contains(&episode, "condition pool_degraded: the ZFS pool tank is DEGRADED");
    let page = page_builder.render_page("recording", &node.config.get_output_settings()).unwrap();
    assert_contains(&page, "<title>idle, with 1 condition ");
}

#[test]
fn daemon_logs_beginning_and_end_of_condition_once() {
    let root = create_temp_dir();
    let state_path = root.path().join("proc/spl/kstat/zfs/tank/state");
    write_file(root.path().join("proc/diskstats"), "");
    write_file(&state_path, "SUSPENDED\n");
    let daemon = DaemonProcess::start_with_options("", |command| command.arg("--root").arg(root.path()));
    daemon.wait_for_log("condition pool_suspended began on tank: the ZFS pool tank is SUSPENDED");
    assert_eq!(daemon.fetch_status()["cause"], "pool_suspended");
    write_file(&state_path, "ONLINE\n");
    daemon.wait_for_log("condition pool_suspended ended on tank");
    assert_eq!(daemon.read_log().matches("condition pool_suspended ").count(), 2);
}
