//! Tests canaries with worker processes on the local disk. Tests that need a mount or blocked I/O are in `system`, and
//! the scheduler's timing has unit tests on a paused clock.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use ioregime::sys::hostname::get_hostname;
use rustix::process::Signal;

use crate::support::*;

/// The TOML of a canary with a 200 ms `write_interval`. `DaemonProcess` replaces `{}` with its temporary directory.
const FAST_CANARY_CONFIG: &str =
    "[[canary]]\nname = 'a'\npath = '{}/probes'\ninterval = '200ms'\nwrite_interval = '200ms'\n";

/// Runs `ioregime check` with one canary, whose table consists of a name and `canary_keys`.
fn run_check(canary_keys: &str) -> CommandOutput {
    let directory = create_temp_dir();
    let config_path = directory.path().join("config.toml");
    write_file(&config_path, &format!("[[canary]]\nname = 'a'\n{canary_keys}"));
    run_command(create_command().arg("check").arg("--config").arg(config_path))
}

/// Returns this node's subdirectory of the canary in `FAST_CANARY_CONFIG`.
fn get_node_directory(daemon: &DaemonProcess) -> PathBuf {
    daemon.get_path("probes").join(get_hostname())
}

#[test]
fn canary_measures_each_operation_and_deletes_only_own_files() {
    // The `--root` directory lists no disks, because saturation of the host's disks would postpone the stream probe.
    let root_directory = create_temp_dir();
    write_file(root_directory.path().join("proc/diskstats"), "");
    let config = format!("{FAST_CANARY_CONFIG}stream_interval = '1s'\nstream_size = '64k'\n");
    let mut daemon =
        DaemonProcess::start_with_options(&config, |command| command.arg("--root").arg(root_directory.path()));
    let node_directory = get_node_directory(&daemon);
    write_file(node_directory.join("unrelated-file"), "");
    daemon.wait_for_metric("canary_duration_seconds_count", &["op=metadata"], |count| count >= 3.0);
    let scrape = daemon.scrape_metrics();
    for op_label in ["op=read", "op=write", "op=metadata"] {
        assert!(
            scrape.sum_series("canary_duration_seconds_sum", &["canary=a", op_label]) > Some(0.0),
            "expected canary_duration_seconds_sum > 0 for {op_label}: {}",
            scrape.text
        );
    }
    assert_eq!(scrape.sum_series("canary_failures_total", &[]), Some(0.0));
    for op_label in ["op=read", "op=write"] {
        daemon.wait_for_metric("canary_stream_bytes_per_second", &[op_label], |rate| rate > 0.0);
    }
    daemon.terminate_process();
    wait_until("node_directory contains only unrelated-file", 10, || {
        list_file_names(&node_directory) == ["unrelated-file"]
    });
}

#[test]
fn default_canary_probes_state_directory_and_persists_baseline_across_restart() {
    let mut daemon = DaemonProcess::start_with_config("");
    daemon.wait_for_metric("canary_success", &["canary=state"], |success| success == 1.0);
    daemon.terminate_process();
    let baselines_path = daemon.get_path("ioregime").join(get_hostname()).join("baselines.json");
    let read_baselines = || fs::read_to_string(&baselines_path).unwrap();
    assert_contains(&read_baselines(), "\"state ");

    let restart_and_read_log = || {
        let mut restarted = DaemonProcess::start_with_options("canary = []", |command| {
            command.env("XDG_STATE_HOME", daemon.directory.path())
        });
        restarted.wait_for_metric("regime_seconds_total", &[], |seconds| seconds >= 2.0);
        restarted.terminate_process();
        restarted.read_log()
    };
    restart_and_read_log();
    let baselines = read_baselines();
    assert_contains(&baselines, "\"state ");

    write_file(&baselines_path, &baselines[..baselines.len() / 2]);
    assert_contains(&restart_and_read_log(), "baselines.json is corrupt");
    assert_contains(&read_baselines(), "{\"format\":2,");
}

