//! Reads one osc or mdc directory, which is the connection of one mount to one target.
//!
//! `stats` is read on every `read_files` call. The deltas of its counters determine the read periods of `import` and
//! `rpc_stats`, which are more expensive to read.

use std::sync::Arc;

use super::connection::ConnectionTracker;
use super::grant::{GrantLevel, GrantTracker};
use super::import::ImportStatus;
use super::rpc_stats::{RpcGauges, sum_rpc_histogram};
use super::rpcs::{ApplicationRpcTotals, FallbackCounters, RpcCounters};
use super::state_history::StateHistory;
use crate::source::context::ReadSchedule;
use crate::source::lustre::names::TargetKind;
use crate::source::lustre::paths::PathResolver;
use crate::source::lustre::stats::{StatsDeltaTracker, TailLatencyTracker};
use crate::source::{Counter, ReadContext, SLOW_PERIOD_SECONDS, SourceError, SourceState};

/// The read period of `import` while no RPC completes. Only the in-flight RPC count distinguishes a stalled target from
/// an idle target.
const IDLE_IMPORT_PERIOD_SECONDS: f64 = 3.0;
/// The maximum read period of `import` and `rpc_stats`, which is shorter than a typical Prometheus scrape interval.
const MAX_GAUGE_PERIOD_SECONDS: f64 = 10.0;
/// The read period for a file that is read on every `read_files` call.
const EVERY_READ_PERIOD_SECONDS: f64 = 0.0;
/// The minimum mean number of RPCs in flight at which a device is classified as busy.
const BUSY_CONCURRENCY: f64 = 0.5;
/// The threshold that replaces [`BUSY_CONCURRENCY`] if the mean RPC size is at most `MAX_SMALL_RPC_BYTES`. The value
/// equals the per-OST concurrency of one synchronous job on a file with 50 stripes.
const SMALL_RPC_BUSY_CONCURRENCY: f64 = 0.02;
/// The maximum mean RPC size in bytes for which `SMALL_RPC_BUSY_CONCURRENCY` applies.
const MAX_SMALL_RPC_BYTES: u64 = 64 << 10;
/// The smallest page size, for converting `max_pages_per_rpc` to a lower bound in bytes.
const MIN_PAGE_BYTES: u64 = 4096;
/// The smallest default of `max_pages_per_rpc`.
const DEFAULT_PAGES_PER_RPC: u64 = 256;

/// The last values and the read schedules of one osc or mdc directory.
#[derive(Clone, Debug)]
pub struct ClientDevice {
    /// The directory relative to a search root, such as `osc/DEVICE/`.
    pub directory: Arc<str>,
    kind: TargetKind,
    /// The error of the last read of `stats`.
    pub stats_error: Option<Arc<SourceError>>,
    import_error: Option<Arc<SourceError>>,
    rpc_stats_error: Option<Arc<SourceError>>,
    /// The status from the last read of `import` or `state`, which may precede the last read of `stats`.
    pub import: Option<ImportStatus>,
    /// Whether `import` was read together with the last read of `stats`.
    is_import_current: bool,
    timeouts: Counter,
    /// The gauges from the last read of `rpc_stats`.
    pub gauges: Option<RpcGauges>,
    /// The value of `cur_dirty_bytes`. Present only for an osc.
    pub dirty_bytes: Option<u64>,
    /// The value of `cur_grant_bytes`, which is in procfs up to Lustre 2.16 and in sysfs from 2.17.
    pub grant_bytes: Option<u64>,
    /// The value of `cur_dirty_grant_bytes`.
    pub dirty_grant_bytes: Option<u64>,
    /// The cached tunable values, refreshed every `SLOW_PERIOD_SECONDS`.
    pub tunables: DeviceTunables,
    /// The evictions and the outage of the import.
    pub connection: ConnectionTracker,
    /// Whether the OST has stopped granting space.
    pub grant: GrantTracker,
    /// The tail latency of the data RPCs, refreshed every `SLOW_PERIOD_SECONDS`. Present only for an osc.
    pub latency: TailLatencyTracker,
    /// Whether the last read of `import`, or of `active` if `import` is unreadable, showed a deactivated import.
    pub is_deactivated: bool,
    /// Whether no application RPC has completed since the last read of `io_latency_stats`.
    is_latency_current: bool,
    stats_tracker: StatsDeltaTracker,
    fallback_trackers: Option<Box<FallbackCounters<StatsDeltaTracker>>>,
    /// Whether an application RPC completed in the previous interval.
    was_active: bool,
    /// Whether `RpcCounters::count_control_rpcs` increased in the previous interval.
    had_control_rpcs: bool,
    import_schedule: ReadSchedule,
    rpc_stats_schedule: ReadSchedule,
    tunables_schedule: ReadSchedule,
}

