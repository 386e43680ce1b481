//! Decides from a sample's disks and mounts whether storage is local to this node.
//!
//! Storage that is not known to be local counts as shared, because a stall of shared storage that is classified as
//! local drains every node that uses that storage.

use std::borrow::Cow;
use std::path::Path;

use super::Sample;
use super::backing::{LoopBacking, StackVisitor, StackWalker};
use super::host::disk::{BlockDevice, DiskLayer, DiskSource};
use crate::sys::mounts::{Mount, MountTable};

/// Checks whether every layer that backs a mount or disk is local to this node.
#[derive(Clone, Copy)]
pub struct LocalityChecker<'a> {
    disks: Option<&'a DiskSource>,
    /// The mount table used to resolve the backing files of loop devices.
    mounts: Option<&'a MountTable>,
}

impl<'a> LocalityChecker<'a> {
    /// Creates a checker for the disks and mounts of `sample`.
    pub fn new(sample: &'a Sample) -> Self {
        Self { disks: sample.disks.get(), mounts: sample.mounts.get() }
    }

    /// Returns a checker for which no loop device is local, because the path of a backing file can belong to another
    /// mount namespace.
    pub fn without_loop_devices(self) -> Self {
        Self { mounts: None, ..self }
    }

    /// Whether `mount` is memory-backed, or has a disk-based file system type and is backed only by local devices.
    pub fn is_local_mount(self, mount: &Mount) -> bool {
        let mut visitor = LocalityVisitor { checker: self, is_local: true };
        StackWalker::new(self.disks).walk_mount(mount, &mut visitor);
        visitor.is_local
    }

    /// Whether the disk or partition `name` and all its backing devices are local.
    pub fn is_local_disk(self, name: &str) -> bool {
        let mut visitor = LocalityVisitor { checker: self, is_local: true };
        StackWalker::new(self.disks).walk_disk(name, &mut visitor);
        visitor.is_local
    }

    /// Whether the ZFS pool `name` is stored on local disks only.
    pub fn is_local_pool(self, name: &str) -> bool {
        if self.disks.is_none_or(|disks| disks.iter_pool_disks(name).next().is_none()) {
            return self.has_only_local_physical_disks();
        }
        let mut visitor = LocalityVisitor { checker: self, is_local: true };
        StackWalker::new(self.disks).walk_pool(name, &mut visitor);
        visitor.is_local
    }

    /// Whether all physical disks are direct-attached. A ZFS volume, or a pool without a known disk, can be on any of them.
    fn has_only_local_physical_disks(self) -> bool {
        let is_remote =
            |disk: &BlockDevice| disk.attributes.layer == DiskLayer::Physical && !disk.attributes.is_direct_attached;
        self.disks.is_some_and(|disks| !disks.iter().any(|(_, disk)| is_remote(disk)))
    }
}

/// Clears `is_local` at the first layer of a storage stack that is not known to be local.
struct LocalityVisitor<'a> {
    checker: LocalityChecker<'a>,
    is_local: bool,
}

