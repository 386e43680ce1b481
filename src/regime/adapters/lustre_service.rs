//! Reads the thread pools of a Lustre server and the recovery state of its targets, and yields their assessments.

use std::sync::Arc;

use super::service_sample::{ServiceSample, TargetOperation};
use super::{AdapterContext, AdapterOutput};
use crate::regime::assessment::Assessment;
use crate::regime::features::{RequestKind, ResourceFeatures, ServiceFeatures, StallFeatures};
use crate::regime::model::activity::ActivityTracker;
use crate::regime::model::flow::{MAX_SAMPLE_GAP_SECONDS, RequestFlow};
use crate::regime::model::stall::NoProgressTimer;
use crate::regime::rules::{RECOVERY_RULES, SERVICE_RULES, STALL_RULES, apply_rules};
use crate::regime::thresholds::Thresholds;
use crate::regime::tracker_map::TrackerMap;
use crate::regime::verdict::{ResourceKind, ResourceLoad};
use crate::regime::votes::FindingVotes;
use crate::source::lustre::{LustreServer, RpcService, TargetKind};

/// The state of the services `ost_io` and `mdt`, each of which serves all targets of its kind.
#[derive(Debug, Default)]
pub struct LustreServiceAdapter {
    services: TrackerMap<&'static str, ServiceState>,
}

#[derive(Debug, Default)]
struct ServiceState {
    previous_sample: Option<ServiceSample>,
    /// The flows summed by `add_with_decay`. While the service is saturated, only saturated intervals are added.
    recent_flow: RequestFlow,
    busiest_operation: Option<TargetOperation>,
    features: Option<Arc<ResourceFeatures>>,
    votes: FindingVotes,
    /// The number of requests dequeued since the last completion, which is a lower bound on the outstanding requests.
    outstanding_count: u64,
    no_progress: NoProgressTimer,
    activity: ActivityTracker,
}

impl LustreServiceAdapter {
    /// Adds the services that are not idle, and the targets in recovery, to `output`.
    pub fn assess_services(&mut self, context: &AdapterContext, output: &mut AdapterOutput) {
        if let Some(server) = context.sample.lustre_server.get() {
            for (name, service) in server.iter_readable_services().filter(|(_, service)| service.target_kind.is_some())
            {
                let state = self.services.get_or_insert_with(name, ServiceState::default);
                if state.process_sample(name, service, server, context) {
                    output.assessments.extend(state.assess(name, context));
                }
            }
            for (name, target) in server.targets.iter() {
                let finding = target
                    .recovery
                    .as_ref()
                    .and_then(|recovery| apply_rules(RECOVERY_RULES, recovery, context.thresholds));
                if finding.is_some() {
                    output.assessments.push(Assessment::new(
                        ResourceKind::Service,
                        name,
                        ResourceLoad::default(),
                        finding,
                    ));
                }
            }
        }
        self.services.remove_absent_trackers();
    }
}

impl ServiceState {
    /// Applies the rules to the interval since the previous sample. Returns whether there is such an interval.
    fn process_sample(
        &mut self,
        service_name: &'static str,
        service: &RpcService,
        server: &LustreServer,
        context: &AdapterContext,
    ) -> bool {
        let AdapterContext { now, thresholds, .. } = *context;
        let previous =
            self.previous_sample.take().filter(|previous| now - previous.read_time <= MAX_SAMPLE_GAP_SECONDS);
        let current = self.previous_sample.insert(ServiceSample::new(now, service, server));
        let Some(previous) = previous else { return false };
        let flow = current.compute_flow_since(&previous);
        let total = flow.sum_all_classes();
        if let Some(busiest_operation) = current.find_busiest_operation_since(&previous) {
            self.activity.record_flow(now, &flow, false, thresholds);
            self.busiest_operation = Some(busiest_operation);
        }
        // Only `ost_io` times every request, so only its completions are countable.
        if service.target_kind == Some(TargetKind::Ost) {
            let completed_count = current.completion_count.saturating_sub(previous.completion_count);
            let carried_count = if completed_count == 0 { self.outstanding_count } else { 0 };
            self.outstanding_count =
                (total.op_count as u64).saturating_add(carried_count).saturating_sub(completed_count);
            self.no_progress.add_sample(now, current.completion_count, self.outstanding_count);
        }
        if !flow.has_completions() && self.activity.is_active(now) {
            self.votes.repeat_last_vote(thresholds);
            return true;
        }

        let partition_count = server.cpu_partition_count;
        let sampled_busy_count =
            (current.busy_thread_sum - previous.busy_thread_sum) / total.op_count.max(1.0) * partition_count as f64;
        let timed_busy_count = (current.service_seconds - previous.service_seconds) / flow.duration_seconds;
        let features = ServiceFeatures {
            service_name,
            operation: self
                .busiest_operation
                .as_ref()
                .map_or_else(Arc::default, |busiest| busiest.operation.as_str().into()),
            request_kind: get_request_kind(service, &flow, thresholds),
            queue_length: flow.get_concurrency(),
            queue_wait_seconds: total.latency_sum / total.op_count.max(1.0),
            busy_thread_count: sampled_busy_count.max(timed_busy_count),
            threads_max: service.threads_max,
            partition_count,
        };
        let finding = apply_rules(SERVICE_RULES, &features, thresholds);
        self.votes.add_findings(finding.as_slice(), thresholds);
        if finding.is_some() || self.votes.find_active_finding().is_none() {
            self.recent_flow.add_with_decay(&flow);
        }
        self.features = Some(Arc::new(ResourceFeatures::Service(features)));
        true
    }

    /// Returns the assessment, named `service_name` if the service is stalled and after its busiest target otherwise.
    fn assess(&self, service_name: &'static str, context: &AdapterContext) -> Option<Assessment> {
        let thresholds = context.thresholds;
        if let Some(no_progress_seconds) = self.no_progress.get_no_progress_seconds() {
            // A write can wait for the running commit and then for its own.
            let timeout_seconds = thresholds.commit_latency_ratio * thresholds.remote_stall_seconds;
            let features = StallFeatures {
                no_progress_seconds,
                timeout_seconds,
                has_in_flight_gauge: true,
                is_background_request: false,
                lost_import_state: None,
            };
            if let Some(finding) = apply_rules(STALL_RULES, &features, thresholds) {
                let load = ResourceLoad { concurrency: Some(self.outstanding_count as f64), ..ResourceLoad::default() };
                return Some(Assessment {
                    features: Some(Arc::new(ResourceFeatures::Stall(features))),
                    ..Assessment::new(ResourceKind::Service, &service_name.into(), load, Some(finding))
                });
            }
        }
        let finding = self.votes.find_active_finding();
        if finding.is_none() && !self.activity.is_active(context.now) {
            return None;
        }
        let target_name = &self.busiest_operation.as_ref()?.target_name;
        Some(Assessment {
            features: self.features.clone(),
            ..Assessment::new(ResourceKind::Service, target_name, self.recent_flow.to_load(), finding.cloned())
        })
    }
}

fn get_request_kind(service: &RpcService, flow: &RequestFlow, thresholds: &Thresholds) -> RequestKind {
    if service.target_kind == Some(TargetKind::Mdt) {
        RequestKind::Metadata
    } else if flow.sum_data_classes().get_mean_size() > thresholds.large_request_bytes {
        RequestKind::Large
    } else {
        RequestKind::Small
    }
}
