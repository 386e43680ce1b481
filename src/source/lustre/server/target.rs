//! Reads the request counters, the evictions and the recovery status of one served OST or MDT.

use std::sync::Arc;

use super::discovery::ServedTargetEntry;
use super::recovery::RecoveryStatus;
use crate::source::lustre::names::TargetKind;
use crate::source::lustre::paths::PathResolver;
use crate::source::lustre::stats::{CountAndSum, StatsDeltaTracker, StatsTable, StatsUnit, is_redundant_operation};
use crate::source::{Counter, ReadContext};
use crate::util::ReadWrite;

/// The statistics of an OST or MDT that this node serves.
#[derive(Clone, Debug)]
pub struct ServedTarget {
    /// Whether the target is an OST or an MDT.
    pub kind: TargetKind,
    /// Whether the last read of `stats` (OST) or `md_stats` (MDT) succeeded.
    pub is_readable: bool,
    /// The content of `recovery_status`, if that file is readable.
    pub recovery: Option<RecoveryStatus>,
    /// The number of clients that the target has evicted, from `eviction_count` of Lustre 2.16 and later.
    pub evictions: Option<Counter>,
    /// The last increase of `evictions`. The evictions before the first read have no known time, and are excluded.
    pub last_evictions: Option<EvictionIncrease>,
    /// The number of lock requests that found an OST object contended, from `contention_events` of Lustre 2.18.
    pub contention_events: Option<Counter>,
    /// Whether `no_precreate` (OST) or `no_create` (MDT) is set.
    pub is_creation_disabled: Option<bool>,
    /// The accumulated `stats` of an OST, or `md_stats` of an MDT.
    stats: StatsTable,
    stats_tracker: StatsDeltaTracker,
}

/// The evictions between two reads of `eviction_count`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EvictionIncrease {
    /// The monotonic time of the second read, in seconds.
    pub read_seconds: f64,
    /// The number of evicted clients.
    pub client_count: u64,
}

impl ServedTarget {
    pub(super) fn new(kind: TargetKind) -> Self {
        Self {
            kind,
            is_readable: false,
            recovery: None,
            evictions: None,
            last_evictions: None,
            contention_events: None,
            is_creation_disabled: None,
            stats: StatsTable::default(),
            stats_tracker: StatsDeltaTracker::default(),
        }
    }

    /// Iterates over the request count of each operation. The read and write counts are parsed from the `*_bytes`
    /// lines; the latency lines `read` and `write` (Lustre 2.14 and later) duplicate those counts and are skipped.
    pub fn iter_operation_counts(&self) -> impl Iterator<Item = (&str, u64)> {
        self.stats
            .iter_lines()
            .filter(|line| !is_redundant_operation(line.name) && !matches!(line.name, "read" | "write"))
            .map(|line| (line.name.strip_suffix("_bytes").unwrap_or(line.name), line.value.count))
    }

    /// Returns the total duration of the `operation` requests in seconds, or `None` if `stats` has no latency sum for
    /// `operation`.
    pub fn find_operation_duration_seconds(&self, operation: &str) -> Option<f64> {
        let line =
            self.stats.iter_lines().find(|line| line.name == operation && line.unit == StatsUnit::Microseconds)?;
        line.value.to_seconds()
    }

    /// Returns the request count and byte sum of the `read_bytes` and `write_bytes` lines.
    pub fn get_data_bytes(&self) -> ReadWrite<CountAndSum> {
        self.stats.get_data_bytes()
    }

    /// Reads `stats` or `md_stats`. Also reads the other files if `is_low_priority_due`, and `recovery_status` while
    /// recovery is unfinished.
    pub(super) fn read_files(
        &mut self,
        context: &mut ReadContext,
        resolver: &mut PathResolver,
        entry: &ServedTargetEntry,
        is_low_priority_due: bool,
    ) {
        let directory = &entry.directory;
        let file_name = if self.kind == TargetKind::Ost { "stats" } else { "md_stats" };
        let result = resolver
            .read_file(context, directory, file_name)
            .and_then(|file| self.stats_tracker.accumulate_file(context, &file, &mut self.stats));
        self.is_readable = result.is_ok();
        if let Err(error) = result {
            context.record_partial_error(&Arc::new(error));
        }
        if is_low_priority_due || !self.recovery.as_ref().is_some_and(RecoveryStatus::is_finished) {
            let file = resolver.read_file(context, directory, "recovery_status");
            self.recovery = file.ok().and_then(|file| RecoveryStatus::parse_status_file(&entry.name, &file.text));
        }
        if is_low_priority_due {
            self.read_fault_counters(context, resolver, entry);
            let file_name = if self.kind == TargetKind::Ost { "no_precreate" } else { "no_create" };
            self.is_creation_disabled = resolver.read_value::<u8>(context, directory, file_name).map(|flag| flag != 0);
        }
    }

    /// Reads `eviction_count` (`class_fail_export` in Lustre 2.16.1) and `contention_events` (`ldlm_update_contention`
    /// in 2.18.0). A failed read retains the totals.
    fn read_fault_counters(
        &mut self,
        context: &mut ReadContext,
        resolver: &mut PathResolver,
        entry: &ServedTargetEntry,
    ) {
        if let Some(raw_count) = resolver.read_value(context, &entry.directory, "eviction_count") {
            let is_first_read = self.evictions.is_none();
            let client_count = self.evictions.get_or_insert_default().update_total(raw_count);
            if client_count > 0 && !is_first_read {
                self.last_evictions = Some(EvictionIncrease { read_seconds: context.now_seconds, client_count });
            }
        }
        if self.kind == TargetKind::Ost {
            let namespace = format!("ldlm/namespaces/filter-{}_UUID/", entry.name);
            // Lustre prints the wrapping 32-bit counter as a signed number.
            if let Some(raw_count) = resolver.read_value::<i64>(context, &namespace, "contention_events") {
                self.contention_events.get_or_insert_default().update_total((raw_count as u32).into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operation_counts_include_each_request_once() {
        let stats = StatsTable::from_text(
            "read_bytes 4 samples [bytes] 1 1 400\nread 4 samples [usecs] 1 1 500000\n\
             rename 3 samples [reqs]\nsamedir_rename 2 samples [reqs]",
        );
        let target = ServedTarget { stats, ..ServedTarget::new(TargetKind::Mdt) };
        assert_eq!(Vec::from_iter(target.iter_operation_counts()), [("read", 4), ("rename", 3)]);
        assert_eq!(target.find_operation_duration_seconds("read"), Some(0.5));
        assert_eq!(target.find_operation_duration_seconds("rename"), None);
    }
}
