//! Reads the counters of the NFS server on this node, and yields the assessment of its threads.

use std::sync::Arc;

use super::{AdapterContext, AdapterOutput};
use crate::regime::assessment::Assessment;
use crate::regime::dependency::is_exported_storage;
use crate::regime::features::{NFSD_RESOURCE_NAME, NfsServerFeatures, RequestKind, ResourceFeatures, StallFeatures};
use crate::regime::finding::Finding;
use crate::regime::model::activity::ActivityTracker;
use crate::regime::model::flow::{MAX_SAMPLE_GAP_SECONDS, OpCounters, RequestFlow, is_majority};
use crate::regime::model::op_class::PerOpClass;
use crate::regime::rules::{NFS_SERVER_RULES, STALL_RULES, apply_rules};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Confidence, Regime, ResourceKind, ResourceLoad};
use crate::regime::votes::FindingVotes;
use crate::source::nfs_server::{NfsServerSource, ThreadPoolCounters};

/// The state of the NFS server between samples.
#[derive(Debug, Default)]
pub struct NfsServerAdapter {
    previous_sample: Option<ServerSample>,
    /// The flows summed by `add_with_decay`. The server does not time its calls, so the latency sums are 0.
    recent_flow: RequestFlow,
    features: NfsServerFeatures,
    votes: FindingVotes,
    activity: ActivityTracker,
}

/// The cumulative counters of the server at one time.
#[derive(Clone, Copy, Debug)]
struct ServerSample {
    /// The time of the sample, in seconds on the monotonic clock.
    read_time: f64,
    requests: PerOpClass<OpCounters>,
    pools: Option<ThreadPoolCounters>,
}

impl NfsServerAdapter {
    /// Adds the server to `output` unless it is idle. `output` must already have the storage that the server exports.
    pub fn assess_server(&mut self, context: &AdapterContext, output: &mut AdapterOutput) {
        let AdapterContext { sample, now, thresholds, .. } = *context;
        let Some(server) = sample.nfs_server.get() else {
            *self = Self::default();
            return;
        };
        let current = ServerSample { read_time: now, requests: convert_requests(server), pools: server.pools };
        let previous = self.previous_sample.replace(current);
        let Some(previous) = previous.filter(|previous| now - previous.read_time <= MAX_SAMPLE_GAP_SECONDS) else {
            *self = Self { previous_sample: Some(current), ..Self::default() };
            return;
        };
        let flow = RequestFlow::from_counters(&previous.requests, &current.requests, now - previous.read_time);
        self.activity.record_flow(now, &flow, false, thresholds);
        self.recent_flow.add_with_decay(&flow);
        if flow.has_completions() {
            self.features = NfsServerFeatures {
                request_kind: get_request_kind(&self.recent_flow, thresholds),
                thread_count: server.thread_count as f64,
                ..compute_storage_features(context, output)
            };
            if let Some((previous_pools, pools)) = previous.pools.zip(current.pools) {
                let enqueued_count =
                    pools.enqueued_sockets.total().saturating_sub(previous_pools.enqueued_sockets.total());
                let woken_count = pools.woken_threads.total().saturating_sub(previous_pools.woken_threads.total());
                self.features.starved_fraction =
                    Some(enqueued_count.saturating_sub(woken_count) as f64 / enqueued_count.max(1) as f64);
                self.features.wakeups_per_second = woken_count as f64 / flow.duration_seconds;
            }
            self.votes.add_findings(apply_rules(NFS_SERVER_RULES, &self.features, thresholds).as_slice(), thresholds);
        } else {
            // One call can occupy a thread for longer than an interval.
            let working_thread_count = compute_storage_features(context, output).working_thread_count;
            if self.activity.is_active(now) && is_majority(working_thread_count, server.thread_count as f64) {
                self.votes.repeat_last_vote(thresholds);
            } else {
                self.votes.add_findings(&[], thresholds);
            }
        }
        if let Some(finding) = find_stall(server, context, output) {
            let load = ResourceLoad {
                operations_per_second: Some(0.0),
                concurrency: Some(server.thread_count as f64),
                ..ResourceLoad::default()
            };
            output.assessments.push(Assessment { load, finding: Some(finding), ..self.create_assessment() });
        } else if self.activity.is_active(now) {
            output.assessments.push(self.create_assessment());
        }
    }

