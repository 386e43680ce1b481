//! Converts the results of `qualify` and `sweep` into a document that both the terminal and the HTML report render.

mod qualify;
mod sweep;

pub use qualify::{build_qualify_document, format_iotest_lines};
pub use sweep::build_sweep_document;

use super::Severity;
use super::html::chart::LineChart;
use crate::experiment::StorageInfo;
use crate::regime::Regime;
use crate::sys::clock::SampleTime;
use crate::util::format::{format_bytes, format_count, format_date_and_time};

/// The content of an experiment's report. The terminal omits `title` and `charts`.
pub struct ReportDocument {
    /// The subcommand name and the directory under test, such as `sweep /data`.
    pub title: String,
    /// The one-line summary of the result.
    pub headline: String,
    /// The severity with which `headline` is displayed.
    pub severity: Severity,
    /// The conclusions and notes below the headline.
    pub findings: Vec<LabelledText>,
    /// The throughput or efficiency charts, which only the HTML report renders.
    pub charts: Vec<LineChart>,
    /// The titles of the measurement table. The first column is the regime.
    pub column_titles: Vec<&'static str>,
    /// The number of leading columns that hold text. The remaining columns hold numbers.
    pub text_column_count: usize,
    /// The rows of the measurement table.
    pub rows: Vec<MeasurementRow>,
    /// The description of the storage and the workload.
    pub setup: Vec<LabelledText>,
}

/// One line of a report, consisting of `label` and `text`.
#[derive(Debug, PartialEq, Eq)]
pub struct LabelledText {
    /// The lower-case label that precedes `text`.
    pub label: &'static str,
    /// The unescaped text that is printed after `label`.
    pub text: String,
}

impl LabelledText {
    fn new(label: &'static str, text: impl Into<String>) -> Self {
        Self { label, text: text.into() }
    }
}

/// One row of a report's measurement table.
pub struct MeasurementRow {
    /// The regime of the storage during the measurement.
    pub regime: Regime,
    /// One formatted cell for each column title.
    pub cells: Vec<String>,
}

/// Returns the current date, and the file system, the stripe layout and the tunables of `storage`.
fn describe_storage(storage: &StorageInfo) -> Vec<LabelledText> {
    let file_system = format!(
        "{}: {} from {} at {}, {} free of {}",
        storage.directory,
        storage.fs_type,
        storage.source,
        storage.mount_point,
        format_bytes(storage.available_bytes as f64),
        format_bytes(storage.size_bytes as f64)
    );
    let mut components = Vec::new();
    for component in &storage.stripes {
        let ost_count = match component.stripe_count {
            -1 => "every OST".into(),
            0 => "the default count of OSTs".into(),
            count => format_count(count as u64, "OST"),
        };
        components.push(format!("{ost_count} in stripes of {}", format_bytes(component.stripe_bytes.into())));
    }
    let tunables: Vec<_> =
        storage.tunables.iter().map(|tunable| format!("{}={}", tunable.name, tunable.value)).collect();
    let mut lines = vec![
        LabelledText::new("date", format_date_and_time(SampleTime::now().unix_ms)),
        LabelledText::new("storage", file_system),
        LabelledText::new("layout", components.join(", then ")),
        LabelledText::new("tunables", tunables.join(", ")),
    ];
    lines.retain(|line| !line.text.is_empty());
    lines
}
