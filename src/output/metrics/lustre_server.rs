//! Exports the targets, backend file systems and services of a Lustre server, for at most `max_devices` targets.

use std::sync::Arc;

use super::cap::CandidateDevice;
use super::family::metrics;
use crate::config::OutputSettings;
use crate::monitor::Snapshot;
use crate::regime::ResourceKind;
use crate::source::Counter;
use crate::source::lustre::{
    CountAndSum, IO_SIZE_BOUNDS, LustreServer, RpcService, ServedTarget, TargetBackend, split_target_name,
};

metrics! {
    BYTES: COUNTER "lustre_server_bytes_total" [fs, target, op] "Bytes that clients read from or wrote to the served Lustre target (obdfilter stats, mdt md_stats).";
    OPERATIONS: COUNTER "lustre_server_operations_total" [fs, target, op] "Requests that the served Lustre target has handled.";
    OPERATION_SECONDS: COUNTER "lustre_server_operation_seconds_total" [fs, target, op] "Total duration in seconds of the requests to the served Lustre target. The duration of a write excludes the disk I/O. Available from Lustre 2.14.";
    RECOVERY_STATUS: GAUGE "lustre_server_recovery_status" [fs, target, status] "Always 1. The label status gives the recovery state of the served Lustre target. COMPLETE and INACTIVE are normal.";
    RECOVERY_REMAINING_SECONDS: GAUGE "lustre_server_recovery_remaining_seconds" [fs, target] "Maximum seconds until the recovery of the served Lustre target ends. Present only during a recovery.";
    RECOVERY_MISSING_CLIENTS: GAUGE "lustre_server_recovery_missing_clients" [fs, target] "Number of clients that have not yet reconnected to the recovering Lustre target.";
    EVICTIONS: COUNTER "lustre_server_evictions_total" [fs, target] "Clients that the served Lustre target has evicted (eviction_count). Available from Lustre 2.16.";
    CONTENTION_EVENTS: COUNTER "lustre_server_lock_contention_events_total" [fs, target] "Lock requests to the served Lustre OST that conflicted on a contended object (contention_events). Available from Lustre 2.18.";
    TARGET_INFO: GAUGE "lustre_server_target_info" [fs, target, backend, device] "Always 1. The labels give the backend file system type and the device of the served Lustre target. The management target has the label target=MGS.";
    SIZE_BYTES: GAUGE "lustre_server_size_bytes" [fs, target] "Capacity of the served Lustre target in bytes.";
    AVAILABLE_BYTES: GAUGE "lustre_server_available_bytes" [fs, target] "Bytes of the served Lustre target that are available to unprivileged users.";
    INODES: GAUGE "lustre_server_inodes" [fs, target] "Total number of inodes of the served Lustre target.";
    FREE_INODES: GAUGE "lustre_server_free_inodes" [fs, target] "Number of free inodes of the served Lustre target.";
    DISK_IOS: COUNTER "lustre_server_disk_ios_total" [fs, target, op, max_bytes] "Disk I/Os of the served Lustre target by size (brw_stats). Not cumulative: a series counts the sizes above the next smaller max_bytes and up to its own.";
    DISK_TAIL_LATENCY: GAUGE "lustre_server_disk_tail_latency_seconds" [fs, target, op] "99th percentile of the disk I/O latency of the served Lustre target over 30 seconds, rounded up by at most a factor of 2 (io_latency_stats). Available on ldiskfs from Lustre 2.18.";
    SERVICE_REQUESTS: COUNTER "lustre_service_requests_total" [queue] "Requests that the Lustre service has dequeued. The label queue is ost_io, ost, ost_create, mdt, mdt_readpage, mdt_io or mgs.";
    SERVICE_WAIT_SECONDS: COUNTER "lustre_service_wait_seconds_total" [queue] "Total seconds that requests waited for a thread of the Lustre service (req_waittime). The rate is the mean queue length.";
    SERVICE_BUSY_THREADS: COUNTER "lustre_service_busy_threads_seen_total" [queue] "Sum, over the requests of the Lustre service, of the busy threads in the request's CPU partition when the request was dequeued (req_active).";
    SERVICE_OPERATIONS: COUNTER "lustre_service_operations_total" [queue, op] "Completed requests of the Lustre service, for the operations whose duration Lustre measures.";
    SERVICE_OPERATION_SECONDS: COUNTER "lustre_service_operation_seconds_total" [queue, op] "Total seconds that threads of the Lustre service spent handling requests, including disk I/O and network transfer.";
    SERVICE_THREADS: GAUGE "lustre_service_threads" [queue] "Number of started threads of the Lustre service, whether busy or idle (threads_started).";
    SERVICE_MAX_THREADS: GAUGE "lustre_service_max_threads" [queue] "Maximum number of threads of the Lustre service (threads_max).";
}

