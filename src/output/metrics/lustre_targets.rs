//! Exports a Lustre client's RPC counters and gauges for each OST and MDT.
//!
//! If a file system has more than `max_targets` targets of one kind, their counters are summed under the label `OST*`
//! or `MDT*`, and only degraded targets have gauges.

use std::collections::{BTreeMap, BTreeSet};

use super::cap::{get_max_degraded_count, select_degraded_resources};
use super::family::metrics;
use crate::config::OutputSettings;
use crate::monitor::Snapshot;
use crate::regime::ResourceKind;
use crate::source::lustre::{ClientTarget, RpcCounters, TargetKind};
use crate::util::ReadWrite;
use crate::util::stats::compute_median;

metrics! {
    RPCS: COUNTER "lustre_rpcs_total" [fs, target, op] "Completed RPCs from this client to the Lustre target (osc and mdc stats). RPC types that Lustre does not count separately have the label op=other.";
    RPC_BYTES: COUNTER "lustre_rpc_bytes_total" [fs, target, op] "Bytes that this client's RPCs read from or wrote to the Lustre target.";
    RPC_SECONDS: COUNTER "lustre_rpc_seconds_total" [fs, target, op] "Total duration in seconds of the completed RPCs from this client to the Lustre target.";
    LOCK_ENQUEUES: COUNTER "lustre_lock_enqueues_total" [fs, target, kind] "Lock requests from this client to the Lustre target. kind is extent, inode or glimpse, which requests a file's size. Lustre does not time them separately, so lustre_rpcs_total includes them in op=other.";
    RPC_TIMEOUTS: COUNTER "lustre_rpc_timeouts_total" [fs, target] "RPCs from this client to the Lustre target that timed out.";
    EVICTIONS: COUNTER "lustre_evictions_total" [fs, target] "Times that the Lustre target has evicted this client. Starts at the number of evictions in the import's state history.";
    METADATA_CALLS: COUNTER "lustre_metadata_calls_total" [fs, target, op] "Metadata calls from this client for the Lustre MDT (mdc md_stats). Present only while the stats file of the mdc is unreadable.";
    TARGETS: GAUGE "lustre_targets" [fs, kind, state] "Number of Lustre targets whose import on this client is in the given state.";
    MEDIAN_LATENCY: GAUGE "lustre_median_latency_seconds" [fs, kind] "Median of the recent RPC latencies, in seconds, over the Lustre targets that this client is using.";
    TAIL_LATENCY: GAUGE "lustre_rpc_tail_latency_seconds" [fs, target, op] "99th percentile of the latency of this client's read or write RPCs to the Lustre OST over 30 seconds, rounded up by at most a factor of 2 (io_latency_stats). For target=OST*, the maximum over the OSTs. Available from Lustre 2.17.";
    TARGET_INFO: GAUGE "lustre_target_info" [fs, target, server] "Always 1. The label server gives the NID of the server that currently serves the Lustre target.";
    IMPORT_STATE: GAUGE "lustre_import_state" [fs, target, state] "Always 1. The label state gives the state of this client's import of the Lustre target. FULL and IDLE are normal.";
    IMPORT_LOST: GAUGE "lustre_import_lost" [kind, resource, fs, server] "1 for each Lustre import that is not FULL, IDLE or deactivated. The labels match those of ioregime_resource_info.";
    TARGET_ACTIVE: GAUGE "lustre_target_active" [fs, target] "0 if an administrator has deactivated the Lustre target on this client, otherwise 1.";
    RPCS_IN_FLIGHT: GAUGE "lustre_rpcs_in_flight" [fs, target, op] "Read, write or modifying RPCs in flight from this client to the Lustre target (rpc_stats).";
    RPCS_OUTSTANDING: GAUGE "lustre_rpcs_outstanding" [fs, target] "RPCs of any type that this client has sent to the Lustre target, or that wait for the connection to that target (import).";
    MAX_RPCS_IN_FLIGHT: GAUGE "lustre_max_rpcs_in_flight" [fs, target] "Limit on this client's RPCs in flight to the Lustre target (max_rpcs_in_flight), summed over the mounts.";
    MAX_MOD_RPCS_IN_FLIGHT: GAUGE "lustre_max_mod_rpcs_in_flight" [fs, target] "Limit on this client's modifying RPCs in flight to the Lustre MDT (max_mod_rpcs_in_flight), summed over the mounts.";
    MAX_PAGES_PER_RPC: GAUGE "lustre_max_pages_per_rpc" [fs, target] "Maximum number of pages in one RPC to the Lustre OST (max_pages_per_rpc), as the minimum over the mounts.";
    PENDING_PAGES: GAUGE "lustre_pending_pages" [fs, target, op] "Pages on this client that wait for an RPC to the Lustre target.";
    DIRTY_BYTES: GAUGE "lustre_dirty_bytes" [fs, target] "Bytes that this client has written to its cache and not yet sent to the Lustre OST (cur_dirty_bytes).";
    GRANT_BYTES: GAUGE "lustre_grant_bytes" [fs, target] "Unused space that the Lustre OST has reserved for this client's cached writes (cur_grant_bytes), as the minimum over the mounts. Without grant, writes are synchronous.";
    DIRTY_LIMIT_BYTES: GAUGE "lustre_dirty_limit_bytes" [fs, target] "Limit on the dirty bytes that this client caches for the Lustre OST (max_dirty_mb), summed over the mounts.";
}

