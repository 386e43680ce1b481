//! Compares the metrics for files captured on real nodes with the values in those files.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::support::*;

/// The index of the `COUNT` column in a line of a `stats` file.
const COUNT_COLUMN: usize = 1;
/// The index of the `SUM` column in a line of a `stats` file.
const SUM_COLUMN: usize = 6;

#[test]
fn captured_client_scrape_matches_golden_file() {
    assert_matches_golden_file(
        &MockNode::new_lustre_client().advance_and_scrape(1).get_series_text(),
        "tests/data/live-2.17-client.prom",
    );
}

#[test]
fn llite_and_osc_series_equal_values_in_stats_files() {
    let mut node = MockNode::new_lustre_client();
    let scrape = node.advance_and_scrape(1);
    let mut read_column = |path_parts: &[&str], line_name: &str, column_index: usize| -> Option<f64> {
        let line = node.get_file_mut(path_parts).lines().find(|line| line.split(' ').next() == Some(line_name));
        // Lustre omits a counter from the `stats` file while its sample count is 0.
        line.map_or("0", |line| line.split_whitespace().nth(column_index).unwrap()).parse().ok()
    };
    for operation in ["read", "write"] {
        let op_label = format!("op={operation}");
        let bytes_line = format!("{operation}_bytes");
        let rpc_line = format!("ost_{operation}");
        let llite_stats = ["/llite/", "/stats"];
        assert_eq!(
            scrape.sum_series("lustre_client_bytes_total", &[&op_label]),
            read_column(&llite_stats, &bytes_line, SUM_COLUMN)
        );
        assert_eq!(
            scrape.sum_series("lustre_client_operations_total", &[&op_label]),
            read_column(&llite_stats, operation, COUNT_COLUMN)
        );
        for target in ["OST0000", "OST0001", "OST0002", "OST0003"] {
            let target_label = format!("target={target}");
            let labels = [&op_label, &target_label, "fs=lustre"];
            let osc_stats = ["/osc/", target, "/stats"];
            assert_eq!(
                scrape.sum_series("lustre_rpc_bytes_total", &labels),
                read_column(&osc_stats, &bytes_line, SUM_COLUMN)
            );
            assert_eq!(
                scrape.sum_series("lustre_rpcs_total", &labels),
                read_column(&osc_stats, &rpc_line, COUNT_COLUMN)
            );
            assert_eq!(
                scrape.sum_series("lustre_rpc_seconds_total", &labels),
                read_column(&osc_stats, &rpc_line, SUM_COLUMN).map(|microseconds| microseconds / 1e6)
            );
            assert_eq!(
                scrape.sum_series("lustre_rpcs_total", &[&target_label, "fs=lustre"]),
                read_column(&osc_stats, "req_waittime", COUNT_COLUMN)
            );
        }
    }
}

/// `$CAPTURES` is a directory of root file systems named `NAME.tar.zst`. Its `expect.json` maps each `NAME` to a list
/// of [`ExpectedCaptureValue`].
#[test]
#[ignore = "requires $CAPTURES and promtool"]
fn outside_captures_match_expected_values() {
    let directory = std::env::var("CAPTURES").unwrap();
    let directory = Path::new(&directory);
    let expectations: Value = serde_json::from_slice(&std::fs::read(directory.join("expect.json")).unwrap()).unwrap();
    let mut checked_count = 0;
    for archive in list_file_names(directory) {
        let Some(capture_name) = archive.strip_suffix(".tar.zst") else { continue };
        let root_directory = unpack_archive(&directory.join(&archive));
        let scrape = MetricsScrape::from_exposition(run_checked_command(
            create_command().arg("metrics").arg("--root").arg(root_directory.path()),
        ));
        crate::system::assert_promtool_accepts(&scrape.text);
        for entry in expectations[capture_name].as_array().into_iter().flatten() {
            let expectation = ExpectedCaptureValue::deserialize(entry).unwrap();
            let actual = expectation.find_actual_value(&scrape);
            let expected = expectation.to_number();
            assert!(
                actual.is_some_and(|actual| (actual - expected).abs() <= expected * 1e-12),
                "{archive}: metric value is {actual:?}, expected {expected} for entry {entry}"
            );
            checked_count += 1;
        }
    }
    println!("compared {checked_count} values with expect.json");
    assert!(checked_count > 0, "expect.json has no values for the archives in {}", directory.display());
}

/// The expected value of one quantity in a capture, deserialized from an entry of `expect.json`.
#[derive(Deserialize)]
struct ExpectedCaptureValue {
    /// The quantity as `SUBSYSTEM.NAME`, such as `osc.read_bytes`.
    #[serde(rename = "what")]
    key: String,
    /// The name of the Lustre target, RPC service, device or mount point that `key` refers to.
    target: Option<String>,
    /// The file system of an `llite` quantity.
    fs: Option<String>,
    /// The expected metric value if numeric, or the expected label value if a string.
    value: Value,
}

