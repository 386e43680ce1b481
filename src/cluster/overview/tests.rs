//! Tests the grouping and the order of the causes.

use super::*;
use crate::cluster::query::create_test_series;

const SLOW_OST: &str = "regime=bandwidth kind=ost resource=fs-OST0003 fs=fs server=10.0.0.1@tcp scope=shared";

fn create_instant(labels: &str, value: f64) -> Series {
    create_test_series(labels, [(100, value)])
}

/// Returns the series of a cluster in which each of `verdicts` is the label set of one node's `regime_info`.
fn create_cluster(verdicts: &[String]) -> OverviewSeries {
    OverviewSeries {
        healthy_verdicts: vec![create_instant("instance=login regime=healthy", 1.0)],
        verdicts: verdicts.iter().map(|labels| create_instant(labels, 1.0)).collect(),
        ..OverviewSeries::default()
    }
}

fn list_verdicts(node_prefix: &str, node_count: usize, labels: &str) -> Vec<String> {
    (0..node_count).map(|index| format!("instance={node_prefix}{index} {labels}")).collect()
}

fn create_flooded_cluster(server_verdict: &str) -> OverviewSeries {
    let mut verdicts = list_verdicts("n", 5, &format!("{SLOW_OST} cause=external_load"));
    verdicts.push(format!("instance=oss1 kind=disk resource=sdb confidence=firm {server_verdict}"));
    let job_rates = [("9001", 60.0), ("(other)", 30.0), ("17", 8.0), ("18", 2.0)];
    OverviewSeries {
        remote_resources: vec![create_instant(SLOW_OST, 5.0)],
        served_targets: vec![create_instant("instance=oss1 fs=fs target=OST0003", 1.0)],
        consumers: vec![create_instant("instance=oss1 resource=sdb consumer_kind=job consumer=9001", 0.9)],
        job_byte_rates: job_rates.map(|(id, rate)| create_instant(&format!("fs=fs jobid={id}"), rate)).into(),
        waiting_tasks: [("n0".into(), 2.0), ("n1".into(), 1.5), ("oss1".into(), 50.0)].into(),
        ..create_cluster(&verdicts)
    }
}

#[test]
fn saturated_target_and_its_server_form_one_group_with_top_jobs() {
    let overview = build_overview(&create_flooded_cluster("regime=bandwidth cause=own_load scope=shared")).unwrap();
    let [group] = &overview.causes[..] else { panic!("expected one group, got {:?}", overview.causes) };
    assert_eq!(group.resources, ["fs-OST0003"]);
    assert_eq!((group.server_node.as_deref(), group.server_resource.as_deref()), (Some("oss1"), Some("sdb")));
    assert_eq!((group.cause, group.victim_count, group.waiting_tasks), (Some(Cause::OwnLoad), 5, Some(3.5)));
    assert_eq!(&*group.top_consumers[0].name, "9001");
    assert_eq!(
        Vec::from_iter(group.top_jobs.iter().map(|job| (&*job.jobid, job.ratio))),
        [("9001", 0.6), ("17", 0.08)]
    );
}

#[test]
fn slow_canary_and_latency_on_saturated_storage_are_its_victims() {
    let mut series = create_flooded_cluster("regime=bandwidth cause=own_load scope=shared");
    series.canary_storage = ["canary=a fs=fs", "canary=b fs=other"].map(|labels| create_instant(labels, 1.0)).into();
    for labels in [
        "instance=x regime=iops kind=canary resource=a",
        "instance=y regime=iops kind=canary resource=b",
        "instance=z regime=latency kind=ost resource=fs-OST0003",
    ] {
        series.verdicts.push(create_instant(labels, 1.0));
    }
    let overview = build_overview(&series).unwrap();
    let summary = overview.causes.iter().map(|group| (&*group.resources[0], group.victim_count));
    assert_eq!(Vec::from_iter(summary), [("fs-OST0003", 7), ("b", 1)]);
}

