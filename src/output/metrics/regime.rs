//! Reads the `ClassificationResult` of a snapshot, and yields the series of the node's regime and of its resources.

use std::collections::BTreeMap;

use strum::VariantArray;

use super::cap::select_degraded_resources;
use super::family::metrics;
use crate::config::OutputSettings;
use crate::monitor::Snapshot;
use crate::regime::{ClassificationResult, Regime, Resource};

metrics! {
    REGIME: GAUGE "regime" [regime] "1 for the current storage regime of the node, 0 for every other regime.";
    REGIME_SECONDS: COUNTER "regime_seconds_total" [regime] "Time that the node has spent in each storage regime.";
    REGIME_INFO: GAUGE "regime_info" [regime, cause, kind, resource, server, scope, confidence] "Always 1. The labels give the node's current regime, its cause, and the limiting resource.";
    REGIME_START_TIME: GAUGE "regime_start_timestamp_seconds" [] "Unix time at which the node entered its current regime.";
    WAITING_TASKS: GAUGE "waiting_tasks" [] "Recent mean number of tasks that wait for storage.";
    WAIT_SECONDS: COUNTER "wait_seconds_total" [regime] "Time that tasks have waited for storage, summed over the tasks, by the regime of the node at the time.";
    TOP_CONSUMER: GAUGE "top_consumer_ratio" [kind, resource, consumer_kind, consumer] "Share of the load on the limiting resource, for each job, user, service, container or Lustre client that has a large share.";
    RESOURCE_REGIME: GAUGE "resource_regime" [kind, resource, regime] "1 for each degraded resource, which is a resource that is neither idle nor healthy.";
    RESOURCE_INFO: GAUGE "resource_info" [kind, resource, regime, scope, fs, server] "1 for each resource that is neither idle nor healthy, with its scope, Lustre file system and server as labels for aggregation across nodes.";
    RESOURCE_CAUSE: GAUGE "resource_cause" [kind, resource, cause] "1 for the cause of the regime of each resource that is neither idle nor healthy.";
    RESOURCE_UTILIZATION: GAUGE "resource_utilization_ratio" [kind, resource] "Share of the estimated capacity in use, for each resource that is not idle and whose capacity is observed or configured.";
    RESOURCE_COUNT: GAUGE "resources" [kind, regime] "Number of resources in each regime except idle, including resources that have no series of their own.";
    RESOURCE_LATENCY: GAUGE "resource_latency_seconds" [kind, resource] "Recent mean request latency of a resource that is neither idle nor healthy.";
    RESOURCE_BASELINE_LATENCY: GAUGE "resource_unloaded_latency_seconds" [kind, resource] "Baseline latency of a resource that is neither idle nor healthy: the latency of its current requests without queueing.";
    RESOURCE_REQUEST_RATE: GAUGE "resource_operations_per_second" [kind, resource] "Recent request rate of a resource that is neither idle nor healthy.";
    RESOURCE_THROUGHPUT: GAUGE "resource_bytes_per_second" [kind, resource] "Recent throughput of a resource that is neither idle nor healthy.";
    RESOURCE_IN_FLIGHT: GAUGE "resource_requests_in_flight" [kind, resource] "Recent mean number of requests in flight on a resource that is neither idle nor healthy.";
    STORAGE_BYTES: COUNTER "storage_bytes_total" [op] "Bytes read from and written to physical disks, Lustre and NFS, each counted at one layer. Excludes cache hits.";
    FLOOR_PER_CORE: GAUGE "floor_per_core_bytes_per_second" [] "Throughput target per CPU core, from the floor_per_core setting. The default is 0 on a Lustre server.";
}

