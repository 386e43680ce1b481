//! Accumulates the `mountstats` sections of one NFS mount into monotonic counters.

use std::sync::Arc;

use super::mountstats::{CallClass, CallTotals, CompletedCalls, MountSection};
use super::transport::TransportSnapshot;
use super::{GaugeReading, NfsTransport};
use crate::source::Counter;
use crate::sys::mounts::get_export_server;
use crate::util::ReadWrite;

/// The RPC counters of one NFS mount.
#[derive(Clone, Debug, Default)]
pub struct NfsMount {
    /// The mount source, as `server:/path`.
    pub export: Arc<str>,
    /// The counters of completed `READ` and `READ_PLUS` RPCs.
    pub read: NfsCallCounters,
    /// The counters of completed `WRITE` RPCs.
    pub write: NfsCallCounters,
    /// The `COMMIT` calls, which flush data to the server's stable storage and count as neither writes nor metadata.
    pub commit: NfsCallCounters,
    /// The calls of `CallClass::Metadata`: all procedures that belong to no other class.
    pub metadata: NfsCallCounters,
    /// The background calls of the NFS client that no job initiates, such as lease renewals.
    pub housekeeping: NfsCallCounters,
    /// The cumulative number of RPC retransmissions.
    pub retransmissions: Counter,
    /// The state of the connection, which all mounts of one server use.
    pub transport: NfsTransport,
    /// Whether the connection's in-flight calls are attributed to this mount, because this mount completed the most
    /// recent job calls on the connection.
    pub owns_calls_in_flight: bool,
    /// The reading of the kernel's gauges, if this sample has read them and the connection is quiet or calls are blocked.
    pub gauge_reading: Option<GaugeReading>,
    /// Whether the mount uses NFSv4.1 sessions.
    pub has_sessions: bool,
    /// Whether the mount can send reads and writes to pNFS data servers, which `transport` omits.
    pub uses_pnfs: bool,
    /// The number of NFS mounts that this mount hides on its mount point.
    pub stack_index: usize,
    /// The time of the last read that showed a job call or a file system event, in monotonic milliseconds.
    pub(super) last_activity_ms: Option<u64>,
    event_count: u64,
    /// The seconds since the export was mounted.
    pub(super) age_seconds: Option<u64>,
    raw_counters: RawCounters,
}

/// The kernel's values at the last read. They belong to the file system, whereas the totals belong to its name.
#[derive(Clone, Copy, Debug, Default)]
struct RawCounters {
    /// The totals of each call class, indexed by `CallClass as usize`.
    calls: [CallTotals; CallClass::ALL.len()],
    bytes: ReadWrite<u64>,
    retransmission_count: u64,
}

/// Adds the increase from `previous_value` to `raw_value` to `counter`. A decrease is a reset to 0.
fn add_increase(counter: &mut Counter, previous_value: u64, raw_value: u64) {
    counter.update_total(counter.total().saturating_add(raw_value.checked_sub(previous_value).unwrap_or(raw_value)));
}

/// The cumulative call count, bytes and duration of one `CallClass`.
#[derive(Clone, Copy, Debug, Default)]
pub struct NfsCallCounters {
    /// The number of completed calls.
    pub count: Counter,
    /// The payload bytes; 0 except for reads and writes.
    pub bytes: Counter,
    /// The total duration of the completed calls in milliseconds, including the wait for an RPC slot.
    pub duration_ms: Counter,
    /// The part of `duration_ms` that the calls spent on this node before their last transmission.
    pub queue_ms: Counter,
}

impl NfsMount {
    /// Returns the host name or address in `export`.
    pub fn get_server(&self) -> &str {
        get_export_server(&self.export)
    }

    /// Returns the `op` label and the counters of each class of calls.
    pub fn iter_calls(&self) -> impl Iterator<Item = (&'static str, &NfsCallCounters)> {
        CallClass::ALL.into_iter().map(|class| (class.into(), self.get_call_counters(class)))
    }

    /// Returns the number of completed calls, excluding housekeeping.
    pub fn count_job_requests(&self) -> u64 {
        let counts = [self.read, self.write, self.commit, self.metadata].map(|calls| calls.count.total());
        counts.into_iter().fold(0, u64::saturating_add)
    }

