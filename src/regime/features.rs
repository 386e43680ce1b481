//! The inputs of the rules. The adapters compute them once per interval, and the rules only compare them.

use std::sync::Arc;

use super::model::comparison::LatencyComparison;
use super::model::flow::is_majority;
use super::model::latency_estimate::BaselineSource;
use super::model::limit::LimitUsage;
use super::model::stall::PendingFlush;
use super::thresholds::Thresholds;
use super::verdict::{Confidence, Regime};
use super::wait::lustre::CallWait;
use crate::canary::status::ProbeOperation;
use crate::source::lustre::RpcLimitTunable;
use crate::source::nfs::TransportProtocol;

/// The features of a resource of any kind, which traces show.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "each value is in an `Arc`, and most values are `Queue`")]
pub enum ResourceFeatures {
    /// The features of a disk, Lustre target or NFS mount.
    Queue(QueueFeatures),
    /// The features of a link.
    Link(LinkFeatures),
    /// The features of a server's thread pool.
    Service(ServiceFeatures),
    /// The features of the threads of an NFS server.
    NfsServer(NfsServerFeatures),
    /// The features of a resource whose requests do not complete.
    Stall(StallFeatures),
}

/// The requests on which a resource spends most of its time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RequestKind {
    /// Reads and writes of at most `large_request_bytes`.
    #[default]
    Small,
    /// Larger reads and writes, or flushes of that many bytes.
    Large,
    /// Requests that transfer no file data.
    Metadata,
}

impl RequestKind {
    /// Returns the regime of a resource that these requests saturate.
    pub fn get_saturated_regime(self) -> Regime {
        match self {
            Self::Small => Regime::Iops,
            Self::Large => Regime::Bandwidth,
            Self::Metadata => Regime::Metadata,
        }
    }
}

/// One interval of a disk, Lustre target or NFS mount.
#[derive(Clone, Debug, Default)]
pub struct QueueFeatures {
    /// The dominant requests of the last few intervals.
    pub request_kind: RequestKind,
    /// The mean number of requests in flight.
    pub concurrency: f64,
    /// The mean number of requests in flight when a request is submitted, including that request.
    pub queue_depth: f64,
    /// Whether requests were in flight throughout the interval, instead of in bursts.
    pub is_sustained: bool,
    /// Whether the load is sustained and requests overlap.
    pub has_queue: bool,
    /// Whether requests of other nodes, which no local counter shows, share the queue.
    pub is_shared_queue: bool,
    /// Whether the latency comes from a counter instead of an estimate.
    pub is_timed: bool,
    /// Whether the resource was saturated before this interval.
    pub was_saturated: bool,
    /// The latency of the completed requests against their baseline. `None` if no job request completed.
    pub latency: Option<LatencyComparison>,
    /// If flushes have most of the latency sum, the bytes that were written before each flush.
    pub bytes_per_flush: Option<f64>,
    /// A flush that has been outstanding since before this interval.
    pub pending_flush: Option<PendingFlush>,
    /// The use of the tightest limit in the `[limits]` table.
    pub configured_limit: Option<LimitUsage>,
    /// The rate divided by a proven capacity for the same requests.
    pub capacity_ratio: Option<f64>,
    /// Whether more concurrency has given clearly more throughput, at no lower latency.
    pub has_faster_point: bool,
    /// The features that only the adapter of the resource knows.
    pub context: QueueContext,
}

impl QueueFeatures {
    /// Returns the latency ratio at which the resource is saturated, which is lower if it is saturated already.
    pub fn get_saturated_ratio(&self, thresholds: &Thresholds) -> f64 {
        if self.was_saturated { thresholds.still_saturated_latency_ratio } else { thresholds.saturated_latency_ratio }
    }

