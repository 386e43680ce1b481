//! Reads `/proc/net/nfsfs/servers`, and yields the IP addresses of the NFS servers by host name.
//!
//! The mount options also have the address, but `RootFs` removes them, because they can contain credentials.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::source::ReadContext;
use crate::source::text::split_complete_lines;

/// The path of the server list, relative to the `RootFs` root.
pub const SERVERS_PATH: &str = "proc/net/nfsfs/servers";

/// The servers with which the NFS client has established a connection, including pNFS data servers.
#[derive(Clone, Debug, Default)]
pub struct ServerAddresses {
    /// The pairs of host name and address.
    entries: BTreeSet<(String, IpAddr)>,
}

impl ServerAddresses {
    /// Reads the server list. The result is empty if the file is unreadable.
    pub fn read_servers(context: &mut ReadContext) -> Self {
        let text = context.read_file(SERVERS_PATH).unwrap_or_default();
        let lines = split_complete_lines(&text).filter(|line| !line.starts_with("NV "));
        let entries = context.parse_lines(SERVERS_PATH, lines, parse_server_line).unwrap_or_default();
        Self { entries: entries.into_iter().collect() }
    }

    /// Returns the addresses of `server`, which is a host name or an address literal.
    pub fn find_addresses(&self, server: &str) -> Vec<IpAddr> {
        let named_entries = self.entries.iter().filter(|(host_name, _)| host_name == server);
        named_entries.map(|&(_, address)| address).chain(parse_address(server)).collect()
    }

    /// Returns whether `address` can be that of a pNFS data server. A server that a new mount cannot reach is not listed.
    pub fn may_be_data_server(&self, address: IpAddr) -> bool {
        self.entries.is_empty() || self.entries.iter().any(|&(_, listed_address)| listed_address == address)
    }
}

/// Parses an IP address, which can have brackets, an IPv6 scope, and the NUL byte that Linux 5.16 appends in sysfs.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    text.trim_matches(['[', ']', '\n', '\0']).split('%').next()?.parse().ok()
}

/// Parses `VERSION ADDRESS PORT USE_COUNT HOST_NAME`, whose `ADDRESS` is hexadecimal in Linux 6.1.
fn parse_server_line(line: &str) -> Option<(String, IpAddr)> {
    let mut fields = line.split_ascii_whitespace();
    let digits = fields.nth(1)?;
    let address = match digits.len() {
        8 => IpAddr::from(u32::from_str_radix(digits, 16).ok()?.to_be_bytes()),
        32 => IpAddr::from(u128::from_str_radix(digits, 16).ok()?.to_be_bytes()),
        _ => return None,
    };
    Some((fields.nth(2)?.into(), address))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::ReadHints;
    use crate::source::test_support::create_root_fs;

    #[test]
    fn host_names_and_literals_resolve_despite_malformed_line() {
        let text = "NV SERVER   PORT USE HOSTNAME\nv3 0a000001  801   1 nas\nv4 zz\n\
                    v4 fd000000000000000000000000000002  801   1 nas\n";
        let mut root_fs = create_root_fs(&[(SERVERS_PATH, text)]);
        let servers = ServerAddresses::read_servers(&mut ReadContext::new(&mut root_fs, 0.0, &ReadHints::default()));
        for (server, expected) in
            [("nas", vec!["10.0.0.1", "fd00::2"]), ("[fe80::1%eth0]", vec!["fe80::1"]), ("other", vec![])]
        {
            assert_eq!(Vec::from_iter(servers.find_addresses(server).iter().map(IpAddr::to_string)), expected);
        }
        assert!(servers.may_be_data_server([10, 0, 0, 1].into()) && !servers.may_be_data_server([10, 0, 0, 9].into()));
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn server_line_round_trips(bits: u32, host_name in "[a-z.é]{1,12}") {
            let line = format!("v4 {bits:08x}  801   1 {host_name}");
            prop_assert_eq!(parse_server_line(&line), Some((host_name, IpAddr::from(bits.to_be_bytes()))));
        }
    }
}
