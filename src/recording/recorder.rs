//! A `RootFs` wrapper that records the file content, directory listing or `errno` of every read.

use std::io;

use rustix::io::Errno;

use crate::sys::rootfs::{MemoryRootFs, RootFs};

/// Forwards reads to another `RootFs`, and stores the results in `frame`.
pub struct RecordingRootFs<'a> {
    inner: &'a mut dyn RootFs,
    /// The file contents, directory listings and `errno` values that `inner` has returned.
    pub frame: MemoryRootFs,
}

impl<'a> RecordingRootFs<'a> {
    /// Creates a wrapper around `inner` with an empty frame.
    pub fn new(inner: &'a mut dyn RootFs) -> Self {
        Self { inner, frame: MemoryRootFs::default() }
    }

    /// Stores the `errno` of a failed read of `path`, or clears the stored `errno` after a successful read.
    fn record_errno<T>(&mut self, path: &str, result: &io::Result<T>) {
        if let Err(error) = result {
            self.frame.errors.insert(path.into(), error.raw_os_error().unwrap_or(Errno::IO.raw_os_error()));
        } else {
            self.frame.errors.remove(path);
        }
    }
}

impl RootFs for RecordingRootFs<'_> {
    fn read_file(&mut self, path: &str) -> io::Result<String> {
        let result = self.inner.read_file(path);
        self.record_errno(path, &result);
        if let Ok(text) = &result {
            self.frame.set_file(path, text);
        }
        result
    }

    fn list_directory(&mut self, path: &str) -> io::Result<Vec<String>> {
        let result = self.inner.list_directory(path);
        self.record_errno(path, &result);
        if let Ok(names) = &result {
            self.frame.directories.insert(path.into(), names.clone());
        }
        result
    }

    fn set_current_source(&mut self, source: &'static str) {
        self.inner.set_current_source(source);
    }
}