    /// Returns whether the latency is below saturation against a baseline that includes no time in a queue.
    pub fn has_proven_headroom(&self, thresholds: &Thresholds) -> bool {
        let is_near_baseline = |latency: LatencyComparison| {
            // The baseline of shared storage may have risen with the load from other nodes.
            let may_have_drifted = self.is_shared_queue && latency.best_ratio >= thresholds.external_latency_ratio;
            latency.baseline.source == BaselineSource::Unloaded
                && latency.baseline_ratio < thresholds.saturated_latency_ratio
                && !may_have_drifted
        };
        self.is_timed && self.latency.is_some_and(is_near_baseline)
    }
}

/// The state of the jobs, the client and the neighbouring devices of a queue.
#[derive(Clone, Debug, Default)]
pub struct QueueContext {
    /// Whether no job waits for the requests, as for write-back or an md check.
    pub is_background: bool,
    /// Whether tasks wait, and spend most of their time blocked on this resource or its file system.
    pub has_io_bound_jobs: bool,
    /// The number of targets over which those tasks distribute their requests, if it is more than one.
    pub striped_target_count: Option<usize>,
    /// The state of the Lustre client.
    pub client: Option<ClientFeatures>,
    /// The queue time of an NFS mount, if that is most of the duration of its calls. The latency and the
    /// concurrency of the queue then exclude that wait.
    pub slot_wait: Option<NfsSlotWait>,
    /// The cgroup that is closest to its I/O limit on this disk.
    pub cgroup: Option<CgroupUsage>,
    /// The md operation that runs on this array, or on the array of this member.
    pub maintenance: Option<Maintenance>,
    /// The load of the disks of the same model.
    pub peers: Option<PeerLoad>,
}

/// The limits and locks of a Lustre client for one target.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClientFeatures {
    /// The tasks that wait in calls to the file system. `None` if Lustre does not time the calls, as before 2.14.
    pub call_wait: Option<CallWait>,
    /// The RPC limit that the requests in flight have reached.
    pub reached_rpc_limit: Option<RpcLimitTunable>,
    /// Whether more requests wait for an RPC slot.
    pub has_backlog: bool,
    /// The state of the write cache, if write RPCs completed in the interval.
    pub write_cache: Option<WriteCache>,
    /// The extent lock requests to the target per second.
    pub lock_requests_per_second: f64,
    /// The mean number of lock requests in flight.
    pub lock_concurrency: f64,
    /// The lock cancellations sent to the target per second.
    pub lock_cancels_per_second: f64,
    /// The blocking callbacks per second from all servers, if they are readable.
    pub blocking_callbacks_per_second: Option<f64>,
}

impl ClientFeatures {
    /// Returns `Firm` if enough tasks wait in the calls that `count_tasks` selects, `Tentative` if the calls are not
    /// timed, and `None` if too few tasks wait.
    pub fn check_wait(&self, count_tasks: impl Fn(CallWait) -> f64, thresholds: &Thresholds) -> Option<Confidence> {
        match self.call_wait {
            Some(call_wait) => (count_tasks(call_wait) >= thresholds.min_limited_tasks).then_some(Confidence::Firm),
            None => Some(Confidence::Tentative),
        }
    }
}

/// The write cache of a Lustre client for one OST.
#[derive(Clone, Copy, Debug, Default)]
pub struct WriteCache {
    /// The highest recent value of `cur_dirty_bytes`.
    pub dirty_bytes: f64,
    /// The value of `max_dirty_mb`, in bytes.
    pub max_dirty_bytes: Option<f64>,
    /// The lowest recent value of `cur_grant_bytes`.
    pub grant_bytes: Option<f64>,
    /// Whether the writes are write-back of the page cache instead of direct I/O.
    pub uses_page_cache: bool,
    /// Whether `dirty_bytes` is unchanged and entirely in flight, while each RPC carries several write calls.
    pub is_blocked: bool,
}

/// The calls of an NFS mount that wait on this node before they are sent.
#[derive(Clone, Copy, Debug)]
pub struct NfsSlotWait {
    /// The table whose slots are all in use, or `None` if the calls wait for the socket or for an unknown reason.
    pub table: Option<NfsSlotTable>,
    /// The mean time in seconds for which a call waits.
    pub wait_seconds: f64,
    /// The mean number of calls that wait.
    pub waiting_call_count: f64,
}