impl<'a> StackVisitor<'a> for LocalityVisitor<'a> {
    fn visit_mount(&mut self, mount: &Mount, has_disk: bool) {
        self.is_local &= if mount.is_on_disk() {
            // Except for ZFS, `has_disk` is false only if the block device was removed, for example in a SAN failure.
            has_disk || (mount.fs_type == "zfs" && self.checker.has_only_local_physical_disks())
        } else {
            mount.is_memory()
        };
    }

    fn visit_disk(&mut self, name: &str, disk: &BlockDevice) {
        self.is_local &= match disk.attributes.layer {
            DiskLayer::Memory | DiskLayer::Loop => true,
            DiskLayer::Physical => disk.attributes.is_direct_attached,
            // DRBD has a local member, but also waits for its remote peer.
            DiskLayer::Volume if name.starts_with("drbd") => false,
            DiskLayer::Volume if name.starts_with("zd") => self.checker.has_only_local_physical_disks(),
            // A multipath device whose paths have all been removed has empty `members`.
            DiskLayer::Volume => !disk.attributes.members.is_empty(),
        };
    }

    fn visit_loop_device(&mut self, _name: &str, backing_path: Option<&str>) -> LoopBacking<'a> {
        if !self.is_local {
            return LoopBacking::Skipped;
        }
        let backing_mount = self.checker.mounts.and_then(|mounts| mounts.find_mount_by_path(Path::new(backing_path?)));
        backing_mount.map_or(LoopBacking::Unknown, |mount| LoopBacking::Mount(Cow::Borrowed(mount)))
    }

    fn visit_unknown_layer(&mut self) {
        self.is_local = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::ReadHints;
    use crate::source::test_support::create_root_fs;

    const MOUNT_TABLE: &str = "20 1 8:0 / / rw - ext4 /dev/sda rw\n\
                               21 20 0:51 / /lustre rw - lustre 10.0.0.1@tcp:/fs rw\n\
                               22 20 7:3 / /cycle rw - ext4 /dev/loop3 rw\n";

    fn read_sample(disk_names: &[&str], files: &[(&str, &str)]) -> Sample {
        let mut root_fs = create_root_fs(files);
        let format_line = |name: &&str| {
            let device_number = match *name {
                "sda" => "8 0",
                "loop3" => "7 3",
                _ => "250 0",
            };
            format!("{device_number} {name} 1 0 8 1 0 0 0 0 0 1 1\n")
        };
        root_fs.set_file("proc/diskstats", disk_names.iter().map(format_line).collect::<String>());
        root_fs.set_file("proc/self/mountinfo", MOUNT_TABLE);
        Sample::default().read_next_sample(&mut root_fs, Default::default(), &ReadHints::default())
    }

    #[test]
    fn disk_is_local_only_if_all_lower_layers_are_local() {
        let local_names = ["sda", "nvme0n1", "nvme2n1", "vda", "zram0", "loop0", "md0"];
        let shared_names = [
            "sdb", "sdc", "nvme1n1", "nvme3n1", "rbd0", "nbd0", "scinia", "drbd0", "loop1", "loop2", "loop3", "dm-0",
            "dm-1", "zd0",
        ];
        let sample = read_sample(
            &[&local_names[..], &shared_names].concat(),
            &[
                ("sys/class/iscsi_host/host7/netdev", ""),
                ("sys/class/fc_host/host10/port_name", ""),
                ("sys/block/sda/device/scsi_disk/1:0:0:0/uevent", ""),
                ("sys/block/sdb/device/scsi_disk/7:0:0:1/uevent", ""),
                ("sys/block/sdc/device/scsi_disk/10:0:0:1/uevent", ""),
                ("sys/block/nvme0n1/device/transport", "pcie\n"),
                ("sys/block/nvme1n1/device/transport", "tcp\n"),
                ("sys/block/nvme2n1/device/nvme2/transport", "pcie\n"),
                ("sys/block/nvme3n1/device/nvme3/transport", "rdma\n"),
                ("sys/block/loop0/loop/backing_file", "/var/image (deleted)\n"),
                ("sys/block/loop1/loop/backing_file", "/lustre/image\n"),
                ("sys/block/loop3/loop/backing_file", "/cycle/image\n"),
                ("sys/block/md0/slaves/sda1/dev", ""),
                ("sys/block/md0/slaves/nvme0n1p2/dev", ""),
                ("sys/block/drbd0/slaves/sda2/dev", ""),
                ("sys/block/dm-0/slaves/sda3/dev", ""),
                ("sys/block/dm-0/slaves/sdb/dev", ""),
                ("sys/block/dm-1/slaves/loop1/dev", ""),
            ],
        );
        let locality = LocalityChecker::new(&sample);
        for name in local_names {
            assert!(locality.is_local_disk(name), "expected disk {name} to be classified as local, got shared");
        }
        for name in shared_names {
            assert!(!locality.is_local_disk(name), "expected disk {name} to be classified as shared, got local");
        }
        assert!(!locality.without_loop_devices().is_local_disk("loop0"));
    }

    #[test]
    fn labelled_pool_is_local_only_if_its_own_disks_are() {
        let sample = read_sample(
            &["sda", "rbd0"],
            &[
                ("proc/spl/kstat/zfs/arcstats", ""),
                ("run/udev/data/b8:0", "E:ID_FS_TYPE=zfs_member\nE:ID_FS_LABEL=near\n"),
                ("run/udev/data/b250:0", "E:ID_FS_TYPE=zfs_member\nE:ID_FS_LABEL=far\n"),
            ],
        );
        let locality = LocalityChecker::new(&sample);
        for (pool_name, expected) in [("near", true), ("far", false), ("unlabelled", false)] {
            let mount = Mount { fs_type: "zfs".into(), source: format!("{pool_name}/data"), ..Mount::default() };
            assert_eq!(
                [locality.is_local_pool(pool_name), locality.is_local_mount(&mount)],
                [expected; 2],
                "{pool_name}"
            );
        }
    }

    #[test]
    fn mount_is_local_only_with_known_type_on_local_disk() {
        let is_local = |disk_names: &[&str], fs_type: &str, source: &str| {
            let mount = Mount { fs_type: fs_type.into(), source: source.into(), ..Mount::default() };
            LocalityChecker::new(&read_sample(disk_names, &[])).is_local_mount(&mount)
        };
        for fs_type in ["gfs2", "ocfs2", "virtiofs", "9p", "fuse.eos", "fuseblk", "overlay", "nfs4", "unknown"] {
            assert!(
                !is_local(&["sda"], fs_type, "/dev/sda"),
                "expected file system type {fs_type} to be classified as shared, got local"
            );
        }
        assert!(is_local(&["sda", "rbd0"], "xfs", "/dev/sda") && is_local(&["rbd0"], "tmpfs", "none"));
        assert!(!is_local(&["sda", "rbd0"], "xfs", "/dev/rbd0") && !is_local(&["sda"], "xfs", "/dev/sdz"));
        assert!(is_local(&["sda"], "zfs", "tank/a") && !is_local(&["sda", "rbd0"], "zfs", "tank/a"));
    }
}
