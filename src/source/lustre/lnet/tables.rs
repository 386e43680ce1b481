//! Parses LNet's tables `nis` and `routes`. Their columns are the same from Lustre 2.12 to 2.18 (`lnet_debugfs.c`,
//! formerly `router_proc.c`).

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::source::ReadContext;
use crate::source::text::split_lines;

/// The maximum number of local interfaces. It exceeds the default of LNet's `lnet_interfaces_max`, which is 200.
const MAX_INTERFACE_COUNT: usize = 256;
/// The maximum number of routes. Further lines of `routes` are ignored.
const MAX_ROUTE_COUNT: usize = 4096;

/// One route from this node to a remote LNet network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LnetRoute {
    /// The remote network, such as `o2ib1`.
    pub network: Arc<str>,
    /// The NID of the router.
    pub router: Arc<str>,
    /// Whether LNet uses the route. It does not if the router or its interface on `network` is down.
    pub is_up: bool,
}

/// Returns the minimum of column `tx` for each NID except loopback. `table` has one row per NID and CPU partition,
/// with the columns `nid status alive refs peer rtr max tx min`. `min` is a minimum since LNet started, and is ignored.
pub fn parse_send_credits(context: &mut ReadContext, path: &str, table: &str) -> BTreeMap<String, i64> {
    let mut credits_by_nid = BTreeMap::new();
    for (nid, free_credits) in parse_rows(context, path, table, parse_interface_row) {
        if !nid.ends_with("@lo") && (credits_by_nid.len() < MAX_INTERFACE_COUNT || credits_by_nid.contains_key(nid)) {
            let min_credits = credits_by_nid.entry(nid.to_owned()).or_insert(free_credits);
            *min_credits = free_credits.min(*min_credits);
        }
    }
    credits_by_nid
}

/// Returns the rows of `table`, which has the columns `net hops priority state router`.
pub fn parse_routes(context: &mut ReadContext, path: &str, table: &str) -> Arc<[LnetRoute]> {
    parse_rows(context, path, table, parse_route_row).into_iter().take(MAX_ROUTE_COUNT).collect()
}

/// Applies `parse_row` to each line of `table` except the headers, and records the lines that it rejects.
fn parse_rows<'t, T>(
    context: &mut ReadContext,
    path: &str,
    table: &'t str,
    parse_row: fn(&'t str) -> Option<T>,
) -> Vec<T> {
    let is_header = |line: &str| matches!(line.split_ascii_whitespace().next(), Some("nid" | "net" | "Routing"));
    context.parse_lines(path, split_lines(table).filter(|line| !is_header(line)), parse_row).unwrap_or_default()
}

fn parse_interface_row(line: &str) -> Option<(&str, i64)> {
    let mut fields = line.split_ascii_whitespace();
    Some((fields.next()?, fields.nth(6)?.parse().ok()?))
}

fn parse_route_row(line: &str) -> Option<LnetRoute> {
    let mut fields = line.split_ascii_whitespace();
    let network = fields.next()?;
    let is_up = match fields.nth(2)? {
        "up" => true,
        "down" => false,
        _ => return None,
    };
    Some(LnetRoute { network: network.into(), router: fields.next()?.into(), is_up })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::ReadHints;
    use crate::sys::rootfs::MemoryRootFs;
    use crate::util::create_proptest_config;

    /// Returns the result of `parse_table` for `table`, and whether all its lines were valid.
    fn run_parser<T>(parse_table: fn(&mut ReadContext, &str, &str) -> T, table: &str) -> (T, bool) {
        let (mut root_fs, hints) = (MemoryRootFs::default(), ReadHints::default());
        let mut context = ReadContext::new(&mut root_fs, 0.0, &hints);
        (parse_table(&mut context, "table", table), context.is_error_free())
    }

    #[test]
    fn send_credits_with_multiple_partitions_return_minimum_without_loopback() {
        let table = "nid status alive refs peer rtr max tx min\n0@lo up 0 2 0 0 0 0 0\n\
                     10.0.0.1@o2ib up -1 1 8 0 64 -3 -9\n10.0.0.1@o2ib up -1 1 8 0 64 60 1\n";
        let expected_credits = BTreeMap::from([("10.0.0.1@o2ib".to_owned(), -3)]);
        assert_eq!(run_parser(parse_send_credits, table), (expected_credits, true));
    }

    #[test]
    fn routes_without_rows_are_empty_and_valid() {
        let (routes, is_valid) = run_parser(parse_routes, "Routing disabled\nnet      hops priority   state router\n");
        assert_eq!((routes.len(), is_valid), (0, true));
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn malformed_line_loses_no_route(is_up in any::<bool>(), hops in -1..255, bad_line in r"[a-z]\PC{0,6}") {
            let state = if is_up { "up" } else { "down" };
            let table = format!("Routing enabled\n{bad_line}\no2ib1    {hops:4}        0 {state:>7} 10.0.0.9@tcp\n");
            let expected_route = LnetRoute { network: "o2ib1".into(), router: "10.0.0.9@tcp".into(), is_up };
            prop_assert_eq!(run_parser(parse_routes, &table).0.to_vec(), [expected_route]);
        }
    }
}
