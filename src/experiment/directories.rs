//! Creates and registers the working directories of an experiment, and removes those directories after the run.

use std::path::{Path, PathBuf};

use super::event::{EventSender, ExperimentEvent};
use super::stale_directories;
use crate::workload::{FILE_NAME_PREFIX, PrivateDirectory, WorkloadError};

/// The registry of the working directories that are removed when the experiment ends.
pub struct DirectoryRegistry {
    directories: Vec<PrivateDirectory>,
    send_event: EventSender,
}

impl DirectoryRegistry {
    /// Creates an empty registry, which reports each directory and the end of the cleanup through `send_event`.
    pub fn new(send_event: EventSender) -> Self {
        Self { directories: Vec::new(), send_event }
    }

    /// Creates a registry of `directories` without sending `DirectoryRegistered`, because the parent process already
    /// has their paths.
    pub fn from_directories(directories: Vec<PrivateDirectory>, send_event: EventSender) -> Self {
        Self { directories, send_event }
    }

    /// Creates and registers the directory `ioregime-PURPOSE-RANDOM` in `parent`, and writes its owner file.
    pub fn create_directory(&mut self, parent: &Path, purpose: &str) -> Result<PrivateDirectory, WorkloadError> {
        let path = parent.join(format!("{FILE_NAME_PREFIX}{purpose}-{:016x}", fastrand::u64(..)));
        let action = format!("create a directory in {}", parent.display());
        let directory = PrivateDirectory::create(&path).map_err(WorkloadError::map_io_error(action))?;
        self.claim_directory(&directory)?;
        Ok(directory)
    }

    /// Registers `directory`, which this process has created, and writes the owner file that `StaleDirectoryScan`
    /// reads.
    pub fn claim_directory(&mut self, directory: &PrivateDirectory) -> Result<(), WorkloadError> {
        self.register_directory(directory.clone());
        let action = format!("write the owner file in {}", directory.path.display());
        stale_directories::write_owner_file(directory).map_err(WorkloadError::map_io_error(action))
    }

    /// Schedules `directory` for removal after the run.
    pub fn register_directory(&mut self, directory: PrivateDirectory) {
        (self.send_event)(ExperimentEvent::DirectoryRegistered(directory.path.clone()));
        self.directories.push(directory);
    }

    /// Returns the paths of the registered directories.
    pub fn list_paths(&self) -> Vec<PathBuf> {
        self.directories.iter().map(|directory| directory.path.clone()).collect()
    }

    /// Removes the registered directories, and sends `CleanupFinished` with an error message for each failed removal.
    pub fn remove_directories(self) {
        let mut error_messages = Vec::new();
        for directory in self.directories {
            if let Err(error) = directory.remove_files_and_directory() {
                error_messages.push(format!("cannot remove {}: {error}", directory.path.display()));
            }
        }
        (self.send_event)(ExperimentEvent::CleanupFinished(error_messages));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn created_directory_has_owner_file_and_is_removed_by_cleanup() {
        let parent = tempfile::tempdir().unwrap();
        let mut registry = DirectoryRegistry::new(drop);
        let path = registry.create_directory(parent.path(), "sweep").unwrap().path;
        assert!(path.file_name().unwrap().to_str().unwrap().starts_with("ioregime-sweep-"));
        assert!(path.join("ioregime-owner").is_file());
        assert_eq!(registry.list_paths(), [path.as_path()]);
        registry.remove_directories();
        assert!(!path.exists());
    }

    #[test]
    fn cleanup_of_existing_directories_sends_only_cleanup_finished() {
        let parent = tempfile::tempdir().unwrap();
        let directory = PrivateDirectory::create(&parent.path().join("ioregime-sweep-0")).unwrap();
        let path = directory.path.clone();
        let check_event = |event| {
            assert!(
                matches!(&event, ExperimentEvent::CleanupFinished(errors) if errors.is_empty()),
                "expected CleanupFinished without errors, got {event:?}"
            );
        };
        DirectoryRegistry::from_directories(vec![directory], check_event).remove_directories();
        assert!(!path.exists());
    }
}
