//! Infers from the grant of one osc that its OST has no space left.
//!
//! Every file with an OST's free space sends an RPC when a client reads it. The grant does not: the OST adds to it in
//! the reply to each write and each connection, unless it has no ungranted space (`tgt_grant_alloc` and
//! `tgt_grant_space_left` in Lustre 2.17.0). A write without grant then fails with `ENOSPC`.

use crate::sys::clock::has_period_elapsed;

/// The read period of the grant after a request, in seconds.
const READ_PERIOD_SECONDS: f64 = 5.0;
/// The number of consecutive reads that must show too little grant. The grant is in several files, which are not read
/// atomically, and Lustre counts a write before it adds the reply's grant.
const MIN_LOW_READ_COUNT: u8 = 3;
/// The seconds after the last request for which the grant is evidence. Without a request, the grant does not increase
/// when space is freed.
const EVIDENCE_TIMEOUT_SECONDS: f64 = 300.0;

/// The state of one osc's grant between reads. All times are in seconds on the monotonic clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct GrantTracker {
    /// The time of the last write or connection, unless a later read has shown enough grant.
    last_request_seconds: Option<f64>,
    last_read_seconds: Option<f64>,
    /// The number of consecutive reads with too little grant, up to `MIN_LOW_READ_COUNT`.
    low_read_count: u8,
}

/// The result of one read of the grant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GrantLevel {
    /// The unused, dirty and lost grant together suffice for one RPC of the maximum size.
    Sufficient,
    /// Their sum is less.
    Low,
    /// A file is unreadable, or the import is not `FULL`. A disconnection sets the grant to 0.
    Unknown,
}

impl GrantTracker {
    /// Records that the OST has replied to a request for grant.
    pub fn record_request(&mut self, now: f64) {
        self.discard_expired_request(now);
        self.last_request_seconds = Some(now);
    }

    /// Discards an expired request, and returns whether the grant must be read.
    pub fn poll_read_schedule(&mut self, now: f64) -> bool {
        self.discard_expired_request(now);
        let has_period_ended =
            self.last_read_seconds.is_none_or(|last_read| has_period_elapsed(READ_PERIOD_SECONDS, last_read, now));
        self.last_request_seconds.is_some() && (has_period_ended || self.is_exhaustion_suspected())
    }

    /// Adds the `level` that was read at `now`.
    pub fn add_reading(&mut self, now: f64, level: GrantLevel) {
        self.last_read_seconds = Some(now);
        match level {
            GrantLevel::Sufficient => (self.last_request_seconds, self.low_read_count) = (None, 0),
            GrantLevel::Low => self.low_read_count = MIN_LOW_READ_COUNT.min(self.low_read_count + 1),
            GrantLevel::Unknown if self.is_exhausted() => {}
            GrantLevel::Unknown => self.low_read_count = 0,
        }
    }

    /// Returns whether the OST has answered recent requests without granting space.
    pub fn is_exhausted(&self) -> bool {
        self.low_read_count >= MIN_LOW_READ_COUNT
    }

    /// Returns whether the grant is low and `is_exhausted` needs further reads.
    pub fn is_exhaustion_suspected(&self) -> bool {
        self.low_read_count > 0 && !self.is_exhausted()
    }

    fn discard_expired_request(&mut self, now: f64) {
        if self.last_request_seconds.is_some_and(|request| now - request > EVIDENCE_TIMEOUT_SECONDS) {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::GrantLevel::{Low, Sufficient, Unknown};
    use super::*;

    /// Returns a tracker that has read `levels`, one per second, after a request at second 0.
    fn create_tracker(levels: &[GrantLevel]) -> GrantTracker {
        let mut tracker = GrantTracker::default();
        tracker.record_request(0.0);
        for (second, &level) in levels.iter().enumerate() {
            tracker.add_reading(second as f64, level);
        }
        tracker
    }

    #[test]
    fn exhaustion_needs_three_consecutive_low_reads_and_ends_with_grant() {
        for (levels, expected) in [
            ([Unknown, Low, Low, Low], true),
            ([Low, Low, Low, Unknown], true),
            ([Low, Low, Unknown, Low], false),
            ([Low, Low, Low, Sufficient], false),
        ] {
            assert_eq!(create_tracker(&levels).is_exhausted(), expected, "{levels:?}");
        }
    }

    #[test]
    fn grant_is_read_only_after_request_and_sooner_while_low() {
        assert!(!GrantTracker::default().poll_read_schedule(100.0));
        assert!(create_tracker(&[Low]).poll_read_schedule(1.0));
        let mut tracker = create_tracker(&[Sufficient]);
        assert!(!tracker.poll_read_schedule(100.0));
        tracker.record_request(1.0);
        assert_eq!([4.0, 5.0].map(|now| tracker.poll_read_schedule(now)), [false, true]);
    }

    #[test]
    fn exhaustion_expires_without_further_requests() {
        let mut tracker = create_tracker(&[Low; 3]);
        for (now, expected) in [(300.0, true), (301.0, false)] {
            tracker.poll_read_schedule(now);
            assert_eq!(tracker.is_exhausted(), expected, "is_exhausted at {now} s");
        }
    }
}
