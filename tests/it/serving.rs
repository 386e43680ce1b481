//! Tests the daemon's HTTP responses, including while reads of kernel files are blocked.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::*;

fn start_daemon_in_root(root_directory: &Path) -> DaemonProcess {
    DaemonProcess::start_with_options("canary = []", |command| command.arg("--root").arg(root_directory))
}

/// Creates a FIFO at `path`, so that opening the path for reading blocks until a writer opens the FIFO.
fn create_blocking_file(path: &Path) {
    mkfifoat(CWD, path, Mode::RWXU).unwrap();
}

fn count_sampler_threads(daemon: &DaemonProcess) -> usize {
    let tasks = procfs::process::Process::new(daemon.get_pid() as i32).unwrap().tasks().unwrap();
    tasks.flatten().filter(|task| task.stat().is_ok_and(|stat| stat.comm == "sampler")).count()
}

#[test]
fn metrics_are_compressed_only_if_gzip_is_accepted() {
    let daemon = DaemonProcess::start_with_config("");
    let mut response = daemon.send_request("/metrics", &[("Accept-Encoding", "br, GZIP;q=0.5")]);
    assert_eq!(response.headers()["content-encoding"], "gzip");
    assert!(response.headers().contains_key("content-length"));
    let mut text = String::new();
    flate2::read::GzDecoder::new(response.body_mut().as_reader()).read_to_string(&mut text).unwrap();
    assert_eq!(MetricsScrape::from_exposition(text).sum_series("regime", &[]), Some(1.0));

    for encoding in ["identity", "gzip;q=0", "gzip; q=0.0"] {
        let response = daemon.send_request("/metrics", &[("Accept-Encoding", encoding)]);
        assert_eq!(response.status(), 200, "HTTP status for Accept-Encoding {encoding}");
        assert_eq!(response.headers().get("content-encoding"), None, "Content-Encoding for Accept-Encoding {encoding}");
        assert_eq!(response.headers()["vary"], "accept-encoding", "Vary header for Accept-Encoding {encoding}");
    }
}

#[test]
fn routes_serve_status_fields_health_and_404() {
    let daemon = DaemonProcess::start_with_config("");
    let status = daemon.fetch_status();
    for field in ["time_ms", "regime", "resource", "scope", "confidence", "evidence", "advice"] {
        assert!(status.get(field).is_some(), "the status JSON has no field {field}: {status}");
    }
    assert_eq!(daemon.fetch_text("/-/healthy"), "healthy\n");
    assert_eq!(daemon.send_request("/nothing", &[]).status(), 404);
}

#[test]
fn daemon_with_port_in_use_exits_with_2() {
    let daemon = DaemonProcess::start_with_config("");
    run_command(create_command().args(["--listen", &daemon.address]))
        .assert_fatal_error(&format!("cannot listen on {}", daemon.address));
}

#[test]
fn blocked_file_fails_only_its_source_holds_one_thread_and_is_logged_once() {
    let root_directory = create_temp_dir();
    let blocking_path = root_directory.path().join("proc/stat");
    write_file(root_directory.path().join("proc/diskstats"), &format_diskstats_line("sda", 1, 1, 0, 1));
    create_blocking_file(&blocking_path);
    let daemon = start_daemon_in_root(root_directory.path());
    daemon.wait_for_metric("regime_seconds_total", &["regime=idle"], |seconds| seconds >= 4.0);
    let scrape = daemon.scrape_metrics();
    assert_eq!(scrape.sum_series("source_state", &["source=cpu", "state=blocked"]), Some(1.0));
    assert_eq!(scrape.sum_series("source_up", &["source=cpu"]), Some(0.0));
    assert_eq!(scrape.sum_series("source_up", &["source=disk"]), Some(1.0));
    // A thread that blocks on the FIFO never exits, so a thread leak would keep the thread count above 2.
    wait_until("one sampler thread is blocked and one is running", 20, || count_sampler_threads(&daemon) == 2);
    let log = daemon.read_log();
    assert_eq!(log.matches("source cpu").count(), 1);
    assert_eq!(log.matches("regime idle").count(), 1);
    assert!(!log.contains("lustre"));

    let fifo_writer = std::fs::OpenOptions::new().write(true).open(&blocking_path).unwrap();
    std::fs::remove_file(&blocking_path).unwrap();
    write_file(&blocking_path, "cpu  1 1 1 1 1 1 1 1\n");
    drop(fifo_writer);
    daemon.wait_for_metric("source_up", &["source=cpu"], |up| up == 1.0);
}

