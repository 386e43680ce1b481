//! Reads the counters of a Lustre service and its targets, and yields the requests and bytes between two samples.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::regime::model::flow::{OpCounters, RequestFlow};
use crate::regime::model::op_class::{OpClass, PerOpClass};
use crate::source::lustre::{LustreServer, RpcService, TargetKind};

/// The operations that clients and other servers send without a job.
const HOUSEKEEPING_OPERATIONS: [&str; 8] =
    ["statfs", "ping", "connect", "reconnect", "disconnect", "get_info", "set_info", "set_info_async"];

/// One type of operation on one target.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetOperation {
    /// The name of the OST or MDT, such as `fs-OST0000`.
    pub target_name: Arc<str>,
    /// The counter name from `iter_operation_counts`, such as `open`.
    pub operation: String,
}

/// The cumulative counters of a service and of the targets that the service serves.
#[derive(Debug)]
pub struct ServiceSample {
    /// The time of the sample, in seconds on the monotonic clock.
    pub read_time: f64,
    /// The sum, over all requests, of the busy threads in the request's CPU partition when the request was dequeued
    /// (`req_active`).
    pub busy_thread_sum: f64,
    /// The total service time of the requests that Lustre times.
    pub service_seconds: f64,
    /// The number of completed requests that Lustre times.
    pub completion_count: u64,
    /// The class under which `queue_waits` holds all requests: `Metadata` for `mdt`, and `Read` for `ost_io`.
    op_class: OpClass,
    /// The requests that service threads have dequeued. `latency_sum` is their time in the queue.
    queue_waits: PerOpClass<OpCounters>,
    bytes_by_target: BTreeMap<Arc<str>, f64>,
    operation_counts: BTreeMap<TargetOperation, u64>,
}

impl ServiceSample {
    /// Copies the counters of `service` and of its targets on `server`.
    pub fn new(read_time: f64, service: &RpcService, server: &LustreServer) -> Self {
        let mut bytes_by_target = BTreeMap::new();
        let mut operation_counts = BTreeMap::new();
        for (name, target) in server.targets.iter().filter(|(_, target)| Some(target.kind) == service.target_kind) {
            bytes_by_target
                .insert(name.clone(), target.get_data_bytes().map(|bytes| bytes.get_sum_or_zero() as f64).get_total());
            for (operation, count) in target.iter_operation_counts() {
                if !HOUSEKEEPING_OPERATIONS.contains(&operation) {
                    operation_counts
                        .insert(TargetOperation { target_name: name.clone(), operation: operation.to_owned() }, count);
                }
            }
        }
        let op_class = if service.target_kind == Some(TargetKind::Mdt) { OpClass::Metadata } else { OpClass::Read };
        let waits = service.get_request_wait_totals();
        let mut queue_waits = PerOpClass::default();
        queue_waits[op_class] = OpCounters {
            op_count: waits.count as f64,
            byte_count: 0.0,
            latency_sum: waits.to_seconds().unwrap_or(0.0),
        };
        Self {
            read_time,
            busy_thread_sum: service.get_busy_thread_totals().get_sum_or_zero() as f64,
            service_seconds: service.iter_timed_requests().filter_map(|(_, times)| times.to_seconds()).sum(),
            completion_count: service.iter_timed_requests().map(|(_, times)| times.count).fold(0, u64::saturating_add),
            op_class,
            queue_waits,
            bytes_by_target,
            operation_counts,
        }
    }

    /// Returns the requests since `previous`. The latency of the result is the time in the queue.
    pub fn compute_flow_since(&self, previous: &Self) -> RequestFlow {
        let mut flow =
            RequestFlow::from_counters(&previous.queue_waits, &self.queue_waits, self.read_time - previous.read_time);
        // The counters of a new target are cumulative since the target started, so a target that is absent from
        // `previous` is skipped.
        let byte_increases = self.bytes_by_target.iter().filter_map(|(name, byte_count)| {
            let previous_count = previous.bytes_by_target.get(name)?;
            Some((byte_count - previous_count).max(0.0))
        });
        flow.counters[self.op_class].byte_count = byte_increases.sum();
        flow
    }

    /// Returns the most frequent operation of the target with the most requests since `previous`.
    pub fn find_busiest_operation_since(&self, previous: &Self) -> Option<TargetOperation> {
        let increases: Vec<(&TargetOperation, u64)> = self
            .operation_counts
            .iter()
            .filter(|(key, _)| previous.bytes_by_target.contains_key(&key.target_name))
            .map(|(key, count)| (key, count.saturating_sub(previous.operation_counts.get(key).copied().unwrap_or(0))))
            .filter(|&(_, increase)| increase > 0)
            .collect();
        let busiest_target_increases = increases
            .chunk_by(|(left, _), (right, _)| left.target_name == right.target_name)
            .max_by_key(|chunk| chunk.iter().map(|&(_, increase)| increase).fold(0, u64::saturating_add))?;
        let &(busiest_operation, _) = busiest_target_increases.iter().max_by_key(|&&(_, increase)| increase)?;
        Some(busiest_operation.clone())
    }
}
