//! Caches the parsed mount table, and finds the mount of a path or of an open directory.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::Mount;
use crate::sys::rootfs::{LiveRootFs, RootFs};

/// The path of the mount table, relative to a root.
pub const MOUNTINFO_PATH: &str = "proc/self/mountinfo";

/// All mounts of one mount namespace.
#[derive(Clone, Debug, Default)]
pub struct MountTable {
    /// The mounts in `mountinfo` order, in which a later mount shadows an earlier mount on the same mount point.
    pub mounts: Arc<[Mount]>,
    /// The text from which `mounts` was parsed, kept to skip parsing while the table is unchanged.
    parsed_text: Option<Arc<str>>,
}

impl MountTable {
    /// Replaces `mounts` with the result of `parse_mounts`, unless `text` equals `parsed_text`.
    pub fn update_mounts_if_changed<E>(
        &mut self,
        text: &str,
        parse_mounts: impl FnOnce() -> Result<Vec<Mount>, E>,
    ) -> Result<(), E> {
        if self.parsed_text.as_deref() != Some(text) {
            *self = Self { mounts: parse_mounts()?.into(), parsed_text: Some(text.into()) };
        }
        Ok(())
    }

    /// Updates the table from the mount namespace of this process, skipping malformed lines.
    pub fn read_process_mount_table(&mut self) -> io::Result<()> {
        let text = LiveRootFs::new("/".as_ref()).read_file(MOUNTINFO_PATH)?;
        self.update_mounts_if_changed(&text, || Ok(text.lines().filter_map(Mount::parse_mountinfo_line).collect()))
    }

    /// Reloads `/proc/self/mountinfo`, and returns the canonical path and the mount of the descriptor `directory`.
    pub fn locate_directory(&mut self, directory: &OwnedFd) -> io::Result<(PathBuf, Mount)> {
        let descriptor = directory.as_raw_fd();
        let canonical_path = fs::read_link(format!("/proc/self/fd/{descriptor}"))?;
        let fdinfo = LiveRootFs::new("/".as_ref()).read_file(&format!("proc/self/fdinfo/{descriptor}"))?;
        let mount_id = fdinfo.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
        self.read_process_mount_table()?;
        let mount = match self.mounts.iter().find(|mount| Some(mount.id) == mount_id) {
            Some(mount) => mount.clone(),
            // Inside a chroot, the table omits the mount that contains the root directory.
            None => Mount { point: "/".into(), fs_type: "unknown".into(), ..Mount::default() },
        };
        Ok((canonical_path, mount))
    }

    /// Returns whether any Lustre file system is mounted as a client.
    pub fn has_lustre_client(&self) -> bool {
        self.mounts.iter().any(|mount| mount.get_lustre_name().is_some())
    }

    /// Returns the topmost mount whose mount point is the longest prefix of `path`. Symbolic links are not resolved.
    pub fn find_mount_by_path(&self, path: &Path) -> Option<&Mount> {
        self.mounts.iter().filter(|mount| path.starts_with(&mount.point)).max_by_key(|mount| mount.point.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn path_resolves_to_topmost_mount_with_longest_prefix() {
        let text = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
                    2 1 0:2 / /data rw - autofs auto.data rw\n\
                    3 2 0:3 / /data rw - nfs filer:/data rw";
        let mut table = MountTable::default();
        table
            .update_mounts_if_changed(text, || {
                text.lines().map(Mount::parse_mountinfo_line).collect::<Option<_>>().ok_or(())
            })
            .unwrap();
        let mount_ids = ["/data/run1", "/database"].map(|path| table.find_mount_by_path(path.as_ref()).unwrap().id);
        assert_eq!(mount_ids, [3, 1]);
    }

    #[test]
    fn unchanged_text_is_not_parsed_again() {
        let mut table = MountTable::default();
        table.update_mounts_if_changed::<()>("first", || Ok(Vec::new())).unwrap();
        assert_eq!(table.update_mounts_if_changed("first", || Err(())), Ok(()));
        assert_eq!(table.update_mounts_if_changed("second", || Err(())), Err(()));
    }
}
