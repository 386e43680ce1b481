//! The cause `synchronous_io`: jobs wait for one request or fsync after another.

use crate::regime::features::QueueFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence, Regime};

/// Matches a resource on which jobs spend most of their time. No earlier rule has shown a limit, but the finding is
/// firm only if the latency proves that the resource has headroom.
pub fn detect_synchronous_io(queue: &QueueFeatures, thresholds: &Thresholds) -> Option<Finding> {
    queue.context.has_io_bound_jobs.then(|| Finding {
        rule: Rule::SynchronousIo,
        regime: Regime::Latency,
        cause: Cause::SynchronousIo,
        confidence: Confidence::from_is_firm(queue.has_proven_headroom(thresholds)),
        evidence: Evidence::SynchronousWait {
            target_count: queue.context.striped_target_count.unwrap_or(1),
            is_flush_bound: queue.bytes_per_flush.is_some(),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::rules::test_support::*;

    #[test]
    fn io_bound_jobs_are_firm_only_near_unloaded_baseline() {
        for (has_io_bound_jobs, baseline_ratio, source, expected) in [
            (true, 1.1, BaselineSource::Unloaded, Some(Firm)),
            (true, 5.0, BaselineSource::Unloaded, Some(Tentative)),
            (true, 1.0, BaselineSource::Loaded, Some(Tentative)),
            (false, 1.1, BaselineSource::Unloaded, None),
        ] {
            let mut queue = create_queue(1.0, create_latency(baseline_ratio, 0.5, source));
            queue.context.has_io_bound_jobs = has_io_bound_jobs;
            assert_eq!(get_confidence(detect_synchronous_io(&queue, &Thresholds::default())), expected, "{queue:?}");
        }
    }
}
