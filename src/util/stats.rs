//! Descriptive statistics.

/// Returns the median of `values`, or `None` if `values` is empty.
pub fn compute_median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let upper_middle = *values.get(values.len() / 2)?;
    let lower_middle = values[(values.len() - 1) / 2];
    Some(f64::midpoint(upper_middle, lower_middle))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_of_even_count_is_midpoint_of_middle_values() {
        assert_eq!(compute_median(vec![]), None);
        assert_eq!(compute_median(vec![9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(compute_median(vec![9.0, 1.0, 2.0, 3.0]), Some(2.5));
    }
}
