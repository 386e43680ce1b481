//! Checks the metrics and verdicts of a Lustre server, and the attribution of its load to jobs.

use std::fmt::Write;

use ioregime::output::status::NodeStatus;
use ioregime::regime::{Regime, ResourceScope};
use ioregime::source::lustre::JobRates;
use rustix::io::Errno;

use crate::support::*;

/// The path substrings that select the `job_stats` file of the first OST.
const JOB_STATS_PATH_PARTS: [&str; 2] = ["OST0000", "job_stats"];

/// Formats a `job_stats` file. Each of `jobs` is a job id, its number of reads, and the size of each read in bytes.
fn format_job_stats<S: AsRef<str>>(jobs: impl IntoIterator<Item = (S, u64, u64)>) -> String {
    let mut text = String::from("job_stats:\n");
    for (id, read_count, read_size) in jobs {
        let byte_count = read_count * read_size;
        _ = writeln!(text, "- job_id:          {}\n  snapshot_time:   1.5 secs.nsecs", id.as_ref());
        _ = writeln!(
            text,
            "  read_bytes:      {{ samples: {read_count:11}, unit: bytes, min: 1, max:4096, sum:{byte_count}, \
             sumsq: 7, hist: {{ 4K: 1 }} }}"
        );
        _ = writeln!(text, "  read:            {{ samples: {read_count:11}, unit: usecs, min: 1, max: 1, sum: 1 }}");
    }
    text
}

/// Formats the Lustre `stats` line of the counter `name`, with `count` samples and a sum of `count * value_per_event`.
fn format_stats_line(name: &str, count: u64, value_per_event: u64) -> String {
    format!("{name} {count} samples [usecs] 1 1 {} 1\n", count * value_per_event)
}

/// Creates an OSS whose only target is on a multipath device over `sdb`.
fn create_oss() -> MockNode {
    MockNode::with_files(&[
        ("proc/fs/lustre/obdfilter/fs-OST0000/stats", "snapshot_time 1.0\n"),
        ("proc/fs/lustre/obdfilter/fs-OST0000/job_stats", "job_stats:\n"),
        ("proc/fs/lustre/ost/OSS/ost_io/stats", "snapshot_time 1.0\n"),
        ("sys/fs/lustre/osd-ldiskfs/fs-OST0000/mntdev", "/dev/mapper/mpatha\n"),
        ("sys/block/dm-3/dm/name", "mpatha\n"),
        ("sys/block/dm-3/slaves/sdb/dev", ""),
    ])
}

fn build_status(node: &MockNode) -> NodeStatus {
    NodeStatus::new(node.get_snapshot(), &node.config.get_output_settings(), None)
}

#[test]
fn captured_server_scrape_matches_golden_file() {
    assert_matches_golden_file(
        &MockNode::new_lustre_server().advance_and_scrape(1).get_series_text(),
        "tests/data/live-2.17-server.prom",
    );
}

#[test]
fn saturated_disk_evidence_contains_target_and_only_dominant_job() {
    for (flood_reads_per_second, expected_evidence) in [
        (1000, "of 231 jobs, job flood has 81% of the requests to fs-OST0000"),
        (0, "230 jobs are active, and none has over 1%"),
    ] {
        let mut node = create_oss();
        for second in 1..40 {
            let format_disk = |name| format_diskstats_line(name, second * 300, second * 40_000, 40, second * 1000);
            node.root_fs.set_file("proc/diskstats", format_disk("sdb") + &format_disk("dm-3"));
            let small_jobs = (0..230).map(|job| (job.to_string(), second, 4096));
            // The job `earlier` completed its I/O before the saturation, so `evidence` must not contain its job ID.
            let large_jobs =
                [("flood".into(), second * flood_reads_per_second, 4096), ("earlier".into(), 1 << 30, 4096)];
            *node.get_file_mut(&JOB_STATS_PATH_PARTS) = format_job_stats(small_jobs.chain(large_jobs));
            node.advance_and_scrape(1);
            assert!(!node.get_verdict().evidence.contains("earlier"));
        }
        let verdict = node.get_verdict();
        assert_eq!(
            (verdict.regime, verdict.resource.as_deref(), verdict.scope),
            (Regime::Iops, Some("sdb"), ResourceScope::Shared)
        );
        assert_contains(&verdict.evidence, "sdb (fs-OST0000): 300 reads/s");
        assert_contains(&verdict.evidence, expected_evidence);
    }
}

