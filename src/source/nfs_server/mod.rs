//! Reads the statistics and the exports of the kernel's NFS server, `nfsd`, and yields its load and its threads.
//!
//! The source is absent unless `nfsd` has threads and exports a file system, so a loaded module is no server.

mod exports;
mod pool_stats;
mod rpc_stats;

pub use exports::ExportedFileSystems;
pub use pool_stats::ThreadPoolCounters;
pub use rpc_stats::NfsServerCounters;

use super::context::ReadSchedule;
use super::{ReadContext, Source, SourceError};
use rpc_stats::{RPC_STATS_PATH, RpcStats};

/// The read period in seconds of the exports, and of all files while the node is no server.
const ROLE_PERIOD_SECONDS: f64 = 5.0;
/// The read period in seconds of `pool_stats` while no RPC starts. Opening the file takes `nfsd_mutex`.
const IDLE_POOL_PERIOD_SECONDS: f64 = 2.0;

/// Work that has arrived since a thread was last woken, or last started or completed a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UnservedWork {
    /// The time of the first read that showed the work, in seconds on the monotonic clock.
    pub start_seconds: f64,
    /// The number of reads at which `sockets-enqueued` had increased.
    pub increase_count: u64,
}

/// The state of the NFS server on this node.
#[derive(Clone, Debug, Default)]
pub struct NfsServerSource {
    /// The number of `nfsd` threads.
    pub thread_count: u64,
    /// The calls that the server has received.
    pub counters: NfsServerCounters,
    /// The counters of the thread pools, if `/proc/fs/nfsd` is mounted.
    pub pools: Option<ThreadPoolCounters>,
    /// The file systems that clients use.
    pub exports: ExportedFileSystems,
    /// The time of the last read that showed a new file operation, in seconds on the monotonic clock.
    pub last_operation_seconds: Option<f64>,
    /// The work that waits for a thread. A waiting socket is enqueued only once, so this stays set until a thread runs.
    pub unserved_work: Option<UnservedWork>,
    is_server: bool,
    pools_schedule: ReadSchedule,
    /// The last readable value of `pools`, from which the totals continue.
    last_pools: ThreadPoolCounters,
    exports_schedule: ReadSchedule,
    /// The number of file operations at the last read of the exports.
    previous_operation_count: Option<u64>,
}

impl Source for NfsServerSource {
    const NAME: &'static str = "nfs_server";

    fn get_period_seconds(&self) -> f64 {
        if self.is_server { 0.0 } else { ROLE_PERIOD_SECONDS }
    }

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let text = context.read_file(RPC_STATS_PATH).map_err(SourceError::map_missing_to_absent);
        let stats = text.and_then(|text| RpcStats::parse_text(context, &text));
        let stats = stats.inspect_err(|error| self.is_server &= error.state.is_unreadable())?;
        let previous_progress = self.get_progress_counters();
        let previous_operation_count = self.counters.count_file_operations();
        self.counters.update_totals(&stats);
        if self.counters.count_file_operations() > previous_operation_count {
            self.last_operation_seconds = Some(context.now_seconds);
        }
        self.thread_count = stats.thread_count;
        if self.thread_count == 0 {
            self.is_server = false;
            self.unserved_work = None;
        } else if self.exports_schedule.start_period_if_due(context, ROLE_PERIOD_SECONDS) || !self.is_server {
            self.update_role(context);
        }
        if !self.is_server {
            return Err(SourceError::new_absent());
        }
        let has_progress = self.get_progress_counters() != previous_progress;
        let is_read_due = self.pools_schedule.start_period_if_due(context, IDLE_POOL_PERIOD_SECONDS);
        if has_progress || is_read_due || self.pools.is_none() {
            self.update_pools(context, has_progress);
        }
        Ok(())
    }
}

