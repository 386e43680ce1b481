//! Runs `qualify` and `sweep` in a disk-backed temporary directory. The tests in `system` check their rates on modelled
//! disks.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const SMALL_QUALIFY: &str = "qualify --streams 2 --size 2m";
const LONG_SWEEP: &str = "sweep --jobs 2 --file-size 1m --seconds 60";

/// Creates the command that runs in `directory`. `arguments` are the subcommand and its options, separated by spaces.
pub fn create_experiment_command(arguments: &str, directory: &Path) -> Command {
    let mut command = create_command();
    command.args(arguments.split(' ')).arg(directory);
    command
}

/// Runs an experiment in `directory` to completion.
pub fn run_experiment(arguments: &str, directory: &Path) -> CommandOutput {
    run_command(&mut create_experiment_command(arguments, directory))
}

/// Starts an experiment in `directory` in the background.
pub fn start_experiment(arguments: &str, directory: &Path) -> BackgroundCommand {
    BackgroundCommand::spawn_process(&mut create_experiment_command(arguments, directory))
}

/// Waits until a run has created a test file in a subdirectory of `directory`, and returns the path of that file.
pub fn wait_for_test_file(directory: &Path) -> PathBuf {
    let find_in_subdirectory = |subdirectory_name: String| {
        let subdirectory = directory.join(subdirectory_name);
        let file_name = list_file_names(&subdirectory).into_iter().find(|name| name.contains("probe"))?;
        Some(subdirectory.join(file_name))
    };
    let mut path = None;
    wait_until("the experiment creates a test file", 30, || {
        path = list_file_names(directory).into_iter().find_map(find_in_subdirectory);
        path.is_some()
    });
    path.unwrap()
}

/// Returns the path of this user's rendezvous directory with `index` in `directory`.
pub fn get_rendezvous_path(directory: &Path, index: usize) -> PathBuf {
    directory.join(format!("ioregime-qualify-user-{}-meeting-{index}", rustix::process::geteuid().as_raw()))
}

/// Returns the number at `key` in the JSON `object`.
#[track_caller]
pub fn get_number(object: &Value, key: &str) -> f64 {
    object[key].as_f64().unwrap_or_else(|| panic!("{key} is not a number in {object}"))
}

/// Starts one node with `SMALL_QUALIFY` and `options`, and sets `IOREGIME_FLOOR_PER_CORE` to 1 KiB/s.
fn start_node(options: &str, directory: &Path) -> BackgroundCommand {
    let mut command = create_experiment_command(&format!("{SMALL_QUALIFY} --json {options}"), directory);
    BackgroundCommand::spawn_process(command.env("IOREGIME_FLOOR_PER_CORE", "1KiB"))
}

/// Waits until the first rendezvous directory has a complete state file whose name starts with `prefix`.
fn wait_for_state_file(directory: &Path, prefix: &str) {
    wait_until(&format!("{prefix} is written"), 30, || {
        let names = list_file_names(&get_rendezvous_path(directory, 0));
        names.iter().any(|name| name.starts_with(prefix) && !name.contains('.'))
    });
}

#[test]
fn qualify_with_low_or_high_floor_sets_exit_code_and_preserves_existing_files() {
    let directory = create_disk_backed_dir();
    write_file(directory.path().join("ioregime-unrelated"), "kept");
    for (floor, expected_code) in [("1KiB", 0), ("1TiB", 1)] {
        let mut command = create_experiment_command(&format!("{SMALL_QUALIFY} --json"), directory.path());
        let output = run_command(command.env("IOREGIME_FLOOR_PER_CORE", floor));
        let report = output.parse_json();
        assert_eq!(output.code, expected_code);
        assert_eq!(report["passed"], expected_code == 0);
        assert_eq!(report["indicative"], true);
        for direction in ["write", "read"] {
            let rate_per_core = get_number(&report[direction], "bytes_per_second_per_core");
            assert!(
                rate_per_core > 1024.0,
                "{direction} rate per core is {rate_per_core} B/s, expected more than 1024 B/s"
            );
            assert_eq!(get_number(&report[direction], "bytes_per_second"), 2.0 * rate_per_core);
        }
        assert_eq!(report["cores_fed"] == 0, expected_code == 1);
    }
    assert_eq!(list_file_names(directory.path()), ["ioregime-unrelated"]);
}

