//! The mapping from a mount to the resources that store its data.
//!
//! Reads a [`Mount`] and the `DiskSource` of a sample, and does no I/O. [`MountResources`] yields the resources that
//! receive the mount's requests directly. [`StackWalker`] recurses through ZFS pools and loop, dm and md devices to
//! the physical disks.

use std::borrow::Cow;

use super::host::disk::{BlockDevice, DiskLayer, DiskSource};
use super::zfs::get_pool_name;
use crate::sys::mounts::Mount;

/// The maximum recursion depth of `StackWalker`; real storage stacks have fewer than 10 layers. The limit terminates
/// the cycle of a loop device whose mount shadows the path of its own backing file.
const MAX_STACK_DEPTH: u32 = 16;
/// The depth that a ZFS pool adds, which limits a stack to two pools.
const POOL_DEPTH: u32 = 5;

/// The properties of a monitored resource that determine which mounts use that resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceKey<'a> {
    /// A block device that is not a partition.
    Disk {
        /// The device name in `/proc/diskstats`, such as `sda`.
        name: &'a str,
    },
    /// An OST or MDT, as reported by a Lustre client.
    LustreTarget {
        /// The name of the target's file system.
        file_system: &'a str,
    },
    /// An NFS mount, identified by its `server`.
    NfsMount {
        /// The host name or address of the server.
        server: &'a str,
    },
    /// A network interface or InfiniBand port.
    Link,
}

/// The disks, Lustre targets, NFS mounts and network links that receive the I/O requests of `mount`.
#[derive(Clone, Copy)]
pub struct MountResources<'a> {
    mount: &'a Mount,
    disks: Option<&'a DiskSource>,
}

impl<'a> MountResources<'a> {
    /// Creates the mapping for `mount`. `disks` is `None` if `/proc/diskstats` could not be read.
    pub fn new(mount: &'a Mount, disks: Option<&'a DiskSource>) -> Self {
        Self { mount, disks }
    }

    /// Returns the `/proc/diskstats` name of the block device that backs `mount`, or `None` if no device matches.
    pub fn find_disk_name(self) -> Option<&'a str> {
        let (name, _) = self.disks?.find_disk_by_mount(self.mount)?;
        Some(name)
    }

    /// Returns whether the mount is a Lustre client mount, an NFS mount, or on a disk in `/proc/diskstats`, each of
    /// which has request counters.
    pub fn has_own_counters(self) -> bool {
        self.mount.get_lustre_name().is_some() || self.mount.is_nfs() || self.find_disk_name().is_some()
    }

    /// Returns whether requests to the mount can pass through the resource `key`.
    pub fn contains(self, key: ResourceKey) -> bool {
        match key {
            ResourceKey::Disk { name } => match self.find_disk_name() {
                Some(disk_name) => disk_name == name,
                None => match self.disks.zip(find_labelled_pool(self.mount, self.disks)) {
                    Some((disks, pool_name)) => {
                        disks.find_disk_by_name(name).is_some_and(|(_, disk)| may_store_pool(disk, pool_name))
                    }
                    // The device number of a ZFS or overlay mount matches no disk, so any disk can back the mount.
                    None => !self.mount.may_be_remote(),
                },
            },
            ResourceKey::LustreTarget { file_system } => self.mount.get_lustre_name() == Some(file_system),
            ResourceKey::NfsMount { server } => self.mount.get_nfs_server() == Some(server),
            ResourceKey::Link => self.mount.may_be_remote(),
        }
    }
}

/// Returns the pool of `mount`, if `mount` is a ZFS dataset and a disk has the label of its pool.
fn find_labelled_pool<'m>(mount: &'m Mount, disks: Option<&DiskSource>) -> Option<&'m str> {
    let pool_name = (mount.fs_type == "zfs").then(|| get_pool_name(&mount.source))?;
    disks?.iter_pool_disks(pool_name).next().map(|_| pool_name)
}

/// Returns whether `disk` has the label of the pool `pool_name`, or is a ZFS device of an unknown pool.
fn may_store_pool(disk: &BlockDevice, pool_name: &str) -> bool {
    let labels = &disk.attributes.pool_labels;
    labels.has_unknown_pool || labels.has_pool(pool_name)
}

/// The backing store of a loop device, as resolved by [`StackVisitor::visit_loop_device`].
pub enum LoopBacking<'a> {
    /// The backing file is a regular file on this mount.
    Mount(Cow<'a, Mount>),
    /// The backing file is a block device.
    BlockDevice,
    /// The path of the backing file cannot be resolved to a mount or a block device.
    Unknown,
    /// The visitor prunes the traversal at this loop device.
    Skipped,
}

