//! Estimates the calls in flight on an NFS connection from its send and reply counters.
//!
//! In Linux 6.1, `xprt_request_transmit` counts every send, including the reply to an NFSv4.1 callback, which receives
//! no reply itself. The difference of the two counters is therefore only an upper bound.

use super::mountstats::{CompletedCalls, TransportCounters};
use crate::source::Counter;

/// The time in seconds without job activity after which the sends on a session are taken for callback replies.
const IDLE_SECONDS: f64 = 10.0;
/// The minimum number of replies between two reads at which `count_finished_sends` ignores `CompletedCalls`. At or
/// above this count, some replies are received but not yet counted as completed calls, so the two counters are not
/// comparable.
const BUSY_REPLY_COUNT: u64 = 100;
/// The mean number of housekeeping calls in flight below which they do not account for the calls that are outstanding.
const MAX_POLLING_CONCURRENCY: f64 = 0.5;

/// The state of the RPC connection to one NFS server.
#[derive(Clone, Copy, Debug, Default)]
pub struct NfsTransport {
    /// The number of requests sent, including retransmissions.
    pub sends: Counter,
    /// The sum over all sends of the calls in flight at that send.
    pub depth_sum: u64,
    /// The estimated number of calls in flight.
    pub in_flight: u64,
    /// Whether the connection completed nothing between the last two reads, except for occasional housekeeping calls.
    /// A server can renew a lease and answer `statfs` while its storage hangs.
    pub is_quiet: bool,
    /// The number of reads at which `is_quiet` was false.
    pub progress_count: u64,
    /// The raw counters of the last read.
    pub counters: TransportCounters,
    previous_calls: Option<CompletedCalls>,
    /// The time of the last read, in seconds on the monotonic clock.
    read_seconds: f64,
    /// The time of the last read that showed a job call, or the first file system event after `IDLE_SECONDS` without one,
    /// in seconds on the monotonic clock. Later events without a call are cache hits.
    last_job_seconds: Option<f64>,
    /// The time of the last read that showed a file system event, in seconds on the monotonic clock.
    last_event_seconds: Option<f64>,
    /// Whether a reply arrived between the last two reads.
    has_new_replies: bool,
}

/// The raw counters of a connection at one read.
#[derive(Clone, Copy, Debug)]
pub(super) struct TransportSnapshot {
    pub counters: TransportCounters,
    /// The sums over all mounts on the connection.
    pub calls: CompletedCalls,
    pub monotonic_seconds: f64,
}

impl NfsTransport {
    /// Whether `update_counters` has been called.
    pub(super) fn has_previous_read(&self) -> bool {
        self.previous_calls.is_some()
    }

    /// Whether `calls` has job calls that the previous read did not have.
    pub(super) fn has_new_job_calls(&self, calls: CompletedCalls) -> bool {
        self.previous_calls.is_some_and(|previous| previous.job_call_count != calls.job_call_count)
    }

    /// Updates the estimates from `current`. `has_callbacks` is whether the connection carries callbacks.
    pub(super) fn update_counters(&mut self, current: TransportSnapshot, has_callbacks: bool) {
        let TransportSnapshot { counters, calls, monotonic_seconds } = current;
        let previous = self.previous_calls.replace(calls).map(|calls| TransportSnapshot {
            counters: self.counters,
            calls,
            monotonic_seconds: self.read_seconds,
        });
        self.sends.update_total(counters.send_count);
        self.counters = counters;
        self.read_seconds = monotonic_seconds;
        match previous {
            Some(previous) => self.update_progress(previous, current),
            None => self.is_quiet = true,
        }
        // `unreplied_count` includes lost requests and callback replies, so it is only an upper bound of `in_flight`.
        let unreplied_count = counters.send_count.saturating_sub(counters.reply_count);
        match previous {
            Some(previous) if counters.send_count >= previous.counters.send_count => {
                self.in_flight = self.estimate_in_flight(previous, current, has_callbacks).min(unreplied_count);
                let depth_increase = compute_depth_increase(previous, current, unreplied_count - self.in_flight);
                self.depth_sum = self.depth_sum.saturating_add(depth_increase);
            }
            // The number of lost requests and callback replies in `unreplied_count` is unknown. A connection whose
            // counters have restarted since the previous read is too new for callbacks.
            _ if counters.may_have_reconnected || (has_callbacks && previous.is_none()) => self.in_flight = 0,
            _ => {
                let lost_count = counters.late_reply_count.saturating_add(calls.count_retransmissions());
                self.in_flight = unreplied_count.saturating_sub(lost_count);
            }
        }
    }

