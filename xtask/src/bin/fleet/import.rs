//! Simulates a client's connection to one target, and writes the files of the `osc` or `mdc` device.

use crate::host::{LUSTRE_DIRECTORY, SimulatedHost, format_latency_line, format_stats_line};
use crate::storage::{RPC_BYTES, RequestTotals, SimulatedTarget};

/// The interval in seconds at which a client alternates between an offline server and its failover partner.
const RECONNECT_SECONDS: f64 = 25.0;
/// The OST operations that have a constant count of 1 in the `osc` `stats` file. They reproduce the series count
/// of a real client after one day of uptime.
const RARE_OST_OPERATIONS: &str = "ost_setattr ost_connect ost_punch ost_statfs ost_sync ldlm_cancel";
/// The equivalent of `RARE_OST_OPERATIONS` for an MDT.
const RARE_MDT_OPERATIONS: &str = "mds_readpage mds_statfs mds_sync ldlm_cancel";

/// A client's connection to one target, which Lustre calls an import.
#[derive(Default)]
pub struct SimulatedImport {
    /// The index into `SimulatedStorage::targets`.
    pub target_index: usize,
    /// The completed requests of `ost_read` and `ost_write`, or of `mds_getattr` and `mds_close`.
    pub completed: [RequestTotals; 2],
    /// The number of requests of each operation, including the fraction that is in progress.
    request_count: f64,
    /// The seconds since the target became offline, or 0 if the target is online.
    pub offline_seconds: f64,
}

/// Formats a `stats` line with a count of 1 for each of the space-separated `operations`.
pub fn format_rare_operations(operations: &str) -> String {
    operations.split(' ').map(|name| format_stats_line(name, 1.0, "usecs", 0.0)).collect()
}

impl SimulatedImport {
    /// Creates the connection to the target `target_index`.
    pub fn new(target_index: usize) -> Self {
        Self { target_index, ..Self::default() }
    }

    /// Adds `count` requests of each operation. The two operations complete alternately, so that a slow target still
    /// completes a request in each second.
    pub fn add_requests(&mut self, count: f64, latency_seconds: f64) {
        self.request_count += count;
        for (totals, phase) in self.completed.iter_mut().zip([0.0, 0.5]) {
            totals.add_requests((self.request_count + phase).floor() - totals.count, latency_seconds);
        }
    }

    /// Writes the device's files into `host`. `pending_count` is the number of outstanding requests to `target`.
    pub fn write_files(&self, host: &mut SimulatedHost, target: &SimulatedTarget, pending_count: u64) {
        let reconnect_count = (self.offline_seconds / RECONNECT_SECONDS) as usize;
        let is_connecting = reconnect_count > 0;
        let state = if is_connecting { "CONNECTING" } else { "FULL" };
        let in_flight = pending_count + u64::from(is_connecting);
        let nid = if reconnect_count.is_multiple_of(2) { &target.primary_nid } else { &target.failover_nid };
        let reads_in_flight = if target.is_ost { pending_count } else { 0 };
        let empty_queues = "write RPCs in flight: 0\npending write pages: 0\npending read pages: 0";
        let device_type = if target.is_ost { "osc" } else { "mdc" };
        for (name, text) in [
            ("stats", self.format_stats(target)),
            ("import", format!("state: {state}\ncurrent_connection: {nid}\ninflight: {in_flight}\ntimeouts: 0\n")),
            ("rpc_stats", format!("read RPCs in flight: {reads_in_flight}\n{empty_queues}\n")),
            ("max_rpcs_in_flight", "8".into()),
            ("max_pages_per_rpc", "1024".into()),
            ("max_dirty_mb", "2000".into()),
            ("cur_dirty_bytes", "0".into()),
        ] {
            let path = format!("{LUSTRE_DIRECTORY}/{device_type}/{}-{device_type}-ffff/{name}", target.name);
            host.files.set_file(path, text);
        }
    }

    fn format_stats(&self, target: &SimulatedTarget) -> String {
        let [first, second] = self.completed;
        let combined = RequestTotals {
            count: first.count + second.count,
            latency_seconds: first.latency_seconds + second.latency_seconds,
        };
        let mut text = String::from("snapshot_time 1.0\n");
        text += &format_latency_line("req_waittime", combined);
        text += &format_stats_line("req_active", combined.count, "reqs", combined.count);
        if target.is_ost {
            text += &format_stats_line("read_bytes", first.count, "bytes", first.count * RPC_BYTES);
            text += &format_stats_line("write_bytes", second.count, "bytes", second.count * RPC_BYTES);
            text += &format_latency_line("ost_read", first);
            text += &format_latency_line("ost_write", second);
            text += &format_rare_operations(RARE_OST_OPERATIONS);
        } else {
            text += &format_latency_line("mds_getattr", first);
            text += &format_latency_line("mds_close", second);
            text += &format_rare_operations(RARE_MDT_OPERATIONS);
        }
        text
    }
}
