//! Reads `/sys/class/infiniband`, and yields the byte counters and the speed of each RDMA port: InfiniBand, RoCE,
//! iWARP, Omni-Path or EFA. `/proc/net/dev` does not include their RDMA traffic.

mod attributes;
mod counters;

use std::sync::Arc;

use super::net::NetworkLink;
use crate::source::context::ReadSchedule;
use crate::source::{DeviceMap, ReadContext, SLOW_PERIOD_SECONDS, Source, SourceError, SourceState};
use attributes::{RdmaDriver, read_port_attributes};
use counters::CounterFiles;

const CLASS_DIRECTORY: &str = "sys/class/infiniband";
/// The maximum number of ports that the error for missing counters names. A node can have hundreds of virtual functions.
const MAX_NAMED_PORT_COUNT: usize = 8;

/// The RDMA ports of the node.
#[derive(Clone, Debug, Default)]
pub struct InfinibandSource {
    /// The ports by `DEVICE/PORT`, including those without counters.
    ports: DeviceMap<RdmaPort>,
    /// The ports of the last successful listing of each device.
    listed_ports: Arc<[ListedPort]>,
    listing_schedule: ReadSchedule,
}

#[derive(Clone, Debug)]
struct ListedPort {
    /// `DEVICE/PORT`.
    name: String,
    directory: String,
    driver: RdmaDriver,
}

#[derive(Clone, Debug, Default)]
struct RdmaPort {
    link: NetworkLink,
    /// The first files that had a valid counter. They never change, because other files have other raw values.
    counter_files: Option<&'static CounterFiles>,
    attribute_schedule: ReadSchedule,
    /// Limits the searches for `counter_files` on a port that has none.
    search_schedule: ReadSchedule,
}

impl InfinibandSource {
    /// Returns the ports that have a readable counter, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &NetworkLink)> {
        self.ports.iter().map(|(name, port)| (name, &port.link)).filter(|(_, link)| link.is_measured())
    }

    /// Returns the stored name and the counters of the port `name`, if it has a readable counter.
    pub fn get(&self, name: &str) -> Option<(&Arc<str>, &NetworkLink)> {
        self.ports.get(name).map(|(name, port)| (name, &port.link)).filter(|(_, link)| link.is_measured())
    }

    /// Updates `listed_ports`. A device whose listing fails retains its ports, and the next read retries the listing.
    fn update_listing(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let mut listed_ports = Vec::new();
        let mut result = Ok(());
        for device in context.list_directory(CLASS_DIRECTORY)? {
            let directory = format!("{CLASS_DIRECTORY}/{device}");
            let driver = RdmaDriver::read_from_sysfs(context, &directory, &device);
            if driver == RdmaDriver::Software {
                continue;
            }
            match context.list_directory(&format!("{directory}/ports")) {
                Ok(numbers) => listed_ports.extend(numbers.iter().map(|number| ListedPort {
                    name: format!("{device}/{number}"),
                    directory: format!("{directory}/ports/{number}"),
                    driver,
                })),
                Err(error) => {
                    let prefix = format!("{device}/");
                    listed_ports
                        .extend(self.listed_ports.iter().filter(|port| port.name.starts_with(&prefix)).cloned());
                    result = Err(error);
                }
            }
        }
        self.listed_ports = listed_ports.into();
        result
    }

    /// Returns the error that names the ports without a valid counter in at least one direction, if there are any.
    fn describe_missing_counters(&self) -> Option<SourceError> {
        let mut descriptions = self.ports.iter().filter_map(|(name, port)| {
            let bytes = port.link.get_byte_counts();
            match (bytes.read, bytes.write) {
                (Some(_), Some(_)) => None,
                (None, Some(_)) => Some(format!("{name} (receive)")),
                (Some(_), None) => Some(format!("{name} (transmit)")),
                (None, None) => Some(name.to_string()),
            }
        });
        let named_ports: Vec<String> = descriptions.by_ref().take(MAX_NAMED_PORT_COUNT).collect();
        let suffix = match descriptions.count() {
            0 => String::new(),
            other_count => format!(" and {other_count} more"),
        };
        (!named_ports.is_empty()).then(|| SourceError {
            state: SourceState::Unsupported,
            detail: format!("the driver has no usable byte counter for {}{suffix}", named_ports.join(", ")),
            advice: "This RDMA traffic is not measured, so it cannot show a full link. Use the switch's port counters.",
        })
    }
}

