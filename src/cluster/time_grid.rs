//! Divides a time range into equal steps, and converts the result of a range query to one value for each step.

use super::Series;

/// Consecutive steps of equal length. A range query is evaluated at the end of each step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeGrid {
    /// The start of the first step, in Unix seconds.
    pub start_seconds: i64,
    /// The length of a step, at least 1.
    pub step_seconds: i64,
    /// The number of steps, at least 1.
    pub step_count: usize,
}

impl TimeGrid {
    /// Creates a grid that ends at `end_seconds` and starts no later than `start_seconds`. It has at most
    /// `max_step_count` steps, whose length is a multiple of `unit_seconds`.
    pub(super) fn new(start_seconds: i64, end_seconds: i64, unit_seconds: u64, max_step_count: usize) -> Self {
        let span_seconds = (end_seconds - start_seconds).max(1) as u64;
        let step_seconds = span_seconds.div_ceil(max_step_count as u64).next_multiple_of(unit_seconds);
        let step_count = span_seconds.div_ceil(step_seconds);
        Self {
            start_seconds: end_seconds - (step_count * step_seconds) as i64,
            step_seconds: step_seconds as i64,
            step_count: step_count as usize,
        }
    }

    /// Returns the start of the step `index` in Unix seconds. For `step_count`, that is the end of the grid.
    pub fn get_step_start(&self, index: usize) -> i64 {
        self.start_seconds + index as i64 * self.step_seconds
    }

    /// Returns the end of the step `index` in Unix seconds.
    pub fn get_step_end(&self, index: usize) -> i64 {
        self.get_step_start(index + 1)
    }

    /// Returns the value of `series` in each step, or `None` for a step without a value.
    pub(super) fn list_values(&self, series: &Series) -> Vec<Option<f64>> {
        let mut values = vec![None; self.step_count];
        for point in &series.points {
            let index = ((point.time_seconds - self.start_seconds as f64) / self.step_seconds as f64).ceil() - 1.0;
            if (0.0..self.step_count as f64).contains(&index) {
                values[index as usize] = Some(point.value);
            }
        }
        values
    }

    /// Returns the value of `series` in each step, or 0 for a step without a value.
    pub(super) fn list_values_or_zero(&self, series: &Series) -> Vec<f64> {
        self.list_values(series).into_iter().map(Option::unwrap_or_default).collect()
    }

    /// Returns the increase of a counter in each step. `maxima` has the counter's maximum in each step.
    ///
    /// The first value is an increase from 0, unless it is in a step before `first_counted_index`. A decrease is a
    /// reset to 0. An increase over steps without a value is distributed evenly over them.
    pub(super) fn compute_increases(&self, maxima: &Series, first_counted_index: usize) -> Vec<f64> {
        let mut increases = vec![0.0; self.step_count];
        let mut previous: Option<(usize, f64)> = None;
        for (index, value) in self.list_values(maxima).into_iter().enumerate() {
            let Some(value) = value else { continue };
            match previous {
                _ if index < first_counted_index => {}
                Some((previous_index, previous_value)) if value >= previous_value => {
                    let increase_per_step = (value - previous_value) / (index - previous_index) as f64;
                    increases[previous_index + 1..=index].fill(increase_per_step);
                }
                _ => increases[index] = value,
            }
            previous = Some((index, value));
        }
        increases
    }

    /// Returns the sum of `rows` in each step.
    pub(super) fn sum_rows(&self, rows: impl IntoIterator<Item = impl AsRef<[f64]>>) -> Vec<f64> {
        let mut sums = vec![0.0; self.step_count];
        for row in rows {
            for (sum, value) in sums.iter_mut().zip(row.as_ref()) {
                *sum += value;
            }
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cluster::query::create_test_series;
    use crate::util::create_proptest_config;

    const GRID: TimeGrid = TimeGrid { start_seconds: 0, step_seconds: 10, step_count: 5 };

    #[test]
    fn increases_include_first_value_and_values_after_reset() {
        let maxima = create_test_series("", [(20, 4.0), (30, 9.0), (40, 2.0), (50, 3.0)]);
        assert_eq!(GRID.compute_increases(&maxima, 0), [0.0, 4.0, 5.0, 2.0, 1.0]);
        assert_eq!(GRID.compute_increases(&maxima, 2), [0.0, 0.0, 5.0, 2.0, 1.0]);
    }

    #[test]
    fn increase_over_missing_steps_is_distributed_and_counted_once() {
        let maxima = create_test_series("", [(10, 1.0), (40, 7.0)]);
        assert_eq!(GRID.compute_increases(&maxima, 0), [1.0, 2.0, 2.0, 2.0, 0.0]);
    }

    #[test]
    fn points_outside_grid_are_ignored() {
        let series = create_test_series("", [(0, 1.0), (50, 2.0), (60, 3.0)]);
        assert_eq!(GRID.list_values(&series), [None, None, None, None, Some(2.0)]);
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn grid_covers_range_within_step_limit(span in 1..40_000_000i64, unit in 1..60u64, max_count in 1..1000usize) {
            let grid = TimeGrid::new(1000, 1000 + span, unit, max_count);
            prop_assert!(grid.step_count <= max_count && (grid.step_seconds as u64).is_multiple_of(unit));
            prop_assert!(grid.start_seconds <= 1000 && grid.get_step_end(0) > 1000);
            prop_assert_eq!(grid.get_step_start(grid.step_count), 1000 + span);
        }
    }
}
