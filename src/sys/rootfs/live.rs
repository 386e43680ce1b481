//! A `RootFs` that reads from the running system, or from a directory that holds a copy of `proc/` and `sys/`.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use bstr::ByteVec;
use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags, PROC_SUPER_MAGIC, RawDir, open, statfs};
use rustix::io::{Errno, read, retry_on_intr};

use super::redact::redact_file;
use super::{BlockedReadTracker, MAX_FILE_BYTES, RootFs};

/// The number of blocked reads at which further file reads of a source fail, because each occupies a thread.
const MAX_BLOCKED_READS_PER_SOURCE: usize = 3;
/// The number of blocked reads at which directory listings of a source fail. Higher than
/// `MAX_BLOCKED_READS_PER_SOURCE`, because a source treats the devices of a failed listing as removed.
const MAX_BLOCKED_READS_FOR_LISTING: usize = 2 * MAX_BLOCKED_READS_PER_SOURCE;
const READ_BUFFER_BYTES: usize = 8 << 10;

/// A path prefix whose contents depend on the namespaces of the reading process.
struct NamespacedPrefix {
    own_prefix: &'static str,
    /// The equivalent prefix for the namespaces of the host's init process.
    init_prefix: &'static str,
}

const NAMESPACED_PREFIXES: [NamespacedPrefix; 2] = [
    NamespacedPrefix { own_prefix: "proc/self/", init_prefix: "proc/1/" },
    NamespacedPrefix { own_prefix: "proc/net/", init_prefix: "proc/1/net/" },
];

/// Reads files under a root directory, and reports each read to a `BlockedReadTracker`.
pub struct LiveRootFs {
    /// A reused buffer: the root directory followed by the most recently requested path.
    path_buffer: Vec<u8>,
    root_length: usize,
    /// Whether the root directory belongs to a running system outside this process's container, as `/host` does.
    is_host_root: bool,
    current_source: &'static str,
    tracker: BlockedReadTracker,
    generation: u64,
}

impl LiveRootFs {
    /// Creates a reader for `root_directory` whose reads no watchdog monitors.
    pub fn new(root_directory: &Path) -> Self {
        Self::with_tracker(root_directory, BlockedReadTracker::default())
    }

    /// Creates a reader for `root_directory` that reports its reads to `tracker`.
    pub fn with_tracker(root_directory: &Path, tracker: BlockedReadTracker) -> Self {
        let path_buffer = root_directory.join("").into_os_string().into_vec();
        Self {
            root_length: path_buffer.len(),
            path_buffer,
            is_host_root: root_directory != Path::new("/") && has_procfs(root_directory),
            current_source: "",
            generation: tracker.get_generation(),
            tracker,
        }
    }

    /// Returns whether `tracker` has advanced past `self.generation` after a blocked read. If so, the caller must
    /// discard its sample.
    pub fn is_superseded(&self) -> bool {
        self.tracker.get_generation() != self.generation
    }

    /// Calls `operation` with the absolute form of `path`, unless `path` is quarantined or the current source has
    /// `max_blocked_count` quarantined paths.
    fn run_tracked_operation<T>(
        &mut self,
        path: &str,
        max_blocked_count: usize,
        operation: impl FnOnce(&CStr) -> io::Result<T>,
    ) -> io::Result<T> {
        self.tracker.begin_read(self.generation, self.current_source, path, max_blocked_count)?;
        let result = self.resolve_path(path).and_then(operation);
        self.tracker.end_read(self.generation, self.current_source, path);
        result
    }

    fn resolve_path(&mut self, path: &str) -> io::Result<&CStr> {
        self.path_buffer.truncate(self.root_length);
        let mut remaining_path = path;
        if self.is_host_root
            && let Some(prefix) = NAMESPACED_PREFIXES.iter().find(|prefix| path.starts_with(prefix.own_prefix))
        {
            self.path_buffer.extend_from_slice(prefix.init_prefix.as_bytes());
            remaining_path = &path[prefix.own_prefix.len()..];
        }
        self.path_buffer.extend_from_slice(remaining_path.as_bytes());
        self.path_buffer.push(0);
        CStr::from_bytes_with_nul(&self.path_buffer).map_err(|_| Errno::INVAL.into())
    }
}

impl RootFs for LiveRootFs {
    // The file is reopened for each read, because an open debugfs file prevents unloading the Lustre modules.
    fn read_file(&mut self, path: &str) -> io::Result<String> {
        let text = self.run_tracked_operation(path, MAX_BLOCKED_READS_PER_SOURCE, read_text)?;
        Ok(redact_file(path, text))
    }

    fn open_file(&mut self, path: &str) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(File::from(open_read_only(self.resolve_path(path)?, OFlags::empty())?)))
    }

    fn list_directory(&mut self, path: &str) -> io::Result<Vec<String>> {
        self.run_tracked_operation(path, MAX_BLOCKED_READS_FOR_LISTING, read_entry_names)
    }

    fn set_current_source(&mut self, source: &'static str) {
        self.current_source = source;
    }
}

/// Returns whether `proc/` under `root_directory` is a mounted procfs, as opposed to a copy.
pub fn has_procfs(root_directory: &Path) -> bool {
    statfs(root_directory.join("proc")).is_ok_and(|file_system| file_system.f_type == PROC_SUPER_MAGIC)
}

fn open_read_only(path: &CStr, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(open(path, OFlags::RDONLY | OFlags::CLOEXEC | flags, Mode::empty())?)
}

/// Reads the file at `path`. `read_to_end` is not used: kernel files report a size of 0, for which `read_to_end` starts
/// with 32-byte reads.
fn read_text(path: &CStr) -> io::Result<String> {
    let file = open_read_only(path, OFlags::empty())?;
    let mut bytes = Vec::with_capacity(READ_BUFFER_BYTES);
    while retry_on_intr(|| read(&file, spare_capacity(&mut bytes)))? > 0 {
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Errno::FBIG.into());
        }
        bytes.reserve(READ_BUFFER_BYTES / 2);
    }
    // `String::from_utf8_lossy_owned` validates one byte at a time, which is 5% of the CPU time with 1,000 OSTs.
    Ok(bytes.into_string_lossy())
}

fn read_entry_names(path: &CStr) -> io::Result<Vec<String>> {
    let mut buffer = [MaybeUninit::uninit(); READ_BUFFER_BYTES];
    let mut entries = RawDir::new(open_read_only(path, OFlags::DIRECTORY)?, &mut buffer);
    let mut names = Vec::new();
    while let Some(entry) = entries.next().transpose()? {
        let name = entry.file_name().to_string_lossy();
        if name != "." && name != ".." {
            names.push(name.into_owned());
        }
    }
    names.sort();
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copied_root_is_listed_in_order_and_read_with_invalid_utf8_replaced() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(directory.path().join("proc")).unwrap();
        std::fs::write(directory.path().join("proc/stat"), b"cpu \xff").unwrap();
        std::fs::write(directory.path().join("proc/loadavg"), "").unwrap();
        let mut root_fs = LiveRootFs::new(directory.path());
        assert_eq!(root_fs.list_directory("proc").unwrap(), ["loadavg", "stat"]);
        assert_eq!(root_fs.read_file("proc/stat").unwrap(), "cpu \u{fffd}");
    }

    #[test]
    fn unbounded_file_fails_at_size_limit() {
        let error = LiveRootFs::new("/".as_ref()).read_file("dev/zero").unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::FileTooLarge);
    }
}
