//! Opens, creates and lists directories without following a symbolic link in the last path component.
//!
//! Other users can often write to the parent of such a directory, and could otherwise redirect test I/O.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Dir, Mode, OFlags, mkdirat, openat};
use rustix::io::Errno;

/// The mode of a directory that the daemons of all nodes must be able to read.
pub const SHARED_DIRECTORY_MODE: Mode = Mode::from_raw_mode(0o755);

/// The operations that a directory descriptor must support.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirectoryAccess {
    /// `O_RDONLY`: the entries can be listed.
    Read,
    /// `O_PATH`: the descriptor only serves as the base of relative paths. Lustre's MDS commits a transaction for
    /// each `O_RDONLY` open, and none for an `O_PATH` open.
    PathOnly,
}

/// Opens the directory `path` relative to `parent`. Fails with `ENOTDIR` or `ELOOP` if `path` is a symbolic link or
/// a file.
pub fn open_directory(parent: impl AsFd, path: impl AsRef<Path>, access: DirectoryAccess) -> Result<OwnedFd, Errno> {
    let access_flag = match access {
        DirectoryAccess::Read => OFlags::RDONLY,
        DirectoryAccess::PathOnly => OFlags::PATH,
    };
    openat(parent, path.as_ref(), access_flag | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Like [`open_directory`], but creates a missing directory with `mode`. Succeeds if another node creates the
/// directory concurrently.
pub fn open_or_create_directory(
    parent: &OwnedFd,
    name: impl AsRef<Path>,
    access: DirectoryAccess,
    mode: Mode,
) -> Result<OwnedFd, Errno> {
    match open_directory(parent, &name, access) {
        Err(Errno::NOENT) => {}
        result => return result,
    }
    match mkdirat(parent, name.as_ref(), mode) {
        Ok(()) | Err(Errno::EXIST) => open_directory(parent, &name, access),
        Err(error) => Err(error),
    }
}

/// Returns the names of the entries of `directory`, including `.` and `..`. The iterator ends at the first error.
pub fn list_entry_names(directory: &OwnedFd) -> impl Iterator<Item = String> + use<> {
    let entries = Dir::read_from(directory).into_iter().flatten().map_while(Result::ok);
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;
    use crate::workload::{create_test_directory, list_sorted_names};

    #[test]
    fn open_or_create_directory_creates_missing_directory_once() {
        let (temp_dir, parent) = create_test_directory();
        open_or_create_directory(&parent, "node", DirectoryAccess::PathOnly, Mode::RWXU).unwrap();
        std::fs::write(temp_dir.path().join("node/file"), "").unwrap();

        let reopened = open_or_create_directory(&parent, "node", DirectoryAccess::Read, SHARED_DIRECTORY_MODE).unwrap();
        assert_eq!(list_sorted_names(&reopened), ["file"]);
        assert_eq!(temp_dir.path().join("node").metadata().unwrap().mode() & 0o777, 0o700);
    }

    #[test]
    fn open_or_create_directory_rejects_symlinks_and_files() {
        let (temp_dir, parent) = create_test_directory();
        symlink(temp_dir.path(), temp_dir.path().join("link")).unwrap();
        symlink("absent", temp_dir.path().join("dangling")).unwrap();
        std::fs::write(temp_dir.path().join("file"), "").unwrap();
        for name in ["link", "dangling", "file"] {
            for access in [DirectoryAccess::Read, DirectoryAccess::PathOnly] {
                let result = open_or_create_directory(&parent, name, access, Mode::RWXU);
                assert_eq!(
                    result.unwrap_err(),
                    Errno::NOTDIR,
                    "errno from opening {name} with DirectoryAccess::{access:?}"
                );
            }
        }
        assert_eq!(list_sorted_names(&parent), ["dangling", "file", "link"]);
    }
}
