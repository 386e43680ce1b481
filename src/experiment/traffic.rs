//! Reads the byte counters of the disks, targets and links that back the storage under test, and yields whether the
//! experiment's I/O was transferred by those resources or served from the page cache.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::backing::StorageBacking;
use super::storage::read_single_sample;
use crate::regime;
use crate::sys::rootfs::LiveRootFs;
use crate::util::ReadWrite;

/// The minimum ratio of the counter increase to the transferred bytes. The margin allows for delayed counter updates.
const MIN_COUNTED_RATIO: f64 = 0.5;
/// Replaces `MIN_COUNTED_RATIO` on a buffered loop device, whose backing file's page cache can serve any fraction of
/// the reads.
const MIN_COUNTED_RATIO_WITH_LOOP: f64 = 0.9;

/// The cumulative read and written bytes of each disk, target or link, keyed by resource name.
type ByteCounters = BTreeMap<Arc<str>, ReadWrite<f64>>;

/// Compares the bytes that an experiment transferred with the increase of the kernel's counters.
pub struct TrafficVerifier {
    backing: Arc<StorageBacking>,
    initial_counters: ByteCounters,
}

impl TrafficVerifier {
    /// Records the current counters of the leaf disks of `backing`, or of all resources if those disks are unknown.
    pub fn new(backing: Arc<StorageBacking>) -> Self {
        Self { initial_counters: read_byte_counters(&backing), backing }
    }

    /// Returns whether the counters confirm that `bytes` have been read from storage since [`Self::new`].
    pub fn is_read_confirmed(&self, bytes: u64) -> bool {
        !self.backing.has_inaccessible_cache() && self.measure_counter_increase().read >= self.get_required_bytes(bytes)
    }

    /// Returns whether the counters confirm that `bytes` have been written to storage since [`Self::new`].
    pub fn is_write_confirmed(&self, bytes: u64) -> bool {
        self.measure_counter_increase().write >= self.get_required_bytes(bytes)
    }

    fn get_required_bytes(&self, bytes: u64) -> f64 {
        let ratio = if self.backing.has_cached_files() { MIN_COUNTED_RATIO_WITH_LOOP } else { MIN_COUNTED_RATIO };
        bytes as f64 * ratio
    }

    fn measure_counter_increase(&self) -> ReadWrite<f64> {
        sum_counter_increases(&self.initial_counters, &read_byte_counters(&self.backing))
    }
}

fn read_byte_counters(backing: &StorageBacking) -> ByteCounters {
    let sample = read_single_sample(&mut LiveRootFs::new("/".as_ref()));
    regime::iter_transferred_bytes(&sample)
        .filter(|(name, _)| backing.is_leaf_resource(name))
        .map(|(name, bytes)| (name.clone(), bytes))
        .collect()
}

/// Sums the increase of each resource separately, so that a resource that is removed or reset does not reduce the
/// total.
fn sum_counter_increases(initial_counters: &ByteCounters, current_counters: &ByteCounters) -> ReadWrite<f64> {
    let mut total = ReadWrite::default();
    for (name, current) in current_counters {
        let initial = initial_counters.get(name).copied().unwrap_or_default();
        total += current.zip_with(initial, |current, initial| (current - initial).max(0.0));
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn increase_with_removed_reset_and_new_resources_sums_only_positive_deltas() {
        let create_counters = |entries: [(&str, f64, f64); 3]| {
            ByteCounters::from(entries.map(|(name, read, write)| (name.into(), ReadWrite { read, write })))
        };
        let initial = create_counters([("sda", 100.0, 10.0), ("removed", 500.0, 500.0), ("reset", 90.0, 90.0)]);
        let current = create_counters([("sda", 130.0, 11.0), ("new", 4.0, 2.0), ("reset", 1.0, 1.0)]);
        assert_eq!(sum_counter_increases(&initial, &current), ReadWrite { read: 34.0, write: 3.0 });
    }
}