/// The labels `fs` and `target` of one target, or of the sum over a group of targets.
#[derive(Clone, Copy)]
struct TargetLabels<'a> {
    fs: &'a str,
    target: &'a str,
}

/// Adds the series of the source `lustre_targets`.
pub fn collect_series(collector: &mut SeriesCollector, snapshot: &Snapshot, settings: &OutputSettings) {
    let Some(targets) = snapshot.sample.lustre_targets.get() else { return };
    let degraded_names: BTreeSet<_> =
        select_degraded_resources(snapshot, settings).map(|resource| &resource.name).collect();
    // The targets are sorted by name, so those of one file system and kind are adjacent.
    for group in
        targets.targets.chunk_by(|left, right| left.get_fs_name() == right.get_fs_name() && left.kind == right.kind)
    {
        let fs = group[0].get_fs_name();
        let kind = group[0].kind;
        let (kind_label, group_label) = match kind {
            TargetKind::Ost => ("ost", "OST*"),
            TargetKind::Mdt => ("mdt", "MDT*"),
        };
        let mut lost_names = BTreeSet::new();
        for target in group {
            let import = target.find_most_severe_import();
            collector.add_series(TARGETS, [fs, kind_label, import.map_or("UNKNOWN", |import| import.state)], true);
            if import.is_some_and(|import| import.is_connection_lost())
                && lost_names.len() < get_max_degraded_count(settings)
            {
                let server_nid = target.find_server_nid().map_or("", |nid| nid);
                collector.add_series(IMPORT_LOST, [kind_label, &target.name, fs, server_nid], true);
                lost_names.insert(&target.name);
            }
        }
        if group.len() <= settings.max_targets {
            for target in group {
                let labels = TargetLabels { fs, target: target.get_label() };
                add_counter_series(collector, labels, kind, &target.rpcs, target.has_stats());
                add_gauge_series(collector, target);
            }
            continue;
        }
        // `totals` includes the last counter values of removed and unreadable targets, so that the sums are monotonic.
        let mut totals = targets.removed_totals.get(&(fs.to_owned(), kind)).cloned().unwrap_or_default();
        for target in group {
            totals.add_counters(&target.rpcs);
        }
        let has_stats = group.iter().any(|target| target.has_stats());
        add_counter_series(collector, TargetLabels { fs, target: group_label }, kind, &totals, has_stats);
        let mut max_tail_seconds = ReadWrite::<Option<f64>>::default();
        for target in group {
            max_tail_seconds = max_tail_seconds.zip_with(target.find_tail_latency_seconds(), |left, right| {
                left.into_iter().chain(right).reduce(f64::max)
            });
        }
        for (operation, seconds) in max_tail_seconds.into_labelled() {
            collector.add_series(TAIL_LATENCY, [fs, group_label, operation], seconds);
        }
        for target in group {
            if degraded_names.contains(&target.name) || lost_names.contains(&target.name) {
                add_gauge_series(collector, target);
            }
        }
    }
    add_median_latency_series(collector, snapshot);
}

fn add_counter_series(
    collector: &mut SeriesCollector,
    labels: TargetLabels,
    kind: TargetKind,
    rpcs: &RpcCounters,
    has_stats: bool,
) {
    let TargetLabels { fs, target } = labels;
    collector.add_series(RPC_TIMEOUTS, [fs, target], rpcs.timeout_count);
    collector.add_series(EVICTIONS, [fs, target], rpcs.eviction_count);
    if !has_stats {
        add_fallback_series(collector, labels, rpcs);
        return;
    }
    for (operation, bytes) in rpcs.get_data_bytes().into_labelled() {
        // An MDT transfers file data only with Data-on-MDT.
        if kind == TargetKind::Mdt && bytes.unwrap_or(0) == 0 {
            continue;
        }
        collector.add_series(RPC_BYTES, [fs, target, operation], bytes);
        // The `RPCS` and `RPC_SECONDS` series are initialized to 0, so that `rate()` includes the first requests.
        if rpcs.stats.iter_timed_rpcs().all(|(timed_operation, _)| timed_operation != operation) {
            collector.add_series(RPCS, [fs, target, operation], 0.0);
            collector.add_series(RPC_SECONDS, [fs, target, operation], 0.0);
        }
    }
    for (operation, value) in rpcs.stats.iter_timed_rpcs().chain([("other", rpcs.other_rpcs)]) {
        collector.add_series(RPCS, [fs, target, operation], value.count);
        collector.add_series(RPC_SECONDS, [fs, target, operation], value.to_seconds());
    }
    for (lock_kind, count) in [
        ("extent", rpcs.count_extent_lock_enqueues()),
        ("inode", rpcs.count_inode_lock_enqueues()),
        ("glimpse", rpcs.count_size_requests()),
    ] {
        collector.add_series(LOCK_ENQUEUES, [fs, target, lock_kind], (count > 0).then_some(count));
    }
}

