//! Reads the finding of each interval of one resource, and yields the finding that has persisted.

use strum::{EnumCount, VariantArray};

use super::finding::Finding;
use super::model::debounce::VoteWindow;
use super::thresholds::Thresholds;
use super::verdict::Regime;

/// The findings that confirm each other, in order of precedence. A saturation can alternate between two causes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumCount, VariantArray)]
pub enum FindingGroup {
    /// The storage or the link is saturated.
    Saturation,
    /// Locks are contended.
    Contention,
    /// A limit on this node binds.
    ClientLimit,
    /// Jobs wait, and no limit is shown.
    Wait,
}

impl FindingGroup {
    /// Returns the group of `finding`.
    pub fn from_finding(finding: &Finding) -> Self {
        match finding.regime {
            Regime::Iops | Regime::Bandwidth | Regime::Metadata | Regime::Network | Regime::Stalled => Self::Saturation,
            Regime::Contention => Self::Contention,
            Regime::Client => Self::ClientLimit,
            Regime::Latency | Regime::Unknown | Regime::Idle | Regime::Healthy => Self::Wait,
        }
    }
}

/// The recent findings of one resource.
#[derive(Debug, Default)]
pub struct FindingVotes {
    /// The state of each group, indexed by its discriminant.
    groups: [GroupVotes; FindingGroup::COUNT],
}

#[derive(Debug, Default)]
struct GroupVotes {
    votes: VoteWindow,
    /// The finding that represents the group.
    reported: Option<Box<Finding>>,
    /// The previous finding, if it disagrees with `reported`.
    candidate: Option<Box<Finding>>,
}

impl FindingVotes {
    /// Adds the findings of one interval, in order of precedence. Each group votes by itself, so a limit that holds
    /// throughout is confirmed even if a group of higher precedence matches in some of the intervals.
    pub fn add_findings(&mut self, findings: &[Finding], thresholds: &Thresholds) {
        for (&group, state) in FindingGroup::VARIANTS.iter().zip(&mut self.groups) {
            let finding = findings.iter().find(|finding| FindingGroup::from_finding(finding) == group);
            if let Some(finding) = finding {
                state.update_reported_finding(finding, thresholds);
            }
            // Jobs still wait while a limit is being confirmed, so the regime does not pass through `healthy`.
            let continues_wait = group == FindingGroup::Wait && state.votes.is_active() && !findings.is_empty();
            state.votes.add_vote(finding.is_some() || continues_wait, thresholds);
        }
    }

    /// Repeats the last vote, for an interval that shows nothing because its requests are still in flight.
    pub fn repeat_last_vote(&mut self, thresholds: &Thresholds) {
        for state in &mut self.groups {
            state.votes.add_vote(state.votes.get_last_vote(), thresholds);
        }
    }

    /// Returns the finding of the first group that has persisted.
    pub fn find_active_finding(&self) -> Option<&Finding> {
        self.groups.iter().find(|state| state.votes.is_active())?.reported.as_deref()
    }

    /// Returns the finding of `group`, whether or not it has persisted.
    pub fn find_latest_finding(&self, group: FindingGroup) -> Option<&Finding> {
        self.groups[group as usize].reported.as_deref()
    }

    /// Returns the votes of `group`.
    pub fn get_votes(&self, group: FindingGroup) -> VoteWindow {
        self.groups[group as usize].votes
    }

    /// Returns the first group that has a recent vote.
    pub fn find_recent_group(&self, thresholds: &Thresholds) -> Option<FindingGroup> {
        FindingGroup::VARIANTS.iter().copied().find(|&group| self.get_votes(group).has_recent_vote(thresholds))
    }
}

impl GroupVotes {
    /// Reports `finding`, unless it is the first one to disagree with the finding that is being reported.
    fn update_reported_finding(&mut self, finding: &Finding, thresholds: &Thresholds) {
        let agrees = |other: &Option<Box<Finding>>| {
            other.as_ref().is_some_and(|other| {
                other.regime == finding.regime && other.cause == finding.cause && other.confidence == finding.confidence
            })
        };
        if !self.votes.has_recent_vote(thresholds) || agrees(&self.reported) || agrees(&self.candidate) {
            self.reported = Some(Box::new(finding.clone()));
            self.candidate = None;
        } else {
            self.candidate = Some(Box::new(finding.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::finding::{Evidence, Rule};
    use crate::regime::verdict::{Cause, Confidence};

    fn create_finding(cause: Cause) -> Finding {
        let regime = match cause {
            Cause::SynchronousIo => Regime::Latency,
            Cause::RpcSlots => Regime::Client,
            _ => Regime::Iops,
        };
        Finding {
            rule: Rule::OwnQueue,
            regime,
            cause,
            confidence: Confidence::Firm,
            evidence: Evidence::CapacityReached,
        }
    }

    /// Adds one finding for each of `causes`, and returns the cause that is reported after the last one.
    fn find_reported_cause(causes: &[Cause]) -> Option<Cause> {
        let mut votes = FindingVotes::default();
        for &cause in causes {
            votes.add_findings(&[create_finding(cause)], &Thresholds::default());
        }
        votes.find_active_finding().map(|finding| finding.cause)
    }

    #[test]
    fn constant_limit_is_reported_while_saturation_matches_in_every_other_interval() {
        let findings = [Cause::OwnLoad, Cause::RpcSlots].map(create_finding);
        let mut votes = FindingVotes::default();
        for interval_index in 0..10 {
            votes.add_findings(&findings[interval_index % 2..], &Thresholds::default());
        }
        assert_eq!(votes.find_active_finding().map(|finding| finding.cause), Some(Cause::RpcSlots));
    }

    #[test]
    fn causes_of_one_group_confirm_each_other_and_change_after_two_intervals() {
        use Cause::{ExternalLoad, OwnLoad};
        assert_eq!(find_reported_cause(&[OwnLoad, ExternalLoad, OwnLoad]), None);
        assert_eq!(find_reported_cause(&[OwnLoad, ExternalLoad, OwnLoad, ExternalLoad]), Some(OwnLoad));
        assert_eq!(find_reported_cause(&[OwnLoad, OwnLoad, ExternalLoad, ExternalLoad]), Some(ExternalLoad));
    }

    #[test]
    fn wait_persists_until_saturation_is_confirmed() {
        let mut causes = vec![Cause::SynchronousIo; 4];
        causes.extend([Cause::OwnLoad; 3]);
        assert_eq!(find_reported_cause(&causes), Some(Cause::SynchronousIo));
        causes.push(Cause::OwnLoad);
        assert_eq!(find_reported_cause(&causes), Some(Cause::OwnLoad));
    }
}
