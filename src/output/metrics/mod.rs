//! Renders a [`Snapshot`] in the Prometheus text format.
//!
//! Each group module declares its metrics with `metrics!` and adds their series to a `SeriesCollector`.
//! `encoder` passes the series to the `prometheus` crate, and `cap` limits the number of per-device series.

mod audit;
mod canary;
mod cap;
mod collector;
mod conditions;
mod daemon;
mod encoder;
mod family;
mod host;
mod jobs;
mod lustre_client;
mod lustre_server;
mod lustre_targets;
mod nfs;
mod regime;
mod utilization_cap;
mod zfs;

use std::fmt::Write;

use crate::config::OutputSettings;
use crate::monitor::Snapshot;
use collector::SeriesCollector;
use family::MetricDeclaration;

/// The metrics of one module, which form one section of `docs/metrics.md`.
struct MetricGroup {
    title: &'static str,
    declarations: &'static [&'static MetricDeclaration],
    collect_series: fn(&mut SeriesCollector, &Snapshot, &OutputSettings),
}

/// All metric groups, in the order in which they appear in the Prometheus exposition.
const GROUPS: &[MetricGroup] = &[
    MetricGroup { title: "Regime", declarations: regime::ALL, collect_series: regime::collect_series },
    MetricGroup { title: "Conditions", declarations: conditions::ALL, collect_series: conditions::collect_series },
    MetricGroup { title: "Canaries", declarations: canary::ALL, collect_series: canary::collect_series },
    MetricGroup { title: "Host", declarations: host::ALL, collect_series: host::collect_series },
    MetricGroup { title: "ZFS", declarations: zfs::ALL, collect_series: zfs::collect_series },
    MetricGroup {
        title: "Lustre client",
        declarations: lustre_client::ALL,
        collect_series: lustre_client::collect_series,
    },
    MetricGroup {
        title: "Lustre targets",
        declarations: lustre_targets::ALL,
        collect_series: lustre_targets::collect_series,
    },
    MetricGroup {
        title: "Lustre servers",
        declarations: lustre_server::ALL,
        collect_series: lustre_server::collect_series,
    },
    MetricGroup { title: "Jobs", declarations: jobs::ALL, collect_series: jobs::collect_series },
    MetricGroup { title: "Audit", declarations: audit::ALL, collect_series: audit::collect_series },
    MetricGroup { title: "NFS", declarations: nfs::ALL, collect_series: nfs::collect_series },
    MetricGroup { title: "The daemon", declarations: daemon::ALL, collect_series: daemon::collect_series },
];

/// Encodes consecutive scrapes. The HTTP server must use one instance for all scrapes, because the series caps store the
/// totals of the `(other)` counters.
#[derive(Default)]
pub struct MetricsEncoder {
    /// Holds the series caps, and no series between scrapes.
    collector: SeriesCollector,
}

impl MetricsEncoder {
    /// Returns the metrics of `snapshot` in the Prometheus text format, and updates the series caps.
    pub fn encode_snapshot(&mut self, snapshot: &Snapshot, settings: &OutputSettings) -> String {
        let mut exposition = String::new();
        for group in GROUPS {
            (group.collect_series)(&mut self.collector, snapshot, settings);
            encoder::encode_series(std::mem::take(&mut self.collector.series), &mut exposition);
        }
        exposition
    }
}

/// Returns the metrics of `snapshot` in the Prometheus text format, encoded by a new `MetricsEncoder`.
pub fn encode_snapshot(snapshot: &Snapshot, settings: &OutputSettings) -> String {
    MetricsEncoder::default().encode_snapshot(snapshot, settings)
}

/// Returns the Markdown tables of `docs/metrics.md`, one for each metric group.
pub fn render_reference() -> String {
    let mut markdown = String::new();
    for MetricGroup { title, declarations, .. } in GROUPS {
        _ = write!(markdown, "\n### {title}\n\n| after `ioregime_` | type | labels | meaning |\n|---|---|---|---|\n");
        for MetricDeclaration { name, metric_type, label_names, help } in *declarations {
            let type_name = format!("{metric_type:?}").to_lowercase();
            _ = writeln!(markdown, "| `{name}` | {type_name} | {} | {help} |", label_names.join(", "));
        }
    }
    markdown
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Groups are encoded separately, so a duplicate metric name would produce two `# TYPE` lines, which Prometheus
    /// rejects.
    #[test]
    fn metric_names_are_unique_across_groups() {
        let mut names = std::collections::BTreeSet::new();
        for declaration in GROUPS.iter().flat_map(|group| group.declarations) {
            assert!(
                names.insert(declaration.name),
                "expected unique metric names, found duplicate {}",
                declaration.name
            );
        }
    }
}
