//! Reads the slow intervals of a lightly loaded queue, and yields whether they indicate saturation by other nodes.
//!
//! Under light load most samples contain no request, so a `VoteWindow` would never reach `enter_vote_count`.

use super::flow::DECAY_FACTOR;
use crate::regime::thresholds::Thresholds;

/// Detects a run of consecutive intervals that match `Rule::ExternalLoad` (slow intervals). All times are in seconds on
/// the monotonic clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SlowRun {
    first_slow_time: f64,
    last_slow_time: f64,
    /// The decayed maximum of the time between two slow intervals.
    recent_gap_seconds: f64,
    /// The sum of the capped `ln(latency_ratio)` over the run.
    total_score: f64,
    /// Whether an interval with normal latency was recorded after the last slow interval.
    is_interrupted: bool,
}

impl SlowRun {
    /// Records an interval that ends at `now`, with a latency of `latency_ratio` times the baseline latency.
    pub fn record_slow_interval(&mut self, now: f64, latency_ratio: f64, thresholds: &Thresholds) {
        let has_run_ended = !self.is_active(now, thresholds)
            && (self.is_interrupted || now - self.last_slow_time > thresholds.sparse_gap_seconds);
        if self.total_score == 0.0 || has_run_ended {
            *self = Self { first_slow_time: now, last_slow_time: now, ..Self::default() };
        }
        self.recent_gap_seconds = (now - self.last_slow_time).max(self.recent_gap_seconds * DECAY_FACTOR.sqrt());
        self.last_slow_time = now;
        self.is_interrupted = false;
        // The cap prevents one slow request from confirming a run.
        self.total_score += latency_ratio.ln().min(thresholds.sparse_evidence_score / 2.0);
    }

    /// Records an interval with normal latency, after which a run expires as fast as a `VoteWindow`.
    pub fn record_normal_interval(&mut self) {
        self.is_interrupted = true;
    }

    /// Returns whether a run is confirmed and has not expired at `now`. Like a `VoteWindow`, a run must span
    /// `enter_vote_count` samples. It expires after `leave_vote_count` of the usual gaps between its requests.
    pub fn is_active(&self, now: f64, thresholds: &Thresholds) -> bool {
        let sample_count = (self.last_slow_time - self.first_slow_time).round() + 1.0;
        let is_confirmed =
            self.total_score >= thresholds.sparse_evidence_score && sample_count >= thresholds.enter_vote_count;
        let gap_seconds = if self.is_interrupted { 1.0 } else { self.recent_gap_seconds.max(1.0) };
        let hold_seconds = (thresholds.leave_vote_count * gap_seconds).min(thresholds.sparse_gap_seconds);
        is_confirmed && (now - self.last_slow_time).round() < hold_seconds.round()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn run_needs_several_slow_intervals_and_expires_after_usual_gaps() {
        let thresholds = Thresholds::default();
        let mut run = SlowRun::default();
        run.record_slow_interval(100.0, 1000.0, &thresholds);
        assert!(!run.is_active(100.0, &thresholds));
        run.record_slow_interval(104.0, 10.0, &thresholds);
        assert!(run.is_active(114.0, &thresholds) && !run.is_active(117.0, &thresholds));
        run.record_normal_interval();
        assert!(!run.is_active(108.0, &thresholds));
    }
}
