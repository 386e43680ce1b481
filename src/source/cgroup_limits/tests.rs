//! Tests of `CgroupIoLimits` on in-memory cgroup hierarchies.

use rustix::io::Errno;

use super::scanner::MAX_CGROUPS_PER_SAMPLE;
use super::*;
use crate::source::cgroup::MAX_CGROUP_DEPTH;
use crate::source::test_support::ReadLog;
use crate::source::{ReadHints, SourceHealth, SourceState};
use crate::sys::rootfs::MemoryRootFs;

const READ_LIMIT: &str = "8:0 rbps=max wbps=1000 riops=30 wiops=max\n";

#[derive(Default)]
struct Fixture {
    root_fs: MemoryRootFs,
    source: CgroupIoLimits,
    health: SourceHealth,
}

impl Fixture {
    fn set_file(&mut self, relative_path: &str, text: &str) {
        self.root_fs.set_file(format!("sys/fs/cgroup{relative_path}"), text);
    }

    /// Creates the v2 cgroup `path` and its ancestors, and sets the `io.pressure` total of each.
    fn set_wait(&mut self, path: &str, microseconds: u64) {
        self.set_file(&format!("{path}/io.pressure"), &format!("some avg10=0 avg60=0 avg300=0 total={microseconds}\n"));
        if let Some((parent, _)) = path.rsplit_once('/') {
            self.set_file(&format!("{parent}/cgroup.subtree_control"), "cpu io\n");
            self.set_wait(parent, microseconds);
        }
    }

    fn add_limited_cgroup(&mut self, path: &str) {
        self.set_wait(path, 2_000_000);
        self.set_file(&format!("{path}/io.max"), READ_LIMIT);
    }

    /// Updates `source`, and returns the paths that it read or listed.
    fn read_sample(&mut self, second: u32, reads_io_limits: bool) -> Vec<String> {
        let hints = ReadHints { reads_io_limits, ..ReadHints::default() };
        let mut log = ReadLog { root_fs: &mut self.root_fs, paths: Vec::new() };
        let mut context = ReadContext::new(&mut log, second.into(), &hints);
        (_, self.health) = context.run_source("test", &self.health, |context| self.source.update_from_files(context));
        log.paths
    }

    fn list_limited_paths(&self) -> Vec<&str> {
        self.source.iter().map(|limit| limit.cgroup_path.trim_start_matches("/sys/fs/cgroup")).collect()
    }
}

#[test]
fn v2_limit_has_counters_of_its_device_and_each_file_is_read_once() {
    let mut fixture = Fixture::default();
    fixture.add_limited_cgroup("/a.slice/job");
    fixture.set_file(
        "/a.slice/job/io.stat",
        "8:16 rbytes=9 wbytes=9 rios=9 wios=9\n8:0 rbytes=1 wbytes=2 rios=3 wios=4\n",
    );
    let mut paths = fixture.read_sample(7, true);
    let expected = CgroupIoLimit {
        cgroup_path: "/sys/fs/cgroup/a.slice/job".into(),
        is_v2: true,
        device_number: "8:0".into(),
        max_operations_per_second: ReadWrite::new(Some(30.0), None),
        max_bytes_per_second: ReadWrite::new(None, Some(1000.0)),
        operations: ReadWrite::new(3, 4),
        bytes: ReadWrite::new(1, 2),
        wait_seconds: Some(2.0),
        read_seconds: 7.0,
    };
    assert_eq!(Vec::from_iter(fixture.source.iter()), [&expected]);
    paths.sort();
    assert!(paths.is_sorted_by(|left, right| left < right), "expected no duplicate in {paths:?}");
}

#[test]
fn v1_limit_has_non_recursive_counters_that_survive_reset() {
    let mut fixture = Fixture::default();
    fixture.set_file("/blkio/slurm/job/blkio.throttle.write_iops_device", "8:0 50\n");
    fixture.set_file("/blkio/slurm/job/blkio.throttle.io_serviced_recursive", "8:0 Write 900\n");
    fixture.set_file("/blkio/slurm/job/blkio.throttle.io_service_bytes", "8:0 Read 0\n8:0 Write 4096\n");
    for (second, count) in [(0, 10), (1, 3)] {
        fixture.set_file("/blkio/slurm/job/blkio.throttle.io_serviced", &format!("8:0 Write {count}\nTotal {count}\n"));
        fixture.read_sample(second, true);
    }
    let limit = fixture.source.iter().next().unwrap();
    assert_eq!((limit.is_v2, limit.wait_seconds), (false, None));
    assert_eq!(limit.max_operations_per_second, ReadWrite::new(None, Some(50.0)));
    assert_eq!((limit.operations.write, limit.bytes.write), (13, 4096));
}

