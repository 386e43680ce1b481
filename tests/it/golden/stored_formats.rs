//! Tests the backward compatibility of the persisted formats, such as `baselines.json` and `frame.json`.
//!
//! `#[serde(default)]` loads a renamed field as its default without an error. Each fixture therefore has a non-default
//! value in every field, and each test asserts that value after deserializing and serializing.

use ioregime::monitor::SampleInputs;
use ioregime::regime::BaselineStore;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{parse_fixture, read_fixture};
use crate::support::{
    assert_contains, create_command, create_disk_backed_dir, create_temp_dir, list_file_names, run_checked_command,
    run_command, unpack_archive, write_file,
};

/// The metadata keys of `frame.json`. All other keys belong to the flattened `SampleInputs`.
const SAMPLE_KEYS: [&str; 7] = ["format", "unix_ms", "clock_ms", "complete", "files", "folders", "errors"];

/// Asserts that `actual` has every value of `expected` at the same JSON path. `actual` may have additional keys.
fn assert_contains_fields(actual: &Value, expected: &Value, path: &str) {
    match expected {
        Value::Object(members) => {
            for (key, member) in members {
                assert_contains_fields(&actual[key], member, &format!("{path}.{key}"));
            }
        }
        Value::Array(elements) => {
            assert_eq!(actual.as_array().map(Vec::len), Some(elements.len()), "array length at JSON path {path}");
            for (index, element) in elements.iter().enumerate() {
                assert_contains_fields(&actual[index], element, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(actual, expected, "value at JSON path {path} after the serde round trip"),
    }
}

fn assert_round_trip_keeps_fields<T: DeserializeOwned + Serialize>(stored: &Value) {
    let loaded: T = serde_json::from_str(&stored.to_string()).unwrap();
    let mut expected = stored.clone();
    migrate_expected_baselines(if stored["baselines"].is_object() {
        &mut expected["baselines"]
    } else {
        &mut expected
    });
    assert_contains_fields(&serde_json::to_value(loaded).unwrap(), &expected, "$");
}

/// Converts the baselines of the fixtures from format 1 to the values that format 2 must have.
fn migrate_expected_baselines(baselines: &mut Value) {
    let Some(Value::Object(resources)) = baselines.get_mut("resources") else { return };
    for entry in resources.values_mut() {
        let baseline = entry[1].as_object_mut().unwrap();
        // The peak throughput follows from the bins.
        baseline.remove("peak_bytes_per_second");
        assert_eq!(baseline.remove("ceilings"), Some(json!([[100.0, 200.0], [300.0, 400.0]])));
        let capacities = json!([
            { "size_bytes": 4096.0, "ops_per_second": 300.0, "is_capacity": true },
            { "size_bytes": 1_048_576.0, "ops_per_second": 700.0 / 1_048_576.0, "is_capacity": true },
        ]);
        baseline.insert("operating_points".into(), capacities);
    }
}

fn assert_frame_inputs_round_trips(file_name: &str) {
    let mut inputs = parse_fixture(file_name);
    inputs.as_object_mut().unwrap().retain(|key, _| !SAMPLE_KEYS.contains(&key.as_str()));
    assert_round_trip_keeps_fields::<SampleInputs>(&inputs);
}

#[test]
fn baselines_of_first_release_keep_all_fields() {
    assert_round_trip_keeps_fields::<BaselineStore>(&parse_fixture("baselines-released.json"));
}

#[test]
fn frame_of_first_release_keeps_all_fields() {
    assert_frame_inputs_round_trips("frame-released.json");
}

#[test]
fn frame_with_later_additions_keeps_all_fields() {
    assert_frame_inputs_round_trips("frame-additions.json");
}

/// The type that holds `SAMPLE_KEYS` is private, so this test reads those keys from a new recording.
#[test]
fn recorded_frame_has_released_sample_keys() {
    let directory = create_temp_dir();
    let recording_path = directory.path().join("recording.tar.zst");
    write_file(directory.path().join("proc/diskstats"), "");
    run_checked_command(
        create_command().args(["record", "--seconds", "1", "--root"]).arg(directory.path()).arg(&recording_path),
    );

    let samples = unpack_archive(&recording_path);
    let frame_path = samples.path().join(&list_file_names(samples.path())[0]).join("ioregime/frame.json");
    let recorded: Value = serde_json::from_slice(&std::fs::read(frame_path).unwrap()).unwrap();
    assert_eq!(recorded["format"], 1);
    for key in SAMPLE_KEYS {
        assert!(!recorded[key].is_null(), "frame.json has no key {key:?}: {recorded}");
    }
}

#[test]
fn experiment_owner_file_of_other_node_is_parsed() {
    let directory = create_disk_backed_dir();
    write_file(directory.path().join("ioregime-qualify-other/ioregime-owner"), &read_fixture("experiment-owner.json"));
    let output = run_command(
        create_command().args("qualify --streams 1 --size 64k --floor 1KiB".split(' ')).arg(directory.path()),
    );
    // `ioregime-owner` has no optional field, so `stderr` has the PID and host name only if every field was parsed.
    assert_contains(&output.stderr, "424242");
    assert_contains(&output.stderr, "other-node");
}
