//! Adds each sample to an open incident: extends or starts an episode, and selects the verdict at the peak.

use std::sync::Arc;

use super::{Incident, IncidentEpisode, Victim};
use crate::monitor::condition_group::ConditionGroup;
use crate::regime::{ConditionKind, Confidence, NodeVerdict, Regime};
use crate::sys::clock::{SAMPLE_PERIOD, SampleTime};

/// The maximum length of `Incident::episodes`.
const MAX_EPISODE_COUNT: usize = 16;

/// The parts of one sample that an incident uses.
#[derive(Clone, Copy)]
pub struct IncidentSample<'a> {
    /// The time of the sample.
    pub time: SampleTime,
    /// The verdict of the node.
    pub verdict: &'a NodeVerdict,
    /// The batch jobs that wait for storage.
    pub victims: &'a [Victim],
}

impl IncidentSample<'_> {
    /// Returns whether `condition` holds, or for `None` whether the node is saturated or stalled.
    pub(super) fn is_affected(&self, condition: Option<ConditionKind>) -> bool {
        match condition {
            Some(kind) => self.verdict.conditions.iter().any(|condition| condition.kind == kind),
            None => self.verdict.regime.is_saturated_or_stalled(),
        }
    }

    /// Returns an episode that consists of this sample, with no wait.
    fn create_episode(&self, condition: Option<ConditionKind>) -> IncidentEpisode {
        let verdict = self.verdict;
        let unix_ms = self.time.unix_ms;
        let episode = IncidentEpisode { start_ms: unix_ms, end_ms: unix_ms, ..IncidentEpisode::default() };
        match verdict.conditions.iter().find(|candidate| Some(candidate.kind) == condition) {
            Some(condition) => IncidentEpisode { resource: Some(condition.resource.clone()), ..episode },
            None => IncidentEpisode {
                regime: Some(verdict.regime),
                cause: verdict.cause,
                resource: verdict.resource.clone(),
                ..episode
            },
        }
    }
}

/// Orders the samples of one episode. A sample that names who is involved explains more than one with a longer wait.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct PeakRank {
    condition_count: usize,
    is_firm: bool,
    has_consumers: bool,
    has_victims: bool,
    waiting_tasks: f64,
}

impl PeakRank {
    fn from_sample(sample: IncidentSample, condition: Option<ConditionKind>) -> Self {
        let verdict = sample.verdict;
        Self {
            condition_count: verdict.conditions.iter().filter(|candidate| Some(candidate.kind) == condition).count(),
            is_firm: verdict.confidence == Confidence::Firm,
            has_consumers: !verdict.top_consumers.is_empty(),
            has_victims: !sample.victims.is_empty(),
            waiting_tasks: verdict.waiting_tasks.unwrap_or(0.0),
        }
    }
}

/// The values that an incident keeps of one sample.
struct Peak {
    verdict: NodeVerdict,
    omitted_condition_count: usize,
    victims: Vec<Victim>,
}

impl Peak {
    fn from_sample(sample: IncidentSample) -> Self {
        let groups = ConditionGroup::list_groups(&sample.verdict.conditions);
        let omitted_condition_count = groups.iter().map(|group| group.omitted_count).sum();
        let conditions = groups.into_iter().flat_map(|group| group.listed).collect();
        let verdict = NodeVerdict { conditions, ..sample.verdict.clone() };
        Self { verdict, omitted_condition_count, victims: sample.victims.to_vec() }
    }
}

/// The state of an open incident that its record does not store.
pub(super) struct IncidentTracker {
    /// The monotonic time of the latest affected sample.
    pub last_active_ms: u64,
    /// The rank of the peak of the latest episode, or `None` if that episode has ended.
    peak_rank: Option<PeakRank>,
    /// The peak of the latest episode, until that episode is the worst and the peak moves into the incident.
    pending_peak: Option<Peak>,
}

impl IncidentTracker {
    pub fn new(time: SampleTime) -> Self {
        Self { last_active_ms: time.monotonic_ms, peak_rank: None, pending_peak: None }
    }

