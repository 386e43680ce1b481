//! Seeded queueing simulations that drive the sources and the classifier. `SIMULATION_SEED` overrides the seed.

mod edge_cases;
mod files;
mod fleet_metrics;
mod queue;
mod regimes;

pub use queue::SimulatedLoad;

use ioregime::config::Config;
use ioregime::monitor::{Monitor, SampleInputs, Snapshot};
use ioregime::output::metrics;
use ioregime::regime::{NodeVerdict, Regime};
use ioregime::sys::clock::SampleTime;

use crate::support::MetricsScrape;
use files::{SimulatedRootFs, StorageType};
use queue::{DeviceModel, SimulatedQueue};

const HDD: DeviceModel =
    DeviceModel { access_seconds: 0.012, unit_count: 1, bytes_per_second: 120e6, is_rotational: true };
/// The model of a RAID array of eight hard disks, with a 7 ms access time and 600 MB/s of bandwidth.
pub const RAID: DeviceModel =
    DeviceModel { access_seconds: 0.007, unit_count: 8, bytes_per_second: 600e6, is_rotational: true };
const CLOUD_VOLUME: DeviceModel =
    DeviceModel { access_seconds: 0.002, unit_count: 6, bytes_per_second: 125e6, is_rotational: false };
const SSD: DeviceModel =
    DeviceModel { access_seconds: 0.000_3, unit_count: 8, bytes_per_second: 500e6, is_rotational: false };
const NVME: DeviceModel =
    DeviceModel { access_seconds: 0.000_08, unit_count: 16, bytes_per_second: 3e9, is_rotational: false };
const ALL_DEVICES: [DeviceModel; 5] = [HDD, RAID, CLOUD_VOLUME, SSD, NVME];
const MIB: u64 = 1 << 20;

/// The width of the uniform distribution of the sampling jitter, in seconds.
const JITTER_RANGE_SECONDS: f64 = 0.04;
/// The maximum time in seconds from a load change until the classifier reports the new regime.
const DETECTION_TIMEOUT_SECONDS: usize = 10;
/// The minimum time in seconds for which the classifier must keep reporting a detected regime.
const STABLE_SECONDS: usize = 10;

/// A node with simulated storage, and the monitor that classifies the node.
pub struct NodeSimulation {
    /// The kernel files, which are generated from the simulated queues.
    pub root_fs: SimulatedRootFs,
    /// The `Monitor` that samples and classifies `root_fs`.
    pub monitor: Monitor,
    /// The `SampleInputs` of the next sample. `baselines` is passed to one sample only.
    pub inputs: SampleInputs,
    /// The offset of the wall clock: Unix time minus monotonic time, in milliseconds.
    pub wall_clock_offset_ms: i64,
    monotonic_seconds: f64,
    rng: fastrand::Rng,
}

impl NodeSimulation {
    fn new(storage_type: StorageType, device: DeviceModel, queue_count: u64) -> Self {
        let seed: u64 = std::env::var("SIMULATION_SEED").map_or(1, |seed| seed.parse().unwrap());
        let queues = (0..queue_count).map(|index| SimulatedQueue::new(device, (seed << 20) + index)).collect();
        Self {
            root_fs: SimulatedRootFs { storage_type, queues, link_speed_mbit: None, unrelated_pressure_nanos: 0 },
            monitor: Monitor::default(),
            inputs: SampleInputs::default(),
            wall_clock_offset_ms: 1_800_000_000_000,
            monotonic_seconds: 0.0,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Creates a node with one local disk, `sda`.
    pub fn with_disk(device: DeviceModel) -> Self {
        Self::new(StorageType::Disk, device, 1)
    }

    /// Creates a Lustre client with `ost_count` OSTs.
    pub fn with_osts(device: DeviceModel, ost_count: u64) -> Self {
        Self::new(StorageType::Ost, device, ost_count)
    }

    /// Returns the queue of the disk, target or mount at `index`.
    pub fn get_queue_mut(&mut self, index: usize) -> &mut SimulatedQueue {
        &mut self.root_fs.queues[index]
    }

    /// Advances the simulation by `seconds` plus a jitter within `JITTER_RANGE_SECONDS`, and returns the new time.
    pub fn advance_time(&mut self, seconds: f64) -> SampleTime {
        let elapsed_seconds = seconds + JITTER_RANGE_SECONDS * (self.rng.f64() - 0.5);
        for queue in &mut self.root_fs.queues {
            queue.simulate_seconds(elapsed_seconds);
        }
        self.monotonic_seconds += elapsed_seconds;
        let monotonic_ms = (self.monotonic_seconds * 1e3) as u64;
        SampleTime { unix_ms: self.wall_clock_offset_ms + monotonic_ms as i64, monotonic_ms }
    }

    /// Advances the simulation by `seconds` plus jitter, and then collects and classifies one sample.
    pub fn advance_and_classify(&mut self, seconds: f64) -> Snapshot {
        let time = self.advance_time(seconds);
        let inputs = SampleInputs { baselines: self.inputs.baselines.take(), ..self.inputs.clone() };
        self.monitor.sample_and_classify(&mut self.root_fs, time, false, inputs)
    }

    /// Simulates one second, and returns the metrics of the new sample.
    fn advance_and_scrape(&mut self) -> MetricsScrape {
        MetricsScrape::from_exposition(metrics::encode_snapshot(
            &self.advance_and_classify(1.0),
            &Config::default().get_output_settings(),
        ))
    }

    /// Returns the verdicts of the next `sample_count` samples, which are one second apart.
    fn collect_verdicts(&mut self, sample_count: usize) -> Vec<NodeVerdict> {
        (0..sample_count).map(|_| self.advance_and_classify(1.0).assessment.verdict).collect()
    }

    /// Asserts that the regime is one of `expected_regimes` after `timeout_seconds`, and for `STABLE_SECONDS` more.
    /// Returns the last verdict.
    #[track_caller]
    fn assert_regime_within(&mut self, timeout_seconds: usize, expected_regimes: &[Regime]) -> NodeVerdict {
        let verdicts = self.collect_verdicts(timeout_seconds + STABLE_SECONDS);
        let regimes: Vec<_> = verdicts.iter().map(|verdict| verdict.regime).collect();
        let last_verdict = verdicts.last().unwrap();
        assert!(
            regimes[timeout_seconds - 1..].iter().all(|regime| expected_regimes.contains(regime)),
            "{:?} {:?}: expected {expected_regimes:?} within {timeout_seconds} s, got {regimes:?}\n{last_verdict:?}",
            self.root_fs.storage_type,
            self.root_fs.queues[0].device
        );
        last_verdict.clone()
    }

    /// Applies `load` to the first queue, and asserts that the regime becomes one of `expected_regimes`.
    #[track_caller]
    fn assert_regime_under_load(&mut self, load: SimulatedLoad, expected_regimes: &[Regime]) -> NodeVerdict {
        self.get_queue_mut(0).set_load(load);
        self.assert_regime_within(DETECTION_TIMEOUT_SECONDS, expected_regimes)
    }
}
