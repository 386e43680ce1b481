//! Reads two sets of request counters, and yields the rates, latency and concurrency between them.

use strum::VariantArray;

use super::op_class::{OpClass, PerOpClass};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::ResourceLoad;
use crate::util::ReadWrite;
use crate::util::moving_average::add_with_decay;

/// The maximum time between two samples from which rates are computed. A longer gap (a suspend, a stopped process)
/// resets the trackers.
pub const MAX_SAMPLE_GAP_SECONDS: f64 = 30.0;
/// The decay per sample of a moving average, which therefore reflects the last two or three samples.
pub const DECAY_FACTOR: f64 = 0.5;
/// The minimum fraction of the request count at which `get_request_noun` returns the noun of a single `OpClass`.
const DOMINANT_CLASS_FRACTION: f64 = 0.9;

/// Returns whether `part` is at least half of `whole`.
pub fn is_majority(part: f64, whole: f64) -> bool {
    2.0 * part >= whole
}

/// The count, total bytes and total latency of completed requests.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OpCounters {
    /// The number of completed requests.
    pub op_count: f64,
    /// The bytes that the requests transferred.
    pub byte_count: f64,
    /// The sum of the requests' latencies, in seconds.
    pub latency_sum: f64,
}

impl OpCounters {
    /// Returns the mean request size in bytes.
    pub fn get_mean_size(self) -> f64 {
        self.byte_count / self.op_count
    }

    /// Returns the mean request latency in seconds.
    pub fn get_mean_latency(self) -> f64 {
        self.latency_sum / self.op_count
    }

    /// Returns the increase since `previous`. Lustre does not update a request's latency and bytes atomically, so a
    /// negative difference becomes 0.
    pub fn subtract_saturating(self, previous: Self) -> Self {
        self.combine_fields(previous, |current, previous| (current - previous).max(0.0))
    }

    /// Applies `combine` to each pair of corresponding fields of `self` and `other`.
    fn combine_fields(self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            op_count: combine(self.op_count, other.op_count),
            byte_count: combine(self.byte_count, other.byte_count),
            latency_sum: combine(self.latency_sum, other.latency_sum),
        }
    }
}

impl std::ops::Add for OpCounters {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine_fields(other, |left, right| left + right)
    }
}

/// The requests that completed during a time span.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestFlow {
    /// The time in seconds over which `counters` accumulated.
    pub duration_seconds: f64,
    /// The completed requests of each class.
    pub counters: PerOpClass<OpCounters>,
}

impl RequestFlow {
    /// Creates the flow between the cumulative counters `previous` and `current`.
    pub fn from_counters(
        previous: &PerOpClass<OpCounters>,
        current: &PerOpClass<OpCounters>,
        duration_seconds: f64,
    ) -> Self {
        let mut counters = PerOpClass::default();
        for &op_class in OpClass::VARIANTS {
            counters[op_class] = current[op_class].subtract_saturating(previous[op_class]);
        }
        Self { duration_seconds, counters }
    }

    /// Returns the sum over all classes.
    pub fn sum_all_classes(&self) -> OpCounters {
        self.sum_data_classes() + self.counters.metadata + self.counters.flush
    }

    /// Returns the sum over reads and writes.
    pub fn sum_data_classes(&self) -> OpCounters {
        self.counters.read + self.sum_write_classes()
    }

    /// Returns the sum over write-back and synchronous writes.
    pub fn sum_write_classes(&self) -> OpCounters {
        self.counters.write + self.counters.sync_write
    }

    /// Returns the bytes read and written.
    pub fn get_transferred_bytes(&self) -> ReadWrite<f64> {
        ReadWrite::new(self.counters.read.byte_count, self.sum_write_classes().byte_count)
    }

    /// Moves the requests of `OpClass::Write` to `OpClass::SyncWrite`.
    pub fn mark_writes_synchronous(&mut self) {
        self.counters.sync_write = self.sum_write_classes();
        self.counters.write = OpCounters::default();
    }

    /// Iterates over the classes in which at least one request completed.
    pub fn iter_active_classes(&self) -> impl Iterator<Item = (OpClass, OpCounters)> {
        let all_classes = OpClass::VARIANTS.iter().map(|&op_class| (op_class, self.counters[op_class]));
        all_classes.filter(|(_, counters)| counters.op_count > 0.0)
    }

