//! Defines `RpcCounters`, the accumulated counters of the RPCs that a client has sent to one target.

use crate::source::lustre::names::TargetKind;
use crate::source::lustre::stats::{CountAndSum, StatsTable};
use crate::util::ReadWrite;

/// The RPC types that the client sends in the background or for `statfs`, and that do not indicate application I/O.
const HOUSEKEEPING_RPCS: [&str; 7] = ["ping", "connect", "disconnect", "statfs", "cancel", "set_info", "quotactl"];

/// The RPC totals of one target, which do not decrease when statistics are cleared or a mount is removed.
#[derive(Clone, Debug, Default)]
pub struct RpcCounters {
    /// The accumulated `stats` of the target's devices.
    pub stats: StatsTable,
    /// The count and the total duration in microseconds of the RPCs whose type has no line in `stats`.
    pub other_rpcs: CountAndSum,
    /// The number of RPCs that timed out, if an `import` file has been read.
    pub timeout_count: Option<u64>,
    /// The number of `EVICTED` entries that the state histories have had, if a `state` file has been read.
    pub eviction_count: Option<u64>,
    /// The maximum of `req_waittime` minus the per-type lines, over all reads.
    max_remainder: CountAndSum,
    /// The totals from `rpc_stats` and `md_stats`. `None` until a read of `stats` has failed.
    pub fallback: Option<Box<FallbackCounters<StatsTable>>>,
}

/// The counters that are read only while `stats` is unreadable. `T` is a table or the delta tracker for that table.
#[derive(Clone, Debug, Default)]
pub struct FallbackCounters<T> {
    /// The lines `read` and `write` from the histogram in `rpc_stats`, with sums in pages.
    pub data_rpcs: T,
    /// The `md_stats` of an mdc, which also count calls that sent no RPC.
    pub metadata_calls: T,
}

/// The totals of the application RPCs: data RPCs for an OST, and all RPCs except `HOUSEKEEPING_RPCS` for an MDT.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ApplicationRpcTotals {
    pub rpc_count: u64,
    pub bytes: u64,
    pub microseconds: u64,
}

impl ApplicationRpcTotals {
    pub fn saturating_sub(self, other: Self) -> Self {
        Self {
            rpc_count: self.rpc_count.saturating_sub(other.rpc_count),
            bytes: self.bytes.saturating_sub(other.bytes),
            microseconds: self.microseconds.saturating_sub(other.microseconds),
        }
    }
}

impl RpcCounters {
    /// Returns the count and the total duration in microseconds of all completed RPCs (`req_waittime`).
    pub fn get_all_rpcs(&self) -> CountAndSum {
        self.stats.get("req_waittime")
    }

    /// Returns the count and the total duration in microseconds of the `ost_read` and `ost_write` RPCs.
    pub fn get_data_rpcs(&self) -> ReadWrite<CountAndSum> {
        ReadWrite::new(self.stats.get("ost_read"), self.stats.get("ost_write"))
    }

    /// Returns the byte sums of the `read_bytes` and `write_bytes` lines of `stats`.
    pub fn get_data_bytes(&self) -> ReadWrite<Option<u64>> {
        self.stats.get_data_bytes().map(|value| value.sum)
    }

    /// Returns the number of RPCs sent, and the sum of the in-flight counts at the time of each send (`req_active`).
    pub fn get_queue_depths(&self) -> CountAndSum {
        self.stats.get("req_active")
    }

    /// Returns the count and the total duration in microseconds of the `obd_ping` RPCs.
    pub fn get_ping_totals(&self) -> CountAndSum {
        self.stats.get("obd_ping")
    }

    /// Returns the count and the total duration in microseconds of the `ost_sync` and `mds_sync` RPCs.
    pub fn get_sync_rpcs(&self) -> CountAndSum {
        self.stats.get("ost_sync").saturating_add(self.stats.get("mds_sync"))
    }

    /// Returns the number of extent lock requests. Lustre counts an enqueue before sending it, and adds its duration
    /// only to `req_waittime` (`ldlm_cli_enqueue` and `ptlrpc_lprocfs_rpc_sent` in 2.17.0).
    pub fn count_extent_lock_enqueues(&self) -> u64 {
        self.stats.get("ldlm_extent_enqueue").count
    }