#[test]
fn corrupted_probe_file_is_reported_and_canary_recovers() {
    let daemon = DaemonProcess::start_with_config(&FAST_CANARY_CONFIG.replace("200ms", "1s"));
    let node_directory = get_node_directory(&daemon);
    wait_until("canary_failures_total with reason=wrong_data exceeds 0", 30, || {
        for name in list_file_names(&node_directory) {
            // The worker may have deleted the probe file since the directory was listed.
            if let Ok(mut file) = File::options().write(true).open(node_directory.join(name)) {
                file.write_all(b"corrupt!").unwrap();
            }
        }
        daemon.scrape_metrics().sum_series("canary_failures_total", &["reason=wrong_data"]) > Some(0.0)
    });
    daemon.wait_for_metric("canary_success", &["canary=a"], |success| success == 1.0);
}

#[test]
fn canary_writes_nothing_under_absent_mount_or_through_symlink() {
    let directory = create_temp_dir();
    let get_path = |name: &str| directory.path().join(name);
    for name in ["mountpoint", "with-link", "link-target"] {
        fs::create_dir(get_path(name)).unwrap();
    }
    write_file(get_path("nonempty/file"), "");
    symlink(get_path("link-target"), get_path("with-link").join(get_hostname())).unwrap();
    for (relative_path, extra_keys, expected_reason) in [
        ("mountpoint/.ioregime", "", "not_mounted"),
        ("mountpoint/deep/.ioregime", "", "not_mounted"),
        ("mountpoint", "fstype = 'lustre'", "not_mounted"),
        ("nonempty/.ioregime", "", "not_mounted"),
        ("typo/.ioregime", "", "not_mounted"),
        ("with-link", "", "permission"),
    ] {
        let output = run_check(&format!("path = {:?}\n{extra_keys}", get_path(relative_path)));
        assert_eq!(output.code, 1);
        assert_contains(&output.stdout, &format!("{expected_reason}: "));
    }
    assert_eq!(list_file_names(directory.path()), ["link-target", "mountpoint", "nonempty", "with-link"]);
    assert_eq!(list_file_names(&get_path("mountpoint")), [""; 0]);
    assert_eq!(list_file_names(&get_path("link-target")), [""; 0]);
    assert_eq!(list_file_names(&get_path("nonempty")), ["file"]);
}

#[test]
fn failing_command_reports_cause_without_arguments() {
    for (command, expected_cause) in [
        ("'sh', '-c', 'echo secret; exit 3'", "exit: sh terminated with exit status: 3"),
        ("'/no/such', 'secret'", "missing: cannot start /no/such"),
    ] {
        let output = run_check(&format!("command = [{command}]"));
        assert_eq!(output.code, 1);
        assert_contains(&output.stdout, expected_cause);
        assert!(!output.stdout.contains("secret") && !output.stderr.contains("secret"));
    }
}

#[test]
fn command_after_timeout_is_killed_with_children_and_reported_as_stall() {
    let daemon = DaemonProcess::start_with_config(
        "[[canary]]\nname = 'a'\ncommand = ['sh', '-c', 'sleep 60 & echo $! >> {}/pids; wait']\n\
         timeout = '500ms'\ninterval = '1s'",
    );
    daemon.wait_for_metric("canary_failures_total", &["reason=timeout"], |count| count >= 2.0);
    let status = daemon.fetch_status();
    assert_eq!(status["regime"], "stalled");
    assert_eq!(status["resource"], "a");
    assert_eq!(status["scope"], "shared");
    let child_pids = fs::read_to_string(daemon.get_path("pids")).unwrap();
    let first_pid = child_pids.lines().next().unwrap();
    let is_sleeping = fs::read_to_string(format!("/proc/{first_pid}/stat")).is_ok_and(|stat| stat.contains(") S "));
    assert!(!is_sleeping, "child process {first_pid} is in state S, expected termination after the command timeout");
}

