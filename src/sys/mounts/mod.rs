//! Parses the lines of `/proc/self/mountinfo` into mounts.

mod fs_type;
mod table;

pub use table::{MOUNTINFO_PATH, MountTable};

use procfs::process::MountInfo;
use serde::{Deserialize, Serialize};

use fs_type::{FsClass, is_unmeasured_fs_type};

/// One entry of the mount table. Recordings store this type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// The mount ID, field 1 of `mountinfo`.
    pub id: i32,
    /// The device number as `major:minor`, which is equal for all mounts of one file system.
    pub device: String,
    /// The path of the mount point.
    pub point: String,
    /// The file system type, such as `ext4`.
    pub fs_type: String,
    /// The mounted device or export, without credentials.
    pub source: String,
    /// For an autofs mount, the `timeout` option: the idle seconds after which the automounted file system is
    /// unmounted.
    #[serde(skip)]
    pub expiry_seconds: Option<u32>,
    /// Whether the file system is read-only, or is a FUSE mount without `allow_other`, which only its owner can access.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_restricted: bool,
}

impl Mount {
    /// Parses one line of `mountinfo`. Returns `None` if the line is malformed.
    pub fn parse_mountinfo_line(line: &str) -> Option<Self> {
        let info = MountInfo::from_line(line).ok()?;
        Some(Self {
            expiry_seconds: parse_autofs_timeout(&info),
            is_restricted: has_restricting_option(&info),
            id: info.mnt_id,
            device: info.majmin,
            point: unescape_mount_field(&info.mount_point.to_string_lossy()),
            fs_type: info.fs_type,
            source: unescape_mount_field(&info.mount_source.unwrap_or_default()),
        })
    }

    /// Returns the file system name of a Lustre client mount. A server's target also has the type `lustre`, but its
    /// source has no `:/`.
    pub fn get_lustre_name(&self) -> Option<&str> {
        if self.get_fs_class() != FsClass::Lustre {
            return None;
        }
        let (_nids, path) = self.source.split_once(":/")?;
        path.split('/').next()
    }

    /// Returns whether this is an NFS mount of any version.
    pub fn is_nfs(&self) -> bool {
        self.get_fs_class() == FsClass::Nfs
    }

    /// Returns the server name of an NFS mount.
    pub fn get_nfs_server(&self) -> Option<&str> {
        self.is_nfs().then(|| get_export_server(&self.source))
    }

    /// Returns whether the file system type stores its data on block devices. `source::locality` determines whether
    /// those devices are local.
    pub fn is_on_disk(&self) -> bool {
        self.get_fs_class() == FsClass::Disk
    }

    /// Returns whether I/O to this mount may use the network instead of a block device, which is true for `Lustre`,
    /// `Nfs` and `Unknown` file system classes.
    pub fn may_be_remote(&self) -> bool {
        matches!(self.get_fs_class(), FsClass::Lustre | FsClass::Nfs | FsClass::Unknown)
    }

    /// Returns whether the file system stores its data in memory.
    pub fn is_memory(&self) -> bool {
        self.get_fs_class() == FsClass::Memory
    }

    /// Returns whether this is a network, cluster or FUSE file system that may hold job data, and for which no source
    /// has counters.
    pub fn is_unmeasured_storage(&self) -> bool {
        is_unmeasured_fs_type(&self.fs_type, &self.source)
    }

    fn get_fs_class(&self) -> FsClass {
        FsClass::from_fs_type(&self.fs_type)
    }
}

/// Returns the `timeout` option of an autofs mount, unless the value is 0, which disables expiry.
fn parse_autofs_timeout(info: &MountInfo) -> Option<u32> {
    if info.fs_type != "autofs" {
        return None;
    }
    let seconds = info.super_options.get("timeout")?.as_deref()?.parse().ok()?;
    (seconds > 0).then_some(seconds)
}

/// Returns the value of `Mount::is_restricted`. Only superblock options count, because systemd can make a mount
/// read-only in the namespace of one service. Only FUSE has the option `user_id`.
fn has_restricting_option(info: &MountInfo) -> bool {
    let has_option = |name| info.super_options.contains_key(name);
    has_option("ro") || (has_option("user_id") && !has_option("allow_other"))
}

