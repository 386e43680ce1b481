//! Builds one group for the saturated targets of each server, one for its stalled targets, and one for each file
//! system from which clients are cut off.

use std::collections::{BTreeMap, BTreeSet};

use super::series::{OverviewSeries, is_remote_fault};
use super::{CauseGroup, find_majority};
use crate::cluster::Series;
use crate::cluster::ranking::rank_by_weight;
use crate::regime::{Cause, Regime};

/// The properties that the resources of one group have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey<'a> {
    kind: &'a str,
    fs: &'a str,
    /// The node that serves the resources, or else the address that most clients report.
    server: &'a str,
    is_stalled: bool,
}

/// Returns the groups, and removes the verdicts that they explain from `verdicts`.
pub fn extract_groups(series: &OverviewSeries, verdicts: &mut Vec<&Series>) -> Vec<CauseGroup> {
    let mut groups = extract_cut_off_groups(series, verdicts);
    let server_nodes =
        BTreeMap::from_iter(series.served_targets.iter().map(|target| (target.get_target_name(), target.get_node())));

    let mut counts_by_resource = BTreeMap::<_, Vec<&Series>>::new();
    for count in &series.remote_resources {
        counts_by_resource.entry(get_resource_key(count)).or_default().push(count);
    }
    let mut counts_by_group = BTreeMap::<GroupKey, Vec<&Series>>::new();
    for counts in counts_by_resource.into_values() {
        let get_majority_label =
            |label| find_majority(counts.iter().copied(), label).map_or("", |count| count.get_label(label));
        let server_node = server_nodes.get(counts[0].get_label("resource")).copied();
        let key = GroupKey {
            kind: counts[0].get_label("kind"),
            fs: counts[0].get_label("fs"),
            server: server_node.unwrap_or(get_majority_label("server")),
            is_stalled: get_majority_label("regime") == "stalled",
        };
        counts_by_group.entry(key).or_default().extend(counts);
    }

    for (key, counts) in counts_by_group {
        let mut group = extract_resource_group(series, &counts, verdicts);
        group.server_node = server_nodes.get(&group.resources[0]).map(|&node| node.into());
        let explains_group = |verdict: &&Series| {
            let regime = verdict.get_regime();
            Some(verdict.get_node()) == group.server_node.as_deref()
                && verdict.is_serving_resource()
                && if key.is_stalled { regime == Regime::Stalled } else { regime.is_saturated() }
        };
        if let Some(server_verdict) = series.verdicts.iter().find(explains_group) {
            group.apply_server_verdict(series, server_verdict);
            verdicts.retain(|verdict| verdict.get_node() != server_verdict.get_node());
        }
        groups.push(group);
    }
    groups
}

/// Returns the identity of a remote resource. An NFS mount point is unique only with its server, while the server of a
/// Lustre target changes during a failover.
fn get_resource_key(series: &Series) -> (&str, &str) {
    (series.get_label("resource"), if series.get_label("kind") == "nfs" { series.get_label("server") } else { "" })
}

/// Builds the group of `counts`, which are elements of `remote_resources`, and removes its victims from `verdicts`.
fn extract_resource_group(series: &OverviewSeries, counts: &[&Series], verdicts: &mut Vec<&Series>) -> CauseGroup {
    let resource_keys = BTreeSet::from_iter(counts.iter().map(|count| get_resource_key(count)));
    let regime = find_majority(counts.iter().copied(), "regime").map(Series::get_regime).unwrap_or_default();
    let victims = Vec::from_iter(verdicts.extract_if(.., |verdict| {
        // A client that has no baseline yet reports `Latency` for a resource that the other clients find saturated.
        let is_delayed = is_remote_fault(verdict.get_regime()) || verdict.get_regime() == Regime::Latency;
        let has_same_fault = (verdict.get_regime() == Regime::Stalled) == (regime == Regime::Stalled);
        is_delayed
            && (resource_keys.contains(&get_resource_key(verdict))
                || has_same_fault && is_canary_on_storage(series, verdict, counts[0]))
    }));
    let ranking = rank_by_weight(counts.iter().map(|count| (count.get_label("resource"), count.get_value())));
    let (first_resource, client_count) = ranking[0];
    let causes = series.remote_causes.iter().filter(|count| {
        count.get_label("resource") == first_resource
            && (count.get_label("cause") == "recovery") == (regime == Regime::Stalled)
    });
    let victim_group = CauseGroup::from_verdicts(series, &victims);
    let default_cause = if regime == Regime::Stalled { Some(Cause::NoResponse) } else { victim_group.cause };
    CauseGroup {
        regime,
        cause: find_majority(causes, "cause").and_then(|count| count.parse_label("cause")).or(default_cause),
        kind: counts[0].parse_label("kind"),
        resources: ranking.iter().map(|&(resource, _)| resource.into()).collect(),
        fs: counts[0].find_label("fs"),
        server: find_majority(counts.iter().copied(), "server").and_then(|count| count.find_label("server")),
        // A client's verdict names only its worst resource, so `client_count` can exceed the number of verdicts.
        victim_count: victim_group.victim_count.max(client_count as u64),
        ..victim_group
    }
}

/// Returns whether `verdict` names a canary on the Lustre file system or on the NFS server of `resource`.
fn is_canary_on_storage(series: &OverviewSeries, verdict: &Series, resource: &Series) -> bool {
    let label = if resource.get_label("kind") == "nfs" { "server" } else { "fs" };
    let probes_storage = |canary: &Series| {
        canary.get_label("canary") == verdict.get_label("resource")
            && canary.get_label(label) == resource.get_label(label)
    };
    verdict.get_label("kind") == "canary" && series.canary_storage.iter().any(probes_storage)
}

fn extract_cut_off_groups(series: &OverviewSeries, verdicts: &mut Vec<&Series>) -> Vec<CauseGroup> {
    let mut clients_by_fs = BTreeMap::<&str, BTreeSet<&str>>::new();
    for client in &series.cut_off_clients {
        clients_by_fs.entry(client.get_label("fs")).or_default().insert(client.get_node());
    }
    let mut groups = Vec::new();
    for (fs, clients) in clients_by_fs {
        let victims = Vec::from_iter(verdicts.extract_if(.., |verdict| clients.contains(verdict.get_node())));
        groups.push(CauseGroup {
            regime: Regime::Stalled,
            cause: Some(Cause::NoResponse),
            resources: vec![fs.into()],
            fs: Some(fs.into()),
            victim_count: clients.len() as u64,
            ..CauseGroup::from_verdicts(series, &victims)
        });
    }
    groups
}
