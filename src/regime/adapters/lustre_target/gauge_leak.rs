//! Reads a gauge of RPCs in flight and the RPCs that complete, and yields the part of the gauge that has leaked.
//!
//! By Little's law, the gauge's integral equals the latency sum of the RPCs. A part of the gauge that stays while later
//! RPCs complete, and that their latency does not explain, counts no RPC that the target has yet to serve. Without
//! completions, a leak cannot be distinguished from a stall, so a constant gauge alone is never a leak.

use crate::regime::model::flow::{OpCounters, RequestFlow};
use crate::source::lustre::{ClientTarget, TargetGauges};
use crate::util::ReadWrite;

/// The minimum number of intervals with completions. Fewer readings can coincide with short RPCs by chance.
const MIN_INTERVAL_COUNT: u32 = 3;
/// The minimum age of a leak in seconds, which exceeds the duration of a commit on a loaded server.
const MIN_AGE_SECONDS: f64 = 10.0;
/// The minimum share of the suspected leak that the latency of the completed RPCs must leave unexplained.
const MIN_UNEXPLAINED_RATIO: f64 = 0.75;
/// The maximum mean latency of the completed RPCs, as a share of the leak's age. The RPCs of a deep queue that has just
/// formed are as old as the queue.
const MAX_LATENCY_TO_AGE_RATIO: f64 = 0.25;
/// The weight that each interval leaves to the earlier intervals, so that a leak is found after a long load too.
const DECAY_FACTOR: f64 = 0.9;

/// The leaks of one target's gauges. Each gauge is compared only with the RPCs that it counts, so completed reads do
/// not hide blocked writes.
#[derive(Debug, Default)]
pub struct TargetGaugeLeaks {
    data_rpcs: ReadWrite<GaugeLeakDetector>,
    all_rpcs: GaugeLeakDetector,
    timeout_count: Option<u64>,
}

impl TargetGaugeLeaks {
    /// Returns `gauges` without their leaked parts. A timeout or a lost connection discards the leaks, because it shows
    /// that the RPCs exist.
    pub fn subtract_leaks(&mut self, target: &ClientTarget, gauges: &TargetGauges) -> TargetGauges {
        let is_connection_lost = target.find_most_severe_import().is_some_and(|import| import.is_connection_lost());
        if is_connection_lost || target.rpcs.timeout_count != self.timeout_count {
            *self = Self { timeout_count: target.rpcs.timeout_count, ..Self::default() };
        }
        // An MDT answers cached lookups while its disk blocks modifying RPCs, which have a gauge of their own.
        let min_outstanding_count = gauges.outstanding_rpcs.min(gauges.modifying_in_flight.unwrap_or(0));
        TargetGauges {
            in_flight: gauges
                .in_flight
                .map(|counts| self.data_rpcs.as_ref().zip_with(counts, GaugeLeakDetector::subtract_leak)),
            outstanding_rpcs: self.all_rpcs.subtract_leak(gauges.outstanding_rpcs).max(min_outstanding_count),
            ..*gauges
        }
    }

    /// Adds the interval that ends at `now` with the unmodified `gauges`. `job_flow` has the RPCs that jobs completed.
    pub fn add_interval(
        &mut self,
        now: f64,
        target: &ClientTarget,
        gauges: &TargetGauges,
        job_flow: Option<&RequestFlow>,
    ) {
        // Without `stats`, the latencies are derived from the gauges.
        let flow = job_flow.filter(|_| target.has_stats()).copied().unwrap_or_default();
        self.data_rpcs.read.add_interval(now, gauges.in_flight.map(|counts| counts.read), flow.counters.read);
        self.data_rpcs.write.add_interval(now, gauges.in_flight.map(|counts| counts.write), flow.sum_write_classes());
        let outstanding_count = target.has_current_imports().then_some(gauges.outstanding_rpcs);
        self.all_rpcs.add_interval(now, outstanding_count, flow.sum_all_classes());
    }
}

/// The leak of one gauge.
#[derive(Debug, Default)]
struct GaugeLeakDetector {
    leaked_count: u64,
    suspect: Option<SuspectedLeak>,
}

/// A period in which every reading has exceeded `leaked_count`. All times are in seconds on the monotonic clock.
#[derive(Debug, Default)]
struct SuspectedLeak {
    start_time: f64,
    last_reading_time: f64,
    last_excess_count: u64,
    min_excess_count: u64,
    /// The RPCs that have completed since the last reading.
    completed: OpCounters,
    interval_count: u32,
    /// The decayed sum of the durations of the intervals with completions.
    duration_seconds: f64,
    /// The decayed sum, over the same intervals, of the excess count's integral less the latency sum.
    unexplained_seconds: f64,
}

