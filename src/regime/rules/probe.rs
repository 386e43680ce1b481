//! The causes that a canary shows for storage which the kernel's counters do not cover.

use crate::canary::status::ProbeOperation;
use crate::regime::features::ProbeFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence, Regime};

/// Matches a probe that has exceeded its timeout. On storage that completes other requests, the probe is only queued.
///
/// A probe consists of several requests, so one that is just overdue may be making progress, and that stall is tentative.
pub fn detect_probe_timeout(probe: &ProbeFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let seconds = probe.overdue_seconds?;
    let evidence = Evidence::ProbeTimeout { seconds };
    let (regime, cause, confidence) = if probe.is_storage_busy {
        (Regime::Latency, Cause::SynchronousIo, Confidence::Tentative)
    } else {
        let is_far_overdue = seconds >= thresholds.stall_latency_ratio * probe.timeout_seconds;
        (Regime::Stalled, Cause::NoResponse, Confidence::from_is_firm(is_far_overdue))
    };
    Some(Finding { rule: Rule::ProbeTimeout, regime, cause, confidence, evidence })
}

/// Matches consecutive slow probes. A few requests prove little, so the finding is tentative.
pub fn detect_slow_probe(probe: &ProbeFeatures, _thresholds: &Thresholds) -> Option<Finding> {
    let operation = probe.slow_operation?;
    Some(Finding {
        rule: Rule::SlowProbe,
        regime: if probe.is_remote && operation == ProbeOperation::Metadata { Regime::Metadata } else { Regime::Iops },
        cause: if probe.is_remote { Cause::ExternalLoad } else { Cause::SlowDevice },
        confidence: Confidence::Tentative,
        evidence: Evidence::SlowProbe { operation: operation.into() },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::rules::{PROBE_RULES, apply_rules};

    #[test]
    fn timeout_precedes_slow_probe_and_cause_depends_on_location() {
        let (read, metadata) = (Some(ProbeOperation::Read), Some(ProbeOperation::Metadata));
        for (overdue_seconds, slow_operation, is_remote, is_storage_busy, expected) in [
            (Some(12.0), read, true, false, Some((Regime::Stalled, Cause::NoResponse))),
            (Some(12.0), None, false, true, Some((Regime::Latency, Cause::SynchronousIo))),
            (None, read, true, false, Some((Regime::Iops, Cause::ExternalLoad))),
            (None, metadata, true, false, Some((Regime::Metadata, Cause::ExternalLoad))),
            (None, metadata, false, false, Some((Regime::Iops, Cause::SlowDevice))),
            (None, None, true, false, None),
        ] {
            let probe =
                ProbeFeatures { overdue_seconds, timeout_seconds: 5.0, slow_operation, is_remote, is_storage_busy };
            let finding = apply_rules(PROBE_RULES, &probe, &Thresholds::default());
            assert_eq!(finding.map(|finding| (finding.regime, finding.cause)), expected, "{probe:?}");
        }
    }

    #[test]
    fn stall_is_firm_from_twice_the_timeout() {
        for (seconds, expected) in
            [(5.0, Confidence::Tentative), (9.0, Confidence::Tentative), (10.0, Confidence::Firm)]
        {
            let probe =
                ProbeFeatures { overdue_seconds: Some(seconds), timeout_seconds: 5.0, ..ProbeFeatures::default() };
            let finding = detect_probe_timeout(&probe, &Thresholds::default());
            assert_eq!(finding.map(|finding| finding.confidence), Some(expected), "{seconds} s");
        }
    }
}
