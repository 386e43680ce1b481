//! Runs the steps of the diagnosis on each `Sample`, and yields the [`ClassificationResult`] of the node.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::accounting::{AccountingInputs, JobAccountant};
use super::adapters::canary::CanaryAdapter;
use super::adapters::canary_io::OstReadTimes;
use super::adapters::disk::DiskAdapter;
use super::adapters::link::LinkAdapter;
use super::adapters::lustre_client::LustreClientAdapter;
use super::adapters::lustre_service::LustreServiceAdapter;
use super::adapters::nfs::NfsAdapter;
use super::adapters::nfs_server::NfsServerAdapter;
use super::adapters::{self, AdapterContext, AdapterOutput, per_ost, zfs_pool};
use super::aggregate::rank_resources;
use super::assessment::Assessment;
use super::attribution::disks::DiskConsumerTracker;
use super::conditions::ConditionTracker;
use super::features::NodeFeatures;
use super::model::baseline::ResourceBaseline;
use super::model::flow::MAX_SAMPLE_GAP_SECONDS;
use super::model::limit::ResourceLimits;
use super::model::store::BaselineStore;
use super::node::VerdictInputs;
use super::rules::{NODE_RULES, apply_rules};
use super::thresholds::Thresholds;
use super::tracker_map::TrackerMap;
use super::verdict::{ClassificationResult, Regime, Resource, ResourceKind};
use super::votes::FindingVotes;
use super::wait::block::BlockWaitTracker;
use super::wait::sum_waiting_tasks;
use crate::canary::status::CanaryStatus;
use crate::source::lustre::JobReport;
use crate::source::{ReadHints, Sample};

/// The number of samples between two removals of expired baselines.
const PRUNE_PERIOD_SAMPLES: u64 = 120;

/// Holds the state of every resource between samples, and the learned baselines.
#[derive(Debug, Default)]
pub struct Classifier {
    /// The configured limits of the resources.
    pub limits: ResourceLimits,
    /// The tunable values, which only an ablation changes.
    pub thresholds: Thresholds,
    baselines: BaselineStore,
    block_wait: BlockWaitTracker,
    disks: DiskAdapter,
    lustre_client: LustreClientAdapter,
    nfs: NfsAdapter,
    nfs_server: NfsServerAdapter,
    services: LustreServiceAdapter,
    links: LinkAdapter,
    canaries: CanaryAdapter,
    conditions: ConditionTracker,
    disk_consumers: DiskConsumerTracker,
    accountant: JobAccountant,
    node_votes: FindingVotes,
    /// The time at which each degraded resource entered its regime, in seconds on the monotonic clock.
    regime_start_times: TrackerMap<(ResourceKind, Arc<str>, Regime), f64>,
    read_hints: ReadHints,
    link_backlog_seconds: f64,
    /// The time of the previous sample, in seconds on the monotonic clock.
    previous_time: Option<f64>,
    /// The verdict and the cumulative counters of the previous sample.
    previous_result: ClassificationResult,
    sample_count: u64,
}

impl Classifier {
    /// Returns the learned baselines.
    pub fn baselines(&self) -> &BaselineStore {
        &self.baselines
    }

    /// Merges the baselines that an earlier process has stored.
    pub fn restore_baselines(&mut self, stored: BaselineStore) {
        self.baselines.merge_stored_baselines(stored);
    }

    /// Returns the optional files that the next sample must read.
    pub fn read_hints(&self) -> &ReadHints {
        &self.read_hints
    }

    /// Classifies `sample`, whose monotonic time must be later than that of the previous sample.
    ///
    /// `job_report` is the latest report on the jobs of a Lustre server, with its monotonic time in seconds.
    pub fn classify_sample(
        &mut self,
        sample: &Sample,
        canaries: &[CanaryStatus],
        job_report: Option<(f64, &JobReport)>,
    ) -> ClassificationResult {
        let now = sample.time.get_monotonic_seconds();
        let (output, features) = self.assess_resources(sample, canaries);
        let mut resources = rank_resources(output.assessments, sample, canaries);
        self.set_regime_durations(now, &mut resources);
        self.disk_consumers.add_sample(sample, &output.loaded_disks, &resources);
        self.node_votes.add_findings(apply_rules(NODE_RULES, &features, &self.thresholds).as_slice(), &self.thresholds);

        let elapsed_seconds =
            self.previous_time.map(|time| now - time).filter(|&seconds| seconds <= MAX_SAMPLE_GAP_SECONDS);
        let (verdict, rule) = VerdictInputs {
            sample,
            canaries,
            resources: &resources,
            features: &features,
            node_finding: self.node_votes.find_active_finding(),
            conditions: &output.conditions,
            bytes_per_second: output.bytes_per_second,
            has_file_system_calls: output.has_file_system_calls,
            job_report,
            disk_consumers: &self.disk_consumers,
            previous_verdict: elapsed_seconds.map(|_| &self.previous_result.verdict),
            thresholds: &self.thresholds,
        }
        .build_verdict();

        let totals = &mut self.previous_result;
        let elapsed_seconds = elapsed_seconds.unwrap_or(0.0);
        totals.storage_bytes += output.transferred_bytes;
        totals.regime_seconds[verdict.regime as usize] += elapsed_seconds;
        totals.wait_seconds[verdict.regime as usize] += elapsed_seconds * verdict.waiting_tasks.unwrap_or(0.0);
        let waiting_jobs = self.accountant.add_sample(&AccountingInputs {
            sample,
            verdict: &verdict,
            resources: &resources,
            remote_waiting_tasks: features.remote_waiting_tasks.unwrap_or(0.0),
            elapsed_seconds,
        });
        totals.job_accounts = self.accountant.get_accounts();
        totals.verdict = verdict.clone();
        self.previous_time = Some(now);
        self.read_hints = ReadHints {
            reads_cgroup_usage: self.disk_consumers.has_saturated_disk(),
            waiting_jobs,
            ..output.read_hints
        };
        self.sample_count += 1;
        if self.sample_count.is_multiple_of(PRUNE_PERIOD_SAMPLES) {
            self.remove_expired_baselines(sample);
        }
        ClassificationResult {
            verdict,
            resources,
            storage_bytes_per_second: output.bytes_per_second,
            rule: Some(rule),
            features,
            ..self.previous_result.to_counters_only()
        }
    }