/// The callbacks that [`StackWalker`] calls for each layer of a storage stack, in pre-order.
pub trait StackVisitor<'a> {
    /// Visits the file system `mount`. If `has_disk` is false, `mount` is a leaf of the traversal.
    fn visit_mount(&mut self, mount: &Mount, has_disk: bool);

    /// Visits the block device `name`, which is not a loop device. If `disk` has no members, `disk` is a leaf.
    fn visit_disk(&mut self, name: &str, disk: &BlockDevice);

    /// Visits the loop device `name` and resolves its backing file. `backing_path` is `loop/backing_file` in sysfs.
    fn visit_loop_device(&mut self, name: &str, backing_path: Option<&str>) -> LoopBacking<'a>;

    /// Visits a layer that is missing from the sample or whose depth exceeds `MAX_STACK_DEPTH`.
    fn visit_unknown_layer(&mut self);
}

/// Traverses a storage stack from a mount or disk through loop, dm and md devices. Does not allocate for each layer.
#[derive(Clone, Copy)]
pub struct StackWalker<'d> {
    disks: Option<&'d DiskSource>,
    /// The recursion depth: the number of block devices traversed before the current layer.
    depth: u32,
}

impl<'d> StackWalker<'d> {
    /// Creates a walker over `disks`, which is `None` if `/proc/diskstats` could not be read.
    pub fn new(disks: Option<&'d DiskSource>) -> Self {
        Self { disks, depth: 0 }
    }