/// The tunable values and the server NID of an osc or mdc device. A field is `None` if its file is unreadable or does
/// not apply to the device type.
#[derive(Clone, Debug, Default)]
pub struct DeviceTunables {
    /// The value of `max_rpcs_in_flight`.
    pub max_rpcs_in_flight: Option<u64>,
    /// The value of `max_mod_rpcs_in_flight`.
    pub max_mod_rpcs_in_flight: Option<u64>,
    /// The value of `max_pages_per_rpc`.
    pub max_pages_per_rpc: Option<u64>,
    /// The value of `max_dirty_mb`, in bytes.
    pub max_dirty_bytes: Option<f64>,
    /// The server's NID from sysfs, read only if `import` does not provide it.
    pub server_nid: Option<Arc<str>>,
}

/// The fields of a `ClientDevice` that have been read in this sample. A recording stores one content per file and
/// sample, so no file may be read twice.
#[derive(Clone, Copy, Default)]
struct CurrentValues {
    has_dirty_bytes: bool,
    /// Whether `grant_bytes` and `dirty_grant_bytes` have been read.
    has_grant: bool,
}

impl ClientDevice {
    /// Creates the device in `directory` for a target of type `kind`, without reading any file.
    pub fn new(directory: Arc<str>, kind: TargetKind) -> Self {
        Self {
            directory,
            kind,
            stats_error: None,
            import_error: None,
            rpc_stats_error: None,
            import: None,
            is_import_current: false,
            timeouts: Counter::default(),
            gauges: None,
            dirty_bytes: None,
            grant_bytes: None,
            dirty_grant_bytes: None,
            tunables: DeviceTunables::default(),
            connection: ConnectionTracker::default(),
            grant: GrantTracker::default(),
            latency: TailLatencyTracker::default(),
            is_deactivated: false,
            is_latency_current: false,
            stats_tracker: StatsDeltaTracker::default(),
            fallback_trackers: None,
            was_active: false,
            had_control_rpcs: false,
            import_schedule: ReadSchedule::default(),
            rpc_stats_schedule: ReadSchedule::default(),
            tunables_schedule: ReadSchedule::default(),
        }
    }

