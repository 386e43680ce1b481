//! Tests the totals, the outcome and the episodes of a job, on a grid of six steps of 30 s.

use super::attribution::ResourceNodeSeries;
use super::span::JobSpan;
use super::*;
use crate::cluster::query::create_test_series;
use crate::cluster::{Series, TimeGrid};
use crate::regime::{Cause, Regime, ResourceKind};

const GRID: TimeGrid = TimeGrid { start_seconds: 0, step_seconds: 30, step_count: 6 };
const SLOW_OST: &str = "regime=bandwidth cause=external_load kind=ost resource=fs-OST0003 server=10.0.0.1@tcp";

/// Creates a series with `values` in consecutive steps from `first_index`.
fn create_steps(labels: &str, first_index: usize, values: &[f64]) -> Series {
    create_test_series(labels, (first_index..).map(|index| GRID.get_step_end(index)).zip(values.iter().copied()))
}

/// Returns the series of a job with 4 CPUs on each of the nodes `n1` and `n2`, which never waits.
fn create_job() -> JobSeries {
    let create_for_nodes = |labels: &str, values: [f64; 6]| {
        Vec::from(["n1", "n2"].map(|node| create_steps(&format!("instance={node} {labels}"), 0, &values)))
    };
    JobSeries {
        grid: GRID,
        sample_counts: create_for_nodes("", [2.0; 6]),
        allocated_cpus: create_for_nodes("", [4.0; 6]),
        cpu_seconds: create_for_nodes("", [60.0, 120.0, 180.0, 240.0, 300.0, 360.0]),
        wait_seconds: create_for_nodes("", [0.0; 6]),
        lost_cpu_seconds: create_for_nodes("regime=healthy", [0.0; 6]),
        bytes: Vec::new(),
        operations: Vec::new(),
        verdicts: Vec::new(),
    }
}

fn build_run(series: &JobSeries, is_batch_job: bool) -> JobRun {
    let span = JobSpan { seconds: 0..180, is_batch_job, ..JobSpan::default() };
    let usage = JobUsage::new(series, &span);
    JobRun { episodes: episodes::list_episodes(series, &usage, &span), ..usage.into_run(series, &span) }
}

#[test]
fn job_without_loss_is_not_held_back_on_saturated_node() {
    let verdicts = vec![create_steps(&format!("instance=n1 {SLOW_OST}"), 0, &[2.0; 6])];
    let run = build_run(&JobSeries { verdicts, ..create_job() }, true);
    assert_eq!((run.get_outcome(), run.episodes.len()), (JobOutcome::NotStorage, 0));
    assert_eq!((run.allocated_cpu_seconds, run.used_cpu_seconds), (Some(1440.0), Some(720.0)));
}

#[test]
fn loss_on_two_nodes_with_counter_reset_is_one_episode_on_resource_with_most_loss() {
    let mut series = create_job();
    series.lost_cpu_seconds.push(create_steps("instance=n1 regime=bandwidth", 1, &[50.0, 150.0, 40.0, 40.0, 40.0]));
    series.lost_cpu_seconds.push(create_steps("instance=n2 regime=bandwidth", 2, &[26.0; 4]));
    series.verdicts.push(create_steps(&format!("instance=n1 {SLOW_OST}"), 1, &[1.0, 2.0, 1.0]));
    series.verdicts.push(create_steps("instance=n2 regime=bandwidth kind=disk resource=sda", 0, &[2.0; 6]));
    let run = build_run(&series, true);
    assert_eq!((run.get_outcome(), run.lost_cpu_ratio), (JobOutcome::HeldBack, Some(0.15)));
    let [episode] = &run.episodes[..] else { panic!("expected one episode, got {:?}", run.episodes) };
    assert_eq!((episode.start_ms, episode.end_ms, episode.lost_cpu_seconds), (30_000, 120_000, Some(216.0)));
    assert_eq!((episode.resource.as_deref(), episode.other_resource_count), (Some("fs-OST0003"), 1));
}

#[test]
fn wait_on_unsaturated_storage_makes_job_io_bound() {
    let mut series = create_job();
    series.lost_cpu_seconds.push(create_steps("instance=n1 regime=latency", 3, &[60.0, 120.0, 180.0]));
    let run = build_run(&series, true);
    assert_eq!((run.get_outcome(), run.lost_cpu_seconds), (JobOutcome::IoBound, Some(0.0)));
    assert_eq!((run.episodes[0].regime, &run.episodes[0].resource), (Regime::Latency, &None));
}

#[test]
fn loss_without_allocation_is_share_of_used_and_lost_time() {
    let mut series = JobSeries { allocated_cpus: Vec::new(), ..create_job() };
    series.lost_cpu_seconds.push(create_steps("instance=n1 regime=iops", 5, &[180.0]));
    assert_eq!(build_run(&series, true).lost_cpu_ratio, Some(0.2));
}

