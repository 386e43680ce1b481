//! Snapshot tests of the JSON keys, key order and value types of `status`, `qualify`, `sweep` and `audit`.
//!
//! Each `*-complete.json` fixture has every optional field, which no single run produces.

use ioregime::experiment::{qualify, sweep};
use ioregime::output::status::NodeStatus;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{assert_matches_golden_file, normalize_json, read_fixture};
use crate::support::{
    create_command, create_disk_backed_dir, get_project_path, run_checked_command, run_command, unpack_archive,
};

/// Asserts that the fixture `file_name` is unchanged by a deserialization and serialization round trip through `T`.
#[track_caller]
fn assert_fixture_round_trips<T: DeserializeOwned + Serialize>(file_name: &str) {
    let expected = read_fixture(file_name);
    let actual = serde_json::to_string_pretty(&serde_json::from_str::<T>(&expected).unwrap()).unwrap();
    for (line_index, (actual_line, expected_line)) in actual.lines().zip(expected.lines()).enumerate() {
        assert_eq!(actual_line, expected_line, "round-trip mismatch in {file_name} at line {}", line_index + 1);
    }
    assert_eq!(actual, expected.trim_end(), "content of {file_name} after the serde round trip");
}

/// Asserts that `stdout` is exactly one serialized `T`, so that the fixture of `T` describes the command's output.
#[track_caller]
fn assert_output_has_type<T: DeserializeOwned + Serialize>(stdout: &str) {
    assert_eq!(serde_json::to_string(&serde_json::from_str::<T>(stdout).unwrap()).unwrap() + "\n", stdout);
}

#[test]
fn status_with_all_fields_round_trips() {
    assert_fixture_round_trips::<NodeStatus>("status-complete.json");
}

#[test]
fn status_of_first_release_loads_with_unknown_additions() {
    let status: NodeStatus = serde_json::from_str(&read_fixture("status-released.json")).unwrap();
    assert_eq!((status.verdict.cause, status.verdict.waiting_tasks, status.verdict.utilization), (None, None, None));
    assert_eq!(status.resources[0].cause, None);
}

#[test]
fn qualify_report_with_all_fields_round_trips() {
    assert_fixture_round_trips::<qualify::QualifyReport>("qualify-complete.json");
    let directory = create_disk_backed_dir();
    let arguments = "qualify --json --streams 1 --size 64k --floor 1KiB".split(' ');
    assert_output_has_type::<qualify::QualifyReport>(&run_checked_command(
        create_command().args(arguments).arg(directory.path()),
    ));
}

#[test]
fn sweep_report_with_all_fields_round_trips() {
    assert_fixture_round_trips::<sweep::SweepReport>("sweep-complete.json");
    let directory = create_disk_backed_dir();
    let arguments = "sweep --json --jobs 1 --mode direct --buffer 4k --file-size 128k --seconds 0.5".split(' ');
    assert_output_has_type::<sweep::SweepReport>(&run_checked_command(
        create_command().args(arguments).arg(directory.path()),
    ));
}

#[test]
fn audit_json_of_captured_client_matches_golden_file() {
    let root_directory = unpack_archive(&get_project_path("tests/data/live-2.17-client.tar.zst"));
    let mut command = create_command();
    command.args(["audit", "--json", "--root"]).arg(root_directory.path());
    let output = run_command(command.arg("--profile").arg(get_project_path("tests/data/golden/all-keys-profile.toml")));
    assert_eq!(output.code, 1, "exit status of audit; stderr: {}", output.stderr);
    assert_matches_golden_file(&normalize_json(&output.stdout), "audit.json");
}