    fn create_assessment(&self) -> Assessment {
        let rates = self.recent_flow.to_load();
        let load = ResourceLoad {
            operations_per_second: rates.operations_per_second,
            bytes_per_second: rates.bytes_per_second,
            request_bytes: rates.request_bytes.filter(|_| self.features.request_kind != RequestKind::Metadata),
            ..ResourceLoad::default()
        };
        let finding = self.votes.find_active_finding().cloned();
        Assessment {
            request_noun: self.recent_flow.get_request_noun(),
            healthy_confidence: Confidence::from_is_firm(self.features.starved_fraction.is_some()),
            features: Some(Arc::new(ResourceFeatures::NfsServer(self.features))),
            ..Assessment::new(ResourceKind::Service, &NFSD_RESOURCE_NAME.into(), load, finding)
        }
    }
}

/// Returns the stall of a server whose threads have not taken the work that is waiting.
fn find_stall(server: &NfsServerSource, context: &AdapterContext, output: &AdapterOutput) -> Option<Finding> {
    let AdapterContext { sample, now, thresholds, .. } = *context;
    let work = server.unserved_work?;
    // Long calls, such as `COMMIT`, can occupy all threads while the storage completes their requests.
    let is_storage_working = output.assessments.iter().any(|storage| {
        storage.get_regime() != Regime::Stalled
            && storage.load.concurrency.is_some_and(|concurrency| is_majority(concurrency, 1.0))
            && is_exported_storage(storage, sample)
    });
    let stall = StallFeatures {
        no_progress_seconds: (now - work.start_seconds).round(),
        timeout_seconds: if is_storage_working {
            thresholds.max_stall_seconds
        } else {
            thresholds.remote_stall_seconds
        },
        // A single increase can be a closed connection, which a running thread handles without a wake-up or an RPC.
        has_in_flight_gauge: work.increase_count > 1,
        is_background_request: false,
        lost_import_state: None,
    };
    apply_rules(STALL_RULES, &stall, thresholds)
}

/// Returns whether the NFS server is active and can use the disk `name`, so that the tasks that wait are its threads.
pub(super) fn is_serving_from_disk(name: &Arc<str>, context: &AdapterContext) -> bool {
    let last_operation_seconds = context.sample.nfs_server.get().and_then(|server| server.last_operation_seconds);
    let disk = Assessment::new(ResourceKind::Disk, name, ResourceLoad::default(), None);
    last_operation_seconds.is_some_and(|seconds| context.now - seconds < context.thresholds.idle_timeout_seconds)
        && is_exported_storage(&disk, context.sample)
}

fn convert_requests(server: &NfsServerSource) -> PerOpClass<OpCounters> {
    let counters = &server.counters;
    let bytes = counters.bytes.unwrap_or_default().map(|counter| counter.total());
    let create_counters = |op_count: u64, byte_count: u64| OpCounters {
        op_count: op_count as f64,
        byte_count: byte_count as f64,
        latency_sum: 0.0,
    };
    PerOpClass {
        read: create_counters(counters.read_count, bytes.read),
        write: create_counters(counters.write_count, bytes.write),
        metadata: create_counters(counters.metadata_count, 0),
        flush: create_counters(counters.commit_count, 0),
        ..PerOpClass::default()
    }
}

/// Returns the features that describe the exported storage among the assessments in `output`.
fn compute_storage_features(context: &AdapterContext, output: &AdapterOutput) -> NfsServerFeatures {
    let mut features = NfsServerFeatures { has_storage_headroom: true, ..NfsServerFeatures::default() };
    let mut max_concurrency = 0.0f64;
    for storage in output.assessments.iter().filter(|assessment| is_exported_storage(assessment, context.sample)) {
        features.is_storage_saturated |= storage.get_regime().is_saturated_or_stalled();
        max_concurrency = max_concurrency.max(storage.load.concurrency.unwrap_or(0.0));
        if let Some(ResourceFeatures::Queue(queue)) = storage.features.as_deref() {
            features.has_storage_headroom &= !queue.is_sustained || queue.has_proven_headroom(context.thresholds);
        }
    }
    features.working_thread_count = max_concurrency + context.block_wait.system_cpu_seconds_per_second;
    features
}

fn get_request_kind(flow: &RequestFlow, thresholds: &Thresholds) -> RequestKind {
    if is_majority(flow.counters.metadata.op_count, flow.sum_all_classes().op_count) {
        RequestKind::Metadata
    } else if flow.sum_data_classes().get_mean_size() > thresholds.large_request_bytes {
        RequestKind::Large
    } else {
        RequestKind::Small
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn request_kind_follows_most_frequent_calls() {
        for (size_bytes, metadata_count, expected) in
            [(4096.0, 1.0, RequestKind::Small), (1e6, 1.0, RequestKind::Large), (1e6, 30.0, RequestKind::Metadata)]
        {
            let mut flow = RequestFlow::from_reads(10.0, size_bytes, 0.0);
            flow.counters.metadata.op_count = metadata_count;
            assert_eq!(get_request_kind(&flow, &Thresholds::default()), expected);
        }
    }
}
