//! Parses the file formats common to Lustre clients and servers, and accumulates `stats` files into monotonic totals.

mod delta;
mod histogram;
mod parse;
mod table;
mod tail_latency;

pub use delta::StatsDeltaTracker;
pub use histogram::parse_histogram_rows;
pub use parse::{find_field_value, is_redundant_operation, iter_counter_lines};
pub use table::{CountAndSum, StatsLine, StatsTable, StatsUnit};
pub use tail_latency::TailLatencyTracker;
