//! Reads `/proc/diskstats` and `/sys/block`, and yields the counters and attributes of each block device with nonzero
//! I/O counters, excluding partitions.

mod attributes;
mod counters;
mod transport;

pub use attributes::{DiskAttributes, DiskLayer};
pub use counters::{BlockDevice, DiskOperationCounters};

use std::sync::Arc;

use procfs::DiskStat;

use crate::source::text::split_lines;
use crate::source::zfs::label::PoolLabels;
use crate::source::{DeviceMap, ReadContext, SLOW_PERIOD_SECONDS, Source, SourceError};
use crate::sys::mounts::Mount;
use transport::TransportReader;

const DISKSTATS_PATH: &str = "proc/diskstats";

/// The block devices with nonzero I/O counters, excluding partitions and NVMe multipath paths.
#[derive(Clone, Debug, Default)]
pub struct DiskSource {
    devices: DeviceMap<BlockDevice>,
}

impl DiskSource {
    /// Returns the disks, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &BlockDevice)> {
        self.devices.iter()
    }

    /// Iterates over the disks that have a label of the ZFS pool `pool_name`.
    pub fn iter_pool_disks(&self, pool_name: &str) -> impl Iterator<Item = (&Arc<str>, &BlockDevice)> {
        self.iter().filter(move |(_, disk)| disk.attributes.pool_labels.has_pool(pool_name))
    }

    /// Returns the disk that is called `name` or has a partition called `name`.
    pub fn find_disk_by_name(&self, name: &str) -> Option<(&str, &BlockDevice)> {
        let (disk_name, disk) = self.devices.get(name).or_else(|| self.devices.get(strip_partition_suffix(name)?))?;
        Some((disk_name, disk))
    }

    /// Returns the disk that matches `mount.device`, with a fallback to the device path `mount.source`. The fallback is
    /// required for btrfs, whose mounts have an anonymous device number.
    pub fn find_disk_by_mount(&self, mount: &Mount) -> Option<(&str, &BlockDevice)> {
        match self.find_disk_by_device_number(&mount.device) {
            Some((name, disk)) => Some((name, disk)),
            None => self.find_disk_by_device_path(&mount.source),
        }
    }

    /// Returns the disk that has `device_number`, in the form `MAJOR:MINOR`, or has a partition with that number.
    pub fn find_disk_by_device_number(&self, device_number: &str) -> Option<(&Arc<str>, &BlockDevice)> {
        self.iter().find(|(_, disk)| disk.has_device_number(device_number))
    }

    /// Returns the disk for a `path` such as `/dev/sdb1`, `/dev/mapper/NAME` or `/dev/GROUP/VOLUME`.
    pub fn find_disk_by_device_path(&self, path: &str) -> Option<(&str, &BlockDevice)> {
        let relative_path = path.strip_prefix("/dev/")?;
        let mapper_name = match relative_path.split_once('/') {
            None => return self.find_disk_by_name(relative_path),
            Some(("mapper", name)) => name.to_owned(),
            // LVM doubles each hyphen within the group name and the volume name.
            Some((group, volume)) => format!("{}-{}", group.replace('-', "--"), volume.replace('-', "--")),
        };
        let (name, disk) = self.iter().find(|(_, disk)| disk.attributes.mapper_name.as_ref() == Some(&mapper_name))?;
        Some((name, disk))
    }
}

impl Source for DiskSource {
    const NAME: &'static str = "disk";

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let text = context.read_file(DISKSTATS_PATH)?;
        // Skip `DiskStat::from_line` for the all-zero lines of unused loop devices, to reduce the CPU time per sample.
        let parse_line = |line| if is_all_zeros(line) { Some(None) } else { DiskStat::from_line(line).ok().map(Some) };
        let rows = context.parse_lines(DISKSTATS_PATH, split_lines(&text), parse_line)?;
        let mut used_rows: Vec<&DiskStat> =
            rows.iter().flatten().filter(|row| row.reads > 0 || row.writes > 0 || row.in_progress > 0).collect();
        // Sorting by name orders each disk before its partitions.
        used_rows.sort_by(|left, right| left.name.cmp(&right.name));
        let is_used = |name: String| used_rows.binary_search_by(|row| row.name.cmp(&name)).is_ok();
        let mut transport_reader = TransportReader::default();
        self.devices.update_devices(context, |disks, context| {
            for (index, row) in used_rows.iter().enumerate() {
                // The requests of an NVMe multipath path are also counted in its namespace.
                if parse_nvme_namespace_name(&row.name).is_some_and(is_used) {
                    continue;
                }
                if let Some(disk) =
                    strip_partition_suffix(&row.name).and_then(|name| disks.get_present_device_mut(name))
                {
                    disk.add_partition(row);
                } else if let Some(disk) = disks.mark_device_present(&row.name, BlockDevice::default) {
                    disk.update_counters(row);
                    if disk.attribute_schedule.start_period_if_due(context, SLOW_PERIOD_SECONDS) {
                        let attributes = attributes::read_attributes(context, &row.name, &mut transport_reader);
                        let pool_labels = PoolLabels::read_labels(context, iter_device_numbers(&used_rows[index..]));
                        disk.attributes = Arc::new(DiskAttributes { pool_labels, ..attributes });
                    }
                }
            }
        });
        Ok(())
    }
}

