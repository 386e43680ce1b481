//! The state that the sampler writes and the HTTP server reads: the latest snapshot, the history, the incidents and the
//! settings.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::config::OutputSettings;
use crate::incident::IncidentList;
use crate::monitor::Snapshot;
use crate::monitor::history::RegimeHistory;

/// A snapshot older than this is served as stale: with the regime `unknown` and without its values.
const MAX_SNAPSHOT_AGE: Duration = Duration::from_secs(5);

/// Passes snapshots from the sampler thread to the HTTP thread.
pub struct SnapshotStore {
    /// The host name, or the file name of the recording if `is_replay` is set.
    pub title: String,
    /// Whether the snapshots come from a recording. Such snapshots never become stale.
    pub is_replay: bool,
    /// The downsampled `RegimeHistory` that `publish_snapshot` updates, for the plots of the status page.
    pub history: Mutex<RegimeHistory>,
    settings: Mutex<OutputSettings>,
    latest: Mutex<Option<PublishedSnapshot>>,
    incidents: Mutex<Option<Arc<IncidentList>>>,
}

#[derive(Clone)]
struct PublishedSnapshot {
    publish_time: Instant,
    snapshot: Arc<Snapshot>,
}

impl SnapshotStore {
    /// Creates a `SnapshotStore` whose `get_latest_snapshot` returns `None` until `publish_snapshot` is called.
    pub fn new(title: String, is_replay: bool, settings: OutputSettings) -> Self {
        Self {
            title,
            is_replay,
            history: Mutex::default(),
            settings: settings.into(),
            latest: Mutex::default(),
            incidents: Mutex::default(),
        }
    }

    /// Returns the settings with which responses are rendered.
    pub fn get_settings(&self) -> OutputSettings {
        *self.settings.lock()
    }

    /// Replaces the stored `OutputSettings` with `settings` after a configuration reload.
    pub fn set_settings(&self, settings: OutputSettings) {
        *self.settings.lock() = settings;
    }

    /// Returns the incidents, or `None` in a replay and while incidents are disabled.
    pub fn get_incidents(&self) -> Option<Arc<IncidentList>> {
        self.incidents.lock().clone()
    }

    /// Replaces the incidents. Cached responses include the new list after the next `publish_snapshot`.
    pub fn set_incidents(&self, incidents: Option<IncidentList>) {
        *self.incidents.lock() = incidents.map(Arc::new);
    }

    /// Makes `snapshot` the latest snapshot and appends it to `history`.
    pub fn publish_snapshot(&self, snapshot: Snapshot) {
        self.history.lock().push_snapshot(&snapshot);
        *self.latest.lock() = Some(PublishedSnapshot { publish_time: Instant::now(), snapshot: Arc::new(snapshot) });
    }

    /// Returns whether a snapshot was published within `MAX_SNAPSHOT_AGE`.
    pub fn has_fresh_snapshot(&self) -> bool {
        self.latest.lock().as_ref().is_some_and(|latest| latest.publish_time.elapsed() <= MAX_SNAPSHOT_AGE)
    }

    /// Returns the latest snapshot, converted to a stale one if its age exceeds `MAX_SNAPSHOT_AGE`.
    pub fn get_latest_snapshot(&self) -> Option<Arc<Snapshot>> {
        let PublishedSnapshot { publish_time, snapshot } = self.latest.lock().clone()?;
        let age = publish_time.elapsed();
        if age <= MAX_SNAPSHOT_AGE || self.is_replay {
            Some(snapshot)
        } else {
            Some(Arc::new(snapshot.to_stale(age.as_secs_f64())))
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::config::Config;
    use crate::monitor::{Monitor, SampleInputs};
    use crate::regime::Regime;
    use crate::sys::clock::SampleTime;
    use crate::sys::rootfs::MemoryRootFs;

    /// Returns an empty store with the default settings.
    pub fn create_store(is_replay: bool) -> SnapshotStore {
        SnapshotStore::new("node1".into(), is_replay, Config::default().get_output_settings())
    }

    /// Returns a snapshot with the regime `healthy` and no sources.
    pub fn create_snapshot() -> Snapshot {
        let mut root_fs = MemoryRootFs::default();
        let mut snapshot =
            Monitor::default().sample_and_classify(&mut root_fs, SampleTime::default(), false, SampleInputs::default());
        snapshot.assessment.verdict.regime = Regime::Healthy;
        snapshot
    }

    #[test]
    fn snapshot_above_max_age_is_stale_except_in_replay() {
        for (is_replay, expected_regime) in [(false, Regime::Unknown), (true, Regime::Healthy)] {
            let store = create_store(is_replay);
            store.publish_snapshot(create_snapshot());
            store.latest.lock().as_mut().unwrap().publish_time -= 2 * MAX_SNAPSHOT_AGE;
            assert!(!store.has_fresh_snapshot());
            assert_eq!(store.get_latest_snapshot().unwrap().assessment.verdict.regime, expected_regime);
        }
    }
}
