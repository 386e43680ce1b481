//! Reads `/proc/self/mountstats` and `/sys/kernel/sunrpc`, and yields the RPC counters and the calls in flight of each
//! NFS mount.

mod addresses;
mod blocked;
mod gauges;
mod mount;
mod mountstats;
mod switch;
mod transport;

pub use blocked::GaugeReading;
pub use mount::{NfsCallCounters, NfsMount};
pub use mountstats::{TransportCounters, TransportProtocol};
pub use transport::NfsTransport;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{DeviceMap, ReadContext, Source, SourceError, SourceState};
use crate::sys::mounts::unescape_mount_field;
use gauges::RpcGauges;
use mountstats::{CompletedCalls, MOUNTSTATS_PATH, MountSection};

/// The read period in seconds while the node has no NFS mount.
const UNMOUNTED_PERIOD_SECONDS: f64 = 5.0;

/// The NFS mounts by mount point. Mounts with shared statistics appear once, under the first mount point. A mount that a
/// later NFS mount hides has a name such as `/data (hidden 1)`, because its open files can still issue calls.
#[derive(Clone, Debug, Default)]
pub struct NfsSource {
    mounts: DeviceMap<NfsMount>,
    gauges: RpcGauges,
}

impl NfsSource {
    /// Returns the mounts, sorted by mount point.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &NfsMount)> {
        self.mounts.iter()
    }

    /// Returns the stored mount point and the mount at `mount_point`.
    pub fn get(&self, mount_point: &str) -> Option<(&Arc<str>, &NfsMount)> {
        self.mounts.get(mount_point)
    }
}

impl Source for NfsSource {
    const NAME: &'static str = "nfs";

    fn get_period_seconds(&self) -> f64 {
        if self.mounts.is_empty() { UNMOUNTED_PERIOD_SECONDS } else { 0.0 }
    }

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let text = read_mountstats(context)?;
        let sections = mountstats::parse_sections(context, &text);
        let mut calls_by_connection = BTreeMap::<_, CompletedCalls>::new();
        for section in &sections {
            *calls_by_connection.entry(section.get_connection_key()).or_default() += section.completed;
        }
        let previous_mounts = self.mounts.clone();
        self.mounts.update_devices(context, |mounts, context| {
            for (index, (section, (name, stack_index))) in sections.iter().zip(name_mounts(&sections)).enumerate() {
                let Some(mount) = mounts.mark_device_present(&name, NfsMount::default) else { continue };
                if *mount.export != *section.export || mount.stack_index != stack_index {
                    // A file system changes its name when a mount is stacked on it, unstacked or moved.
                    let known_mounts = previous_mounts.iter().map(|(_, known)| known);
                    let renamed_mount = known_mounts
                        .filter(|known| known.is_continued_by(section))
                        .max_by_key(|known| known.age_seconds);
                    mount.replace_file_system(renamed_mount.cloned().unwrap_or_default());
                    mount.export = section.export.into();
                    mount.stack_index = stack_index;
                }
                let is_last_section = index + 1 == sections.len();
                if is_last_section && mount.is_truncated_in(section) {
                    context.record_partial_error(&Arc::new(SourceError::from_unparsable_file(MOUNTSTATS_PATH)));
                } else {
                    mount.update_counters(
                        section,
                        calls_by_connection[&section.get_connection_key()],
                        context.now_seconds,
                    );
                }
            }
        });
        if self.mounts.is_empty() {
            return Err(SourceError::new_absent());
        }
        blocked::update_blocked_calls(&mut self.gauges, context, &mut self.mounts);
        Ok(())
    }
}

/// Returns the name of each of `sections`, and the number of earlier sections on the same mount point.
fn name_mounts(sections: &[MountSection]) -> Vec<(String, usize)> {
    let mut mount_counts = BTreeMap::<&str, usize>::new();
    let mut stack_indices = Vec::with_capacity(sections.len());
    for section in sections {
        let mount_count = mount_counts.entry(section.mount_point).or_default();
        stack_indices.push(*mount_count);
        *mount_count += 1;
    }
    let name_mount = |(section, stack_index): (&MountSection, usize)| {
        let mount_point = unescape_mount_field(section.mount_point);
        let is_hidden = stack_index + 1 < mount_counts[section.mount_point];
        (if is_hidden { format!("{mount_point} (hidden {})", stack_index + 1) } else { mount_point }, stack_index)
    };
    sections.iter().zip(stack_indices).map(name_mount).collect()
}

