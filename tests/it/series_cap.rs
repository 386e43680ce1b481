//! Tests the cardinality limit on the series of disks, volumes, links and NFS mounts.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::support::*;

const VOLUME_COUNT: u64 = 1000;
const LINK_COUNT: u64 = 2000;
const REQUEST_BYTES: f64 = 4096.0;
const MAX_SERIES_COUNT: usize = 5000;

/// Writes multipath volumes with two disks each, and veth links. By device index, `get_read_count` returns the reads
/// of each disk and the bytes of the link, and `get_in_flight` returns the requests in flight.
fn write_device_counters(node: &mut MockNode, get_read_count: impl Fn(u64) -> u64, get_in_flight: impl Fn(u64) -> u64) {
    let mut diskstats = String::new();
    for index in 0..VOLUME_COUNT {
        let read_count = get_read_count(index);
        let in_flight = get_in_flight(index);
        diskstats += &format_diskstats_line(&format!("dm-{index}"), 2 * read_count, read_count, in_flight, read_count);
        for suffix in ["a", "b"] {
            let name = format!("sd{index}{suffix}");
            diskstats += &format_diskstats_line(&name, read_count, read_count, in_flight, read_count);
        }
    }
    let mut net_dev = String::from("\n\n");
    for index in 0..LINK_COUNT {
        writeln!(net_dev, "veth{index}: {} 0 0 0 0 0 0 0 1 0 0 0 0 0 0 0", get_read_count(index)).unwrap();
    }
    node.root_fs.set_file("proc/diskstats", diskstats);
    node.root_fs.set_file("proc/net/dev", net_dev);
}

/// Computes PromQL's `sum(increase(name))`, which includes only the series that are in both scrapes.
fn sum_increase(previous_scrape: &MetricsScrape, current_scrape: &MetricsScrape, name: &str) -> f64 {
    let previous_values: BTreeMap<_, _> = previous_scrape.find_series(name, &[]).into_iter().collect();
    let current_series = current_scrape.find_series(name, &[]).into_iter();
    current_series.filter_map(|(series, value)| Some(value - previous_values.get(series)?)).sum()
}

#[track_caller]
fn assert_series_count_is_bounded(scrape: &MetricsScrape) {
    assert!(
        scrape.len() < MAX_SERIES_COUNT,
        "the scrape has {} series, expected fewer than {MAX_SERIES_COUNT}",
        scrape.len()
    );
}

/// Returns the total reads of the device `index` after `iteration`. Each iteration loads the next range of 30 devices.
fn compute_read_count(iteration: u64, index: u64) -> u64 {
    let range_index = index / 30;
    1 + iteration + if range_index < iteration { 1000 << range_index } else { 0 }
}

#[test]
fn rotating_load_on_thousands_of_devices_preserves_totals_in_bounded_series() {
    let mut node = MockNode::with_files(&[]);
    write_device_counters(&mut node, |_| 1, |_| 0);
    let mut previous_scrape = node.advance_and_scrape(1);
    assert_eq!(previous_scrape.sum_series("disk_bytes_total", &[]), Some(2.0 * VOLUME_COUNT as f64 * REQUEST_BYTES));
    for iteration in 1..8 {
        write_device_counters(&mut node, |index| compute_read_count(iteration, index), |_| 0);
        let current_scrape = node.advance_and_scrape(1);
        let get_increase = |index| compute_read_count(iteration, index) - compute_read_count(iteration - 1, index);
        let sum_new_reads = |device_count| (0..device_count).map(get_increase).sum::<u64>() as f64;
        for name in ["disk_bytes_total", "volume_bytes_total"] {
            let expected_bytes = 2.0 * sum_new_reads(VOLUME_COUNT) * REQUEST_BYTES;
            assert_eq!(
                sum_increase(&previous_scrape, &current_scrape, name),
                expected_bytes,
                "increase of {name} in iteration {iteration}"
            );
        }
        assert_eq!(sum_increase(&previous_scrape, &current_scrape, "network_bytes_total"), sum_new_reads(LINK_COUNT));
        let busy_index = 30 * (iteration - 1);
        for (name, label) in [
            ("disk_bytes_total", format!("device=sd{busy_index}a")),
            ("network_bytes_total", format!("device=veth{busy_index}")),
        ] {
            assert_eq!(
                current_scrape.find_series(name, &[&label]).len(),
                2,
                "series count of {name} with label {label}"
            );
        }
        assert_series_count_is_bounded(&current_scrape);
        previous_scrape = current_scrape;
    }
}

#[test]
fn stalled_disks_are_selected_before_busy_disks_within_cap() {
    let mut node = MockNode::with_files(&[]);
    for second in 1..=6 {
        write_device_counters(
            &mut node,
            |index| if index == 999 { 1 } else { 100 * second },
            |index| u64::from(index == 999),
        );
        node.advance_and_scrape(1);
    }
    assert_eq!(node.scrape_metrics().find_value("disk_requests_in_flight", &["device=sd999a"]), Some(1.0));
    write_device_counters(&mut node, |_| 1000, |_| 1);
    let scrape = node.advance_and_scrape(10);
    assert_eq!(scrape.find_value("resources", &["kind=disk", "regime=stalled"]), Some(3.0 * VOLUME_COUNT as f64));
    assert_series_count_is_bounded(&scrape);
}

#[test]
fn busy_nfs_mount_after_hundreds_of_automounts_has_own_series() {
    let mut mountinfo = String::new();
    let mut mountstats = String::new();
    for index in 0..300 {
        let (path, read_count) =
            if index < 299 { (format!("/home/user{index}"), 1) } else { ("/scratch".into(), 1000) };
        writeln!(mountinfo, "{index} 1 0:{index} / {path} rw - nfs4 server:{path} rw").unwrap();
        writeln!(
            mountstats,
            "device server:{path} mounted on {path} with fstype nfs4 statvers=1.1\n\tevents:\t{index} 1\n\
             \tbytes:\t0 0 0 0 {read_count} 0 0 0\n\tREAD: {read_count} {read_count} 0 20 12 6 79 79"
        )
        .unwrap();
    }
    let scrape = MockNode::with_files(&[("proc/self/mountinfo", &mountinfo), ("proc/self/mountstats", &mountstats)])
        .advance_and_scrape(1);
    assert_eq!(scrape.find_value("nfs_bytes_total", &["mountpoint=/scratch", "op=read"]), Some(1000.0));
    assert_eq!(scrape.sum_series("nfs_bytes_total", &[]), Some(1299.0));
    assert_eq!(scrape.find_value("mount_without_canary", &["mountpoint=/scratch"]), Some(1.0));
}

#[test]
fn reselected_device_counts_no_request_twice() {
    let mut node = MockNode::with_files(&[]);
    node.config.max_devices = 1;
    let mut scrape_read_counts = |sda_read_count, sdb_read_count| {
        let sda_line = format_diskstats_line("sda", sda_read_count, 1, 0, 1);
        node.root_fs.set_file("proc/diskstats", sda_line + &format_diskstats_line("sdb", sdb_read_count, 1, 0, 1));
        node.advance_and_scrape(1)
    };
    let first_scrape = scrape_read_counts(2, 1);
    assert_eq!(scrape_read_counts(12, 101).find_series("disk_operations_total", &["device=sda"]), []);
    let last_scrape = scrape_read_counts(1002, 101);
    assert_eq!(last_scrape.find_value("disk_operations_total", &["device=sda", "op=read"]), Some(2.0));
    assert_eq!(sum_increase(&first_scrape, &last_scrape, "disk_operations_total"), 1100.0);
}
