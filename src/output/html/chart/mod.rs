//! Renders a line chart as an HTML figure. The lines are SVG; all text is outside the SVG, so that text is not scaled.

mod axis;

pub use axis::{AxisTick, ChartAxis};

use std::fmt::Write;

use askama::Template;

use crate::regime::Regime;

/// The CSS classes of the line colours that `templates/page.css` defines.
pub const SERIES_COLOUR_CLASSES: [&str; 6] = ["first", "second", "third", "fourth", "fifth", "sixth"];
/// The number of line patterns that `templates/page.css` defines, including the solid one.
const DASH_PATTERN_COUNT: usize = 4;

/// Returns the CSS classes of the series at `index`. Consecutive series differ in both colour and dash pattern, and a
/// combination repeats only after 24 series.
pub fn select_series_classes(index: usize) -> String {
    let colour_index = index % SERIES_COLOUR_CLASSES.len();
    let dash_index = (colour_index + index / SERIES_COLOUR_CLASSES.len()) % DASH_PATTERN_COUNT;
    format!("{} dash-{dash_index}", SERIES_COLOUR_CLASSES[colour_index])
}

/// A line chart. `Display` renders the HTML.
#[derive(Template)]
#[template(path = "chart.html")]
pub struct LineChart {
    /// The caption of the HTML figure.
    pub title: &'static str,
    /// The horizontal axis, which maps `ChartPoint::x` to a position.
    pub x_axis: ChartAxis,
    /// The vertical axis, which maps `ChartPoint::y` to a position.
    pub y_axis: ChartAxis,
    /// The plotted series, in descending z-order.
    pub series: Vec<ChartSeries>,
    /// The regime intervals that are shaded in the chart background.
    pub bands: Vec<RegimeBand>,
}

impl askama::filters::HtmlSafe for LineChart {}

/// One data series of a `LineChart`, rendered as an SVG path.
pub struct ChartSeries {
    /// The name of the series in the chart legend.
    pub name: String,
    /// The CSS classes that set the colour and the dash pattern.
    pub css_classes: String,
    /// The points in drawing order.
    pub points: Vec<ChartPoint>,
}

/// One point of a series, in data coordinates.
pub struct ChartPoint {
    /// The value on the horizontal axis.
    pub x: f64,
    /// The value on the vertical axis.
    pub y: f64,
    /// `true` if no line segment connects this point to the previous point.
    pub is_after_gap: bool,
    /// The marker that is drawn at this point, if any.
    pub marker: Option<PointMarker>,
}

impl ChartPoint {
    /// Creates a point without a marker that is connected to the previous point.
    pub fn new(x: f64, y: f64) -> Self {
        Self { x, y, is_after_gap: false, marker: None }
    }

    /// Adds a marker in the colour of `regime`, with `tooltip` as its hover text.
    pub fn with_marker(self, regime: Regime, tooltip: String) -> Self {
        Self { marker: Some(PointMarker { regime, tooltip }), ..self }
    }
}

/// The marker of a `ChartPoint`, with the regime that selects its colour and a tooltip.
pub struct PointMarker {
    regime: Regime,
    tooltip: String,
}

/// An interval of the horizontal axis with one regime. Positions are percentages of the axis length.
#[derive(Clone)]
pub struct RegimeBand {
    /// The regime from `start_position` to `end_position`, which selects the colour of the band.
    pub regime: Regime,
    /// The start of the interval as a percentage of the axis length.
    pub start_position: f64,
    /// The end of the interval as a percentage of the axis length.
    pub end_position: f64,
    /// The formatted wall-clock time at `start_position`.
    pub start_label: String,
}

impl RegimeBand {
    /// Returns the width as a percentage of the axis length.
    pub fn get_width(&self) -> f64 {
        self.end_position - self.start_position
    }
}

impl LineChart {
    /// Returns the SVG path of `series` in a view box of 100 by 100, whose origin is at the top left.
    fn format_svg_path(&self, series: &ChartSeries) -> String {
        let mut path = String::new();
        for point in &series.points {
            let x = self.x_axis.get_position(point.x);
            let y = 100.0 - self.y_axis.get_position(point.y);
            if path.is_empty() || point.is_after_gap {
                // The horizontal segment of 0.1 units (`h.1`) makes an isolated point visible.
                _ = write!(path, "M{x:.2} {y:.1}h.1");
            } else {
                _ = write!(path, "L{x:.2} {y:.1}");
            }
        }
        path
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn first_24_series_have_distinct_classes() {
        assert_eq!((0..24).map(select_series_classes).collect::<BTreeSet<_>>().len(), 24);
    }

    #[test]
    fn chart_breaks_line_at_gap_and_escapes_series_name() {
        let points = vec![
            ChartPoint::new(0.0, 0.0),
            ChartPoint::new(1.0, 2.0),
            ChartPoint { is_after_gap: true, ..ChartPoint::new(4.0, 4.0) },
        ];
        let chart = LineChart {
            title: "Throughput",
            x_axis: ChartAxis::new_linear(4.0, 1.0, 2),
            y_axis: ChartAxis::new_linear(4.0, 1.0, 2),
            series: vec![ChartSeries { name: "<script>".into(), css_classes: "first".into(), points }],
            bands: Vec::new(),
        };
        let html = chart.to_string();
        assert!(
            html.contains(r#"d="M0.00 100.0h.1L25.00 50.0M100.00 0.0h.1""#),
            "expected an SVG path with a gap before x=100 in {html}"
        );
        assert!(!html.contains("<script>"), "expected <script> to be escaped in {html}");
    }
}