/// A limit on the calls that an NFS client has in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NfsSlotTable {
    /// The slots of each connection.
    Transport(TransportProtocol),
    /// The slots of an NFSv4.1 session, which all its connections share.
    Session,
}

/// The use of one I/O limit of a cgroup.
#[derive(Clone, Debug)]
pub struct CgroupUsage {
    /// The path of the file that sets the limit.
    pub limit_path: Arc<str>,
    /// The key of the limit in `io.max`: `riops`, `wiops`, `rbps` or `wbps`.
    pub key: &'static str,
    /// The limit, in requests or bytes per second.
    pub limit: f64,
    /// The rate divided by `limit`.
    pub usage_ratio: f64,
    /// The fraction of the time in which a task of the cgroup waited for I/O.
    pub wait_fraction: f64,
}

/// An operation that reads or writes all members of an md array or a ZFS pool.
#[derive(Clone, Debug)]
pub struct Maintenance {
    /// The name of the array or the pool, such as `md0`.
    pub array: Arc<str>,
    /// The `sync_action` of an array, such as `check`, or `scrub` or `resilver` for a pool.
    pub action: &'static str,
}

/// A disk against the median disk of the same model.
#[derive(Clone, Copy, Debug)]
pub struct PeerLoad {
    /// The number of other active disks of the model.
    pub peer_count: usize,
    /// The latency of the median disk in seconds.
    pub latency_seconds: f64,
    /// The latency of this disk divided by `latency_seconds`.
    pub latency_ratio: f64,
    /// The request rate or the throughput of this disk divided by that of the busiest fast disk, whichever is higher.
    pub load_ratio: f64,
}

/// The value of `StallFeatures::lost_import_state` for an NFS mount whose calls wait for a connection.
pub const NFS_DISCONNECTED_STATE: &str = "disconnected";

/// A resource with outstanding requests and no completion.
#[derive(Clone, Copy, Debug)]
pub struct StallFeatures {
    /// The time in seconds without a completion.
    pub no_progress_seconds: f64,
    /// The time in seconds that the recent latency and the pending flushes explain.
    pub timeout_seconds: f64,
    /// Whether the outstanding requests are counted by a gauge instead of estimated.
    pub has_in_flight_gauge: bool,
    /// Whether one request is outstanding on a disk and no task waits, as during a discard or a spin-up.
    pub is_background_request: bool,
    /// The state of the Lustre import, if the import has lost its connection.
    pub lost_import_state: Option<&'static str>,
}

/// One interval of a network interface or an RDMA port.
#[derive(Clone, Copy, Debug, Default)]
pub struct LinkFeatures {
    /// The throughput in the busier direction, in bytes per second.
    pub bytes_per_second: f64,
    /// Whether the link receives more than it sends.
    pub is_receiving: bool,
    /// The configured or reported speed in bytes per second, if it is plausible.
    pub speed_bytes_per_second: Option<f64>,
    /// The throughput of Lustre and NFS, as a client or as a server, in bytes per second.
    pub storage_bytes_per_second: f64,
    /// An estimate of the bytes in the outstanding requests to Lustre and NFS.
    pub storage_backlog_bytes: f64,
    /// The throughput of the local disks in bytes per second, which a protocol without counters may be serving.
    pub disk_bytes_per_second: f64,
    /// Whether no other link carries enough to be the path to the remote storage.
    pub is_only_path: bool,
    /// Whether the link is an InfiniBand or RoCE port.
    pub is_rdma: bool,
    /// Whether the link was full before this interval.
    pub was_saturated: bool,
    /// Whether a Lustre target or an NFS mount is saturated.
    pub is_remote_storage_saturated: bool,
}

