//! Parses the `rpc_stats` file of an osc or mdc: the gauges in its header, and the `pages per rpc` histogram.

use crate::source::lustre::stats::{CountAndSum, StatsLine, StatsUnit, parse_histogram_rows};
use crate::source::text::split_key_value_lines;
use crate::util::ReadWrite;

/// The gauges in the header of `rpc_stats`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RpcGauges {
    /// The number of data RPCs in flight, including those of direct I/O.
    pub in_flight: ReadWrite<u64>,
    /// The number of pages queued for an RPC (`pending read pages` and `pending write pages`).
    pub pending_pages: ReadWrite<u64>,
    /// The number of modifying metadata RPCs in flight. Present only for an mdc.
    pub modifying_in_flight: Option<u64>,
}

impl RpcGauges {
    /// Parses the header in `text`. Returns `None` if the header is incomplete. Negative values become 0.
    pub fn parse_header(text: &str) -> Option<Self> {
        let mut gauges = Self::default();
        for (key, value) in split_key_value_lines(text) {
            let gauge = match key {
                "modify_RPCs_in_flight" => gauges.modifying_in_flight.insert(0),
                "read RPCs in flight" => &mut gauges.in_flight.read,
                "write RPCs in flight" => &mut gauges.in_flight.write,
                "pending write pages" => &mut gauges.pending_pages.write,
                "pending read pages" => &mut gauges.pending_pages.read,
                _ => continue,
            };
            *gauge = value.trim_ascii().parse::<i32>().ok()?.max(0) as u64;
            // `pending read pages` is the last line of the header.
            if key == "pending read pages" {
                return Some(gauges);
            }
        }
        // In Lustre 2.10, the `rpc_stats` of an mdc has no read or write gauges.
        gauges.modifying_in_flight.is_some().then_some(gauges)
    }
}

/// Sums the `pages per rpc` histogram into the lines `read` and `write`, as a fallback for an unreadable `stats`. The
/// sums are in pages. Each RPC is counted at its bucket's `upper_bound`, which overestimates by up to a factor of 2.
pub fn sum_rpc_histogram(text: &str) -> [StatsLine<'static>; 2] {
    let mut totals = ReadWrite::<CountAndSum>::default();
    for row in parse_histogram_rows(text, "pages per rpc") {
        totals = totals.zip_with(row.counts, |total, count| {
            total.saturating_add(CountAndSum { count, sum: Some(count.saturating_mul(row.upper_bound)) })
        });
    }
    totals.into_labelled().map(|(name, value)| StatsLine { name, unit: StatsUnit::Other, value })
}

#[cfg(test)]
mod tests {
    use super::*;

    const OSC_TEXT: &str = "snapshot_time: 1.0 secs.nsecs\nread RPCs in flight:  1\nwrite RPCs in flight: 2\n\
                            pending write pages:  30\npending read pages:   -4\n\n\
                            pages per rpc  rpcs % cum % | rpcs % cum %\n1: 5 0 0 | 0 0 0\n256: 2 0 0 | 3 0 0\n";

    #[test]
    fn osc_header_with_negative_gauge_is_clamped_to_zero() {
        let expected = RpcGauges {
            in_flight: ReadWrite::new(1, 2),
            pending_pages: ReadWrite::new(0, 30),
            modifying_in_flight: None,
        };
        assert_eq!(RpcGauges::parse_header(OSC_TEXT), Some(expected));
    }

    #[test]
    fn header_without_pending_pages_is_accepted_only_for_mdc() {
        assert_eq!(RpcGauges::parse_header("read RPCs in flight: 1\n"), None);
        assert_eq!(RpcGauges::parse_header("modify_RPCs_in_flight:  6\n").unwrap().modifying_in_flight, Some(6));
    }

    #[test]
    fn histogram_sum_counts_each_rpc_at_its_upper_bound() {
        let lines = sum_rpc_histogram(OSC_TEXT).map(|line| (line.name, line.value.count, line.value.sum));
        assert_eq!(lines, [("read", 7, Some(517)), ("write", 3, Some(768))]);
    }
}
