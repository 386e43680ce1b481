//! The values, the resource and the evidence of one sample, which the page plots and shows on request.

use std::sync::Arc;

use crate::monitor::Snapshot;
use crate::regime::{Cause, ConditionKind, Consumer, Regime, Resource, ResourceKind, ResourceLoad};
use crate::util::ReadWrite;

/// The limit on each stored text, which bounds the size of a point for any resource name.
const MAX_TEXT_BYTES: usize = 400;
const MAX_CONSUMER_COUNT: usize = 3;

/// One or more consecutive samples, represented by the most severe of them.
#[derive(Clone, Debug, Default)]
pub struct HistoryPoint {
    /// The monotonic time of the first sample, in milliseconds.
    pub monotonic_ms: u64,
    /// The Unix time of the first sample, in milliseconds.
    pub unix_ms: i64,
    /// The most urgent condition of all samples.
    pub condition: Option<ConditionKind>,
    /// The sample with the most severe regime, and among those the one with the most waiting tasks. A mean would mix
    /// the values of different resources, and would match no evidence.
    pub sample: SampleSummary,
    pub(super) sample_count: u32,
}

/// The part of a `Snapshot` that the history retains for each point.
#[derive(Clone, Debug, Default)]
pub struct SampleSummary {
    /// The Unix time of the sample, in milliseconds.
    pub unix_ms: i64,
    /// The regime of the node.
    pub regime: Regime,
    /// The reason for `regime`.
    pub cause: Option<Cause>,
    /// The mean number of tasks that wait for storage, or `None` if unknown.
    pub waiting_tasks: Option<f64>,
    /// The storage throughput of the node, or `None` if unknown.
    pub bytes_per_second: Option<ReadWrite<f64>>,
    /// The resource that the evidence describes, or `None` if no resource is in use. It is boxed, so that the points of
    /// an idle node are small.
    pub resource: Option<Box<PlottedResource>>,
    /// The first `MAX_CONSUMER_COUNT` of `NodeVerdict::top_consumers`.
    pub top_consumers: Box<[Consumer]>,
    /// `NodeVerdict::evidence`, truncated to `MAX_TEXT_BYTES`.
    pub evidence: Arc<str>,
}

/// The resource that a verdict names, or else the busiest resource.
#[derive(Clone, Debug)]
pub struct PlottedResource {
    /// The name of the resource, truncated to `MAX_TEXT_BYTES`.
    pub name: Arc<str>,
    /// The type of the resource.
    pub kind: ResourceKind,
    /// The rates, latency and concurrency of the resource.
    pub load: ResourceLoad,
}

impl HistoryPoint {
    /// Creates the point of `snapshot`. It shares the allocation of its evidence with `previous` if the texts are equal.
    pub(super) fn from_snapshot(snapshot: &Snapshot, previous: Option<&Self>) -> Self {
        let verdict = &snapshot.assessment.verdict;
        let equal_evidence = previous.map(|point| &point.sample.evidence).filter(|text| ***text == verdict.evidence);
        let copy_consumer = |consumer: &Consumer| Consumer { name: truncate_text(&consumer.name), ..consumer.clone() };
        let sample = SampleSummary {
            unix_ms: snapshot.sample.time.unix_ms,
            regime: verdict.regime,
            cause: verdict.cause,
            waiting_tasks: verdict.waiting_tasks,
            bytes_per_second: snapshot.get_throughput(),
            resource: find_plotted_resource(snapshot).map(|resource| {
                let name = truncate_text(&resource.name);
                Box::new(PlottedResource { name, kind: resource.kind, load: resource.load })
            }),
            top_consumers: verdict.top_consumers.iter().take(MAX_CONSUMER_COUNT).map(copy_consumer).collect(),
            evidence: equal_evidence.cloned().unwrap_or_else(|| truncate_text(&verdict.evidence.as_str().into())),
        };
        Self {
            monotonic_ms: snapshot.sample.time.monotonic_ms,
            unix_ms: snapshot.sample.time.unix_ms,
            condition: verdict.conditions.first().map(|condition| condition.kind),
            sample,
            sample_count: 1,
        }
    }

    /// Extends this point by the samples of `later`.
    pub(super) fn merge_point(&mut self, later: Self) {
        let get_rank = |sample: &SampleSummary| (sample.regime.get_severity(), sample.waiting_tasks);
        if get_rank(&later.sample) > get_rank(&self.sample) {
            self.sample = later.sample;
        }
        self.condition = self.condition.into_iter().chain(later.condition).min();
        self.sample_count += later.sample_count;
    }
}

fn find_plotted_resource(snapshot: &Snapshot) -> Option<&Resource> {
    let verdict = &snapshot.assessment.verdict;
    let resources = &snapshot.assessment.resources;
    let is_named =
        |resource: &&Resource| Some(&resource.name) == verdict.resource.as_ref() && Some(resource.kind) == verdict.kind;
    resources.iter().find(is_named).or(resources.first())
}

/// Returns `text`, or its first `MAX_TEXT_BYTES` and an ellipsis.
fn truncate_text(text: &Arc<str>) -> Arc<str> {
    if text.len() <= MAX_TEXT_BYTES {
        return text.clone();
    }
    format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_truncated_at_character_boundary() {
        assert_eq!(&*truncate_text(&"sda".into()), "sda");
        assert_eq!(*truncate_text(&"€".repeat(1000).into()), "€".repeat(MAX_TEXT_BYTES / 3) + "…");
    }
}
