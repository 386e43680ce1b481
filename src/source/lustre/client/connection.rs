//! Follows the import of one osc or mdc across reads, and yields its evictions and for how long its target has been
//! unreachable.

use std::sync::Arc;

use super::import::ImportStatus;
use super::state_history::{MAX_HISTORY_LENGTH, StateHistory};
use crate::source::SLOW_PERIOD_SECONDS;
use crate::sys::clock::{SampleTime, has_period_elapsed};

/// The maximum time between two reads of `import`, in seconds. With `FAILED_CONNECTION_SECONDS`, a fault is reported
/// within 15 s.
const MAX_READ_GAP_SECONDS: f64 = 11.0;
/// The seconds after which a failed connection is reported. A reconnection to a running server takes less.
const FAILED_CONNECTION_SECONDS: f64 = 3.0;
/// The seconds after which a connection attempt that has not failed is reported. An unused import is `CONNECTING` on
/// its way to and from `IDLE`, which is slow if the server is busy.
const PENDING_CONNECTION_SECONDS: f64 = 12.0;

/// The time of an eviction.
#[derive(Clone, Copy, Debug, PartialEq)]
enum EvictionTime {
    /// The timestamp of an entry in the first history that was read, in Unix seconds.
    Logged(i64),
    /// The monotonic time in seconds of the read that found a new entry. A step of the wall clock does not affect it.
    Observed(f64),
}

/// A period in which the import has had no connection.
#[derive(Clone, Copy, Debug)]
struct Outage {
    /// The monotonic time of the first read without a connection, in seconds.
    start_seconds: f64,
    /// Whether the import has been in the state `DISCONN`.
    has_failed: bool,
}

/// The values of `import` of which at least one changes with each new entry in the state history.
#[derive(Clone, Copy, Debug, PartialEq)]
struct ConnectionVersion {
    state: &'static str,
    attempt_count: Option<u64>,
    generation: Option<u64>,
}

impl ConnectionVersion {
    fn from_import(import: &ImportStatus) -> Self {
        Self { state: import.state, attempt_count: import.connection_attempt_count, generation: import.generation }
    }
}

/// The state of one import between reads. All times are in seconds on the monotonic clock.
#[derive(Clone, Debug, Default)]
pub struct ConnectionTracker {
    version: Option<ConnectionVersion>,
    last_read_seconds: Option<f64>,
    last_history_seconds: Option<f64>,
    /// The timestamps of the most recent `EVICTED` entries that have been counted.
    counted_eviction_times: Arc<[i64]>,
    last_eviction: Option<EvictionTime>,
    /// Whether the import was deactivated and has not been `FULL` since. Activation passes through `EVICTED`, because
    /// the import is invalid (`ptlrpc_connect_interpret` in Lustre 2.17.0).
    is_awaiting_activation: bool,
    outage: Option<Outage>,
}

impl ConnectionTracker {
    /// Returns whether `add_reading` has never been called.
    pub fn is_unread(&self) -> bool {
        self.last_read_seconds.is_none()
    }

    /// Returns whether `import` differs from the previous read in its state or its connection counters.
    pub fn has_changed(&self, import: &ImportStatus) -> bool {
        self.version != Some(ConnectionVersion::from_import(import))
    }

    /// Returns whether the state history must be read together with `import`.
    pub fn is_history_due(&self, import: &ImportStatus, now: f64) -> bool {
        self.has_changed(import)
            || self.last_history_seconds.is_none_or(|last_read| has_period_elapsed(SLOW_PERIOD_SECONDS, last_read, now))
    }

    /// Returns whether `import` must be read before `next_read_seconds`, the next round-robin read of the target.
    pub fn is_import_due_before(&self, next_read_seconds: f64) -> bool {
        self.last_read_seconds.is_none_or(|last_read| next_read_seconds - last_read > MAX_READ_GAP_SECONDS)
    }

    /// Adds a read of `import`, and of the `history` if it was read. Returns the number of new evictions, or `None`
    /// without `history`.
    pub fn add_reading(
        &mut self,
        now: f64,
        import: Option<&ImportStatus>,
        history: Option<&StateHistory>,
    ) -> Option<u64> {
        let eviction_count = history.map(|history| self.count_new_evictions(now, history));
        self.last_read_seconds = Some(now);
        self.version = import.map(ConnectionVersion::from_import);
        if let Some(import) = import {
            self.is_awaiting_activation =
                import.is_deactivated || (self.is_awaiting_activation && !matches!(import.state, "FULL" | "IDLE"));
        }
        self.outage = import.filter(|import| import.is_unreachable()).map(|import| {
            let outage = self.outage.unwrap_or(Outage { start_seconds: now, has_failed: false });
            let has_failed = import.state == "DISCONN" || history.is_some_and(|history| history.has_failed_connection);
            Outage { has_failed: outage.has_failed || has_failed, ..outage }
        });
        eviction_count
    }

    /// Returns whether the reads show that the target has been unreachable for longer than a reconnection takes.
    pub fn is_outage_confirmed(&self) -> bool {
        self.outage.zip(self.last_read_seconds).is_some_and(|(outage, last_read)| {
            let min_seconds = if outage.has_failed { FAILED_CONNECTION_SECONDS } else { PENDING_CONNECTION_SECONDS };
            has_period_elapsed(min_seconds, outage.start_seconds, last_read)
        })
    }