impl NfsServerSource {
    /// Returns the counters of which at least one changes when a thread starts a call or completes a read or a write.
    fn get_progress_counters(&self) -> [u64; 4] {
        let bytes = self.counters.bytes.unwrap_or_default();
        [self.counters.rpcs.total(), self.counters.count_file_operations(), bytes.read.total(), bytes.write.total()]
    }

    /// Updates `pools` and `unserved_work`. `has_progress` is whether `get_progress_counters` has changed.
    fn update_pools(&mut self, context: &mut ReadContext, has_progress: bool) {
        let previous_pools = std::mem::replace(&mut self.pools, self.last_pools.read_next_totals(context));
        self.last_pools = self.pools.unwrap_or(self.last_pools);
        match previous_pools.zip(self.pools) {
            Some((previous, pools))
                if !has_progress && pools.woken_threads.total() == previous.woken_threads.total() =>
            {
                if pools.enqueued_sockets.total() > previous.enqueued_sockets.total() {
                    let new_work = UnservedWork { start_seconds: context.now_seconds, increase_count: 0 };
                    self.unserved_work.get_or_insert(new_work).increase_count += 1;
                }
            }
            _ => self.unserved_work = None,
        }
    }

    /// Updates `exports` and `is_server`. The kernel lists only the exports in its cache, which `exportfs` flushes, so a
    /// node that has served file operations since the previous call, or has unserved work, stays a server.
    fn update_role(&mut self, context: &mut ReadContext) {
        let operation_count = self.counters.count_file_operations();
        let previous_count = self.previous_operation_count.replace(operation_count);
        let has_new_operations = previous_count.is_some_and(|count| operation_count > count);
        self.is_server = match exports::read_export_paths(context) {
            Some(paths) if paths.is_empty() => has_new_operations || self.unserved_work.is_some(),
            Some(paths) => {
                self.exports.update_mounts(paths, context.mounts);
                true
            }
            None => {
                self.exports = ExportedFileSystems::default();
                operation_count > 0
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::exports::EXPORTS_PATHS;
    use super::*;
    use crate::source::SourceState;
    use crate::source::test_support::read_source_at;

    fn format_stats(thread_count: u64, getattr_count: u64) -> String {
        format!("io 0 0\nth {thread_count} 0\nrpc {getattr_count} 0\nproc3 2 0 {getattr_count}\n")
    }

    #[test]
    fn node_is_server_only_with_threads_and_exports() {
        for (thread_count, getattr_count, exports, expected) in [
            (8, 0, Some("/srv\t*(rw)\n"), SourceState::Up),
            (0, 9, Some("/srv\t*(rw)\n"), SourceState::Absent),
            (8, 9, Some("# Version 1.1\n/\t*(ro,v4root)\n"), SourceState::Absent),
            (8, 9, None, SourceState::Up),
            (8, 0, None, SourceState::Absent),
        ] {
            let stats = format_stats(thread_count, getattr_count);
            let mut files = vec![(RPC_STATS_PATH, &*stats)];
            files.extend(exports.map(|text| (EXPORTS_PATHS[0], text)));
            assert_eq!(read_source_at(&mut NfsServerSource::default(), 0.0, &files).get_state(), expected, "{files:?}");
        }
        assert_eq!(read_source_at(&mut NfsServerSource::default(), 0.0, &[]).get_state(), SourceState::Absent);
    }

    #[test]
    fn server_with_flushed_export_cache_stays_server_while_it_has_operations() {
        let mut server = NfsServerSource::default();
        for (now_seconds, getattr_count, exports, expected) in [
            (0.0, 1, "/srv\t*(rw)\n", SourceState::Up),
            (5.0, 2, "", SourceState::Up),
            (10.0, 2, "", SourceState::Absent),
        ] {
            let files = [(RPC_STATS_PATH, &*format_stats(8, getattr_count)), (EXPORTS_PATHS[0], exports)];
            assert_eq!(read_source_at(&mut server, now_seconds, &files).get_state(), expected, "at {now_seconds} s");
        }
    }
}
