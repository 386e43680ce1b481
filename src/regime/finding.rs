//! The result of a rule: a regime, its cause, and the values that `explain` converts to text.

use std::sync::Arc;

use strum::{IntoStaticStr, VariantArray};

use super::features::{CgroupUsage, Maintenance, NfsSlotWait, PeerLoad};
use super::verdict::{Cause, Confidence, Regime};
use crate::source::lustre::{RecoveryClients, RpcLimitTunable};

/// Identifies a function in `rules`. Traces show the names in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Rule {
    /// Requests are outstanding and none completes.
    NoCompletions,
    /// A Lustre target is in recovery.
    Recovery,
    /// A ZFS pool is suspended.
    PoolSuspended,
    /// An md operation or a ZFS scan slows the disks.
    Maintenance,
    /// A disk is far slower than its peers.
    SlowDevice,
    /// A flush of many written bytes takes far longer than a commit.
    SlowFlush,
    /// Shared storage is slower than this node's queue explains.
    ExternalLoad,
    /// This node's requests wait for each other.
    OwnQueue,
    /// The rate has reached `iops` or `bandwidth` in the `[limits]` table.
    ConfiguredLimit,
    /// The rate has reached a capacity that the resource has shown.
    ObservedCapacity,
    /// Locks are revoked as fast as they are granted.
    LockContention,
    /// A cgroup has reached its I/O limit.
    CgroupLimit,
    /// All RPC slots are in use.
    RpcSlots,
    /// NFS calls spend most of their time waiting to be sent.
    NfsSlots,
    /// The client has no grant for cached writes.
    Grant,
    /// The client's write cache is full.
    DirtyLimit,
    /// Jobs block on one request after another.
    SynchronousIo,
    /// Requests wait in the queue of a server's thread pool.
    ServiceQueue,
    /// Calls arrive while no `nfsd` thread is idle.
    NfsdThreads,
    /// Storage traffic fills a link.
    LinkFull,
    /// Traffic that no storage counter accounts for fills an Ethernet link.
    UnattributedLink,
    /// A canary probe has exceeded its timeout.
    ProbeTimeout,
    /// Consecutive canary probes are slow.
    SlowProbe,
    /// Tasks wait, no measured resource explains the wait, and an unmeasured file system is mounted.
    UnmeasuredFilesystem,
}

/// The conclusion of one rule about one resource.
#[derive(Clone, Debug)]
pub struct Finding {
    /// The rule that matched.
    pub rule: Rule,
    /// The regime of the resource.
    pub regime: Regime,
    /// The reason for `regime`.
    pub cause: Cause,
    /// Whether measured values prove `regime`.
    pub confidence: Confidence,
    /// The values behind the finding.
    pub evidence: Evidence,
}

/// The values that the evidence and advice texts need in addition to `Resource::load`.
#[derive(Clone, Debug)]
pub enum Evidence {
    /// The latency exceeds the baseline.
    HighLatency {
        /// False if the baseline latency is a prior.
        is_baseline_measured: bool,
    },
    /// The rate equals a configured or observed capacity.
    CapacityReached,
    /// An md operation or a ZFS scan runs on the disk.
    Maintenance(Maintenance),
    /// The peers of the disk are faster under no less load.
    SlowDevice(PeerLoad),
    /// A flush waits for written data to reach stable storage.
    SlowFlush {
        /// The duration of the flush so far, in seconds.
        seconds: f64,
        /// The bytes written before the flush.
        byte_count: f64,
        /// Whether the flush is still outstanding.
        is_pending: bool,
    },
    /// Jobs issue synchronous requests sequentially, and block on each request.
    SynchronousWait {
        /// The number of resources over which the jobs distribute their requests.
        target_count: usize,
        /// Whether most of the time goes to flushes.
        is_flush_bound: bool,
    },
    /// Locks are requested and revoked repeatedly.
    LockContention {
        /// The lock requests to the target per second.
        requests_per_second: f64,
        /// The revocations per second.
        revocations_per_second: f64,
        /// The mean number of tasks that wait in reads and writes, if it is measured.
        waiting_tasks: Option<f64>,
    },
    /// A cgroup uses all that its limit allows.
    CgroupLimit(CgroupUsage),
    /// All RPC slots of a Lustre client are in use, and more requests wait for a slot.
    RpcLimitReached(RpcLimitTunable),
    /// The calls of an NFS mount wait on this node to be sent.
    NfsSlotsFull(NfsSlotWait),
    /// Writers wait for grant.
    GrantExhausted {
        /// The lowest recent value of `cur_grant_bytes`.
        grant_bytes: f64,
        /// The mean number of tasks that wait in writes, if it is measured.
        waiting_tasks: Option<f64>,
    },
    /// Writers wait for space in the write cache.
    DirtyLimitReached {
        /// The highest recent value of `cur_dirty_bytes`.
        dirty_bytes: f64,
        /// The value of `max_dirty_mb` in bytes, if `dirty_bytes` has reached it.
        reached_limit_bytes: Option<f64>,
        /// The mean number of tasks that wait in writes, if it is measured.
        waiting_tasks: Option<f64>,
    },
    /// Requests are outstanding and none completes.
    NoCompletions {
        /// The time in seconds without a completion.
        seconds: f64,
        /// The state of the Lustre import, if the import has lost its connection.
        lost_import_state: Option<&'static str>,
    },
    /// Requests wait for a thread of a Lustre service.
    ServiceQueue {
        /// The name of the service, `ost_io` or `mdt`.
        service_name: &'static str,
        /// The most frequent operation on the busiest target.
        operation: Arc<str>,
        /// The mean number of busy threads.
        busy_thread_count: f64,
        /// The value of the service's `threads_max` parameter.
        threads_max: Option<u64>,
    },
    /// All threads of an NFS server are busy.
    NfsdThreadsBusy {
        /// The number of threads.
        thread_count: u64,
        /// The fraction of the calls that arrived while no thread was idle.
        starved_fraction: f64,
    },
    /// A target of this server is in recovery.
    TargetRecovery {
        /// The `status` field of `recovery_status`.
        status: &'static str,
        /// The maximum time in seconds until the recovery ends.
        remaining_seconds: Option<u64>,
        /// The connected and total client counts.
        clients: Option<RecoveryClients>,
        /// The MDTs without which the recovery cannot start.
        awaited_targets: Vec<Arc<str>>,
    },
    /// The state of a ZFS pool is `SUSPENDED`.
    PoolSuspended,
    /// A link is full in one direction.
    LinkFull {
        /// Whether the link receives more than it sends.
        is_receiving: bool,
        /// The configured or reported link speed.
        speed_bytes_per_second: f64,
        /// The throughput that the storage counters account for.
        storage_bytes_per_second: f64,
    },
    /// A canary probe has exceeded its timeout.
    ProbeTimeout {
        /// The time in seconds for which the probe has been blocked.
        seconds: f64,
    },
    /// Consecutive canary probes exceeded their baseline latency.
    SlowProbe {
        /// The name of the probed operation.
        operation: &'static str,
    },
    /// Tasks wait for something that no counter shows.
    UnexplainedWait {
        /// The fraction of the time in which a task waited for I/O.
        stall_fraction: f64,
        /// The mount point and the type of an unmeasured file system.
        mount: Arc<str>,
    },
}
