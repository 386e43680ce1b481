//! Simulates a compute node with a canary, and a job whose request rate is limited by the highest target latency.

use ioregime::canary::status::{CanaryStatus, ProbeOperation};
use ioregime::monitor::Snapshot;
use ioregime::sys::clock::SampleTime;
use ioregime::workload::{WorkloadError, WorkloadErrorKind};

use crate::host::{CORE_COUNT, LUSTRE_DIRECTORY, SimulatedHost, format_diskstats_line, format_stats_line};
use crate::import::{SimulatedImport, format_rare_operations};
use crate::storage::{RPC_BYTES, RequestTotals, SimulatedStorage, SimulatedTarget, TargetCondition};

/// The requests per second of each operation to each target when `compute_speed_ratio` returns 1.
const MAX_REQUESTS_PER_SECOND: f64 = 4.0;
/// The number of consecutive nodes per group. In each group, node 0 has no job and node 1 also mounts the
/// `archive` file system.
const NODE_GROUP_SIZE: usize = 10;
/// The ID of the job on the first `NODES_PER_JOB` nodes. The following jobs have consecutive IDs.
const FIRST_JOB_ID: usize = 5000;
const NODES_PER_JOB: usize = 8;
const PROBE_INTERVAL_SECONDS: f64 = 10.0;
const STREAM_INTERVAL_SECONDS: f64 = 300.0;
const SLURM_CGROUP_DIRECTORY: &str = "sys/fs/cgroup/system.slice/slurmstepd.scope";
/// The system calls that have a constant count of 1 in the `llite` `stats` file. They reproduce the series count
/// of a real client after one day of uptime.
const RARE_SYSTEM_CALLS: &str =
    "open close seek fsync readdir setattr truncate getattr unlink mkdir mknod rename statfs getxattr";

/// A simulated compute node: a Lustre client with a canary and at most one job.
pub struct SimulatedClient {
    /// The host name, such as `node0007`.
    pub name: String,
    index: usize,
    host: SimulatedHost,
    imports: Vec<SimulatedImport>,
    cpu_seconds: f64,
    /// The task-seconds that the job has waited in completed `read` calls to the first file system.
    wait_seconds: f64,
    canary: CanaryStatus,
}

/// The indexes into `SimulatedStorage::targets` of the targets that a client's canary uses.
struct CanaryTargets {
    mdt_index: usize,
    ost_index: usize,
}

impl SimulatedClient {
    /// Creates the node with the number `index`, and mounts its file systems from `storage`.
    pub fn new(index: usize, storage: &SimulatedStorage) -> Self {
        let mut host = SimulatedHost::new();
        let mountinfo = host.files.files.entry("proc/self/mountinfo".into()).or_default();
        let mut imports = Vec::new();
        for (target_index, target) in storage.targets.iter().enumerate() {
            let SimulatedTarget { file_system, primary_nid, .. } = target;
            if *file_system != "scratch" && index % NODE_GROUP_SIZE != 1 {
                continue;
            }
            imports.push(SimulatedImport::new(target_index));
            if !target.is_ost {
                let mount_id = 40 + target_index;
                *mountinfo += &format!(
                    "{mount_id} 30 1:{target_index} / /{file_system} rw - lustre {primary_nid}:/{file_system} rw\n"
                );
            }
        }
        let canary = CanaryStatus {
            name: "scratch".into(),
            path: Some("/scratch/.ioregime".into()),
            timeout_seconds: 5.0,
            ..CanaryStatus::default()
        };
        Self { name: format!("node{index:04}"), index, host, imports, cpu_seconds: 0.0, wait_seconds: 0.0, canary }
    }

