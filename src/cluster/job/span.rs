//! Finds the time span of a job: a coarse search over the whole lookback, and then a fine search over the result.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::cluster::promql::quote_string;
use crate::cluster::query::run_queries;
use crate::cluster::{EvaluationTime, Query, QueryApi, Series, TimeGrid};

/// The metric that each compute node of a job exports from the job's start to its end.
pub const BATCH_METRIC: &str = "ioregime_batch_job_cpu_seconds_total";
/// The metric that a Lustre server exports while a job is among its top jobs.
pub const LUSTRE_METRIC: &str = "ioregime_lustre_job_bytes_total";
/// A job whose first sample is within this time of the start of the search may have started earlier.
pub const MAX_FIRST_SAMPLE_DELAY_SECONDS: i64 = 120;
const MAX_SEARCH_STEP_COUNT: usize = 500;
/// A longer gap in the samples of a batch job separates two runs with the same ID.
const MAX_GAP_SECONDS: i64 = 3600;

/// The result of the search for a job.
pub struct SearchResult {
    /// The start of the searched time, in Unix seconds.
    pub start_seconds: i64,
    /// The number of nodes that report to Prometheus now.
    pub reporting_node_count: u64,
    /// The latest run, or `None` if the job has no samples.
    pub span: Option<JobSpan>,
}

/// The time span of one run of a job.
#[derive(Default)]
pub struct JobSpan {
    /// The time from before the first sample to the last sample, in Unix seconds.
    pub seconds: Range<i64>,
    /// The largest number of nodes that report the job in one step.
    pub node_count: usize,
    /// Whether the samples are from compute nodes. Otherwise only Lustre servers know the job.
    pub is_batch_job: bool,
    /// Whether a compute node reports the job now.
    pub is_running: bool,
    /// Whether the samples reach back to the start of the search.
    pub is_truncated: bool,
    /// Whether the searched time contains an earlier run.
    pub has_earlier_run: bool,
}

/// Searches the last `lookback` of the server's clock for the job `jobid`.
pub fn search_job(api: &dyn QueryApi, jobid: &str, lookback: Duration) -> Result<SearchResult> {
    let matcher = format!("{{jobid={}}}", quote_string(jobid));
    let expressions =
        ["vector(time())".into(), "count(ioregime_build_info)".into(), format!("count({BATCH_METRIC}{matcher})")];
    let [time, reporting_nodes, running_nodes] = run_queries(api, expressions.map(Query::new_instant))?;
    let now_seconds = time.first().context("Prometheus returned no value for time()")?.get_value().ceil() as i64;
    let grid = TimeGrid::new(now_seconds - lookback.as_secs() as i64, now_seconds, 1, MAX_SEARCH_STEP_COUNT);
    let mut result = SearchResult {
        start_seconds: grid.start_seconds,
        reporting_node_count: reporting_nodes.first().map_or(0, |count| count.get_value() as u64),
        span: None,
    };
    for (metric, is_batch_job) in [(BATCH_METRIC, true), (LUSTRE_METRIC, false)] {
        let selector = format!("{metric}{matcher}");
        // Lustre servers list a job only while it is busy, so a gap in their samples does not end a run.
        let max_gap_seconds = if is_batch_job { MAX_GAP_SECONDS } else { i64::MAX };
        let node_counts = fetch_node_counts(api, &selector, grid)?;
        let Some(coarse_span) = find_latest_run(&node_counts, grid, max_gap_seconds) else { continue };
        let fine_grid = TimeGrid::new(coarse_span.seconds.start, coarse_span.seconds.end, 1, MAX_SEARCH_STEP_COUNT);
        let fine_span = find_latest_run(&fetch_node_counts(api, &selector, fine_grid)?, fine_grid, i64::MAX);
        let seconds = fine_span.map_or(coarse_span.seconds.clone(), |span| span.seconds);
        result.span = Some(JobSpan {
            is_truncated: seconds.start < grid.start_seconds + MAX_FIRST_SAMPLE_DELAY_SECONDS,
            is_running: !running_nodes.is_empty(),
            is_batch_job,
            seconds,
            ..coarse_span
        });
        break;
    }
    Ok(result)
}

/// Returns the number of nodes with a sample of `selector` in each step of `grid`.
fn fetch_node_counts(api: &dyn QueryApi, selector: &str, grid: TimeGrid) -> Result<Series> {
    let expression = format!("count(group by (instance) (count_over_time({selector}[{}s])))", grid.step_seconds);
    Ok(api.run_query(&Query { expression, time: EvaluationTime::Range(grid) })?.pop().unwrap_or_default())
}

/// Returns the last sequence of steps with `node_counts` that has no gap longer than `max_gap_seconds`.
fn find_latest_run(node_counts: &Series, grid: TimeGrid, max_gap_seconds: i64) -> Option<JobSpan> {
    let counts = grid.list_values_or_zero(node_counts);
    let indexes = Vec::from_iter((0..grid.step_count).filter(|&index| counts[index] > 0.0));
    let run = indexes
        .chunk_by(|&left, &right| grid.get_step_start(right) - grid.get_step_end(left) <= max_gap_seconds)
        .next_back()?;
    Some(JobSpan {
        seconds: grid.get_step_start(run[0])..grid.get_step_end(run[run.len() - 1]),
        node_count: run.iter().map(|&index| counts[index] as usize).max()?,
        has_earlier_run: run.len() < indexes.len(),
        ..JobSpan::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::query::create_test_series;

    #[test]
    fn only_gap_above_limit_separates_runs() {
        let grid = TimeGrid { start_seconds: 0, step_seconds: 10, step_count: 10 };
        let node_counts = create_test_series("", [(10, 9.0), (50, 2.0), (80, 3.0)]);
        let span = find_latest_run(&node_counts, grid, 20).unwrap();
        assert_eq!((span.seconds, span.node_count, span.has_earlier_run), (40..80, 3, true));
        let span = find_latest_run(&node_counts, grid, 30).unwrap();
        assert_eq!((span.seconds, span.node_count, span.has_earlier_run), (0..80, 9, false));
        assert!(find_latest_run(&Series::default(), grid, 30).is_none());
    }
}
