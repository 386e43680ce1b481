//! Stores the per-device state of a source between reads, and evicts the devices that the kernel stops listing.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ReadContext;

/// The maximum `missed_read_count` before a device is evicted, even if those reads had errors. The limit bounds the
/// size of a `DeviceMap` during a persistent error.
const MAX_MISSED_READ_COUNT: u16 = 600;

/// The state of each device, by name. A device that is missing from a read with errors is excluded from `iter` and
/// `get`, but retains its counters in case a later read lists the device.
#[derive(Clone, Debug)]
pub struct DeviceMap<T> {
    entries: BTreeMap<Arc<str>, DeviceEntry<T>>,
}

#[derive(Clone, Debug)]
struct DeviceEntry<T> {
    /// The number of consecutive source reads that did not list the device; 0 if the last read listed the device.
    missed_read_count: u16,
    device: T,
}

impl<T> DeviceEntry<T> {
    fn is_present(&self) -> bool {
        self.missed_read_count == 0
    }
}

impl<T> Default for DeviceMap<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new() }
    }
}

impl<T> DeviceMap<T> {
    /// Returns the devices that were present in the last read, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &T)> {
        self.entries.iter().filter(|(_, entry)| entry.is_present()).map(|(name, entry)| (name, &entry.device))
    }

    /// Returns the stored name and the device `name`, if it was present in the last read.
    pub fn get(&self, name: &str) -> Option<(&Arc<str>, &T)> {
        let (name, entry) = self.entries.get_key_value(name)?;
        entry.is_present().then_some((name, &entry.device))
    }

    /// Whether no device was present in the last read.
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Performs one read, in which `read_devices` calls [`Self::mark_device_present`] for each device found. Unmarked
    /// devices are evicted if the read had no errors, and otherwise only excluded from `iter` and `get`.
    pub(super) fn update_devices(
        &mut self,
        context: &mut ReadContext,
        read_devices: impl FnOnce(&mut Self, &mut ReadContext),
    ) {
        for entry in self.entries.values_mut() {
            entry.missed_read_count += 1;
        }
        read_devices(self, context);
        let max_missed_count = if context.is_error_free() { 0 } else { MAX_MISSED_READ_COUNT };
        if self.entries.values().any(|entry| entry.missed_read_count > max_missed_count) {
            self.entries.retain(|_, entry| entry.missed_read_count <= max_missed_count);
        }
    }

    /// Marks the device `name` as present and returns its state, calling `create_device` if `name` is new. Returns
    /// `None` if the current read has already marked `name`, so that a duplicate line is not counted twice.
    pub(super) fn mark_device_present(&mut self, name: &str, create_device: impl FnOnce() -> T) -> Option<&mut T> {
        if !self.entries.contains_key(name) {
            self.entries.insert(name.into(), DeviceEntry { missed_read_count: 1, device: create_device() });
        }
        let entry = self.entries.get_mut(name)?;
        if entry.is_present() {
            return None;
        }
        entry.missed_read_count = 0;
        Some(&mut entry.device)
    }

    /// Returns the device `name` if the current read has marked it as present.
    pub(super) fn get_present_device_mut(&mut self, name: &str) -> Option<&mut T> {
        self.entries.get_mut(name).filter(|entry| entry.is_present()).map(|entry| &mut entry.device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::ReadHints;
    use crate::sys::rootfs::MemoryRootFs;

    /// Performs a read that increments the value of each device in `names`. The name `"bad"` is recorded as unparsable.
    fn read_names(devices: &mut DeviceMap<u32>, names: &[&str]) {
        let mut root_fs = MemoryRootFs::default();
        devices.update_devices(&mut ReadContext::new(&mut root_fs, 0.0, &ReadHints::default()), |devices, context| {
            for &name in names {
                if name == "bad" {
                    context.record_unparsable_line("file", name);
                } else if let Some(read_count) = devices.mark_device_present(name, || 0) {
                    *read_count += 1;
                }
            }
        });
    }

    fn list_devices(devices: &DeviceMap<u32>) -> Vec<(&str, u32)> {
        devices.iter().map(|(name, &read_count)| (&**name, read_count)).collect()
    }

    #[test]
    fn duplicate_name_in_one_read_is_updated_once() {
        let mut devices = DeviceMap::default();
        read_names(&mut devices, &["b", "a", "b"]);
        assert_eq!(list_devices(&devices), [("a", 1), ("b", 1)]);
    }

    #[test]
    fn device_missing_from_error_free_read_is_evicted() {
        let mut devices = DeviceMap::default();
        for names in [&["a"][..], &[], &["a"]] {
            read_names(&mut devices, names);
        }
        assert_eq!(list_devices(&devices), [("a", 1)]);
    }

    #[test]
    fn device_missing_from_reads_with_errors_keeps_its_state_up_to_limit() {
        for (missed_count, expected_read_count) in [(MAX_MISSED_READ_COUNT, 2), (MAX_MISSED_READ_COUNT + 1, 1)] {
            let mut devices = DeviceMap::default();
            read_names(&mut devices, &["a"]);
            for _ in 0..missed_count {
                read_names(&mut devices, &["bad"]);
            }
            assert!(devices.is_empty() && devices.get("a").is_none());
            read_names(&mut devices, &["a"]);
            assert_eq!(list_devices(&devices), [("a", expected_read_count)]);
        }
    }
}
