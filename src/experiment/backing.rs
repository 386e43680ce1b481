//! Resolves the storage stack that backs the directory under test, and opens the backing files of its loop devices.
//!
//! Yields whether the storage is memory-backed or remote, which counters measure device I/O, and which files to evict
//! from the page cache.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, open};

use crate::source::Sample;
use crate::source::backing::{LoopBacking, StackVisitor, StackWalker};
use crate::source::host::disk::{BlockDevice, DiskLayer};
use crate::source::locality::LocalityChecker;
use crate::sys::mounts::{Mount, MountTable};
use crate::sys::rootfs::RootFs;
use crate::workload::TestFile;

/// The properties of a mount's block devices and loop backing files that affect a measurement: memory backing,
/// remoteness, page caching and leaf devices.
#[derive(Default)]
pub struct StorageBacking {
    memory_location: Option<String>,
    is_remote: bool,
    has_inaccessible_cache: bool,
    /// The backing files of loop devices without direct I/O, in traversal order from the mount. Each has its own page
    /// cache.
    cached_files: Vec<File>,
    /// The names of the leaf block devices of the storage stack.
    leaf_disks: BTreeSet<String>,
    /// Whether the stack has a leaf that is not a known block device, so that any disk or link may transfer the data.
    has_unknown_leaf: bool,
    /// The names of devices whose counters can include I/O that a page cache has served.
    layered_disks: BTreeSet<String>,
}

impl StorageBacking {
    /// Resolves the storage stack of `mount` from the disks in `sample` and the loop device attributes in `root_fs`.
    pub fn from_mount(root_fs: &mut dyn RootFs, sample: &Sample, mount: &Mount) -> Self {
        let disks = sample.disks.get();
        let mut resolver = BackingResolver {
            root_fs,
            locality: LocalityChecker::new(sample),
            visited_loop_devices: BTreeSet::new(),
            backing: Self::default(),
        };
        StackWalker::new(disks).walk_mount(mount, &mut resolver);
        // An overlay mount does not expose its underlying devices, so all layered devices of the node are excluded.
        for (name, disk) in disks.into_iter().flat_map(|disks| disks.iter()) {
            let is_buffered_loop_device = disk.attributes.layer == DiskLayer::Loop && !resolver.has_direct_io(name);
            if is_buffered_loop_device || !disk.attributes.members.is_empty() {
                resolver.backing.layered_disks.insert(name.to_string());
            }
        }
        resolver.backing
    }

    /// The mount or device of the stack that is memory-backed, such as `tmpfs at /dev/shm`.
    pub fn memory_location(&self) -> Option<&str> {
        self.memory_location.as_deref()
    }

    /// Whether the stack includes a file server or a SAN device, whose cache this node cannot bypass.
    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    /// Whether a loop device reads through the page cache of a file that this process cannot open.
    pub fn has_inaccessible_cache(&self) -> bool {
        self.has_inaccessible_cache
    }

    /// Returns whether the byte counters of the disk, target or link `name` measure I/O to a leaf of the stack.
    pub fn is_leaf_resource(&self, name: &str) -> bool {
        self.leaf_disks.contains(name) || (self.has_unknown_leaf && !self.layered_disks.contains(name))
    }

    /// Returns whether the stack has a loop device whose backing file is cached and could be opened.
    pub fn has_cached_files(&self) -> bool {
        !self.cached_files.is_empty()
    }

    /// Calls `fdatasync` on each of `cached_files`. A file system that is mounted with `nobarrier` does not forward an
    /// fsync to its backing file.
    pub fn sync_cached_files(&self) -> io::Result<()> {
        self.cached_files.iter().try_for_each(File::sync_data)
    }

    /// Evicts the cached backing files from the page cache.
    pub fn evict_cached_files(&self) {
        self.cached_files.iter().for_each(TestFile::evict_from_page_cache);
    }
}

/// A `StackVisitor` that builds a [`StorageBacking`] from the mounts and block devices of a storage stack.
struct BackingResolver<'a> {
    root_fs: &'a mut dyn RootFs,
    locality: LocalityChecker<'a>,
    visited_loop_devices: BTreeSet<String>,
    backing: StorageBacking,
}

impl BackingResolver<'_> {
    fn has_direct_io(&mut self, loop_name: &str) -> bool {
        self.root_fs.read_file(&format!("sys/block/{loop_name}/loop/dio")).is_ok_and(|text| text.trim() == "1")
    }
}

impl StackVisitor<'static> for BackingResolver<'_> {
    fn visit_mount(&mut self, mount: &Mount, has_disk: bool) {
        if mount.is_memory() {
            self.backing.memory_location = Some(format!("{} at {}", mount.fs_type, mount.point));
        } else if !has_disk {
            self.backing.has_unknown_leaf = true;
            // `LocalityChecker` classifies every overlay mount as shared, but an overlay writes to a disk or to memory.
            self.backing.is_remote |= mount.fs_type != "overlay" && !self.locality.is_local_mount(mount);
        }
    }

    fn visit_disk(&mut self, name: &str, disk: &BlockDevice) {
        if disk.attributes.layer == DiskLayer::Memory {
            self.backing.memory_location = Some(format!("/dev/{name}"));
        } else if disk.attributes.members.is_empty() {
            self.backing.leaf_disks.insert(name.into());
            self.backing.is_remote |= !self.locality.is_local_disk(name);
        }
    }

