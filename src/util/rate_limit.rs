//! A rate limiter that uses the generic cell rate algorithm.

use std::time::{Duration, Instant};

/// A rate limit that allows a burst of `burst` events, and a sustained rate of one event per `interval`.
#[derive(Clone, Copy)]
pub struct RateLimit {
    /// The mean time between events at the sustained rate.
    pub interval: Duration,
    /// The number of events that are allowed without a delay between them.
    pub burst: u32,
}

/// The state of one rate-limited stream of events.
#[derive(Default)]
pub struct RateLimiter {
    /// The time at which the burst capacity is fully replenished.
    refilled_at: Option<Instant>,
}

impl RateLimiter {
    /// Returns whether `limit` allows an event at the current time, and if so advances `refilled_at` by
    /// `limit.interval`.
    pub fn try_acquire(&mut self, limit: RateLimit) -> bool {
        self.try_acquire_at(limit, Instant::now())
    }

    fn try_acquire_at(&mut self, limit: RateLimit, now: Instant) -> bool {
        let refilled_at = self.refilled_at.unwrap_or(now).max(now) + limit.interval;
        let is_allowed = refilled_at <= now + limit.interval * limit.burst;
        if is_allowed {
            self.refilled_at = Some(refilled_at);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exhausted_burst_allows_one_event_per_interval() {
        let limit = RateLimit { interval: Duration::from_secs(10), burst: 2 };
        let start = Instant::now();
        let mut limiter = RateLimiter::default();
        let allowed = [0, 0, 0, 9, 10, 10, 100, 100, 100]
            .map(|seconds| limiter.try_acquire_at(limit, start + Duration::from_secs(seconds)));
        assert_eq!(allowed, [true, true, false, false, true, false, true, true, false]);
    }
}