/// Reads `mountstats`, using the mount table to distinguish a node without NFS from an unreadable file.
fn read_mountstats(context: &mut ReadContext) -> Result<String, SourceError> {
    let has_nfs_mount = context.mounts.is_some_and(|mounts| mounts.mounts.iter().any(|mount| mount.is_nfs()));
    let text = context.read_file(MOUNTSTATS_PATH).map_err(|error| match error.state {
        _ if has_nfs_mount => error,
        // In a container, only root may read the host's `mountstats`. Ignore `Denied`, because no NFS mount exists.
        SourceState::Denied if context.mounts.is_some() => SourceError::new_absent(),
        _ => error.map_missing_to_absent(),
    })?;
    // The file lists mounts of every type, so it has a device line even after the last NFS mount is unmounted.
    if has_nfs_mount && !text.starts_with("device ") && !text.starts_with("no device ") {
        return Err(SourceError::from_unparsable_file(MOUNTSTATS_PATH));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::test_support::read_source;

    /// Returns the section of the mount `/NAME` of `server:/NAME`, on a connection with `send_count` sends.
    fn format_section(name: &str, age_seconds: u64, read_count: u64, send_count: u64) -> String {
        format!(
            "device server:/{name} mounted on /{name} with fstype nfs4\n\tage:\t{age_seconds}\n\
             \txprt:\ttcp 832 0 1 0 11 {send_count} {send_count} 0 0 0\n\tREAD: {read_count} {read_count} 0 1 1 1 1 1\n"
        )
    }

    #[test]
    fn counter_decrease_without_age_decrease_is_truncation() {
        for (age_seconds, expected_state, expected_total) in [(61, SourceState::Failed, 9), (1, SourceState::Up, 11)] {
            let mut nfs = NfsSource::default();
            read_source(&mut nfs, &[(MOUNTSTATS_PATH, &format_section("a", 60, 9, 9))]);
            let health = read_source(&mut nfs, &[(MOUNTSTATS_PATH, &format_section("a", age_seconds, 2, 9))]);
            let (_, mount) = nfs.get("/a").unwrap();
            assert_eq!((health.get_state(), mount.read.count.total()), (expected_state, expected_total));
        }
    }

    #[test]
    fn calls_in_flight_on_shared_connection_are_attributed_to_last_active_mount() {
        let mut nfs = NfsSource::default();
        for (b_read_count, expected_owners) in [(1, vec!["/a", "/b"]), (2, vec!["/b"]), (2, vec!["/b"])] {
            let send_count = 1 + b_read_count;
            let text = format_section("a", 60, 1, send_count) + &format_section("b", 60, b_read_count, send_count);
            read_source(&mut nfs, &[(MOUNTSTATS_PATH, &text)]);
            let owners = nfs.iter().filter(|(_, mount)| mount.owns_calls_in_flight).map(|(name, _)| &**name);
            assert_eq!(Vec::from_iter(owners), expected_owners);
        }
    }

    #[test]
    fn mount_point_names_topmost_mount_as_mounts_are_stacked_and_unstacked() {
        let lower = format_section("a", 60, 3, 3);
        let stacked = format_section("a", 61, 4, 13) + &format_section("a", 5, 9, 13);
        let unstacked = format_section("a", 62, 6, 15);
        let mut nfs = NfsSource::default();
        // Each read adds only the calls since the previous read.
        for (text, expected) in [
            (&lower, vec![("/a", 3)]),
            (&stacked, vec![("/a", 12), ("/a (hidden 1)", 1)]),
            (&unstacked, vec![("/a", 14)]),
        ] {
            assert_eq!(read_source(&mut nfs, &[(MOUNTSTATS_PATH, text)]).get_state(), SourceState::Up);
            assert_eq!(Vec::from_iter(nfs.iter().map(|(name, mount)| (&**name, mount.read.count.total()))), expected);
        }
    }
}