/// Adds the regime, resource and storage throughput series of `snapshot` to `collector`.
pub fn collect_series(collector: &mut SeriesCollector, snapshot: &Snapshot, settings: &OutputSettings) {
    let assessment = &snapshot.assessment;
    collect_node_regime(collector, assessment);
    collect_resource_counts(collector, &assessment.resources);
    for resource in select_degraded_resources(snapshot, settings) {
        collect_degraded_resource(collector, resource);
    }
    for resource in collector.utilization_cap.select_resources(&assessment.resources, settings) {
        collector.add_series(RESOURCE_UTILIZATION, [resource.kind.into(), &resource.name], resource.load.utilization);
    }
    if snapshot.sample.find_storage_source_error().is_none() {
        for (op, byte_count) in assessment.storage_bytes.into_labelled() {
            collector.add_series(STORAGE_BYTES, [op], byte_count);
        }
    }
    collector.add_series(FLOOR_PER_CORE, [], snapshot.get_floor_per_core(settings));
}

fn collect_node_regime(collector: &mut SeriesCollector, assessment: &ClassificationResult) {
    let verdict = &assessment.verdict;
    for &regime in Regime::VARIANTS {
        collector.add_series(REGIME, [regime.into()], regime == verdict.regime);
        collector.add_series(
            REGIME_SECONDS,
            [regime.into()],
            round_to_milliseconds(assessment.regime_seconds[regime as usize]),
        );
        collector.add_series(
            WAIT_SECONDS,
            [regime.into()],
            round_to_milliseconds(assessment.wait_seconds[regime as usize]),
        );
    }
    let cause = verdict.cause.map_or("", Into::into);
    let kind = verdict.kind.map_or("", Into::into);
    let resource = verdict.resource.as_deref().unwrap_or_default();
    let server = verdict.server.as_deref().unwrap_or_default();
    let labels =
        [verdict.regime.into(), cause, kind, resource, server, verdict.scope.into(), verdict.confidence.into()];
    collector.add_series(REGIME_INFO, labels, true);
    collector.add_series(REGIME_START_TIME, [], verdict.since_ms as f64 / 1e3);
    collector.add_series(WAITING_TASKS, [], verdict.waiting_tasks);
    for consumer in &verdict.top_consumers {
        collector.add_series(TOP_CONSUMER, [kind, resource, consumer.kind.into(), &consumer.name], consumer.ratio);
    }
}

pub(super) fn round_to_milliseconds(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}

fn collect_resource_counts(collector: &mut SeriesCollector, resources: &[Resource]) {
    // `BTreeMap` makes the order of the series independent of the order of `resources`.
    let mut counts = BTreeMap::<_, u64>::new();
    for resource in resources {
        *counts.entry((resource.kind, <&str>::from(resource.regime))).or_default() += 1;
    }
    for ((kind, regime), count) in counts {
        collector.add_series(RESOURCE_COUNT, [kind.into(), regime], count);
    }
}

fn collect_degraded_resource(collector: &mut SeriesCollector, resource: &Resource) {
    let kind = resource.kind.into();
    let name = &*resource.name;
    let regime = resource.regime.into();
    let fs_name = resource.get_lustre_fs_name().unwrap_or_default();
    let server = resource.server.as_deref().unwrap_or_default();
    collector.add_series(RESOURCE_REGIME, [kind, name, regime], true);
    collector.add_series(RESOURCE_INFO, [kind, name, regime, resource.scope.into(), fs_name, server], true);
    // The cause is not a label of `RESOURCE_INFO`, because a change of cause would restart the alerts on that metric.
    if let Some(cause) = resource.cause {
        collector.add_series(RESOURCE_CAUSE, [kind, name, cause.into()], true);
    }

    let load = &resource.load;
    collector.add_series(RESOURCE_LATENCY, [kind, name], load.latency_seconds);
    collector.add_series(RESOURCE_BASELINE_LATENCY, [kind, name], load.baseline_latency_seconds);
    collector.add_series(RESOURCE_REQUEST_RATE, [kind, name], load.operations_per_second);
    collector.add_series(RESOURCE_THROUGHPUT, [kind, name], load.bytes_per_second);
    collector.add_series(RESOURCE_IN_FLIGHT, [kind, name], load.concurrency);
}
