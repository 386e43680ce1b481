//! Reads `/proc/PID/stat` during writeback, and yields the number of blocked flusher threads and whether a user process
//! is also blocked.
//!
//! I/O pressure (PSI) is unreliable during writeback: blocked flusher threads increase the stall time, whereas a job
//! that waits for those threads does not.

use std::collections::BTreeMap;

use super::task::TaskStatus;
use crate::source::{ReadContext, Source, SourceError};

/// The file that lists the child PIDs of `kthreadd` (PID 2), which are all kernel threads.
const KERNEL_THREADS_PATH: &str = "proc/2/task/2/children";
/// The name prefixes of flusher threads: `kworker/u` threads flush the page cache, and the others write journals.
const FLUSHER_NAME_PREFIXES: [&str; 4] = ["kworker/u", "jbd2/", "xfsaild/", "btrfs-transacti"];
/// The maximum number of user threads that one sample reads, which bounds the cost on a login node. The highest
/// PIDs are read first, because a job's processes are usually among the newest.
const MAX_USER_THREAD_COUNT: usize = 256;

/// The state of the flusher threads. Both values are zero unless `ReadHints::reads_flushers` is set and kernel threads
/// are visible in this PID namespace.
#[derive(Clone, Debug, Default)]
pub struct FlusherSource {
    /// The number of flusher threads in uninterruptible sleep.
    pub blocked_flusher_count: u64,
    /// Whether a user process and a flusher thread are both in uninterruptible sleep (state `D`).
    pub has_blocked_process: bool,
    /// Maps the PID of each kernel thread to `true` if the thread may be a flusher. A node can have thousands of other
    /// kernel threads, whose `stat` files are read only once.
    kernel_threads: BTreeMap<u32, bool>,
}

impl Source for FlusherSource {
    const NAME: &'static str = "flushers";

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        self.blocked_flusher_count = 0;
        self.has_blocked_process = false;
        if context.hints.reads_flushers
            && let Some(pid_list) = context.read_value::<String>(KERNEL_THREADS_PATH)
        {
            self.read_kernel_threads(context, &pid_list);
            self.has_blocked_process = self.blocked_flusher_count > 0 && self.is_any_process_blocked(context);
        }
        Ok(())
    }
}

impl FlusherSource {
    /// Rebuilds `kernel_threads` from the space-separated `pid_list`, and counts the blocked flushers.
    fn read_kernel_threads(&mut self, context: &mut ReadContext, pid_list: &str) {
        let previous_threads = std::mem::take(&mut self.kernel_threads);
        for pid in pid_list.split(' ').filter_map(|pid| pid.parse().ok()) {
            let mut may_be_flusher = previous_threads.get(&pid).copied().unwrap_or(true);
            if may_be_flusher && let Some(task) = TaskStatus::read_from_directory(context, pid) {
                may_be_flusher = FLUSHER_NAME_PREFIXES.iter().any(|prefix| task.name.starts_with(prefix));
                self.blocked_flusher_count += u64::from(may_be_flusher && task.is_blocked());
            }
            self.kernel_threads.insert(pid, may_be_flusher);
        }
    }

    fn is_any_process_blocked(&self, context: &mut ReadContext) -> bool {
        let entry_names = context.list_directory("proc").unwrap_or_default();
        let mut pids: Vec<u32> = entry_names.iter().filter_map(|name| name.parse().ok()).collect();
        pids.sort_unstable();
        let mut thread_count = 0;
        for pid in pids.into_iter().rev().filter(|pid| !self.kernel_threads.contains_key(pid)) {
            for thread_id in context.list_directory(&format!("proc/{pid}/task")).unwrap_or_default() {
                if thread_count == MAX_USER_THREAD_COUNT {
                    return false;
                }
                thread_count += 1;
                let task = TaskStatus::read_from_directory(context, format_args!("{pid}/task/{thread_id}"));
                // Exclude tasks named `ioregime*`, because a blocked canary worker does not indicate a blocked job.
                if task.is_some_and(|task| task.is_blocked() && !task.name.starts_with("ioregime")) {
                    return true;
                }
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::test_support::read_source;

    #[test]
    fn blocked_flusher_is_counted_and_blocked_canary_is_ignored() {
        for (process_stat, has_blocked_process) in
            [("9 (job) D 1", true), ("9 (job) S 1", false), ("9 (ioregime) D 1", false)]
        {
            let mut flushers = FlusherSource::default();
            let files = [
                (KERNEL_THREADS_PATH, "3 4 5 "),
                ("proc/3/stat", "3 (ksoftirqd/0) D 2"),
                ("proc/4/stat", "4 (jbd2/sda1-8) D 2"),
                ("proc/5/stat", "5 (kworker/u8:2) I 2"),
                ("proc/9/task/9/stat", process_stat),
            ];
            read_source(&mut flushers, &files);
            assert_eq!(
                (flushers.blocked_flusher_count, flushers.has_blocked_process),
                (1, has_blocked_process),
                "blocked flusher count and has_blocked_process for stat line {process_stat:?}"
            );
        }
    }
}
