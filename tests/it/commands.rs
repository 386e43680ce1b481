//! Tests the commands `metrics`, `check` and `status`.

use std::io::Read;

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::*;

#[test]
fn metrics_prints_one_sample_without_canaries_or_state_files() {
    let state_directory = create_temp_dir();
    let text = run_checked_command(create_command().arg("metrics").arg("--state-dir").arg(state_directory.path()));
    let scrape = MetricsScrape::from_exposition(text);
    assert!(scrape.sum_series("cpu_seconds_total", &["mode=user"]) > Some(0.0));
    assert!(scrape.sum_series("physical_cores", &[]) >= Some(1.0));
    assert_eq!(scrape.find_series("canary_success", &[]), []);
    assert_eq!(list_file_names(state_directory.path()), [""; 0]);
}

#[test]
fn root_flag_without_kernel_directories_exits_with_2() {
    let output = run_command(create_command().args(["metrics", "--root", "/no/such"]));
    assert_eq!(output.code, 2);
    assert_eq!(output.stderr, "ioregime: --root: /no/such has neither proc/ nor sys/\n");
}

#[test]
fn check_reports_unreadable_source_and_mount_without_canary() {
    let root_directory = unpack_archive(&get_project_path("tests/data/live-2.17-client.tar.zst"));
    std::fs::remove_dir_all(root_directory.path().join("sys/kernel/debug")).unwrap();
    let output = run_command(create_command().arg("check").arg("--root").arg(root_directory.path()));
    assert_eq!(output.code, 1);
    for expected in ["FAIL  lustre_targets", "mount -t debugfs", "no canary covers this lustre mount"] {
        assert_contains(&output.stdout, expected);
    }
}

#[test]
fn status_without_daemon_samples_and_fails_on_local_stall() {
    let root_directory = create_temp_dir();
    write_file(root_directory.path().join("proc/diskstats"), &format_diskstats_line("sdb", 1, 1, 3, 1));
    let arguments = ["status", "--json", "--fail-on", "Saturated,stalled", "--root"];
    let output = run_command(create_command().args(arguments).arg(root_directory.path()));
    assert_eq!(output.code, 1);
    let status = output.parse_json();
    assert_eq!(status["regime"], "stalled");
    assert_eq!(status["resource"], "sdb");
}

#[test]
fn fail_on_ignores_stalled_ost_and_detects_concurrent_disk_stall() {
    let root_directory = unpack_archive(&get_project_path("tests/data/live-2.17-client.tar.zst"));
    let rpc_stats_path =
        root_directory.path().join("sys/kernel/debug/lustre/osc/lustre-OST0001-osc-ffff8ab7b879e000/rpc_stats");
    let rpc_stats = std::fs::read_to_string(&rpc_stats_path).unwrap();
    write_file(&rpc_stats_path, &rpc_stats.replace("read RPCs in flight:  0", "read RPCs in flight:  8"));
    let daemon =
        DaemonProcess::start_with_options("canary = []", |command| command.arg("--root").arg(root_directory.path()));
    let labels = ["kind=ost", "resource=lustre-OST0001", "regime=stalled"];
    daemon.wait_for_metric("resource_regime", &labels, |value| value == 1.0);
    let run_status = |extra_arguments: &[&str]| {
        let arguments = ["status", "--listen", &daemon.address, "--fail-on", "stalled"];
        run_command(create_command().args(arguments).args(extra_arguments))
    };
    let output = run_status(&[]);
    assert_contains(&output.stdout, "stalled on lustre-OST0001");
    assert_eq!(output.code, 0);
    assert_eq!(run_status(&["--include-shared"]).code, 1);

    write_file(root_directory.path().join("proc/diskstats"), &format_diskstats_line("sdb", 1, 1, 1, 1));
    assert_eq!(run_status(&["--watch"]).code, 1);
    assert_eq!(daemon.fetch_status()["resource"], "lustre-OST0001");
}

#[test]
fn status_ignores_http_proxy_and_has_colour_only_if_forced() {
    let daemon = DaemonProcess::start_with_config("");
    // `proxy` is a mock HTTP proxy that accepts connections and sends no response.
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.set_nonblocking(true).unwrap();
    let mut command = create_command();
    command.args(["status", "--listen", &daemon.address]);
    command.env("http_proxy", format!("http://{}", proxy.local_addr().unwrap()));
    let output = run_command(&mut command);
    assert_eq!(proxy.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    assert_eq!(output.stderr, "");
    assert_contains(&output.stdout, "evidence");
    assert!(!output.stdout.contains('\x1b'));
    assert!(run_checked_command(command.env("CLICOLOR_FORCE", "1")).contains('\x1b'));
    assert!(!run_checked_command(command.env("NO_COLOR", "1")).contains('\x1b'));
}

#[test]
fn fail_on_with_invalid_regime_exits_with_2() {
    run_command(create_command().args(["status", "--fail-on", "stall"])).assert_fatal_error("invalid value 'stall'");
}

#[test]
fn status_with_invalid_config_and_empty_variable_queries_daemon() {
    let daemon = DaemonProcess::start_with_config("");
    let config_path = daemon.get_path("invalid.toml");
    write_file(&config_path, "lisen = 1");
    let mut command = create_command();
    command.args(["status", "--listen", &daemon.address]).env("IOREGIME_CONFIG", config_path).env("IOREGIME_ROOT", "");
    let output = run_command(&mut command);
    assert_eq!(output.code, 0);
    assert_contains(&output.stderr, "did you mean");
    assert!(
        !output.stderr.contains("sampling this node"),
        "expected a daemon query, but stderr reports local sampling: {}",
        output.stderr
    );
    assert_contains(&output.stdout, "evidence");
}

#[test]
fn broken_pipe_exits_with_0_only_on_standard_output() {
    let (_, closed_pipe) = std::io::pipe().unwrap();
    assert_eq!(run_command(create_command().arg("metrics").stdout(closed_pipe)).code, 0);

    // The reader of the recording closes the FIFO after the first byte.
    let directory = create_temp_dir();
    let fifo_path = directory.path().join("fifo");
    mkfifoat(CWD, &fifo_path, Mode::RWXU).unwrap();
    let recorder =
        BackgroundCommand::spawn_process(create_command().arg("record").arg(&fifo_path).args(["--seconds", "20"]));
    std::fs::File::open(&fifo_path).unwrap().read_exact(&mut [0]).unwrap();
    recorder.wait_for_output(30).assert_fatal_error("Broken pipe");
}
