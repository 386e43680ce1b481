//! Maps data values to positions on an axis, and selects the ticks.

use crate::util::format::{format_byte_rate, format_duration, format_number};

/// One axis of a chart. A position is a percentage of the axis length, from the left or from the bottom.
pub struct ChartAxis {
    /// The axis title, or an empty string for none.
    pub title: &'static str,
    /// The ticks, each of which also has a grid line.
    pub ticks: Vec<AxisTick>,
    scale: AxisScale,
}

/// A labelled position on an axis.
pub struct AxisTick {
    /// The position as a percentage of the axis length.
    pub position: f64,
    /// The data value at `position`, formatted for display.
    pub label: String,
}

#[derive(Clone, Copy)]
enum AxisScale {
    Linear { min: f64, max: f64 },
    Logarithmic { min: f64, max: f64 },
}

impl AxisScale {
    fn get_position(self, value: f64) -> f64 {
        let fraction = match self {
            Self::Linear { min, max } => (value - min) / (max - min),
            Self::Logarithmic { min, max } => (value / min).ln() / (max / min).ln(),
        };
        100.0 * fraction.clamp(0.0, 1.0)
    }

    fn get_value(self, fraction: f64) -> f64 {
        match self {
            Self::Linear { min, max } => min + (max - min) * fraction,
            Self::Logarithmic { min, max } => min * (max / min).powf(fraction),
        }
    }
}

impl ChartAxis {
    /// Creates a linear axis from 0 to `peak` rounded up by `round_up_axis_maximum` in multiples of `unit`, with
    /// `interval_count + 1` ticks.
    pub fn new_linear(peak: f64, unit: f64, interval_count: u32) -> Self {
        let scale = AxisScale::Linear { min: 0.0, max: round_up_axis_maximum(peak / unit) * unit };
        Self::from_scale(scale, interval_count, |value| format_number(value / unit))
    }

    /// Creates a linear axis from 0 to a power of two of bytes per second that is at least `peak`.
    pub fn new_byte_rate(peak: f64) -> Self {
        let scale = AxisScale::Linear { min: 0.0, max: peak.max(1024.0).log2().ceil().exp2() };
        Self::from_scale(scale, 2, format_byte_rate)
    }

    /// Creates a logarithmic axis of seconds that includes `peak`. The axis spans two decades, or four
    /// if two would exclude `min_seconds`.
    pub fn new_latency(min_seconds: f64, peak: f64) -> Self {
        let max = 10f64.powf(peak.max(0.01).log10().ceil());
        let min = if min_seconds >= max / 1e2 { max / 1e2 } else { max / 1e4 };
        Self::from_scale(AxisScale::Logarithmic { min, max }, 2, format_duration)
    }

    /// Creates a logarithmic axis for counts from 1 to `max_count`, with a tick at each power of two.
    pub fn new_count(max_count: usize) -> Self {
        let max = max_count.max(2).next_power_of_two();
        let scale = AxisScale::Logarithmic { min: 1.0, max: max as f64 };
        Self::from_scale(scale, max.ilog2(), |value| format!("{value:.0}"))
    }

    /// Creates a linear axis from `start` to `end`, with ticks at both ends and in the middle.
    pub fn new_range(start: f64, end: f64, format_label: impl Fn(f64) -> String) -> Self {
        Self::from_scale(AxisScale::Linear { min: start, max: end }, 2, format_label)
    }

    /// Returns the axis with `title` as its title.
    pub fn with_title(self, title: &'static str) -> Self {
        Self { title, ..self }
    }

    /// Returns the position of `value`, clamped to the axis.
    pub fn get_position(&self, value: f64) -> f64 {
        self.scale.get_position(value)
    }

    fn from_scale(scale: AxisScale, interval_count: u32, format_label: impl Fn(f64) -> String) -> Self {
        let create_tick = |index: u32| {
            let fraction = f64::from(index) / f64::from(interval_count);
            AxisTick { position: 100.0 * fraction, label: format_label(scale.get_value(fraction)) }
        };
        Self { title: "", ticks: (0..=interval_count).map(create_tick).collect(), scale }
    }
}

/// Returns the smallest of 1, 2, 4 and 6 times a power of ten that is at least `peak` and at least 1.
fn round_up_axis_maximum(peak: f64) -> f64 {
    let decade = 10f64.powf(peak.max(1.0).log10().floor());
    [1.0, 2.0, 4.0, 6.0, 10.0].into_iter().map(|factor| factor * decade).find(|&max| max >= peak).unwrap_or(peak)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_labels(axis: &ChartAxis) -> Vec<&str> {
        axis.ticks.iter().map(|tick| &*tick.label).collect()
    }

    #[test]
    fn linear_axis_ends_at_round_multiple_of_unit() {
        let axis = ChartAxis::new_linear(0.53, 0.01, 4);
        assert_eq!(get_labels(&axis), ["0", "15", "30", "45", "60"]);
        assert!((axis.get_position(0.3) - 50.0).abs() < 1e-9);
    }

    #[test]
    fn count_axis_has_tick_at_each_power_of_two() {
        assert_eq!(get_labels(&ChartAxis::new_count(5)), ["1", "2", "4", "8"]);
        assert_eq!(get_labels(&ChartAxis::new_count(1)), ["1", "2"]);
    }

    #[test]
    fn latency_axis_with_small_minimum_spans_four_decades_and_clamps_positions() {
        assert_eq!(get_labels(&ChartAxis::new_latency(0.002, 0.05)), ["1 ms", "10 ms", "100 ms"]);
        let axis = ChartAxis::new_latency(0.0002, 0.5);
        assert_eq!(get_labels(&axis), ["0.1 ms", "10 ms", "1 s"]);
        assert_eq!([0.0, 7.0].map(|seconds| axis.get_position(seconds)), [0.0, 100.0]);
    }
}
