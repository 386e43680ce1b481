//! Finds the cgroups that have an I/O limit, and yields each limit with the counters that it applies to.
//!
//! `scanner` searches the hierarchies.

mod scanner;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use super::cgroup::Cgroup;
use super::{Counter, ReadContext, Source, SourceError};
use crate::util::ReadWrite;
use scanner::{CgroupScanner, SCAN_PERIOD_SECONDS};

/// The maximum number of limited cgroups whose counters one sample reads.
const MAX_LIMITED_CGROUP_COUNT: usize = 64;

/// The I/O limits of cgroups. No file is read unless `ReadHints::reads_io_limits` or `reads_all_files` is set.
#[derive(Clone, Debug, Default)]
pub struct CgroupIoLimits {
    /// The cgroups that had a limit at their last read. They are retained while the hint is clear.
    cgroups: Vec<LimitedCgroup>,
    /// Whether this sample has read `cgroups`.
    is_current: bool,
    scanner: CgroupScanner,
}

/// The limit of one cgroup on one block device, and the counters of the requests that the limit applies to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CgroupIoLimit {
    /// The absolute path of the cgroup, such as `/sys/fs/cgroup/system.slice/backup.service`.
    pub cgroup_path: Arc<str>,
    /// Whether the limit is in `io.max` (cgroup v2) rather than in `blkio.throttle.*` (cgroup v1).
    pub is_v2: bool,
    /// The number of the block device, as `MAJOR:MINOR`.
    pub device_number: Arc<str>,
    /// The limits on the request rate; `None` for a direction without a limit.
    pub max_operations_per_second: ReadWrite<Option<f64>>,
    /// The limits on the throughput; `None` for a direction without a limit.
    pub max_bytes_per_second: ReadWrite<Option<f64>>,
    /// The monotonic count of bios. Linux 6.1.197 counts a bio after the throttling delay in v2, and before it in v1.
    pub operations: ReadWrite<u64>,
    /// The monotonic byte count of those bios.
    pub bytes: ReadWrite<u64>,
    /// The monotonic seconds in which a task of the cgroup waited for I/O on any device. `None` without `io.pressure`.
    pub wait_seconds: Option<f64>,
    /// The monotonic time of the read, in seconds.
    pub read_seconds: f64,
}

/// A cgroup with at least one limit.
#[derive(Clone, Debug)]
struct LimitedCgroup {
    cgroup: Cgroup,
    devices: Vec<LimitedDevice>,
    wait_microseconds: Counter,
    /// The monotonic time at which the cgroup was found or last submitted a request to one of `devices`.
    last_active_seconds: f64,
}

/// One limit, and the state that keeps its counters monotonic if the cgroup is recreated or its statistics are reset.
#[derive(Clone, Debug, Default)]
struct LimitedDevice {
    limit: CgroupIoLimit,
    operations: ReadWrite<Counter>,
    bytes: ReadWrite<Counter>,
}

impl CgroupIoLimits {
    /// Iterates over the limits that this sample has read, which are none while the hint is clear.
    pub fn iter(&self) -> impl Iterator<Item = &CgroupIoLimit> {
        let cgroups = if self.is_current { self.cgroups.as_slice() } else { &[] };
        cgroups.iter().flat_map(|cgroup| &cgroup.devices).map(|device| &device.limit)
    }

    /// Adds `cgroup` unless it is present. At `MAX_LIMITED_CGROUP_COUNT`, it replaces the cgroup that has been inactive
    /// for longest, provided that is more than `SCAN_PERIOD_SECONDS`.
    fn add_cgroup(&mut self, cgroup: Cgroup, now_seconds: f64) {
        if self.cgroups.iter().any(|limited| limited.cgroup == cgroup) {
            return;
        }
        let new_entry = LimitedCgroup {
            cgroup,
            devices: Vec::new(),
            wait_microseconds: Counter::default(),
            last_active_seconds: now_seconds,
        };
        if self.cgroups.len() < MAX_LIMITED_CGROUP_COUNT {
            self.cgroups.push(new_entry);
        } else if let Some(oldest) =
            self.cgroups.iter_mut().min_by(|left, right| left.last_active_seconds.total_cmp(&right.last_active_seconds))
            && now_seconds - oldest.last_active_seconds > SCAN_PERIOD_SECONDS
        {
            *oldest = new_entry;
        }
    }
}

impl Source for CgroupIoLimits {
    const NAME: &'static str = "io_limits";

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        self.is_current = context.hints.reads_io_limits || context.hints.reads_all_files;
        if !self.is_current {
            return Ok(());
        }
        for cgroup in self.scanner.find_limited_cgroups(context) {
            self.add_cgroup(cgroup, context.now_seconds);
        }
        for limited in &mut self.cgroups {
            limited.read_devices(context);
        }
        self.cgroups.retain(|limited| !limited.devices.is_empty());
        Ok(())
    }
}

impl LimitedCgroup {
    /// Reads the limits and their counters. `devices` is empty afterwards if the cgroup or its limits were removed.
    fn read_devices(&mut self, context: &mut ReadContext) {
        let previous_devices = std::mem::take(&mut self.devices);
        let wait_seconds = self.cgroup.read_wait_microseconds(context).map(|raw_value| {
            self.wait_microseconds.update_total(raw_value);
            self.wait_microseconds.total() as f64 / 1e6
        });
        let counters = self.cgroup.read_counters(context);
        for (device_number, rates) in self.cgroup.read_limits(context) {
            let previous = previous_devices.iter().find(|device| *device.limit.device_number == device_number);
            let mut device = previous.cloned().unwrap_or_default();
            let usage = counters.get(&device_number).copied().unwrap_or_default();
            device.operations = device.operations.zip_with(usage.operations, update_counter);
            device.bytes = device.bytes.zip_with(usage.bytes, update_counter);
            let operations = device.operations.map(Counter::total);
            if previous.is_some_and(|previous| previous.limit.operations != operations) {
                self.last_active_seconds = context.now_seconds;
            }
            let to_rate = |limit: Option<u64>| limit.map(|limit| limit as f64);
            device.limit = CgroupIoLimit {
                cgroup_path: format!("/{}", self.cgroup.directory).into(),
                is_v2: self.cgroup.is_v2,
                device_number: device_number.into(),
                max_operations_per_second: rates.operations.map(to_rate),
                max_bytes_per_second: rates.bytes.map(to_rate),
                operations,
                bytes: device.bytes.map(Counter::total),
                wait_seconds,
                read_seconds: context.now_seconds,
            };
            self.devices.push(device);
        }
    }
}

/// Returns `counter` updated with `raw_value`. The kernel omits the counters of a device until its first request.
fn update_counter(mut counter: Counter, raw_value: Option<u64>) -> Counter {
    if let Some(raw_value) = raw_value {
        counter.update_total(raw_value);
    }
    counter
}
