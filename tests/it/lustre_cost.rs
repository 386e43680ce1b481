//! Tests the polling of `lnet/stats`, `job_stats` and `health_check`, whose reads acquire a lock or write to disk.

use std::io::Write;
use std::ops::ControlFlow;
use std::time::Duration;

use ioregime::monitor::Monitor;
use ioregime::monitor::slow_poll::SlowPoller;
use ioregime::recording::{RecordingRootFs, replay_recording};
use ioregime::sys::clock::SampleTime;
use ioregime::sys::rootfs::MemoryRootFs;
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::*;

const JOB_STATS_PATH: &str = "proc/fs/lustre/obdfilter/fs-OST0000/job_stats";

/// Returns how many of 60 samples, one second apart, read a file whose path ends in `suffix`.
fn count_reads_per_minute(node: &mut MockNode, suffix: &str) -> usize {
    let mut monitor = Monitor::default();
    let is_read = |second: &u64| {
        let mut recorder = RecordingRootFs::new(&mut node.root_fs);
        let time = SampleTime { unix_ms: 0, monotonic_ms: second * 1000 };
        monitor.sample_and_classify(&mut recorder, time, false, Default::default());
        recorder.frame.files.keys().any(|path| path.ends_with(suffix))
    };
    (0..60).filter(is_read).count()
}

#[test]
fn lnet_stats_is_read_once_per_scrape_interval() {
    assert_eq!(count_reads_per_minute(&mut MockNode::new_lustre_client(), "lnet/stats"), 4);
}

#[test]
fn health_check_on_oss_with_health_write_is_not_read() {
    for (mut node, enable_health_write, expected_count) in [
        (MockNode::new_lustre_server(), "0", 6),
        (MockNode::new_lustre_server(), "1", 0),
        (MockNode::new_lustre_client(), "1", 6),
    ] {
        node.root_fs.set_file("sys/fs/lustre/enable_health_write", enable_health_write);
        assert_eq!(count_reads_per_minute(&mut node, "health_check"), expected_count);
    }
}

#[test]
fn job_stats_when_disabled_has_no_series() {
    let root_directory = unpack_archive(&get_project_path("tests/data/live-2.17-server.tar.zst"));
    for is_enabled in [true, false] {
        write_file(root_directory.path().join("config.toml"), &format!("lustre.job_stats = {is_enabled}"));
        let arguments = ["metrics", "--root", ".", "--config", "config.toml"];
        let scrape = MetricsScrape::from_exposition(run_checked_command(
            create_command().current_dir(&root_directory).args(arguments),
        ));
        assert_eq!(scrape.sum_series("lustre_job_entries", &[]).is_some(), is_enabled);
        assert_eq!(scrape.sum_series("source_up", &["source=lustre_jobs"]).is_some(), is_enabled);
    }
}

#[test]
fn slow_job_stats_read_delays_next_read() {
    for (read_seconds, expected_seconds) in [(0.0, 5), (1.0, 50)] {
        let mut root_fs = MemoryRootFs::default();
        root_fs.set_file(JOB_STATS_PATH, "job_stats:\n");
        let mut poller = SlowPoller::default();
        let mut result = poller.run_poll(&mut root_fs, 0.0);
        poller.record_duration(&mut result, read_seconds, 0.0);
        let next_poll_seconds = (1..=60).find(|&now| poller.run_poll_if_due(&mut root_fs, now.into(), false).is_some());
        assert_eq!(
            next_poll_seconds,
            Some(expected_seconds),
            "time of the next poll after a job_stats read of {read_seconds} s"
        );
    }
}

#[test]
fn poll_duration_includes_blocked_time_of_job_stats_read() {
    let root_directory = create_temp_dir();
    let job_stats_path = root_directory.path().join(JOB_STATS_PATH);
    write_file(job_stats_path.with_file_name("stats"), "");
    write_file(root_directory.path().join("proc/diskstats"), "");
    mkfifoat(CWD, &job_stats_path, Mode::RUSR | Mode::WUSR).unwrap();
    std::thread::spawn(move || {
        // `open` on the FIFO returns only after the poll has started, so the poll lasts at least the 200 ms sleep.
        let mut fifo_writer = std::fs::OpenOptions::new().write(true).open(job_stats_path).unwrap();
        std::thread::sleep(Duration::from_millis(200));
        fifo_writer.write_all(b"job_stats:\n").unwrap();
    });

    let arguments = ["record", "out.tar.zst", "--root", ".", "--state-dir", "state"];
    let _recorder = BackgroundCommand::spawn_process(create_command().current_dir(&root_directory).args(arguments));
    let mut first_poll = None;
    wait_until("a replayed snapshot has a slow_poll result", CONDITION_TIMEOUT_SECONDS, || {
        let bytes = std::fs::read(root_directory.path().join("out.tar.zst")).unwrap_or_default();
        // `replay_recording` returns an error until the recording contains one complete sample.
        _ = replay_recording(bytes.as_slice(), |snapshot| {
            first_poll = snapshot.slow_poll;
            if first_poll.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        first_poll.is_some()
    });
    let duration_seconds = first_poll.unwrap().duration_seconds;
    assert!(duration_seconds > 0.19, "duration_seconds is {duration_seconds}, expected above 0.19 for a 0.2 s read");
}