    /// Passes `mount` and, recursively, each layer that backs `mount` to `visitor`.
    pub fn walk_mount<'a>(self, mount: &Mount, visitor: &mut impl StackVisitor<'a>) {
        if let Some(pool_name) = find_labelled_pool(mount, self.disks) {
            visitor.visit_mount(mount, true);
            return self.walk_pool(pool_name, visitor);
        }
        let disk = if mount.is_memory() { None } else { self.disks.and_then(|disks| disks.find_disk_by_mount(mount)) };
        visitor.visit_mount(mount, disk.is_some());
        if disk.is_some() {
            self.walk_device(disk, visitor);
        }
    }

    /// Passes each disk that may store the ZFS pool `pool_name`, and all its backing layers, to `visitor`.
    pub fn walk_pool<'a>(self, pool_name: &str, visitor: &mut impl StackVisitor<'a>) {
        let disks = self.disks.into_iter().flat_map(|disks| disks.iter());
        // A pool on loop devices whose files resolve to that pool is a cycle in which each level has several branches.
        let walker = Self { depth: self.depth + POOL_DEPTH, ..self };
        for (name, disk) in disks.filter(|(_, disk)| may_store_pool(disk, pool_name)) {
            walker.walk_device(Some((name, disk)), visitor);
        }
    }

    /// Passes the disk `name`, or the parent disk of the partition `name`, and all its backing layers to `visitor`.
    pub fn walk_disk<'a>(self, name: &str, visitor: &mut impl StackVisitor<'a>) {
        self.walk_device(self.disks.and_then(|disks| disks.find_disk_by_name(name)), visitor);
    }

    fn walk_device<'a>(self, device: Option<(&str, &BlockDevice)>, visitor: &mut impl StackVisitor<'a>) {
        let (name, disk) = match device {
            Some(device) if self.depth < MAX_STACK_DEPTH => device,
            _ => return visitor.visit_unknown_layer(),
        };
        let lower_walker = Self { depth: self.depth + 1, ..self };
        if disk.attributes.layer != DiskLayer::Loop {
            visitor.visit_disk(name, disk);
            for member in &disk.attributes.members {
                lower_walker.walk_disk(member, visitor);
            }
            return;
        }
        let backing_path = disk.attributes.backing_file.as_deref();
        match visitor.visit_loop_device(name, backing_path) {
            LoopBacking::Mount(mount) => lower_walker.walk_mount(&mount, visitor),
            LoopBacking::BlockDevice => {
                let backing_device = self.disks.and_then(|disks| disks.find_disk_by_device_path(backing_path?));
                lower_walker.walk_device(backing_device, visitor);
            }
            LoopBacking::Unknown => visitor.visit_unknown_layer(),
            LoopBacking::Skipped => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{ReadHints, Sample};
    use crate::sys::rootfs::MemoryRootFs;

    /// Returns a sample in which `dm-0` is on `sda1`, `loop0` and the missing `sdz`, and `loop0` is on `/dev/sdb`.
    fn read_sample() -> Sample {
        let mut root_fs = MemoryRootFs::default();
        let devices = ["8 0 sda", "8 1 sda1", "8 16 sdb", "7 0 loop0", "7 1 loop1", "253 0 dm-0"];
        root_fs.set_file("proc/diskstats", devices.map(|device| format!("{device} 1 0 8 1 0 0 0 0 0 1 1\n")).concat());
        for member in ["sda1", "loop0", "sdz"] {
            root_fs.set_file(format!("sys/block/dm-0/slaves/{member}/dev"), "");
        }
        root_fs.set_file("sys/block/loop0/loop/backing_file", "/dev/sdb\n");
        root_fs.set_file("sys/block/loop1/loop/backing_file", "/cycle/image\n");
        Sample::default().read_next_sample(&mut root_fs, Default::default(), &ReadHints::default())
    }

    fn create_mount(fs_type: &str, source: &str) -> Mount {
        Mount { fs_type: fs_type.into(), source: source.into(), ..Mount::default() }
    }

    /// A `StackVisitor` that appends the name of each layer to `names`, and resolves every regular backing file to a
    /// mount of `/dev/loop1`.
    #[derive(Default)]
    struct LayerRecorder {
        names: Vec<String>,
    }

    impl StackVisitor<'static> for LayerRecorder {
        fn visit_mount(&mut self, mount: &Mount, _has_disk: bool) {
            self.names.push(mount.fs_type.clone());
        }

        fn visit_disk(&mut self, name: &str, _disk: &BlockDevice) {
            self.names.push(name.into());
        }

        fn visit_loop_device(&mut self, name: &str, backing_path: Option<&str>) -> LoopBacking<'static> {
            self.names.push(name.into());
            if backing_path.unwrap().starts_with("/dev/") {
                LoopBacking::BlockDevice
            } else {
                LoopBacking::Mount(Cow::Owned(create_mount("ext4", "/dev/loop1")))
            }
        }

        fn visit_unknown_layer(&mut self) {
            self.names.push("unknown".into());
        }
    }

    fn list_layers(mount: &Mount) -> Vec<String> {
        let mut recorder = LayerRecorder::default();
        StackWalker::new(read_sample().disks.get()).walk_mount(mount, &mut recorder);
        recorder.names
    }

    #[test]
    fn walk_of_volume_visits_members_and_backing_devices() {
        assert_eq!(list_layers(&create_mount("xfs", "/dev/dm-0")), ["xfs", "dm-0", "loop0", "sdb", "sda", "unknown"]);
    }

    #[test]
    fn walk_of_loop_device_cycle_ends_at_depth_limit() {
        let layers = list_layers(&create_mount("ext4", "/dev/loop1"));
        assert_eq!(layers.iter().filter(|name| *name == "loop1").count(), MAX_STACK_DEPTH as usize);
        assert_eq!(layers.last().unwrap(), "unknown");
    }

    #[test]
    fn mount_resources_contain_keys_matching_file_system_type() {
        let sda = ResourceKey::Disk { name: "sda" };
        let sdb = ResourceKey::Disk { name: "sdb" };
        let target = ResourceKey::LustreTarget { file_system: "scratch" };
        let nfs = ResourceKey::NfsMount { server: "nfs1" };
        let link = ResourceKey::Link;
        let sample = read_sample();
        for (fs_type, source, expected_keys, has_own_counters) in [
            ("btrfs", "/dev/sda1", vec![sda], true),
            ("zfs", "tank/home", vec![sda, sdb], false),
            ("lustre", "10.0.0.1@tcp:/scratch", vec![target, link], true),
            ("lustre", "10.0.0.1@tcp:/home", vec![link], true),
            ("nfs4", "nfs1:/home", vec![nfs, link], true),
            ("nfs4", "nfs10:/home", vec![link], true),
            ("fuse.eos", "eos", vec![link], false),
        ] {
            let mount = create_mount(fs_type, source);
            let resources = MountResources::new(&mount, sample.disks.get());
            let keys: Vec<_> =
                [sda, sdb, target, nfs, link].into_iter().filter(|&key| resources.contains(key)).collect();
            assert_eq!(keys, expected_keys, "resource keys of mount source {source}");
            assert_eq!(resources.has_own_counters(), has_own_counters, "has_own_counters() for mount source {source}");
        }
    }
}