    /// Adds the increases in `stats` to `counters`, and then reads the other files that are due.
    /// `elapsed_seconds` is the time since the previous call. With `reads_write_cache`, a completed write RPC makes the
    /// dirty bytes, the grant and the dirty limit due.
    pub fn read_files(
        &mut self,
        context: &mut ReadContext,
        resolver: &mut PathResolver,
        counters: &mut RpcCounters,
        elapsed_seconds: f64,
        reads_write_cache: bool,
    ) {
        let previous_write_count = counters.get_data_rpcs().write.count;
        let previous_control_count = counters.count_control_rpcs();
        let previous_totals = counters.sum_application_rpcs(self.kind);
        let result = resolver
            .read_file(context, &self.directory, "stats")
            .and_then(|file| self.stats_tracker.accumulate_file(context, &file, &mut counters.stats));
        self.stats_error = result.err().map(Arc::new);
        counters.update_other_rpcs();
        let increase = counters.sum_application_rpcs(self.kind).saturating_sub(previous_totals);
        let is_active = increase.rpc_count > 0;
        let is_busy = reaches_concurrency_threshold(increase, elapsed_seconds);

        let import_period = self.select_import_period(is_active, is_busy);
        self.was_active = is_active;
        // Only `import` shows a sync, lock or size RPC in flight. These reads leave `import_schedule` unchanged, so a
        // replay also reads `import` in each sample in which an older version recorded it.
        let has_control_rpcs = self.kind == TargetKind::Ost && counters.count_control_rpcs() > previous_control_count;
        self.is_import_current = self.import_schedule.start_period_if_due(context, import_period)
            || has_control_rpcs
            || self.had_control_rpcs;
        self.had_control_rpcs = has_control_rpcs;
        let is_first_read = self.connection.is_unread();
        if self.is_import_current
            || self.has_suspected_fault()
            || self.connection.is_import_due_before(context.now_seconds + elapsed_seconds)
        {
            self.read_import(context, resolver, counters);
        }

        let needs_current_gauges = is_busy || self.stats_error.is_some() || self.has_rpcs_in_flight();
        let rpc_stats_period = if needs_current_gauges { EVERY_READ_PERIOD_SECONDS } else { MAX_GAUGE_PERIOD_SECONDS };
        let are_gauges_due = self.rpc_stats_schedule.start_period_if_due(context, rpc_stats_period);
        if are_gauges_due {
            self.read_rpc_stats(context, resolver, counters);
        }

        let are_tunables_due = self.tunables_schedule.start_period_if_due(context, SLOW_PERIOD_SECONDS);
        if are_tunables_due {
            self.read_tunables(context, resolver);
        }
        // The classifier compares the in-flight RPC counts with their limits, so the limits must not be stale.
        if are_tunables_due || self.may_be_waiting_for_rpc_slot() {
            self.read_rpc_limits(context, resolver);
        }

        if self.kind == TargetKind::Ost {
            let has_written = counters.get_data_rpcs().write.count > previous_write_count;
            let is_write_cache_due = reads_write_cache && has_written;
            let current = CurrentValues {
                has_dirty_bytes: are_gauges_due || is_write_cache_due,
                has_grant: are_tunables_due || is_write_cache_due,
            };
            if current.has_dirty_bytes {
                self.dirty_bytes = resolver.read_value(context, &self.directory, "cur_dirty_bytes");
            }
            if current.has_grant {
                self.read_write_cache_limits(context, resolver);
            }
            // The writes before the first read can be old. An unused osc returns its grant down to the size of one RPC
            // (`osc_shrink_grant` in Lustre 2.17.0).
            let may_have_shrunk = is_first_read && self.grant_bytes >= Some(self.get_max_rpc_bytes());
            if has_written && !may_have_shrunk {
                self.grant.record_request(context.now_seconds);
            }
            self.check_grant_if_due(context, resolver, current);

            self.is_latency_current &= !is_active;
            if are_tunables_due {
                self.read_tail_latency(context, resolver);
            }
        }
    }

    /// Returns whether a low grant or a lost connection needs further reads before it is reported.
    pub fn has_suspected_fault(&self) -> bool {
        self.connection.is_outage_suspected() || self.grant.is_exhaustion_suspected()
    }

    /// Reads only the files that confirm a suspected fault, in a sample without a `read_files` call.
    pub fn read_fault_files(
        &mut self,
        context: &mut ReadContext,
        resolver: &mut PathResolver,
        counters: &mut RpcCounters,
    ) {
        self.read_import(context, resolver, counters);
        self.check_grant_if_due(context, resolver, CurrentValues::default());
    }

    /// Returns the read error of `stats`, `import` or `rpc_stats`. Without the gauges in `import` and `rpc_stats`, a
    /// stalled target would be misclassified as idle.
    pub fn find_error(&self) -> Option<&Arc<SourceError>> {
        self.stats_error.as_ref().or(self.import_error.as_ref()).or(self.rpc_stats_error.as_ref())
    }

    /// Returns `import` if `is_import_current` is true, that is, if `import` was read with the last read of `stats`.
    pub fn get_current_import(&self) -> Option<&ImportStatus> {
        if self.is_import_current { self.import.as_ref() } else { None }
    }

