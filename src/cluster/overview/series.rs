//! Runs the instant queries of `top`. No result has more than a few series for each node or target.
//!
//! Prometheus's time grows with the series that a query selects, stale ones included, and with each operator that they
//! pass. A dead server gives each client several series for each of its targets, and new ones whenever the client tries
//! the failover server. So each metric is read once and without a join, unless an earlier result shows the need.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::cluster::promql::{quote_alternatives, quote_regimes};
use crate::cluster::query::run_queries;
use crate::cluster::{Query, QueryApi, Series};
use crate::regime::{Consumer, Regime};

/// A client with stalled OSTs on this many servers is cut off by the network, as in the alerting rules.
const MIN_CUT_OFF_SERVER_COUNT: usize = 3;
/// Excludes the most frequent causes of a stall and of `latency`, which the regime implies.
const REMOTE_CAUSES: &str =
    r#"count by (resource, cause) (ioregime_resource_cause{kind=~"ost|mdt|nfs", cause!~"no_response|synchronous_io"})"#;
/// A server that is down exports no targets, so its targets of the last hour take their place.
const SERVED_TARGETS: &str = "group by (instance, fs, target) (ioregime_lustre_server_recovery_status \
    or on (fs, target) last_over_time(ioregime_lustre_server_recovery_status[1h]))";
/// The failed scrapes of each scrape job that contains a daemon.
const DOWN_NODES: &str = "up == 0 and on (job) group by (job) (last_over_time(ioregime_build_info[10m]))";
/// The window of a job's rate. It spans two reads of `job_stats`, and two scrapes at the longest supported interval.
const JOB_RATE_WINDOW: &str = "65s";

/// The results of the queries.
#[derive(Default)]
pub struct OverviewSeries {
    /// The `regime_info` series of the nodes that are idle or healthy.
    pub healthy_verdicts: Vec<Series>,
    /// One series for each node that is down.
    pub down_nodes: Vec<Series>,
    /// The `regime_info` series of the nodes that are neither idle nor healthy.
    pub verdicts: Vec<Series>,
    /// The waiting tasks by node. Empty if `verdicts` is empty.
    pub waiting_tasks: BTreeMap<String, f64>,
    /// The Unix time in seconds at which each node entered its regime. Empty if `verdicts` is empty.
    pub start_times: BTreeMap<String, f64>,
    /// The number of clients for which a target or an NFS mount is saturated or stalled, by `kind`, `resource`, `fs`,
    /// `server` and `regime`. Excludes the clients that are cut off or whose link is full.
    pub remote_resources: Vec<Series>,
    /// The number of clients by `resource` and `cause`.
    pub remote_causes: Vec<Series>,
    /// One series for each `instance` that is cut off from `fs`.
    pub cut_off_clients: Vec<Series>,
    /// One series for each `fs` and `target`, with the `instance` that serves it.
    pub served_targets: Vec<Series>,
    /// One series for each `canary`, with the `fs` or the NFS `server` that it probes.
    pub canary_storage: Vec<Series>,
    /// The `top_consumer_ratio` series.
    pub consumers: Vec<Series>,
    /// The bytes per second by `fs` and `jobid`.
    pub job_byte_rates: Vec<Series>,
    /// The read and write requests per second by `fs` and `jobid`.
    pub job_data_request_rates: Vec<Series>,
    /// The other requests per second by `fs` and `jobid`.
    pub job_metadata_request_rates: Vec<Series>,
    /// The number of nodes by `condition` and `resource`.
    pub condition_counts: Vec<Series>,
    /// One `condition` series for each condition and resource that only one node reports.
    pub condition_nodes: Vec<Series>,
}

impl OverviewSeries {
    /// Runs the queries, concurrently within each round.
    pub fn fetch_series(api: &dyn QueryApi) -> Result<Self> {
        let mut series = Self::fetch_verdicts_and_conditions(api)?;
        series.fetch_victims_and_resources(api)?;
        series.fetch_cut_off_clients(api)?;
        series.fetch_job_rates(api)?;
        Ok(series)
    }

