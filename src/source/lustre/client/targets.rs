//! Maintains the list of a client's targets, and reads a round-robin subset of them in each sample.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::device::ClientDevice;
use super::discovery::ClientTargetDiscovery;
use super::rpcs::RpcCounters;
use super::target::ClientTarget;
use crate::source::lustre::names::TargetKind;
use crate::source::lustre::paths::{PathResolver, diagnose_missing_devices};
use crate::source::{ReadContext, Source, SourceError, SourceState};

/// The number of targets that one sample reads, unless that would need more than [`MAX_ROUND_ROBIN_SLOTS`] slots.
const TARGETS_PER_SAMPLE: usize = 64;
/// The maximum number of round-robin slots, and therefore of samples between two reads of a target.
const MAX_ROUND_ROBIN_SLOTS: usize = 10;
/// The maximum number of targets whose suspected fault one sample reads outside the round-robin order.
const MAX_SUSPECTED_TARGETS_PER_SAMPLE: usize = 64;

/// All OSTs and MDTs that this client is connected to.
#[derive(Clone, Debug, Default)]
pub struct ClientTargets {
    /// The connected OSTs and MDTs, sorted by `ClientTarget::name`.
    pub targets: Vec<Arc<ClientTarget>>,
    /// The RPC totals of the targets removed from a mounted file system, by file system name and `TargetKind`. These
    /// totals keep the per-file-system sums monotonic.
    pub removed_totals: Arc<BTreeMap<(String, TargetKind), RpcCounters>>,
    /// The round-robin slot that the latest sample has read.
    pub round_robin_slot: usize,
    resolver: PathResolver,
    discovery: ClientTargetDiscovery,
}

impl Source for ClientTargets {
    const NAME: &'static str = "lustre_targets";

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        if self.discovery.start_period_if_due(context) {
            self.update_target_list(context);
        }
        let has_new_stats_error = self.read_due_targets(context);
        // An unmount since the last listing removes the `stats` files. `update_target_list` then removes the unmounted
        // targets and their errors.
        if has_new_stats_error {
            self.update_target_list(context);
        }
        if let Some(error) = self.find_primary_error() {
            context.record_partial_error(error);
        }
        if self.targets.is_empty() { Err(diagnose_missing_devices(context, "osc")) } else { Ok(()) }
    }
}

impl ClientTargets {
    /// Reads the targets in the next round-robin slot, the new targets, and those that `context.hints` requests.
    /// Of the other targets, reads only the files that confirm a suspected fault. Returns whether the `stats` of any
    /// target became unreadable.
    fn read_due_targets(&mut self, context: &mut ReadContext) -> bool {
        let slot_count = self.targets.len().div_ceil(TARGETS_PER_SAMPLE).clamp(1, MAX_ROUND_ROBIN_SLOTS);
        self.round_robin_slot = context.hints.round_robin_slot.unwrap_or(self.round_robin_slot + 1) % slot_count;
        let mut has_new_stats_error = false;
        let mut suspected_count = 0;
        for (index, target) in self.targets.iter_mut().enumerate() {
            let is_due = index % slot_count == self.round_robin_slot
                || target.last_read_seconds.is_none()
                || context.hints.reads_all_files
                || context.hints.targets.contains(&target.name);
            if is_due {
                let had_stats = target.has_stats();
                let target = Arc::make_mut(target);
                target.read_devices(context, &mut self.resolver);
                has_new_stats_error |= had_stats && !target.has_stats();
            } else if suspected_count < MAX_SUSPECTED_TARGETS_PER_SAMPLE && target.has_suspected_fault() {
                suspected_count += 1;
                Arc::make_mut(target).read_fault_files(context, &mut self.resolver);
            }
        }
        has_new_stats_error
    }

    /// Returns the first error of the listing or of a device, preferring any other state to `Missing`.
    fn find_primary_error(&self) -> Option<&Arc<SourceError>> {
        let device_errors = self.targets.iter().flat_map(|target| &target.devices).filter_map(ClientDevice::find_error);
        let errors = self.discovery.find_error().into_iter().chain(device_errors);
        errors.min_by_key(|error| error.state == SourceState::Missing)
    }

    fn update_target_list(&mut self, context: &mut ReadContext) {
        let mut previous_targets: BTreeMap<_, _> =
            self.targets.drain(..).map(|target| (target.name.clone(), target)).collect();
        for (name, discovered) in self.discovery.list_targets(context) {
            let mut target =
                previous_targets.remove(&name).unwrap_or_else(|| Arc::new(ClientTarget::new(name, discovered.kind)));
            if !target.has_devices(&discovered.device_directories) {
                Arc::make_mut(&mut target).set_devices(&discovered.device_directories);
            }
            self.targets.push(target);
        }
        let removed_totals = Arc::make_mut(&mut self.removed_totals);
        for target in previous_targets.values() {
            removed_totals
                .entry((target.get_fs_name().to_owned(), target.kind))
                .or_default()
                .add_counters(&target.rpcs);
        }
        removed_totals.retain(|(fs_name, _), _| self.targets.iter().any(|target| target.get_fs_name() == fs_name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::lustre::test_support::run_source;
    use crate::sys::rootfs::MemoryRootFs;

    fn create_client_root_fs(ost_count: usize) -> MemoryRootFs {
        let mut root_fs = MemoryRootFs::default();
        for index in 0..ost_count {
            let path = format!("sys/fs/lustre/osc/fs-OST{index:04x}-osc-01/stats");
            root_fs.set_file(path, "req_waittime 5 samples [usecs] 1 1 50\n");
        }
        root_fs
    }

    #[test]
    fn round_robin_reads_every_target_once_per_cycle() {
        for (ost_count, slot_count) in [(64, 1), (128, 2), (1000, 10)] {
            let mut root_fs = create_client_root_fs(ost_count);
            let mut targets = ClientTargets::default();
            for second in 0..=slot_count {
                run_source(&mut root_fs, second as f64, |context| targets.update_from_files(context));
            }
            for second in 1..=slot_count {
                let read_count =
                    targets.targets.iter().filter(|target| target.last_read_seconds == Some(second as f64)).count();
                assert_eq!(read_count, ost_count / slot_count, "targets read at second {second} with {ost_count} OSTs");
            }
        }
    }

    #[test]
    fn removed_target_retains_totals_without_error() {
        let mut targets = ClientTargets::default();
        run_source(&mut create_client_root_fs(2), 0.0, |context| targets.update_from_files(context));
        let (_, health) = run_source(&mut create_client_root_fs(1), 1.0, |context| targets.update_from_files(context));
        assert_eq!(health.error, None);
        assert_eq!(targets.targets.len(), 1);
        assert_eq!(targets.removed_totals[&("fs".into(), TargetKind::Ost)].get_all_rpcs().count, 5);
    }
}