#[test]
fn service_with_more_queued_than_active_requests_is_saturated() {
    for (wait_microseconds, busy_threads, partition_count, expected_regime) in [
        (20_000, 8, 1, Regime::Metadata),
        (20_000, 8, 4, Regime::Healthy),
        (20_000, 64, 1, Regime::Healthy),
        (50, 1, 1, Regime::Healthy),
    ] {
        let mut node =
            MockNode::with_files(&[("sys/kernel/debug/lnet/cpu_partition_table", &"0 : 0\n".repeat(partition_count))]);
        for second in 1..10 {
            let request_count = second * if wait_microseconds < 100 { 100_000 } else { 1000 };
            node.root_fs.set_file(
                "proc/fs/lustre/mds/MDS/mdt/stats",
                format_stats_line("req_waittime", request_count, wait_microseconds)
                    + &format_stats_line("req_active", request_count, busy_threads),
            );
            node.root_fs.set_file("proc/fs/lustre/mdt/fs-MDT0000/md_stats", format!("open {second} samples [reqs]\n"));
            node.root_fs
                .set_file("proc/fs/lustre/mdt/fs-MDT0001/md_stats", format_stats_line("unlink", request_count, 1));
            node.advance_and_scrape(1);
        }
        assert_eq!(
            node.get_verdict().regime,
            expected_regime,
            "regime for queue wait {wait_microseconds} us, {busy_threads} busy threads, {partition_count} partitions"
        );
        assert!(
            expected_regime == Regime::Healthy
                || node.get_verdict().evidence.starts_with("fs-MDT0001: mdt receives 1000 requests/s, mostly unlink")
        );
    }
}

#[test]
fn server_without_debugfs_has_unknown_regime() {
    let mut node = MockNode::new_lustre_server();
    node.root_fs.files.retain(|path, _| !path.starts_with("sys/kernel/debug"));
    assert_eq!(node.advance_and_scrape(3).sum_series("source_up", &["source=lustre_server"]), Some(0.0));
    assert_eq!(node.get_verdict().regime, Regime::Unknown);
}

#[test]
fn recovery_yields_stalled_regime_and_failed_health_check_yields_note() {
    let mut node = MockNode::new_lustre_server();
    *node.get_file_mut(&["OST0001", "recovery_status"]) =
        "status: RECOVERING\ntime_remaining: 95\nconnected_clients: 3/7\n".into();
    *node.get_file_mut(&["sys/fs/lustre/health_check"]) = "NOT HEALTHY\n".into();
    assert_eq!(node.advance_and_scrape(1).sum_series("lustre_server_recovery_missing_clients", &[]), Some(4.0));
    assert_eq!(node.get_verdict().regime, Regime::Stalled);
    assert_eq!(
        node.get_verdict().evidence,
        "lustre-OST0001: the recovery status is RECOVERING, 3 of 7 clients have reconnected, at most 95 s remain"
    );
    assert_contains(&build_status(&node).notes[0], "health check fails");
}

