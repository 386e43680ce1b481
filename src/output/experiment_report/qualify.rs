//! Builds the report of `ioregime qualify`.

use super::{LabelledText, MeasurementRow, ReportDocument, describe_storage};
use crate::experiment::qualify::{NodeCountResult, QualifyReport, ThroughputResult};
use crate::output::Severity;
use crate::output::html::chart::{ChartAxis, ChartPoint, ChartSeries, LineChart};
use crate::output::verdict_text::format_cause_cell;
use crate::regime::Regime;
use crate::util::ReadWrite;
use crate::util::format::{MIB, format_byte_rate, format_bytes, format_count};

/// Converts `report` to a `ReportDocument`.
pub fn build_qualify_document(report: &QualifyReport) -> ReportDocument {
    let floor = report.floor_per_core_bytes_per_second;
    let last_row = report.rows.last().expect("QualifyReport::rows is empty, expected at least 1 row");
    let find_last_row = |result| report.rows.iter().rfind(|row| row.has_passed == result);
    // The headline describes the row that determines the overall result.
    let decisive_row = find_last_row(Some(false)).or(find_last_row(None)).unwrap_or(last_row);

    let (severity, result) = if report.has_passed {
        (Severity::Ok, "PASS")
    } else if report.has_failed() {
        (Severity::Error, "FAIL")
    } else {
        (Severity::Unknown, "NO VERDICT")
    };
    let mut headline = format!(
        "{result}{}: write {} and read {} per core",
        if report.is_indicative { " (indicative)" } else { "" },
        format_optional_rate(decisive_row.write.bytes_per_second_per_core),
        format_optional_rate(decisive_row.read.bytes_per_second_per_core),
    );
    if last_row.node_count > 1 {
        headline += &format!(" on {}", format_count(decisive_row.node_count as u64, "node"));
    }
    if floor > 0.0 {
        headline += &format!(", against a floor of {}", format_byte_rate(floor));
    } else {
        headline += ", with no floor";
    }

    let mut findings = Vec::new();
    if let Some(core_count) = report.supported_core_count {
        findings.push(LabelledText::new("supports", describe_supported_cores(core_count, last_row)));
    }
    let limits = format!(
        "write: {}; read: {}",
        describe_bottleneck(&decisive_row.write),
        describe_bottleneck(&decisive_row.read)
    );
    findings.push(LabelledText::new("limit", limits));
    findings.extend(report.notes.iter().map(|note| LabelledText::new("note", note)));

    let mut rows = Vec::new();
    for row in &report.rows {
        rows.push(build_table_row(row, "write", &row.write, floor));
        rows.push(build_table_row(row, "read", &row.read, floor));
    }

    let mut setup = describe_storage(&report.storage);
    let workload = format!(
        "{} of {} each, on {}",
        format_count(last_row.stream_count as u64, "stream"),
        format_bytes(last_row.file_bytes as f64),
        report.node_names.join(", ")
    );
    setup.push(LabelledText::new("run", workload));

    ReportDocument {
        title: format!("qualify {}", report.storage.directory),
        headline,
        severity,
        findings,
        charts: build_charts(report),
        column_titles: vec![
            "regime", "cause", "test", "result", "nodes", "streams", "per core", "total", "slowest", "fastest",
        ],
        text_column_count: 4,
        rows,
        setup,
    }
}

/// Formats the per-core rates of `report` in the format of SAS's `rhel_iotest.sh`, whose "megabyte" is a MiB.
pub fn format_iotest_lines(report: &QualifyReport) -> String {
    let mut text = "\n".to_owned();
    for (direction, rate) in ReadWrite::new(&report.read, &report.write).into_labelled() {
        if let Some(bytes_per_second) = rate.bytes_per_second_per_core {
            let label = format!("{direction} throughput rate:");
            text += &format!("  {label:24}{:.2} megabytes/second per physical core\n", bytes_per_second / MIB);
        }
    }
    text
}

fn format_optional_rate(bytes_per_second: Option<f64>) -> String {
    bytes_per_second.map_or_else(|| "-".into(), format_byte_rate)
}

fn describe_supported_cores(core_count: u64, row: &NodeCountResult) -> String {
    let has_headroom = |rate: &ThroughputResult| matches!(rate.label.regime, Regime::Healthy | Regime::Latency);
    let mut text = format!("{} at the floor", format_count(core_count, "core"));
    if has_headroom(&row.write) && has_headroom(&row.read) {
        text += "; no saturation was detected, so more streams or nodes may increase the throughput";
    }
    text
}

fn describe_bottleneck(rate: &ThroughputResult) -> String {
    match (rate.label.regime, &rate.label.resource) {
        (regime, Some(resource)) if regime.is_degraded() => format!("{regime} on {resource}"),
        (Regime::Unknown, _) => "unknown".into(),
        _ => "no storage limit detected".into(),
    }
}

fn build_table_row(row: &NodeCountResult, direction: &str, rate: &ThroughputResult, floor: f64) -> MeasurementRow {
    let result = match rate.meets_floor(floor) {
        Some(true) => "pass",
        Some(false) => "FAIL",
        None => "-",
    };
    let cells = vec![
        rate.label.regime.to_string(),
        format_cause_cell(rate.label.cause).into(),
        direction.into(),
        result.into(),
        row.node_count.to_string(),
        row.stream_count.to_string(),
        format_optional_rate(rate.bytes_per_second_per_core),
        format_optional_rate(rate.bytes_per_second),
        format_optional_rate(rate.slowest_stream_bytes_per_second),
        format_optional_rate(rate.fastest_stream_bytes_per_second),
    ];
    MeasurementRow { regime: rate.label.regime, cells }
}