    fn update_progress(&mut self, previous: TransportSnapshot, current: TransportSnapshot) {
        let has_job_calls = current.calls.job_call_count != previous.calls.job_call_count;
        let has_new_replies = current.counters.reply_count != previous.counters.reply_count;
        let is_isolated_call = current.calls.call_count != previous.calls.call_count && !self.has_new_replies;
        let reply_count = current.counters.reply_count.wrapping_sub(previous.counters.reply_count);
        // Fewer replies than calls in flight leave an older call outstanding.
        let is_polling = reply_count < self.in_flight
            && reply_count <= current.calls.call_count.saturating_sub(previous.calls.call_count)
            && compute_concurrency(previous, current) < MAX_POLLING_CONCURRENCY;
        self.is_quiet = !has_job_calls && (!has_new_replies || is_isolated_call || is_polling);
        self.progress_count += u64::from(!self.is_quiet);
        self.has_new_replies = has_new_replies;
        let now = current.monotonic_seconds;
        let has_events = current.calls.event_count != previous.calls.event_count;
        if has_job_calls || (has_events && is_idle_since(self.last_event_seconds, now)) {
            self.last_job_seconds = Some(now);
        }
        if has_events {
            self.last_event_seconds = Some(now);
        }
    }

    /// Returns `in_flight` plus the new sends, minus the sends that have finished or that await no reply.
    fn estimate_in_flight(&self, previous: TransportSnapshot, current: TransportSnapshot, has_callbacks: bool) -> u64 {
        let send_count = current.counters.send_count - previous.counters.send_count;
        let finished_count = count_finished_sends(previous, current);
        let balance = self.in_flight.saturating_add(send_count).saturating_sub(finished_count);
        if send_count == 0 || current.calls.job_call_count != previous.calls.job_call_count {
            return balance;
        }
        // Every older call that is still in flight was in the pending queue at each of the new sends.
        let pending_sums = current.counters.pending_sum.zip(previous.counters.pending_sum);
        let pending_increase = pending_sums.map(|(current, previous)| current.saturating_sub(previous));
        let pending_count = pending_increase.unwrap_or(0) / send_count;
        // Concurrent calls increase `pending_u`, and callback replies do not. RDMA has no such counter.
        let are_callback_replies = has_callbacks
            && is_idle_since(self.last_job_seconds, current.monotonic_seconds)
            && pending_increase.map_or(send_count == 1, |increase| increase == 0);
        if current.calls.call_count != previous.calls.call_count {
            // Only housekeeping has completed. Each such call can be the return of state that a callback has recalled.
            let callback_count = if has_callbacks { finished_count } else { 0 };
            let new_count = send_count.saturating_sub(finished_count).saturating_sub(callback_count);
            return if are_callback_replies { 0 } else { balance.min(pending_count.saturating_add(new_count)) };
        }
        if are_callback_replies { balance.min(self.in_flight) } else { balance }
    }
}

/// Returns whether `last_seconds` is `None` or more than `IDLE_SECONDS` before `now_seconds`.
fn is_idle_since(last_seconds: Option<f64>, now_seconds: f64) -> bool {
    last_seconds.is_none_or(|seconds| now_seconds - seconds > IDLE_SECONDS)
}

/// Returns the mean number of calls in flight, from the duration of those that completed between `previous` and `current`.
fn compute_concurrency(previous: TransportSnapshot, current: TransportSnapshot) -> f64 {
    let call_seconds = current.calls.duration_ms.saturating_sub(previous.calls.duration_ms) as f64 / 1e3;
    call_seconds / (current.monotonic_seconds - previous.monotonic_seconds)
}

