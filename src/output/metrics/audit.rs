//! Exports the findings of the periodic tunable audit as `audit_*` gauges, one series for each parameter.

use super::family::metrics;
use crate::config::OutputSettings;
use crate::monitor::Snapshot;

metrics! {
    MISMATCHES: GAUGE "audit_mismatches" [parameter] "Number of devices on which the tunable differs from the configured audit profile.";
    UNREADABLE: GAUGE "audit_unreadable" [parameter] "1 if the audit could not read the tunable on at least one device, else 0.";
}

/// Adds the `MISMATCHES` and `UNREADABLE` series of each audited parameter to `collector`.
pub fn collect_series(collector: &mut SeriesCollector, snapshot: &Snapshot, _settings: &OutputSettings) {
    for findings in snapshot.get_audit_findings().chunk_by(|left, right| left.parameter == right.parameter) {
        let parameter = &findings[0].parameter;
        let mismatches = findings.iter().filter(|finding| finding.is_mismatch());
        collector.add_series(MISMATCHES, [parameter], mismatches.map(|finding| finding.device_count).sum::<usize>());
        collector.add_series(UNREADABLE, [parameter], findings.iter().any(|finding| finding.actual.is_none()));
    }
}
