//! Reads the kernel's gauges, and attributes the blocked calls of each transport switch to a mount.
//!
//! The gauges remove the estimated calls that do not exist, and add the calls that were never sent or went to a pNFS data
//! server.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::NfsMount;
use super::gauges::RpcGauges;
use super::switch::{BlockedCalls, MountCompletions, TransportSwitch};
use crate::source::{DeviceMap, ReadContext};

/// The maximum time in milliseconds from the activity of a mount to the detection of the blocked calls that it caused.
const MAX_ACTIVITY_AGE_MS: u64 = 10_000;

/// The share of one mount in a reading of its server's gauges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GaugeReading {
    /// The blocked calls of the mount that `NfsTransport::in_flight` omits.
    pub additional_count: u64,
    /// Whether the blocked calls wait for a connection.
    pub is_disconnected: bool,
    /// Whether the blocked calls may belong to another mount, which `mountstats` need not list.
    pub is_owner_uncertain: bool,
}

/// Sets `NfsMount::gauge_reading` of each of `mounts`, and limits the estimates of their calls in flight.
pub fn update_blocked_calls(gauges: &mut RpcGauges, context: &mut ReadContext, mounts: &mut DeviceMap<NfsMount>) {
    let (names, mut updated_mounts): (Vec<_>, Vec<_>) =
        mounts.iter().map(|(name, mount)| (name.clone(), mount.clone())).unzip();
    update_mounts(gauges, context, &mut updated_mounts);
    for (name, updated_mount) in names.iter().zip(updated_mounts) {
        if let Some(mount) = mounts.get_present_device_mut(name) {
            *mount = updated_mount;
        }
    }
}

fn update_mounts(gauges: &mut RpcGauges, context: &mut ReadContext, mounts: &mut [NfsMount]) {
    let servers = BTreeSet::from_iter(mounts.iter().map(NfsMount::get_server));
    let is_read_due = gauges.refresh_switches(context, servers.iter().copied());
    let RpcGauges { switches, layout, .. } = gauges;

    let mut mounts_by_switches = BTreeMap::<&[usize], Vec<&mut NfsMount>>::new();
    for mount in mounts.iter_mut() {
        mount.gauge_reading = None;
        if let Some(indices) = layout.get_switch_indices(mount.get_server()) {
            mounts_by_switches.entry(indices).or_default().push(mount);
        }
    }
    for (indices, mounts) in &mut mounts_by_switches {
        let reads_all = is_read_due || mounts.iter().any(|mount| count_estimated_blocked_calls(mount) > 0);
        let readings = read_switches(switches, indices, context, mounts, reads_all);
        if reads_all && !readings.is_empty() {
            limit_estimates(mounts, readings.iter().map(|(_, blocked)| blocked.count).fold(0, u64::saturating_add));
        }
        let switch_match = if indices.len() == 1 { SwitchMatch::OnlySwitch } else { SwitchMatch::SharedAddress };
        for (index, blocked) in readings {
            attribute_blocked_calls(
                mounts,
                &mut switches[index].owner_export,
                blocked,
                switch_match,
                context.now_seconds,
            );
        }
    }

    let may_use_unmatched =
        |mount: &&mut NfsMount| mount.uses_pnfs || layout.get_switch_indices(mount.get_server()).is_none();
    let mounts = &mut Vec::from_iter(mounts.iter_mut().filter(may_use_unmatched));
    if !mounts.is_empty() {
        for (index, blocked) in read_switches(switches, &layout.unmatched_indices, context, mounts, is_read_due) {
            let owner_export = &mut switches[index].owner_export;
            attribute_blocked_calls(mounts, owner_export, blocked, SwitchMatch::Unmatched, context.now_seconds);
        }
    }
}

/// The relation between a switch and the mounts that can use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SwitchMatch {
    /// No other switch has the address of their server.
    OnlySwitch,
    /// Several switches have the address of their server.
    SharedAddress,
    /// The switch has the address of no mounted server.
    Unmatched,
}

/// Returns the index and the blocked calls of each readable switch in `indices`, which `mounts` can use. Unless
/// `reads_all` is set, reads only the switches that have suspected calls.
fn read_switches(
    switches: &mut [TransportSwitch],
    indices: &[usize],
    context: &mut ReadContext,
    mounts: &[&mut NfsMount],
    reads_all: bool,
) -> Vec<(usize, BlockedCalls)> {
    let completions = mounts.iter().fold(MountCompletions::default(), |sums, mount| MountCompletions {
        progress_count: sums.progress_count.wrapping_add(mount.transport.progress_count),
        housekeeping_count: sums.housekeeping_count.wrapping_add(mount.housekeeping.count.total()),
    });
    let read_switch = |&index: &usize| {
        let switch = Some(&mut switches[index]).filter(|switch| reads_all || switch.has_suspected_calls())?;
        Some((index, switch.read_blocked_calls(context, completions)?))
    };
    indices.iter().filter_map(read_switch).collect()
}

