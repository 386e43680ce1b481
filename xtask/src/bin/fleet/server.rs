//! Simulates an OSS or MDS, whose counters derive from the clients' requests. Its threads never saturate.

use ioregime::monitor::Snapshot;
use ioregime::sys::clock::SampleTime;

use crate::host::{LUSTRE_DIRECTORY, SimulatedHost, format_diskstats_line, format_latency_line, format_stats_line};
use crate::storage::{RPC_BYTES, RequestTotals, SimulatedStorage, SimulatedTarget, TargetCondition};

/// The fraction of a client's request latency that is spent on the server.
const SERVER_LATENCY_RATIO: f64 = 0.8;

/// A simulated Lustre server: an object storage server (OSS) or a metadata server (MDS).
pub struct SimulatedServer {
    /// The host name, which equals `server_name` in each target of this server.
    pub name: String,
    host: SimulatedHost,
}

impl SimulatedServer {
    /// Creates the server with the host name `name`.
    pub fn new(name: String) -> Self {
        Self { name, host: SimulatedHost::new() }
    }

    /// Updates the server's files to `time` and samples the files. Returns `None` while the server is offline.
    pub fn advance_and_sample(&mut self, time: SampleTime, storage: &SimulatedStorage) -> Option<Snapshot> {
        self.host.advance_clock(time);
        let targets: Vec<_> = storage.targets.iter().filter(|target| target.server_name == self.name).collect();
        if targets.iter().all(|target| target.condition == TargetCondition::Offline) {
            return None;
        }
        let mut service_totals = RequestTotals::default();
        let mut diskstats = String::new();
        for (target, disk_letter) in targets.iter().zip('b'..) {
            let latency_seconds = target.totals.latency_seconds * SERVER_LATENCY_RATIO;
            let totals = RequestTotals { latency_seconds, ..target.totals }.to_completed();
            let bytes = totals.count * if target.is_ost { RPC_BYTES } else { 4096.0 };
            let in_flight = u64::from(target.get_latency_seconds().is_none());
            let disk_name = format!("sd{disk_letter}");
            diskstats += &format_diskstats_line(&disk_name, totals, bytes, in_flight);
            let backend_directory = format!("{LUSTRE_DIRECTORY}/osd-ldiskfs/{}", target.name);
            self.host.files.set_file(format!("{backend_directory}/mntdev"), format!("/dev/{disk_name}\n"));
            self.write_target_files(target, totals);
            service_totals.count += totals.count;
            service_totals.latency_seconds += totals.latency_seconds;
        }
        self.write_service_stats(targets[0].is_ost, service_totals);
        self.host.files.set_file("proc/diskstats", diskstats);
        self.host.write_counters(self.host.uptime_seconds, 0.0);
        Some(self.host.take_sample(time, Vec::new()))
    }

    /// Writes the `stats` file of the RPC service, `ost_io` if `is_oss` and else `mdt`, with `totals` per operation.
    fn write_service_stats(&mut self, is_oss: bool, totals: RequestTotals) {
        let service_path = if is_oss { "ost/OSS/ost_io" } else { "mds/MDS/mdt" };
        let operations = if is_oss { ["ost_read", "ost_write"] } else { ["mds_getattr", "mds_close"] };
        let wait_line = format_stats_line("req_waittime", 2.0 * totals.count, "usecs", 100.0 * totals.count);
        let operation_lines = operations.map(|name| format_latency_line(name, totals)).concat();
        let stats = format!("snapshot_time 1.0\n{wait_line}{operation_lines}");
        self.host.files.set_file(format!("{LUSTRE_DIRECTORY}/{service_path}/stats"), stats);
    }

    fn write_target_files(&mut self, target: &SimulatedTarget, totals: RequestTotals) {
        let device_type = if target.is_ost { "obdfilter" } else { "mdt" };
        let mut write_file = |name, text| {
            self.host.files.set_file(format!("{LUSTRE_DIRECTORY}/{device_type}/{}/{name}", target.name), text);
        };
        if target.is_ost {
            let lines = ["read", "write"].map(|operation| {
                format_stats_line(&format!("{operation}_bytes"), totals.count, "bytes", totals.count * RPC_BYTES)
                    + &format_latency_line(operation, totals)
            });
            write_file("stats", format!("snapshot_time 1.0\n{}", lines.concat()));
            write_file("job_stats", format_job_stats(target));
        } else {
            let lines = ["getattr", "close"].map(|operation| format_latency_line(operation, totals));
            write_file("md_stats", format!("snapshot_time 1.0\n{}", lines.concat()));
        }
        write_file("recovery_status", "status: COMPLETE\n".into());
    }
}

/// Formats the `job_stats` file of `target`.
fn format_job_stats(target: &SimulatedTarget) -> String {
    let mut text = String::from("job_stats:\n");
    for (job_id, &request_count) in &target.request_counts_by_job {
        let request_count = request_count as u64;
        let bytes = request_count * RPC_BYTES as u64;
        let counter = format!("{{ samples: {request_count}, unit: bytes, min: 0, max: 0, sum: {bytes} }}");
        text += &format!("- job_id: {job_id}\n  snapshot_time: 1\n  read_bytes: {counter}\n  write_bytes: {counter}\n");
    }
    text
}
