//! The cause `unmeasured_filesystem`: tasks wait for something that the daemon cannot see.

use crate::regime::features::NodeFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence, Regime};

/// Matches a node with an unmeasured file system, whose I/O pressure the measured requests do not explain.
pub fn detect_unmeasured_wait(node: &NodeFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let mount = node.unmeasured_mount.as_ref()?;
    node.has_unexplained_wait(thresholds).then(|| Finding {
        rule: Rule::UnmeasuredFilesystem,
        regime: Regime::Unknown,
        cause: Cause::UnmeasuredFilesystem,
        confidence: Confidence::Tentative,
        evidence: Evidence::UnexplainedWait { stall_fraction: node.stall_fraction, mount: mount.clone() },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_matches_only_if_unexplained_beside_unmeasured_mount() {
        for (stall_fraction, measured_concurrency, has_mount, expected) in
            [(0.9, 0.0, true, true), (0.9, 1.0, true, false), (0.1, 0.0, true, false), (0.9, 0.0, false, false)]
        {
            let unmeasured_mount = has_mount.then(|| "/gpfs (gpfs)".into());
            let node = NodeFeatures {
                stall_fraction,
                pressure_waiting_tasks: stall_fraction,
                measured_concurrency,
                unmeasured_mount,
                ..NodeFeatures::default()
            };
            assert_eq!(detect_unmeasured_wait(&node, &Thresholds::default()).is_some(), expected, "{node:?}");
        }
    }
}