#[test]
fn top_jobs_are_selected_by_requests_and_by_bytes() {
    let mut node = create_oss();
    node.config.top_job_count = 1;
    let mut scrape = None;
    for poll_number in 1..=3 {
        *node.get_file_mut(&JOB_STATS_PATH_PARTS) = format_job_stats([
            ("old", 1 << 20, 1 << 20),
            ("stream", poll_number * 10, 1 << 20),
            ("flood", poll_number * 1000, 100),
            ("small", poll_number, 1),
        ]);
        scrape = Some(node.advance_and_scrape(if poll_number == 1 { 1 } else { 30 }));
    }
    let scrape = scrape.unwrap();
    let sum_job_bytes = |id: &str| scrape.sum_series("lustre_job_bytes_total", &[&format!("jobid={id}")]);
    assert_eq!(
        [sum_job_bytes("stream"), sum_job_bytes("flood"), sum_job_bytes("old"), sum_job_bytes("small")],
        [Some(30.0 * 1_048_576.0), Some(300_000.0), None, None]
    );
    assert_eq!(scrape.sum_series("lustre_job_operations_total", &["jobid=flood", "op=read"]), Some(3000.0));
    assert_eq!(scrape.sum_series("lustre_active_jobs", &[]), Some(3.0));
    assert_eq!(build_status(&node).lustre_jobs.top.iter().map(|job| &*job.id).collect::<Vec<_>>(), ["stream", "flood"]);
}

#[test]
fn job_series_increases_sum_to_load_while_jobs_expire_and_restart() {
    let mut node = create_oss();
    let mut rng = fastrand::Rng::with_seed(1);
    node.config.top_job_count = 3;
    let mut counts = [1u64; 12];
    let mut was_absent = [false; 12];
    *node.get_file_mut(&JOB_STATS_PATH_PARTS) =
        format_job_stats(counts.iter().enumerate().map(|(job, &count)| (job.to_string(), count, 10)));
    let mut previous_scrape = node.advance_and_scrape(6);
    assert_eq!(previous_scrape.sum_series("lustre_job_bytes_total", &[]), Some(120.0));
    for _ in 0..60 {
        let mut increase = 0;
        for (count, was_absent) in counts.iter_mut().zip(&mut was_absent) {
            // A job absent from only one poll is treated as skipped, so an expired job is omitted from two polls.
            if *count == 0 && !*was_absent {
                *was_absent = true;
                continue;
            }
            *was_absent = false;
            let new_reads = rng.u64(0..100);
            match rng.usize(0..8) {
                // Simulates the expiry of the job's `job_stats` entry.
                6 => *count = 0,
                // Simulates an entry that expires and is recreated between two polls, which decreases `count`.
                7 => {
                    *count /= 2;
                    increase += *count;
                }
                _ => {
                    *count += new_reads;
                    increase += new_reads;
                }
            }
        }
        *node.get_file_mut(&JOB_STATS_PATH_PARTS) = format_job_stats(
            counts
                .iter()
                .enumerate()
                .filter(|(_, count)| **count > 0)
                .map(|(job, &count)| (job.to_string(), count, 10)),
        );
        let current_scrape = node.advance_and_scrape(30);
        let previous_series = previous_scrape.find_series("lustre_job_bytes_total", &[]);
        let current_series = current_scrape.find_series("lustre_job_bytes_total", &[]);
        let series_increases = current_series.iter().filter_map(|(name, value)| {
            let (_, previous_value) = previous_series.iter().find(|(previous_name, _)| previous_name == name)?;
            Some(value - previous_value)
        });
        assert_eq!(series_increases.sum::<f64>(), 10.0 * increase as f64);
        // At most 3 jobs by bytes, 3 by requests and `(other)`, each with a read and a write series.
        assert!(
            current_series.len() <= 2 * 7,
            "the scrape has {} job series, expected at most 14",
            current_series.len()
        );
        previous_scrape = current_scrape;
    }
}

