//! Renders the report of an experiment as an HTML page that loads no other resource.

use askama::Template;
use strum::VariantArray;

use super::glossary::{self, GlossaryEntry};
use crate::output::experiment_report::ReportDocument;
use crate::regime::Regime;

#[derive(Template)]
#[template(path = "report.html")]
struct ReportPage<'a> {
    document: &'a ReportDocument,
    legend: Vec<Regime>,
    glossary: Vec<GlossaryEntry>,
}

/// Renders `document`, including its charts.
pub fn render_report_page(document: &ReportDocument) -> String {
    let mut legend = Regime::VARIANTS.to_vec();
    legend.retain(|&regime| document.rows.iter().any(|row| row.regime == regime));
    let labels = document.findings.iter().map(|finding| finding.label).chain(document.column_titles.iter().copied());
    let glossary = glossary::list_report_entries(&Vec::from_iter(labels));
    ReportPage { document, legend, glossary }.to_string()
}
