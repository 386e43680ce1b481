//! Converts the stream times of the passes to throughputs, compares them with the floor, and yields the report.

use serde::{Deserialize, Serialize};

use super::QualifyOptions;
use super::command::PassResult;
use super::node_info::{NodeInfo, count_streams};
use crate::experiment::{RegimeLabel, StorageInfo};
use crate::util::ReadWrite;
use crate::util::format::{format_bytes, format_count};

/// The result of `ioregime qualify`, which `--json` prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QualifyReport {
    /// Whether `has_passed` is `Some(true)` in every element of `rows`.
    #[serde(rename = "passed")]
    pub has_passed: bool,
    /// `false` only if `--full` ran with a file size of at least `MemTotal`.
    #[serde(rename = "indicative")]
    pub is_indicative: bool,
    /// The throughput target per physical core, in bytes per second.
    pub floor_per_core_bytes_per_second: f64,
    /// The write throughput with all nodes.
    pub write: ThroughputResult,
    /// The read throughput with all nodes.
    pub read: ThroughputResult,
    /// The maximum over `rows` of the lower of the total write and read throughput, divided by
    /// `floor_per_core_bytes_per_second`. `None` if that target is 0 or no row has both throughputs.
    #[serde(rename = "cores_fed")]
    pub supported_core_count: Option<u64>,
    /// The `NodeInfo::name` of each participating node.
    #[serde(rename = "nodes")]
    pub node_names: Vec<String>,
    /// One `NodeCountResult` for each measured node count, in ascending order.
    pub rows: Vec<NodeCountResult>,
    /// The directory under test and the properties of its file system.
    pub storage: StorageInfo,
    /// Sentences that state the limitations of the measurement, such as cache effects.
    pub notes: Vec<String>,
}

/// The write and read throughput that was measured with `node_count` nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeCountResult {
    /// The number of nodes that ran streams concurrently.
    #[serde(rename = "nodes")]
    pub node_count: usize,
    /// The number of streams on all nodes.
    #[serde(rename = "streams")]
    pub stream_count: usize,
    /// The size of each stream's file in bytes.
    pub file_bytes: u64,
    /// `Some(true)` if `write` and `read` both reach `floor_per_core`. `None` if `floor_per_core` is 0, or if `write`
    /// reaches `floor_per_core` and `read` is unmeasured.
    #[serde(rename = "passed")]
    pub has_passed: Option<bool>,
    /// The throughput of the write passes with `node_count` nodes.
    pub write: ThroughputResult,
    /// The throughput of the read passes with `node_count` nodes.
    pub read: ThroughputResult,
}

/// The throughput of writing or reading. The rates are `None` if the I/O was served from a local cache.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThroughputResult {
    /// The throughput per stream in bytes per second, which `meets_floor` compares with `floor_per_core`.
    pub bytes_per_second_per_core: Option<f64>,
    /// `bytes_per_second_per_core` multiplied by the number of streams.
    pub bytes_per_second: Option<f64>,
    /// The throughput in bytes per second, computed from the longest stream time of each pass.
    pub slowest_stream_bytes_per_second: Option<f64>,
    /// The throughput in bytes per second, computed from the shortest stream time of each pass.
    pub fastest_stream_bytes_per_second: Option<f64>,
    /// The throughput of each stream in bytes per second, in ascending order. Empty with more than one node.
    #[serde(rename = "streams")]
    pub stream_bytes_per_second: Vec<f64>,
    /// `true` if the rates are underestimates, because the overhead of a pass exceeded `MAX_OVERHEAD_RATIO` or
    /// `get_skew_factor` exceeded 1.
    pub is_lower_bound: bool,
    /// The number of measured passes.
    #[serde(rename = "passes")]
    pub pass_count: usize,
    /// The most severe regime that a node observed.
    #[serde(flatten)]
    pub label: RegimeLabel,
}

/// The size of the files relative to the memory of the nodes. Relevant only to the full method.
#[derive(Clone, Copy)]
pub(super) struct FileSizeMemoryComparison {
    /// `true` if `file_bytes` is less than the largest `MemTotal` of any node.
    pub is_file_smaller_than_memory: bool,
    /// `true` if `--full` is set and the total file size of each node is at least its `MemTotal`.
    pub exceeds_memory: bool,
}

