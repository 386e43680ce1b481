//! Reads the target names of successive samples, and yields the targets that have disappeared.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::source::lustre::split_target_name;

/// The seconds for which a target must be absent. Mounting or unmounting a file system adds or removes its targets
/// sequentially.
const MIN_ABSENCE_SECONDS: f64 = 5.0;
/// The seconds after which an absent target is no longer reported. After a failover or a removal it does not return.
const MAX_ABSENCE_SECONDS: f64 = 900.0;
/// The maximum number of absent targets that are stored, which bounds the memory.
const MAX_ABSENT_COUNT: usize = 4096;

/// The targets of the previous sample, and those that have disappeared.
#[derive(Debug, Default)]
pub struct PresenceTracker {
    present_names: Vec<Arc<str>>,
    /// The time of the first sample without each target, in seconds on the monotonic clock.
    absence_start_times: BTreeMap<Arc<str>, f64>,
}

impl PresenceTracker {
    /// Records the `names` of the targets at `now`.
    pub fn update_targets<'a>(&mut self, now: f64, names: impl Iterator<Item = &'a Arc<str>>) {
        let names: Vec<&Arc<str>> = names.collect();
        self.absence_start_times.retain(|_, start_time| now - *start_time <= MAX_ABSENCE_SECONDS);
        if names.iter().copied().eq(&self.present_names) {
            return;
        }
        let previous_names = std::mem::replace(&mut self.present_names, names.into_iter().cloned().collect());
        let present_names: BTreeSet<&str> = self.present_names.iter().map(|name| &**name).collect();
        self.absence_start_times.retain(|name, _| !present_names.contains(&**name));
        for name in previous_names.into_iter().filter(|name| !present_names.contains(&**name)) {
            if self.absence_start_times.len() < MAX_ABSENT_COUNT {
                self.absence_start_times.insert(name, now);
            }
        }
    }

    /// Discards the absent targets of each file system that has no present target. On a client, it was unmounted.
    pub fn remove_unmounted_file_systems(&mut self) {
        self.absence_start_times.retain(|absent_name, _| {
            self.present_names.iter().any(|name| split_target_name(name).0 == split_target_name(absent_name).0)
        });
    }

    /// Iterates over the targets to report at `now`, each with the seconds since it disappeared.
    pub fn iter_absent_targets(&self, now: f64) -> impl Iterator<Item = (&Arc<str>, f64)> {
        let absences = self.absence_start_times.iter().map(move |(name, start_time)| (name, now - start_time));
        absences.filter(|(_, seconds)| (MIN_ABSENCE_SECONDS..=MAX_ABSENCE_SECONDS).contains(seconds))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Records the space-separated `names` at `now`, and returns the reported targets in the same format.
    fn update_tracker(tracker: &mut PresenceTracker, now: f64, names: &str) -> String {
        let names: Vec<Arc<str>> = names.split_whitespace().map(Arc::from).collect();
        tracker.update_targets(now, names.iter());
        Vec::from_iter(tracker.iter_absent_targets(now).map(|(name, _)| &**name)).join(" ")
    }

    #[test]
    fn absent_target_is_reported_until_it_returns_or_expires() {
        let mut tracker = PresenceTracker::default();
        for (now, names, expected) in [
            (0.0, "a-1 a-2", ""),
            (1.0, "a-1", ""),
            (6.0, "a-1", "a-2"),
            (7.0, "a-1 a-2", ""),
            (8.0, "a-2", ""),
            (908.0, "a-2", "a-1"),
            (909.0, "a-2", ""),
        ] {
            assert_eq!(update_tracker(&mut tracker, now, names), expected, "absent targets at {now} s");
        }
    }

    #[test]
    fn targets_of_unmounted_file_system_are_reported_until_removed() {
        let mut tracker = PresenceTracker::default();
        update_tracker(&mut tracker, 0.0, "a-1 a-2 b-1 c-1");
        update_tracker(&mut tracker, 1.0, "a-2 b-1 c-1");
        update_tracker(&mut tracker, 2.0, "c-1");
        assert_eq!(update_tracker(&mut tracker, 20.0, "c-1"), "a-1 a-2 b-1");
        tracker.remove_unmounted_file_systems();
        assert_eq!(update_tracker(&mut tracker, 21.0, "c-1"), "");
    }
}
