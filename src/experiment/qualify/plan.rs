//! Selects the file size, the node counts and the number of passes. Sends the commands to a node group, and yields the
//! report.

use std::time::{Duration, Instant};

use super::QualifyOptions;
use super::command::{NodeGroup, PassResult, StreamCommand, StreamOperation};
use super::node_info::{NodeInfo, count_streams};
use super::report::{FileSizeMemoryComparison, NodeCountResult, QualifyReport, ThroughputResult};
use super::sizing::{FileSizeEstimator, FileSizeLimits, MIN_FILE_BYTES, WritePassTiming, round_down_to_request_size};
use crate::experiment::StorageInfo;
use crate::experiment::error::{ExperimentError, Result};
use crate::experiment::progress::StageLength;
use crate::experiment::runner::ExperimentRunner;
use crate::util::ReadWrite;
use crate::util::format::format_count;

/// The approximate minimum duration of the write stage, and of the read stage, in a run on one node.
const SINGLE_NODE_STAGE_DURATION: Duration = Duration::from_secs(22);
/// The stage duration in a multi-node run. Shorter than `SINGLE_NODE_STAGE_DURATION`, because the stages repeat for
/// each node count.
const MULTI_NODE_STAGE_DURATION: Duration = Duration::from_secs(14);
/// The duration of a pass on network storage. At the end of a pass the servers' queues drain unevenly and their write
/// buffers are committed. Draining and committing can add 2 s to a pass, but not to a trial pass that does not fill the
/// queues.
const REMOTE_PASS_DURATION: Duration = Duration::from_secs(40);
/// The progress weight of the write stage, and of the read stage.
const MEASUREMENT_STAGE_WEIGHT: f64 = 1.0;
/// The progress weight of the trials that choose the file size.
const TRIAL_STAGE_WEIGHT: f64 = 0.3;
/// The preferred maximum file size on local storage, which exceeds any read-ahead or write-behind window. On faster
/// storage the pass count increases instead of the file size.
const MAX_LOCAL_FILE_BYTES: u64 = 1 << 30;
/// The preferred maximum file size with several nodes or remote storage, where longer passes amortize the start skew
/// and the servers' write buffering.
const MAX_SHARED_FILE_BYTES: u64 = 4 << 30;
/// XFS preallocates beyond the end of a growing file by the file's size, up to this limit.
const MAX_XFS_PREALLOCATION_BYTES: u64 = 8 << 30;

/// Measures the write and read throughput with each node count of `group`.
pub fn run_plan(
    runner: &mut ExperimentRunner,
    group: &mut dyn NodeGroup,
    options: &QualifyOptions,
) -> Result<QualifyReport> {
    let nodes = group.list_nodes();
    let storage_info = StorageInfo::from_runner(runner);
    // The maximum `floor_per_core` of all nodes applies, so the verdict does not depend on which node is the leader.
    let floor_per_core = nodes.iter().map(|node| node.floor_per_core).fold(0.0, f64::max);
    let options = &QualifyOptions { floor_per_core, ..options.clone() };

    let stream_count = count_streams(&nodes);
    let max_memory_bytes = nodes.iter().map(|node| node.memory_bytes).max().unwrap_or_default();
    let fixed_file_bytes = match options.file_bytes {
        Some(bytes) => Some(round_down_to_request_size(bytes)),
        None if options.is_full => Some(choose_full_method_file_bytes(runner, stream_count, max_memory_bytes)?),
        None => None,
    };
    runner.storage().check_space(stream_count, fixed_file_bytes.unwrap_or(MIN_FILE_BYTES))?;
    let file_bytes = fixed_file_bytes.unwrap_or(0);
    let fills_node_memory =
        |node: &NodeInfo| file_bytes * node.stream_count as u64 >= round_down_to_request_size(node.memory_bytes);
    let sizing = FileSizeMemoryComparison {
        is_file_smaller_than_memory: file_bytes < round_down_to_request_size(max_memory_bytes),
        exceeds_memory: options.is_full && nodes.iter().all(fills_node_memory),
    };

    let stage_duration = match fixed_file_bytes {
        Some(_) => None,
        None if nodes.len() > 1 => Some(MULTI_NODE_STAGE_DURATION),
        None => Some(SINGLE_NODE_STAGE_DURATION),
    };
    let node_counts = list_node_counts(nodes.len());
    let trial_weight = if fixed_file_bytes.is_none() { TRIAL_STAGE_WEIGHT } else { 0.0 };
    runner.set_total_stage_weight((trial_weight + 2.0 * MEASUREMENT_STAGE_WEIGHT) * node_counts.len() as f64);
    let mut rows = Vec::new();
    for node_count in node_counts {
        let test = NodeCountMeasurement {
            runner,
            group,
            options,
            nodes: &nodes[..node_count],
            file_bytes,
            exceeds_memory: sizing.exceeds_memory,
            stage_duration,
        };
        rows.push(test.measure_write_and_read_throughput()?);
    }
    Ok(QualifyReport::new(options, &nodes, rows, storage_info, sizing))
}