#[test]
fn stale_snapshot_has_unknown_regime_and_no_source_values() {
    let mut node = MockNode::new_lustre_client();
    let fresh_scrape = node.advance_and_scrape(2);
    assert_eq!(fresh_scrape.sum_series("source_up", &["source=lustre_targets"]), Some(1.0));
    assert!(!fresh_scrape.find_series("lustre_rpcs_total", &[]).is_empty());

    let stale_snapshot = node.get_snapshot().to_stale(9.0);
    let scrape = MetricsScrape::from_exposition(ioregime::output::metrics::encode_snapshot(
        &stale_snapshot,
        &node.config.get_output_settings(),
    ));
    assert_eq!(scrape.sum_series("regime", &["regime=unknown"]), Some(1.0));
    assert_eq!(scrape.sum_series("source_up", &["source=lustre_targets"]), Some(0.0));
    for (series, value) in scrape.find_series("source_up", &[]) {
        assert_eq!(value, 0.0, "value of {series} in a stale snapshot");
    }
    assert_eq!(scrape.find_series("lustre_rpcs_total", &[]), []);
}

#[test]
fn device_name_with_markup_and_ansi_escape_is_escaped_in_page_terminal_and_log() {
    let root_directory = create_temp_dir();
    write_file(root_directory.path().join("proc/diskstats"), &format_diskstats_line("<b>\x1b[2J", 1, 1, 3, 1));
    let daemon = start_daemon_in_root(root_directory.path());
    daemon.wait_for_log("regime stalled ");
    daemon.wait_for_metric("regime", &["regime=stalled"], |value| value == 1.0);
    assert!(!daemon.read_log().contains('\x1b'));

    let page = daemon.fetch_text("/");
    assert_contains(&page, "&#60;b&#62;");
    assert!(!page.contains("<b>"));

    let terminal_text =
        run_checked_command(create_command().args(["status", "--listen", &daemon.address]).env("CLICOLOR_FORCE", "1"));
    assert_contains(&terminal_text, "<b>\\u{1b}[2J");
    assert!(!terminal_text.contains("\x1b[2J"));
}

#[test]
fn four_blocked_osc_stats_files_yield_blocked_source_and_unknown_regime() {
    let root_directory = unpack_archive(&get_project_path("tests/data/live-2.17-client.tar.zst"));
    write_file(root_directory.path().join("proc/diskstats"), "");
    for ost_index in 0..4 {
        let relative_path = format!("sys/kernel/debug/lustre/osc/lustre-OST000{ost_index}-osc-ffff8ab7b879e000/stats");
        let stats_path = root_directory.path().join(relative_path);
        std::fs::remove_file(&stats_path).unwrap();
        create_blocking_file(&stats_path);
    }
    let daemon = start_daemon_in_root(root_directory.path());
    daemon.wait_for_metric("regime_seconds_total", &["regime=unknown"], |seconds| seconds >= 3.0);
    let scrape = daemon.scrape_metrics();
    assert_eq!(scrape.sum_series("source_state", &["source=lustre_targets", "state=blocked"]), Some(1.0));
}

#[test]
fn alternately_slow_files_do_not_prevent_samples() {
    let root_directory = create_temp_dir();
    write_file(root_directory.path().join("proc/diskstats"), "");
    for name in ["proc/loadavg", "proc/meminfo"] {
        let path = root_directory.path().join(name);
        create_blocking_file(&path);
        std::thread::spawn(move || {
            while let Ok(_fifo_writer) = std::fs::OpenOptions::new().write(true).open(&path) {
                std::thread::sleep(Duration::from_secs(1));
            }
        });
    }
    let daemon = start_daemon_in_root(root_directory.path());
    daemon.wait_for_metric("regime_seconds_total", &["regime=idle"], |seconds| seconds >= 3.0);
}
