//! Converts the counters of a job to increases per step, and sums them to the totals of the run.

use std::collections::{BTreeMap, BTreeSet};

use super::series::JobSeries;
use super::span::{JobSpan, MAX_FIRST_SAMPLE_DELAY_SECONDS};
use super::{JobRun, JobTimeline, StorageTraffic};
use crate::cluster::ranking::rank_by_weight;
use crate::cluster::{Series, TimeGrid};
use crate::regime::Regime;
use crate::util::ReadWrite;

/// The increases of one series in each step.
pub struct CounterIncreases<'a> {
    /// The series, for its labels.
    pub series: &'a Series,
    /// The increase in each step.
    pub increases: Vec<f64>,
}

/// The increases of all counters of a job.
pub struct JobUsage<'a> {
    /// The number of samples in each step, by node.
    pub sample_counts: BTreeMap<&'a str, Vec<f64>>,
    /// The allocated CPU time in each step, or without a known allocation the used plus the lost CPU time.
    pub allocated_cpu_seconds: Vec<f64>,
    /// The lost CPU time of each node and regime.
    pub losses: Vec<CounterIncreases<'a>>,
    grid: TimeGrid,
    /// For each node on which the job started before its first sample, the step after that sample. The first values of
    /// such a node accumulated at an unknown time, so they are not counted.
    first_counted_indexes: BTreeMap<&'a str, usize>,
}

impl<'a> JobUsage<'a> {
    /// Computes the allocation and the losses in `series`.
    pub fn new(series: &'a JobSeries, span: &JobSpan) -> Self {
        let grid = series.grid;
        let sample_counts =
            series.sample_counts.iter().map(|counts| (counts.get_node(), grid.list_values_or_zero(counts)));
        let mut usage = Self {
            sample_counts: sample_counts.collect(),
            allocated_cpu_seconds: Vec::new(),
            losses: Vec::new(),
            grid,
            first_counted_indexes: BTreeMap::new(),
        };
        usage.first_counted_indexes = usage.find_first_counted_indexes(series, span);
        usage.losses = usage.list_increases(&series.lost_cpu_seconds);
        usage.allocated_cpu_seconds = if series.allocated_cpus.is_empty() {
            usage.sum_increases(usage.list_increases(&series.cpu_seconds).iter().chain(&usage.losses))
        } else {
            grid.sum_rows(series.allocated_cpus.iter().map(|cpus| usage.list_allocated_cpu_seconds(cpus, span)))
        };
        usage
    }

    /// Returns whether the job's lost CPU time is known, and can be given as a share of its CPU time.
    pub fn has_measured_loss(&self) -> bool {
        !self.losses.is_empty() && sum_values(&self.allocated_cpu_seconds).is_some_and(|seconds| seconds > 0.0)
    }

    /// Returns the totals and the timeline, without episodes.
    pub fn into_run(self, series: &JobSeries, span: &JobSpan) -> JobRun {
        let bytes = self.list_increases(&series.bytes);
        let sum_losses = |is_selected: fn(Regime) -> bool| {
            let losses = self.losses.iter().filter(|loss| is_selected(loss.series.get_regime()));
            if self.has_measured_loss() { self.grid.sum_rows(losses.map(|loss| &loss.increases)) } else { Vec::new() }
        };
        let timeline = JobTimeline {
            grid: self.grid,
            allocated_cpu_seconds: self.allocated_cpu_seconds.clone(),
            used_cpu_seconds: self.sum_increases(&self.list_increases(&series.cpu_seconds)),
            lost_cpu_seconds: sum_losses(Regime::is_saturated_or_stalled),
            own_io_cpu_seconds: sum_losses(|regime| !regime.is_saturated_or_stalled() && regime != Regime::Unknown),
            wait_seconds: self.sum_increases(&self.list_increases(&series.wait_seconds)),
            bytes: ReadWrite::new("read", "write")
                .map(|op| self.sum_increases(bytes.iter().filter(|counter| counter.series.get_label("op") == op))),
        };
        let allocated_cpu_seconds = sum_values(&timeline.allocated_cpu_seconds);
        let compute_ratio = |values: &[f64]| Some((sum_values(values)? / allocated_cpu_seconds?).min(1.0));
        let losses = self.losses.iter().map(|loss| (loss.series.get_regime().into(), loss.increases.iter().sum()));
        let nodes = self.sample_counts.keys().filter(|_| span.is_batch_job);
        JobRun {
            start_ms: span.seconds.start * 1000,
            end_ms: span.seconds.end * 1000,
            resolution_seconds: self.grid.step_seconds,
            is_running: span.is_running,
            is_partial: !self.first_counted_indexes.is_empty(),
            has_earlier_run: span.has_earlier_run,
            nodes: nodes.map(|&node| node.into()).collect(),
            allocated_cpus: sum_values(&Vec::from_iter(series.allocated_cpus.iter().map(Series::get_value))),
            allocated_cpu_seconds,
            used_cpu_seconds: sum_values(&timeline.used_cpu_seconds),
            wait_seconds: sum_values(&timeline.wait_seconds),
            lost_cpu_seconds: sum_values(&timeline.lost_cpu_seconds),
            lost_cpu_ratio: compute_ratio(&timeline.lost_cpu_seconds),
            own_io_cpu_ratio: compute_ratio(&timeline.own_io_cpu_seconds),
            lost_cpu_seconds_by_regime: rank_by_weight(losses).into_iter().collect(),
            unknown_ratio: compute_unknown_ratio(series),
            traffic: list_traffic(&bytes, &self.list_increases(&series.operations)),
            episodes: Vec::new(),
            omitted_episode_count: 0,
            timeline,
        }
    }