/// Returns 1, 2, 3, the powers of two from 4, and `max_node_count`.
fn list_node_counts(max_node_count: usize) -> Vec<usize> {
    (1..=max_node_count).filter(|&count| count == 3 || count.is_power_of_two() || count == max_node_count).collect()
}

/// Returns `memory_bytes`, or the largest size at which `file_count` files fit in `SpaceBudget::get_unreserved_bytes`.
fn choose_full_method_file_bytes(runner: &ExperimentRunner, file_count: usize, memory_bytes: u64) -> Result<u64> {
    let mount = runner.storage().mount();
    let mut max_file_bytes = runner.storage().space_budget().get_unreserved_bytes() / file_count as u64;
    if mount.fs_type == "xfs" {
        max_file_bytes -= MAX_XFS_PREALLOCATION_BYTES.min(max_file_bytes / 2);
    }
    if max_file_bytes < MIN_FILE_BYTES {
        return Err(ExperimentError::InsufficientSpaceForFullMethod {
            mount_point: mount.point.clone(),
            max_file_bytes,
            min_file_bytes: MIN_FILE_BYTES,
        });
    }
    Ok(round_down_to_request_size(memory_bytes.min(max_file_bytes)))
}

/// The state of the write and read throughput measurement on `nodes`, which produces one `NodeCountResult`.
struct NodeCountMeasurement<'a> {
    runner: &'a mut ExperimentRunner,
    group: &'a mut dyn NodeGroup,
    options: &'a QualifyOptions,
    /// The nodes that execute the commands.
    nodes: &'a [NodeInfo],
    /// The size of each stream's file in bytes. Each trial pass updates this field, unless `--size` or `--full` is set.
    file_bytes: u64,
    exceeds_memory: bool,
    /// The target duration of each stage. `None` if the file size is fixed, so that each stage has one pass.
    stage_duration: Option<Duration>,
}