    /// Runs the queries that depend on no other result.
    fn fetch_verdicts_and_conditions(api: &dyn QueryApi) -> Result<Self> {
        let expressions = [
            "group by (instance, regime, cause, kind, resource, server, scope, confidence) (ioregime_regime_info)",
            DOWN_NODES,
            REMOTE_CAUSES,
            SERVED_TARGETS,
            "max by (instance, resource, consumer_kind, consumer) (ioregime_top_consumer_ratio)",
            "count by (condition, resource) (ioregime_condition)",
        ];
        let [all_verdicts, down_nodes, remote_causes, served_targets, consumers, condition_counts] =
            run_queries(api, expressions.map(Query::new_instant))?;
        let (healthy_verdicts, verdicts) = all_verdicts
            .into_iter()
            .partition(|verdict| matches!(verdict.get_regime(), Regime::Idle | Regime::Healthy));
        Ok(Self {
            healthy_verdicts,
            down_nodes,
            verdicts,
            remote_causes,
            served_targets,
            consumers,
            condition_counts,
            ..Self::default()
        })
    }

    /// Runs the queries that `verdicts` and `condition_counts` require.
    fn fetch_victims_and_resources(&mut self, api: &dyn QueryApi) -> Result<()> {
        let format_node_query = |metric| (!self.verdicts.is_empty()).then(|| format!("max by (instance) ({metric})"));
        let has_canary_verdict = self.verdicts.iter().any(|verdict| verdict.get_label("kind") == "canary");
        let expressions = [
            Some(self.format_remote_resource_query("")),
            format_node_query("ioregime_waiting_tasks"),
            format_node_query("ioregime_regime_start_timestamp_seconds"),
            has_canary_verdict.then(|| "group by (canary, fs, server) (ioregime_canary_storage_info)".into()),
            self.format_condition_node_query(),
        ];
        let (waiting_tasks, start_times);
        [self.remote_resources, waiting_tasks, start_times, self.canary_storage, self.condition_nodes] =
            run_queries(api, expressions.map(|expression| expression.map(Query::new_instant)))?;
        let index_by_node =
            |series: Vec<Series>| series.iter().map(|series| (series.get_node().into(), series.get_value())).collect();
        self.waiting_tasks = index_by_node(waiting_tasks);
        self.start_times = index_by_node(start_times);
        Ok(())
    }

    /// Sets `cut_off_clients` and excludes them from `remote_resources`, if enough servers are stalled for any to exist.
    fn fetch_cut_off_clients(&mut self, api: &dyn QueryApi) -> Result<()> {
        let stalled_counts = self.remote_resources.iter().filter(|count| count.get_regime() == Regime::Stalled);
        if BTreeSet::from_iter(stalled_counts.map(|count| count.get_label("server"))).len() < MIN_CUT_OFF_SERVER_COUNT {
            return Ok(());
        }
        let clients = format!(
            "count by (instance, fs) (group by (instance, fs, server) (\
             ioregime_resource_info{{regime=\"stalled\", kind=\"ost\"}})) >= {MIN_CUT_OFF_SERVER_COUNT}"
        );
        let resources = self.format_remote_resource_query(&format!("unless on (instance, fs) ({clients})"));
        [self.cut_off_clients, self.remote_resources] = run_queries(api, [clients, resources].map(Query::new_instant))?;
        Ok(())
    }

    /// Sets the rates of the Lustre jobs, if anything is saturated.
    fn fetch_job_rates(&mut self, api: &dyn QueryApi) -> Result<()> {
        if !self.verdicts.iter().chain(&self.remote_resources).any(|series| series.get_regime().is_saturated()) {
            return Ok(());
        }
        let selectors = [
            "ioregime_lustre_job_bytes_total",
            r#"ioregime_lustre_job_operations_total{op=~"read|write"}"#,
            r#"ioregime_lustre_job_operations_total{op!~"read|write"}"#,
        ];
        let create_query =
            |selector| Query::new_instant(format!("sum by (fs, jobid) (rate({selector}[{JOB_RATE_WINDOW}]))"));
        [self.job_byte_rates, self.job_data_request_rates, self.job_metadata_request_rates] =
            run_queries(api, selectors.map(create_query))?;
        Ok(())
    }

