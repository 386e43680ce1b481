//! Reads files under `proc/` and `sys/`, either from the live system or from one frame of a recording.

mod blocked_reads;
mod live;
mod memory;
mod redact;

pub use blocked_reads::BlockedReadTracker;
pub use live::{LiveRootFs, has_procfs};
pub use memory::MemoryRootFs;
pub use redact::is_safe_mount_source;

use std::io;

/// The maximum file size in bytes for `RootFs::read_file`. `mountstats` with 1,000 NFS mounts is about 4 MiB.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// The directory of udev's device records, which is the only one that is read outside `proc/` and `sys/`.
pub const UDEV_DATA_DIRECTORY: &str = "run/udev/data";

/// A directory tree that contains `proc/` and `sys/`. Paths are relative, such as `proc/stat`.
pub trait RootFs {
    /// Returns the contents of the file at `path`, with invalid UTF-8 replaced.
    fn read_file(&mut self, path: &str) -> io::Result<String>;

    /// Opens the file at `path` for streaming, for files that may exceed `MAX_FILE_BYTES`.
    fn open_file(&mut self, path: &str) -> io::Result<Box<dyn io::Read>> {
        Ok(Box::new(io::Cursor::new(self.read_file(path)?)))
    }

    /// Returns the sorted entry names of the directory at `path`.
    fn list_directory(&mut self, path: &str) -> io::Result<Vec<String>>;

    /// Sets the name of the source to which later blocked reads are attributed.
    fn set_current_source(&mut self, _source: &'static str) {}
}
