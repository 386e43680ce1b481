//! Tests that the metrics exposition has unique series, one header per family and escaped labels.

use ioregime::output::metrics::MetricsEncoder;

use crate::support::*;

#[test]
fn entries_with_equal_labels_export_one_series() {
    let mut node = MockNode::new_lustre_client();
    node.get_file_mut(&["/mdc/", "/stats"]).push_str("ost_statfs                2 samples [usecs] 1 1 2 2\n");
    node.root_fs.set_file("proc/diskstats", format_diskstats_line("sda", 5, 5, 0, 5).repeat(2));
    let scrape = node.advance_and_scrape(1);
    assert_eq!(scrape.find_series("lustre_rpcs_total", &["target=MDT0000", "op=statfs"]).len(), 1);
    assert_eq!(scrape.find_value("disk_operations_total", &["op=read"]), Some(5.0));
}

#[test]
fn reused_encoder_below_series_cap_equals_new_encoder() {
    let mut node = MockNode::with_files(&[]);
    node.config.max_devices = 1000;
    for (disk_count, read_count) in [(300, 1), (300, 77), (2, 78), (301, 79)] {
        let format_line = |index: u64| format_diskstats_line(&format!("nvme{index}n1"), read_count + index, 5, 0, 5);
        node.root_fs.set_file("proc/diskstats", (0..disk_count).map(format_line).collect::<String>());
        let scrape = node.advance_and_scrape(1);
        assert_eq!(
            MetricsEncoder::default().encode_snapshot(node.get_snapshot(), &node.config.get_output_settings()),
            scrape.text
        );
        assert_eq!(
            scrape.find_value("disk_operations_total", &["device=nvme1n1", "op=read"]),
            Some(read_count as f64 + 1.0)
        );
        assert_eq!(scrape.text.matches("# TYPE ioregime_disk_operations_total").count(), 1);
    }
}

#[test]
fn special_characters_in_mount_point_are_escaped_in_label() {
    let mountinfo = "1 0 0:9 / /mnt/a\\040\"b\\012c\\134 rw - nfs4 s:/x rw\n";
    let scrape = MockNode::with_files(&[("proc/self/mountinfo", mountinfo)]).advance_and_scrape(1);
    assert_contains(&scrape.text, r#"ioregime_mount_without_canary{mountpoint="/mnt/a \"b\nc\\",fstype="nfs4"} 1"#);
}
