//! Reads the driver, the link layer and the rate of an RDMA port, and yields its counter unit and its speed.

use crate::source::ReadContext;
use crate::source::host::net::{LinkAttributes, LinkSpeed, read_speed_megabits};

/// The size in bytes of one unit of `port_rcv_data` and `port_xmit_data`, independent of the lane count.
const WORD_BYTES: u64 = 4;
/// The size in bytes of that unit on Omni-Path, where `pma_get_ib_portcounters_ext` returns flits (`hfi1/mad.c`,
/// Linux 6.1).
const FLIT_BYTES: u64 = 8;

/// The drivers that need special handling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RdmaDriver {
    /// hfi1 or hfi2.
    OmniPath,
    /// mlx5, whose port counters have only RDMA traffic (`mlx5/mad.c`, Linux 6.1). Its Ethernet interface has the rest.
    Mlx5,
    /// rxe or siw, whose traffic an Ethernet interface carries and counts.
    Software,
    #[default]
    Other,
}

impl RdmaDriver {
    /// Returns the driver of the device `name` in `directory`. The name is only a fallback, because udev renames
    /// devices.
    pub fn read_from_sysfs(context: &mut ReadContext, directory: &str, name: &str) -> Self {
        if context.read_value::<String>(&format!("{directory}/parent")).is_some() {
            return Self::Software;
        }
        let uevent = context.read_value::<String>(&format!("{directory}/device/uevent")).unwrap_or_default();
        let driver_name = uevent.lines().find_map(|line| line.strip_prefix("DRIVER=")).unwrap_or(name);
        let has_prefix = |prefix| driver_name.starts_with(prefix);
        if has_prefix("hfi") || has_prefix("opa") {
            Self::OmniPath
        } else if has_prefix("mlx5") {
            Self::Mlx5
        } else if has_prefix("rxe") || has_prefix("siw") {
            Self::Software
        } else {
            Self::Other
        }
    }

    /// Returns the size in bytes of one unit of `port_rcv_data` and `port_xmit_data`.
    pub fn get_pma_unit_bytes(self) -> u64 {
        if self == Self::OmniPath { FLIT_BYTES } else { WORD_BYTES }
    }
}

/// Returns the attributes of the port in `directory`.
pub fn read_port_attributes(context: &mut ReadContext, directory: &str, driver: RdmaDriver) -> LinkAttributes {
    let mut read_text = |path| context.read_value::<String>(&format!("{directory}/{path}"));
    // The link layer is `InfiniBand`, `Ethernet`, or `Unknown` for EFA. Recordings of version 0.1 lack the file.
    let link_layer = read_text("link_layer");
    let is_infiniband = link_layer.as_deref().is_none_or(|link_layer| link_layer == "InfiniBand");
    let is_ethernet = link_layer.as_deref() == Some("Ethernet");
    let interface = if is_ethernet { read_text("gid_attrs/ndevs/0") } else { None };
    let port_speed = read_text("rate").and_then(|rate| parse_port_rate(&rate, is_infiniband));
    // On Ethernet, `rate` is only the nearest InfiniBand rate (`ib_get_width_and_speed`, Linux 6.6). The interface has
    // the exact speed, also if it is a bond.
    let interface_megabits = interface.as_deref().and_then(|name| read_speed_megabits(context, name));
    LinkAttributes {
        speed: interface_megabits.map(LinkSpeed::from_megabits).or(port_speed),
        shared_interface: interface.filter(|_| driver == RdmaDriver::Mlx5),
        ..LinkAttributes::default()
    }
}

/// Parses a `rate` file such as `40 Gb/sec (4X QDR)`.
fn parse_port_rate(rate: &str, is_infiniband: bool) -> Option<LinkSpeed> {
    let (number, lanes) = rate.split_once(" Gb/sec")?;
    let nominal_bytes_per_second = number.parse::<f64>().ok()? * 1e9 / 8.0;
    if !nominal_bytes_per_second.is_normal() || nominal_bytes_per_second < 0.0 {
        return None;
    }
    // Up to FDR, an InfiniBand `rate` is the signalling rate. SDR to QDR use 8b/10b line coding, and FDR uses 64b/66b.
    // Older kernels print no name for SDR.
    let coding_efficiency = match lanes.trim_end_matches(')').split_once('X').map(|(_, name)| name.trim()) {
        Some("" | "SDR" | "DDR" | "QDR") if is_infiniband => 0.8,
        Some("FDR") if is_infiniband => 64.0 / 66.0,
        _ => 1.0,
    };
    Some(LinkSpeed { nominal_bytes_per_second, usable_bytes_per_second: nominal_bytes_per_second * coding_efficiency })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::create_proptest_config;

    #[test]
    fn usable_rate_excludes_line_coding_only_on_infiniband_up_to_fdr() {
        for (rate, is_infiniband, expected_nominal, expected_usable) in [
            ("10 Gb/sec (4X)", true, 1.25e9, 1e9),
            ("40 Gb/sec (4X QDR)", true, 5e9, 4e9),
            ("40 Gb/sec (4X QDR)", false, 5e9, 5e9),
            ("40 Gb/sec (4X FDR10)", true, 5e9, 5e9),
            ("56 Gb/sec (4X FDR)", true, 7e9, 6_787_878_788.0),
            ("56 Gb/sec (4X FDR)", false, 7e9, 7e9),
            ("100 Gb/sec (2X HDR)", true, 12.5e9, 12.5e9),
            ("800 Gb/sec (4X XDR)", true, 100e9, 100e9),
        ] {
            let speed = parse_port_rate(rate, is_infiniband).unwrap();
            let actual = (speed.nominal_bytes_per_second, speed.usable_bytes_per_second.round());
            assert_eq!(actual, (expected_nominal, expected_usable), "{rate} with is_infiniband={is_infiniband}");
        }
    }

    #[test]
    fn rate_without_positive_finite_number_is_rejected() {
        for rate in ["", "0 Gb/sec (1X SDR)", "-10 Gb/sec (4X SDR)", "inf Gb/sec", "NaN Gb/sec", "1e308 Gb/sec"] {
            assert_eq!(parse_port_rate(rate, true), None, "port rate {rate:?}");
        }
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn usable_rate_is_positive_and_at_most_nominal(rate in r"[0-9e.-]{1,5} Gb/sec( \([0-9]X( [SQFX]DR)?\))?\PC{0,2}") {
            if let Some(speed) = parse_port_rate(&rate, true) {
                prop_assert!(speed.nominal_bytes_per_second.is_finite());
                prop_assert!(speed.usable_bytes_per_second > 0.0);
                prop_assert!(speed.usable_bytes_per_second <= speed.nominal_bytes_per_second);
            }
        }
    }
}
