//! Renders the report of a job as an HTML page with plots, which loads no other resource.

use askama::Template;

use super::job_document::JobDocument;
use crate::cluster::job::{JobReport, JobRun};
use crate::output::html::chart::{ChartAxis, ChartPoint, ChartSeries, LineChart, RegimeBand};
use crate::regime::Regime;
use crate::util::format::{format_date_and_time, format_duration, format_percent, format_time};

/// The time axis of a longer job has dates.
const MAX_UNDATED_SPAN_MS: i64 = 12 * 3600 * 1000;

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage<'a> {
    jobid: &'a str,
    document: JobDocument,
    charts: Vec<LineChart>,
    /// The regimes that are shaded in the charts.
    legend: Vec<Regime>,
    /// The time that one point of a chart covers.
    resolution: String,
}

/// Renders `report`, including its charts.
pub fn render_job_page(report: &JobReport) -> String {
    let document = JobDocument::new(report);
    let mut legend = Vec::from_iter(document.episodes.iter().map(|episode| episode.regime));
    legend.sort_by_key(|&regime| regime as usize);
    legend.dedup();
    let charts = report.run.as_ref().map(create_charts).unwrap_or_default();
    let resolution = format_duration(report.run.as_ref().map_or(0, |run| run.resolution_seconds) as f64);
    JobPage { jobid: &report.jobid, document, charts, legend, resolution }.to_string()
}

/// Returns the charts of the counters that `run` measures.
fn create_charts(run: &JobRun) -> Vec<LineChart> {
    let timeline = &run.timeline;
    let grid = timeline.grid;
    let step_durations = Vec::from_iter(
        (0..grid.step_count)
            .map(|index| (grid.get_step_end(index) - grid.get_step_start(index).max(run.start_ms / 1000)) as f64),
    );
    let create_ratio_series =
        |name, css_classes, values| create_series(run, name, css_classes, values, &timeline.allocated_cpu_seconds);
    let create_rate_series = |name, css_classes, values| create_series(run, name, css_classes, values, &step_durations);
    let cpu_time = vec![
        create_ratio_series("lost to saturated or stalled storage", "second", &timeline.lost_cpu_seconds),
        create_ratio_series("used", "first", &timeline.used_cpu_seconds),
        create_ratio_series("own I/O", "reference dash-1", &timeline.own_io_cpu_seconds),
    ];
    let waiting_tasks = vec![create_rate_series("all nodes", "first", &timeline.wait_seconds)];
    let throughput = vec![
        create_rate_series("reads", "first dash-1", &timeline.bytes.read),
        create_rate_series("writes", "second", &timeline.bytes.write),
    ];
    let charts = [
        create_chart(run, "Share of the allocated CPU time", cpu_time, |_| {
            ChartAxis::new_range(0.0, 1.0, format_percent)
        }),
        create_chart(run, "Tasks waiting for storage", waiting_tasks, |peak| ChartAxis::new_linear(peak, 1.0, 2)),
        create_chart(run, "Throughput", throughput, ChartAxis::new_byte_rate),
    ];
    charts.into_iter().flatten().collect()
}

/// Creates a step function of `values` divided by `divisors`. A step whose divisor is 0 has no points.
fn create_series(run: &JobRun, name: &str, css_classes: &str, values: &[f64], divisors: &[f64]) -> ChartSeries {
    let grid = run.timeline.grid;
    let mut points = Vec::new();
    for (index, (value, &divisor)) in values.iter().zip(divisors).enumerate() {
        if divisor > 0.0 {
            let edges = [grid.get_step_start(index), grid.get_step_end(index)];
            points.extend(edges.map(|seconds| ChartPoint::new(seconds as f64 * 1e3, value / divisor)));
        }
    }
    ChartSeries { name: name.into(), css_classes: css_classes.into(), points }
}

/// Creates a chart of the `series` that have points, or returns `None` if none has.
fn create_chart(
    run: &JobRun,
    title: &'static str,
    mut series: Vec<ChartSeries>,
    create_y_axis: fn(f64) -> ChartAxis,
) -> Option<LineChart> {
    series.retain(|series| !series.points.is_empty());
    let peak = series.iter().flat_map(|series| &series.points).map(|point| point.y).reduce(f64::max)?;
    let format_tick = if run.end_ms - run.start_ms > MAX_UNDATED_SPAN_MS { format_date_and_time } else { format_time };
    let x_axis = ChartAxis::new_range(run.start_ms as f64, run.end_ms as f64, |unix_ms| format_tick(unix_ms as i64));
    let bands = run.episodes.iter().map(|episode| RegimeBand {
        regime: episode.regime,
        start_position: x_axis.get_position(episode.start_ms as f64),
        end_position: x_axis.get_position(episode.end_ms as f64),
        start_label: format_tick(episode.start_ms),
    });
    Some(LineChart { title, bands: bands.collect(), x_axis, y_axis: create_y_axis(peak), series })
}
