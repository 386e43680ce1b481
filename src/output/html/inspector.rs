//! Serializes the points of a `RegimeHistory` for `templates/inspector.js`. The script formats no value itself.

use serde::Serialize;

use super::chart::ChartAxis;
use super::page::describe_consumers;
use super::timeline::get_point_interval_ms;
use crate::monitor::history::{HistoryPoint, RegimeHistory};
use crate::output::status::LOAD_COLUMNS;
use crate::output::verdict_text::get_cause_title;
use crate::regime::{ConditionKind, Regime};
use crate::util::format::{escape_control_characters, format_byte_rate, format_date_and_time, format_number};

const NODE_VALUE_TITLES: [&str; 3] = ["waiting tasks", "reads", "writes"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct InspectorData<'a> {
    node_titles: &'a [&'a str],
    resource_titles: &'a [&'a str],
    /// The width of each point, as a percentage of the time axis.
    point_width: f32,
    points: Vec<InspectorPoint<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct InspectorPoint<'a> {
    /// The monotonic time, which identifies the point across refreshes.
    id: u64,
    /// The start of the point, as a percentage of the time axis.
    x: f32,
    time: String,
    regime: Regime,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    condition: Option<ConditionKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    consumers: Option<String>,
    evidence: &'a str,
    /// One value for each of `InspectorData::node_titles`.
    node: [String; NODE_VALUE_TITLES.len()],
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<InspectorResource>,
}

#[derive(Serialize)]
struct InspectorResource {
    name: String,
    kind: &'static str,
    /// One value for each of `InspectorData::resource_titles`.
    values: [String; LOAD_COLUMNS.len()],
}

/// Returns the points of `history` as JSON without any `<`, so that no text can end the `<script>` element around it.
pub fn serialize_points(history: &RegimeHistory, time_axis: &ChartAxis) -> String {
    let last_ms = history.points.back().map_or(0.0, |point| point.monotonic_ms as f64);
    let end_position = time_axis.get_position(last_ms + get_point_interval_ms(history));
    let data = InspectorData {
        node_titles: &NODE_VALUE_TITLES,
        resource_titles: &LOAD_COLUMNS.map(|column| column.title),
        point_width: (end_position - time_axis.get_position(last_ms)) as f32,
        points: history.points.iter().map(|point| convert_point(point, time_axis)).collect(),
    };
    serde_json::to_string(&data)
        .expect("`InspectorData` should serialize, because it has no map")
        .replace('<', "\\u003c")
}

fn convert_point<'a>(point: &'a HistoryPoint, time_axis: &ChartAxis) -> InspectorPoint<'a> {
    let sample = &point.sample;
    let node_values = [
        sample.waiting_tasks.map(format_number),
        sample.bytes_per_second.map(|rates| format_byte_rate(rates.read)),
        sample.bytes_per_second.map(|rates| format_byte_rate(rates.write)),
    ];
    InspectorPoint {
        id: point.monotonic_ms,
        x: time_axis.get_position(point.monotonic_ms as f64) as f32,
        time: format_date_and_time(sample.unix_ms),
        regime: sample.regime,
        cause: sample.cause.map(get_cause_title),
        condition: point.condition,
        consumers: describe_consumers(&sample.top_consumers),
        evidence: &sample.evidence,
        node: node_values.map(|value| value.unwrap_or_else(|| "-".into())),
        resource: sample.resource.as_ref().map(|resource| InspectorResource {
            name: escape_control_characters(&resource.name),
            kind: resource.kind.into(),
            values: LOAD_COLUMNS.map(|column| column.format_cell(&resource.load)),
        }),
    }
}
