//! The cause `server_threads` of an NFS server: calls arrive while no `nfsd` thread is idle.

use crate::regime::features::NfsServerFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::model::flow::is_majority;
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence};

/// Matches a server whose threads are busy throughout the interval, unless saturated storage is what occupies them.
///
/// Calls also find no idle thread during a short burst. After a burst all threads sleep and must be woken again, so
/// either fewer wake-ups than threads or the threads' measured work must show that the load is sustained.
pub fn detect_busy_nfsd_threads(server: &NfsServerFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let starved_fraction = server.starved_fraction?;
    let is_sustained = server.wakeups_per_second < server.thread_count
        || is_majority(server.working_thread_count, server.thread_count);
    let is_exhausted = starved_fraction >= thresholds.starved_call_fraction && is_sustained;
    (is_exhausted && !server.is_storage_saturated).then(|| Finding {
        rule: Rule::NfsdThreads,
        regime: server.request_kind.get_saturated_regime(),
        cause: Cause::ServerThreads,
        confidence: Confidence::from_is_firm(server.has_storage_headroom),
        evidence: Evidence::NfsdThreadsBusy { thread_count: server.thread_count as u64, starved_fraction },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::rules::test_support::*;

    #[test]
    fn starved_calls_match_only_if_sustained_and_storage_is_unsaturated() {
        for (starved_fraction, wakeups_per_second, working_thread_count, storage, expected) in [
            (Some(1.0), 0.0, 0.0, (false, true), Some(Firm)),
            (Some(1.0), 0.0, 8.0, (false, false), Some(Tentative)),
            (Some(0.9), 500.0, 7.0, (false, true), Some(Firm)),
            (Some(0.9), 10.0, 0.5, (false, true), None),
            (Some(0.5), 0.0, 8.0, (false, true), None),
            (Some(1.0), 0.0, 8.0, (true, false), None),
            (None, 0.0, 8.0, (false, true), None),
        ] {
            let server = NfsServerFeatures {
                thread_count: 8.0,
                starved_fraction,
                wakeups_per_second,
                working_thread_count,
                is_storage_saturated: storage.0,
                has_storage_headroom: storage.1,
                ..NfsServerFeatures::default()
            };
            assert_eq!(
                get_confidence(detect_busy_nfsd_threads(&server, &Thresholds::default())),
                expected,
                "{server:?}"
            );
        }
    }
}
