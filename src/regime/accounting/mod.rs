//! Reads the batch jobs and the verdict, and yields what storage costs each job: its wait and its lost CPU time.
//!
//! A job's wait for disks is the time for which its threads are blocked, and at least its I/O pressure. Lustre and NFS
//! have no counters per job, so the node's wait for them is divided among the jobs by their blocked threads. A job loses
//! as much CPU time as it waits, and at most the part of its allocation that it leaves unused.

mod estimator;

use std::collections::BTreeMap;
use std::sync::Arc;

use strum::EnumCount;

use super::model::flow::is_majority;
use super::verdict::{NodeVerdict, Regime, Resource};
use crate::source::Sample;
use crate::source::batch::{BatchJob, BatchJobKey, BatchJobSource, JobInterval};
use crate::source::cgroup::{Cgroup, RequestCounts};
use crate::source::host::disk::DiskLayer;
use crate::util::moving_average::add_with_decay;
use estimator::{LossEstimator, WaitEstimator};

/// The node's mean number of waiting tasks from which the jobs' threads are sampled.
const MIN_WAITING_TASKS: f64 = 0.1;
/// A job that leaves less of a CPU unused cannot be waiting much, so its threads are not sampled.
const MIN_UNUSED_CPUS: f64 = 0.05;
/// The decay per read of the jobs. The memory of about five reads averages out the noise of the thread samples.
const THREAD_DECAY_FACTOR: f64 = 0.8;
/// The jobs share the node's whole wait if their blocked threads explain this fraction of it. Below that, most of the wait
/// is that of other processes.
const MIN_EXPLAINED_FRACTION: f64 = 0.5;

/// Seconds by the regime of the node, indexed by `Regime as usize`.
pub type RegimeSeconds = [f64; Regime::COUNT];

/// What storage has cost the batch jobs since the daemon started.
#[derive(Clone, Debug, Default)]
pub struct JobAccounts {
    /// The CPU time that all running and finished jobs have lost.
    pub lost_cpu_seconds: RegimeSeconds,
    /// The accounts of the running jobs.
    pub jobs: BTreeMap<BatchJobKey, JobAccount>,
}

/// The storage use and the cost of one batch job.
#[derive(Clone, Debug, Default)]
pub struct JobAccount {
    /// The requests to physical disks. `None` if the job's cgroup has no I/O counters.
    pub disk_requests: Option<RequestCounts>,
    /// The task-seconds of storage wait.
    pub wait_seconds: f64,
    /// The lost CPU time. `Regime::Healthy` also has the part of a saturation's wait that unloaded storage would cause.
    pub lost_cpu_seconds: RegimeSeconds,
    /// The CPUs that the job lost between the last two reads. `None` before the second read.
    pub lost_cpus: Option<f64>,
    thread_samples: ThreadSamples,
    /// The blocked threads in the last interval that had a thread sample. `None` if no thread has been visible.
    blocked_thread_count: Option<f64>,
    /// The thread-seconds that the samples show as blocked in the last interval. `None` if threads were not sampled.
    interval_blocked_seconds: Option<f64>,
    /// The moving sum of `interval_blocked_seconds`.
    blocked_seconds: f64,
    wait_estimator: WaitEstimator,
    loss_estimator: LossEstimator,
}

/// The samples of a job's threads since the last read of the jobs.
#[derive(Clone, Copy, Debug, Default)]
struct ThreadSamples {
    /// The sum of the numbers of blocked threads.
    blocked_count_sum: f64,
    sample_count: u32,
}

/// The node's wait since the last read of the jobs.
#[derive(Debug, Default)]
struct NodeWait {
    /// The task-seconds of all waits.
    seconds_by_regime: RegimeSeconds,
    /// The task-seconds of the waits for Lustre and NFS.
    remote_seconds: f64,
    /// The duration in seconds for which the jobs' threads were sampled.
    sampled_seconds: f64,
}

/// Keeps the `JobAccounts` up to date.
#[derive(Debug, Default)]
pub struct JobAccountant {
    accounts: Arc<JobAccounts>,
    node_wait: NodeWait,
    /// The moving sum of `NodeWait::remote_seconds`.
    remote_seconds: f64,
    /// The moving sum of `NodeWait::sampled_seconds`.
    sampled_seconds: f64,
    /// The time of the last read of the jobs, in seconds on the monotonic clock.
    read_seconds: f64,
}

/// The classification of one sample, as far as it affects the accounts.
pub struct AccountingInputs<'a> {
    /// The counters and gauges of all sources.
    pub sample: &'a Sample,
    /// The verdict of `sample`.
    pub verdict: &'a NodeVerdict,
    /// The resources that are not idle.
    pub resources: &'a [Resource],
    /// The mean number of tasks that wait for Lustre and NFS.
    pub remote_waiting_tasks: f64,
    /// The time since the previous sample in seconds, or 0 after a gap.
    pub elapsed_seconds: f64,
}

