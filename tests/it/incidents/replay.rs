//! Runs the daemon's path from samples to stored incidents on a simulated clock, and compares the verdicts of each
//! stored recording with those that the daemon had.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use ioregime::config::IncidentSettings;
use ioregime::incident::{Incident, IncidentLog, IncidentSample, IncidentStore};
use ioregime::monitor::slow_poll::SlowPoller;
use ioregime::monitor::{Monitor, SampleInputs};
use ioregime::output::incident_text::list_victims;
use ioregime::recording::{RecordedSample, RecordingRootFs, ReplayCompletionStatus, replay_recording};
use ioregime::regime::{NodeVerdict, Regime};
use ioregime::sys::clock::SampleTime;
use ioregime::sys::rootfs::{MemoryRootFs, RootFs};
use tempfile::TempDir;

use crate::simulation::{NodeSimulation, RAID, SimulatedLoad};
use crate::support::*;

struct SimulatedDaemon {
    monitor: Monitor,
    slow_poller: SlowPoller,
    log: IncidentLog,
    sample_count: u64,
    directory: TempDir,
    /// The verdict of each sample, by `time_ms`.
    verdicts: BTreeMap<i64, NodeVerdict>,
}

impl SimulatedDaemon {
    fn new(directory: TempDir) -> Self {
        Self {
            monitor: Monitor::default(),
            slow_poller: SlowPoller::default(),
            log: IncidentLog::default(),
            sample_count: 0,
            directory,
            verdicts: BTreeMap::new(),
        }
    }

    /// Discards everything except the store, and the verdicts for the comparison.
    fn kill_and_restart(self) -> Self {
        Self { verdicts: self.verdicts, ..Self::new(self.directory) }
    }

    fn take_sample(&mut self, root_fs: &mut dyn RootFs, time: SampleTime) {
        let is_complete = self.sample_count.is_multiple_of(60);
        self.sample_count += 1;
        let is_saturated = self.verdicts.values().last().is_some_and(|last| last.regime.is_saturated_or_stalled());
        let slow_poll = self.slow_poller.run_poll_if_due(root_fs, time.get_monotonic_seconds(), is_saturated);
        let inputs = SampleInputs { slow_poll, ..SampleInputs::default() };
        let mut recorder = RecordingRootFs::new(root_fs);
        let sample = self.monitor.create_read_plan(is_complete).read_sample(&mut recorder, time);
        let checkpoint = is_complete.then(|| self.monitor.create_checkpoint(&sample));
        let snapshot = self.monitor.classify_sample(sample, inputs.clone());
        let verdict = &snapshot.assessment.verdict;
        self.log.add_sample(
            IncidentSample { time, verdict, victims: &list_victims(&snapshot) },
            Some(RecordedSample { time, is_complete, frame: recorder.frame, inputs, checkpoint }),
        );
        self.verdicts.insert(time.unix_ms, verdict.clone());
        self.execute_requests();
    }

    fn execute_requests(&mut self) {
        while let Some(request) = self.log.take_request() {
            let directory = File::open(&self.directory).unwrap().into();
            let store = IncidentStore { directory, path: self.directory.path().into(), is_in_memory: false };
            self.log.complete_request(&request, Ok(store.handle_request(&request).unwrap()));
        }
    }

    fn run_simulation(&mut self, simulation: &mut NodeSimulation, load: SimulatedLoad, seconds: u64) {
        simulation.get_queue_mut(0).set_load(load);
        for _ in 0..seconds {
            let time = simulation.advance_time(1.0);
            self.take_sample(&mut simulation.root_fs, time);
        }
    }

    fn list_incidents(&self) -> Vec<Arc<Incident>> {
        self.log.list_incidents().unwrap().incidents
    }

    /// Replays the recording of `incident`, and asserts that each verdict from the start of the incident has the
    /// daemon's diagnosis. Returns the replayed verdicts.
    #[track_caller]
    fn assert_replay_has_same_diagnoses(&self, incident: &Incident) -> Vec<NodeVerdict> {
        let mut replayed = Vec::new();
        let status = replay_recording(File::open(incident.recording.as_ref().unwrap()).unwrap(), |snapshot| {
            replayed.push(snapshot.assessment.verdict);
            ControlFlow::Continue(())
        });
        assert_eq!(status.unwrap(), ReplayCompletionStatus::Complete);
        for verdict in replayed.iter().filter(|verdict| verdict.time_ms >= incident.start_ms) {
            let second = (verdict.time_ms - incident.start_ms) / 1000;
            assert_eq!(format_diagnosis(verdict), format_diagnosis(&self.verdicts[&verdict.time_ms]), "at {second} s");
        }
        replayed
    }
}

/// Formats the fields of `verdict` that are not moving averages.
fn format_diagnosis(verdict: &NodeVerdict) -> String {
    let NodeVerdict { regime, cause, resource, scope, confidence, .. } = verdict;
    let consumers = Vec::from_iter(verdict.top_consumers.iter().map(|consumer| &consumer.name));
    let conditions = Vec::from_iter(verdict.conditions.iter().map(|condition| (condition.kind, &condition.resource)));
    format!("{regime} {cause:?} {resource:?} {scope} {confidence} {consumers:?} {conditions:?}")
}

