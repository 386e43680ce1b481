//! Keeps the highest-load operating point that a resource has shown for each mix of requests, and yields its capacity.

use serde::{Deserialize, Serialize};

use super::flow::RequestFlow;
use super::size_bin::MIN_REQUEST_BYTES;
use crate::regime::thresholds::Thresholds;
use crate::util::moving_average::update_weighted_mean;

/// The maximum number of operating points of a resource. A new point replaces the one that was updated least recently.
const MAX_POINT_COUNT: usize = 12;
/// The number of intervals over which the rate at capacity is averaged.
const CAPACITY_INTERVAL_COUNT: f64 = 4.0;
/// A difference of 1 in the share of a class is as large a change of mix as this number of doublings of the size.
const SHARE_DISTANCE: f64 = 4.0;

/// The composition of a flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestMix {
    /// The mean request size, at least `MIN_REQUEST_BYTES`.
    pub size_bytes: f64,
    /// The share of writes in the request count.
    pub write_share: f64,
    /// The share of metadata requests and flushes in the request count.
    pub metadata_share: f64,
}

impl RequestMix {
    fn from_flow(flow: &RequestFlow) -> Self {
        let total = flow.sum_all_classes();
        Self {
            size_bytes: total.get_mean_size().max(MIN_REQUEST_BYTES),
            write_share: flow.sum_write_classes().op_count / total.op_count,
            metadata_share: 1.0 - flow.sum_data_classes().op_count / total.op_count,
        }
    }

    /// Returns the difference from `other`, in doublings of the request size.
    fn compute_distance(self, other: Self) -> f64 {
        let share_difference =
            (self.write_share - other.write_share).abs() + (self.metadata_share - other.metadata_share).abs();
        (self.size_bytes / other.size_bytes).log2().abs() + SHARE_DISTANCE * share_difference
    }
}

/// The rate and the concurrency of a steady load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OperatingPoint {
    /// The composition of the load.
    #[serde(flatten)]
    pub mix: RequestMix,
    /// The number of requests per second.
    pub ops_per_second: f64,
    /// The mean number of requests in flight.
    pub concurrency: f64,
    /// Whether the load came from jobs that each wait for one request before they issue the next.
    pub is_closed_loop: bool,
    /// Whether the resource is proven to be saturated at this rate.
    pub is_capacity: bool,
}

impl OperatingPoint {
    /// Creates the point of `flow`, which has completions, with both flags false.
    pub fn from_flow(flow: &RequestFlow) -> Self {
        Self {
            mix: RequestMix::from_flow(flow),
            ops_per_second: flow.get_ops_per_second(),
            concurrency: flow.get_concurrency(),
            is_closed_loop: false,
            is_capacity: false,
        }
    }

    /// Returns whether `self` has the mix and the concurrency of `previous`, so that neither is a transition.
    pub fn is_steady_since(&self, previous: &Self, thresholds: &Thresholds) -> bool {
        self.mix.compute_distance(previous.mix) <= thresholds.same_mix_score
            && (self.concurrency - previous.concurrency).abs() <= thresholds.workload_change_fraction * self.concurrency
    }

    /// Returns a lower bound on the use of the capacity `self` by `load`. Larger requests cannot complete at a higher
    /// rate, and smaller requests cannot transfer more bytes.
    fn compute_usage_ratio(&self, load: &Self) -> f64 {
        load.ops_per_second / self.ops_per_second * (load.mix.size_bytes / self.mix.size_bytes).min(1.0)
    }

    /// Returns whether `other` has the same rate at a different concurrency. Only closed loops count, because an open
    /// loop keeps its rate at any latency.
    fn is_on_plateau_with(&self, other: &Self, thresholds: &Thresholds) -> bool {
        let concurrency_ratio = (self.concurrency / other.concurrency).max(other.concurrency / self.concurrency);
        self.is_closed_loop
            && other.is_closed_loop
            && concurrency_ratio >= thresholds.concurrency_step_ratio
            && (other.ops_per_second / self.ops_per_second - 1.0).abs() <= thresholds.rate_tolerance_fraction
    }
}

/// The operating point with the highest rate for each mix of requests, with the latest update last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OperatingPoints(pub(super) Vec<OperatingPoint>);

impl OperatingPoints {
    /// Merges `observed`, which is a steady load with a queue.
    pub fn learn_point(&mut self, observed: OperatingPoint, thresholds: &Thresholds) {
        let nearest_index = self.find_nearest_index(observed.mix, thresholds.same_mix_score, |_| true);
        let Some(mut point) = nearest_index.map(|index| self.0.remove(index)) else {
            if self.0.len() >= MAX_POINT_COUNT {
                self.0.remove(0);
            }
            self.0.push(observed);
            return;
        };
        let is_faster = point.compute_usage_ratio(&observed) > 1.0 + thresholds.rate_tolerance_fraction;
        if observed.is_capacity && point.is_capacity {
            let ops_per_second =
                update_weighted_mean(point.ops_per_second, observed.ops_per_second, 1.0, CAPACITY_INTERVAL_COUNT);
            point = OperatingPoint { ops_per_second, ..observed };
        } else if observed.is_capacity || is_faster {
            point = observed;
        } else if point.is_on_plateau_with(&observed, thresholds) {
            point.is_capacity = true;
        }
        self.0.push(point);
    }

