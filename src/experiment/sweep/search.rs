//! Finds the knee by bisection. Reads the points measured so far, and yields the next job count to measure.

use super::conclusion::find_knee;
use super::report::SweepPoint;

/// The upper bound of the job count in the bisection, equal to the core count of six 8-core nodes.
pub const MAX_JOB_COUNT: usize = 48;
/// The number of `SweepPoint`s that `estimate_sweep_duration` assumes for the bisection.
pub const EXPECTED_POINT_COUNT: usize = 7;
/// The maximum number of job counts that `get_comparison_job_counts` returns.
pub const COMPARISON_POINT_COUNT: usize = 3;
/// The ratio of the upper to the lower job count at which the bisection stops. Closer job counts differ in efficiency
/// by less than the measurement noise.
const RESOLUTION_RATIO: f64 = 1.1;

/// Returns the job count to measure after `points`, which are sorted by job count. `None` once the knee is found.
pub fn get_next_job_count(points: &[SweepPoint]) -> Option<usize> {
    match points {
        [] => return Some(1),
        [_] => return Some(MAX_JOB_COUNT),
        _ => {}
    }
    let low_count = find_knee(points)?.job_count;
    let high_count = points.iter().find(|point| point.job_count > low_count)?.job_count;
    // The midpoint is the geometric mean, because efficiency decreases with the ratio of the job counts.
    let middle_count = ((low_count * high_count) as f64).sqrt().round() as usize;
    (high_count > low_count + 1 && high_count as f64 > RESOLUTION_RATIO * low_count as f64)
        .then(|| middle_count.clamp(low_count + 1, high_count - 1))
}

/// Returns the job counts at which other series are compared with the searched `points`: 1, the knee and
/// `MAX_JOB_COUNT`.
pub fn get_comparison_job_counts(points: &[SweepPoint]) -> Vec<usize> {
    let mut counts = vec![1, find_knee(points).map_or(1, |knee| knee.job_count), MAX_JOB_COUNT];
    counts.dedup();
    counts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::sweep::InputMode;

    /// Returns the points of a search on storage that serves `capacity` jobs without saturation.
    fn run_search(capacity: f64) -> Vec<SweepPoint> {
        let mut points = Vec::new();
        while let Some(job_count) = get_next_job_count(&points) {
            points.push(SweepPoint {
                mode: InputMode::Direct,
                job_count,
                buffer_bytes: 4096,
                efficiency: 0.2 * (capacity / job_count as f64).min(1.0),
                events_per_second: 0.0,
                bytes_per_second: 0.0,
                label: Default::default(),
            });
            points.sort_by_key(|point| point.job_count);
        }
        points
    }

    #[test]
    fn search_with_any_capacity_finds_knee_within_10_percent_in_9_points() {
        for capacity in 1..=40 {
            let points = run_search(capacity.into());
            let expected = (f64::from(capacity) / 0.85 + 1e-9).floor();
            let knee = find_knee(&points).unwrap().job_count as f64;
            assert!(
                knee <= expected && knee * 1.1 >= expected && points.len() <= 9,
                "capacity {capacity}: expected a knee within 10% of {expected} in at most 9 points, got {points:?}"
            );
        }
    }

    #[test]
    fn search_without_knee_measures_only_min_and_max_job_count() {
        let points = run_search(100.0);
        assert_eq!(points.len(), 2);
        assert_eq!(get_comparison_job_counts(&points), [1, MAX_JOB_COUNT]);
    }
}
