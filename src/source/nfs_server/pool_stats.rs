//! Reads `/proc/fs/nfsd/pool_stats`, and yields how often work arrived and how often an idle thread was woken for it.
//!
//! The columns of `net/sunrpc/svc_xprt.c` have changed their meaning:
//!
//! - In Linux 3.x, `sockets-enqueued` counts only the connections that find no idle thread. In 5.x and 6.x it counts
//!   all of them. In both, `threads-woken` stops increasing while all threads are busy.
//! - `packets-arrived` equals `sockets-enqueued` in 6.1, and counts RPCs in 6.6 and later, so it is not used.
//! - In 6.7 and later, `threads-woken` omits an idle thread that is already waking up.

use crate::source::text::split_complete_lines;
use crate::source::{Counter, ReadContext};

/// The path of the pool statistics, relative to the `RootFs` root.
const POOL_STATS_PATH: &str = "proc/fs/nfsd/pool_stats";

/// The sums over all thread pools.
#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadPoolCounters {
    /// The column `sockets-enqueued`.
    pub enqueued_sockets: Counter,
    /// The column `threads-woken`.
    pub woken_threads: Counter,
}

impl ThreadPoolCounters {
    /// Returns the totals after another read, or `None` if the file is unreadable or has no pool.
    pub(super) fn read_next_totals(mut self, context: &mut ReadContext) -> Option<Self> {
        let text = context.read_file(POOL_STATS_PATH).ok()?;
        let lines = split_complete_lines(&text).filter(|line| !line.starts_with('#'));
        let pools = context.parse_lines(POOL_STATS_PATH, lines, parse_pool_line).ok()?;
        let [enqueued_count, woken_count] = pools
            .into_iter()
            .reduce(|sums, pool| [sums[0].saturating_add(pool[0]), sums[1].saturating_add(pool[1])])?;
        self.enqueued_sockets.update_total(enqueued_count);
        self.woken_threads.update_total(woken_count);
        Some(self)
    }
}

/// Returns `sockets-enqueued` and `threads-woken` of the pool in `line`.
fn parse_pool_line(line: &str) -> Option<[u64; 2]> {
    let mut fields = line.split_ascii_whitespace().skip(2);
    Some([fields.next()?.parse().ok()?, fields.next()?.parse().ok()?])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::ReadHints;
    use crate::source::test_support::create_root_fs;

    fn read_totals(text: &str) -> Option<[u64; 2]> {
        let mut root_fs = create_root_fs(&[(POOL_STATS_PATH, text)]);
        let hints = ReadHints::default();
        let counters =
            ThreadPoolCounters::default().read_next_totals(&mut ReadContext::new(&mut root_fs, 0.0, &hints))?;
        Some([counters.enqueued_sockets.total(), counters.woken_threads.total()])
    }

    #[test]
    fn file_without_pool_has_no_counters() {
        assert_eq!(read_totals("# pool packets-arrived sockets-enqueued threads-woken threads-timedout\n"), None);
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn pools_are_summed_and_malformed_line_is_skipped(counts: [u32; 4], line in "[a-zé ]{0,20}") {
            let [first, second, third, fourth] = counts.map(u64::from);
            let text = format!("# pool\n0 1 {first} {second} 0\n{line}\n1 1 {third} {fourth} 0\n");
            prop_assert_eq!(read_totals(&text), Some([first + third, second + fourth]));
        }
    }
}
