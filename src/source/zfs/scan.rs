//! Reads the transaction groups of each pool and the names of the ZFS task queues, and yields the pools that a scrub or
//! a resilver reads.
//!
//! No kstat reports a scan, so two effects are combined, which hold from OpenZFS 2.1.11 to 2.4.5. A scan runs inside
//! the sync of each transaction group, and `txg_sync_thread` does not pause between them while `dsl_scan_active`. A
//! load of reads and synchronous writes can look the same, so the task queue `dsl_scan_iss` must exist too.
//! `scan_io_queues_run` creates one for each scanning pool, and `dsl_scan_done` destroys it. It has no pool name.

use super::{KSTAT_DIRECTORY, ZfsPool};
use crate::source::ReadContext;

/// A scan extends each sync to at least `zfs_scrub_min_time_ms`, which is 1,000 in OpenZFS 2.1.11 and 750 in 2.4.5.
const MIN_SCAN_SYNC_NANOSECONDS: u64 = 700_000_000;
/// A resilver writes about as much as it reads, and the jobs write too.
const MAX_WRITE_TO_READ_RATIO: u64 = 2;
/// At most three groups are uncommitted, so the last committed group is among this many rows.
const INSPECTED_ROW_COUNT: usize = 8;
const SCAN_QUEUE_NAME: &str = "dsl_scan_iss";
/// From OpenZFS 2.3, a directory with the file `NAME.INSTANCE` for each task queue.
const QUEUE_DIRECTORY: &str = "proc/spl/kstat/taskq";
/// Up to OpenZFS 2.2, a table with the row `NAME/INSTANCE` for each task queue.
const QUEUE_TABLE_PATH: &str = "proc/spl/taskq-all";

/// One row of `txgs`.
#[derive(Debug, PartialEq)]
struct TransactionGroup {
    /// `O` while open, `C` once committed, and `Q`, `W` or `S` in between.
    state: char,
    read_bytes: u64,
    written_bytes: u64,
    sync_nanoseconds: u64,
}

/// Sets `is_scanning` of each of `pools`.
pub fn detect_scans(context: &mut ReadContext, pools: &mut [ZfsPool]) {
    for pool in pools.iter_mut() {
        let text = context.read_file(&format!("{KSTAT_DIRECTORY}/{}/txgs", pool.name)).ok();
        pool.is_scanning = text.as_deref().and_then(has_scan_pattern);
    }
    let candidate_count = pools.iter().filter(|pool| pool.is_scanning == Some(true)).count();
    // Reading `taskq-all` takes the spinlock of every task queue, so it is read only to confirm a candidate.
    if candidate_count == 0 {
        return;
    }
    let is_scanning = match count_scan_queues(context) {
        Some(0) => Some(false),
        Some(queue_count) if queue_count >= candidate_count => Some(true),
        _ => None,
    };
    for pool in pools.iter_mut().filter(|pool| pool.is_scanning == Some(true)) {
        pool.is_scanning = is_scanning;
    }
}

/// Returns whether the last committed group in the `text` of `txgs` had a long sync that mostly read, and the sync of
/// the next one has begun. Returns `None` if there is no committed group, as with `zfs_txg_history=0`.
fn has_scan_pattern(text: &str) -> Option<bool> {
    let mut is_syncing = false;
    for group in text.lines().rev().take(INSPECTED_ROW_COUNT).filter_map(parse_transaction_group) {
        if group.state == 'C' {
            let has_read = group.read_bytes.saturating_mul(MAX_WRITE_TO_READ_RATIO) > group.written_bytes;
            return Some(is_syncing && has_read && group.sync_nanoseconds >= MIN_SCAN_SYNC_NANOSECONDS);
        }
        is_syncing |= group.state != 'O';
    }
    None
}