    /// Returns the number of inode lock requests, which include the intents for lookup, open and getattr.
    pub fn count_inode_lock_enqueues(&self) -> u64 {
        self.stats.get("ldlm_ibits_enqueue").count
    }

    /// Returns the number of glimpse requests, with which `stat` obtains a file's size. Lustre 2.10 does not count them
    /// separately.
    pub fn count_size_requests(&self) -> u64 {
        self.stats.get("ldlm_glimpse_enqueue").count
    }

    /// Returns the number of completed `ldlm_cancel` RPCs, each of which releases one or more locks.
    pub fn count_lock_cancels(&self) -> u64 {
        self.stats.get("ldlm_cancel").count
    }

    /// Returns the count and the pages of the data RPCs according to `rpc_stats`, for use while `stats` is unreadable.
    pub fn get_fallback_data_pages(&self) -> ReadWrite<CountAndSum> {
        match &self.fallback {
            Some(fallback) => ReadWrite::new(fallback.data_rpcs.get("read"), fallback.data_rpcs.get("write")),
            None => ReadWrite::default(),
        }
    }

    /// Returns the count and the total duration in microseconds of all RPCs except `read`, `write` and
    /// `HOUSEKEEPING_RPCS`.
    pub fn compute_metadata_rpcs(&self) -> CountAndSum {
        self.stats
            .iter_timed_rpcs()
            .filter(|(operation, _)| !matches!(*operation, "read" | "write") && !HOUSEKEEPING_RPCS.contains(operation))
            .fold(self.other_rpcs, |total, (_, value)| total.saturating_add(value))
    }

    /// Adds each counter of `other` to the corresponding counter of `self`.
    pub fn add_counters(&mut self, other: &Self) {
        self.stats.add_table(&other.stats);
        if let Some(other_fallback) = &other.fallback {
            let fallback = self.fallback.get_or_insert_default();
            fallback.data_rpcs.add_table(&other_fallback.data_rpcs);
            fallback.metadata_calls.add_table(&other_fallback.metadata_calls);
        }
        self.other_rpcs = self.other_rpcs.saturating_add(other.other_rpcs);
        if let Some(timeout_count) = other.timeout_count {
            self.add_timeouts(timeout_count);
        }
        if let Some(eviction_count) = other.eviction_count {
            self.add_evictions(eviction_count);
        }
    }

    pub(super) fn add_evictions(&mut self, increase: u64) {
        self.eviction_count = Some(self.eviction_count.unwrap_or(0).saturating_add(increase));
    }

    pub(super) fn add_timeouts(&mut self, increase: u64) {
        self.timeout_count = Some(self.timeout_count.unwrap_or(0).saturating_add(increase));
    }

    /// Adds the increase of `req_waittime` minus the per-type lines to `other_rpcs`. Lustre updates `req_waittime` just
    /// before the per-type line, so the difference can decrease between reads; only a new maximum is an increase.
    ///
    /// From Lustre 2.17.0, `req_waittime` starts when an RPC is queued, and a per-type line when it is sent
    /// (`after_reply`). An increase of the duration without an increase of the count is therefore the queue time of the
    /// RPCs that have a line, and is discarded.
    pub(super) fn update_other_rpcs(&mut self) {
        let remainder = self
            .stats
            .iter_timed_rpcs()
            .fold(self.get_all_rpcs(), |remainder, (_, value)| remainder.saturating_sub(value));
        let mut increase = remainder.saturating_sub(self.max_remainder);
        self.max_remainder = self.max_remainder.saturating_add(increase);
        if increase.count == 0 {
            increase.sum = increase.sum.and(Some(0));
        }
        self.other_rpcs = self.other_rpcs.saturating_add(increase);
    }

    /// Returns the number of sync, extent lock and size RPCs, for which jobs wait and which `rpc_stats` omits.
    pub(super) fn count_control_rpcs(&self) -> u64 {
        self.get_sync_rpcs()
            .count
            .saturating_add(self.count_extent_lock_enqueues())
            .saturating_add(self.count_size_requests())
    }