/// Plots throughput against the node count, or against the stream rank if only one node ran.
fn build_charts(report: &QualifyReport) -> Vec<LineChart> {
    match &report.rows[..] {
        [row] => vec![build_stream_chart(row, report.floor_per_core_bytes_per_second)],
        _ => vec![
            build_node_chart(report, "Throughput per core", |_| 1.0),
            build_node_chart(report, "Total throughput", |row| row.stream_count as f64),
        ],
    }
}

fn build_stream_chart(row: &NodeCountResult, floor: f64) -> LineChart {
    let points = ReadWrite::new(&row.read, &row.write).map(|rate| {
        (1..)
            .zip(&rate.stream_bytes_per_second)
            .map(|(rank, &throughput)| create_measured_point(rank, throughput, rate))
            .collect()
    });
    let last_rank = row.stream_count.max(2).next_power_of_two();
    let floor_points = vec![ChartPoint::new(1.0, floor), ChartPoint::new(last_rank as f64, floor)];
    let x_axis = ChartAxis::new_count(row.stream_count).with_title("streams, slowest first");
    build_throughput_chart("Throughput of each stream", x_axis, points, floor_points)
}

/// Plots the per-core throughput of each row, multiplied by `get_factor`, against the node count.
fn build_node_chart(report: &QualifyReport, title: &'static str, get_factor: fn(&NodeCountResult) -> f64) -> LineChart {
    let create_point = |row: &NodeCountResult, rate: &ThroughputResult| {
        Some(create_measured_point(row.node_count, rate.bytes_per_second_per_core? * get_factor(row), rate))
    };
    let points = ReadWrite {
        read: report.rows.iter().filter_map(|row| create_point(row, &row.read)).collect(),
        write: report.rows.iter().filter_map(|row| create_point(row, &row.write)).collect(),
    };
    let floor = report.floor_per_core_bytes_per_second;
    let floor_points = report.rows.iter().map(|row| ChartPoint::new(row.node_count as f64, floor * get_factor(row)));
    let x_axis = ChartAxis::new_count(report.node_names.len()).with_title("nodes");
    build_throughput_chart(title, x_axis, points, floor_points.collect())
}

fn create_measured_point(x: usize, bytes_per_second: f64, rate: &ThroughputResult) -> ChartPoint {
    ChartPoint::new(x as f64, bytes_per_second).with_marker(rate.label.regime, format_byte_rate(bytes_per_second))
}

fn build_throughput_chart(
    title: &'static str,
    x_axis: ChartAxis,
    points: ReadWrite<Vec<ChartPoint>>,
    mut floor_points: Vec<ChartPoint>,
) -> LineChart {
    floor_points.retain(|point| point.y > 0.0);
    let mut series = vec![
        ChartSeries { name: "write".into(), css_classes: "second".into(), points: points.write },
        ChartSeries { name: "read".into(), css_classes: "first".into(), points: points.read },
        ChartSeries { name: "floor".into(), css_classes: "reference dash-1".into(), points: floor_points },
    ];
    series.retain(|series| !series.points.is_empty());
    let peak = series.iter().flat_map(|series| &series.points).map(|point| point.y).fold(0.0, f64::max);
    let y_axis = ChartAxis::new_linear(peak, MIB, 4).with_title("MiB/s");
    LineChart { title, x_axis, y_axis, series, bands: Vec::new() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::experiment::RegimeLabel;

    fn create_row(node_count: usize, has_passed: Option<bool>, mib_per_second: f64, regime: Regime) -> NodeCountResult {
        let label = RegimeLabel { regime, cause: None, resource: Some("sda".into()) };
        let write = ThroughputResult {
            bytes_per_second_per_core: Some(mib_per_second * MIB),
            label,
            ..ThroughputResult::default()
        };
        let read = if has_passed.is_some() { write.clone() } else { ThroughputResult::default() };
        NodeCountResult { node_count, stream_count: node_count, file_bytes: 1 << 20, has_passed, write, read }
    }

    #[test]
    fn headline_and_limit_describe_failed_row() {
        for later_result in [None, Some(true)] {
            let rows = [
                create_row(1, Some(false), 50.0, Regime::Bandwidth),
                create_row(2, later_result, 200.0, Regime::Healthy),
            ];
            let storage = json!({
                "directory": "/a", "mount_point": "/", "fs_type": "xfs", "source": "/dev/sda",
                "size_bytes": 1, "available_bytes": 1, "stripes": [], "tunables": [],
            });
            let report = json!({
                "passed": false, "indicative": false, "floor_per_core_bytes_per_second": 100.0 * MIB,
                "write": rows[1].write, "read": rows[1].read, "nodes": ["a", "b"], "rows": rows,
                "storage": storage, "notes": [],
            });
            let document = build_qualify_document(&serde_json::from_value(report).unwrap());
            assert_eq!(
                document.headline,
                "FAIL: write 50 MiB/s and read 50 MiB/s per core on 1 node, against a floor of 100 MiB/s"
            );
            assert_eq!(
                document.findings,
                [LabelledText::new("limit", "write: bandwidth on sda; read: bandwidth on sda")]
            );
        }
    }
}
