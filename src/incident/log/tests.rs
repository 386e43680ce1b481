//! Drives an `IncidentLog` and a store in a temporary directory on a simulated clock.

use std::fs;
use std::ops::ControlFlow;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::TempDir;

use super::*;
use crate::incident::{IncidentStore, create_test_verdict};
use crate::monitor::condition_group::create_test_conditions;
use crate::recording::{ReplayCompletionStatus, create_test_sample, create_test_time, replay_recording};
use crate::regime::{Condition, ConditionKind, NodeVerdict, Regime};
use crate::workload::create_test_directory;

const DAY_SECONDS: u64 = 86_400;

struct SimulatedDaemon {
    log: IncidentLog,
    store: IncidentStore,
    temp_dir: TempDir,
    second: u64,
    conditions: Vec<Condition>,
    /// The number of random bytes that each sample contains.
    random_byte_count: usize,
    is_store_hung: bool,
    rng: fastrand::Rng,
}

impl SimulatedDaemon {
    fn new() -> Self {
        let (temp_dir, directory) = create_test_directory();
        Self {
            log: IncidentLog::default(),
            store: IncidentStore { directory, path: temp_dir.path().into(), is_in_memory: false },
            temp_dir,
            second: 0,
            conditions: Vec::new(),
            random_byte_count: 0,
            is_store_hung: false,
            rng: fastrand::Rng::with_seed(1),
        }
    }

    fn run_for(&mut self, seconds: u64, regime: Regime) {
        let verdict = NodeVerdict { conditions: self.conditions.clone(), ..create_test_verdict(regime, 1.0) };
        for _ in 0..seconds {
            let mut recorded = create_test_sample(self.second);
            let mut random_bytes = vec![0; self.random_byte_count];
            self.rng.fill(&mut random_bytes);
            recorded.frame.set_file("proc/random", BASE64_STANDARD.encode(random_bytes));
            let sample = IncidentSample { time: recorded.time, verdict: &verdict, victims: &[] };
            self.log.add_sample(sample, self.log.settings.has_recordings.then_some(recorded));
            self.execute_requests();
            self.second += 1;
        }
    }

    /// Like `run_for` on a healthy node, but takes only the samples that have a checkpoint, and the last one.
    fn skip_quiet_seconds(&mut self, seconds: u64) {
        let last_second = self.second + seconds - 1;
        while self.second <= last_second {
            self.second = self.second.next_multiple_of(60).min(last_second);
            self.run_for(1, Regime::Healthy);
        }
    }

    fn execute_requests(&mut self) {
        while !self.is_store_hung
            && let Some(request) = self.log.take_request()
        {
            self.log.complete_request(&request, Ok(self.store.handle_request(&request).unwrap()));
        }
    }

    /// Discards the daemon's memory, and continues at the next multiple of 60 s, at which a sample has a checkpoint.
    fn kill_and_restart(&mut self) {
        self.log = IncidentLog::default();
        self.second = self.second.next_multiple_of(60);
    }

    fn load_stored_incidents(&self) -> Vec<Arc<Incident>> {
        self.store.handle_request(&StoreRequest::new_load()).unwrap().list.incidents
    }

    /// Returns the start and end second of each stored incident, which must equal the incidents in memory.
    #[track_caller]
    fn list_periods(&self) -> Vec<(i64, Option<i64>)> {
        let stored = self.load_stored_incidents();
        assert_eq!(stored, self.log.list_incidents().unwrap().incidents);
        stored.iter().map(|incident| (to_second(incident.start_ms), incident.end_ms.map(to_second))).collect()
    }

    fn measure_store_bytes(&self) -> u64 {
        fs::read_dir(&self.temp_dir).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum()
    }
}

fn to_second(unix_ms: i64) -> i64 {
    (unix_ms - create_test_time(0).unix_ms) / 1000
}

/// Returns the first and last second of the recording of `incident`, which must be complete and have no gap.
#[track_caller]
fn replay_period(incident: &Incident) -> (i64, i64) {
    let mut seconds = Vec::new();
    let status = replay_recording(fs::File::open(incident.recording.as_ref().unwrap()).unwrap(), |snapshot| {
        seconds.push(to_second(snapshot.sample.time.unix_ms));
        ControlFlow::Continue(())
    });
    assert_eq!(status.unwrap(), ReplayCompletionStatus::Complete);
    let end_second = to_second(incident.recording_end_ms.unwrap());
    assert_eq!(seconds, Vec::from_iter(seconds[0]..=end_second));
    (seconds[0], end_second)
}

#[test]
fn short_saturations_and_latency_are_not_incidents() {
    let mut daemon = SimulatedDaemon::new();
    for _ in 0..5 {
        daemon.run_for(4, Regime::Iops);
        daemon.run_for(40, Regime::Latency);
    }
    assert_eq!(daemon.list_periods(), []);
    assert_eq!(daemon.log.entries.len(), 0);
}

