//! Reads the targets of a Lustre client, and yields those that have evicted it or are full, inactive or missing.

use super::EVICTION_VISIBILITY_SECONDS;
use super::list::ConditionList;
use super::presence::PresenceTracker;
use crate::regime::condition::ConditionKind;
use crate::source::lustre::ClientTarget;
use crate::source::{Sample, SourceState};
use crate::sys::clock::SampleTime;
use crate::util::format::format_duration;

const EVICTION_ADVICE: &str = "Cached writes to the target were discarded, and jobs may have received EIO. Check the \
    output of the jobs that ran at that time, and search the server's kernel log for the reason of the eviction.";
const INACTIVE_ADVICE: &str = "I/O to files on the target fails. Activate it with lctl set_param, as osc.NAME-*.active=1 \
    or mdc.NAME-*.active=1, or remove a retired OST from the configuration with lctl del_ost.";
const UNREACHABLE_ADVICE: &str = "I/O to files on the target blocks until it returns. Check that the target is mounted \
    on its server or on the failover partner, and test the network with lctl ping.";
const REMOVED_ADVICE: &str = "I/O to files on the target fails. Check that its removal was intended.";
const FULL_ADVICE: &str = "Writes to the OST can fail with ENOSPC. Check it with lfs df, and delete files or move them \
    to other OSTs with lfs migrate.";

/// The state of a client's conditions between samples.
#[derive(Debug, Default)]
pub struct ClientConditions {
    presence: PresenceTracker,
}

impl ClientConditions {
    /// Adds the conditions of the targets in `sample` to `list`.
    pub fn add_conditions(&mut self, sample: &Sample, list: &mut ConditionList) {
        let now = sample.time.get_monotonic_seconds();
        let targets = match sample.lustre_targets.get() {
            Some(source) => &source.targets[..],
            None if sample.lustre_targets.health.get_state() == SourceState::Absent => &[],
            None => return,
        };
        for target in targets {
            add_target_conditions(target, sample.time, list);
        }
        self.presence.update_targets(now, targets.iter().map(|target| &target.name));
        self.presence.remove_unmounted_file_systems();
        for (name, seconds) in self.presence.iter_absent_targets(now) {
            list.add_condition(ConditionKind::TargetMissing, name, REMOVED_ADVICE, || {
                format!("{name} was removed from the mounted file system {} ago", format_duration(seconds))
            });
        }
    }
}

fn add_target_conditions(target: &ClientTarget, time: SampleTime, list: &mut ConditionList) {
    let name = &target.name;
    if let Some(age_seconds) = target.find_eviction_age_seconds(time)
        && age_seconds <= EVICTION_VISIBILITY_SECONDS
    {
        list.add_condition(ConditionKind::Eviction, name, EVICTION_ADVICE, || {
            format!("{name} evicted this client {} ago", format_duration(age_seconds.max(1.0).round()))
        });
    }
    if target.is_deactivated() {
        list.add_condition(ConditionKind::TargetInactive, name, INACTIVE_ADVICE, || {
            format!("{name} is deactivated on this client")
        });
    } else if target.is_unreachable() {
        list.add_condition(ConditionKind::TargetMissing, name, UNREACHABLE_ADVICE, || match target.find_server_nid() {
            Some(nid) => format!("this client cannot connect to {name} at {nid}"),
            None => format!("this client cannot connect to {name}"),
        });
    } else if target.is_grant_exhausted() {
        list.add_condition(ConditionKind::TargetFull, name, FULL_ADVICE, || {
            format!("{name} grants this client no space, so it is full or its free space is reserved for other clients")
        });
    }
}
