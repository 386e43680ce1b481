//! Parses the Prometheus text exposition and looks up series by metric name and labels.

use std::collections::BTreeMap;

/// A parsed exposition. Lookups take metric names without the `ioregime_` prefix, and labels as `name=value`.
pub struct MetricsScrape {
    /// The unmodified Prometheus exposition text, including the `# HELP` and `# TYPE` lines.
    pub text: String,
    /// The value of each series, keyed by `metric_name{labels}`.
    series: BTreeMap<String, f64>,
}

impl MetricsScrape {
    /// Parses `text`, and asserts that each series is unique and has a finite value.
    pub fn from_exposition(text: String) -> Self {
        let mut series = BTreeMap::new();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let Some((key, value)) = line.strip_prefix("ioregime_").and_then(|line| line.rsplit_once(' ')) else {
                panic!("expected `ioregime_NAME VALUE`, found {line:?}");
            };
            let value: f64 = value.parse().unwrap_or_else(|error| panic!("invalid value in {line:?}: {error}"));
            assert!(value.is_finite(), "expected a finite sample value in {line:?}");
            assert!(series.insert(key.to_owned(), value).is_none(), "duplicate series: {line}");
        }
        Self { text, series }
    }

    /// Returns the key and value of each series of the metric `name` that has all of `labels`.
    pub fn find_series(&self, name: &str, labels: &[&str]) -> Vec<(&str, f64)> {
        self.series
            .iter()
            .filter(|(key, _)| get_metric_name(key) == name && labels.iter().all(|label| has_label(key, label)))
            .map(|(key, &value)| (key.as_str(), value))
            .collect()
    }

    /// Returns the value of the series that matches `name` and `labels`. Panics unless exactly one series matches.
    #[track_caller]
    pub fn get_value(&self, name: &str, labels: &[&str]) -> f64 {
        let Some(value) = self.find_value(name, labels) else {
            panic!("{name} has no series with labels {labels:?}, expected 1")
        };
        value
    }

    /// Returns the value of the series of `name` that has all of `labels`, or `None` if there is no such series.
    /// Panics if several series match.
    #[track_caller]
    pub fn find_value(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let series = self.find_series(name, labels);
        assert!(
            series.len() <= 1,
            "{name} with labels {labels:?} matches several series, expected at most 1: {series:?}"
        );
        series.first().map(|&(_, value)| value)
    }

    /// Returns whether any series matches `name` and `labels`.
    pub fn has_series(&self, name: &str, labels: &[&str]) -> bool {
        !self.find_series(name, labels).is_empty()
    }

    /// Returns the sum of the series that match `name` and `labels`, or `None` if no series matches.
    pub fn sum_series(&self, name: &str, labels: &[&str]) -> Option<f64> {
        self.find_series(name, labels).into_iter().map(|(_, value)| value).reduce(|sum, value| sum + value)
    }

    /// Returns the exposition without comment lines and without `build_info`, which contains the version.
    pub fn get_series_text(&self) -> String {
        self.text.split_inclusive('\n').filter(|line| !line.starts_with('#') && !line.contains("build_info")).collect()
    }

    /// Returns the number of series.
    pub fn len(&self) -> usize {
        self.series.len()
    }

    /// Asserts that no `_total` series has a lower value than in `previous`. Series absent from `self` are ignored.
    #[track_caller]
    pub fn assert_no_counter_decreased_since(&self, previous: &Self) {
        for (key, previous_value) in previous.series.iter().filter(|(key, _)| get_metric_name(key).ends_with("_total"))
        {
            if let Some(value) = self.series.get(key) {
                assert!(value >= previous_value, "the counter {key} decreased from {previous_value} to {value}");
            }
        }
    }
}

fn get_metric_name(series_key: &str) -> &str {
    series_key.split_once('{').map_or(series_key, |(name, _)| name)
}

fn has_label(series_key: &str, label: &str) -> bool {
    let quoted_label = format!("{}\"", label.replacen('=', "=\"", 1));
    series_key.contains(&format!("{{{quoted_label}")) || series_key.contains(&format!(",{quoted_label}"))
}

mod tests {
    use super::MetricsScrape;

    fn parse_example() -> MetricsScrape {
        MetricsScrape::from_exposition("ioregime_up{source=\"cpu\"} 1\nioregime_up{source=\"disk\"} 2\n".into())
    }

    #[test]
    fn get_value_with_one_match_returns_value() {
        assert_eq!(parse_example().get_value("up", &["source=disk"]), 2.0);
    }

    #[test]
    #[should_panic(expected = "matches several series")]
    fn get_value_with_two_matches_panics() {
        parse_example().get_value("up", &[]);
    }

    #[test]
    #[should_panic(expected = "has no series with labels")]
    fn get_value_without_match_panics() {
        parse_example().get_value("up", &["source=net"]);
    }
}
