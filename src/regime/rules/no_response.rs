//! The causes `no_response` and `recovery` of a queue: requests are outstanding and none completes.

use crate::regime::features::StallFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence, Regime};

/// The states of a Lustre import in which the client has reconnected and replays its requests.
const RECOVERY_STATES: [&str; 4] = ["REPLAY", "REPLAY_LOCKS", "REPLAY_WAIT", "RECOVER"];

/// Matches a queue that has made no progress for longer than its recent work explains.
pub fn detect_stall(stall: &StallFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let is_recovering = stall.lost_import_state.is_some_and(|state| RECOVERY_STATES.contains(&state));
    let may_be_slow_command = stall.is_background_request && stall.no_progress_seconds < thresholds.max_stall_seconds;
    (stall.no_progress_seconds >= stall.timeout_seconds).then(|| Finding {
        rule: Rule::NoCompletions,
        regime: Regime::Stalled,
        cause: if is_recovering { Cause::Recovery } else { Cause::NoResponse },
        confidence: Confidence::from_is_firm(stall.has_in_flight_gauge && !may_be_slow_command),
        evidence: Evidence::NoCompletions {
            seconds: stall.no_progress_seconds,
            lost_import_state: stall.lost_import_state,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lack_of_progress_matches_from_timeout_and_names_recovery_during_replay() {
        for (no_progress_seconds, has_in_flight_gauge, lost_import_state, expected) in [
            (4.0, true, None, None),
            (5.0, true, None, Some((Cause::NoResponse, Confidence::Firm))),
            (5.0, false, None, Some((Cause::NoResponse, Confidence::Tentative))),
            (9.0, true, Some("DISCONN"), Some((Cause::NoResponse, Confidence::Firm))),
            (9.0, true, Some("REPLAY_WAIT"), Some((Cause::Recovery, Confidence::Firm))),
        ] {
            let stall = StallFeatures {
                no_progress_seconds,
                timeout_seconds: 5.0,
                has_in_flight_gauge,
                is_background_request: false,
                lost_import_state,
            };
            let finding = detect_stall(&stall, &Thresholds::default());
            assert_eq!(finding.map(|finding| (finding.cause, finding.confidence)), expected, "{stall:?}");
        }
    }
}