#[test]
fn saturated_system_disk_of_server_does_not_explain_its_target() {
    let overview = build_overview(&create_flooded_cluster("regime=iops cause=own_load scope=node")).unwrap();
    let summary = overview.causes.iter().map(|group| (&*group.resources[0], group.cause, group.top_consumers.len()));
    let expected = [("fs-OST0003", Some(Cause::ExternalLoad), 0), ("sdb", Some(Cause::OwnLoad), 1)];
    assert_eq!(Vec::from_iter(summary), expected);
}

#[test]
fn saturated_server_without_affected_clients_has_no_victims() {
    let mut series = create_flooded_cluster("regime=bandwidth cause=own_load scope=shared");
    series.remote_resources.clear();
    series.verdicts.drain(..5);
    let overview = build_overview(&series).unwrap();
    assert_eq!((overview.causes[0].victim_count, &*overview.causes[0].top_jobs[0].jobid), (0, "9001"));
}

#[test]
fn stalled_targets_of_one_server_form_one_group_during_failover() {
    let format_labels = |index, nid| format!("regime=stalled kind=ost fs=fs resource=fs-OST000{index} server={nid}");
    let verdicts = [list_verdicts("a", 6, &format_labels(0, "x")), list_verdicts("b", 1, &format_labels(1, "y"))];
    let counts = [(0, "x", 6.0), (1, "x", 5.0), (1, "y", 1.0)];
    let series = OverviewSeries {
        remote_resources: counts.map(|(index, nid, count)| create_instant(&format_labels(index, nid), count)).into(),
        ..create_cluster(&verdicts.concat())
    };
    let overview = build_overview(&series).unwrap();
    let [group] = &overview.causes[..] else { panic!("expected one group, got {:?}", overview.causes) };
    assert_eq!((group.resources.len(), group.server.as_deref(), group.victim_count), (2, Some("x"), 7));
}

#[test]
fn equal_nfs_mount_points_of_different_servers_form_separate_groups() {
    let labels =
        ["a", "b"].map(|server| format!("instance={server}1 regime=stalled kind=nfs resource=/home server={server}"));
    let remote_resources = labels.iter().map(|labels| create_instant(labels, 1.0)).collect();
    let overview = build_overview(&OverviewSeries { remote_resources, ..create_cluster(&labels) }).unwrap();
    assert_eq!(Vec::from_iter(overview.causes.iter().map(|group| group.nodes.join(","))), ["a1", "b1"]);
}

#[test]
fn cut_off_client_is_attributed_to_file_system() {
    let series = OverviewSeries {
        cut_off_clients: vec![create_instant("instance=n0 fs=fs", 4.0)],
        ..create_cluster(&list_verdicts("n", 1, "regime=stalled kind=ost resource=fs-OST0000 server=x"))
    };
    let overview = build_overview(&series).unwrap();
    let [group] = &overview.causes[..] else { panic!("expected one group, got {:?}", overview.causes) };
    assert_eq!((&*group.resources[0], group.kind, &group.server), ("fs", None, &None));
}

#[test]
fn groups_are_ordered_by_severity_and_then_by_victim_count() {
    let verdicts = [
        list_verdicts("latency", 9, "regime=latency cause=synchronous_io kind=disk resource=sda"),
        list_verdicts("iops", 2, "regime=iops cause=own_load kind=disk resource=sda"),
        list_verdicts("link", 4, "regime=network cause=link_full kind=link resource=eth0"),
        list_verdicts("stalled", 1, "regime=stalled cause=no_response kind=disk resource=sda"),
        list_verdicts("later", 20, "regime=regime_of_later_release"),
    ];
    let overview = build_overview(&create_cluster(&verdicts.concat())).unwrap();
    let summary = overview.causes.iter().map(|group| format!("{} {}", group.regime, group.victim_count));
    assert_eq!(Vec::from_iter(summary), ["stalled 1", "network 4", "iops 1", "iops 1", "latency 9", "unknown 20"]);
}

#[test]
fn prometheus_without_daemon_series_is_error() {
    let error = build_overview(&OverviewSeries::default()).unwrap_err();
    assert!(error.to_string().contains("no current ioregime_regime_info series"), "{error}");
}
