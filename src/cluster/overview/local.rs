//! Builds the groups of the verdicts that no Lustre target and no NFS server explains.

use std::collections::BTreeMap;

use super::CauseGroup;
use super::series::OverviewSeries;
use crate::cluster::Series;
use crate::cluster::ranking::rank_by_weight;
use crate::regime::Regime;

/// Up to this many nodes with the same fault each have their own group, with their own consumers.
const MAX_SEPARATE_NODE_COUNT: usize = 3;

/// Groups `verdicts` by regime and cause. Saturated and stalled resources are also grouped by their name.
pub fn build_groups(series: &OverviewSeries, verdicts: &[&Series]) -> Vec<CauseGroup> {
    let mut groups = Vec::new();
    let mut verdicts_by_key = BTreeMap::<_, Vec<&Series>>::new();
    for &verdict in verdicts {
        let regime = verdict.get_regime();
        let is_server_fault = regime.is_saturated_or_stalled() && verdict.is_serving_resource();
        if is_server_fault && let Some(group) = build_server_group(series, verdict) {
            groups.push(group);
            continue;
        }
        let has_resource_fault = regime.is_saturated_or_stalled() && regime != Regime::Client;
        let resource = if has_resource_fault { verdict.get_label("resource") } else { "" };
        let key = (["regime", "cause", "kind"].map(|label| verdict.get_label(label)), resource);
        verdicts_by_key.entry(key).or_default().push(verdict);
    }
    for verdicts in verdicts_by_key.values() {
        let is_own_fault = verdicts[0].get_regime().is_saturated_or_stalled()
            && matches!(verdicts[0].get_label("kind"), "disk" | "link" | "pool" | "service");
        let group_size = if is_own_fault && verdicts.len() <= MAX_SEPARATE_NODE_COUNT { 1 } else { verdicts.len() };
        groups.extend(verdicts.chunks(group_size).map(|verdicts| build_node_group(series, verdicts)));
    }
    groups
}

/// Returns the group of a Lustre server whose fault no client reports, or `None` if the node serves no target.
fn build_server_group(series: &OverviewSeries, verdict: &Series) -> Option<CauseGroup> {
    let targets = Vec::from_iter(series.served_targets.iter().filter(|target| target.get_node() == verdict.get_node()));
    let fs = targets.first()?.find_label("fs");
    let mut group = CauseGroup {
        kind: verdict.parse_label("kind"),
        resources: Vec::from_iter(verdict.find_label("resource")),
        fs: fs.filter(|fs| targets.iter().all(|target| target.get_label("fs") == fs)),
        ..CauseGroup::default()
    };
    group.apply_server_verdict(series, verdict);
    Some(group)
}

fn build_node_group(series: &OverviewSeries, verdicts: &[&Series]) -> CauseGroup {
    let resources = rank_by_weight(verdicts.iter().filter_map(|verdict| Some((verdict.find_label("resource")?, 1.0))));
    let has_one_server = verdicts.iter().all(|verdict| verdict.get_label("server") == verdicts[0].get_label("server"));
    // The consumers of different nodes load different devices, so a group of several nodes has none.
    let top_consumers = if let [verdict] = verdicts { series.list_consumers(verdict) } else { Vec::new() };
    CauseGroup {
        kind: verdicts[0].parse_label("kind"),
        resources: resources.into_iter().map(|(resource, _)| resource).collect(),
        server: verdicts[0].find_label("server").filter(|_| has_one_server),
        top_consumers,
        ..CauseGroup::from_verdicts(series, verdicts)
    }
}