impl JobAccountant {
    /// Returns the accounts as of the last read of the jobs.
    pub fn get_accounts(&self) -> Arc<JobAccounts> {
        self.accounts.clone()
    }

    /// Adds one sample, and returns the cgroups of the jobs whose threads the next sample must read.
    pub fn add_sample(&mut self, inputs: &AccountingInputs) -> Vec<Cgroup> {
        let Some(batch) = inputs.sample.batch.get() else { return Vec::new() };
        self.node_wait.add_sample(inputs);
        self.add_thread_samples(inputs.sample, batch);
        if batch.read_seconds != self.read_seconds {
            self.read_seconds = batch.read_seconds;
            self.charge_jobs(inputs.sample, batch);
        }
        if inputs.verdict.waiting_tasks < Some(MIN_WAITING_TASKS) {
            return Vec::new();
        }
        self.node_wait.sampled_seconds += inputs.elapsed_seconds;
        let may_wait = |job: &&BatchJob| job.get_unused_cpus().is_none_or(|count| count >= MIN_UNUSED_CPUS);
        batch.jobs.values().filter(may_wait).map(|job| job.cgroup.clone()).collect()
    }

    fn add_thread_samples(&mut self, sample: &Sample, batch: &BatchJobSource) {
        let Some(threads) = sample.job_threads.get().filter(|threads| !threads.blocked_counts.is_empty()) else {
            return;
        };
        for (key, job) in &batch.jobs {
            if let Some(blocked_count) = threads.blocked_counts.get(&job.cgroup.directory)
                && let Some(account) = Arc::make_mut(&mut self.accounts).jobs.get_mut(key)
                // If threads were visible before and none is now, they have exited.
                && let Some(blocked_count) = blocked_count.or(account.blocked_thread_count.and(Some(0.0)))
            {
                account.thread_samples.blocked_count_sum += blocked_count;
                account.thread_samples.sample_count += 1;
            }
        }
    }

    /// Divides `node_wait` among the jobs of `batch`, which has just been read.
    fn charge_jobs(&mut self, sample: &Sample, batch: &BatchJobSource) {
        let node_wait = std::mem::take(&mut self.node_wait);
        self.remote_seconds = add_with_decay(self.remote_seconds, node_wait.remote_seconds, THREAD_DECAY_FACTOR);
        self.sampled_seconds = add_with_decay(self.sampled_seconds, node_wait.sampled_seconds, THREAD_DECAY_FACTOR);
        let accounts = Arc::make_mut(&mut self.accounts);
        accounts.jobs.retain(|key, _| batch.jobs.contains_key(key));
        let mut weight_sum = 0.0;
        for (key, job) in &batch.jobs {
            let account = accounts.jobs.entry(key.clone()).or_default();
            if let Some(interval) = &job.last_interval {
                account.add_disk_requests(interval, sample);
                account.update_blocked_seconds(job.get_unused_cpus(), node_wait.sampled_seconds);
            }
            weight_sum += account.get_remote_weight(job, self.sampled_seconds);
        }

        let remote_divisor = weight_sum.max(MIN_EXPLAINED_FRACTION * self.remote_seconds).max(f64::MIN_POSITIVE);
        let regime_fractions = node_wait.compute_regime_fractions();
        for (job, account) in batch.jobs.values().zip(accounts.jobs.values_mut()) {
            let Some(interval) = &job.last_interval else { continue };
            let pressure_seconds = interval.pressure_seconds.unwrap_or(0.0);
            let wait_seconds = if node_wait.is_mostly_remote() {
                let weight = account.get_remote_weight(job, self.sampled_seconds);
                let remote_seconds = node_wait.remote_seconds * weight / remote_divisor;
                remote_seconds.max(pressure_seconds)
            } else {
                account.estimate_disk_wait(pressure_seconds)
            };
            let unused_seconds =
                job.get_unused_cpus().map_or(f64::INFINITY, |count| count.max(0.0) * interval.duration_seconds);
            let lost_seconds = account.loss_estimator.estimate_lost_seconds(wait_seconds, unused_seconds);
            account.wait_seconds += wait_seconds;
            account.lost_cpus = Some(wait_seconds.min(unused_seconds) / interval.duration_seconds);
            for (index, fraction) in regime_fractions.into_iter().enumerate() {
                account.lost_cpu_seconds[index] += fraction * lost_seconds;
                accounts.lost_cpu_seconds[index] += fraction * lost_seconds;
            }
        }
    }
}