    /// Updates `incident` with `sample`, and returns whether `incident` has changed.
    pub fn add_sample(&mut self, incident: &mut Arc<Incident>, sample: IncidentSample) -> bool {
        if sample.is_affected(incident.condition) {
            self.add_affected_sample(Arc::make_mut(incident), sample);
            return true;
        }
        let has_episode_ended = self.peak_rank.take().is_some();
        if has_episode_ended {
            Arc::make_mut(incident).end_at_last_sample();
        }
        has_episode_ended
    }

    fn add_affected_sample(&mut self, incident: &mut Incident, sample: IncidentSample) {
        let new_episode = sample.create_episode(incident.condition);
        if self.peak_rank.is_none() || !incident.episodes.last().is_some_and(|last| last.has_same_verdict(&new_episode))
        {
            self.peak_rank = None;
            incident.episode_count += 1;
            incident.episodes.push(new_episode);
            incident.remove_minor_episodes();
        }
        let seconds = SAMPLE_PERIOD.as_secs_f64();
        self.last_active_ms = sample.time.monotonic_ms;
        // The wall clock can step back.
        incident.last_seen_ms = sample.time.unix_ms.max(incident.last_seen_ms);
        incident.end_ms = None;
        incident.active_seconds += seconds;
        let (episode, earlier_episodes) =
            incident.episodes.split_last_mut().expect("`incident.episodes` should contain the current episode");
        episode.end_ms = sample.time.unix_ms.max(episode.end_ms);
        episode.wait_seconds += seconds * sample.verdict.waiting_tasks.unwrap_or(0.0);

        let rank = Some(PeakRank::from_sample(sample, incident.condition));
        // The evidence of a stall gives its duration so far, so the latest of its equal samples is the peak.
        if rank > self.peak_rank || rank == self.peak_rank && episode.regime == Some(Regime::Stalled) {
            self.peak_rank = rank;
            self.pending_peak = Some(Peak::from_sample(sample));
        }
        let is_worst_episode = earlier_episodes.iter().all(|earlier| earlier.get_priority() <= episode.get_priority());
        if is_worst_episode && let Some(peak) = self.pending_peak.take() {
            incident.verdict = peak.verdict;
            incident.omitted_condition_count = peak.omitted_condition_count;
            incident.victims = peak.victims;
        }
    }
}

impl IncidentEpisode {
    fn has_same_verdict(&self, other: &Self) -> bool {
        self.regime == other.regime && self.cause == other.cause && self.resource == other.resource
    }

    /// Returns the sort key by which a stall is worse than a saturation, and otherwise the longer wait is worse. The
    /// duration is added to the wait, which a server does not measure.
    fn get_priority(&self) -> (bool, i64) {
        let duration_ms = self.end_ms.saturating_sub(self.start_ms);
        (self.regime == Some(Regime::Stalled), duration_ms.saturating_add((self.wait_seconds * 1e3) as i64))
    }
}

impl Incident {
    /// Sets `end_ms` to the time of the latest affected sample.
    pub(super) fn end_at_last_sample(&mut self) {
        self.end_ms = Some(self.last_seen_ms);
    }

    /// Makes this incident the continuation of `earlier`, which a previous process has stored.
    pub(super) fn merge_earlier_incident(&mut self, earlier: Self) {
        let find_max_priority = |incident: &Self| incident.episodes.iter().map(IncidentEpisode::get_priority).max();
        if find_max_priority(&earlier) > find_max_priority(self) {
            self.verdict = earlier.verdict;
            self.omitted_condition_count = earlier.omitted_condition_count;
            self.victims = earlier.victims;
        }
        self.id = earlier.id;
        self.start_ms = earlier.start_ms;
        self.active_seconds += earlier.active_seconds;
        self.episode_count = self.episode_count.saturating_add(earlier.episode_count);
        self.episodes.splice(..0, earlier.episodes);
        self.remove_minor_episodes();
        self.recording = earlier.recording;
        self.recording_end_ms = earlier.recording_end_ms;
    }

