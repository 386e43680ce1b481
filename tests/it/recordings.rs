//! Tests the `record` and `replay` commands, the recording format and the files that both commands write.

use std::fs;
use std::ops::ControlFlow;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use ioregime::monitor::history::RegimeHistory;
use ioregime::recording::{
    self, RecordedSample, RecordingError, RecordingRootFs, RecordingWriter, ReplayCompletionStatus,
};
use ioregime::regime::{NodeVerdict, Regime};

use crate::simulation::{NodeSimulation, RAID, SimulatedLoad};
use crate::support::*;

/// A recording without `frame.json` files, of a Lustre client with latency, saturation and stall faults on OSTs.
const FAULTS_RECORDING_PATH: &str = "recordings/lustre-client-faults.tar.zst";
/// The first lines of an HTML report of version 0.1.0, without its style sheet.
const RELEASED_REPORT: &str =
    "<!doctype html>\n<html lang=\"en\">\n<head>\n<title>iops · a.tar.zst · ioregime</title>\n";
const TAR_BLOCK_BYTES: usize = 512;

/// The return value of a replay, and the verdicts that the replay produced.
struct ReplayOutcome {
    result: Result<ReplayCompletionStatus, RecordingError>,
    verdicts: Vec<NodeVerdict>,
}

/// A recording of a simulation, and the verdicts of the monitor during that simulation.
struct RecordedIncident {
    bytes: Vec<u8>,
    live_verdicts: Vec<NodeVerdict>,
}

fn replay_bytes(bytes: &[u8]) -> ReplayOutcome {
    let mut verdicts = Vec::new();
    let result = recording::replay_recording(bytes, |snapshot| {
        verdicts.push(snapshot.assessment.verdict);
        ControlFlow::Continue(())
    });
    ReplayOutcome { result, verdicts }
}

fn read_faults_recording() -> Vec<u8> {
    fs::read(get_project_path(FAULTS_RECORDING_PATH)).unwrap()
}

/// Builds a `.tar.zst` archive from pairs of path and content, independently of `RecordingWriter`.
fn build_archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, path, *content).unwrap();
    }
    zstd::encode_all(&builder.into_inner().unwrap()[..], 1).unwrap()
}

/// Records 130 OSTs, which are read in round-robin order. At 30 s one OST saturates and the wall clock is set back.
fn record_incident() -> RecordedIncident {
    let mut simulation = NodeSimulation::with_osts(RAID, 130);
    for ost_index in 0..130 {
        simulation.get_queue_mut(ost_index).set_load(SimulatedLoad::from_arrival_rate(3.0));
    }
    let mut writer = RecordingWriter::new(Vec::new()).unwrap();
    let mut live_verdicts = Vec::new();
    for second in 0..70 {
        if second == 30 {
            simulation.get_queue_mut(77).set_load(SimulatedLoad::from_job_count(64));
            simulation.wall_clock_offset_ms -= 3_600_000;
        }
        let time = simulation.advance_time(1.0);
        let is_complete = second % 60 == 0;
        let mut recorder = RecordingRootFs::new(&mut simulation.root_fs);
        let snapshot = simulation.monitor.sample_and_classify(&mut recorder, time, is_complete, Default::default());
        live_verdicts.push(snapshot.assessment.verdict);
        writer
            .append_sample(RecordedSample {
                time,
                is_complete,
                frame: recorder.frame,
                inputs: Default::default(),
                checkpoint: None,
            })
            .unwrap();
    }
    RecordedIncident { bytes: writer.finish_archive().unwrap(), live_verdicts }
}

/// Returns the command `ioregime replay RECORDING_PATH --html HTML_PATH`.
fn create_replay_html_command(recording_path: &Path, html_path: &Path) -> Command {
    let mut command = create_command();
    command.arg("replay").arg(recording_path).arg("--html").arg(html_path);
    command
}

/// Returns a command that writes the HTML report of `tests/data/format-1.tar.zst` to `html_path`.
fn create_fixture_report_command(html_path: &Path) -> Command {
    create_replay_html_command(&get_project_path("tests/data/format-1.tar.zst"), html_path)
}

