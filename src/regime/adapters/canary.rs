//! Reads the probe results of the canaries, and yields assessments of storage that the kernel's counters do not cover.

use std::sync::Arc;

use strum::{EnumCount, VariantArray};

use super::canary_io::{CanaryIo, ProbeCounter};
use super::{AdapterContext, AdapterOutput};
use crate::canary::status::{CanaryStatus, ProbeOperation, is_slow_probe};
use crate::regime::assessment::Assessment;
use crate::regime::dependency::is_mount_backed_by;
use crate::regime::features::ProbeFeatures;
use crate::regime::model::probe_baseline::ProbeLatencyBaseline;
use crate::regime::model::store::BaselineStore;
use crate::regime::rules::{PROBE_RULES, apply_rules};
use crate::regime::thresholds::Thresholds;
use crate::regime::tracker_map::TrackerMap;
use crate::regime::verdict::{Regime, ResourceKind, ResourceLoad};
use crate::sys::mounts::Mount;
use crate::workload::WorkloadErrorKind;

/// The state of all canaries between samples, by name.
#[derive(Debug, Default)]
pub struct CanaryAdapter {
    canaries: TrackerMap<Arc<str>, CanaryState>,
}

#[derive(Debug, Default)]
struct CanaryState {
    probe_counter: ProbeCounter,
    /// The canary's probe count at the last evaluation of its latencies.
    evaluated_probe_count: u64,
    /// The number of consecutive slow probes, indexed by the discriminant of the probe operation.
    slow_probe_counts: [u32; ProbeOperation::COUNT],
    slow_probe: Option<SlowProbe>,
}

/// The last of several consecutive slow probes.
#[derive(Clone, Copy, Debug)]
pub(super) struct SlowProbe {
    pub operation: ProbeOperation,
    pub latency_seconds: Option<f64>,
    pub baseline_seconds: Option<f64>,
}

impl CanaryAdapter {
    /// Returns the I/O that `canaries` have caused, without their per-OST reads.
    pub fn count_probe_io(&mut self, canaries: &[CanaryStatus]) -> CanaryIo {
        let mut canary_io = CanaryIo::default();
        for canary in canaries {
            let state = self.canaries.get_or_insert_with(canary.name.clone(), CanaryState::default);
            state.probe_counter.add_probe_io(canary, &mut canary_io);
        }
        canary_io
    }

    /// Adds the canaries that have a finding to `output`, which must already have all other resources.
    pub fn assess_canaries(
        &mut self,
        context: &AdapterContext,
        baselines: &mut BaselineStore,
        output: &mut AdapterOutput,
    ) {
        for canary in context.canaries {
            let state = self.canaries.get_or_insert_with(canary.name.clone(), CanaryState::default);
            output.assessments.extend(state.assess(canary, &output.assessments, context, baselines));
        }
        self.canaries.remove_absent_trackers();
    }
}

impl CanaryState {
    fn assess(
        &mut self,
        canary: &CanaryStatus,
        assessments: &[Assessment],
        context: &AdapterContext,
        baselines: &mut BaselineStore,
    ) -> Option<Assessment> {
        let sample = context.sample;
        let mount = canary.find_mount(sample.mounts.get());
        let is_remote = canary.path.is_none() || mount.is_some_and(Mount::may_be_remote);
        let iter_backing_queues = || {
            let queues = assessments
                .iter()
                .filter(|queue| if is_remote { queue.kind.is_remote() } else { queue.kind == ResourceKind::Disk });
            queues.filter(|queue| mount.is_some_and(|mount| is_mount_backed_by(mount, queue, sample)))
        };
        if canary.probe_count != self.evaluated_probe_count {
            self.evaluated_probe_count = canary.probe_count;
            let key = format!("{} {}", canary.name, mount.map_or("", |mount| &mount.source)).into();
            let baseline = baselines.canaries.get_value_for_update(&key, sample.time.unix_ms);
            // The counters of an active local disk cover all its I/O, so the probe latencies are not evaluated.
            if !is_remote && iter_backing_queues().next().is_some() {
                self.slow_probe_counts = Default::default();
                self.slow_probe = None;
            } else {
                self.evaluate_latencies(canary, is_remote, baseline, context.thresholds);
            }
        }

        // If every probe completes only after its timeout, the timeout is also reported between probes.
        let has_timed_out = canary.get_error_kind() == Some(WorkloadErrorKind::Timeout);
        let overdue_seconds = canary.get_overdue_duration_seconds().or(has_timed_out.then_some(canary.timeout_seconds));
        let is_busy = |queue: &Assessment| queue.load.concurrency >= Some(context.thresholds.min_waiting_tasks);
        let is_stalled = |queue: &Assessment| queue.get_regime() == Regime::Stalled;
        let features = ProbeFeatures {
            overdue_seconds,
            timeout_seconds: canary.timeout_seconds,
            slow_operation: self.slow_probe.map(|probe| probe.operation),
            is_remote,
            is_storage_busy: overdue_seconds.is_some()
                && iter_backing_queues().any(is_busy)
                && !iter_backing_queues().any(is_stalled),
        };
        assess_probes(ResourceKind::Canary, &canary.name, features, self.slow_probe, context.thresholds)
    }

    /// Compares the latest latency of each operation with `baseline`, and updates `baseline` unless the probe is slow.
    fn evaluate_latencies(
        &mut self,
        canary: &CanaryStatus,
        is_remote: bool,
        baseline: &mut ProbeLatencyBaseline,
        thresholds: &Thresholds,
    ) {
        self.slow_probe = None;
        for &operation in ProbeOperation::VARIANTS {
            let slow_count = &mut self.slow_probe_counts[operation as usize];
            let Some(&seconds) = canary.last_seconds.get(&operation) else {
                *slow_count = 0;
                continue;
            };
            let mut baseline_seconds = baseline.get_latency(operation);
            if is_remote && operation == ProbeOperation::Read {
                // The prior caps the baseline, because the daemon may have started during a saturation.
                baseline_seconds = Some(baseline_seconds.unwrap_or(f64::MAX).min(thresholds.remote_prior_seconds));
            }
            if baseline_seconds.is_some_and(|baseline_seconds| is_slow_probe(seconds, baseline_seconds)) {
                *slow_count += 1;
            } else {
                *slow_count = 0;
                baseline.learn_latency(operation, seconds, thresholds);
            }
            let min_slow_count = thresholds.slow_probe_count + f64::from(operation == ProbeOperation::Write);
            if self.slow_probe.is_none() && f64::from(*slow_count) >= min_slow_count {
                self.slow_probe = Some(SlowProbe { operation, latency_seconds: Some(seconds), baseline_seconds });
            }
        }
    }
}

/// Returns the assessment of the probed resource `name`, or `None` if no rule matches `features`.
pub(super) fn assess_probes(
    kind: ResourceKind,
    name: &Arc<str>,
    features: ProbeFeatures,
    slow_probe: Option<SlowProbe>,
    thresholds: &Thresholds,
) -> Option<Assessment> {
    let finding = apply_rules(PROBE_RULES, &features, thresholds)?;
    let load = match slow_probe {
        Some(probe) if features.overdue_seconds.is_none() => ResourceLoad {
            latency_seconds: probe.latency_seconds,
            baseline_latency_seconds: probe.baseline_seconds,
            ..ResourceLoad::default()
        },
        _ => ResourceLoad { latency_seconds: features.overdue_seconds, ..ResourceLoad::default() },
    };
    Some(Assessment::new(kind, name, load, Some(finding)))
}
