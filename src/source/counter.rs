//! Converts kernel counters that reset, wrap or decrease into monotonic totals.

/// A non-decreasing total of the increases of a raw kernel counter. The first raw value counts as an increase.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counter {
    total: u64,
    last_raw_value: u64,
}

impl Counter {
    /// Returns the sum of all increases of the raw counter.
    pub fn total(self) -> u64 {
        self.total
    }

    /// Whether `raw_value` is less than `last_raw_value`, which indicates a counter reset.
    pub fn is_reset_by(self, raw_value: u64) -> bool {
        raw_value < self.last_raw_value
    }

    /// Sets `last_raw_value` to 0 after a kernel counter reset, so that the next increase equals the next raw value.
    pub fn record_reset(&mut self) {
        self.last_raw_value = 0;
    }

    /// Updates `total` from the `raw_value` of a counter that decreases only on a reset to 0. Returns the increase.
    pub fn update_total(&mut self, raw_value: u64) -> u64 {
        let increase = raw_value.checked_sub(self.last_raw_value).unwrap_or(raw_value);
        self.add_increase(raw_value, increase);
        increase
    }

    /// Updates `total` from the `raw_value` of a wrapping 32-bit counter. A decrease by at most 2^31 adds 0.
    pub fn update_wrapping_total(&mut self, raw_value: u64) {
        let increase = raw_value.checked_sub(self.last_raw_value).unwrap_or_else(|| {
            let wrapped_increase = raw_value.wrapping_sub(self.last_raw_value) as u32;
            if wrapped_increase < 1 << 31 { wrapped_increase.into() } else { 0 }
        });
        self.add_increase(raw_value, increase);
    }

    /// Updates `total` from a non-monotonic counter, such as iowait. A `raw_value` below `last_raw_value` is ignored,
    /// unless `raw_value < last_raw_value / 2`, which counts as a reset.
    pub fn update_monotonic_total(&mut self, raw_value: u64) {
        if raw_value >= self.last_raw_value || raw_value < self.last_raw_value / 2 {
            self.update_total(raw_value);
        }
    }

    fn add_increase(&mut self, raw_value: u64, increase: u64) {
        self.last_raw_value = raw_value;
        self.total = self.total.saturating_add(increase);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn update_after_decrease_adds_raw_value() {
        let mut counter = Counter::default();
        assert_eq!([10, 15, 15, 3].map(|raw_value| counter.update_total(raw_value)), [10, 5, 0, 3]);
        assert_eq!(counter.total(), 18);
    }

    #[test]
    fn update_after_recorded_reset_adds_raw_value() {
        let mut counter = Counter::default();
        counter.update_total(10);
        counter.record_reset();
        assert_eq!((counter.update_total(12), counter.total()), (12, 22));
    }

    #[test]
    fn total_saturates_at_maximum() {
        let mut counter = Counter::default();
        counter.update_total(u64::MAX);
        counter.update_total(1);
        assert_eq!(counter.total(), u64::MAX);
    }

    #[test]
    fn wrapping_update_with_decrease_below_half_range_adds_zero() {
        let mut counter = Counter::default();
        let totals = [1000, 990, 995].map(|raw_value| {
            counter.update_wrapping_total(raw_value);
            counter.total()
        });
        assert_eq!(totals, [1000, 1000, 1005]);
    }

    #[test]
    fn monotonic_update_treats_only_decrease_below_half_as_reset() {
        let mut counter = Counter::default();
        let totals = [100, 99, 101, 50, 49].map(|raw_value| {
            counter.update_monotonic_total(raw_value);
            counter.total()
        });
        assert_eq!(totals, [100, 100, 101, 101, 150]);
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn wrapping_total_equals_sum_of_increases(increases in vec(0..1u64 << 31, 1..20)) {
            let mut counter = Counter::default();
            let mut expected_total = 0;
            for increase in increases {
                expected_total += increase;
                counter.update_wrapping_total(expected_total % (1 << 32));
                prop_assert_eq!(counter.total(), expected_total);
            }
        }
    }
}
