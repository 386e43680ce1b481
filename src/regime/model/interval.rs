//! Reads two samples of a queue, and yields the interval between them.

use strum::VariantArray;

use super::flow::{RequestFlow, is_majority};
use super::op_class::OpClass;
use super::queue_sample::{LatencyMeasurementMethod, QueueDepthCounter, QueueSample, QueueTraits};
use crate::regime::thresholds::Thresholds;
use crate::util::moving_average::update_weighted_mean;

/// The resolution of a disk's busy time, which the kernel counts in timer ticks.
const TIMER_TICK_SECONDS: f64 = 0.004;

/// The measurements between two samples of a queue.
#[derive(Clone, Copy, Debug)]
pub struct QueueInterval {
    /// The properties of the queue.
    pub traits: QueueTraits,
    /// The end of the interval, in seconds on the monotonic clock.
    pub end_time: f64,
    /// The counts, bytes and latency sums of the requests that completed in the interval.
    pub flow: RequestFlow,
    /// The mean number of requests in flight when a request is submitted, including that request. A burst has a high
    /// `queue_depth` and a low concurrency.
    pub queue_depth: f64,
    /// The fraction of the time with at least one request in flight. Only disks measure this value.
    pub busy_fraction: Option<f64>,
    /// The in-flight gauge at the start of the interval.
    pub in_flight_at_start: u64,
    /// The in-flight gauge at the end of the interval.
    pub in_flight_at_end: u64,
    /// A lower bound on the number of requests that were outstanding throughout the interval.
    pub uncompleted_count: f64,
    /// The variance of the in-flight gauge divided by its mean, over the current workload.
    pub variance_to_mean_ratio: f64,
}

impl QueueInterval {
    /// Computes the interval from `previous` to `current`, and adds the gauge of `current` to `dispersion`.
    pub fn from_samples(
        previous: &QueueSample,
        current: &QueueSample,
        dispersion: &mut DispersionEstimator,
        thresholds: &Thresholds,
    ) -> Self {
        let duration_seconds = current.read_time - previous.read_time;
        let mut flow = RequestFlow::from_counters(&previous.requests, &current.requests, duration_seconds);
        if current.traits.latency_timing == LatencyMeasurementMethod::Sampled {
            // By Little's law, latency = requests in flight / request rate.
            let latency_seconds =
                current.in_flight as f64 * duration_seconds / flow.sum_all_classes().op_count.max(1.0);
            for &op_class in OpClass::VARIANTS {
                flow.counters[op_class].latency_sum = flow.counters[op_class].op_count * latency_seconds;
            }
        }
        let total = flow.sum_all_classes();
        let mut busy_fraction = None;
        let queue_depth = match (previous.depth, current.depth) {
            (QueueDepthCounter::BusyTime { seconds: previous_seconds }, QueueDepthCounter::BusyTime { seconds }) => {
                let busy_seconds = seconds - previous_seconds;
                busy_fraction = Some(busy_seconds / duration_seconds);
                total.latency_sum / busy_seconds.max(TIMER_TICK_SECONDS)
            }
            (
                QueueDepthCounter::DepthAtSend { depth_sum: previous_depth_sum, send_count: previous_send_count },
                QueueDepthCounter::DepthAtSend { depth_sum, send_count },
            ) if send_count > previous_send_count && depth_sum > previous_depth_sum => {
                (depth_sum - previous_depth_sum) / (send_count - previous_send_count)
            }
            // A request that is longer than the interval adds its total latency at completion, which overstates the
            // concurrency. The depth cannot exceed the number of requests.
            _ => flow.get_concurrency().min(total.op_count + current.in_flight as f64),
        };
        let min_outstanding_count = previous.outstanding_count.min(current.outstanding_count) as f64;
        Self {
            traits: current.traits,
            end_time: current.read_time,
            flow,
            queue_depth: queue_depth.max(1.0),
            busy_fraction,
            in_flight_at_start: previous.in_flight,
            in_flight_at_end: current.in_flight,
            uncompleted_count: (min_outstanding_count - total.op_count).max(0.0),
            variance_to_mean_ratio: dispersion.add_reading(flow.get_concurrency(), current.in_flight, thresholds),
        }
    }

    /// Returns the mean number of requests in flight. The latency sum omits requests that have not completed.
    pub fn get_concurrency(&self) -> f64 {
        self.flow.get_concurrency().max(self.uncompleted_count)
    }

    /// Returns whether requests were in flight throughout the interval, instead of in bursts.
    pub fn is_sustained(&self, thresholds: &Thresholds) -> bool {
        let concurrency = self.get_concurrency();
        match self.busy_fraction {
            // From Linux 5.0 to 6.9 the busy time undercounts long requests, so a standing queue is sustained too.
            // Bursts that coincide with the samples have a concurrency far below the gauge.
            Some(busy_fraction) => {
                let min_in_flight = self.in_flight_at_start.min(self.in_flight_at_end) as f64;
                let has_standing_queue =
                    min_in_flight >= thresholds.min_queue_request_count && is_majority(concurrency, min_in_flight);
                busy_fraction >= thresholds.sustained_busy_fraction || has_standing_queue
            }
            None if self.traits.has_in_flight_gauge => self.in_flight_at_end > 0,
            // In a burst, `queue_depth` is much higher than `concurrency`.
            None => concurrency >= thresholds.sustained_busy_fraction * (self.queue_depth - 1.0),
        }
    }

