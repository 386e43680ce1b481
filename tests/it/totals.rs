//! Tests the sources under read errors. After a counter reset, the exported total is the kernel counter plus an offset.
//! A read error must neither discard that offset nor be interpreted as a device removal.

use std::collections::BTreeSet;

use ioregime::monitor::Monitor;
use ioregime::regime::Regime;
use ioregime::source::lustre::list_active_osts;
use ioregime::sys::clock::SampleTime;
use ioregime::sys::rootfs::MemoryRootFs;
use rustix::io::Errno;

use crate::support::*;

const PORT_COUNTERS_DIRECTORY: &str = "sys/class/infiniband/a/ports/1/counters";
const CLEARED_STATS: &str = "snapshot_time 9.0 secs.nsecs\nstart_time 8.0 secs.nsecs\n\
    req_waittime 1 samples [usecs] 1 1 1 1\nost_read 1 samples [usecs] 1 1 1 1\n";

/// Creates a node that has been sampled once, and whose kernel counters were reset after that sample.
fn create_node_after_reset() -> MockNode {
    let mut node = MockNode::new_with_all_sources();
    for file_name in ["port_rcv_data", "port_xmit_data"] {
        node.root_fs.set_file(format!("{PORT_COUNTERS_DIRECTORY}/{file_name}"), "9\n");
    }
    node.advance_and_scrape(1);
    for (path, text) in &mut node.root_fs.files {
        if path.contains("/lustre/") && (path.ends_with("/stats") || path.ends_with("/md_stats")) {
            *text = CLEARED_STATS.into();
        }
    }
    node.root_fs.set_file(format!("{PORT_COUNTERS_DIRECTORY}/port_rcv_data"), "1\n");
    node.root_fs.set_file(
        "proc/diskstats",
        format_diskstats_line("sda", 1, 1, 0, 1) + &format_diskstats_line("sdb", 1, 1, 0, 1),
    );
    node.root_fs.set_file("proc/net/dev", "\n\neth0: 1 0 0 0 0 0 0 0 1\neth1: 1 0 0 0 0 0 0 0 1\n");
    node
}

/// Asserts that no counter decreases or disappears when `inject_fault` applies for 35 samples and is then reverted.
#[track_caller]
fn assert_totals_persist_after_fault(inject_fault: impl FnOnce(&mut MockNode)) {
    let mut node = create_node_after_reset();
    let initial_scrape = node.advance_and_scrape(11);
    let intact_root_fs = node.root_fs.clone();
    for name in ["lustre_service_requests_total", "lustre_server_bytes_total", "infiniband_bytes_total"] {
        assert!(
            initial_scrape.sum_series(name, &[]) > Some(0.0),
            "{name} is absent or 0 before fault injection, expected a value above 0"
        );
    }
    inject_fault(&mut node);
    node.advance_and_sample(35);
    node.root_fs = intact_root_fs;
    node.advance_and_sample(35);
    let final_scrape = node.advance_and_scrape(1);
    final_scrape.assert_no_counter_decreased_since(&initial_scrape);
    let list_counter_series = |scrape: &MetricsScrape| -> Vec<String> {
        let totals = scrape.text.lines().filter(|line| line.contains("_total") && !line.starts_with('#'));
        totals.map(|line| line.rsplit_once(' ').unwrap().0.into()).collect()
    };
    assert_eq!(list_counter_series(&final_scrape), list_counter_series(&initial_scrape));
}

/// Injects `errno` into each path of `node` for which `is_selected(path, is_directory)` returns `true`.
fn inject_errors(node: &mut MockNode, is_selected: impl Fn(&str, bool) -> bool, errno: Errno) {
    let paths = node.root_fs.files.keys().flat_map(|file| {
        let directories = file.match_indices('/').map(|(slash_index, _)| (&file[..slash_index], true));
        directories.chain([(&**file, false)])
    });
    let selected_paths = paths.filter(|&(path, is_directory)| is_selected(path, is_directory));
    node.root_fs.errors = selected_paths.map(|(path, _)| (path.into(), errno.raw_os_error())).collect();
}

#[test]
fn totals_with_unreadable_files_and_directories_are_preserved() {
    for errno in [Errno::MFILE, Errno::TIMEDOUT] {
        assert_totals_persist_after_fault(|node| inject_errors(node, |_, is_directory| !is_directory, errno));
        assert_totals_persist_after_fault(|node| inject_errors(node, |_, is_directory| is_directory, errno));
        assert_totals_persist_after_fault(|node| inject_errors(node, |_, _| true, errno));
    }
}

#[test]
fn totals_with_unparsable_line_are_preserved() {
    assert_totals_persist_after_fault(|node| {
        node.replace_in_file(&["diskstats"], "sda 1", "sda ?");
        node.replace_in_file(&["net/dev"], "eth0: 1", "eth0: ?");
        assert_eq!(node.advance_and_scrape(1).sum_series("disk_info", &["device=sda"]), None);
    });
}

/// Makes the listing of `directory` fail under all three search roots. The files in `directory` remain readable.
fn inject_listing_error(node: &mut MockNode, directory: &str) {
    inject_errors(node, |path, _| path.ends_with(&format!("lustre/{directory}")), Errno::IO);
}

