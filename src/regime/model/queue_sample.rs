//! The source-independent representation of one sample of a queue, which the adapters yield.

use super::flow::OpCounters;
use super::op_class::PerOpClass;
use super::prior::StorageMedium;

/// The counters and gauges of one queue at one time.
#[derive(Clone, Copy, Debug)]
pub struct QueueSample {
    /// The properties of the queue.
    pub traits: QueueTraits,
    /// The time of the sample, in seconds on the monotonic clock.
    pub read_time: f64,
    /// The cumulative counters of the completed requests of each class.
    pub requests: PerOpClass<OpCounters>,
    /// The cumulative counter from which the queue depth is derived.
    pub depth: QueueDepthCounter,
    /// The number of requests in flight.
    pub in_flight: u64,
    /// The number of requests in flight whose progress `completion_count` shows.
    pub outstanding_count: u64,
    /// A counter that changes when one of the outstanding requests completes.
    pub completion_count: u64,
    /// Whether the outstanding requests can be a flush and the requests that wait for it.
    pub may_be_flushing: bool,
    /// The time in seconds that a full link needs for the outstanding requests of all remote queues.
    pub link_backlog_seconds: f64,
    /// Whether one request is outstanding and no task waits for I/O.
    pub is_background_request: bool,
    /// The state of the connection to the server, if the connection is lost.
    pub lost_connection_state: Option<&'static str>,
}

/// The properties of a queue that the model needs, in place of the kind of its resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueTraits {
    /// The class of storage, which selects the priors.
    pub medium: StorageMedium,
    /// The method by which the latency is measured.
    pub latency_timing: LatencyMeasurementMethod,
    /// Whether `QueueSample::in_flight` is a gauge instead of an estimate.
    pub has_in_flight_gauge: bool,
    /// Whether the kernel writes to the queue without a job, as a journal does.
    pub has_housekeeping: bool,
    /// Whether the queue serves only metadata, so that its flushes are metadata requests too.
    pub serves_metadata: bool,
}

/// A cumulative counter from which the number of concurrent requests is derived.
#[derive(Clone, Copy, Debug)]
pub enum QueueDepthCounter {
    /// The busy time of a block device, from `/proc/diskstats`.
    BusyTime {
        /// The total time with at least one request in flight.
        seconds: f64,
    },
    /// The queue depth counters of a Lustre or NFS client, which are updated when an RPC is sent.
    DepthAtSend {
        /// The sum, over all sends, of the requests in flight at the send.
        depth_sum: f64,
        /// The cumulative number of RPCs sent.
        send_count: f64,
    },
}

/// How a queue measures the latency of its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LatencyMeasurementMethod {
    /// The latency sum is counted in microseconds.
    Microseconds,
    /// The latency sum is counted in milliseconds.
    Milliseconds,
    /// No latency sum is readable, so latency is estimated from the in-flight gauge of each sample.
    Sampled,
}

impl LatencyMeasurementMethod {
    /// Returns the maximum error of a latency sum, in seconds.
    pub const fn get_resolution_seconds(self) -> f64 {
        match self {
            Self::Microseconds => 1e-6,
            Self::Milliseconds => 1e-3,
            Self::Sampled => 1.0,
        }
    }

    /// Returns whether the latency comes from a counter instead of an estimate.
    pub fn is_measured(self) -> bool {
        self != Self::Sampled
    }
}