impl RdmaPort {
    fn update_from_files(&mut self, context: &mut ReadContext, listed_port: &ListedPort) {
        let ListedPort { directory, driver, .. } = listed_port;
        let unit_bytes = driver.get_pma_unit_bytes();
        if let Some(files) = self.counter_files {
            self.link.update_counters(files.read_bytes(context, directory, unit_bytes));
        } else if self.search_schedule.start_period_if_due(context, SLOW_PERIOD_SECONDS) {
            match CounterFiles::find_and_read(context, directory, unit_bytes) {
                Some((files, bytes)) => {
                    self.counter_files = Some(files);
                    self.link.update_counters(bytes);
                }
                // A read error may be transient, and must stay in the source's health while it lasts.
                None if !context.is_error_free() => self.search_schedule = ReadSchedule::default(),
                None => {}
            }
        }
        if self.link.is_measured() && self.attribute_schedule.start_period_if_due(context, SLOW_PERIOD_SECONDS) {
            self.link.attributes = Arc::new(read_port_attributes(context, directory, *driver));
        }
    }
}

impl Source for InfinibandSource {
    const NAME: &'static str = "infiniband";

    fn get_period_seconds(&self) -> f64 {
        if self.listed_ports.is_empty() { SLOW_PERIOD_SECONDS } else { 0.0 }
    }

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        if self.listing_schedule.start_period_if_due(context, SLOW_PERIOD_SECONDS)
            && let Err(error) = self.update_listing(context)
        {
            context.record_partial_error(&Arc::new(error));
            self.listing_schedule = ReadSchedule::default();
        }
        self.ports.update_devices(context, |ports, context| {
            for listed_port in self.listed_ports.iter() {
                if let Some(port) = ports.mark_device_present(&listed_port.name, RdmaPort::default) {
                    port.update_from_files(context, listed_port);
                }
            }
        });
        // The health keeps the first error, so a read error takes precedence over this one.
        if let Some(error) = self.describe_missing_counters() {
            context.record_partial_error(&Arc::new(error));
        }
        if self.listed_ports.is_empty() { Err(SourceError::new_absent()) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::SourceHealth;
    use crate::source::test_support::read_source_at;
    use crate::util::ReadWrite;

    const RECEIVE_PATH: &str = "ports/1/counters/port_rcv_data";
    const TRANSMIT_PATH: &str = "ports/1/counters/port_xmit_data";

    /// Updates `source` from the `files` of `device`, and returns the byte counts of port 1 and the health.
    fn read_device(
        source: &mut InfinibandSource,
        device: &str,
        files: &[(&str, &str)],
    ) -> (Option<ReadWrite<Option<u64>>>, SourceHealth) {
        let paths: Vec<_> = files.iter().map(|(path, _)| format!("{CLASS_DIRECTORY}/{device}/{path}")).collect();
        let files: Vec<_> = paths.iter().zip(files).map(|(path, &(_, text))| (path.as_str(), text)).collect();
        let health = read_source_at(source, 0.0, &files);
        (source.get(&format!("{device}/1")).map(|(_, link)| link.get_byte_counts()), health)
    }

    #[test]
    fn counter_files_and_unit_depend_on_driver() {
        let pma_files = [(RECEIVE_PATH, "10\n"), (TRANSMIT_PATH, "7\n")];
        let byte_files = [("ports/1/hw_counters/rx_bytes", "10\n"), ("ports/1/hw_counters/tx_bytes", "7\n")];
        let extended_files =
            [("ports/1/counters_ext/port_rcv_data_64", "100\n"), ("ports/1/counters_ext/port_xmit_data_64", "70\n")];
        let irdma_files = [
            ("ports/1/hw_counters/ip4InOctets", "1"),
            ("ports/1/hw_counters/ip6InOctets", "2"),
            ("ports/1/hw_counters/ip4OutOctets", "10"),
            ("ports/1/hw_counters/ip6OutOctets", "20"),
            (RECEIVE_PATH, "N/A (no PMA)\n"),
        ];
        for (device, files, expected_received, expected_sent) in [
            ("mlx5_0", pma_files.to_vec(), 40, 28),
            ("hfi1_0", pma_files.to_vec(), 80, 56),
            ("opap59s0", pma_files.to_vec(), 80, 56),
            ("fabric0", [&pma_files[..], &[("device/uevent", "DRIVER=hfi1\nPCI_CLASS=20800\n")]].concat(), 80, 56),
            ("rdmap0s6", byte_files.to_vec(), 10, 7),
            ("bnxt_re0", [pma_files, byte_files].concat(), 40, 28),
            ("mlx4_0", [pma_files, extended_files].concat(), 400, 280),
            ("irdma0", irdma_files.to_vec(), 3, 30),
        ] {
            let (bytes, health) = read_device(&mut InfinibandSource::default(), device, &files);
            assert_eq!(bytes, Some(ReadWrite::new(Some(expected_received), Some(expected_sent))), "{device}");
            assert_eq!(health.get_state(), SourceState::Up, "{device}");
        }
    }

    #[test]
    fn invalid_counter_loses_only_its_direction_and_is_reported() {
        for (text, expected_state, expected_detail) in [
            ("N/A (no PMA)\n", SourceState::Unsupported, "mlx4_0/1 (receive)"),
            ("4294967295\n", SourceState::Unsupported, "mlx4_0/1 (receive)"),
            ("x\n", SourceState::Failed, "port_rcv_data"),
        ] {
            let files = [(RECEIVE_PATH, text), (TRANSMIT_PATH, "7\n")];
            let (bytes, health) = read_device(&mut InfinibandSource::default(), "mlx4_0", &files);
            assert_eq!(bytes, Some(ReadWrite::new(None, Some(28))), "counter {text:?}");
            let error = health.error.unwrap();
            assert_eq!(error.state, expected_state, "counter {text:?}");
            assert!(error.detail.contains(expected_detail), "expected {expected_detail:?} in {:?}", error.detail);
        }
    }

    #[test]
    fn port_without_counters_is_reported_in_every_read() {
        let mut source = InfinibandSource::default();
        for _ in 0..2 {
            let (bytes, health) = read_device(&mut source, "usnic_0", &[("ports/1/rate", "40 Gb/sec (4X QDR)")]);
            assert_eq!(bytes, None);
            assert_eq!(health.error.unwrap().detail, "the driver has no usable byte counter for usnic_0/1");
        }
    }

    #[test]
    fn counter_files_do_not_change_after_failed_read() {
        let mut source = InfinibandSource::default();
        let byte_file = ("ports/1/hw_counters/rx_bytes", "999999");
        read_device(&mut source, "bnxt_re0", &[(RECEIVE_PATH, "10"), byte_file]);
        assert_eq!(read_device(&mut source, "bnxt_re0", &[byte_file]).0, None);
        let (bytes, _) = read_device(&mut source, "bnxt_re0", &[(RECEIVE_PATH, "11"), byte_file]);
        assert_eq!(bytes, Some(ReadWrite::new(Some(44), None)));
    }

    #[test]
    fn software_device_is_omitted() {
        let files = [("parent", "eth0\n"), (RECEIVE_PATH, "10"), (TRANSMIT_PATH, "7")];
        let (bytes, health) = read_device(&mut InfinibandSource::default(), "soft0", &files);
        assert_eq!((bytes, health.get_state()), (None, SourceState::Absent));
    }
}
