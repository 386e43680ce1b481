//! Tests the host and NFS sources on unexpected, missing and wrapping values.

use ioregime::regime::Regime;
use rustix::io::Errno;

use crate::support::*;

#[test]
fn diskstats_of_each_kernel_version_export_only_present_fields() {
    let diskstats = "8 0 sda 1 0 8 1 0 0 0 0 0 1 1\n\
                     8 16 sdb 2 0 8 1 0 0 0 0 0 1 1 5 0 0 0\n\
                     garbage\n\
                     8 32 sdc 3 0 8 1 0 0 0 0 0 1 1 5 0 0 0 6 0\n\
                     8 48 sdd 4 0 8 1 0 0 0 0 0 1 1 5 0 0 0 6 0 9 9\n";
    let scrape = MockNode::with_files(&[("proc/diskstats", diskstats)]).advance_and_scrape(1);
    for (op_label, expected_count) in [("op=read", 4), ("op=discard", 3), ("op=flush", 2)] {
        assert_eq!(
            scrape.find_series("disk_operations_total", &[op_label]).len(),
            expected_count,
            "number of series with {op_label}"
        );
    }
    assert_eq!(scrape.find_value("source_bad_lines_total", &["source=disk"]), Some(1.0));
}

#[test]
fn node_without_lustre_or_pressure_is_idle() {
    for errno in [Errno::NOENT, Errno::OPNOTSUPP] {
        let mut node = MockNode::with_files(&[]);
        node.root_fs.errors.insert("proc/pressure/io".into(), errno.raw_os_error());
        let scrape = node.advance_and_scrape(2);
        assert_eq!(node.get_verdict().regime, Regime::Idle);
        assert_eq!(scrape.find_value("source_state", &["source=pressure", "state=unsupported"]), Some(1.0));
        assert_eq!(scrape.find_value("source_state", &["source=lustre_targets", "state=absent"]), Some(1.0));
        assert_eq!(scrape.find_value("source_up", &["source=lustre_targets"]), None);
    }
}

#[test]
fn failed_source_exports_no_stale_values() {
    let mut node = MockNode::with_files(&[("proc/diskstats", &format_diskstats_line("sda", 5, 5, 0, 5))]);
    assert_eq!(node.advance_and_scrape(2).find_series("disk_bytes_total", &[]).len(), 2);
    node.root_fs.errors.insert("proc/diskstats".into(), Errno::IO.raw_os_error());
    let scrape = node.advance_and_scrape(1);
    assert_eq!(scrape.find_series("disk_bytes_total", &[]), []);
    assert_eq!(scrape.find_value("source_up", &["source=disk"]), Some(0.0));
    assert_eq!(node.get_verdict().regime, Regime::Unknown);
}

#[test]
fn one_tick_decrease_of_iowait_is_ignored() {
    let mut node = MockNode::with_files(&[]);
    for ticks in [548_282, 548_281, 548_282] {
        node.root_fs.set_file("proc/stat", format!("cpu  1 1 1 1 {ticks} 0 0 0 0 0\n"));
        assert_eq!(node.advance_and_scrape(1).find_value("cpu_seconds_total", &["mode=iowait"]), Some(5482.82));
    }
}

#[test]
fn wrapped_disk_time_continues_total() {
    let mut node = MockNode::with_files(&[]);
    for second in 0..10 {
        let total_ms = (1u64 << 32) - 450 + second * 100;
        let line = format_diskstats_line("sda", 1000 + second * 20, total_ms % (1 << 32), 0, second * 100);
        node.root_fs.set_file("proc/diskstats", line);
        let scrape = node.advance_and_scrape(1);
        assert_eq!(scrape.find_value("disk_operation_seconds_total", &["op=read"]), Some(total_ms as f64 / 1e3));
        assert!(!node.get_verdict().regime.is_degraded());
    }
}

#[test]
fn storage_bytes_count_only_physical_disks() {
    let names = ["sda", "sda1", "nvme0n1", "nvme0n1p1", "nvme0c0n1", "md0", "dm-0", "bcache0", "zram0", "loop0"];
    let mut node = MockNode::with_files(&[("sys/block/bcache0/slaves/sda/dev", "")]);
    let [first_scrape, scrape] = [7, 8].map(|read_count| {
        let lines = names.map(|name| format_diskstats_line(name, read_count, 1, 0, 1));
        node.root_fs.set_file("proc/diskstats", lines.concat());
        node.advance_and_scrape(1)
    });
    assert_eq!(first_scrape.find_value("storage_bytes_total", &["op=read"]), Some(0.0));
    assert_eq!(scrape.find_value("storage_bytes_total", &["op=read"]), Some(2.0 * 4096.0));
    assert_eq!(scrape.find_value("storage_bytes_total", &["op=write"]), Some(0.0));
    assert_eq!(
        scrape.find_series("disk_bytes_total", &["op=read"]).len(),
        3,
        "number of disk_bytes_total read series (sda, nvme0n1 and loop0)"
    );
    assert_eq!(scrape.find_series("volume_bytes_total", &["op=read"]).len(), 4);
}

#[test]
fn infiniband_word_size_is_independent_of_lane_count() {
    let files = [
        ("sys/class/infiniband/mlx5_0/ports/1/counters/port_rcv_data", "10\n"),
        ("sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data", "7\n"),
        ("sys/class/infiniband/mlx5_0/ports/1/rate", "100 Gb/sec (2X HDR)\n"),
    ];
    let scrape = MockNode::with_files(&files).advance_and_scrape(1);
    assert_eq!(scrape.find_value("infiniband_bytes_total", &["direction=receive"]), Some(40.0));
    assert_eq!(scrape.find_value("infiniband_speed_bytes_per_second", &[]), Some(12.5e9));
}

#[test]
fn physical_core_count_excludes_hyperthreads() {
    let mut node = MockNode::with_files(&[]);
    for cpu in 0..8 {
        let directory = format!("sys/devices/system/cpu/cpu{cpu}/topology");
        node.root_fs.set_file(format!("{directory}/physical_package_id"), (cpu / 4).to_string());
        node.root_fs.set_file(format!("{directory}/core_id"), (cpu % 2).to_string());
    }
    assert_eq!(node.advance_and_scrape(1).find_value("physical_cores", &[]), Some(4.0));
}

#[test]
fn new_nfs_export_on_same_mount_point_adds_to_counters() {
    let mut node = MockNode::with_files(&[]);
    for (export, read_count, expected_total) in [("a:/x", 9, 9.0), ("b:/x", 2, 11.0)] {
        let mountstats =
            format!("device {export} mounted on /x with fstype nfs\n\tREAD: {read_count} {read_count} 0 1 1 1 1 1\n");
        node.root_fs.set_file("proc/self/mountstats", mountstats);
        assert_eq!(node.advance_and_scrape(1).find_value("nfs_rpcs_total", &["op=read"]), Some(expected_total));
    }
}

#[test]
fn mountstats_without_device_line_yields_unknown_regime() {
    let mountinfo = "9 1 0:5 / /x rw - nfs4 a:/x rw\n";
    for (mountstats, expected_regime) in [
        ("", Regime::Unknown),
        ("garbage\n", Regime::Unknown),
        ("device /dev/sda mounted on / with fstype xfs\n", Regime::Idle),
    ] {
        let mut node =
            MockNode::with_files(&[("proc/self/mountinfo", mountinfo), ("proc/self/mountstats", mountstats)]);
        node.advance_and_sample(2);
        assert_eq!(node.get_verdict().regime, expected_regime, "regime for mountstats content {mountstats:?}");
    }
}
