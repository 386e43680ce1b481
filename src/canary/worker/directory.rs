//! Resolves a canary's path to a mount, and opens or creates this node's subdirectory there.
//!
//! No directory is created in the underlying file system at the mount point of an unmounted file system.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, fstat, open};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::mount_check::verify_mount;
use crate::canary::protocol::{LocationKind, ProbeLocation};
use crate::sys::hostname::get_hostname;
use crate::sys::mounts::{Mount, MountTable};
use crate::workload::{
    DirectoryAccess, SHARED_DIRECTORY_MODE, WorkloadError, WorkloadErrorKind, open_directory, open_or_create_directory,
};

/// Upper bound on the node count, so that an invalid `st_nlink` cannot extend the stream interval indefinitely.
const MAX_NODE_COUNT: u32 = 100_000;

/// Returns the path of this node's subdirectory of `location`.
pub fn get_node_directory_path(location: &ProbeLocation) -> PathBuf {
    location.path.join(get_hostname())
}

/// The deepest existing ancestor of a location's path, verified to be on the expected file system.
pub struct ResolvedLocation<'a> {
    /// The `ProbeLocation` that was passed to `ResolvedLocation::new`.
    pub location: &'a ProbeLocation,
    /// The mount that contains `ancestor`.
    pub mount: Mount,
    /// An `O_PATH` descriptor of the ancestor, which is `location.path` itself if that exists.
    ancestor: OwnedFd,
    /// The path of `ancestor` without symbolic links.
    canonical_ancestor_path: PathBuf,
    /// The nonexistent components of `location.path`, relative to `ancestor`.
    missing_suffix: &'a Path,
}

impl<'a> ResolvedLocation<'a> {
    /// Resolves `location` without writing anything. `previous_mount` is the result of the previous resolution.
    pub fn new(
        location: &'a ProbeLocation,
        mount_table: &mut MountTable,
        previous_mount: Option<&Mount>,
    ) -> Result<Self, WorkloadError> {
        reject_untrusted_symlink(&location.path)?;
        let path = location.path.display();
        let mut flags = OFlags::PATH | OFlags::CLOEXEC;
        if location.kind != LocationKind::File {
            flags |= OFlags::DIRECTORY;
        }
        let (ancestor_path, open_result) = location
            .path
            .ancestors()
            .map(|ancestor_path| (ancestor_path, open(ancestor_path, flags, Mode::empty())))
            .find(|(_, result)| !matches!(result, Err(Errno::NOENT)))
            .expect("opening the last ancestor of location.path, the root directory, should not return ENOENT");
        let ancestor = open_result.map_err(WorkloadError::map_io_error(format!("open {path}")))?;
        let missing_suffix =
            location.path.strip_prefix(ancestor_path).expect("ancestor_path should be a prefix of location.path");
        let (canonical_ancestor_path, mount) = mount_table
            .locate_directory(&ancestor)
            .map_err(WorkloadError::map_io_error(format!("find the mount of {path}")))?;
        let known_mounts = &mount_table.mounts;
        verify_mount(location, &canonical_ancestor_path.join(missing_suffix), &mount, known_mounts, previous_mount)?;
        Ok(Self { location, mount, ancestor, canonical_ancestor_path, missing_suffix })
    }

    /// Opens this node's subdirectory, or returns `None` if it does not exist.
    pub fn open_node_directory(&self, access: DirectoryAccess) -> Result<Option<OwnedFd>, WorkloadError> {
        if self.count_missing_components() > 0 {
            return Ok(None);
        }
        match open_directory(&self.ancestor, get_hostname(), access) {
            Ok(directory) => Ok(Some(directory)),
            Err(Errno::NOENT) => Ok(None),
            Err(errno) => Err(self.convert_error("open", errno)),
        }
    }

    /// Opens this node's subdirectory, and creates it with its missing parents if necessary.
    pub fn open_or_create_node_directory(&self) -> Result<OwnedFd, WorkloadError> {
        if let Some(directory) = self.open_node_directory(DirectoryAccess::Read)? {
            return Ok(directory);
        }
        open_or_create_directory(
            &self.open_or_create_base_directory()?,
            get_hostname(),
            DirectoryAccess::Read,
            Mode::RWXU,
        )
        .map_err(|errno| self.convert_error("create", errno))
    }

    /// Returns an `O_PATH` descriptor of `location.path`, which is created if necessary.
    pub fn open_or_create_base_directory(&self) -> Result<OwnedFd, WorkloadError> {
        self.check_creation_allowed()?;
        let mode = if self.location.kind == LocationKind::StateDirectory { Mode::RWXU } else { SHARED_DIRECTORY_MODE };
        let mut directory = self.ancestor.try_clone().map_err(WorkloadError::map_io_error(format!(
            "duplicate the descriptor of {}",
            self.canonical_ancestor_path.display()
        )))?;
        for name in self.missing_suffix {
            directory = open_or_create_directory(&directory, name, DirectoryAccess::PathOnly, mode)
                .map_err(WorkloadError::map_io_error(format!("create {}", self.location.path.display())))?;
        }
        Ok(directory)
    }

    /// Returns this node's subdirectory followed by its missing parents, the deepest first.
    pub fn list_directories_to_create(&self) -> Vec<PathBuf> {
        let node_directory = self.canonical_ancestor_path.join(self.missing_suffix).join(get_hostname());
        node_directory.ancestors().take(self.count_missing_components() + 1).map(Path::to_owned).collect()
    }