    fn visit_loop_device(&mut self, name: &str, backing_path: Option<&str>) -> LoopBacking<'static> {
        if !self.visited_loop_devices.insert(name.into()) {
            return LoopBacking::Skipped;
        }
        let backing_path = backing_path.unwrap_or_default();
        let location = locate_backing_file(backing_path);
        match (self.has_direct_io(name), &location) {
            // With direct I/O requests bypass the page cache, so the loop device's counters measure storage I/O.
            (true, None) => {
                self.backing.leaf_disks.insert(name.into());
                return LoopBacking::Skipped;
            }
            (true, Some(_)) => {}
            (false, None) => self.backing.has_inaccessible_cache = true,
            (false, Some(_)) => match File::open(backing_path) {
                Ok(file) => self.backing.cached_files.push(file),
                Err(_) => self.backing.has_inaccessible_cache = true,
            },
        }
        self.backing.layered_disks.insert(name.into());
        location.unwrap_or(LoopBacking::Unknown)
    }

    fn visit_unknown_layer(&mut self) {
        self.backing.has_unknown_leaf = true;
    }
}

/// Returns the block device or mount that backs the loop backing file `path`. Returns `None` if `path` does not exist,
/// as when the file is in another mount namespace or on a detached mount.
fn locate_backing_file(path: &str) -> Option<LoopBacking<'static>> {
    let is_deleted = path.ends_with(" (deleted)");
    let path = Path::new(path);
    match path.metadata() {
        Ok(metadata) if metadata.file_type().is_block_device() => return Some(LoopBacking::BlockDevice),
        Ok(metadata) if metadata.is_file() => {}
        Err(error) if is_deleted || error.kind() == ErrorKind::PermissionDenied => {}
        _ => return None,
    }
    // An inaccessible file is assumed to be on the mount of its nearest accessible ancestor.
    let handle = path.ancestors().find_map(|path| open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok())?;
    let (_, mount) = MountTable::default().locate_directory(&handle).ok()?;
    Some(LoopBacking::Mount(Cow::Owned(mount)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::storage::read_single_sample;
    use crate::sys::rootfs::MemoryRootFs;

    /// Resolves a mount on a node where `dm-0` is on `md0`, which is on `sda1` and `loop0`, and `sdb` uses iSCSI.
    fn resolve_mount(fs_type: &str, source: &str, backing_path: &str, direct_io_flag: &str) -> StorageBacking {
        let devices = ["253 0 dm-0", "9 0 md0", "7 0 loop0", "8 0 sda", "8 1 sda1", "8 16 sdb", "251 0 rbd0"];
        let mut root_fs = MemoryRootFs::default();
        root_fs.set_file("proc/diskstats", devices.map(|device| format!("{device} 1 0 8 1 1 0 8 1 0 1 1\n")).concat());
        for (path, text) in [
            ("sys/block/dm-0/slaves/md0/dev", ""),
            ("sys/block/md0/slaves/sda1/dev", ""),
            ("sys/block/md0/slaves/loop0/dev", ""),
            ("sys/block/loop0/loop/backing_file", backing_path),
            ("sys/block/loop0/loop/dio", direct_io_flag),
            ("sys/block/sda/device/scsi_disk/1:0:0:0/uevent", ""),
            ("sys/block/sdb/device/scsi_disk/7:0:0:1/uevent", ""),
            ("sys/class/iscsi_host/host7/netdev", ""),
        ] {
            root_fs.set_file(path, text);
        }
        let sample = read_single_sample(&mut root_fs);
        let mount = Mount { fs_type: fs_type.into(), source: source.into(), ..Mount::default() };
        StorageBacking::from_mount(&mut root_fs, &sample, &mount)
    }

    fn list_leaf_resources(backing: &StorageBacking) -> Vec<&'static str> {
        ["dm-0", "md0", "loop0", "sda", "sdb"].into_iter().filter(|name| backing.is_leaf_resource(name)).collect()
    }

    #[test]
    fn backing_with_loop_device_on_tmpfs_has_memory_location() {
        let image = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
        for (path, direct_io_flag) in [(image.path().to_str().unwrap(), "1"), ("/dev/shm/no/image (deleted)", "0")] {
            let backing = resolve_mount("xfs", "/dev/dm-0", path, direct_io_flag);
            assert!(
                backing.memory_location().unwrap().starts_with("tmpfs at "),
                "memory location for backing file {path} is {:?}, expected tmpfs",
                backing.memory_location()
            );
        }
    }

    #[test]
    fn loop_device_with_missing_backing_file_is_leaf_only_with_direct_io() {
        let direct = resolve_mount("xfs", "/dev/dm-0", "/no/such/image", "1");
        assert_eq!(list_leaf_resources(&direct), ["loop0", "sda"]);
        assert!(!direct.has_inaccessible_cache());
        let buffered = resolve_mount("xfs", "/dev/dm-0", "/no/such/image", "0");
        assert_eq!(list_leaf_resources(&buffered), ["sda", "sdb"]);
        assert!(buffered.has_inaccessible_cache());
    }

    #[test]
    fn mount_on_file_server_iscsi_or_rbd_is_remote() {
        for (fs_type, source, expected) in [
            ("xfs", "/dev/sda1", false),
            ("xfs", "/dev/dm-0", false),
            ("overlay", "overlay", false),
            ("xfs", "/dev/sdb", true),
            ("xfs", "/dev/rbd0", true),
            ("nfs4", "server:/home", true),
            ("fuse.eos", "eos", true),
        ] {
            assert_eq!(
                resolve_mount(fs_type, source, "/no/such/image", "1").is_remote(),
                expected,
                "is_remote for mount source {source}"
            );
        }
    }
}
