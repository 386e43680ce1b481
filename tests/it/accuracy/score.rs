//! Scores verdicts against the labels in `NAME.truth.json`, as `tools/score` does.

use std::path::Path;
use std::{fmt, fs};

use ioregime::regime::{NodeVerdict, Regime};
use serde::Deserialize;
use wildmatch::WildMatch;

/// The number of seconds at the start of each phase that are not scored.
const GRACE_PERIOD_SECONDS: usize = 10;
/// The maximum time in milliseconds by which a verdict may precede the second to which the verdict is assigned.
const JITTER_TOLERANCE_MS: i64 = 250;
/// The maximum error of a correct utilization.
const UTILIZATION_TOLERANCE: f64 = 0.15;

/// The ground-truth labels of one recording, deserialized from `NAME.truth.json`.
#[derive(Deserialize)]
pub struct RecordingLabels {
    phases: Vec<LabelledPhase>,
}

impl RecordingLabels {
    /// Reads the labels of the recording `directory/name.tar.zst`.
    pub fn read_labels(directory: &Path, name: &str) -> Self {
        let path = directory.join(format!("{name}.truth.json"));
        let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {path:?}: {error}"));
        serde_json::from_str(&text).unwrap()
    }

    /// Adds the labelled seconds of `verdicts` to `scores`.
    pub fn score_verdicts(&self, verdicts: &[NodeVerdict], scores: &mut RecordingScores) {
        for phase in &self.phases {
            for verdict in phase.index_verdicts_by_second(verdicts).into_iter().skip(GRACE_PERIOD_SECONDS) {
                phase.score_second(verdict, scores);
            }
        }
    }
}

/// The labels of the interval `start_ms..end_ms`.
#[derive(Deserialize)]
struct LabelledPhase {
    start_ms: i64,
    end_ms: i64,
    regime: Regime,
    /// The regimes that are scored as correct. If the list is empty, only `regime` is correct.
    #[serde(default, rename = "accept")]
    accepted_regimes: Vec<Regime>,
    /// A glob pattern for the limiting resource.
    resource: Option<String>,
    /// The cause, as a string because a label may name a cause that `Cause` lacks.
    cause: Option<String>,
    /// The used share of the tightest limit.
    utilization: Option<f64>,
    /// Whether an earlier phase has saturated the resource with similar requests.
    #[serde(default)]
    capacity_observed: bool,
}

impl LabelledPhase {
    fn get_accepted_regimes(&self) -> &[Regime] {
        if self.accepted_regimes.is_empty() { std::slice::from_ref(&self.regime) } else { &self.accepted_regimes }
    }

    /// Adds one second to `scores`. A second without a `verdict` has the wrong regime and cause.
    fn score_second(&self, verdict: Option<&NodeVerdict>, scores: &mut RecordingScores) {
        let accepted_regimes = self.get_accepted_regimes();
        let is_correct = verdict.is_some_and(|verdict| accepted_regimes.contains(&verdict.regime));
        let is_alarm = verdict.is_some_and(|verdict| verdict.regime.is_saturated_or_stalled());
        let is_alarm_allowed = accepted_regimes.iter().any(|regime| regime.is_saturated_or_stalled());
        scores.regime.add_second(is_correct);
        scores.false_alarm_seconds += u32::from(is_alarm && !is_alarm_allowed);
        if is_correct
            && is_alarm
            && let Some(pattern) = &self.resource
        {
            let name = verdict.and_then(|verdict| verdict.resource.as_deref()).unwrap_or_default();
            scores.resource.add_second(matches_glob(pattern, name));
        }
        if self.capacity_observed
            && let Some(expected) = self.utilization
        {
            let estimate = verdict.and_then(|verdict| verdict.utilization);
            scores
                .utilization
                .add_second(estimate.is_some_and(|estimate| (estimate - expected).abs() <= UTILIZATION_TOLERANCE));
        }
        if let Some(expected_cause) = self.cause.as_deref() {
            scores
                .cause
                .add_second(verdict.and_then(|verdict| verdict.cause).map(<&str>::from) == Some(expected_cause));
        }
    }

    /// Returns the last of `verdicts` in each second of the phase, or `None` for a second without a verdict.
    fn index_verdicts_by_second<'a>(&self, verdicts: &'a [NodeVerdict]) -> Vec<Option<&'a NodeVerdict>> {
        let duration_seconds = ((self.end_ms - self.start_ms) as f64 / 1000.0).round_ties_even() as i64;
        let mut verdicts_by_second = vec![None; duration_seconds as usize];
        for verdict in verdicts {
            let second = (verdict.time_ms - self.start_ms + JITTER_TOLERANCE_MS).div_euclid(1000);
            if (0..duration_seconds).contains(&second) {
                verdicts_by_second[second as usize] = Some(verdict);
            }
        }
        verdicts_by_second
    }
}

/// Returns whether `name` matches `pattern`, which may have `*`, `?` and character ranges such as `[d-g]`.
fn matches_glob(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('[') else { return WildMatch::new(pattern).matches(name) };
    let [first, '-', last, ']', ref suffix @ ..] = Vec::from_iter(rest.chars())[..] else {
        panic!("expected a range such as [d-g] in the resource pattern {pattern:?}");
    };
    (first..=last).any(|character| matches_glob(&format!("{prefix}{character}{}", String::from_iter(suffix)), name))
}

/// The scores of one recording.
#[derive(Default)]
pub struct RecordingScores {
    /// The seconds with an accepted regime.
    pub regime: AccuracyCounts,
    /// Of the correct alarms in phases that name a resource, the seconds with that resource.
    pub resource: AccuracyCounts,
    /// Of the seconds in phases that name a cause, those with that cause.
    pub cause: AccuracyCounts,
    /// Of the seconds in phases whose capacity has been observed, those with a correct utilization.
    pub utilization: AccuracyCounts,
    /// The seconds with a saturated or stalled verdict in a phase that accepts no such regime.
    pub false_alarm_seconds: u32,
}

/// The number of scored and of correct seconds for one field of the verdict.
#[derive(Clone, Copy, Default)]
pub struct AccuracyCounts {
    /// The seconds that have a label for the field.
    pub scored_seconds: u32,
    /// The scored seconds in which the field is correct.
    pub correct_seconds: u32,
}

impl AccuracyCounts {
    fn add_second(&mut self, is_correct: bool) {
        self.add_counts(Self { scored_seconds: 1, correct_seconds: is_correct.into() });
    }

    /// Adds the seconds of `other`.
    pub fn add_counts(&mut self, other: Self) {
        self.scored_seconds += other.scored_seconds;
        self.correct_seconds += other.correct_seconds;
    }

    /// Returns the fraction of the scored seconds that are correct, or 0 if none was scored.
    pub fn compute_accuracy(self) -> f64 {
        f64::from(self.correct_seconds) / f64::from(self.scored_seconds.max(1))
    }
}

impl fmt::Display for AccuracyCounts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:>3}/{:<3}", self.correct_seconds, self.scored_seconds)
    }
}

#[test]
fn glob_with_wildcard_or_range_matches_only_those_names() {
    assert!(matches_glob("fs-OST*", "fs-OST0001") && !matches_glob("fs-OST*", "fs-MDT0000"));
    assert!(matches_glob("vd[d-g]", "vdg") && !matches_glob("vd[d-g]", "vdc"));
}
