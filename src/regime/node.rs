//! Reads the ranked resources and the wait of the node, and yields the [`NodeVerdict`].

use super::adapters::served_disks::ServedDisks;
use super::aggregate::select_root_cause;
use super::attribution::Attribution;
use super::attribution::disks::DiskConsumerTracker;
use super::attribution::lustre::attribute_server_load;
use super::condition::Condition;
use super::explain::{advice, evidence};
use super::features::NodeFeatures;
use super::finding::Finding;
use super::thresholds::Thresholds;
use super::verdict::{Cause, Confidence, NodeVerdict, Regime, Resource, ResourceKind, ResourceScope};
use crate::canary::status::CanaryStatus;
use crate::source::Sample;
use crate::source::lustre::JobReport;
use crate::util::ReadWrite;
use crate::util::format::escape_control_characters;

/// Everything that determines the verdict of one sample.
pub struct VerdictInputs<'a> {
    /// The counters and gauges of all sources.
    pub sample: &'a Sample,
    /// The status of each canary.
    pub canaries: &'a [CanaryStatus],
    /// The resources that are not idle, in order of decreasing severity.
    pub resources: &'a [Resource],
    /// The wait of the node.
    pub features: &'a NodeFeatures,
    /// The finding of `NODE_RULES` that has persisted.
    pub node_finding: Option<&'a Finding>,
    /// The conditions that hold, the most urgent first.
    pub conditions: &'a [Condition],
    /// The throughput of all storage, in bytes per second.
    pub bytes_per_second: ReadWrite<f64>,
    /// Whether jobs read or write a Lustre file system, even if the cache serves every call.
    pub has_file_system_calls: bool,
    /// The latest report on the jobs of a Lustre server, with its monotonic time in seconds.
    pub job_report: Option<(f64, &'a JobReport)>,
    /// The load of the cgroups on the saturated disks.
    pub disk_consumers: &'a DiskConsumerTracker,
    /// The verdict of the previous sample, unless there was none or a gap followed it.
    pub previous_verdict: Option<&'a NodeVerdict>,
    /// The tunable values of the classifier.
    pub thresholds: &'a Thresholds,
}

