//! Parses the JSON response of Prometheus's `query` and `query_range` endpoints.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, Visitor};

use crate::cluster::{Series, SeriesPoint};

/// The body of a response. It has either `data` or `error`.
#[derive(Deserialize)]
pub struct QueryResponse {
    data: Option<QueryData>,
    /// The reason why the query failed.
    pub error: Option<String>,
    /// The problems that did not fail the query, such as an unavailable remote store.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
struct QueryData {
    result: Vec<ResultSeries>,
}

/// An element of a vector, which has `value`, or of a matrix, which has `values`.
#[derive(Deserialize)]
struct ResultSeries {
    metric: BTreeMap<String, String>,
    value: Option<(f64, SampleValue)>,
    #[serde(default)]
    values: Vec<(f64, SampleValue)>,
}

/// A number that is encoded as a string, so that it can be `NaN` or `+Inf`.
struct SampleValue(f64);

impl<'de> Deserialize<'de> for SampleValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(SampleValueVisitor)
    }
}

struct SampleValueVisitor;

impl Visitor<'_> for SampleValueVisitor {
    type Value = SampleValue;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a number in a string")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<SampleValue, E> {
        text.parse().map(SampleValue).map_err(E::custom)
    }
}

impl QueryResponse {
    /// Parses `body`. Returns `None` if it is not a response of the query API.
    pub fn parse_body(body: &[u8]) -> Option<Self> {
        serde_json::from_slice(body).ok()
    }

    /// Returns the series without their infinite and NaN values, or `None` if the response has no `data`.
    pub fn into_series(self) -> Option<Vec<Series>> {
        let convert_series = |series: ResultSeries| {
            let samples = series.value.into_iter().chain(series.values);
            let points = samples.map(|(time_seconds, SampleValue(value))| SeriesPoint { time_seconds, value });
            Series { labels: series.metric, points: points.filter(|point| point.value.is_finite()).collect() }
        };
        Some(self.data?.result.into_iter().map(convert_series).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::create_proptest_config;

    const MATRIX: &str = r#"{"status":"success","data":{"resultType":"matrix","result":[
        {"metric":{"instance":"n1"},"values":[[10,"1.5"],[20,"NaN"],[30,"+Inf"],[40.5,"2e3"]]}]},"warnings":["partial"]}"#;

    #[test]
    fn matrix_keeps_labels_warnings_and_finite_values() {
        let response = QueryResponse::parse_body(MATRIX.as_bytes()).unwrap();
        assert_eq!(response.warnings, ["partial"]);
        let series = response.into_series().unwrap().remove(0);
        assert_eq!(series.labels["instance"], "n1");
        let points = Vec::from_iter(series.points.iter().map(|point| (point.time_seconds, point.value)));
        assert_eq!(points, [(10.0, 1.5), (40.5, 2000.0)]);
    }

    #[test]
    fn json_without_data_has_no_series() {
        assert_eq!(QueryResponse::parse_body(br#"{"status":"success"}"#).unwrap().into_series(), None);
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn truncated_body_is_rejected(length in 0..MATRIX.len()) {
            prop_assert!(QueryResponse::parse_body(&MATRIX.as_bytes()[..length]).is_none());
        }

        #[test]
        fn corrupt_body_gives_only_finite_values(index in 0..MATRIX.len(), byte: u8) {
            let mut body = MATRIX.as_bytes().to_vec();
            body[index] = byte;
            let series = QueryResponse::parse_body(&body).and_then(QueryResponse::into_series).unwrap_or_default();
            prop_assert!(series.iter().flat_map(|series| &series.points).all(|point| point.value.is_finite()));
        }
    }
}