/// Returns the sum, over the sends between `previous` and `current`, of the calls in flight on all connections.
/// `lost_count` earlier sends receive no reply, and the kernel adds them to `unreplied_sum` at each send.
fn compute_depth_increase(previous: TransportSnapshot, current: TransportSnapshot, lost_count: u64) -> u64 {
    let send_count = (current.counters.send_count - previous.counters.send_count) as f64;
    let connection_count = current.counters.used_connection_count.max(1) as f64;
    let raw_sum = current.counters.unreplied_sum.saturating_sub(previous.counters.unreplied_sum) as f64;
    let own_sum = (raw_sum - lost_count as f64 * send_count / connection_count).max(0.0);
    // `unreplied_sum` has only the depth `d` of the sending connection. With round-robin over `n` connections, the total
    // depth is between `1 + n * (d - 1)` and `n * d`, and Little's law selects a value in that range.
    let max_sum = connection_count * own_sum;
    let min_sum = max_sum - (connection_count - 1.0) * send_count;
    (compute_concurrency(previous, current) * send_count).max(min_sum).max(own_sum).min(max_sum) as u64
}

/// Returns the number of requests that were replied to, retransmitted or aborted between `previous` and `current`.
fn count_finished_sends(previous: TransportSnapshot, current: TransportSnapshot) -> u64 {
    let reply_count = current.counters.reply_count.saturating_sub(previous.counters.reply_count);
    let late_reply_count = current.counters.late_reply_count.saturating_sub(previous.counters.late_reply_count);
    let retransmission_count =
        current.calls.count_retransmissions().saturating_sub(previous.calls.count_retransmissions());
    let finished_count = reply_count.saturating_add(late_reply_count).saturating_add(retransmission_count);
    if reply_count >= BUSY_REPLY_COUNT {
        return finished_count;
    }
    // A call that is killed or times out completes without a reply.
    finished_count.max(current.calls.transmission_count.saturating_sub(previous.calls.transmission_count))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_counters(send_count: u64, reply_count: u64) -> TransportCounters {
        TransportCounters { send_count, reply_count, ..TransportCounters::default() }
    }

    fn create_calls(call_count: u64) -> CompletedCalls {
        CompletedCalls { call_count, transmission_count: call_count, job_call_count: call_count, ..Default::default() }
    }

    /// Applies a read one second after the previous read, on a connection without callbacks.
    fn update_transport(transport: &mut NfsTransport, counters: TransportCounters, calls: CompletedCalls) {
        let monotonic_seconds = transport.read_seconds + 1.0;
        transport.update_counters(TransportSnapshot { counters, calls, monotonic_seconds }, false);
    }

    /// Returns a transport with 10 completed calls and 4 calls in flight.
    fn create_transport() -> NfsTransport {
        let mut transport = NfsTransport::default();
        update_transport(&mut transport, create_counters(14, 10), create_calls(10));
        assert_eq!(transport.in_flight, 4);
        transport
    }

    #[test]
    fn first_read_excludes_late_replies_and_retransmissions() {
        let mut transport = NfsTransport::default();
        let counters = TransportCounters { late_reply_count: 1, ..create_counters(20, 10) };
        update_transport(&mut transport, counters, CompletedCalls { transmission_count: 12, ..create_calls(10) });
        assert_eq!(transport.in_flight, 7);
    }

    #[test]
    fn first_read_after_reconnection_has_no_calls_in_flight() {
        let mut transport = NfsTransport::default();
        let counters = TransportCounters { may_have_reconnected: true, ..create_counters(20, 10) };
        update_transport(&mut transport, counters, create_calls(10));
        assert_eq!(transport.in_flight, 0);
    }

    #[test]
    fn in_flight_equals_sends_minus_replies() {
        let mut transport = create_transport();
        update_transport(
            &mut transport,
            TransportCounters { unreplied_sum: 30, ..create_counters(20, 13) },
            create_calls(13),
        );
        assert_eq!((transport.in_flight, transport.depth_sum, transport.progress_count), (7, 30, 1));
    }

    #[test]
    fn calls_completed_without_reply_are_excluded_from_in_flight_and_depth_sum() {
        let mut transport = create_transport();
        update_transport(&mut transport, create_counters(14, 10), create_calls(14));
        assert_eq!(transport.in_flight, 0);
        // 5 sequential calls, each of which the kernel counts with a depth of 4 lost sends plus 1.
        update_transport(
            &mut transport,
            TransportCounters { unreplied_sum: 25, ..create_counters(19, 15) },
            create_calls(19),
        );
        assert_eq!((transport.in_flight, transport.depth_sum), (0, 5));
    }

    #[test]
    fn busy_connection_ignores_completed_calls() {
        for (reply_count, expected_in_flight) in [(BUSY_REPLY_COUNT - 1, 1), (BUSY_REPLY_COUNT, 4)] {
            let mut transport = create_transport();
            let counters = create_counters(14 + reply_count, 10 + reply_count);
            update_transport(&mut transport, counters, create_calls(13 + reply_count));
            assert_eq!(transport.in_flight, expected_in_flight, "in_flight after {reply_count} replies");
        }
    }

    /// Returns `in_flight` of a session after each of `reads`. An entry has the cumulative sends, job calls,
    /// housekeeping calls and `pending_u`.
    fn estimate_session_calls(reads: &[[u64; 4]]) -> Vec<u64> {
        let mut transport = NfsTransport::default();
        let apply_read =
            |(index, &[send_count, job_call_count, housekeeping_count, pending_sum]): (usize, &[u64; 4])| {
                let call_count = job_call_count + housekeeping_count;
                let counters =
                    TransportCounters { pending_sum: Some(pending_sum), ..create_counters(send_count, call_count) };
                let calls = CompletedCalls { job_call_count, ..create_calls(call_count) };
                transport.update_counters(TransportSnapshot { counters, calls, monotonic_seconds: index as f64 }, true);
                transport.in_flight
            };
        reads.iter().enumerate().map(apply_read).collect()
    }

    #[test]
    fn callback_replies_are_not_in_flight() {
        // The reads show old callbacks, a new callback, and a recall with its `DELEGRETURN`.
        assert_eq!(estimate_session_calls(&[[13, 10, 0, 0], [14, 10, 0, 0], [16, 10, 1, 0]]), [0, 0, 0]);
    }

    #[test]
    fn several_sends_on_idle_session_are_calls_only_if_pending_queue_grows() {
        for (housekeeping_count, pending_sum, expected) in [(0, 0, 0), (1, 0, 0), (0, 1, 4), (0, 6, 4)] {
            let reads = [[10, 10, 0, 0], [14, 10, housekeeping_count, pending_sum]];
            assert_eq!(estimate_session_calls(&reads), [0, expected], "{reads:?}");
        }
    }

    #[test]
    fn lease_renewal_keeps_only_calls_in_pending_queue() {
        for pending_count in [0, 3] {
            let reads = [[10, 10, 0, 0], [23, 20, 0, 0], [23, 20, 0, 0], [24, 20, 1, pending_count]];
            assert_eq!(estimate_session_calls(&reads), [0, 3, 3, pending_count]);
        }
    }

    #[test]
    fn single_send_after_job_activity_is_in_flight() {
        assert_eq!(estimate_session_calls(&[[10, 10, 0, 0], [11, 11, 0, 0], [12, 11, 0, 0]]), [0, 0, 1]);
    }

    #[test]
    fn repeated_housekeeping_is_progress_only_if_it_can_account_for_calls_in_flight() {
        for (call_count, duration_ms, expected_progress_count) in [(1, 1, 0), (4, 1, 2), (1, 4000, 2)] {
            let mut transport = create_transport();
            for read_index in 1..=3 {
                let total_count = 10 + read_index * call_count;
                let counters = TransportCounters {
                    pending_sum: Some(4 * read_index * call_count),
                    ..create_counters(total_count + 4, total_count)
                };
                let calls = CompletedCalls {
                    job_call_count: 10,
                    duration_ms: read_index * duration_ms,
                    ..create_calls(total_count)
                };
                transport.counters.pending_sum.get_or_insert(0);
                update_transport(&mut transport, counters, calls);
            }
            assert_eq!(transport.progress_count, expected_progress_count, "{call_count} calls in {duration_ms} ms");
        }
    }

    #[test]
    fn depth_of_nconnect_is_concurrency_within_round_robin_bounds() {
        for (connection_depth, concurrency, expected_depth) in [(1, 1, 1), (1, 16, 16), (3, 1, 33), (3, 900, 48)] {
            let mut transport = NfsTransport::default();
            update_transport(&mut transport, create_counters(0, 0), create_calls(0));
            let counters = TransportCounters {
                used_connection_count: 16,
                unreplied_sum: 100 * connection_depth,
                ..create_counters(100, 100)
            };
            let calls = CompletedCalls { duration_ms: 1000 * concurrency, ..create_calls(100) };
            update_transport(&mut transport, counters, calls);
            assert_eq!(
                transport.depth_sum,
                100 * expected_depth,
                "depth {connection_depth}, concurrency {concurrency}"
            );
        }
    }
}
