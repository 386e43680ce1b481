//! The cause `cgroup_limit`: an I/O limit of a cgroup binds.

use crate::regime::features::QueueFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence, Regime};

/// Matches a disk on which a cgroup uses its whole limit while its tasks wait.
pub fn detect_cgroup_limit(queue: &QueueFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let cgroup = queue.context.cgroup.as_ref()?;
    let is_reached = cgroup.usage_ratio >= 1.0 - thresholds.rate_tolerance_fraction;
    (is_reached && cgroup.wait_fraction >= thresholds.min_limited_tasks).then(|| Finding {
        rule: Rule::CgroupLimit,
        regime: Regime::Client,
        cause: Cause::CgroupLimit,
        confidence: Confidence::Firm,
        evidence: Evidence::CgroupLimit(cgroup.clone()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::features::CgroupUsage;
    use crate::regime::rules::test_support::*;

    #[test]
    fn cgroup_matches_only_at_its_limit_with_waiting_tasks() {
        for (usage_ratio, wait_fraction, expected) in [(1.0, 0.97, Some(Firm)), (0.6, 0.97, None), (1.0, 0.05, None)] {
            let mut queue = create_queue(0.2, None);
            queue.context.cgroup = Some(CgroupUsage {
                limit_path: "io.max".into(),
                key: "riops",
                limit: 30.0,
                usage_ratio,
                wait_fraction,
            });
            assert_eq!(get_confidence(detect_cgroup_limit(&queue, &Thresholds::default())), expected, "{queue:?}");
        }
    }
}
