//! Restricts the capabilities and the file access of threads.
//!
//! `CAP_DAC_READ_SEARCH`, which reading debugfs requires, allows reading every file. So a thread either drops that
//! capability or is restricted to `/proc`, `/sys` and udev's records with Landlock. Both restrictions apply per thread,
//! and are inherited by the threads and processes that the thread starts.

use std::io;
use std::path::{Path, PathBuf};

use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};
use rustix::thread::{
    CapabilitySet, CapabilitySets, Gid, Uid, set_capabilities, set_no_new_privs, set_thread_groups, set_thread_res_gid,
    set_thread_res_uid,
};
use serde::{Deserialize, Serialize};

use crate::sys::rootfs::{UDEV_DATA_DIRECTORY, has_procfs};

/// The Landlock ABI of Linux 6.10. An older kernel enforces the subset that it supports; Landlock requires Linux 5.13.
const LANDLOCK_ABI: ABI = ABI::V5;

/// The files that a sandboxed thread may open.
#[derive(Clone, Copy)]
pub enum SandboxProfile<'a> {
    /// The thread keeps its capabilities, and may read only `proc/`, `sys/` and `UDEV_DATA_DIRECTORY` under the root
    /// directory in field 0.
    KernelFiles(&'a Path),
    /// The thread has no capabilities, and may read only the time zone files.
    NoFiles,
    /// Only file permissions restrict the thread, which drops its capabilities unless the effective UID is 0.
    UserFiles,
}

/// The user and group ids under which a service runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserIdentity {
    /// The numeric user ID (UID).
    pub uid: u32,
    /// The id of the primary group.
    pub gid: u32,
    /// The ids of the supplementary groups.
    pub groups: Vec<u32>,
}

impl UserIdentity {
    /// Sets the real, effective and saved ids of the calling thread, which cannot be undone. Requires root.
    pub fn apply_to_thread(&self) -> io::Result<()> {
        let groups: Vec<_> = self.groups.iter().map(|&group| Gid::from_raw(group)).collect();
        set_thread_groups(&groups)?;
        let gid = Gid::from_raw(self.gid);
        set_thread_res_gid(gid, gid, gid)?;
        let uid = Uid::from_raw(self.uid);
        Ok(set_thread_res_uid(uid, uid, uid)?)
    }
}

/// Runs `function` on a temporary thread that has `profile`. Threads that `function` starts inherit `profile`.
pub fn run_sandboxed<T: Send>(
    profile: SandboxProfile,
    function: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || {
            apply_sandbox(profile)?;
            function()
        })?;
        thread.join().expect("expected the `run_sandboxed` thread to return a result, but the thread panicked")
    })
}

/// Applies `profile` to the calling thread, which cannot be undone.
pub fn apply_sandbox(profile: SandboxProfile) -> io::Result<()> {
    match profile {
        SandboxProfile::KernelFiles(root) if has_procfs(root) => {
            restrict_to_paths(&[root.join("proc"), root.join("sys"), root.join(UDEV_DATA_DIRECTORY)])
        }
        // Skip Landlock if `proc/` is a copy: the copy contains no secrets, and Landlock rules bind to inodes, so the
        // rules would deny access after the copy is replaced.
        SandboxProfile::KernelFiles(_) => Ok(()),
        SandboxProfile::NoFiles => {
            drop_capabilities()?;
            restrict_to_paths(&["/etc/localtime".into(), "/usr/share/zoneinfo".into()])
        }
        // With UID 0, dropping capabilities does not restrict reads, because root owns files such as `/etc/shadow`.
        SandboxProfile::UserFiles if rustix::process::geteuid().is_root() => Ok(()),
        SandboxProfile::UserFiles => drop_capabilities(),
    }
}

/// Returns a warning for the log if the kernel does not enforce Landlock.
pub fn get_sandbox_warning() -> Option<&'static str> {
    let is_open_denied = || Ok(std::fs::File::open("/proc/version").is_err());
    let is_enforced = run_sandboxed(SandboxProfile::NoFiles, is_open_denied).unwrap_or(false);
    (!is_enforced).then_some("Landlock is not available, so the sampling threads are not restricted to /proc and /sys")
}

/// Clears all capability sets of the calling thread, and sets `no_new_privs`.
pub fn drop_capabilities() -> io::Result<()> {
    let empty = CapabilitySet::empty();
    set_no_new_privs(true)?;
    Ok(set_capabilities(None, CapabilitySets { effective: empty, permitted: empty, inheritable: empty })?)
}

/// Denies the calling thread all file access except reading under `paths`.
fn restrict_to_paths(paths: &[PathBuf]) -> io::Result<()> {
    let rules = path_beneath_rules(paths, AccessFs::ReadFile | AccessFs::ReadDir);
    let apply_ruleset = || {
        Ruleset::default().handle_access(AccessFs::from_all(LANDLOCK_ABI))?.create()?.add_rules(rules)?.restrict_self()
    };
    match apply_ruleset() {
        Ok(_) => Ok(()),
        Err(error) => Err(io::Error::other(format!("cannot restrict file access to {paths:?} with Landlock: {error}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether a thread that inherits `profile` can read `path`.
    fn is_readable(profile: SandboxProfile, path: &'static str) -> bool {
        run_sandboxed(profile, || Ok(std::thread::spawn(move || std::fs::read(path).is_ok()).join().unwrap())).unwrap()
    }

    #[test]
    #[ignore = "needs root and Landlock"]
    fn sandboxed_threads_cannot_read_shadow_file() {
        assert!(std::fs::read("/etc/shadow").is_ok());
        let kernel_files = SandboxProfile::KernelFiles("/".as_ref());
        for profile in [SandboxProfile::NoFiles, kernel_files] {
            assert!(!is_readable(profile, "/etc/shadow"));
            assert!(!is_readable(profile, "/proc/self/root/etc/shadow"));
        }
        assert!(is_readable(kernel_files, "/proc/slabinfo"));
        assert!(!is_readable(SandboxProfile::NoFiles, "/proc/stat"));
    }
}
