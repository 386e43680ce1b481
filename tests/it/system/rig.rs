//! Saturates and pauses the modelled disks of `tools/rig`, so that the daemon reads real kernel counters.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

use crate::support::*;

/// The bandwidth limit of the `raid` preset of `tools/rig`, in bytes per second.
const RAID_BYTES_PER_SECOND: f64 = 40e6;

/// A mounted modelled disk, named `a` in `tools/rig`. Dropping the value removes all of the rig's disks and loads.
pub struct RigDisk {
    /// The kernel's name of the loop device, such as `loop7`.
    pub device_name: String,
    /// The path at which the disk's file system is mounted.
    pub mount_point: String,
}

/// A background process of `tools/rig load`, which is stopped when the value is dropped.
struct BackgroundLoad {
    process_group: Pid,
}

fn create_rig_command(arguments: &str) -> Command {
    let mut command = Command::new(get_project_path("tools/rig"));
    command.env("RIG_DIR", format!("/dev/shm/ioregime-test-{}", std::process::id())).args(arguments.split(' '));
    command
}

fn run_rig_command(arguments: &str) -> Value {
    serde_json::from_str(&run_checked_command(&mut create_rig_command(arguments))).unwrap()
}

impl RigDisk {
    /// Creates a disk with the `raid` preset.
    pub fn new_raid() -> Self {
        Self::with_options("--preset raid")
    }

    /// Creates a disk with the space-separated `options` of `tools/rig disk`.
    pub fn with_options(options: &str) -> Self {
        let disk = run_rig_command(&format!("disk a {options} --mount"));
        let device_path = Path::new(disk["device"].as_str().unwrap());
        Self {
            device_name: device_path.file_name().unwrap().to_str().unwrap().to_owned(),
            mount_point: disk["mount"].as_str().unwrap().to_owned(),
        }
    }

    /// Runs `tools/rig` with the space-separated `arguments`, and asserts that the exit code is 0.
    pub fn run_command(&self, arguments: &str) {
        run_checked_command(&mut create_rig_command(arguments));
    }

    /// Starts `tools/rig load` with `arguments`, which begin with the name of the disk.
    fn start_load(&self, arguments: &str) -> BackgroundLoad {
        let load = run_rig_command(&format!("load {arguments} --seconds 3600 --background"));
        BackgroundLoad { process_group: Pid::from_raw(load["pid"].as_i64().unwrap() as i32).unwrap() }
    }

    /// Returns this disk's regime in `status`. The node-level verdict may refer to a different disk of the host.
    fn get_regime<'a>(&self, status: &'a Value) -> &'a str {
        let resources = status["resources"].as_array().unwrap();
        let disk = resources.iter().find(|resource| resource["name"] == *self.device_name);
        disk.map_or("idle", |disk| disk["regime"].as_str().unwrap())
    }

    /// Waits until this disk has `expected_regime` in `sample_count` consecutively observed samples.
    #[track_caller]
    fn wait_for_stable_regime(&self, daemon: &DaemonProcess, expected_regime: &str, sample_count: usize) {
        let mut matching_sample_times = Vec::new();
        wait_until(&format!("the disk is {expected_regime} in {sample_count} consecutive samples"), 120, || {
            let status = daemon.fetch_status();
            let time_ms = status["time_ms"].as_i64().unwrap();
            if self.get_regime(&status) != expected_regime {
                matching_sample_times.clear();
            } else if matching_sample_times.last() != Some(&time_ms) {
                matching_sample_times.push(time_ms);
            }
            matching_sample_times.len() >= sample_count
        });
    }
}

impl Drop for RigDisk {
    fn drop(&mut self) {
        run_command(&mut create_rig_command("down"));
    }
}

impl Drop for BackgroundLoad {
    fn drop(&mut self) {
        kill_process_group(self.process_group, Signal::KILL).ok();
    }
}

#[test]
#[ignore = "requires root, fio and loop devices"]
fn saturated_disk_is_reported_as_iops_and_then_idle() {
    let disk = RigDisk::new_raid();
    let daemon = DaemonProcess::start_with_config("");
    let load = disk.start_load("a --jobs 48");
    wait_until(&format!("the verdict is iops on {}", disk.device_name), CONDITION_TIMEOUT_SECONDS, || {
        let status = daemon.fetch_status();
        status["regime"] == "iops" && status["resource"] == *disk.device_name
    });
    daemon.wait_for_value("resource_regime", &[&format!("resource={}", disk.device_name), "regime=iops"], 1.0);
    drop(load);
    disk.wait_for_stable_regime(&daemon, "idle", 1);
    wait_until("the node is idle", 120, || daemon.fetch_status()["regime"] == "idle");
}

#[test]
#[ignore = "requires root, fio and loop devices"]
fn disk_with_unrelated_io_is_classified_as_healthy_or_latency() {
    let disk = RigDisk::new_raid();
    let daemon = DaemonProcess::start_with_config("");
    disk.run_command("disk b --preset ssd");
    let _unrelated_load = disk.start_load("b --jobs 1");
    // Consecutive loads have different expected regimes, so a stale regime cannot satisfy the wait condition.
    for (load_options, expected_regime) in
        [("--jobs 2 --think-ms 80", "healthy"), ("--jobs 1", "latency"), ("--depth 16 --rate 200", "healthy")]
    {
        let _load = disk.start_load(&format!("a {load_options}"));
        disk.wait_for_stable_regime(&daemon, expected_regime, 10);
    }
}