#[test]
fn qualify_with_full_method_ends_with_result_lines_of_rhel_iotest() {
    let directory = create_disk_backed_dir();
    let arguments = format!("{SMALL_QUALIFY} --full --floor 1KiB");
    let stdout = run_checked_command(&mut create_experiment_command(&arguments, directory.path()));
    for (line, prefix) in stdout.lines().rev().zip(["  write throughput rate:  ", "  read throughput rate:   "]) {
        let rate = line.strip_prefix(prefix).unwrap().strip_suffix(" megabytes/second per physical core").unwrap();
        let (_, decimals) = rate.split_once('.').unwrap();
        assert!(
            rate.parse::<f64>().unwrap() > 0.0 && decimals.len() == 2,
            "expected a positive rate with 2 decimals: {line}"
        );
    }
    assert_contains(&stdout, "dropped from the page cache");
}

#[test]
fn invalid_options_are_rejected_before_any_file_is_written() {
    let directory = create_disk_backed_dir();
    for (arguments, expected_message) in [
        ("qualify --streams 64 --size 200t", "insufficient space for 64 files"),
        ("qualify --size 64", "has no unit"),
        ("qualify --streams 4096 --full", "4 GB of memory for each stream"),
        ("qualify --html /nowhere/report.html", "--html"),
        ("qualify --nodelist n[1-999]x[1-999]y[1-99]", "exceeds the limit of 65536"),
        ("qualify --nodelist a[1-40000],b[1-40000]", "exceeds the limit of 65536"),
        ("qualify --nodelist n[0-18446744073709551615]x[1-2]", "exceeds the limit of 65536"),
        ("sweep --buffer 6k", "multiple of 4 KiB"),
        ("sweep --compute 2", "2ms"),
        ("sweep --share 25", "25%"),
        ("sweep --record 8m --file-size 1m", "exceeds the file size"),
        ("sweep --jobs 4096 --buffer 1g", "4 GiB"),
        ("sweep --scratch /nowhere", "cannot use /nowhere"),
    ] {
        run_experiment(arguments, directory.path()).assert_fatal_error(expected_message);
    }
    run_experiment("qualify", &directory.path().join("missing")).assert_fatal_error("No such file");
    for subcommand in ["qualify", "sweep"] {
        run_experiment(subcommand, "/dev/shm".as_ref()).assert_fatal_error("is memory");
    }
    assert!(list_file_names(directory.path()).is_empty());
}

#[test]
fn sweep_ended_by_signal_to_command_or_worker_removes_its_directories() {
    for (is_sent_to_worker, signal, expected_message) in [
        (false, Signal::INT, Some("interrupted")),
        (false, Signal::TERM, Some("interrupted")),
        (true, Signal::TERM, Some("interrupted")),
        (true, Signal::KILL, Some("worker process")),
        (false, Signal::KILL, None),
    ] {
        let directory = create_disk_backed_dir();
        let scratch = create_disk_backed_dir();
        let sweep = BackgroundCommand::spawn_process(
            create_experiment_command(LONG_SWEEP, directory.path()).env("TMPDIR", scratch.path()),
        );
        wait_for_test_file(directory.path());
        send_signal(if is_sent_to_worker { sweep.get_worker_pid() } else { sweep.get_pid() }, signal);
        let output = sweep.wait_for_output(20);
        let is_cleaned_up =
            || list_file_names(directory.path()).is_empty() && list_file_names(scratch.path()).is_empty();
        match expected_message {
            Some(message) => {
                output.assert_fatal_error(message);
                assert!(is_cleaned_up(), "expected {directory:?} and {scratch:?} to be empty after {signal:?}");
            }
            None => wait_until("the worker removes its directories", 20, is_cleaned_up),
        }
    }
}

