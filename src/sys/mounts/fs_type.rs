//! Classifies file system types by where they store their data.

/// The kind of backing store of a file system type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FsClass {
    /// Data is stored on block devices that one node mounts. Cluster file systems such as gfs2 and ocfs2 are `Unknown`.
    Disk,
    /// Data is stored in the RAM of this node, as in `tmpfs`.
    Memory,
    /// Data is stored in the overlayfs upper directory, which is on a disk or in memory.
    Overlay,
    /// Data is stored on Lustre servers.
    Lustre,
    /// Data is stored on an NFS server.
    Nfs,
    /// Any other type, including FUSE.
    Unknown,
}

impl FsClass {
    /// Returns the class of `fs_type`, which is the file system type field of `mountinfo`.
    pub fn from_fs_type(fs_type: &str) -> Self {
        match fs_type {
            "ext2" | "ext3" | "ext4" | "xfs" | "btrfs" | "zfs" | "bcachefs" | "f2fs" | "jfs" | "reiserfs" | "vfat"
            | "exfat" | "ntfs3" | "squashfs" | "erofs" | "iso9660" | "udf" => Self::Disk,
            "tmpfs" | "devtmpfs" | "ramfs" | "rootfs" => Self::Memory,
            "overlay" => Self::Overlay,
            "lustre" => Self::Lustre,
            "nfs" | "nfs4" => Self::Nfs,
            _ => Self::Unknown,
        }
    }
}

/// The in-kernel network and cluster file systems for which no source has counters. The requests of gfs2 and ocfs2 are
/// counted on their block devices.
const UNMEASURED_FS_TYPES: [&str; 17] = [
    "9p", "afs", "beegfs", "ceph", "cifs", "coda", "cvfs", "dvs", "gpfs", "orangefs", "panfs", "pvfs2", "smb3",
    "vboxsf", "virtiofs", "wekafs", "yfs",
];

/// The FUSE programs that serve system or desktop state, an image file, or a view of another mount.
const FUSE_HELPERS: [&str; 17] = [
    "bindfs",
    "encfs",
    "fuse-overlayfs",
    "fuse2fs",
    "gocryptfs",
    "gvfs-fuse-daemon",
    "gvfsd-fuse",
    "kio-fuse",
    "lxcfs",
    "mergerfs",
    "portal",
    "revokefs-fuse",
    "snapfuse",
    "squashfuse",
    "squashfuse_ll",
    "vmware-vmblock",
    "xrdp-chansrv",
];

/// Returns whether a mount of `fs_type` from `source` may hold job data and has no counters in any source.
pub fn is_unmeasured_fs_type(fs_type: &str, source: &str) -> bool {
    // A FUSE program that sets no subtype usually gives its name as the source.
    let fuse_program = if fs_type == "fuse" { Some(source) } else { fs_type.strip_prefix("fuse.") };
    match fuse_program {
        Some(program) => !FUSE_HELPERS.contains(&program) && !program.ends_with(".AppImage"),
        None => UNMEASURED_FS_TYPES.contains(&fs_type),
    }
}
