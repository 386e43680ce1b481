//! Detects I/O and heartbeat timeouts. Reads the time since the last completed request or heartbeat and the
//! `StorageActivity`, and yields whether the storage or a peer node has timed out.

use std::time::Duration;

/// The maximum factor by which storage activity that may be unrelated to the pending request extends `timeout`.
const MAX_TIMEOUT_MULTIPLE: u32 = 20;

/// The time since the storage under test was last active and last saturated, according to the kernel counters.
#[derive(Clone, Copy, Debug)]
pub struct StorageActivity {
    /// The time since the storage last completed requests.
    pub time_since_active: Duration,
    /// The time since the storage was last saturated. `None` if the storage has not been saturated.
    pub time_since_saturated: Option<Duration>,
    /// Whether the counters belong to the storage under test. If false, the counters cover all resources of the node.
    pub has_own_counters: bool,
}

/// Applies `--timeout` to requests and to the heartbeats of other nodes.
#[derive(Clone, Copy)]
pub struct TimeoutDetector {
    timeout: Duration,
}

impl TimeoutDetector {
    /// Creates a detector with `timeout` as the base timeout for I/O requests and heartbeats.
    pub fn new(timeout: Duration) -> Self {
        Self { timeout }
    }

    /// Returns whether I/O has timed out after `idle_time` without a completed request. One fsync can take minutes, so
    /// `activity.time_since_active` must also be at least half of `timeout`.
    pub fn is_storage_timed_out(self, idle_time: Duration, activity: StorageActivity) -> bool {
        let is_active = activity.time_since_active < self.timeout / 2;
        let is_extended = is_active && (activity.has_own_counters || idle_time < self.timeout * MAX_TIMEOUT_MULTIPLE);
        idle_time >= self.timeout && !is_extended
    }

    /// Returns whether a peer with `heartbeat_age` has timed out. Saturated storage can delay a heartbeat, so
    /// saturation within the last half of `timeout` extends the timeout by up to `MAX_TIMEOUT_MULTIPLE`.
    pub fn is_peer_unresponsive(self, heartbeat_age: Duration, activity: StorageActivity) -> bool {
        let is_saturated = activity.time_since_saturated.is_some_and(|elapsed| elapsed < self.timeout / 2);
        let is_extended = is_saturated && heartbeat_age < self.timeout * MAX_TIMEOUT_MULTIPLE;
        heartbeat_age > self.timeout && !is_extended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DETECTOR: TimeoutDetector = TimeoutDetector { timeout: Duration::from_secs(30) };

    #[test]
    fn storage_after_timeout_without_counter_activity_is_blocked() {
        for (idle_seconds, seconds_since_active, has_own_counters, expected) in [
            (29, 29, true, false),
            (30, 15, true, true),
            (30, 14, true, false),
            (600, 1, true, false),
            (599, 1, false, false),
            (600, 1, false, true),
        ] {
            let time_since_active = Duration::from_secs(seconds_since_active);
            let activity = StorageActivity { time_since_active, time_since_saturated: None, has_own_counters };
            let is_timed_out = DETECTOR.is_storage_timed_out(Duration::from_secs(idle_seconds), activity);
            assert_eq!(is_timed_out, expected, "I/O timeout result for idle_time {idle_seconds} s with {activity:?}");
        }
    }

    #[test]
    fn peer_after_timeout_without_saturation_is_unresponsive() {
        for (age_seconds, seconds_since_saturated, expected) in
            [(30, None, false), (31, None, true), (31, Some(15), true), (599, Some(14), false), (600, Some(0), true)]
        {
            let time_since_saturated = seconds_since_saturated.map(Duration::from_secs);
            let activity =
                StorageActivity { time_since_active: Duration::ZERO, time_since_saturated, has_own_counters: true };
            let is_unresponsive = DETECTOR.is_peer_unresponsive(Duration::from_secs(age_seconds), activity);
            assert_eq!(
                is_unresponsive, expected,
                "is_peer_unresponsive for heartbeat_age {age_seconds} s with {activity:?}"
            );
        }
    }
}
