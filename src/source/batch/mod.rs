//! Reads the cgroups of Slurm and HTCondor, and yields the allocated CPUs, CPU usage and I/O wait of each batch job on
//! this node.

mod allocation;
mod cgroup;
mod discovery;
mod job;
mod scheduler_cgroup;
mod threads;

pub use job::{BatchJob, BatchTotals, JobInterval};
pub(super) use scheduler_cgroup::parse_job_id;
pub use threads::JobThreadSource;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{ReadContext, SLOW_PERIOD_SECONDS, Source, SourceError};
use allocation::DefaultWeightBudget;
use cgroup::{BatchScheduler, CpuAllocation, JobCgroup};
use discovery::CgroupDiscovery;

/// The read period in seconds with a scheduler or during a search. Over a shorter period, CPU efficiency is dominated by the
/// alternation of a job's compute and I/O phases.
const PERIOD_SECONDS: f64 = 5.0;
/// The maximum number of job cgroups per read; `update_from_files` ignores any further cgroups. The value exceeds the
/// hardware thread count of a node.
const MAX_JOB_COUNT: usize = 4096;

/// The batch jobs on this node.
#[derive(Clone, Debug, Default)]
pub struct BatchJobSource {
    /// The running jobs, including those whose cgroup could not be read.
    pub jobs: BTreeMap<BatchJobKey, BatchJob>,
    /// The cumulative CPU and I/O wait seconds of all running and finished jobs.
    pub totals: BatchTotals,
    /// The time of the last read, in seconds on the monotonic clock.
    pub read_seconds: f64,
    discovery: CgroupDiscovery,
}

/// Identifies a batch job on this node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchJobKey {
    scheduler: BatchScheduler,
    /// The path of the job's cgroup. The job ID is not unique on a node that runs several scheduler pods.
    path: Arc<str>,
}

impl BatchJobKey {
    /// Returns the value of the `scheduler` label.
    pub fn get_scheduler_name(&self) -> &'static str {
        self.scheduler.into()
    }
}

impl BatchJobSource {
    fn iter_readable_jobs(&self) -> impl Iterator<Item = (&BatchJobKey, &BatchJob)> {
        self.jobs.iter().filter(|(_, job)| job.is_readable)
    }

    /// Returns the readable jobs, in order of decreasing unused CPUs.
    pub fn list_jobs_by_unused_cpus(&self) -> Vec<(&BatchJobKey, &BatchJob)> {
        let mut jobs = Vec::from_iter(self.iter_readable_jobs());
        jobs.sort_by(|(.., left), (.., right)| right.estimate_unused_cpus().total_cmp(&left.estimate_unused_cpus()));
        jobs
    }

    /// Returns the used CPUs divided by the allocated CPUs, summed over the jobs for which both are known.
    pub fn get_cpu_efficiency(&self) -> Option<f64> {
        let mut used_sum = 0.0;
        let mut allocated_sum = 0.0;
        for (_, job) in self.iter_readable_jobs() {
            if let Some((used_cpus, allocated_cpus)) = job.used_cpus.zip(job.allocated_cpus) {
                used_sum += used_cpus;
                allocated_sum += allocated_cpus;
            }
        }
        (allocated_sum > 0.0).then(|| used_sum / allocated_sum)
    }

    /// Replaces `jobs` with the jobs in `cgroups`, preserving the counters of the jobs from the previous read.
    fn read_jobs(&mut self, context: &mut ReadContext, cgroups: &[JobCgroup]) {
        let readings = read_cgroups(context, cgroups);
        let allocations = || readings.iter().map(|reading| reading.allocation);
        let has_default_weight = allocations().any(|allocation| allocation == CpuAllocation::DefaultWeight);
        let node_cpus = if has_default_weight { cgroup::read_node_cpu_count(context) } else { None };
        let budget = DefaultWeightBudget::new(node_cpus, allocations());

        let mut previous_jobs = std::mem::take(&mut self.jobs);
        let mut used_ids: BTreeSet<_> = readings
            .iter()
            .filter_map(|reading| Some((reading.key.scheduler, previous_jobs.get(&reading.key)?.id.clone())))
            .collect();
        for CgroupReading { cgroup, key, cpu_result, allocation } in readings {
            let mut job = previous_jobs
                .remove(&key)
                .unwrap_or_else(|| BatchJob::new(reserve_job_id(cgroup, &mut used_ids), cgroup.to_cgroup()));
            job.is_readable = cpu_result.is_ok();
            job.last_interval = None;
            match cpu_result {
                Ok(cpu_microseconds) => {
                    let peak_used_cpus = job.update_peak_usage(cpu_microseconds, context.now_seconds);
                    job.allocated_cpus = budget.resolve_allocation(allocation, peak_used_cpus);
                    let wait_microseconds = cgroup.read_wait_microseconds(context);
                    job.update_usage(cpu_microseconds, wait_microseconds, context.now_seconds, &mut self.totals);
                    job.update_device_counts(cgroup.read_device_counts(context));
                }
                Err(error) => context.record_partial_error(&Arc::new(error)),
            }
            self.jobs.insert(key, job);
        }
    }
}