/// Parses the columns `txg birth state ndirty nread nwritten reads writes otime qtime wtime stime`.
fn parse_transaction_group(line: &str) -> Option<TransactionGroup> {
    let fields: Vec<_> = line.split_ascii_whitespace().collect();
    let [_, _, state, _, read_bytes, written_bytes, _, _, _, _, _, sync_nanoseconds, ..] = fields[..] else {
        return None;
    };
    Some(TransactionGroup {
        state: state.parse().ok()?,
        read_bytes: read_bytes.parse().ok()?,
        written_bytes: written_bytes.parse().ok()?,
        sync_nanoseconds: sync_nanoseconds.parse().ok()?,
    })
}

/// Returns the number of pools with a running or paused scan, or `None` if the task queues are unreadable.
fn count_scan_queues(context: &mut ReadContext) -> Option<usize> {
    let names = context.list_directory(QUEUE_DIRECTORY).ok()?;
    if !names.is_empty() {
        return Some(names.iter().filter(|name| name.starts_with(SCAN_QUEUE_NAME)).count());
    }
    let table = context.read_file(QUEUE_TABLE_PATH).ok()?;
    Some(table.lines().filter(|line| line.starts_with(SCAN_QUEUE_NAME)).count())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::test_support::read_source;
    use crate::source::zfs::ZfsSource;

    const HEADER: &str = "txg birth state ndirty nread nwritten reads writes otime qtime wtime stime\n";

    fn format_groups(read_bytes: u64, written_bytes: u64, sync_ms: u64, next_state: char) -> String {
        format!(
            "{HEADER}7 1 C 0 {read_bytes} {written_bytes} 9 9 1 1 1 {sync_ms}000000\n8 2 {next_state} 0 0 0 0 0 0 0 0 0\n"
        )
    }

    #[test]
    fn pattern_needs_long_reading_sync_that_another_follows() {
        for (read_bytes, written_bytes, sync_ms, next_state, expected) in [
            (9000, 100, 5000, 'S', true),
            (9000, 9000, 1500, 'W', true),
            (9000, 100, 5000, 'O', false),
            (9000, 100, 300, 'S', false),
            (100, 9000, 5000, 'S', false),
            (0, 0, 5000, 'S', false),
        ] {
            let text = format_groups(read_bytes, written_bytes, sync_ms, next_state);
            assert_eq!(has_scan_pattern(&text), Some(expected), "{text}");
        }
        assert_eq!(has_scan_pattern(HEADER), None);
    }

    #[test]
    fn scan_needs_one_task_queue_for_each_candidate() {
        let scanning = format_groups(9000, 100, 5000, 'S');
        let idle = format_groups(0, 0, 1, 'O');
        let one_queue = (QUEUE_TABLE_PATH, "z_rd_int/0 0 1\ndsl_scan_iss/0 1 1\n");
        for (second_groups, queue_file, expected) in [
            (&idle, one_queue, [Some(true), Some(false)]),
            (&idle, ("proc/spl/kstat/taskq/dsl_scan_iss.0", ""), [Some(true), Some(false)]),
            (&idle, ("proc/spl/kstat/taskq/summary", ""), [Some(false), Some(false)]),
            (&idle, (QUEUE_TABLE_PATH, "z_rd_int/0 0 1\n"), [Some(false), Some(false)]),
            (&idle, ("proc/stat", ""), [None, Some(false)]),
            (&scanning, one_queue, [None, None]),
        ] {
            let mut source = ZfsSource::default();
            let files = [
                ("proc/spl/kstat/zfs/a/state", "ONLINE\n"),
                ("proc/spl/kstat/zfs/a/txgs", scanning.as_str()),
                ("proc/spl/kstat/zfs/b/state", "ONLINE\n"),
                ("proc/spl/kstat/zfs/b/txgs", second_groups.as_str()),
                queue_file,
            ];
            read_source(&mut source, &files);
            assert_eq!(Vec::from_iter(source.iter_pools().map(|pool| pool.is_scanning)), expected, "{queue_file:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn malformed_row_loses_only_itself(row in "[ -~é]{0,22}", read_bytes in 1000..=u64::MAX) {
            let text = format_groups(read_bytes, 100, 5000, 'S') + &row;
            prop_assert_eq!(has_scan_pattern(&text), Some(true));
        }
    }
}
