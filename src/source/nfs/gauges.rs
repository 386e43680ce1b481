//! Matches the transport switches of the kernel to the mounted NFS servers, and yields the switches of each server.
//!
//! `mountstats` does not identify the switch of a mount, so the two are matched by the address of the server.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::addresses::ServerAddresses;
use super::switch::{SWITCHES_PATH, TransportSwitch};
use crate::source::context::ReadSchedule;
use crate::source::{ReadContext, SLOW_PERIOD_SECONDS};

/// The period in seconds at which all switches are listed and read.
const READ_PERIOD_SECONDS: f64 = 2.0;
/// The maximum number of switches that are read.
const MAX_SWITCH_COUNT: usize = 1024;

/// The transport switches, and the servers to which they belong.
#[derive(Clone, Debug, Default)]
pub struct RpcGauges {
    /// The switches, sorted by name.
    pub switches: Vec<TransportSwitch>,
    /// The servers of `switches`.
    pub layout: Arc<SwitchLayout>,
    read_schedule: ReadSchedule,
    discovery_schedule: ReadSchedule,
}

/// The result of one discovery. An index refers to `RpcGauges::switches`.
#[derive(Debug, Default)]
pub struct SwitchLayout {
    directory_names: Vec<String>,
    /// The switch indices of each mounted server, or `None` if the address of the server is unknown.
    indices_by_server: BTreeMap<String, Option<Vec<usize>>>,
    /// The switches that have the address of no mounted server, such as those of pNFS data servers.
    pub unmatched_indices: Vec<usize>,
}

impl SwitchLayout {
    /// Returns the switch indices of `server`, or `None` if its address is unknown.
    pub fn get_switch_indices(&self, server: &str) -> Option<&[usize]> {
        self.indices_by_server.get(server)?.as_deref()
    }
}

impl RpcGauges {
    /// Discovers the switches again if they or `servers` have changed. Returns whether all switches are due to be read.
    pub fn refresh_switches<'a>(
        &mut self,
        context: &mut ReadContext,
        servers: impl Iterator<Item = &'a str> + Clone,
    ) -> bool {
        let has_same_servers = servers.clone().eq(self.layout.indices_by_server.keys().map(String::as_str));
        if !self.read_schedule.start_period_if_due(context, READ_PERIOD_SECONDS) && has_same_servers {
            return false;
        }
        let mut directory_names = context.list_directory(SWITCHES_PATH).unwrap_or_default();
        directory_names.truncate(MAX_SWITCH_COUNT);
        // The kernel reuses the name of a removed switch.
        if self.discovery_schedule.start_period_if_due(context, SLOW_PERIOD_SECONDS)
            || !has_same_servers
            || directory_names != self.layout.directory_names
        {
            self.discover_switches(context, directory_names, servers);
        }
        true
    }

    fn discover_switches<'a>(
        &mut self,
        context: &mut ReadContext,
        directory_names: Vec<String>,
        servers: impl Iterator<Item = &'a str>,
    ) {
        let mut switches =
            Vec::from_iter(directory_names.iter().filter_map(|name| TransportSwitch::discover_switch(context, name)));
        for switch in &mut switches {
            switch.is_new = !self.layout.directory_names.is_empty();
            if let Ok(index) = self.switches.binary_search_by(|previous| previous.name.cmp(&switch.name)) {
                switch.inherit_state(&self.switches[index]);
            }
        }
        let known_servers =
            if switches.is_empty() { ServerAddresses::default() } else { ServerAddresses::read_servers(context) };
        let mut unmatched_indices = Vec::from_iter(0..switches.len());
        let mut indices_by_server = BTreeMap::new();
        for server in servers {
            let addresses = known_servers.find_addresses(server);
            let has_address = |index: &usize| addresses.contains(&switches[*index].address);
            unmatched_indices.retain(|index| !has_address(index));
            let indices = (!addresses.is_empty()).then(|| (0..switches.len()).filter(has_address).collect());
            indices_by_server.insert(server.to_owned(), indices);
        }
        unmatched_indices.retain(|&index| known_servers.may_be_data_server(switches[index].address));
        self.switches = switches;
        self.layout = Arc::new(SwitchLayout { directory_names, indices_by_server, unmatched_indices });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::ReadHints;
    use crate::source::nfs::addresses::SERVERS_PATH;
    use crate::source::test_support::create_root_fs;

    #[test]
    fn switches_are_matched_by_address_and_unlisted_address_is_ignored() {
        let mut root_fs = create_root_fs(&[(SERVERS_PATH, "v4 0a000001 801 1 nas\nv4 0a000003 801 1 10.0.0.3\n")]);
        for (index, address) in ["10.0.0.1", "10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4"].into_iter().enumerate() {
            let directory = format!("{SWITCHES_PATH}/switch-{index}");
            root_fs.set_file(format!("{directory}/xprt-{index}-tcp/dstaddr"), address);
        }
        let hints = ReadHints::default();
        let mut context = ReadContext::new(&mut root_fs, 0.0, &hints);
        let mut gauges = RpcGauges::default();
        let servers = ["10.0.0.2", "10.0.0.9", "nas"].into_iter();
        assert!(gauges.refresh_switches(&mut context, servers.clone()));
        assert!(!gauges.refresh_switches(&mut context, servers));
        for (server, expected) in [("nas", Some(&[0, 1][..])), ("10.0.0.2", Some(&[2])), ("10.0.0.9", Some(&[]))] {
            assert_eq!(gauges.layout.get_switch_indices(server), expected, "switches of {server}");
        }
        assert_eq!(gauges.layout.unmatched_indices, [3]);
    }
}
