//! Replays each recording in `recordings/` and scores the verdicts against the labels in `NAME.truth.json`.
//!
//! Pass `--nocapture` to print the scores of each recording.

mod ablation;
mod score;

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use ioregime::monitor::Snapshot;
use ioregime::recording::{self, ReplayCompletionStatus};

use crate::support::{get_project_path, list_file_names};
use score::{AccuracyCounts, RecordingLabels, RecordingScores};

/// The minimum accuracy of a recording that has no entry in `KNOWN_LIMITATIONS`.
const REQUIRED_ACCURACY: f64 = 0.99;
/// The minimum accuracy of the resource and of the cause, over all recordings without an entry in `KNOWN_LIMITATIONS`.
const REQUIRED_DIAGNOSIS_ACCURACY: f64 = 0.95;

/// A recording whose accuracy is below `REQUIRED_ACCURACY` and must not decrease.
struct KnownLimitation {
    recording_name: &'static str,
    /// The measured accuracy, rounded down to three decimals.
    min_accuracy: f64,
    /// The reason for the wrong seconds.
    reason: &'static str,
}

const KNOWN_LIMITATIONS: [KnownLimitation; 1] = [KnownLimitation {
    recording_name: "guest-lustre-writers",
    min_accuracy: 0.978,
    reason: "one second has no sample",
}];

/// Returns the names of the recordings in `directory`, without their suffix.
fn list_recording_names(directory: &Path) -> Vec<String> {
    let file_names = list_file_names(directory);
    let names: Vec<_> = file_names.iter().filter_map(|name| Some(name.strip_suffix(".tar.zst")?.to_owned())).collect();
    assert!(!names.is_empty(), "expected a .tar.zst file in {directory:?}, found {file_names:?}");
    names
}

/// Replays `directory/name.tar.zst`, and returns the result of `convert` for each snapshot.
fn replay_snapshots<T>(directory: &Path, name: &str, convert: impl Fn(Snapshot) -> T) -> Vec<T> {
    let file = fs::File::open(directory.join(format!("{name}.tar.zst"))).unwrap();
    let mut results = Vec::new();
    let replay_end = recording::replay_recording(file, |snapshot| {
        results.push(convert(snapshot));
        ControlFlow::Continue(())
    });
    assert!(
        matches!(replay_end, Ok(ReplayCompletionStatus::Complete)),
        "replay of {name} returned {replay_end:?}, expected Ok(Complete)"
    );
    results
}

fn score_recording(directory: &Path, name: &str) -> RecordingScores {
    let verdicts = replay_snapshots(directory, name, |snapshot| snapshot.assessment.verdict);
    let mut scores = RecordingScores::default();
    RecordingLabels::read_labels(directory, name).score_verdicts(&verdicts, &mut scores);
    assert!(scores.regime.scored_seconds > 0, "the labels of {name} have no phase that is long enough to score");
    scores
}

#[test]
fn classifier_on_labelled_recordings_reaches_required_accuracy() {
    let directory = get_project_path("recordings");
    let recording_names = list_recording_names(&directory);
    for KnownLimitation { recording_name, .. } in &KNOWN_LIMITATIONS {
        assert!(
            recording_names.iter().any(|name| name == recording_name),
            "KNOWN_LIMITATIONS lists {recording_name}, but recordings/{recording_name}.tar.zst does not exist"
        );
    }

    let mut failures = Vec::new();
    let mut resource_total = AccuracyCounts::default();
    let mut cause_total = AccuracyCounts::default();
    for name in recording_names {
        let RecordingScores { regime, resource, cause, false_alarm_seconds, .. } = score_recording(&directory, &name);
        let accuracy = regime.compute_accuracy();
        let limitation = KNOWN_LIMITATIONS.iter().find(|limitation| limitation.recording_name == name);
        let reason = limitation.map_or("", |limitation| limitation.reason);
        println!(
            "{name:<26} regime {regime}  resource {resource}  cause {cause}  false {false_alarm_seconds}  {reason}"
        );
        let min_accuracy = limitation.map_or(REQUIRED_ACCURACY, |limitation| limitation.min_accuracy);
        if accuracy < min_accuracy {
            failures.push(format!("accuracy of {name} is {accuracy:.4}, expected at least {min_accuracy}"));
        }
        if false_alarm_seconds > 0 {
            failures.push(format!("{name} has a false alarm in {false_alarm_seconds} s, expected none"));
        }
        if limitation.is_none() {
            resource_total.add_counts(resource);
            cause_total.add_counts(cause);
        }
    }
    for (field, total) in [("resource", resource_total), ("cause", cause_total)] {
        let accuracy = total.compute_accuracy();
        if accuracy < REQUIRED_DIAGNOSIS_ACCURACY {
            failures.push(format!(
                "accuracy of the {field} is {accuracy:.4}, expected at least {REQUIRED_DIAGNOSIS_ACCURACY}"
            ));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
