//! Reads the finding of each interval of one queue, and yields the finding that has persisted.
//!
//! Consecutive intervals are not enough for a queue: one slow request can span several intervals, and a node with
//! little I/O has no request in most of them.

use crate::regime::features::QueueFeatures;
use crate::regime::finding::{Finding, Rule};
use crate::regime::model::flow::RequestFlow;
use crate::regime::model::interval::QueueInterval;
use crate::regime::model::op_class::OpClass;
use crate::regime::model::slow_run::SlowRun;
use crate::regime::thresholds::Thresholds;
use crate::regime::votes::{FindingGroup, FindingVotes};

/// The recent findings of one queue.
#[derive(Debug, Default)]
pub struct FindingHistory {
    /// The findings of consecutive intervals.
    pub votes: FindingVotes,
    /// The decayed sum of the saturated intervals of the current episode, which the evidence describes.
    pub saturated_flow: Option<Box<RequestFlow>>,
    slow_run: SlowRun,
    slow_class: Option<SlowClass>,
}

/// The class of request that made the last interval saturated.
#[derive(Clone, Copy, Debug)]
struct SlowClass {
    op_class: OpClass,
    /// The time by which the next request of the class should have completed, in seconds on the monotonic clock.
    expiry_time: f64,
}

impl FindingHistory {
    /// Adds `findings`, which are those of `interval`. If the requests behind the previous finding are still in flight,
    /// repeats that finding instead.
    pub fn add_findings(
        &mut self,
        findings: &[Finding],
        features: &QueueFeatures,
        interval: &QueueInterval,
        thresholds: &Thresholds,
    ) {
        let now = interval.end_time;
        let finding = findings.first();
        let is_saturated =
            finding.is_some_and(|finding| FindingGroup::from_finding(finding) == FindingGroup::Saturation);
        let awaits_slow_class = self
            .slow_class
            .is_some_and(|slow| now <= slow.expiry_time && interval.flow.counters[slow.op_class].op_count == 0.0);
        let is_inconclusive = if interval.flow.has_completions() {
            awaits_slow_class && !is_saturated
        } else {
            awaits_slow_class || (!is_saturated && self.votes.find_recent_group(thresholds).is_some())
        };
        if is_inconclusive && interval.in_flight_at_end > 0 {
            self.votes.repeat_last_vote(thresholds);
            return;
        }

        let saturation_votes = self.votes.get_votes(FindingGroup::Saturation);
        if !saturation_votes.has_recent_vote(thresholds) && !self.slow_run.is_active(now, thresholds) {
            self.saturated_flow = None;
        }
        self.votes.add_findings(findings, thresholds);
        self.slow_class = None;
        let Some(latency) = features.latency else { return };
        if is_saturated && let Some((op_class, counters)) = interval.flow.find_dominant_class() {
            let expiry_time = now + thresholds.stall_latency_ratio * counters.get_mean_latency();
            self.slow_class = Some(SlowClass { op_class, expiry_time });
            self.saturated_flow.get_or_insert_default().add_with_decay(&interval.flow);
        }
        if finding.is_some_and(|finding| finding.rule == Rule::ExternalLoad) {
            self.slow_run.record_slow_interval(now, latency.baseline_ratio, thresholds);
        } else {
            self.slow_run.record_normal_interval();
        }
    }

    /// Returns the saturation that has persisted until `now`, in consecutive intervals or consecutive sparse requests.
    pub fn find_saturation(&self, now: f64, thresholds: &Thresholds) -> Option<&Finding> {
        let is_active =
            self.votes.get_votes(FindingGroup::Saturation).is_active() || self.slow_run.is_active(now, thresholds);
        if is_active { self.votes.find_latest_finding(FindingGroup::Saturation) } else { None }
    }
}
