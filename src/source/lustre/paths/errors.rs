//! Builds the errors for Lustre files that are missing or unreadable, with advice that is specific to debugfs.

use std::io::{self, ErrorKind};

use rustix::io::Errno;

use super::DEBUGFS_ROOT;
use crate::source::{ReadContext, SourceError, SourceState};
use crate::sys::mounts::{MOUNTINFO_PATH, MountTable};

/// Converts the I/O `error` on `path` to a `SourceError`. In debugfs, `EPERM` indicates kernel lockdown and `EACCES`
/// indicates insufficient privileges.
pub fn convert_io_error(path: &str, error: &io::Error) -> SourceError {
    let mut source_error = SourceError::from_io_error(path, error);
    if source_error.state == SourceState::Denied && path.starts_with("sys/kernel/debug") {
        if Errno::from_io_error(error) == Some(Errno::PERM) {
            source_error.detail = "kernel lockdown denies access to Lustre's files in debugfs, even for root".into();
            source_error.advice =
                "Disable kernel lockdown, which Secure Boot enables; see /sys/kernel/security/lockdown.";
        } else {
            source_error.detail = "permission denied for debugfs (/sys/kernel/debug)".into();
        }
    }
    source_error
}

/// Creates the error for a `relative_path` that exists under none of the search roots.
pub(super) fn create_not_found_error(context: &ReadContext, relative_path: &str) -> SourceError {
    let is_debugfs_unmounted =
        context.mounts.is_some_and(|mounts| mounts.mounts.iter().all(|mount| mount.fs_type != "debugfs"));
    let cause = if is_debugfs_unmounted { "debugfs is not mounted, so " } else { "" };
    SourceError {
        state: SourceState::Missing,
        detail: format!("{cause}Lustre's {relative_path} was not found in procfs, sysfs or debugfs"),
        advice: "Mount debugfs in the daemon's mount namespace: mount -t debugfs none /sys/kernel/debug",
    }
}

/// Returns the error for a client source that found no device of `device_type`, such as `osc`. The state is `Absent`
/// if no Lustre file system is mounted; otherwise the devices exist and their directory is inaccessible.
pub fn diagnose_missing_devices(context: &mut ReadContext, device_type: &str) -> SourceError {
    let is_mounted = context.mounts.is_some_and(MountTable::has_lustre_client);
    // `context.mounts` may be stale and list an unmounted file system, so `MOUNTINFO_PATH` is read again.
    if !is_mounted || context.read_file(MOUNTINFO_PATH).is_ok_and(|table| !table.contains(" - lustre ")) {
        return SourceError::new_absent();
    }
    let path = format!("{DEBUGFS_ROOT}/{device_type}");
    match context.root_fs.list_directory(&path) {
        Err(error) if error.kind() != ErrorKind::NotFound => convert_io_error(&path, &error),
        _ => create_not_found_error(context, device_type),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eperm_is_reported_as_lockdown_only_in_debugfs() {
        let mentions_lockdown = |path, errno: Errno| convert_io_error(path, &errno.into()).detail.contains("lockdown");
        assert!(mentions_lockdown("sys/kernel/debug/lustre/osc", Errno::PERM));
        assert!(!mentions_lockdown("sys/kernel/debug/lustre/osc", Errno::ACCESS));
        assert!(!mentions_lockdown("sys/fs/lustre/osc", Errno::PERM));
    }
}
