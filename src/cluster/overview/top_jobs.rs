//! Selects the busiest jobs of a Lustre file system, summed over all its servers.

use super::series::OverviewSeries;
use super::{CauseGroup, JobLoad};
use crate::cluster::ranking::rank_by_weight;
use crate::regime::Regime;
use crate::sys::subprocess::is_canary_job_id;

const MAX_JOB_COUNT: usize = 3;
/// A job with a smaller share of the file system's load is not listed.
const MIN_JOB_RATIO: f64 = 0.05;

/// Returns the busiest jobs of `group.fs` in the unit that `group.regime` saturates. A stall has none, because load does
/// not explain it.
pub fn list_top_jobs(series: &OverviewSeries, group: &CauseGroup) -> Vec<JobLoad> {
    let Some(fs) = group.fs.as_ref().filter(|_| group.regime.is_saturated()) else { return Vec::new() };
    let (rates, unit) = match group.regime {
        Regime::Iops => (&series.job_data_request_rates, "requests"),
        Regime::Metadata => (&series.job_metadata_request_rates, "requests"),
        _ => (&series.job_byte_rates, "bytes"),
    };
    let rates = rates.iter().filter(|rate| rate.get_label("fs") == fs);
    let ranking = rank_by_weight(rates.map(|rate| (rate.get_label("jobid"), rate.get_value())));
    let total_rate: f64 = ranking.iter().map(|(_, rate)| rate).sum();
    // The daemon reserves the IDs that start with a parenthesis, such as `(other)`.
    let jobs = ranking.into_iter().filter(|(jobid, _)| !jobid.starts_with('(') && !is_canary_job_id(jobid));
    jobs.filter(|&(_, rate)| rate > 0.0 && rate >= MIN_JOB_RATIO * total_rate)
        .take(MAX_JOB_COUNT)
        .map(|(jobid, rate)| JobLoad { jobid: jobid.into(), ratio: rate / total_rate, rate, unit })
        .collect()
}
