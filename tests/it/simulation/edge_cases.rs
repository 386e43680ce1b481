//! Tests the classifier with missing baselines, two days of saturation, clock changes, counter resets and canaries.

use ioregime::canary::status::{CanaryStatus, ProbeOperation};
use ioregime::regime::Regime::*;
use ioregime::regime::{Confidence, ResourceKind, ResourceLimit, ResourceScope};
use ioregime::sys::mounts::Mount;
use ioregime::workload::{WorkloadError, WorkloadErrorKind};

use super::*;

#[test]
fn start_during_saturation_is_tentative_without_stored_baselines_and_firm_with_them() {
    for device in [HDD, RAID, CLOUD_VOLUME, SSD] {
        let mut simulation = NodeSimulation::with_disk(device);
        // A device that is faster than the prior even with a queue has the counters of a wide device with headroom.
        let expected_regime = if device.is_rotational { Iops } else { Latency };
        let verdict = simulation.assert_regime_under_load(device.create_saturating_load(), &[expected_regime]);
        assert_eq!(verdict.confidence, Confidence::Tentative);
        simulation.assert_regime_under_load(device.create_light_load(4096), &[Healthy]);
        simulation.assert_regime_under_load(device.create_saturating_load(), &[Iops]);

        let stored_json = serde_json::to_string(simulation.monitor.get_baselines()).unwrap();
        simulation.monitor = Monitor::default();
        simulation.inputs.baselines = serde_json::from_str(&stored_json).unwrap();
        assert_eq!(simulation.assert_regime_within(6, &[Iops]).confidence, Confidence::Firm);
    }
}

#[test]
fn similar_requests_under_moderate_load_provide_baseline_latency() {
    let device = DeviceModel { unit_count: 4, ..CLOUD_VOLUME };
    let mut simulation = NodeSimulation::with_disk(device);
    simulation.assert_regime_under_load(
        SimulatedLoad::from_arrival_rate(0.5 * device.get_max_iops()).with_request_bytes(16_384),
        &[Healthy],
    );
    simulation.assert_regime_under_load(SimulatedLoad::from_job_count(14), &[Iops]);
}

#[test]
fn constant_rate_at_lower_queue_depth_yields_saturation_without_baseline() {
    for (high_job_count, low_job_count) in [(48, 12), (24, 10)] {
        let mut simulation = NodeSimulation::with_disk(DeviceModel { unit_count: 3, ..SSD });
        simulation.assert_regime_under_load(SimulatedLoad::from_job_count(high_job_count), &[Iops, Latency]);
        simulation.assert_regime_under_load(SimulatedLoad::from_job_count(low_job_count), &[Iops]);
        simulation.assert_regime_under_load(SimulatedLoad::from_job_count(1), &[Latency]);
    }
}

#[test]
fn request_size_between_two_learned_sizes_uses_interpolated_baseline() {
    let mut simulation = NodeSimulation::with_disk(SSD);
    for request_bytes in [4096, MIB] {
        simulation.assert_regime_under_load(SSD.create_light_load(request_bytes), &[Healthy]);
    }
    simulation.assert_regime_under_load(SimulatedLoad::from_job_count(5).with_request_bytes(MIB / 4), &[Bandwidth]);
}

#[test]
fn configured_limit_yields_firm_verdict_without_baseline() {
    let mut simulation = NodeSimulation::with_disk(NVME);
    simulation
        .inputs
        .limits
        .insert("sda".into(), ResourceLimit { iops: Some(NVME.get_max_iops()), ..ResourceLimit::default() });
    assert_eq!(
        simulation.assert_regime_under_load(SimulatedLoad::from_job_count(24), &[Iops]).confidence,
        Confidence::Firm
    );
}

#[test]
fn two_days_of_saturation_do_not_raise_baseline() {
    for (storage_type, starts_unloaded) in
        [(StorageType::Disk, true), (StorageType::Disk, false), (StorageType::Ost, true)]
    {
        let mut simulation = NodeSimulation::new(storage_type, HDD, 1);
        if starts_unloaded {
            simulation.assert_regime_under_load(HDD.create_light_load(4096), &[Healthy]);
        }
        simulation.assert_regime_under_load(HDD.create_saturating_load(), &[Iops]);
        for second in 0..2 * 86_400 {
            assert_eq!(
                simulation.advance_and_classify(1.0).assessment.verdict.regime,
                Iops,
                "expected regime iops for {storage_type:?} after {second} s of saturation"
            );
        }
    }
}

#[test]
fn late_samples_suspends_clock_steps_and_counter_resets_cause_no_degraded_regime() {
    const SAMPLE_GAPS_SECONDS: [f64; 4] = [0.5, 2.7, 9.0, 25.0];
    const CLOCK_STEPS_MS: [i64; 2] = [-7_200_000, 86_400_000];
    const SUSPEND_SECONDS: f64 = 3600.0;
    for storage_type in [StorageType::Disk, StorageType::Ost, StorageType::Nfs] {
        let mut simulation = NodeSimulation::new(storage_type, RAID, 1);
        simulation.assert_regime_under_load(SimulatedLoad::from_arrival_rate(300.0), &[Healthy]);
        for iteration in 0..40 {
            match iteration % 4 {
                0 => drop(simulation.advance_and_classify(SAMPLE_GAPS_SECONDS[iteration / 4 % 4])),
                1 => simulation.monotonic_seconds += SUSPEND_SECONDS,
                2 => simulation.wall_clock_offset_ms += CLOCK_STEPS_MS[iteration / 4 % 2],
                _ => {
                    *simulation.get_queue_mut(0) = SimulatedQueue::new(RAID, iteration as u64);
                    simulation.get_queue_mut(0).set_load(SimulatedLoad::from_arrival_rate(300.0));
                }
            }
            for verdict in simulation.collect_verdicts(8) {
                assert!(
                    matches!(verdict.regime, Healthy | Unknown),
                    "{storage_type:?}: expected healthy or unknown in iteration {iteration}, got {verdict:?}"
                );
            }
        }
        simulation.assert_regime_under_load(RAID.create_saturating_load(), &[Iops]);
        for gap_seconds in [2.7, 0.5, 9.0, 1.0] {
            let regime = simulation.advance_and_classify(gap_seconds).assessment.verdict.regime;
            assert_eq!(regime, Iops, "expected regime iops for {storage_type:?} after a sample gap of {gap_seconds} s");
        }
    }
}