    fn has_rpcs_in_flight(&self) -> bool {
        self.get_current_import().is_some_and(|import| import.in_flight_count > 0)
            || self.gauges.is_some_and(|gauges| gauges.in_flight.get_total() > 0)
    }

    /// An mdc has no gauge of waiting requests, and its limits may have been lowered to 1 since their last read, so any
    /// RPC in flight may occupy the last slot.
    fn may_be_waiting_for_rpc_slot(&self) -> bool {
        match self.kind {
            TargetKind::Ost => self
                .gauges
                .is_some_and(|gauges| gauges.in_flight.get_total() > 0 && gauges.pending_pages.get_total() > 0),
            TargetKind::Mdt => self.has_rpcs_in_flight(),
        }
    }

    /// Returns the read period of `import` in seconds. `is_active` is whether an application RPC completed since the
    /// previous `read_files` call.
    fn select_import_period(&self, is_active: bool, is_busy: bool) -> f64 {
        if !is_active {
            let may_be_stalled = self.was_active || self.has_rpcs_in_flight();
            return if may_be_stalled { EVERY_READ_PERIOD_SECONDS } else { IDLE_IMPORT_PERIOD_SECONDS };
        }
        // The `rpc_stats` of an mdc omits most RPC types, so only `import` has the in-flight count.
        if self.kind == TargetKind::Mdt && (is_busy || self.has_rpcs_in_flight()) {
            EVERY_READ_PERIOD_SECONDS
        } else {
            MAX_GAUGE_PERIOD_SECONDS
        }
    }

    fn read_import(&mut self, context: &mut ReadContext, resolver: &mut PathResolver, counters: &mut RpcCounters) {
        let result = self.parse_optional_file(context, resolver, "import", ImportStatus::parse_import_file);
        self.import_error = result.as_ref().err().cloned();
        self.import = result.unwrap_or_default();
        let now = context.now_seconds;
        self.is_deactivated = match &self.import {
            Some(import) => import.is_deactivated,
            None => resolver.read_value(context, &self.directory, "active") == Some(0u8),
        };
        let mut history = None;
        if self.import.as_ref().is_none_or(|import| self.connection.is_history_due(import, now)) {
            let state = self.parse_optional_file(context, resolver, "state", |text| {
                let import = ImportStatus::parse_state_file(text)?;
                history = Some(StateHistory::parse_state_file(text));
                Some(ImportStatus { is_deactivated: self.is_deactivated, ..import })
            });
            self.import = self.import.take().or(state.unwrap_or_default());
        }
        if let Some(import) = &self.import
            && import.state == "FULL"
            && self.connection.has_changed(import)
            && import.initial_grant_bytes == Some(0)
            && self.kind == TargetKind::Ost
        {
            self.grant.record_request(now);
        }
        if let Some(eviction_count) = self.connection.add_reading(now, self.import.as_ref(), history.as_ref()) {
            counters.add_evictions(eviction_count);
        }
        if let Some(timeout_count) = self.import.as_ref().and_then(|import| import.timeout_count) {
            counters.add_timeouts(self.timeouts.update_total(timeout_count));
        }
    }

    /// Reads `rpc_stats`. While `stats` is unreadable, also updates `counters.fallback`.
    fn read_rpc_stats(&mut self, context: &mut ReadContext, resolver: &mut PathResolver, counters: &mut RpcCounters) {
        let needs_fallback = self.stats_error.is_some();
        let mut histogram_lines = None;
        let result = self.parse_optional_file(context, resolver, "rpc_stats", |text| {
            let gauges = RpcGauges::parse_header(text)?;
            histogram_lines = needs_fallback.then(|| sum_rpc_histogram(text));
            Some(gauges)
        });
        self.rpc_stats_error = result.as_ref().err().cloned();
        self.gauges = result.unwrap_or_default();
        if !needs_fallback {
            return;
        }
        let trackers = self.fallback_trackers.get_or_insert_default();
        let totals = counters.fallback.get_or_insert_default();
        if let Some(lines) = histogram_lines {
            trackers.data_rpcs.accumulate_lines(&lines, &mut totals.data_rpcs);
        }
        if self.kind == TargetKind::Mdt
            && let Ok(file) = resolver.read_file(context, &self.directory, "md_stats")
        {
            // An `md_stats` parse error is ignored, because `stats_error` already reports the device as unreadable.
            trackers.metadata_calls.accumulate_file(context, &file, &mut totals.metadata_calls).ok();
        }
    }