impl VerdictInputs<'_> {
    /// Returns the verdict, and the name of the rule that determines it.
    pub fn build_verdict(&self) -> (NodeVerdict, &'static str) {
        let root_cause = select_root_cause(self.resources, self.previous_verdict, self.thresholds);
        if let Some(resource) = root_cause
            && let Some(finding) = &resource.finding
        {
            (self.build_degraded_verdict(resource, finding), finding.rule.into())
        } else if let Some(error) = self.sample.find_storage_source_error() {
            let evidence = evidence::describe_source_error(error);
            let verdict =
                self.build_unknown_verdict(Cause::UnreadableSource, evidence, advice::build_source_error_advice(error));
            (verdict, Cause::UnreadableSource.into())
        } else if self.previous_verdict.is_none() {
            let evidence = evidence::FIRST_SAMPLE_EVIDENCE.into();
            (
                self.build_unknown_verdict(Cause::WarmingUp, evidence, advice::FIRST_SAMPLE_ADVICE.into()),
                Cause::WarmingUp.into(),
            )
        } else if let Some(finding) = self.node_finding {
            let evidence = evidence::describe_node_finding(finding);
            let verdict =
                self.build_unknown_verdict(finding.cause, evidence, advice::UNMEASURED_FILE_SYSTEM_ADVICE.into());
            (NodeVerdict { confidence: finding.confidence, ..verdict }, finding.rule.into())
        } else {
            (self.build_undegraded_verdict(), "no_wait")
        }
    }

    /// Returns a firm verdict of `regime`, without a resource and without texts.
    fn create_verdict(&self, regime: Regime) -> NodeVerdict {
        let time_ms = self.sample.time.unix_ms;
        let same_regime = self.previous_verdict.filter(|previous| previous.regime == regime);
        NodeVerdict {
            time_ms,
            regime,
            confidence: Confidence::Firm,
            since_ms: same_regime.map_or(time_ms, |previous| previous.since_ms),
            waiting_tasks: self.features.waiting_tasks,
            conditions: self.conditions.to_vec(),
            ..NodeVerdict::default()
        }
    }

    fn build_degraded_verdict(&self, resource: &Resource, finding: &Finding) -> NodeVerdict {
        let verdict = self.create_verdict(resource.regime);
        let mut evidence = evidence::describe_root_cause(resource, self.resources);
        let mut top_consumers = Vec::new();
        let server_attributions = self.attribute_server_load(resource, &verdict).unwrap_or_default();
        for attribution in self.disk_consumers.attribute_load(resource).into_iter().chain(server_attributions) {
            evidence += &format!("; {}", escape_control_characters(&attribution.description));
            top_consumers.extend(attribution.consumers);
        }
        top_consumers.sort_by(|left, right| right.ratio.total_cmp(&left.ratio));
        NodeVerdict {
            cause: resource.cause,
            resource: Some(resource.name.clone()),
            kind: Some(resource.kind),
            server: resource.server.clone(),
            scope: resource.scope,
            confidence: resource.confidence,
            utilization: resource.load.utilization,
            top_consumers,
            evidence,
            advice: advice::build_root_cause_advice(resource, finding),
            ..verdict
        }
    }

    fn build_unknown_verdict(&self, cause: Cause, evidence: String, advice: String) -> NodeVerdict {
        NodeVerdict { cause: Some(cause), evidence, advice, ..self.create_verdict(Regime::Unknown) }
    }

    /// Returns the verdict `idle` or `healthy`, which is firm only if no task can be waiting for storage unseen.
    fn build_undegraded_verdict(&self) -> NodeVerdict {
        let busiest_resource = self.resources.first();
        let is_idle = busiest_resource.is_none() && !self.has_file_system_calls;
        let mut evidence = if is_idle {
            evidence::IDLE_EVIDENCE.into()
        } else {
            evidence::describe_healthy_node(busiest_resource, self.bytes_per_second)
        };
        let unseen_wait_text = evidence::describe_unseen_wait(self.features, self.thresholds);
        if let Some(unseen_wait_text) = &unseen_wait_text {
            evidence += &format!("; {unseen_wait_text}");
        }
        // Many jobs that each wait a little have the same counters as a few that always wait.
        let has_waiting_tasks = self.features.waiting_tasks >= Some(self.thresholds.min_waiting_tasks);
        let is_firm = unseen_wait_text.is_none()
            && !has_waiting_tasks
            && busiest_resource.is_none_or(|resource| resource.confidence == Confidence::Firm);
        // A condition, or a probe error other than a timeout, does not change the regime, but requires operator action.
        let find_canary_advice = || self.canaries.iter().find_map(advice::build_canary_failure_advice);
        let fault_advice = advice::build_condition_advice(self.conditions).or_else(find_canary_advice);
        NodeVerdict {
            confidence: Confidence::from_is_firm(is_firm),
            utilization: busiest_resource.and_then(|resource| resource.load.utilization),
            evidence,
            advice: fault_advice.unwrap_or_else(|| advice::NO_ACTION_ADVICE.into()),
            ..self.create_verdict(if is_idle { Regime::Idle } else { Regime::Healthy })
        }
    }

    /// Returns the Lustre jobs and clients that load `resource`, if jobs are the cause and the job report covers the saturation. An
    /// earlier report could attribute the load to the wrong job.
    fn attribute_server_load(&self, resource: &Resource, verdict: &NodeVerdict) -> Option<Vec<Attribution>> {
        let (report_time, report) = self.job_report?;
        let report_age_seconds = self.sample.time.get_monotonic_seconds() - report_time;
        // The saturation began `enter_vote_count` samples before its first verdict.
        let saturation_seconds =
            verdict.time_ms.saturating_sub(verdict.since_ms) as f64 / 1e3 + self.thresholds.enter_vote_count;
        let covers_saturation = report_age_seconds + report.interval_seconds? * self.thresholds.report_overlap_fraction
            <= saturation_seconds;
        let is_caused_by_jobs = matches!(resource.cause, Some(Cause::OwnLoad | Cause::ServerThreads | Cause::LinkFull));
        // A shared disk can also be an NFS export or a SAN volume, which no Lustre job uses.
        let may_serve_jobs = || {
            resource.kind != ResourceKind::Disk || ServedDisks::new(self.sample).find_targets(&resource.name).is_some()
        };
        (covers_saturation && is_caused_by_jobs && resource.scope == ResourceScope::Shared && may_serve_jobs())
            .then(|| attribute_server_load(resource, report))
    }
}
