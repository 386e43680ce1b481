//! Checks who is named for the load on a disk, and what each batch job is charged for its wait.

use std::collections::BTreeMap;

use ioregime::regime::{ConsumerKind, Regime};

use crate::support::*;

const SLURM_SCOPE: &str = "system.slice/slurmstepd.scope";
const SESSION: &str = "user.slice/user-1002.slice/session-3.scope";
/// The latency of the unloaded disk, which is also its service time.
const SERVICE_MS: u64 = 5;

/// What the threads of one cgroup do during one second.
#[derive(Clone, Default)]
struct CgroupLoad {
    path: String,
    read_count: u64,
    cpu_ms: u64,
    pressure_ms: u64,
    /// The state of each thread, or empty if the threads are hidden.
    thread_states: &'static str,
}

/// A node with one disk and a cgroup v2 tree, in which each job has four CPUs.
struct CgroupNode {
    node: MockNode,
    /// The cumulative load by cgroup directory.
    totals: BTreeMap<String, CgroupLoad>,
    elapsed_ms: u64,
    read_count: u64,
    read_ms: u64,
    busy_ms: u64,
}

impl CgroupNode {
    fn new() -> Self {
        let node =
            MockNode::with_files(&[("sys/fs/cgroup/cgroup.subtree_control", "io\n"), ("sys/block/sda/dev", "8:0\n")]);
        Self { node, totals: BTreeMap::new(), elapsed_ms: 0, read_count: 0, read_ms: 0, busy_ms: 0 }
    }

    /// Runs `loads` for one second, in which each request takes `latency_ms`.
    fn advance_second(&mut self, loads: &[CgroupLoad], latency_ms: u64) {
        for (index, load) in loads.iter().enumerate() {
            self.add_cgroup_load(load, 100 * index);
        }
        let read_count: u64 = loads.iter().map(|load| load.read_count).sum();
        self.elapsed_ms += 1000;
        self.read_count += read_count;
        self.read_ms += read_count * latency_ms;
        self.busy_ms += (read_count * latency_ms).min(1000);
        let in_flight = read_count * latency_ms / 1000;
        let diskstats = format_diskstats_line("sda", self.read_count, self.read_ms, in_flight, self.busy_ms);
        self.node.root_fs.set_file("proc/diskstats", diskstats);
        self.node.root_fs.set_file("proc/pressure/io", format_pressure(self.busy_ms));
        self.node.advance_and_sample(1);
    }

    fn add_cgroup_load(&mut self, load: &CgroupLoad, first_thread_id: usize) {
        let files = &mut self.node.root_fs;
        let mut directory = String::from("sys/fs/cgroup");
        for name in load.path.split('/') {
            directory = format!("{directory}/{name}");
            let total = self.totals.entry(directory.clone()).or_default();
            total.read_count += load.read_count;
            total.cpu_ms += load.cpu_ms;
            total.pressure_ms += load.pressure_ms;
            let counters =
                format!("8:0 rbytes={} wbytes=0 rios={} wios=0\n", total.read_count * 4096, total.read_count);
            files.set_file(format!("{directory}/io.stat"), counters);
            files.set_file(format!("{directory}/io.pressure"), format_pressure(total.pressure_ms));
            files.set_file(format!("{directory}/cpu.stat"), format!("usage_usec {}\n", total.cpu_ms * 1000));
            files.set_file(format!("{directory}/cpuset.cpus"), "0-3\n");
            files.set_file(format!("{directory}/cgroup.subtree_control"), "io\n");
        }
        let mut thread_ids = String::new();
        for (id, state) in (first_thread_id..).zip(load.thread_states.chars()) {
            files.set_file(format!("proc/{id}/task/{id}/stat"), format!("{id} (job) {state} 1\n"));
            thread_ids += &format!("{id}\n");
        }
        files.set_file(format!("{directory}/cgroup.threads"), thread_ids);
    }

    /// Lets the classifier measure the unloaded latency.
    fn learn_baseline(&mut self, path: &str) {
        for _ in 0..20 {
            self.advance_second(&[create_reader(path, 10)], SERVICE_MS);
        }
    }

