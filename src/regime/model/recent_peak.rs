//! Reads a gauge once per interval, and yields its highest recent value.
//!
//! A gauge that oscillates below a limit, such as the dirty data of a write cache, is at that limit in only some samples.

use crate::regime::thresholds::Thresholds;

/// The highest value of a gauge, which is held for `enter_vote_count` further intervals.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecentPeak {
    value: f64,
    /// The number of further readings for which `value` is held.
    remaining_count: f64,
}

impl RecentPeak {
    /// Adds `reading`, and returns the peak.
    pub fn add_reading(&mut self, reading: f64, thresholds: &Thresholds) -> f64 {
        if reading >= self.value || self.remaining_count <= 0.0 {
            *self = Self { value: reading, remaining_count: thresholds.enter_vote_count };
        } else {
            self.remaining_count -= 1.0;
        }
        self.value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peak_is_held_for_four_further_readings() {
        let mut peak = RecentPeak::default();
        let peaks =
            [-3.0, 5.0, 1.0, 1.0, 1.0, 1.0, 2.0, 7.0].map(|reading| peak.add_reading(reading, &Thresholds::default()));
        assert_eq!(peaks, [-3.0, 5.0, 5.0, 5.0, 5.0, 5.0, 2.0, 7.0]);
    }
}
