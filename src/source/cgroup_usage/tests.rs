//! Tests of `CgroupUsageSource` on in-memory cgroup hierarchies.

use super::*;
use crate::source::ReadHints;
use crate::source::test_support::ReadLog;
use crate::sys::rootfs::MemoryRootFs;

/// Creates a v2 hierarchy in which each cgroup has the given number of reads of its own.
fn create_tree(read_counts: &[(&str, u64)]) -> MemoryRootFs {
    let mut totals = BTreeMap::from([(String::from("sys/fs/cgroup"), 0)]);
    for (path, read_count) in read_counts {
        let mut directory = String::from("sys/fs/cgroup");
        for name in path.split('/') {
            directory = format!("{directory}/{name}");
            *totals.entry(directory.clone()).or_default() += read_count;
        }
    }
    let mut root_fs = MemoryRootFs::default();
    for (directory, read_count) in totals {
        root_fs.set_file(format!("{directory}/cgroup.subtree_control"), "cpu io\n");
        root_fs.set_file(format!("{directory}/io.stat"), format!("8:0 rbytes=0 wbytes=0 rios={read_count} wios=0\n"));
    }
    root_fs
}

/// Runs one sample, and returns the paths that it has read.
fn scan_tree(
    source: &mut CgroupUsageSource,
    mut root_fs: MemoryRootFs,
    now_seconds: f64,
    is_hinted: bool,
) -> Vec<String> {
    let mut log = ReadLog { root_fs: &mut root_fs, paths: Vec::new() };
    let hints = ReadHints { reads_cgroup_usage: is_hinted, ..ReadHints::default() };
    source.update_from_files(&mut ReadContext::new(&mut log, now_seconds, &hints)).unwrap();
    log.paths
}

fn list_read_counts(source: &CgroupUsageSource) -> Vec<(&str, u64)> {
    let device = &source.interval.as_ref().unwrap().devices["8:0"];
    let consumers = device.consumers.iter().map(|(id, counts)| (&*id.name, counts.operations.read));
    consumers.chain([("total", device.total.operations.read)]).collect()
}

#[test]
fn job_inside_container_is_not_charged_to_container() {
    let create_pod = |count| {
        create_tree(&[
            ("lxc.payload.pod/slurmstepd.scope/job_7/step_0", 30 * count),
            ("lxc.payload.pod/init.scope", 2 * count),
            ("user.slice/user-5.slice/session-1.scope", 4 * count),
            ("other", count),
        ])
    };
    let mut source = CgroupUsageSource::default();
    scan_tree(&mut source, create_pod(100), 0.0, true);
    assert!(source.interval.is_none());
    scan_tree(&mut source, create_pod(101), 1.0, true);
    assert_eq!(list_read_counts(&source), [("7", 30), ("5", 4), ("pod", 2), ("total", 37)]);
}

#[test]
fn unchanged_subtree_is_skipped_and_keeps_its_counters() {
    let create_services = |count| create_tree(&[("system.slice/a.service", count), ("system.slice/b.service", 9)]);
    let mut source = CgroupUsageSource::default();
    scan_tree(&mut source, create_services(50), 0.0, true);
    let paths = scan_tree(&mut source, create_services(50), 1.0, true);
    assert!(!paths.iter().any(|path| path.contains(".service")), "{paths:?}");
    scan_tree(&mut source, create_services(53), 2.0, true);
    assert_eq!(list_read_counts(&source), [("a.service", 3), ("total", 3)]);
}

#[test]
fn nothing_is_read_without_hint_and_no_interval_spans_that_time() {
    let mut source = CgroupUsageSource::default();
    scan_tree(&mut source, create_tree(&[("a.service", 1)]), 0.0, true);
    assert_eq!(scan_tree(&mut source, create_tree(&[("a.service", 2)]), 1.0, false), [""; 0]);
    scan_tree(&mut source, create_tree(&[("a.service", 3)]), 2.0, true);
    assert!(source.interval.is_none());
}

#[test]
fn version_1_counters_include_descendants() {
    let mut source = CgroupUsageSource::default();
    for (now_seconds, read_count) in [(0.0, 10), (1.0, 17)] {
        let mut root_fs = MemoryRootFs::default();
        for directory in ["user.slice", "user.slice/user-5.slice"] {
            let path = format!("sys/fs/cgroup/blkio/{directory}/blkio.throttle.io_serviced_recursive");
            root_fs.set_file(path, format!("8:0 Read {read_count}\n8:0 Total {read_count}\nTotal {read_count}\n"));
        }
        scan_tree(&mut source, root_fs, now_seconds, true);
    }
    assert_eq!(list_read_counts(&source), [("5", 7), ("total", 7)]);
}

#[test]
fn large_tree_is_read_in_part_and_less_often() {
    let paths = Vec::from_iter((0..3000).map(|index| format!("{index}.service")));
    let tree = create_tree(&Vec::from_iter(paths.iter().map(|path| (path.as_str(), 1))));
    let mut source = CgroupUsageSource::default();
    let paths = scan_tree(&mut source, tree.clone(), 0.0, true);
    assert_eq!(paths.iter().filter(|path| path.ends_with("io.stat")).count(), MAX_CGROUPS_PER_SCAN);
    assert_eq!(scan_tree(&mut source, tree, 10.0, true), [""; 0]);
}