    fn list_consumers(&self) -> Vec<(ConsumerKind, &str)> {
        self.node.get_verdict().top_consumers.iter().map(|consumer| (consumer.kind, &*consumer.name)).collect()
    }
}

fn format_pressure(total_ms: u64) -> String {
    format!("some avg10=0.00 avg60=0.00 avg300=0.00 total={}\n", total_ms * 1000)
}

fn get_job_path(job_id: usize) -> String {
    format!("{SLURM_SCOPE}/job_{job_id}")
}

fn create_reader(path: &str, read_count: u64) -> CgroupLoad {
    CgroupLoad { path: path.into(), read_count, ..CgroupLoad::default() }
}

#[test]
fn each_culprit_in_turn_is_named_within_ten_seconds_and_victim_never() {
    let paths = [get_job_path(1), get_job_path(2), SESSION.into()];
    let ids = [(ConsumerKind::Job, "1"), (ConsumerKind::Job, "2"), (ConsumerKind::User, "1002")];
    let mut node = CgroupNode::new();
    node.learn_baseline(&paths[0]);
    for culprit_index in [1, 2, 0] {
        let get_read_count = |index| if index == culprit_index { 160 } else { 20 };
        let flood = Vec::from_iter((0..3).map(|index| create_reader(&paths[index], get_read_count(index))));
        let victim = [create_reader(&paths[(culprit_index + 1) % 3], 10)];
        for second in 1..=30 {
            if second <= 20 {
                node.advance_second(&flood, 80);
            } else {
                node.advance_second(&victim, SERVICE_MS);
            }
            let consumers = node.list_consumers();
            assert!(consumers.iter().all(|id| *id == ids[culprit_index]), "{consumers:?} at {second} s");
            if (10..=20).contains(&second) {
                let ratio = node.node.scrape_metrics().get_value("top_consumer_ratio", &["resource=sda"]);
                assert!((ratio - 0.8).abs() < 0.01, "ratio {ratio} at {second} s");
            }
        }
    }
}

#[test]
fn none_of_fifty_equal_jobs_is_named() {
    let mut node = CgroupNode::new();
    node.learn_baseline(&get_job_path(0));
    let loads = Vec::from_iter((0..50).map(|job_id| create_reader(&get_job_path(job_id), 4)));
    for _ in 0..20 {
        node.advance_second(&loads, 250);
        assert_eq!(node.list_consumers(), []);
    }
    assert_eq!(node.node.get_verdict().regime, Regime::Iops);
}

#[test]
fn recorded_flood_names_only_its_labelled_culprit() {
    let recording_path = get_project_path("recordings/host-cgroups-a.tar.zst");
    let output = run_checked_command(create_command().args(["replay", "--json"]).arg(recording_path));
    let verdicts = output.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let names = Vec::from_iter(verdicts.flat_map(|verdict| verdict["top_consumers"].as_array().unwrap().clone()));
    assert!(names.len() >= 25, "{names:?}");
    assert!(names.iter().all(|consumer| consumer["name"] == "4712"), "{names:?}");
}

#[test]
fn lost_cpu_time_counts_waiting_threads_and_not_idle_cores() {
    let mut node = CgroupNode::new();
    node.learn_baseline(SESSION);
    let create_job = |job_id, read_count, cpu_ms, pressure_ms, thread_states| CgroupLoad {
        path: get_job_path(job_id),
        read_count,
        cpu_ms,
        pressure_ms,
        thread_states,
    };
    let loads = [
        create_job(1, 10, 0, 1000, "DS"),
        create_job(2, 30, 0, 1000, "DDDS"),
        create_job(3, 160, 0, 1000, "DDDDDDDDDDDDDDDD"),
        create_job(4, 0, 1000, 0, "RS"),
    ];
    let mut scrape_after_minute = || {
        for _ in 0..60 {
            node.advance_second(&loads, 100);
        }
        node.node.scrape_metrics()
    };
    let (first, second) = (scrape_after_minute(), scrape_after_minute());
    let compute_rate = |name: &str, labels: &[&str]| {
        (second.sum_series(name, labels).unwrap_or(0.0) - first.sum_series(name, labels).unwrap_or(0.0)) / 60.0
    };
    // A twentieth of the latency is that of the unloaded disk.
    for (label, expected_wait, expected_cpus) in
        [("jobid=1", 1.0, 1.0), ("jobid=2", 3.0, 3.0), ("jobid=3", 16.0, 4.0), ("jobid=4", 0.0, 0.0)]
    {
        for (rate, expected) in [
            (compute_rate("batch_job_wait_seconds_total", &[label]), expected_wait),
            (compute_rate("batch_job_lost_cpu_seconds_total", &[label]), expected_cpus),
            (compute_rate("batch_job_lost_cpu_seconds_total", &[label, "regime=iops"]), 0.95 * expected_cpus),
        ] {
            assert!((rate - expected).abs() <= 0.02 * expected, "{label}: expected {expected}, got {rate}");
        }
    }
    assert!((compute_rate("batch_lost_cpu_seconds_total", &[]) - 8.0).abs() < 0.1);
    assert_eq!(compute_rate("batch_job_operations_total", &["jobid=2"]), 30.0);
    assert_eq!(compute_rate("batch_job_bytes_total", &["jobid=2", "op=read"]), 30.0 * 4096.0);
}

