//! Disables one rule, or changes one threshold, at a time, and prints the effect on the labelled recordings.
//!
//! `ABLATION_DIRECTORY` names a directory of further recordings, such as the output of `tools/mkscenarios`.

use std::path::PathBuf;
use std::sync::Arc;

use ioregime::canary::status::CanaryStatus;
use ioregime::regime::{Classifier, NodeVerdict, Rule, Thresholds};
use ioregime::source::Sample;
use strum::VariantArray;

use super::score::{RecordingLabels, RecordingScores};
use super::{list_recording_names, replay_snapshots};
use crate::support::get_project_path;

/// A threshold is divided and multiplied by this factor, which removes the effect of a clause in one direction.
const CHANGE_FACTOR: f64 = 10.0;

/// The inputs of the classifier in one recording, so that the files are parsed only once.
struct ParsedRecording {
    labels: RecordingLabels,
    samples: Vec<(Arc<Sample>, Vec<CanaryStatus>)>,
}

/// The errors of one set of thresholds on all recordings, in seconds.
#[derive(Clone, Copy, PartialEq)]
struct ErrorCounts {
    /// The seconds with a wrong regime.
    regime: i64,
    /// The sum of the seconds with a wrong resource, cause or utilization.
    detail: i64,
    /// The seconds whose regime, cause or confidence differs from that with the default thresholds.
    changed: i64,
}

fn classify_recordings(recordings: &[ParsedRecording], thresholds: &Thresholds) -> Vec<Vec<NodeVerdict>> {
    let classify_recording = |recording: &ParsedRecording| {
        let mut classifier = Classifier::default();
        classifier.thresholds = thresholds.clone();
        let samples = recording.samples.iter();
        samples.map(|(sample, canaries)| classifier.classify_sample(sample, canaries, None).verdict).collect()
    };
    recordings.iter().map(classify_recording).collect()
}

fn count_errors(
    recordings: &[ParsedRecording],
    thresholds: &Thresholds,
    default_verdicts: &[Vec<NodeVerdict>],
) -> ErrorCounts {
    let verdicts = classify_recordings(recordings, thresholds);
    let mut scores = RecordingScores::default();
    for (recording, verdicts) in recordings.iter().zip(&verdicts) {
        recording.labels.score_verdicts(verdicts, &mut scores);
    }
    let summarize = |verdict: &NodeVerdict| (verdict.regime, verdict.cause, verdict.confidence);
    let pairs = verdicts.iter().flatten().zip(default_verdicts.iter().flatten());
    let [regime, resource, cause, utilization] = [scores.regime, scores.resource, scores.cause, scores.utilization]
        .map(|counts| i64::from(counts.scored_seconds - counts.correct_seconds));
    ErrorCounts {
        regime,
        detail: resource + cause + utilization,
        changed: pairs.filter(|(verdict, default)| summarize(verdict) != summarize(default)).count() as i64,
    }
}

#[test]
#[ignore = "takes minutes; run by `.ci/long ablation`"]
fn no_change_of_one_rule_or_threshold_halves_errors() {
    let mut recordings = Vec::new();
    let extra_directory = std::env::var_os("ABLATION_DIRECTORY").map(PathBuf::from);
    for directory in [get_project_path("recordings")].into_iter().chain(extra_directory) {
        for name in list_recording_names(&directory) {
            let samples = replay_snapshots(&directory, &name, |snapshot| (snapshot.sample, snapshot.canaries));
            recordings.push(ParsedRecording { labels: RecordingLabels::read_labels(&directory, &name), samples });
        }
    }
    let default_verdicts = classify_recordings(&recordings, &Thresholds::default());
    let default_errors = count_errors(&recordings, &Thresholds::default(), &default_verdicts);
    println!("With the defaults: {} s wrong regime, {} s wrong detail.", default_errors.regime, default_errors.detail);
    println!("Each result is the increase of those two, and the seconds with any changed verdict.");

    let mut variants = Vec::new();
    for &rule in Rule::VARIANTS {
        let name: &str = rule.into();
        variants.push((format!("rule {name} off"), Thresholds { disabled_rule: Some(rule), ..Thresholds::default() }));
    }
    for index in 0..Thresholds::default().iter_values_mut().count() {
        for factor in [1.0 / CHANGE_FACTOR, CHANGE_FACTOR] {
            let mut thresholds = Thresholds::default();
            let (name, value) = thresholds.iter_values_mut().nth(index).unwrap();
            *value *= factor;
            variants.push((format!("{name} x {factor}"), thresholds));
        }
    }
    let mut improvements = Vec::new();
    for (label, thresholds) in variants {
        let errors = count_errors(&recordings, &thresholds, &default_verdicts);
        let regime_increase = errors.regime - default_errors.regime;
        let detail_increase = errors.detail - default_errors.detail;
        println!("{label:<42} {regime_increase:>+6} {detail_increase:>+6} {:>6}", errors.changed);
        if 2 * errors.regime < default_errors.regime && detail_increase <= 0 {
            improvements.push(label);
        }
    }
    assert!(improvements.is_empty(), "these changes halve the seconds with a wrong regime: {improvements:?}");
}
