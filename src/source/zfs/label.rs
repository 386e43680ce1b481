//! Reads the udev database, and yields the pools that a disk belongs to.
//!
//! ZFS lists the devices of a pool only through `/dev/zfs`. udev stores the pool name that `blkid` has found in the
//! label of each device, as checked with systemd 252 and OpenZFS 2.1.11.

use crate::source::ReadContext;
use crate::sys::rootfs::UDEV_DATA_DIRECTORY;

/// The GPT partition type that `zpool` gives to the data partition of a whole disk.
const ZFS_PARTITION_TYPE: &str = "6a898cc3-1dd2-11b2-99a6-080020736631";

/// The ZFS labels of one disk and its partitions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolLabels {
    /// The names of the pools, which need not be imported on this node.
    pub pool_names: Vec<String>,
    /// Whether the disk is a ZFS device of an unknown pool: a cache device, a spare, or one that udev has not probed
    /// since it was added.
    pub has_unknown_pool: bool,
}

impl PoolLabels {
    /// Reads the udev record of each `(major, minor)` in `device_numbers`. An unreadable record has no label.
    pub(in crate::source) fn read_labels(
        context: &mut ReadContext,
        device_numbers: impl Iterator<Item = (i32, i32)>,
    ) -> Self {
        let mut labels = Self::default();
        if super::is_module_loaded(context) {
            for (major, minor) in device_numbers {
                if let Ok(record) = context.read_file(&format!("{UDEV_DATA_DIRECTORY}/b{major}:{minor}")) {
                    labels.add_record(&record);
                }
            }
        }
        labels
    }

    /// Returns whether a label names the pool `name`.
    pub fn has_pool(&self, name: &str) -> bool {
        self.pool_names.iter().any(|pool_name| pool_name == name)
    }

    fn add_record(&mut self, record: &str) {
        let find_value =
            |prefix| record.lines().find_map(|line| line.strip_prefix(prefix)).filter(|value| !value.is_empty());
        let is_zfs_device = match find_value("E:ID_FS_TYPE=") {
            Some(fs_type) => fs_type == "zfs_member",
            None => find_value("E:ID_PART_ENTRY_TYPE=") == Some(ZFS_PARTITION_TYPE),
        };
        if !is_zfs_device {
            return;
        }
        // `ID_FS_LABEL` replaces a space, which is the only character of a pool name that `ID_FS_LABEL_ENC` escapes.
        match find_value("E:ID_FS_LABEL_ENC=").or_else(|| find_value("E:ID_FS_LABEL=")) {
            Some(label) => self.pool_names.push(label.replace(r"\x20", " ")),
            None => self.has_unknown_pool = true,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse_record(record: &str) -> PoolLabels {
        let mut labels = PoolLabels::default();
        labels.add_record(record);
        labels
    }

    #[test]
    fn only_zfs_member_has_pool_name() {
        let zfs_partition = format!("E:ID_PART_ENTRY_TYPE={ZFS_PARTITION_TYPE}\n");
        let reformatted_partition = format!("{zfs_partition}E:ID_FS_TYPE=xfs\nE:ID_FS_LABEL=tank\n");
        for (record, expected_name, has_unknown_pool) in [
            ("E:ID_FS_LABEL=my_tank\nE:ID_FS_LABEL_ENC=my\\x20tank\nE:ID_FS_TYPE=zfs_member\n", Some("my tank"), false),
            ("E:ID_FS_TYPE=zfs_member\nE:ID_FS_LABEL=tank\n", Some("tank"), false),
            ("E:ID_FS_TYPE=zfs_member\n", None, true),
            (zfs_partition.as_str(), None, true),
            (reformatted_partition.as_str(), None, false),
        ] {
            let pool_names = expected_name.into_iter().map(String::from).collect();
            assert_eq!(parse_record(record), PoolLabels { pool_names, has_unknown_pool }, "{record}");
        }
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn other_lines_do_not_hide_label(line in "[ -~é]{0,12}", name in "[a-z][a-z0-9_.:-]{0,9}") {
            let labels = parse_record(&format!("{line}\nE:ID_FS_TYPE=zfs_member\nE:ID_FS_LABEL_ENC={name}\n"));
            prop_assert_eq!(labels.pool_names, [name]);
        }
    }
}