#[test]
fn flapping_regime_is_one_incident_with_one_recording() {
    let mut daemon = SimulatedDaemon::new();
    daemon.run_for(200, Regime::Idle);
    for quiet_seconds in [10, 10, 200, 299] {
        daemon.run_for(3, Regime::Iops);
        daemon.run_for(quiet_seconds, Regime::Healthy);
    }
    daemon.run_for(3, Regime::Stalled);
    daemon.run_for(300, Regime::Idle);
    daemon.run_for(5, Regime::Iops);
    daemon.run_for(30, Regime::Idle);
    assert_eq!(daemon.list_periods(), [(1034, Some(1038)), (200, Some(733))]);
    let incident = &daemon.load_stored_incidents()[1];
    assert_eq!((incident.verdict.regime, incident.episode_count), (Regime::Stalled, 5));
    assert_eq!(replay_period(incident), (120, 751));
}

#[test]
fn standing_condition_does_not_absorb_saturations() {
    let mut daemon = SimulatedDaemon::new();
    daemon.conditions = create_test_conditions(ConditionKind::TargetInactive, 1);
    for _ in 0..2 {
        daemon.run_for(1000, Regime::Idle);
        daemon.run_for(10, Regime::Iops);
    }
    let incidents = daemon.load_stored_incidents();
    let titles = Vec::from_iter(incidents.iter().map(|incident| incident.get_title()));
    assert_eq!(titles, ["iops on sda", "iops on sda", "target_inactive on fs-OST0000"]);
    assert_eq!((incidents[2].end_ms, replay_period(&incidents[2])), (None, (0, 904)));
}

#[test]
fn incident_that_continues_after_kill_is_listed_once() {
    for is_store_hung in [false, true] {
        let mut daemon = SimulatedDaemon::new();
        daemon.run_for(100, Regime::Idle);
        daemon.run_for(20, Regime::Stalled);
        daemon.kill_and_restart();
        daemon.is_store_hung = is_store_hung;
        daemon.run_for(30, Regime::Iops);
        daemon.run_for(600, Regime::Idle);
        daemon.is_store_hung = false;
        daemon.execute_requests();
        assert_eq!(daemon.list_periods(), [(100, Some(149))]);
        let incident = &daemon.load_stored_incidents()[0];
        assert_eq!((incident.verdict.regime, replay_period(incident)), (Regime::Stalled, (0, 114)));
    }
}

#[test]
fn incident_that_is_open_at_kill_ends_at_its_last_saved_sample() {
    let mut daemon = SimulatedDaemon::new();
    daemon.run_for(20, Regime::Iops);
    daemon.kill_and_restart();
    daemon.run_for(600, Regime::Idle);
    daemon.run_for(5, Regime::Iops);
    assert_eq!(daemon.list_periods(), [(660, None), (0, Some(14))]);
}

#[test]
fn shutdown_saves_end_and_recording_up_to_last_sample() {
    let mut daemon = SimulatedDaemon::new();
    daemon.run_for(20, Regime::Iops);
    daemon.log.stop_tracking();
    daemon.run_for(20, Regime::Iops);
    let [incident] = &daemon.load_stored_incidents()[..] else { panic!("expected 1 stored incident") };
    assert_eq!((incident.end_ms.map(to_second), replay_period(incident)), (Some(19), (0, 19)));
}

#[test]
fn failed_save_is_repeated_and_reported_until_it_succeeds() {
    let mut daemon = SimulatedDaemon::new();
    daemon.run_for(4, Regime::Iops);
    daemon.is_store_hung = true;
    daemon.run_for(1, Regime::Iops);
    let request = daemon.log.take_request().unwrap();
    // The worker has written the files, and has died before its response.
    daemon.store.handle_request(&request).unwrap();
    daemon.log.complete_request(&request, Err("failure".into()));
    assert_eq!(daemon.log.list_incidents().unwrap().store_error.as_deref(), Some("failure"));
    daemon.run_for(600, Regime::Idle);
    daemon.is_store_hung = false;
    daemon.execute_requests();
    assert_eq!(daemon.log.list_incidents().unwrap().store_error, None);
    assert_eq!(replay_period(&daemon.load_stored_incidents()[0]), (0, 14));
}

#[test]
fn failed_prune_is_repeated_and_its_error_is_cleared() {
    let mut daemon = SimulatedDaemon::new();
    daemon.run_for(1, Regime::Idle);
    daemon.log.apply_settings(IncidentSettings { max_bytes: 1 << 20, ..IncidentSettings::default() });
    let request = daemon.log.take_request().unwrap();
    daemon.log.complete_request(&request, Err("failure".into()));
    daemon.execute_requests();
    assert_eq!(daemon.log.list_incidents().unwrap().store_error, None);
}

