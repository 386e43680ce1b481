//! Declares metric families: the `metrics!` macro, and the conversion of Rust values to sample values.

use prometheus::proto::MetricType;

/// The name, type, label names and HELP text of a metric family.
pub struct MetricDeclaration {
    /// The metric name without the `ioregime_` prefix.
    pub name: &'static str,
    /// `COUNTER`, `GAUGE` or `HISTOGRAM`.
    pub metric_type: MetricType,
    /// The label names, in exposition order.
    pub label_names: &'static [&'static str],
    /// The HELP text, which must not refer to an adjacent declaration, because the exposition is sorted by metric name.
    pub help: &'static str,
}

/// A `MetricDeclaration` with `LABEL_COUNT` in its type, so that a label count mismatch is a compile error.
#[derive(Clone, Copy)]
pub struct Metric<const LABEL_COUNT: usize> {
    /// The declaration, which has `LABEL_COUNT` label names.
    pub declaration: &'static MetricDeclaration,
}

/// Defines a [`Metric`] constant for each `CONSTANT: TYPE "name" [labels] "help";`, and `ALL` as the list of their
/// declarations. Also imports `SeriesCollector`, which every group module needs.
macro_rules! metrics {
    ($($constant:ident: $metric_type:ident $name:literal [$($label:ident),*] $help:literal;)*) => {
        use $crate::output::metrics::collector::SeriesCollector;
        use $crate::output::metrics::family::{Metric, MetricDeclaration};
        $(const $constant: Metric<{ <[&str]>::len(&[$(stringify!($label)),*]) }> = Metric {
            declaration: &MetricDeclaration {
                name: $name,
                metric_type: prometheus::proto::MetricType::$metric_type,
                label_names: &[$(stringify!($label)),*],
                help: $help,
            },
        };)*
        /// The declarations of this group, in source order.
        pub const ALL: &[&MetricDeclaration] = &[$($constant.declaration),*];
    };
}
pub(super) use metrics;

/// A value that can be exported as a counter or a gauge.
pub trait MetricValue {
    /// Converts `self` to a sample value. Returns `None` for a missing or non-finite value, whose series is then
    /// omitted.
    fn into_sample_value(self) -> Option<f64>;
}

macro_rules! impl_metric_value {
    ($($number:ty),*) => {
        $(impl MetricValue for $number {
            fn into_sample_value(self) -> Option<f64> {
                Some(self as f64).filter(|value| value.is_finite())
            }
        })*
    };
}
impl_metric_value!(f64, u64, i64, usize);

impl MetricValue for bool {
    fn into_sample_value(self) -> Option<f64> {
        Some(self.into())
    }
}

impl<T: MetricValue> MetricValue for Option<T> {
    fn into_sample_value(self) -> Option<f64> {
        self?.into_sample_value()
    }
}
