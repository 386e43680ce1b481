//! Tests the regime on kernel statistics that are commonly misinterpreted: busy time, link speed and I/O pressure.

use ioregime::config::Config;
use ioregime::regime::Regime;

use crate::support::*;

#[test]
fn full_busy_time_without_queue_is_healthy() {
    let mut node = MockNode::with_files(&[("sys/block/nvme0n1/queue/rotational", "0")]);
    for second in 1..30 {
        let line = format_diskstats_line("nvme0n1", second * 50, second * 5, 0, second * 1000);
        node.root_fs.set_file("proc/diskstats", line);
        node.advance_and_scrape(1);
        assert!(!node.get_verdict().regime.is_degraded());
    }
    assert_eq!(node.get_verdict().regime, Regime::Healthy);
}

#[test]
fn persistent_queue_with_undercounted_busy_time_is_saturated() {
    let mut node = MockNode::with_files(&[]);
    for second in 1..10 {
        node.root_fs
            .set_file("proc/diskstats", format_diskstats_line("sda", second * 25, second * 5800, 6, second * 700));
        node.advance_and_scrape(1);
    }
    assert_eq!(node.get_verdict().regime, Regime::Iops);
}

/// Returns the regime of a node that receives 12 MB/s on a link whose `speed` file contains `megabits`.
fn classify_link(megabits: &str, config_text: &str) -> Regime {
    let mut node = MockNode::with_files(&[("sys/class/net/eth0/speed", megabits)]);
    node.config = Config::from_toml(config_text).unwrap();
    for second in 1..10u64 {
        let received_bytes = second * 12_000_000;
        node.root_fs.set_file("proc/net/dev", format!("\n\neth0: {received_bytes} 0 0 0 0 0 0 0 1 0 0 0 0 0 0 0\n"));
        node.advance_and_scrape(1);
    }
    node.get_verdict().regime
}

#[test]
fn link_is_saturated_only_at_valid_or_configured_speed() {
    for megabits in ["-1", "0", "", "10", "4294967295", "1000"] {
        assert_eq!(classify_link(megabits, ""), Regime::Healthy, "regime for link speed {megabits:?} Mbit/s");
    }
    assert_eq!(classify_link("100", ""), Regime::Network);
    assert_eq!(classify_link("-1", "limits.eth0.bandwidth = '100 Mbit/s'"), Regime::Network);
}

#[test]
fn writeback_is_saturation_only_if_task_other_than_flusher_is_blocked() {
    for (job_state, blocked_count, expected_regime) in
        [('S', 1, Regime::Healthy), ('D', 1, Regime::Bandwidth), ('S', 2, Regime::Bandwidth)]
    {
        let mut node = MockNode::with_files(&[
            ("proc/meminfo", "Dirty: 900000 kB\nWriteback: 40000 kB\n"),
            ("proc/stat", &format!("cpu  1 1 1 1 1 1 1 1\ncpu0\nprocs_blocked {blocked_count}\n")),
            ("proc/2/task/2/children", "3 4 "),
            ("proc/3/stat", "3 (ksoftirqd/0) S 2"),
            ("proc/4/stat", "4 (kworker/u8:2+flush-8:0) D 2"),
            ("proc/99/task/100/stat", &format!("99 (odd) D (name) {job_state} 1")),
        ]);
        for second in 1..15 {
            let write_count = second * 30;
            let sector_count = write_count * 2048;
            let write_ms = write_count * 1000;
            let busy_ms = second * 1000;
            let diskstats = format!("8 0 sda 0 0 0 0 {write_count} 0 {sector_count} {write_ms} 30 {busy_ms} 0\n");
            node.root_fs.set_file("proc/diskstats", diskstats);
            let pressure = format!("some avg10=0.00 avg60=0.00 avg300=0.00 total={}\n", second * 950_000);
            node.root_fs.set_file("proc/pressure/io", pressure);
            node.advance_and_scrape(1);
            assert!(expected_regime.is_saturated_or_stalled() || !node.get_verdict().regime.is_degraded());
        }
        assert_eq!(node.get_verdict().regime, expected_regime);
    }
}
