//! Samples the node's kernel counters during an experiment and runs the daemon's classifier on them. Yields the regime
//! of the storage under test in each stage, and the `StorageActivity` for timeout detection.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::hang_detector::StorageActivity;
use crate::monitor::{Monitor, SampleInputs, Snapshot};
use crate::regime::{Cause, Regime, Resource, ResourceLimits};
use crate::source::backing::{MountResources, ResourceKey};
use crate::sys::clock::SampleTime;
use crate::sys::mounts::Mount;
use crate::sys::rootfs::LiveRootFs;

/// The number of samples that the classifier requires to detect a regime. Earlier labels of a stage describe the
/// previous load.
const SETTLING_SAMPLE_COUNT: usize = 4;

/// The regime of the storage under test during a measurement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RegimeLabel {
    /// The regime of `resource`. `Unknown` if the stage had at most `SETTLING_SAMPLE_COUNT` samples or the counters
    /// were unreadable.
    pub regime: Regime,
    /// The reason for a degraded `regime`.
    #[serde(default)]
    pub cause: Option<Cause>,
    /// The name of the resource with the most severe regime. `None` if no resource was active.
    pub resource: Option<String>,
}

/// Classifies the resources that back `mount` once per `sample_period`.
pub struct StorageMonitor {
    mount: Mount,
    limits: ResourceLimits,
    sample_period: Duration,
    monitor: Monitor,
    latest_snapshot: Snapshot,
    last_sample_time: Instant,
    last_active_time: Instant,
    last_saturated_time: Option<Instant>,
    /// One label for each sample of the current stage.
    stage_labels: Vec<RegimeLabel>,
}

impl StorageMonitor {
    /// Creates the monitor and reads the first sample. `limits` are the configured limits of the resources.
    pub fn new(mount: Mount, limits: ResourceLimits, sample_period: Duration) -> Self {
        let mut monitor = Monitor::default();
        let now = Instant::now();
        let latest_snapshot = take_snapshot(&mut monitor, SampleInputs::default());
        Self {
            mount,
            limits,
            sample_period,
            monitor,
            latest_snapshot,
            last_sample_time: now,
            last_active_time: now,
            last_saturated_time: None,
            stage_labels: Vec::new(),
        }
    }

    /// Discards the classifier's state except its baselines, so that the previous load does not affect the next label.
    pub fn reset_classifier(&mut self) {
        let baselines = Some(self.monitor.get_baselines().clone());
        self.monitor = Monitor::default();
        self.latest_snapshot = take_snapshot(&mut self.monitor, SampleInputs { baselines, ..SampleInputs::default() });
        self.last_sample_time = Instant::now();
    }

    /// Discards the labels of the previous stage.
    pub fn clear_stage_labels(&mut self) {
        self.stage_labels.clear();
    }

    /// Returns the most frequent regime in the second half of the stage, or `Unknown` if the stage has at most
    /// `SETTLING_SAMPLE_COUNT` samples.
    pub fn get_stage_label(&self) -> RegimeLabel {
        select_dominant_label(&self.stage_labels)
    }

    /// Reads and classifies a sample if `sample_period` has elapsed.
    pub fn take_sample_if_due(&mut self) {
        if self.last_sample_time.elapsed() < self.sample_period {
            return;
        }
        self.last_sample_time = Instant::now();
        let inputs = SampleInputs { limits: self.limits.clone(), ..SampleInputs::default() };
        self.latest_snapshot = take_snapshot(&mut self.monitor, inputs);
        let label = match self.find_most_severe_resource() {
            Some(resource) => RegimeLabel {
                regime: resource.regime,
                cause: resource.cause,
                resource: Some(resource.name.to_string()),
            },
            None if self.latest_snapshot.sample.find_storage_source_error().is_some() => RegimeLabel::default(),
            None => RegimeLabel { regime: Regime::Idle, ..RegimeLabel::default() },
        };
        if !matches!(label.regime, Regime::Idle | Regime::Stalled | Regime::Unknown) {
            self.last_active_time = self.last_sample_time;
        }
        if label.regime.is_saturated() {
            self.last_saturated_time = Some(self.last_sample_time);
        }
        self.stage_labels.push(label);
    }