#[test]
fn blocked_probe_is_reported_once_and_does_not_block_other_canaries() {
    let config = format!("state_dir = '{{}}/probes'\nincidents.enabled = false\n{FAST_CANARY_CONFIG}timeout = '2s'\n");
    let mut daemon = DaemonProcess::start_with_config(&config);
    daemon.wait_for_metric("canary_success", &["canary=a"], |success| success == 1.0);
    let worker_pids = daemon.list_worker_pids();
    let [worker_pid] = worker_pids[..] else {
        panic!("expected 1 worker PID for 1 canary directory, got {worker_pids:?}")
    };
    send_signal(worker_pid, Signal::STOP);
    daemon.wait_for_metric("canary_stalled_seconds", &["canary=a"], |seconds| seconds > 3.0);
    let scrape = daemon.scrape_metrics();
    assert_eq!(scrape.sum_series("canary_success", &["canary=a"]), Some(0.0));
    assert_eq!(scrape.sum_series("canary_failure", &["reason=timeout"]), Some(1.0));

    // A reload that renames the canary must not start a second worker for the blocked directory.
    let config = config.replace("'a'", "'b'").replace("{}", daemon.directory.path().to_str().unwrap());
    write_file(daemon.get_path("config.toml"), &format!("{config}[[canary]]\nname = 'other'\ncommand = ['true']"));
    daemon.wait_for_metric("canary_success", &["canary=other"], |success| success == 1.0);
    daemon.wait_for_metric("canary_success", &["canary=b"], |success| success == 0.0);
    assert_eq!(daemon.list_worker_pids().len(), 2);

    send_signal(worker_pid, Signal::CONT);
    daemon.wait_for_metric("canary_success", &["canary=b"], |success| success == 1.0);
    send_signal(worker_pid, Signal::KILL);
    let read_labels = ["canary=b", "op=read"];
    let read_count = daemon.scrape_metrics().sum_series("canary_duration_seconds_count", &read_labels).unwrap();
    daemon.wait_for_metric("canary_duration_seconds_count", &read_labels, |count| count > read_count + 10.0);
    daemon.terminate_process();
    wait_until("the node directory contains only baselines.json", 10, || {
        list_file_names(&get_node_directory(&daemon)) == ["baselines.json"]
    });
}

#[test]
fn idle_worker_holds_no_socket_file_or_capability() {
    let daemon = DaemonProcess::start_with_config("");
    daemon.wait_for_metric("canary_success", &["canary=state"], |success| success == 1.0);
    let proc_directory = PathBuf::from(format!("/proc/{}", daemon.list_worker_pids()[0]));
    assert_contains(&fs::read_to_string(proc_directory.join("status")).unwrap(), "CapPrm:\t0000000000000000");
    wait_until("the worker has only descriptors 0, 1 and 2 open", 10, || {
        list_file_names(&proc_directory.join("fd")) == ["0", "1", "2"]
    });
}

#[test]
fn check_on_new_canary_path_removes_node_directory() {
    let directory = create_temp_dir();
    write_file(directory.path().join("file"), "");
    assert_contains(&run_check(&format!("path = {:?}", directory.path())).stdout, "metadata");
    wait_until("the canary's node subdirectory is deleted", 10, || list_file_names(directory.path()) == ["file"]);
}

#[test]
fn baselines_unreadable_at_startup_are_not_overwritten() {
    let state_directory = create_temp_dir();
    let node_directory = state_directory.path().join(get_hostname());
    let moved_directory = state_directory.path().join("moved");
    let baselines = r#"{"format":1,"resources":{},"canaries":{"existing":[4000000000000,[null,null,null,null]]}}"#;
    write_file(moved_directory.join("baselines.json"), baselines);
    write_file(&node_directory, "a file instead of the directory");
    let mut daemon =
        DaemonProcess::start_with_config(&format!("canary = []\nstate_dir = {:?}", state_directory.path()));
    daemon.wait_for_metric("regime_seconds_total", &[], |seconds| seconds >= 2.0);
    fs::remove_file(&node_directory).unwrap();
    fs::rename(&moved_directory, &node_directory).unwrap();
    daemon.terminate_process();
    assert_contains(&fs::read_to_string(node_directory.join("baselines.json")).unwrap(), "existing");
}