#[test]
fn sweep_with_explicit_settings_reports_every_point_and_escapes_html() {
    let parent = create_disk_backed_dir();
    let scratch = create_disk_backed_dir();
    let directory = parent.path().join("<b>&");
    let html_path = parent.path().join("page.html");
    std::fs::create_dir(&directory).unwrap();
    let arguments = "sweep --jobs 2,1 --buffer 4k,64K --mode Staged,direct --file-size 1m --seconds 0.5 --json";
    let mut command = create_experiment_command(arguments, &directory);
    let report = run_command(command.arg("--html").arg(&html_path).env("TMPDIR", scratch.path())).parse_json();

    let points = report["points"].as_array().unwrap();
    let format_setting = |point: &Value| format!("{} {} {}", point["mode"], point["buffer_bytes"], point["jobs"]);
    assert_eq!(points.len(), 8);
    assert_eq!(format_setting(&points[0]), "\"direct\" 4096 1");
    assert_eq!(format_setting(&points[7]), "\"staged\" 65536 2");
    for point in points {
        let efficiency = get_number(point, "efficiency");
        let expected = (get_number(point, "events_per_second") * 0.002 / get_number(point, "jobs")).min(1.0);
        assert!(
            efficiency > 0.0 && (efficiency - expected).abs() < 1e-9 && point["regime"].is_string(),
            "expected efficiency {expected} and a regime in {point}"
        );
    }
    let bytes_per_event = get_number(&points[2], "bytes_per_second") / get_number(&points[2], "events_per_second");
    assert!(
        (32768.0..=65536.0).contains(&bytes_per_event),
        "{bytes_per_event} bytes per event, expected 32768 to 65536"
    );

    let html = std::fs::read_to_string(html_path).unwrap();
    assert_eq!(html.matches("class=\"mark ").count(), 16);
    assert!(!html.contains("<b>") && !html.contains("http:"));
}

#[test]
fn sweep_with_buffer_as_large_as_file_reads_file_in_every_pass() {
    let directory = create_disk_backed_dir();
    let arguments = "sweep --jobs 1 --mode direct --file-size 128k --buffer 128k --seconds 0.5 --in-order --json";
    let point = &run_experiment(arguments, directory.path()).parse_json()["points"][0];
    let bytes_per_event = get_number(point, "bytes_per_second") / get_number(point, "events_per_second");
    // A pass has 8 events, and the last pass may be incomplete.
    assert!(
        bytes_per_event > 0.99 * f64::from(128 << 10) / 8.0,
        "expected more than 99% of 16 KiB per event, got {bytes_per_event} bytes in {point}"
    );
}

#[test]
fn rendezvous_after_killed_run_succeeds_and_removes_old_directory() {
    let directory = create_disk_backed_dir();
    let killed_nodes = [0, 1].map(|_| start_node("--nodes 3", directory.path()));
    wait_for_state_file(directory.path(), "ioregime-follower");
    let pids = killed_nodes.each_ref().map(|node| [node.get_pid(), node.get_worker_pid()]).concat();
    for signal in [Signal::STOP, Signal::KILL] {
        pids.iter().for_each(|&pid| send_signal(pid, signal));
    }

    let nodes = [0, 1, 2].map(|_| start_node("--nodes 3", directory.path()));
    let reports = nodes.map(|node| node.wait_for_output(120).parse_json());
    assert!(
        reports.iter().all(|report| *report == reports[0]),
        "expected identical reports from all 3 nodes, got {reports:?}"
    );
    assert_eq!(reports[0]["passed"], true);
    let stream_counts: Vec<_> =
        reports[0]["rows"].as_array().unwrap().iter().map(|row| row["streams"].clone()).collect();
    assert_eq!(stream_counts, [2, 4, 6]);
    assert!(list_file_names(directory.path()).is_empty());
}

#[test]
fn rendezvous_with_missing_node_fails_with_missing_hostname() {
    let directory = create_disk_backed_dir();
    let options = format!("--nodes 3 --timeout 5 --nodelist {},absent[07]", ioregime::sys::hostname::get_hostname());
    for node in [0, 1].map(|_| start_node(&options, directory.path())) {
        node.wait_for_output(40).assert_fatal_error("absent07 did not join within 10 s; 2 of 3 nodes joined");
    }
    assert!(list_file_names(directory.path()).is_empty());
}

