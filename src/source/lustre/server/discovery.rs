//! Lists the `obdfilter` and `mdt` directories, and yields the targets that this node serves.

use crate::source::ReadContext;
use crate::source::lustre::names::TargetKind;
use crate::source::lustre::paths::DeviceListing;

/// The last listings of the `obdfilter` and `mdt` directories.
#[derive(Clone, Debug, Default)]
pub struct ServedTargetDiscovery {
    ost_listing: DeviceListing,
    mdt_listing: DeviceListing,
}

/// The name, type and parameter directory of one served target.
pub struct ServedTargetEntry {
    /// Whether the target is an OST or an MDT.
    pub kind: TargetKind,
    /// The target name including the file system name, such as `scratch-OST0001`.
    pub name: String,
    /// The directory relative to a search root, such as `obdfilter/scratch-OST0001/`.
    pub directory: String,
}

impl ServedTargetDiscovery {
    /// Lists the served OSTs, followed by the served MDTs.
    pub fn list_targets(&mut self, context: &mut ReadContext) -> Vec<ServedTargetEntry> {
        let mut entries = Vec::new();
        for (kind, device_type, name_infix, listing) in [
            (TargetKind::Ost, "obdfilter", "-OST", &mut self.ost_listing),
            (TargetKind::Mdt, "mdt", "-MDT", &mut self.mdt_listing),
        ] {
            listing.merge_newer_listing(DeviceListing::list_devices(context, device_type));
            for name in listing.names.iter().filter(|name| name.contains(name_infix)) {
                entries.push(ServedTargetEntry {
                    kind,
                    name: name.clone(),
                    directory: format!("{device_type}/{name}/"),
                });
            }
        }
        entries
    }
}