/// One interval of the thread pool `ost_io` or `mdt` of a Lustre server.
#[derive(Clone, Debug, Default)]
pub struct ServiceFeatures {
    /// The name of the service.
    pub service_name: &'static str,
    /// The most frequent operation on the busiest target.
    pub operation: Arc<str>,
    /// The dominant requests.
    pub request_kind: RequestKind,
    /// The mean number of requests that wait for a thread.
    pub queue_length: f64,
    /// The mean time in seconds for which a request waits for a thread.
    pub queue_wait_seconds: f64,
    /// The mean number of busy threads.
    pub busy_thread_count: f64,
    /// The value of `threads_max`.
    pub threads_max: Option<u64>,
    /// The number of CPU partitions, each of which has its own threads.
    pub partition_count: usize,
}

/// The name of the resource that represents the threads of an NFS server.
pub const NFSD_RESOURCE_NAME: &str = "nfsd";

/// One interval of the `nfsd` threads of an NFS server.
#[derive(Clone, Copy, Debug, Default)]
pub struct NfsServerFeatures {
    /// The dominant requests of the last few intervals.
    pub request_kind: RequestKind,
    /// The number of threads.
    pub thread_count: f64,
    /// A lower bound on the fraction of the calls that arrived while no thread was idle, if `pool_stats` is readable.
    pub starved_fraction: Option<f64>,
    /// The number of times per second that an idle thread was woken.
    pub wakeups_per_second: f64,
    /// The mean number of threads that the requests on the exported storage and the system CPU time can account for.
    pub working_thread_count: f64,
    /// Whether any exported storage is saturated or stalled.
    pub is_storage_saturated: bool,
    /// Whether all exported storage is partly idle, or as fast as it is without a queue.
    pub has_storage_headroom: bool,
}

/// The state of a ZFS pool.
#[derive(Clone, Copy, Debug)]
pub struct PoolFeatures {
    /// Whether the pool's `state` is `SUSPENDED`.
    pub is_suspended: bool,
}

/// The latest probes of a canary, or its reads of one OST.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProbeFeatures {
    /// The time in seconds for which a probe has been blocked, if that exceeds its timeout.
    pub overdue_seconds: Option<f64>,
    /// The timeout of a probe, in seconds.
    pub timeout_seconds: f64,
    /// The operation whose latest probes were all slow.
    pub slow_operation: Option<ProbeOperation>,
    /// Whether the probed storage may be on another node.
    pub is_remote: bool,
    /// Whether the counters of the probed storage show that it is busy and completes requests.
    pub is_storage_busy: bool,
}

/// The wait of the whole node, against the requests that the daemon measures.
#[derive(Clone, Debug, Default)]
pub struct NodeFeatures {
    /// The mean number of tasks that wait for storage.
    pub waiting_tasks: Option<f64>,
    /// The fraction of the time in which a task waited for I/O, according to I/O pressure.
    pub stall_fraction: f64,
    /// The mean number of tasks that wait according to I/O pressure.
    pub pressure_waiting_tasks: f64,
    /// The mean number of tasks that wait for Lustre and NFS.
    pub remote_waiting_tasks: Option<f64>,
    /// The mean number of requests in flight on all measured resources.
    pub measured_concurrency: f64,
    /// The mount point and the type of a file system that the daemon does not measure.
    pub unmeasured_mount: Option<Arc<str>>,
    /// A disk whose in-flight gauge is ignored without proof that it has leaked.
    pub unproven_leak: Option<UnprovenLeak>,
}

/// Requests in flight that do not complete, and for which no task is known to wait. Either the kernel's gauge has
/// leaked, or they are asynchronous requests that hung before the first sample.
#[derive(Clone, Debug)]
pub struct UnprovenLeak {
    /// The name of the block device.
    pub disk_name: Arc<str>,
    /// The value of the in-flight gauge.
    pub request_count: u64,
}

impl NodeFeatures {
    /// Returns whether tasks wait for I/O, and too few measured requests are in flight to be the reason.
    pub fn has_unexplained_wait(&self, thresholds: &Thresholds) -> bool {
        self.stall_fraction >= thresholds.unexplained_stall_fraction
            && self.pressure_waiting_tasks >= thresholds.min_waiting_tasks
            && !is_majority(self.measured_concurrency, self.pressure_waiting_tasks)
    }
}
