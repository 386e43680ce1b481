//! Resolves the daemon's UID and GIDs, so that a command that runs as root can probe with the daemon's permissions.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::{Config, SYSTEM_STATE_DIRECTORY};
use crate::sys::file_reader::FileReader;
use crate::sys::sandbox::UserIdentity;

/// The `User=` of the systemd unit.
const SERVICE_USER_NAME: &str = "ioregime";
/// The timeout for `stat` and `statfs` on the state directory, after which the directory is treated as unavailable.
const STATE_DIRECTORY_TIMEOUT: Duration = Duration::from_secs(1);

impl Config {
    /// Returns the owner of the state directory, or the systemd unit's user if the service has never run.
    /// Returns `None` if that user is root, or if this process does not run as root.
    pub fn find_service_user(&self) -> Option<UserIdentity> {
        if !rustix::process::geteuid().is_root() {
            return None;
        }
        let state_directory = self.state_dir.as_deref()?;
        let user = if FileReader::with_timeout(STATE_DIRECTORY_TIMEOUT).check_directory(state_directory).is_ok() {
            find_non_root_owner(state_directory)?
        } else if state_directory == SYSTEM_STATE_DIRECTORY {
            look_up_user(SERVICE_USER_NAME)?
        } else {
            return None;
        };
        (user.uid != 0).then_some(user)
    }
}

/// Returns the owner of `directory`, unless the owner is root. A UID without a passwd entry uses the GID of
/// `directory`.
fn find_non_root_owner(directory: &Path) -> Option<UserIdentity> {
    let metadata = directory.metadata().ok().filter(|metadata| metadata.uid() != 0)?;
    let account = look_up_user(&metadata.uid().to_string());
    Some(account.unwrap_or(UserIdentity { uid: metadata.uid(), gid: metadata.gid(), groups: Vec::new() }))
}

/// Resolves `name_or_uid` with `/usr/bin/id`, because a static binary cannot load the NSS modules for LDAP or SSSD.
fn look_up_user(name_or_uid: &str) -> Option<UserIdentity> {
    let list_ids = |flag: &str| -> Option<Vec<u32>> {
        let output = Command::new("/usr/bin/id").args([flag, name_or_uid]).output().ok()?;
        String::from_utf8_lossy(&output.stdout).split_whitespace().map(|id| id.parse().ok()).collect()
    };
    // `id -G` prints the primary group first.
    let groups = list_ids("-G")?;
    Some(UserIdentity { uid: *list_ids("-u")?.first()?, gid: *groups.first()?, groups })
}