#[test]
fn hung_store_bounds_memory_and_receives_every_record_later() {
    let mut daemon = SimulatedDaemon { random_byte_count: 15_000, is_store_hung: true, ..SimulatedDaemon::new() };
    for _ in 0..5 {
        daemon.run_for(400, Regime::Iops);
        daemon.run_for(310, Regime::Idle);
    }
    let unsaved_bytes: usize = daemon.log.entries.iter().map(|entry| entry.capture.count_unsaved_bytes()).sum();
    // The recordings end after the chunk that exceeds the limit.
    assert!(unsaved_bytes.abs_diff(MAX_UNSAVED_BYTES) < 1 << 20, "{unsaved_bytes} unsaved bytes");
    daemon.is_store_hung = false;
    daemon.execute_requests();
    assert_eq!(daemon.list_periods().len(), 5);
    assert_eq!(replay_period(&daemon.load_stored_incidents()[4]), (0, 414));
}

#[test]
fn removed_recording_is_not_recreated_with_missing_start() {
    let mut daemon = SimulatedDaemon::new();
    daemon.run_for(20, Regime::Iops);
    fs::remove_file(daemon.load_stored_incidents()[0].recording.as_ref().unwrap()).unwrap();
    daemon.run_for(20, Regime::Iops);
    assert_eq!(daemon.load_stored_incidents()[0].recording, None);
    assert_eq!(daemon.log.list_incidents().unwrap().incidents[0].recording, None);
}

#[test]
fn expired_incident_is_removed_on_quiet_node() {
    let mut daemon = SimulatedDaemon::new();
    daemon.run_for(20, Regime::Iops);
    daemon.second += 30 * DAY_SECONDS - 10;
    daemon.run_for(1, Regime::Idle);
    assert_eq!(daemon.list_periods().len(), 1);
    daemon.run_for(10, Regime::Idle);
    assert_eq!((daemon.list_periods().len(), daemon.measure_store_bytes()), (0, 0));
}

#[test]
fn recording_in_memory_ends_at_quarter_of_reduced_size_limit() {
    let mut daemon = SimulatedDaemon { random_byte_count: 15_000, ..SimulatedDaemon::new() };
    daemon.store.is_in_memory = true;
    daemon.run_for(300, Regime::Iops);
    let store_bytes = daemon.measure_store_bytes();
    assert!((1 << 20..=(2 << 20) + 4096).contains(&store_bytes), "the store has {store_bytes} bytes");
    assert!(replay_period(&daemon.load_stored_incidents()[0]).1 < 200);
}

#[test]
fn week_of_flapping_stays_within_limits() {
    let max_bytes = 2 << 20;
    let mut daemon = SimulatedDaemon { random_byte_count: 1000, ..SimulatedDaemon::new() };
    let settings = IncidentSettings { max_bytes, max_age: Duration::from_hours(5 * 24), ..Default::default() };
    daemon.log.apply_settings(settings);
    let mut max_store_bytes = 0;
    let mut max_incident_count = 0;
    while daemon.second < 7 * DAY_SECONDS {
        // The first day is one incident. On the other days, a quarter of the gaps exceed `merge_gap`.
        let max_quiet_seconds = if daemon.second < DAY_SECONDS { 299 } else { 400 };
        let (active_seconds, quiet_seconds) = (daemon.rng.u64(5..20), daemon.rng.u64(1..max_quiet_seconds));
        daemon.run_for(active_seconds, Regime::Iops);
        max_store_bytes = max_store_bytes.max(daemon.measure_store_bytes());
        daemon.skip_quiet_seconds(quiet_seconds);
        max_store_bytes = max_store_bytes.max(daemon.measure_store_bytes());
        max_incident_count = max_incident_count.max(daemon.log.entries.len());
        assert!(daemon.second > DAY_SECONDS || max_incident_count == 1, "{max_incident_count} incidents in one day");
    }
    for (seconds, regime) in [(400, Regime::Idle), (10, Regime::Iops), (400, Regime::Idle)] {
        daemon.run_for(seconds, regime);
    }
    assert!((max_bytes / 2..=max_bytes).contains(&max_store_bytes), "the store had {max_store_bytes} bytes");
    assert_eq!((max_incident_count, daemon.list_periods().len()), (MAX_INCIDENT_COUNT, MAX_INCIDENT_COUNT));
    let incidents = daemon.load_stored_incidents();
    assert!(replay_period(&incidents[0]).0 <= to_second(incidents[0].start_ms) - 60);
    assert_eq!(incidents[MAX_INCIDENT_COUNT - 1].recording, None);
}
