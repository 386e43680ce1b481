//! Models the Lustre targets that all nodes use, and applies the fault commands from standard input.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

/// The size of each bulk data RPC, in bytes.
pub const RPC_BYTES: f64 = (4 << 20) as f64;
const OSTS_PER_SERVER: usize = 8;
/// The name and OST count of each file system. `archive` has more OSTs than the default `lustre.max_targets`.
const FILE_SYSTEMS: [(&str, usize); 2] = [("scratch", 16), ("archive", 40)];
/// The factor by which `TargetCondition::Slow` and `TargetCondition::Flooded` multiply the latency.
const SLOWDOWN_FACTOR: f64 = 40.0;
/// The job that causes `TargetCondition::Flooded`. Only the servers know it.
const FLOODING_JOB_ID: usize = 9001;
/// The number of requests of the flooding job for each request of another job.
const FLOOD_REQUEST_FACTOR: f64 = 9.0;

/// The fault that is injected into a target, if any.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TargetCondition {
    /// Requests complete at the baseline latency.
    Healthy,
    /// The request latency is `SLOWDOWN_FACTOR` times the baseline latency.
    Slow,
    /// The requests of `FLOODING_JOB_ID` queue on the disk, which has the same effect on the clients as `Slow`.
    Flooded,
    /// The disk completes no request, but the server stays connected.
    Frozen,
    /// The target's server is offline, and no failover occurs.
    Offline,
}

/// A simulated Lustre target: an object storage target (OST) or a metadata target (MDT).
pub struct SimulatedTarget {
    /// The name of the Lustre file system that contains the target, such as `scratch`.
    pub file_system: &'static str,
    /// The target name including the file system prefix, such as `scratch-OST0003`.
    pub name: String,
    /// `true` for an OST, `false` for an MDT.
    pub is_ost: bool,
    /// The host name of the target's server, such as `oss1`.
    pub server_name: String,
    /// The LNet network identifier (NID) of the server `server_name`, such as `10.0.1.11@tcp`.
    pub primary_nid: String,
    /// The LNet NID of the server's failover partner.
    pub failover_nid: String,
    /// The `TargetCondition` that the last matching fault command set.
    pub condition: TargetCondition,
    /// The cumulative request counters of this target, summed over all clients.
    pub totals: RequestTotals,
    /// The part of `totals.count` that each job has sent, by job ID.
    pub request_counts_by_job: BTreeMap<usize, f64>,
}

/// Cumulative request counters. `count` is fractional, because each simulation step adds a rate times a duration.
#[derive(Clone, Copy, Default)]
pub struct RequestTotals {
    /// The cumulative number of requests, which may be fractional.
    pub count: f64,
    /// The sum of the request latencies, in seconds.
    pub latency_seconds: f64,
}

impl RequestTotals {
    /// Adds `count` requests, each with a latency of `latency_seconds`.
    pub fn add_requests(&mut self, count: f64, latency_seconds: f64) {
        self.count += count;
        self.latency_seconds += count * latency_seconds;
    }

    /// Returns a copy with `count` rounded down to an integer, and `latency_seconds` scaled proportionally.
    pub fn to_completed(self) -> Self {
        let count = self.count.floor();
        Self { count, latency_seconds: self.latency_seconds * count / self.count.max(1.0) }
    }
}

impl SimulatedTarget {
    fn new(file_system: &'static str, name: String, is_ost: bool, server_index: usize) -> Self {
        let server_role = if is_ost { "oss" } else { "mds" };
        let format_nid = |host_index: usize| format!("10.0.{}.{}@tcp", u8::from(is_ost), 10 + host_index);
        Self {
            file_system,
            name,
            is_ost,
            server_name: format!("{server_role}{server_index}"),
            primary_nid: format_nid(server_index),
            failover_nid: format_nid(server_index ^ 1),
            condition: TargetCondition::Healthy,
            totals: RequestTotals::default(),
            request_counts_by_job: BTreeMap::new(),
        }
    }

    /// Adds `count` requests of the job `job_id`, and the requests that the flooding job sends in the same time.
    pub fn add_job_requests(&mut self, job_id: usize, count: f64, latency_seconds: f64) {
        let flood =
            (self.condition == TargetCondition::Flooded).then_some((FLOODING_JOB_ID, FLOOD_REQUEST_FACTOR * count));
        for (job_id, count) in [(job_id, count)].into_iter().chain(flood) {
            self.totals.add_requests(count, latency_seconds);
            *self.request_counts_by_job.entry(job_id).or_default() += count;
        }
    }

    /// Returns the latency of one request in seconds, or `None` if `condition` is `Frozen` or `Offline`.
    pub fn get_latency_seconds(&self) -> Option<f64> {
        let baseline_seconds = if self.is_ost { 0.02 } else { 0.001 };
        match self.condition {
            TargetCondition::Healthy => Some(baseline_seconds),
            TargetCondition::Slow | TargetCondition::Flooded => Some(baseline_seconds * SLOWDOWN_FACTOR),
            TargetCondition::Frozen | TargetCondition::Offline => None,
        }
    }
}

/// The targets of all file systems.
pub struct SimulatedStorage {
    /// For each file system, the MDT followed by the OSTs.
    pub targets: Vec<SimulatedTarget>,
}

impl SimulatedStorage {
    /// Creates the targets of `FILE_SYSTEMS`, each with `TargetCondition::Healthy`.
    pub fn new() -> Self {
        let mut targets = Vec::new();
        let mut total_ost_count = 0;
        for (mds_index, (file_system, ost_count)) in FILE_SYSTEMS.into_iter().enumerate() {
            targets.push(SimulatedTarget::new(file_system, format!("{file_system}-MDT0000"), false, mds_index));
            for ost_index in 0..ost_count {
                let name = format!("{file_system}-OST{ost_index:04x}");
                targets.push(SimulatedTarget::new(file_system, name, true, total_ost_count / OSTS_PER_SERVER));
                total_ost_count += 1;
            }
        }
        Self { targets }
    }

    /// Returns the host name of each server.
    pub fn list_server_names(&self) -> Vec<String> {
        let targets_by_server = self.targets.chunk_by(|left, right| left.server_name == right.server_name);
        targets_by_server.map(|targets| targets[0].server_name.clone()).collect()
    }

    /// Executes `command`, which is `ACTION [SELECTOR]`. The selector is a server name or a prefix of target names.
    pub fn execute_command(&mut self, command: &str) -> Result<()> {
        let (action, selector) = command.split_once(' ').unwrap_or((command, ""));
        let condition = match action {
            "heal" => TargetCondition::Healthy,
            "slow" => TargetCondition::Slow,
            "flood" => TargetCondition::Flooded,
            "freeze" => TargetCondition::Frozen,
            "kill" => TargetCondition::Offline,
            _ => bail!("invalid command {command:?}; expected freeze, slow, flood, kill or heal"),
        };
        let is_selected =
            |target: &SimulatedTarget| target.name.starts_with(selector) || target.server_name == selector;
        ensure!(self.targets.iter().any(is_selected), "no target or server matches {selector:?}");
        for target in self.targets.iter_mut().filter(|target| is_selected(target)) {
            target.condition = condition;
        }
        Ok(())
    }
}
