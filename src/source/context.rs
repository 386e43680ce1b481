//! Provides file access to sources during one sample, and records their errors and unparsable lines.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::str::FromStr;
use std::sync::Arc;

use rustix::io::Errno;

use super::cgroup::Cgroup;
use super::{SourceError, SourceHealth, SourceState, UnparsableLine};
use crate::sys::clock::has_period_elapsed;
use crate::sys::mounts::MountTable;
use crate::sys::rootfs::RootFs;

/// The maximum number of characters in [`UnparsableLine::excerpt`].
const MAX_EXCERPT_LENGTH: usize = 120;

/// The kernel files to read in one sample in addition to those that are due by `ReadSchedule`.
#[derive(Clone, Debug, Default)]
pub struct ReadHints {
    /// Whether to read every file, regardless of its period.
    pub reads_all_files: bool,
    /// The Lustre targets to read in this sample, regardless of the round-robin schedule.
    pub targets: BTreeSet<Arc<str>>,
    /// Whether to read the state of the flusher threads. The classifier sets this flag while writeback saturates a
    /// device queue and a task is blocked.
    pub reads_flushers: bool,
    /// Whether to read the dirty bytes, the grant and the dirty limit of each OST that has completed a write RPC since
    /// its last read. The classifier sets this flag while writers wait in llite.
    pub reads_write_cache: bool,
    /// Whether to find and read the cgroups that have an I/O limit. The classifier sets this flag while tasks wait for
    /// I/O.
    pub reads_io_limits: bool,
    /// The round-robin slot of the Lustre targets, for the first sample of a replay that starts at a checkpoint.
    pub round_robin_slot: Option<usize>,
    /// Whether to read the I/O counters of the cgroup tree. The classifier sets this flag while a disk is saturated.
    pub reads_cgroup_usage: bool,
    /// The batch jobs whose threads are to be sampled. The classifier lists them while tasks wait for storage.
    pub waiting_jobs: Vec<Cgroup>,
}

/// The inputs of the sources during one sample, and the health of the source that is being read.
pub struct ReadContext<'a> {
    /// The root file system that contains `proc/` and `sys/`.
    pub root_fs: &'a mut dyn RootFs,
    /// The monotonic time of the sample in seconds.
    pub now_seconds: f64,
    /// The additional reads that this sample requests.
    pub hints: &'a ReadHints,
    /// The mount table, or `None` if it could not be read.
    pub mounts: Option<&'a MountTable>,
    health: SourceHealth,
    /// Whether the current read has recorded an unparsable line. `health.bad_line_count` includes earlier reads.
    has_unparsable_line: bool,
    /// The results of [`Self::list_directory_cached`] in this sample, by path.
    listing_cache: BTreeMap<String, Result<Arc<[String]>, SourceError>>,
    /// The results of [`Self::read_optional_file_cached`] in this sample, by path.
    file_cache: BTreeMap<String, Result<Option<Arc<str>>, SourceError>>,
}

impl<'a> ReadContext<'a> {
    /// Creates a context without a mount table for the sample at the monotonic time `now_seconds`.
    pub fn new(root_fs: &'a mut dyn RootFs, now_seconds: f64, hints: &'a ReadHints) -> Self {
        Self {
            root_fs,
            now_seconds,
            hints,
            mounts: None,
            health: SourceHealth::default(),
            has_unparsable_line: false,
            listing_cache: BTreeMap::new(),
            file_cache: BTreeMap::new(),
        }
    }

    /// Calls `read_values` for the source `source_name`. Returns the values, or `None` on error, and the new
    /// `SourceHealth`, whose `bad_line_count` accumulates from `previous_health`.
    pub fn run_source<T>(
        &mut self,
        source_name: &'static str,
        previous_health: &SourceHealth,
        read_values: impl FnOnce(&mut Self) -> Result<T, SourceError>,
    ) -> (Option<T>, SourceHealth) {
        self.root_fs.set_current_source(source_name);
        self.health = SourceHealth { error: None, ..previous_health.clone() };
        self.has_unparsable_line = false;
        let result = read_values(self);
        let mut health = std::mem::take(&mut self.health);
        match result {
            Ok(values) => (Some(values), health),
            Err(error) => {
                // `Absent` does not replace a partial error, because the subsystem may exist if a directory listing
                // failed.
                if error.state != SourceState::Absent || health.error.is_none() {
                    health.error = Some(Arc::new(error));
                }
                (None, health)
            }
        }
    }

