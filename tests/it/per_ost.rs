//! Tests the `per_ost` canary, with subdirectories as mock OSTs. The test with blocked disk I/O is in `system`.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use ioregime::canary::status::{CanaryStatus, OstProbe};
use ioregime::config::Config;
use ioregime::output::metrics;
use ioregime::output::status::CanaryReport;
use ioregime::regime::{Regime, ResourceScope};
use ioregime::workload::{WorkloadError, WorkloadErrorKind};

use crate::simulation::{NodeSimulation, RAID};
use crate::support::*;

/// Creates `ost_count` mock OSTs in `directory`, and returns the configuration of a canary that reads them.
pub fn create_mock_osts(directory: &Path, ost_count: usize) -> String {
    for ost_index in 0..ost_count {
        fs::create_dir_all(directory.join("per_ost.d").join(format_ost_name(ost_index))).unwrap();
    }
    format!("[[canary]]\nname = 'a'\npath = {directory:?}\nper_ost = true\n")
}

fn format_ost_name(ost_index: usize) -> String {
    format!("fs-OST{ost_index:04x}")
}

#[test]
fn per_ost_canary_reads_every_ost_and_reports_corrupt_ost() {
    let directory = create_temp_dir();
    let config = create_mock_osts(directory.path(), 6);
    write_file(directory.path().join("per_ost.d/fs-OST0004/ioregime-shared"), "corrupt");
    let daemon = DaemonProcess::start_with_config(&config);
    daemon.wait_for_metric("canary_osts", &["state=ok"], |ost_count| ost_count == 5.0);
    daemon.wait_for_metric("canary_osts", &["state=failed"], |ost_count| ost_count == 1.0);
    let scrape = daemon.scrape_metrics();
    assert_eq!(scrape.sum_series("canary_ost_success", &[]), Some(5.0));
    assert_eq!(scrape.sum_series("canary_ost_success", &["target=OST0004"]), Some(0.0));
    assert_contains(
        &daemon.fetch_status()["canaries"][0]["summary"].to_string(),
        "OSTs: 1 failed (fs-OST0004: data mismatch in ioregime-shared at offset 0",
    );
}

#[test]
fn slow_or_stalled_ost_is_named_with_server_and_skipped_ost_is_not_successful() {
    let mut simulation = NodeSimulation::with_osts(RAID, 16);
    let now_ms = simulation.advance_time(100.0).monotonic_ms;
    let healthy_probe = OstProbe { ended_ms: Some(now_ms - 9000), seconds: Some(0.01), ..OstProbe::default() };
    let blocked_probe = OstProbe { started_ms: Some(now_ms - 8000), ..healthy_probe.clone() };
    for (degraded_probe, expected_regime, expected_success_count) in [
        (OstProbe { seconds: Some(0.4), slow_read_count: 4, ..healthy_probe.clone() }, Regime::Idle, 16.0),
        (OstProbe { seconds: Some(0.4), slow_read_count: 5, ..healthy_probe.clone() }, Regime::Iops, 16.0),
        (OstProbe { has_reached_ost: true, ..blocked_probe.clone() }, Regime::Stalled, 15.0),
        (OstProbe { has_reached_ost: false, ..blocked_probe }, Regime::Idle, 15.0),
        (OstProbe { ended_ms: Some(now_ms - 70_000), ..healthy_probe.clone() }, Regime::Idle, 15.0),
    ] {
        let ost_probes = (0..16).map(|ost_index| {
            let probe = if ost_index == 9 { &degraded_probe } else { &healthy_probe };
            (format_ost_name(ost_index).into(), probe.clone())
        });
        simulation.inputs.canaries = vec![CanaryStatus {
            timeout_seconds: 5.0,
            ost_probes: Arc::new(ost_probes.collect()),
            ..Default::default()
        }];
        simulation.advance_and_classify(1.0);
        let snapshot = simulation.advance_and_classify(1.0);

        let verdict = &snapshot.assessment.verdict;
        assert_eq!(verdict.regime, expected_regime);
        if expected_regime != Regime::Idle {
            assert_eq!(verdict.resource.as_deref(), Some("fs-OST0009"));
            assert_eq!(verdict.server.as_deref(), Some("10.0.0.1@tcp"));
        }
        let scrape = MetricsScrape::from_exposition(metrics::encode_snapshot(
            &snapshot,
            &Config::default().get_output_settings(),
        ));
        assert_eq!(scrape.sum_series("canary_ost_success", &[]), Some(expected_success_count));
    }
}

#[test]
fn per_ost_reads_of_thousand_osts_keep_regime_idle() {
    const READS_PER_SECOND: usize = 20;
    let mut simulation = NodeSimulation::with_osts(RAID, 1000);
    simulation.inputs.canaries = vec![CanaryStatus { timeout_seconds: 5.0, ..CanaryStatus::default() }];
    for second in 0..120 {
        let snapshot = simulation.advance_and_classify(1.0);
        if second > 0 {
            assert_eq!(snapshot.assessment.verdict.regime, Regime::Idle, "regime at second {second}");
        }
        for read_index in 0..READS_PER_SECOND {
            let ost_index = (second * READS_PER_SECOND + read_index) * 7 % 1000;
            let counters = &mut simulation.get_queue_mut(ost_index).counters;
            counters.completed_count += 1;
            counters.sent_count += 1;
            counters.latency_nanos += 300_000;
            let probe = OstProbe { ended_ms: Some(snapshot.sample.time.monotonic_ms + 100), ..Default::default() };
            Arc::make_mut(&mut simulation.inputs.canaries[0].ost_probes)
                .insert(format_ost_name(ost_index).into(), probe);
        }
    }
}

#[test]
fn drained_ost_without_file_is_skipped_and_not_degraded() {
    let error = WorkloadError::new(WorkloadErrorKind::NoCreate, "no file to read");
    let probe = OstProbe { ended_ms: Some(0), error: Some(error), ..OstProbe::default() };
    let canary =
        CanaryStatus { ost_probes: Arc::new([("fs-OST0001".into(), probe)].into()), ..CanaryStatus::default() };
    let report = CanaryReport::new(&canary, ResourceScope::Shared, 0);
    assert_eq!(report.degraded_ost_count, 0);
    assert_contains(&report.summary, "1 skipped (fs-OST0001: no file to read)");
}
