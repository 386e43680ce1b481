//! Converts a `RegimeHistory` into the regime timeline and the time series charts of the page.

use super::chart::{ChartAxis, ChartPoint, ChartSeries, LineChart, RegimeBand};
use super::resource_lines::list_resource_lines;
use crate::monitor::history::{HistoryPoint, LIVE_WINDOW_MS, RegimeHistory, SampleSummary};
use crate::regime::{ConditionKind, ResourceLoad};
use crate::sys::clock::SAMPLE_PERIOD;
use crate::util::format::{format_percent, format_time};

/// The maximum distance, in point intervals, at which two consecutive points are connected by a line.
const MAX_CONNECTED_INTERVAL_COUNT: f64 = 5.0;
/// The minimum span of a live page's time axis, so that the first samples after startup are not scaled to the full
/// chart width.
const MIN_LIVE_SPAN_MS: u64 = 60_000;

/// The `RegimeBand`s and `LineChart`s of a `RegimeHistory`, which have a common time axis.
pub struct HistoryTimeline {
    /// The horizontal axis of `bands`, in monotonic milliseconds with wall-clock labels.
    pub time_axis: ChartAxis,
    /// The consecutive intervals of equal regime.
    pub bands: Vec<RegimeBand>,
    /// The intervals in which a condition holds.
    pub condition_bands: Vec<ConditionBand>,
    /// The charts of waiting tasks, utilization, throughput, latency, request rate and concurrency.
    pub charts: Vec<LineChart>,
}

/// An interval of the timeline with one most urgent condition.
pub struct ConditionBand {
    /// The most urgent condition.
    pub kind: ConditionKind,
    /// The position of the start on `HistoryTimeline::time_axis`.
    pub start_position: f64,
    /// The distance from the start to the end on that axis.
    pub width: f64,
    /// The wall-clock time of the start.
    pub start_label: String,
}

impl HistoryTimeline {
    /// Builds the time axis, the regime bands and the charts from the points of `history`.
    pub fn new(history: &RegimeHistory) -> Self {
        let time_axis = create_time_axis(history);
        let bands = create_bands(history, &time_axis);
        let degraded_bands: Vec<_> = bands.iter().filter(|band| band.regime.is_degraded()).cloned().collect();
        let create_chart = |title, mut series: Vec<ChartSeries>, create_y_axis: fn(f64, f64) -> ChartAxis| {
            series.retain(|series| !series.points.is_empty());
            let values = series.iter().flat_map(|series| &series.points).map(|point| point.y);
            let y_axis = create_y_axis(values.clone().fold(f64::MAX, f64::min), values.fold(0.0, f64::max));
            LineChart { title, x_axis: create_time_axis(history), y_axis, series, bands: degraded_bands.clone() }
        };
        let lines = list_resource_lines(history);
        let create_resource_series = |get_value: fn(&ResourceLoad) -> Option<f64>| {
            Vec::from_iter(lines.iter().map(|line| {
                create_series(history, &line.name, line.css_classes, |sample| get_value(&line.find_load(sample)?))
            }))
        };
        let waiting_tasks = vec![create_series(history, "node", "first", |sample| sample.waiting_tasks)];
        let utilization = create_resource_series(|load| load.utilization);
        let mut throughput = create_resource_series(|load| load.bytes_per_second);
        throughput.push(create_series(history, "node reads", "first", |sample| Some(sample.bytes_per_second?.read)));
        throughput.push(create_series(history, "node writes", "second", |sample| Some(sample.bytes_per_second?.write)));
        let mut latency = create_resource_series(|load| load.latency_seconds);
        latency.push(create_series(history, "baseline", "reference dash-2", |sample| {
            sample.resource.as_ref()?.load.baseline_latency_seconds
        }));
        let operations = create_resource_series(|load| load.operations_per_second);
        let in_flight = create_resource_series(|load| load.concurrency);
        let charts = vec![
            create_chart("Tasks waiting for storage", waiting_tasks, |_, peak| ChartAxis::new_linear(peak, 1.0, 2)),
            create_chart("Utilization", utilization, |_, _| ChartAxis::new_range(0.0, 1.0, format_percent)),
            create_chart("Throughput", throughput, |_, peak| ChartAxis::new_byte_rate(peak)),
            create_chart("Latency", latency, ChartAxis::new_latency),
            create_chart("Operations per second", operations, |_, peak| ChartAxis::new_linear(peak, 1.0, 2)),
            create_chart("Requests in flight", in_flight, |_, peak| ChartAxis::new_linear(peak, 1.0, 2)),
        ];
        let condition_bands = create_condition_bands(history, &time_axis);
        Self { time_axis, bands, condition_bands, charts }
    }
}

