//! Builds the status document, which `/api/v1/status` serves as JSON and which the terminal and the page render.

mod canary;
mod jobs;
mod load_columns;

pub use canary::CanaryReport;
pub use jobs::{JobList, JobSummary};
pub use load_columns::{LOAD_COLUMNS, LoadColumn};

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::OutputSettings;
use crate::incident::{Incident, IncidentList};
use crate::monitor::Snapshot;
use crate::regime::{Confidence, NodeVerdict, Resource, ResourceScope};
use crate::util::format::{format_byte_rate, format_count, format_duration, format_time};

/// The maximum number of listed resources. Degraded resources with scope `node` are exempt, because the health check
/// requires them.
const MAX_RESOURCE_COUNT: usize = 64;
/// The maximum length of `NodeStatus::recent_incidents`.
const MAX_RECENT_INCIDENT_COUNT: usize = 20;

/// The verdict, resources, canaries and jobs of one node. The serialized form is a public interface.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    /// The node's regime with its evidence and advice, flattened into the top-level JSON object.
    #[serde(flatten)]
    pub verdict: NodeVerdict,
    /// The hostname, or `None` for a recording.
    pub host: Option<String>,
    /// The name of the recording, or `None` for a live node.
    pub recording: Option<String>,
    /// The number of physical CPU cores.
    #[serde(rename = "physical_cores")]
    pub physical_core_count: Option<usize>,
    /// The throughput target per physical core, in bytes per second.
    pub floor_per_core_bytes_per_second: f64,
    /// The read throughput of all storage, or `None` if a storage source is unreadable.
    pub read_bytes_per_second: Option<f64>,
    /// The write throughput of all storage, or `None` if a storage source is unreadable.
    pub write_bytes_per_second: Option<f64>,
    /// The resources that are not idle, most severe first.
    pub resources: Vec<Resource>,
    /// The number of active resources that `resources` does not list.
    #[serde(rename = "resources_omitted")]
    pub omitted_resource_count: usize,
    /// The latest `CanaryReport` of each canary.
    pub canaries: Vec<CanaryReport>,
    /// Warnings that are independent of the regime: a failed Lustre health check, or tunables that differ from the profile.
    pub notes: Vec<String>,
    /// On a Lustre server, the jobs that cause the load.
    pub lustre_jobs: JobList,
    /// On a compute node, the batch jobs with the most unused CPU time.
    pub batch_jobs: JobList,
    /// The sources that cannot be read.
    #[serde(rename = "problems")]
    pub source_errors: Vec<SourceErrorReport>,
    /// The Lustre and NFS mount points that no canary probes.
    pub mounts_without_canary: Vec<String>,
    /// The incident that started last, or `None` if no incident is known.
    pub last_incident: Option<Arc<Incident>>,
    /// The latest incidents, the newest first, for the page.
    #[serde(skip)]
    pub recent_incidents: Vec<Arc<Incident>>,
}

/// The error of one source that cannot be read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceErrorReport {
    /// The name of the source from `Snapshot::iter_source_health`.
    pub source: String,
    /// The `SourceState`, as its label value.
    pub state: String,
    /// The message of the error that occurred when `source` was read.
    pub detail: String,
    /// The remediation advice for the operator, serialized as `fix`.
    #[serde(rename = "fix")]
    pub advice: String,
}

impl NodeStatus {
    /// Builds the `NodeStatus` from `snapshot` and `settings`. `host` is `None` for a recording.
    pub fn new(snapshot: &Snapshot, settings: &OutputSettings, host: Option<String>) -> Self {
        let resources = select_resources(&snapshot.assessment.resources);
        let throughput = snapshot.get_throughput();
        Self {
            verdict: snapshot.assessment.verdict.clone(),
            host,
            recording: None,
            physical_core_count: snapshot.sample.topology.get().map(|topology| topology.physical_core_count),
            floor_per_core_bytes_per_second: snapshot.get_floor_per_core(settings),
            read_bytes_per_second: throughput.map(|rates| rates.read),
            write_bytes_per_second: throughput.map(|rates| rates.write),
            omitted_resource_count: snapshot.assessment.resources.len() - resources.len(),
            resources,
            canaries: snapshot.canaries.iter().map(|canary| CanaryReport::from_snapshot(canary, snapshot)).collect(),
            notes: collect_notes(snapshot),
            lustre_jobs: JobList::from_lustre_job_stats(snapshot),
            batch_jobs: JobList::from_batch_jobs(snapshot),
            source_errors: collect_source_errors(snapshot),
            mounts_without_canary: snapshot
                .find_mounts_without_canary()
                .iter()
                .map(|mount| mount.point.clone())
                .collect(),
            last_incident: None,
            recent_incidents: Vec::new(),
        }
    }