#[test]
fn unmeasured_file_system_prevents_excluding_storage() {
    for (cause, expected) in
        [("unmeasured_filesystem", JobOutcome::NotMeasured), ("warming_up", JobOutcome::NotStorage)]
    {
        let verdicts = vec![create_steps(&format!("instance=n1 regime=unknown cause={cause}"), 0, &[2.0; 3])];
        assert_eq!(build_run(&JobSeries { verdicts, ..create_job() }, true).get_outcome(), expected, "{cause}");
    }
}

#[test]
fn counters_from_before_first_sample_are_excluded() {
    let mut series = create_job();
    series.lost_cpu_seconds.push(create_steps("instance=n1 regime=stalled", 0, &[9000.0; 6]));
    series.bytes.push(create_steps("instance=oss1 fs=fs op=read", 0, &[500.0, 510.0, 520.0]));
    let run = build_run(&series, true);
    assert_eq!((run.is_partial, run.lost_cpu_seconds, run.allocated_cpu_seconds), (true, Some(0.0), Some(1320.0)));
    assert_eq!(run.traffic[0].read_bytes, 10.0);
}

#[test]
fn job_known_only_to_servers_has_traffic_and_saturations_while_it_was_active() {
    let series = JobSeries {
        grid: GRID,
        sample_counts: vec![create_steps("instance=oss1", 0, &[2.0; 3]), create_steps("instance=oss2", 0, &[2.0; 6])],
        allocated_cpus: Vec::new(),
        cpu_seconds: Vec::new(),
        wait_seconds: Vec::new(),
        lost_cpu_seconds: Vec::new(),
        bytes: ["oss1", "oss2"]
            .map(|node| create_steps(&format!("instance={node} fs=fs op=write"), 0, &[0.0, 8.0]))
            .into(),
        operations: vec![create_steps("instance=oss1 fs=fs op=write", 0, &[0.0, 2.0])],
        verdicts: vec![create_steps("instance=oss1 regime=iops kind=disk resource=sdb scope=shared", 2, &[2.0; 4])],
    };
    let run = build_run(&series, false);
    assert_eq!((run.get_outcome(), run.nodes.len(), run.wait_seconds), (JobOutcome::NotMeasured, 0, None));
    let expected = StorageTraffic { fs: Some("fs".into()), read_bytes: 0.0, written_bytes: 16.0, operations: 2.0 };
    assert_eq!(run.traffic, [expected]);
    let episode = &run.episodes[0];
    assert_eq!((&episode.steps, episode.node.as_deref(), episode.lost_cpu_seconds), (&(2..3), Some("oss1"), None));
}

#[test]
fn only_largest_episodes_are_retained_in_time_order() {
    let create_episode =
        |(start_ms, loss)| DelayEpisode { start_ms, lost_cpu_seconds: Some(loss), ..Default::default() };
    let mut episodes = Vec::from_iter((0..).zip([5.0, 1.0, 9.0, 7.0, 2.0, 8.0, 6.0]).map(create_episode));
    assert_eq!(episodes::retain_largest(&mut episodes), 2);
    assert_eq!(Vec::from_iter(episodes.iter().map(|episode| episode.start_ms)), [0, 2, 3, 5, 6]);
}

#[test]
fn consumer_named_briefly_or_outside_episode_is_not_listed() {
    let create_consumers = |values: [[f64; 6]; 3]| {
        let labels = ["9001", "brief", "earlier"]
            .map(|id| format!("instance=oss1 resource=sdb consumer_kind=job consumer={id}"));
        Vec::from_iter(labels.iter().zip(values).map(|(labels, values)| create_steps(labels, 0, &values)))
    };
    let counts = [[0.0, 0.0, 0.0, 2.0, 2.0, 2.0], [0.0, 0.0, 1.0, 0.0, 0.0, 0.0], [2.0, 2.0, 0.0, 0.0, 0.0, 0.0]];
    let server_verdict = "instance=oss1 regime=iops cause=own_load kind=disk resource=sdb scope=shared";
    let series = ResourceNodeSeries {
        grid: GRID,
        verdicts: vec![create_steps(server_verdict, 0, &[2.0; 6])],
        consumer_counts: create_consumers(counts),
        consumer_sums: create_consumers(counts.map(|counts| counts.map(|count| 0.75 * count))),
    };
    let mut episode = DelayEpisode {
        regime: Regime::Bandwidth,
        cause: Some(Cause::ExternalLoad),
        kind: Some(ResourceKind::Ost),
        resource: Some("fs-OST0003".into()),
        node: Some("oss1".into()),
        steps: 2..6,
        ..DelayEpisode::default()
    };
    series.attribute_episode(&mut episode);
    assert_eq!((episode.cause, episode.server_resource.as_deref()), (Some(Cause::OwnLoad), Some("sdb")));
    let consumers = Vec::from_iter(episode.top_consumers.iter().map(|consumer| (&*consumer.name, consumer.ratio)));
    assert_eq!(consumers, [("9001", 0.75)]);
}
