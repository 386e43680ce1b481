//! Reads the intervals of one queue with their findings, and updates its baseline latency and its capacity.

use std::sync::Arc;

use crate::regime::features::QueueFeatures;
use crate::regime::finding::{Finding, Rule};
use crate::regime::model::baseline::LoadState;
use crate::regime::model::capacity::OperatingPoint;
use crate::regime::model::interval::QueueInterval;
use crate::regime::model::store::BaselineStore;
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence};
use crate::regime::votes::FindingGroup;

/// One interval in which job requests completed, after the rules have been applied to it.
pub struct ClassifiedInterval<'a> {
    /// The measurements.
    pub interval: &'a QueueInterval,
    /// The features of `interval`.
    pub features: &'a QueueFeatures,
    /// The finding of `interval` alone.
    pub finding: Option<&'a Finding>,
    /// The saturation that has persisted up to `interval`, if any.
    pub saturation: Option<&'a Finding>,
    /// The Unix time of the sample, in milliseconds.
    pub unix_ms: i64,
    /// The key of the baseline of the resource.
    pub baseline_key: &'a Arc<str>,
    /// The key of the common baseline of the resource's group.
    pub group_baseline_key: Option<&'a Arc<str>>,
}

/// The intervals whose meaning depends on the next one.
#[derive(Debug, Default)]
pub struct BaselineLearner {
    /// The last interval, if it was slow while the queue was not in a saturated regime.
    unconfirmed_interval: Option<Box<QueueInterval>>,
    previous_point: Option<OperatingPoint>,
}

impl BaselineLearner {
    /// Updates the baseline of the resource, and that of its group, from `classified`.
    pub fn learn_interval(
        &mut self,
        classified: &ClassifiedInterval,
        baselines: &mut BaselineStore,
        thresholds: &Thresholds,
    ) {
        let ClassifiedInterval { interval, features, saturation, unix_ms, .. } = *classified;
        let is_regime_saturated = saturation.is_some();
        let state = get_load_state(classified, thresholds);
        // A slow interval was no saturation if a normal one follows before the regime changes.
        let previous_slow_interval = self.unconfirmed_interval.take();
        if state == LoadState::Disturbed && !is_regime_saturated {
            self.unconfirmed_interval = Some(Box::new(*interval));
        }
        for key in classified.group_baseline_key.into_iter().chain([classified.baseline_key]) {
            let baseline = baselines.resources.get_value_for_update(key, unix_ms);
            baseline.learn_interval(interval, state, thresholds);
            if !is_regime_saturated && state == LoadState::Unsaturated {
                for unsaturated_interval in previous_slow_interval.as_deref().into_iter().chain([interval]) {
                    baseline.record_unsaturated_latency(unsaturated_interval);
                }
            }
        }

        let point = create_operating_point(classified, thresholds);
        let is_steady =
            self.previous_point.replace(point).is_some_and(|previous| point.is_steady_since(&previous, thresholds));
        if is_steady && features.has_queue && state != LoadState::Disturbed {
            let baseline = baselines.resources.get_value_for_update(classified.baseline_key, unix_ms);
            baseline.operating_points.learn_point(point, thresholds);
        }
    }
}

fn create_operating_point(classified: &ClassifiedInterval, thresholds: &Thresholds) -> OperatingPoint {
    let ClassifiedInterval { interval, features, finding, .. } = *classified;
    let is_own_queue = |finding: &Finding| finding.rule == Rule::OwnQueue && finding.confidence == Confidence::Firm;
    OperatingPoint {
        // Against a baseline without a queue, the latency alone shows saturation, and a plateau would be a coincidence.
        is_closed_loop: interval.is_closed_loop(thresholds) && !features.has_proven_headroom(thresholds),
        is_capacity: features.was_saturated && finding.is_some_and(is_own_queue),
        ..OperatingPoint::from_flow(&interval.flow)
    }
}

/// Returns what the baselines may learn from `classified`.
fn get_load_state(classified: &ClassifiedInterval, thresholds: &Thresholds) -> LoadState {
    let ClassifiedInterval { features, finding, saturation, .. } = *classified;
    if features.context.maintenance.is_some() {
        return LoadState::Disturbed;
    }
    if let Some(finding) = finding.filter(|finding| FindingGroup::from_finding(finding) == FindingGroup::Saturation) {
        let is_own_queue = finding.cause == Cause::OwnLoad && features.has_queue;
        return if is_own_queue { LoadState::OwnQueue } else { LoadState::Disturbed };
    }
    // External load delays every class of request, although only some classes may be slow enough for a finding.
    if saturation.is_some_and(|saturation| saturation.cause == Cause::ExternalLoad) {
        return LoadState::Disturbed;
    }
    // A rate limit can slow even a single job, so a disk that is never idle does not raise its baseline far.
    let may_be_throttled = !features.is_shared_queue
        && features.is_sustained
        && features.latency.is_some_and(|latency| latency.baseline_ratio >= thresholds.saturated_latency_ratio);
    if may_be_throttled { LoadState::OwnQueue } else { LoadState::Unsaturated }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::finding::Evidence;
    use crate::regime::model::flow::RequestFlow;
    use crate::regime::model::op_class::OpClass;
    use crate::regime::model::prior::{RequestProfile, StorageMedium};
    use crate::regime::verdict::Regime;

    /// Learns 30 intervals of 20 ms reads, and then 30 intervals of 800 ms reads that have no finding of their own and
    /// occur during `saturation`. Returns the baseline latency in seconds.
    fn learn_slow_intervals(saturation: Option<&Finding>) -> f64 {
        let thresholds = Thresholds::default();
        let baseline_key = Arc::from("fs-OST0000");
        let mut baselines = BaselineStore::default();
        let mut learner = BaselineLearner::default();
        for (latency_seconds, saturation) in [(0.02, None), (0.8, saturation)] {
            let flow = RequestFlow::from_reads(1.0 / latency_seconds, 4096.0, latency_seconds);
            let classified = ClassifiedInterval {
                interval: &QueueInterval::from_flow(flow, 1.0),
                features: &QueueFeatures::default(),
                finding: None,
                saturation,
                unix_ms: 0,
                baseline_key: &baseline_key,
                group_baseline_key: None,
            };
            for _ in 0..30 {
                learner.learn_interval(&classified, &mut baselines, &thresholds);
            }
        }
        let requests = RequestProfile { op_class: OpClass::Read, size_bytes: 4096.0, ops_per_second: 1.0 };
        let baseline = baselines.resources.get(&baseline_key).unwrap();
        baseline.estimate_latency(requests, StorageMedium::Rotational, &thresholds).seconds
    }

    #[test]
    fn interval_without_finding_raises_baseline_only_outside_external_load() {
        let external_load = Finding {
            rule: Rule::ExternalLoad,
            regime: Regime::Iops,
            cause: Cause::ExternalLoad,
            confidence: Confidence::Firm,
            evidence: Evidence::HighLatency { is_baseline_measured: true },
        };
        let saturated_seconds = learn_slow_intervals(Some(&external_load));
        assert!(saturated_seconds < 0.021, "baseline of {saturated_seconds} s after external load");
        let unsaturated_seconds = learn_slow_intervals(None);
        assert!(unsaturated_seconds > 0.4, "baseline of {unsaturated_seconds} s without saturation");
    }
}
