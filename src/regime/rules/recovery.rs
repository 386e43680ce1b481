//! The cause `recovery` on a server: a target accepts no new request until its clients have replayed theirs.

use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence, Regime};
use crate::source::lustre::RecoveryStatus;

/// Matches a target in recovery. A target in `WAITING_FOR_CLIENTS` has no connected client, so it blocks no request.
pub fn detect_recovery(recovery: &RecoveryStatus, _thresholds: &Thresholds) -> Option<Finding> {
    matches!(recovery.status, "RECOVERING" | "WAITING").then(|| Finding {
        rule: Rule::Recovery,
        regime: Regime::Stalled,
        cause: Cause::Recovery,
        confidence: Confidence::Firm,
        evidence: Evidence::TargetRecovery {
            status: recovery.status,
            remaining_seconds: recovery.remaining_seconds,
            clients: recovery.clients,
            awaited_targets: recovery.awaited_targets.clone(),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_target_with_blocked_clients_matches() {
        for (status, expected) in
            [("RECOVERING", true), ("WAITING", true), ("WAITING_FOR_CLIENTS", false), ("COMPLETE", false)]
        {
            let recovery =
                RecoveryStatus { awaited_targets: Vec::new(), status, remaining_seconds: None, clients: None };
            assert_eq!(detect_recovery(&recovery, &Thresholds::default()).is_some(), expected, "{status}");
        }
    }
}
