//! Reads the `stats` and thread counts of a server's RPC services, each of which is a request queue with a thread pool.

use crate::source::lustre::names::TargetKind;
use crate::source::lustre::paths::PathResolver;
use crate::source::lustre::stats::{CountAndSum, StatsDeltaTracker, StatsTable};
use crate::source::{ReadContext, SourceError};

/// The name, parameter directory and target type of an RPC service.
pub(super) struct ServiceDefinition {
    /// The value of the `queue` label.
    pub name: &'static str,
    /// The directory relative to a search root.
    pub directory: &'static str,
    /// The target type whose I/O this service processes, or `None` if the classifier ignores the service.
    pub target_kind: Option<TargetKind>,
}

pub(super) const SERVICE_DEFINITIONS: [ServiceDefinition; 7] = [
    ServiceDefinition { name: "ost_io", directory: "ost/OSS/ost_io/", target_kind: Some(TargetKind::Ost) },
    ServiceDefinition { name: "ost", directory: "ost/OSS/ost/", target_kind: None },
    ServiceDefinition { name: "ost_create", directory: "ost/OSS/ost_create/", target_kind: None },
    ServiceDefinition { name: "mdt", directory: "mds/MDS/mdt/", target_kind: Some(TargetKind::Mdt) },
    ServiceDefinition { name: "mdt_readpage", directory: "mds/MDS/mdt_readpage/", target_kind: None },
    ServiceDefinition { name: "mdt_io", directory: "mds/MDS/mdt_io/", target_kind: None },
    ServiceDefinition { name: "mgs", directory: "mgs/MGS/mgs/", target_kind: None },
];

/// The accumulated `stats` and the thread counts of one RPC service.
#[derive(Clone, Debug, Default)]
pub struct RpcService {
    /// The type of target whose I/O is delayed by a queue in this service. Set only for `ost_io` and `mdt`.
    pub target_kind: Option<TargetKind>,
    /// The monotonic totals of the service's `stats` file.
    pub stats: StatsTable,
    /// The number of busy and idle service threads, from `threads_started`.
    pub threads_started: Option<u64>,
    /// The maximum number of service threads, from `threads_max`.
    pub threads_max: Option<u64>,
    /// Whether the last read of `stats` succeeded.
    pub(super) is_readable: bool,
    stats_tracker: StatsDeltaTracker,
}

impl RpcService {
    pub(super) fn new(target_kind: Option<TargetKind>) -> Self {
        Self { target_kind, ..Self::default() }
    }

    /// Returns the number of dequeued requests and their total queue wait time in microseconds (`req_waittime`).
    pub fn get_request_wait_totals(&self) -> CountAndSum {
        self.stats.get("req_waittime")
    }

    /// Returns the number of dequeued requests, and the sum of the busy thread counts of the CPU partition at each
    /// dequeue (`req_active`).
    pub fn get_busy_thread_totals(&self) -> CountAndSum {
        self.stats.get("req_active")
    }

    /// Iterates over the latency lines of `stats`, and yields each operation name with its request count and total
    /// duration in microseconds.
    pub fn iter_timed_requests(&self) -> impl Iterator<Item = (&str, CountAndSum)> {
        self.stats.iter_timed_rpcs()
    }

    /// Reads `stats`, and also the thread counts if `is_low_priority_due` or if they are unknown.
    pub(super) fn read_files(
        &mut self,
        context: &mut ReadContext,
        resolver: &mut PathResolver,
        directory: &str,
        is_low_priority_due: bool,
    ) -> Result<(), SourceError> {
        self.is_readable = false;
        let file = resolver.read_file(context, directory, "stats")?;
        self.stats_tracker.accumulate_file(context, &file, &mut self.stats)?;
        self.is_readable = true;
        if is_low_priority_due || self.threads_max.is_none() {
            self.threads_started = resolver.read_value(context, directory, "threads_started");
            self.threads_max = resolver.read_value(context, directory, "threads_max");
        }
        Ok(())
    }
}
