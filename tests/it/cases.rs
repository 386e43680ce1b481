//! Runs the commands on each recording in `tests/data/cases`, and checks the expectations in `cases.json`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::support::*;

/// The relative difference up to which a metric has its expected value.
const METRIC_TOLERANCE: f64 = 1e-9;

/// The expectations for the recording `NAME.tar.zst`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseExpectations {
    /// The situation that the recording shows.
    about: String,
    /// The index of the first verdict that is checked.
    #[serde(default)]
    from_second: usize,
    /// The accepted values of some fields of each verdict.
    #[serde(default)]
    verdict: BTreeMap<String, Vec<Value>>,
    /// Substrings of the evidence of the last verdict.
    #[serde(default)]
    evidence: Vec<String>,
    /// The sum of the series that match each selector in the last sample, or `None` if no series may match.
    #[serde(default)]
    metrics: BTreeMap<String, Option<f64>>,
    /// The exit code of `status --fail-on stalled` on the last sample.
    fail_on: Option<i32>,
}

/// Returns a message for each expectation of `case` that the verdicts of `replay --json` do not meet.
fn find_verdict_failures(recording_path: &Path, case: &CaseExpectations) -> Vec<String> {
    let stdout = run_checked_command(create_command().args(["replay", "--json"]).arg(recording_path));
    let verdicts: Vec<Value> =
        stdout.lines().skip(case.from_second).map(|line| serde_json::from_str(line).unwrap()).collect();
    let Some(last_verdict) = verdicts.last() else {
        return vec![format!("the replay has no verdict from second {}", case.from_second)];
    };
    let mut failures = Vec::new();
    for (field, expected) in &case.verdict {
        let actual_values = verdicts.iter().map(|verdict| &verdict[field]);
        let wrong_values = Vec::from_iter(actual_values.filter(|value| !expected.contains(value)));
        if let Some(actual) = wrong_values.last() {
            failures.push(format!(
                "{field} is {actual} in {} of {} s, expected one of {}",
                wrong_values.len(),
                verdicts.len(),
                Value::from(expected.clone())
            ));
        }
    }
    let evidence = last_verdict["evidence"].as_str().unwrap();
    for expected in case.evidence.iter().filter(|text| !evidence.contains(*text)) {
        failures.push(format!("expected {expected:?} in the evidence: {evidence}"));
    }
    failures
}

/// Returns a message for each expectation of `case` that `metrics` and `status` do not meet on the last sample.
fn find_last_sample_failures(recording_path: &Path, case: &CaseExpectations) -> Vec<String> {
    let samples = unpack_archive(recording_path);
    let root_directory = samples.path().join(list_file_names(samples.path()).last().unwrap());
    let create_root_command = || {
        let mut command = create_command();
        command.arg("--root").arg(&root_directory).arg("--state-dir").arg(samples.path().join("state"));
        command
    };
    let mut failures = Vec::new();
    let scrape = MetricsScrape::from_exposition(run_checked_command(create_root_command().arg("metrics")));
    for (selector, &expected) in &case.metrics {
        let actual = sum_selected_series(&scrape, selector);
        let is_close = actual
            .zip(expected)
            .is_some_and(|(actual, expected)| (actual - expected).abs() <= METRIC_TOLERANCE * expected.abs());
        if actual != expected && !is_close {
            failures.push(format!("{selector} is {actual:?}, expected {expected:?}"));
        }
    }
    if let Some(expected_code) = case.fail_on {
        let code = run_command(create_root_command().args(["status", "--fail-on", "stalled"])).code;
        if code != expected_code {
            failures.push(format!("status --fail-on stalled exits with {code}, expected {expected_code}"));
        }
    }
    failures
}

/// Returns the sum of the series that match a `selector` such as `name{op="read"}`.
fn sum_selected_series(scrape: &MetricsScrape, selector: &str) -> Option<f64> {
    let unquoted_selector = selector.replace('"', "");
    let mut parts = unquoted_selector.split_terminator(['{', ',', '}']);
    let name = parts.next().unwrap();
    scrape.sum_series(name, &Vec::from_iter(parts))
}

#[test]
fn recorded_cases_meet_their_expectations() {
    let directory = get_project_path("tests/data/cases");
    let cases: BTreeMap<String, CaseExpectations> =
        serde_json::from_str(&fs::read_to_string(directory.join("cases.json")).unwrap()).unwrap();
    assert_eq!(
        cases.len() + 1,
        list_file_names(&directory).len(),
        "expected cases.json and one recording for each case"
    );
    let mut report = String::new();
    for (name, case) in &cases {
        let recording_path = directory.join(format!("{name}.tar.zst"));
        let mut failures = find_verdict_failures(&recording_path, case);
        failures.extend(find_last_sample_failures(&recording_path, case));
        if !failures.is_empty() {
            report += &format!("{name}: {}\n  {}\n", case.about, failures.join("\n  "));
        }
    }
    assert!(report.is_empty(), "{report}");
}
