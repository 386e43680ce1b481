//! The result of one sample. All output is rendered from a `Snapshot`, without I/O.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::slow_poll::{self, SlowPollResult};
use crate::audit::AuditFinding;
use crate::canary::status::CanaryStatus;
use crate::config::{DEFAULT_FLOOR_PER_CORE, OutputSettings};
use crate::regime::{Cause, ClassificationResult, NodeVerdict, Regime};
use crate::source::locality::LocalityChecker;
use crate::source::lustre::JobReport;
use crate::source::{Sample, SourceError, SourceHealth, SourceState};
use crate::sys::mounts::Mount;
use crate::util::ReadWrite;
use crate::util::format::format_duration;

/// The counters, the verdict and the canary results of a node at one time.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The counters and gauges that each `Source` read for this snapshot.
    pub sample: Arc<Sample>,
    /// The classifier's result for `sample`.
    pub assessment: ClassificationResult,
    /// The status of each canary.
    pub canaries: Vec<CanaryStatus>,
    /// The latest slow poll, or `None` until the first poll has finished.
    pub slow_poll: Option<Arc<SlowPollResult>>,
}

impl Snapshot {
    /// Iterates over the name and the health of each source, including `job_stats`.
    pub fn iter_source_health(&self) -> impl Iterator<Item = (&'static str, &SourceHealth)> {
        // Recordings do not store `health`, so a result with neither jobs nor an error has no known health.
        let poll_with_health =
            self.slow_poll.as_ref().filter(|poll| poll.jobs.is_some() || poll.health.error.is_some());
        self.sample
            .iter_source_health()
            .chain(poll_with_health.map(|poll| (slow_poll::JOB_STATS_SOURCE_NAME, &poll.health)))
    }

    /// Returns the Lustre job statistics of the latest slow poll.
    pub fn get_job_report(&self) -> Option<&JobReport> {
        self.slow_poll.as_ref()?.jobs.as_ref()
    }

    /// Returns the audit findings of the latest slow poll.
    pub fn get_audit_findings(&self) -> &[AuditFinding] {
        self.slow_poll.as_ref().and_then(|poll| poll.audit.as_deref()).unwrap_or_default()
    }

    /// Returns the throughput floor per core of this node. A Lustre server runs no jobs, so its default is 0.
    pub fn get_floor_per_core(&self, settings: &OutputSettings) -> f64 {
        let is_server = self.sample.lustre_server.get().is_some();
        if is_server && settings.floor_per_core == DEFAULT_FLOOR_PER_CORE { 0.0 } else { settings.floor_per_core }
    }

    /// Returns whether the storage that `canary` probes is known to be local to this node.
    pub fn is_canary_local(&self, canary: &CanaryStatus) -> bool {
        canary.is_local(LocalityChecker::new(&self.sample))
    }

    /// Returns the node's storage throughput in bytes per second, or `None` if a storage source is unreadable or fewer
    /// than two samples exist.
    pub fn get_throughput(&self) -> Option<ReadWrite<f64>> {
        let is_known =
            self.sample.find_storage_source_error().is_none() && self.assessment.verdict.regime != Regime::Unknown;
        is_known.then_some(self.assessment.storage_bytes_per_second)
    }

    /// Returns the first mount of each network or cluster file system that no canary probes: Lustre, then unmeasured
    /// storage, then NFS by descending request count. Unmeasured storage on which a canary cannot create its file is
    /// omitted, such as CVMFS or a user's sshfs.
    pub fn find_mounts_without_canary(&self) -> Vec<&Mount> {
        let Some(table) = self.sample.mounts.get() else { return Vec::new() };
        let canary_mounts = self.canaries.iter().filter_map(|canary| canary.find_mount(Some(table)));
        let mut seen_file_systems: BTreeSet<_> = canary_mounts.map(get_file_system_id).collect();
        let mut mounts = Vec::new();
        for mount in table.mounts.iter() {
            let needs_canary = mount.is_nfs()
                || mount.get_lustre_name().is_some()
                || (mount.is_unmeasured_storage() && !mount.is_restricted);
            if needs_canary && seen_file_systems.insert(get_file_system_id(mount)) {
                mounts.push(mount);
            }
        }
        mounts.sort_by_cached_key(|mount| {
            let nfs_mount = self.sample.nfs.get().and_then(|nfs| nfs.get(&mount.point));
            let request_count = nfs_mount.map(|(_, nfs_mount)| nfs_mount.count_job_requests());
            (mount.is_nfs(), mount.is_unmeasured_storage(), Reverse(request_count))
        });
        mounts
    }

    /// Returns the snapshot to serve when `self` is `age_seconds` old and no newer snapshot exists. The result has the
    /// regime `unknown` and no source values, so that old values are not served as current.
    pub fn to_stale(&self, age_seconds: f64) -> Self {
        let error = SourceError {
            state: SourceState::Blocked,
            detail: format!("no sample has finished for {}", format_duration(age_seconds)),
            advice: "Check the daemon for CPU starvation, and dmesg for hung task warnings.",
        };
        let time_ms = self.assessment.verdict.time_ms;
        let verdict = NodeVerdict {
            time_ms,
            cause: Some(Cause::UnreadableSource),
            since_ms: time_ms,
            evidence: error.detail.clone(),
            advice: error.advice.into(),
            ..NodeVerdict::default()
        };
        Self {
            sample: Arc::new(self.sample.to_stale(error)),
            assessment: ClassificationResult { verdict, ..self.assessment.to_counters_only() },
            canaries: Vec::new(),
            slow_poll: None,
        }
    }
}

/// Returns a key that is equal for all mounts of one file system. Each mount of a Lustre file system has its own device
/// number, so the key for Lustre is the file system name.
fn get_file_system_id(mount: &Mount) -> &str {
    mount.get_lustre_name().unwrap_or(&mount.device)
}
