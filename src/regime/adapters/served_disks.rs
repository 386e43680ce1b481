//! Reads the storage topology of a Lustre server, and yields the targets that each disk and each ZFS pool stores.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::source::Sample;
use crate::source::backing::{LoopBacking, StackVisitor, StackWalker};
use crate::source::host::disk::{BlockDevice, DiskSource};
use crate::source::lustre::TargetBackend;
use crate::source::zfs::get_pool_name;
use crate::sys::mounts::Mount;

/// The targets on each disk of a Lustre server.
#[derive(Default)]
pub struct ServedDisks<'a> {
    /// The list is empty for a disk that may store a target, but is not known to.
    targets_by_disk: BTreeMap<&'a str, Vec<Arc<str>>>,
    /// Whether any disk may store a target, because the disks of all targets, or of one on ZFS, are unknown.
    has_unmapped_target: bool,
}

impl<'a> ServedDisks<'a> {
    /// Maps the disks of `sample` to its targets, directly or through partitions, ZFS pools, and dm and md devices.
    pub fn new(sample: &'a Sample) -> Self {
        let mut served = Self::default();
        if sample.lustre_server.get().is_none_or(|server| server.targets.is_empty()) {
            return served;
        }
        if let (Some(disks), Some(backends)) = (sample.disks.get(), sample.lustre_backends.get()) {
            for (target_name, backend) in backends.by_target.iter() {
                let disk_names = list_backend_disks(sample, disks, backend);
                served.has_unmapped_target |= disk_names.is_empty() && backend.fs_type == "zfs";
                for disk_name in disk_names {
                    served.targets_by_disk.entry(disk_name).or_default().push(target_name.clone());
                }
            }
        }
        served.has_unmapped_target |= served.targets_by_disk.is_empty();
        if let Some(disks) = sample.disks.get() {
            let unknown_disks = disks.iter().filter(|(_, disk)| disk.attributes.pool_labels.has_unknown_pool);
            for disk_name in list_stacked_disks(disks, unknown_disks.map(|(name, _)| &**name)) {
                served.targets_by_disk.entry(disk_name).or_default();
            }
        }
        served
    }

    /// Returns the targets that the disk `name` stores, an empty list if it may store unknown targets, or `None` if it
    /// stores none.
    pub fn find_targets(&self, name: &str) -> Option<Vec<Arc<str>>> {
        self.targets_by_disk.get(name).cloned().or_else(|| self.has_unmapped_target.then(Vec::new))
    }
}

/// Iterates over the names of the targets that the ZFS pool `pool_name` stores.
pub fn iter_pool_targets<'a>(sample: &'a Sample, pool_name: &str) -> impl Iterator<Item = &'a Arc<str>> {
    let backends = sample.lustre_backends.get().into_iter().flat_map(|backends| backends.by_target.iter());
    backends.filter(move |(_, backend)| find_backend_pool(backend) == Some(pool_name)).map(|(name, _)| name)
}

/// Returns the disks that have the label of the ZFS pool `pool_name`, and the disks that back them.
pub fn list_pool_disks<'a>(sample: &'a Sample, pool_name: &str) -> BTreeSet<&'a str> {
    let Some(disks) = sample.disks.get() else { return BTreeSet::new() };
    list_stacked_disks(disks, disks.iter_pool_disks(pool_name).map(|(name, _)| &**name))
}

/// Returns the pool of `backend`, or `None` if its device is unknown or is the path of a block device.
fn find_backend_pool(backend: &TargetBackend) -> Option<&str> {
    backend.device.as_deref().map(get_pool_name).filter(|name| !name.is_empty())
}

fn list_backend_disks<'a>(sample: &'a Sample, disks: &'a DiskSource, backend: &TargetBackend) -> BTreeSet<&'a str> {
    if let Some(pool_name) = find_backend_pool(backend) {
        return list_pool_disks(sample, pool_name);
    }
    let disk = backend.device.as_deref().and_then(|path| disks.find_disk_by_device_path(path));
    list_stacked_disks(disks, disk.into_iter().map(|(name, _)| name))
}

/// Returns the disks `top_names` and the disks that back them. The traversal stops at loop devices.
fn list_stacked_disks<'a, 'n>(disks: &'a DiskSource, top_names: impl Iterator<Item = &'n str>) -> BTreeSet<&'a str> {
    let mut collector = DiskNameCollector { disks, names: BTreeSet::new() };
    for name in top_names {
        StackWalker::new(Some(disks)).walk_disk(name, &mut collector);
    }
    collector.names
}

/// Adds each visited disk to `names`.
struct DiskNameCollector<'a> {
    disks: &'a DiskSource,
    names: BTreeSet<&'a str>,
}

impl DiskNameCollector<'_> {
    fn add_disk(&mut self, name: &str) {
        // The lookup yields a name that borrows from `disks`, so the entry needs no allocation.
        self.names.extend(self.disks.find_disk_by_name(name).map(|(disk_name, _)| disk_name));
    }
}

impl StackVisitor<'static> for DiskNameCollector<'_> {
    fn visit_mount(&mut self, _mount: &Mount, _has_disk: bool) {}

    fn visit_disk(&mut self, name: &str, _disk: &BlockDevice) {
        self.add_disk(name);
    }

    fn visit_loop_device(&mut self, name: &str, _backing_path: Option<&str>) -> LoopBacking<'static> {
        self.add_disk(name);
        LoopBacking::Skipped
    }

    fn visit_unknown_layer(&mut self) {}
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::ReadHints;
    use crate::sys::rootfs::MemoryRootFs;

    #[test]
    fn stack_lists_each_backing_disk_once_and_stops_at_loop_device() {
        let mut root_fs = MemoryRootFs::default();
        let devices = ["8 0 sda", "8 1 sda1", "8 2 sda2", "8 16 sdb", "7 0 loop0", "253 0 dm-0"];
        root_fs.set_file("proc/diskstats", devices.map(|device| format!("{device} 1 0 8 1 0 0 0 0 0 1 1\n")).concat());
        for member in ["sda1", "sda2", "loop0"] {
            root_fs.set_file(format!("sys/block/dm-0/slaves/{member}/dev"), "");
        }
        root_fs.set_file("sys/block/loop0/loop/backing_file", "/dev/sdb\n");
        let sample = Sample::default().read_next_sample(&mut root_fs, Default::default(), &ReadHints::default());
        let names = list_stacked_disks(sample.disks.get().unwrap(), ["dm-0"].into_iter());
        assert_eq!(Vec::from_iter(names), ["dm-0", "loop0", "sda"]);
    }
}
