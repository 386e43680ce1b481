//! Reads the outstanding and completed request counts of a queue, and yields for how long it has made no progress, and
//! how much of that time its recent latency and its pending flushes explain.
//!
//! Latency counters advance only when a request completes, so stall detection requires the in-flight gauge.

use super::flow::{DECAY_FACTOR, RequestFlow};
use super::prior::StorageMedium;
use crate::regime::thresholds::Thresholds;

/// The minimum number of samples without a completion. Two samples are insufficient, because a system suspend can occur
/// between them.
const MIN_SAMPLE_COUNT: u32 = 3;

/// Measures the time for which a queue has had outstanding requests and no completion.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoProgressTimer {
    completion_count: u64,
    /// The time of the first sample that `blocked_sample_count` includes, in seconds on the monotonic clock.
    start_time: f64,
    /// The time of the last sample, in seconds on the monotonic clock.
    last_time: f64,
    /// The number of consecutive samples with outstanding requests and the same `completion_count`.
    blocked_sample_count: u32,
}

impl NoProgressTimer {
    /// Adds the sample at `now`. `completion_count` is any counter that changes when a request completes.
    pub fn add_sample(&mut self, now: f64, completion_count: u64, outstanding_count: u64) {
        if completion_count != self.completion_count || outstanding_count == 0 {
            self.blocked_sample_count = 0;
        }
        self.completion_count = completion_count;
        self.last_time = now;
        if self.blocked_sample_count == 0 {
            self.start_time = now;
        }
        if outstanding_count > 0 {
            self.blocked_sample_count = self.blocked_sample_count.saturating_add(1);
        }
    }

    /// Returns the whole seconds without a completion, once `MIN_SAMPLE_COUNT` samples have had none.
    pub fn get_no_progress_seconds(&self) -> Option<f64> {
        (self.blocked_sample_count >= MIN_SAMPLE_COUNT).then(|| (self.last_time - self.start_time).round())
    }

    /// Returns whether the last two samples had outstanding requests, with no completion between them.
    pub fn is_stall_suspected(&self) -> bool {
        self.blocked_sample_count >= 2
    }

    /// Returns whether the last sample had outstanding requests, which is the precondition for a stall.
    pub fn has_outstanding_requests(&self) -> bool {
        self.blocked_sample_count >= 1
    }
}

/// A flush that has been outstanding for more than one interval.
#[derive(Clone, Copy, Debug)]
pub struct PendingFlush {
    /// The time in seconds since the server acknowledged the last write.
    pub seconds: f64,
    /// The bytes that the server has acknowledged since the previous flush.
    pub byte_count: f64,
}

/// The work that a queue has accepted recently, which explains a pause in its completions.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecentWork {
    /// The decayed maximum of the latency of any class, in seconds.
    latency_seconds: f64,
    /// The bytes written since the last flush completed or the queue was last empty.
    pub unflushed_bytes: f64,
    /// The time of the last interval with a write, in seconds on the monotonic clock.
    last_write_time: f64,
}

impl RecentWork {
    /// Adds `flow`, which ends at `now`. Returns the bytes that its flushes have committed.
    pub fn add_flow(&mut self, now: f64, flow: &RequestFlow, has_outstanding_requests: bool) -> f64 {
        let latencies = flow.iter_active_classes().map(|(_, counters)| counters.get_mean_latency());
        if let Some(max_latency) = latencies.reduce(f64::max) {
            self.latency_seconds = max_latency.max(self.latency_seconds * DECAY_FACTOR);
        }
        let written_bytes = flow.sum_write_classes().byte_count;
        // The counters do not show whether the writes of this interval precede its flushes, so they count for both.
        let flushed_bytes = self.unflushed_bytes + written_bytes;
        if flow.counters.flush.op_count > 0.0 || (written_bytes == 0.0 && !has_outstanding_requests) {
            self.unflushed_bytes = 0.0;
        }
        if written_bytes > 0.0 {
            self.unflushed_bytes += written_bytes;
            self.last_write_time = now;
        }
        flushed_bytes
    }

    /// Returns the flush that requests which are outstanding at `now` can be waiting for.
    pub fn find_pending_flush(&self, now: f64) -> Option<PendingFlush> {
        let flush = PendingFlush { seconds: now - self.last_write_time, byte_count: self.unflushed_bytes };
        (flush.byte_count > 0.0).then_some(flush)
    }

    /// Returns the time in seconds without a completion after which the queue is stalled. `link_seconds` is the time
    /// that the requests can spend on a full link.
    pub fn get_stall_timeout(
        &self,
        medium: StorageMedium,
        may_be_flushing: bool,
        link_seconds: f64,
        thresholds: &Thresholds,
    ) -> f64 {
        let min_seconds =
            if medium.is_remote() { thresholds.remote_stall_seconds } else { thresholds.disk_stall_seconds };
        let flush_seconds =
            if may_be_flushing { self.unflushed_bytes / thresholds.min_flush_bytes_per_second } else { 0.0 };
        let explained_seconds =
            (thresholds.stall_latency_ratio * self.latency_seconds).max(min_seconds + flush_seconds).max(link_seconds);
        explained_seconds.min(thresholds.max_stall_seconds).round()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lack_of_progress_needs_three_samples_and_ends_with_completion() {
        let mut timer = NoProgressTimer::default();
        for (now, completion_count, expected) in
            [(0.0, 7, None), (9.0, 7, None), (10.0, 7, Some(10.0)), (11.0, 8, None)]
        {
            timer.add_sample(now, completion_count, 3);
            assert_eq!(timer.get_no_progress_seconds(), expected, "silence at {now} s");
        }
    }

    #[test]
    fn stall_timeout_covers_backlog_of_full_link() {
        for (link_seconds, expected) in [(0.1, 5.0), (14.0, 14.0), (99.0, 30.0)] {
            let (medium, thresholds) = (StorageMedium::BatchingServer, Thresholds::default());
            assert_eq!(RecentWork::default().get_stall_timeout(medium, false, link_seconds, &thresholds), expected);
        }
    }

    #[test]
    fn stall_timeout_grows_with_recent_latency_and_pending_flush() {
        for (latency_seconds, written_bytes, may_be_flushing, expected) in [
            (0.01, 0.0, true, 5.0),
            (9.0, 0.0, false, 18.0),
            (0.01, 8e6, true, 13.0),
            (0.01, 8e6, false, 5.0),
            (0.01, 8e9, true, 30.0),
        ] {
            let mut flow = RequestFlow::from_reads(1.0, written_bytes, latency_seconds);
            flow.counters.write = std::mem::take(&mut flow.counters.read);
            let mut work = RecentWork::default();
            work.add_flow(1.0, &flow, true);
            assert_eq!(
                work.get_stall_timeout(StorageMedium::BatchingServer, may_be_flushing, 0.0, &Thresholds::default()),
                expected
            );
        }
    }
}
