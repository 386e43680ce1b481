//! Reads the conditions of a verdict, and yields their series.

use super::cap::get_max_degraded_count;
use super::family::metrics;
use crate::config::OutputSettings;
use crate::monitor::Snapshot;

metrics! {
    CONDITION: GAUGE "condition" [condition, resource] "1 while a condition holds for a resource. A condition is a fault that gives errors instead of slowness.";
}

/// Adds the condition series of `snapshot` to `collector`. The cap applies to each kind of condition, so that no kind
/// displaces another.
pub fn collect_series(collector: &mut SeriesCollector, snapshot: &Snapshot, settings: &OutputSettings) {
    for conditions in snapshot.assessment.verdict.conditions.chunk_by(|left, right| left.kind == right.kind) {
        let kind = conditions[0].kind.into();
        for condition in conditions.iter().take(get_max_degraded_count(settings)) {
            collector.add_series(CONDITION, [kind, &condition.resource], true);
        }
    }
}