    /// Returns whether the target is unreachable and `is_outage_confirmed` needs further reads.
    pub fn is_outage_suspected(&self) -> bool {
        self.outage.is_some() && !self.is_outage_confirmed()
    }

    /// Returns the seconds from the last eviction to `time`. Returns `None` for a timestamp in the future, which a step
    /// of the wall clock has invalidated.
    pub fn find_eviction_age_seconds(&self, time: SampleTime) -> Option<f64> {
        match self.last_eviction? {
            EvictionTime::Observed(seconds) => Some(time.get_monotonic_seconds() - seconds),
            EvictionTime::Logged(unix_seconds) => {
                // The file is read after the start of the sample, so the timestamp can be in the next second.
                let age_seconds = (time.unix_ms / 1000).saturating_sub(unix_seconds);
                (age_seconds >= -1).then_some(age_seconds.max(0) as f64)
            }
        }
    }

    /// Compares the timestamps as multisets, so the result does not depend on their order or on which entries the ring
    /// buffer has dropped.
    fn count_new_evictions(&mut self, now: f64, history: &StateHistory) -> u64 {
        let is_first_history = self.last_history_seconds.replace(now).is_none();
        let mut new_times = history.eviction_times.clone();
        for counted_time in self.counted_eviction_times.iter() {
            if let Some(index) = new_times.iter().position(|time| time == counted_time) {
                new_times.remove(index);
            }
        }
        let Some(&latest_time) = new_times.last() else { return 0 };
        if !self.is_awaiting_activation {
            self.last_eviction =
                Some(if is_first_history { EvictionTime::Logged(latest_time) } else { EvictionTime::Observed(now) });
        }
        let all_times = [&self.counted_eviction_times[..], &new_times].concat();
        self.counted_eviction_times = all_times[all_times.len().saturating_sub(MAX_HISTORY_LENGTH)..].into();
        new_times.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_import(state: &'static str) -> ImportStatus {
        ImportStatus { state, ..ImportStatus::default() }
    }

    fn add_history(tracker: &mut ConnectionTracker, now: f64, eviction_times: &[i64]) -> Option<u64> {
        let history = StateHistory { eviction_times: eviction_times.into(), has_failed_connection: false };
        tracker.add_reading(now, Some(&create_import("FULL")), Some(&history))
    }

    #[test]
    fn each_eviction_is_counted_once_across_truncation_rotation_and_clock_steps() {
        let mut tracker = ConnectionTracker::default();
        let steps: [(&[i64], u64); 6] =
            [(&[10, 20], 2), (&[], 0), (&[10, 20], 0), (&[20, 20], 1), (&[20, 5], 1), (&[5, 30, 31], 2)];
        for (times, expected) in steps {
            assert_eq!(add_history(&mut tracker, 0.0, times), Some(expected), "new evictions in {times:?}");
        }
    }

    #[test]
    fn eviction_age_uses_timestamp_only_for_first_history() {
        let time = SampleTime { unix_ms: 5_000_000, monotonic_ms: 9000 };
        for (logged_time, expected) in [(1000, Some(4000.0)), (5001, Some(0.0)), (6000, None)] {
            let mut tracker = ConnectionTracker::default();
            add_history(&mut tracker, 1.0, &[logged_time]);
            assert_eq!(tracker.find_eviction_age_seconds(time), expected, "age of timestamp {logged_time}");
            add_history(&mut tracker, 7.0, &[logged_time, 2]);
            assert_eq!(tracker.find_eviction_age_seconds(time), Some(2.0));
        }
    }

    #[test]
    fn eviction_by_activation_is_counted_without_eviction_time() {
        let mut tracker = ConnectionTracker::default();
        tracker.add_reading(0.0, Some(&ImportStatus { is_deactivated: true, ..create_import("FULL") }), None);
        assert_eq!(add_history(&mut tracker, 1.0, &[10]), Some(1));
        assert_eq!(tracker.last_eviction, None);
        add_history(&mut tracker, 2.0, &[10, 11]);
        assert_eq!(tracker.last_eviction, Some(EvictionTime::Observed(2.0)));
    }

    #[test]
    fn outage_is_confirmed_sooner_after_failed_connection() {
        for (first_state, later_state, expected_second) in [
            ("DISCONN", "CONNECTING", Some(3)),
            ("CONNECTING", "CONNECTING", Some(12)),
            ("CONNECTING", "IDLE", None),
            ("DISCONN", "REPLAY_WAIT", None),
            ("DISCONN", "CLOSED", None),
        ] {
            let mut tracker = ConnectionTracker::default();
            let confirmed_second = (0..20).find(|&second| {
                let import = create_import(if second == 0 { first_state } else { later_state });
                tracker.add_reading(second.into(), Some(&import), None);
                tracker.is_outage_confirmed()
            });
            assert_eq!(confirmed_second, expected_second, "{first_state} followed by {later_state}");
        }
    }
}
