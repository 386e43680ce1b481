//! The result types of `job`. Their variant and field names are JSON keys and values.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use crate::cluster::TimeGrid;
use crate::regime::{Cause, Consumer, Regime, ResourceKind};
use crate::util::ReadWrite;

/// From this share of its allocated CPU time lost to saturated or stalled storage, a job counts as held back.
const MIN_HELD_BACK_RATIO: f64 = 0.05;
/// From this share of its allocated CPU time spent waiting for unsaturated storage, a job counts as I/O-bound.
const MIN_IO_BOUND_RATIO: f64 = 0.1;
/// From this share of verdicts in the regime `unknown`, storage cannot be excluded as the cause.
const MIN_UNKNOWN_RATIO: f64 = 0.1;

/// The answer for one job.
#[derive(Debug, Serialize)]
pub struct JobReport {
    /// The job ID that was searched for.
    pub jobid: String,
    /// Whether storage held the job back.
    pub outcome: JobOutcome,
    /// The Unix time from which the job was searched for, in milliseconds.
    pub search_start_ms: i64,
    /// The number of nodes that report to Prometheus now.
    pub reporting_node_count: u64,
    /// The measurements. `None` for `JobOutcome::NoData`.
    #[serde(flatten)]
    pub run: Option<JobRun>,
}

/// The answer to the question whether storage held a job back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum JobOutcome {
    /// The job lost CPU time to saturated or stalled storage.
    HeldBack,
    /// The job waited for its own requests, as it would on unloaded storage.
    IoBound,
    /// The job lost little CPU time to storage.
    NotStorage,
    /// The job has series, but they do not measure its loss.
    NotMeasured,
    /// Prometheus has no series of the job in the searched time.
    NoData,
}

/// The measurements of one run of a job, summed over its nodes. An unmeasured value is `None`.
#[derive(Debug, Serialize)]
pub struct JobRun {
    /// The Unix time of the first sample, in milliseconds.
    pub start_ms: i64,
    /// The Unix time of the last sample, in milliseconds.
    pub end_ms: i64,
    /// The length of a step of `timeline`, which is the precision of the times in `episodes`.
    pub resolution_seconds: i64,
    /// Whether a compute node reports the job now.
    pub is_running: bool,
    /// Whether the job started before `start_ms`. The totals then exclude that earlier part.
    pub is_partial: bool,
    /// Whether the searched time contains an earlier run with the same ID, which the totals exclude.
    pub has_earlier_run: bool,
    /// The compute nodes of the job. Empty if only Lustre servers know the job.
    pub nodes: Vec<String>,
    /// The number of CPUs that the scheduler allocated.
    pub allocated_cpus: Option<f64>,
    /// The allocated CPU time, or without `allocated_cpus` the used plus the lost CPU time.
    pub allocated_cpu_seconds: Option<f64>,
    /// The CPU time that the job used.
    pub used_cpu_seconds: Option<f64>,
    /// The time that tasks waited for storage, summed over the tasks.
    pub wait_seconds: Option<f64>,
    /// The CPU time lost to saturated or stalled storage, beyond the wait on unloaded storage.
    pub lost_cpu_seconds: Option<f64>,
    /// `lost_cpu_seconds` as a share of `allocated_cpu_seconds`.
    pub lost_cpu_ratio: Option<f64>,
    /// The share of `allocated_cpu_seconds` spent in waits that unloaded storage would also cause.
    pub own_io_cpu_ratio: Option<f64>,
    /// The CPU time spent in storage waits, by the name of the regime.
    pub lost_cpu_seconds_by_regime: BTreeMap<&'static str, f64>,
    /// The share of the nodes' verdicts in which the daemon could not see all storage.
    pub unknown_ratio: f64,
    /// The job's I/O on local disks and on each Lustre file system.
    pub traffic: Vec<StorageTraffic>,
    /// The largest episodes, in time order.
    pub episodes: Vec<DelayEpisode>,
    /// The number of smaller episodes that `episodes` omits.
    pub omitted_episode_count: usize,
    /// The values for the plots.
    #[serde(skip)]
    pub timeline: JobTimeline,
}

/// The I/O of a job on one kind of storage.
#[derive(Debug, PartialEq, Serialize)]
pub struct StorageTraffic {
    /// The Lustre file system, or `None` for the local disks of the job's nodes.
    pub fs: Option<String>,
    /// The bytes read.
    pub read_bytes: f64,
    /// The bytes written.
    pub written_bytes: f64,
    /// The number of requests of all types.
    pub operations: f64,
}

/// An interval in which storage was in one degraded regime for the job.
#[derive(Debug, Default, Serialize)]
pub struct DelayEpisode {
    /// The Unix time of the start, in milliseconds.
    pub start_ms: i64,
    /// The Unix time of the end, in milliseconds.
    pub end_ms: i64,
    /// The regime of the job's nodes, or of the servers if only they know the job.
    pub regime: Regime,
    /// The CPU time that the job lost. `None` if the loss is not measured.
    pub lost_cpu_seconds: Option<f64>,
    /// The reason for `regime`: the server's diagnosis if `server_resource` is set, and otherwise the nodes'.
    pub cause: Option<Cause>,
    /// The kind of `resource`.
    pub kind: Option<ResourceKind>,
    /// The resource on which the job lost the most time. `None` if no scrape shows the verdict.
    pub resource: Option<String>,
    /// The number of further resources on which the job lost time.
    pub other_resource_count: usize,
    /// The node that has `resource`: the server of a Lustre target, or the node of a disk or link.
    pub node: Option<String>,
    /// The address under which the clients know the server of `resource`.
    pub server: Option<String>,
    /// For a Lustre target, the resource that the verdict of `node` names.
    pub server_resource: Option<String>,
    /// The consumers that the daemon on `node` named, the largest first, with their mean share while they were named.
    pub top_consumers: Vec<Consumer>,
    /// The steps of the timeline that the episode covers.
    #[serde(skip)]
    pub steps: Range<usize>,
}

/// The increases of a job's counters in each step of `grid`. A vector is empty if its counter is not measured.
#[derive(Debug)]
pub struct JobTimeline {
    /// The steps.
    pub grid: TimeGrid,
    /// The allocated CPU time.
    pub allocated_cpu_seconds: Vec<f64>,
    /// The used CPU time.
    pub used_cpu_seconds: Vec<f64>,
    /// The CPU time lost to saturated or stalled storage.
    pub lost_cpu_seconds: Vec<f64>,
    /// The CPU time spent in waits that unloaded storage would also cause.
    pub own_io_cpu_seconds: Vec<f64>,
    /// The task-seconds of storage wait.
    pub wait_seconds: Vec<f64>,
    /// The bytes on local disks and on Lustre.
    pub bytes: ReadWrite<Vec<f64>>,
}

impl JobRun {
    /// Decides whether storage held the job back.
    pub fn get_outcome(&self) -> JobOutcome {
        let (Some(lost_ratio), Some(own_io_ratio)) = (self.lost_cpu_ratio, self.own_io_cpu_ratio) else {
            return JobOutcome::NotMeasured;
        };
        if lost_ratio >= MIN_HELD_BACK_RATIO {
            JobOutcome::HeldBack
        } else if own_io_ratio >= MIN_IO_BOUND_RATIO {
            JobOutcome::IoBound
        } else if self.unknown_ratio >= MIN_UNKNOWN_RATIO {
            JobOutcome::NotMeasured
        } else {
            JobOutcome::NotStorage
        }
    }
}
