//! Parses `/proc/net/rpc/nfsd`, and accumulates the calls and the bytes of the NFS server into monotonic counters.
//!
//! The format is that of `fs/nfsd/stats.c` in Linux 6.1. The procedure and operation numbers are those of RFC 1813,
//! RFC 8881 and RFC 7862.

use crate::source::text::split_complete_lines;
use crate::source::{Counter, ReadContext, SourceError};
use crate::util::ReadWrite;

/// The path of the statistics, relative to the `RootFs` root.
pub const RPC_STATS_PATH: &str = "proc/net/rpc/nfsd";

const V3_NULL: usize = 0;
const V3_READ: usize = 6;
const V3_WRITE: usize = 7;
const V3_COMMIT: usize = 21;
const V4_COMMIT: usize = 5;
const V4_DELEGRETURN: usize = 8;
const V4_PUTFH: usize = 22;
const V4_READ: usize = 25;
const V4_WRITE: usize = 38;
const V4_READ_PLUS: usize = 68;

/// The raw values of one read. A counter is `None` if its line is missing or malformed.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct RpcStats {
    /// The number of `nfsd` threads.
    pub thread_count: u64,
    rpc_count: Option<u64>,
    bytes: Option<ReadWrite<u64>>,
    v3_calls: Option<CallCounts<u64>>,
    v4_calls: Option<CallCounts<u64>>,
}

/// The calls of one protocol version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct CallCounts<T> {
    read: T,
    write: T,
    commit: T,
    /// All calls that address a file, which a lease renewal and the return of a delegation do not count as.
    file: T,
}

impl RpcStats {
    /// Parses `text`, and records unparsable lines in `context`. Returns an error if the thread count is missing.
    pub fn parse_text(context: &mut ReadContext, text: &str) -> Result<Self, SourceError> {
        let mut stats = Self::default();
        let thread_counts =
            context.parse_lines(RPC_STATS_PATH, split_complete_lines(text), |line| stats.parse_line(line))?;
        let thread_count = thread_counts.into_iter().flatten().next();
        Ok(Self {
            thread_count: thread_count.ok_or_else(|| SourceError::from_unparsable_file(RPC_STATS_PATH))?,
            ..stats
        })
    }

    /// Stores the counters of `line`. Returns `None` if the line is malformed, and the thread count for the `th` line.
    fn parse_line(&mut self, line: &str) -> Option<Option<u64>> {
        let mut words = line.split_ascii_whitespace();
        let key = words.next()?;
        let mut numbers = words.map(|word| word.parse::<u64>().ok());
        match key {
            "th" => return Some(Some(numbers.next()??)),
            "rpc" => self.rpc_count = Some(numbers.next()??),
            "io" => self.bytes = Some(ReadWrite::new(numbers.next()??, numbers.next()??)),
            "proc3" | "proc4ops" => {
                let expected_length = numbers.next()??;
                let counts: Vec<u64> = numbers.collect::<Option<_>>()?;
                if counts.len() as u64 != expected_length {
                    return None;
                }
                let get_count = |index| counts.get(index).copied().unwrap_or(0u64);
                if key == "proc3" {
                    self.v3_calls = Some(CallCounts {
                        read: get_count(V3_READ),
                        write: get_count(V3_WRITE),
                        commit: get_count(V3_COMMIT),
                        file: counts.iter().skip(V3_NULL + 1).copied().fold(0, u64::saturating_add),
                    });
                } else {
                    self.v4_calls = Some(CallCounts {
                        read: get_count(V4_READ).saturating_add(get_count(V4_READ_PLUS)),
                        write: get_count(V4_WRITE),
                        commit: get_count(V4_COMMIT),
                        file: get_count(V4_PUTFH).saturating_sub(get_count(V4_DELEGRETURN)),
                    });
                }
            }
            _ => {}
        }
        Some(None)
    }
}

/// The cumulative calls and bytes of the server, over NFSv3 and NFSv4.
#[derive(Clone, Copy, Debug, Default)]
pub struct NfsServerCounters {
    /// The RPCs that a thread has started to process, including lease renewals.
    pub rpcs: Counter,
    /// The bytes that clients have read and written, if the statistics have shown them.
    pub bytes: Option<ReadWrite<Counter>>,
    /// The read operations.
    pub read_count: u64,
    /// The write operations.
    pub write_count: u64,
    /// The `COMMIT` operations.
    pub commit_count: u64,
    /// The other calls that address a file.
    pub metadata_count: u64,
    /// The counters of NFSv3 and NFSv4.
    calls_by_version: [CallCounts<Counter>; 2],
}

impl NfsServerCounters {
    /// Returns the number of calls that address a file.
    pub fn count_file_operations(&self) -> u64 {
        self.count_data_operations().saturating_add(self.metadata_count)
    }

    fn count_data_operations(&self) -> u64 {
        self.read_count.saturating_add(self.write_count).saturating_add(self.commit_count)
    }

