//! Reads the `job_stats` file of each served target, and yields the load per job as a [`JobReport`].
//!
//! A `job_stats` file can have several GiB, so the slow poller, not the sampler, parses the file as a stream. `parse`
//! converts a file to `counters`, and `aggregator` computes a `report` from the counters of successive polls.
//! `clients` adds the load per client.

mod aggregator;
mod clients;
mod counters;
mod job_id;
mod parse;
mod report;

pub use report::{
    FileSystemJobLoads, JobRates, JobReport, LoadDistribution, LoadMetric, OTHER_JOBS_ID, TargetJobLoads,
};

use std::collections::BTreeMap;
use std::sync::Arc;

use super::names::split_target_name;
use super::paths::PathResolver;
use super::server::{ServedTargetDiscovery, ServedTargetEntry};
use crate::source::{ReadContext, SourceError, SourceState};
use aggregator::JobAggregator;
use clients::ClientStatsReader;
use counters::{OperationNames, TargetJobCounters};
use parse::{MAX_COUNTER_COUNT, parse_job_stats};

/// Polls the `job_stats` files, and retains the counters of each target to compute deltas in the next poll.
#[derive(Default)]
pub struct JobStatsReader {
    /// The counters from the last successful read of `job_stats`, by target name.
    targets: BTreeMap<String, TargetJobSnapshot>,
    /// One aggregator per file system name.
    aggregators: BTreeMap<String, JobAggregator>,
    clients: ClientStatsReader,
    operation_names: OperationNames,
    discovery: ServedTargetDiscovery,
    resolver: PathResolver,
    /// The monotonic time of the previous poll, in seconds.
    previous_poll_seconds: Option<f64>,
    /// Whether the previous poll had an error or did not read every target.
    was_previous_poll_incomplete: bool,
    /// The total size in bytes of the `job_stats` files that the last poll parsed.
    pub bytes_read: u64,
    /// Whether the next poll also reads the statistics of each client.
    pub reads_clients: bool,
}

/// The counters of one target at its last successful read.
struct TargetJobSnapshot {
    /// The monotonic time of the read, in seconds.
    read_time_seconds: f64,
    counters: TargetJobCounters,
}

impl JobStatsReader {
    /// Returns whether a poll has read the `job_stats` of a target that is still served.
    pub fn has_targets(&self) -> bool {
        !self.targets.is_empty()
    }

    /// Reads `job_stats` of every served target once. For each file system, the report lists the top `top_job_count`
    /// jobs by bytes and the top `top_job_count` jobs by operations.
    pub fn poll_targets(&mut self, context: &mut ReadContext, top_job_count: usize) -> Result<JobReport, SourceError> {
        let served_targets = self.discovery.list_targets(context);
        let interval_seconds = self.previous_poll_seconds.map(|previous| context.now_seconds - previous);
        self.previous_poll_seconds = Some(context.now_seconds);
        self.targets.retain(|name, _| served_targets.iter().any(|target| target.name == *name));
        self.aggregators
            .retain(|fs_name, _| served_targets.iter().any(|target| is_in_file_system(&target.name, fs_name)));
        self.bytes_read = 0;

        let mut report = JobReport { interval_seconds, ..JobReport::default() };
        for target in &served_targets {
            if let Err(error) = self.read_target(context, target, &mut report)
                && error.state != SourceState::Missing
            {
                context.record_partial_error(&Arc::new(error));
            }
        }
        self.was_previous_poll_incomplete =
            !context.is_error_free() || report.entry_counts.len() < served_targets.len();

        for (fs_name, aggregator) in &mut self.aggregators {
            if !report.entry_counts.keys().any(|name| is_in_file_system(name, fs_name)) {
                continue;
            }
            let snapshots = self.targets.iter().filter(|(name, _)| is_in_file_system(name, fs_name));
            let target_counters: Vec<_> = snapshots.map(|(_, snapshot)| &snapshot.counters).collect();
            let jobs = aggregator.finish_poll(&target_counters, &self.operation_names, top_job_count, interval_seconds);
            report.file_systems.insert(fs_name.clone(), jobs);
        }
        if self.reads_clients {
            report.clients = self.clients.poll_clients(context, &served_targets);
        } else {
            self.clients = ClientStatsReader::default();
        }
        if served_targets.is_empty() { Err(SourceError::new_absent()) } else { Ok(report) }
    }

    fn read_target(
        &mut self,
        context: &mut ReadContext,
        target: &ServedTargetEntry,
        report: &mut JobReport,
    ) -> Result<(), SourceError> {
        let other_targets = self.targets.iter().filter(|(name, _)| **name != target.name);
        let used_counter_count: usize = other_targets.map(|(_, snapshot)| snapshot.counters.present.len()).sum();
        let counter_budget = MAX_COUNTER_COUNT.saturating_sub(used_counter_count);
        let (path, file) = self.resolver.read_file_with(context, &target.directory, "job_stats", |root_fs, path| {
            parse_job_stats(&mut root_fs.open_file(path)?, &mut self.operation_names, counter_budget)
        })?;
        self.bytes_read += file.byte_count;
        if let Some(line) = &file.last_bad_line {
            context.record_unparsable_line(&path, line);
        }
        report.entry_counts.insert(target.name.clone(), file.entries.len());

        let previous = self.targets.remove(&target.name);
        let interval_ratio = match (&previous, report.interval_seconds) {
            (Some(previous), Some(interval_seconds)) => {
                Some(interval_seconds / (context.now_seconds - previous.read_time_seconds))
            }
            // `target` may have existed during the previous, incomplete poll, so the interval of its counters is
            // unknown.
            (None, _) if self.was_previous_poll_incomplete => None,
            _ => Some(1.0),
        };
        let previous_counters = previous.map(|snapshot| snapshot.counters).unwrap_or_default();
        let (fs_name, _) = split_target_name(&target.name);
        let aggregator = self.aggregators.entry(fs_name.into()).or_default();
        let (counters, loads) = aggregator.add_target(file, &previous_counters, target.kind, interval_ratio);
        self.targets
            .insert(target.name.clone(), TargetJobSnapshot { read_time_seconds: context.now_seconds, counters });
        if report.interval_seconds.is_some() {
            report.targets.insert(target.name.clone(), loads);
        }
        Ok(())
    }
}

fn is_in_file_system(target_name: &str, fs_name: &str) -> bool {
    split_target_name(target_name).0 == fs_name
}
