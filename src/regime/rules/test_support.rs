//! Features for the table tests of the rules.

pub use crate::regime::features::{ClientFeatures, QueueFeatures, WriteCache};
use crate::regime::finding::Finding;
pub use crate::regime::model::comparison::LatencyComparison;
pub use crate::regime::model::latency_estimate::{BaselineLatency, BaselineSource};
use crate::regime::verdict::Confidence;
pub use crate::regime::verdict::Confidence::{Firm, Tentative};
pub use crate::regime::wait::lustre::CallWait;

/// One mebibyte.
pub const MIB: f64 = 1024.0 * 1024.0;

/// Returns a comparison in which the latency is `baseline_ratio` times a baseline from `source`, and `reference_ratio`
/// times both a cache miss and the prior. The load is too low to explain a queue.
pub fn create_latency(baseline_ratio: f64, reference_ratio: f64, source: BaselineSource) -> Option<LatencyComparison> {
    Some(LatencyComparison {
        baseline: BaselineLatency { seconds: 0.01, best_seconds: 0.01, queue_depth: 1.0, source },
        baseline_ratio,
        cache_miss_ratio: reference_ratio,
        prior_ratio: reference_ratio,
        ..LatencyComparison::default()
    })
}

/// Returns a timed queue with a sustained load of `concurrency` small requests at `latency`.
pub fn create_queue(concurrency: f64, latency: Option<LatencyComparison>) -> QueueFeatures {
    QueueFeatures {
        concurrency,
        queue_depth: concurrency.max(1.0),
        is_sustained: true,
        has_queue: concurrency >= 1.5,
        is_timed: true,
        latency,
        ..QueueFeatures::default()
    }
}

/// Returns a Lustre target at its baseline latency, on a client with the features `client`.
pub fn create_target(client: ClientFeatures) -> QueueFeatures {
    let mut queue = create_queue(1.0, create_latency(1.0, 1.0, BaselineSource::Unloaded));
    queue.context.client = Some(client);
    queue
}

/// Returns the confidence of `finding`, or `None` if the rule did not match.
pub fn get_confidence(finding: Option<Finding>) -> Option<Confidence> {
    finding.map(|finding| finding.confidence)
}
