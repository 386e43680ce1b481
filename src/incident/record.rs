//! The record of one incident. Its field names are JSON keys, both in the output and in the stored files.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::regime::{Cause, ConditionKind, NodeVerdict, Regime};

/// A period in which the node was saturated or stalled, or in which one kind of condition held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    /// The start time in UTC as `YYYYMMDD-HHMMSS`, followed by `condition` if there is one.
    pub id: String,
    /// The Unix time of the first affected sample, in milliseconds.
    pub start_ms: i64,
    /// The Unix time of the last affected sample, or `None` while the incident is ongoing.
    pub end_ms: Option<i64>,
    /// The Unix time of the latest affected sample. It is the end of an incident during which the daemon was killed.
    pub last_seen_ms: i64,
    /// The kind of condition that the incident tracks, or `None` for a saturation or stall.
    pub condition: Option<ConditionKind>,
    /// The verdict at the peak of the worst episode, with the first few conditions of each kind.
    #[serde(flatten)]
    pub verdict: NodeVerdict,
    /// The number of conditions at the peak that `verdict` does not list.
    #[serde(rename = "conditions_omitted")]
    pub omitted_condition_count: usize,
    /// The batch jobs that waited for storage at the peak, except those in `NodeVerdict::top_consumers`.
    pub victims: Vec<Victim>,
    /// The total duration of all episodes, which excludes the quiet time between them.
    pub active_seconds: f64,
    /// The number of episodes, including those that `episodes` does not list.
    pub episode_count: u64,
    /// The latest episode and the worst earlier ones, in order of time.
    pub episodes: Vec<IncidentEpisode>,
    /// The path of the recording, or `None` if none is stored.
    pub recording: Option<String>,
    /// The Unix time of the last sample in `recording`.
    pub recording_end_ms: Option<i64>,
}

/// Consecutive samples of an incident that have the same regime, cause and resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IncidentEpisode {
    /// The Unix time of the first sample, in milliseconds.
    pub start_ms: i64,
    /// The Unix time of the last sample, in milliseconds.
    pub end_ms: i64,
    /// The regime, or `None` in the incident of a condition.
    pub regime: Option<Regime>,
    /// The cause of `regime`.
    pub cause: Option<Cause>,
    /// The resource of the verdict, or the first resource that has the condition.
    pub resource: Option<Arc<str>>,
    /// The task-seconds of storage wait on the node.
    pub wait_seconds: f64,
}

/// A batch job that waited for storage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Victim {
    /// The job id. It is outside text, which may contain control characters.
    pub id: String,
    /// The CPU usage and the wait of the job, as text for an operator.
    pub summary: String,
    /// The other fields of the job's entry in the status document, which can differ between releases.
    #[serde(flatten)]
    pub measurements: serde_json::Map<String, serde_json::Value>,
}

/// The incidents of one node. The serialized form is a public interface.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IncidentList {
    /// The incidents, the newest first.
    pub incidents: Vec<Arc<Incident>>,
    /// The reason why stored incidents are missing from `incidents`, or why listed incidents are not stored.
    pub store_error: Option<String>,
}

impl Incident {
    /// Returns the time from the first to the latest affected sample.
    pub fn get_duration_seconds(&self) -> f64 {
        self.last_seen_ms.saturating_sub(self.start_ms).max(0) as f64 / 1e3
    }

    /// Returns the regime or condition with its resource, such as `iops on sda`. Control characters are not escaped.
    pub fn get_title(&self) -> String {
        let (name, resource) = match self.condition {
            Some(kind) => {
                let condition = self.verdict.conditions.iter().find(|condition| condition.kind == kind);
                (<&str>::from(kind), condition.map(|condition| &condition.resource))
            }
            None => (<&str>::from(self.verdict.regime), self.verdict.resource.as_ref()),
        };
        resource.map_or_else(|| name.into(), |resource| format!("{name} on {resource}"))
    }
}
