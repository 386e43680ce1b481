//! Reads the targets that a Lustre server serves or connects to, and yields its evictions and the targets that are
//! waiting, inactive or missing.

use std::sync::Arc;

use super::EVICTION_VISIBILITY_SECONDS;
use super::list::ConditionList;
use super::presence::PresenceTracker;
use crate::regime::condition::ConditionKind;
use crate::source::lustre::{RemoteTarget, RemoteTargetFault, ServedTarget};
use crate::source::{Sample, SourceState};
use crate::util::format::{format_count, format_duration};

const EVICTION_ADVICE: &str = "An evicted client loses its cached writes. Search the kernel log for \"evicting\" to \
    find the clients, and check their network, memory and jobs.";
const WAITING_ADVICE: &str =
    "The recovery does not time out. Mount the MDTs that it waits for, or check the network to their servers.";
const UNMOUNTED_ADVICE: &str = "Clients block on the target until it returns. Unless it has failed over to another \
    server, check its device and mount it.";
const CREATION_DISABLED_ADVICE: &str = "New files use the other targets. When the maintenance has ended, set \
    no_precreate=0 on an OST or no_create=0 on an MDT with lctl set_param.";

/// The state of a server's conditions between samples.
#[derive(Debug, Default)]
pub struct ServerConditions {
    presence: PresenceTracker,
}

impl ServerConditions {
    /// Adds the conditions of the served and the remote targets in `sample` to `list`.
    pub fn add_conditions(&mut self, sample: &Sample, list: &mut ConditionList) {
        let now = sample.time.get_monotonic_seconds();
        let server = sample.lustre_server.get();
        let iter_targets = || server.into_iter().flat_map(|server| server.targets.iter());
        for (name, target) in iter_targets() {
            add_served_target_conditions(name, target, now, list);
        }
        if server.is_some() || sample.lustre_server.health.get_state() == SourceState::Absent {
            self.presence.update_targets(now, iter_targets().map(|(name, _)| name));
        }
        for (name, seconds) in self.presence.iter_absent_targets(now) {
            list.add_condition(ConditionKind::TargetMissing, name, UNMOUNTED_ADVICE, || {
                format!("{name} was unmounted from this server {} ago", format_duration(seconds))
            });
        }
        // The `osp` devices are read less often than the targets, so they can outlast the unmount of their MDT.
        if let Some(backends) = sample.lustre_backends.get().filter(|_| iter_targets().next().is_some()) {
            for target in &backends.remote_targets.devices {
                add_remote_target_condition(target, list);
            }
        }
    }
}

fn add_served_target_conditions(name: &Arc<str>, target: &ServedTarget, now: f64, list: &mut ConditionList) {
    if let Some(evictions) = target.last_evictions
        && now - evictions.read_seconds <= EVICTION_VISIBILITY_SECONDS
    {
        list.add_condition(ConditionKind::Eviction, name, EVICTION_ADVICE, || {
            let age = format_duration((now - evictions.read_seconds).max(1.0).round());
            format!("{name} evicted {} {age} ago", format_count(evictions.client_count, "client"))
        });
    }
    if let Some(recovery) = target.recovery.as_ref().filter(|recovery| !recovery.awaited_targets.is_empty()) {
        list.add_condition(ConditionKind::MdtWaiting, name, WAITING_ADVICE, || {
            format!("{name} cannot finish its recovery without {}", recovery.awaited_targets.join(", "))
        });
    }
    if target.is_creation_disabled == Some(true) {
        list.add_condition(ConditionKind::TargetInactive, name, CREATION_DISABLED_ADVICE, || {
            format!("{name} is set to accept no new objects")
        });
    }
}

fn add_remote_target_condition(target: &RemoteTarget, list: &mut ConditionList) {
    let Some(fault) = target.fault else { return };
    let (kind, description, advice) = match fault {
        RemoteTargetFault::Deactivated => (
            ConditionKind::TargetInactive,
            "is deactivated on this MDS",
            "The MDS neither creates nor deletes objects on the target. When the maintenance has ended, set active=1 \
             on its osp device with lctl set_param.",
        ),
        RemoteTargetFault::CreationDisabled => (
            ConditionKind::TargetInactive,
            "has max_create_count=0 on this MDS",
            "New files use the other OSTs. When the maintenance has ended, restore max_create_count on its osp device \
             with lctl set_param.",
        ),
        RemoteTargetFault::Unreachable => (
            ConditionKind::TargetMissing,
            "is unreachable from this MDS",
            "Check that the target is mounted on its server or on the failover partner, and test the network with \
             lctl ping.",
        ),
        RemoteTargetFault::Full => (
            ConditionKind::TargetFull,
            "has too few free bytes or inodes for this MDS to create objects on it",
            "Writes to the OST can fail with ENOSPC. Check it with lfs df and lfs df -i, and delete files or move \
             them to other OSTs with lfs migrate.",
        ),
    };
    list.add_condition(kind, &target.name, advice, || format!("{} {description}", target.name));
}
