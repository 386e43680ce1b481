//! Reads the files of a configuration, and records their paths and contents for change detection.

pub mod worker;

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use worker::{FileOperation, MAX_FILE_BYTES, ReadDeadline};

/// The total timeout at startup for reading one configuration file and the files that the configuration names.
pub const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);

/// The error of a `FileReader` operation on `path`.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {path}: {cause}")]
pub struct FileReadError {
    /// The path that was accessed.
    pub path: PathBuf,
    /// The underlying error, whose kind is `TimedOut` after a timeout.
    pub cause: io::Error,
}

/// The path and the result of one call to `FileReader::read_text`.
struct RecordedFile {
    path: PathBuf,
    /// The file content, or `None` if the read failed.
    text: Option<String>,
}

/// The path and the result of one call to `FileReader::list_directory`.
struct RecordedDirectory {
    path: PathBuf,
    /// The result of `FileOperation::List`, or `None` if that failed.
    listing: Option<Vec<u8>>,
}

/// Reads text files and records them. The default reader reads in the calling thread, with no timeout.
#[derive(Default)]
pub struct FileReader {
    files: Vec<RecordedFile>,
    directories: Vec<RecordedDirectory>,
    deadline: Option<ReadDeadline>,
}

impl FileReader {
    /// Accesses paths in worker processes, and fails with `TimedOut` once `timeout` has elapsed since this call.
    pub fn with_timeout(timeout: Duration) -> Self {
        Self { deadline: Some(ReadDeadline::new(timeout)), ..Self::default() }
    }

    /// Reads a UTF-8 file of at most 1 MiB. Records `path` even if the read fails.
    pub fn read_text(&mut self, path: &Path) -> Result<String, FileReadError> {
        let text = self.run_operation(FileOperation::Read, path).and_then(decode_text);
        self.files.push(RecordedFile { path: path.into(), text: text.as_ref().ok().cloned() });
        text.map_err(|cause| FileReadError { path: path.into(), cause })
    }

    /// Returns the entry names of the directory at `path`, in byte order. Records `path` even if the listing fails.
    pub fn list_directory(&mut self, path: &Path) -> Result<Vec<OsString>, FileReadError> {
        let listing = self.run_operation(FileOperation::List, path);
        self.directories.push(RecordedDirectory { path: path.into(), listing: listing.as_ref().ok().cloned() });
        let bytes = listing.map_err(|cause| FileReadError { path: path.into(), cause })?;
        let names = bytes.split(|&byte| byte == 0).filter(|name| !name.is_empty());
        Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
    }

    /// Succeeds if `path` is a directory and `statfs` on `path` succeeds.
    pub fn check_directory(&self, path: &Path) -> Result<(), FileReadError> {
        self.run_operation(FileOperation::CheckDirectory, path)
            .map(drop)
            .map_err(|cause| FileReadError { path: path.into(), cause })
    }

    /// Returns whether `stat` on `path` fails with `ENOENT`. The file is not opened, so no data is consumed from a
    /// pipe.
    pub fn is_missing(&self, path: &Path) -> bool {
        self.run_operation(FileOperation::Stat, path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// Calls `stat` on `path`, and returns an error only if the call times out.
    pub fn check_lookup(&self, path: &Path) -> io::Result<()> {
        match self.run_operation(FileOperation::Stat, path) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(error),
            _ => Ok(()),
        }
    }

    /// Returns the paths that have been passed to `read_text`.
    pub fn iter_paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| file.path.as_path())
    }

    /// Returns the paths that have been passed to `list_directory`.
    pub fn iter_directories(&self) -> impl Iterator<Item = &Path> {
        self.directories.iter().map(|directory| directory.path.as_path())
    }

    /// Reads the recorded files and directories again with no timeout, and returns whether any differs. Skips a file
    /// that is not a regular file, because a pipe yields its contents only once.
    pub fn has_changed_file(&self) -> bool {
        let is_special_file = |path: &Path| path.metadata().is_ok_and(|metadata| !metadata.is_file());
        let read_text = |path: &Path| FileOperation::Read.run_in_process(path).and_then(decode_text).ok();
        let list_entries = |path: &Path| FileOperation::List.run_in_process(path).ok();
        self.files.iter().any(|file| !is_special_file(&file.path) && read_text(&file.path) != file.text)
            || self.directories.iter().any(|directory| list_entries(&directory.path) != directory.listing)
    }

    fn run_operation(&self, operation: FileOperation, path: &Path) -> io::Result<Vec<u8>> {
        match self.deadline {
            Some(deadline) => operation.run_in_worker(path, deadline),
            None => operation.run_in_process(path),
        }
    }
}

fn decode_text(bytes: Vec<u8>) -> io::Result<String> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("the file size exceeds the limit of 1 MiB"));
    }
    String::from_utf8(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error.utf8_error()))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn created_modified_or_removed_file_counts_as_changed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        for new_text in [Some("a"), Some("b"), None] {
            let mut reader = FileReader::default();
            reader.read_text(&path).ok();
            assert!(
                !reader.has_changed_file(),
                "expected no change before writing {new_text:?}, got has_changed_file() == {}",
                reader.has_changed_file()
            );
            match new_text {
                Some(text) => fs::write(&path, text).unwrap(),
                None => fs::remove_file(&path).unwrap(),
            }
            assert!(
                reader.has_changed_file(),
                "expected a change after writing {new_text:?}, got has_changed_file() == {}",
                reader.has_changed_file()
            );
        }
    }

    #[test]
    fn new_directory_entry_counts_as_changed() {
        let directory = tempfile::tempdir().unwrap();
        let mut reader = FileReader::default();
        assert!(reader.list_directory(directory.path()).unwrap().is_empty());
        assert!(!reader.has_changed_file());
        fs::write(directory.path().join("file"), "").unwrap();
        assert!(reader.has_changed_file());
    }

    #[test]
    fn drained_pipe_does_not_count_as_changed() {
        let (pipe_reader, mut pipe_writer) = io::pipe().unwrap();
        pipe_writer.write_all(b"text").unwrap();
        drop(pipe_writer);
        let mut reader = FileReader::default();
        let path = PathBuf::from(format!("/proc/self/fd/{}", pipe_reader.as_raw_fd()));
        assert_eq!(reader.read_text(&path).unwrap(), "text");
        assert!(!reader.has_changed_file());
    }

    #[test]
    fn text_over_1_mib_or_with_invalid_utf8_is_rejected() {
        assert_eq!(decode_text(vec![b'a'; 1 << 20]).unwrap().len(), 1 << 20);
        assert!(decode_text(vec![b'a'; (1 << 20) + 1]).unwrap_err().to_string().contains("limit of 1 MiB"));
        assert_eq!(decode_text(vec![0xff]).unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
