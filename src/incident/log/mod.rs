//! The incidents of the running daemon. The sampler thread adds samples, and another task takes the requests for the
//! store and returns their results. This module has no clock and no I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::capture::RecordingCapture;
use super::entry::IncidentEntry;
use super::protocol::{EncodedChunk, IncidentUpdate, StoreLimits, StoreOperation, StoreRequest, StoreResponse};
use super::store::MAX_INCIDENT_COUNT;
use super::tracker::IncidentSample;
use super::{Incident, IncidentList};
use crate::config::IncidentSettings;
use crate::recording::{RecordedSample, RecordingRing};

/// The total size of the unsaved chunks at which the running recordings end. The store may be hung for days.
const MAX_UNSAVED_BYTES: usize = 16 << 20;

/// Opens, merges and closes incidents, and tracks what the store lacks.
#[derive(Default)]
pub struct IncidentLog {
    settings: IncidentSettings,
    ring: RecordingRing,
    /// The entries, the oldest first.
    entries: Vec<IncidentEntry>,
    /// Whether the stored incidents have been loaded. Nothing is saved earlier, because it may continue one of them.
    is_loaded: bool,
    /// Whether the store must apply its limits, although no incident needs a save.
    is_prune_due: bool,
    /// The Unix time of the latest sample.
    now_ms: i64,
    /// The error of the latest store request.
    request_error: Option<String>,
    /// The description of the stored records that could not be loaded.
    load_warning: Option<String>,
}

impl IncidentLog {
    /// Replaces the settings. Disabling incidents closes the open ones.
    pub fn apply_settings(&mut self, settings: IncidentSettings) {
        self.is_prune_due |= self.is_loaded && settings != self.settings;
        self.settings = settings;
        if !settings.is_enabled {
            self.stop_tracking();
        }
    }

    /// Adds one sample, with its files if the sampler has recorded them.
    pub fn add_sample(&mut self, sample: IncidentSample, recorded_sample: Option<RecordedSample>) {
        self.now_ms = sample.time.unix_ms;
        match recorded_sample {
            Some(recorded_sample) => self.ring.append_sample(recorded_sample),
            None => self.ring = RecordingRing::default(),
        }
        if !self.settings.is_enabled {
            return;
        }
        for entry in &mut self.entries {
            if entry.has_timed_out(sample.time.monotonic_ms, &self.settings) {
                entry.close_incident(&mut self.ring);
            }
        }
        self.open_new_incidents(sample);
        for entry in &mut self.entries {
            entry.add_sample(sample, &mut self.ring, &self.settings);
        }
        self.merge_continued_incidents();
        self.apply_memory_limits();
    }

    /// Ends all open incidents, and ignores the following samples.
    pub fn stop_tracking(&mut self) {
        self.settings.is_enabled = false;
        for entry in &mut self.entries {
            entry.close_incident(&mut self.ring);
        }
    }

    /// Returns whether a listed incident can still continue.
    pub fn has_open_incident(&self) -> bool {
        self.entries.iter().any(|entry| entry.is_listed && entry.is_open())
    }

    /// Returns the listed incidents, or `None` if incidents are disabled.
    pub fn list_incidents(&self) -> Option<IncidentList> {
        let listed_entries = self.entries.iter().rev().filter(|entry| entry.is_listed);
        let loading_notice = || (!self.is_loaded).then(|| "the state directory has not responded yet".into());
        self.settings.is_enabled.then(|| IncidentList {
            incidents: listed_entries.map(|entry| entry.incident.clone()).collect(),
            store_error: self.request_error.clone().or_else(loading_notice).or_else(|| self.load_warning.clone()),
        })
    }

    /// Returns whether `take_request` would return a request.
    pub fn has_pending_request(&self) -> bool {
        if self.is_loaded {
            self.is_prune_due || self.entries.iter().any(IncidentEntry::needs_save)
        } else {
            self.settings.is_enabled
        }
    }

    /// Returns the next request for the store. The caller must pass its result to `complete_request` before it takes
    /// another request.
    pub fn take_request(&mut self) -> Option<StoreRequest> {
        if !self.has_pending_request() {
            return None;
        }
        let operation = match self.entries.iter_mut().find(|entry| entry.needs_save()) {
            _ if !self.is_loaded => StoreOperation::Load,
            Some(entry) => {
                entry.is_save_due = false;
                let (recording_offset, chunks) = entry.capture.get_next_batch();
                let chunks = chunks.iter().map(EncodedChunk::from_chunk).collect();
                StoreOperation::Save(IncidentUpdate { incident: entry.incident.clone(), recording_offset, chunks })
            }
            None => {
                self.is_prune_due = false;
                StoreOperation::Prune
            }
        };
        let limits = StoreLimits { max_bytes: self.settings.max_bytes, min_end_ms: self.get_min_end_ms() };
        Some(StoreRequest { operation, limits })
    }

    /// Applies the `result` of `request`. A failed request is pending again.
    pub fn complete_request(&mut self, request: &StoreRequest, result: Result<StoreResponse, String>) {
        self.request_error = result.as_ref().err().cloned();
        if let StoreOperation::Save(update) = &request.operation
            && let Some(entry) = self.entries.iter_mut().find(|entry| entry.incident.id == update.incident.id)
        {
            match &result {
                Ok(response) => apply_save_response(entry, update, response),
                Err(_) => entry.is_save_due = true,
            }
        }
        match (&request.operation, result) {
            (StoreOperation::Load, Ok(response)) => self.add_stored_incidents(response.list),
            (_, Ok(response)) => self.remove_evicted_data(&response),
            (StoreOperation::Prune, Err(_)) => self.is_prune_due = true,
            (_, Err(_)) => {}
        }
    }

