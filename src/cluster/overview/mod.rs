//! Builds the report of `top`: the present verdicts of all nodes, grouped by cause.
//!
//! `series` runs the queries. `shared` builds the rows of Lustre targets and NFS servers, and `local` builds the rows
//! of the verdicts that those do not explain.

mod local;
mod series;
mod shared;
mod top_jobs;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Serialize;

use super::ranking::find_heaviest;
use super::{QueryApi, Series};
use crate::regime::{Cause, ConditionKind, Confidence, Consumer, Regime, ResourceKind};
use series::OverviewSeries;

/// The state of the cluster at one time. Its field names are JSON keys.
#[derive(Debug, Serialize)]
pub struct ClusterOverview {
    /// The Unix time of the queries, in milliseconds.
    pub time_ms: i64,
    /// The number of nodes that report a verdict.
    pub node_count: u64,
    /// The number of nodes in each regime, by the name of the regime.
    pub regimes: BTreeMap<String, u64>,
    /// The nodes whose last scrape failed.
    pub down_nodes: Vec<String>,
    /// The causes, the worst first.
    pub causes: Vec<CauseGroup>,
    /// The conditions, the most urgent first.
    pub conditions: Vec<ConditionSummary>,
}

/// One cause, and the nodes that it holds back.
#[derive(Debug, Default, Serialize)]
pub struct CauseGroup {
    /// The regime that the server reports, or else the regime that most clients report.
    pub regime: Regime,
    /// The reason for `regime`.
    pub cause: Option<Cause>,
    /// `Firm` if the verdict of any node in the group is firm.
    pub confidence: Confidence,
    /// The kind of `resources`. `None` for a whole file system, and for the regime `Unknown`.
    pub kind: Option<ResourceKind>,
    /// The affected resources, in descending order of their victims.
    pub resources: Vec<String>,
    /// The Lustre file system of `resources`.
    pub fs: Option<String>,
    /// The address under which the clients know the server: a NID or the name of an NFS server.
    pub server: Option<String>,
    /// The node that serves `resources`, if it runs the daemon.
    pub server_node: Option<String>,
    /// The resource that the verdict of `server_node` names, if that verdict explains the clients' regime.
    pub server_resource: Option<String>,
    /// The number of nodes that the cause holds back. A server is not its own victim.
    pub victim_count: u64,
    /// The nodes whose verdict names this cause, without `server_node`.
    pub nodes: Vec<String>,
    /// The sum of the waiting tasks of `nodes`.
    pub waiting_tasks: Option<f64>,
    /// The median Unix time at which the nodes entered their regime, in milliseconds.
    pub since_ms: Option<i64>,
    /// The consumers that the daemon names for the saturated resource, the largest first.
    pub top_consumers: Vec<Consumer>,
    /// The busiest jobs of `fs` over all its servers, the largest first.
    pub top_jobs: Vec<JobLoad>,
}

/// The load of one job on a Lustre file system.
#[derive(Debug, PartialEq, Serialize)]
pub struct JobLoad {
    /// The job ID in the servers' `job_stats`.
    pub jobid: String,
    /// The job's share of the load, from 0 to 1.
    pub ratio: f64,
    /// The job's load in `unit` per second.
    pub rate: f64,
    /// `bytes` or `requests`.
    pub unit: &'static str,
}

/// One condition of one resource, over all nodes that report it.
#[derive(Debug, Serialize)]
pub struct ConditionSummary {
    /// The type of the fault.
    pub condition: ConditionKind,
    /// The name of the target, pool, array or network.
    pub resource: String,
    /// The number of nodes that report the condition.
    pub node_count: u64,
    /// The node, if `node_count` is 1.
    pub node: Option<String>,
}

/// Queries `api` for the present state of the cluster. Fails if no node reports a verdict or is down.
pub fn fetch_overview(api: &dyn QueryApi) -> Result<ClusterOverview> {
    build_overview(&OverviewSeries::fetch_series(api)?)
}