    /// Sets `last_incident` and `recent_incidents` from `list`.
    pub fn set_incidents(&mut self, list: &IncidentList) {
        self.last_incident = list.incidents.first().cloned();
        self.recent_incidents = list.incidents.iter().take(MAX_RECENT_INCIDENT_COUNT).cloned().collect();
    }

    /// Describes the start time, the server, the scope and the confidence of the verdict.
    pub fn describe_verdict_details(&self) -> String {
        let verdict = &self.verdict;
        let seconds = (verdict.time_ms.saturating_sub(verdict.since_ms).max(0) as f64 / 1e3).round();
        let mut parts = vec![format!("since {} ({})", format_time(verdict.since_ms), format_duration(seconds))];
        if let Some(server) = &verdict.server {
            parts.push(format!("server {server}"));
        }
        if verdict.regime.is_degraded() {
            parts.push(
                if verdict.scope == ResourceScope::Node { "this node only" } else { "shared with other nodes" }.into(),
            );
            parts.push(format!("confidence: {}", describe_confidence(verdict.confidence)));
        }
        parts.join(", ")
    }

    /// Describes the throughput per core relative to the floor. Returns `None` on a Lustre server, whose cores
    /// run no jobs, and if the throughput is unknown.
    pub fn describe_throughput_per_core(&self) -> Option<String> {
        if self.lustre_jobs.summary.is_some() {
            return None;
        }
        let core_count = self.physical_core_count?;
        let read_per_core = self.read_bytes_per_second? / core_count as f64;
        let write_per_core = self.write_bytes_per_second? / core_count as f64;
        let floor = self.floor_per_core_bytes_per_second;
        let comparison = if floor == 0.0 {
            String::new()
        } else if read_per_core + write_per_core >= floor {
            format!("; above the floor of {}", format_byte_rate(floor))
        } else if self.verdict.regime.is_degraded() {
            format!("; limited to less than the floor of {}", format_byte_rate(floor))
        } else {
            format!("; the jobs request less than the floor of {}", format_byte_rate(floor))
        };
        Some(format!(
            "{} read, {} written on each of {}{comparison}",
            format_byte_rate(read_per_core),
            format_byte_rate(write_per_core),
            format_count(core_count as u64, "core")
        ))
    }
}

/// Returns the display text for `confidence`. JSON and metric labels use the variant names.
pub fn describe_confidence(confidence: Confidence) -> &'static str {
    match confidence {
        Confidence::Firm => "high",
        Confidence::Tentative => "low",
    }
}

fn select_resources(resources: &[Resource]) -> Vec<Resource> {
    let mut selected = Vec::new();
    for (index, resource) in resources.iter().enumerate() {
        if index < MAX_RESOURCE_COUNT || (resource.scope == ResourceScope::Node && resource.regime.is_degraded()) {
            selected.push(resource.clone());
        }
    }
    selected
}

fn collect_source_errors(snapshot: &Snapshot) -> Vec<SourceErrorReport> {
    let mut reports = Vec::new();
    for (source, health) in snapshot.iter_source_health() {
        if let Some(error) = health.get_error_if_unreadable() {
            reports.push(SourceErrorReport {
                source: source.into(),
                state: <&str>::from(error.state).into(),
                detail: error.detail.clone(),
                advice: error.advice.into(),
            });
        }
    }
    reports
}

fn collect_notes(snapshot: &Snapshot) -> Vec<String> {
    let mut notes = Vec::new();
    if snapshot.sample.lustre.get().is_some_and(|lustre| lustre.is_healthy == Some(false)) {
        notes.push("Lustre's own health check fails; see dmesg".into());
    }
    let failed_findings = snapshot.get_audit_findings().iter().filter(|finding| !finding.is_compliant);
    let mut parameters: Vec<_> = failed_findings.map(|finding| &*finding.parameter).collect();
    parameters.dedup();
    if !parameters.is_empty() {
        notes.push(format!(
            "tunables differ from the profile: {}; `ioregime audit` prints the fix",
            parameters.join(", ")
        ));
    }
    notes
}
