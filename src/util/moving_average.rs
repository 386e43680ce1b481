//! The two update steps of an exponential moving average.
//!
//! A caller either keeps decayed sums and divides them on demand ([`add_with_decay`]), or keeps the mean itself
//! together with its total weight ([`update_weighted_mean`]).

/// Returns `sum * decay_factor + value`.
///
/// The ratio of two sums that decay with the same `decay_factor` is an exponential moving average.
pub fn add_with_decay(sum: f64, value: f64, decay_factor: f64) -> f64 {
    sum * decay_factor + value
}

/// Returns `mean + (value - mean) * weight / total_weight`, the incremental update of a weighted mean.
///
/// `total_weight` includes `weight`. The result is the arithmetic mean while `total_weight` is the sum of all weights,
/// and an exponential moving average once the caller caps or decays `total_weight`.
pub fn update_weighted_mean(mean: f64, value: f64, weight: f64, total_weight: f64) -> f64 {
    mean + (value - mean) * weight / total_weight
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decayed_sum_weights_older_values_less() {
        let sum = [8.0, 4.0, 1.0].into_iter().fold(0.0, |sum, value| add_with_decay(sum, value, 0.5));
        assert_eq!(sum, 8.0 / 4.0 + 4.0 / 2.0 + 1.0);
    }

    #[test]
    fn weighted_mean_with_full_total_weight_equals_arithmetic_mean() {
        assert_eq!(update_weighted_mean(0.0, 10.0, 3.0, 3.0), 10.0);
        assert_eq!(update_weighted_mean(10.0, 50.0, 1.0, 4.0), 20.0);
    }
}
