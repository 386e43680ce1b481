//! Injects all faults together for `HOLD_SECONDS`, and checks that the daemon's resource usage does not grow.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::fs::{CWD, Mode, OFlags, mkfifoat};
use rustix::process::Signal;

use super::churn::{FileContents, create_permanent_files, create_transient_files};
use super::overload::run_under_overload;
use super::process_control::{
    KillScope, assert_probe_files_are_bounded, format_fast_canary_config, kill_daemon, kill_workers, list_host_files,
    set_descriptor_limit, wait_for_probes,
};
use crate::support::*;

/// The duration of one round, in seconds. Each round injects every fault at least once, and ends fault-free.
const ROUND_SECONDS: u64 = 100;
/// The duration of the fault injection phase of each round, in seconds.
const FAULT_SECONDS: u64 = 70;
/// The lifetime of one generation of transient resources, in seconds.
const GENERATION_SECONDS: u64 = 3;
/// The minimum number of rounds required to detect growth in `ResourceUsage`.
const MIN_ROUND_COUNT: usize = 4;
const VALID_PROC_STAT: &str = "cpu  1 1 1 1 1 1 1 1\n";

/// The resource usage of the daemon and its workers at the end of a round.
#[derive(Clone, Copy, Debug)]
struct ResourceUsage {
    anonymous_kib: u64,
    descriptor_count: usize,
    thread_count: usize,
    log_line_count: usize,
}

fn write_files(root: &Path, files: FileContents) {
    for (path, text) in files {
        write_file(root.join(path), &text);
    }
}

/// Removes the directories under `root` that belong only to `generation`. The permanent files remain.
fn remove_generation(root: &Path, generation: u64) {
    let permanent_files = create_permanent_files();
    for path in create_transient_files(generation, 1).keys().filter(|path| !permanent_files.contains_key(*path)) {
        fs::remove_dir_all(root.join(path).parent().unwrap()).unwrap();
    }
}

/// Replaces the file `path` with the variant for `second`. The variant changes every 2 s, in this order: FIFO,
/// symlink to `/dev/zero`, empty, truncated, unparsable, missing and `VALID_PROC_STAT`.
fn corrupt_proc_stat(path: &Path, second: u64) {
    // Opening and closing the write end unblocks a reader that is blocked on the FIFO.
    let writer = rustix::fs::open(path, OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty());
    fs::remove_file(path).ok();
    drop(writer);
    match second / 2 % 7 {
        0 => mkfifoat(CWD, path, Mode::RWXU).unwrap(),
        1 => std::os::unix::fs::symlink("/dev/zero", path).unwrap(),
        2 => write_file(path, ""),
        3 => write_file(path, &VALID_PROC_STAT[..9]),
        4 => write_file(path, "\0garbage\n"),
        5 => {}
        _ => write_file(path, VALID_PROC_STAT),
    }
}

/// Sends the signal or sets the `RLIMIT_NOFILE` that is scheduled for `second` of the round. Otherwise scrapes
/// `daemon`, except from SIGSTOP or the lowered limit until 3 s after that fault ends.
fn inject_process_fault(daemon: &DaemonProcess, second: u64) {
    match second {
        10 | 50 => assert!(
            !kill_workers(daemon).is_empty(),
            "expected at least 1 worker process to kill at {second} s, found 0"
        ),
        20 => set_descriptor_limit(daemon, Some(3)),
        24 => set_descriptor_limit(daemon, None),
        30 => daemon.send_signal(Signal::STOP),
        37 => daemon.send_signal(Signal::CONT),
        60 => daemon.send_signal(Signal::HUP),
        ..20 | 27..30 | 40.. => drop(daemon.scrape_metrics()),
        _ => {}
    }
}

/// Returns the minimum of five calls of `read_count`, to exclude transient increases during a sample or probe.
fn measure_min_count(read_count: impl Fn() -> usize) -> usize {
    let mut min_count = usize::MAX;
    for _ in 0..5 {
        sleep(Duration::from_millis(70));
        min_count = min_count.min(read_count());
    }
    min_count
}

fn measure_resource_usage(daemon: &DaemonProcess) -> ResourceUsage {
    ResourceUsage {
        anonymous_kib: daemon.read_total_status_kib("RssAnon"),
        descriptor_count: measure_min_count(|| daemon.count_descriptors()),
        thread_count: measure_min_count(|| daemon.count_threads()),
        log_line_count: daemon.read_log().lines().count(),
    }
}

/// Asserts that every source and the canary have recovered, and that no stale series or orphaned probe file exists.
fn assert_daemon_recovered(daemon: &DaemonProcess, canary_directory: &Path) {
    let scrape = daemon.scrape_metrics();
    for source in ["cpu", "disk", "net", "lustre_server"] {
        assert_eq!(
            scrape.get_value("source_up", &[&format!("source={source}")]),
            1.0,
            "expected source_up 1 for {source} after recovery"
        );
    }
    assert_eq!(scrape.get_value("canary_success", &[]), 1.0);
    for name in ["lustre_rpcs_total", "network_bytes_total"] {
        let series = scrape.find_series(name, &[]);
        assert!(series.is_empty(), "expected no {name} series after the resources were removed, found {series:?}");
    }
    assert_eq!(
        measure_min_count(|| list_host_files(canary_directory).len()),
        1,
        "expected 1 probe file in {canary_directory:?}"
    );
}

