//! Kills and suspends the daemon and its workers, exhausts its descriptors and closes its standard error.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use super::process_control::{
    KillScope, assert_probe_files_are_bounded, format_fast_canary_config, kill_daemon, kill_workers, list_host_files,
    set_descriptor_limit, wait_for_probes,
};
use crate::support::*;

/// Returns a configuration that uses `directory` as `state_dir` and for `format_fast_canary_config`.
fn format_state_and_canary_config(directory: &Path) -> String {
    format!("state_dir = {directory:?}\n{}", format_fast_canary_config(directory))
}

#[track_caller]
fn assert_no_probe_failed(daemon: &DaemonProcess) {
    assert_eq!(daemon.scrape_metrics().sum_series("canary_failures_total", &[]), Some(0.0));
}

/// Waits until `directory` contains a file whose name has the process ID of one of the workers of `daemon`.
#[track_caller]
fn wait_for_probe_file(daemon: &DaemonProcess, directory: &Path) {
    wait_until(&format!("a worker creates a probe file in {directory:?}"), CONDITION_TIMEOUT_SECONDS, || {
        let file_names = list_host_files(directory).concat();
        daemon.list_worker_pids().iter().any(|pid| file_names.contains(&format!("-{pid}-")))
    });
}

#[test]
fn daemon_without_free_descriptors_reports_error_and_recovers() {
    let root_directory = unpack_archive(&get_project_path("tests/data/live-2.17-client.tar.zst"));
    write_file(root_directory.path().join("proc/diskstats"), "");
    let daemon = DaemonProcess::start_with_options("", |command| command.arg("--root").arg(root_directory.path()));
    daemon.wait_for_value("canary_success", &[], 1.0);
    let initial_rpc_count = daemon.scrape_metrics().sum_series("lustre_rpcs_total", &[]).unwrap();
    // `agent` reuses its connection, as Prometheus does, so later scrapes allocate no file descriptor.
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let scrape_on_open_connection = || {
        let mut response = agent.get(format!("http://{}/metrics", daemon.address)).call().unwrap();
        MetricsScrape::from_exposition(response.body_mut().read_to_string().unwrap())
    };
    scrape_on_open_connection();
    let descriptor_names = list_file_names(format!("/proc/{}/fd", daemon.get_pid()).as_ref());
    let max_descriptor = descriptor_names.iter().map(|name| name.parse::<u64>().unwrap()).max().unwrap();

    set_descriptor_limit(&daemon, Some(3));
    daemon.wait_for_log("Increase the daemon's open file limit");
    wait_until("the regime is unknown and source_up of lustre_targets is 0", CONDITION_TIMEOUT_SECONDS, || {
        let scrape = scrape_on_open_connection();
        scrape.get_value("regime", &["regime=unknown"]) == 1.0
            && scrape.get_value("source_up", &["source=lustre_targets"]) == 0.0
    });
    daemon.wait_for_log("regime unknown");

    // Idle connections exhaust the remaining file descriptors; the daemon must still respond to a new request.
    set_descriptor_limit(&daemon, Some(max_descriptor + 2));
    let idle_connections: Vec<_> = (0..6).map(|_| std::net::TcpStream::connect(&daemon.address).unwrap()).collect();
    assert_eq!(daemon.fetch_text("/-/healthy"), "healthy\n");
    drop(idle_connections);
    set_descriptor_limit(&daemon, None);
    daemon.wait_for_value("regime", &["regime=idle"], 1.0);
    assert_eq!(daemon.scrape_metrics().sum_series("lustre_rpcs_total", &[]), Some(initial_rpc_count));
}

#[test]
fn worker_after_sigkill_is_replaced_and_its_files_are_deleted() {
    let directory = create_temp_dir();
    let mut daemon = DaemonProcess::start_with_config(&format_fast_canary_config(directory.path()));
    for _ in 0..3 {
        wait_for_probes(&daemon, 3);
        let killed_pids = kill_workers(&daemon);
        assert!(!killed_pids.is_empty(), "expected at least 1 worker PID in killed_pids, found 0");
        wait_until(
            &format!("the daemon spawns a worker to replace {killed_pids:?}"),
            CONDITION_TIMEOUT_SECONDS,
            || daemon.list_worker_pids().iter().any(|pid| !killed_pids.contains(pid)),
        );
    }
    wait_for_probes(&daemon, 3);
    daemon.wait_for_value("canary_success", &[], 1.0);
    assert_probe_files_are_bounded(directory.path(), 1);
    daemon.terminate_process();
    assert_eq!(list_host_files(directory.path()), [""; 0]);
}

#[test]
fn daemon_after_sigkill_deletes_orphaned_probe_files() {
    let directory = create_temp_dir();
    let config = format_fast_canary_config(directory.path());
    let first_daemon = DaemonProcess::start_with_config(&config);
    first_daemon.wait_for_value("canary_success", &[], 1.0);
    // A worker keeps its data file between probes, so SIGKILL after the first probe always orphans that file.
    kill_daemon(first_daemon, KillScope::DaemonAndWorkers);
    let orphaned_names = list_host_files(directory.path());
    assert!(
        !orphaned_names.is_empty(),
        "expected at least 1 orphaned probe file in {directory:?} after SIGKILL, found 0"
    );

    let second_daemon = DaemonProcess::start_with_config(&config);
    second_daemon.wait_for_value("canary_success", &[], 1.0);
    let file_names = list_host_files(directory.path());
    assert!(
        orphaned_names.iter().all(|name| !file_names.contains(name)),
        "expected none of the orphaned files {orphaned_names:?} in the canary directory, found {file_names:?}"
    );
}

