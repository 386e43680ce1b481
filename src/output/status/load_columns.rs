//! The columns in which the terminal and the page show the load of a resource.

use crate::regime::ResourceLoad;
use crate::util::format::{format_byte_rate, format_bytes, format_duration, format_number, format_percent};

/// One numeric column of the resource table.
pub struct LoadColumn {
    /// The column title.
    pub title: &'static str,
    format_value: fn(&ResourceLoad) -> Option<String>,
}

impl LoadColumn {
    /// Formats this column's value of `load`, or `-` if the value is unknown.
    pub fn format_cell(&self, load: &ResourceLoad) -> String {
        (self.format_value)(load).unwrap_or_else(|| "-".into())
    }
}

/// The numeric columns, from left to right.
pub const LOAD_COLUMNS: [LoadColumn; 7] = [
    LoadColumn { title: "ops/s", format_value: |load| load.operations_per_second.map(format_number) },
    LoadColumn { title: "size", format_value: |load| load.request_bytes.map(format_bytes) },
    LoadColumn { title: "throughput", format_value: |load| load.bytes_per_second.map(format_byte_rate) },
    LoadColumn { title: "latency", format_value: |load| load.latency_seconds.map(format_duration) },
    LoadColumn { title: "baseline", format_value: |load| load.baseline_latency_seconds.map(format_duration) },
    LoadColumn { title: "in flight", format_value: |load| load.concurrency.map(format_number) },
    LoadColumn { title: "utilization", format_value: |load| load.utilization.map(format_percent) },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_values_are_dashes() {
        let load = ResourceLoad { bytes_per_second: Some(2048.0), utilization: Some(0.5), ..ResourceLoad::default() };
        assert_eq!(LOAD_COLUMNS.map(|column| column.format_cell(&load)), ["-", "-", "2 KiB/s", "-", "-", "-", "50%"]);
    }
}
