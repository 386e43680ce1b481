//! The rules and features behind a verdict, for `--log.level debug` and `replay --explain`.

use std::sync::Arc;

use super::features::{QueueFeatures, ResourceFeatures};
use super::verdict::{Cause, ClassificationResult, Regime, Resource, ResourceKind};

/// The rule and the features that determine the verdict of one sample.
#[derive(Clone, Debug, PartialEq)]
pub struct VerdictTrace {
    /// The snake_case name of the rule that determines the regime of the node.
    pub rule: &'static str,
    /// The features of the node as a whole.
    pub features: Vec<Feature>,
    /// The resources that are not idle, in order of decreasing severity.
    pub resources: Vec<ResourceTrace>,
}

/// The rule and the features that determine the regime of one resource.
#[derive(Clone, Debug, PartialEq)]
pub struct ResourceTrace {
    /// The type of the resource.
    pub kind: ResourceKind,
    /// The name of the resource.
    pub name: Arc<str>,
    /// The regime of the resource.
    pub regime: Regime,
    /// The cause of `regime`.
    pub cause: Option<Cause>,
    /// The snake_case name of the rule that determines `regime`, or `None` if no rule matches.
    pub rule: Option<&'static str>,
    /// Whether another resource is known to cause `regime`.
    pub is_symptom: bool,
    /// The known features of the resource.
    pub features: Vec<Feature>,
}

/// One input value of the rules.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Feature {
    /// The snake_case name, which ends with the unit.
    pub name: &'static str,
    /// The value in the unit of `name`.
    pub value: f64,
}

impl ClassificationResult {
    /// Returns the rules and features behind `verdict`.
    pub fn build_trace(&self) -> VerdictTrace {
        let node = &self.features;
        let mut features = FeatureList::default();
        features.add_optional("waiting_tasks", node.waiting_tasks);
        features.add_optional("remote_waiting_tasks", node.remote_waiting_tasks);
        features.add("stall_fraction", node.stall_fraction);
        features.add("measured_concurrency", node.measured_concurrency);
        VerdictTrace {
            rule: self.rule.unwrap_or(Cause::UnreadableSource.into()),
            features: features.0,
            resources: self.resources.iter().map(build_resource_trace).collect(),
        }
    }
}

fn build_resource_trace(resource: &Resource) -> ResourceTrace {
    let load = &resource.load;
    let mut features = FeatureList::default();
    features.add_optional("operations_per_second", load.operations_per_second);
    features.add_optional("bytes_per_second", load.bytes_per_second);
    features.add_optional("request_bytes", load.request_bytes);
    features.add_optional("latency_seconds", load.latency_seconds);
    features.add_optional("baseline_latency_seconds", load.baseline_latency_seconds);
    features.add_optional("concurrency", load.concurrency);
    features.add_optional("utilization_ratio", load.utilization);
    match resource.features.as_deref() {
        Some(ResourceFeatures::Queue(queue)) => features.add_queue_features(queue),
        Some(ResourceFeatures::Link(link)) => {
            features.add_optional("speed_bytes_per_second", link.speed_bytes_per_second);
            features.add("storage_bytes_per_second", link.storage_bytes_per_second);
        }
        Some(ResourceFeatures::Service(service)) => {
            features.add("queue_length", service.queue_length);
            features.add("queue_wait_seconds", service.queue_wait_seconds);
            features.add("busy_thread_count", service.busy_thread_count);
        }
        Some(ResourceFeatures::NfsServer(server)) => {
            features.add("thread_count", server.thread_count);
            features.add_optional("starved_fraction", server.starved_fraction);
            features.add("wakeups_per_second", server.wakeups_per_second);
            features.add("working_thread_count", server.working_thread_count);
        }
        Some(ResourceFeatures::Stall(stall)) => {
            features.add("no_progress_seconds", stall.no_progress_seconds);
            features.add("timeout_seconds", stall.timeout_seconds);
        }
        None => {}
    }
    ResourceTrace {
        kind: resource.kind,
        name: resource.name.clone(),
        regime: resource.regime,
        cause: resource.cause,
        rule: resource.finding.as_ref().map(|finding| finding.rule.into()),
        is_symptom: resource.is_symptom,
        features: features.0,
    }
}

/// Collects the features that have a finite value.
#[derive(Default)]
struct FeatureList(Vec<Feature>);

impl FeatureList {
    fn add(&mut self, name: &'static str, value: impl Into<f64>) {
        self.add_optional(name, Some(value.into()));
    }

    fn add_optional(&mut self, name: &'static str, value: Option<f64>) {
        self.0.extend(value.filter(|value| value.is_finite()).map(|value| Feature { name, value }));
    }

    /// Adds the features of the latest interval of a queue. A flag is 1 or 0.
    fn add_queue_features(&mut self, queue: &QueueFeatures) {
        let queue_context = &queue.context;
        self.add("queue_depth", queue.queue_depth);
        self.add("has_queue", queue.has_queue);
        self.add("is_background", queue_context.is_background);
        self.add("has_io_bound_jobs", queue_context.has_io_bound_jobs);
        if let Some(latency) = queue.latency {
            self.add("is_baseline_measured", latency.is_baseline_measured());
            self.add("baseline_ratio", latency.baseline_ratio);
            self.add("cache_miss_ratio", latency.cache_miss_ratio);
            self.add("offered_load", latency.offered_load);
            self.add("peak_rate_ratio", latency.peak_rate_ratio);
        }
        self.add_optional("capacity_ratio", queue.capacity_ratio);
        self.add_optional("bytes_per_flush", queue.bytes_per_flush);
        self.add_optional("pending_flush_seconds", queue.pending_flush.map(|flush| flush.seconds));
        self.add_optional("peer_latency_ratio", queue_context.peers.map(|peers| peers.latency_ratio));
        self.add_optional("peer_load_ratio", queue_context.peers.map(|peers| peers.load_ratio));
        self.add_optional("cgroup_usage_ratio", queue_context.cgroup.as_ref().map(|cgroup| cgroup.usage_ratio));
        self.add_optional("slot_wait_seconds", queue_context.slot_wait.map(|wait| wait.wait_seconds));
        let Some(client) = queue_context.client else { return };
        self.add_optional("file_system_waiting_tasks", client.call_wait.map(|wait| wait.get_total()));
        self.add_optional("write_waiting_tasks", client.call_wait.map(|wait| wait.write));
        self.add_optional("reached_rpc_limit", client.reached_rpc_limit.map(|limit| limit.value as f64));
        if client.lock_requests_per_second > 0.0 {
            self.add("lock_requests_per_second", client.lock_requests_per_second);
            self.add_optional("blocking_callbacks_per_second", client.blocking_callbacks_per_second);
        }
        if let Some(cache) = client.write_cache {
            self.add("dirty_bytes", cache.dirty_bytes);
            self.add_optional("grant_bytes", cache.grant_bytes);
        }
    }
}