/// The random delays vary only the timing of SIGKILL. The assertions are independent of that timing.
#[test]
fn daemon_after_randomly_timed_sigkill_leaks_no_files() {
    let directory = create_temp_dir();
    let config = format_state_and_canary_config(directory.path());
    let mut rng = fastrand::Rng::with_seed(1);
    for iteration in 0..get_soak_duration(18).as_secs() {
        let mut daemon = DaemonProcess::spawn_process(&config, LogDestination::File, |command| command);
        let is_killed_during_startup = iteration % 3 == 0;
        let is_killed_during_shutdown = iteration % 3 == 1;
        if is_killed_during_startup {
            sleep(Duration::from_micros(rng.u64(..50_000)));
        } else {
            daemon = daemon.wait_until_ready();
            wait_for_probe_file(&daemon, directory.path());
            sleep(Duration::from_millis(rng.u64(..400)));
        }
        // The daemon writes `baselines.json` on SIGTERM, so the subsequent SIGKILL can interrupt that write.
        if is_killed_during_shutdown {
            daemon.send_signal(Signal::TERM);
            sleep(Duration::from_micros(rng.u64(..3000)));
        }
        kill_daemon(daemon, if iteration % 2 == 0 { KillScope::DaemonOnly } else { KillScope::DaemonAndWorkers });
        assert_probe_files_are_bounded(directory.path(), 1);
    }
    let mut daemon = DaemonProcess::start_with_config(&config);
    wait_for_probes(&daemon, 2);
    daemon.terminate_process();
    assert_eq!(list_host_files(directory.path()), ["baselines.json"]);
}

#[test]
fn daemon_with_unwritable_stderr_keeps_running() {
    for log_destination in [LogDestination::BrokenPipe, LogDestination::Closed] {
        let mut daemon = DaemonProcess::spawn_process("", log_destination, |command| command).wait_until_ready();
        // Each configuration reload writes a log line to standard error.
        for floor_mib in 1..=2 {
            write_file(daemon.get_path("config.toml"), &format!("floor_per_core = '{floor_mib}MiB'"));
            daemon.wait_for_value("floor_per_core_bytes_per_second", &[], f64::from(floor_mib << 20));
        }
        daemon.wait_for_value("regime", &["regime=unknown"], 0.0);
        daemon.wait_for_value("canary_success", &[], 1.0);
        daemon.terminate_process();
    }
}

#[test]
fn daemon_after_sigstop_logs_gap_and_reports_no_stall() {
    let canary_directory = create_temp_dir();
    let root_directory = create_temp_dir();
    write_file(root_directory.path().join("proc/diskstats"), &format_diskstats_line("sda", 1, 1, 0, 1));
    let config = format_fast_canary_config(canary_directory.path());
    let daemon = DaemonProcess::start_with_options(&config, |command| command.arg("--root").arg(root_directory.path()));
    wait_for_probes(&daemon, 3);
    // The suspension exceeds the probe timeout of 5 s and the histogram's 10 s bucket.
    let suspension = get_soak_duration(11).clamp(Duration::from_secs(11), Duration::from_secs(60));
    let worker_pids = daemon.list_worker_pids();
    // The workers are suspended first, so that a probe is in flight when the daemon is suspended.
    for &pid in &worker_pids {
        send_signal(pid, Signal::STOP);
    }
    sleep(Duration::from_millis(200));
    daemon.send_signal(Signal::STOP);
    sleep(suspension);
    daemon.send_signal(Signal::CONT);
    for &pid in &worker_pids {
        sleep(Duration::from_millis(50));
        send_signal(pid, Signal::CONT);
    }
    wait_for_probes(&daemon, 10);

    daemon.wait_for_log("the interval between two consecutive samples was");
    let scrape = daemon.scrape_metrics();
    assert_eq!(scrape.get_value("regime_seconds_total", &["regime=stalled"]), 0.0);
    assert_no_probe_failed(&daemon);
    let count_operations = |bucket| scrape.sum_series("canary_duration_seconds_bucket", &[bucket]).unwrap();
    assert_eq!(
        count_operations("le=10"),
        count_operations("le=+Inf"),
        "expected equal le=10 and le=+Inf counts of canary_duration_seconds_bucket after SIGSTOP"
    );
}

#[test]
fn two_daemons_in_one_canary_directory_do_not_interfere() {
    let directory = create_temp_dir();
    let config = format_state_and_canary_config(directory.path());
    let mut first_daemon = DaemonProcess::start_with_config(&config);
    let mut second_daemon = DaemonProcess::start_with_config(&config);
    wait_for_probes(&second_daemon, 20);
    wait_for_probes(&first_daemon, 2);
    assert_no_probe_failed(&first_daemon);
    first_daemon.terminate_process();
    wait_for_probes(&second_daemon, 10);
    assert_no_probe_failed(&second_daemon);
    second_daemon.terminate_process();
    assert_eq!(list_host_files(directory.path()), ["baselines.json"]);
}