#[test]
fn rendezvous_with_different_options_fails_on_all_nodes() {
    let directory = create_disk_backed_dir();
    for node in ["--nodes 2", "--nodes 2 --full"].map(|options| start_node(options, directory.path())) {
        node.wait_for_output(40).assert_fatal_error("was started with --nodes 2");
    }
    assert!(list_file_names(directory.path()).is_empty());
}

#[test]
fn rendezvous_with_follower_of_other_version_fails_before_timeout() {
    let directory = create_disk_backed_dir();
    let leader = start_node("--nodes 2 --timeout 600", directory.path());
    wait_for_state_file(directory.path(), "ioregime-leader");
    let follower_state = json!({
        "node": {"name": "old-node", "streams": 2, "memory_bytes": 1, "cpus": 2, "floor_per_core": 1.0},
        "terms": "--nodes 2 --size 2097152", "serial": 0, "roster": [],
    });
    write_file(get_rendezvous_path(directory.path(), 0).join("ioregime-follower-0"), &follower_state.to_string());
    leader.wait_for_output(40).assert_fatal_error("old-node runs ioregime with protocol 1");
}

#[test]
fn html_option_with_existing_non_report_file_fails_before_run() {
    let directory = create_disk_backed_dir();
    let html_path = directory.path().join("notes.txt");
    write_file(&html_path, "notes");
    for arguments in [SMALL_QUALIFY, "sweep --jobs 1 --buffer 4k --mode direct --file-size 1m --seconds 0.5"] {
        run_command(create_experiment_command(arguments, directory.path()).arg("--html").arg(&html_path))
            .assert_fatal_error("is not an ioregime report");
        assert_eq!(std::fs::read_to_string(&html_path).unwrap(), "notes");
    }
    // The second run replaces the report of the first run without `--force`.
    for options in [&["--force"][..], &[]] {
        let mut command = create_experiment_command(&format!("{SMALL_QUALIFY} --floor 1KiB"), directory.path());
        run_checked_command(command.arg("--html").arg(&html_path).args(options));
        assert_contains(&std::fs::read_to_string(&html_path).unwrap(), "PASS");
    }
}

#[test]
fn qualify_with_zero_floor_and_no_floor_option_has_no_verdict() {
    let directory = create_disk_backed_dir();
    let run_with_options = |options: &str| {
        let mut command = create_experiment_command(&format!("{SMALL_QUALIFY}{options}"), directory.path());
        run_command(command.env("IOREGIME_FLOOR_PER_CORE", "0"))
    };
    let output = run_with_options("");
    assert!(
        output.code == 2 && !output.stdout.to_lowercase().contains(" pass "),
        "expected exit code 2 and no \"pass\" row, got exit code {} and stdout: {}",
        output.code,
        output.stdout
    );
    assert_contains(&output.stdout, "NO VERDICT");
    assert_contains(&output.stderr, "--floor");
    assert_eq!(run_with_options(" --floor 1KiB/s").code, 0);
    assert_eq!(run_with_options(" --floor 1TiB").code, 1);
}

#[test]
fn rendezvous_with_different_floors_uses_max_floor() {
    let directory = create_disk_backed_dir();
    let leader = start_node("--nodes 2 --floor 0", directory.path());
    wait_for_state_file(directory.path(), "ioregime-leader");
    let follower = start_node("--nodes 2 --floor 1TiB", directory.path());
    assert_eq!([leader, follower].map(|node| node.wait_for_output(60).code), [1, 1]);
}

#[test]
fn rendezvous_with_writable_directory_or_symlink_skips_both_unmodified() {
    let directory = create_disk_backed_dir();
    let link_target = create_temp_dir();
    let writable_path = get_rendezvous_path(directory.path(), 0);
    write_file(writable_path.join("ioregime-leader"), "unrelated");
    std::fs::set_permissions(&writable_path, PermissionsExt::from_mode(0o777)).unwrap();
    std::os::unix::fs::symlink(link_target.path(), get_rendezvous_path(directory.path(), 1)).unwrap();
    for node in [0, 1].map(|_| start_node("--nodes 2", directory.path())) {
        let output = node.wait_for_output(60);
        assert_eq!(output.code, 0, "exit code of qualify; stderr: {}", output.stderr);
        let find_notice = |name| output.stderr.lines().find(|line| line.contains(name)).unwrap_or_default();
        assert_contains(find_notice("meeting-0: "), "mode 0777");
        assert_contains(find_notice("meeting-1: "), "is a symbolic link");
    }
    assert_eq!(list_file_names(&writable_path), ["ioregime-leader"]);
    assert!(list_file_names(link_target.path()).is_empty());
    assert_eq!(list_file_names(directory.path()).len(), 2);
}

