//! Reads the capacity of a server's targets, and yields those that are full, nearly full or far fuller than their peers.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::list::ConditionList;
use crate::regime::condition::ConditionKind;
use crate::source::lustre::{TargetBackend, TargetBackends, split_target_name};
use crate::util::format::{format_bytes, format_percent};
use crate::util::stats::compute_median;

/// The share of free bytes at which a target is full. An MDS stops creating objects on an OST at the same share
/// (`osp_pre_update_msfs` in Lustre 2.17.0).
const FULL_FREE_BYTE_RATIO: f64 = 0.001;
/// The free bytes at which a target of any size is full: one RPC of the default size.
const FULL_FREE_BYTES: f64 = (4 << 20) as f64;
/// The share of free inodes at which a target is full, which is the MDS's default reserve on an OST.
const FULL_FREE_INODE_RATIO: f64 = 1e-6;
/// The free inodes at which a target of any size is full. The MDS's minimum reserve is 32 to 65 inodes.
const FULL_FREE_INODE_COUNT: f64 = 65.0;
/// The factor by which the free bytes or inodes must exceed their limit before a target is no longer full.
const FULL_HYSTERESIS_FACTOR: f64 = 2.0;
/// The used share from which a target is nearly full. Above it, fragmentation slows both backends.
const NEARLY_FULL_USED_RATIO: f64 = 0.9;
/// The difference between a target's used share and the median of its peers from which it is imbalanced. Lustre's
/// allocator starts to correct a difference in free space of 17%, so it has failed to correct this one.
const IMBALANCE_USED_RATIO: f64 = 0.3;
/// The amount by which a used share must fall below its limit to end a condition, so that the condition does not flap.
const USED_RATIO_HYSTERESIS: f64 = 0.01;
/// The maximum ratio between the capacities of two peers. Targets of different sizes usually belong to different pools.
const MAX_PEER_CAPACITY_RATIO: f64 = 2.0;

const FULL_ADVICE: &str = "Writes and file creation on the target can fail with ENOSPC. Delete files, or move them to \
    other targets with lfs migrate.";
const NEARLY_FULL_ADVICE: &str =
    "Delete files, or move them to other targets with lfs migrate, before operations fail with ENOSPC.";
const IMBALANCED_ADVICE: &str = "The target will be full before its file system is. Find its largest files or \
    directories with lfs find, and move or restripe them with lfs migrate.";

/// A resource of which a target has a limited amount.
#[derive(Clone, Copy, Debug, PartialEq)]
enum SpaceUnit {
    Bytes,
    Inodes,
}

/// The amounts of one `SpaceUnit` on one target.
#[derive(Clone, Copy, Debug)]
struct SpaceUsage {
    total: f64,
    free: f64,
    /// The part of `free` that is granted to clients, and that other clients cannot use.
    granted: f64,
}

impl SpaceUsage {
    fn from_backend(backend: &TargetBackend, unit: SpaceUnit) -> Option<Self> {
        let (total, free, granted) = match unit {
            SpaceUnit::Bytes => (backend.total_bytes?, backend.available_bytes?, backend.granted_bytes.unwrap_or(0)),
            SpaceUnit::Inodes => (backend.total_inodes?, backend.free_inodes?, 0),
        };
        (total > 0).then_some(Self { total: total as f64, free: free as f64, granted: granted.min(free) as f64 })
    }

    fn get_used_ratio(self) -> f64 {
        (1.0 - self.free / self.total).max(0.0)
    }

    fn format_summary(self, name: &str, unit: SpaceUnit) -> String {
        let percent = format_percent(self.get_used_ratio());
        if unit == SpaceUnit::Inodes {
            return format!("{name} has used {percent} of its inodes, and {} are free", self.free);
        }
        let summary = format!("{name} is {percent} full, with {} free", format_bytes(self.free));
        if self.granted > 0.0 {
            format!("{summary}, of which {} is granted to clients", format_bytes(self.granted))
        } else {
            summary
        }
    }
}

/// The space conditions of the previous sample, which determine the hysteresis.
#[derive(Debug, Default)]
pub struct SpaceConditions {
    active: BTreeSet<(ConditionKind, Arc<str>)>,
}

