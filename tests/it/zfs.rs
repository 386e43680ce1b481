//! Checks the verdicts and metrics of a Lustre server on ZFS, and of a disk whose in-flight gauge has leaked.

use ioregime::regime::{Cause, ConditionKind, Confidence, Regime, ResourceScope};
use rustix::io::Errno;

use crate::support::*;

const DISK_NAMES: [&str; 3] = ["sda", "sdb", "rbd0"];
const STATE_PATH: &str = "proc/spl/kstat/zfs/ost0/state";

/// Creates an OSS with `fs-OST0000` in the pool `ost0` on `sda1`, and `fs-OST0001` in `ost1` on `sdb1`. The shared disk
/// `rbd0` stores no target.
fn create_oss() -> MockNode {
    let mut node = MockNode::with_files(&[
        ("proc/fs/lustre/ost/OSS/ost_io/stats", "snapshot_time 1.0\n"),
        ("proc/self/mountinfo", "30 1 0:43 / /mnt/ost0 rw - lustre ost0/t rw\n"),
    ]);
    for index in 0..2 {
        let target = format!("fs-OST000{index}");
        let files = &mut node.root_fs;
        files.set_file(format!("proc/fs/lustre/obdfilter/{target}/stats"), "snapshot_time 1.0\n");
        files.set_file(format!("proc/fs/lustre/obdfilter/{target}/job_stats"), "job_stats:\n");
        files.set_file(format!("sys/fs/lustre/osd-zfs/{target}/mntdev"), format!("ost{index}/t\n"));
        files.set_file(format!("proc/spl/kstat/zfs/ost{index}/state"), "ONLINE\n");
        files.set_file(
            format!("run/udev/data/b8:{}", index * 16 + 1),
            format!("E:ID_FS_TYPE=zfs_member\nE:ID_FS_LABEL_ENC=ost{index}\n"),
        );
    }
    set_disk_load(&mut node, "", 0, 0, 0);
    node
}

/// Sets the counters after `second` seconds of `read_rate` reads per second, with a latency of 133 ms, on the disk
/// `busy_name`. The other disks are idle.
fn set_disk_load(node: &mut MockNode, busy_name: &str, second: u64, in_flight: u64, read_rate: u64) {
    let mut text = String::new();
    for (index, name) in DISK_NAMES.into_iter().enumerate() {
        let (second, in_flight) = if name == busy_name { (second, in_flight) } else { (0, 0) };
        let (read_count, read_ms) = (1 + second * read_rate, second * read_rate * 133);
        let counters = format!("{read_count} 0 {} {read_ms} 0 0 0 0 {in_flight} {} 0", read_count * 8, second * 1000);
        text += &format!("8 {} {name} {counters}\n", index * 16);
        if name.starts_with("sd") {
            text += &format!("8 {} {name}1 {counters}\n", index * 16 + 1);
        }
    }
    node.root_fs.set_file("proc/diskstats", text);
}

/// Sets the counters of `target` after `read_count` reads of 4 KiB by the job `job_id`.
fn set_job_load(node: &mut MockNode, target: &str, job_id: &str, read_count: u64) {
    let byte_count = read_count * 4096;
    *node.get_file_mut(&[target, "/stats"]) =
        format!("snapshot_time 1.0\nread_bytes {read_count} samples [bytes] 4096 4096 {byte_count}\n");
    *node.get_file_mut(&[target, "job_stats"]) = format!(
        "job_stats:\n- job_id: {job_id}\n  snapshot_time: 1\n  \
         read_bytes: {{ samples: {read_count}, unit: bytes, min: 1, max: 4096, sum: {byte_count} }}\n"
    );
}