/// Returns the time that each complete point of `history` represents.
pub fn get_point_interval_ms(history: &RegimeHistory) -> f64 {
    f64::from(history.get_samples_per_point()) * SAMPLE_PERIOD.as_millis() as f64
}

/// Creates an axis of monotonic milliseconds, labelled with wall-clock times.
fn create_time_axis(history: &RegimeHistory) -> ChartAxis {
    let first_ms = history.points.front().map_or(0, |point| point.monotonic_ms);
    let last_ms = history.points.back().map_or(0, |point| point.monotonic_ms);
    let mut span_ms = last_ms - first_ms;
    if !history.covers_whole_recording {
        span_ms = span_ms.clamp(MIN_LIVE_SPAN_MS, LIVE_WINDOW_MS);
    }
    let wall_clock_offset_ms = history.points.back().map_or(0.0, |point| point.unix_ms as f64 - last_ms as f64);
    let start_ms = last_ms as f64 - span_ms as f64;
    let end_ms = last_ms as f64 + get_point_interval_ms(history);
    ChartAxis::new_range(start_ms, end_ms, |monotonic_ms| format_time((monotonic_ms + wall_clock_offset_ms) as i64))
}

/// Returns `true` if `previous` precedes `point` by at most `MAX_CONNECTED_INTERVAL_COUNT` point intervals.
fn is_contiguous(history: &RegimeHistory, previous: Option<&HistoryPoint>, point: &HistoryPoint) -> bool {
    let max_distance_ms = MAX_CONNECTED_INTERVAL_COUNT * get_point_interval_ms(history);
    previous.is_some_and(|previous| point.monotonic_ms as f64 - previous.monotonic_ms as f64 <= max_distance_ms)
}

fn create_bands(history: &RegimeHistory, time_axis: &ChartAxis) -> Vec<RegimeBand> {
    let mut bands = Vec::<RegimeBand>::new();
    let mut previous = None;
    for point in &history.points {
        let start_position = time_axis.get_position(point.monotonic_ms as f64);
        let end_position = time_axis.get_position(point.monotonic_ms as f64 + get_point_interval_ms(history));
        let mut is_same_band = false;
        if is_contiguous(history, previous, point)
            && let Some(band) = bands.last_mut()
        {
            is_same_band = band.regime == point.sample.regime;
            band.end_position = if is_same_band { end_position } else { start_position };
        }
        if !is_same_band {
            let start_label = format_time(point.unix_ms);
            bands.push(RegimeBand { regime: point.sample.regime, start_position, end_position, start_label });
        }
        previous = Some(point);
    }
    bands
}

fn create_condition_bands(history: &RegimeHistory, time_axis: &ChartAxis) -> Vec<ConditionBand> {
    let mut bands = Vec::<ConditionBand>::new();
    let mut previous: Option<&HistoryPoint> = None;
    for point in &history.points {
        let continues_band = is_contiguous(history, previous, point)
            && previous.is_some_and(|previous| previous.condition == point.condition);
        previous = Some(point);
        let Some(kind) = point.condition else { continue };
        if !continues_band {
            let start_position = time_axis.get_position(point.monotonic_ms as f64);
            bands.push(ConditionBand { kind, start_position, width: 0.0, start_label: format_time(point.unix_ms) });
        }
        if let Some(band) = bands.last_mut() {
            let end_position = time_axis.get_position(point.monotonic_ms as f64 + get_point_interval_ms(history));
            band.width = end_position - band.start_position;
        }
    }
    bands
}

fn create_series(
    history: &RegimeHistory,
    name: &str,
    css_classes: &str,
    get_value: impl Fn(&SampleSummary) -> Option<f64>,
) -> ChartSeries {
    let mut points = Vec::new();
    let mut previous_plotted = None;
    for point in &history.points {
        let Some(value) = get_value(&point.sample).filter(|value| value.is_finite()) else {
            previous_plotted = None;
            continue;
        };
        let is_after_gap = !is_contiguous(history, previous_plotted, point);
        points.push(ChartPoint { is_after_gap, ..ChartPoint::new(point.monotonic_ms as f64, value) });
        previous_plotted = Some(point);
    }
    ChartSeries { name: name.into(), css_classes: css_classes.into(), points }
}
