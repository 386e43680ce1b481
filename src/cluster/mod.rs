//! Builds the reports of `top` and `job` from the series that Prometheus has scraped from the daemons.
//!
//! The queries read only the daemon's own metrics, so they need no recording rules. All I/O is behind [`QueryApi`].

pub mod job;
pub mod overview;
mod promql;
mod query;
mod ranking;
mod time_grid;

pub use query::{EvaluationTime, Query, QueryApi, Series, SeriesPoint};
pub use time_grid::TimeGrid;
