//! Generates kernel files from the counters of the simulated queues, so that the tests also cover the sources.

use std::io;

use ioregime::sys::rootfs::RootFs;
use rustix::io::Errno;

use super::queue::SimulatedQueue;

const LUSTRE_PROC_DIRECTORY: &str = "proc/fs/lustre/";
const OSTS_PER_SERVER: usize = 8;

/// The storage type whose kernel files are generated for each `SimulatedQueue`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorageType {
    /// The block device `sda`.
    Disk,
    /// An OST of the file system `fs`.
    Ost,
    /// An MDT of the file system `fs`.
    Mdt,
    /// The NFS mount `/home`.
    Nfs,
}

/// A `RootFs` whose files are generated from `queues`.
pub struct SimulatedRootFs {
    /// The storage type whose kernel files are generated for each element of `queues`.
    pub storage_type: StorageType,
    /// One queue per disk, target or mount.
    pub queues: Vec<SimulatedQueue>,
    /// The speed of `eth0` in Mbit/s. If set, the received byte counter of `eth0` is the `byte_count` of `queues[0]`.
    pub link_speed_mbit: Option<u32>,
    /// The cumulative I/O stall time of unrelated tasks, in nanoseconds. `/proc/pressure/io` reports the maximum
    /// of this value and `SimulatedCounters::blocked_nanos`.
    pub unrelated_pressure_nanos: u64,
}

impl SimulatedRootFs {
    fn render_host_file(&self, path: &str) -> Option<String> {
        let queue = &self.queues[0];
        let counters = &queue.counters;
        let op_count = counters.completed_count;
        let byte_count = counters.byte_count;
        // The times in `/proc/diskstats` wrap at 32 bits.
        let latency_ms = (counters.latency_nanos / 1_000_000) as u32;
        let busy_ms = (counters.busy_nanos / 1_000_000) as u32;
        Some(match (path, self.storage_type) {
            ("proc/diskstats", StorageType::Disk) => format!(
                "8 0 sda {op_count} 0 {} {latency_ms} 0 0 0 0 {} {busy_ms} {latency_ms}\n",
                byte_count / 512,
                queue.in_flight
            ),
            ("proc/diskstats", _) => String::new(),
            ("sys/block/sda/queue/rotational", _) => u8::from(queue.device.is_rotational).to_string(),
            ("proc/pressure/io", StorageType::Disk) => {
                let total_microseconds = counters.blocked_nanos.max(self.unrelated_pressure_nanos) / 1000;
                format!("some avg10=0.00 avg60=0.00 avg300=0.00 total={total_microseconds}\n")
            }
            ("proc/net/dev", _) => {
                let received_bytes = if self.link_speed_mbit.is_some() { byte_count } else { 0 };
                format!("\n\neth0: {received_bytes} 0 0 0 0 0 0 0 0\n")
            }
            ("sys/class/net/eth0/speed", _) => self.link_speed_mbit?.to_string(),
            ("proc/self/mountstats", StorageType::Nfs) => format!(
                "device filer:/home mounted on /home with fstype nfs4\n\
                 \tevents:\t1\n\
                 \tbytes:\t0 0 0 0 {byte_count} 0 0 0\n\
                 \txprt:\ttcp 1 0 1 0 0 {} {op_count} 0 {} 0\n\
                 \tREAD: {op_count} {op_count} 0 0 {byte_count} 0 {latency_ms} {latency_ms}\n",
                counters.sent_count, counters.depth_sum
            ),
            _ => return None,
        })
    }

    fn render_lustre_file(&self, path: &str) -> Option<String> {
        let (_, device_path) = path.strip_prefix(LUSTRE_PROC_DIRECTORY)?.split_once("/fs-")?;
        let (device_name, file_name) = device_path.split_once('/')?;
        // `device_name` has the form `OST002a-osc-ffff`.
        let index = usize::from_str_radix(&device_name[3..7], 16).ok()?;
        let queue = &self.queues[index];
        let in_flight = queue.in_flight;
        Some(match (file_name, self.storage_type) {
            ("stats", _) => self.render_lustre_stats(queue),
            ("import", _) => format!(
                "state: FULL\ncurrent_connection: 10.0.0.{}@tcp\ninflight: {in_flight}\ntimeouts: 0\n",
                index / OSTS_PER_SERVER
            ),
            ("rpc_stats", StorageType::Ost) => format!(
                "read RPCs in flight: {in_flight}\nwrite RPCs in flight: 0\n\
                 pending write pages: 0\npending read pages: {}\n",
                queue.get_pending_count()
            ),
            ("max_rpcs_in_flight", _) => queue.max_in_flight.min(256).to_string(),
            _ => return None,
        })
    }

    fn render_lustre_stats(&self, queue: &SimulatedQueue) -> String {
        let counters = &queue.counters;
        let format_line = |name, count, unit, sum| format!("{name} {count} samples [{unit}] 0 0 {sum} 0\n");
        let format_latency_line =
            |name| format_line(name, counters.completed_count, "usecs", counters.latency_nanos / 1000);
        let mut text = String::from("snapshot_time 1.0\n");
        text += &format_latency_line("req_waittime");
        text += &format_line("req_active", counters.sent_count, "reqs", counters.depth_sum);
        if self.storage_type == StorageType::Ost {
            text += &format_latency_line("ost_read");
            text += &format_line("read_bytes", counters.completed_count, "bytes", counters.byte_count);
        } else {
            text += &format_latency_line("mds_getattr");
        }
        text
    }
}

impl RootFs for SimulatedRootFs {
    fn read_file(&mut self, path: &str) -> io::Result<String> {
        Ok(self.render_lustre_file(path).or_else(|| self.render_host_file(path)).ok_or(Errno::NOENT)?)
    }

    fn list_directory(&mut self, path: &str) -> io::Result<Vec<String>> {
        let (target_type, device_type) = match (self.storage_type, path.strip_prefix(LUSTRE_PROC_DIRECTORY)) {
            (StorageType::Ost, Some("osc")) => ("OST", "osc"),
            (StorageType::Mdt, Some("mdc")) => ("MDT", "mdc"),
            _ => return Err(Errno::NOENT.into()),
        };
        Ok((0..self.queues.len()).map(|index| format!("fs-{target_type}{index:04x}-{device_type}-ffff")).collect())
    }
}
