//! Step 2 of the diagnosis: the one relation that says which resource waits for which.
//!
//! A canary depends on its mount, a mount on its block device, target or NFS server, a loop, dm or md device on what
//! backs it, remote storage on the links, and a server's thread pool on the disks of its targets or exports.

use std::borrow::Cow;
use std::path::Path;

use super::assessment::Assessment;
use super::features::ResourceFeatures;
use super::verdict::ResourceKind;
use crate::canary::status::CanaryStatus;
use crate::source::Sample;
use crate::source::backing::{LoopBacking, MountResources, ResourceKey, StackVisitor, StackWalker};
use crate::source::host::disk::BlockDevice;
use crate::sys::mounts::Mount;

/// Returns whether the requests of `upper` can pass through `lower`, directly or through other layers.
pub fn is_backed_by(upper: &Assessment, lower: &Assessment, sample: &Sample, canaries: &[CanaryStatus]) -> bool {
    match upper.kind {
        ResourceKind::Link | ResourceKind::Pool => false,
        ResourceKind::Ost | ResourceKind::Mdt | ResourceKind::Nfs => lower.kind == ResourceKind::Link,
        // An `nfsd` thread also blocks while it sends a reply.
        ResourceKind::Service if matches!(upper.features.as_deref(), Some(ResourceFeatures::NfsServer(_))) => {
            lower.kind == ResourceKind::Link || is_exported_storage(lower, sample)
        }
        ResourceKind::Service => lower.served_targets.is_some(),
        ResourceKind::Disk => {
            let is_same_disk = lower.kind == ResourceKind::Disk && lower.name == upper.name;
            !is_same_disk && search_stack(lower, sample, |walker, search| walker.walk_disk(&upper.name, search))
        }
        ResourceKind::Canary => {
            let canary = canaries.iter().find(|canary| canary.name == upper.name);
            let mount = canary.and_then(|canary| canary.find_mount(sample.mounts.get()));
            mount.is_some_and(|mount| is_mount_backed_by(mount, lower, sample))
        }
    }
}

/// Returns whether the requests to `mount` can pass through `lower`, directly or through other layers.
pub fn is_mount_backed_by(mount: &Mount, lower: &Assessment, sample: &Sample) -> bool {
    search_stack(lower, sample, |walker, search| walker.walk_mount(mount, search))
}

/// Returns whether this node is an NFS server whose exports can be stored on `resource`. If the exports are unknown, any
/// disk or pool can store one.
pub fn is_exported_storage(resource: &Assessment, sample: &Sample) -> bool {
    let Some(server) = sample.nfs_server.get() else { return false };
    let Some(mounts) = server.exports.get_mounts() else {
        return matches!(resource.kind, ResourceKind::Disk | ResourceKind::Pool);
    };
    mounts.iter().any(|mount| match resource.kind {
        ResourceKind::Link | ResourceKind::Service | ResourceKind::Canary => false,
        ResourceKind::Pool => mount.fs_type == "zfs" && mount.source.split('/').next() == Some(&resource.name),
        // The mount table has only one of the devices of a Btrfs file system.
        ResourceKind::Disk if mount.fs_type == "btrfs" => true,
        ResourceKind::Disk | ResourceKind::Ost | ResourceKind::Mdt | ResourceKind::Nfs => {
            is_mount_backed_by(mount, resource, sample)
        }
    })
}

/// Returns whether the storage stack that `walk_stack` traverses contains `resource`.
fn search_stack(
    resource: &Assessment,
    sample: &Sample,
    walk_stack: impl FnOnce(StackWalker, &mut StackSearch),
) -> bool {
    let Some(key) = resource.get_key() else { return false };
    let mut search = StackSearch { sample, key, is_found: false };
    walk_stack(StackWalker::new(sample.disks.get()), &mut search);
    search.is_found
}

/// Sets `is_found` at the first layer of a storage stack that uses the resource `key`.
struct StackSearch<'a> {
    sample: &'a Sample,
    key: ResourceKey<'a>,
    is_found: bool,
}

impl<'a> StackVisitor<'a> for StackSearch<'a> {
    fn visit_mount(&mut self, mount: &Mount, has_disk: bool) {
        // A network or cluster file system on a block device also waits for other nodes.
        if (!has_disk && !mount.is_memory()) || self.key == ResourceKey::Link {
            self.is_found |= MountResources::new(mount, self.sample.disks.get()).contains(self.key);
        }
    }

    fn visit_disk(&mut self, name: &str, _disk: &BlockDevice) {
        self.is_found |= self.key == ResourceKey::Disk { name };
    }

    fn visit_loop_device(&mut self, name: &str, backing_path: Option<&str>) -> LoopBacking<'a> {
        self.is_found |= self.key == ResourceKey::Disk { name };
        if backing_path.is_some_and(|path| {
            self.sample.disks.get().is_some_and(|disks| disks.find_disk_by_device_path(path).is_some())
        }) {
            return LoopBacking::BlockDevice;
        }
        let mount = self.sample.mounts.get().and_then(|mounts| mounts.find_mount_by_path(Path::new(backing_path?)));
        mount.map_or(LoopBacking::Unknown, |mount| LoopBacking::Mount(Cow::Borrowed(mount)))
    }

    fn visit_unknown_layer(&mut self) {}
}