    /// Formats the query for `remote_resources`. `exclusion` is empty or an `unless` clause.
    fn format_remote_resource_query(&self, exclusion: &str) -> String {
        let link_verdicts = self.verdicts.iter().filter(|verdict| verdict.get_label("kind") == "link");
        let link_nodes = Vec::from_iter(link_verdicts.map(Series::get_node));
        let node_matcher = if link_nodes.is_empty() {
            String::new()
        } else {
            format!(", instance!~{}", quote_alternatives(link_nodes))
        };
        format!(
            "count by (kind, resource, fs, server, regime) \
             (ioregime_resource_info{{kind=~\"ost|mdt|nfs\", regime=~{}{node_matcher}}} {exclusion})",
            quote_regimes(is_remote_fault)
        )
    }

    /// Formats the query for `condition_nodes`, or returns `None` if several nodes report each condition.
    fn format_condition_node_query(&self) -> Option<String> {
        let single_counts = Vec::from_iter(self.condition_counts.iter().filter(|count| count.get_value() == 1.0));
        let [conditions, resources] = ["condition", "resource"].map(|label| {
            quote_alternatives(BTreeSet::from_iter(single_counts.iter().map(|count| count.get_label(label))))
        });
        let selector = format!("ioregime_condition{{condition=~{conditions}, resource=~{resources}}}");
        (!single_counts.is_empty()).then(|| format!("topk by (condition, resource) (1, {selector})"))
    }

    /// Returns the consumers of the resource that `verdict` names, the largest first.
    pub fn list_consumers(&self, verdict: &Series) -> Vec<Consumer> {
        let matches_verdict = |series: &&Series| {
            series.get_node() == verdict.get_node() && series.get_label("resource") == verdict.get_label("resource")
        };
        let ratios = self.consumers.iter().filter(matches_verdict);
        let mut consumers = Vec::from_iter(ratios.filter_map(|ratio| ratio.create_consumer(ratio.get_value())));
        consumers.sort_by(|left, right| right.ratio.total_cmp(&left.ratio));
        consumers
    }
}

/// Returns whether `regime` of a remote resource is a state of its server, and not a limit of one client or job.
pub fn is_remote_fault(regime: Regime) -> bool {
    regime.is_storage_saturated() || matches!(regime, Regime::Contention | Regime::Stalled)
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::cluster::query::create_test_series;

    /// A server that has one `regime_info` series, and records the queries.
    struct RecordingApi {
        verdict_labels: &'static str,
        expressions: Mutex<String>,
    }

    impl QueryApi for RecordingApi {
        fn run_query(&self, query: &Query) -> Result<Vec<Series>> {
            self.expressions.lock().push_str(&query.expression);
            let verdict = create_test_series(self.verdict_labels, [(100, 1.0)]);
            Ok(Vec::from_iter(query.expression.contains("ioregime_regime_info").then_some(verdict)))
        }
    }

    /// Returns the concatenated queries for a cluster with one node, whose verdict has `verdict_labels`.
    fn record_queries(verdict_labels: &'static str) -> String {
        let api = RecordingApi { verdict_labels, expressions: Mutex::default() };
        OverviewSeries::fetch_series(&api).unwrap();
        api.expressions.into_inner()
    }

    #[test]
    fn stalled_server_needs_one_read_of_verdicts_and_no_join_of_targets() {
        let queries = record_queries("instance=n1 regime=stalled kind=ost");
        let counts = ["regime_info", "resource_info", "unless", "lustre_job", "canary_storage"]
            .map(|text| queries.matches(text).count());
        assert_eq!(counts, [1, 1, 0, 0, 0], "{queries}");
    }

    #[test]
    fn node_with_full_link_is_excluded_from_clients_of_targets() {
        let queries = record_queries("instance=n1.site regime=network kind=link");
        assert!(queries.contains(r#", instance!~"n1\\.site"}"#), "{queries}");
    }

    #[test]
    fn canary_verdict_requires_storage_of_canaries() {
        assert!(record_queries("instance=n1 regime=stalled kind=canary").contains("canary_storage_info"));
    }
}
