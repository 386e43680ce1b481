//! Reads the ZFS pools of a `Sample`, and yields the assessment of each suspended pool.

use super::served_disks::iter_pool_targets;
use super::{AdapterContext, AdapterOutput};
use crate::regime::assessment::Assessment;
use crate::regime::features::PoolFeatures;
use crate::regime::rules::{POOL_RULES, apply_rules};
use crate::regime::verdict::{ResourceKind, ResourceLoad};
use crate::source::Sample;
use crate::source::zfs::{PoolState, get_pool_name};

/// Adds the suspended pools to `output`. The state is exact, so the finding needs no votes.
pub fn assess_pools(context: &AdapterContext, output: &mut AdapterOutput) {
    let sample = context.sample;
    for pool in sample.zfs.get().into_iter().flat_map(|zfs| zfs.iter_pools()) {
        let features = PoolFeatures { is_suspended: pool.state == Some(PoolState::Suspended) };
        let Some(finding) = apply_rules(POOL_RULES, &features, context.thresholds) else { continue };
        let target_names: Vec<_> = iter_pool_targets(sample, &pool.name).cloned().collect();
        let is_served = !target_names.is_empty() || has_target_mount(sample, &pool.name);
        output.assessments.push(Assessment {
            served_targets: is_served.then_some(target_names),
            ..Assessment::new(ResourceKind::Pool, &pool.name, ResourceLoad::default(), Some(finding))
        });
    }
}

/// Returns whether a Lustre target is mounted from the pool `pool_name`. The mount table stays readable while Lustre's
/// own files block.
fn has_target_mount(sample: &Sample, pool_name: &str) -> bool {
    let mut mounts = sample.mounts.get().into_iter().flat_map(|table| table.mounts.iter());
    mounts.any(|mount| mount.fs_type.starts_with("lustre") && get_pool_name(&mount.source) == pool_name)
}