/// Returns the calls that `mount` has sent on a connection that makes no progress.
fn count_estimated_blocked_calls(mount: &NfsMount) -> u64 {
    if mount.owns_calls_in_flight && mount.transport.is_quiet { mount.transport.in_flight } else { 0 }
}

/// Limits the estimate of each quiet mount to `blocked_count`, the sum over all switches of its server.
fn limit_estimates(mounts: &mut [&mut NfsMount], blocked_count: u64) {
    for mount in mounts.iter_mut().filter(|mount| mount.transport.is_quiet) {
        mount.transport.in_flight = mount.transport.in_flight.min(blocked_count);
        mount.gauge_reading = Some(GaugeReading::default());
    }
}

/// Adds `blocked`, the calls of one switch, to the most likely owner among `mounts`, and updates `owner_export`.
fn attribute_blocked_calls(
    mounts: &mut [&mut NfsMount],
    owner_export: &mut Option<Arc<str>>,
    blocked: BlockedCalls,
    switch_match: SwitchMatch,
    now_seconds: f64,
) {
    let are_all_quiet = mounts.iter().all(|mount| mount.transport.is_quiet);
    if blocked.count == 0 || !(blocked.is_confirmed || are_all_quiet) {
        return;
    }
    let is_matched = switch_match != SwitchMatch::Unmatched;
    let is_owner = |mount: &NfsMount| owner_export.as_ref() == Some(&mount.export);
    let is_owner_unmounted = owner_export.is_some() && !mounts.iter().any(|mount| is_owner(mount));
    let is_candidate = |mount: &NfsMount| {
        let is_active = mount.last_activity_ms.is_some_and(|ms| ms + MAX_ACTIVITY_AGE_MS >= (now_seconds * 1e3) as u64);
        let may_have_caused_calls = blocked.has_new_calls && is_active && !is_owner_unmounted;
        // Only a pNFS mount can complete calls on one switch while it has blocked calls on another.
        (mount.transport.is_quiet || mount.uses_pnfs)
            && (is_owner(mount) || may_have_caused_calls || (is_matched && are_all_quiet))
    };
    // A mount keeps the calls that it has, so that a cache hit on another mount does not restart the stall timer.
    let get_rank = |mount: &NfsMount| {
        (count_estimated_blocked_calls(mount) > 0, is_owner(mount), mount.transport.is_quiet, mount.last_activity_ms)
    };
    let estimated_count = mounts.iter().map(|mount| count_estimated_blocked_calls(mount)).fold(0, u64::saturating_add);
    let Some(owner) = mounts.iter_mut().filter(|mount| is_candidate(mount)).max_by_key(|mount| get_rank(mount)) else {
        owner_export.take_if(|_| !is_owner_unmounted);
        return;
    };
    *owner_export = Some(owner.export.clone());

    let own_estimated_count = count_estimated_blocked_calls(owner);
    let estimated_count = if is_matched { estimated_count } else { own_estimated_count };
    let is_proven = owner.transport.is_quiet
        && (switch_match == SwitchMatch::OnlySwitch || (own_estimated_count > 0 && owner.gauge_reading.is_some()));
    let reading = owner.gauge_reading.get_or_insert_default();
    reading.is_owner_uncertain |= !is_proven;
    reading.is_disconnected |= blocked.is_disconnected;
    // Behind calls that were sent, the gauge also counts the write-back that waits for a slot, for which no task waits.
    if estimated_count == 0 || blocked.is_disconnected {
        reading.additional_count =
            reading.additional_count.saturating_add(blocked.count.saturating_sub(estimated_count));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gauge_limits_estimate_of_quiet_mount_and_adds_unsent_calls_to_last_active_mount() {
        for (estimates, is_first_quiet, count, is_confirmed, expected) in [
            ([0, 0], true, 6, false, [0, 6]),
            ([1, 0], true, 0, false, [0, 0]),
            ([2, 0], true, 6, false, [6, 0]),
            ([5, 1], false, 0, false, [5, 0]),
            ([0, 0], false, 6, false, [0, 0]),
            ([0, 0], false, 6, true, [0, 6]),
        ] {
            let mut mounts = [0, 1].map(|index| {
                let mut mount = NfsMount::default();
                mount.owns_calls_in_flight = true;
                mount.last_activity_ms = Some(index as u64);
                mount.transport.in_flight = estimates[index];
                mount.transport.is_quiet = index == 1 || is_first_quiet;
                mount
            });
            let blocked = BlockedCalls { count, is_disconnected: true, is_confirmed, has_new_calls: true };
            limit_estimates(&mut mounts.each_mut(), count);
            attribute_blocked_calls(&mut mounts.each_mut(), &mut None, blocked, SwitchMatch::SharedAddress, 1.0);
            let counts = mounts
                .map(|mount| mount.transport.in_flight + mount.gauge_reading.unwrap_or_default().additional_count);
            assert_eq!(counts, expected, "{estimates:?}, {blocked:?}");
        }
    }
}
