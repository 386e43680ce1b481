//! Finds the processes that transfer the most bytes to and from block devices, for `ioregime status`.
//!
//! `/proc/PID/io` is readable only by the process's user and by root, so the command reads it, and the daemon does not.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use procfs::process::all_processes_with_root;

use crate::sys::subprocess::CANARY_PROCESS_NAME;
use crate::util::format::format_byte_rate;

/// The time between the two reads of the counters.
const MEASUREMENT_DURATION: Duration = Duration::from_millis(500);
const MAX_LISTED_PROCESS_COUNT: usize = 4;

/// The cumulative storage I/O of one process.
struct ProcessCounters {
    name: String,
    uid: u32,
    byte_count: u64,
}

/// Counters by PID.
type ProcessMap = BTreeMap<i32, ProcessCounters>;

/// Blocks for `MEASUREMENT_DURATION`, and returns one line for each of the busiest processes under `root_directory`.
pub fn describe_busiest_processes(root_directory: &Path) -> Vec<String> {
    let start_time = Instant::now();
    let previous = read_processes(root_directory);
    std::thread::sleep(MEASUREMENT_DURATION);
    let elapsed_seconds = start_time.elapsed().as_secs_f64();
    describe_increases(&previous, &read_processes(root_directory), elapsed_seconds)
}

/// Returns the processes that this user may read and that have done storage I/O, except the canaries.
fn read_processes(root_directory: &Path) -> ProcessMap {
    let processes = all_processes_with_root(root_directory.join("proc")).into_iter().flatten().flatten();
    let counters = processes.filter_map(|process| {
        let io = process.io().ok()?;
        let byte_count = Some(io.read_bytes.saturating_add(io.write_bytes)).filter(|&count| count > 0)?;
        let name = process.stat().ok()?.comm;
        Some((process.pid, ProcessCounters { name, uid: process.uid().ok()?, byte_count }))
    });
    counters.filter(|(_, process)| process.name.as_bytes() != CANARY_PROCESS_NAME.to_bytes()).collect()
}

fn describe_increases(previous: &ProcessMap, current: &ProcessMap, elapsed_seconds: f64) -> Vec<String> {
    let mut increases = Vec::from_iter(current.iter().filter_map(|(pid, process)| {
        let increase = process.byte_count.checked_sub(previous.get(pid).map_or(0, |process| process.byte_count))?;
        (increase > 0).then_some((increase, pid, process))
    }));
    increases.sort_by_key(|&(increase, ..)| std::cmp::Reverse(increase));
    let describe_process = |&(increase, pid, process): &(u64, &i32, &ProcessCounters)| {
        let rate = format_byte_rate(increase as f64 / elapsed_seconds);
        format!("{} (PID {pid}, UID {}): {rate}", process.name, process.uid)
    };
    increases.iter().take(MAX_LISTED_PROCESS_COUNT).map(describe_process).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_are_ordered_by_increase_and_idle_ones_are_omitted() {
        let create_processes = |byte_counts: [u64; 3]| {
            let create_counters = |byte_count| ProcessCounters { name: "dd".into(), uid: 5, byte_count };
            ProcessMap::from_iter((1..).zip(byte_counts.map(create_counters)))
        };
        let lines = describe_increases(&create_processes([9000, 10, 70]), &create_processes([9512, 2058, 70]), 0.5);
        assert_eq!(lines, ["dd (PID 2, UID 5): 4 KiB/s", "dd (PID 1, UID 5): 1 KiB/s"]);
    }
}
