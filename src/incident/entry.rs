//! One incident in the daemon's memory: its record, and when the record and the recording are due to be saved.

use std::sync::Arc;

use jiff::Timestamp;

use super::Incident;
use super::capture::RecordingCapture;
use super::tracker::{IncidentSample, IncidentTracker};
use crate::config::IncidentSettings;
use crate::recording::RecordingRing;
use crate::regime::ConditionKind;
use crate::sys::clock::SampleTime;

/// The quiet time after which an incident that has not reached `IncidentSettings::min_duration` is discarded.
const MAX_UNLISTED_GAP_MS: u64 = 30_000;
/// The time between two saves of a changing incident while its recording runs.
const RECORDING_SAVE_INTERVAL_MS: u64 = 10_000;
/// The time between two saves of a changing incident after its recording has ended.
pub(super) const RECORD_SAVE_INTERVAL_MS: u64 = 60_000;
/// The minimum time for which a recording continues after the last affected sample.
const RECORDING_TAIL_MS: u64 = 10_000;

/// An incident with its tracker and its unsaved data.
#[derive(Default)]
pub(super) struct IncidentEntry {
    pub incident: Arc<Incident>,
    pub capture: RecordingCapture,
    /// Whether the incident has lasted `IncidentSettings::min_duration`. Only then is it shown and saved.
    pub is_listed: bool,
    /// Whether a previous process has stored the incident, which an incident of this process can then continue.
    pub is_from_store: bool,
    /// Whether the store has had a record of the incident.
    pub is_stored: bool,
    /// Whether the record must be saved.
    pub is_save_due: bool,
    /// `None` after the incident has been closed.
    tracker: Option<IncidentTracker>,
    has_changed_since_due: bool,
    /// The monotonic time at which `is_save_due` was last set.
    last_due_ms: Option<u64>,
}

impl IncidentEntry {
    /// Creates an open incident that starts at `time`, without samples.
    pub fn new(condition: Option<ConditionKind>, time: SampleTime) -> Self {
        let start = Timestamp::from_millisecond(time.unix_ms).unwrap_or_default().strftime("%Y%m%d-%H%M%S");
        let id = condition.map_or_else(|| start.to_string(), |kind| format!("{start}-{kind}"));
        Self {
            incident: Arc::new(Incident { id, start_ms: time.unix_ms, condition, ..Incident::default() }),
            capture: RecordingCapture::new(time.monotonic_ms),
            tracker: Some(IncidentTracker::new(time)),
            ..Self::default()
        }
    }

    /// Creates a closed entry. An incident without an end was open when the previous process was killed.
    pub fn from_stored_incident(mut incident: Arc<Incident>) -> Self {
        let is_save_due = incident.end_ms.is_none();
        Arc::make_mut(&mut incident).end_at_last_sample();
        Self { incident, is_listed: true, is_from_store: true, is_stored: true, is_save_due, ..Self::default() }
    }

    pub fn is_open(&self) -> bool {
        self.tracker.is_some()
    }

    pub fn needs_save(&self) -> bool {
        self.is_save_due || self.capture.has_released_chunks()
    }

    /// Returns whether the incident is open and has been quiet for too long to continue at the monotonic time `now_ms`.
    pub fn has_timed_out(&self, now_ms: u64, settings: &IncidentSettings) -> bool {
        let merge_gap_ms = settings.merge_gap.as_millis() as u64;
        let max_gap_ms = if self.is_listed { merge_gap_ms } else { merge_gap_ms.min(MAX_UNLISTED_GAP_MS) };
        self.tracker.as_ref().is_some_and(|tracker| now_ms.saturating_sub(tracker.last_active_ms) > max_gap_ms)
    }

    /// Adds `sample` to an open incident. `ring` must already contain the sample.
    pub fn add_sample(&mut self, sample: IncidentSample, ring: &mut RecordingRing, settings: &IncidentSettings) {
        let Some(tracker) = &mut self.tracker else { return };
        let now_ms = sample.time.monotonic_ms;
        let is_in_tail = self.capture.is_running() && now_ms <= tracker.last_active_ms + RECORDING_TAIL_MS;
        self.has_changed_since_due |= tracker.add_sample(&mut self.incident, sample) || is_in_tail;
        self.is_listed |= self.incident.active_seconds >= settings.min_duration.as_secs_f64();
        self.capture.collect_chunks(ring);

        let interval_ms = if self.capture.is_running() { RECORDING_SAVE_INTERVAL_MS } else { RECORD_SAVE_INTERVAL_MS };
        if self.last_due_ms.is_none_or(|last_due_ms| now_ms >= last_due_ms + interval_ms) && self.release_changes(ring)
        {
            self.last_due_ms = Some(now_ms);
        }
    }

    /// Ends an open incident at its latest affected sample.
    pub fn close_incident(&mut self, ring: &mut RecordingRing) {
        if self.tracker.take().is_some() {
            Arc::make_mut(&mut self.incident).end_at_last_sample();
            self.release_changes(ring);
            self.is_save_due = self.is_listed;
            self.capture.discard_held_chunks();
        }
    }

    /// Queues the record and the recording up to the latest sample for saving, and returns `true`, if the incident is
    /// listed and has changed.
    fn release_changes(&mut self, ring: &mut RecordingRing) -> bool {
        if !self.is_listed || !self.has_changed_since_due {
            return false;
        }
        if self.capture.is_running() {
            ring.finish_chunk();
            self.capture.collect_chunks(ring);
        }
        self.capture.release_chunks();
        self.has_changed_since_due = false;
        self.is_save_due = true;
        true
    }
}
