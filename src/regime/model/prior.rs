//! The latencies that are assumed for storage, from its class alone. Only these depend on the absolute speed of a
//! device, and a measurement replaces them.

use super::op_class::OpClass;
use crate::regime::thresholds::Thresholds;

/// The class of storage, which selects the priors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorageMedium {
    /// A block device that reports itself as non-rotational.
    Flash,
    /// A block device that reports itself as rotational, or has no readable `rotational` attribute.
    Rotational,
    /// A server that commits a synchronous write to a journal or a log.
    JournalingServer,
    /// A server that may commit a synchronous write with a whole transaction group, as Lustre does on ZFS.
    BatchingServer,
}

/// The requests of one class in one interval.
#[derive(Clone, Copy, Debug)]
pub struct RequestProfile {
    /// The class of the requests.
    pub op_class: OpClass,
    /// The mean request size in bytes.
    pub size_bytes: f64,
    /// The number of requests per second.
    pub ops_per_second: f64,
}

impl StorageMedium {
    /// Returns whether the storage is on a server, which other nodes use too.
    pub fn is_remote(self) -> bool {
        matches!(self, Self::JournalingServer | Self::BatchingServer)
    }

    /// Returns whether a request of `op_class` can wait for a commit on the server. An NFS server commits each change
    /// of metadata before it replies, whereas a Lustre server relies on replay.
    pub fn waits_for_commit(self, op_class: OpClass) -> bool {
        match op_class {
            OpClass::Read | OpClass::Write => false,
            OpClass::Metadata => self == Self::JournalingServer,
            OpClass::SyncWrite | OpClass::Flush => true,
        }
    }

    /// Returns the highest plausible latency in seconds of `requests` without a queue.
    pub fn get_prior_latency(self, requests: RequestProfile, thresholds: &Thresholds) -> f64 {
        let (access_seconds, stream_rate) = if self.is_remote() {
            (thresholds.remote_prior_seconds, thresholds.remote_stream_bytes_per_second)
        } else {
            (thresholds.disk_prior_seconds, thresholds.disk_stream_bytes_per_second)
        };
        let transfer_rate = stream_rate.max(requests.size_bytes * requests.ops_per_second);
        self.get_commit_latency(requests.op_class, thresholds).unwrap_or(access_seconds)
            + requests.size_bytes / transfer_rate
    }

    /// Returns the latency in seconds of `requests` if they miss every cache and do not queue. A baseline that was
    /// learned from cache hits or sequential reads is much lower.
    pub fn get_cache_miss_latency(self, requests: RequestProfile, thresholds: &Thresholds) -> f64 {
        let transfer_seconds = requests.size_bytes / thresholds.disk_stream_bytes_per_second;
        if self.waits_for_commit(requests.op_class)
            && let Some(commit_seconds) = self.get_commit_latency(requests.op_class, thresholds)
        {
            return commit_seconds + transfer_seconds;
        }
        let access_seconds = match self {
            Self::Flash => thresholds.flash_miss_seconds,
            Self::Rotational => thresholds.rotational_miss_seconds,
            Self::JournalingServer | Self::BatchingServer => thresholds.disk_prior_seconds,
        };
        access_seconds + transfer_seconds
    }

    /// Returns the lowest plausible transfer rate of one request, in bytes per second. For a block device the result
    /// of 1 only prevents a division by zero.
    pub fn get_min_transfer_rate(self, thresholds: &Thresholds) -> f64 {
        if self.is_remote() { thresholds.remote_stream_bytes_per_second } else { 1.0 }
    }

    /// Returns the prior of a class whose requests can wait for a lock or a commit.
    fn get_commit_latency(self, op_class: OpClass, thresholds: &Thresholds) -> Option<f64> {
        match op_class {
            OpClass::Read | OpClass::Write => None,
            OpClass::Flush => Some(thresholds.commit_prior_seconds),
            OpClass::SyncWrite if self == Self::BatchingServer => Some(thresholds.commit_prior_seconds),
            OpClass::SyncWrite => Some(thresholds.commit_latency_ratio * thresholds.metadata_prior_seconds),
            OpClass::Metadata => Some(thresholds.metadata_prior_seconds),
        }
    }
}