#[test]
fn canary_detects_slow_and_stalled_storage_without_job_io() {
    let mut simulation = NodeSimulation::with_osts(RAID, 4);
    simulation.inputs.canaries =
        vec![CanaryStatus { name: "pool".into(), timeout_seconds: 5.0, ..CanaryStatus::default() }];
    let mut classify_probe = |latency_seconds: f64| {
        let canary = &mut simulation.inputs.canaries[0];
        canary.probe_count += 1;
        canary.last_seconds.insert(ProbeOperation::Command, latency_seconds);
        simulation.collect_verdicts(10).pop().unwrap().regime
    };
    let regimes = [0.02, 0.03, 0.02, 0.9, 0.02].map(&mut classify_probe);
    assert_eq!(regimes, [Idle; 5], "expected regime idle after each probe, including the single 0.9 s outlier");
    classify_probe(0.5);
    for probe_index in 0..1000 {
        assert_eq!(
            classify_probe(0.5),
            Iops,
            "expected regime iops at probe {probe_index}; a latency of 0.5 s must not become the baseline"
        );
    }
    assert_eq!(classify_probe(0.02), Idle);
    simulation.inputs.canaries[0].waiting_seconds = Some(5.0);
    assert_eq!(simulation.advance_and_classify(1.0).assessment.verdict.regime, Stalled);
}

#[test]
fn node_with_only_canary_io_is_idle() {
    for storage_type in [StorageType::Disk, StorageType::Ost, StorageType::Nfs] {
        let mut simulation = NodeSimulation::new(storage_type, RAID, 1);
        simulation.inputs.canaries = vec![CanaryStatus {
            name: "a".into(),
            timeout_seconds: 5.0,
            stream_bytes: 8 * MIB,
            ..CanaryStatus::default()
        }];
        simulation.assert_regime_under_load(SimulatedLoad::default(), &[Idle]);
        for (request_count, request_bytes) in [(1, 4096), (8, MIB), (1, 4096)] {
            let canary = &mut simulation.inputs.canaries[0];
            if request_bytes == MIB {
                canary.stream_count += 1;
            } else {
                canary.probe_count += 1;
            }
            let counters = &mut simulation.get_queue_mut(0).counters;
            counters.completed_count += request_count;
            counters.sent_count += request_count;
            counters.byte_count += request_count * request_bytes;
            counters.latency_nanos += request_count * 9_000_000;
            simulation.assert_regime_within(1, &[Idle]);
        }
    }
}

/// Returns a canary whose last probe timed out, on a mount of `fs_type` or without a `mount` for `None`.
fn create_timed_out_canary(fs_type: Option<&str>) -> CanaryStatus {
    CanaryStatus {
        path: Some("/data".into()),
        mount: fs_type.map(|fs_type| Mount { fs_type: fs_type.into(), device: "8:0".into(), ..Mount::default() }),
        timeout_seconds: 5.0,
        error: Some(WorkloadError::new(WorkloadErrorKind::Timeout, "")),
        ..CanaryStatus::default()
    }
}

#[test]
fn canary_timeout_yields_stall_with_node_scope_only_on_known_local_mount() {
    for (fs_type, expected_scope) in [
        (None, ResourceScope::Shared),
        (Some("fuse.eos"), ResourceScope::Shared),
        (Some("gfs2"), ResourceScope::Shared),
        (Some("ocfs2"), ResourceScope::Shared),
        (Some("virtiofs"), ResourceScope::Shared),
        (Some("overlay"), ResourceScope::Shared),
        (Some("xfs"), ResourceScope::Node),
    ] {
        let mut simulation = NodeSimulation::with_disk(RAID);
        // The disk source omits a disk without completed requests.
        let counters = &mut simulation.get_queue_mut(0).counters;
        counters.completed_count = 1;
        counters.sent_count = 1;
        simulation.inputs.canaries = vec![create_timed_out_canary(fs_type)];
        assert_eq!(
            simulation.assert_regime_within(1, &[Stalled]).scope,
            expected_scope,
            "expected verdict scope {expected_scope:?} for fs_type {fs_type:?}"
        );
    }
}

#[test]
fn canary_timeout_with_busy_disk_yields_stall_on_fuse_mount_and_latency_on_that_disk() {
    for (fs_type, expected_regime, expected_scope) in
        [("fuse.eos", Stalled, ResourceScope::Shared), ("xfs", Latency, ResourceScope::Node)]
    {
        let mut simulation = NodeSimulation::with_disk(RAID);
        simulation.assert_regime_under_load(SimulatedLoad::from_arrival_rate(300.0), &[Healthy]);
        simulation.inputs.canaries = vec![create_timed_out_canary(Some(fs_type))];
        let verdict = simulation.assert_regime_within(1, &[expected_regime]);
        assert_eq!(verdict.kind, Some(ResourceKind::Canary), "expected verdict kind Canary for fs_type {fs_type}");
        assert_eq!(verdict.scope, expected_scope, "expected verdict scope {expected_scope:?} for fs_type {fs_type}");
    }
}