fn build_overview(series: &OverviewSeries) -> Result<ClusterOverview> {
    let all_verdicts = series.healthy_verdicts.iter().chain(&series.verdicts);
    let point = all_verdicts.clone().chain(&series.down_nodes).find_map(|series| series.points.first());
    let point = point.context("Prometheus has no current ioregime_regime_info series; does it scrape the daemons?")?;
    let mut regimes = BTreeMap::<String, u64>::new();
    for (regime, _) in
        BTreeSet::from_iter(all_verdicts.map(|verdict| (verdict.get_label("regime"), verdict.get_node())))
    {
        *regimes.entry(regime.into()).or_default() += 1;
    }

    let mut ungrouped_verdicts = Vec::from_iter(&series.verdicts);
    let mut causes = shared::extract_groups(series, &mut ungrouped_verdicts);
    causes.extend(local::build_groups(series, &ungrouped_verdicts));
    for group in &mut causes {
        group.top_jobs = top_jobs::list_top_jobs(series, group);
    }
    causes.sort_by(|left, right| {
        let get_rank = |group: &CauseGroup| {
            let regime = group.regime;
            (regime == Regime::Stalled, regime.is_saturated(), regime.is_degraded(), group.victim_count)
        };
        let get_waiting_tasks = |group: &CauseGroup| group.waiting_tasks.unwrap_or(0.0);
        get_rank(right).cmp(&get_rank(left)).then(get_waiting_tasks(right).total_cmp(&get_waiting_tasks(left)))
    });

    Ok(ClusterOverview {
        time_ms: (point.time_seconds * 1e3) as i64,
        node_count: regimes.values().sum(),
        regimes,
        down_nodes: list_nodes(&series.down_nodes),
        causes,
        conditions: list_conditions(series),
    })
}

impl CauseGroup {
    /// Creates a group from the `regime_info` series of its victims. The caller sets the resources and the server.
    fn from_verdicts(series: &OverviewSeries, verdicts: &[&Series]) -> Self {
        let list_node_values = |values: &BTreeMap<String, f64>| {
            Vec::from_iter(verdicts.iter().filter_map(|verdict| values.get(verdict.get_node()).copied()))
        };
        let mut start_times = list_node_values(&series.start_times);
        start_times.sort_by(f64::total_cmp);
        let is_firm = verdicts.iter().any(|verdict| verdict.get_label("confidence") == "firm");
        let majority = find_majority(verdicts.iter().copied(), "cause");
        let nodes = list_nodes(verdicts.iter().copied());
        Self {
            regime: majority.map(Series::get_regime).unwrap_or_default(),
            cause: majority.and_then(|verdict| verdict.parse_label("cause")),
            confidence: if is_firm { Confidence::Firm } else { Confidence::Tentative },
            victim_count: nodes.len() as u64,
            nodes,
            waiting_tasks: list_node_values(&series.waiting_tasks).into_iter().reduce(|left, right| left + right),
            since_ms: start_times.get(start_times.len() / 2).map(|seconds| (seconds * 1e3) as i64),
            ..Self::default()
        }
    }

    /// Replaces the clients' diagnosis with `verdict`, the `regime_info` series of the server.
    fn apply_server_verdict(&mut self, series: &OverviewSeries, verdict: &Series) {
        let server_group = Self::from_verdicts(series, &[verdict]);
        self.regime = server_group.regime;
        self.cause = server_group.cause;
        self.confidence = server_group.confidence;
        self.since_ms = self.since_ms.or(server_group.since_ms);
        self.server_node = verdict.find_label("instance");
        self.server_resource = verdict.find_label("resource");
        self.top_consumers = series.list_consumers(verdict);
    }
}

/// Returns one of the `counts` whose value of `label` has the largest sum of series values.
fn find_majority<'a>(counts: impl IntoIterator<Item = &'a Series> + Clone, label: &str) -> Option<&'a Series> {
    let value = find_heaviest(counts.clone().into_iter().map(|count| (count.get_label(label), count.get_value())))?;
    counts.into_iter().find(|count| count.get_label(label) == value)
}

/// Returns the distinct nodes of `series` in name order.
fn list_nodes<'a>(series: impl IntoIterator<Item = &'a Series>) -> Vec<String> {
    let mut nodes = Vec::from_iter(series.into_iter().map(|series| series.get_node().to_owned()));
    nodes.sort();
    nodes.dedup();
    nodes
}

fn list_conditions(series: &OverviewSeries) -> Vec<ConditionSummary> {
    let get_key = |series: &Series| (series.find_label("condition"), series.find_label("resource"));
    let nodes = BTreeMap::from_iter(series.condition_nodes.iter().map(|series| (get_key(series), series.get_node())));
    let mut conditions = Vec::new();
    for count in &series.condition_counts {
        let Some(condition) = count.parse_label("condition") else { continue };
        conditions.push(ConditionSummary {
            condition,
            resource: count.get_label("resource").into(),
            node_count: count.get_value() as u64,
            node: nodes.get(&get_key(count)).filter(|_| count.get_value() == 1.0).map(|&node| node.into()),
        });
    }
    conditions.sort_by(|left, right| (left.condition, &left.resource).cmp(&(right.condition, &right.resource)));
    conditions
}

#[cfg(test)]
mod tests;
