//! One adapter for each kind of resource. An adapter reads its part of a `Sample`, computes the features that are
//! particular to its kind, and yields an `Assessment` for each resource that is not idle.
//!
//! The disk, Lustre and NFS adapters convert their counters to a `QueueSample` and share `QueueTracker`.

pub mod canary;
pub mod canary_io;
mod cgroup;
pub mod disk;
mod disk_peers;
pub mod link;
pub mod lustre_client;
mod lustre_file_system;
pub mod lustre_service;
mod lustre_target;
pub mod nfs;
pub mod nfs_server;
mod nfs_slots;
pub mod per_ost;
pub mod served_disks;
mod service_sample;
pub mod zfs_pool;

use std::sync::Arc;

use super::assessment::Assessment;
use super::condition::Condition;
use super::features::{QueueContext, UnprovenLeak};
use super::model::interval::QueueInterval;
use super::model::limit::{ResourceLimit, ResourceLimits};
use super::queue::{IntervalInputs, QueueTracker};
use super::thresholds::Thresholds;
use super::wait::block::BlockWait;
use crate::canary::status::CanaryStatus;
use crate::source::{ReadHints, Sample};
use crate::util::ReadWrite;
use canary_io::{CanaryIo, CanaryIoCounts};

/// The inputs of every adapter in one sample.
pub struct AdapterContext<'a> {
    /// The counters and gauges of all sources.
    pub sample: &'a Sample,
    /// The time of `sample`, in seconds on the monotonic clock.
    pub now: f64,
    /// The status of each canary.
    pub canaries: &'a [CanaryStatus],
    /// The I/O that the canaries may have caused.
    pub canary_io: CanaryIo,
    /// The node-wide I/O wait.
    pub block_wait: BlockWait,
    /// The value of `AdapterOutput::link_backlog_seconds` in the previous sample.
    pub link_backlog_seconds: f64,
    /// The `[limits]` table of the configuration.
    pub limits: &'a ResourceLimits,
    /// The tunable values of the classifier.
    pub thresholds: &'a Thresholds,
}

impl AdapterContext<'_> {
    /// Returns the configured limits of the resource `name`.
    fn get_limit(&self, name: &str) -> ResourceLimit {
        self.limits.get(name).copied().unwrap_or_default()
    }

    /// Returns the inputs of `QueueTracker::finish_interval` for the queue `name`, without a group baseline.
    fn create_interval_inputs(
        &self,
        name: &str,
        interval: &QueueInterval,
        canary_io: CanaryIoCounts,
        queue_context: QueueContext,
    ) -> IntervalInputs<'static> {
        IntervalInputs {
            unix_ms: self.sample.time.unix_ms,
            is_canary_io: canary_io.accounts_for_all_requests(&interval.flow),
            has_canary_stream: canary_io.stream_bytes > 0.0,
            limit: self.get_limit(name),
            group_baseline_key: None,
            context: queue_context,
        }
    }
}

/// The results of all adapters in one sample.
#[derive(Default)]
pub struct AdapterOutput {
    /// The resources that are not idle.
    pub assessments: Vec<Assessment>,
    /// The conditions that hold, the most urgent first.
    pub conditions: Vec<Condition>,
    /// The bytes that storage has transferred since the previous sample, each counted at one layer.
    pub transferred_bytes: ReadWrite<f64>,
    /// The throughput of that storage, in bytes per second.
    pub bytes_per_second: ReadWrite<f64>,
    /// The mean number of tasks that wait for Lustre and NFS. `None` if the node mounts neither.
    pub remote_waiting_tasks: Option<f64>,
    /// The number of outstanding requests to Lustre and NFS.
    pub remote_request_count: f64,
    /// The time in seconds that a full link needs for those requests, or 0 if no link is full.
    pub link_backlog_seconds: f64,
    /// Whether jobs read or write a Lustre file system, even if the cache serves every call.
    pub has_file_system_calls: bool,
    /// The first disk whose in-flight gauge is ignored without proof that it has leaked.
    pub unproven_leak: Option<UnprovenLeak>,
    /// The disks whose last interval has the cause `OwnLoad`.
    pub loaded_disks: Vec<Arc<str>>,
    /// The optional files that the next sample must read.
    pub read_hints: ReadHints,
}

impl AdapterOutput {
    /// Adds the traffic of `tracker`, which no other queue counts. The total accumulates differences from zero. A sum
    /// of the kernel's counters would decrease at a remount, and would appear as a burst after a restart.
    fn add_traffic(&mut self, tracker: &mut QueueTracker) {
        self.transferred_bytes += tracker.take_transferred_bytes();
        self.bytes_per_second += tracker.throughput();
        self.remote_request_count += tracker.count_remote_requests() as f64;
    }

    fn add_remote_wait(&mut self, waiting_tasks: f64) {
        *self.remote_waiting_tasks.get_or_insert(0.0) += waiting_tasks;
    }
}

/// Iterates over the cumulative bytes of each queue and of each link that has no lower link. A link's received bytes
/// count as `read`.
pub fn iter_transferred_bytes(sample: &Sample) -> impl Iterator<Item = (&Arc<str>, ReadWrite<f64>)> {
    let disks = disk::iter_disks(sample).map(|(name, disk)| (name, disk::convert_requests(disk)));
    let targets =
        lustre_client::iter_targets(sample).map(|target| (&target.name, lustre_target::convert_requests(target)));
    let mounts = nfs::iter_mounts(sample).map(|(mount_point, mount)| (mount_point, nfs::convert_requests(mount)));
    let queue_bytes = disks
        .chain(targets)
        .chain(mounts)
        .map(|(name, requests)| (name, ReadWrite::new(requests.read.byte_count, requests.write.byte_count)));
    let links = link::iter_links(sample).filter(|link| !link.has_lower_link(sample));
    queue_bytes.chain(links.map(|link| (link.name, link.get_transferred_bytes())))
}

/// Iterates over the names of all resources for which a limit can be configured.
pub fn iter_resource_names(sample: &Sample) -> impl Iterator<Item = &str> {
    let upper_links = link::iter_links(sample).filter(|link| link.has_lower_link(sample));
    iter_transferred_bytes(sample).map(|(name, _)| &**name).chain(upper_links.map(|link| &**link.name))
}

/// Iterates over the keys of the baselines of all queues in `sample`.
pub fn iter_baseline_keys(sample: &Sample) -> impl Iterator<Item = &Arc<str>> {
    let disks = disk::iter_disks(sample).map(|(_, disk)| &disk.attributes.identity);
    let targets = lustre_client::iter_targets(sample).map(|target| &target.name);
    disks.chain(targets).chain(nfs::iter_mounts(sample).map(|(_, mount)| &mount.export))
}