impl NodeWait {
    fn add_sample(&mut self, inputs: &AccountingInputs) {
        let AccountingInputs { verdict, elapsed_seconds, .. } = *inputs;
        let wait_seconds = verdict.waiting_tasks.unwrap_or(0.0) * elapsed_seconds;
        let root_cause = inputs
            .resources
            .iter()
            .find(|resource| Some(resource.kind) == verdict.kind && Some(&resource.name) == verdict.resource.as_ref());
        let unloaded_fraction = if verdict.regime == Regime::Idle {
            1.0
        } else {
            root_cause.and_then(compute_unloaded_fraction).unwrap_or(0.0)
        };
        self.seconds_by_regime[Regime::Healthy as usize] += wait_seconds * unloaded_fraction;
        self.seconds_by_regime[verdict.regime as usize] += wait_seconds * (1.0 - unloaded_fraction);
        self.remote_seconds += inputs.remote_waiting_tasks * elapsed_seconds;
    }

    fn is_mostly_remote(&self) -> bool {
        self.remote_seconds > 0.0 && is_majority(self.remote_seconds, self.seconds_by_regime.iter().sum())
    }

    /// Returns the share of each regime in the wait. Without a wait of the node, a job's wait is `Regime::Healthy`.
    fn compute_regime_fractions(&self) -> RegimeSeconds {
        let total_seconds: f64 = self.seconds_by_regime.iter().sum();
        if total_seconds > 0.0 {
            self.seconds_by_regime.map(|seconds| seconds / total_seconds)
        } else {
            std::array::from_fn(|index| f64::from(index == Regime::Healthy as usize))
        }
    }
}

/// Returns the fraction of the latency of `resource` that is not queueing, if its storage is saturated.
fn compute_unloaded_fraction(resource: &Resource) -> Option<f64> {
    let latency_seconds = resource.load.latency_seconds.filter(|&seconds| seconds > 0.0)?;
    let fraction = resource.load.baseline_latency_seconds? / latency_seconds;
    resource.regime.is_storage_saturated().then_some(fraction.min(1.0))
}

impl JobAccount {
    fn add_disk_requests(&mut self, interval: &JobInterval, sample: &Sample) {
        for (device_number, &counts) in &interval.device_requests {
            let total = self.disk_requests.get_or_insert_default();
            let disk = sample.disks.get().and_then(|disks| disks.find_disk_by_device_number(device_number));
            if disk.is_some_and(|(_, disk)| disk.attributes.layer == DiskLayer::Physical) {
                total.add_counts(counts);
            }
        }
    }

    /// Converts `thread_samples` to the blocked time of an interval in which threads were sampled for `sampled_seconds`.
    /// A job that had no sample, because of the limit on the reads, keeps its last number of blocked threads.
    fn update_blocked_seconds(&mut self, unused_cpus: Option<f64>, sampled_seconds: f64) {
        let ThreadSamples { blocked_count_sum, sample_count } = std::mem::take(&mut self.thread_samples);
        if sample_count > 0 {
            self.blocked_thread_count = Some(blocked_count_sum / f64::from(sample_count));
        } else if unused_cpus.is_some_and(|count| count < MIN_UNUSED_CPUS) {
            self.blocked_thread_count = self.blocked_thread_count.and(Some(0.0));
        }
        self.interval_blocked_seconds =
            self.blocked_thread_count.filter(|_| sampled_seconds > 0.0).map(|count| count * sampled_seconds);
        self.blocked_seconds =
            add_with_decay(self.blocked_seconds, self.interval_blocked_seconds.unwrap_or(0.0), THREAD_DECAY_FACTOR);
    }

    /// Returns the weight of `job` in the node's wait for Lustre and NFS, in thread-seconds over `sampled_seconds`. If its
    /// threads are hidden, as with `hidepid`, the unused CPUs of a job that runs at all substitute for them.
    fn get_remote_weight(&self, job: &BatchJob, sampled_seconds: f64) -> f64 {
        if self.blocked_thread_count.is_some() || job.used_cpus <= Some(0.0) {
            self.blocked_seconds
        } else {
            job.get_unused_cpus().unwrap_or(1.0).max(0.0) * sampled_seconds
        }
    }

    /// Returns the task-seconds that the job waited for disks in the last interval, which had `pressure_seconds`.
    fn estimate_disk_wait(&mut self, pressure_seconds: f64) -> f64 {
        match self.interval_blocked_seconds {
            Some(blocked_seconds) => self.wait_estimator.estimate_wait_seconds(blocked_seconds, pressure_seconds),
            None => pressure_seconds,
        }
    }
}
