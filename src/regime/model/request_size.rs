//! Reads the flows of a queue, and yields the size of the requests on which it has recently spent its time.

use super::flow::{DECAY_FACTOR, RequestFlow};
use crate::util::moving_average::add_with_decay;

/// A moving average of the request size, in which each interval counts by the time for which the queue was in use. A
/// commit cycle alternates a few large writes with many small ones, so a mean by request count would be unstable.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestSizeEstimator {
    weighted_size_sum: f64,
    data_weight: f64,
    metadata_weight: f64,
}

impl RequestSizeEstimator {
    /// Adds `flow`. `bytes_per_flush` replaces the request size if the flow consists mostly of flushes.
    pub fn add_flow(&mut self, flow: &RequestFlow, bytes_per_flush: Option<f64>) {
        let data = flow.sum_data_classes();
        let weight = flow.get_concurrency().clamp(f64::EPSILON, 1.0);
        let is_data = data.op_count > 0.0 && data.latency_sum >= flow.counters.metadata.latency_sum;
        let size_bytes = bytes_per_flush.or(is_data.then(|| data.get_mean_size()));
        let data_weight = if size_bytes.is_some() { weight } else { 0.0 };
        self.weighted_size_sum =
            add_with_decay(self.weighted_size_sum, data_weight * size_bytes.unwrap_or(0.0), DECAY_FACTOR);
        self.data_weight = add_with_decay(self.data_weight, data_weight, DECAY_FACTOR);
        self.metadata_weight = add_with_decay(self.metadata_weight, weight - data_weight, DECAY_FACTOR);
    }

    /// Returns the mean size in bytes, or `None` if most of the time went to metadata requests.
    pub fn get_mean_size(&self) -> Option<f64> {
        (self.data_weight > self.metadata_weight).then(|| self.weighted_size_sum / self.data_weight)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brief_small_requests_do_not_outweigh_slow_large_ones() {
        let mut estimator = RequestSizeEstimator::default();
        estimator.add_flow(&RequestFlow::from_reads(1.0, 1e6, 2.0), None);
        estimator.add_flow(&RequestFlow::from_reads(50.0, 4096.0, 0.01), None);
        assert_eq!(estimator.get_mean_size(), Some(502_048.0));
    }

    #[test]
    fn metadata_requests_have_no_size() {
        let mut flow = RequestFlow::from_reads(1.0, 4096.0, 0.001);
        flow.counters.metadata = RequestFlow::from_reads(100.0, 0.0, 0.01).counters.read;
        let mut estimator = RequestSizeEstimator::default();
        estimator.add_flow(&flow, None);
        assert_eq!(estimator.get_mean_size(), None);
    }
}
