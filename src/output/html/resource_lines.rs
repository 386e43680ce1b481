//! Assigns the samples of a `RegimeHistory` to the named lines of the resource charts.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::chart::SERIES_COLOUR_CLASSES;
use crate::monitor::history::{RegimeHistory, SampleSummary};
use crate::regime::ResourceLoad;
use crate::util::format::escape_control_characters;

/// The colours of the limiting resources. The first two colours are those of the node's reads and writes.
const RESOURCE_COLOUR_CLASSES: &[&str] = SERIES_COLOUR_CLASSES.split_at(2).1;

/// One line of a resource chart.
pub struct ResourceLine<'a> {
    /// The name in the chart legend.
    pub name: String,
    /// The CSS classes that set the colour and the dash pattern.
    pub css_classes: &'static str,
    /// The results of `find_limiting_name` for the samples that belong to the line.
    limiting_names: BTreeSet<Option<&'a str>>,
}

impl ResourceLine<'_> {
    /// Returns the load to plot for `sample`, or `None` if `sample` belongs to another line or its load is unknown.
    pub fn find_load(&self, sample: &SampleSummary) -> Option<ResourceLoad> {
        if !self.limiting_names.contains(&find_limiting_name(sample)) {
            return None;
        }
        let idle_load = ResourceLoad {
            operations_per_second: Some(0.0),
            bytes_per_second: Some(0.0),
            concurrency: Some(0.0),
            ..ResourceLoad::default()
        };
        // A sample without a resource is idle, unless its throughput is unknown because a source is unreadable.
        sample.resource.as_ref().map(|resource| resource.load).or(sample.bytes_per_second.map(|_| idle_load))
    }
}

/// Returns the name of the resource that the verdict of `sample` names, or `None` if the regime is not degraded.
fn find_limiting_name(sample: &SampleSummary) -> Option<&str> {
    sample.resource.as_ref().filter(|_| sample.regime.is_degraded()).map(|resource| &*resource.name)
}

/// Returns a line for each of the resources that limited the node for longest, one for the other limiting resources,
/// and one for the busiest resource of the remaining samples.
pub fn list_resource_lines(history: &RegimeHistory) -> Vec<ResourceLine<'_>> {
    let mut point_counts = BTreeMap::<&str, usize>::new();
    let mut busiest_names = BTreeSet::new();
    for point in &history.points {
        match find_limiting_name(&point.sample) {
            Some(name) => *point_counts.entry(name).or_default() += 1,
            None => busiest_names.extend(point.sample.resource.as_ref().map(|resource| &*resource.name)),
        }
    }
    let mut names = Vec::from_iter(point_counts.keys().copied());
    names.sort_by_key(|name| Reverse(point_counts[name]));
    let other_names = names.split_off(names.len().min(RESOURCE_COLOUR_CLASSES.len()));
    // The order by name keeps the colours stable while the point counts of a live page change.
    names.sort_unstable();

    let mut lines = Vec::new();
    for (name, css_classes) in names.into_iter().zip(RESOURCE_COLOUR_CLASSES) {
        let limiting_names = BTreeSet::from([Some(name)]);
        lines.push(ResourceLine { name: escape_control_characters(name), css_classes, limiting_names });
    }
    if !other_names.is_empty() {
        let name = describe_resources(&other_names);
        let limiting_names = other_names.into_iter().map(Some).collect();
        lines.push(ResourceLine { name, css_classes: "plain dash-1", limiting_names });
    }
    let name = match Vec::from_iter(busiest_names)[..] {
        [] => "no resource in use".into(),
        [name] => format!("busiest: {}", escape_control_characters(name)),
        ref names => format!("busiest of {} resources", names.len()),
    };
    lines.push(ResourceLine { name, css_classes: "plain", limiting_names: BTreeSet::from([None]) });
    lines
}

fn describe_resources(names: &[&str]) -> String {
    match names {
        [name] => escape_control_characters(name),
        _ => format!("{} other limiting resources", names.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::history::{HistoryPoint, PlottedResource};
    use crate::regime::{Regime, ResourceKind};

    #[test]
    fn longest_limiting_resources_are_named_and_each_sample_has_one_line() {
        let mut history = RegimeHistory::default();
        for name in "f f e e d d c c b a busy".split(' ') {
            let resource = PlottedResource { name: name.into(), kind: ResourceKind::Disk, load: Default::default() };
            let mut point = HistoryPoint::default();
            point.sample.regime = if name == "busy" { Regime::Healthy } else { Regime::Iops };
            point.sample.resource = Some(Box::new(resource));
            history.points.push_back(point);
        }
        let lines = list_resource_lines(&history);
        let names = Vec::from_iter(lines.iter().map(|line| &*line.name));
        assert_eq!(names, ["c", "d", "e", "f", "2 other limiting resources", "busiest: busy"]);
        for point in &history.points {
            assert_eq!(lines.iter().filter_map(|line| line.find_load(&point.sample)).count(), 1, "{point:?}");
        }
    }
}
