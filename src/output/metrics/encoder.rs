//! Converts collected series to `MetricFamily` values, which the `prometheus` crate encodes as text.

use prometheus::TextEncoder;
use prometheus::proto::{self, MetricType};

use super::collector::CollectedSeries;
use crate::canary::status::DURATION_BUCKET_SECONDS;

/// Appends `series` to `exposition`, sorted by metric name and label values.
///
/// Only one `MetricFamily` exists at a time, because a `proto::Metric` needs several times the memory of its text.
pub(super) fn encode_series(mut series: Vec<CollectedSeries>, exposition: &mut String) {
    series.sort_by(|left, right| {
        left.declaration.name.cmp(right.declaration.name).then_with(|| left.label_values.cmp(&right.label_values))
    });
    for family_series in series.chunk_by(|left, right| left.declaration.name == right.declaration.name) {
        TextEncoder::new()
            .encode_utf8(&[build_family(family_series)], exposition)
            .expect("the MetricFamily of `family_series` should have a name and at least 1 series");
    }
}

/// Builds a family from `series`, which is sorted, is not empty and has one declaration.
fn build_family(series: &[CollectedSeries]) -> proto::MetricFamily {
    let declaration = series[0].declaration;
    let mut family = proto::MetricFamily::default();
    family.set_name(format!("ioregime_{}", declaration.name));
    family.set_help(declaration.help.into());
    family.set_field_type(declaration.metric_type);
    // `TextEncoder` does not check for duplicate series, so they are merged here.
    let mut metrics = Vec::with_capacity(series.len());
    metrics.extend(series.chunk_by(CollectedSeries::has_same_identity).map(build_metric));
    family.set_metric(metrics);
    family
}

/// Builds one series as the sum of `summands`, which all have the same name and label values.
fn build_metric(summands: &[CollectedSeries]) -> proto::Metric {
    let CollectedSeries { declaration, label_values, .. } = &summands[0];
    let labels = declaration.label_names.iter().zip(label_values).map(|(name, value)| build_label(name, value));
    let mut metric = proto::Metric::from_label(labels.collect());
    // `Iterator::sum` starts at -0.0, which would be encoded as `-0`.
    let total = summands.iter().fold(0.0, |total, series| total + series.value);
    match declaration.metric_type {
        MetricType::COUNTER => {
            let mut counter = proto::Counter::default();
            counter.set_value(total);
            metric.set_counter(counter);
        }
        MetricType::HISTOGRAM => metric.set_histogram(build_histogram(summands)),
        _ => {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(total);
            metric.set_gauge(gauge);
        }
    }
    metric
}

fn build_label(name: &str, value: &str) -> proto::LabelPair {
    let mut label = proto::LabelPair::default();
    label.set_name(name.into());
    label.set_value(value.into());
    label
}

/// Sums the histograms of `summands`. `TextEncoder` adds the `+Inf` bucket.
fn build_histogram(summands: &[CollectedSeries]) -> proto::Histogram {
    let histograms = summands.iter().filter_map(|series| series.histogram.as_deref());
    let buckets = DURATION_BUCKET_SECONDS.into_iter().enumerate().map(|(index, upper_bound)| {
        let counts = histograms.clone().map(|histogram| histogram.buckets[index]);
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(upper_bound);
        bucket.set_cumulative_count(counts.fold(0, u64::saturating_add));
        bucket
    });
    let mut total = proto::Histogram::default();
    total.set_bucket(buckets.collect());
    total.set_sample_count(histograms.clone().map(|histogram| histogram.count).fold(0, u64::saturating_add));
    total.set_sample_sum(histograms.fold(0.0, |sum, histogram| sum + histogram.sum));
    total
}

#[cfg(test)]
mod tests {
    use super::encode_series;
    use crate::canary::status::DurationHistogram;
    use crate::output::metrics::family::metrics;

    metrics! {
        REQUESTS: COUNTER "requests_total" [server, op] "Requests.";
        DEPTH: GAUGE "depth" [] "Depth.";
        LATENCY: HISTOGRAM "latency_seconds" [op] "Latency.";
    }

    fn encode_collector(collector: SeriesCollector) -> String {
        let mut exposition = String::new();
        encode_series(collector.series, &mut exposition);
        exposition
    }

    #[test]
    fn metrics_macro_lists_declarations_in_source_order() {
        let names: Vec<_> = ALL.iter().map(|declaration| declaration.name).collect();
        assert_eq!(names, ["requests_total", "depth", "latency_seconds"]);
    }

    #[test]
    fn series_are_sorted_and_summed_only_if_labels_are_equal() {
        let mut collector = SeriesCollector::default();
        collector.add_series(REQUESTS, ["12", "3"], 1u64);
        collector.add_series(DEPTH, [], -0.0);
        collector.add_series(REQUESTS, ["1", "23"], 2u64);
        collector.add_series(REQUESTS, ["12", "3"], 0.5);
        let expected = "# HELP ioregime_depth Depth.\n\
                        # TYPE ioregime_depth gauge\n\
                        ioregime_depth 0\n\
                        # HELP ioregime_requests_total Requests.\n\
                        # TYPE ioregime_requests_total counter\n\
                        ioregime_requests_total{server=\"1\",op=\"23\"} 2\n\
                        ioregime_requests_total{server=\"12\",op=\"3\"} 1.5\n";
        assert_eq!(encode_collector(collector), expected);
    }

    #[test]
    fn unknown_and_non_finite_values_produce_no_family() {
        let mut collector = SeriesCollector::default();
        for value in [None, Some(f64::NAN), Some(f64::INFINITY)] {
            collector.add_series(DEPTH, [], value);
        }
        assert_eq!(encode_collector(collector), "");
    }

    #[test]
    fn histograms_with_equal_labels_are_summed() {
        let mut collector = SeriesCollector::default();
        for seconds in [0.5, 1000.0] {
            let mut histogram = DurationHistogram::default();
            histogram.record_duration(seconds);
            collector.add_histogram(LATENCY, ["read"], &histogram);
        }
        let exposition = encode_collector(collector);
        for expected_line in [
            "ioregime_latency_seconds_bucket{op=\"read\",le=\"0.3\"} 0",
            "ioregime_latency_seconds_bucket{op=\"read\",le=\"1\"} 1",
            "ioregime_latency_seconds_bucket{op=\"read\",le=\"+Inf\"} 2",
            "ioregime_latency_seconds_sum{op=\"read\"} 1000.5",
            "ioregime_latency_seconds_count{op=\"read\"} 2",
        ] {
            assert!(
                exposition.lines().any(|line| line == expected_line),
                "expected line {expected_line:?}, found exposition:\n{exposition}"
            );
        }
    }
}
