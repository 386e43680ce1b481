//! Exports the RPC counters of each NFS mount as `nfs_*` series, for at most `max_devices` mounts, and
//! those of this node's NFS server as `nfsd_*` series.

use super::cap::CandidateDevice;
use super::family::metrics;
use crate::config::OutputSettings;
use crate::monitor::Snapshot;
use crate::regime::ResourceKind;
use crate::source::nfs::NfsMount;
use crate::source::nfs_server::NfsServerSource;

metrics! {
    MOUNTS: GAUGE "nfs_mounts" [] "Number of NFS mounts with separate statistics. All are classified, including those beyond max_devices.";
    MOUNT_INFO: GAUGE "nfs_mount_info" [mountpoint, server, export] "Always 1. The labels give the server and the export of the NFS mount.";
    RPCS: COUNTER "nfs_rpcs_total" [mountpoint, op] "Completed RPCs of the NFS mount. op is read, write, commit, metadata or upkeep (housekeeping, such as lease renewal and statfs).";
    BYTES: COUNTER "nfs_bytes_total" [mountpoint, op] "Bytes that the NFS mount read from or wrote to its server.";
    RPC_SECONDS: COUNTER "nfs_rpc_seconds_total" [mountpoint, op] "Total duration in seconds of the completed RPCs of the NFS mount, including the wait for an RPC slot.";
    RPC_QUEUE_SECONDS: COUNTER "nfs_rpc_queue_seconds_total" [mountpoint, op] "The part of nfs_rpc_seconds_total that the RPCs spent on this node before their last transmission, waiting for a slot, the socket or a connection.";
    RETRANSMISSIONS: COUNTER "nfs_retransmissions_total" [mountpoint] "RPC retransmissions of the NFS mount.";
    SERVER_THREADS: GAUGE "nfsd_threads" [] "Number of threads of this node's NFS server.";
    SERVER_OPERATIONS: COUNTER "nfsd_operations_total" [op] "NFSv3 and NFSv4 operations of this node's NFS server. op is read, write, commit or metadata. Lease renewals are excluded.";
    SERVER_BYTES: COUNTER "nfsd_bytes_total" [op] "Bytes that clients read from or wrote to this node's NFS server.";
    SERVER_ENQUEUED_SOCKETS: COUNTER "nfsd_enqueued_sockets_total" [] "Times that a connection was queued for an nfsd thread. While all threads are busy, this increases and nfsd_woken_threads_total does not.";
    SERVER_WOKEN_THREADS: COUNTER "nfsd_woken_threads_total" [] "Times that an idle nfsd thread was woken.";
}

/// Adds the server's series, `MOUNTS` and the per-mount series of at most `settings.max_devices` NFS mounts to `collector`.
pub fn collect_series(collector: &mut SeriesCollector, snapshot: &Snapshot, settings: &OutputSettings) {
    if let Some(server) = snapshot.sample.nfs_server.get() {
        add_server_series(collector, server);
    }
    let Some(nfs) = snapshot.sample.nfs.get() else { return };
    collector.add_series(MOUNTS, [], nfs.iter().count());
    let candidates = nfs.iter().map(|(name, device)| CandidateDevice {
        name,
        device,
        byte_count: device.read.bytes.total().saturating_add(device.write.bytes.total()),
        request_count: device.count_job_requests(),
    });
    collector.add_capped_series("nfs", ResourceKind::Nfs, snapshot, settings, candidates, add_mount_series);
}

fn add_server_series(collector: &mut SeriesCollector, server: &NfsServerSource) {
    let counters = &server.counters;
    collector.add_series(SERVER_THREADS, [], server.thread_count);
    collector.add_series(SERVER_OPERATIONS, ["read"], counters.read_count);
    collector.add_series(SERVER_OPERATIONS, ["write"], counters.write_count);
    collector.add_series(SERVER_OPERATIONS, ["commit"], counters.commit_count);
    collector.add_series(SERVER_OPERATIONS, ["metadata"], counters.metadata_count);
    for (op, bytes) in counters.bytes.into_iter().flat_map(|bytes| bytes.into_labelled()) {
        collector.add_series(SERVER_BYTES, [op], bytes.total());
    }
    collector.add_series(SERVER_ENQUEUED_SOCKETS, [], server.pools.map(|pools| pools.enqueued_sockets.total()));
    collector.add_series(SERVER_WOKEN_THREADS, [], server.pools.map(|pools| pools.woken_threads.total()));
}

fn add_mount_series(collector: &mut SeriesCollector, mount_point: &str, mount: &NfsMount) {
    collector.add_series(MOUNT_INFO, [mount_point, mount.get_server(), &mount.export], true);
    collector.add_series(RETRANSMISSIONS, [mount_point], mount.retransmissions.total());
    for (op, calls) in mount.iter_calls() {
        collector.add_series(RPCS, [mount_point, op], calls.count.total());
        collector.add_series(RPC_SECONDS, [mount_point, op], calls.duration_ms.total() as f64 / 1e3);
        collector.add_series(RPC_QUEUE_SECONDS, [mount_point, op], calls.queue_ms.total() as f64 / 1e3);
        if matches!(op, "read" | "write") {
            collector.add_series(BYTES, [mount_point, op], calls.bytes.total());
        }
    }
}