#[test]
fn source_without_hint_reads_no_file_and_yields_no_limit() {
    let mut fixture = Fixture::default();
    fixture.add_limited_cgroup("/job");
    fixture.read_sample(0, true);
    assert_eq!(fixture.read_sample(1, false), [""; 0]);
    assert_eq!(fixture.list_limited_paths(), [""; 0]);
    fixture.read_sample(2, true);
    assert_eq!(fixture.list_limited_paths(), ["/job"]);
}

#[test]
fn limit_on_running_job_is_found_by_next_scan_and_dropped_when_lifted() {
    let mut fixture = Fixture::default();
    fixture.set_wait("/a/job", 1);
    fixture.read_sample(0, true);
    fixture.add_limited_cgroup("/a/job");
    assert_eq!(fixture.read_sample(1, true), [""; 0]);
    fixture.read_sample(3, true);
    assert_eq!(fixture.list_limited_paths(), ["/a/job"]);
    fixture.set_file("/a/job/io.max", "");
    fixture.read_sample(4, true);
    assert_eq!(fixture.list_limited_paths(), [""; 0]);
}

#[test]
fn scan_skips_subtrees_without_wait_or_io_controller() {
    let mut fixture = Fixture::default();
    fixture.set_wait("/idle/child", 1);
    fixture.set_wait("/busy/child", 1);
    fixture.read_sample(0, true);
    fixture.set_wait("/busy/child", 2);
    fixture.set_file("/busy/cgroup.subtree_control", "cpu memory\n");
    let paths = fixture.read_sample(3, true);
    assert!(paths.contains(&"sys/fs/cgroup/busy/io.max".into()), "expected busy/io.max in {paths:?}");
    assert!(!paths.iter().any(|path| path.contains("child")), "expected no child cgroup in {paths:?}");
}

#[test]
fn limit_is_found_without_pressure_files() {
    let mut fixture = Fixture::default();
    fixture.add_limited_cgroup("/job");
    fixture.root_fs.errors.insert("sys/fs/cgroup/job/io.pressure".into(), Errno::OPNOTSUPP.raw_os_error());
    fixture.read_sample(0, true);
    assert_eq!(fixture.source.iter().next().unwrap().wait_seconds, None);
    assert_eq!(fixture.health.get_state(), SourceState::Up);
}

#[test]
fn read_error_loses_one_cgroup_and_is_reported_unless_benign() {
    for (errno, expected) in
        [(Errno::IO, SourceState::Failed), (Errno::NODEV, SourceState::Up), (Errno::ACCESS, SourceState::Up)]
    {
        let mut fixture = Fixture::default();
        fixture.add_limited_cgroup("/a");
        fixture.add_limited_cgroup("/b");
        fixture.root_fs.errors.insert("sys/fs/cgroup/a/io.max".into(), errno.raw_os_error());
        fixture.read_sample(0, true);
        assert_eq!((fixture.list_limited_paths(), fixture.health.get_state()), (vec!["/b"], expected));
    }
}

#[test]
fn scan_of_wide_tree_is_bounded_per_sample_and_reaches_last_cgroup() {
    let mut fixture = Fixture::default();
    for index in 0..1000 {
        fixture.set_wait(&format!("/job_{index}"), 1);
    }
    fixture.add_limited_cgroup("/job_999");
    for second in 0..4 {
        let visit_count = fixture.read_sample(second, true).iter().filter(|path| path.ends_with("io.max")).count();
        assert!(visit_count <= MAX_CGROUPS_PER_SAMPLE, "{visit_count} cgroups visited at second {second}");
    }
    assert_eq!(fixture.list_limited_paths(), ["/job_999"]);
    assert_eq!(fixture.read_sample(10, true).len(), 3, "expected only the files of job_999 before the next scan");
}

#[test]
fn scan_stops_at_max_depth() {
    let mut fixture = Fixture::default();
    fixture.add_limited_cgroup(&"/a".repeat(MAX_CGROUP_DEPTH));
    fixture.add_limited_cgroup(&"/a".repeat(MAX_CGROUP_DEPTH + 1));
    fixture.read_sample(0, true);
    assert_eq!(fixture.list_limited_paths(), ["/a".repeat(MAX_CGROUP_DEPTH)]);
}

#[test]
fn waiting_cgroup_replaces_inactive_cgroup_at_max_count() {
    let mut fixture = Fixture::default();
    for index in 0..MAX_LIMITED_CGROUP_COUNT {
        fixture.add_limited_cgroup(&format!("/job_{index}"));
    }
    fixture.add_limited_cgroup("/last");
    fixture.read_sample(0, true);
    assert!(!fixture.list_limited_paths().contains(&"/last"));
    fixture.set_wait("/last", 3_000_000);
    fixture.read_sample(6, true);
    assert!(fixture.list_limited_paths().contains(&"/last"));
    assert_eq!(fixture.source.iter().count(), MAX_LIMITED_CGROUP_COUNT);
}