/// Returns the `server` of an NFS export of the form `server:/path`.
pub fn get_export_server(export: &str) -> &str {
    export.split_once(":/").map_or(export, |(server, _)| server)
}

/// Decodes the octal escapes that the kernel writes for space, tab, newline and backslash in a mount table.
pub fn unescape_mount_field(field: &str) -> String {
    if !field.contains('\\') {
        return field.to_owned();
    }
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_mount(fs_type: &str, source: &str, options: &str) -> Mount {
        Mount::parse_mountinfo_line(&format!("7 1 0:9 / /mnt/my\\040data rw - {fs_type} {source} {options}")).unwrap()
    }

    #[test]
    fn mountinfo_line_is_parsed_with_escapes_decoded() {
        let mount = parse_mount("nfs4", "filer:/a\\134040b", "rw");
        assert_eq!((mount.id, &*mount.device), (7, "0:9"));
        assert_eq!((&*mount.point, &*mount.source), ("/mnt/my data", "filer:/a\\040b"));
        assert_eq!(mount.get_nfs_server(), Some("filer"));
        assert_eq!(Mount::parse_mountinfo_line("7 1 0:9"), None);
    }

    #[test]
    fn lustre_name_is_found_for_client_and_not_for_target() {
        assert_eq!(parse_mount("lustre", "10.0.0.1@o2ib:/scratch/subdir", "rw").get_lustre_name(), Some("scratch"));
        assert_eq!(parse_mount("lustre", "pool/ost0", "ro").get_lustre_name(), None);
        assert_eq!(parse_mount("nfs", "filer:/scratch", "rw").get_lustre_name(), None);
    }

    #[test]
    fn expiry_is_set_only_for_autofs_with_nonzero_timeout() {
        assert_eq!(parse_mount("autofs", "auto.data", "rw,timeout=300").expiry_seconds, Some(300));
        assert_eq!(parse_mount("autofs", "auto.data", "rw,timeout=0").expiry_seconds, None);
        assert_eq!(parse_mount("cifs", "//filer/data", "rw,timeout=300").expiry_seconds, None);
    }

    #[test]
    fn unmeasured_storage_is_network_or_fuse_without_counters() {
        for fs_type in ["gpfs", "beegfs", "ceph", "cifs", "9p", "virtiofs", "fuse", "fuse.daos", "fuse.new"] {
            assert!(parse_mount(fs_type, "source", "rw").is_unmeasured_storage(), "expected true for {fs_type}");
        }
        for fs_type in
            "lustre nfs4 xfs gfs2 tmpfs proc autofs overlay fusectl fuseblk fuse.lxcfs fuse.a.AppImage".split(' ')
        {
            assert!(!parse_mount(fs_type, "source", "rw").is_unmeasured_storage(), "expected false for {fs_type}");
        }
        assert!(!parse_mount("fuse", "lxcfs", "rw").is_unmeasured_storage());
    }

    #[test]
    fn mount_is_restricted_if_read_only_or_private_fuse() {
        assert!(parse_mount("fuse", "cvmfs2", "ro,user_id=0,allow_other").is_restricted);
        assert!(parse_mount("fuse.sshfs", "host:", "rw,user_id=1000").is_restricted);
        assert!(!parse_mount("fuse.daos", "dfuse", "rw,user_id=0,allow_other").is_restricted);
        assert!(!parse_mount("gpfs", "fs1", "rw").is_restricted);
    }

    #[test]
    fn unknown_and_cluster_file_systems_may_be_remote() {
        for fs_type in ["gfs2", "fuse.eos", "gpfs", "lustre", "nfs"] {
            assert!(
                parse_mount(fs_type, "source", "rw").may_be_remote(),
                "expected {fs_type} to be classified as remote, got local"
            );
        }
        for fs_type in ["xfs", "tmpfs", "overlay"] {
            assert!(
                !parse_mount(fs_type, "source", "rw").may_be_remote(),
                "expected {fs_type} to be classified as local, got remote"
            );
        }
    }
}
