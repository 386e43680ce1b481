//! Reads LNet's `stats`, `nis` and `routes`, and yields the traffic totals of all networks, the send credits per
//! interface and the state of each route.
//!
//! `peers` is never read: it takes one system call and one partition lock per peer, and a peer's credits are negative
//! during any bulk transfer. Neither is `buffers`, which takes the exclusive lock three times (Lustre 2.17.0).

mod tables;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;

use super::paths::convert_io_error;
use crate::source::context::ReadSchedule;
use crate::source::{Counter, ReadContext, SLOW_PERIOD_SECONDS, Source, SourceError};
use tables::LnetRoute;

/// The directory of LNet's files from Lustre 2.12, followed by the directory in Lustre 2.10.
pub(super) const LNET_DIRECTORIES: [&str; 2] = ["sys/kernel/debug/lnet", "proc/sys/lnet"];
/// The read period of LNet's files in seconds, equal to a typical Prometheus scrape interval. Reading
/// `stats` acquires LNet's exclusive lock, which blocks all LNet messages for the duration of the read.
const PERIOD_SECONDS: f64 = 15.0;
/// The number of consecutive reads of `nis` without queued messages after which it is no longer read in every sample.
/// `nis` locks one partition at a time, and only frequent reads distinguish a persistent queue from bursts.
const IDLE_CREDIT_READ_COUNT: u8 = 6;
/// The maximum mean number of lines of `routes` that are read per second. The kernel traverses the list of routes from
/// its start for each line, so the period grows beyond `PERIOD_SECONDS` with more than 300 routes.
const MAX_ROUTES_PER_SECOND: f64 = 20.0;

/// LNet's counters, send credits and routes.
#[derive(Clone, Debug, Default)]
pub struct LnetStats {
    /// The LNet error count, from the third column of `stats`.
    pub errors: Counter,
    /// The LNet message and byte counts that this node sent.
    pub sent: LnetTraffic,
    /// The LNet message and byte counts that this node received.
    pub received: LnetTraffic,
    /// The LNet message and byte counts that this node forwarded as a router.
    pub routed: LnetTraffic,
    /// The LNet message and byte counts that this node dropped.
    pub dropped: LnetTraffic,
    /// The minimum of the free send credits over the CPU partitions, by NID. Messages queue at values below 0.
    pub send_credits: Arc<BTreeMap<String, i64>>,
    /// The routes to remote networks. Empty if there are none, or if the last read of `routes` failed.
    pub routes: Arc<[LnetRoute]>,
    /// The monotonic time in seconds at which the counters were read, or `None` if `stats` was unparsable.
    pub counter_read_seconds: Option<f64>,
    /// The monotonic time in seconds at which `send_credits` was read.
    pub credit_read_seconds: f64,
    /// The directory of LNet's files, according to the last read of `stats` that did not fail or block. `None` if LNet
    /// is not loaded.
    directory: Option<&'static str>,
    /// The number of samples in which `nis` is still to be read because messages were queued.
    remaining_credit_read_count: u8,
    counter_schedule: ReadSchedule,
    route_schedule: ReadSchedule,
    /// The error of the last read of `routes`, which the source reports until the next one.
    route_error: Option<Arc<SourceError>>,
}

/// LNet's message and byte counters for one direction: sent, received, routed or dropped.
#[derive(Clone, Copy, Debug, Default)]
pub struct LnetTraffic {
    /// The message count, accumulated from a 32-bit counter in `stats`.
    pub messages: Counter,
    /// The byte count, accumulated from a 64-bit counter in `stats`.
    pub bytes: Counter,
}

impl LnetTraffic {
    fn update_counters(&mut self, message_count: u64, byte_count: u64, is_reset: bool) {
        if is_reset {
            self.messages.record_reset();
        }
        self.messages.update_wrapping_total(message_count);
        self.bytes.update_total(byte_count);
    }
}

impl Source for LnetStats {
    const NAME: &'static str = "lnet";

    fn get_period_seconds(&self) -> f64 {
        match self.directory {
            Some(_) if self.remaining_credit_read_count > 0 => 0.0,
            Some(_) => PERIOD_SECONDS,
            None => SLOW_PERIOD_SECONDS,
        }
    }

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let remaining_read_count = std::mem::take(&mut self.remaining_credit_read_count);
        let are_counters_due = self.counter_schedule.start_period_if_due(context, PERIOD_SECONDS);
        let directory = match self.directory {
            Some(directory) if remaining_read_count > 0 && !are_counters_due => directory,
            _ => self.read_counters(context)?,
        };
        if self.counter_read_seconds.is_none() {
            context.record_partial_error(&Arc::new(SourceError::from_unparsable_file(&format!("{directory}/stats"))));
        }

        let (send_credits, credit_error) = read_table(context, &format!("{directory}/nis"), tables::parse_send_credits);
        self.send_credits = Arc::new(send_credits);
        self.credit_read_seconds = context.now_seconds;
        let has_queue = self.send_credits.values().any(|&credits| credits < 0);
        self.remaining_credit_read_count =
            if has_queue { IDLE_CREDIT_READ_COUNT } else { remaining_read_count.saturating_sub(1) };