    /// Returns the time elapsed since `last_active_time` and since `last_saturated_time`.
    pub fn get_activity(&self) -> StorageActivity {
        StorageActivity {
            time_since_active: self.last_active_time.elapsed(),
            time_since_saturated: self.last_saturated_time.map(|time| time.elapsed()),
            has_own_counters: self.get_mount_resources().has_own_counters(),
        }
    }

    /// Returns the evidence of the node's verdict if that verdict is `stalled`.
    pub fn get_stall_evidence(&self) -> Option<&str> {
        let verdict = &self.latest_snapshot.assessment.verdict;
        (verdict.regime == Regime::Stalled).then_some(&verdict.evidence)
    }

    /// Returns the name of the disk that the storage under test is mounted from.
    pub fn find_disk_name(&self) -> Option<&str> {
        self.get_mount_resources().find_disk_name()
    }

    fn get_mount_resources(&self) -> MountResources<'_> {
        MountResources::new(&self.mount, self.latest_snapshot.sample.disks.get())
    }

    /// Returns the most severe resource that backs `mount`, or the most severe of all resources if `mount` has no
    /// counters.
    fn find_most_severe_resource(&self) -> Option<&Resource> {
        // The classifier sorts the resources by descending severity.
        let resources = &self.latest_snapshot.assessment.resources;
        let mount_resources = self.get_mount_resources();
        if !mount_resources.has_own_counters() {
            return resources.first();
        }
        resources.iter().find(|resource| match resource.get_key() {
            // A link also transfers unrelated traffic, so only a degraded link is relevant.
            Some(ResourceKey::Link) if !resource.regime.is_degraded() => false,
            Some(key) => mount_resources.contains(key),
            None => false,
        })
    }
}

/// Reads a sample of this node and classifies that sample without its memory counters.
fn take_snapshot(monitor: &mut Monitor, inputs: SampleInputs) -> Snapshot {
    let mut sample = monitor.create_read_plan(false).read_sample(&mut LiveRootFs::new("/".as_ref()), SampleTime::now());
    // The classifier ignores page cache writeback unless a task is known to be blocked on the writeback, and no counter
    // exposes a pending Lustre fsync. An experiment syncs all its writes, so `sample.memory` is cleared to prevent
    // their classification as background writeback.
    sample.memory = Default::default();
    monitor.classify_sample(sample, inputs)
}

/// Returns the most frequent regime in the second half of `labels`. `Idle` ranks last, and severity breaks ties.
fn select_dominant_label(labels: &[RegimeLabel]) -> RegimeLabel {
    let first_index = SETTLING_SAMPLE_COUNT.max(labels.len() / 2);
    let settled_labels = labels.get(first_index..).unwrap_or_default();
    let get_rank = |label: &&RegimeLabel| {
        let sample_count = settled_labels.iter().filter(|other| other.regime == label.regime).count();
        (label.regime != Regime::Idle, sample_count, label.regime.get_severity())
    };
    settled_labels.iter().max_by_key(get_rank).cloned().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::storage::read_single_sample;

    #[test]
    fn snapshot_of_live_node_has_no_memory_counters() {
        assert!(read_single_sample(&mut LiveRootFs::new("/".as_ref())).memory.get().is_some());
        assert!(take_snapshot(&mut Monitor::default(), SampleInputs::default()).sample.memory.get().is_none());
    }

    #[test]
    fn dominant_label_after_settling_samples_is_most_frequent_active_regime() {
        use Regime::{Bandwidth, Healthy, Idle, Iops, Unknown};
        for (settled_regimes, expected) in [
            (vec![], Unknown),
            (vec![Healthy, Healthy, Iops], Healthy),
            (vec![Iops, Healthy], Iops),
            (vec![Idle, Healthy, Idle], Healthy),
        ] {
            let regimes = [Bandwidth; SETTLING_SAMPLE_COUNT].iter().chain(&settled_regimes);
            let labels: Vec<_> = regimes.map(|&regime| RegimeLabel { regime, ..RegimeLabel::default() }).collect();
            assert_eq!(select_dominant_label(&labels).regime, expected, "dominant regime of {settled_regimes:?}");
        }
    }
}
