//! Reads `/sys/class/net/NAME`, and yields the speed, the layer and the lower links of one interface.

use super::link::{LinkAttributes, LinkLayer, LinkSpeed};
use crate::source::ReadContext;

const CLASS_DIRECTORY: &str = "sys/class/net";
/// The speed in Mbit/s that tun and tap report before Linux commit 598d2982b111, regardless of their capacity.
const LEGACY_PLACEHOLDER_MEGABITS: u32 = 10;
/// The speed in Mbit/s that veth reports, as do tun and tap from that commit. Any other speed of a virtual interface
/// has been set with `ethtool`, or is inherited from a lower link in another network namespace.
const PLACEHOLDER_MEGABITS: u32 = 10_000;
/// The value of `type` for an IPoIB interface (`ARPHRD_INFINIBAND`).
const INFINIBAND_HARDWARE_TYPE: u32 = 32;
/// The conventional name prefixes of software interfaces. They apply only without a complete directory listing, which
/// recordings of version 0.1 lack.
const VIRTUAL_NAME_PREFIXES: [&str; 15] = [
    "br",
    "cali",
    "cilium",
    "cni",
    "docker",
    "flannel",
    "lxc",
    "podman",
    "tailscale",
    "tap",
    "tun",
    "veth",
    "virbr",
    "vnet",
    "wg",
];

/// Returns the attributes of the interface `name`. An unreadable file loses only the attribute that it holds.
pub fn read_interface_attributes(context: &mut ReadContext, name: &str) -> LinkAttributes {
    let directory = format!("{CLASS_DIRECTORY}/{name}");
    let entries = context.list_directory(&directory).unwrap_or_default();
    let has_entry = |expected_name: &str| entries.iter().any(|entry| entry == expected_name);
    let mut lower_links: Vec<String> =
        entries.iter().filter_map(|entry| entry.strip_prefix("lower_")).map(String::from).collect();
    let mut is_broadcast = false;
    let is_bridge = has_entry("bridge") || has_entry("brif");
    let layer = if has_entry("bonding") {
        let mut read_option = |option| context.read_value::<String>(&format!("{directory}/bonding/{option}"));
        is_broadcast = read_option("mode").is_some_and(|mode| mode.starts_with("broadcast"));
        if let Some(members) = read_option("slaves") {
            lower_links = members.split_ascii_whitespace().map(String::from).collect();
        }
        LinkLayer::Aggregate
    } else if lower_links.len() > 1 && !is_bridge {
        // A team has no sysfs directory of its own.
        LinkLayer::Aggregate
    } else if !lower_links.is_empty() {
        LinkLayer::Stacked
    } else if has_entry("device") {
        lower_links.extend(find_ipoib_port(context, &directory));
        if lower_links.is_empty() { LinkLayer::Physical } else { LinkLayer::Stacked }
    } else if is_bridge || has_entry("ifindex") || has_entry("tun_flags") || has_virtual_name(name) {
        // Every interface has `ifindex`, so the listing is complete and has no `device`.
        LinkLayer::Virtual
    } else {
        LinkLayer::Physical
    };
    // A bridge reports the speed of its fastest port, which may be a placeholder. A bond reports the sum of the members
    // that can transmit, or their minimum in broadcast mode (`bond_ethtool_get_link_ksettings`, Linux 6.4).
    let megabits = if is_bridge { None } else { read_speed_megabits(context, name) };
    let speed = megabits
        .filter(|&megabits| layer != LinkLayer::Virtual || megabits != PLACEHOLDER_MEGABITS)
        // A physical port that has negotiated 10 Mbit/s, as with a damaged cable, does have that speed.
        .filter(|&megabits| has_entry("device") || megabits != LEGACY_PLACEHOLDER_MEGABITS)
        .map(LinkSpeed::from_megabits);
    LinkAttributes { speed, layer, lower_links, is_broadcast, shared_interface: None }
}

/// Returns the speed that the interface `name` reports, in Mbit/s. The read fails with `EINVAL` while it is down.
pub fn read_speed_megabits(context: &mut ReadContext, name: &str) -> Option<u32> {
    let text = context.read_optional_file_cached(format!("{CLASS_DIRECTORY}/{name}/speed")).ok()??;
    // `SPEED_UNKNOWN` is -1, which some kernels print as `u32::MAX`.
    text.trim().parse().ok().filter(|&megabits| megabits > 0 && megabits != u32::MAX)
}

