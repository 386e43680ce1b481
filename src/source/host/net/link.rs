//! The counters and attributes that network interfaces and RDMA ports have in common.

use std::sync::Arc;

use crate::source::Counter;
use crate::util::ReadWrite;

/// The byte counters and the attributes of a network interface or an RDMA port.
#[derive(Clone, Debug, Default)]
pub struct NetworkLink {
    /// The attributes from the last read of sysfs.
    pub attributes: Arc<LinkAttributes>,
    /// The cumulative bytes, with the received ones as `read`.
    counters: ReadWrite<Counter>,
    /// Whether the last read of each counter succeeded.
    is_readable: ReadWrite<bool>,
}

/// The speed of a link, and its relation to other links.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LinkAttributes {
    /// The link speed, or `None` if the driver reports no speed or a placeholder.
    pub speed: Option<LinkSpeed>,
    /// The position of the link in the stack of interfaces.
    pub layer: LinkLayer,
    /// The names of the interfaces or RDMA ports whose counters include the traffic of this link.
    pub lower_links: Vec<String>,
    /// Whether the link is a bond in broadcast mode, whose counters include one copy of each packet per member.
    pub is_broadcast: bool,
    /// For a RoCE port, the Ethernet interface that uses the same physical port and counts none of its bytes.
    pub shared_interface: Option<String>,
}

/// The position of a link in the stack of interfaces. The variant names are the values of the `layer` label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum LinkLayer {
    /// A port of an adapter. No two physical links count the same bytes.
    #[default]
    Physical,
    /// A bond or a team, which distributes its traffic over its lower links.
    Aggregate,
    /// A VLAN, bridge, macvlan or IPoIB interface, whose traffic passes through a lower link.
    Stacked,
    /// A software interface without a known lower link, such as veth or tun.
    Virtual,
}

/// The capacity of a link in each direction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LinkSpeed {
    /// The link speed from sysfs, in bytes per second.
    pub nominal_bytes_per_second: f64,
    /// `nominal_bytes_per_second` minus the line coding overhead, in bytes per second.
    pub usable_bytes_per_second: f64,
}

impl LinkSpeed {
    /// Creates the speed of an Ethernet link, whose nominal `megabits` per second exclude the line coding.
    pub(in crate::source::host) fn from_megabits(megabits: u32) -> Self {
        let bytes_per_second = f64::from(megabits) * 1e6 / 8.0;
        Self { nominal_bytes_per_second: bytes_per_second, usable_bytes_per_second: bytes_per_second }
    }
}

impl NetworkLink {
    /// Returns the cumulative bytes, with the received ones as `read`. A counter whose last read failed is `None`.
    pub fn get_byte_counts(&self) -> ReadWrite<Option<u64>> {
        self.counters.zip_with(self.is_readable, |counter, is_readable| is_readable.then(|| counter.total()))
    }

    /// Returns the cumulative bytes up to the last successful read of each counter.
    pub fn get_last_byte_counts(&self) -> ReadWrite<u64> {
        self.counters.map(Counter::total)
    }

    /// Whether the last read of at least one counter succeeded.
    pub fn is_measured(&self) -> bool {
        self.is_readable.read || self.is_readable.write
    }

    /// Updates each counter whose value in `raw_bytes` is known.
    pub(in crate::source::host) fn update_counters(&mut self, raw_bytes: ReadWrite<Option<u64>>) {
        self.is_readable = raw_bytes.map(|raw_value| raw_value.is_some());
        self.counters = self.counters.zip_with(raw_bytes, |mut counter, raw_value| {
            if let Some(raw_value) = raw_value {
                counter.update_total(raw_value);
            }
            counter
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unreadable_counter_is_none_and_resumes_without_reset() {
        let mut link = NetworkLink::default();
        link.update_counters(ReadWrite::new(Some(10), Some(20)));
        link.update_counters(ReadWrite::new(None, Some(25)));
        assert_eq!(link.get_byte_counts(), ReadWrite::new(None, Some(25)));
        link.update_counters(ReadWrite::new(Some(12), None));
        assert_eq!(link.get_byte_counts(), ReadWrite::new(Some(12), None));
        assert_eq!(link.get_last_byte_counts(), ReadWrite::new(12, 25));
    }
}