#[test]
fn job_ids_with_special_bytes_are_escaped_and_stay_distinct() {
    let ids: [(&[u8], &str); 12] = [
        (b"kworker/86:1.0", "kworker/86:1.0"),
        (b".0", ".0"),
        (b"a b: {c}", "a b: {c}"),
        (b"a\"b", "a\\\"b"),
        (b"a\\b", "a\\\\x5cb"),
        (b"<script>x</script>", "<script>x</script>"),
        (b"\x1b[2J", "\\\\x1b[2J"),
        (b"\xff", "\\\\xff"),
        (b"\xfe", "\\\\xfe"),
        (b"\"q\\x20\\x0a\"", "q \\\\x0a"),
        (b"", "(none)"),
        (b"(other)", "\\\\x28other)"),
    ];
    let root_directory = create_temp_dir();
    create_oss().root_fs.files.iter().for_each(|(path, text)| write_file(root_directory.path().join(path), text));
    let write_jobs = |request_count| {
        let text = format_job_stats([("ID", request_count, 10)]);
        let (head, tail) = text.split_once("ID").unwrap();
        let entries: Vec<_> =
            ids.iter().chain(&ids[..1]).flat_map(|(id, _)| [head.as_bytes(), id, tail.as_bytes()].concat()).collect();
        std::fs::write(root_directory.path().join("proc/fs/lustre/obdfilter/fs-OST0000/job_stats"), entries).unwrap();
    };
    write_jobs(1);
    let daemon =
        DaemonProcess::start_with_options("canary = []", |command| command.arg("--root").arg(root_directory.path()));
    daemon.wait_for_metric("lustre_job_entries", &[], |entries| entries == 13.0);
    for (index, (_, label)) in ids.iter().enumerate() {
        assert_eq!(
            daemon.scrape_metrics().sum_series("lustre_job_bytes_total", &[&format!("jobid={label}")]),
            Some(if index == 0 { 20.0 } else { 10.0 }),
            "lustre_job_bytes_total with jobid={label}"
        );
    }
    write_jobs(2);
    daemon.wait_for_metric("lustre_active_jobs", &[], |active| active == 12.0);
    let page = daemon.fetch_text("/");
    let terminal =
        run_checked_command(create_command().args(["status", "--listen", &daemon.address]).env("CLICOLOR_FORCE", "1"));
    assert!(page.contains("&#60;script&#62;x") && !page.contains("<script>x") && !page.contains('\x1b'));
    assert!(terminal.contains("kworker/86:1.0: ") && !terminal.contains("\x1b[2J"));
}

#[test]
fn blocked_job_stats_does_not_block_sampling() {
    let root_directory = create_temp_dir();
    create_oss()
        .root_fs
        .files
        .iter()
        .filter(|(path, _)| !path.ends_with("job_stats"))
        .for_each(|(path, text)| write_file(root_directory.path().join(path), text));
    rustix::fs::mkfifoat(
        rustix::fs::CWD,
        root_directory.path().join("proc/fs/lustre/obdfilter/fs-OST0000/job_stats"),
        rustix::fs::Mode::RWXU,
    )
    .unwrap();
    let mut daemon =
        DaemonProcess::start_with_options("canary = []", |command| command.arg("--root").arg(root_directory.path()));
    daemon.wait_for_metric("regime_seconds_total", &["regime=idle"], |seconds| seconds > 2.0);
    daemon.terminate_process();

    let mut node = MockNode::new_lustre_server();
    assert!(node.advance_and_scrape(1).sum_series("lustre_job_bytes_total", &[]).is_some());
    node.is_slow_poller_blocked = true;
    let scrape = node.advance_and_scrape(125);
    assert_eq!(
        (scrape.sum_series("lustre_job_bytes_total", &[]), scrape.sum_series("source_up", &["source=lustre_jobs"])),
        (None, Some(0.0))
    );
}

#[test]
fn job_skipped_by_one_poll_is_not_counted_twice() {
    let mut node = create_oss();
    for jobs in [&["a", "b"][..], &["a"], &["a", "b"]] {
        *node.get_file_mut(&JOB_STATS_PATH_PARTS) = format_job_stats(jobs.iter().map(|job| (job, 1000, 10)));
        assert_eq!(node.advance_and_scrape(30).sum_series("lustre_job_bytes_total", &["jobid=(other)"]), Some(0.0));
    }
    assert!(build_status(&node).lustre_jobs.top.is_empty());
}

