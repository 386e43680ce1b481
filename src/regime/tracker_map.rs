//! A map of per-resource state that drops the entries of resources that are absent from the latest sample.

use std::hash::Hash;

use foldhash::HashMap;

/// Trackers by key. `remove_absent_trackers` drops each tracker that was not requested since the previous call.
#[derive(Debug)]
pub struct TrackerMap<K, T>(HashMap<K, TrackerEntry<T>>);

#[derive(Debug)]
struct TrackerEntry<T> {
    is_present: bool,
    /// The tracker is boxed, so that an unused hash table slot reserves only a pointer instead of a `T`.
    tracker: Box<T>,
}

impl<K: Hash + Eq, T> Default for TrackerMap<K, T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Eq, T> TrackerMap<K, T> {
    /// Returns the tracker for `key`, which `create_tracker` creates if necessary, and marks the tracker as present.
    pub fn get_or_insert_with(&mut self, key: K, create_tracker: impl FnOnce() -> T) -> &mut T {
        let entry =
            self.0.entry(key).or_insert_with(|| TrackerEntry { is_present: true, tracker: Box::new(create_tracker()) });
        entry.is_present = true;
        &mut entry.tracker
    }

    /// Removes the trackers that are not marked as present, and clears the mark of the others.
    pub fn remove_absent_trackers(&mut self) {
        self.0.retain(|_, entry| std::mem::take(&mut entry.is_present));
    }

    /// Returns the tracker for `key`, without marking it as present.
    pub fn get(&self, key: &K) -> Option<&T> {
        self.0.get(key).map(|entry| &*entry.tracker)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tracker_is_dropped_after_one_sample_without_request() {
        let mut trackers = TrackerMap::default();
        trackers.get_or_insert_with("sda", || 1);
        trackers.get_or_insert_with("sdb", || 2);
        trackers.remove_absent_trackers();
        trackers.get_or_insert_with("sda", || 0);
        trackers.remove_absent_trackers();
        assert_eq!(["sda", "sdb"].map(|name| *trackers.get_or_insert_with(name, || 0)), [1, 0]);
    }
}
