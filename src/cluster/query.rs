//! Defines a PromQL query, its result, and the interface of the server that evaluates it.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::de::value::{Error as ValueError, StrDeserializer};

use super::TimeGrid;
use crate::regime::{Consumer, Regime};

/// A server that evaluates PromQL.
pub trait QueryApi: Sync {
    /// Evaluates `query`, and blocks until the result arrives.
    fn run_query(&self, query: &Query) -> Result<Vec<Series>>;
}

/// A PromQL expression whose result is an instant vector, and the times at which to evaluate it.
pub struct Query {
    /// The PromQL text.
    pub expression: String,
    /// The evaluation times.
    pub time: EvaluationTime,
}

/// Selects an instant query or a range query.
#[derive(Clone, Copy)]
pub enum EvaluationTime {
    /// The present time of the server.
    Now,
    /// The end of each step of the grid.
    Range(TimeGrid),
}

/// One series of a query result.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    /// The label values by name. They are outside text, which may contain control characters.
    pub labels: BTreeMap<String, String>,
    /// The finite values in time order. An instant query has at most one.
    pub points: Vec<SeriesPoint>,
}

/// The value of a series at one evaluation time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SeriesPoint {
    /// The evaluation time, in Unix seconds.
    pub time_seconds: f64,
    /// The value of the expression.
    pub value: f64,
}

impl Query {
    /// Creates an instant query at the present time of the server.
    pub(super) fn new_instant(expression: impl Into<String>) -> Self {
        Self { expression: expression.into(), time: EvaluationTime::Now }
    }

    /// Creates a range query that reduces the samples of `selector` in each step of `grid` with `function`, such as
    /// `max_over_time`. The result keeps only `labels`, so duplicate scrapes of one node count once.
    pub(super) fn new_downsampled(function: &str, selector: &str, labels: &str, grid: TimeGrid) -> Self {
        let expression = format!("max by ({labels}) ({function}({selector}[{}s]))", grid.step_seconds);
        Self { expression, time: EvaluationTime::Range(grid) }
    }
}

/// Evaluates `queries` concurrently, and returns their results in the same order. The result for `None` is empty.
pub(super) fn run_queries<const N: usize>(
    api: &dyn QueryApi,
    queries: [impl Into<Option<Query>>; N],
) -> Result<[Vec<Series>; N]> {
    std::thread::scope(|scope| {
        let threads = queries.map(|query| query.into().map(|query| scope.spawn(move || api.run_query(&query))));
        let mut results = [const { Vec::new() }; N];
        for (result, thread) in results.iter_mut().zip(threads) {
            let Some(thread) = thread else { continue };
            *result = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        Ok(results)
    })
}

impl Series {
    /// Returns the value of the label `name`. As in PromQL, an absent label has the empty value.
    pub(super) fn get_label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    /// Returns a copy of the value of the label `name`, or `None` if the label is absent.
    pub(super) fn find_label(&self, name: &str) -> Option<String> {
        self.labels.get(name).cloned()
    }

    /// Parses the label `name` as an enum. Returns `None` if the label is absent, or is a value of a later release.
    pub(super) fn parse_label<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        T::deserialize(StrDeserializer::<ValueError>::new(self.get_label(name))).ok()
    }

    /// Returns the label `instance`, which is the name of the node.
    pub(super) fn get_node(&self) -> &str {
        self.get_label("instance")
    }

    /// Returns the label `regime`, or `Unknown` if this release does not know its value.
    pub(super) fn get_regime(&self) -> Regime {
        self.parse_label("regime").unwrap_or_default()
    }

    /// Returns the Lustre target in the labels `fs` and `target`, such as `scratch-OST0003`.
    pub(super) fn get_target_name(&self) -> String {
        format!("{}-{}", self.get_label("fs"), self.get_label("target"))
    }

    /// Returns whether this `regime_info` series of a server names a resource that its clients depend on.
    pub(super) fn is_serving_resource(&self) -> bool {
        self.get_label("scope") == "shared" && matches!(self.get_label("kind"), "disk" | "link" | "pool" | "service")
    }

    /// Returns the consumer that this `top_consumer_ratio` series names, with the share `ratio`.
    pub(super) fn create_consumer(&self, ratio: f64) -> Option<Consumer> {
        Some(Consumer { kind: self.parse_label("consumer_kind")?, name: self.get_label("consumer").into(), ratio })
    }

    /// Returns the last value, or 0 if the series has no finite value.
    pub(super) fn get_value(&self) -> f64 {
        self.points.last().map_or(0.0, |point| point.value)
    }
}

/// Creates a series from `labels`, such as `instance=n1 regime=iops`, and from `(time_seconds, value)` pairs.
#[cfg(test)]
pub(super) fn create_test_series(labels: &str, points: impl IntoIterator<Item = (i64, f64)>) -> Series {
    let pairs = labels.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    Series {
        labels: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
        points: points.into_iter().map(|(time, value)| SeriesPoint { time_seconds: time as f64, value }).collect(),
    }
}
