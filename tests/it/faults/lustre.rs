//! Tests the Lustre client sources on unexpected, moved, unreadable and reset files.

use std::path::Path;

use ioregime::regime::Regime;
use rustix::io::Errno;

use crate::support::*;

/// The path substrings that select the `stats` file of OST0000.
const OST0_STATS_PATH: [&str; 3] = ["/osc/", "OST0000", "/stats"];
const OST0_READ_LABELS: [&str; 2] = ["target=OST0000", "op=read"];
/// The instance suffix in the device names of the captured mount.
const MOUNT_INSTANCE: &str = "ffff8ab7b879e000";
/// The value of `read_bytes` in the captured `llite` statistics.
const CLIENT_READ_BYTES: f64 = 30_470_144.0;
const DEBUGFS_PATH: &str = "sys/kernel/debug";

/// Replaces each file with one copy at each of the paths that `map_path` returns.
fn remap_files(node: &mut MockNode, map_path: impl Fn(&str) -> Vec<String>) {
    for (path, text) in std::mem::take(&mut node.root_fs.files) {
        for new_path in map_path(&path) {
            node.root_fs.set_file(new_path, text.clone());
        }
    }
}

/// Returns a mock Lustre client on which every file and directory in debugfs fails with `errno`.
fn create_client_with_debugfs_error(errno: Errno) -> MockNode {
    let mut node = MockNode::new_lustre_client();
    let all_paths = node.root_fs.files.keys().flat_map(|path| Path::new(path).ancestors());
    let debugfs_paths = all_paths.filter(|path| path.starts_with(DEBUGFS_PATH));
    node.root_fs.errors = debugfs_paths.map(|path| (path.to_str().unwrap().to_owned(), errno.raw_os_error())).collect();
    node
}

fn create_client_without_debugfs() -> MockNode {
    let mut node = MockNode::new_lustre_client();
    node.root_fs.files.retain(|path, _| !path.starts_with(DEBUGFS_PATH));
    node.replace_in_file(&["mountinfo"], "debugfs", "tmpfs");
    node
}

fn unmount_client(node: &mut MockNode) {
    node.root_fs.files.retain(|path, _| !path.contains(MOUNT_INSTANCE) && !path.ends_with("mountinfo"));
}

/// Advances the clock of `node` by 1 s, and returns `lustre_rpcs_total` for the reads of OST0000.
fn scrape_ost0_read_count(node: &mut MockNode) -> Option<f64> {
    node.advance_and_scrape(1).find_value("lustre_rpcs_total", &OST0_READ_LABELS)
}

#[test]
fn unknown_stats_line_is_ignored() {
    let mut node = MockNode::new_lustre_client();
    node.replace_in_file(&OST0_STATS_PATH, "req_active", "brand_new: 7\nreq_active");
    let scrape = node.advance_and_scrape(1);
    assert_eq!(scrape.find_value("lustre_rpcs_total", &OST0_READ_LABELS), Some(26.0));
    assert_eq!(scrape.sum_series("source_bad_lines_total", &[]), Some(0.0));
}

#[test]
fn negative_statistic_omits_only_that_value() {
    let mut node = MockNode::new_lustre_client();
    node.replace_in_file(&OST0_STATS_PATH, "124379 1013390", "124379 -1013390");
    let scrape = node.advance_and_scrape(1);
    assert_eq!(scrape.find_value("lustre_rpc_seconds_total", &OST0_READ_LABELS), None);
    assert_eq!(scrape.find_value("lustre_rpcs_total", &OST0_READ_LABELS), Some(26.0));
    assert_eq!(scrape.find_value("source_bad_lines_total", &["source=lustre_targets"]), Some(1.0));
    let malformed_line = node.get_snapshot().sample.lustre_targets.health.latest_bad_line.as_deref().unwrap();
    assert!(
        malformed_line.path.contains("OST0000") && malformed_line.excerpt.starts_with("ost_read"),
        "expected the ost_read line of OST0000, got {malformed_line:?}"
    );
}

#[test]
fn stats_line_added_after_first_sample_is_counted() {
    let mut node = MockNode::new_lustre_client();
    for (old_key, new_key, expected_bytes) in
        [("read_bytes ", "not_yet_bytes ", 0.0), ("not_yet_bytes ", "read_bytes ", CLIENT_READ_BYTES)]
    {
        node.replace_in_file(&["/llite/", "/stats"], old_key, new_key);
        let scrape = node.advance_and_scrape(1);
        assert_eq!(scrape.find_value("lustre_client_bytes_total", &["op=read"]), Some(expected_bytes));
    }
}

#[test]
fn files_in_procfs_or_sysfs_yield_same_series_as_in_debugfs() {
    let scrape_lustre_lines = |mut node: MockNode| {
        node.advance_and_scrape(1).text.lines().filter(|line| line.contains("_lustre_")).collect::<String>()
    };
    let expected_lines = scrape_lustre_lines(MockNode::new_lustre_client());
    assert_contains(&expected_lines, "ioregime_lustre_rpcs_total{");
    for search_root in ["proc/fs/lustre/", "sys/fs/lustre/"] {
        let mut node = MockNode::new_lustre_client();
        node.root_fs.files.remove("sys/kernel/debug/lustre/health_check");
        remap_files(&mut node, |path| vec![path.replace("sys/kernel/debug/lustre/", search_root)]);
        assert_eq!(scrape_lustre_lines(node), expected_lines, "Lustre series with the files under {search_root}");
    }
}

