//! The per-OST probe file, which one node creates and all nodes read.

use std::fs::File;
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Mode, OFlags, linkat, openat, unlinkat};
use rustix::io::Errno;

use super::pinned_file::{create_pinned_file, verify_existing_file_layout, verify_new_file_layout};
use super::{DirectoryAccess, SHARED_DIRECTORY_MODE, TestFile, WorkloadError, open_or_create_directory};

/// The file size in bytes: the largest page size of any supported architecture, so every node can read a full page.
const FILE_BYTES: u64 = 64 << 10;
const FILE_NAME: &str = "ioregime-shared";

/// The file `TARGET/ioregime-shared` under `parent`.
pub struct OstProbeFile<'a> {
    /// The directory that contains one subdirectory for each target.
    pub parent: &'a OwnedFd,
    /// The name of the target and of its subdirectory, such as `scratch-OST0003`.
    pub target: &'a str,
    /// On Lustre, the index of the OST that must store the file.
    pub ost_index: Option<u16>,
    /// This node's host name, which makes the name of the temporary file unique.
    pub hostname: &'a str,
}

impl OstProbeFile<'_> {
    /// Reads and verifies the first page of the file, which is created if it is missing. Returns the seconds spent in
    /// the read. Calls `on_target_reached` once only the target, and not the MDS, can block the operation.
    pub fn read_first_page(&self, on_target_reached: impl Fn()) -> Result<f64, WorkloadError> {
        let directory = open_shared_directory(self.parent, self.target)?;
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let open_file = || openat(&directory, FILE_NAME, flags, Mode::empty());
        let result = match open_file() {
            Err(Errno::NOENT) => {
                // The MDS has just responded, and creating the file can already block on the OST.
                on_target_reached();
                self.create_file_atomically(&directory)?;
                open_file()
            }
            result => result,
        };
        let file = File::from(result.map_err(WorkloadError::map_io_error(format!("open {FILE_NAME}")))?);
        if let Some(ost_index) = self.ost_index {
            verify_existing_file_layout(&file, ost_index)?;
        }
        on_target_reached();
        self.create_test_file(1).read_and_verify_content(&file, &mut |_| true).map_err(|error| {
            let detail = format!("{error}; delete {}/{FILE_NAME} so that the canary recreates the file", self.target);
            WorkloadError::new(error.reason, detail)
        })
    }

    /// Writes the file under a node-specific name and then links it to `FILE_NAME`. Readers never open a partial file,
    /// and concurrent creation by several nodes succeeds.
    fn create_file_atomically(&self, directory: &OwnedFd) -> Result<(), WorkloadError> {
        let temporary_name = format!("{FILE_NAME}.{}", self.hostname);
        unlinkat(directory, &temporary_name, AtFlags::empty()).ok();
        let result = self.write_and_link_file(directory, &temporary_name);
        unlinkat(directory, &temporary_name, AtFlags::empty()).ok();
        result
    }

    fn write_and_link_file(&self, directory: &OwnedFd, temporary_name: &str) -> Result<(), WorkloadError> {
        let file = create_pinned_file(directory, temporary_name, self.ost_index)?;
        if let Some(ost_index) = self.ost_index {
            verify_new_file_layout(&file, ost_index)?;
        }
        self.create_test_file(FILE_BYTES).write_and_sync_content(&file, &mut |_| true)?;
        match linkat(directory, temporary_name, directory, FILE_NAME, AtFlags::empty()) {
            Err(Errno::EXIST) => Ok(()),
            result => result.map_err(WorkloadError::map_io_error(format!("link {temporary_name} to {FILE_NAME}"))),
        }
    }

    /// Returns a `TestFile` for at least the first `min_bytes` of the file. The seed depends only on `target`, so the
    /// content is identical on every node and in every release.
    fn create_test_file(&self, min_bytes: u64) -> TestFile {
        let seed = self.target.bytes().fold(0, |seed: u64, byte| seed.wrapping_mul(31) ^ u64::from(byte));
        TestFile::with_name(FILE_NAME.into(), min_bytes, seed)
    }
}

/// Opens the directory `name` under `parent`. A missing directory is created so that all nodes can read it.
pub fn open_shared_directory(parent: &OwnedFd, name: &str) -> Result<OwnedFd, WorkloadError> {
    open_or_create_directory(parent, name, DirectoryAccess::Read, SHARED_DIRECTORY_MODE)
        .map_err(|errno| WorkloadError::from_directory_errno("open", name.as_ref(), errno))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{WorkloadErrorKind, create_test_directory, list_sorted_names};

    #[test]
    fn concurrent_nodes_create_each_file_once_with_fixed_content() {
        const TARGETS: [&str; 3] = ["a", "b", "c"];
        let (temp_dir, parent) = create_test_directory();
        std::thread::scope(|scope| {
            for node_index in 0..64 {
                let parent = &parent;
                scope.spawn(move || {
                    let hostname = &node_index.to_string();
                    for target in TARGETS {
                        OstProbeFile { parent, target, ost_index: None, hostname }.read_first_page(|| {}).unwrap();
                    }
                });
            }
        });
        for target in TARGETS {
            assert_eq!(list_sorted_names(&open_shared_directory(&parent, target).unwrap()), ["ioregime-shared"]);
        }
        // Nodes that run other releases verify these bytes.
        let content = std::fs::read(temp_dir.path().join("a/ioregime-shared")).unwrap();
        assert_eq!(content[..8], [153, 236, 114, 91, 75, 125, 255, 174]);
    }

    #[test]
    fn symlink_at_shared_directory_is_permission_error() {
        let (temp_dir, parent) = create_test_directory();
        std::os::unix::fs::symlink(temp_dir.path(), temp_dir.path().join("per_ost.d")).unwrap();
        let detail = "per_ost.d is a symbolic link or a file, not a directory";
        let expected = WorkloadError::new(WorkloadErrorKind::Permission, detail);
        assert_eq!(open_shared_directory(&parent, "per_ost.d").unwrap_err(), expected);
    }

    #[test]
    fn failed_pinning_returns_error_and_leaves_no_file() {
        let (_temp_dir, parent) = create_test_directory();
        let shared_file = OstProbeFile { parent: &parent, target: "a", ost_index: Some(1), hostname: "node1" };
        let error = shared_file.read_first_page(|| {}).unwrap_err();
        assert!(
            error.detail.starts_with("cannot pin ioregime-shared.node1 to OST index 1: "),
            "expected the prefix `cannot pin ioregime-shared.node1 to OST index 1: `, got {error}"
        );
        assert_eq!(list_sorted_names(&open_shared_directory(&parent, "a").unwrap()), [""; 0]);
    }
}