    /// Removes the episodes of the lowest priority above `MAX_EPISODE_COUNT`, but never the latest.
    fn remove_minor_episodes(&mut self) {
        while self.episodes.len() > MAX_EPISODE_COUNT {
            let earlier_indexes = 0..self.episodes.len() - 1;
            let index = earlier_indexes.min_by_key(|&index| self.episodes[index].get_priority()).unwrap_or(0);
            self.episodes.remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::incident::create_test_verdict;
    use crate::monitor::condition_group::create_test_conditions;
    use crate::recording::create_test_time;
    use crate::regime::{Consumer, ConsumerKind};

    fn track_verdicts(condition: Option<ConditionKind>, verdicts: &[NodeVerdict]) -> Arc<Incident> {
        let mut incident = Arc::new(Incident { condition, ..Incident::default() });
        let mut tracker = IncidentTracker::new(create_test_time(0));
        for (second, verdict) in (0..).zip(verdicts) {
            tracker.add_sample(&mut incident, IncidentSample { time: create_test_time(second), verdict, victims: &[] });
        }
        incident
    }

    #[test]
    fn peak_is_in_episode_with_most_wait_unless_one_is_a_stall() {
        let mut verdicts = vec![create_test_verdict(Regime::Network, 50.0)];
        verdicts.extend([8.0, 30.0, 20.0, 9.0].map(|tasks| create_test_verdict(Regime::Iops, tasks)));
        verdicts.push(create_test_verdict(Regime::Bandwidth, 60.0));
        assert_eq!(track_verdicts(None, &verdicts).verdict, create_test_verdict(Regime::Iops, 30.0));
        verdicts.insert(0, create_test_verdict(Regime::Stalled, 1.0));
        assert_eq!(track_verdicts(None, &verdicts).verdict.regime, Regime::Stalled);
    }

    #[test]
    fn peak_prefers_verdict_with_consumer_to_longer_wait() {
        let mut verdicts = [40.0, 30.0, 50.0].map(|tasks| create_test_verdict(Regime::Iops, tasks));
        verdicts[1].top_consumers = vec![Consumer { kind: ConsumerKind::Job, name: "4711".into(), ratio: 0.9 }];
        assert_eq!(track_verdicts(None, &verdicts).verdict, verdicts[1]);
    }

    #[test]
    fn peak_of_stall_with_constant_wait_is_its_last_sample() {
        let verdicts = [1, 2, 3].map(|time_ms| NodeVerdict { time_ms, ..create_test_verdict(Regime::Stalled, 4.0) });
        assert_eq!(track_verdicts(None, &verdicts).verdict.time_ms, 3);
    }

    #[test]
    fn episode_list_keeps_worst_and_latest_episodes() {
        let mut verdicts = vec![create_test_verdict(Regime::Stalled, 1.0)];
        for tasks in (0..100).rev() {
            verdicts.extend([create_test_verdict(Regime::Idle, 0.0), create_test_verdict(Regime::Iops, tasks.into())]);
        }
        let incident = track_verdicts(None, &verdicts);
        let waits = Vec::from_iter(incident.episodes.iter().map(|episode| episode.wait_seconds as u32));
        assert_eq!(waits, [1, 99, 98, 97, 96, 95, 94, 93, 92, 91, 90, 89, 88, 87, 86, 0]);
        assert_eq!((incident.episode_count, incident.active_seconds), (101, 101.0));
    }

    #[test]
    fn peak_of_condition_has_most_resources_and_lists_three() {
        let verdicts = [1, 1000, 2].map(|count| NodeVerdict {
            conditions: create_test_conditions(ConditionKind::TargetFull, count),
            ..create_test_verdict(Regime::Idle, 0.0)
        });
        let incident = track_verdicts(Some(ConditionKind::TargetFull), &verdicts);
        assert_eq!((incident.verdict.conditions.len(), incident.omitted_condition_count), (3, 997));
        assert_eq!(incident.get_title(), "target_full on fs-OST0000");
    }
}