#[test]
fn follower_with_rendezvous_directory_removed_fails_before_the_timeout() {
    let directory = create_disk_backed_dir();
    let leader = start_node("--nodes 3 --timeout 600", directory.path());
    wait_for_state_file(directory.path(), "ioregime-leader");
    let follower = start_node("--nodes 3 --timeout 600", directory.path());
    wait_for_state_file(directory.path(), "ioregime-follower");
    // The stopped follower does not read the leader's exit status, like a follower that the leader has not admitted.
    send_signal(follower.get_worker_pid(), Signal::STOP);
    send_signal(leader.get_pid(), Signal::TERM);
    leader.wait_for_output(30).assert_fatal_error("interrupted");
    send_signal(follower.get_worker_pid(), Signal::CONT);
    follower.wait_for_output(20).assert_fatal_error("has exited");
}

#[test]
fn experiment_after_killed_run_removes_stale_directory_and_reports_kept_directories() {
    let directory = create_disk_backed_dir();
    let sweep = start_experiment(&format!("{LONG_SWEEP} --mode direct"), directory.path());
    let sweep_path = wait_for_test_file(directory.path()).parent().unwrap().to_owned();
    let worker_pid = sweep.get_worker_pid();
    let ownerless_path = directory.path().join("ioregime-qualify-0123456789abcdef");
    write_file(ownerless_path.join("ioregime-probe-1-0"), "data");
    std::fs::set_permissions(&ownerless_path, PermissionsExt::from_mode(0o700)).unwrap();
    let stderr = run_experiment(SMALL_QUALIFY, directory.path()).stderr;
    assert_contains(&stderr, &format!("kept {}: owner pid {worker_pid}", sweep_path.display()));

    send_signal(sweep.get_pid(), Signal::STOP);
    send_signal(worker_pid, Signal::KILL);
    drop(sweep);
    wait_until("the worker exits", 20, || std::fs::read_link(format!("/proc/{worker_pid}/exe")).is_err());
    let stderr = run_experiment(SMALL_QUALIFY, directory.path()).stderr;
    assert_contains(&stderr, &format!("removed {}", sweep_path.display()));
    assert_contains(&stderr, &format!("kept {}: the file ioregime-owner is missing", ownerless_path.display()));
    assert!(!sweep_path.exists());
    assert_eq!(list_file_names(&ownerless_path), ["ioregime-probe-1-0"]);
}

#[test]
fn sweep_with_scratch_on_tmpfs_is_rejected() {
    let directory = create_disk_backed_dir();
    let arguments = "sweep --jobs 1 --buffer 4k --mode staged --file-size 1m --seconds 0.5 --scratch /dev/shm";
    run_experiment(arguments, directory.path()).assert_fatal_error("/dev/shm, which is memory");
}

#[test]
fn sweep_without_jobs_option_measures_at_most_18_points() {
    let directory = create_disk_backed_dir();
    let scratch = create_disk_backed_dir();
    // With `--compute 500ms` the efficiency does not decrease, so the bisection terminates early.
    let arguments = "sweep --compute 500ms --share 1% --file-size 128k --seconds 0.5 --json";
    let report =
        run_command(create_experiment_command(arguments, directory.path()).env("TMPDIR", scratch.path())).parse_json();
    let points = report["points"].as_array().unwrap();
    assert!(
        points.len() <= 18 && points[0]["jobs"] == 1 && points.last().unwrap()["jobs"] == 48,
        "expected at most 18 points, from 1 to 48 jobs, in {report}"
    );
    assert!(points.iter().all(|point| point["mode"] == "direct" || point["buffer_bytes"] == 4096));
    assert!(report["conclusion"]["staging_wins"].is_boolean());
}