fn rename_files(node: &mut MockNode, old_part: &str, new_part: &str) {
    let files = std::mem::take(&mut node.root_fs.files);
    node.root_fs.files = files.into_iter().map(|(path, text)| (path.replace(old_part, new_part), text)).collect();
}

#[test]
fn listing_error_is_reported_in_every_sample_and_keeps_known_devices() {
    for (directory, source, metric, label) in [
        ("mdc", "lustre_targets", "lustre_rpcs_total", "target=MDT0000"),
        ("osc", "lustre_targets", "lustre_rpcs_total", "target=OST0000"),
        ("llite", "lustre_client", "lustre_client_bytes_total", "fs=lustre"),
        ("mdt", "lustre_server", "lustre_server_operations_total", "target=MDT0000"),
        ("obdfilter", "lustre_server", "lustre_server_bytes_total", "target=OST0000"),
    ] {
        for successful_sample_count in [0, 1] {
            let mut node = MockNode::new_with_all_sources();
            node.advance_and_sample(successful_sample_count);
            inject_listing_error(&mut node, directory);
            node.advance_and_sample(31);
            for _ in 0..4 {
                let scrape = node.advance_and_scrape(1);
                assert_eq!(
                    scrape.sum_series("source_up", &[&format!("source={source}")]),
                    Some(0.0),
                    "source_up of {source} with a listing error on {directory}"
                );
                assert_eq!(
                    scrape.sum_series(metric, &[label]).is_some(),
                    successful_sample_count > 0,
                    "presence of {metric} with a listing error on {directory}"
                );
                assert_ne!(node.get_verdict().regime, Regime::Idle, "regime with a listing error on {directory}");
            }
            node.root_fs.errors.clear();
            let scrape = node.advance_and_scrape(3);
            assert_eq!(
                scrape.sum_series("source_up", &[&format!("source={source}")]),
                Some(1.0),
                "source_up of {source} after {directory} is listable again"
            );
            assert!(
                scrape.sum_series(metric, &[label]).is_some(),
                "expected a series of {metric} with {label} after {directory} is listable again, found none"
            );
        }
    }
}

/// Injects `EIO` into each file and each directory of the `MockNode`, one path per run.
#[test]
fn persistent_error_keeps_source_health_stable_and_series_recover() {
    let mut node_with_all_errors = create_node_after_reset();
    inject_errors(&mut node_with_all_errors, |_, _| true, Errno::IO);
    let run_with_failing_path = |path: &str| {
        let mut node = create_node_after_reset();
        node.advance_and_sample(31);
        node.root_fs.errors.insert(path.into(), Errno::IO.raw_os_error());
        node.advance_and_sample(30);
        let mut sample_failing_sources = || {
            node.advance_and_sample(1);
            Vec::from_iter(
                node.get_snapshot()
                    .iter_source_health()
                    .filter_map(|(source, health)| health.get_error_if_unreadable().map(|_| source)),
            )
        };
        let expected_sources = sample_failing_sources();
        for _ in 0..31 {
            assert_eq!(
                sample_failing_sources(),
                expected_sources,
                "failed sources with a persistent read error on {path}"
            );
        }
        node.root_fs.errors.clear();
        let series = node.advance_and_scrape(31).get_series_text();
        // These counters accumulate time only while a source is readable, so `EIO` changes them.
        let is_time_counter = |line: &str| {
            ["ioregime_regime_", "ioregime_wait_", "ioregime_batch_allocated_"]
                .iter()
                .any(|name| line.starts_with(name))
        };
        series.lines().filter(|line| !is_time_counter(line)).map(String::from).collect::<BTreeSet<_>>()
    };
    let expected_series = run_with_failing_path("nonexistent");
    for path in node_with_all_errors.root_fs.errors.keys() {
        assert_eq!(
            Vec::from_iter(run_with_failing_path(path).symmetric_difference(&expected_series)),
            [""; 0],
            "series that differ from expected_series after recovery from EIO on {path}"
        );
    }
}

#[test]
fn topology_or_cgroup_error_omits_series_instead_of_undercounting() {
    let format_topology_path = |cpu, name| format!("sys/devices/system/cpu/cpu{cpu}/topology/{name}");
    let scope = "sys/fs/cgroup/system.slice/slurmstepd.scope";
    for (path, metric, expected_value) in [
        (format_topology_path(1, "core_id"), "physical_cores", 2.0),
        (scope.into(), "batch_jobs", 1.0),
        (format!("{scope}/sEKN2"), "batch_jobs", 1.0),
        (format!("{scope}/job_1/cpu.stat"), "batch_job_cpu_seconds_total", 5e-6),
    ] {
        for errno in [Errno::IO, Errno::ACCESS] {
            let mut node = MockNode::new_with_all_sources();
            node.root_fs.set_file("sys/devices/system/cpu/online", "0-1");
            for cpu in 0..2 {
                node.root_fs.set_file(format_topology_path(cpu, "core_id"), cpu.to_string());
                node.root_fs.set_file(format_topology_path(cpu, "physical_package_id"), "0");
            }
            node.root_fs.set_file(format!("{scope}/sEKN2/cgroup.procs"), "");
            node.root_fs.errors.insert(path.clone(), errno.raw_os_error());
            assert_eq!(
                node.advance_and_scrape(1).sum_series(metric, &[]),
                None,
                "sum of {metric} with {errno:?} on {path}"
            );
            node.root_fs.errors.clear();
            assert_eq!(node.advance_and_scrape(31).sum_series(metric, &[]), Some(expected_value));
        }
    }
}