#[test]
fn saturated_disk_names_its_target_and_only_jobs_on_that_target() {
    for (disk_name, job_id, expected_prefix, expected_job) in [
        ("sda", "flood", "sda (fs-OST0000): ", Some("job flood has 100% of the requests to fs-OST0000")),
        ("sda", "ioregime-worker.900", "sda (fs-OST0000): ", None),
        ("rbd0", "neighbour", "rbd0: ", None),
    ] {
        let mut node = create_oss();
        for second in 1..40 {
            set_disk_load(&mut node, disk_name, second, 40, 300);
            set_job_load(&mut node, "OST0000", job_id, second * 300);
            set_job_load(&mut node, "OST0001", "neighbour", second * 5000);
            node.advance_and_sample(1);
        }
        let verdict = node.get_verdict();
        assert_eq!((verdict.regime, verdict.scope), (Regime::Iops, ResourceScope::Shared), "{verdict:?}");
        assert!(verdict.evidence.starts_with(expected_prefix), "{verdict:?}");
        assert_eq!(verdict.evidence.split("; ").find(|clause| clause.contains("job")), expected_job);
    }
}

#[test]
fn saturated_disk_names_client_by_nid_without_job_stats() {
    let mut node = create_oss();
    for second in 1..40 {
        set_disk_load(&mut node, "sda", second, 40, 300);
        for (nid, read_count) in [("10.0.0.7@o2ib", second * 270), ("10.0.0.8@o2ib", second * 30)] {
            let path = format!("proc/fs/lustre/obdfilter/fs-OST0000/exports/{nid}/stats");
            node.root_fs.set_file(path, format!("read_bytes {read_count} samples [bytes] 1 1 {read_count}\n"));
        }
        node.advance_and_sample(1);
    }
    assert_contains(&node.get_verdict().evidence, "of 2 clients, client 10.0.0.7@o2ib has 90% of the requests");
    assert_eq!(node.scrape_metrics().sum_series("top_consumer_ratio", &["consumer_kind=client"]), Some(0.9));
}

#[test]
fn suspended_pool_outranks_its_stalled_disk_while_lustre_files_block() {
    let mut node = create_oss();
    set_disk_load(&mut node, "sda", 0, 8, 0);
    node.advance_and_sample(10);
    assert_eq!(node.get_verdict().cause, Some(Cause::NoResponse));
    node.root_fs.set_file(STATE_PATH, "SUSPENDED\n");
    node.advance_and_sample(2);
    assert_contains(&node.get_verdict().evidence, "ost0 (fs-OST0000): the state of the ZFS pool is SUSPENDED");

    let lustre_paths = node.root_fs.files.keys().filter(|path| path.contains("lustre"));
    node.root_fs.errors = lustre_paths.map(|path| (path.clone(), Errno::TIMEDOUT.raw_os_error())).collect();
    for _ in 0..40 {
        node.advance_and_sample(1);
        let verdict = node.get_verdict();
        assert_eq!(
            (verdict.regime, verdict.cause, verdict.scope),
            (Regime::Stalled, Some(Cause::PoolSuspended), ResourceScope::Shared)
        );
        assert!(verdict.conditions.iter().any(|condition| condition.kind == ConditionKind::PoolSuspended));
    }
    assert_eq!(node.scrape_metrics().get_value("zfs_pool_state", &["pool=ost0", "state=suspended"]), 1.0);

    node.root_fs.errors.clear();
    node.root_fs.set_file(STATE_PATH, "ONLINE\n");
    set_disk_load(&mut node, "sda", 1, 0, 8);
    node.advance_and_sample(2);
    assert_ne!(node.get_verdict().regime, Regime::Stalled);
    assert!(!node.scrape_metrics().has_series("condition", &["condition=pool_suspended"]));
}

