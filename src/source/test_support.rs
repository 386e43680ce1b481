//! Fixtures for the unit tests of sources.

use super::{ReadContext, ReadHints, Source, SourceHealth};
use crate::sys::rootfs::{MemoryRootFs, RootFs};

/// Forwards reads to `root_fs`, and records the path of each file read and each directory listing.
pub struct ReadLog<'a> {
    pub root_fs: &'a mut MemoryRootFs,
    pub paths: Vec<String>,
}

impl RootFs for ReadLog<'_> {
    fn read_file(&mut self, path: &str) -> std::io::Result<String> {
        self.paths.push(path.into());
        self.root_fs.read_file(path)
    }

    fn list_directory(&mut self, path: &str) -> std::io::Result<Vec<String>> {
        self.paths.push(path.into());
        self.root_fs.list_directory(path)
    }
}

/// Returns a `MemoryRootFs` that contains each `(path, text)` pair in `files`.
pub fn create_root_fs(files: &[(&str, &str)]) -> MemoryRootFs {
    let mut root_fs = MemoryRootFs::default();
    for &(path, text) in files {
        root_fs.set_file(path, text);
    }
    root_fs
}

/// Updates `source` from `files` at `now_seconds`, and returns the health of that read.
pub fn read_source_at<S: Source>(source: &mut S, now_seconds: f64, files: &[(&str, &str)]) -> SourceHealth {
    let mut root_fs = create_root_fs(files);
    let hints = ReadHints { reads_flushers: true, ..ReadHints::default() };
    let mut context = ReadContext::new(&mut root_fs, now_seconds, &hints);
    let (_, health) =
        context.run_source(S::NAME, &SourceHealth::default(), |context| source.update_from_files(context));
    health
}

/// Updates `source` from `files` at time 0, and returns the health of that read.
pub fn read_source<S: Source>(source: &mut S, files: &[(&str, &str)]) -> SourceHealth {
    read_source_at(source, 0.0, files)
}
