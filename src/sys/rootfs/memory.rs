//! An in-memory `RootFs`, used for replay and in tests.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;

use rustix::io::Errno;

use super::RootFs;

/// The files, directory listings and read errors of one sample.
#[derive(Clone, Debug, Default)]
pub struct MemoryRootFs {
    /// File contents by path.
    pub files: BTreeMap<String, String>,
    /// Recorded listings by directory path. The listing of any other directory is derived from `files`.
    pub directories: BTreeMap<String, Vec<String>>,
    /// The `errno` of each path that could not be read.
    pub errors: BTreeMap<String, i32>,
}

impl MemoryRootFs {
    /// Creates or replaces the file at `path`.
    pub fn set_file(&mut self, path: impl Into<String>, text: impl Into<String>) {
        self.files.insert(path.into(), text.into());
    }

    /// Returns the paths of all files at any depth under `directory`, relative to `directory`.
    pub fn list_files_recursively(&self, directory: &str) -> impl Iterator<Item = &str> {
        let prefix = format!("{directory}/");
        let files_from_prefix = self.files.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        files_from_prefix.map_while(move |(path, _)| path.strip_prefix(&prefix))
    }

    /// Overwrites the entries that the partial frame `newer` contains, and keeps all other entries.
    pub fn merge_newer_frame(&mut self, newer: Self) {
        self.errors.retain(|path, _| !newer.files.contains_key(path) && !newer.directories.contains_key(path));
        self.files.extend(newer.files);
        self.directories.extend(newer.directories);
        self.errors.extend(newer.errors);
    }

    fn check_recorded_error(&self, path: &str) -> io::Result<()> {
        match self.errors.get(path) {
            Some(&errno) => Err(io::Error::from_raw_os_error(errno)),
            None => Ok(()),
        }
    }
}

impl RootFs for MemoryRootFs {
    fn read_file(&mut self, path: &str) -> io::Result<String> {
        self.check_recorded_error(path)?;
        Ok(self.files.get(path).ok_or(Errno::NOENT)?.clone())
    }

    fn list_directory(&mut self, path: &str) -> io::Result<Vec<String>> {
        self.check_recorded_error(path)?;
        if let Some(names) = self.directories.get(path) {
            return Ok(names.clone());
        }
        let mut names: Vec<&str> =
            self.list_files_recursively(path).filter_map(|file| file.split('/').next()).collect();
        names.sort_unstable();
        names.dedup();
        if names.is_empty() {
            return Err(Errno::NOENT.into());
        }
        Ok(names.into_iter().map(String::from).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listing_is_derived_from_file_paths() {
        let mut frame = MemoryRootFs::default();
        for path in ["sys/block/sda/size", "sys/block/sda/ro", "sys/block/md0/size", "sys/blocked/other"] {
            frame.set_file(path, "0");
        }
        assert_eq!(frame.list_directory("sys/block").unwrap(), ["md0", "sda"]);
        assert_eq!(frame.list_directory("sys/class").unwrap_err().kind(), io::ErrorKind::NotFound);
    }

    #[test]
    fn merged_frame_clears_errors_only_for_paths_that_were_read_again() {
        let mut frame = MemoryRootFs::default();
        frame.errors.extend(["proc/stat", "proc/loadavg"].map(|path| (path.to_owned(), Errno::ACCESS.raw_os_error())));
        let mut newer = MemoryRootFs::default();
        newer.set_file("proc/stat", "cpu 1");
        frame.merge_newer_frame(newer);
        assert_eq!(frame.read_file("proc/stat").unwrap(), "cpu 1");
        assert_eq!(frame.read_file("proc/loadavg").unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    }
}