    /// Runs the job and the canary up to `time`, adds the requests to `storage` and samples the node's files.
    pub fn advance_and_sample(&mut self, time: SampleTime, storage: &mut SimulatedStorage) -> Snapshot {
        let elapsed_seconds = self.host.advance_clock(time);
        let has_job = self.has_job();
        let job_id = self.get_job_id();
        let max_speed_ratio = self.compute_speed_ratio(storage);
        let speed_ratio = max_speed_ratio * (0.9 + 0.1 * fastrand::f64());
        let request_count = speed_ratio * MAX_REQUESTS_PER_SECOND * elapsed_seconds;
        let canary_targets = CanaryTargets { mdt_index: 0, ost_index: 1 + self.index % 16 };
        for import in &mut self.imports {
            let target = &mut storage.targets[import.target_index];
            let is_offline = target.condition == TargetCondition::Offline;
            import.offline_seconds = if is_offline { import.offline_seconds + elapsed_seconds } else { 0.0 };
            if let Some(latency_seconds) = target.get_latency_seconds() {
                import.add_requests(request_count, latency_seconds);
                target.add_job_requests(job_id, request_count, latency_seconds);
            }
            let is_job_waiting = has_job && target.condition != TargetCondition::Healthy;
            let is_canary_waiting = target.get_latency_seconds().is_none()
                && [canary_targets.mdt_index, canary_targets.ost_index].contains(&import.target_index);
            import.write_files(&mut self.host, target, u64::from(is_job_waiting || is_canary_waiting));
        }
        self.cpu_seconds += 0.95 * speed_ratio * elapsed_seconds * CORE_COUNT as f64;
        // The job has one task for each core. A call that is blocked on an unresponsive target is not counted.
        let waiting_task_count = (1.0 - max_speed_ratio) * CORE_COUNT as f64;
        if max_speed_ratio > 0.0 {
            self.wait_seconds += waiting_task_count * elapsed_seconds;
        }
        self.write_node_files(storage);
        if has_job {
            self.write_job_files(waiting_task_count.round() as usize);
        }
        self.update_canary(time, elapsed_seconds, storage, &canary_targets);
        self.host.take_sample(time, vec![self.canary.clone()])
    }

    fn get_job_id(&self) -> usize {
        FIRST_JOB_ID + self.index / NODES_PER_JOB
    }

    fn has_job(&self) -> bool {
        !self.index.is_multiple_of(NODE_GROUP_SIZE)
    }

    /// Returns the fraction of `MAX_REQUESTS_PER_SECOND` that the slowest target allows, or 0 without a job.
    fn compute_speed_ratio(&self, storage: &SimulatedStorage) -> f64 {
        let mut speed_ratio = f64::from(self.has_job());
        for import in &self.imports {
            let latency = storage.targets[import.target_index].get_latency_seconds();
            speed_ratio = speed_ratio.min(latency.map_or(0.0, |seconds| 0.5 / seconds / MAX_REQUESTS_PER_SECOND));
        }
        speed_ratio
    }

    /// Writes the `llite` statistics of each mount and the host's counters.
    fn write_node_files(&mut self, storage: &SimulatedStorage) {
        let get_file_system = |import: &SimulatedImport| storage.targets[import.target_index].file_system;
        let mut total_bytes = 0.0;
        let mut wait_seconds = self.wait_seconds;
        for imports in self.imports.chunk_by(|left, right| get_file_system(left) == get_file_system(right)) {
            // The first import of each file system is the MDT.
            let call_count: f64 = imports[1..].iter().map(|ost| ost.completed[0].count).sum();
            // Because of read-ahead and the page cache, a call takes 500 µs unless the job outruns its OSTs.
            let data_lines =
                [("read", std::mem::take(&mut wait_seconds)), ("write", 0.0)].map(|(operation, wait_seconds)| {
                    format_stats_line(&format!("{operation}_bytes"), call_count, "bytes", call_count * RPC_BYTES)
                        + &format_stats_line(operation, call_count, "usecs", call_count * 500.0 + wait_seconds * 1e6)
                });
            let stats =
                format!("snapshot_time 1.0\n{}{}", data_lines.concat(), format_rare_operations(RARE_SYSTEM_CALLS));
            let path = format!("{LUSTRE_DIRECTORY}/llite/{}-ffff/stats", get_file_system(&imports[0]));
            self.host.files.set_file(path, stats);
            total_bytes += call_count * RPC_BYTES;
        }
        self.host.write_counters(self.cpu_seconds, total_bytes);
        let local_disk_totals = RequestTotals { count: 1.0, latency_seconds: 0.01 };
        self.host.files.set_file("proc/diskstats", format_diskstats_line("sda", local_disk_totals, 4096.0, 0));
    }

