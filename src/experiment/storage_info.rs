//! Reads the stripe layout and the tunables of the storage under test, and yields the `storage` object of a report.

use serde::{Deserialize, Serialize};

use super::runner::ExperimentRunner;
use crate::audit::{self, AuditProfile};
use crate::sys::rootfs::{LiveRootFs, RootFs};

/// The description of the storage under test in a report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StorageInfo {
    /// The directory under test.
    pub directory: String,
    /// The mount point of the file system.
    pub mount_point: String,
    /// The type of the file system, such as `lustre`.
    pub fs_type: String,
    /// The mount source, such as a device path or an NFS export.
    pub source: String,
    /// The total size of the file system in bytes.
    pub size_bytes: u64,
    /// The available space in bytes before the experiment wrote its files.
    pub available_bytes: u64,
    /// On Lustre, the components of the layout of new files. Otherwise empty.
    pub stripes: Vec<StripeComponentInfo>,
    /// The Lustre and kernel parameters that affect buffered streams.
    pub tunables: Vec<TunableInfo>,
}

/// The striping of one component of a Lustre layout.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StripeComponentInfo {
    /// The stripe count. -1 means every OST, and 0 the default of the file system.
    #[serde(rename = "count")]
    pub stripe_count: i16,
    /// The stripe size in bytes.
    #[serde(rename = "bytes")]
    pub stripe_bytes: u32,
}

/// The value of a Lustre or kernel parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TunableInfo {
    /// The name of the parameter, such as `dirty_ratio`.
    pub name: String,
    /// The parameter value as read from procfs, sysfs or debugfs.
    pub value: String,
}

impl StorageInfo {
    /// Reads the description of the storage that `runner` tests. Omits a layout or tunable that is unreadable.
    pub(super) fn from_runner(runner: &ExperimentRunner) -> Self {
        let storage = runner.storage();
        let mount = storage.mount();
        let mut root_fs = LiveRootFs::new(runner.root_path());
        let stripes = audit::read_layout(&mut root_fs, storage.path())
            .into_iter()
            .flat_map(|layout| layout.components)
            .map(|component| StripeComponentInfo {
                stripe_count: component.stripe_count as i16,
                stripe_bytes: component.stripe_bytes as u32,
            })
            .collect();
        let mut tunables = read_lustre_tunables(&mut root_fs);
        tunables.extend(read_kernel_tunables(&mut root_fs, runner.monitor().find_disk_name(), &mount.device));
        Self {
            directory: storage.path().display().to_string(),
            mount_point: mount.point.clone(),
            fs_type: mount.fs_type.clone(),
            source: mount.source.clone(),
            size_bytes: storage.space_budget().total_bytes,
            available_bytes: storage.space_budget().available_bytes,
            stripes,
            tunables,
        }
    }
}

/// Reads the Lustre parameters that the SAS profile has rules for.
fn read_lustre_tunables(root_fs: &mut dyn RootFs) -> Vec<TunableInfo> {
    let values = audit::read_tunables(root_fs, &AuditProfile::new_sas());
    values.into_iter().map(|tunable| TunableInfo { name: tunable.parameter, value: tunable.value }).collect()
}

/// Reads the dirty page limits, and the read-ahead of `disk_name` or else of the mount's `device_number`.
fn read_kernel_tunables(root_fs: &mut dyn RootFs, disk_name: Option<&str>, device_number: &str) -> Vec<TunableInfo> {
    let read_ahead_directory = match disk_name {
        Some(disk_name) => format!("sys/block/{disk_name}/queue"),
        None => format!("sys/class/bdi/{device_number}"),
    };
    let mut tunables = Vec::new();
    for (directory, name) in
        [(&*read_ahead_directory, "read_ahead_kb"), ("proc/sys/vm", "dirty_ratio"), ("proc/sys/vm", "dirty_bytes")]
    {
        if let Ok(text) = root_fs.read_file(&format!("{directory}/{name}")) {
            tunables.push(TunableInfo { name: name.into(), value: text.trim().into() });
        }
    }
    tunables
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::rootfs::MemoryRootFs;

    #[test]
    fn kernel_tunables_use_read_ahead_of_disk_or_bdi_and_omit_missing_files() {
        let mut root_fs = MemoryRootFs::default();
        root_fs.set_file("sys/block/sda/queue/read_ahead_kb", "128\n");
        root_fs.set_file("sys/class/bdi/0:51/read_ahead_kb", "4096\n");
        root_fs.set_file("proc/sys/vm/dirty_ratio", "20\n");
        for (disk_name, expected_read_ahead) in [(Some("sda"), "128"), (None, "4096")] {
            let expected = [
                TunableInfo { name: "read_ahead_kb".into(), value: expected_read_ahead.into() },
                TunableInfo { name: "dirty_ratio".into(), value: "20".into() },
            ];
            assert_eq!(read_kernel_tunables(&mut root_fs, disk_name, "0:51"), expected);
        }
    }
}