    pub(super) fn sum_application_rpcs(&self, kind: TargetKind) -> ApplicationRpcTotals {
        let data_rpcs = self.get_data_rpcs();
        let mut total = data_rpcs.read.saturating_add(data_rpcs.write);
        if kind == TargetKind::Mdt {
            total = total.saturating_add(self.compute_metadata_rpcs());
        }
        let bytes = self.stats.get_data_bytes().map(CountAndSum::get_sum_or_zero);
        ApplicationRpcTotals {
            rpc_count: total.count,
            bytes: bytes.read.saturating_add(bytes.write),
            microseconds: total.get_sum_or_zero(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Creates counters of 20 RPCs: 4 reads, 3 writes, 2 pings, 5 closes and 6 without a line.
    fn create_counters() -> RpcCounters {
        let stats = StatsTable::from_text(
            "req_waittime 20 samples [usecs] 1 1 2000\nread_bytes 4 samples [bytes] 1 1 4096\n\
             ost_read 4 samples [usecs] 1 1 400\nost_write 3 samples [usecs] 1 1 300\n\
             obd_ping 2 samples [usecs] 1 1 200\nmds_close 5 samples [usecs] 1 1 500",
        );
        let mut counters = RpcCounters { stats, ..RpcCounters::default() };
        counters.update_other_rpcs();
        counters
    }

    #[test]
    fn queue_time_of_named_rpcs_is_not_metadata_latency() {
        let mut counters = create_counters();
        for lines in [
            "req_waittime 1 samples [usecs] 1 1 60000100\nobd_ping 1 samples [usecs] 1 1 100",
            "req_waittime 1 samples [usecs] 1 1 50",
        ] {
            counters.stats.add_table(&StatsTable::from_text(lines));
            counters.update_other_rpcs();
        }
        assert_eq!(counters.other_rpcs, CountAndSum { count: 7, sum: Some(650) });
        assert_eq!(counters.compute_metadata_rpcs(), CountAndSum { count: 12, sum: Some(1150) });
    }

    #[test]
    fn application_rpcs_include_metadata_only_for_mdt() {
        let counters = create_counters();
        let expected_for_ost = ApplicationRpcTotals { rpc_count: 7, bytes: 4096, microseconds: 700 };
        let expected_for_mdt = ApplicationRpcTotals { rpc_count: 18, bytes: 4096, microseconds: 1800 };
        assert_eq!(counters.sum_application_rpcs(TargetKind::Ost), expected_for_ost);
        assert_eq!(counters.sum_application_rpcs(TargetKind::Mdt), expected_for_mdt);
    }

    #[test]
    fn sync_and_lock_counts_come_from_their_lines() {
        let stats = StatsTable::from_text(
            "ldlm_glimpse_enqueue 1 samples [reqs] 1 1 1\nldlm_extent_enqueue 2 samples [reqs] 1 1 2\n\
             ldlm_ibits_enqueue 3 samples [reqs] 1 1 3\nldlm_cancel 4 samples [usecs] 1 1 40\n\
             ost_sync 5 samples [usecs] 1 1 50\nmds_sync 6 samples [usecs] 1 1 60",
        );
        let counters = RpcCounters { stats, ..RpcCounters::default() };
        assert_eq!((counters.count_size_requests(), counters.count_extent_lock_enqueues()), (1, 2));
        assert_eq!((counters.count_inode_lock_enqueues(), counters.count_lock_cancels()), (3, 4));
        assert_eq!(counters.get_sync_rpcs(), CountAndSum { count: 11, sum: Some(110) });
    }

    #[test]
    fn other_rpcs_do_not_decrease_when_per_type_line_is_updated_late() {
        let mut counters = create_counters();
        counters.stats.add_table(&StatsTable::from_text("ost_read 1 samples [usecs] 1 1 100"));
        counters.update_other_rpcs();
        assert_eq!(counters.other_rpcs, CountAndSum { count: 6, sum: Some(600) });
    }
}