    fn get_call_counters(&self, class: CallClass) -> &NfsCallCounters {
        match class {
            CallClass::Read => &self.read,
            CallClass::Write => &self.write,
            CallClass::Commit => &self.commit,
            CallClass::Metadata => &self.metadata,
            CallClass::Housekeeping => &self.housekeeping,
        }
    }

    fn get_call_counters_mut(&mut self, class: CallClass) -> &mut NfsCallCounters {
        match class {
            CallClass::Read => &mut self.read,
            CallClass::Write => &mut self.write,
            CallClass::Commit => &mut self.commit,
            CallClass::Metadata => &mut self.metadata,
            CallClass::Housekeeping => &mut self.housekeeping,
        }
    }

    /// Takes all state except the totals from `successor`, the file system that has this name from now on.
    pub(super) fn replace_file_system(&mut self, successor: Self) {
        let Self { read, write, commit, metadata, housekeeping, retransmissions, .. } = *self;
        *self = Self { read, write, commit, metadata, housekeeping, retransmissions, ..successor };
    }

    /// Whether `section` can be a later read of the same file system.
    pub(super) fn is_continued_by(&self, section: &MountSection) -> bool {
        *self.export == *section.export && self.has_continuous_age(section) && !self.has_higher_counter(section)
    }

    /// Whether `section` has lower counters than the previous read although `age_seconds` has not decreased. A remount
    /// would reset both, so `section` is truncated.
    pub(super) fn is_truncated_in(&self, section: &MountSection) -> bool {
        self.has_higher_counter(section) && self.has_continuous_age(section)
    }

    fn has_higher_counter(&self, section: &MountSection) -> bool {
        CallClass::ALL.into_iter().any(|class| {
            let (previous, totals) = (self.raw_counters.calls[class as usize], section.get_call_totals(class));
            previous.count > totals.count || previous.duration_ms > totals.duration_ms
        })
    }

    fn has_continuous_age(&self, section: &MountSection) -> bool {
        self.age_seconds.is_some_and(|previous_age| section.age_seconds.is_none_or(|age| age >= previous_age))
    }

    /// Updates the counters from `section`. `connection_calls` is the sum over all mounts on the same connection.
    pub(super) fn update_counters(
        &mut self,
        section: &MountSection,
        connection_calls: CompletedCalls,
        now_seconds: f64,
    ) {
        self.age_seconds = section.age_seconds;
        self.has_sessions = section.has_sessions;
        self.uses_pnfs = section.uses_pnfs;
        let previous_job_call_count = self.count_job_requests();
        let previous = self.raw_counters;
        let current = RawCounters {
            calls: CallClass::ALL.map(|class| section.get_call_totals(class)),
            bytes: section.server_bytes.unwrap_or(previous.bytes),
            retransmission_count: section.completed.count_retransmissions(),
        };
        self.raw_counters = current;
        for class in CallClass::ALL {
            let calls = self.get_call_counters_mut(class);
            let (previous, totals) = (previous.calls[class as usize], current.calls[class as usize]);
            add_increase(&mut calls.count, previous.count, totals.count);
            add_increase(&mut calls.duration_ms, previous.duration_ms, totals.duration_ms);
            add_increase(&mut calls.queue_ms, previous.queue_ms, totals.queue_ms);
        }
        add_increase(&mut self.read.bytes, previous.bytes.read, current.bytes.read);
        add_increase(&mut self.write.bytes, previous.bytes.write, current.bytes.write);
        add_increase(&mut self.retransmissions, previous.retransmission_count, current.retransmission_count);
        // On the first read, attribute the in-flight calls to every mount of the connection, because no history exists.
        let has_new_calls = !self.transport.has_previous_read() || self.count_job_requests() != previous_job_call_count;
        if has_new_calls || self.transport.has_new_job_calls(connection_calls) {
            self.owns_calls_in_flight = has_new_calls;
        }
        if has_new_calls || section.completed.event_count != self.event_count {
            self.last_activity_ms = Some((now_seconds * 1e3) as u64);
        }
        self.event_count = section.completed.event_count;
        let snapshot =
            TransportSnapshot { counters: section.transport, calls: connection_calls, monotonic_seconds: now_seconds };
        self.transport.update_counters(snapshot, section.has_sessions);
    }
}
