//! Reads the storage topology of a `Sample`, and yields whether a resource's regime can affect other nodes.

use super::assessment::Assessment;
use super::dependency::is_exported_storage;
use super::verdict::{Regime, ResourceKind, ResourceScope};
use crate::canary::status::CanaryStatus;
use crate::source::Sample;
use crate::source::locality::LocalityChecker;

/// Decides the scope of the resources of one sample.
#[derive(Clone, Copy)]
pub struct ScopeResolver<'a> {
    sample: &'a Sample,
    locality: LocalityChecker<'a>,
    canaries: &'a [CanaryStatus],
    is_server: bool,
}

impl<'a> ScopeResolver<'a> {
    /// Creates the resolver for `assessments`, which are those of `sample`.
    pub fn new(sample: &'a Sample, canaries: &'a [CanaryStatus], assessments: &[Assessment]) -> Self {
        let is_server = sample.lustre_server.get().is_some_and(|server| !server.targets.is_empty())
            || sample.nfs_server.get().is_some();
        let resolver = Self { sample, locality: LocalityChecker::new(sample), canaries, is_server };
        // The backing path of a loop device can be from another mount namespace, so the file may be on the stalled
        // storage.
        let is_shared_stall = |assessment: &Assessment| {
            assessment.get_regime() == Regime::Stalled && resolver.get_scope(assessment) == ResourceScope::Shared
        };
        if assessments.iter().any(is_shared_stall) {
            Self { locality: resolver.locality.without_loop_devices(), ..resolver }
        } else {
            resolver
        }
    }

    /// Returns `Node` for a limit on this node, for the links of a client, and for storage that is known to be local
    /// and that this node does not serve.
    pub fn get_scope(self, assessment: &Assessment) -> ResourceScope {
        let is_local = match assessment.kind {
            _ if assessment.get_regime() == Regime::Client => true,
            _ if is_exported_storage(assessment, self.sample) => false,
            ResourceKind::Disk => assessment.served_targets.is_none() && self.locality.is_local_disk(&assessment.name),
            ResourceKind::Canary => self.canaries.iter().any(|canary| {
                canary.name == assessment.name && canary.is_local(self.locality) && !self.is_on_export(canary)
            }),
            ResourceKind::Pool => assessment.served_targets.is_none() && self.locality.is_local_pool(&assessment.name),
            ResourceKind::Link => !self.is_server,
            ResourceKind::Ost | ResourceKind::Mdt | ResourceKind::Nfs | ResourceKind::Service => false,
        };
        if is_local { ResourceScope::Node } else { ResourceScope::Shared }
    }

    /// Returns whether `canary` can be on a file system that this node exports over NFS.
    fn is_on_export(self, canary: &CanaryStatus) -> bool {
        let (Some(server), Some(mount)) = (self.sample.nfs_server.get(), &canary.mount) else { return false };
        server.exports.get_mounts().is_none_or(|exports| exports.iter().any(|export| export.device == mount.device))
    }
}
