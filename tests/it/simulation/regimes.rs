//! Tests the detection of each regime, on devices from a hard disk to NVMe.

use ioregime::regime::Regime::*;
use ioregime::regime::{Confidence, ResourceScope};

use super::*;
use crate::support::assert_contains;

fn assert_regime_sequence(storage_type: StorageType) {
    for device in ALL_DEVICES {
        let mut simulation = NodeSimulation::new(storage_type, device, 1);
        simulation.assert_regime_under_load(SimulatedLoad::default(), &[Idle]);
        simulation.assert_regime_under_load(device.create_light_load(4096), &[Healthy]);
        simulation.assert_regime_under_load(SimulatedLoad::from_job_count(1), &[Latency]);
        let verdict = simulation.assert_regime_under_load(device.create_saturating_load(), &[Iops]);
        assert_eq!(verdict.confidence, Confidence::Firm);
        assert_eq!(
            verdict.scope,
            if storage_type == StorageType::Disk { ResourceScope::Node } else { ResourceScope::Shared }
        );
        assert_contains(&verdict.evidence, "reads/s of 4 KiB");
        assert_contains(&verdict.evidence, "latency rose from");
        simulation.assert_regime_under_load(SimulatedLoad::from_arrival_rate(0.3 * device.get_max_iops()), &[Healthy]);
        simulation.assert_regime_under_load(device.create_light_load(MIB), &[Healthy]);
        simulation.assert_regime_under_load(SimulatedLoad::from_job_count(32).with_request_bytes(MIB), &[Bandwidth]);
        simulation.get_queue_mut(0).set_frozen(true);
        simulation.assert_regime_within(10, &[Stalled]);
        simulation.get_queue_mut(0).set_frozen(false);
        simulation.assert_regime_under_load(device.create_light_load(4096), &[Healthy]);
        simulation.assert_regime_under_load(SimulatedLoad::default(), &[Idle]);
    }
}

#[test]
fn disk_under_changing_load_reaches_each_regime() {
    assert_regime_sequence(StorageType::Disk);
}

#[test]
fn ost_under_changing_load_reaches_each_regime() {
    assert_regime_sequence(StorageType::Ost);
}

#[test]
fn nfs_mount_under_changing_load_reaches_each_regime() {
    assert_regime_sequence(StorageType::Nfs);
}

#[test]
fn mdt_under_changing_load_reaches_metadata_and_stalled() {
    for device in [RAID, CLOUD_VOLUME, SSD] {
        let mut simulation = NodeSimulation::new(StorageType::Mdt, device, 1);
        simulation.assert_regime_under_load(device.create_light_load(0), &[Healthy]);
        simulation.assert_regime_under_load(SimulatedLoad::from_job_count(1).with_request_bytes(0), &[Latency]);
        let verdict =
            simulation.assert_regime_under_load(device.create_saturating_load().with_request_bytes(0), &[Metadata]);
        assert_eq!(verdict.resource.as_deref(), Some("fs-MDT0000"));
        simulation.get_queue_mut(0).set_frozen(true);
        simulation.assert_regime_within(10, &[Stalled]);
    }
}

#[test]
fn reached_rpc_limit_yields_client_regime_only_if_server_is_unsaturated() {
    for device in [RAID, CLOUD_VOLUME, SSD, NVME] {
        let mut simulation = NodeSimulation::with_osts(device, 1);
        simulation.assert_regime_under_load(device.create_light_load(4096), &[Healthy]);
        simulation.get_queue_mut(0).max_in_flight = 4;
        let verdict = simulation.assert_regime_under_load(SimulatedLoad::from_job_count(32), &[Client]);
        assert_contains(&verdict.advice, "osc.fs-OST0000-*.max_rpcs_in_flight=8");
        assert_eq!(verdict.scope, ResourceScope::Node);
        simulation.get_queue_mut(0).max_in_flight = 5 * device.unit_count as u64;
        simulation.assert_regime_under_load(device.create_saturating_load(), &[Iops]);
    }
}