/// Adds the series of the sources `lustre_server` and `lustre_backends`.
pub fn collect_series(collector: &mut SeriesCollector, snapshot: &Snapshot, settings: &OutputSettings) {
    let server = snapshot.sample.lustre_server.get();
    if let Some(server) = server {
        let candidates = server.targets.iter().map(|(name, target)| build_candidate(name, target, Some(server)));
        collector.add_capped_series(
            "served targets",
            ResourceKind::Service,
            snapshot,
            settings,
            candidates,
            add_target_series,
        );
        for (name, service) in server.iter_readable_services() {
            add_service_series(collector, name, service);
        }
    }
    if let Some(backends) = snapshot.sample.lustre_backends.get() {
        let candidates = backends.by_target.iter().map(|(name, backend)| build_candidate(name, backend, server));
        collector.add_capped_series(
            "backends",
            ResourceKind::Service,
            snapshot,
            settings,
            candidates,
            add_backend_series,
        );
    }
}

/// Builds a candidate for `device`, which is the target `name` or its backend. Both are ranked by the target's load.
fn build_candidate<'a, T>(name: &'a Arc<str>, device: &'a T, server: Option<&LustreServer>) -> CandidateDevice<'a, T> {
    let Some((_, target)) = server.and_then(|server| server.targets.get(name)) else {
        return CandidateDevice { name, device, byte_count: 0, request_count: 0 };
    };
    let bytes = target.get_data_bytes().map(CountAndSum::get_sum_or_zero);
    CandidateDevice {
        name,
        device,
        byte_count: bytes.read.saturating_add(bytes.write),
        request_count: target.iter_operation_counts().map(|(_, count)| count).fold(0, u64::saturating_add),
    }
}

fn add_target_series(collector: &mut SeriesCollector, target_name: &str, target: &ServedTarget) {
    let (fs_name, label) = split_target_name(target_name);
    if let Some(recovery) = &target.recovery {
        collector.add_series(RECOVERY_STATUS, [fs_name, label, recovery.status], true);
        collector.add_series(RECOVERY_REMAINING_SECONDS, [fs_name, label], recovery.remaining_seconds);
        collector.add_series(RECOVERY_MISSING_CLIENTS, [fs_name, label], recovery.count_missing_clients());
    }
    collector.add_series(EVICTIONS, [fs_name, label], target.evictions.map(Counter::total));
    collector.add_series(CONTENTION_EVENTS, [fs_name, label], target.contention_events.map(Counter::total));
    if !target.is_readable {
        return;
    }
    for (operation, bytes) in target.get_data_bytes().into_labelled() {
        collector.add_series(BYTES, [fs_name, label, operation], bytes.sum);
        // The `OPERATIONS` series is initialized to 0, so that `rate()` includes the first requests.
        if target.iter_operation_counts().all(|(counted_operation, _)| counted_operation != operation) {
            collector.add_series(OPERATIONS, [fs_name, label, operation], 0.0);
        }
    }
    for (operation, count) in target.iter_operation_counts() {
        collector.add_series(OPERATIONS, [fs_name, label, operation], count);
        collector.add_series(
            OPERATION_SECONDS,
            [fs_name, label, operation],
            target.find_operation_duration_seconds(operation),
        );
    }
}

fn add_service_series(collector: &mut SeriesCollector, name: &str, service: &RpcService) {
    let request_waits = service.get_request_wait_totals();
    collector.add_series(SERVICE_REQUESTS, [name], request_waits.count);
    collector.add_series(SERVICE_WAIT_SECONDS, [name], request_waits.to_seconds());
    collector.add_series(SERVICE_BUSY_THREADS, [name], service.get_busy_thread_totals().sum);
    collector.add_series(SERVICE_THREADS, [name], service.threads_started);
    collector.add_series(SERVICE_MAX_THREADS, [name], service.threads_max);
    for (operation, requests) in service.iter_timed_requests() {
        collector.add_series(SERVICE_OPERATIONS, [name, operation], requests.count);
        collector.add_series(SERVICE_OPERATION_SECONDS, [name, operation], requests.to_seconds());
    }
}

fn add_backend_series(collector: &mut SeriesCollector, target_name: &str, backend: &TargetBackend) {
    let (fs_name, label) = split_target_name(target_name);
    let device = backend.device.as_deref().unwrap_or_default();
    collector.add_series(TARGET_INFO, [fs_name, label, backend.fs_type, device], true);
    collector.add_series(SIZE_BYTES, [fs_name, label], backend.total_bytes);
    collector.add_series(AVAILABLE_BYTES, [fs_name, label], backend.available_bytes);
    collector.add_series(INODES, [fs_name, label], backend.total_inodes);
    collector.add_series(FREE_INODES, [fs_name, label], backend.free_inodes);
    for (operation, seconds) in backend.latency.tail_seconds.into_labelled() {
        collector.add_series(DISK_TAIL_LATENCY, [fs_name, label, operation], seconds);
    }
    let Some(buckets) = backend.get_io_size_buckets() else { return };
    let bound_labels = IO_SIZE_BOUNDS.iter().map(u64::to_string).chain(["+Inf".into()]);
    for (max_bytes, bucket) in bound_labels.zip(buckets) {
        for (operation, counter) in bucket.into_labelled() {
            collector.add_series(DISK_IOS, [fs_name, label, operation, &max_bytes], counter.total());
        }
    }
}