impl GaugeLeakDetector {
    /// Returns `gauge` without its leaked part.
    fn subtract_leak(&self, gauge: u64) -> u64 {
        gauge.saturating_sub(self.leaked_count)
    }

    /// Adds the RPCs that have `completed` in the interval that ends at `now`, and the `gauge` if it was read at `now`.
    fn add_interval(&mut self, now: f64, gauge: Option<u64>, completed: OpCounters) {
        if let Some(suspect) = &mut self.suspect {
            suspect.completed.op_count += completed.op_count;
            suspect.completed.latency_sum += completed.latency_sum;
        }
        let Some(gauge) = gauge else { return };
        self.leaked_count = self.leaked_count.min(gauge);
        let excess_count = gauge - self.leaked_count;
        self.suspect = match self.suspect.take() {
            _ if excess_count == 0 => None,
            None => Some(SuspectedLeak {
                start_time: now,
                last_reading_time: now,
                last_excess_count: excess_count,
                min_excess_count: excess_count,
                ..SuspectedLeak::default()
            }),
            Some(mut suspect) => {
                let is_leak = suspect.add_reading(now, excess_count);
                self.leaked_count += if is_leak { suspect.min_excess_count } else { 0 };
                (!is_leak).then_some(suspect)
            }
        };
    }
}

impl SuspectedLeak {
    /// Returns whether the reading confirms that `min_excess_count` has leaked.
    fn add_reading(&mut self, now: f64, excess_count: u64) -> bool {
        let elapsed_seconds = now - std::mem::replace(&mut self.last_reading_time, now);
        let standing_count = excess_count.min(std::mem::replace(&mut self.last_excess_count, excess_count));
        self.min_excess_count = self.min_excess_count.min(excess_count);
        let completed = std::mem::take(&mut self.completed);
        if completed.op_count == 0.0 {
            return false;
        }
        let has_later_rpcs = completed.get_mean_latency() <= MAX_LATENCY_TO_AGE_RATIO * (now - self.start_time);
        self.interval_count = if has_later_rpcs { self.interval_count.saturating_add(1) } else { 0 };
        self.duration_seconds = self.duration_seconds * DECAY_FACTOR + elapsed_seconds;
        self.unexplained_seconds =
            self.unexplained_seconds * DECAY_FACTOR + standing_count as f64 * elapsed_seconds - completed.latency_sum;
        self.interval_count >= MIN_INTERVAL_COUNT
            && now - self.start_time >= MIN_AGE_SECONDS
            && self.unexplained_seconds >= MIN_UNEXPLAINED_RATIO * self.min_excess_count as f64 * self.duration_seconds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds 60 readings of `gauge`. Every `period` seconds, 4 RPCs complete with a total latency of `latency_sum`.
    fn create_detector(gauge: u64, period: u32, latency_sum: f64) -> GaugeLeakDetector {
        let mut detector = GaugeLeakDetector::default();
        for second in 1..=60 {
            let completed = OpCounters { op_count: 4.0, byte_count: 0.0, latency_sum };
            let completed = if second % period == 0 { completed } else { OpCounters::default() };
            detector.add_interval(second.into(), Some(gauge), completed);
        }
        detector
    }

    #[test]
    fn gauge_is_leaked_only_if_completions_do_not_explain_it() {
        for (description, gauge, period, latency_sum, expected) in [
            ("sparse fast RPCs", 2, 15, 0.01, 0),
            ("frequent fast RPCs", 1, 1, 0.01, 0),
            ("stall", 2, 100, 0.0, 2),
            ("two completions", 2, 25, 0.01, 2),
            ("saturation", 8, 1, 7.5, 8),
            ("slow RPCs", 4, 10, 40.0, 4),
            ("synchronous job", 1, 1, 0.9, 1),
        ] {
            assert_eq!(create_detector(gauge, period, latency_sum).subtract_leak(gauge), expected, "{description}");
        }
    }

    #[test]
    fn deep_queue_that_drains_in_order_is_not_leaked() {
        let mut detector = GaugeLeakDetector::default();
        for second in (0..60).map(f64::from) {
            detector.add_interval(second, Some(64), OpCounters { op_count: 1.0, byte_count: 0.0, latency_sum: second });
        }
        assert_eq!(detector.subtract_leak(64), 64);
    }

    #[test]
    fn rpcs_above_leak_are_counted_and_lower_gauge_reduces_leak() {
        let mut detector = create_detector(2, 1, 0.01);
        detector.add_interval(61.0, None, OpCounters::default());
        assert_eq!(detector.subtract_leak(5), 3);
        detector.add_interval(62.0, Some(0), OpCounters::default());
        assert_eq!(detector.subtract_leak(5), 5);
    }
}
