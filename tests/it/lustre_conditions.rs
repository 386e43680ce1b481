//! Tests the conditions of Lustre clients and servers from the kernel files to the verdict and the metrics.

use ioregime::regime::{ConditionKind, Regime};

use crate::support::*;

/// The seconds within which a fault must be reported.
const MAX_DETECTION_SECONDS: u64 = 15;
const EVICTION_HISTORY: &str = "current_state: FULL\nstate_history:\n - [ 1700000000, EVICTED ]\n";

/// Returns the kind and the resource of each condition in the latest verdict.
fn list_conditions(node: &MockNode) -> Vec<(ConditionKind, &str)> {
    node.get_verdict().conditions.iter().map(|condition| (condition.kind, &*condition.resource)).collect()
}

/// Samples for `MAX_DETECTION_SECONDS`, and asserts that exactly the `expected` conditions hold.
#[track_caller]
fn assert_conditions_after_delay(node: &mut MockNode, expected: &[(ConditionKind, &str)]) {
    node.advance_and_sample(MAX_DETECTION_SECONDS);
    assert_eq!(list_conditions(node), expected);
}

fn set_osc_file(node: &mut MockNode, ost_index: usize, file_name: &str, text: &str) {
    node.root_fs.set_file(format!("sys/fs/lustre/osc/fs-OST{ost_index:04x}-osc-01/{file_name}"), text);
}

fn set_import(node: &mut MockNode, ost_index: usize, state: &str, extra_lines: &str) {
    set_osc_file(node, ost_index, "import", &format!("state: {state}\n{extra_lines}\ntimeouts: 0\n"));
}

/// Sets the `stats` of an osc to `write_count` writes of 1 ms each.
fn set_write_count(node: &mut MockNode, ost_index: usize, write_count: u64) {
    let columns = format!("{write_count} samples [usecs] 1000 1000 {}", write_count * 1000);
    set_osc_file(node, ost_index, "stats", &format!("req_waittime {columns}\nost_write {columns}\n"));
}

/// Creates a client with `ost_count` connected OSTs that has been sampled for 20 s.
fn create_client(ost_count: usize) -> MockNode {
    let mut node = MockNode::with_files(&[("sys/fs/lustre/llite/fs-01/stats", "open 1 samples [reqs]\n")]);
    for index in 0..ost_count {
        set_write_count(&mut node, index, 1);
        set_import(&mut node, index, "FULL", "generation: 1");
        set_osc_file(&mut node, index, "state", EVICTION_HISTORY);
        set_osc_file(&mut node, index, "cur_grant_bytes", "8000000\n");
        set_osc_file(&mut node, index, "cur_dirty_bytes", "0\n");
    }
    node.advance_and_sample(20);
    node
}

fn create_server() -> MockNode {
    let mut node = MockNode::new_lustre_server();
    node.advance_and_sample(2);
    node
}

fn remove_files(node: &mut MockNode, path_part: &str) {
    node.root_fs.files.retain(|path, _| !path.contains(path_part));
}

#[test]
fn captures_of_healthy_nodes_have_no_condition() {
    for mut node in [MockNode::new_lustre_client(), MockNode::new_lustre_server()] {
        assert_conditions_after_delay(&mut node, &[]);
    }
}

#[test]
fn client_eviction_between_samples_is_reported_for_five_minutes() {
    let mut node = create_client(1);
    assert_eq!(list_conditions(&node), []);
    assert_eq!(node.scrape_metrics().get_value("lustre_evictions_total", &["target=OST0000"]), 1.0);

    set_import(&mut node, 0, "FULL", "generation: 2");
    set_osc_file(&mut node, 0, "state", &format!("{EVICTION_HISTORY} - [ 1800000020, EVICTED ]\n"));
    assert_conditions_after_delay(&mut node, &[(ConditionKind::Eviction, "fs-OST0000")]);
    node.advance_and_sample(280);
    assert_eq!(list_conditions(&node), [(ConditionKind::Eviction, "fs-OST0000")]);
    assert_conditions_after_delay(&mut node, &[]);
    assert_eq!(node.scrape_metrics().get_value("lustre_evictions_total", &["target=OST0000"]), 2.0);
}

#[test]
fn faults_in_every_round_robin_slot_are_reported_in_time() {
    for ost_count in [570, 1000] {
        let mut node = create_client(ost_count);
        let mut expected = Vec::new();
        for index in 0..40 {
            let kind = match index / 10 {
                0 => {
                    set_import(&mut node, index, "DISCONN", "generation: 1");
                    ConditionKind::TargetMissing
                }
                1 => {
                    set_osc_file(&mut node, index, "cur_grant_bytes", "0\n");
                    ConditionKind::TargetFull
                }
                2 => {
                    set_import(&mut node, index, "FULL", "generation: 2");
                    set_osc_file(&mut node, index, "state", &format!("{EVICTION_HISTORY} - [ 1800000020, EVICTED ]\n"));
                    ConditionKind::Eviction
                }
                _ => {
                    set_import(&mut node, index, "FULL", "import_flags: [ IMPF_INVALID, IMPF_DEACTIVE ]");
                    ConditionKind::TargetInactive
                }
            };
            set_write_count(&mut node, index, 2);
            expected.push((kind, format!("fs-OST{index:04x}")));
        }
        assert_conditions_after_delay(&mut node, &Vec::from_iter(expected.iter().map(|(kind, name)| (*kind, &**name))));
    }
}

