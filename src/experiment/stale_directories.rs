//! Finds the stale directories of killed runs. Reads each owner file, removes the directory if the owner process has
//! exited, and yields a notice for each removed or retained directory.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::sys::hostname::get_hostname;
use crate::workload::{self, FILE_NAME_PREFIX, PrivateDirectory};

const OWNER_FILE_NAME: &str = "ioregime-owner";
/// The prefixes that follow [`FILE_NAME_PREFIX`] in the name of an experiment's directory.
const PURPOSE_PREFIXES: [&str; 3] = ["qualify-", "sweep-", "staged-"];

/// The worker process that created a directory. Other releases read this format, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct DirectoryOwner {
    hostname: String,
    /// A pid identifies a process only within one boot and one pid namespace.
    boot_id: String,
    pid_namespace: PathBuf,
    pid: u32,
}

/// The reason why a directory of another run is not removed.
#[derive(Debug, thiserror::Error)]
enum RetentionReason {
    #[error("the state of owner pid {} on host {} cannot be queried from this node", .0.pid, .0.hostname)]
    OtherNode(DirectoryOwner),
    #[error("owner pid {} is in another pid namespace on {}", .0.pid, .0.hostname)]
    OtherPidNamespace(DirectoryOwner),
    #[error("owner pid {0} is running")]
    OwnerRunning(u32),
    #[error("the file {OWNER_FILE_NAME} is missing or invalid")]
    OwnerUnknown,
    #[error("the directory contains {0}, which ioregime did not create")]
    UnrecognizedFile(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl DirectoryOwner {
    fn from_current_process() -> io::Result<Self> {
        Ok(Self {
            hostname: get_hostname(),
            boot_id: std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into(),
            pid_namespace: std::fs::read_link("/proc/self/ns/pid")?,
            pid: std::process::id(),
        })
    }

    /// Returns `Ok` if `pid` has exited in the boot and pid namespace of `current`, or if `is_local_storage` is true
    /// and this host has rebooted.
    fn check_process_ended(self, current: &Self, is_local_storage: bool) -> Result<(), RetentionReason> {
        if self.boot_id != current.boot_id {
            // On shared storage, two machines can have the same host name.
            let has_rebooted = is_local_storage && self.hostname == current.hostname;
            if has_rebooted { Ok(()) } else { Err(RetentionReason::OtherNode(self)) }
        } else if self.pid_namespace != current.pid_namespace {
            Err(RetentionReason::OtherPidNamespace(self))
        } else if workload::has_process_ended(self.pid) {
            Ok(())
        } else {
            Err(RetentionReason::OwnerRunning(self.pid))
        }
    }
}

/// Records this process as the owner of the new `directory`.
pub fn write_owner_file(directory: &PrivateDirectory) -> io::Result<()> {
    let text = serde_json::to_string(&DirectoryOwner::from_current_process()?)?;
    workload::write_text_file(&directory.handle, OWNER_FILE_NAME, &text, false)
}

/// A scan for stale experiment directories in one parent directory.
#[derive(PartialEq)]
pub struct StaleDirectoryScan {
    /// The directory whose entries are examined.
    pub parent: PathBuf,
    /// `true` if `parent` is on a node-local file system, to which no other node can write.
    pub is_local_storage: bool,
    /// The working directories of the current run, which the scan skips.
    pub excluded_paths: Vec<PathBuf>,
}

impl StaleDirectoryScan {
    /// Removes the directories whose owner process has exited. Returns a notice for each removed or retained directory.
    pub fn remove_stale_directories(&self) -> Vec<String> {
        let mut notices = Vec::new();
        for entry in std::fs::read_dir(&self.parent).into_iter().flatten().map_while(Result::ok) {
            let path = entry.path();
            if !is_experiment_directory_name(&entry.file_name().to_string_lossy())
                || self.excluded_paths.contains(&path)
            {
                continue;
            }
            let result = match PrivateDirectory::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) => Err(error.into()),
                Ok(directory) => self.remove_directory_if_abandoned(&directory),
            };
            notices.push(match result {
                Ok(()) => format!("removed {}: the owner process has exited", path.display()),
                Err(reason) => {
                    format!(
                        "kept {}: {reason}; remove the directory manually after the owner process exits",
                        path.display()
                    )
                }
            });
        }
        notices
    }

    fn remove_directory_if_abandoned(&self, directory: &PrivateDirectory) -> Result<(), RetentionReason> {
        let text =
            workload::read_text_file(&directory.handle, OWNER_FILE_NAME)?.ok_or(RetentionReason::OwnerUnknown)?;
        let owner: DirectoryOwner = serde_json::from_str(&text).map_err(|_| RetentionReason::OwnerUnknown)?;
        owner.check_process_ended(&DirectoryOwner::from_current_process()?, self.is_local_storage)?;
        let is_unrecognized = |name: &String| !name.starts_with(FILE_NAME_PREFIX) && name != "." && name != "..";
        if let Some(name) = workload::list_entry_names(&directory.handle).find(is_unrecognized) {
            return Err(RetentionReason::UnrecognizedFile(name));
        }
        Ok(directory.remove_files_and_directory()?)
    }
}

fn is_experiment_directory_name(name: &str) -> bool {
    name.strip_prefix(FILE_NAME_PREFIX)
        .is_some_and(|rest| PURPOSE_PREFIXES.iter().any(|prefix| rest.starts_with(prefix)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pid above the kernel's `PID_MAX_LIMIT`, which no process can have.
    const UNUSED_PID: u32 = 1 << 23;

    #[test]
    fn owner_check_with_exited_pid_or_local_reboot_succeeds() {
        let current = DirectoryOwner::from_current_process().unwrap();
        let ended = DirectoryOwner { pid: UNUSED_PID, ..current.clone() };
        let earlier_boot = DirectoryOwner { boot_id: "other".into(), ..current.clone() };
        for (owner, is_local_storage, expected) in [
            (current.clone(), true, false),
            (ended.clone(), false, true),
            (DirectoryOwner { pid_namespace: "pid:[1]".into(), ..ended }, true, false),
            (earlier_boot.clone(), true, true),
            (earlier_boot.clone(), false, false),
            (DirectoryOwner { hostname: "other".into(), ..earlier_boot }, true, false),
        ] {
            assert_eq!(
                owner.clone().check_process_ended(&current, is_local_storage).is_ok(),
                expected,
                "check_process_ended for {owner:?} with is_local_storage={is_local_storage}"
            );
        }
    }

    #[test]
    fn stale_directory_with_unrecognized_file_is_retained() {
        let parent = tempfile::tempdir().unwrap();
        let path = PrivateDirectory::create(&parent.path().join("ioregime-sweep-0")).unwrap().path;
        let owner = DirectoryOwner { pid: UNUSED_PID, ..DirectoryOwner::from_current_process().unwrap() };
        std::fs::write(path.join(OWNER_FILE_NAME), serde_json::to_string(&owner).unwrap()).unwrap();
        std::fs::write(path.join("notes.txt"), "").unwrap();
        let scan =
            StaleDirectoryScan { parent: parent.path().into(), is_local_storage: true, excluded_paths: Vec::new() };
        assert!(scan.remove_stale_directories().concat().contains("contains notes.txt, which ioregime did not create"));
        std::fs::remove_file(path.join("notes.txt")).unwrap();
        assert_eq!(
            scan.remove_stale_directories(),
            [format!("removed {}: the owner process has exited", path.display())]
        );
        assert!(!path.exists());
    }
}