    /// Returns the number of nodes that use a shared canary directory, or 0 if the directory is local or missing.
    /// Each node has one subdirectory, so the count is `st_nlink - 2` and requires no `readdir`.
    pub fn count_nodes(&self) -> u32 {
        if !self.mount.may_be_remote() || self.count_missing_components() > 0 {
            return 0;
        }
        fstat(&self.ancestor).map_or(0, |stat| stat.st_nlink.saturating_sub(2).min(MAX_NODE_COUNT.into()) as u32)
    }

    fn count_missing_components(&self) -> usize {
        self.missing_suffix.components().count()
    }

    /// Fails if a missing canary directory must not be created. An unused mount point is an ordinary directory, so
    /// creation requires an existing parent and either a configured `fs_type`, or a mount other than `/` that may be
    /// remote or whose mount point is that parent.
    fn check_creation_allowed(&self) -> Result<(), WorkloadError> {
        let missing_count = self.count_missing_components();
        if missing_count == 0 || self.location.kind == LocationKind::StateDirectory {
            return Ok(());
        }
        let Mount { point, fs_type, .. } = &self.mount;
        let is_at_mount_point = self.canonical_ancestor_path == Path::new(point);
        let is_mount_verified =
            self.location.fs_type.is_some() || (point != "/" && (self.mount.may_be_remote() || is_at_mount_point));
        if !is_mount_verified {
            let detail = format!(
                "{} does not exist, and {} is a plain directory on {fs_type} at {point}",
                self.location.path.display(),
                self.canonical_ancestor_path.display()
            );
            return Err(WorkloadError::new(WorkloadErrorKind::NotMounted, detail));
        }
        if missing_count > 1 {
            let parent = self.location.path.parent().unwrap_or(&self.canonical_ancestor_path);
            return Err(WorkloadError::new(WorkloadErrorKind::Missing, format!("{} does not exist", parent.display())));
        }
        Ok(())
    }

    /// Converts the `errno` from an attempt to perform `action` on this node's subdirectory.
    fn convert_error(&self, action: &str, errno: Errno) -> WorkloadError {
        WorkloadError::from_directory_errno(action, &get_node_directory_path(self.location), errno)
    }
}

/// Fails if `path` is a symbolic link that belongs neither to root nor to the worker's user.
fn reject_untrusted_symlink(path: &Path) -> Result<(), WorkloadError> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_symlink() && metadata.uid() != 0 && metadata.uid() != geteuid().as_raw() => {
            let detail =
                format!("{} is a symbolic link owned by another user (uid {})", path.display(), metadata.uid());
            Err(WorkloadError::new(WorkloadErrorKind::Permission, detail))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve_location(location: &ProbeLocation) -> ResolvedLocation<'_> {
        ResolvedLocation::new(location, &mut MountTable::default(), None).unwrap()
    }

    #[test]
    fn state_directory_is_created_with_private_parents() {
        let temp_dir = tempfile::TempDir::new().unwrap();
        let base_path = temp_dir.path().canonicalize().unwrap();
        let location = ProbeLocation { path: base_path.join("a/b"), kind: LocationKind::StateDirectory, fs_type: None };
        let resolved = resolve_location(&location);
        let expected = [base_path.join("a/b").join(get_hostname()), base_path.join("a/b"), base_path.join("a")];
        assert_eq!(resolved.list_directories_to_create(), expected);

        resolved.open_or_create_node_directory().unwrap();
        assert_eq!(expected.map(|path| path.metadata().unwrap().mode() & 0o777), [0o700; 3]);
    }

    #[test]
    fn dangling_symlink_at_configured_path_is_missing_error() {
        let temp_dir = tempfile::TempDir::new().unwrap();
        let path = temp_dir.path().join("link");
        std::os::unix::fs::symlink("absent", &path).unwrap();
        let detail = format!("cannot create {}: {}", path.display(), Errno::NOTDIR);
        let location = ProbeLocation { path, kind: LocationKind::StateDirectory, fs_type: None };

        let error = resolve_location(&location).open_or_create_node_directory().unwrap_err();
        assert_eq!(error, WorkloadError::new(WorkloadErrorKind::Missing, detail));
        assert!(!temp_dir.path().join("absent").exists());
    }

    #[test]
    fn canary_directory_is_created_only_in_existing_parent_on_verified_mount() {
        let temp_dir = tempfile::TempDir::new().unwrap();
        let base = ProbeLocation { path: temp_dir.path().into(), kind: LocationKind::CanaryDirectory, fs_type: None };
        let fs_type = resolve_location(&base).mount.fs_type;
        for (suffix, expected_error_kind) in [("a/b", Some(WorkloadErrorKind::Missing)), ("a", None)] {
            let location = ProbeLocation { path: base.path.join(suffix), fs_type: Some(fs_type.clone()), ..base };
            let result = resolve_location(&location).open_or_create_node_directory();
            assert_eq!(
                result.err().map(|error| error.reason),
                expected_error_kind,
                "error kind for the path suffix {suffix}"
            );
            assert_eq!(
                base.path.join("a").exists(),
                expected_error_kind.is_none(),
                "existence of directory a for the path suffix {suffix}"
            );
        }
    }
}
