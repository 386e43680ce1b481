//! Decides when a canary's next stream is due, so that the streams of all nodes stay within
//! `MAX_STREAM_BYTES_PER_SECOND`.

use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use crate::canary::jitter::{STEADY_JITTER, apply_jitter, sample_uniform_value};
use crate::canary::{CanarySettings, StreamSettings};
use crate::util::format::MIB;

/// The total rate at which the streams of all nodes that share a canary directory may write, and also read.
const MAX_STREAM_BYTES_PER_SECOND: f64 = 32.0 * MIB;
/// The delay range of the first stream in seconds. The minimum lets the classifier detect saturation first, and the
/// random delay desynchronizes nodes that start simultaneously.
const FIRST_STREAM_DELAY_SECONDS: Range<f64> = 6.0..30.0;

/// The due time of the next stream. A round is the time in which every node can run one stream at a total rate of
/// `MAX_STREAM_BYTES_PER_SECOND`.
pub struct StreamSchedule {
    /// The configured interval between streams and the size of the test file in bytes.
    pub settings: StreamSettings,
    /// The lower bound of the due time, derived from `settings.interval` and independent of the node count.
    earliest_time: Instant,
    /// The stream is due `round_ratio` rounds after `round_start`, unless `earliest_time` is later.
    round_start: Instant,
    round_ratio: f64,
}

impl StreamSchedule {
    /// Schedules the first stream of a canary that starts at `now`.
    pub fn new(settings: StreamSettings, now: Instant) -> Self {
        let earliest_time = now + Duration::from_secs_f64(sample_uniform_value(FIRST_STREAM_DELAY_SECONDS));
        Self { settings, earliest_time, round_start: now, round_ratio: fastrand::f64() }
    }

    /// Returns the due time of the next stream if `node_count` nodes share the directory.
    pub fn get_due_time(&self, node_count: u32) -> Instant {
        // An interval below `DEFAULT_STREAM.interval` disables the limit `MAX_STREAM_BYTES_PER_SECOND`, because the
        // operator has configured that load explicitly.
        if self.settings.interval < CanarySettings::DEFAULT_STREAM.interval {
            return self.earliest_time;
        }
        let round_seconds = f64::from(node_count) * self.settings.bytes as f64 / MAX_STREAM_BYTES_PER_SECOND;
        self.earliest_time.max(self.round_start + Duration::from_secs_f64(round_seconds * self.round_ratio))
    }

    /// Schedules the next stream after a stream that ended at `now`.
    pub fn record_stream(&mut self, now: Instant) {
        self.earliest_time = now + apply_jitter(self.settings.interval, STEADY_JITTER);
        self.round_start = now;
        self.round_ratio = 1.0;
    }

    /// Reschedules the stream at a random offset in a round that starts at `time`. The offset desynchronizes nodes that
    /// postpone simultaneously, for example during saturation.
    pub fn postpone_stream(&mut self, time: Instant) {
        self.earliest_time = time;
        self.round_start = time;
        self.round_ratio = fastrand::f64();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW_SECONDS: u64 = 300;
    const WINDOW_COUNT: usize = 24;

    /// Returns the number of streams in each window of `WINDOW_SECONDS`, for `node_count` nodes that start together.
    fn count_streams_by_window(node_count: u32) -> [u32; WINDOW_COUNT] {
        let start = Instant::now();
        let mut stream_counts = [0; WINDOW_COUNT];
        for _ in 0..node_count {
            let mut schedule = StreamSchedule::new(CanarySettings::DEFAULT_STREAM, start);
            loop {
                let due_time = schedule.get_due_time(node_count);
                let window_index = ((due_time - start).as_secs() / WINDOW_SECONDS) as usize;
                let Some(count) = stream_counts.get_mut(window_index) else { break };
                *count += 1;
                schedule.record_stream(due_time);
            }
        }
        stream_counts
    }

    #[test]
    fn stream_rate_with_simultaneous_start_is_within_budget() {
        fastrand::seed(1);
        let to_bytes_per_second =
            |count: u32| f64::from(count) * CanarySettings::DEFAULT_STREAM.bytes as f64 / WINDOW_SECONDS as f64;
        for node_count in [10, 1000, 10_000] {
            let stream_counts = count_streams_by_window(node_count);
            let mean_rate = to_bytes_per_second(stream_counts.iter().sum()) / WINDOW_COUNT as f64;
            let max_rate = to_bytes_per_second(*stream_counts.iter().max().unwrap());
            let message = format!("{node_count} nodes ran {stream_counts:?} streams");
            assert!(
                mean_rate <= 1.01 * MAX_STREAM_BYTES_PER_SECOND,
                "mean rate {mean_rate} B/s exceeds 1.01 * {MAX_STREAM_BYTES_PER_SECOND} B/s: {message}"
            );
            let min_rate = to_bytes_per_second(node_count).min(0.99 * MAX_STREAM_BYTES_PER_SECOND);
            assert!(mean_rate >= min_rate, "mean rate {mean_rate} B/s is below {min_rate} B/s: {message}");
            assert!(
                max_rate <= 1.3 * MAX_STREAM_BYTES_PER_SECOND,
                "peak rate {max_rate} B/s exceeds 1.3 * {MAX_STREAM_BYTES_PER_SECOND} B/s: {message}"
            );
        }
    }

    #[test]
    fn interval_below_default_ignores_node_count() {
        let now = Instant::now();
        let mut schedule = StreamSchedule::new(
            StreamSettings { interval: Duration::from_secs(299), ..CanarySettings::DEFAULT_STREAM },
            now,
        );
        schedule.record_stream(now);
        assert_eq!(schedule.get_due_time(100_000), schedule.get_due_time(1));
    }
}