#[test]
fn saturated_link_with_slow_target_yields_network_regime() {
    for speed_mbit in [100, 1000, 25_000] {
        let device = DeviceModel { bytes_per_second: f64::from(speed_mbit) * 1e6 / 8.0 * 0.95, ..SSD };
        let mut simulation = NodeSimulation::with_osts(device, 1);
        simulation.root_fs.link_speed_mbit = Some(speed_mbit);
        simulation.assert_regime_under_load(device.create_light_load(MIB), &[Healthy]);
        let verdict =
            simulation.assert_regime_under_load(SimulatedLoad::from_job_count(16).with_request_bytes(MIB), &[Network]);
        assert_eq!(verdict.resource.as_deref(), Some("eth0"));
    }
}

#[test]
fn deep_unsaturated_queue_is_healthy_despite_unrelated_pressure() {
    for (unrelated_pressure, min_healthy_count) in [(0.0, 300), (0.9, 270)] {
        for device in [DeviceModel { unit_count: 64, ..RAID }, DeviceModel { unit_count: 64, ..CLOUD_VOLUME }, RAID] {
            let mut simulation = NodeSimulation::with_disk(device);
            simulation.assert_regime_under_load(device.create_light_load(4096), &[Healthy]);
            simulation.get_queue_mut(0).set_load(SimulatedLoad::from_arrival_rate(0.25 * device.get_max_iops()));
            let mut healthy_count = 0;
            for second in 0..300 {
                simulation.root_fs.unrelated_pressure_nanos = (unrelated_pressure * 1e9) as u64 * second;
                healthy_count += u32::from(simulation.advance_and_classify(1.0).assessment.verdict.regime == Healthy);
            }
            assert!(
                healthy_count >= min_healthy_count,
                "{device:?} with unrelated pressure {unrelated_pressure}: {healthy_count} of 300 samples are healthy, \
                 expected at least {min_healthy_count}"
            );
        }
    }
}

#[test]
fn light_load_with_short_bursts_for_hours_is_not_saturation() {
    for (storage_type, device, hour_count) in [
        (StorageType::Disk, RAID, 24),
        (StorageType::Disk, HDD, 24),
        (StorageType::Disk, CLOUD_VOLUME, 3),
        (StorageType::Ost, RAID, 6),
        (StorageType::Nfs, RAID, 6),
    ] {
        let mut simulation = NodeSimulation::new(storage_type, device, 1);
        while simulation.monotonic_seconds < f64::from(hour_count * 3600) {
            let request_bytes = 4096 << simulation.rng.u32(0..9);
            let service_seconds =
                request_bytes as f64 / device.bytes_per_second + device.access_seconds / device.unit_count as f64;
            let max_rate = device.get_max_iops().min(1.0 / service_seconds);
            let light_loads = [
                SimulatedLoad::default(),
                device.create_light_load(request_bytes),
                SimulatedLoad::from_arrival_rate(0.4 * max_rate * simulation.rng.f64() + 0.1)
                    .with_request_bytes(request_bytes),
            ];
            let light_load = light_loads[simulation.rng.usize(..3)];
            let light_seconds = simulation.rng.usize(6..60);
            let burst_load = device.create_saturating_load().with_request_bytes(request_bytes.min(65_536));
            let burst_seconds = simulation.rng.usize(1..=2);
            for (load, seconds) in [(light_load, light_seconds), (burst_load, burst_seconds)] {
                simulation.get_queue_mut(0).set_load(load);
                for verdict in simulation.collect_verdicts(seconds) {
                    assert!(
                        !verdict.regime.is_saturated_or_stalled(),
                        "{storage_type:?} {device:?} {light_load:?}: expected no saturation or stall at {:.0} s, \
                         got {verdict:?}",
                        simulation.monotonic_seconds
                    );
                }
            }
        }
    }
}

