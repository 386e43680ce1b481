//! Tests the `batch_*` metrics on mock cgroup trees. The tests with real cgroups are in `system`.

use rustix::io::Errno;

use crate::support::*;

const SLURM_SCOPE_PATH: &str = "sys/fs/cgroup/system.slice/slurmstepd.scope";

/// The cgroup files of one job. Paths are relative to `/sys/fs/cgroup`, and `GROUP` is a placeholder for `cgroup`.
struct JobFixture {
    cgroup: &'static str,
    usage_path: &'static str,
    allocation_path: &'static str,
    allocation_text: &'static str,
}

const SLURM_V1_JOB: JobFixture = JobFixture {
    cgroup: "slurm/uid_7/job_42",
    usage_path: "cpu,cpuacct/GROUP/cpuacct.usage",
    allocation_path: "cpuset/GROUP/cpuset.cpus",
    allocation_text: "0-1,8,9",
};
const SLURM_V2_JOB: JobFixture = JobFixture {
    cgroup: "system.slice/slurmstepd.scope/job_42",
    usage_path: "GROUP/cpu.stat",
    allocation_path: "GROUP/cpuset.cpus",
    allocation_text: "0-3",
};
const HTCONDOR_V1_JOB: JobFixture = JobFixture {
    cgroup: "htcondor/condor_var_lib_condor_execute_slot1_3@rack3-slot07.site",
    usage_path: "cpu,cpuacct/GROUP/cpuacct.usage",
    allocation_path: "cpu,cpuacct/GROUP/cpu.shares",
    allocation_text: "400",
};
const HTCONDOR_V2_JOB: JobFixture = JobFixture {
    cgroup: "system.slice/condor.service/htcondor/condor_x_slot1_3@n1.scope",
    usage_path: "GROUP/cpu.stat",
    allocation_path: "GROUP/cpu.weight",
    allocation_text: "400",
};

/// Simulates 11 s in which `job` uses one CPU, and returns the final metrics scrape.
fn simulate_job(job: &JobFixture) -> MetricsScrape {
    let resolve_path = |path: &str| format!("sys/fs/cgroup/{}", path.replace("GROUP", job.cgroup));
    let mut node = MockNode::with_files(&[(&resolve_path(job.allocation_path), job.allocation_text)]);
    for second in 1..=11u64 {
        let usage_text = if job.usage_path.ends_with("cpu.stat") {
            format!("usage_usec {second}000000\nuser_usec 1\n")
        } else {
            format!("{second}000000000\n")
        };
        node.root_fs.set_file(resolve_path(job.usage_path), usage_text);
        node.advance_and_scrape(1);
    }
    node.scrape_metrics()
}

#[test]
fn job_with_four_cpus_is_measured_in_each_cgroup_layout() {
    let slurm_labels = ["scheduler=slurm", "jobid=42"];
    let htcondor_labels = ["scheduler=htcondor", "jobid=slot1_3"];
    let cpuacct_path = "cpuacct/GROUP/cpuacct.usage";
    for (job, labels) in [
        (SLURM_V1_JOB, slurm_labels),
        (JobFixture { cgroup: "slurm_n1/uid_7/job_42", usage_path: cpuacct_path, ..SLURM_V1_JOB }, slurm_labels),
        (SLURM_V2_JOB, slurm_labels),
        (JobFixture { cgroup: "system.slice/n1_slurmstepd.scope/job_42", ..SLURM_V2_JOB }, slurm_labels),
        (HTCONDOR_V1_JOB, htcondor_labels),
        (HTCONDOR_V2_JOB, htcondor_labels),
        (JobFixture { cgroup: "hpc.slice/hpc-jobs.slice/slurmstepd.scope/job_42", ..SLURM_V2_JOB }, slurm_labels),
        (
            JobFixture {
                cgroup: "kubepods.slice/kubepods-pod1.slice/cri-containerd-2.scope/system.slice/slurmstepd.scope/job_42",
                ..SLURM_V2_JOB
            },
            slurm_labels,
        ),
        (JobFixture { cgroup: "kubepods/burstable/pod1/2/slurm/uid_7/job_42", ..SLURM_V1_JOB }, slurm_labels),
        (
            JobFixture { cgroup: "docker/2/slurm_n1/uid_7/job_42", usage_path: cpuacct_path, ..SLURM_V1_JOB },
            slurm_labels,
        ),
        (JobFixture { cgroup: "kubepods/pod1/2/htcondor/condor_x_slot1_3@n1", ..HTCONDOR_V1_JOB }, htcondor_labels),
        (JobFixture { cgroup: "batch.slice/jobs/_scratch_slot1_3@n1.slice", ..HTCONDOR_V2_JOB }, htcondor_labels),
    ] {
        let scrape = simulate_job(&job);
        assert_eq!(
            scrape.find_value("batch_job_cpu_efficiency_ratio", &labels),
            Some(0.25),
            "CPU efficiency for cgroup {}",
            job.cgroup
        );
        assert_eq!(
            scrape.find_value("batch_cpu_seconds_total", &[]),
            Some(10.0),
            "batch_cpu_seconds_total for cgroup {}",
            job.cgroup
        );
        assert_eq!(
            scrape.find_value("batch_allocated_cpu_seconds_total", &[]),
            Some(40.0),
            "allocated CPU seconds for cgroup {}",
            job.cgroup
        );
    }
}

#[test]
fn job_without_cpuset_has_cpu_time_but_no_efficiency() {
    let scrape = simulate_job(&JobFixture { allocation_text: "\n", ..SLURM_V2_JOB });
    assert_eq!(scrape.find_series("batch_job_cpu_efficiency_ratio", &[]), []);
    assert_eq!(scrape.find_value("batch_job_cpu_seconds_total", &["jobid=42"]), Some(11.0));
}

