//! Reads the file systems and targets of a Lustre client, and yields their assessments and the tasks that wait for
//! them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::canary_io::OstReadTimes;
use super::lustre_file_system::FileSystemState;
use super::lustre_target::{TargetContext, TargetState};
use super::{AdapterContext, AdapterOutput};
use crate::regime::model::store::BaselineStore;
use crate::regime::tracker_map::TrackerMap;
use crate::source::Sample;
use crate::source::lustre::ClientTarget;

/// The maximum number of Lustre targets that are read in every sample, in addition to the round-robin reads.
const MAX_PRIORITY_TARGET_COUNT: usize = 128;

/// The state of a Lustre client between samples.
#[derive(Debug, Default)]
pub struct LustreClientAdapter {
    file_systems: BTreeMap<String, FileSystemState>,
    targets: TrackerMap<Arc<str>, TargetState>,
    previous_callbacks: Option<CallbackCount>,
}

/// The cumulative number of blocking callbacks at one time.
#[derive(Clone, Copy, Debug)]
struct CallbackCount {
    /// The time of the read, in seconds on the monotonic clock.
    read_time: f64,
    count: u64,
}

impl LustreClientAdapter {
    /// Adds the targets that are not idle to `output`, and requests the reads that their next sample needs.
    pub fn assess_targets(
        &mut self,
        context: &AdapterContext,
        ost_read_times: &OstReadTimes,
        baselines: &mut BaselineStore,
        output: &mut AdapterOutput,
    ) {
        let blocking_callbacks_per_second = self.compute_callback_rate(context);
        self.begin_file_system_samples(context);
        let mut priority_targets = Vec::new();
        for target in iter_targets(context.sample) {
            let Some(file_system) = self.file_systems.get_mut(target.get_fs_name()) else { continue };
            let state = self.targets.get_or_insert_with(target.name.clone(), TargetState::default);
            let target_context = TargetContext { context, file_system, ost_read_times, blocking_callbacks_per_second };
            state.process_sample(target, &target_context, baselines);
            file_system.add_target_load(state.load);
            output.add_traffic(&mut state.tracker);
            output.assessments.extend(state.assess(target, context));
            if let Some(priority) = state.tracker.get_poll_priority(context.thresholds) {
                priority_targets.push((priority, &target.name));
            }
        }
        self.targets.remove_absent_trackers();

        for file_system in self.file_systems.values_mut() {
            output.add_remote_wait(file_system.end_sample(context));
            output.has_file_system_calls |= file_system.is_active(context.now);
            output.read_hints.reads_write_cache |= file_system.has_waiting_writers(context.thresholds);
        }
        priority_targets.sort();
        output.read_hints.targets =
            priority_targets.into_iter().take(MAX_PRIORITY_TARGET_COUNT).map(|(_, name)| name.clone()).collect();
    }

    /// Iterates over the keys of the baselines that the targets of a file system share.
    pub fn iter_group_baseline_keys(&self) -> impl Iterator<Item = &Arc<str>> {
        self.file_systems
            .values()
            .flat_map(|file_system| [&file_system.ost_baseline_key, &file_system.mdt_baseline_key])
    }

    fn compute_callback_rate(&mut self, context: &AdapterContext) -> Option<f64> {
        let callbacks = context.sample.lustre_locks.get();
        let current = callbacks
            .map(|callbacks| CallbackCount { read_time: context.now, count: callbacks.count_blocking_callbacks() });
        let previous = std::mem::replace(&mut self.previous_callbacks, current)?;
        Some(current?.count.saturating_sub(previous.count) as f64 / (context.now - previous.read_time))
    }

    fn begin_file_system_samples(&mut self, context: &AdapterContext) {
        let mut fs_names: Vec<&str> = iter_targets(context.sample).map(ClientTarget::get_fs_name).collect();
        fs_names.dedup();
        self.file_systems.retain(|fs_name, _| fs_names.contains(&fs_name.as_str()));
        for fs_name in fs_names {
            let llite = context.sample.lustre_client.get().and_then(|client| client.file_systems.get(fs_name));
            let state = self.file_systems.entry(fs_name.to_owned()).or_insert_with(|| FileSystemState::new(fs_name));
            state.begin_sample(llite, context);
        }
    }
}

/// Iterates over the targets that have been read.
pub(super) fn iter_targets(sample: &Sample) -> impl Iterator<Item = &ClientTarget> {
    let targets = sample.lustre_targets.get().into_iter().flat_map(|targets| &targets.targets);
    targets.map(|target| &**target).filter(|target| target.last_read_seconds.is_some())
}
