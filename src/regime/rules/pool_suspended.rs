//! The cause `pool_suspended`: ZFS blocks all I/O to a pool after a failure, until an operator resumes it.

use crate::regime::features::PoolFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence, Regime};

/// Matches a suspended pool. Its disks show no outstanding request, because the requests wait inside ZFS.
pub fn detect_suspended_pool(pool: &PoolFeatures, _thresholds: &Thresholds) -> Option<Finding> {
    pool.is_suspended.then_some(Finding {
        rule: Rule::PoolSuspended,
        regime: Regime::Stalled,
        cause: Cause::PoolSuspended,
        confidence: Confidence::Firm,
        evidence: Evidence::PoolSuspended,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_suspended_pool_is_stalled() {
        for (is_suspended, expected) in [(true, Some(Regime::Stalled)), (false, None)] {
            let finding = detect_suspended_pool(&PoolFeatures { is_suspended }, &Thresholds::default());
            assert_eq!(finding.map(|finding| finding.regime), expected);
        }
    }
}