    /// Reports that a request has not completed in time, until `complete_request` is called.
    pub fn set_request_error(&mut self, message: String) {
        self.request_error = Some(message);
    }

    fn get_min_end_ms(&self) -> i64 {
        self.now_ms.saturating_sub(self.settings.max_age.as_millis() as i64)
    }

    fn open_new_incidents(&mut self, sample: IncidentSample) {
        let condition_kinds = sample.verdict.conditions.iter().map(|condition| Some(condition.kind));
        let subjects: BTreeSet<_> = condition_kinds.chain(sample.is_affected(None).then_some(None)).collect();
        for condition in subjects {
            if self.entries.iter().any(|entry| entry.is_open() && entry.incident.condition == condition) {
                continue;
            }
            let mut new_entry = IncidentEntry::new(condition, sample.time);
            // A start time repeats if the wall clock has stepped back.
            while self.entries.iter().any(|entry| entry.incident.id == new_entry.incident.id) {
                Arc::make_mut(&mut new_entry.incident).id.push_str("-2");
            }
            self.entries.push(new_entry);
        }
    }

    fn add_stored_incidents(&mut self, list: IncidentList) {
        self.is_loaded = true;
        self.is_prune_due = !list.incidents.is_empty() || list.store_error.is_some();
        self.load_warning = list.store_error;
        self.entries.splice(..0, list.incidents.into_iter().rev().map(IncidentEntry::from_stored_incident));
        self.merge_continued_incidents();
    }

    /// Merges each new incident with the stored incident that it continues. A replay cannot span a restart, so an
    /// existing recording is kept and not extended.
    fn merge_continued_incidents(&mut self) {
        while let Some((earlier_index, later_index)) = self.find_continued_incident() {
            let earlier = Incident::clone(&self.entries[earlier_index].incident);
            let later = &mut self.entries[later_index];
            if earlier.recording.is_some() {
                later.capture = RecordingCapture::default();
            }
            Arc::make_mut(&mut later.incident).merge_earlier_incident(earlier);
            later.is_stored = true;
            self.entries.remove(earlier_index);
        }
    }

    /// Returns the indexes of a stored incident and of an unsaved one that starts within `merge_gap` of its end.
    fn find_continued_incident(&self) -> Option<(usize, usize)> {
        let merge_gap_ms = self.settings.merge_gap.as_millis() as i64;
        let mut new_entries = self.entries.iter().enumerate().filter(|(_, entry)| entry.is_listed && !entry.is_stored);
        new_entries.find_map(|(later_index, later)| {
            let is_continued = |earlier: &IncidentEntry| {
                let start_range =
                    earlier.incident.start_ms..=earlier.incident.last_seen_ms.saturating_add(merge_gap_ms);
                earlier.is_from_store
                    && earlier.incident.condition == later.incident.condition
                    && start_range.contains(&later.incident.start_ms)
            };
            Some((self.entries.iter().rposition(is_continued)?, later_index))
        })
    }

    /// Removes the closed incidents that are unlisted, too old or too many, and ends the recordings above
    /// `MAX_UNSAVED_BYTES`.
    fn apply_memory_limits(&mut self) {
        let min_end_ms = self.get_min_end_ms();
        let listed_count = self.entries.iter().filter(|entry| entry.is_listed).count();
        let mut excess_count = listed_count.saturating_sub(MAX_INCIDENT_COUNT);
        self.entries.retain(|entry| {
            if entry.is_open() || !entry.is_listed {
                return entry.is_open();
            }
            let is_expired = excess_count > 0 || entry.incident.last_seen_ms < min_end_ms;
            excess_count = excess_count.saturating_sub(1);
            self.is_prune_due |= is_expired;
            !is_expired
        });
        let unsaved_bytes: usize = self.entries.iter().map(|entry| entry.capture.count_unsaved_bytes()).sum();
        if unsaved_bytes > MAX_UNSAVED_BYTES {
            for entry in &mut self.entries {
                entry.capture.discard_held_chunks();
            }
        }
    }

    /// Forgets the incidents and the recordings that the store no longer has.
    fn remove_evicted_data(&mut self, response: &StoreResponse) {
        self.entries.retain_mut(|entry| {
            if entry.incident.recording.is_some() && !response.recording_ids.contains(&entry.incident.id) {
                let incident = Arc::make_mut(&mut entry.incident);
                incident.recording = None;
                incident.recording_end_ms = None;
                entry.capture = RecordingCapture::default();
            }
            entry.is_open() || entry.needs_save() || response.record_ids.contains(&entry.incident.id)
        });
    }
}

fn apply_save_response(entry: &mut IncidentEntry, update: &IncidentUpdate, response: &StoreResponse) {
    entry.is_stored = true;
    if let Some(saved) = response.list.incidents.first() {
        let incident = Arc::make_mut(&mut entry.incident);
        incident.recording.clone_from(&saved.recording);
        incident.recording_end_ms = saved.recording_end_ms;
    }
    if response.saved_chunk_count == update.chunks.len() {
        entry.capture.remove_saved_chunks(response.saved_chunk_count);
    } else {
        // The store has no space for more of this recording.
        entry.capture = RecordingCapture::default();
    }
}

#[cfg(test)]
mod tests;