#[test]
fn low_grant_is_full_ost_only_after_write_and_without_dirty_grant() {
    let mut node = create_client(1);
    set_osc_file(&mut node, 0, "cur_grant_bytes", "4096\n");
    assert_conditions_after_delay(&mut node, &[]);

    set_osc_file(&mut node, 0, "cur_dirty_grant_bytes", "90000000\n");
    set_write_count(&mut node, 0, 2);
    assert_conditions_after_delay(&mut node, &[]);

    set_osc_file(&mut node, 0, "cur_dirty_grant_bytes", "0\n");
    set_write_count(&mut node, 0, 3);
    assert_conditions_after_delay(&mut node, &[(ConditionKind::TargetFull, "fs-OST0000")]);

    set_osc_file(&mut node, 0, "cur_grant_bytes", "8000000\n");
    assert_conditions_after_delay(&mut node, &[]);
}

#[test]
fn connection_without_grant_is_full_ost_unless_mount_is_read_only() {
    let mut node = create_client(2);
    for (index, lines) in ["generation: 2", "generation: 2\ninitial_grant: 0"].into_iter().enumerate() {
        set_osc_file(&mut node, index, "cur_grant_bytes", "0\n");
        set_import(&mut node, index, "FULL", lines);
    }
    assert_conditions_after_delay(&mut node, &[(ConditionKind::TargetFull, "fs-OST0001")]);
}

#[test]
fn idle_import_and_client_unmount_are_not_conditions() {
    let mut node = create_client(3);
    set_import(&mut node, 0, "CONNECTING", "");
    node.advance_and_sample(8);
    assert_eq!(list_conditions(&node), []);
    set_import(&mut node, 0, "IDLE", "");
    assert_conditions_after_delay(&mut node, &[]);

    remove_files(&mut node, "OST0002");
    assert_conditions_after_delay(&mut node, &[(ConditionKind::TargetMissing, "fs-OST0002")]);
    remove_files(&mut node, "lustre");
    assert_conditions_after_delay(&mut node, &[]);
}

#[test]
fn leaked_gauge_is_not_stall_until_further_rpc_blocks() {
    let mut node = create_client(1);
    let set_in_flight_count = |node: &mut MockNode, count: u64| {
        set_import(node, 0, "FULL", &format!("inflight: {count}"));
        set_osc_file(node, 0, "rpc_stats", &format!("write RPCs in flight: {count}\npending read pages: 0\n"));
    };
    set_in_flight_count(&mut node, 1);
    for write_count in 2..30 {
        set_write_count(&mut node, 0, write_count);
        node.advance_and_sample(2);
    }
    node.advance_and_sample(60);
    assert_eq!(node.get_verdict().regime, Regime::Idle);

    set_in_flight_count(&mut node, 2);
    node.advance_and_sample(MAX_DETECTION_SECONDS);
    assert_eq!(node.get_verdict().regime, Regime::Stalled);
}

#[test]
fn client_tail_latency_covers_recent_rpcs_and_is_maximum_over_large_file_system() {
    for (ost_count, target_label) in [(2, "target=OST0001"), (200, "target=OST*")] {
        let mut node = create_client(ost_count);
        for (write_count, line) in [(2, "wr_4K: { 512us: 1, }"), (3, "wr_4K: { 512us: 1, 65536us: 1, }")] {
            set_write_count(&mut node, 1, write_count);
            set_osc_file(&mut node, 1, "io_latency_stats", &format!("io_latency_by_size:\n{line}\n"));
            node.advance_and_sample(30);
        }
        let scrape = node.scrape_metrics();
        assert_eq!(scrape.find_series("lustre_rpc_tail_latency_seconds", &[]).len(), 1);
        let seconds = scrape.get_value("lustre_rpc_tail_latency_seconds", &[target_label, "op=write"]);
        assert!((0.134..0.135).contains(&seconds), "tail latency is {seconds} s, expected 2^27 ns");
        assert!(!node.advance_and_scrape(40).has_series("lustre_rpc_tail_latency_seconds", &[]));
    }
}

