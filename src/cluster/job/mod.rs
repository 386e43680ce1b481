//! Builds the report of `job`: whether storage held one job back, when, on what, and whose load that was.
//!
//! The steps are `span` (when the job ran), `series` (its counters, downsampled by Prometheus), `usage` (their
//! increases), `episodes` (the intervals in which it was delayed) and `attribution` (the servers and the consumers).

mod attribution;
mod episodes;
mod report;
mod series;
mod span;
mod usage;

use std::time::Duration;

use anyhow::Result;

use super::QueryApi;
use series::JobSeries;
use span::SearchResult;
use usage::JobUsage;

pub use report::{DelayEpisode, JobOutcome, JobReport, JobRun, JobTimeline, StorageTraffic};

/// Queries `api` for the latest run of the job `jobid` within the last `lookback`.
pub fn fetch_job_report(api: &dyn QueryApi, jobid: &str, lookback: Duration) -> Result<JobReport> {
    let SearchResult { start_seconds, reporting_node_count, span } = span::search_job(api, jobid, lookback)?;
    let mut run = None;
    if let Some(span) = span {
        let series = JobSeries::fetch_series(api, jobid, &span)?;
        let usage = JobUsage::new(&series, &span);
        let mut episodes = episodes::list_episodes(&series, &usage, &span);
        let omitted_episode_count = episodes::retain_largest(&mut episodes);
        attribution::attribute_episodes(api, series.grid, &mut episodes)?;
        run = Some(JobRun { episodes, omitted_episode_count, ..usage.into_run(&series, &span) });
    }
    Ok(JobReport {
        jobid: jobid.into(),
        outcome: run.as_ref().map_or(JobOutcome::NoData, JobRun::get_outcome),
        search_start_ms: start_seconds * 1000,
        reporting_node_count,
        run,
    })
}

#[cfg(test)]
mod tests;