#[test]
fn topology_error_in_complete_sample_persists_in_next_sample() {
    let cpu_directory = "sys/devices/system/cpu";
    let mut root_fs = MemoryRootFs::default();
    for file in ["online", "cpu0/topology/core_id", "cpu0/topology/physical_package_id"] {
        root_fs.set_file(format!("{cpu_directory}/{file}"), "0");
    }
    let mut monitor = Monitor::default();
    let is_up = [(0, true), (60, true), (90, false)].map(|(second, is_complete)| {
        let time = SampleTime { unix_ms: 0, monotonic_ms: second * 1000 };
        let snapshot = monitor.sample_and_classify(&mut root_fs, time, is_complete, Default::default());
        root_fs.errors.insert(format!("{cpu_directory}/cpu0/topology/core_id"), Errno::IO.raw_os_error());
        snapshot.sample.topology.get().is_some()
    });
    assert_eq!(is_up, [true, false, false]);
}

#[test]
fn lnet_without_lustre_reports_io_error_but_not_denied_debugfs() {
    for (errno, expected_up) in [(Errno::IO, Some(0.0)), (Errno::ACCESS, None)] {
        let mut node = MockNode::with_files(&[]);
        node.root_fs.errors.insert("sys/kernel/debug/lnet/stats".into(), errno.raw_os_error());
        assert_eq!(node.advance_and_scrape(1).sum_series("source_up", &["source=lnet"]), expected_up);
    }
}

#[test]
fn unreadable_read_ahead_stats_has_no_series() {
    let mut node = MockNode::new_lustre_client();
    assert!(!node.advance_and_scrape(1).find_series("lustre_client_read_ahead_events_total", &[]).is_empty());
    inject_errors(&mut node, |path, _| path.ends_with("read_ahead_stats"), Errno::IO);
    assert!(node.advance_and_scrape(11).find_series("lustre_client_read_ahead_events_total", &[]).is_empty());
}

#[test]
fn active_ost_listing_error_is_returned_instead_of_empty_list() {
    let mut node = MockNode::new_lustre_client();
    assert_eq!(list_active_osts(&mut node.root_fs, "lustre").unwrap().len(), 4);
    inject_listing_error(&mut node, "osc");
    assert!(list_active_osts(&mut node.root_fs, "lustre").is_err());
}

#[test]
fn devices_are_retained_only_if_their_search_root_fails() {
    let mut node = MockNode::new_lustre_client();
    node.root_fs
        .files
        .retain(|path, _| !path.starts_with("proc/fs/lustre/osc") && !path.starts_with("proc/fs/lustre/llite"));
    node.root_fs.set_file("proc/fs/lustre/osc/lustre-OST0000-osc-MDT0000/active", "1");
    node.advance_and_sample(1);
    let failing_paths = ["sys/kernel/debug/lustre/osc", "sys/fs/lustre/osc", "proc/fs/lustre/llite"];
    inject_errors(&mut node, |path, _| failing_paths.contains(&path), Errno::IO);
    assert!(node.advance_and_scrape(31).sum_series("lustre_rpcs_total", &["target=OST0000"]).is_some());
    node.root_fs.files.retain(|path, _| !path.contains("/llite/"));
    assert_eq!(node.advance_and_scrape(1).sum_series("lustre_client_mounts", &[]), None);
}

#[test]
fn osc_changes_are_detected_while_mdc_listing_fails() {
    let mut node = MockNode::new_lustre_client();
    node.advance_and_sample(1);
    inject_listing_error(&mut node, "mdc");
    node.advance_and_sample(31);
    rename_files(&mut node, "OST0003", "OST0009");
    let scrape = node.advance_and_scrape(3);
    let has_series = |target| scrape.sum_series("lustre_rpcs_total", &[&format!("target={target}")]).is_some();
    assert_eq!(["MDT0000", "OST0003", "OST0009"].map(has_series), [true, false, true]);
}

#[test]
fn remount_with_one_failing_search_root_removes_stale_mount() {
    let mut node = MockNode::new_lustre_client();
    node.advance_and_sample(1);
    node.root_fs.errors.insert("sys/kernel/debug/lustre/llite".into(), Errno::IO.raw_os_error());
    for _ in 0..3 {
        rename_files(&mut node, "llite/lustre-", "llite/lustre-a");
        let scrape = node.advance_and_scrape(1);
        assert_eq!(scrape.sum_series("lustre_client_mounts", &[]), Some(1.0));
        assert!(scrape.sum_series("lustre_client_bytes_total", &[]).is_some());
    }
}
