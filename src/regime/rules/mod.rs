//! The rules: one pure function for each cause, from features to a [`Finding`].
//!
//! An earlier rule of a list takes precedence. To add a cause, add a file here, an entry in a list, and a
//! variant of `Evidence`; the compiler then requires its text in `explain`.

mod cgroup_limit;
mod dirty_limit;
mod external_load;
mod grant;
mod link_full;
mod lock_contention;
mod maintenance;
mod nfsd_threads;
mod no_response;
mod own_load;
mod pool_suspended;
mod probe;
mod recovery;
mod rpc_slots;
mod service_queue;
mod slow_device;
mod synchronous_io;
#[cfg(test)]
mod test_support;
mod unmeasured_filesystem;

use super::features::{
    LinkFeatures, NfsServerFeatures, NodeFeatures, PoolFeatures, ProbeFeatures, QueueFeatures, ServiceFeatures,
    StallFeatures,
};
use super::finding::Finding;
use super::thresholds::Thresholds;
use crate::source::lustre::RecoveryStatus;

/// A rule over features of type `F`.
pub type RuleFunction<F> = fn(&F, &Thresholds) -> Option<Finding>;

/// The rules of a disk, Lustre target or NFS mount. Slow storage also fills the limits of a client, so the rules for
/// the storage precede those for the client.
pub const QUEUE_RULES: &[RuleFunction<QueueFeatures>] = &[
    maintenance::detect_maintenance,
    slow_device::detect_slow_device,
    own_load::detect_slow_flush,
    external_load::detect_external_load,
    own_load::detect_own_queue,
    own_load::detect_configured_limit,
    own_load::detect_observed_capacity,
    lock_contention::detect_lock_contention,
    cgroup_limit::detect_cgroup_limit,
    rpc_slots::detect_rpc_slot_limit,
    rpc_slots::detect_nfs_slot_limit,
    grant::detect_grant_limit,
    dirty_limit::detect_dirty_limit,
    synchronous_io::detect_synchronous_io,
];
/// The rules of a queue or thread pool whose requests do not complete.
pub const STALL_RULES: &[RuleFunction<StallFeatures>] = &[no_response::detect_stall];
/// The rules of a link.
pub const LINK_RULES: &[RuleFunction<LinkFeatures>] =
    &[link_full::detect_full_link, link_full::detect_unattributed_link];
/// The rules of a server's thread pool.
pub const SERVICE_RULES: &[RuleFunction<ServiceFeatures>] = &[service_queue::detect_service_queue];
/// The rules of the threads of an NFS server.
pub const NFS_SERVER_RULES: &[RuleFunction<NfsServerFeatures>] = &[nfsd_threads::detect_busy_nfsd_threads];
/// The rules of a target on its server.
pub const RECOVERY_RULES: &[RuleFunction<RecoveryStatus>] = &[recovery::detect_recovery];
/// The rules of a ZFS pool.
pub const POOL_RULES: &[RuleFunction<PoolFeatures>] = &[pool_suspended::detect_suspended_pool];
/// The rules of a canary, and of its reads of one OST.
pub const PROBE_RULES: &[RuleFunction<ProbeFeatures>] = &[probe::detect_probe_timeout, probe::detect_slow_probe];
/// The rules of a node on which no resource is degraded.
pub const NODE_RULES: &[RuleFunction<NodeFeatures>] = &[unmeasured_filesystem::detect_unmeasured_wait];

/// Iterates over the findings of all `rules` that match `features`, in the order of `rules`.
pub fn iter_findings<F>(
    rules: &[RuleFunction<F>],
    features: &F,
    thresholds: &Thresholds,
) -> impl Iterator<Item = Finding> {
    let findings = rules.iter().filter_map(|rule| rule(features, thresholds));
    findings.filter(|finding| Some(finding.rule) != thresholds.disabled_rule)
}

/// Returns the finding of the first of `rules` that matches `features`.
pub fn apply_rules<F>(rules: &[RuleFunction<F>], features: &F, thresholds: &Thresholds) -> Option<Finding> {
    iter_findings(rules, features, thresholds).next()
}