impl SpaceConditions {
    /// Adds the space conditions of `backends` to `list`.
    pub fn add_conditions(&mut self, backends: &TargetBackends, list: &mut ConditionList) {
        let mut targets: Vec<_> = backends.by_target.iter().collect();
        // An MGS usually shares the device of an MDT.
        if let Some((_, mgs)) = backends.by_target.get("MGS")
            && targets.iter().filter(|(_, backend)| backend.device == mgs.device).count() > 1
        {
            targets.retain(|(name, _)| &***name != "MGS");
        }
        self.add_target_conditions(&targets, list);
    }

    fn add_target_conditions(&mut self, targets: &[(&Arc<str>, &TargetBackend)], list: &mut ConditionList) {
        let previous = std::mem::take(&mut self.active);
        for &(name, backend) in targets {
            let was_active = |kind| previous.contains(&(kind, name.clone()));
            let mut has_byte_condition = false;
            for unit in [SpaceUnit::Bytes, SpaceUnit::Inodes] {
                // ZFS estimates its free inodes from its free bytes (`osd_objs_count_estimate` in Lustre 2.17.0).
                let is_duplicate = has_byte_condition && backend.fs_type == "zfs";
                let Some(usage) = SpaceUsage::from_backend(backend, unit).filter(|_| !is_duplicate) else { continue };
                if let Some((kind, advice)) = classify_usage(usage, unit, was_active) {
                    has_byte_condition = true;
                    self.active.insert((kind, name.clone()));
                    list.add_condition(kind, name, advice, || usage.format_summary(name, unit));
                }
                let kind = ConditionKind::TargetImbalanced;
                let min_excess = IMBALANCE_USED_RATIO - if was_active(kind) { USED_RATIO_HYSTERESIS } else { 0.0 };
                if usage.get_used_ratio() >= min_excess
                    && let Some(peer_ratio) = compute_peer_used_ratio(targets, name, usage, unit)
                    && usage.get_used_ratio() - peer_ratio >= min_excess
                {
                    self.active.insert((kind, name.clone()));
                    list.add_condition(kind, name, IMBALANCED_ADVICE, || {
                        let [own, peers] = [usage.get_used_ratio(), peer_ratio].map(format_percent);
                        let noun = if unit == SpaceUnit::Bytes { "bytes" } else { "inodes" };
                        format!("{name} has used {own} of its {noun}, and its peers on this server a median of {peers}")
                    });
                }
            }
        }
    }
}

/// Returns the condition and the advice for a target that is full or nearly full.
fn classify_usage(
    usage: SpaceUsage,
    unit: SpaceUnit,
    was_active: impl Fn(ConditionKind) -> bool,
) -> Option<(ConditionKind, &'static str)> {
    let (full_kind, nearly_full_kind, max_free) = match unit {
        SpaceUnit::Bytes => (
            ConditionKind::TargetFull,
            ConditionKind::TargetNearlyFull,
            FULL_FREE_BYTES.max(usage.total * FULL_FREE_BYTE_RATIO),
        ),
        SpaceUnit::Inodes => (
            ConditionKind::InodesFull,
            ConditionKind::InodesNearlyFull,
            FULL_FREE_INODE_COUNT.max(usage.total * FULL_FREE_INODE_RATIO),
        ),
    };
    let max_free = if was_active(full_kind) { max_free * FULL_HYSTERESIS_FACTOR } else { max_free };
    let min_used_ratio =
        NEARLY_FULL_USED_RATIO - if was_active(nearly_full_kind) { USED_RATIO_HYSTERESIS } else { 0.0 };
    if usage.free - usage.granted <= max_free {
        Some((full_kind, FULL_ADVICE))
    } else {
        (usage.get_used_ratio() >= min_used_ratio).then_some((nearly_full_kind, NEARLY_FULL_ADVICE))
    }
}