    /// Returns the rate of `load` divided by the proven capacity for the same mix of requests.
    pub fn find_capacity_ratio(&self, load: &OperatingPoint, thresholds: &Thresholds) -> Option<f64> {
        let index = self.find_nearest_index(load.mix, thresholds.same_mix_score, |point| point.is_capacity)?;
        Some(self.0[index].compute_usage_ratio(load))
    }

    /// Returns whether more concurrency has given clearly more throughput than `load` has, at no lower latency. The
    /// resource has then not become slower, and has headroom even if its latency has risen.
    pub fn has_faster_point(&self, load: &OperatingPoint, thresholds: &Thresholds) -> bool {
        self.find_nearest_index(load.mix, thresholds.same_mix_score, |_| true).is_some_and(|index| {
            let point = &self.0[index];
            point.ops_per_second >= thresholds.concurrency_step_ratio * load.ops_per_second
                && point.concurrency / point.ops_per_second >= load.concurrency / load.ops_per_second
        })
    }

    /// Estimates the share of the capacity that `load` uses, from the most similar point at which the resource was
    /// saturated. `baseline_seconds` is the baseline latency of `load`, which can reveal a saturation afterwards.
    pub fn estimate_utilization(
        &self,
        load: &OperatingPoint,
        baseline_seconds: f64,
        thresholds: &Thresholds,
    ) -> Option<f64> {
        let is_saturated = |point: &OperatingPoint| {
            let offered_load = point.ops_per_second * baseline_seconds;
            let had_queue = point.mix.compute_distance(load.mix) <= thresholds.same_mix_score
                && offered_load >= thresholds.own_load_fraction
                && point.concurrency >= thresholds.saturated_latency_ratio * offered_load;
            point.is_capacity || had_queue
        };
        let index = self.find_nearest_index(load.mix, thresholds.similar_size_ratio.log2(), is_saturated)?;
        Some(self.0[index].compute_usage_ratio(load).min(1.0))
    }

    /// Returns whether every point has a positive size and rate. A stored point may be corrupt.
    pub fn is_valid(&self) -> bool {
        self.0.iter().all(|point| point.mix.size_bytes > 0.0 && point.ops_per_second > 0.0)
    }

    fn find_nearest_index(
        &self,
        mix: RequestMix,
        max_distance: f64,
        is_candidate: impl Fn(&OperatingPoint) -> bool,
    ) -> Option<usize> {
        let candidates = self.0.iter().enumerate().filter(|(_, point)| is_candidate(point));
        let distances = candidates.map(|(index, point)| (index, point.mix.compute_distance(mix)));
        let (index, distance) = distances.min_by(|(_, left), (_, right)| left.total_cmp(right))?;
        (distance <= max_distance).then_some(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_point(ops_per_second: f64, size_bytes: f64, concurrency: f64) -> OperatingPoint {
        OperatingPoint::from_flow(&RequestFlow::from_reads(ops_per_second, size_bytes, concurrency / ops_per_second))
    }

    #[test]
    fn same_rate_at_other_concurrency_is_capacity_only_for_closed_loops() {
        for (ops_per_second, concurrency, is_closed_loop, expected) in [
            (1480.0, 12.0, true, Some(0.5)),
            (1480.0, 12.0, false, None),
            (1480.0, 40.0, true, None),
            (400.0, 12.0, true, None),
        ] {
            let mut points = OperatingPoints::default();
            for point in [create_point(1500.0, 4096.0, 48.0), create_point(ops_per_second, 4096.0, concurrency)] {
                points.learn_point(OperatingPoint { is_closed_loop, ..point }, &Thresholds::default());
            }
            assert_eq!(
                points.find_capacity_ratio(&create_point(750.0, 4096.0, 1.0), &Thresholds::default()),
                expected,
                "{points:?}"
            );
        }
    }

    #[test]
    fn higher_rate_discards_capacity() {
        let mut points =
            OperatingPoints(vec![OperatingPoint { is_capacity: true, ..create_point(100.0, 4096.0, 8.0) }]);
        points.learn_point(create_point(800.0, 4096.0, 8.0), &Thresholds::default());
        assert_eq!(points.find_capacity_ratio(&create_point(100.0, 4096.0, 1.0), &Thresholds::default()), None);
    }

    #[test]
    fn utilization_needs_similar_point_that_had_queue() {
        let points = OperatingPoints(vec![create_point(1000.0, 4096.0, 16.0)]);
        for (size_bytes, baseline_seconds, expected) in
            [(4096.0, 0.002, Some(0.25)), (4096.0, 0.015, None), (1e6, 0.002, None)]
        {
            let load = create_point(250.0, size_bytes, 0.5);
            assert_eq!(points.estimate_utilization(&load, baseline_seconds, &Thresholds::default()), expected);
        }
    }

    #[test]
    fn faster_point_shows_headroom_unless_resource_has_become_slower() {
        let points = OperatingPoints(vec![create_point(700_000.0, 4096.0, 256.0)]);
        for (ops_per_second, concurrency, expected) in
            [(188_000.0, 32.0, true), (20_000.0, 32.0, false), (650_000.0, 128.0, false)]
        {
            let load = create_point(ops_per_second, 4096.0, concurrency);
            assert_eq!(points.has_faster_point(&load, &Thresholds::default()), expected, "{load:?}");
        }
    }

    #[test]
    fn point_count_is_bounded() {
        let mut points = OperatingPoints::default();
        for doubling_count in 0..20 {
            points
                .learn_point(create_point(10.0, 4096.0 * f64::from(1 << doubling_count), 2.0), &Thresholds::default());
        }
        assert_eq!(points.0.len(), MAX_POINT_COUNT);
    }
}
