//! The error type of the test I/O of canaries and experiments.

use std::fmt;
use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

/// The category of a [`WorkloadError`]. The variant names are the values of the `reason` label, and recordings store
/// them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)] //
#[derive(Display, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WorkloadErrorKind {
    /// A system call or a command exceeded the timeout.
    Timeout,
    /// The file system has no free blocks or inodes.
    Full,
    /// The user's quota is exhausted.
    Quota,
    /// The file system is mounted read-only.
    ReadOnly,
    /// Access was denied, or the path is an untrusted symbolic link.
    Permission,
    /// The expected file system is not mounted at the path.
    NotMounted,
    /// A file, directory or program does not exist.
    Missing,
    /// The data read differs from the data written.
    WrongData,
    /// A file that was pinned to one OST is stored on another OST.
    Misplaced,
    /// An OST has no file to read, and the MDS creates none because the OST is drained or full. This does not count
    /// as a failure of the OST.
    NoCreate,
    /// An external command exited with a status other than 0.
    Exit,
    /// An I/O error that matches no other variant, such as `EIO` or `ESTALE`.
    Io,
    /// The worker process failed to start, exited, or cancelled the workload.
    Worker,
}

impl WorkloadErrorKind {
    /// Returns the corrective action to show to an operator.
    pub fn get_advice(self) -> &'static str {
        match self {
            Self::Timeout => "Check the storage that the canary probes. The canary recovers automatically.",
            Self::Full => "Free disk space or inodes on the canary's file system.",
            Self::Quota => "Increase the block or inode quota of the daemon's user.",
            Self::ReadOnly => {
                "Check dmesg for the cause of the read-only mount. The systemd unit mounts only /usr, /boot and /etc \
                 read-only."
            }
            Self::Permission => {
                "Grant the daemon's user access to the path (see docs/install.md). Probes run unprivileged."
            }
            Self::NotMounted => {
                "Mount the file system. If the path is correct, create the directory, or set `fstype` to the type of \
                 its file system."
            }
            Self::Missing => "Correct the canary's path, or create the file or directory.",
            Self::WrongData => "Check the storage for corruption, and for another writer in the node's directory.",
            Self::Misplaced => "The file was migrated to another OST. Delete the file, and the canary recreates it.",
            Self::NoCreate => {
                "No action is needed if the OST is drained intentionally. `lfs df -v` shows the OST state."
            }
            Self::Exit => "Run `ioregime check` on a terminal to print the canary command's output.",
            Self::Io => "Check dmesg for I/O errors.",
            Self::Worker => "Check the daemon's process and memory limits (pids.max, memory.max).",
        }
    }
}

/// A failure of test I/O. Workers send this type to the daemon, and recordings store it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{detail}")]
pub struct WorkloadError {
    /// The category, which is exported as the `reason` label.
    pub reason: WorkloadErrorKind,
    /// The human-readable error message, which is the `Display` output.
    pub detail: String,
}

impl WorkloadError {
    /// Creates an error of kind `reason` with the message `detail`.
    pub fn new(reason: WorkloadErrorKind, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }

    /// Returns a function for `map_err` that categorizes an I/O error, with the message "cannot `action`: error".
    pub fn map_io_error<E: Into<io::Error>>(action: impl fmt::Display) -> impl FnOnce(E) -> Self {
        move |error| {
            let error = error.into();
            let reason = match error.kind() {
                ErrorKind::StorageFull => WorkloadErrorKind::Full,
                ErrorKind::QuotaExceeded => WorkloadErrorKind::Quota,
                ErrorKind::ReadOnlyFilesystem => WorkloadErrorKind::ReadOnly,
                ErrorKind::PermissionDenied => WorkloadErrorKind::Permission,
                ErrorKind::NotFound | ErrorKind::NotADirectory => WorkloadErrorKind::Missing,
                ErrorKind::TimedOut => WorkloadErrorKind::Timeout,
                _ => WorkloadErrorKind::Io,
            };
            Self::new(reason, format!("cannot {action}: {error}"))
        }
    }

    /// Converts the `errno` from `action` on the directory `path`, which was opened with `O_NOFOLLOW`. A symbolic link
    /// or a file at `path` has the kind `Permission`.
    pub fn from_directory_errno(action: &str, path: &Path, errno: Errno) -> Self {
        let path = path.display();
        if matches!(errno, Errno::NOTDIR | Errno::LOOP) {
            let detail = format!("{path} is a symbolic link or a file, not a directory");
            return Self::new(WorkloadErrorKind::Permission, detail);
        }
        Self::map_io_error(format!("{action} {path}"))(errno)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn map_io_error_categorizes_errno() {
        for (errno, expected) in [
            (Errno::NOSPC, WorkloadErrorKind::Full),
            (Errno::DQUOT, WorkloadErrorKind::Quota),
            (Errno::ROFS, WorkloadErrorKind::ReadOnly),
            (Errno::ACCESS, WorkloadErrorKind::Permission),
            (Errno::PERM, WorkloadErrorKind::Permission),
            (Errno::NOENT, WorkloadErrorKind::Missing),
            (Errno::NOTDIR, WorkloadErrorKind::Missing),
            (Errno::TIMEDOUT, WorkloadErrorKind::Timeout),
            (Errno::STALE, WorkloadErrorKind::Io),
        ] {
            let error = WorkloadError::map_io_error("write data")(errno);
            assert_eq!(error, WorkloadError::new(expected, format!("cannot write data: {errno}")));
        }
    }
}