/// Returns the median used share of the other `targets` that have the file system and the type of `name`, and a
/// similar capacity.
fn compute_peer_used_ratio(
    targets: &[(&Arc<str>, &TargetBackend)],
    name: &str,
    usage: SpaceUsage,
    unit: SpaceUnit,
) -> Option<f64> {
    fn get_peer_group(name: &str) -> (&str, bool) {
        let (fs_name, label) = split_target_name(name);
        (fs_name, label.starts_with("OST"))
    }
    let peers = targets.iter().filter(|(peer, _)| &***peer != name && get_peer_group(peer) == get_peer_group(name));
    let used_ratios = peers
        .filter_map(|(_, backend)| SpaceUsage::from_backend(backend, unit))
        .filter(|peer| peer.total.max(usage.total) <= MAX_PEER_CAPACITY_RATIO * peer.total.min(usage.total))
        .map(SpaceUsage::get_used_ratio);
    compute_median(used_ratios.collect())
}

#[cfg(test)]
mod tests {
    use super::ConditionKind::*;
    use super::*;

    const GIB: u64 = 1 << 30;

    fn create_backend(total_gib: u64, free_gib: u64) -> TargetBackend {
        let mut backend = TargetBackend::default();
        (backend.total_bytes, backend.available_bytes) = (Some(total_gib * GIB), Some(free_gib * GIB));
        backend
    }

    fn list_kinds(conditions: &mut SpaceConditions, targets: &[(&str, TargetBackend)]) -> Vec<ConditionKind> {
        let names: Vec<Arc<str>> = targets.iter().map(|&(name, _)| name.into()).collect();
        let targets: Vec<_> = names.iter().zip(targets.iter().map(|(_, backend)| backend)).collect();
        let mut list = ConditionList::default();
        conditions.add_target_conditions(&targets, &mut list);
        list.into_conditions().iter().map(|condition| condition.kind).collect()
    }

    #[test]
    fn byte_conditions_have_hysteresis() {
        let mut conditions = SpaceConditions::default();
        for (free_gib, expected) in [
            (1050, None),
            (990, Some(TargetNearlyFull)),
            (1050, Some(TargetNearlyFull)),
            (15, Some(TargetNearlyFull)),
            (9, Some(TargetFull)),
            (15, Some(TargetFull)),
            (21, Some(TargetNearlyFull)),
            (1200, None),
        ] {
            let kinds = list_kinds(&mut conditions, &[("fs-OST0000", create_backend(10_000, free_gib))]);
            assert_eq!(kinds, expected.as_slice(), "conditions with {free_gib} GiB free");
        }
    }

    #[test]
    fn target_is_full_if_its_free_space_is_granted() {
        let mut backend = create_backend(100, 20);
        backend.granted_bytes = Some(21 * GIB);
        assert_eq!(list_kinds(&mut SpaceConditions::default(), &[("fs-OST0000", backend)]), [TargetFull]);
    }

    #[test]
    fn inode_conditions_do_not_repeat_byte_conditions_on_zfs() {
        for (fs_type, free_gib, free_inodes, expected) in [
            ("ldiskfs", 50, Some(40), &[InodesFull][..]),
            ("ldiskfs", 50, Some(5000), &[InodesNearlyFull]),
            ("ldiskfs", 50, None, &[]),
            ("ldiskfs", 0, Some(0), &[TargetFull, InodesFull]),
            ("zfs", 0, Some(0), &[TargetFull]),
        ] {
            let mut backend = create_backend(100, free_gib);
            (backend.fs_type, backend.total_inodes, backend.free_inodes) = (fs_type, Some(100_000), free_inodes);
            let kinds = list_kinds(&mut SpaceConditions::default(), &[("fs-MDT0000", backend)]);
            assert_eq!(kinds, expected, "conditions on {fs_type} with {free_inodes:?} free inodes");
        }
    }

    #[test]
    fn imbalance_compares_only_targets_of_same_file_system_type_and_size() {
        for (peer_name, peer_total_gib, peer_free_gib, expected) in [
            ("fs-OST0001", 100, 70, Some(TargetImbalanced)),
            ("fs-OST0001", 100, 50, None),
            ("fs-OST0001", 1000, 700, None),
            ("fs-MDT0000", 100, 70, None),
            ("other-OST0001", 100, 70, None),
        ] {
            let targets =
                [("fs-OST0000", create_backend(100, 30)), (peer_name, create_backend(peer_total_gib, peer_free_gib))];
            let kinds = list_kinds(&mut SpaceConditions::default(), &targets);
            assert_eq!(
                kinds,
                expected.as_slice(),
                "peer {peer_name} with {peer_free_gib} of {peer_total_gib} GiB free"
            );
        }
    }
}