    /// Returns the class with the highest latency sum, or `None` if no request completed.
    pub fn find_dominant_class(&self) -> Option<(OpClass, OpCounters)> {
        self.iter_active_classes().max_by(|(_, left), (_, right)| left.latency_sum.total_cmp(&right.latency_sum))
    }

    /// Returns whether at least one request completed.
    pub fn has_completions(&self) -> bool {
        self.sum_all_classes().op_count > 0.0
    }

    /// Returns the number of completed requests per second.
    pub fn get_ops_per_second(&self) -> f64 {
        self.sum_all_classes().op_count / self.duration_seconds
    }

    /// Returns the mean number of requests in flight. By Little's law, that is `latency_sum / duration_seconds`.
    pub fn get_concurrency(&self) -> f64 {
        self.sum_all_classes().latency_sum / self.duration_seconds
    }

    /// Returns whether writes have nearly all of the latency sum.
    pub fn is_mostly_writes(&self, thresholds: &Thresholds) -> bool {
        self.sum_write_classes().latency_sum >= thresholds.write_dominance_fraction * self.sum_all_classes().latency_sum
    }

    /// Multiplies `self` by `DECAY_FACTOR` and adds `newer`.
    pub fn add_with_decay(&mut self, newer: &Self) {
        self.duration_seconds = add_with_decay(self.duration_seconds, newer.duration_seconds, DECAY_FACTOR);
        let update_sum = |sum, value| add_with_decay(sum, value, DECAY_FACTOR);
        for &op_class in OpClass::VARIANTS {
            self.counters[op_class] = self.counters[op_class].combine_fields(newer.counters[op_class], update_sum);
        }
    }

    /// Returns the plural noun for the dominant class of request, or `requests` for a mixed flow.
    pub fn get_request_noun(&self) -> &'static str {
        let nouns = [
            ("reads", self.counters.read),
            ("writes", self.sum_write_classes()),
            ("metadata requests", self.counters.metadata),
            ("flushes", self.counters.flush),
        ];
        let total_count = self.sum_all_classes().op_count;
        let dominant =
            nouns.into_iter().find(|(_, counters)| counters.op_count / total_count >= DOMINANT_CLASS_FRACTION);
        dominant.map_or("requests", |(noun, _)| noun)
    }

    /// Converts the sums to rates and means. The baseline latency and the utilization of the result are `None`.
    pub fn to_load(self) -> ResourceLoad {
        let total = self.sum_all_classes();
        let data = self.sum_data_classes();
        let is_mostly_metadata = self.counters.metadata.latency_sum > data.latency_sum;
        let compute_rate = |sum| (self.duration_seconds > 0.0).then(|| sum / self.duration_seconds);
        ResourceLoad {
            operations_per_second: compute_rate(total.op_count),
            bytes_per_second: compute_rate(total.byte_count),
            request_bytes: (data.op_count > 0.0 && !is_mostly_metadata).then(|| data.get_mean_size()),
            latency_seconds: (total.op_count > 0.0).then(|| total.get_mean_latency()),
            concurrency: compute_rate(total.latency_sum),
            ..ResourceLoad::default()
        }
    }

    /// Creates one second of `op_count` reads, each of `size_bytes` and with `latency_seconds`.
    #[cfg(test)]
    pub fn from_reads(op_count: f64, size_bytes: f64, latency_seconds: f64) -> Self {
        let read = OpCounters { op_count, byte_count: op_count * size_bytes, latency_sum: op_count * latency_seconds };
        Self { duration_seconds: 1.0, counters: PerOpClass { read, ..PerOpClass::default() } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decreased_counter_yields_zero_and_concurrency_follows_from_latency_sum() {
        let previous = RequestFlow::from_reads(100.0, 8192.0, 0.5).counters;
        let current = RequestFlow::from_reads(120.0, 4096.0, 0.5).counters;
        let flow = RequestFlow::from_counters(&previous, &current, 2.0);
        assert_eq!(
            (flow.get_ops_per_second(), flow.counters.read.byte_count, flow.get_concurrency()),
            (10.0, 0.0, 5.0)
        );
    }
}
