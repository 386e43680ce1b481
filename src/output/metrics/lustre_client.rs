//! Exports Lustre's version and health, the llite counters of each mounted file system, and the LNet counters.

use std::collections::BTreeMap;

use super::family::metrics;
use crate::config::OutputSettings;
use crate::monitor::Snapshot;
use crate::source::lustre::{ClientFileSystem, LnetStats, StatsUnit};

metrics! {
    INFO: GAUGE "lustre_info" [version] "Always 1. The label gives the version of Lustre on this node.";
    HEALTHY: GAUGE "lustre_healthy" [] "1 if Lustre's health_check file reads healthy, which it also does while a disk completes no I/O. Absent on an OSS with enable_health_write=1, where each read of that file would write to every OST.";
    MOUNTS: GAUGE "lustre_client_mounts" [fs] "Number of mounts of the Lustre file system on this node. All other client metrics are sums over these mounts.";
    BYTES: COUNTER "lustre_client_bytes_total" [fs, op] "Bytes that applications read from or wrote to the Lustre file system, including page cache hits (llite stats).";
    OPERATIONS: COUNTER "lustre_client_operations_total" [fs, op] "File system calls that applications made to the Lustre file system (llite stats).";
    OPERATION_SECONDS: COUNTER "lustre_client_operation_seconds_total" [fs, op] "Total duration in seconds of the calls that applications made to the Lustre file system. Available from Lustre 2.14.";
    READ_AHEAD_EVENTS: COUNTER "lustre_client_read_ahead_events_total" [fs, event] "Read-ahead events of the Lustre client, such as hits and misses (llite read_ahead_stats).";
    CACHE_BYTES: GAUGE "lustre_client_cache_bytes" [fs] "Bytes of page cache that the Lustre file system uses (used_mb).";
    CACHE_LIMIT_BYTES: GAUGE "lustre_client_cache_limit_bytes" [fs] "Maximum bytes of page cache that the Lustre file system may use (max_cached_mb).";
    BLOCKING_CALLBACKS: COUNTER "lustre_client_blocking_callbacks_total" [] "Callbacks with which Lustre servers revoked a lock of this client because of a conflicting request (ldlm_bl_callback in the ldlm_cbd stats).";
    LNET_MESSAGES: COUNTER "lnet_messages_total" [direction] "LNet messages that this node sent, received, routed or dropped.";
    LNET_BYTES: COUNTER "lnet_bytes_total" [direction] "Bytes of the LNet messages that this node sent, received, routed or dropped.";
    LNET_ERRORS: COUNTER "lnet_errors_total" [] "Errors that LNet counted on this node.";
    LNET_SEND_CREDITS: GAUGE "lnet_send_credits" [nid] "Free send credits of the LNet interface, as the minimum over the CPU partitions. A negative value means that messages are queued.";
    LNET_ROUTES: GAUGE "lnet_routes" [network, state] "Number of routes from this node to the remote LNet network that are up or down. For at most max_devices networks, those with a route that is down first.";
}

/// Adds the series of the sources `lustre`, `lustre_client`, `lustre_locks` and `lnet`.
pub fn collect_series(collector: &mut SeriesCollector, snapshot: &Snapshot, settings: &OutputSettings) {
    let sample = &snapshot.sample;
    if let Some(lustre) = sample.lustre.get() {
        if let Some(version) = &lustre.version {
            collector.add_series(INFO, [version], true);
        }
        collector.add_series(HEALTHY, [], lustre.is_healthy);
    }
    if let Some(client) = sample.lustre_client.get() {
        for (fs_name, file_system) in &client.file_systems {
            add_file_system_series(collector, fs_name, file_system);
        }
    }
    if let Some(locks) = sample.lustre_locks.get() {
        collector.add_series(BLOCKING_CALLBACKS, [], locks.count_blocking_callbacks());
    }
    if let Some(lnet) = sample.lnet.get() {
        if lnet.counter_read_seconds.is_some() {
            add_lnet_counter_series(collector, lnet);
        }
        for (nid, &credits) in lnet.send_credits.iter() {
            collector.add_series(LNET_SEND_CREDITS, [nid], credits);
        }
        add_lnet_route_series(collector, lnet, settings);
    }
}

fn add_file_system_series(collector: &mut SeriesCollector, fs_name: &str, file_system: &ClientFileSystem) {
    collector.add_series(MOUNTS, [fs_name], file_system.count_mounts());
    if let Some(page_cache) = file_system.sum_page_cache_usage() {
        collector.add_series(CACHE_BYTES, [fs_name], page_cache.used_bytes);
        collector.add_series(CACHE_LIMIT_BYTES, [fs_name], page_cache.limit_bytes);
    }
    if file_system.is_readable {
        add_call_series(collector, fs_name, file_system);
    }
    if let Some(read_ahead_stats) = file_system.get_read_ahead_stats() {
        for line in read_ahead_stats.iter_lines() {
            // Up to Lustre 2.14, the line names in `read_ahead_stats` contain spaces and hyphens.
            let event = line.name.replace([' ', '-'], "_");
            collector.add_series(READ_AHEAD_EVENTS, [fs_name, &event], line.value.count);
        }
    }
}

fn add_call_series(collector: &mut SeriesCollector, fs_name: &str, file_system: &ClientFileSystem) {
    for (operation, bytes) in file_system.get_data_bytes().into_labelled() {
        collector.add_series(BYTES, [fs_name, operation], bytes.sum);
        // Before Lustre 2.14, only the `*_bytes` lines count reads and writes.
        if file_system.iter_calls().all(|call| call.name != operation) {
            collector.add_series(OPERATIONS, [fs_name, operation], bytes.count);
        }
    }
    for call in file_system.iter_calls() {
        collector.add_series(OPERATIONS, [fs_name, call.name], call.value.count);
        if call.unit == StatsUnit::Microseconds {
            collector.add_series(OPERATION_SECONDS, [fs_name, call.name], call.value.to_seconds());
        }
    }
}

fn add_lnet_counter_series(collector: &mut SeriesCollector, lnet: &LnetStats) {
    for (direction, traffic) in
        [("send", lnet.sent), ("receive", lnet.received), ("route", lnet.routed), ("drop", lnet.dropped)]
    {
        collector.add_series(LNET_MESSAGES, [direction], traffic.messages.total());
        collector.add_series(LNET_BYTES, [direction], traffic.bytes.total());
    }
    collector.add_series(LNET_ERRORS, [], lnet.errors.total());
}

fn add_lnet_route_series(collector: &mut SeriesCollector, lnet: &LnetStats, settings: &OutputSettings) {
    let mut counts_by_network = BTreeMap::<&str, (u64, u64)>::new();
    for route in lnet.routes.iter() {
        let (up_count, down_count) = counts_by_network.entry(&route.network).or_default();
        *if route.is_up { up_count } else { down_count } += 1;
    }
    let mut networks = Vec::from_iter(counts_by_network);
    networks.sort_by_key(|&(_, (_, down_count))| down_count == 0);
    for (network, (up_count, down_count)) in networks.into_iter().take(settings.max_devices) {
        collector.add_series(LNET_ROUTES, [network, "up"], up_count);
        collector.add_series(LNET_ROUTES, [network, "down"], down_count);
    }
}
