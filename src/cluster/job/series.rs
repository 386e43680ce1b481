//! Runs the range queries for the counters of a job and the verdicts of its nodes.
//!
//! Prometheus reduces each series to one value per step. The series of different nodes stay separate, because each node
//! resets its counters on its own and has its own verdict. `increase()` is not used: it extrapolates, and it omits the
//! first value of a series.

use anyhow::Result;

use super::span::{BATCH_METRIC, JobSpan, LUSTRE_METRIC};
use crate::cluster::promql::{quote_alternatives, quote_string};
use crate::cluster::query::run_queries;
use crate::cluster::{Query, QueryApi, Series, TimeGrid};

/// A step is a multiple of this time: two scrapes at the recommended interval, and one read of `job_stats`.
const STEP_UNIT_SECONDS: u64 = 30;
/// The limit on the product of the node count and the step count, which bounds the size of the responses.
const MAX_NODE_STEP_COUNT: usize = 16_000;
const MIN_STEP_COUNT: usize = 16;
const MAX_STEP_COUNT: usize = 360;

/// The results of the queries. Each series has the label `instance`, and a counter has its maximum in each step.
pub struct JobSeries {
    /// The steps of all series.
    pub grid: TimeGrid,
    /// The number of samples in each step: of each compute node, or else of each server that knows the job.
    pub sample_counts: Vec<Series>,
    /// `batch_job_allocated_cpus`.
    pub allocated_cpus: Vec<Series>,
    /// `batch_job_cpu_seconds_total`.
    pub cpu_seconds: Vec<Series>,
    /// `batch_job_wait_seconds_total`.
    pub wait_seconds: Vec<Series>,
    /// `batch_job_lost_cpu_seconds_total` by `regime`.
    pub lost_cpu_seconds: Vec<Series>,
    /// `batch_job_bytes_total` by `op`, and `lustre_job_bytes_total` by `fs` and `op`.
    pub bytes: Vec<Series>,
    /// `batch_job_operations_total` by `op`, and `lustre_job_operations_total` by `fs` and `op`.
    pub operations: Vec<Series>,
    /// The number of samples of each verdict of the nodes in `sample_counts`, except idle and healthy verdicts.
    pub verdicts: Vec<Series>,
}

impl JobSeries {
    /// Fetches the series of the job `jobid` during `span`.
    pub fn fetch_series(api: &dyn QueryApi, jobid: &str, span: &JobSpan) -> Result<Self> {
        let max_step_count = (MAX_NODE_STEP_COUNT / span.node_count.max(1)).clamp(MIN_STEP_COUNT, MAX_STEP_COUNT);
        let grid = TimeGrid::new(span.seconds.start, span.seconds.end, STEP_UNIT_SECONDS, max_step_count);
        let format_selector = |metric| format!("{metric}{{jobid={}}}", quote_string(jobid));
        let query_maxima =
            |metric, labels| Query::new_downsampled("max_over_time", &format_selector(metric), labels, grid);
        let presence_selector = format_selector(if span.is_batch_job { BATCH_METRIC } else { LUSTRE_METRIC });
        let queries = [
            Query::new_downsampled("count_over_time", &presence_selector, "instance", grid),
            query_maxima("ioregime_batch_job_allocated_cpus", "instance"),
            query_maxima(BATCH_METRIC, "instance"),
            query_maxima("ioregime_batch_job_wait_seconds_total", "instance"),
            query_maxima("ioregime_batch_job_lost_cpu_seconds_total", "instance, regime"),
            query_maxima("ioregime_batch_job_bytes_total", "instance, op"),
            query_maxima("ioregime_batch_job_operations_total", "instance, op"),
            query_maxima(LUSTRE_METRIC, "instance, fs, op"),
            query_maxima("ioregime_lustre_job_operations_total", "instance, fs, op"),
        ];
        let [
            sample_counts,
            allocated_cpus,
            cpu_seconds,
            wait_seconds,
            lost_cpu_seconds,
            mut bytes,
            mut operations,
            lustre_bytes,
            lustre_operations,
        ] = run_queries(api, queries)?;
        bytes.extend(lustre_bytes);
        operations.extend(lustre_operations);
        let verdicts = api.run_query(&create_verdict_query(sample_counts.iter().map(Series::get_node), grid))?;
        Ok(Self {
            grid,
            sample_counts,
            allocated_cpus,
            cpu_seconds,
            wait_seconds,
            lost_cpu_seconds,
            bytes,
            operations,
            verdicts,
        })
    }
}

/// Creates the query for the number of samples of each verdict of `nodes`, except idle and healthy verdicts.
pub fn create_verdict_query<'a>(nodes: impl IntoIterator<Item = &'a str>, grid: TimeGrid) -> Query {
    let selector =
        format!(r#"ioregime_regime_info{{regime!~"idle|healthy", instance=~{}}}"#, quote_alternatives(nodes));
    let labels = "instance, regime, cause, kind, resource, server, scope, confidence";
    Query::new_downsampled("count_over_time", &selector, labels, grid)
}