    /// Returns the content of the file at `path`. A missing file is an error with `SourceState::Missing`.
    pub fn read_file(&mut self, path: &str) -> Result<String, SourceError> {
        self.root_fs.read_file(path).map_err(|error| SourceError::from_io_error(path, &error))
    }

    /// Parses the trimmed content of the file at `path`. Returns `None` on any read or parse error.
    pub fn read_value<T: FromStr>(&mut self, path: &str) -> Option<T> {
        self.root_fs.read_file(path).ok()?.trim().parse().ok()
    }

    /// Parses the trimmed content of the file at `path`. Returns `Ok(None)` only if the file does not exist.
    pub fn read_optional_value<T: FromStr>(&mut self, path: &str) -> Result<Option<T>, SourceError> {
        let Some(text) = self.read_optional_file(path)? else { return Ok(None) };
        text.trim().parse().map(Some).map_err(|_| SourceError::from_unparsable_file(path))
    }

    /// Reads the file at `path` at most once per sample, and returns that result to every source. A recording stores one
    /// content per path and sample. Returns `Ok(None)` only if the file does not exist.
    pub fn read_optional_file_cached(&mut self, path: String) -> Result<Option<Arc<str>>, SourceError> {
        if let Some(result) = self.file_cache.get(&path) {
            return result.clone();
        }
        let result = self.read_optional_file(&path).map(|text| text.map(Arc::from));
        self.file_cache.insert(path, result.clone());
        result
    }

    fn read_optional_file(&mut self, path: &str) -> Result<Option<String>, SourceError> {
        match self.root_fs.read_file(path) {
            Ok(text) => Ok(Some(text)),
            Err(error) if is_missing_path_error(&error) => Ok(None),
            Err(error) => Err(SourceError::from_io_error(path, &error)),
        }
    }

    /// Returns the sorted entry names of the directory at `path`. A missing directory has no entries.
    pub fn list_directory(&mut self, path: &str) -> Result<Vec<String>, SourceError> {
        match self.root_fs.list_directory(path) {
            Err(error) if is_missing_path_error(&error) => Ok(Vec::new()),
            result => result.map_err(|error| SourceError::from_io_error(path, &error)),
        }
    }

    /// Calls [`Self::list_directory`] at most once per sample for `path`, and returns that result to every source.
    /// A recording stores one listing per path and sample, so two different listings could not be replayed.
    pub fn list_directory_cached(&mut self, path: String) -> Result<Arc<[String]>, SourceError> {
        if let Some(result) = self.listing_cache.get(&path) {
            return result.clone();
        }
        let result = self.list_directory(&path).map(Arc::from);
        self.listing_cache.insert(path, result.clone());
        result
    }

    /// Records an `error` that does not invalidate the other values of the source. Keeps only the first error per read.
    pub fn record_partial_error(&mut self, error: &Arc<SourceError>) {
        self.health.error.get_or_insert_with(|| error.clone());
    }

    /// Whether the current read has recorded neither a partial error nor an unparsable line.
    pub fn is_error_free(&self) -> bool {
        self.health.error.is_none() && !self.has_unparsable_line
    }

    /// Records that `line` of the file at `path` could not be parsed. The state of the source does not change.
    pub fn record_unparsable_line(&mut self, path: &str, line: &str) {
        self.health.bad_line_count += 1;
        self.has_unparsable_line = true;
        let excerpt = line.chars().take(MAX_EXCERPT_LENGTH).collect();
        self.health.latest_bad_line = Some(Arc::new(UnparsableLine { path: path.to_owned(), excerpt }));
    }

    /// Applies `parse_line` to each non-blank line of the file at `path`, and records and skips each unparsable line.
    /// Returns an error if the file has unparsable lines and no valid line.
    pub fn parse_lines<'t, T>(
        &mut self,
        path: &str,
        lines: impl Iterator<Item = &'t str>,
        mut parse_line: impl FnMut(&'t str) -> Option<T>,
    ) -> Result<Vec<T>, SourceError> {
        let mut rows = Vec::new();
        let mut has_unparsable_line = false;
        for line in lines.filter(|line| !line.trim().is_empty()) {
            if let Some(row) = parse_line(line) {
                rows.push(row);
            } else {
                has_unparsable_line = true;
                self.record_unparsable_line(path, line);
            }
        }
        if has_unparsable_line && rows.is_empty() { Err(SourceError::from_unparsable_file(path)) } else { Ok(rows) }
    }
}

/// Whether `error` means that the path does not exist. Sysfs and cgroups return `ENODEV` for a file that is removed
/// between `open` and `read`.
fn is_missing_path_error(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || Errno::from_io_error(error) == Some(Errno::NODEV)
}