impl NodeCountMeasurement<'_> {
    fn measure_write_and_read_throughput(mut self) -> Result<NodeCountResult> {
        let write = match self.stage_duration {
            Some(stage_duration) => self.measure_write_with_chosen_size(stage_duration)?,
            None => {
                self.begin_stage("writing", None, MEASUREMENT_STAGE_WEIGHT);
                self.measure_throughput(StreamOperation::Write, Instant::now(), Vec::new())?
            }
        };
        let Some(write_rate_per_core) = write.bytes_per_second_per_core else {
            return Err(ExperimentError::WritesCached(self.runner.storage().path().into()));
        };
        // The progress display assumes that a read pass takes as long as a write pass.
        let read_duration = self.estimate_stage_duration(self.file_bytes as f64 / write_rate_per_core);
        self.begin_stage("reading", read_duration, MEASUREMENT_STAGE_WEIGHT);
        let read = self.measure_throughput(StreamOperation::Read, Instant::now(), Vec::new())?;
        self.run_pass(StreamOperation::Remove)?;
        Ok(NodeCountResult::new(self.nodes, self.file_bytes, ReadWrite { read, write }, self.options.floor_per_core))
    }

    /// Returns the duration of a stage whose passes take `pass_seconds` each, or `None` if the file size is fixed.
    fn estimate_stage_duration(&self, pass_seconds: f64) -> Option<Duration> {
        self.stage_duration.map(|duration| duration.max(Duration::from_secs_f64(pass_seconds)))
    }

    /// Starts a stage whose title begins with `activity`. If `duration` is `None`, progress is measured in bytes.
    fn begin_stage(&mut self, activity: &str, duration: Option<Duration>, weight: f64) {
        let title = if self.options.node_count > 1 {
            format!("{activity} on {}", format_count(self.nodes.len() as u64, "node"))
        } else {
            activity.into()
        };
        let length = match duration {
            Some(duration) => StageLength::Time(duration),
            None => StageLength::Bytes(self.file_bytes * self.nodes[0].stream_count as u64),
        };
        self.runner.begin_stage(title, length, weight);
    }

    /// Runs one pass of `operation`. A write pass first removes the files of the previous write pass.
    fn run_pass(&mut self, operation: StreamOperation) -> Result<PassResult> {
        if operation == StreamOperation::Write {
            self.run_pass(StreamOperation::Remove)?;
        }
        let command = StreamCommand {
            operation,
            node_count: self.nodes.len(),
            file_bytes: self.file_bytes,
            exceeds_memory: self.exceeds_memory,
        };
        self.group.run_pass(self.runner, command)
    }

    fn run_trial(&mut self, file_bytes: u64) -> Result<WritePassTiming> {
        self.file_bytes = file_bytes;
        let pass = self.run_pass(StreamOperation::Write)?;
        Ok(WritePassTiming { file_bytes, seconds: pass.get_effective_duration_seconds() })
    }

    /// Selects `file_bytes` from trial write passes, and then measures the write throughput with that size.
    fn measure_write_with_chosen_size(&mut self, stage_duration: Duration) -> Result<ThroughputResult> {
        let storage = self.runner.storage();
        let is_remote = storage.backing().is_remote();
        let pass_duration = if is_remote { REMOTE_PASS_DURATION } else { stage_duration };
        let needs_larger_files = is_remote || self.nodes.len() > 1;
        let limits = FileSizeLimits {
            pass_seconds: pass_duration.as_secs_f64(),
            preferred_max_bytes: if needs_larger_files { MAX_SHARED_FILE_BYTES } else { MAX_LOCAL_FILE_BYTES },
            max_bytes: storage.get_max_default_file_bytes(count_streams(self.nodes)),
        };
        let trial_duration = stage_duration.mul_f64(TRIAL_STAGE_WEIGHT);
        self.begin_stage("choosing the file size", Some(trial_duration), TRIAL_STAGE_WEIGHT);
        let mut estimator = FileSizeEstimator::new(limits, self.run_trial(MIN_FILE_BYTES)?);
        while let Some(file_bytes) = estimator.get_next_trial_file_bytes() {
            estimator.add_pass(self.run_trial(file_bytes)?);
        }

        let pass_seconds = estimator.predict_pass_duration_seconds(estimator.get_planned_file_bytes());
        self.begin_stage("writing", self.estimate_stage_duration(pass_seconds), MEASUREMENT_STAGE_WEIGHT);
        loop {
            let start_time = Instant::now();
            self.file_bytes = estimator.get_planned_file_bytes();
            let pass = self.run_pass(StreamOperation::Write)?;
            estimator.add_pass(WritePassTiming {
                file_bytes: self.file_bytes,
                seconds: pass.get_effective_duration_seconds(),
            });
            if estimator.is_last_file_size_accepted() {
                let mut throughput = self.measure_throughput(StreamOperation::Write, start_time, vec![pass])?;
                throughput.is_lower_bound |= estimator.is_overhead_significant();
                return Ok(throughput);
            }
        }
    }

    /// Appends passes of `operation` to `passes`, which began at `start_time`, until `is_stage_complete` returns
    /// `true`.
    fn measure_throughput(
        &mut self,
        operation: StreamOperation,
        start_time: Instant,
        mut passes: Vec<PassResult>,
    ) -> Result<ThroughputResult> {
        while !is_stage_complete(passes.len(), start_time.elapsed(), self.stage_duration) {
            passes.push(self.run_pass(operation)?);
        }
        Ok(ThroughputResult::from_passes(&passes, self.file_bytes, self.options.is_full))
    }
}

/// Returns whether `elapsed` is at least as close to `target_duration` as `elapsed` plus the mean duration of a
/// pass. A stage without a target duration has one pass.
fn is_stage_complete(pass_count: usize, elapsed: Duration, target_duration: Option<Duration>) -> bool {
    if pass_count == 0 {
        return false;
    }
    let half_pass_duration = elapsed / (2 * pass_count as u32);
    target_duration.is_none_or(|target| elapsed + half_pass_duration >= target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_counts_above_four_are_powers_of_two_and_maximum() {
        assert_eq!(list_node_counts(1), [1]);
        assert_eq!(list_node_counts(3), [1, 2, 3]);
        assert_eq!(list_node_counts(6), [1, 2, 3, 4, 6]);
        assert_eq!(list_node_counts(20), [1, 2, 3, 4, 8, 16, 20]);
    }

    #[test]
    fn stage_within_half_a_pass_of_target_duration_is_complete() {
        for (pass_count, elapsed_seconds, target_seconds, expected) in [
            (0, 99, None, false),
            (1, 1, None, true),
            (1, 14, Some(22), false),
            (1, 15, Some(22), true),
            (5, 19, Some(22), false),
            (5, 20, Some(22), true),
        ] {
            let elapsed = Duration::from_secs(elapsed_seconds);
            let is_complete = is_stage_complete(pass_count, elapsed, target_seconds.map(Duration::from_secs));
            assert_eq!(
                is_complete, expected,
                "is_stage_complete for {pass_count} passes in {elapsed_seconds} s, target {target_seconds:?} s"
            );
        }
    }
}