/// Adds the series of `rpcs.fallback` (from `rpc_stats` and `md_stats`), for a target whose `stats` is unreadable.
fn add_fallback_series(collector: &mut SeriesCollector, TargetLabels { fs, target }: TargetLabels, rpcs: &RpcCounters) {
    let Some(fallback) = &rpcs.fallback else { return };
    // The `rpc_stats` histogram counts the same RPCs as `stats`, but with a different start time. If `rpcs.stats` has
    // values, switching to the histogram would cause a discontinuity in the `RPCS` series.
    if rpcs.stats.is_empty() {
        for line in fallback.data_rpcs.iter_lines() {
            collector.add_series(RPCS, [fs, target, line.name], line.value.count);
        }
    }
    for line in fallback.metadata_calls.iter_lines() {
        collector.add_series(METADATA_CALLS, [fs, target, line.name], line.value.count);
    }
}

fn add_gauge_series(collector: &mut SeriesCollector, target: &ClientTarget) {
    let fs = target.get_fs_name();
    let label = target.get_label();
    let gauges = target.sum_gauges();
    if let Some(server_nid) = target.find_server_nid() {
        collector.add_series(TARGET_INFO, [fs, label, server_nid], true);
    }
    if let Some(import) = target.find_most_severe_import() {
        collector.add_series(IMPORT_STATE, [fs, label, import.state], true);
        // If `timeout_count` is `None`, `import` was parsed from the `state` file, which also lacks the flags and
        // `in_flight_count`.
        if import.timeout_count.is_some() {
            collector.add_series(TARGET_ACTIVE, [fs, label], !import.is_deactivated);
            collector.add_series(RPCS_OUTSTANDING, [fs, label], gauges.last_known_outstanding_rpcs);
        }
    }
    for (metric, gauge) in [(RPCS_IN_FLIGHT, gauges.in_flight), (PENDING_PAGES, gauges.pending_pages)] {
        let Some(gauge) = gauge else { continue };
        collector.add_series(metric, [fs, label, "read"], gauge.read);
        collector.add_series(metric, [fs, label, "write"], gauge.write);
    }
    for (operation, seconds) in target.find_tail_latency_seconds().into_labelled() {
        collector.add_series(TAIL_LATENCY, [fs, label, operation], seconds);
    }
    collector.add_series(RPCS_IN_FLIGHT, [fs, label, "modify"], gauges.modifying_in_flight);
    collector.add_series(MAX_RPCS_IN_FLIGHT, [fs, label], gauges.max_rpcs_in_flight);
    collector.add_series(MAX_MOD_RPCS_IN_FLIGHT, [fs, label], gauges.max_mod_rpcs_in_flight);
    collector.add_series(MAX_PAGES_PER_RPC, [fs, label], gauges.max_pages_per_rpc);
    collector.add_series(DIRTY_BYTES, [fs, label], gauges.dirty_bytes);
    collector.add_series(GRANT_BYTES, [fs, label], gauges.grant_bytes);
    collector.add_series(DIRTY_LIMIT_BYTES, [fs, label], gauges.max_dirty_bytes);
}

fn add_median_latency_series(collector: &mut SeriesCollector, snapshot: &Snapshot) {
    let mut latencies_by_group = BTreeMap::<(&str, ResourceKind), Vec<f64>>::new();
    for resource in &snapshot.assessment.resources {
        if let Some(fs) = resource.get_lustre_fs_name()
            && let Some(latency_seconds) = resource.load.latency_seconds
        {
            latencies_by_group.entry((fs, resource.kind)).or_default().push(latency_seconds);
        }
    }
    for ((fs, kind), latencies) in latencies_by_group {
        collector.add_series(MEDIAN_LATENCY, [fs, kind.into()], compute_median(latencies));
    }
}