    fn read_rpc_limits(&mut self, context: &mut ReadContext, resolver: &mut PathResolver) {
        self.tunables.max_rpcs_in_flight = resolver.read_value(context, &self.directory, "max_rpcs_in_flight");
        if self.kind == TargetKind::Mdt {
            self.tunables.max_mod_rpcs_in_flight =
                resolver.read_value(context, &self.directory, "max_mod_rpcs_in_flight");
        }
    }

    /// Reads the grant and `max_dirty_mb`. Either can make a writer wait (`osc_enter_cache` in Lustre 2.17.0).
    fn read_write_cache_limits(&mut self, context: &mut ReadContext, resolver: &mut PathResolver) {
        let directory = &self.directory;
        self.grant_bytes = resolver.read_value(context, directory, "cur_grant_bytes");
        self.dirty_grant_bytes = resolver.read_value(context, directory, "cur_dirty_grant_bytes");
        self.tunables.max_dirty_bytes =
            resolver.read_value::<f64>(context, directory, "max_dirty_mb").map(|mib| mib * f64::from(1 << 20));
    }

    fn get_max_rpc_bytes(&self) -> u64 {
        self.tunables.max_pages_per_rpc.unwrap_or(DEFAULT_PAGES_PER_RPC).saturating_mul(MIN_PAGE_BYTES)
    }

    fn check_grant_if_due(&mut self, context: &mut ReadContext, resolver: &mut PathResolver, current: CurrentValues) {
        if self.grant.poll_read_schedule(context.now_seconds) {
            let level = self.read_grant_level(context, resolver, current).unwrap_or(GrantLevel::Unknown);
            self.grant.add_reading(context.now_seconds, level);
        }
    }

    /// Compares the grant with what one RPC of the maximum size consumes (`osc_queue_sync_pages` in Lustre 2.17.0).
    /// Reads the dirty and the lost grant only if the unused grant is less. Returns `None` if the level is unknown.
    fn read_grant_level(
        &self,
        context: &mut ReadContext,
        resolver: &mut PathResolver,
        current: CurrentValues,
    ) -> Option<GrantLevel> {
        let import = self.import.as_ref().filter(|import| import.state == "FULL" && !import.is_deactivated)?;
        let data_bytes = self.get_max_rpc_bytes().max(import.grant_block_bytes.unwrap_or(0));
        let min_bytes = data_bytes.saturating_add(import.grant_extent_tax_bytes.unwrap_or(0));
        let mut read_bytes = |file_name| resolver.read_value::<u64>(context, &self.directory, file_name);
        let unused_bytes = if current.has_grant { self.grant_bytes } else { read_bytes("cur_grant_bytes") }?;
        if unused_bytes >= min_bytes {
            return Some(GrantLevel::Sufficient);
        }
        let dirty_grant_bytes =
            if current.has_grant { self.dirty_grant_bytes } else { read_bytes("cur_dirty_grant_bytes") };
        // Lustre 2.12 does not show the dirty grant, which is then known only without dirty pages.
        let dirty_grant_bytes = dirty_grant_bytes.or_else(|| {
            let dirty_bytes = if current.has_dirty_bytes { self.dirty_bytes } else { read_bytes("cur_dirty_bytes") };
            dirty_bytes.filter(|&bytes| bytes == 0)
        })?;
        let lost_bytes = read_bytes("cur_lost_grant_bytes").unwrap_or(0);
        let total_bytes = unused_bytes.saturating_add(dirty_grant_bytes).saturating_add(lost_bytes);
        Some(if total_bytes >= min_bytes { GrantLevel::Sufficient } else { GrantLevel::Low })
    }

