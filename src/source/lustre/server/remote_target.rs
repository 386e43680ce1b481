//! Reads the `osp` directories of an MDS, each of which is the connection of one MDT to an OST or to another MDT, and
//! yields the targets that the MDS cannot use.
//!
//! The files only format memory (`lustre/osp/lproc_osp.c` in Lustre 2.17.0). The MDS refreshes `prealloc_status` every
//! 5 s by itself.

use std::sync::Arc;

use crate::source::ReadContext;
use crate::source::lustre::paths::{DeviceListing, PathResolver};
use crate::source::lustre::stats::find_field_value;

/// The number of devices above which each update reads only every second device.
const MAX_DEVICES_PER_UPDATE: usize = 128;
/// The `prealloc_status` of an OST below the MDS's reserve of bytes or inodes, which is `-ENOSPC`.
const NO_SPACE_STATUS: i32 = -28;

/// The reason for which an MDS creates no object on a target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RemoteTargetFault {
    /// `active` is 0.
    Deactivated,
    /// The import is `DISCONN` or `CONNECTING`. An osp never disconnects because it is unused.
    Unreachable,
    /// `prealloc_status` is `-ENOSPC`.
    Full,
    /// `max_create_count` is 0.
    CreationDisabled,
}

/// One osp device.
#[derive(Clone, Debug)]
pub struct RemoteTarget {
    /// The name of the remote target, such as `scratch-OST0001`.
    pub name: Arc<str>,
    /// The device name, such as `scratch-OST0001-osc-MDT0000`.
    pub device_name: Arc<str>,
    /// The fault at the last read.
    pub fault: Option<RemoteTargetFault>,
}

/// The osp devices of all MDTs on this node.
#[derive(Clone, Debug, Default)]
pub struct RemoteTargets {
    /// The devices, sorted by `RemoteTarget::device_name`.
    pub devices: Vec<RemoteTarget>,
    update_count: usize,
}

impl RemoteTargets {
    /// Lists the devices, and reads those that are new or due.
    pub(super) fn read_devices(&mut self, context: &mut ReadContext, resolver: &mut PathResolver) {
        let names = DeviceListing::list_devices(context, "osp").names;
        let previous_devices = std::mem::take(&mut self.devices);
        let slot_count = if names.len() > MAX_DEVICES_PER_UPDATE && !context.hints.reads_all_files { 2 } else { 1 };
        self.update_count = self.update_count.wrapping_add(1);
        for device_name in names.iter() {
            let Some(name) = parse_remote_target_name(device_name) else { continue };
            let is_due = self.devices.len() % slot_count == self.update_count % slot_count;
            let device = match previous_devices.binary_search_by(|device| (*device.device_name).cmp(device_name)) {
                Ok(index) if !is_due => previous_devices[index].clone(),
                _ => RemoteTarget {
                    name: name.into(),
                    device_name: device_name.as_str().into(),
                    fault: read_fault(context, resolver, &format!("osp/{device_name}/")),
                },
            };
            self.devices.push(device);
        }
    }
}

/// Returns `TARGET` if `device_name` is `TARGET-osc-MDTxxxx` or `TARGET-osp-MDTxxxx`.
fn parse_remote_target_name(device_name: &str) -> Option<&str> {
    let (prefix, _) = device_name.rsplit_once("-MDT")?;
    prefix.strip_suffix("-osc").or_else(|| prefix.strip_suffix("-osp"))
}

fn read_fault(context: &mut ReadContext, resolver: &mut PathResolver, directory: &str) -> Option<RemoteTargetFault> {
    if resolver.read_value(context, directory, "active") == Some(0u8) {
        return Some(RemoteTargetFault::Deactivated);
    }
    // A disconnection sets the status to `-ENODEV` (`osp_import_event`). The connection to an MDT has no status.
    let status = resolver.read_value::<i32>(context, directory, "prealloc_status");
    if status != Some(0)
        && let Ok(file) = resolver.read_file(context, directory, "state")
        && matches!(find_field_value(&file.text, "current_state"), Some("DISCONN" | "CONNECTING"))
    {
        return Some(RemoteTargetFault::Unreachable);
    }
    if status? == NO_SPACE_STATUS {
        return Some(RemoteTargetFault::Full);
    }
    (resolver.read_value(context, directory, "max_create_count") == Some(0u64))
        .then_some(RemoteTargetFault::CreationDisabled)
}

#[cfg(test)]
mod tests {
    use super::RemoteTargetFault::*;
    use super::*;
    use crate::source::lustre::test_support::{create_root_fs, run_source};
    use crate::sys::rootfs::MemoryRootFs;

    fn update_targets(targets: &mut RemoteTargets, root_fs: &mut MemoryRootFs) {
        run_source(root_fs, 0.0, |context| {
            targets.read_devices(context, &mut PathResolver::default());
            Ok(())
        });
    }

    #[test]
    fn device_name_yields_remote_target() {
        let names = ["my-fs-OST0001-osc-MDT0000", "fs-MDT0001-osp-MDT0000", "fs-MDT0000-lwp-MDT0000", "num_refs"];
        assert_eq!(names.map(parse_remote_target_name), [Some("my-fs-OST0001"), Some("fs-MDT0001"), None, None]);
    }

    #[test]
    fn files_determine_fault() {
        for (texts, expected) in [
            (["1", "0", "current_state: FULL", "20000"], None),
            (["1", "", "current_state: FULL", ""], None),
            (["1", "-11", "current_state: REPLAY_WAIT", "20000"], None),
            (["0", "-19", "current_state: DISCONN", "20000"], Some(Deactivated)),
            (["1", "-19", "current_state: DISCONN", "20000"], Some(Unreachable)),
            (["1", "", "current_state: CONNECTING", ""], Some(Unreachable)),
            (["1", "-28", "current_state: FULL", "20000"], Some(Full)),
            (["1", "0", "current_state: FULL", "0"], Some(CreationDisabled)),
        ] {
            let mut root_fs = create_root_fs(&[]);
            for (name, text) in ["active", "prealloc_status", "state", "max_create_count"].into_iter().zip(texts) {
                root_fs.set_file(format!("sys/fs/lustre/osp/fs-OST0000-osc-MDT0000/{name}"), text);
            }
            let mut targets = RemoteTargets::default();
            update_targets(&mut targets, &mut root_fs);
            assert_eq!(targets.devices[0].fault, expected, "fault for {texts:?}");
        }
    }

    #[test]
    fn large_device_list_is_read_in_two_updates() {
        let mut targets = RemoteTargets::default();
        for (active, expected_fault_count) in [("1", 0), ("0", 100), ("0", 200)] {
            let mut root_fs = create_root_fs(&[]);
            for index in 0..200 {
                root_fs.set_file(format!("sys/fs/lustre/osp/fs-OST{index:04x}-osc-MDT0000/active"), active);
            }
            update_targets(&mut targets, &mut root_fs);
            assert_eq!(targets.devices.iter().filter(|device| device.fault.is_some()).count(), expected_fault_count);
        }
    }
}