    /// Updates the totals from `stats`. The call counters are 32-bit in Linux 6.1, and the byte counters in older ones.
    pub(super) fn update_totals(&mut self, stats: &RpcStats) {
        if let Some(rpc_count) = stats.rpc_count {
            self.rpcs.update_wrapping_total(rpc_count);
        }
        if let Some(raw_bytes) = stats.bytes {
            self.bytes = Some(self.bytes.unwrap_or_default().zip_with(raw_bytes, |mut counter, raw_value| {
                let is_64_bit = counter.is_reset_by(u32::MAX.into());
                if is_64_bit {
                    counter.update_total(raw_value);
                } else {
                    counter.update_wrapping_total(raw_value);
                }
                counter
            }));
        }
        for (counters, raw_counts) in self.calls_by_version.iter_mut().zip([stats.v3_calls, stats.v4_calls]) {
            let Some(raw_counts) = raw_counts else { continue };
            counters.read.update_wrapping_total(raw_counts.read);
            counters.write.update_wrapping_total(raw_counts.write);
            counters.commit.update_wrapping_total(raw_counts.commit);
            counters.file.update_wrapping_total(raw_counts.file);
        }
        let [v3, v4] = self.calls_by_version;
        self.read_count = v3.read.total().saturating_add(v4.read.total());
        self.write_count = v3.write.total().saturating_add(v4.write.total());
        self.commit_count = v3.commit.total().saturating_add(v4.commit.total());
        // A call is counted before its read or write is, so the difference can decrease by the calls in progress.
        let file_count = v3.file.total().saturating_add(v4.file.total());
        self.metadata_count = self.metadata_count.max(file_count.saturating_sub(self.count_data_operations()));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::ReadHints;
    use crate::sys::rootfs::MemoryRootFs;

    fn parse_stats(text: &str) -> Option<RpcStats> {
        RpcStats::parse_text(&mut ReadContext::new(&mut MemoryRootFs::default(), 0.0, &ReadHints::default()), text).ok()
    }

    /// Returns the line `key` with `length` counters, which are 0 except for the pairs of index and value in `counts`.
    fn format_counts(key: &str, length: usize, counts: &[(usize, u64)]) -> String {
        let get_count = |index| counts.iter().find(|entry| entry.0 == index).map_or(0, |entry| entry.1);
        let fields = Vec::from_iter((0..length).map(|index| get_count(index).to_string()));
        format!("{key} {length} {}\n", fields.join(" "))
    }

    #[test]
    fn calls_of_both_versions_are_summed_without_housekeeping() {
        let v3_line = format_counts("proc3", 22, &[(0, 99), (1, 7), (6, 1), (7, 2), (21, 3)]);
        let v4_line =
            format_counts("proc4ops", 76, &[(5, 30), (8, 4), (22, 134), (25, 6), (38, 20), (53, 999), (68, 4)]);
        let mut counters = NfsServerCounters::default();
        counters.update_totals(&parse_stats(&format!("th 8 0 0.000\n{v3_line}{v4_line}")).unwrap());
        let counts = [counters.read_count, counters.write_count, counters.commit_count, counters.metadata_count];
        assert_eq!(counts, [11, 22, 33, 77]);
        assert!(counters.bytes.is_none());
    }

    #[test]
    fn malformed_line_loses_only_its_counters() {
        let expected = RpcStats { thread_count: 8, rpc_count: Some(5), ..RpcStats::default() };
        assert_eq!(parse_stats("io 1 x\nth 8 0\nrpc 5 0\nproc3 22 1 2\n"), Some(expected));
        assert_eq!(parse_stats("io 1 2\nrpc 5 0\n"), None);
    }

    #[test]
    fn byte_counter_wraps_at_32_bits_and_resets_at_64_bits() {
        for (first_value, expected_increase) in [(u64::from(u32::MAX) - 9, 15), (u64::from(u32::MAX) * 2, 5)] {
            let mut counters = NfsServerCounters::default();
            for raw_value in [first_value, 5] {
                counters.update_totals(&parse_stats(&format!("io {raw_value} 0\nth 8 0\n")).unwrap());
            }
            assert_eq!(counters.bytes.unwrap().read.total(), first_value + expected_increase);
        }
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn arbitrary_lines_keep_thread_count_and_decrease_no_total(
            lines in prop::collection::vec("(io|rpc|proc3|proc4ops|é)( (3|x|[0-9]{1,21})){0,5}\n", 1..5),
        ) {
            let mut counters = NfsServerCounters::default();
            for line in lines {
                let stats = parse_stats(&format!("{line}th 8 0\n")).unwrap();
                let previous_count = counters.count_file_operations();
                counters.update_totals(&stats);
                prop_assert!(stats.thread_count == 8 && counters.count_file_operations() >= previous_count);
            }
        }
    }
}
