//! The cause `maintenance`: an md check or resync slows the jobs.

use crate::regime::features::QueueFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence};

/// Matches an array, or a member of one, whose latency is saturated while an md operation runs.
pub fn detect_maintenance(queue: &QueueFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let maintenance = queue.context.maintenance.as_ref()?;
    let latency = queue.latency?;
    if latency.baseline_ratio < queue.get_saturated_ratio(thresholds)
        || queue.concurrency < thresholds.min_limited_tasks
    {
        return None;
    }
    Some(Finding {
        rule: Rule::Maintenance,
        regime: queue.request_kind.get_saturated_regime(),
        cause: Cause::Maintenance,
        confidence: Confidence::from_is_firm(latency.is_baseline_measured()),
        evidence: Evidence::Maintenance(maintenance.clone()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::features::Maintenance;
    use crate::regime::rules::test_support::*;

    #[test]
    fn slow_array_matches_only_during_md_operation() {
        for (has_operation, concurrency, baseline_ratio, source, expected) in [
            (true, 0.7, 20.0, BaselineSource::Unloaded, Some(Firm)),
            (true, 0.7, 20.0, BaselineSource::Prior, Some(Tentative)),
            (true, 0.7, 1.5, BaselineSource::Unloaded, None),
            (true, 0.1, 20.0, BaselineSource::Unloaded, None),
            (false, 0.7, 20.0, BaselineSource::Unloaded, None),
        ] {
            let mut queue = create_queue(concurrency, create_latency(baseline_ratio, 1.0, source));
            queue.context.maintenance = has_operation.then(|| Maintenance { array: "md0".into(), action: "check" });
            assert_eq!(get_confidence(detect_maintenance(&queue, &Thresholds::default())), expected, "{queue:?}");
        }
    }
}