impl ThroughputResult {
    /// Computes the throughput of `passes`, which is not empty. The full method uses the mean time of the streams.
    /// The short method uses the slowest stream, because in a short pass one stream can monopolize the storage and
    /// finish early, which inflates the mean.
    pub(super) fn from_passes(passes: &[PassResult], file_bytes: u64, is_full: bool) -> Self {
        if passes.iter().flat_map(|pass| &pass.node_results).any(|result| result.is_served_from_memory) {
            return Self::default();
        }
        let seconds_by_rank = sum_stream_seconds_by_rank(passes);
        let stream_count = seconds_by_rank.len() as f64;
        let bytes_per_stream = file_bytes as f64 * passes.len() as f64;
        let stream_rates: Vec<_> = seconds_by_rank.iter().map(|seconds| bytes_per_stream / seconds).collect();
        let mean_seconds = seconds_by_rank.iter().sum::<f64>() / stream_count;
        let rate_per_core = if is_full { bytes_per_stream / mean_seconds } else { stream_rates[0] };
        let last_results = &passes[passes.len() - 1].node_results;
        let labels = last_results.iter().map(|result| &result.label);
        Self {
            bytes_per_second_per_core: Some(rate_per_core),
            bytes_per_second: Some(rate_per_core * stream_count),
            slowest_stream_bytes_per_second: stream_rates.first().copied(),
            fastest_stream_bytes_per_second: stream_rates.last().copied(),
            stream_bytes_per_second: if last_results.len() == 1 { stream_rates } else { Vec::new() },
            is_lower_bound: passes.iter().any(|pass| pass.get_skew_factor() > 1.0),
            pass_count: passes.len(),
            label: labels.max_by_key(|label| label.regime.get_severity()).cloned().unwrap_or_default(),
        }
    }

    /// Returns whether the rate per core reaches `floor_per_core`. `None` if the rate is unmeasured or the floor is 0.
    pub fn meets_floor(&self, floor_per_core: f64) -> Option<bool> {
        let rate_per_core = self.bytes_per_second_per_core?;
        (floor_per_core > 0.0).then_some(rate_per_core >= floor_per_core)
    }
}

/// Returns the total time of the slowest stream of each pass, then that of the second slowest, and so on.
fn sum_stream_seconds_by_rank(passes: &[PassResult]) -> Vec<f64> {
    let mut totals = vec![0.0; passes[0].iter_stream_seconds().count()];
    for pass in passes {
        let skew_factor = pass.get_skew_factor();
        let mut stream_seconds: Vec<_> = pass.iter_stream_seconds().collect();
        stream_seconds.sort_by(|left, right| right.total_cmp(left));
        for (total, seconds) in totals.iter_mut().zip(stream_seconds) {
            *total += seconds * skew_factor;
        }
    }
    totals
}

impl NodeCountResult {
    /// Compares the `throughputs` that `nodes` achieved with `floor_per_core`.
    pub(super) fn new(
        nodes: &[NodeInfo],
        file_bytes: u64,
        throughputs: ReadWrite<ThroughputResult>,
        floor_per_core: f64,
    ) -> Self {
        let ReadWrite { read, write } = throughputs;
        let has_passed = match (write.meets_floor(floor_per_core), read.meets_floor(floor_per_core)) {
            (Some(false), _) | (_, Some(false)) => Some(false),
            (Some(true), Some(true)) => Some(true),
            (None, _) | (_, None) => None,
        };
        Self { node_count: nodes.len(), stream_count: count_streams(nodes), file_bytes, has_passed, write, read }
    }

    /// Returns the lower of the total write and read throughput, if both were measured.
    fn get_min_bytes_per_second(&self) -> Option<f64> {
        Some(self.write.bytes_per_second?.min(self.read.bytes_per_second?))
    }
}

impl QualifyReport {
    /// Summarizes `rows`, which is not empty and ends with the row of all `nodes`.
    pub(super) fn new(
        options: &QualifyOptions,
        nodes: &[NodeInfo],
        rows: Vec<NodeCountResult>,
        storage: StorageInfo,
        sizing: FileSizeMemoryComparison,
    ) -> Self {
        let last_row = &rows[rows.len() - 1];
        let best_total_rate = rows.iter().filter_map(NodeCountResult::get_min_bytes_per_second).reduce(f64::max);
        let supported_core_count = match best_total_rate {
            Some(rate) if options.floor_per_core > 0.0 => Some((rate / options.floor_per_core) as u64),
            _ => None,
        };
        let mut notes = list_method_notes(options.is_full, last_row.file_bytes, sizing);
        notes.extend(list_measurement_notes(nodes, &rows));
        Self {
            has_passed: rows.iter().all(|row| row.has_passed == Some(true)),
            is_indicative: !options.is_full || sizing.is_file_smaller_than_memory,
            floor_per_core_bytes_per_second: options.floor_per_core,
            write: last_row.write.clone(),
            read: last_row.read.clone(),
            supported_core_count,
            node_names: nodes.iter().map(|node| node.name.clone()).collect(),
            rows,
            storage,
            notes,
        }
    }

    /// Returns `true` if any element of `rows` has a throughput below `floor_per_core_bytes_per_second`. An unmeasured
    /// rate is neither a pass nor a failure.
    pub fn has_failed(&self) -> bool {
        self.rows.iter().any(|row| row.has_passed == Some(false))
    }
}

