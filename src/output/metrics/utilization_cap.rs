//! Limits the number of resources that have a utilization series. Healthy resources have one too, so the limit on
//! degraded resources does not bound these series.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::cap::{HYSTERESIS_RATIO, get_max_degraded_count};
use crate::config::OutputSettings;
use crate::regime::{Resource, ResourceKind};

/// The resources that had a utilization series in the previous scrape.
#[derive(Default)]
pub struct UtilizationCap {
    selected: BTreeSet<(ResourceKind, Arc<str>)>,
}

impl UtilizationCap {
    /// Returns the `resources` that get a series: for each kind and Lustre file system, the degraded ones in their
    /// given order, and then the most utilized ones. A selected resource is replaced only at `HYSTERESIS_RATIO` times
    /// its utilization, because each replacement creates a series in Prometheus.
    pub fn select_resources<'a>(&mut self, resources: &'a [Resource], settings: &OutputSettings) -> Vec<&'a Resource> {
        let mut candidates: Vec<_> = resources.iter().filter_map(|resource| self.rank_resource(resource)).collect();
        candidates.sort_by(|left, right| right.priority.total_cmp(&left.priority));
        let mut counts = BTreeMap::<_, usize>::new();
        let mut selected = Vec::new();
        for RankedResource { resource, .. } in candidates {
            let fs_name = resource.get_lustre_fs_name();
            let max_count = if fs_name.is_some() { get_max_degraded_count(settings) } else { settings.max_devices };
            let count = counts.entry((resource.kind, fs_name)).or_default();
            *count += 1;
            if *count <= max_count {
                selected.push(resource);
            }
        }
        self.selected = selected.iter().map(|resource| (resource.kind, resource.name.clone())).collect();
        selected
    }

    /// Returns `None` if the utilization of `resource` is unknown.
    fn rank_resource<'a>(&self, resource: &'a Resource) -> Option<RankedResource<'a>> {
        let utilization = resource.load.utilization?;
        let priority = if resource.regime.is_degraded() {
            f64::INFINITY
        } else if self.selected.contains(&(resource.kind, resource.name.clone())) {
            utilization * HYSTERESIS_RATIO
        } else {
            utilization
        };
        Some(RankedResource { resource, priority })
    }
}

struct RankedResource<'a> {
    resource: &'a Resource,
    priority: f64,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn create_resource(kind: &str, name: &str, regime: &str, utilization: Option<f64>) -> Resource {
        let fields = serde_json::json!({
            "kind": kind, "name": name, "regime": regime, "scope": "node", "confidence": "firm",
            "utilization": utilization,
        });
        serde_json::from_value(fields).unwrap()
    }

    /// Returns the names that `cap` selects from `resources` with a `max_devices` of 1.
    fn select_names(cap: &mut UtilizationCap, resources: &[Resource]) -> Vec<String> {
        let settings = OutputSettings { max_devices: 1, ..Config::default().get_output_settings() };
        cap.select_resources(resources, &settings).iter().map(|resource| resource.name.to_string()).collect()
    }

    #[test]
    fn selected_resource_is_replaced_only_above_hysteresis_ratio() {
        let mut cap = UtilizationCap::default();
        for (sdb_utilization, expected_name) in [(0.1, "sda"), (0.5, "sda"), (0.7, "sdb")] {
            let resources = [
                create_resource("disk", "sda", "healthy", Some(0.3)),
                create_resource("disk", "sdb", "healthy", Some(sdb_utilization)),
            ];
            assert_eq!(select_names(&mut cap, &resources), [expected_name], "sdb at {sdb_utilization}");
        }
    }

    #[test]
    fn degraded_resource_with_known_utilization_is_selected_first_in_its_kind() {
        let resources = [
            create_resource("disk", "sda", "stalled", None),
            create_resource("disk", "sdb", "latency", Some(0.1)),
            create_resource("disk", "sdc", "healthy", Some(0.9)),
            create_resource("link", "eth0", "healthy", Some(0.2)),
        ];
        assert_eq!(select_names(&mut UtilizationCap::default(), &resources), ["sdb", "eth0"]);
    }

    #[test]
    fn targets_are_limited_for_each_file_system() {
        let create_target =
            |index| create_resource("ost", &format!("fs{}-OST{index:04x}", index % 2), "healthy", Some(0.5));
        let resources = Vec::from_iter((0..1000).map(create_target));
        let max_count = get_max_degraded_count(&Config::default().get_output_settings());
        assert_eq!(select_names(&mut UtilizationCap::default(), &resources).len(), 2 * max_count);
    }
}