#[test]
fn job_total_and_rate_after_failed_poll_are_preserved() {
    for failing_path in ["proc/fs/lustre/obdfilter", "proc/fs/lustre/obdfilter/fs-OST0000/job_stats"] {
        let mut node = create_oss();
        let poll_job_stats = |node: &mut MockNode, request_count| {
            *node.get_file_mut(&JOB_STATS_PATH_PARTS) = format_job_stats([("a", request_count, 10)]);
            node.advance_and_scrape(30)
        };
        // The job's entry expires and is recreated, so the exported total exceeds the counter in `job_stats`.
        poll_job_stats(&mut node, 9000);
        poll_job_stats(&mut node, 300);
        node.root_fs.errors.insert(failing_path.into(), Errno::IO.raw_os_error());
        assert_eq!(poll_job_stats(&mut node, 600).sum_series("source_up", &["source=lustre_jobs"]), Some(0.0));
        node.root_fs.errors.clear();
        let scrape = poll_job_stats(&mut node, 900);
        let sum_job_bytes = |id: &str| scrape.sum_series("lustre_job_bytes_total", &[&format!("jobid={id}")]);
        assert_eq!(
            [sum_job_bytes("a"), sum_job_bytes("(other)")],
            [Some(99_000.0), Some(0.0)],
            "lustre_job_bytes_total after a read error on {failing_path}"
        );
        assert_eq!(
            node.get_snapshot().get_job_report().unwrap().file_systems["fs"].jobs["a"].get_rates(),
            JobRates { bytes_per_second: 100.0, operations_per_second: 10.0 },
            "JobRates of job a after a read error on {failing_path}"
        );
    }
}

#[test]
fn job_counters_of_initially_unreadable_target_are_not_counted_as_load() {
    let job_stats_path = "proc/fs/lustre/obdfilter/fs-OST0000/job_stats";
    for (failing_path, errno) in
        [("proc/fs/lustre/obdfilter", Errno::IO), (job_stats_path, Errno::IO), (job_stats_path, Errno::NOENT)]
    {
        let mut node = create_oss();
        *node.get_file_mut(&JOB_STATS_PATH_PARTS) = format_job_stats([("old", 1 << 20, 1 << 20)]);
        node.root_fs.errors.insert(failing_path.into(), errno.raw_os_error());
        assert_eq!(node.advance_and_scrape(31).sum_series("lustre_active_jobs", &[]), None);
        assert_eq!(build_status(&node).lustre_jobs.summary, None);
        node.root_fs.errors.clear();
        let scrape = node.advance_and_scrape(30);
        assert_eq!(scrape.sum_series("lustre_active_jobs", &[]), None);
        assert_eq!(scrape.sum_series("lustre_job_bytes_total", &["jobid=(other)"]), Some(0.0));
        assert!(build_status(&node).lustre_jobs.summary.unwrap().contains("rates require two reads"));
        assert_eq!(node.advance_and_scrape(30).sum_series("lustre_active_jobs", &[]), Some(0.0));
    }
}

#[test]
fn active_server_with_target_listing_error_is_not_stalled() {
    for first_failing_second in [1, 5] {
        let mut node = create_oss();
        for second in 1..40 {
            let dequeued = format_stats_line("req_waittime", second * 100 + second % 9, 1);
            let completed = format_stats_line("ost_read", second * 100, 1);
            node.root_fs.set_file("proc/fs/lustre/ost/OSS/ost_io/stats", dequeued + &completed);
            if second == first_failing_second {
                node.root_fs.errors.insert("proc/fs/lustre/obdfilter".into(), Errno::IO.raw_os_error());
            }
            assert_eq!(
                node.advance_and_scrape(1).sum_series("lustre_service_requests_total", &[]),
                Some((second * 100 + second % 9) as f64)
            );
            assert_ne!(node.get_verdict().regime, Regime::Stalled);
        }
    }
}

