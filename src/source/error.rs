//! Defines the result types of a source read: `SourceState`, `SourceError`, `UnparsableLine` and `SourceHealth`.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use rustix::io::Errno;

/// The result of the last read of a source. The variant names are the values of the `state` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum SourceState {
    /// The last read of the source returned no error.
    Up,
    /// The node does not have the subsystem, such as Lustre or InfiniBand.
    Absent,
    /// The kernel does not provide the statistic, such as `/proc/pressure/io` with PSI disabled.
    Unsupported,
    /// A required file does not exist (`ENOENT`).
    Missing,
    /// The daemon has no permission to read a file (`EACCES` or `EPERM`).
    Denied,
    /// A `read` of one of the source's files is blocked in the kernel.
    Blocked,
    /// A read failed with an errno that maps to no other variant, or the file content could not be parsed.
    Failed,
}

impl SourceState {
    /// Whether the state is a read failure: `Missing`, `Denied`, `Blocked` or `Failed`.
    pub fn is_unreadable(self) -> bool {
        !matches!(self, Self::Up | Self::Absent | Self::Unsupported)
    }
}

/// The error of a failed or partially failed source read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceError {
    /// The category of the error; never `Up`.
    pub state: SourceState,
    /// The error message, which contains the file path and the cause and has no trailing period.
    pub detail: String,
    /// The action that the operator should take, as complete sentences.
    pub advice: &'static str,
}

impl SourceError {
    /// Creates the error of a source whose subsystem the node does not have.
    pub fn new_absent() -> Self {
        Self { state: SourceState::Absent, detail: String::new(), advice: "" }
    }

    /// Classifies the `error` from reading `path`, which is relative to the root.
    pub fn from_io_error(path: &str, error: &io::Error) -> Self {
        let (state, cause, advice) = match error.kind() {
            ErrorKind::NotFound => (
                SourceState::Missing,
                "does not exist".into(),
                "Mount /proc and /sys in the daemon's mount namespace, or correct --root.",
            ),
            ErrorKind::PermissionDenied => (
                SourceState::Denied,
                "cannot be read: permission denied".into(),
                "Run as root, or grant CAP_DAC_READ_SEARCH.",
            ),
            ErrorKind::TimedOut => (
                SourceState::Blocked,
                "cannot be read: the read timed out".into(),
                "Check dmesg for hung tasks. Reading resumes automatically when the blocked read returns.",
            ),
            _ if matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE)) => (
                SourceState::Failed,
                format!("cannot be opened: {error}"),
                "Increase the daemon's open file limit (RLIMIT_NOFILE).",
            ),
            _ => (
                SourceState::Failed,
                format!("cannot be read: {error}"),
                "Reproduce the read error with cat, and check dmesg for kernel errors.",
            ),
        };
        Self { state, detail: format!("/{path} {cause}"), advice }
    }

    /// Creates the error for a file at `path` that was read but could not be parsed.
    pub fn from_unparsable_file(path: &str) -> Self {
        Self {
            state: SourceState::Failed,
            detail: format!("/{path} is empty or in an unknown format"),
            advice: "If the error persists, report a bug with a copy of the file.",
        }
    }

    /// Whether `state` is `Blocked` or `Failed`. Unlike `Missing` and `Denied`, these states can be transient, so a
    /// retry of the same path may succeed.
    pub fn is_blocked_or_failed(&self) -> bool {
        matches!(self.state, SourceState::Blocked | SourceState::Failed)
    }

    /// Converts `Missing` to `Absent`, for a file that exists only if the node has the subsystem.
    pub fn map_missing_to_absent(self) -> Self {
        if self.state == SourceState::Missing { Self::new_absent() } else { self }
    }
}

/// The file path and an excerpt of a kernel file line that failed to parse.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnparsableLine {
    /// The path of the file, relative to the root.
    pub path: String,
    /// The first `MAX_EXCERPT_LENGTH` characters of the line.
    pub excerpt: String,
}

/// The result of the last read of a source, and its unparsable lines since the daemon started.
#[derive(Clone, Debug, Default)]
pub struct SourceHealth {
    /// The error of the last read, including an error from `ReadContext::record_partial_error`; `None` if there was no
    /// error.
    pub error: Option<Arc<SourceError>>,
    /// The number of unparsable lines in all reads.
    pub bad_line_count: u64,
    /// The most recent unparsable line.
    pub latest_bad_line: Option<Arc<UnparsableLine>>,
}

impl SourceHealth {
    /// Returns the state of `error`, or `Up` if there is no error.
    pub fn get_state(&self) -> SourceState {
        self.error.as_ref().map_or(SourceState::Up, |error| error.state)
    }

    /// Returns the error, unless the source is only `Absent` or `Unsupported`.
    pub fn get_error_if_unreadable(&self) -> Option<&SourceError> {
        self.error.as_deref().filter(|error| error.state.is_unreadable())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errno_determines_state_and_detail_names_path() {
        for (errno, expected_state, is_blocked_or_failed) in [
            (Errno::NOENT, SourceState::Missing, false),
            (Errno::ACCESS, SourceState::Denied, false),
            (Errno::PERM, SourceState::Denied, false),
            (Errno::TIMEDOUT, SourceState::Blocked, true),
            (Errno::MFILE, SourceState::Failed, true),
            (Errno::IO, SourceState::Failed, true),
        ] {
            let error = SourceError::from_io_error("proc/stat", &errno.into());
            assert_eq!(
                (error.state, error.is_blocked_or_failed()),
                (expected_state, is_blocked_or_failed),
                "source state for errno {errno}"
            );
            assert!(error.state.is_unreadable(), "expected an unreadable state for {errno}, got {:?}", error.state);
            assert!(error.detail.starts_with("/proc/stat "), "expected the prefix /proc/stat, got {:?}", error.detail);
        }
    }

    #[test]
    fn map_missing_to_absent_keeps_other_states() {
        let map_errno = |errno: Errno| SourceError::from_io_error("file", &errno.into()).map_missing_to_absent().state;
        assert_eq!(map_errno(Errno::NOENT), SourceState::Absent);
        assert_eq!(map_errno(Errno::ACCESS), SourceState::Denied);
    }
}