    /// Reads `io_latency_stats`, unless it cannot have changed.
    fn read_tail_latency(&mut self, context: &mut ReadContext, resolver: &mut PathResolver) {
        if std::mem::replace(&mut self.is_latency_current, true) {
            self.latency.tail_seconds = Default::default();
        } else {
            let file = resolver.read_file(context, &self.directory, "io_latency_stats").ok();
            self.latency.update_from_text(file.as_ref().map(|file| &*file.text));
        }
    }

    /// Reads the tunables that no read hint or gauge makes due.
    fn read_tunables(&mut self, context: &mut ReadContext, resolver: &mut PathResolver) {
        let directory = &self.directory;
        if self.kind == TargetKind::Ost {
            self.tunables.max_pages_per_rpc = resolver.read_value(context, directory, "max_pages_per_rpc");
        }
        self.tunables.server_nid = None;
        if self.import.as_ref().is_none_or(|import| import.server_nid.is_none()) {
            let file_name = if self.kind == TargetKind::Ost { "ost_conn_uuid" } else { "mds_conn_uuid" };
            self.tunables.server_nid = resolver.read_value::<String>(context, directory, file_name).map(Arc::from);
        }
    }

    /// Reads `file_name` and applies `parse_text`. Returns `Ok(None)` if the file is missing or `parse_text` fails. A
    /// parse failure is recorded with `context.record_bad_line`.
    fn parse_optional_file<T>(
        &self,
        context: &mut ReadContext,
        resolver: &mut PathResolver,
        file_name: &str,
        parse_text: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Arc<SourceError>> {
        let file = match resolver.read_file(context, &self.directory, file_name) {
            Ok(file) => file,
            Err(error) if error.state == SourceState::Missing => return Ok(None),
            Err(error) => return Err(Arc::new(error)),
        };
        let parsed = parse_text(&file.text);
        if parsed.is_none() {
            context.record_unparsable_line(&file.path, file.text.lines().next().unwrap_or_default());
        }
        Ok(parsed)
    }
}

/// Returns whether the mean number of RPCs in flight over `elapsed_seconds` is at least `BUSY_CONCURRENCY`, or
/// `SMALL_RPC_BUSY_CONCURRENCY` if the mean RPC size is at most `MAX_SMALL_RPC_BYTES`.
fn reaches_concurrency_threshold(increase: ApplicationRpcTotals, elapsed_seconds: f64) -> bool {
    let concurrency = increase.microseconds as f64 / 1e6 / elapsed_seconds;
    let has_small_rpcs = increase.bytes <= increase.rpc_count.saturating_mul(MAX_SMALL_RPC_BYTES);
    concurrency >= if has_small_rpcs { SMALL_RPC_BUSY_CONCURRENCY } else { BUSY_CONCURRENCY }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::lustre::test_support::{create_root_fs, run_source};
    use crate::util::ReadWrite;

    #[test]
    fn busy_threshold_is_lower_for_small_rpcs() {
        for (bytes, microseconds, expected) in
            [(4096, 19_000, false), (4096, 21_000, true), (1 << 20, 490_000, false), (1 << 20, 500_000, true)]
        {
            let increase = ApplicationRpcTotals { rpc_count: 1, bytes, microseconds };
            assert_eq!(
                reaches_concurrency_threshold(increase, 1.0),
                expected,
                "reaches_concurrency_threshold for {increase:?}"
            );
        }
    }

    #[test]
    fn import_period_is_zero_after_activity_stops_and_for_busy_mdt() {
        let mut device = ClientDevice::new("osc/a/".into(), TargetKind::Ost);
        assert_eq!(device.select_import_period(false, false), 3.0);
        assert_eq!(device.select_import_period(true, true), 10.0);
        device.was_active = true;
        assert_eq!(device.select_import_period(false, false), 0.0);
        assert_eq!(ClientDevice::new("mdc/a/".into(), TargetKind::Mdt).select_import_period(true, true), 0.0);
    }

    /// Reads `device` at `second` from `files`, whose names are relative to the device's directory.
    fn read_device(
        device: &mut ClientDevice,
        counters: &mut RpcCounters,
        second: u32,
        reads_write_cache: bool,
        files: &[(&str, &str)],
    ) {
        let mut root_fs = create_root_fs(&[]);
        for (name, text) in files {
            root_fs.set_file(format!("proc/fs/lustre/{}{name}", device.directory), *text);
        }
        run_source(&mut root_fs, second.into(), |context| {
            device.read_files(context, &mut PathResolver::default(), counters, 1.0, reads_write_cache);
            Ok(())
        });
    }

    #[test]
    fn write_cache_is_read_only_with_hint_and_completed_write() {
        let mut device = ClientDevice::new("osc/a/".into(), TargetKind::Ost);
        let mut counters = RpcCounters::default();
        for (second, write_count, reads_write_cache, expected) in
            [(0, 1, false, 0), (1, 2, false, 0), (2, 2, true, 0), (3, 3, true, 3)]
        {
            let stats = format!("ost_write {write_count} samples [usecs] 1 1 {write_count}\n");
            let value = second.to_string();
            let mut files = vec![("stats", stats.as_str())];
            for name in ["cur_dirty_bytes", "cur_grant_bytes", "cur_dirty_grant_bytes", "max_dirty_mb"] {
                files.push((name, &value));
            }
            read_device(&mut device, &mut counters, second, reads_write_cache, &files);
            let max_dirty_mib = device.tunables.max_dirty_bytes.map(|bytes| bytes as u64 >> 20);
            let values = [device.dirty_bytes, device.grant_bytes, device.dirty_grant_bytes, max_dirty_mib];
            assert_eq!(values, [Some(expected); 4], "values at second {second}");
        }
    }

    #[test]
    fn import_is_current_during_and_after_sync_lock_and_size_rpcs() {
        for name in ["ost_sync", "ldlm_extent_enqueue", "ldlm_glimpse_enqueue"] {
            let mut device = ClientDevice::new("osc/a/".into(), TargetKind::Ost);
            let mut counters = RpcCounters::default();
            for (second, count, expected) in [(0, 1, true), (1, 2, true), (2, 2, true), (3, 2, true), (4, 2, false)] {
                let stats = format!("{name} {count} samples [reqs]\n");
                read_device(&mut device, &mut counters, second, false, &[("stats", &stats), ("import", "state: FULL")]);
                assert_eq!(device.get_current_import().is_some(), expected, "{name} at second {second}");
            }
        }
    }

    #[test]
    fn lowered_mdc_limits_are_read_while_rpc_is_in_flight() {
        let mut device = ClientDevice::new("mdc/a/".into(), TargetKind::Mdt);
        let mut counters = RpcCounters::default();
        for (second, in_flight_count, limit, expected) in [(0, 0, "8", 8), (3, 0, "1", 8), (6, 1, "1", 1)] {
            let import = format!("state: FULL\ninflight: {in_flight_count}\n");
            let files = [("import", &*import), ("max_rpcs_in_flight", limit), ("max_mod_rpcs_in_flight", limit)];
            read_device(&mut device, &mut counters, second, false, &files);
            let limits = [device.tunables.max_rpcs_in_flight, device.tunables.max_mod_rpcs_in_flight];
            assert_eq!(limits, [Some(expected); 2], "limits at second {second}");
        }
    }

    #[test]
    fn missing_stats_and_import_fall_back_to_rpc_stats_and_state() {
        let mut root_fs = create_root_fs(&[
            ("proc/fs/lustre/osc/a/state", "current_state: IDLE\n"),
            ("proc/fs/lustre/osc/a/rpc_stats", "pending read pages: 0\npages per rpc\n4: 2 0 0 | 3 0 0\n"),
        ]);
        let mut device = ClientDevice::new("osc/a/".into(), TargetKind::Ost);
        let mut counters = RpcCounters::default();
        run_source(&mut root_fs, 0.0, |context| {
            device.read_files(context, &mut PathResolver::default(), &mut counters, 1.0, false);
            Ok(())
        });
        assert_eq!(device.find_error().unwrap().state, SourceState::Missing);
        assert_eq!(device.import.unwrap().state, "IDLE");
        assert_eq!(counters.get_fallback_data_pages().map(|value| value.sum), ReadWrite::new(Some(8), Some(12)));
    }
}