#[test]
fn one_degraded_ost_of_1000_is_detected_within_25_seconds() {
    let light_load = SimulatedLoad::from_arrival_rate(4.0);
    let mut simulation = NodeSimulation::with_osts(RAID, 1000);
    for ost_index in 0..1000 {
        simulation.get_queue_mut(ost_index).set_load(light_load);
    }
    simulation.assert_regime_within(40, &[Healthy]);
    for (ost_index, regime) in [(0x2a7, Iops), (0x13, Stalled), (0x3e0, Iops)] {
        let external_job_count = if regime == Iops { 100 } else { 0 };
        simulation.get_queue_mut(ost_index).set_load(SimulatedLoad { external_job_count, ..light_load });
        simulation.get_queue_mut(ost_index).set_frozen(regime == Stalled);
        let verdict = simulation.assert_regime_within(25, &[regime]);
        assert_eq!(verdict.resource.as_deref(), Some(&*format!("fs-OST{ost_index:04x}")));

        let scrape = simulation.advance_and_scrape();
        assert!(scrape.len() < 150, "the scrape has {} series, expected fewer than 150", scrape.len());
        let median_seconds = scrape.sum_series("lustre_median_latency_seconds", &[]).unwrap();
        assert!(median_seconds < 0.01, "the median latency is {median_seconds} s, expected less than 0.01 s");
        assert_eq!(scrape.find_series("lustre_import_state", &[&format!("target=OST{ost_index:04x}")]).len(), 1);

        simulation.get_queue_mut(ost_index).set_load(light_load);
        simulation.get_queue_mut(ost_index).set_frozen(false);
        simulation.assert_regime_within(25, &[Healthy]);
    }
}

#[test]
fn stalled_targets_of_one_server_are_reported_with_server_name() {
    let mut simulation = NodeSimulation::with_osts(RAID, 24);
    for ost_index in 0..24 {
        simulation.get_queue_mut(ost_index).set_load(SimulatedLoad::from_arrival_rate(4.0));
    }
    simulation.assert_regime_within(10, &[Healthy]);
    for ost_index in 8..16 {
        simulation.get_queue_mut(ost_index).set_frozen(true);
    }
    let verdict = simulation.assert_regime_within(10, &[Stalled]);
    assert_contains(&verdict.evidence, "8 targets on server 10.0.0.1@tcp are stalled.");
}

#[test]
fn client_with_sparse_requests_detects_saturation_by_other_nodes() {
    for storage_type in [StorageType::Ost, StorageType::Nfs] {
        for device in [HDD, RAID, CLOUD_VOLUME, SSD] {
            for (request_bytes, regime) in [(4096, Iops), (16_384, Iops), (MIB, Bandwidth), (4 * MIB, Bandwidth)] {
                let mut simulation = NodeSimulation::new(storage_type, device, 1);
                let sparse_load = SimulatedLoad {
                    think_seconds: 3.0,
                    ..SimulatedLoad::from_job_count(1).with_request_bytes(request_bytes)
                };
                simulation.get_queue_mut(0).set_load(sparse_load);
                // Only a long history shows that a latency below the prior is more than a cache miss.
                simulation.collect_verdicts(1000);
                simulation.assert_regime_within(1, &[Healthy]);
                let external_job_count = if request_bytes < MIB { 40 * device.unit_count } else { 48 };
                simulation.get_queue_mut(0).set_load(SimulatedLoad { external_job_count, ..sparse_load });
                assert_contains(&simulation.assert_regime_within(20, &[regime]).advice, "other nodes");
                simulation.assert_regime_under_load(sparse_load, &[Healthy]);
            }
        }
    }
}

#[test]
fn alternating_server_cache_hits_and_misses_yield_no_saturation() {
    const CACHE_HIT_SECONDS: f64 = 0.000_3;
    for storage_type in [StorageType::Ost, StorageType::Nfs] {
        let mut simulation = NodeSimulation::new(storage_type, RAID, 1);
        simulation.get_queue_mut(0).set_load(SimulatedLoad { think_seconds: 0.5, ..SimulatedLoad::from_job_count(1) });
        // The phases are 30 s of cache hits, 1 s of cache misses, and then alternating phases of `random_durations`.
        let random_durations: Vec<_> = (0..100).map(|_| simulation.rng.usize(1..60)).collect();
        for (phase_index, seconds) in [30, 1].into_iter().chain(random_durations).enumerate() {
            simulation.get_queue_mut(0).device.access_seconds =
                if phase_index % 2 == 0 { CACHE_HIT_SECONDS } else { RAID.access_seconds };
            for verdict in simulation.collect_verdicts(seconds) {
                assert!(
                    !verdict.regime.is_saturated_or_stalled(),
                    "{storage_type:?}: expected no saturation or stall in phase {phase_index}, got {verdict:?}"
                );
            }
        }
    }
}
