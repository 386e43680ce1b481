//! Reads the load of the cgroups, and yields the jobs, users, services and containers that saturate a disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Attribution, Consumer, describe_shares, select_top_consumers};
use crate::regime::model::flow::DECAY_FACTOR;
use crate::regime::verdict::{Cause, Regime, Resource, ResourceKind};
use crate::source::Sample;
use crate::source::cgroup::RequestCounts;
use crate::source::cgroup_usage::DeviceUsage;
use crate::source::consumer::ConsumerId;
use crate::util::moving_average::add_with_decay;

/// A consumer is forgotten once its moving sum falls below this number of requests.
const MIN_REQUEST_COUNT: f64 = 0.01;

/// The recent load of the consumers on each saturated disk.
#[derive(Debug, Default)]
pub struct DiskConsumerTracker {
    disks: BTreeMap<Arc<str>, DiskLoad>,
}

/// Moving sums over the intervals in which one disk was saturated.
#[derive(Debug, Default)]
struct DiskLoad {
    duration_seconds: f64,
    total: LoadSum,
    consumers: BTreeMap<ConsumerId, LoadSum>,
}

#[derive(Clone, Copy, Debug, Default)]
struct LoadSum {
    request_count: f64,
    byte_count: f64,
}

impl LoadSum {
    fn add_counts(&mut self, counts: RequestCounts) {
        let sum_directions = |read: u64, write: u64| read as f64 + write as f64;
        let request_count = sum_directions(counts.operations.read, counts.operations.write);
        self.request_count = add_with_decay(self.request_count, request_count, DECAY_FACTOR);
        self.byte_count =
            add_with_decay(self.byte_count, sum_directions(counts.bytes.read, counts.bytes.write), DECAY_FACTOR);
    }
}

impl DiskLoad {
    fn add_interval(&mut self, usage: &DeviceUsage, duration_seconds: f64) {
        self.duration_seconds = add_with_decay(self.duration_seconds, duration_seconds, DECAY_FACTOR);
        self.total.add_counts(usage.total);
        for id in usage.consumers.keys() {
            self.consumers.entry(id.clone()).or_default();
        }
        self.consumers.retain(|id, sum| {
            sum.add_counts(usage.consumers.get(id).copied().unwrap_or_default());
            sum.request_count >= MIN_REQUEST_COUNT
        });
    }
}

impl DiskConsumerTracker {
    /// Adds the cgroup load of `sample` to `loaded_disks`, the disks whose last interval had the cause `OwnLoad`. Other
    /// intervals are skipped, because the victim has the largest share before and after a flood.
    pub fn add_sample(&mut self, sample: &Sample, loaded_disks: &[Arc<str>], resources: &[Resource]) {
        let is_still_saturated = |name: &str| resources.iter().any(|disk| is_loaded_disk(disk) && *disk.name == *name);
        self.disks.retain(|name, _| loaded_disks.contains(name) || is_still_saturated(name));
        for name in loaded_disks {
            self.disks.entry(name.clone()).or_default();
        }
        let interval = sample.cgroup_usage.get().and_then(|usage| usage.interval.as_ref());
        let Some((interval, disks)) = interval.zip(sample.disks.get()) else { return };
        for (device_number, usage) in &interval.devices {
            if let Some((name, _)) = disks.find_disk_by_device_number(device_number)
                && loaded_disks.contains(name)
                && let Some(load) = self.disks.get_mut(name)
            {
                load.add_interval(usage, interval.duration_seconds);
            }
        }
    }

    /// Returns whether the next sample must read the load of the cgroups.
    pub fn has_saturated_disk(&self) -> bool {
        !self.disks.is_empty()
    }

    /// Returns the consumers that have a large share of `resource`, or `None` if there is none.
    pub fn attribute_load(&self, resource: &Resource) -> Option<Attribution> {
        let load = self.disks.get(&resource.name).filter(|_| is_loaded_disk(resource))?;
        let (unit, rate, get_amount): (_, _, fn(&LoadSum) -> f64) = match resource.regime {
            Regime::Bandwidth => ("bytes", resource.load.bytes_per_second?, |sum| sum.byte_count),
            _ => ("requests", resource.load.operations_per_second?, |sum| sum.request_count),
        };
        // The cgroups count requests before they are merged, and the disk also counts those of kernel threads.
        let total = get_amount(&load.total).max(rate * load.duration_seconds);
        let consumers = select_top_consumers(load.consumers.iter().map(|(id, sum)| Consumer {
            kind: id.kind,
            name: id.name.clone(),
            ratio: (get_amount(sum) / total.max(1.0)).min(1.0),
        }));
        let description = format!("{} of the {unit}", describe_shares(&consumers));
        (!consumers.is_empty()).then_some(Attribution { consumers, description })
    }
}

fn is_loaded_disk(resource: &Resource) -> bool {
    resource.kind == ResourceKind::Disk && resource.cause == Some(Cause::OwnLoad)
}