#[test]
fn unreadable_debugfs_yields_unknown_regime_with_cause_and_advice() {
    for (mut node, expected_cause, expected_advice) in [
        (create_client_without_debugfs(), "not mounted", "mount -t debugfs"),
        (create_client_with_debugfs_error(Errno::ACCESS), "permission denied", "CAP_DAC_READ_SEARCH"),
        (create_client_with_debugfs_error(Errno::PERM), "lockdown", "Secure Boot"),
    ] {
        let scrape = node.advance_and_scrape(3);
        assert_eq!(node.get_verdict().regime, Regime::Unknown);
        assert_contains(&node.get_verdict().evidence, expected_cause);
        assert_contains(&node.get_verdict().advice, expected_advice);
        assert_eq!(scrape.find_value("source_up", &["source=lustre_targets"]), Some(0.0));
        assert_eq!(scrape.find_series("lustre_rpc_bytes_total", &[]), []);
        assert_eq!(scrape.find_series("lustre_client_bytes_total", &[]), []);
        assert_eq!(scrape.find_value("lustre_max_rpcs_in_flight", &["target=OST0000"]), Some(8.0));
        assert!(scrape.sum_series("lustre_metadata_calls_total", &[]) > Some(0.0));
    }
}

#[test]
fn mounting_and_unmounting_decreases_no_counter() {
    let mut node = MockNode::new_lustre_client();
    let single_mount_files = node.root_fs.files.clone();
    unmount_client(&mut node);
    assert_eq!(node.advance_and_scrape(2).find_value("lustre_rpcs_total", &OST0_READ_LABELS), None);
    node.root_fs.files = single_mount_files.clone();
    assert_eq!(scrape_ost0_read_count(&mut node), Some(26.0));

    remap_files(&mut node, |path| vec![path.into(), path.replace(MOUNT_INSTANCE, "ffff87880753dba0")]);
    let scrape = node.advance_and_scrape(1);
    assert_eq!(scrape.find_value("lustre_rpcs_total", &OST0_READ_LABELS), Some(52.0));
    assert_eq!(scrape.find_value("lustre_client_bytes_total", &["op=read"]), Some(2.0 * CLIENT_READ_BYTES));
    assert!(!scrape.text.contains("ffff"), "expected no mount instance prefix ffff in the scrape: {}", scrape.text);

    node.root_fs.files = single_mount_files;
    assert_eq!(scrape_ost0_read_count(&mut node), Some(52.0));
    unmount_client(&mut node);
    assert_eq!(node.advance_and_scrape(10).find_series("lustre_rpcs_total", &[]), []);
    assert_eq!(node.get_verdict().regime, Regime::Idle);
}

#[test]
fn cleared_statistics_are_added_to_previous_total() {
    let mut node = MockNode::new_lustre_client();
    assert_eq!(scrape_ost0_read_count(&mut node), Some(26.0));
    *node.get_file_mut(&OST0_STATS_PATH) =
        "snapshot_time 9.0 secs.nsecs\nstart_time 8.0 secs.nsecs\nost_read 30 samples [usecs] 1 1 30 30\n".into();
    assert_eq!(scrape_ost0_read_count(&mut node), Some(56.0));
}

#[test]
fn temporarily_empty_stats_do_not_switch_to_fallback_counters() {
    let mut node = MockNode::new_lustre_client();
    node.advance_and_scrape(1);
    let stats = std::mem::take(node.get_file_mut(&OST0_STATS_PATH));
    assert_eq!(scrape_ost0_read_count(&mut node), None);
    *node.get_file_mut(&OST0_STATS_PATH) = stats;
    assert_eq!(scrape_ost0_read_count(&mut node), Some(26.0));
}

#[test]
fn targets_above_max_targets_export_totals_and_degraded_targets() {
    let expected_bytes = MockNode::new_lustre_client().advance_and_scrape(1).sum_series("lustre_rpc_bytes_total", &[]);
    assert!(expected_bytes > Some(0.0));
    let mut node = MockNode::new_lustre_client();
    node.config.max_targets = 2;
    node.replace_in_file(&["/osc/", "OST0002", "/import"], "state: FULL", "state: DISCONN");
    let scrape = node.advance_and_scrape(1);
    assert_eq!(scrape.sum_series("lustre_rpc_bytes_total", &["target=OST*"]), expected_bytes);
    assert_eq!(scrape.sum_series("lustre_rpc_bytes_total", &[]), expected_bytes);
    assert_eq!(scrape.find_value("lustre_import_state", &["target=OST0002", "state=DISCONN"]), Some(1.0));
    assert_eq!(scrape.find_series("lustre_import_state", &["target=OST0001"]), []);
    node.root_fs.files.retain(|path, _| !path.contains("OST0003"));
    assert_eq!(node.advance_and_scrape(2).sum_series("lustre_rpc_bytes_total", &[]), expected_bytes);
}
