//! Runs jobs in real cgroups, and checks the batch job metrics and the I/O limits.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use ioregime::source::{ReadHints, Sample};
use ioregime::sys::clock::SampleTime;
use ioregime::sys::rootfs::LiveRootFs;

use crate::support::*;

/// A shell process in new cgroups. Dropping the value kills the process and removes the cgroups.
struct CgroupJob {
    process: Child,
    /// The cgroups that `spawn_script` created, with each parent before its children.
    created_cgroups: Vec<PathBuf>,
}

impl CgroupJob {
    /// Creates `cgroups` and their missing ancestors, and runs the shell script `script` in `cgroups`.
    fn spawn_script(cgroups: &[PathBuf], script: &str) -> Self {
        let mut created_cgroups = Vec::new();
        let mut join_commands = String::new();
        for cgroup in cgroups {
            let missing_cgroups: Vec<_> = cgroup.ancestors().filter(|path| !path.exists()).collect();
            for path in missing_cgroups.into_iter().rev() {
                create_cgroup(path);
                created_cgroups.push(path.to_owned());
            }
            join_commands += &format!("echo $$ > {}/cgroup.procs; ", cgroup.display());
        }
        Self { process: Command::new("sh").arg("-c").arg(join_commands + script).spawn().unwrap(), created_cgroups }
    }
}

/// Creates the cgroup `path`. If the cpuset controller is enabled, assigns CPU 0 and memory node 0.
fn create_cgroup(path: &Path) {
    fs::create_dir(path).unwrap();
    for file_path in [path.join("cpuset.cpus"), path.join("cpuset.mems")] {
        if file_path.exists() {
            fs::write(file_path, "0").unwrap();
        }
    }
}

impl Drop for CgroupJob {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
        for path in self.created_cgroups.iter().rev() {
            wait_until(&format!("the cgroup {path:?} is removed"), CONDITION_TIMEOUT_SECONDS, || {
                fs::remove_dir(path).is_ok()
            });
        }
    }
}

#[test]
#[ignore = "requires root and cgroups"]
fn batch_metrics_distinguish_io_bound_from_cpu_bound_job() {
    let cgroup_root = Path::new("/sys/fs/cgroup");
    let has_cgroup_v1 = cgroup_root.join("cpuacct").exists();
    let unified_root = if has_cgroup_v1 { cgroup_root.join("unified") } else { cgroup_root.to_owned() };
    let get_v2_cgroup = |job_id| unified_root.join(format!("system.slice/test_slurmstepd.scope/job_{job_id}/step_0"));
    let get_v1_cgroup = |controller| cgroup_root.join(controller).join("slurm_test/uid_0/job_1/step_0");

    let cpu_job_cgroups =
        if has_cgroup_v1 { vec![get_v1_cgroup("cpuacct"), get_v1_cgroup("cpuset")] } else { vec![get_v2_cgroup(1)] };
    let _cpu_bound_job = CgroupJob::spawn_script(&cpu_job_cgroups, "while :; do :; done");
    let directory = create_temp_dir();
    let fio_script = format!(
        "exec fio --name=a --filename={} --size=8m --rw=randwrite --direct=1 --time_based --runtime=600 --thread \
         --output=/dev/null",
        directory.path().join("file").display()
    );
    let _io_bound_job = CgroupJob::spawn_script(&[get_v2_cgroup(2)], &fio_script);

    let daemon = DaemonProcess::start_with_config("canary = []");
    daemon.wait_for_metric("batch_job_io_wait_ratio", &["jobid=2"], |ratio| ratio > 0.2);
    let cpu_metric = if has_cgroup_v1 { "batch_job_cpu_efficiency_ratio" } else { "batch_job_cpu_seconds_total" };
    daemon.wait_for_metric(cpu_metric, &["jobid=1"], |value| value > 0.5);
    println!("{}", daemon.fetch_status()["batch_jobs"]);
}

/// An attached loop device, which is detached when the value is dropped.
struct LoopDevice {
    path: String,
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        Command::new("losetup").args(["--detach", &self.path]).status().ok();
    }
}

#[test]
#[ignore = "requires root and cgroups"]
fn io_limit_on_running_job_is_found_with_counters_at_limit() {
    let directory = create_temp_dir();
    let image_path = directory.path().join("image");
    fs::File::create(&image_path).unwrap().set_len(8 << 20).unwrap();
    let output = run_checked_command(Command::new("losetup").args(["--find", "--show"]).arg(image_path));
    let device = LoopDevice { path: output.trim().into() };
    let device_number = fs::read_to_string(device.path.replace("/dev/", "/sys/block/") + "/dev").unwrap();
    let (cgroup, limit_file, limit_text) = if Path::new("/sys/fs/cgroup/blkio").exists() {
        ("/sys/fs/cgroup/blkio/ioregime_test", "blkio.throttle.read_iops_device", "50")
    } else {
        fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+io").unwrap();
        ("/sys/fs/cgroup/ioregime_test", "io.max", "riops=50")
    };
    let fio_script = format!(
        "exec fio --name=a --filename={} --rw=randread --direct=1 --time_based --runtime=600 --thread --output=/dev/null",
        device.path
    );
    let _job = CgroupJob::spawn_script(&[cgroup.into()], &fio_script);

    let hints = ReadHints { reads_io_limits: true, ..ReadHints::default() };
    let mut sample = Sample::default();
    let mut read_limit = || {
        sample = sample.read_next_sample(&mut LiveRootFs::new("/".as_ref()), SampleTime::now(), &hints);
        sample.io_limits.get().unwrap().iter().find(|limit| &*limit.cgroup_path == cgroup).cloned()
    };
    assert_eq!(read_limit(), None);
    fs::write(format!("{cgroup}/{limit_file}"), format!("{} {limit_text}", device_number.trim())).unwrap();
    wait_until("the limit is found", CONDITION_TIMEOUT_SECONDS, || read_limit().is_some());
    let first = read_limit().unwrap();
    wait_until("100 reads are counted", CONDITION_TIMEOUT_SECONDS, || {
        read_limit().unwrap().operations.read >= first.operations.read + 100
    });
    let last = read_limit().unwrap();
    assert_eq!((&*last.device_number, last.max_operations_per_second.read), (device_number.trim(), Some(50.0)));
    let read_rate = (last.operations.read - first.operations.read) as f64 / (last.read_seconds - first.read_seconds);
    assert!(read_rate < 60.0, "expected at most 50 reads per second, got {read_rate}");
    assert!(last.bytes.read > first.bytes.read);
}
