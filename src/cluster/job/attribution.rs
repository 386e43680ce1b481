//! Adds to each episode the server of its Lustre target, that server's diagnosis, and the consumers of the resource.

use std::collections::BTreeSet;

use anyhow::Result;

use super::DelayEpisode;
use super::series::create_verdict_query;
use crate::cluster::promql::quote_alternatives;
use crate::cluster::query::run_queries;
use crate::cluster::ranking::find_heaviest;
use crate::cluster::{Query, QueryApi, Series, TimeGrid};
use crate::regime::{Consumer, Regime, ResourceKind};
use crate::source::lustre::split_target_name;

/// A consumer is listed if the daemon named it in at least this share of the samples of the saturation. A Lustre server
/// needs up to a minute to name one.
const MIN_NAMED_RATIO: f64 = 0.1;
/// A consumer must also have been named at least this share as often as the most frequently named consumer.
const MIN_RELATIVE_NAMED_RATIO: f64 = 0.25;

/// The series of the nodes that have the resources of the episodes.
pub struct ResourceNodeSeries {
    /// The steps of all series.
    pub grid: TimeGrid,
    /// The number of samples of each verdict.
    pub verdicts: Vec<Series>,
    /// The number of samples of each `top_consumer_ratio` series.
    pub consumer_counts: Vec<Series>,
    /// The sum of the samples of each `top_consumer_ratio` series.
    pub consumer_sums: Vec<Series>,
}

/// Sets `node`, `server_resource`, `cause` and `top_consumers` in the saturated and stalled `episodes`.
pub fn attribute_episodes(api: &dyn QueryApi, grid: TimeGrid, episodes: &mut [DelayEpisode]) -> Result<()> {
    set_target_servers(api, grid, episodes)?;
    let nodes = BTreeSet::from_iter(episodes.iter().filter_map(|episode| episode.node.as_deref()));
    if nodes.is_empty() {
        return Ok(());
    }
    let selector = format!("ioregime_top_consumer_ratio{{instance=~{}}}", quote_alternatives(nodes.iter().copied()));
    let query_consumers =
        |function| Query::new_downsampled(function, &selector, "instance, resource, consumer_kind, consumer", grid);
    let queries =
        [create_verdict_query(nodes, grid), query_consumers("count_over_time"), query_consumers("sum_over_time")];
    let [verdicts, consumer_counts, consumer_sums] = run_queries(api, queries)?;
    let series = ResourceNodeSeries { grid, verdicts, consumer_counts, consumer_sums };
    for episode in episodes {
        series.attribute_episode(episode);
    }
    Ok(())
}

/// Returns the name of the Lustre target of `episode`, if its server can be the cause.
fn find_target_name(episode: &DelayEpisode) -> Option<&str> {
    let is_target = matches!(episode.kind, Some(ResourceKind::Ost | ResourceKind::Mdt));
    episode.resource.as_deref().filter(|_| is_target && !matches!(episode.regime, Regime::Latency | Regime::Client))
}

/// Sets `node` in the episodes of Lustre targets: the server during the episode, or else during most of the job.
fn set_target_servers(api: &dyn QueryApi, grid: TimeGrid, episodes: &mut [DelayEpisode]) -> Result<()> {
    let targets = Vec::from_iter(episodes.iter().filter_map(find_target_name).map(|name| split_target_name(name).1));
    if targets.is_empty() {
        return Ok(());
    }
    let selector = format!("ioregime_lustre_server_recovery_status{{target=~{}}}", quote_alternatives(targets));
    let counts = api.run_query(&Query::new_downsampled("count_over_time", &selector, "instance, fs, target", grid))?;
    for episode in episodes {
        let Some(target_name) = find_target_name(episode) else { continue };
        let servers = counts.iter().filter(|count| count.get_target_name() == target_name);
        let server = servers.max_by_key(|count| (sum_in_episode(grid, count, episode) as u64, count.points.len()));
        episode.node = server.and_then(|server| server.find_label("instance"));
    }
    Ok(())
}

fn sum_in_episode(grid: TimeGrid, series: &Series, episode: &DelayEpisode) -> f64 {
    grid.list_values_or_zero(series)[episode.steps.clone()].iter().sum()
}

impl ResourceNodeSeries {
    /// Sets the server's diagnosis and the consumers of `episode`.
    pub fn attribute_episode(&self, episode: &mut DelayEpisode) {
        let is_target = find_target_name(episode).is_some();
        let mut verdicts = Vec::new();
        for verdict in self.verdicts.iter().filter(|verdict| Some(verdict.get_node()) == episode.node.as_deref()) {
            let regime = verdict.get_regime();
            let has_same_fault =
                if episode.regime == Regime::Stalled { regime == Regime::Stalled } else { regime.is_saturated() };
            let has_resource = if is_target {
                verdict.is_serving_resource()
            } else {
                verdict.find_label("resource") == episode.resource
            };
            let sample_count = sum_in_episode(self.grid, verdict, episode);
            if has_same_fault && has_resource && sample_count > 0.0 {
                verdicts.push((verdict, sample_count));
            }
        }
        let find_heaviest_label = |verdicts: &[(&Series, f64)], label| {
            find_heaviest(verdicts.iter().map(|&(verdict, count)| (verdict.find_label(label), count))).flatten()
        };
        let Some(resource) = find_heaviest_label(&verdicts, "resource") else { return };
        verdicts.retain(|(verdict, _)| verdict.get_label("resource") == resource);
        if episode.regime.is_saturated() {
            episode.top_consumers =
                self.list_consumers(episode, &resource, verdicts.iter().map(|(_, count)| count).sum());
        }
        if is_target {
            let cause = find_heaviest_label(&verdicts, "cause");
            let verdict = verdicts.iter().find(|(verdict, _)| verdict.find_label("cause") == cause);
            episode.cause = verdict.and_then(|(verdict, _)| verdict.parse_label("cause"));
            episode.server_resource = Some(resource);
        }
    }

    /// Returns the consumers of `resource`, which was saturated in `saturated_count` samples of `episode`.
    fn list_consumers(&self, episode: &DelayEpisode, resource: &str, saturated_count: f64) -> Vec<Consumer> {
        let counts = self.consumer_counts.iter().filter(|count| {
            Some(count.get_node()) == episode.node.as_deref() && count.get_label("resource") == resource
        });
        let counts = Vec::from_iter(counts.map(|count| (count, sum_in_episode(self.grid, count, episode))));
        let max_named_count = counts.iter().map(|&(_, named_count)| named_count).fold(0.0, f64::max);
        let min_named_count = (MIN_NAMED_RATIO * saturated_count).max(MIN_RELATIVE_NAMED_RATIO * max_named_count);
        let mut consumers = Vec::new();
        for (count, named_count) in counts {
            if named_count >= min_named_count
                && let Some(sum) = self.consumer_sums.iter().find(|sum| sum.labels == count.labels)
            {
                consumers.extend(count.create_consumer(sum_in_episode(self.grid, sum, episode) / named_count));
            }
        }
        consumers.sort_by(|left, right| right.ratio.total_cmp(&left.ratio));
        consumers
    }
}
