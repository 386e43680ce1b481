//! Reads `/proc/net/dev` and `/sys/class/net`, and yields the byte counters and the attributes of each network
//! interface that has had traffic.

mod attributes;
mod link;

pub(super) use attributes::read_speed_megabits;
pub use link::{LinkAttributes, LinkLayer, LinkSpeed, NetworkLink};

use std::sync::Arc;

use crate::source::context::ReadSchedule;
use crate::source::text::split_lines;
use crate::source::{DeviceMap, ReadContext, SLOW_PERIOD_SECONDS, Source, SourceError};
use crate::util::ReadWrite;

const NET_DEV_PATH: &str = "proc/net/dev";
const HEADER_LINE_COUNT: usize = 2;

/// The network interfaces that have had traffic, except `lo`.
#[derive(Clone, Debug, Default)]
pub struct InterfaceSource {
    interfaces: DeviceMap<Interface>,
}

#[derive(Clone, Debug, Default)]
struct Interface {
    link: NetworkLink,
    attribute_schedule: ReadSchedule,
}

impl InterfaceSource {
    /// Returns the interfaces, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &NetworkLink)> {
        self.interfaces.iter().map(|(name, interface)| (name, &interface.link))
    }

    /// Returns the stored name and the counters of the interface `name`.
    pub fn get(&self, name: &str) -> Option<(&Arc<str>, &NetworkLink)> {
        self.interfaces.get(name).map(|(name, interface)| (name, &interface.link))
    }
}

impl Source for InterfaceSource {
    const NAME: &'static str = "net";

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let text = context.read_file(NET_DEV_PATH)?;
        let rows = context.parse_lines(NET_DEV_PATH, split_lines(&text).skip(HEADER_LINE_COUNT), |line| {
            parse_interface_line(line).map(|(name, bytes)| (line, name, bytes))
        })?;
        self.interfaces.update_devices(context, |interfaces, context| {
            for (line, name, bytes) in rows {
                if bytes.read.is_none() || bytes.write.is_none() {
                    context.record_unparsable_line(NET_DEV_PATH, line);
                }
                let has_traffic = bytes.read > Some(0) || bytes.write > Some(0);
                if name != "lo"
                    && has_traffic
                    && let Some(interface) = interfaces.mark_device_present(name, Interface::default)
                {
                    interface.link.update_counters(bytes);
                    if interface.attribute_schedule.start_period_if_due(context, SLOW_PERIOD_SECONDS) {
                        interface.link.attributes = Arc::new(attributes::read_interface_attributes(context, name));
                    }
                }
            }
        });
        Ok(())
    }
}

/// Returns the interface name and its byte counters, which are the first of 8 receive and of 8 transmit columns.
/// Returns `None` if the line ends before the transmit columns, or if neither counter is a number.
fn parse_interface_line(line: &str) -> Option<(&str, ReadWrite<Option<u64>>)> {
    let (name, fields) = line.rsplit_once(':')?;
    let mut fields = fields.split_ascii_whitespace();
    let bytes = ReadWrite::new(fields.next()?.parse().ok(), fields.nth(7)?.parse().ok());
    (bytes.read.is_some() || bytes.write.is_some()).then(|| (name.trim(), bytes))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::test_support::read_source;
    use crate::util::create_proptest_config;

    #[test]
    fn net_dev_yields_only_valid_counters_of_interfaces_with_traffic() {
        let text = "header\nheader\n    lo: 9 0 0 0 0 0 0 0 9\n  eth0:5 1 1 1 1 1 1 1 6 1\n  eth1: 0 0 0 0 0 0 0 0 0\n\
                    eth2: 5\neth3: x 0 0 0 0 0 0 0 7\n";
        let mut interfaces = InterfaceSource::default();
        let health = read_source(&mut interfaces, &[(NET_DEV_PATH, text)]);
        assert_eq!(
            Vec::from_iter(interfaces.iter().map(|(name, link)| (&**name, link.get_byte_counts()))),
            [("eth0", ReadWrite::new(Some(5), Some(6))), ("eth3", ReadWrite::new(None, Some(7)))]
        );
        assert_eq!(health.bad_line_count, 2);
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn interface_line_round_trips(name in "[a-z][a-z0-9.:_-]{0,14}", columns in any::<[u64; 16]>()) {
            let line = format!("{name:>6}:{}", columns.map(|value| format!("{value:7}")).join(" "));
            let expected_bytes = ReadWrite::new(Some(columns[0]), Some(columns[8]));
            prop_assert_eq!(parse_interface_line(&line), Some((&*name, expected_bytes)));
        }
    }
}
