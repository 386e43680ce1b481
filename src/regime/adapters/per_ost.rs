//! Reads the per-OST probes of the canaries, and yields the stalled and slow OSTs, including those that no job uses.

use std::sync::Arc;

use super::canary::{SlowProbe, assess_probes};
use super::{AdapterContext, AdapterOutput};
use crate::canary::status::{OstProbeState, ProbeOperation};
use crate::regime::assessment::Assessment;
use crate::regime::features::ProbeFeatures;
use crate::regime::verdict::ResourceKind;
use crate::source::Sample;

/// Adds each OST to `output` whose probe is blocked, or whose last `slow_ost_read_count` reads were slow relative to the
/// median latency of all OSTs. The OST may have an assessment from its counters too.
pub fn assess_probed_osts(context: &AdapterContext, output: &mut AdapterOutput) {
    let now_ms = context.sample.time.monotonic_ms;
    for canary in context.canaries {
        let median_seconds = canary.compute_median_ost_latency_seconds(now_ms);
        for (name, probe) in canary.ost_probes.iter() {
            let state = probe.get_state(now_ms, canary.timeout_seconds);
            let is_slow = state == OstProbeState::Ok
                && f64::from(probe.slow_read_count) >= context.thresholds.slow_ost_read_count;
            let slow_probe = is_slow.then_some(SlowProbe {
                operation: ProbeOperation::Read,
                latency_seconds: probe.seconds,
                baseline_seconds: median_seconds,
            });
            let is_saturated_ost =
                |other: &Assessment| other.name == *name && other.get_regime().is_storage_saturated();
            let features = ProbeFeatures {
                overdue_seconds: (state == OstProbeState::Stalled)
                    .then(|| probe.get_wait_time_seconds(now_ms).unwrap_or(0.0)),
                timeout_seconds: canary.timeout_seconds,
                slow_operation: slow_probe.map(|probe| probe.operation),
                is_remote: true,
                is_storage_busy: state == OstProbeState::Stalled && output.assessments.iter().any(is_saturated_ost),
            };
            if let Some(assessment) = assess_probes(ResourceKind::Ost, name, features, slow_probe, context.thresholds) {
                output.assessments.push(Assessment { server: find_server(context.sample, name), ..assessment });
            }
        }
    }
}

fn find_server(sample: &Sample, target_name: &Arc<str>) -> Option<Arc<str>> {
    let targets = &sample.lustre_targets.get()?.targets;
    let index = targets.binary_search_by(|target| target.name.cmp(target_name)).ok()?;
    targets[index].find_server_nid().cloned()
}