#[test]
fn thread_that_moves_between_cpus_is_charged_more_than_its_pressure() {
    let mut node = CgroupNode::new();
    let job = CgroupLoad { path: get_job_path(1), pressure_ms: 800, thread_states: "D", ..CgroupLoad::default() };
    let mut scrape_after_minute = || {
        for _ in 0..60 {
            node.advance_second(&[job.clone(), create_reader(SESSION, 200)], 100);
        }
        node.node.scrape_metrics().sum_series("batch_job_lost_cpu_seconds_total", &["jobid=1"]).unwrap()
    };
    let first_seconds = scrape_after_minute();
    let lost_seconds = scrape_after_minute() - first_seconds;
    assert!((lost_seconds - 60.0).abs() < 1.0, "expected a loss of 60 s, got {lost_seconds} s");
}

#[test]
fn wait_for_lustre_is_charged_to_job_whose_threads_are_blocked() {
    for (waiting_states, sleeping_states) in [("IS", "SS"), ("", "")] {
        let mut node = CgroupNode::new();
        let loads = [
            CgroupLoad { path: get_job_path(1), cpu_ms: 200, thread_states: waiting_states, ..CgroupLoad::default() },
            CgroupLoad { path: get_job_path(2), thread_states: sleeping_states, ..CgroupLoad::default() },
        ];
        for second in 1..=61u64 {
            let columns = format!("{} samples [usecs] 1 1 {}", second * 10, second * 800_000);
            let files = &mut node.node.root_fs;
            files.set_file("sys/fs/lustre/llite/fs-01/stats", format!("open {columns}\n"));
            let stats = format!("req_waittime {columns}\nldlm_ibits_enqueue {columns}\n");
            files.set_file("sys/fs/lustre/mdc/fs-MDT0000-mdc-01/stats", stats);
            node.advance_second(&loads, SERVICE_MS);
        }
        let scrape = node.node.scrape_metrics();
        let get_lost_seconds = |label| scrape.sum_series("batch_job_lost_cpu_seconds_total", &[label]).unwrap();
        let lost_seconds = get_lost_seconds("jobid=1");
        assert!((46.0..=48.0).contains(&lost_seconds), "{lost_seconds} s with threads {waiting_states:?}");
        assert_eq!(get_lost_seconds("jobid=2"), 0.0);
    }
}

#[test]
fn job_whose_threads_have_exited_is_not_charged() {
    let mut node = CgroupNode::new();
    let mut run_job = |pressure_ms, thread_states| {
        let job = CgroupLoad { path: get_job_path(1), pressure_ms, thread_states, ..CgroupLoad::default() };
        for _ in 0..20 {
            node.advance_second(&[job.clone(), create_reader(SESSION, 200)], 100);
        }
        node.node.scrape_metrics().get_value("batch_job_wait_seconds_total", &["jobid=1"])
    };
    assert!(run_job(500, "D") > 10.0);
    let wait_seconds = run_job(0, "");
    assert_eq!(run_job(0, ""), wait_seconds);
}
