//! Reads the cgroups that have an I/O limit, and yields for each disk the limit that is closest to binding.

use std::sync::Arc;

use foldhash::HashMap;

use super::AdapterContext;
use crate::regime::features::CgroupUsage;
use crate::regime::model::flow::DECAY_FACTOR;
use crate::source::cgroup_limits::CgroupIoLimit;
use crate::util::moving_average::add_with_decay;

/// One of the four limits of a cgroup on a device.
struct LimitDefinition {
    /// The key in `io.max` of cgroup v2.
    key: &'static str,
    /// The file of cgroup v1.
    v1_file_name: &'static str,
    get_limit: fn(&CgroupIoLimit) -> Option<f64>,
    get_total: fn(&CgroupIoLimit) -> u64,
}

const LIMIT_DEFINITIONS: [LimitDefinition; 4] = [
    LimitDefinition {
        key: "riops",
        v1_file_name: "blkio.throttle.read_iops_device",
        get_limit: |limit| limit.max_operations_per_second.read,
        get_total: |limit| limit.operations.read,
    },
    LimitDefinition {
        key: "wiops",
        v1_file_name: "blkio.throttle.write_iops_device",
        get_limit: |limit| limit.max_operations_per_second.write,
        get_total: |limit| limit.operations.write,
    },
    LimitDefinition {
        key: "rbps",
        v1_file_name: "blkio.throttle.read_bps_device",
        get_limit: |limit| limit.max_bytes_per_second.read,
        get_total: |limit| limit.bytes.read,
    },
    LimitDefinition {
        key: "wbps",
        v1_file_name: "blkio.throttle.write_bps_device",
        get_limit: |limit| limit.max_bytes_per_second.write,
        get_total: |limit| limit.bytes.write,
    },
];

/// The state of the limited cgroups between samples, by cgroup path and device number.
#[derive(Debug, Default)]
pub struct CgroupTracker(HashMap<(Arc<str>, Arc<str>), LimitHistory>);

/// The last counters of one cgroup on one device, and their moving sums. Large requests make a single interval noisy.
#[derive(Debug)]
struct LimitHistory {
    last: CgroupIoLimit,
    duration_seconds: f64,
    /// The increase of the counter of each of `LIMIT_DEFINITIONS`.
    increases: [f64; LIMIT_DEFINITIONS.len()],
}

impl CgroupTracker {
    /// Returns the most used limit of each disk, by disk name.
    pub fn compute_usage(&mut self, context: &AdapterContext) -> HashMap<Arc<str>, CgroupUsage> {
        let mut previous_histories = std::mem::take(&mut self.0);
        let mut usage_by_disk = HashMap::<Arc<str>, CgroupUsage>::default();
        let (Some(limits), Some(disks)) = (context.sample.io_limits.get(), context.sample.disks.get()) else {
            return usage_by_disk;
        };
        for limit in limits.iter() {
            let key = (limit.cgroup_path.clone(), limit.device_number.clone());
            let mut history =
                LimitHistory { last: limit.clone(), duration_seconds: 0.0, increases: Default::default() };
            if let Some(previous) = previous_histories.remove(&key)
                && let Some((disk_name, _)) = disks.find_disk_by_device_number(&limit.device_number)
                && let Some(usage) = history.add_previous_history(&previous, context)
                && usage_by_disk.get(disk_name).is_none_or(|other| get_rank(&usage) > get_rank(other))
            {
                usage_by_disk.insert(disk_name.clone(), usage);
            }
            self.0.insert(key, history);
        }
        usage_by_disk
    }
}

/// Ranks a limit by its use and by the wait that it causes.
fn get_rank(usage: &CgroupUsage) -> f64 {
    usage.usage_ratio.min(1.0) * usage.wait_fraction
}

impl LimitHistory {
    /// Sets the moving sums from `previous`, and returns the use of the tightest limit.
    fn add_previous_history(&mut self, previous: &Self, context: &AdapterContext) -> Option<CgroupUsage> {
        let current = &self.last;
        let elapsed_seconds = current.read_seconds - previous.last.read_seconds;
        self.duration_seconds = add_with_decay(previous.duration_seconds, elapsed_seconds, DECAY_FACTOR);
        // Cgroup v1 has no pressure, so the waiting tasks of the node substitute for it.
        let wait_fraction = match current.wait_seconds.zip(previous.last.wait_seconds) {
            Some((seconds, previous_seconds)) => (seconds - previous_seconds) / elapsed_seconds,
            None => context.block_wait.min_waiting_tasks.unwrap_or(0.0),
        };
        let mut tightest: Option<CgroupUsage> = None;
        for (index, definition) in LIMIT_DEFINITIONS.iter().enumerate() {
            let increase = (definition.get_total)(current).saturating_sub((definition.get_total)(&previous.last));
            self.increases[index] = add_with_decay(previous.increases[index], increase as f64, DECAY_FACTOR);
            let Some(limit) = (definition.get_limit)(current) else { continue };
            let usage_ratio = self.increases[index] / self.duration_seconds / limit;
            if tightest.as_ref().is_none_or(|other| usage_ratio > other.usage_ratio) {
                let file_name = if current.is_v2 { "io.max" } else { definition.v1_file_name };
                tightest = Some(CgroupUsage {
                    limit_path: format!("{}/{file_name}", current.cgroup_path).into(),
                    key: definition.key,
                    limit,
                    usage_ratio,
                    wait_fraction: wait_fraction.min(1.0),
                });
            }
        }
        tightest
    }
}
