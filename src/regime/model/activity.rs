//! Reads the flows of a resource, and yields whether jobs use the resource. Kernel background I/O, such as a journal
//! commit, is ignored.

use super::debounce::VoteWindow;
use super::flow::RequestFlow;
use crate::regime::thresholds::Thresholds;

/// A resource that is read round-robin stays active for its sampling interval plus this tolerance for jitter.
const SAMPLE_JITTER_SECONDS: f64 = 0.5;

/// Distinguishes an active resource from an idle one.
#[derive(Clone, Copy, Debug, Default)]
pub struct ActivityTracker {
    /// The time at which the resource becomes idle, in seconds on the monotonic clock.
    active_until: f64,
    /// A job's small writes occur in most intervals, whereas a journal commits once every 5 s.
    io_votes: VoteWindow,
}

impl ActivityTracker {
    /// Records `flow`, which the canaries did not cause. `has_housekeeping` is `QueueTraits::has_housekeeping`.
    pub fn record_flow(&mut self, now: f64, flow: &RequestFlow, has_housekeeping: bool, thresholds: &Thresholds) {
        let is_housekeeping = has_housekeeping
            && flow.counters.read.op_count == 0.0
            && flow.counters.write.byte_count < thresholds.max_housekeeping_bytes
            && flow.get_concurrency() < thresholds.min_waiting_tasks;
        self.io_votes.add_vote(flow.has_completions(), thresholds);
        if flow.has_completions() && (!is_housekeeping || self.io_votes.is_frequent(thresholds)) {
            self.active_until =
                now + thresholds.idle_timeout_seconds.max(flow.duration_seconds + SAMPLE_JITTER_SECONDS);
        }
    }

    /// Restarts the idle timeout of an active resource, because a stream probe can hide a light load for longer.
    pub fn extend_activity(&mut self, now: f64, thresholds: &Thresholds) {
        if self.is_active(now) {
            self.active_until = self.active_until.max(now + thresholds.idle_timeout_seconds);
        }
    }

    /// Returns whether a job has used the resource within the idle timeout before `now`.
    pub fn is_active(&self, now: f64) -> bool {
        now < self.active_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn journal_commits_are_idle_and_steady_small_writes_are_active() {
        let mut write = RequestFlow::from_reads(10.0, 4096.0, 0.001);
        write.counters.write = std::mem::take(&mut write.counters.read);
        let empty = RequestFlow::from_reads(0.0, 0.0, 0.0);
        for (period_seconds, expected) in [(5, false), (2, true)] {
            let mut activity = ActivityTracker::default();
            for second in 0..20 {
                let flow = if second % period_seconds == 0 { &write } else { &empty };
                activity.record_flow(second.into(), flow, true, &Thresholds::default());
            }
            assert_eq!(activity.is_active(20.0), expected, "activity with a write every {period_seconds} s");
        }
    }

    #[test]
    fn single_write_burst_is_active_only_above_size_of_journal_commit() {
        for (request_bytes, expected) in [(32_768.0, false), (524_288.0, true)] {
            let mut write = RequestFlow::from_reads(10.0, request_bytes, 0.001);
            write.counters.write = std::mem::take(&mut write.counters.read);
            let mut activity = ActivityTracker::default();
            activity.record_flow(0.0, &write, true, &Thresholds::default());
            assert_eq!(activity.is_active(1.0), expected, "activity after 10 writes of {request_bytes} bytes");
        }
    }
}