#[test]
fn scan_is_maintenance_only_if_jobs_use_its_pool() {
    for (state, loaded_target, expected_advice) in [
        ("ONLINE\n", "OST0000", Some("The scrub of ost0")),
        ("DEGRADED\n", "OST0000", Some("The resilver of ost0")),
        ("ONLINE\n", "OST0001", None),
    ] {
        let mut node = create_oss();
        node.root_fs.set_file(STATE_PATH, state);
        node.root_fs.set_file("proc/spl/taskq-all", "dsl_scan_iss/0 1 1\n");
        let groups = "7 1 C 0 6000000 0 1500 0 1 1 1 5000000000\n8 2 S 0 0 0 0 0 0 0 0 0\n";
        node.root_fs.set_file("proc/spl/kstat/zfs/ost0/txgs", groups);
        for second in 1..20 {
            set_disk_load(&mut node, "sda", second, 40, 300);
            set_job_load(&mut node, loaded_target, "victim", second * 50);
            node.advance_and_sample(1);
        }
        let verdict = node.get_verdict();
        assert_eq!(verdict.cause, expected_advice.map(|_| Cause::Maintenance), "{verdict:?}");
        assert!(verdict.advice.starts_with(expected_advice.unwrap_or("")), "{verdict:?}");
        assert!(!verdict.evidence.contains("victim"), "{verdict:?}");
        assert_eq!(node.scrape_metrics().get_value("zfs_pool_scanning", &["pool=ost0"]), 1.0);
    }
}

#[test]
fn pool_series_are_capped_and_keep_failed_pool() {
    let mut node = MockNode::with_files(&[("proc/spl/kstat/zfs/z/state", "DEGRADED\n")]);
    for index in 0..200 {
        node.root_fs.set_file(format!("proc/spl/kstat/zfs/pool{index}/state"), "ONLINE\n");
    }
    let scrape = node.advance_and_scrape(1);
    assert_eq!(scrape.get_value("zfs_pools", &[]), 201.0);
    assert_eq!(scrape.find_series("zfs_pool_state", &[]).len(), node.config.max_devices);
    assert!(scrape.has_series("zfs_pool_state", &["pool=z", "state=degraded"]));
}

#[test]
fn leaked_gauge_is_no_stall_and_later_hang_is_one() {
    for reads_per_ten_seconds in [0, 1, 50] {
        let mut node = MockNode::with_files(&[]);
        let mut advance_second = |second: u64, in_flight, stall_seconds: u64| {
            let read_count = 1 + second.min(60) * reads_per_ten_seconds / 10;
            let line = format_diskstats_line("sda", read_count, read_count * 2, in_flight, second * 1000);
            node.root_fs.set_file("proc/diskstats", line);
            let pressure = format!("some avg10=0.00 avg60=0.00 avg300=0.00 total={}\n", stall_seconds * 1_000_000);
            node.root_fs.set_file("proc/pressure/io", pressure);
            node.advance_and_sample(1);
            node.get_verdict().regime
        };
        for second in 1..=60 {
            let regime = advance_second(second, 12, 0);
            assert!(!regime.is_degraded(), "{regime} at {second} s with {reads_per_ten_seconds} reads in 10 s");
        }
        let regimes = Vec::from_iter((61..=66).map(|second| advance_second(second, 13, second - 60)));
        assert_eq!(regimes.last(), Some(&Regime::Stalled), "{regimes:?}");
    }
}

#[test]
fn standing_gauge_without_waiting_task_is_tentative_until_request_completes() {
    let mut node = MockNode::with_files(&[("proc/pressure/io", "some avg10=0.00 avg60=0.00 avg300=0.00 total=0\n")]);
    node.root_fs.set_file("proc/diskstats", format_diskstats_line("sda", 1, 2, 12, 1000));
    node.advance_and_sample(20);
    let verdict = node.get_verdict();
    assert_eq!((verdict.regime, verdict.confidence), (Regime::Idle, Confidence::Tentative));
    assert_contains(&verdict.evidence, "sda counts 12 requests in flight");

    node.root_fs.set_file("proc/diskstats", format_diskstats_line("sda", 2, 4, 12, 1000));
    node.advance_and_sample(20);
    let verdict = node.get_verdict();
    assert_eq!((verdict.regime, verdict.confidence), (Regime::Idle, Confidence::Firm));
}
