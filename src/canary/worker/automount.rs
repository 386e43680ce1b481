//! Determines from the mount table when probes must pause so that an automount can expire. Every access resets the
//! expiry timer, and an access after expiry remounts the file system.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::sys::mounts::{Mount, MountTable};

/// The pause as a multiple of the expiry timeout. `automount` checks for idle mounts four times per timeout, and
/// systemd three times, so an idle mount expires within this time.
const PAUSE_TIMEOUT_RATIO: f64 = 1.5;
const PAUSE_MARGIN: Duration = Duration::from_secs(2);

/// A mount that autofs unmounts when no process uses it.
pub struct Automount {
    mount: Mount,
    /// The time by which `mount` has expired unless another process uses it.
    resume_time: Instant,
}

impl Automount {
    /// Starts a pause after an access to `mount` at `now`. Returns `None` if `mount` never expires.
    pub fn from_mount(mount: &Mount, table: &MountTable, now: Instant) -> Option<Self> {
        let is_parent_autofs =
            |other: &&Mount| other.fs_type == "autofs" && Path::new(&mount.point).starts_with(&other.point);
        let autofs = table.mounts.iter().filter(is_parent_autofs).max_by_key(|autofs| autofs.point.len())?;
        let pause = Duration::from_secs(autofs.expiry_seconds?.into()).mul_f64(PAUSE_TIMEOUT_RATIO) + PAUSE_MARGIN;
        Some(Self { mount: mount.clone(), resume_time: now + pause })
    }

    /// Returns whether the mount is still in `table` after the pause, which means that another process uses it.
    pub fn is_in_use(&self, table: &MountTable, now: Instant) -> bool {
        let is_same_mount = |other: &Mount| other.point == self.mount.point && other.fs_type == self.mount.fs_type;
        now >= self.resume_time && table.mounts.iter().any(is_same_mount)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AUTOFS_LINE: &str = "30 1 0:40 / /data rw - autofs auto.data rw,timeout=300";
    const NFS_LINE: &str = "31 30 0:41 / /data/a rw - nfs4 server:/a rw";

    fn parse_table(lines: &[&str]) -> MountTable {
        let mut table = MountTable::default();
        table.mounts = lines.iter().filter_map(|line| Mount::parse_mountinfo_line(line)).collect();
        table
    }

    #[test]
    fn automount_is_in_use_only_if_mounted_after_pause() {
        let table = parse_table(&[AUTOFS_LINE, NFS_LINE]);
        let start = Instant::now();
        let automount = Automount::from_mount(&table.mounts[1], &table, start).unwrap();
        let pause_end = start + Duration::from_secs(452);
        assert!(!automount.is_in_use(&table, pause_end - Duration::from_secs(1)));
        assert!(automount.is_in_use(&table, pause_end));
        assert!(!automount.is_in_use(&parse_table(&[AUTOFS_LINE]), pause_end));
    }

    #[test]
    fn from_mount_without_expiring_autofs_parent_returns_none() {
        for autofs_line in [AUTOFS_LINE.replace("=300", "=0"), AUTOFS_LINE.replace("/data ", "/dat ")] {
            let table = parse_table(&[&autofs_line, NFS_LINE]);
            assert!(
                Automount::from_mount(&table.mounts[1], &table, Instant::now()).is_none(),
                "expected None, got an Automount for the mountinfo line {autofs_line:?}"
            );
        }
    }
}