/// Returns the limitations that result from the method and the file size.
fn list_method_notes(is_full: bool, file_bytes: u64, sizing: FileSizeMemoryComparison) -> Vec<String> {
    if !is_full {
        return vec![
            "Without --full, server or controller caches or burst credits can inflate the throughput; --full transfers \
             enough data to exhaust them."
                .into(),
        ];
    }
    let mut notes = vec!["--full writes zeros, which inflates the throughput of storage with compression.".into()];
    if sizing.is_file_smaller_than_memory {
        notes.push(format!(
            "The size of each test file is {}, which is less than MemTotal.",
            format_bytes(file_bytes as f64)
        ));
    }
    if !sizing.exceeds_memory {
        notes.push("The test files fit in memory, and were dropped from the page cache before reading.".into());
    }
    notes
}

/// Returns the limitations that the measurements in `rows` and the CPU counts of `nodes` show.
fn list_measurement_notes(nodes: &[NodeInfo], rows: &[NodeCountResult]) -> Vec<String> {
    let mut notes = Vec::new();
    if rows.iter().any(|row| row.read.bytes_per_second.is_none()) {
        notes.push(
            "Reads were served from a local cache that cannot be bypassed, so no read rate is reported; use --full \
             for test files that exceed the cache size."
                .into(),
        );
    }
    if rows.iter().any(|row| row.write.is_lower_bound || row.read.is_lower_bound) {
        notes.push(
            "Start skew or the final sync was a significant fraction of the duration of at least one pass, so the \
             affected rates are lower bounds; increase --size."
                .into(),
        );
    }
    if let Some(node) = nodes.iter().find(|node| node.cpu_count < node.stream_count) {
        let cpus = format_count(node.cpu_count as u64, "CPU");
        notes.push(format!(
            "On {}, {} streams shared {cpus}, which may limit the throughput.",
            node.name, node.stream_count
        ));
    }
    notes
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::experiment::qualify::command::NodeResult;

    /// Creates a pass from the stream times of each node.
    fn create_pass(seconds_by_node: &[&[f64]]) -> PassResult {
        let create_result = |seconds: &&[f64]| NodeResult { stream_seconds: seconds.to_vec(), ..NodeResult::default() };
        PassResult { node_results: seconds_by_node.iter().map(create_result).collect(), group_duration: None }
    }

    #[test]
    fn rate_per_core_uses_mean_time_in_full_method_and_slowest_stream_otherwise() {
        let passes = [create_pass(&[&[1.0, 2.0], &[3.0]])];
        assert_eq!(ThroughputResult::from_passes(&passes, 600, true).bytes_per_second_per_core, Some(300.0));
        let short = ThroughputResult::from_passes(&passes, 600, false);
        assert_eq!(short.bytes_per_second_per_core, Some(200.0));
        assert_eq!(short.bytes_per_second, Some(600.0));
        assert_eq!(short.fastest_stream_bytes_per_second, Some(600.0));
    }

    #[test]
    fn stream_rates_of_several_passes_are_combined_by_rank() {
        let passes = [create_pass(&[&[1.0, 4.0]]), create_pass(&[&[2.0, 1.0]])];
        assert_eq!(ThroughputResult::from_passes(&passes, 600, false).stream_bytes_per_second, [200.0, 600.0]);
    }

    #[test]
    fn rate_of_nodes_that_ran_sequentially_is_reduced_and_marked_as_lower_bound() {
        for (group_ms, expected_rate, is_lower_bound) in [(1050, 900.0, false), (2000, 500.0, true)] {
            let pass =
                PassResult { group_duration: Some(Duration::from_millis(group_ms)), ..create_pass(&[&[1.0], &[1.0]]) };
            let throughput = ThroughputResult::from_passes(&[pass], 900, false);
            assert_eq!(throughput.bytes_per_second_per_core, Some(expected_rate));
            assert_eq!(throughput.is_lower_bound, is_lower_bound);
        }
    }

    #[test]
    fn rate_with_one_pass_served_from_memory_is_unmeasured() {
        let mut passes = [create_pass(&[&[1.0]]), create_pass(&[&[0.1]])];
        passes[1].node_results[0].is_served_from_memory = true;
        assert_eq!(ThroughputResult::from_passes(&passes, 600, false).bytes_per_second_per_core, None);
    }

    #[test]
    fn row_with_both_rates_measured_and_at_floor_passes() {
        for (write, read, floor_per_core, expected) in [
            (100.0, Some(100.0), 100.0, Some(true)),
            (100.0, Some(99.0), 100.0, Some(false)),
            (99.0, None, 100.0, Some(false)),
            (100.0, None, 100.0, None),
            (100.0, Some(100.0), 0.0, None),
        ] {
            let rates = ReadWrite { read, write: Some(write) };
            let throughputs =
                rates.map(|rate| ThroughputResult { bytes_per_second_per_core: rate, ..ThroughputResult::default() });
            assert_eq!(
                NodeCountResult::new(&[], 0, throughputs, floor_per_core).has_passed,
                expected,
                "has_passed for the rates {rates:?}"
            );
        }
    }
}
