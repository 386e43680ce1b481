//! Collects the series of one metric group before they are encoded.

use std::collections::BTreeMap;

use compact_str::CompactString;

use super::cap::SeriesCap;
use super::family::{Metric, MetricDeclaration, MetricValue};
use super::utilization_cap::UtilizationCap;
use crate::canary::status::DurationHistogram;

/// A list of series in insertion order. The `*Vec` types of the `prometheus` crate are not used, because they have a
/// higher CPU cost per scrape and can merge different label sets, such as `("1", "23")` and `("12", "3")`.
#[derive(Default)]
pub struct SeriesCollector {
    /// The collected series. Entries with equal name and label values are summed when they are encoded.
    pub(super) series: Vec<CollectedSeries>,
    /// The `SeriesCap` of each device group, by group name. `MetricsEncoder` retains this map between scrapes.
    pub(super) caps: BTreeMap<&'static str, SeriesCap>,
    /// The selection of the resources with a utilization series. `MetricsEncoder` retains it between scrapes.
    pub(super) utilization_cap: UtilizationCap,
}

/// One series, in a more compact form than `prometheus::proto::Metric`.
#[derive(Clone)]
pub(super) struct CollectedSeries {
    /// The name, type, label names and HELP text of the series' metric family.
    pub declaration: &'static MetricDeclaration,
    /// One value for each of `declaration.label_names`.
    pub label_values: Box<[CompactString]>,
    /// The value of a counter or a gauge; 0 for a histogram.
    pub value: f64,
    /// The buckets, sum and count of a histogram; `None` for a counter or a gauge.
    pub histogram: Option<Box<DurationHistogram>>,
}

impl CollectedSeries {
    /// Returns whether `other` has the same metric name and label values.
    pub fn has_same_identity(&self, other: &Self) -> bool {
        self.declaration.name == other.declaration.name && self.label_values == other.label_values
    }
}

impl SeriesCollector {
    /// Adds a counter or gauge series, unless `value` is `None` or non-finite. Values with equal `labels` are summed,
    /// so the exposition has no duplicate series.
    pub fn add_series<const N: usize>(&mut self, metric: Metric<N>, labels: [&str; N], value: impl MetricValue) {
        if let Some(value) = value.into_sample_value() {
            self.push_series(metric.declaration, &labels, value, None);
        }
    }

    /// Adds a histogram series. Histograms with equal `labels` are summed.
    pub fn add_histogram<const N: usize>(
        &mut self,
        metric: Metric<N>,
        labels: [&str; N],
        histogram: &DurationHistogram,
    ) {
        self.push_series(metric.declaration, &labels, 0.0, Some(Box::new(histogram.clone())));
    }

    fn push_series(
        &mut self,
        declaration: &'static MetricDeclaration,
        labels: &[&str],
        value: f64,
        histogram: Option<Box<DurationHistogram>>,
    ) {
        let label_values = labels.iter().map(CompactString::new).collect();
        self.series.push(CollectedSeries { declaration, label_values, value, histogram });
    }
}