#[test]
#[ignore = "requires root, fio and loop devices"]
fn canary_on_saturated_disk_postpones_stream() {
    let disk = RigDisk::new_raid();
    let load = disk.start_load("a --jobs 48");
    let daemon =
        DaemonProcess::start_with_config(&format!("[[canary]]\nname = 'a'\npath = '{}/.ioregime'", disk.mount_point));
    // The canary's first throughput test is scheduled within 30 s of daemon startup.
    wait_until("the sum of regime_seconds_total is at least 33", 120, || {
        daemon.scrape_metrics().sum_series("regime_seconds_total", &[]) >= Some(33.0)
    });
    assert!(
        !daemon.scrape_metrics().has_series("canary_stream_timestamp_seconds", &[]),
        "expected no canary_stream_timestamp_seconds series while {} is saturated, found one",
        disk.device_name
    );
    drop(load);
    // A rate above `RAID_BYTES_PER_SECOND` would mean that the throughput test read from the page cache.
    daemon.wait_for_metric("canary_stream_bytes_per_second", &["op=read"], |rate| {
        rate > 0.0 && rate < RAID_BYTES_PER_SECOND
    });
}

/// Replaces `MOUNT` in `config` with the mount point of a `RigDisk`, and pauses that disk. Asserts that the daemon
/// serves `/metrics`, exits on SIGTERM and restarts while the disk is paused.
fn assert_daemon_responds_with_paused_disk(config: &str) {
    let disk = RigDisk::new_raid();
    let config = config.replace("MOUNT", &disk.mount_point);
    let mut daemon = DaemonProcess::start_with_config(&config);
    daemon.wait_for_value("canary_success", &[], 1.0);
    disk.run_command("pause a");
    daemon.wait_for_value("regime", &["regime=stalled"], 1.0);
    // A blocked ext4 journal commit can trigger the `stalled` regime before the next probe starts.
    daemon.wait_for_metric("canary_stalled_seconds", &[], |seconds| seconds > 1.0);

    // The disk stays paused until `resume`, so a scrape or a shutdown that waited for the disk would time out.
    wait_until("the stall is an incident, and the store has a worker", CONDITION_TIMEOUT_SECONDS, || {
        let is_incident_worker = |pid: &u32| {
            std::fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|text| text.contains("incident-worker"))
        };
        daemon.list_worker_pids().iter().any(is_incident_worker)
    });
    let initial_pids = daemon.list_process_pids();
    let initial_thread_count = daemon.count_threads();
    let stall_seconds = get_soak_duration(15).as_secs();
    wait_until(
        &format!("the probe has stalled for {stall_seconds} s"),
        stall_seconds + CONDITION_TIMEOUT_SECONDS,
        || {
            let scrape = daemon.scrape_metrics();
            assert_eq!(scrape.get_value("regime", &["regime=stalled"]), 1.0);
            assert_eq!(
                daemon.list_process_pids().len(),
                initial_pids.len(),
                "expected the same process count as {initial_pids:?} during the stall"
            );
            let thread_count = daemon.count_threads();
            assert!(
                thread_count <= initial_thread_count,
                "the thread count is {thread_count} during the stall, expected at most {initial_thread_count}"
            );
            scrape.get_value("canary_stalled_seconds", &[]) > stall_seconds as f64
        },
    );

    daemon.terminate_process();
    let restarted_daemon =
        DaemonProcess::start_with_options(&config, |command| command.args(["--listen", &daemon.address]));
    restarted_daemon.wait_for_value("canary_success", &[], 0.0);
    disk.run_command("resume a");
    restarted_daemon.wait_for_value("canary_success", &[], 1.0);
    restarted_daemon.wait_for_value("regime", &["regime=stalled"], 0.0);
}

#[test]
#[ignore = "requires root and loop devices"]
fn canary_on_paused_disk_blocks_only_its_worker() {
    assert_daemon_responds_with_paused_disk("[[canary]]\nname = 'a'\npath = 'MOUNT/.ioregime'");
}

#[test]
#[ignore = "requires root and loop devices"]
fn state_directory_on_paused_disk_blocks_only_its_worker() {
    assert_daemon_responds_with_paused_disk("state_dir = 'MOUNT/state'");
}

#[test]
#[ignore = "requires root and loop devices"]
fn thousand_targets_are_read_while_one_is_blocked() {
    let directory = create_temp_dir();
    let disk = RigDisk::new_raid();
    let config = crate::per_ost::create_mock_osts(directory.path(), 1000);
    let target_path = directory.path().join("per_ost.d/fs-OST02a7");
    run_checked_command(Command::new("mount").arg("--bind").arg(&disk.mount_point).arg(&target_path));
    let _bind_mount = super::mounts::MountGuard(target_path);
    let daemon = DaemonProcess::start_with_config(&config);
    let are_all_targets_ok = || daemon.scrape_metrics().sum_series("canary_osts", &["state=ok"]) == Some(1000.0);
    wait_until("canary_osts with state=ok equals 1000", 180, are_all_targets_ok);

    disk.run_command("pause a");
    wait_until("fs-OST02a7 is stalled", 180, || {
        daemon.scrape_metrics().has_series("resource_regime", &["resource=fs-OST02a7", "regime=stalled"])
    });
    let start = Instant::now();
    loop {
        let scrape = daemon.scrape_metrics();
        assert_eq!(scrape.get_value("canary_osts", &["state=ok"]), 999.0);
        assert_eq!(scrape.get_value("canary_osts", &["state=stalled"]), 1.0);
        assert_eq!(scrape.find_series("canary_ost_success", &[]).len(), 1);
        let thread_count = daemon.count_threads();
        assert!(thread_count < 60, "the daemon and its workers have {thread_count} threads, expected fewer than 60");
        if start.elapsed() >= get_soak_duration(10) {
            break;
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    disk.run_command("resume a");
    wait_until("all targets have state ok after the disk is resumed", CONDITION_TIMEOUT_SECONDS, are_all_targets_ok);
}
