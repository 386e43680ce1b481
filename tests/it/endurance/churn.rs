//! Adds and removes targets, disks, links and jobs, and checks that memory and the series count stay bounded.

use std::collections::BTreeMap;
use std::ops::Range;

use ioregime::sys::rootfs::MemoryRootFs;

use crate::support::*;

const WARM_UP_GENERATION_COUNT: u64 = 100;
const MEASURED_GENERATION_COUNT: u64 = 10_000;
/// The number of generations between scrapes. A scrape in each generation would dominate the run time.
const SCRAPE_INTERVAL_GENERATIONS: u64 = 50;
/// The number of seconds after which the monitor has evicted the state of every removed resource.
const EXPIRY_SECONDS: u64 = 7200;

/// The contents of kernel files, keyed by path.
pub type FileContents = BTreeMap<String, String>;

/// Returns the files of a disk, link, OST, mount and two jobs named after `generation`. Counts are `100 * age`.
pub fn create_transient_files(generation: u64, age: u64) -> FileContents {
    let count = age * 100;
    let stats = format!(
        "snapshot_time 1.0\nreq_waittime {count} samples [usecs] 1 1 {count}000 1\nreq_active {count} samples [reqs] 1 1 {count} 1\n\
         read_bytes {count} samples [bytes] 1 1 {count}000 1\nost_read {count} samples [usecs] 1 1 {count}000 1\n"
    );
    let job_stats = format!(
        "job_stats:\n- job_id: {generation}\n  read_bytes: {{ samples: {count}, unit: bytes, min: 1, max: 1, sum: {count} }}\n"
    );
    let diskstats = format_diskstats_line("sda", 1, 1, 0, 1)
        + &format_diskstats_line(&format!("nvme{generation}n1"), count, count, 0, count);
    FileContents::from([
        ("proc/diskstats".into(), diskstats),
        ("proc/net/dev".into(), format!("\n\nveth{generation}: {count} 0 0 0 0 0 0 0 {count} 0 0 0 0 0 0 0\n")),
        (format!("proc/fs/lustre/osc/fs{generation}-OST{generation:04x}-osc-{generation:x}/stats"), stats.clone()),
        (format!("proc/fs/lustre/llite/fs{generation}-{generation:x}/stats"), stats),
        ("proc/fs/lustre/obdfilter/fs-OST0000/job_stats".into(), job_stats),
        (format!("sys/fs/cgroup/slurmstepd.scope/job_{generation}/cpu.stat"), format!("usage_usec {count}\n")),
    ])
}

/// Returns the permanent files, which exist in every generation, without entries for transient resources.
pub fn create_permanent_files() -> FileContents {
    let stats = "snapshot_time 1.0\n";
    [
        ("proc/diskstats", &*format_diskstats_line("sda", 1, 1, 0, 1)),
        ("proc/net/dev", "\n\n"),
        ("proc/fs/lustre/obdfilter/fs-OST0000/stats", stats),
        ("proc/fs/lustre/ost/OSS/ost_io/stats", stats),
        ("proc/fs/lustre/obdfilter/fs-OST0000/job_stats", "job_stats:\n"),
        ("sys/fs/cgroup/slurmstepd.scope/cpu.stat", ""),
    ]
    .map(|(path, text)| (path.to_owned(), text.to_owned()))
    .into()
}

/// Replaces the files of `node` with the permanent files and `transient_files`, and samples for `seconds`.
fn sample_with_files(node: &mut MockNode, transient_files: FileContents, seconds: u64) {
    let files = create_permanent_files().into_iter().chain(transient_files).collect();
    node.root_fs = MemoryRootFs { files, ..MemoryRootFs::default() };
    node.advance_and_sample(seconds);
}

/// Asserts that `scrape` has a series for each transient resource of `generation`.
fn assert_generation_is_exported(scrape: &MetricsScrape, generation: u64) {
    for (name, label) in [
        ("disk_bytes_total", format!("device=nvme{generation}n1")),
        ("network_bytes_total", format!("device=veth{generation}")),
        ("lustre_rpcs_total", format!("target=OST{generation:04x}")),
        ("lustre_client_bytes_total", format!("fs=fs{generation}")),
        ("lustre_job_bytes_total", format!("jobid={generation}")),
        ("batch_job_cpu_seconds_total", format!("jobid={generation}")),
    ] {
        assert!(scrape.has_series(name, &[&label]), "expected at least 1 series of {name} with {label}, found 0");
    }
}

/// The peak series count during a range of generations, and the series count after `EXPIRY_SECONDS`.
struct SeriesCounts {
    peak: usize,
    after_expiry: usize,
}

/// Samples each of `generations` for 30 s, and then only the permanent files for `EXPIRY_SECONDS`.
fn simulate_generations(node: &mut MockNode, generations: Range<u64>) -> SeriesCounts {
    let mut peak = 0;
    for generation in generations {
        for age in 1..=3 {
            sample_with_files(node, create_transient_files(generation, age), 10);
        }
        if (generation + 1).is_multiple_of(SCRAPE_INTERVAL_GENERATIONS) {
            let scrape = node.scrape_metrics();
            assert_generation_is_exported(&scrape, generation);
            peak = peak.max(scrape.len());
        }
    }
    sample_with_files(node, FileContents::new(), EXPIRY_SECONDS);
    SeriesCounts { peak, after_expiry: node.scrape_metrics().len() }
}

#[test]
fn monitor_after_ten_thousand_generations_has_same_memory_and_series_count() {
    let mut node = MockNode::default();
    let warm_up = simulate_generations(&mut node, 0..WARM_UP_GENERATION_COUNT);
    let allocations = allocation_counter::measure(|| {
        let generations = WARM_UP_GENERATION_COUNT..WARM_UP_GENERATION_COUNT + MEASURED_GENERATION_COUNT;
        let counts = simulate_generations(&mut node, generations);
        assert!(
            counts.peak <= warm_up.peak,
            "the peak series count is {}, expected at most {}",
            counts.peak,
            warm_up.peak
        );
        assert_eq!(
            counts.after_expiry, warm_up.after_expiry,
            "series count after {EXPIRY_SECONDS} s without transient resources"
        );
    });
    assert!(
        allocations.bytes_max < 512 << 10,
        "peak heap growth is {} bytes, expected less than 512 KiB",
        allocations.bytes_max
    );
    assert!(
        allocations.bytes_current < 16 << 10,
        "net heap growth is {} bytes, expected less than 16 KiB",
        allocations.bytes_current
    );
}