/// Iterates over the major and minor numbers of the disk in `rows[0]` and of its partitions. `rows` is sorted by name.
fn iter_device_numbers(rows: &[&DiskStat]) -> impl Iterator<Item = (i32, i32)> {
    let disk_name = rows[0].name.as_str();
    rows.iter()
        .take_while(move |row| row.name.starts_with(disk_name))
        .filter(move |row| row.name == disk_name || strip_partition_suffix(&row.name) == Some(disk_name))
        .map(|row| (row.major, row.minor))
}

/// Whether all counters in a `diskstats` line are 0. A line has 11, 15 or 17 counters, depending on the kernel.
fn is_all_zeros(line: &str) -> bool {
    let prefix = line.strip_suffix(" 0 0 0 0 0 0 0 0 0 0 0");
    prefix.is_some_and(|prefix| prefix.split_ascii_whitespace().skip(3).all(|field| field == "0"))
}

/// Returns the disk name if `name` has the form of a partition: `sda` for `sda1`, and `nvme0n1` for `nvme0n1p2`.
fn strip_partition_suffix(name: &str) -> Option<&str> {
    let is_digit = |character: char| character.is_ascii_digit();
    let stem = name.trim_end_matches(is_digit);
    if stem == name {
        return None;
    }
    Some(stem.strip_suffix('p').filter(|disk_name| disk_name.ends_with(is_digit)).unwrap_or(stem))
}

/// Returns the namespace of the NVMe multipath path `path_name`: `nvme0n1` for `nvme0c3n1`.
fn parse_nvme_namespace_name(path_name: &str) -> Option<String> {
    let (subsystem, suffix) = path_name.strip_prefix("nvme")?.split_once('c')?;
    let (_controller, namespace) = suffix.split_once('n')?;
    Some(format!("nvme{subsystem}n{namespace}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::test_support::read_source;

    /// Reads one `diskstats` line with I/O for each `MAJOR MINOR NAME` in `devices`.
    fn read_disks(devices: &[&str]) -> DiskSource {
        let diskstats: String = devices.iter().map(|device| format!("{device} 1 0 8 1 0 0 0 0 0 1 1\n")).collect();
        let mut disks = DiskSource::default();
        read_source(&mut disks, &[(DISKSTATS_PATH, &diskstats), ("sys/block/dm-0/dm/name", "my--group-data\n")]);
        disks
    }

    #[test]
    fn partitions_and_nvme_paths_are_not_listed() {
        let disks =
            read_disks(&["8 1 sda1", "8 0 sda", "259 0 nvme0n1", "259 1 nvme0n1p1", "0 0 nvme0c3n1", "7 1 loop1"]);
        assert_eq!(Vec::from_iter(disks.iter().map(|(name, _)| &**name)), ["loop1", "nvme0n1", "sda"]);
    }

    #[test]
    fn mount_is_resolved_by_device_number_or_else_by_source_path() {
        let disks = read_disks(&["8 0 sda", "8 1 sda1", "253 0 dm-0"]);
        for (device, source, expected_name) in [
            ("8:1", "/dev/dm-0", Some("sda")),
            ("0:40", "/dev/sda2", Some("sda")),
            ("0:40", "/dev/mapper/my--group-data", Some("dm-0")),
            ("0:40", "/dev/my-group/data", Some("dm-0")),
            ("0:40", "tank/data", None),
        ] {
            let mount = Mount { device: device.into(), source: source.into(), ..Mount::default() };
            assert_eq!(
                disks.find_disk_by_mount(&mount).map(|(name, _)| name),
                expected_name,
                "disk for device number {device} and mount source {source}"
            );
        }
    }

    #[test]
    fn line_is_all_zeros_only_if_every_counter_is_zero() {
        assert!(is_all_zeros("7 0 loop0 0 0 0 0 0 0 0 0 0 0 0"));
        assert!(is_all_zeros("7 0 loop0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0"));
        assert!(!is_all_zeros("7 0 loop0 1 0 8 0 0 0 0 0 0 0 0 0 0 0 0 0 0"));
    }
}
