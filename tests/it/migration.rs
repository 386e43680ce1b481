//! Checks the metric names and the labels in `docs/migration.md` against the declared metrics.

use std::collections::BTreeMap;

use crate::support::*;

/// Returns the label names of each metric in `reference`, by the name after `ioregime_`.
fn parse_reference(reference: &str) -> BTreeMap<&str, Vec<&str>> {
    let mut labels_by_metric = BTreeMap::new();
    for row in reference.lines().filter(|line| line.starts_with("| `")) {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        labels_by_metric.insert(cells[1].trim_matches('`'), cells[3].split(", ").collect());
    }
    labels_by_metric
}

#[test]
fn migration_page_names_only_declared_metrics_and_labels() {
    let reference = ioregime::output::metrics::render_reference();
    let labels_by_metric = parse_reference(&reference);
    let page = std::fs::read_to_string(get_project_path("docs/migration.md")).unwrap();
    let selectors = Vec::from_iter(page.split("ioregime_").skip(1));
    assert!(selectors.len() > 50, "expected over 50 metric names in docs/migration.md, found {}", selectors.len());
    for selector in selectors {
        let suffix = selector.trim_start_matches(|character: char| character.is_alphanumeric() || character == '_');
        let name = selector.strip_suffix(suffix).unwrap();
        let Some(labels) = labels_by_metric.get(name) else {
            panic!("docs/migration.md names ioregime_{name}, which is not a declared metric");
        };
        let Some((matchers, _)) = suffix.strip_prefix('{').and_then(|text| text.split_once('}')) else { continue };
        for matcher in matchers.split(',') {
            let label = matcher.split('=').next().unwrap().trim();
            assert!(labels.contains(&label), "docs/migration.md gives ioregime_{name} the unknown label {label}");
        }
    }
}
