//! Lists a client's `osc` and `mdc` directories, and yields the connected targets. A client can have thousands of
//! devices, so the listing runs only every `SLOW_PERIOD_SECONDS` and after a change of the mounts or devices.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::source::context::ReadSchedule;
use crate::source::lustre::names::{TargetKind, strip_instance_suffix};
use crate::source::lustre::paths::{DeviceListing, PathResolver};
use crate::source::{ReadContext, ReadHints, SLOW_PERIOD_SECONDS, SourceError};
use crate::sys::rootfs::RootFs;

/// The listing period after a changed or failed listing. Mounting creates the osc and mdc devices sequentially, so a
/// listing that differs from the previous listing may be incomplete.
const RETRY_PERIOD_SECONDS: f64 = 2.0;

/// The last listings of the `llite`, `osc` and `mdc` directories, and the schedule of the next listing.
#[derive(Clone, Debug, Default)]
pub struct ClientTargetDiscovery {
    /// The llite device names at the last check. A change triggers a listing.
    mount_names: Arc<BTreeSet<String>>,
    osc_listing: DeviceListing,
    mdc_listing: DeviceListing,
    schedule: ReadSchedule,
    /// Whether the last `osc` and `mdc` listings succeeded and had the same names as the previous listings.
    is_stable: bool,
}

/// The type of one OST or MDT, and the directories of the osc or mdc devices that connect to that target.
#[derive(Debug, PartialEq)]
pub struct DiscoveredTarget {
    /// Whether the target is an OST or an MDT.
    pub kind: TargetKind,
    /// One directory per mount, such as `osc/DEVICE/`.
    pub device_directories: Vec<Arc<str>>,
}

impl ClientTargetDiscovery {
    /// Lists the mounts, and returns whether the mounts have changed or the listing period has elapsed. In both
    /// cases, starts the next period.
    pub fn start_period_if_due(&mut self, context: &mut ReadContext) -> bool {
        let mount_names = DeviceListing::list_client_mounts(context).names;
        if mount_names != self.mount_names {
            self.mount_names = mount_names;
            self.schedule = ReadSchedule::default();
        }
        self.schedule
            .start_period_if_due(context, if self.is_stable { SLOW_PERIOD_SECONDS } else { RETRY_PERIOD_SECONDS })
    }

    /// Lists the osc and mdc directories, and groups them by target name.
    pub fn list_targets(&mut self, context: &mut ReadContext) -> BTreeMap<Arc<str>, DiscoveredTarget> {
        let mut targets = BTreeMap::new();
        self.is_stable = true;
        for (kind, device_type, listing) in
            [(TargetKind::Ost, "osc", &mut self.osc_listing), (TargetKind::Mdt, "mdc", &mut self.mdc_listing)]
        {
            let newer = DeviceListing::list_devices(context, device_type);
            self.is_stable &= newer.error.is_none() && newer.names == listing.names;
            listing.merge_newer_listing(newer);
            for device_name in listing.names.iter() {
                let Some(target_name) = parse_target_name(device_name, device_type) else { continue };
                let target = targets
                    .entry(target_name.into())
                    .or_insert(DiscoveredTarget { kind, device_directories: Vec::new() });
                target.device_directories.push(format!("{device_type}/{device_name}/").into());
            }
        }
        targets
    }

    /// Returns the error of the last `osc` or `mdc` listing. After an error, the target list may be incomplete.
    pub fn find_error(&self) -> Option<&Arc<SourceError>> {
        self.osc_listing.error.as_ref().or(self.mdc_listing.error.as_ref())
    }
}

/// Returns `TARGET` if `device_name` is `TARGET-TYPE-INSTANCE`. This excludes `FS-OST0000-osc-MDT0000`, which is the
/// connection of an MDS to an OST.
fn parse_target_name<'a>(device_name: &'a str, device_type: &str) -> Option<&'a str> {
    strip_instance_suffix(device_name)?.strip_suffix(device_type)?.strip_suffix('-').filter(|name| name.contains('-'))
}

/// Returns the name and index of each OST of the mounted file system `fs_name` that is not deactivated.
/// A listing error is returned only if no such OST was found.
pub fn list_active_osts(root_fs: &mut dyn RootFs, fs_name: &str) -> Result<BTreeMap<String, u16>, Arc<SourceError>> {
    let hints = ReadHints::default();
    let mut context = ReadContext::new(root_fs, 0.0, &hints);
    let mut resolver = PathResolver::default();
    let listing = DeviceListing::list_devices(&mut context, "osc");
    let mut osts = BTreeMap::new();
    for device_name in listing.names.iter() {
        if let Some(target_name) = parse_target_name(device_name, "osc")
            && let Some(ost_index) = parse_ost_index(target_name, fs_name)
            && resolver.read_value(&mut context, &format!("osc/{device_name}/"), "active") != Some(0)
        {
            osts.insert(target_name.to_owned(), ost_index);
        }
    }
    match listing.error {
        Some(error) if osts.is_empty() => Err(error),
        _ => Ok(osts),
    }
}

fn parse_ost_index(target_name: &str, fs_name: &str) -> Option<u16> {
    u16::from_str_radix(target_name.strip_prefix(fs_name)?.strip_prefix("-OST")?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::lustre::test_support::{create_root_fs, run_source};

    #[test]
    fn devices_of_two_mounts_are_grouped_and_mds_connections_are_skipped() {
        let mut root_fs = create_root_fs(&[
            ("sys/fs/lustre/osc/fs-OST0000-osc-01/active", "1"),
            ("sys/fs/lustre/osc/fs-OST0000-osc-02/active", "1"),
            ("sys/fs/lustre/osc/fs-OST0001-osc-MDT0000/active", "1"),
        ]);
        let (targets, _) =
            run_source(&mut root_fs, 0.0, |context| Ok(ClientTargetDiscovery::default().list_targets(context)));
        let expected = DiscoveredTarget {
            kind: TargetKind::Ost,
            device_directories: vec!["osc/fs-OST0000-osc-01/".into(), "osc/fs-OST0000-osc-02/".into()],
        };
        assert_eq!(targets, Some(BTreeMap::from([("fs-OST0000".into(), expected)])));
    }

    #[test]
    fn active_osts_exclude_deactivated_osts_and_other_file_systems() {
        let mut root_fs = create_root_fs(&[
            ("sys/fs/lustre/osc/fs-OST0000-osc-01/active", "0"),
            ("sys/fs/lustre/osc/fs-OST001a-osc-01/active", "1"),
            ("sys/fs/lustre/osc/fs2-OST0002-osc-02/active", "1"),
        ]);
        assert_eq!(list_active_osts(&mut root_fs, "fs"), Ok(BTreeMap::from([("fs-OST001a".into(), 26)])));
    }
}
