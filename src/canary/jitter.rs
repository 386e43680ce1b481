//! Random scaling of intervals, so that nodes that start together do not load shared storage at the same time.

use std::ops::Range;
use std::time::Duration;

/// The range of the first interval as a fraction of the configured interval. Factors from 0.1 to 1.0 randomize the
/// phase.
pub const INITIAL_JITTER: Range<f64> = 0.1..1.0;
/// The range of each later interval as a fraction of the configured interval.
pub const STEADY_JITTER: Range<f64> = 0.9..1.0;

/// Returns a uniformly distributed value in `range`.
pub fn sample_uniform_value(range: Range<f64>) -> f64 {
    range.start + fastrand::f64() * (range.end - range.start)
}

/// Multiplies `duration` by a uniformly distributed factor in `factors`.
pub fn apply_jitter(duration: Duration, factors: Range<f64>) -> Duration {
    duration.mul_f64(sample_uniform_value(factors))
}