/// Asserts that `rounds` show no growth in descriptors, threads or memory, and at most 10 log lines per minute.
fn assert_usage_is_stable(rounds: &[ResourceUsage]) {
    assert!(
        rounds.len() >= MIN_ROUND_COUNT,
        "completed {} rounds, expected at least {MIN_ROUND_COUNT}; increase HOLD_SECONDS",
        rounds.len()
    );
    // A killed state worker is respawned only at the next save, so the process count varies by 1 between rounds.
    let (first_half, second_half) = rounds.split_at(rounds.len() / 2);
    let find_max_descriptors = |rounds: &[ResourceUsage]| rounds.iter().map(|usage| usage.descriptor_count).max();
    let find_max_threads = |rounds: &[ResourceUsage]| rounds.iter().map(|usage| usage.thread_count).max();
    assert!(
        find_max_descriptors(second_half) <= find_max_descriptors(first_half),
        "expected the maximum descriptor_count not to increase in the second half of the rounds, got {rounds:?}"
    );
    assert!(
        find_max_threads(second_half) <= find_max_threads(first_half),
        "expected the maximum thread_count not to increase in the second half of the rounds, got {rounds:?}"
    );

    // The live page's history buffer fills during the first 15 minutes, so only `second_half` is compared.
    let (third_quarter, fourth_quarter) = second_half.split_at(second_half.len() / 2);
    let find_min_kib = |rounds: &[ResourceUsage]| rounds.iter().map(|usage| usage.anonymous_kib).min().unwrap();
    assert!(
        find_min_kib(fourth_quarter) <= find_min_kib(third_quarter) + 400,
        "expected the minimum anonymous_kib to increase by at most 400 in the last quarter, got {rounds:?}"
    );

    let new_line_count = second_half.last().unwrap().log_line_count - second_half[0].log_line_count;
    let minutes = (second_half.len() - 1) * ROUND_SECONDS as usize / 60;
    assert!(
        new_line_count <= 10 * minutes,
        "the log grew by {new_line_count} lines in {minutes} minutes, expected at most 10 lines per minute"
    );
}

fn choose_kill_scope(rng: &mut fastrand::Rng) -> KillScope {
    if rng.bool() { KillScope::DaemonOnly } else { KillScope::DaemonAndWorkers }
}

#[test]
#[ignore = "runs for 30 minutes"]
fn daemon_under_repeated_faults_has_stable_resource_usage() {
    let root_directory = create_temp_dir();
    let root = root_directory.path();
    let canary_directory = create_temp_dir();
    let mut rng = fastrand::Rng::with_seed(1);
    write_files(root, create_permanent_files());
    // The parent of `state_dir` is a regular file, so every write of `baselines.json` fails.
    let canary_config = format_fast_canary_config(canary_directory.path()).replace("100ms", "1s");
    let config = format!("state_dir = '{{}}/log/state'\n{canary_config}");
    let start_daemon = |log_destination| {
        DaemonProcess::spawn_process(&config, log_destination, |command| command.arg("--root").arg(root))
    };
    let daemon = start_daemon(LogDestination::File).wait_until_ready();
    let start = Instant::now();
    let mut rounds = Vec::new();
    let mut generation = 0;
    while start.elapsed() < get_soak_duration(1800) {
        // The second daemon uses the same canary directory, cannot write its log and is killed repeatedly.
        let mut second_daemon = start_daemon(LogDestination::Closed);
        let scrape_counts = run_under_overload(&daemon.address, Duration::from_secs(1), || {
            for second in 0..FAULT_SECONDS {
                if second % GENERATION_SECONDS == 0 && second > 0 {
                    remove_generation(root, generation);
                    generation += 1;
                }
                write_files(root, create_transient_files(generation, second % GENERATION_SECONDS + 1));
                corrupt_proc_stat(&root.join("proc/stat"), second);
                inject_process_fault(&daemon, second);
                let kill_delay = Duration::from_millis(rng.u64(..1000));
                sleep(kill_delay);
                second_daemon.assert_running();
                if rng.u8(..4) == 0 {
                    let log_destination = if rng.bool() { LogDestination::Closed } else { LogDestination::BrokenPipe };
                    let starting_daemon = start_daemon(log_destination);
                    sleep(Duration::from_millis(rng.u64(..50)));
                    kill_daemon(starting_daemon, choose_kill_scope(&mut rng));
                    let replaced_daemon = std::mem::replace(&mut second_daemon, start_daemon(log_destination));
                    kill_daemon(replaced_daemon, choose_kill_scope(&mut rng));
                }
                // Each of the two daemons can own the probe files of one running worker and of one killed worker.
                assert_probe_files_are_bounded(canary_directory.path(), 4);
                sleep(Duration::from_secs(1) - kill_delay);
            }
        });
        remove_generation(root, generation);
        generation += 1;
        write_files(root, create_permanent_files());
        // A daemon that probes and then shuts down gracefully deletes the probe files orphaned by SIGKILL.
        let mut second_daemon = second_daemon.wait_until_ready();
        wait_for_probes(&second_daemon, 2);
        second_daemon.terminate_process();

        sleep(Duration::from_secs(ROUND_SECONDS - FAULT_SECONDS));
        assert_daemon_recovered(&daemon, canary_directory.path());
        let usage = measure_resource_usage(&daemon);
        println!("{usage:?}, {scrape_counts:?}");
        rounds.push(usage);
    }
    assert_usage_is_stable(&rounds);
}