    /// Finds the nodes on which the job started before the search, or whose first step has more CPU time than the job's
    /// allocation allows.
    fn find_first_counted_indexes(&self, series: &'a JobSeries, span: &JobSpan) -> BTreeMap<&'a str, usize> {
        let find_first_index = |node: &str| self.sample_counts.get(node)?.iter().position(|&count| count > 0.0);
        let first_cpu_seconds = series.cpu_seconds.iter().chain(&series.lost_cpu_seconds).filter_map(|counter| {
            Some((counter.get_node(), self.grid.list_values(counter)[find_first_index(counter.get_node())?]?))
        });
        let first_cpu_seconds = BTreeMap::from_iter(rank_by_weight(first_cpu_seconds));
        let max_seconds = (self.grid.step_seconds + MAX_FIRST_SAMPLE_DELAY_SECONDS) as f64;
        let overfull_nodes = series.allocated_cpus.iter().filter(|cpus| {
            first_cpu_seconds.get(cpus.get_node()).is_some_and(|&seconds| seconds > cpus.get_value() * max_seconds)
        });
        let truncated_nodes = series.sample_counts.iter().filter(|_| span.is_truncated);
        let nodes = overfull_nodes.chain(truncated_nodes).map(Series::get_node);
        nodes.filter_map(|node| Some((node, find_first_index(node)? + 1))).collect()
    }

    fn get_first_counted_index(&self, node: &str) -> usize {
        if self.sample_counts.contains_key(node) {
            return self.first_counted_indexes.get(node).copied().unwrap_or(0);
        }
        // The first scrape of a batch job's Lustre server can be one step later than that of its compute nodes.
        self.first_counted_indexes.values().min().map_or(0, |index| index + 1)
    }

    fn list_increases<'b>(&self, counters: &'b [Series]) -> Vec<CounterIncreases<'b>> {
        let compute_increases =
            |series: &Series| self.grid.compute_increases(series, self.get_first_counted_index(series.get_node()));
        counters.iter().map(|series| CounterIncreases { series, increases: compute_increases(series) }).collect()
    }

    /// Returns the sum of `counters` in each step, or an empty vector if there is no counter.
    fn sum_increases<'b>(&self, counters: impl IntoIterator<Item = &'b CounterIncreases<'b>>) -> Vec<f64> {
        let rows = Vec::from_iter(counters.into_iter().map(|counter| &counter.increases));
        if rows.is_empty() { Vec::new() } else { self.grid.sum_rows(rows) }
    }

    /// Returns the allocated CPU time of one node in each step from its first to its last sample of `cpus`.
    fn list_allocated_cpu_seconds(&self, cpus: &Series, span: &JobSpan) -> Vec<f64> {
        let values = self.grid.list_values(cpus);
        let end_index = values.iter().rposition(Option::is_some).map_or(0, |index| index + 1);
        let mut cpu_seconds = vec![0.0; end_index];
        let mut cpu_count = 0.0;
        for index in 0..end_index {
            // The allocation continues through a step without a sample.
            cpu_count = values[index].unwrap_or(cpu_count);
            let seconds = self.grid.get_step_end(index) - self.grid.get_step_start(index).max(span.seconds.start);
            cpu_seconds[index] = cpu_count * seconds as f64;
        }
        cpu_seconds[..self.get_first_counted_index(cpus.get_node()).min(end_index)].fill(0.0);
        cpu_seconds
    }
}

/// Returns the sum of `values`, or `None` if there is no value.
fn sum_values(values: &[f64]) -> Option<f64> {
    values.iter().copied().reduce(|left, right| left + right)
}

/// Returns the share of the samples in which a node could not see all storage. A daemon's first sample does not count.
fn compute_unknown_ratio(series: &JobSeries) -> f64 {
    let count_samples = |series: &Series| series.points.iter().map(|point| point.value).sum::<f64>();
    let is_unknown =
        |verdict: &&Series| verdict.get_regime() == Regime::Unknown && verdict.get_label("cause") != "warming_up";
    let unknown_count =
        series.verdicts.iter().filter(is_unknown).map(count_samples).fold(0.0, |sum, count| sum + count);
    let sample_count: f64 = series.sample_counts.iter().map(count_samples).sum();
    (unknown_count / sample_count.max(1.0)).min(1.0)
}

fn list_traffic(bytes: &[CounterIncreases], operations: &[CounterIncreases]) -> Vec<StorageTraffic> {
    let file_systems = BTreeSet::from_iter(bytes.iter().map(|counter| counter.series.find_label("fs")));
    let create_traffic = |fs: Option<String>| {
        let sum_counters = |counters: &[CounterIncreases], op: Option<&str>| {
            let selected = counters.iter().filter(|counter| {
                counter.series.find_label("fs") == fs && op.is_none_or(|op| counter.series.get_label("op") == op)
            });
            selected.flat_map(|counter| &counter.increases).fold(0.0, |sum, increase| sum + increase).round()
        };
        StorageTraffic {
            read_bytes: sum_counters(bytes, Some("read")),
            written_bytes: sum_counters(bytes, Some("write")),
            operations: sum_counters(operations, None),
            fs: fs.clone(),
        }
    };
    file_systems.into_iter().map(create_traffic).collect()
}
