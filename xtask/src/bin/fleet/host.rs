//! The state shared by the client and server simulations: the kernel files, and the monitor that samples those files.

use ioregime::canary::status::CanaryStatus;
use ioregime::monitor::slow_poll::SlowPoller;
use ioregime::monitor::{Monitor, SampleInputs, Snapshot};
use ioregime::sys::clock::SampleTime;
use ioregime::sys::rootfs::MemoryRootFs;

use crate::storage::RequestTotals;

/// The number of CPU cores of each node.
pub const CORE_COUNT: usize = 4;
/// The directory of Lustre's statistics files.
pub const LUSTRE_DIRECTORY: &str = "proc/fs/lustre";
/// The clock tick rate (`USER_HZ`) of the CPU times in `/proc/stat`.
const TICKS_PER_SECOND: f64 = 100.0;

/// The kernel files, the clock and the monitor of one node.
#[derive(Default)]
pub struct SimulatedHost {
    /// The in-memory `/proc` and `/sys` files that `take_sample` reads.
    pub files: MemoryRootFs,
    /// The simulated uptime of the node, in seconds.
    pub uptime_seconds: f64,
    previous_monotonic_seconds: Option<f64>,
    /// Whether the last verdict was saturated or stalled, which shortens the period of the slow poll.
    is_saturated_or_stalled: bool,
    monitor: Monitor,
    slow_poller: SlowPoller,
}

impl SimulatedHost {
    /// Creates a host with the kernel files whose content is constant, such as `proc/cpuinfo`.
    pub fn new() -> Self {
        let mut host = Self::default();
        let cpuinfo: String =
            (0..CORE_COUNT).map(|core| format!("processor : {core}\nphysical id : 0\ncore id : {core}\n\n")).collect();
        let pressure = "avg10=0.00 avg60=0.00 avg300=0.00 total=0";
        host.files.set_file("proc/cpuinfo", cpuinfo);
        host.files.set_file("proc/loadavg", "3.00 3.00 3.00 4/300 1000\n");
        host.files.set_file("proc/meminfo", "MemTotal: 67108864 kB\nDirty: 1024 kB\nWriteback: 0 kB\n");
        host.files.set_file("proc/pressure/io", format!("some {pressure}\nfull {pressure}\n"));
        host.files.set_file("proc/self/mountinfo", "30 1 8:0 / / rw - xfs /dev/sda rw\n");
        host.files.set_file("sys/class/net/eth0/speed", "100000\n");
        host.files.set_file("sys/fs/lustre/version", "2.15.8\n");
        host.files.set_file("sys/fs/lustre/health_check", "healthy\n");
        host
    }

    /// Advances `uptime_seconds` to `time`, and returns the seconds since the previous call, or 1 for the first call.
    pub fn advance_clock(&mut self, time: SampleTime) -> f64 {
        let monotonic_seconds = time.get_monotonic_seconds();
        let elapsed_seconds = self.previous_monotonic_seconds.map_or(1.0, |previous| monotonic_seconds - previous);
        self.previous_monotonic_seconds = Some(monotonic_seconds);
        self.uptime_seconds += elapsed_seconds;
        elapsed_seconds
    }

    /// Writes `cpu_seconds` to `proc/stat`, and `link_bytes` as the received and sent bytes of `eth0` and LNet.
    pub fn write_counters(&mut self, cpu_seconds: f64, link_bytes: f64) {
        let user_ticks = (cpu_seconds * TICKS_PER_SECOND) as u64;
        let idle_ticks = ((self.uptime_seconds * CORE_COUNT as f64 - cpu_seconds) * TICKS_PER_SECOND) as u64;
        let bytes = format!("{link_bytes:.0}");
        self.files.set_file("proc/stat", format!("cpu {user_ticks} 0 0 {idle_ticks} 0 0 0 0 0 0\nprocs_blocked 0\n"));
        self.files.set_file("proc/net/dev", format!("\n\neth0: {bytes} 0 0 0 0 0 0 0 {bytes}\n"));
        self.files.set_file("sys/kernel/debug/lnet/stats", format!("0 0 0 0 0 0 0 {bytes} {bytes} 0 0\n"));
    }

    /// Samples `files` at `time`, and classifies the sample together with `canaries`.
    pub fn take_sample(&mut self, time: SampleTime, canaries: Vec<CanaryStatus>) -> Snapshot {
        let slow_poll_result = self.slow_poller.run_poll_if_due(
            &mut self.files,
            time.get_monotonic_seconds(),
            self.is_saturated_or_stalled,
        );
        let inputs = SampleInputs { canaries, slow_poll: slow_poll_result, ..SampleInputs::default() };
        let snapshot = self.monitor.sample_and_classify(&mut self.files, time, false, inputs);
        self.is_saturated_or_stalled = snapshot.assessment.verdict.regime.is_saturated_or_stalled();
        snapshot
    }
}

/// Formats the Lustre `stats` line of the counter `name`, with `count` samples whose total is `sum` in `unit`.
pub fn format_stats_line(name: &str, count: f64, unit: &str, sum: f64) -> String {
    format!("{name} {} samples [{unit}] 0 0 {} 0\n", count as u64, sum as u64)
}

/// Formats `totals` as a line of a Lustre `stats` file, in microseconds.
pub fn format_latency_line(name: &str, totals: RequestTotals) -> String {
    format_stats_line(name, totals.count, "usecs", totals.latency_seconds * 1e6)
}

/// Formats a line of `/proc/diskstats` in which the reads and the writes each have `totals` and `bytes`.
pub fn format_diskstats_line(name: &str, totals: RequestTotals, bytes: f64, in_flight: u64) -> String {
    let latency_ms = (totals.latency_seconds * 1e3) as u64;
    let direction_fields = format!("{} 0 {} {latency_ms}", totals.count as u64, (bytes / 512.0) as u64);
    let busy_ms = 2 * latency_ms;
    format!("8 0 {name} {direction_fields} {direction_fields} {in_flight} {busy_ms} {busy_ms}\n")
}
