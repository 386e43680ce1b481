//! The causes `server_threads` and `own_load` of a server's thread pool: requests wait for a thread.

use crate::regime::features::ServiceFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence};

/// Matches a service in which requests wait for a thread while all threads are busy, or longer than they are served.
pub fn detect_service_queue(service: &ServiceFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let is_pool_exhausted = service.threads_max.is_some_and(|threads_max| {
        let usable_count = threads_max as f64 - thresholds.reserved_thread_count * service.partition_count as f64;
        service.busy_thread_count >= (1.0 - thresholds.rate_tolerance_fraction) * usable_count
    });
    // By Little's law, the queue length exceeds the busy threads exactly when the wait exceeds the service time.
    let min_queue_length = if is_pool_exhausted { 1.0 } else { service.busy_thread_count.max(1.0) };
    let has_queue =
        service.queue_length >= min_queue_length && service.queue_wait_seconds > thresholds.thread_wakeup_seconds;
    has_queue.then(|| Finding {
        rule: Rule::ServiceQueue,
        regime: service.request_kind.get_saturated_regime(),
        cause: if is_pool_exhausted { Cause::ServerThreads } else { Cause::OwnLoad },
        confidence: Confidence::Firm,
        evidence: Evidence::ServiceQueue {
            service_name: service.service_name,
            operation: service.operation.clone(),
            busy_thread_count: service.busy_thread_count,
            threads_max: service.threads_max,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queue_names_server_threads_only_if_pool_is_exhausted() {
        for (queue_length, queue_wait_seconds, busy_thread_count, threads_max, expected) in [
            (4.0, 0.2, 2.0, 4, Some(Cause::ServerThreads)),
            (2.0, 0.02, 500.0, 512, Some(Cause::ServerThreads)),
            (20.0, 0.02, 8.0, 512, Some(Cause::OwnLoad)),
            (20.0, 0.02, 64.0, 512, None),
            (5.0, 0.000_3, 1.0, 512, None),
            (5.0, 0.005, 1.0, 512, Some(Cause::OwnLoad)),
        ] {
            let service = ServiceFeatures {
                queue_length,
                queue_wait_seconds,
                busy_thread_count,
                threads_max: Some(threads_max),
                partition_count: 1,
                ..ServiceFeatures::default()
            };
            let finding = detect_service_queue(&service, &Thresholds::default());
            assert_eq!(finding.map(|finding| finding.cause), expected, "{service:?}");
        }
    }
}