    /// Measures the wait of the node, and runs every adapter. The NFS server, the links and the canaries come last,
    /// because their features include the assessments of the storage.
    fn assess_resources(&mut self, sample: &Sample, canaries: &[CanaryStatus]) -> (AdapterOutput, NodeFeatures) {
        let now = sample.time.get_monotonic_seconds();
        let ost_read_times = OstReadTimes::new(canaries);
        let mut canary_io = self.canaries.count_probe_io(canaries);
        canary_io.lustre.ost_read_count = ost_read_times.count_all_reads(self.previous_time.unwrap_or(now));
        let context = AdapterContext {
            sample,
            now,
            canaries,
            canary_io,
            block_wait: self.block_wait.process_sample(sample, canary_io.disks.waiting_probe_count),
            link_backlog_seconds: self.link_backlog_seconds,
            limits: &self.limits,
            thresholds: &self.thresholds,
        };
        let mut output = AdapterOutput::default();
        self.disks.assess_disks(&context, &mut self.baselines, &mut output);
        zfs_pool::assess_pools(&context, &mut output);
        self.lustre_client.assess_targets(&context, &ost_read_times, &mut self.baselines, &mut output);
        self.nfs.assess_mounts(&context, &mut self.baselines, &mut output);
        self.services.assess_services(&context, &mut output);
        self.nfs_server.assess_server(&context, &mut output);
        self.links.assess_links(&context, &mut output);
        self.link_backlog_seconds = output.link_backlog_seconds;
        per_ost::assess_probed_osts(&context, &mut output);
        self.canaries.assess_canaries(&context, &mut self.baselines, &mut output);
        output.conditions = self.conditions.list_conditions(&context);
        let features = compute_node_features(&context, &output);
        (output, features)
    }

    fn set_regime_durations(&mut self, now: f64, resources: &mut [Resource]) {
        for resource in resources.iter_mut().filter(|resource| resource.regime.is_degraded()) {
            let key = (resource.kind, resource.name.clone(), resource.regime);
            let start_time = *self.regime_start_times.get_or_insert_with(key, || now);
            resource.regime_seconds = Some((now - start_time).round());
        }
        self.regime_start_times.remove_absent_trackers();
    }

    fn remove_expired_baselines(&mut self, sample: &Sample) {
        let keys = adapters::iter_baseline_keys(sample).chain(self.lustre_client.iter_group_baseline_keys());
        let present_keys: BTreeSet<&str> = keys.map(|key| &**key).collect();
        let unix_ms = sample.time.unix_ms;
        self.baselines.resources.remove_expired_entries(
            unix_ms,
            |key| present_keys.contains(key),
            ResourceBaseline::has_enough_samples,
        );
        // Each probe updates the baseline of its canary, so an entry expires by age only.
        self.baselines.canaries.remove_expired_entries(unix_ms, |_| false, |_| true);
    }
}

fn compute_node_features(context: &AdapterContext, output: &AdapterOutput) -> NodeFeatures {
    let sum_concurrency = |is_included: fn(&&Assessment) -> bool| {
        output.assessments.iter().filter(is_included).filter_map(|assessment| assessment.load.concurrency).sum()
    };
    let disk_concurrency = sum_concurrency(|assessment| assessment.kind == ResourceKind::Disk);
    let pressure_tasks = context.block_wait.estimate_waiting_tasks(context.thresholds);
    let mounts = context.sample.mounts.get().into_iter().flat_map(|table| table.mounts.iter());
    // A file system that jobs can write is a more likely reason for a wait than a software repository.
    let unmeasured_mount = mounts.filter(|mount| mount.is_unmeasured_storage()).min_by_key(|mount| mount.is_restricted);
    NodeFeatures {
        waiting_tasks: sum_waiting_tasks(pressure_tasks, output.remote_waiting_tasks, disk_concurrency),
        stall_fraction: context.block_wait.stall_fraction,
        pressure_waiting_tasks: context.block_wait.min_waiting_tasks.unwrap_or(0.0),
        remote_waiting_tasks: output.remote_waiting_tasks,
        measured_concurrency: sum_concurrency(|_| true),
        unmeasured_mount: unmeasured_mount.map(|mount| format!("{} ({})", mount.point, mount.fs_type).into()),
        unproven_leak: output.unproven_leak.clone(),
    }
}
