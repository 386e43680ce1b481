//! An interval with one verdict, and the selection of the sample that represents it.

use std::cmp::Reverse;

use crate::monitor::Snapshot;
use crate::monitor::condition_group::ConditionGroup;
use crate::regime::{ConditionKind, NodeVerdict};

/// The age of an episode before which its moving averages still include the previous load.
const SETTLING_SECONDS: f64 = 3.0;
/// The time by which a verdict follows a change of load. The last samples of an episode, within this time of its end,
/// already measure the next load.
const VERDICT_DELAY_SECONDS: f64 = 6.0;
/// A candidate is confirmed once the age of the episode has grown by this factor. In a long episode, the confirmed
/// sample therefore lies between 4/9 and 2/3 of the duration.
const CONFIRMATION_AGE_RATIO: f64 = 1.5;

/// A time interval in which the verdict has one regime, one cause and one resource, and lists the same conditions.
#[derive(Clone, Debug)]
pub struct RegimeEpisode {
    /// The Unix time of the first sample, in milliseconds.
    pub start_ms: i64,
    /// The monotonic time of the first sample, in milliseconds.
    pub start_monotonic_ms: u64,
    /// The time from the first to the latest sample of the episode.
    pub duration_seconds: f64,
    /// The verdict of a sample that is at least `SETTLING_SECONDS` after the start and `VERDICT_DELAY_SECONDS` before
    /// the end, or else of the first sample. Only its most urgent condition is retained, which bounds its size.
    pub verdict: NodeVerdict,
    /// The monotonic time of `verdict`, in milliseconds.
    pub verdict_monotonic_ms: u64,
    /// The conditions at the time of `verdict`.
    pub condition_groups: Vec<ConditionGroup>,
    candidate: Option<Box<CandidateSample>>,
}

/// The sample that replaces `RegimeEpisode::verdict` if the episode continues for long enough after it.
#[derive(Clone, Debug)]
struct CandidateSample {
    verdict: NodeVerdict,
    monotonic_ms: u64,
    condition_groups: Vec<ConditionGroup>,
    /// The duration of the episode at which the replacement takes place.
    confirmation_seconds: f64,
}

/// Orders episodes by the severity of a degraded regime, then by the most urgent condition, and then by duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EpisodePriority {
    severity: u8,
    condition: Option<Reverse<ConditionKind>>,
    duration_seconds: u64,
}

impl RegimeEpisode {
    /// Starts an episode with the verdict of `snapshot`.
    pub fn from_snapshot(snapshot: &Snapshot) -> Self {
        let verdict = &snapshot.assessment.verdict;
        Self {
            start_ms: verdict.time_ms,
            start_monotonic_ms: snapshot.sample.time.monotonic_ms,
            duration_seconds: 0.0,
            verdict: clone_with_first_condition(verdict),
            verdict_monotonic_ms: snapshot.sample.time.monotonic_ms,
            condition_groups: ConditionGroup::list_groups(&verdict.conditions),
            candidate: None,
        }
    }

    /// Extends the duration to the time of `snapshot`, and returns whether `snapshot` belongs to this episode.
    pub fn extend_duration_to_snapshot(&mut self, snapshot: &Snapshot) -> bool {
        let verdict = &snapshot.assessment.verdict;
        let monotonic_ms = snapshot.sample.time.monotonic_ms;
        let age_seconds = monotonic_ms.saturating_sub(self.start_monotonic_ms) as f64 / 1e3;
        self.duration_seconds = age_seconds;
        let groups = ConditionGroup::list_groups(&verdict.conditions);
        let is_same_episode = verdict.regime == self.verdict.regime
            && verdict.cause == self.verdict.cause
            && verdict.resource == self.verdict.resource
            && groups.len() == self.condition_groups.len()
            && groups.iter().zip(&self.condition_groups).all(|(group, earlier)| group.has_same_resources(earlier));
        if !is_same_episode {
            self.candidate = None;
            return false;
        }
        if let Some(candidate) = self.candidate.take_if(|candidate| age_seconds >= candidate.confirmation_seconds) {
            self.verdict = candidate.verdict;
            self.verdict_monotonic_ms = candidate.monotonic_ms;
            self.condition_groups = candidate.condition_groups;
        }
        if self.candidate.is_none() && age_seconds >= SETTLING_SECONDS {
            self.candidate = Some(Box::new(CandidateSample {
                verdict: clone_with_first_condition(verdict),
                monotonic_ms,
                condition_groups: groups,
                confirmation_seconds: (age_seconds + VERDICT_DELAY_SECONDS).max(age_seconds * CONFIRMATION_AGE_RATIO),
            }));
        }
        true
    }

    /// Returns whether the sample at `monotonic_ms` is the source of `verdict`, or may become that source later.
    pub fn retains_sample(&self, monotonic_ms: u64) -> bool {
        self.verdict_monotonic_ms == monotonic_ms
            || self.candidate.as_ref().is_some_and(|candidate| candidate.monotonic_ms == monotonic_ms)
    }

    /// Returns the sort key for selecting the most severe episode and for evicting the lowest-priority episode.
    pub fn get_priority(&self) -> EpisodePriority {
        let regime = self.verdict.regime;
        EpisodePriority {
            severity: if regime.is_degraded() { regime.get_severity() } else { 0 },
            condition: self.condition_groups.first().map(|group| Reverse(group.kind)),
            duration_seconds: self.duration_seconds as u64,
        }
    }

    pub(super) fn get_end_monotonic_ms(&self) -> u64 {
        self.start_monotonic_ms + (self.duration_seconds * 1e3).ceil() as u64
    }
}

fn clone_with_first_condition(verdict: &NodeVerdict) -> NodeVerdict {
    NodeVerdict { conditions: verdict.conditions.iter().take(1).cloned().collect(), ..verdict.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::{Monitor, SampleInputs};
    use crate::sys::clock::SampleTime;
    use crate::sys::rootfs::MemoryRootFs;

    fn create_snapshot(second: u64) -> Snapshot {
        let time = SampleTime { unix_ms: second as i64 * 1000, monotonic_ms: second * 1000 };
        Monitor::default().sample_and_classify(&mut MemoryRootFs::default(), time, false, SampleInputs::default())
    }

    #[test]
    fn verdict_is_never_from_end_of_episode_and_is_from_middle_of_long_episode() {
        let mut episode = RegimeEpisode::from_snapshot(&create_snapshot(0));
        for second in 1..300 {
            assert!(episode.extend_duration_to_snapshot(&create_snapshot(second)));
            let expected_seconds = match second {
                ..9 => 0..=0,
                9..20 => 3..=second - 6,
                _ => second * 2 / 5..=second * 2 / 3,
            };
            let verdict_second = episode.verdict_monotonic_ms / 1000;
            assert!(
                expected_seconds.contains(&verdict_second),
                "after {second} s the verdict is from second {verdict_second}, expected {expected_seconds:?}"
            );
            assert_eq!(episode.verdict.time_ms as u64, episode.verdict_monotonic_ms);
        }
    }
}