/// The CPU time and the allocation from the cgroup of one job.
struct CgroupReading<'a> {
    cgroup: &'a JobCgroup,
    key: BatchJobKey,
    /// The cumulative CPU time in microseconds.
    cpu_result: Result<u64, SourceError>,
    allocation: CpuAllocation,
}

/// Reads each of `cgroups` that still exists. A job that has a cgroup in several hierarchies is read in the first.
fn read_cgroups<'a>(context: &mut ReadContext, cgroups: &'a [JobCgroup]) -> Vec<CgroupReading<'a>> {
    let mut readings = Vec::new();
    let mut hierarchies_by_id = BTreeMap::new();
    let mut paths = BTreeSet::new();
    for cgroup in cgroups {
        let id = (cgroup.scheduler, &cgroup.job_id);
        if paths.contains(&cgroup.path) || hierarchies_by_id.get(&id).is_some_and(|&first| first != cgroup.hierarchy) {
            continue;
        }
        // The CPU time file is missing if the cgroup was removed after discovery.
        let Some(cpu_result) = cgroup.read_cpu_microseconds(context).transpose() else { continue };
        hierarchies_by_id.insert(id, cgroup.hierarchy);
        paths.insert(&cgroup.path);
        let key = BatchJobKey { scheduler: cgroup.scheduler, path: cgroup.path.as_str().into() };
        readings.push(CgroupReading { cgroup, key, cpu_result, allocation: cgroup.read_allocation(context) });
    }
    readings
}

/// Adds the first of `ID`, `ID#2`, `ID#3` and so on that is not in `used_ids` to that set, and returns it.
fn reserve_job_id(cgroup: &JobCgroup, used_ids: &mut BTreeSet<(BatchScheduler, Arc<str>)>) -> Arc<str> {
    let mut id: Arc<str> = cgroup.job_id.as_str().into();
    let mut suffix_number = 1;
    while !used_ids.insert((cgroup.scheduler, id.clone())) {
        suffix_number += 1;
        id = format!("{}#{suffix_number}", cgroup.job_id).into();
    }
    id
}

impl Source for BatchJobSource {
    const NAME: &'static str = "batch";

    fn get_period_seconds(&self) -> f64 {
        if self.discovery.has_scheduler() || self.discovery.is_searching() {
            PERIOD_SECONDS
        } else {
            SLOW_PERIOD_SECONDS
        }
    }

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let mut cgroups = self.discovery.find_job_cgroups(context)?;
        cgroups.truncate(MAX_JOB_COUNT);
        self.read_jobs(context, &cgroups);
        self.read_seconds = context.now_seconds;
        if self.discovery.has_scheduler() { Ok(()) } else { Err(SourceError::new_absent()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::test_support::read_source_at;

    #[test]
    fn jobs_are_sorted_by_unused_cpus_and_efficiency_is_weighted_by_allocation() {
        let mut batch = BatchJobSource::default();
        for (now_seconds, cpu_stat) in [(0.0, "usage_usec 0"), (5.0, "usage_usec 5000000")] {
            let files = [
                ("sys/fs/cgroup/slurmstepd.scope/job_1/cpu.stat", cpu_stat),
                ("sys/fs/cgroup/slurmstepd.scope/job_1/cpuset.cpus", "0"),
                ("sys/fs/cgroup/slurmstepd.scope/job_2/cpu.stat", cpu_stat),
                ("sys/fs/cgroup/slurmstepd.scope/job_2/cpuset.cpus", "1-7"),
            ];
            assert_eq!(batch.get_cpu_efficiency(), None);
            read_source_at(&mut batch, now_seconds, &files);
        }
        assert_eq!(Vec::from_iter(batch.list_jobs_by_unused_cpus().into_iter().map(|(_, job)| &*job.id)), ["2", "1"]);
        assert_eq!(batch.get_cpu_efficiency(), Some(0.25));
    }
}
