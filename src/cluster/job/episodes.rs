//! Finds the intervals in which a job was delayed, and the resource that the verdicts of its nodes name for each.

use std::collections::BTreeMap;
use std::ops::Range;

use strum::VariantArray;

use super::DelayEpisode;
use super::series::JobSeries;
use super::span::JobSpan;
use super::usage::JobUsage;
use crate::cluster::Series;
use crate::cluster::ranking::{find_heaviest, rank_by_weight};
use crate::regime::Regime;

/// A step belongs to an episode if the job lost more than this share of the step's allocated CPU time.
const MIN_STEP_LOSS_RATIO: f64 = 0.02;
/// An episode continues over this many steps without a loss.
const MAX_GAP_STEP_COUNT: usize = 1;
const MAX_EPISODE_COUNT: usize = 5;

/// The delay in each step by node: the lost CPU time, or else the number of samples in the regime.
type NodeDelays<'a> = BTreeMap<&'a str, Vec<f64>>;

/// Returns the episodes of all degraded regimes. Without a measured loss, they are the intervals in which a node that
/// reports the job was saturated or stalled.
pub fn list_episodes(series: &JobSeries, usage: &JobUsage, span: &JobSpan) -> Vec<DelayEpisode> {
    let grid = series.grid;
    let is_measured = usage.has_measured_loss();
    let mut episodes = Vec::new();
    for &regime in Regime::VARIANTS {
        if !(regime.is_saturated_or_stalled() || regime == Regime::Latency && is_measured) {
            continue;
        }
        let verdicts =
            Vec::from_iter(series.verdicts.iter().filter(|verdict| {
                verdict.get_regime() == regime && (span.is_batch_job || verdict.is_serving_resource())
            }));
        let delays = if is_measured { get_losses(usage, regime) } else { count_verdicts(series, usage, &verdicts) };
        let totals = grid.sum_rows(delays.values());
        let get_threshold =
            |index: usize| if is_measured { MIN_STEP_LOSS_RATIO * usage.allocated_cpu_seconds[index] } else { 0.0 };
        let indexes = Vec::from_iter((0..grid.step_count).filter(|&index| totals[index] > get_threshold(index)));
        for run in indexes.chunk_by(|left, right| right - left <= MAX_GAP_STEP_COUNT + 1) {
            let steps = run[0]..run[run.len() - 1] + 1;
            let weigh_verdict = |verdict| (verdict, compute_verdict_weight(series, usage, verdict, &delays, &steps));
            let mut weighted_verdicts = Vec::from_iter(verdicts.iter().copied().map(weigh_verdict));
            weighted_verdicts.retain(|&(_, weight)| weight > 0.0);
            episodes.push(DelayEpisode {
                start_ms: grid.get_step_start(steps.start).max(span.seconds.start) * 1000,
                end_ms: grid.get_step_start(steps.end) * 1000,
                regime,
                lost_cpu_seconds: is_measured.then(|| totals[steps.clone()].iter().sum()),
                steps,
                ..locate_episode(&weighted_verdicts).unwrap_or_default()
            });
        }
    }
    episodes
}

/// Keeps the `MAX_EPISODE_COUNT` largest of `episodes` in time order, and returns the number of removed episodes.
pub fn retain_largest(episodes: &mut Vec<DelayEpisode>) -> usize {
    let get_size = |episode: &DelayEpisode| episode.lost_cpu_seconds.unwrap_or(episode.steps.len() as f64);
    let removed_count = episodes.len().saturating_sub(MAX_EPISODE_COUNT);
    episodes.sort_by(|left, right| get_size(right).total_cmp(&get_size(left)));
    episodes.truncate(MAX_EPISODE_COUNT);
    episodes.sort_by_key(|episode| episode.start_ms);
    removed_count
}

fn get_losses<'a>(usage: &JobUsage<'a>, regime: Regime) -> NodeDelays<'a> {
    let losses = usage.losses.iter().filter(|loss| loss.series.get_regime() == regime);
    losses.map(|loss| (loss.series.get_node(), loss.increases.clone())).collect()
}

/// Counts the samples of `verdicts` in the steps in which their node reports the job.
fn count_verdicts<'a>(series: &JobSeries, usage: &JobUsage, verdicts: &[&'a Series]) -> NodeDelays<'a> {
    let mut delays = NodeDelays::new();
    for verdict in verdicts {
        let Some(sample_counts) = usage.sample_counts.get(verdict.get_node()) else { continue };
        let node_delays = delays.entry(verdict.get_node()).or_insert_with(|| vec![0.0; series.grid.step_count]);
        for (index, count) in series.grid.list_values_or_zero(verdict).into_iter().enumerate() {
            node_delays[index] += count.min(sample_counts[index]);
        }
    }
    delays
}

/// Returns the delay of the node of `verdict` in `steps`, weighted by the share of each step in which `verdict` held.
fn compute_verdict_weight(
    series: &JobSeries,
    usage: &JobUsage,
    verdict: &Series,
    delays: &NodeDelays,
    steps: &Range<usize>,
) -> f64 {
    let node = verdict.get_node();
    let (Some(node_delays), Some(sample_counts)) = (delays.get(node), usage.sample_counts.get(node)) else {
        return 0.0;
    };
    let verdict_counts = series.grid.list_values_or_zero(verdict);
    steps.clone().map(|index| node_delays[index] * verdict_counts[index] / sample_counts[index].max(1.0)).sum()
}

/// Returns an episode with the resource, the cause and the server that have the most weight in `weighted_verdicts`.
fn locate_episode(weighted_verdicts: &[(&Series, f64)]) -> Option<DelayEpisode> {
    let resources =
        rank_by_weight(weighted_verdicts.iter().map(|&(verdict, weight)| (get_resource_key(verdict), weight)));
    let &(resource_key, _) = resources.first()?;
    let find_heaviest_verdict = |label| {
        let mut verdicts = weighted_verdicts.iter().filter(|(verdict, _)| get_resource_key(verdict) == resource_key);
        let value = find_heaviest(verdicts.clone().map(|&(verdict, weight)| (verdict.get_label(label), weight)))?;
        verdicts.find(|(verdict, _)| verdict.get_label(label) == value).map(|&(verdict, _)| verdict)
    };
    let verdict = find_heaviest_verdict("cause")?;
    Some(DelayEpisode {
        cause: verdict.parse_label("cause"),
        kind: verdict.parse_label("kind"),
        resource: verdict.find_label("resource"),
        other_resource_count: resources.len() - 1,
        node: resource_key.1.map(String::from),
        server: find_heaviest_verdict("server")?.find_label("server"),
        ..DelayEpisode::default()
    })
}

/// Returns the name of the resource of `verdict`, and the node if that name is unique only within the node.
fn get_resource_key(verdict: &Series) -> (&str, Option<&str>) {
    let is_cluster_wide = matches!(verdict.get_label("kind"), "ost" | "mdt" | "nfs" | "canary");
    (verdict.get_label("resource"), (!is_cluster_wide).then(|| verdict.get_node()))
}