fn has_virtual_name(name: &str) -> bool {
    VIRTUAL_NAME_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Returns `DEVICE/PORT` of the RDMA port that carries the interface in `directory`, if that is an IPoIB interface.
fn find_ipoib_port(context: &mut ReadContext, directory: &str) -> Option<String> {
    if context.read_value::<u32>(&format!("{directory}/type"))? != INFINIBAND_HARDWARE_TYPE {
        return None;
    }
    let device = context.list_directory(&format!("{directory}/device/infiniband")).ok()?.into_iter().next()?;
    // Both files count from 0. Older kernels leave `dev_port` at 0 and store the index in `dev_id`.
    let port_index =
        context.read_value::<u8>(&format!("{directory}/dev_port")).filter(|&index| index > 0).or_else(|| {
            let text = context.read_value::<String>(&format!("{directory}/dev_id"))?;
            u8::from_str_radix(text.strip_prefix("0x")?, 16).ok()
        });
    Some(format!("{device}/{}", u16::from(port_index.unwrap_or(0)) + 1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::ReadHints;
    use crate::sys::rootfs::MemoryRootFs;

    /// Reads the interface `name`, whose directory contains `files`.
    fn read_attributes(name: &str, files: &[(&str, &str)]) -> LinkAttributes {
        let mut root_fs = MemoryRootFs::default();
        for &(path, text) in files {
            root_fs.set_file(format!("{CLASS_DIRECTORY}/{name}/{path}"), text);
        }
        read_interface_attributes(&mut ReadContext::new(&mut root_fs, 0.0, &ReadHints::default()), name)
    }

    #[test]
    fn unknown_or_legacy_placeholder_speed_is_none() {
        for (megabits, expected) in [("1000", Some(125e6)), ("10", None), ("-1", None), ("4294967295", None)] {
            let speed = read_attributes("eth0", &[("speed", megabits)]).speed;
            assert_eq!(speed.map(|speed| speed.usable_bytes_per_second), expected, "sysfs speed {megabits}");
        }
    }

    #[test]
    fn physical_port_can_have_10_megabits() {
        let speed = read_attributes("eth0", &[("speed", "10"), ("device/vendor", "")]).speed;
        assert_eq!(speed.map(|speed| speed.usable_bytes_per_second), Some(1.25e6));
    }

    #[test]
    fn directory_entries_determine_layer_and_validity_of_10_gigabits() {
        use LinkLayer::{Aggregate, Physical, Stacked, Virtual};
        for (name, paths, expected_layer, expects_speed) in [
            ("eth0", &["ifindex", "device/vendor"][..], Physical, true),
            ("tap0", &["ifindex", "device/vendor"], Physical, true),
            ("eth0", &["ifindex"], Virtual, false),
            ("eth0", &[], Physical, true),
            ("veth1", &[], Virtual, false),
            ("vpn", &["tun_flags"], Virtual, false),
            ("lan", &["bridge/stp_state"], Virtual, false),
            ("lan", &["bridge/stp_state", "lower_eth0/mtu", "lower_vnet0/mtu"], Stacked, false),
            ("eth0.7", &["ifindex", "lower_eth0/mtu"], Stacked, true),
            ("team0", &["ifindex", "lower_eth0/mtu", "lower_eth1/mtu"], Aggregate, true),
            ("bond0", &["ifindex", "bonding/mode"], Aggregate, true),
        ] {
            let files: Vec<_> = paths.iter().map(|&path| (path, "")).chain([("speed", "10000\n")]).collect();
            let attributes = read_attributes(name, &files);
            let actual = (attributes.layer, attributes.speed.is_some());
            assert_eq!(actual, (expected_layer, expects_speed), "{name} with {paths:?}");
        }
    }

    #[test]
    fn bond_has_members_and_broadcast_flag() {
        let bond = read_attributes("bond0", &[("bonding/mode", "broadcast 3\n"), ("bonding/slaves", "eth0 eth1\n")]);
        assert!(bond.is_broadcast);
        assert_eq!(bond.lower_links, ["eth0", "eth1"]);
    }

    #[test]
    fn ipoib_interface_is_stacked_on_its_port() {
        for (hardware_type, dev_port, dev_id, expected) in [
            ("32", "0", "0x0", &["mlx4_0/1"][..]),
            ("32", "1", "0x0", &["mlx4_0/2"]),
            ("32", "0", "0x1", &["mlx4_0/2"]),
            ("1", "0", "0x0", &[]),
        ] {
            let device_file = ("device/infiniband/mlx4_0/node_type", "");
            let files = [("type", hardware_type), ("dev_port", dev_port), ("dev_id", dev_id), device_file];
            assert_eq!(read_attributes("ib0", &files).lower_links, expected, "{files:?}");
        }
    }
}
