//! The working directory of an experiment, which only the current user can modify.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Mode, fstat, lstat, mkdir, rmdir, unlinkat};
use rustix::io::Errno;
use rustix::process::geteuid;
use tempfile::NamedTempFile;

use super::{DirectoryAccess, FILE_NAME_PREFIX, list_entry_names, open_directory};

/// The maximum number of `rmdir` attempts. Removal is retried because another node may still be writing, and because
/// NFS renames an open file instead of deleting it.
const MAX_REMOVAL_ATTEMPTS: u32 = 300;
const REMOVAL_RETRY_DELAY: Duration = Duration::from_millis(100);

/// An open directory whose owner and mode have been verified.
#[derive(Clone)]
pub struct PrivateDirectory {
    /// The path at which the directory was opened.
    pub path: PathBuf,
    /// The descriptor, for operations relative to the directory.
    pub handle: Arc<OwnedFd>,
}

impl PrivateDirectory {
    /// Creates the directory `path` with mode 0700. Fails with `AlreadyExists` if `path` exists.
    pub fn create(path: &Path) -> io::Result<Self> {
        mkdir(path, Mode::RWXU)?;
        Self::open(path)
    }

    /// Opens `path`. Fails with `PermissionDenied` if `path` is a symbolic link or a file, or if another user can
    /// modify the directory.
    pub fn open(path: &Path) -> io::Result<Self> {
        let handle = match open_directory(CWD, path, DirectoryAccess::Read) {
            Err(Errno::NOTDIR | Errno::LOOP) => {
                return Err(create_permission_error("the path is a symbolic link or a file, not a directory".into()));
            }
            result => result?,
        };
        let actual = FileOwnership::from_descriptor(&handle)?;
        if actual.check_ownership(FileOwnership { uid: geteuid().as_raw(), mode: Mode::RWXU }).is_err() {
            // NFS with `root_squash` maps the owner, and CIFS can override both owner and mode. A newly created file
            // shows the owner and mode that this user gets on this file system.
            let reference_file = NamedTempFile::with_prefix_in(FILE_NAME_PREFIX, path.parent().unwrap_or(path))?;
            actual.check_ownership(FileOwnership::from_descriptor(&reference_file)?)?;
        }
        Ok(Self { path: path.into(), handle: handle.into() })
    }

    /// Returns whether `path` still refers to the open directory. Another node may have removed the directory, and
    /// a new run may have reused the name.
    pub fn is_still_at_path(&self) -> io::Result<bool> {
        let at_path = match lstat(&self.path) {
            Err(Errno::NOENT | Errno::STALE) => return Ok(false),
            result => result?,
        };
        Ok(fstat(&self.handle).is_ok_and(|opened| opened.st_dev == at_path.st_dev && opened.st_ino == at_path.st_ino))
    }

    /// Removes the files in `self.path` whose names start with `FILE_NAME_PREFIX`, and then the directory.
    pub fn remove_files_and_directory(&self) -> io::Result<()> {
        for _ in 0..MAX_REMOVAL_ATTEMPTS {
            if !self.is_still_at_path()? {
                return Ok(());
            }
            for name in list_entry_names(&self.handle).filter(|name| name.starts_with(FILE_NAME_PREFIX)) {
                unlinkat(&self.handle, name, AtFlags::empty()).ok();
            }
            match rmdir(&self.path) {
                Err(Errno::NOTEMPTY) => std::thread::sleep(REMOVAL_RETRY_DELAY),
                Err(Errno::NOENT | Errno::STALE) => return Ok(()),
                result => return Ok(result?),
            }
        }
        Err(Errno::NOTEMPTY.into())
    }
}

#[derive(Clone, Copy, Debug)]
struct FileOwnership {
    uid: u32,
    mode: Mode,
}

impl FileOwnership {
    fn from_descriptor(descriptor: impl AsFd) -> io::Result<Self> {
        let stat = fstat(descriptor)?;
        Ok(Self { uid: stat.st_uid, mode: Mode::from_raw_mode(stat.st_mode) })
    }

    /// Fails if `uid` differs from `expected.uid`, or if `mode` lets more users write than `expected.mode` does.
    fn check_ownership(self, expected: Self) -> io::Result<()> {
        let message = if self.uid != expected.uid {
            format!("the directory's owner is uid {}, not uid {}", self.uid, expected.uid)
        } else if self.mode.difference(expected.mode).intersects(Mode::WGRP | Mode::WOTH) {
            format!("the directory's mode {:04o} grants write permission to other users", self.mode.bits())
        } else {
            return Ok(());
        };
        Err(create_permission_error(message))
    }
}

fn create_permission_error(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ownership_check_accepts_only_owner_and_write_bits_of_new_file() {
        let create_ownership = |uid, mode| FileOwnership { uid, mode: Mode::from_raw_mode(mode) };
        for (directory, new_file, is_accepted) in [
            (create_ownership(65534, 0o700), create_ownership(65534, 0o600), true),
            (create_ownership(1000, 0o777), create_ownership(1000, 0o777), true),
            (create_ownership(1001, 0o700), create_ownership(1000, 0o600), false),
            (create_ownership(1000, 0o770), create_ownership(1000, 0o600), false),
            (create_ownership(1000, 0o1703), create_ownership(1000, 0o600), false),
        ] {
            assert_eq!(
                directory.check_ownership(new_file).is_ok(),
                is_accepted,
                "check_ownership of {directory:?} against {new_file:?}"
            );
        }
    }

    #[test]
    fn removal_skips_new_directory_at_same_path() {
        let temp_dir = tempfile::TempDir::new().unwrap();
        let path = temp_dir.path().join("run");
        let old_directory = PrivateDirectory::create(&path).unwrap();
        std::fs::rename(&path, temp_dir.path().join("moved")).unwrap();
        let new_directory = PrivateDirectory::create(&path).unwrap();
        std::fs::write(path.join("ioregime-data"), "").unwrap();

        old_directory.remove_files_and_directory().unwrap();
        assert!(path.join("ioregime-data").exists());
        new_directory.remove_files_and_directory().unwrap();
        assert!(!path.exists());
    }
}
