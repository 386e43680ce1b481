//! Builds the report of `ioregime sweep`.

use super::{LabelledText, MeasurementRow, ReportDocument, describe_storage};
use crate::experiment::sweep::{KneeSummary, SweepPoint, SweepReport, split_into_series};
use crate::output::Severity;
use crate::output::html::chart::{ChartAxis, ChartPoint, ChartSeries, LineChart, select_series_classes};
use crate::output::verdict_text::format_cause_cell;
use crate::util::format::{
    format_byte_rate, format_bytes, format_count, format_duration, format_number, format_percent,
};

/// Converts `report` to a `ReportDocument`.
pub fn build_sweep_document(report: &SweepReport) -> ReportDocument {
    let points = &report.points;
    let knee = KneeSummary::from_points(points);
    let mut findings = Vec::new();
    findings.extend(knee.details.map(|text| LabelledText::new("knee", text)));
    findings.extend(report.conclusion.buffer_description.as_ref().map(|text| LabelledText::new("buffer", text)));
    findings.extend(report.conclusion.staging_description.as_ref().map(|text| LabelledText::new("staging", text)));
    findings.extend(report.notes.iter().map(|note| LabelledText::new("note", note)));

    let peak_event_rate = points.iter().map(|point| point.events_per_second).fold(0.0, f64::max);
    let event_rate_axis = ChartAxis::new_linear(peak_event_rate, 1.0, 4).with_title("events per second");
    let job_count_axis =
        ChartAxis::new_count(points.iter().map(|point| point.job_count).max().unwrap_or(1)).with_title("jobs");
    let charts = vec![
        build_efficiency_chart("Efficiency against throughput", points, event_rate_axis, |point| {
            point.events_per_second
        }),
        build_efficiency_chart("Efficiency against job count", points, job_count_axis, |point| point.job_count as f64),
    ];

    let mut setup = describe_storage(&report.storage);
    setup.push(LabelledText::new("job", describe_job_model(report)));
    ReportDocument {
        title: format!("sweep {}", report.storage.directory),
        headline: knee.headline,
        severity: Severity::Neutral,
        findings,
        charts,
        column_titles: vec!["regime", "cause", "mode", "buffer", "jobs", "efficiency", "events/s", "from storage"],
        text_column_count: 3,
        rows: points.iter().map(build_table_row).collect(),
        setup,
    }
}

fn describe_job_model(report: &SweepReport) -> String {
    format!(
        "reads {} of a file of {} in records of {}, {}, and computes for {} after each",
        format_percent(report.job.read_ratio),
        format_bytes(report.file_bytes as f64),
        format_bytes(report.job.record_bytes as f64),
        if report.job.is_in_order { "in order" } else { "scattered" },
        format_duration(report.job.compute_seconds)
    )
}

fn build_table_row(point: &SweepPoint) -> MeasurementRow {
    let cells = vec![
        point.label.regime.to_string(),
        format_cause_cell(point.label.cause).into(),
        point.mode.to_string(),
        format_bytes(point.buffer_bytes as f64),
        point.job_count.to_string(),
        format!("{:.1}%", point.efficiency * 100.0),
        format_number(point.events_per_second),
        format_byte_rate(point.bytes_per_second),
    ];
    MeasurementRow { regime: point.label.regime, cells }
}

/// Plots efficiency against `get_x`. Each combination of mode and buffer size has its own line style.
fn build_efficiency_chart(
    title: &'static str,
    points: &[SweepPoint],
    x_axis: ChartAxis,
    get_x: fn(&SweepPoint) -> f64,
) -> LineChart {
    let create_chart_point = |point: &SweepPoint| {
        let tooltip = format!("{}, {}", format_count(point.job_count as u64, "job"), format_percent(point.efficiency));
        ChartPoint::new(get_x(point), point.efficiency).with_marker(point.label.regime, tooltip)
    };
    let mut chart_series = Vec::new();
    for (index, series_points) in split_into_series(points).enumerate() {
        let SweepPoint { mode, buffer_bytes, .. } = series_points[0];
        chart_series.push(ChartSeries {
            name: format!("{mode} {}", format_bytes(buffer_bytes as f64)),
            css_classes: select_series_classes(index),
            points: series_points.iter().map(create_chart_point).collect(),
        });
    }
    let peak_efficiency = points.iter().map(|point| point.efficiency).fold(0.0, f64::max);
    let y_axis = ChartAxis::new_linear(peak_efficiency, 0.01, 4).with_title("efficiency, %");
    LineChart { title, x_axis, y_axis, series: chart_series, bands: Vec::new() }
}