impl ExpectedCaptureValue {
    /// Returns the expected metric value: `value` if numeric, otherwise 1, or 0 if `lustre.health` is not `healthy`.
    fn to_number(&self) -> f64 {
        if self.key == "lustre.health" {
            return f64::from(self.value == "healthy");
        }
        self.value.as_f64().unwrap_or(1.0)
    }

    /// Returns the sum of the series in `scrape` that `key`, `target` and `fs` select, in the unit of `value`.
    fn find_actual_value(&self, scrape: &MetricsScrape) -> Option<f64> {
        let (subsystem, name) = self.key.split_once('.').unwrap();
        let text = self.value.as_str().unwrap_or_default();
        let operation = name.strip_prefix("op.").unwrap_or(if name.starts_with("read") { "read" } else { "write" });
        let op_label = format!("op={operation}");
        let (metric, label, scale): (&str, &str, f64) = match (subsystem, name) {
            ("ost", "read_bytes" | "write_bytes") => ("lustre_server_bytes_total", &op_label, 1.0),
            ("ost" | "mdt", _) => ("lustre_server_operations_total", &op_label, 1.0),
            ("jobs", "count") => ("lustre_job_entries", "", 1.0),
            ("target", "recovery") => ("lustre_server_recovery_status", &format!("status={text}"), 1.0),
            ("service", "requests") => ("lustre_service_requests_total", "", 1.0),
            ("service", "wait_usecs") => ("lustre_service_wait_seconds_total", "", 1e6),
            ("llite", "read_bytes" | "write_bytes") => ("lustre_client_bytes_total", &op_label, 1.0),
            ("llite", "read_usecs") => ("lustre_client_operation_seconds_total", &op_label, 1e6),
            ("llite", "readahead_misses") => ("lustre_client_read_ahead_events_total", "event=misses", 1.0),
            ("llite", _) => ("lustre_client_operations_total", &op_label, 1.0),
            ("osc", "read_bytes" | "write_bytes") => ("lustre_rpc_bytes_total", &op_label, 1.0),
            ("osc", "read_rpcs" | "write_rpcs") => ("lustre_rpcs_total", &op_label, 1.0),
            ("osc", "read_usecs" | "write_usecs") => ("lustre_rpc_seconds_total", &op_label, 1e6),
            ("osc", "state") => ("lustre_import_state", &format!("state={text}"), 1.0),
            ("osc", "timeouts") => ("lustre_rpc_timeouts_total", "", 1.0),
            ("osc", "write_rpcs_in_flight") => ("lustre_rpcs_in_flight", &op_label, 1.0),
            ("osc", "cur_dirty_bytes") => ("lustre_dirty_bytes", "", 1.0),
            ("osc", "max_rpcs_in_flight" | "max_pages_per_rpc") => (&format!("lustre_{name}"), "", 1.0),
            ("mdc", "rpcs") => ("lustre_rpcs_total", "", 1.0),
            ("lustre", "health") => ("lustre_healthy", "", 1.0),
            ("lustre", "version") => ("lustre_info", &format!("version={text}"), 1.0),
            ("lnet", "send_bytes") => ("lnet_bytes_total", "direction=send", 1.0),
            ("disk", "reads" | "writes") => ("disk_operations_total", &op_label, 1.0),
            ("disk", "read_bytes" | "write_bytes") => ("disk_bytes_total", &op_label, 1.0),
            ("disk", "busy_ms") => ("disk_busy_seconds_total", "", 1e3),
            ("cpu", "iowait_seconds") => ("cpu_seconds_total", "mode=iowait", 1.0),
            ("cpu", "count") => ("logical_cpus", "", 1.0),
            ("pressure", _) => ("io_pressure_seconds_total", &format!("tasks={}", &name[3..7]), 1e6),
            ("net", "rx_bytes") => ("network_bytes_total", "direction=receive", 1.0),
            ("ib", _) => (
                "infiniband_bytes_total",
                if name == "rx_bytes" { "direction=receive" } else { "direction=transmit" },
                1.0,
            ),
            ("nfs", _) => (if name == "read_bytes" { "nfs_bytes_total" } else { "nfs_rpcs_total" }, &op_label, 1.0),
            _ => panic!("expect.json key {} maps to no metric", self.key),
        };
        let location_labels = self.format_location_labels(subsystem);
        let labels: Vec<_> = location_labels.split(' ').chain([label]).filter(|label| !label.is_empty()).collect();
        scrape.sum_series(metric, &labels).map(|value| value * scale)
    }

    /// Returns the labels that identify the target or device, separated by spaces.
    fn format_location_labels(&self, subsystem: &str) -> String {
        let target = self.target.as_deref().unwrap_or_default();
        match subsystem {
            "llite" => format!("fs={}", self.fs.as_ref().unwrap()),
            "service" => format!("queue={target}"),
            "osc" | "mdc" | "ost" | "mdt" | "jobs" | "target" => format!("fs={}", target.replace('-', " target=")),
            "disk" | "net" | "ib" => format!("device={}", target.replace('/', " port=")),
            "nfs" => format!("mountpoint={target}"),
            _ => String::new(),
        }
    }
}