#[test]
fn baselines_of_newer_format_are_kept_and_reported() {
    let state_directory = create_temp_dir();
    let baselines_path = state_directory.path().join(get_hostname()).join("baselines.json");
    let baselines = r#"{"format":3,"points":[]}"#;
    write_file(&baselines_path, baselines);
    let mut daemon =
        DaemonProcess::start_with_config(&format!("canary = []\nstate_dir = {:?}", state_directory.path()));
    daemon.wait_for_metric("regime_seconds_total", &[], |seconds| seconds >= 2.0);
    daemon.terminate_process();
    assert_eq!(fs::read_to_string(&baselines_path).unwrap(), baselines);
    assert_contains(&daemon.read_log(), "baselines.json has format 3");
}

#[test]
fn canary_on_non_local_storage_has_more_reads_than_writes() {
    let root_directory = create_temp_dir();
    let diskstats_line = format_diskstats_line("rbd0", 1, 1, 0, 1).replacen("8 0", "4000 0", 1);
    write_file(root_directory.path().join("proc/diskstats"), &diskstats_line);
    let config = "[[canary]]\nname = 'a'\npath = '{}'\ninterval = '100ms'";
    let daemon = DaemonProcess::start_with_options(config, |command| command.arg("--root").arg(root_directory.path()));
    let get_count =
        |scrape: &MetricsScrape, op_label| scrape.sum_series("canary_duration_seconds_count", &[op_label]).unwrap();
    daemon.wait_for_metric("canary_probes_total", &[], |count| count >= 25.0);
    let first_scrape = daemon.scrape_metrics();
    let first_write_count = get_count(&first_scrape, "op=write");
    daemon.wait_for_metric("canary_duration_seconds_count", &["op=write"], |count| count >= first_write_count + 2.0);
    let last_scrape = daemon.scrape_metrics();

    let get_increase = |op_label| get_count(&last_scrape, op_label) - get_count(&first_scrape, op_label);
    assert!(
        get_increase("op=read") > get_increase("op=write"),
        "expected more read probes than write probes: {}",
        last_scrape.text
    );
    assert_eq!(get_increase("op=metadata"), get_increase("op=read"));
    assert_eq!(last_scrape.sum_series("canary_local", &[]), Some(0.0));
    assert!(daemon.fetch_status()["canaries"][0]["seconds"]["write"].is_f64());
}

#[test]
fn read_only_canary_reads_existing_file_and_creates_nothing() {
    let directory = create_temp_dir();
    write_file(directory.path().join("README"), "short");
    write_file(directory.path().join("empty"), "");
    let check_file = |name: &str| run_check(&format!("path = {:?}\nread_only = true", directory.path().join(name)));
    let get_access_time = || directory.path().join("README").metadata().unwrap().accessed().unwrap();
    let access_time = get_access_time();
    let output = check_file("README");
    assert_eq!(get_access_time(), access_time);
    assert_eq!(output.code, 0, "exit status of check; stdout: {}", output.stdout);
    assert!(
        output.stdout.contains(": read ") && !output.stdout.contains("write"),
        "expected a read probe and no write probe in stdout: {}",
        output.stdout
    );
    for name in ["empty", "absent", ""] {
        assert_contains(&check_file(name).stdout, "missing: ");
    }
    assert_eq!(list_file_names(directory.path()), ["README", "empty"]);
    run_check("path = '/a'\nread_only = true\nper_ost = true").assert_fatal_error("without `read_only`");
}

#[test]
fn check_on_terminal_shows_escaped_output_of_failing_command() {
    let directory = create_temp_dir();
    let command = r"['sh', '-c', 'printf \033[2J; echo no route to pool1 >&2; exit 3']".replace('\\', "\\\\");
    write_file(directory.path().join("config.toml"), &format!("[[canary]]\nname = 'a'\ncommand = {command}"));
    // `script(1)` runs `ioregime check` on a pseudo-terminal.
    let mut script = std::process::Command::new("script");
    script.args(["--quiet", "--command", "\"$PROGRAM\" check --config config.toml", "/dev/null"]);
    let output = run_command(script.env("PROGRAM", PROGRAM_PATH).env("NO_COLOR", "1").current_dir(&directory));
    assert_contains(&output.stdout, "\\u{1b}[2Jno route to pool1");
}
