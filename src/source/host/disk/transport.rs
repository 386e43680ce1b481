//! Reads the SCSI and NVMe transports in sysfs, and yields whether a disk is attached to this node without a network.

use crate::source::{ReadContext, SourceError};

/// The disk name prefixes of drivers that use no network. rbd, nbd, ublk and unknown drivers may use a network. `vd`
/// and `xvd` are included because a guest has exclusive use of such a disk and cannot detect its backend.
const DIRECT_ATTACHED_PREFIXES: [&str; 8] = ["hd", "sr", "vd", "xvd", "mmcblk", "pmem", "cciss", "dasd"];
/// The sysfs host classes of networked SCSI transports: iSCSI with iSER, Fibre Channel with FCoE, and SRP.
const FABRIC_HOST_CLASSES: [&str; 3] = ["sys/class/iscsi_host", "sys/class/fc_host", "sys/class/srp_host"];

/// Determines the transport of disks. Caches the list of fabric adapters, so each sample needs a new instance.
#[derive(Default)]
pub struct TransportReader {
    /// The SCSI hosts that are fabric adapters, such as `host7`; `None` until they are listed.
    fabric_hosts: Option<Vec<String>>,
}

impl TransportReader {
    /// Whether the disk `disk_name` is known to use no network. Returns false if sysfs cannot be read.
    pub fn is_direct_attached(&mut self, context: &mut ReadContext, disk_name: &str) -> bool {
        let device_directory = format!("sys/block/{disk_name}/device");
        if disk_name.starts_with("sd") {
            self.is_on_scsi_fabric(context, &device_directory) == Ok(false)
        } else if disk_name.starts_with("nvme") {
            is_on_nvme_fabric(context, &device_directory) == Ok(false)
        } else {
            DIRECT_ATTACHED_PREFIXES.iter().any(|prefix| disk_name.starts_with(prefix))
        }
    }

    fn is_on_scsi_fabric(&mut self, context: &mut ReadContext, device_directory: &str) -> Result<bool, SourceError> {
        let fabric_hosts = match &mut self.fabric_hosts {
            Some(hosts) => hosts,
            empty_cache => empty_cache.insert(list_fabric_hosts(context)?),
        };
        if fabric_hosts.is_empty() {
            return Ok(false);
        }
        // `scsi_disk` has one entry, which is named HOST:CHANNEL:TARGET:LUN.
        let addresses = context.list_directory(&format!("{device_directory}/scsi_disk"))?;
        let host_number = addresses.first().and_then(|address| address.split(':').next());
        Ok(host_number.is_none_or(|number| fabric_hosts.contains(&format!("host{number}"))))
    }
}

fn list_fabric_hosts(context: &mut ReadContext) -> Result<Vec<String>, SourceError> {
    let mut hosts = Vec::new();
    for class in FABRIC_HOST_CLASSES {
        hosts.extend(context.list_directory(class)?);
    }
    Ok(hosts)
}

/// Whether any controller of an NVMe disk has a transport other than PCIe. `device_directory` is the controller, or
/// with native multipath the subsystem, which links to its controllers.
fn is_on_nvme_fabric(context: &mut ReadContext, device_directory: &str) -> Result<bool, SourceError> {
    if let Some(transport) = context.read_optional_value::<String>(&format!("{device_directory}/transport"))? {
        return Ok(transport != "pcie");
    }
    let entries = context.list_directory(device_directory)?;
    let is_controller = |name: &&String| name.strip_prefix("nvme").is_some_and(|number| number.parse::<u32>().is_ok());
    for controller in entries.iter().filter(is_controller) {
        let transport = context.read_optional_value::<String>(&format!("{device_directory}/{controller}/transport"))?;
        if transport.as_deref() != Some("pcie") {
            return Ok(true);
        }
    }
    // The transport of an NVMe subsystem with no controllers is unknown, so the subsystem is treated as a fabric.
    Ok(!entries.is_empty() && !entries.iter().any(|name| is_controller(&name)))
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;
    use crate::source::ReadHints;
    use crate::source::test_support::create_root_fs;
    use crate::sys::rootfs::MemoryRootFs;

    fn is_direct_attached(mut root_fs: MemoryRootFs, disk_name: &str) -> bool {
        let hints = ReadHints::default();
        TransportReader::default().is_direct_attached(&mut ReadContext::new(&mut root_fs, 0.0, &hints), disk_name)
    }

    #[test]
    fn scsi_disk_is_not_direct_attached_if_fabric_hosts_are_unreadable() {
        let mut root_fs = MemoryRootFs::default();
        assert!(is_direct_attached(root_fs.clone(), "sda"));
        root_fs.errors.insert("sys/class/fc_host".into(), Errno::IO.raw_os_error());
        assert!(!is_direct_attached(root_fs, "sda"));
    }

    #[test]
    fn nvme_subsystem_without_controllers_is_not_direct_attached() {
        let mut root_fs = create_root_fs(&[("sys/block/nvme0n1/device/subsysnqn", "")]);
        assert!(!is_direct_attached(root_fs.clone(), "nvme0n1"));
        root_fs.set_file("sys/block/nvme0n1/device/nvme0/transport", "pcie\n");
        assert!(is_direct_attached(root_fs, "nvme0n1"));
    }
}