fn read_permission_bits(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn replay_of_complete_recording_reproduces_live_verdicts() {
    let incident = record_incident();
    assert_eq!(incident.live_verdicts.last().unwrap().regime, Regime::Iops);
    let outcome = replay_bytes(&incident.bytes);
    assert_eq!(outcome.result.unwrap(), ReplayCompletionStatus::Complete);
    assert_eq!(outcome.verdicts, incident.live_verdicts);
}

#[test]
fn replay_of_truncated_recording_reproduces_prefix_of_live_verdicts() {
    let incident = record_incident();
    let mut previous_count = 0;
    for length in (1..=8).map(|eighths| incident.bytes.len() * eighths / 8 - 1) {
        let ReplayOutcome { result, verdicts } = replay_bytes(&incident.bytes[..length]);
        assert!(
            matches!(result, Ok(ReplayCompletionStatus::Truncated)),
            "the replay of {length} bytes returned {result:?}, expected Ok(Truncated)"
        );
        assert!(
            incident.live_verdicts.starts_with(&verdicts),
            "verdicts replayed from {length} bytes are not a prefix of live_verdicts: {verdicts:?}"
        );
        assert!(
            verdicts.len() >= previous_count,
            "replay of {length} bytes produced {} verdicts, expected at least {previous_count}",
            verdicts.len()
        );
        previous_count = verdicts.len();
    }
    assert_eq!(previous_count, incident.live_verdicts.len());
}

#[test]
fn replay_of_truncated_recording_without_metadata_omits_partial_sample() {
    let bytes = read_faults_recording();
    let all_verdicts = replay_bytes(&bytes).verdicts;
    let tar_bytes = zstd::decode_all(&bytes[..]).unwrap();
    // The truncation lengths include offsets inside a tar block and offsets on block boundaries.
    for (block_count, extra_bytes) in [(2148, 160), (2853, 0), (2853, 17), (2854, 0), (2855, 0)] {
        let length = block_count * TAR_BLOCK_BYTES + extra_bytes;
        let ReplayOutcome { result, verdicts } = replay_bytes(&zstd::encode_all(&tar_bytes[..length], 1).unwrap());
        assert!(
            matches!(result, Ok(ReplayCompletionStatus::Truncated)),
            "the replay of {length} tar bytes returned {result:?}, expected Ok(Truncated)"
        );
        assert!(
            all_verdicts.starts_with(&verdicts),
            "verdicts replayed from {length} tar bytes are not a prefix of all_verdicts: {verdicts:?}"
        );
    }
}

#[test]
fn replay_of_format_1_reports_stalled_canary() {
    let outcome = replay_bytes(&fs::read(get_project_path("tests/data/format-1.tar.zst")).unwrap());
    assert_eq!(outcome.result.unwrap(), ReplayCompletionStatus::Complete);
    let is_pool_stalled =
        |verdict: &NodeVerdict| verdict.regime == Regime::Stalled && verdict.resource.as_deref() == Some("pool");
    assert!(outcome.verdicts.iter().any(is_pool_stalled));
}

#[test]
fn replay_of_invalid_recording_reports_cause() {
    let oversized_content = vec![b'0'; (16 << 20) + 1];
    let paths: Vec<_> = (0..17).map(|index| format!("1/proc/{index}")).collect();
    let oversized_sample: Vec<_> = paths.iter().map(|path| (path.as_str(), &oversized_content[1..])).collect();
    for (bytes, expected_message) in [
        (b"hello, this is text".to_vec(), "not a recording"),
        (Vec::new(), "no complete sample"),
        (build_archive(&[("proc/stat", b"")]), "no complete sample"),
        (build_archive(&[("1/proc/stat", &oversized_content)]), "limit of 16 MiB"),
        (build_archive(&oversized_sample), "limit of 256 MiB"),
        (build_archive(&[("1/ioregime/frame.json", br#"{"format":2,"files":"other"}"#)]), "has format 2"),
        (build_archive(&[("1/ioregime/frame.json", b"{")]), "frame.json is not valid"),
        (build_archive(&[("2000/proc/uptime", b"2.0 0"), ("1000/proc/uptime", b"1.0 0")]), "in order"),
    ] {
        assert_contains(&replay_bytes(&bytes).result.unwrap_err().to_string(), expected_message);
    }
}

#[test]
fn record_over_existing_file_requires_force_and_writes_private_archive_of_roots() {
    let directory = create_temp_dir();
    let root_directory = unpack_archive(&get_project_path("tests/data/live-2.17-client.tar.zst"));
    let path = directory.path().join("a.tar.zst");
    write_file(&path, "existing content");
    let mut command = create_command();
    command.arg("record").arg(&path).args(["--seconds", "2", "--root"]).arg(root_directory.path());
    assert_eq!(run_command(&mut command).code, 2);
    assert_eq!(fs::read_to_string(&path).unwrap(), "existing content");
    run_checked_command(command.arg("--force"));
    assert_eq!(read_permission_bits(&path), 0o600);

    let samples = unpack_archive(&path);
    let sample_names = list_file_names(samples.path());
    let collect_metrics = |root: &Path| {
        let text = run_checked_command(create_command().arg("metrics").arg("--root").arg(root));
        text.lines().filter(|line| !line.contains("timestamp")).collect::<Vec<_>>().join("\n")
    };
    assert_eq!(collect_metrics(&samples.path().join(&sample_names[0])), collect_metrics(root_directory.path()));
    let verdict_lines = run_checked_command(create_command().args(["replay", "--json"]).arg(&path));
    assert_eq!(verdict_lines.lines().count(), sample_names.len());
}

#[test]
fn recording_after_sigkill_is_replayable() {
    let directory = create_temp_dir();
    let path = directory.path().join("a.tar.zst");
    let mut recorder = create_command().arg("record").arg(&path).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the recording has two samples", CONDITION_TIMEOUT_SECONDS, || {
        fs::read(&path).is_ok_and(|bytes| replay_bytes(&bytes).verdicts.len() >= 2)
    });
    recorder.kill().unwrap();
    recorder.wait().unwrap();
    let output = run_command(create_command().args(["replay", "--json"]).arg(&path));
    assert_eq!(output.code, 0, "exit status of ioregime; stderr: {}", output.stderr);
    assert!(output.stdout.lines().count() >= 2, "expected at least 2 verdict lines in stdout: {}", output.stdout);
    assert_contains(&output.stderr, "is truncated");
}

#[test]
fn record_with_unwritable_canary_warns_once() {
    let directory = create_temp_dir();
    let canary_path = directory.path().join("unwritable");
    let config_path = directory.path().join("config.toml");
    fs::create_dir(&canary_path).unwrap();
    fs::set_permissions(&canary_path, PermissionsExt::from_mode(0o555)).unwrap();
    write_file(&config_path, &format!("[[canary]]\nname = 'unwritable'\npath = {canary_path:?}\n"));
    let mut command = create_command();
    command.env("XDG_STATE_HOME", directory.path()).args(["record", "--seconds=4", "--config"]).arg(config_path);
    let output = run_command(command.arg(directory.path().join("a.tar.zst")));
    assert_eq!(output.code, 0, "exit status of ioregime; stderr: {}", output.stderr);
    assert_eq!(
        output.stderr.matches("permission denied for canary unwritable").count(),
        1,
        "number of permission warnings for canary `unwritable` in stderr: {}",
        output.stderr
    );
}

#[test]
fn replay_html_writes_self_contained_report_of_highest_severity_episode() {
    let directory = create_temp_dir();
    let recording_path = directory.path().join("a.tar.zst");
    let report_path = directory.path().join("a.html");
    fs::write(&recording_path, read_faults_recording()).unwrap();
    let stdout = run_checked_command(&mut create_replay_html_command(&recording_path, &report_path));
    assert_contains(&stdout, "stalled     [no response");
    assert_contains(&stdout, "] lustre-OST0000");
    let page = fs::read_to_string(report_path).unwrap();
    assert_contains(&page, "<strong>stalled</strong> on lustre-OST0000");
    for forbidden_text in ["src=", "http:", "fetch("] {
        assert!(!page.contains(forbidden_text), "expected a self-contained HTML report, found {forbidden_text:?}");
    }
    assert_eq!(run_command(&mut create_replay_html_command(&recording_path, &recording_path)).code, 2);
}

#[test]
fn replay_serve_provides_metrics_page_and_status() {
    let daemon = DaemonProcess::start_with_options("", |command| {
        command.arg("replay").arg(get_project_path(FAULTS_RECORDING_PATH)).args(["--serve", "--speed", "20"])
    });
    daemon.wait_for_metric("regime_seconds_total", &["regime=stalled"], |seconds| seconds > 0.0);
    // The replay runs in a loop, so the page contains the `iops` episode only during part of each iteration.
    wait_until("the page has an iops episode", CONDITION_TIMEOUT_SECONDS, || {
        daemon.fetch_text("/").contains("class=\"iops\"")
    });
    let mut command = create_command();
    command.args(["status", "--listen", &daemon.address]);
    assert_contains(&run_checked_command(&mut command), "recording lustre-client-faults");
    assert_contains(&run_command(command.args(["--fail-on", "stalled"])).stderr, "is replaying a recording");
}

#[test]
fn history_of_long_run_is_bounded_and_keeps_short_stall() {
    let mut simulation = NodeSimulation::with_disk(RAID);
    let mut report_history = RegimeHistory::new_for_recording();
    let mut live_history = RegimeHistory::default();
    simulation.get_queue_mut(0).set_load(SimulatedLoad::from_arrival_rate(5.0));
    for second in 0..10_000 {
        simulation.get_queue_mut(0).set_frozen((500..506).contains(&second));
        let snapshot = simulation.advance_and_classify(1.0);
        report_history.push_snapshot(&snapshot);
        live_history.push_snapshot(&snapshot);
    }
    assert!(
        report_history.points.len() <= 4096,
        "report_history has {} points, expected at most 4096",
        report_history.points.len()
    );
    assert!(report_history.points.iter().any(|point| point.sample.regime == Regime::Stalled));
    assert!(
        (890..=910).contains(&live_history.points.len()),
        "live_history has {} points, expected 890 to 910",
        live_history.points.len()
    );
    assert_eq!(live_history.episodes.len(), 1);
}

#[test]
fn replay_html_to_stdout_or_symlink_writes_only_page() {
    let recording_path = get_project_path(FAULTS_RECORDING_PATH);
    let page = run_checked_command(&mut create_replay_html_command(&recording_path, "/dev/stdout".as_ref()));
    assert!(page.starts_with("<!doctype") && page.trim_end().ends_with("</html>"));

    let directory = create_temp_dir();
    let target_path = directory.path().join("target");
    let link_path = directory.path().join("link");
    write_file(&target_path, RELEASED_REPORT);
    symlink("target", &link_path).unwrap();
    run_checked_command(&mut create_replay_html_command(&recording_path, &link_path));
    assert_eq!(fs::read_to_string(target_path).unwrap(), page);
}

#[test]
fn replay_html_over_non_report_file_requires_force() {
    let directory = create_temp_dir();
    let path = directory.path().join("a.tar.zst");
    let link_path = directory.path().join("link");
    symlink(&path, &link_path).unwrap();
    for content in [read_faults_recording(), b"<!doctype html><title>ioregime notes</title>".to_vec()] {
        fs::write(&path, &content).unwrap();
        for html_path in [&path, &link_path] {
            run_command(&mut create_fixture_report_command(html_path))
                .assert_fatal_error("is not an ioregime report; --force");
        }
        assert!(
            fs::read(&path).unwrap() == content,
            "content of {path:?} changed, expected no overwrite without --force"
        );
    }
    run_checked_command(create_fixture_report_command(&path).arg("--force"));
    run_checked_command(&mut create_fixture_report_command(&path));
    assert_eq!(read_permission_bits(&path), 0o600);
    assert_eq!(list_file_names(directory.path()), ["a.tar.zst", "link"]);
}

#[test]
fn output_with_failing_write_keeps_previous_file() {
    let directory = create_temp_dir();
    let path = directory.path().join("out");
    let mut record_command = create_command();
    record_command.args(["record", "--seconds=1", "--force"]).arg(&path);
    for command in [create_fixture_report_command(&path), record_command] {
        write_file(&path, RELEASED_REPORT);
        // An `RLIMIT_FSIZE` of 512 bytes makes the write fail with `EFBIG`, which simulates a full disk.
        let mut limited_command = Command::new("sh");
        limited_command
            .args(["-c", "trap '' XFSZ; ulimit -f 1; exec \"$@\"", "sh", PROGRAM_PATH])
            .args(command.get_args());
        limited_command.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let output = run_command(&mut limited_command);
        assert_eq!(output.code, 2);
        assert_contains(&output.stderr, "File too large");
        assert!(
            fs::read(&path).unwrap() == RELEASED_REPORT.as_bytes(),
            "content of {path:?} differs from RELEASED_REPORT after the EFBIG write error"
        );
        assert_eq!(list_file_names(directory.path()), ["out"]);
    }
}

#[test]
fn replay_html_with_closed_stdout_writes_complete_report() {
    let directory = create_temp_dir();
    let expected_path = directory.path().join("expected");
    let actual_path = directory.path().join("actual");
    run_checked_command(&mut create_fixture_report_command(&expected_path));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    run_command(create_fixture_report_command(&actual_path).stdout(writer));
    assert!(
        fs::read(&actual_path).unwrap() == fs::read(&expected_path).unwrap(),
        "the HTML report {actual_path:?} differs from the expected report {expected_path:?}"
    );
}

#[test]
fn replay_html_to_redirected_stdout_appends() {
    let directory = create_temp_dir();
    let path = directory.path().join("log");
    write_file(&path, "earlier line\n");
    let log_file = fs::File::options().append(true).open(&path).unwrap();
    run_checked_command(create_fixture_report_command("/dev/stdout".as_ref()).stdout(log_file));
    assert!(fs::read_to_string(path).unwrap().starts_with("earlier line\n<!doctype html>"));
}