#[test]
fn flood_is_listed_once_after_restart_and_replays_to_same_verdicts() {
    for mut simulation in [NodeSimulation::with_disk(RAID), NodeSimulation::with_osts(RAID, 1000)] {
        let mut daemon = SimulatedDaemon::new(create_temp_dir());
        // The recording starts after this load, so a replay knows its latency only from the checkpoint.
        daemon.run_simulation(&mut simulation, RAID.create_light_load(4096), 100);
        daemon.run_simulation(&mut simulation, SimulatedLoad::default(), 150);
        daemon.run_simulation(&mut simulation, RAID.create_saturating_load(), 60);
        daemon.run_simulation(&mut simulation, SimulatedLoad::default(), 30);
        let mut daemon = daemon.kill_and_restart();
        daemon.run_simulation(&mut simulation, SimulatedLoad::default(), 600);

        let [incident] = &daemon.list_incidents()[..] else { panic!("expected 1 in {:?}", daemon.list_incidents()) };
        assert_eq!(incident.verdict.regime, Regime::Iops);
        assert_eq!(incident.verdict, daemon.verdicts[&incident.verdict.time_ms]);
        assert!((45.0..70.0).contains(&incident.get_duration_seconds()), "duration of {incident:?}");
        let replayed = daemon.assert_replay_has_same_diagnoses(incident);
        assert!((60_000..122_000).contains(&(incident.start_ms - replayed[0].time_ms)), "start of the recording");
        assert!(replayed.last().unwrap().time_ms >= incident.last_seen_ms, "the recording ends before {incident:?}");
    }
}

/// Returns the samples of a reference recording in which each sample has all files, by Unix time.
fn read_frames(name: &str) -> BTreeMap<i64, MemoryRootFs> {
    let file = File::open(get_project_path(&format!("recordings/{name}.tar.zst"))).unwrap();
    let mut frames = BTreeMap::<i64, MemoryRootFs>::new();
    for entry in tar::Archive::new(zstd::Decoder::new(file).unwrap()).entries().unwrap() {
        let mut entry = entry.unwrap();
        if entry.header().entry_type().is_file() {
            let entry_path = entry.path().unwrap().to_str().unwrap().to_owned();
            let (unix_ms, path) = entry_path.split_once('/').unwrap();
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes).unwrap();
            frames.entry(unix_ms.parse().unwrap()).or_default().set_file(path, String::from_utf8_lossy(&bytes));
        }
    }
    frames
}

#[test]
fn incident_of_real_flood_names_culprit_and_victim() {
    const FLOOD_END_MS: i64 = 1_799_424_735_194;
    let mut daemon = SimulatedDaemon::new(create_temp_dir());
    for (unix_ms, mut frame) in read_frames("host-cgroups-a").into_iter().take_while(|(ms, _)| *ms <= FLOOD_END_MS) {
        daemon.take_sample(&mut frame, SampleTime { unix_ms, monotonic_ms: unix_ms as u64 });
    }
    let [incident] = &daemon.list_incidents()[..] else { panic!("expected 1 in {:?}", daemon.list_incidents()) };
    assert_eq!(incident.get_title(), "iops on vdb");
    assert_eq!(Vec::from_iter(incident.verdict.top_consumers.iter().map(|consumer| &*consumer.name)), ["4712"]);
    assert_eq!(Vec::from_iter(incident.victims.iter().map(|victim| &*victim.id)), ["4711"]);
}

#[test]
fn incidents_of_reference_recordings_replay_to_same_verdicts() {
    let mut incident_count = 0;
    let mut sample_count = 0;
    for file_name in list_file_names(&get_project_path("recordings")) {
        // The recordings from the guests have partial samples.
        let Some(name) = file_name.strip_suffix(".tar.zst").filter(|name| !name.starts_with("guest-")) else {
            continue;
        };
        let frames = read_frames(name);
        let start_ms = *frames.keys().next().unwrap();
        let mut daemon = SimulatedDaemon::new(create_temp_dir());
        // The short gap separates the phases, so that their recordings start at later checkpoints.
        daemon.log.apply_settings(IncidentSettings { merge_gap: Duration::from_secs(2), ..Default::default() });
        for (unix_ms, mut frame) in frames {
            daemon.take_sample(&mut frame, SampleTime { unix_ms, monotonic_ms: unix_ms as u64 });
        }
        for incident in daemon.list_incidents() {
            println!("{name}: {}", incident.get_title());
            let replayed = daemon.assert_replay_has_same_diagnoses(&incident);
            if replayed[0].time_ms > start_ms {
                incident_count += 1;
                sample_count += replayed.iter().filter(|verdict| verdict.time_ms >= incident.start_ms).count();
            }
        }
    }
    println!("{incident_count} incidents with {sample_count} samples were replayed from a later checkpoint");
    assert!(incident_count >= 20, "only {incident_count} recordings start at a later checkpoint");
}