/// The timer of a periodic read. With the default value, `start_period_if_due` returns `true` on the first call.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadSchedule {
    /// The monotonic time of the last read, in seconds.
    last_read_seconds: Option<f64>,
}

impl ReadSchedule {
    /// Returns whether `period_seconds` have elapsed since the last read or `reads_all_files` is set. In both cases,
    /// sets `last_read_seconds` to `context.now_seconds`.
    pub fn start_period_if_due(&mut self, context: &ReadContext, period_seconds: f64) -> bool {
        let is_due = context.hints.reads_all_files
            || self
                .last_read_seconds
                .is_none_or(|last_read| has_period_elapsed(period_seconds, last_read, context.now_seconds));
        if is_due {
            self.last_read_seconds = Some(context.now_seconds);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::test_support::create_root_fs;

    /// Runs `read_values` on a `MemoryRootFs` with the files `valid`, `unparsable`, `failing` (`EIO`) and `removed`
    /// (`ENODEV`).
    fn run_on_fixture<T>(
        previous_health: &SourceHealth,
        read_values: impl FnOnce(&mut ReadContext) -> Result<T, SourceError>,
    ) -> (Option<T>, SourceHealth) {
        let mut root_fs = create_root_fs(&[("valid", " 42\n"), ("unparsable", "x\n")]);
        root_fs.errors.insert("failing".into(), Errno::IO.raw_os_error());
        root_fs.errors.insert("removed".into(), Errno::NODEV.raw_os_error());
        ReadContext::new(&mut root_fs, 0.0, &ReadHints::default()).run_source("test", previous_health, read_values)
    }

    fn parse_numbers(previous_health: &SourceHealth, text: &str) -> (Option<Vec<u8>>, SourceHealth) {
        run_on_fixture(previous_health, |context| context.parse_lines("file", text.lines(), |line| line.parse().ok()))
    }

    #[test]
    fn optional_value_is_none_only_for_missing_file() {
        let read_number = |path| run_on_fixture(&SourceHealth::default(), |context| context.read_optional_value(path));
        assert_eq!(read_number("valid").0, Some(Some(42)));
        for path in ["missing", "removed"] {
            assert_eq!(read_number(path).0, Some(None), "expected Ok(None) for path {path}");
        }
        for path in ["unparsable", "failing"] {
            let (value, health) = read_number(path);
            assert_eq!(
                (value, health.get_state()),
                (None, SourceState::Failed),
                "value and source state for path {path}"
            );
        }
    }

    #[test]
    fn unparsable_lines_are_skipped_and_counted_across_reads() {
        let (rows, health) = parse_numbers(&SourceHealth::default(), "1\nx\n\n2\n");
        assert_eq!((rows, health.get_state(), health.bad_line_count), (Some(vec![1, 2]), SourceState::Up, 1));
        let (_, health) = parse_numbers(&health, &format!("1\n{}\n", "é".repeat(200)));
        assert_eq!(health.bad_line_count, 2);
        assert_eq!(health.latest_bad_line.unwrap().excerpt, "é".repeat(MAX_EXCERPT_LENGTH));
    }

    #[test]
    fn file_with_only_unparsable_lines_fails_and_empty_file_succeeds() {
        let (rows, health) = parse_numbers(&SourceHealth::default(), "x\n");
        assert_eq!((rows, health.get_state()), (None, SourceState::Failed));
        let (rows, health) = parse_numbers(&health, "");
        assert_eq!((rows, health.get_state()), (Some(Vec::new()), SourceState::Up));
    }

    #[test]
    fn absent_result_does_not_replace_partial_error() {
        let (_, health) = run_on_fixture::<()>(&SourceHealth::default(), |context| {
            let error = context.list_directory("failing").unwrap_err();
            context.record_partial_error(&Arc::new(error));
            Err(SourceError::new_absent())
        });
        assert_eq!(health.get_state(), SourceState::Failed);
    }

    #[test]
    fn schedule_is_due_after_period_or_if_all_files_are_requested() {
        let mut schedule = ReadSchedule::default();
        let mut poll_schedule = |now_seconds, reads_all_files| {
            let hints = ReadHints { reads_all_files, ..ReadHints::default() };
            schedule.start_period_if_due(&ReadContext::new(&mut create_root_fs(&[]), now_seconds, &hints), 5.0)
        };
        assert!(poll_schedule(100.0, false));
        assert!(!poll_schedule(104.0, false));
        assert!(poll_schedule(105.0, false));
        assert!(poll_schedule(106.0, true));
        assert!(!poll_schedule(110.0, false));
    }
}
