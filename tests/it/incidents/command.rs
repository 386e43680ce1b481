//! Runs `ioregime incidents` without a daemon, on a record of format 1. The fixture is never regenerated.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use super::{get_store_path, list_incidents};
use crate::support::*;

const ID: &str = "20270109-021004";

fn read_record() -> String {
    fs::read_to_string(get_project_path("tests/data/golden/incident-format-1.json")).unwrap()
}

fn create_state_directory() -> TempDir {
    let directory = create_temp_dir();
    write_file(get_store_path(directory.path()).join(format!("{ID}.json")), &read_record());
    write_file(get_store_path(directory.path()).join(format!("{ID}.tar.zst")), "");
    directory
}

fn run_incidents(state_directory: &TempDir, arguments: &[&str]) -> CommandOutput {
    run_command(create_command().arg("incidents").arg("--state-dir").arg(state_directory.path()).args(arguments))
}

#[test]
fn json_has_every_value_of_format_1() {
    let directory = create_state_directory();
    let [incident] = &list_incidents("--state-dir", &directory)[..] else { panic!("expected 1 incident") };
    let mut expected: serde_json::Map<String, Value> = serde_json::from_str(&read_record()).unwrap();
    expected.remove("format");
    expected["recording"] = get_store_path(directory.path()).join(format!("{ID}.tar.zst")).to_str().into();
    for (key, value) in expected {
        assert_eq!(incident.get(&key), Some(&value), "value of {key}");
    }
}

#[test]
fn list_and_details_match_golden_file() {
    let directory = create_state_directory();
    let text = run_incidents(&directory, &[]).stdout + "\n" + &run_incidents(&directory, &[ID]).stdout;
    let text = text.replace(get_store_path(directory.path()).to_str().unwrap(), "/var/lib/ioregime/node17/incidents");
    assert_matches_golden_file(&text, "tests/data/golden/expected/incidents.txt");
}

#[test]
fn since_selects_by_end_and_invalid_arguments_exit_with_2() {
    let directory = create_state_directory();
    assert_contains(&run_incidents(&directory, &["--since", "2027-01-09 02:14"]).stdout, ID);
    let output = run_incidents(&directory, &["--since", "2027-01-09 02:15"]);
    assert_eq!((output.code, &*output.stdout), (0, "no incidents since 2027-01-09 02:15:00 UTC\n"));
    run_incidents(&directory, &["--since", "soon"]).assert_fatal_error("expected a duration such as 12h");
    run_incidents(&directory, &["../baselines"]).assert_fatal_error("no incident has the id \"../baselines\"");
}

#[test]
fn newer_and_corrupt_records_are_reported_and_skipped() {
    let directory = create_state_directory();
    write_file(get_store_path(directory.path()).join("20270110-000000.json"), r#"{"format":2}"#);
    write_file(get_store_path(directory.path()).join("20270111-000000.json"), "{");
    let output = run_incidents(&directory, &["--json"]);
    assert_eq!(output.parse_json()["incidents"].as_array().unwrap().len(), 1);
    assert_contains(&output.stderr, "skipped 2 records; ");
    assert_contains(
        &output.stderr,
        "20270110-000000.json has format 2, but this release supports only formats up to 1",
    );
}

#[test]
fn record_of_killed_daemon_ends_at_last_saved_sample() {
    let directory = create_temp_dir();
    let mut record: Value = serde_json::from_str(&read_record()).unwrap();
    record["end_ms"] = Value::Null;
    record["last_seen_ms"] = 1000.into();
    write_file(get_store_path(directory.path()).join(format!("{ID}.json")), &record.to_string());
    assert_eq!(list_incidents("--state-dir", &directory)[0]["end_ms"], 1000);
}

#[test]
fn missing_state_directory_has_no_incidents_and_is_not_created() {
    let directory = create_temp_dir();
    assert_eq!(list_incidents("--state-dir", directory.path().join("state")), Vec::<Value>::new());
    assert_eq!(list_file_names(directory.path()), Vec::<String>::new());
}

#[test]
fn status_without_daemon_shows_last_stored_incident() {
    let directory = create_state_directory();
    write_file(directory.path().join("proc/diskstats"), "");
    let arguments = ["status", "--root", ".", "--state-dir", "."];
    assert_contains(
        &run_checked_command(create_command().current_dir(&directory).args(arguments)),
        "\nincident  iops on fs-OST0001, load from job 4711 (91%), at 2027-01-09 02:10:04 UTC for 4 min; ",
    );
}
