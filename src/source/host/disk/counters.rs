//! Accumulates the `/proc/diskstats` lines of one block device into monotonic counters.

use std::sync::Arc;

use procfs::DiskStat;

use super::DiskAttributes;
use crate::source::Counter;
use crate::source::context::ReadSchedule;

/// The unit of the sector counts in `diskstats`, regardless of the device's sector size.
const SECTOR_BYTES: u64 = 512;

/// The counters and attributes of one block device that is not a partition.
#[derive(Clone, Debug, Default)]
pub struct BlockDevice {
    /// The count, duration and sectors of the completed read requests.
    pub read: DiskOperationCounters,
    /// The count, duration and sectors of the completed write requests.
    pub write: DiskOperationCounters,
    /// The counters of completed discard requests; `None` if `/proc/diskstats` has no discard columns.
    pub discard: Option<DiskOperationCounters>,
    /// The counters of completed flush requests; `None` if `/proc/diskstats` has no flush columns.
    pub flush: Option<DiskOperationCounters>,
    /// The number of requests in flight.
    pub in_flight: u64,
    /// The cumulative time in milliseconds with at least one request in flight (`io_ticks`).
    pub busy_ms: Counter,
    /// The cumulative busy time in milliseconds, weighted by the number of requests in flight (`time_in_queue`).
    pub weighted_busy_ms: Counter,
    /// The attributes read from `/sys/block/NAME`.
    pub attributes: Arc<DiskAttributes>,
    /// The schedule on which `attributes` is read.
    pub(super) attribute_schedule: ReadSchedule,
    device_number: DeviceNumber,
    /// The device numbers of the partitions with nonzero counters in `/proc/diskstats`.
    partition_numbers: Vec<DeviceNumber>,
}

/// The totals of one request type of a block device.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskOperationCounters {
    /// The number of completed requests.
    pub count: Counter,
    /// The total duration of the completed requests in milliseconds, including queueing.
    pub duration_ms: Counter,
    sectors: Counter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct DeviceNumber {
    major: i32,
    minor: i32,
}

impl DiskOperationCounters {
    /// Returns the bytes transferred by the completed requests.
    pub fn get_byte_count(self) -> u64 {
        self.sectors.total().saturating_mul(SECTOR_BYTES)
    }

    fn update_counters(&mut self, is_reset: bool, request_count: u64, sector_count: u64, duration_ms: u64) {
        if is_reset {
            self.count.record_reset();
            self.sectors.record_reset();
            self.duration_ms.record_reset();
        }
        self.count.update_total(request_count);
        self.sectors.update_total(sector_count);
        self.duration_ms.update_wrapping_total(duration_ms);
    }
}

impl BlockDevice {
    /// Returns the `op` label and the counters of each request type that the kernel counts.
    pub fn iter_operations(&self) -> impl Iterator<Item = (&'static str, DiskOperationCounters)> {
        [("read", Some(self.read)), ("write", Some(self.write)), ("discard", self.discard), ("flush", self.flush)]
            .into_iter()
            .filter_map(|(op, counters)| Some((op, counters?)))
    }

    /// Whether `text`, in the form `MAJOR:MINOR`, is the device number of this disk or of one of its partitions.
    pub(super) fn has_device_number(&self, text: &str) -> bool {
        parse_device_number(text)
            .is_some_and(|number| number == self.device_number || self.partition_numbers.contains(&number))
    }

    /// Records the device number in the `row` of a partition, until the next call of `update_counters`.
    pub(super) fn add_partition(&mut self, row: &DiskStat) {
        self.partition_numbers.push(DeviceNumber { major: row.major, minor: row.minor });
    }

    /// Updates the counters from the disk's `row`. A lower request count means that the device was replaced, so all
    /// counters are reset and the attributes are read again.
    pub(super) fn update_counters(&mut self, row: &DiskStat) {
        self.device_number = DeviceNumber { major: row.major, minor: row.minor };
        self.partition_numbers.clear();
        let is_reset = self.read.count.is_reset_by(row.reads) || self.write.count.is_reset_by(row.writes);
        if is_reset {
            self.busy_ms.record_reset();
            self.weighted_busy_ms.record_reset();
            self.attribute_schedule = ReadSchedule::default();
        }
        self.read.update_counters(is_reset, row.reads, row.sectors_read, row.time_reading);
        self.write.update_counters(is_reset, row.writes, row.sectors_written, row.time_writing);
        if let Some(request_count) = row.discards
            && let Some(sector_count) = row.sectors_discarded
            && let Some(duration_ms) = row.time_discarding
        {
            self.discard.get_or_insert_default().update_counters(is_reset, request_count, sector_count, duration_ms);
        }
        if let Some(request_count) = row.flushes
            && let Some(duration_ms) = row.time_flushing
        {
            self.flush.get_or_insert_default().update_counters(is_reset, request_count, 0, duration_ms);
        }
        // On some kernels `in_progress` underflows, and is printed as an unsigned value near 2^32.
        self.in_flight = if row.in_progress < 1 << 31 { row.in_progress } else { 0 };
        self.busy_ms.update_wrapping_total(row.time_in_progress);
        self.weighted_busy_ms.update_wrapping_total(row.weighted_time_in_progress);
    }
}

fn parse_device_number(text: &str) -> Option<DeviceNumber> {
    let (major, minor) = text.split_once(':')?;
    Some(DeviceNumber { major: major.parse().ok()?, minor: minor.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accumulate_lines(lines: &[&str]) -> BlockDevice {
        let mut disk = BlockDevice::default();
        for line in lines {
            disk.update_counters(&DiskStat::from_line(line).unwrap());
        }
        disk
    }

    #[test]
    fn lower_read_count_resets_all_counters() {
        let disk = accumulate_lines(&["8 0 sda 10 0 80 100 1 0 8 5 0 50 60", "8 0 sda 2 0 16 7 3 0 24 9 0 70 4"]);
        assert_eq!(
            (disk.read.count.total(), disk.read.get_byte_count(), disk.read.duration_ms.total()),
            (12, 96 * 512, 107)
        );
        assert_eq!(
            (disk.write.count.total(), disk.write.get_byte_count(), disk.write.duration_ms.total()),
            (4, 32 * 512, 14)
        );
        assert_eq!((disk.busy_ms.total(), disk.weighted_busy_ms.total()), (120, 64));
    }

    #[test]
    fn underflowed_in_flight_gauge_is_zero() {
        assert_eq!(accumulate_lines(&["8 0 sda 1 0 8 1 0 0 0 0 3 1 1"]).in_flight, 3);
        assert_eq!(accumulate_lines(&["8 0 sda 1 0 8 1 0 0 0 0 4294967295 1 1"]).in_flight, 0);
    }
}