#[test]
fn server_reports_only_evictions_after_first_read() {
    let mut node = MockNode::new_lustre_server();
    *node.get_file_mut(&["obdfilter/lustre-OST0001", "eviction_count"]) = "37\n".into();
    assert_conditions_after_delay(&mut node, &[]);
    *node.get_file_mut(&["obdfilter/lustre-OST0001", "eviction_count"]) = "39\n".into();
    assert_conditions_after_delay(&mut node, &[(ConditionKind::Eviction, "lustre-OST0001")]);
    assert_contains(&node.get_verdict().conditions[0].summary, "evicted 2 clients");
    assert_eq!(node.advance_and_scrape(300).get_value("lustre_server_evictions_total", &["target=OST0001"]), 39.0);
    assert_eq!(list_conditions(&node), []);
}

#[test]
fn server_fault_starts_and_ends_with_its_file() {
    use ConditionKind::{InodesFull, TargetFull, TargetImbalanced, TargetInactive};
    for (directory, file_name, text, expected_kinds) in [
        ("osd-zfs/lustre-OST0002", "kbytesavail", "0\n", &[TargetFull, TargetImbalanced][..]),
        ("osd-zfs/lustre-OST0002", "filesfree", "0\n", &[InodesFull, TargetImbalanced]),
        ("obdfilter/lustre-OST0002", "tot_granted", "99000000000\n", &[TargetFull]),
        ("obdfilter/lustre-OST0002", "no_precreate", "1\n", &[TargetInactive]),
        ("osp/lustre-OST0002", "active", "0\n", &[TargetInactive]),
        ("osp/lustre-OST0002", "max_create_count", "0\n", &[TargetInactive]),
        ("osp/lustre-OST0002", "prealloc_status", "-28\n", &[TargetFull]),
    ] {
        let mut node = create_server();
        let original_text = std::mem::replace(node.get_file_mut(&[directory, file_name]), text.into());
        let expected = Vec::from_iter(expected_kinds.iter().map(|&kind| (kind, "lustre-OST0002")));
        assert_conditions_after_delay(&mut node, &expected);
        *node.get_file_mut(&[directory, file_name]) = original_text;
        assert_conditions_after_delay(&mut node, &[]);
    }
}

#[test]
fn unmounted_target_stays_missing_when_all_targets_are_unmounted() {
    let mut node = create_server();
    remove_files(&mut node, "lustre-OST0003/");
    assert_conditions_after_delay(&mut node, &[(ConditionKind::TargetMissing, "lustre-OST0003")]);
    remove_files(&mut node, "/lustre-");
    node.advance_and_sample(15);
    let conditions = &node.get_verdict().conditions;
    assert!(conditions.iter().all(|condition| condition.kind == ConditionKind::TargetMissing), "{conditions:?}");
    assert!(conditions.iter().any(|condition| &*condition.resource == "lustre-OST0003"), "{conditions:?}");
}

#[test]
fn waiting_mdt_names_other_mdts() {
    let mut node = create_server();
    *node.get_file_mut(&["mdt/", "recovery_status"]) = "status: WAITING\nnon-ready MDTs:  0000 001a\n".into();
    assert_conditions_after_delay(&mut node, &[(ConditionKind::MdtWaiting, "lustre-MDT0000")]);
    assert_contains(&node.get_verdict().conditions[0].summary, "without lustre-MDT001a");
}

#[test]
fn failed_health_check_is_condition_and_empty_file_is_not() {
    for (text, expected_summary) in [("NOT HEALTHY\n", Some("NOT HEALTHY")), ("LBUG\n", Some("LBUG")), ("", None)] {
        let mut node = MockNode::with_files(&[("sys/fs/lustre/health_check", text)]);
        node.advance_and_sample(2);
        let result =
            node.get_verdict().conditions.first().and_then(|condition| condition.summary.split_once("reports "));
        assert_eq!(result.map(|(_, result)| result), expected_summary);
    }
}

#[test]
fn contention_events_and_disk_tail_latency_of_lustre_2_18_are_exported() {
    let events_path = "sys/fs/lustre/ldlm/namespaces/filter-fs-OST0000_UUID/contention_events";
    let latency_path = "sys/kernel/debug/lustre/osd-ldiskfs/fs-OST0000/io_latency_stats";
    let mut node = MockNode::with_files(&[
        ("sys/kernel/debug/lustre/obdfilter/fs-OST0000/stats", "snapshot_time 1.0\n"),
        (events_path, "5\n"),
        (latency_path, "io_latency_by_size:\n"),
    ]);
    node.advance_and_sample(1);
    node.root_fs.set_file(events_path, "2\n");
    node.root_fs.set_file(latency_path, "io_latency_by_size:\nrd_4K: { 0us: 1, }\n");
    let scrape = node.advance_and_scrape(30);
    assert_eq!(scrape.get_value("lustre_server_lock_contention_events_total", &["target=OST0000"]), 7.0);
    assert_eq!(scrape.get_value("lustre_server_disk_tail_latency_seconds", &["op=read"]), 1.024e-6);
}