        let route_period_seconds = PERIOD_SECONDS.max(self.routes.len() as f64 / MAX_ROUTES_PER_SECOND);
        if self.route_schedule.start_period_if_due(context, route_period_seconds) {
            (self.routes, self.route_error) = read_table(context, &format!("{directory}/routes"), tables::parse_routes);
        }
        if let Some(error) = credit_error.as_ref().or(self.route_error.as_ref()) {
            context.record_partial_error(error);
        }
        Ok(())
    }
}

impl LnetStats {
    /// Updates the counters from `stats`, and returns the directory of that file.
    fn read_counters(&mut self, context: &mut ReadContext) -> Result<&'static str, SourceError> {
        let (directory, text) = read_stats_file(context).inspect_err(|error| {
            self.directory = self.directory.filter(|_| error.is_blocked_or_failed());
        })?;
        self.directory = Some(directory);
        self.counter_read_seconds = self.update_counters(&text).map(|()| context.now_seconds);
        Ok(directory)
    }

    /// Updates the counters from the `text` of `stats`. Returns `None` unless `text` consists of 11 or more integers.
    fn update_counters(&mut self, text: &str) -> Option<()> {
        let fields: Vec<u64> = text.split_ascii_whitespace().map(|field| field.parse().ok()).collect::<Option<_>>()?;
        let (&[_allocated, _max_allocated, error_count], fields) = fields.split_first_chunk()?;
        let (&[sent_count, received_count, routed_count, dropped_count], fields) = fields.split_first_chunk()?;
        let &[sent_bytes, received_bytes, routed_bytes, dropped_bytes] = fields.first_chunk()?;
        // The byte counts have 64 bits and decrease only at a reset. The 32-bit message counts also wrap around.
        let is_reset = self.sent.bytes.is_reset_by(sent_bytes);
        self.errors.update_total(error_count);
        self.sent.update_counters(sent_count, sent_bytes, is_reset);
        self.received.update_counters(received_count, received_bytes, is_reset);
        self.routed.update_counters(routed_count, routed_bytes, is_reset);
        self.dropped.update_counters(dropped_count, dropped_bytes, is_reset);
        Some(())
    }
}

/// Returns the first of [`LNET_DIRECTORIES`] that has a readable `stats` file, and the content of that file.
fn read_stats_file(context: &mut ReadContext) -> Result<(&'static str, String), SourceError> {
    let mut last_error = SourceError::new_absent();
    for directory in LNET_DIRECTORIES {
        let path = format!("{directory}/stats");
        match context.root_fs.read_file(&path) {
            Ok(text) => return Ok((directory, text)),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            // Without access to debugfs, every read in debugfs fails with `EACCES`, even on a node without Lustre.
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied
                    && context.root_fs.list_directory("sys/fs/lustre").is_err() => {}
            Err(error) => last_error = convert_io_error(&path, &error),
        }
    }
    Err(last_error)
}

/// Applies `parse_table` to the file at `path`. A missing file yields an empty table, and an unreadable one also an
/// error.
fn read_table<T: Default>(
    context: &mut ReadContext,
    path: &str,
    parse_table: fn(&mut ReadContext, &str, &str) -> T,
) -> (T, Option<Arc<SourceError>>) {
    match context.root_fs.read_file(path) {
        Ok(table) => (parse_table(context, path, &table), None),
        Err(error) if error.kind() == ErrorKind::NotFound => (T::default(), None),
        Err(error) => (T::default(), Some(Arc::new(convert_io_error(path, &error)))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::SourceState;
    use crate::source::test_support::read_source;

    #[test]
    fn stats_columns_map_to_directions() {
        let mut lnet = LnetStats::default();
        lnet.update_counters("0 9 1 2 3 4 5 20 30 40 50\n").unwrap();
        let directions = [lnet.sent, lnet.received, lnet.routed, lnet.dropped];
        assert_eq!(lnet.errors.total(), 1);
        assert_eq!(directions.map(|traffic| traffic.messages.total()), [2, 3, 4, 5]);
        assert_eq!(directions.map(|traffic| traffic.bytes.total()), [20, 30, 40, 50]);
    }

    #[test]
    fn stats_with_missing_or_non_numeric_column_is_rejected() {
        assert_eq!(LnetStats::default().update_counters("0 9 1 2 3 4 5 20 30 40"), None);
        assert_eq!(LnetStats::default().update_counters("0 9 1 2 3 4 5 20 30 40 x"), None);
    }

    #[test]
    fn message_count_decrease_is_wraparound_unless_bytes_also_decrease() {
        for (sent_bytes, expected_increase) in [(2000, 11), (10, 5)] {
            let mut lnet = LnetStats::default();
            lnet.update_counters("0 0 0 4294967290 0 0 0 1000 0 0 0").unwrap();
            lnet.update_counters(&format!("0 0 0 5 0 0 0 {sent_bytes} 0 0 0")).unwrap();
            assert_eq!(lnet.sent.messages.total(), 4_294_967_290 + expected_increase);
        }
    }

    #[test]
    fn unparsable_stats_loses_only_counters() {
        let mut lnet = LnetStats::default();
        let files = [("proc/sys/lnet/stats", "x"), ("proc/sys/lnet/nis", "10.0.0.1@tcp up -1 1 8 0 64 60 1\n")];
        assert_eq!(read_source(&mut lnet, &files).get_state(), SourceState::Failed);
        assert_eq!((lnet.counter_read_seconds, lnet.send_credits.len()), (None, 1));
    }
}