    /// Writes the job's cgroup, and the states of its tasks, of which `blocked_task_count` wait for Lustre.
    fn write_job_files(&mut self, blocked_task_count: usize) {
        let cgroup = format!("{SLURM_CGROUP_DIRECTORY}/job_{}", self.get_job_id());
        let files = &mut self.host.files;
        files.set_file(format!("{cgroup}/cpu.stat"), format!("usage_usec {:.0}\n", self.cpu_seconds * 1e6));
        files.set_file(format!("{cgroup}/cpuset.cpus"), format!("0-{}\n", CORE_COUNT - 1));
        let mut thread_ids = String::new();
        for task_index in 0..CORE_COUNT {
            let thread_id = 1000 + task_index;
            let state = if task_index < blocked_task_count { 'D' } else { 'R' };
            files.set_file(format!("proc/{thread_id}/task/{thread_id}/stat"), format!("{thread_id} (job) {state} 1\n"));
            thread_ids += &format!("{thread_id}\n");
        }
        files.set_file(format!("{cgroup}/cgroup.threads"), thread_ids);
    }

    /// Completes the scheduled probe and throughput test, or increases `waiting_seconds` if the MDT or OST of
    /// `targets` is unresponsive.
    fn update_canary(
        &mut self,
        time: SampleTime,
        elapsed_seconds: f64,
        storage: &SimulatedStorage,
        targets: &CanaryTargets,
    ) {
        let canary = &mut self.canary;
        let uptime_seconds = self.host.uptime_seconds;
        let is_due =
            |completed_count: u64, interval_seconds| uptime_seconds >= completed_count as f64 * interval_seconds;
        if !is_due(canary.probe_count, PROBE_INTERVAL_SECONDS) {
            return;
        }
        let mdt_latency = storage.targets[targets.mdt_index].get_latency_seconds();
        let ost_latency = storage.targets[targets.ost_index].get_latency_seconds();
        let (Some(mdt_seconds), Some(ost_seconds)) = (mdt_latency, ost_latency) else {
            canary.waiting_seconds = Some(canary.waiting_seconds.map_or(0.0, |seconds| seconds + elapsed_seconds));
            canary.error = canary
                .get_overdue_duration_seconds()
                .map(|_| WorkloadError::new(WorkloadErrorKind::Timeout, "the simulated probe timed out"));
            return;
        };
        canary.waiting_seconds = None;
        canary.error = None;
        canary.probe_count = (uptime_seconds / PROBE_INTERVAL_SECONDS) as u64 + 1;
        for (operation, seconds) in [
            (ProbeOperation::Write, ost_seconds),
            (ProbeOperation::Read, ost_seconds / 4.0),
            (ProbeOperation::Metadata, 3.0 * mdt_seconds),
        ] {
            canary.last_seconds.insert(operation, seconds);
            canary.durations.entry(operation).or_default().record_duration(seconds);
        }
        // The daemon postpones the throughput test during saturation, modelled as an OST latency of at least 0.1 s.
        if is_due(canary.stream_count, STREAM_INTERVAL_SECONDS) && ost_seconds < 0.1 {
            canary.stream_count += 1;
            canary.stream_bytes_per_second = [ProbeOperation::Read, ProbeOperation::Write]
                .map(|operation| (operation, RPC_BYTES / ost_seconds))
                .into();
            canary.stream_time_ms = Some(time.unix_ms);
        }
    }
}