#[test]
fn htcondor_job_with_default_weight_has_one_cpu_only_on_small_node() {
    for (online_cpus, expected_efficiency) in [("0-63", Some(1.0)), ("0-191", None)] {
        let directory = format!("sys/fs/cgroup/{}", HTCONDOR_V2_JOB.cgroup);
        let weight_path = format!("{directory}/cpu.weight");
        let mut node = MockNode::with_files(&[(&weight_path, "100\n"), ("sys/devices/system/cpu/online", online_cpus)]);
        for second in 1..=6 {
            node.root_fs.set_file(format!("{directory}/cpu.stat"), format!("usage_usec {second}000000\n"));
            node.advance_and_sample(1);
        }
        let scrape = node.scrape_metrics();
        assert_eq!(scrape.find_value("batch_job_cpu_efficiency_ratio", &[]), expected_efficiency, "CPUs {online_cpus}");
        assert_eq!(scrape.find_value("batch_job_cpu_seconds_total", &[]), Some(6.0), "CPUs {online_cpus}");
    }
}

#[test]
fn equal_slot_names_in_two_pods_get_distinct_and_stable_ids() {
    let get_path = |pod: &str| format!("sys/fs/cgroup/kubepods/{pod}/htcondor/x_slot1@{pod}/cpu.stat");
    let mut node =
        MockNode::with_files(&[(&get_path("a"), "usage_usec 1000000"), (&get_path("b"), "usage_usec 9000000")]);
    let get_cpu_seconds = |scrape: MetricsScrape| {
        ["jobid=slot1", "jobid=slot1#2"].map(|label| scrape.find_value("batch_job_cpu_seconds_total", &[label]))
    };
    assert_eq!(get_cpu_seconds(node.advance_and_scrape(1)), [Some(1.0), Some(9.0)]);
    node.root_fs.files.remove(&get_path("a"));
    assert_eq!(get_cpu_seconds(node.advance_and_scrape(5)), [None, Some(9.0)]);
}

#[test]
fn job_with_read_error_omits_only_own_series() {
    let get_path = |job_id: u32, file_name: &str| format!("{SLURM_SCOPE_PATH}/job_{job_id}/{file_name}");
    let mut node = MockNode::with_files(&[(&get_path(1, "cpuset.cpus"), "0-3"), (&get_path(2, "cpuset.cpus"), "4-7")]);
    let mut cpu_seconds = 0;
    let mut scrape_next_period = |first_job_errno: Option<Errno>| {
        node.root_fs.errors =
            first_job_errno.iter().map(|errno| (get_path(1, "cpu.stat"), errno.raw_os_error())).collect();
        for job_id in [1, 2] {
            node.root_fs.set_file(get_path(job_id, "cpu.stat"), format!("usage_usec {cpu_seconds}000000"));
        }
        cpu_seconds += 5;
        node.advance_and_scrape(5)
    };
    scrape_next_period(None);
    for (errno, expected_up, expected_job_count, expected_efficiency) in [
        (None, 1.0, 2.0, Some(0.25)),
        (Some(Errno::IO), 0.0, 2.0, None),
        (None, 1.0, 2.0, Some(0.25)),
        // `ENODEV` means that the job's cgroup was removed between `open` and `read`.
        (Some(Errno::NODEV), 1.0, 1.0, None),
    ] {
        let scrape = scrape_next_period(errno);
        let get_efficiency = |job_label| scrape.find_value("batch_job_cpu_efficiency_ratio", &[job_label]);
        assert_eq!(
            scrape.find_value("source_up", &["source=batch"]),
            Some(expected_up),
            "source_up with errno {errno:?}"
        );
        assert_eq!(scrape.find_value("batch_jobs", &[]), Some(expected_job_count), "batch_jobs with errno {errno:?}");
        assert_eq!(get_efficiency("jobid=1"), expected_efficiency, "CPU efficiency of job 1 with errno {errno:?}");
        assert_eq!(get_efficiency("jobid=2"), Some(0.25), "CPU efficiency of job 2 with errno {errno:?} on job 1");
    }
}

#[test]
fn job_series_are_bounded_and_totals_persist_after_jobs_end() {
    let mut node = MockNode::with_files(&[
        (&format!("{SLURM_SCOPE_PATH}/system/cpu.stat"), "usage_usec 1"),
        (&format!("{SLURM_SCOPE_PATH}/system/step_0/x"), ""),
    ]);
    for iteration in 0..2 {
        for job_index in 0..200 {
            for (file_name, text) in [
                ("cpu.stat", format!("usage_usec {}", iteration * job_index * 1000)),
                ("io.pressure", format!("some avg10=0.00 avg60=0.00 avg300=0.00 total={}", iteration * 500_000)),
                ("cpuset.cpus", "1".into()),
                ("step_0/x", String::new()),
            ] {
                node.root_fs.set_file(format!("{SLURM_SCOPE_PATH}/sEKN{job_index}/{file_name}"), text);
            }
        }
        node.advance_and_scrape(5);
    }
    let scrape = node.advance_and_scrape(1);
    assert_eq!(scrape.find_value("batch_jobs", &[]), Some(200.0));
    assert_eq!(scrape.find_series("batch_job_io_wait_ratio", &[]).len(), 20);
    node.root_fs.files.retain(|path, _| !path.contains("sEKN"));
    let scrape = node.advance_and_scrape(5);
    assert_eq!(scrape.find_value("batch_jobs", &[]), Some(0.0));
    assert_eq!(scrape.find_value("batch_io_wait_seconds_total", &[]), Some(100.0));
}