    /// Returns whether the load is sustained and requests overlap.
    pub fn has_queue(&self, thresholds: &Thresholds) -> bool {
        self.get_concurrency() >= thresholds.min_queue_request_count && self.is_sustained(thresholds)
    }

    /// Estimates the fraction of their time for which the jobs that issue the requests are blocked, from 0 to 1.
    ///
    /// At equal concurrency, the in-flight count has a lower variance for synchronous jobs than for asynchronous
    /// (Poisson) arrivals.
    pub fn estimate_wait_fraction(&self, thresholds: &Thresholds) -> f64 {
        let concurrency = self.flow.get_concurrency();
        let wait_fraction = match self.busy_fraction {
            Some(busy_fraction) if concurrency <= thresholds.max_idle_test_request_count => {
                // The result is 1 if the disk's idle fraction is closer to the synchronous model, and 0 otherwise.
                let synchronous_idle_fraction = (1.0 - concurrency).max(0.0);
                let poisson_idle_fraction = (-concurrency).exp();
                f64::from(1.0 - busy_fraction < synchronous_idle_fraction.midpoint(poisson_idle_fraction))
            }
            // For N synchronous jobs the in-flight count is binomial, so variance / mean = 1 - wait fraction.
            Some(_) => 1.0 - self.variance_to_mean_ratio,
            // A synchronous request is submitted while only the other jobs have requests in flight, so `queue_depth` =
            // 1 + concurrency - wait fraction.
            None => 1.0 + concurrency - self.queue_depth,
        };
        wait_fraction.min(concurrency).clamp(0.0, 1.0)
    }

    /// Returns whether the requests come from jobs that each wait for one request before they issue the next.
    pub fn is_closed_loop(&self, thresholds: &Thresholds) -> bool {
        self.estimate_wait_fraction(thresholds) >= thresholds.io_bound_fraction
    }

    /// Creates an interval of a busy rotational disk, in which `queue_depth` requests are always in flight.
    #[cfg(test)]
    pub fn from_flow(flow: RequestFlow, queue_depth: f64) -> Self {
        Self {
            traits: QueueTraits {
                medium: super::prior::StorageMedium::Rotational,
                latency_timing: LatencyMeasurementMethod::Microseconds,
                has_in_flight_gauge: true,
                has_housekeeping: true,
                serves_metadata: false,
            },
            end_time: 1.0,
            flow,
            queue_depth,
            busy_fraction: Some(1.0),
            in_flight_at_start: queue_depth as u64,
            in_flight_at_end: queue_depth as u64,
            uncompleted_count: 0.0,
            variance_to_mean_ratio: 0.0,
        }
    }
}

/// Estimates [`QueueInterval::variance_to_mean_ratio`] from one gauge reading per interval.
#[derive(Clone, Copy, Debug, Default)]
pub struct DispersionEstimator {
    /// The `concurrency` argument of the `add_reading` call that last reset the estimator.
    initial_concurrency: f64,
    reading_count: f64,
    variance_to_mean_ratio: f64,
}

impl DispersionEstimator {
    /// Adds the gauge reading `in_flight`, whose expected value is `concurrency`. Returns the updated ratio.
    fn add_reading(&mut self, concurrency: f64, in_flight: u64, thresholds: &Thresholds) -> f64 {
        if (concurrency - self.initial_concurrency).abs() > thresholds.workload_change_fraction * concurrency {
            *self = Self { initial_concurrency: concurrency, ..Self::default() };
        }
        self.reading_count = (self.reading_count + 1.0).min(thresholds.dispersion_reading_count);
        let ratio = (in_flight as f64 - concurrency).powi(2) / concurrency.max(1.0);
        self.variance_to_mean_ratio = update_weighted_mean(self.variance_to_mean_ratio, ratio, 1.0, self.reading_count);
        self.variance_to_mean_ratio
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wait_fraction_separates_synchronous_jobs_from_random_arrivals() {
        for (concurrency, busy_fraction, queue_depth, variance_to_mean_ratio, expected) in [
            (1.0, Some(0.99), 1.0, 0.0, true),
            (1.0, Some(0.63), 1.6, 1.0, false),
            (16.0, Some(1.0), 16.0, 0.0, true),
            (16.0, Some(1.0), 16.0, 1.0, false),
            (4.0, None, 4.0, 0.0, true),
            (4.0, None, 5.0, 0.0, false),
        ] {
            let flow = RequestFlow::from_reads(100.0 * concurrency, 4096.0, 0.01);
            let interval =
                QueueInterval { busy_fraction, variance_to_mean_ratio, ..QueueInterval::from_flow(flow, queue_depth) };
            assert_eq!(interval.is_closed_loop(&Thresholds::default()), expected, "{interval:?}");
        }
    }

    #[test]
    fn bursts_that_coincide_with_samples_are_not_sustained() {
        for (latency_seconds, expected) in [(0.07, true), (0.01, false)] {
            let flow = RequestFlow::from_reads(100.0, 4096.0, latency_seconds);
            let interval = QueueInterval { busy_fraction: Some(0.3), ..QueueInterval::from_flow(flow, 8.0) };
            assert_eq!(interval.is_sustained(&Thresholds::default()), expected, "{interval:?}");
        }
    }
}