#[test]
fn evidence_names_no_job_for_scrub_or_load_on_another_target() {
    for (first_ost_rate, second_ost_rate) in [(1, 0), (300, 5000)] {
        let mut node = create_oss();
        node.root_fs.files.retain(|path, _| !path.ends_with("mntdev"));
        node.root_fs.set_file("proc/fs/lustre/obdfilter/fs-OST0001/stats", "snapshot_time 1.0\n");
        for second in 1..30 {
            node.root_fs.set_file(
                "proc/diskstats",
                format_diskstats_line("sdb", second * 300, second * 40_000, 40, second * 1000),
            );
            *node.get_file_mut(&JOB_STATS_PATH_PARTS) = format_job_stats([("one", second * first_ost_rate, 4096)]);
            node.root_fs.set_file(
                "proc/fs/lustre/obdfilter/fs-OST0001/job_stats",
                format_job_stats([("another", second * second_ost_rate, 4096)]),
            );
            node.advance_and_scrape(1);
        }
        assert!(
            node.get_verdict().regime == Regime::Iops && !node.get_verdict().evidence.contains("job"),
            "expected regime Iops and evidence without a job, got {:?}",
            node.get_verdict()
        );
    }
}

#[test]
fn blocked_service_threads_yield_stalled_and_exhausted_threads_yield_iops() {
    for (completion_rate, expected_regime) in [(0, Regime::Stalled), (200, Regime::Iops)] {
        let mut node = create_oss();
        node.root_fs.set_file("sys/fs/lustre/ost/OSS/ost_io/threads_max", "512");
        for second in 1..15 {
            let dequeued_count = 200 * if completion_rate == 0 { second.min(3) } else { second };
            let stats = [
                format_stats_line("req_waittime", dequeued_count, 500_000),
                format_stats_line("req_active", dequeued_count, 510),
                format_stats_line("ost_read", second * completion_rate, 2_500_000),
            ];
            *node.get_file_mut(&["ost_io/stats"]) = stats.concat();
            *node.get_file_mut(&["OST0000/stats"]) = format_stats_line("read_bytes", second * completion_rate, 4096);
            node.advance_and_scrape(1);
        }
        assert_eq!(node.get_verdict().regime, expected_regime);
    }
}

#[test]
fn server_status_has_no_per_core_throughput() {
    let mut node = MockNode::new_lustre_server();
    node.root_fs.set_file("proc/cpuinfo", "processor : 0\nphysical id : 0\ncore id : 0\n\n");
    node.advance_and_sample(2);
    let status = build_status(&node);
    assert!(status.physical_core_count.is_some() && status.read_bytes_per_second.is_some());
    assert_eq!(status.describe_throughput_per_core(), None);
}

#[test]
fn new_target_initial_counters_are_not_counted_as_load() {
    let mut node = MockNode::new_lustre_server();
    *node.get_file_mut(&["obdfilter/", "OST0001", "/stats"]) = "write_bytes 900 samples [bytes] 1 1 900000000\n".into();
    let complete_root_fs = node.root_fs.clone();
    node.root_fs.files.retain(|path, _| !path.contains("OST0001"));
    node.advance_and_sample(3);
    node.root_fs = complete_root_fs;
    node.advance_and_sample(1);
    assert_eq!(node.get_verdict().regime, Regime::Idle);
}

#[test]
fn server_floor_defaults_to_zero_unless_configured() {
    let get_floor = |mut node: MockNode| node.advance_and_scrape(2).sum_series("floor_per_core_bytes_per_second", &[]);
    assert_eq!(
        [MockNode::new_lustre_server(), MockNode::new_lustre_client()].map(get_floor),
        [Some(0.0), Some(f64::from(100 << 20))]
    );
    let mut server = MockNode::new_lustre_server();
    server.config.floor_per_core = 5e6;
    assert_eq!(get_floor(server), Some(5e6));
}
