//! Collects the chunks of one incident's recording from the ring, and holds them until they are saved.

use std::collections::VecDeque;

use crate::recording::{RecordingChunk, RecordingRing};

/// The time after the start of an incident at which its recording ends.
const MAX_RECORDING_MS: u64 = 15 * 60_000;
/// The size above which no further chunk is added to one request, which bounds the memory of its JSON encoding.
const MAX_BATCH_BYTES: usize = 1 << 20;

/// The unsaved part of a recording. The default value records nothing.
#[derive(Default)]
pub(super) struct RecordingCapture {
    /// The monotonic time at which the recording ends, or `None` if it has ended.
    deadline_ms: Option<u64>,
    /// The monotonic time of the last collected sample.
    last_sample_ms: Option<u64>,
    /// The chunks since the last `release_chunks`. They are discarded unless the incident continues.
    held_chunks: Vec<RecordingChunk>,
    released_chunks: VecDeque<RecordingChunk>,
    /// The total size of the saved chunks, which is the file offset of the next chunk.
    saved_bytes: u64,
}

impl RecordingCapture {
    /// Starts the recording of an incident that starts at the monotonic time `start_ms`.
    pub fn new(start_ms: u64) -> Self {
        Self { deadline_ms: Some(start_ms + MAX_RECORDING_MS), ..Self::default() }
    }

    pub fn is_running(&self) -> bool {
        self.deadline_ms.is_some()
    }

    /// Holds the new finished chunks of `ring`. Must be called after each sample, so that no chunk is missed.
    pub fn collect_chunks(&mut self, ring: &RecordingRing) {
        let Some(deadline_ms) = self.deadline_ms else { return };
        for chunk in ring.iter_chunks() {
            if Some(chunk.end.monotonic_ms) > self.last_sample_ms {
                self.last_sample_ms = Some(chunk.end.monotonic_ms);
                self.held_chunks.push(chunk.clone());
            }
        }
        if !ring.is_recording() || self.last_sample_ms >= Some(deadline_ms) {
            self.stop_collecting();
        }
    }

    /// Ends the recording with the chunks that have been collected.
    pub fn stop_collecting(&mut self) {
        self.deadline_ms = None;
    }

    /// Queues the held chunks for saving.
    pub fn release_chunks(&mut self) {
        self.released_chunks.extend(self.held_chunks.drain(..));
    }

    /// Ends the recording with the chunks that have been released.
    pub fn discard_held_chunks(&mut self) {
        self.stop_collecting();
        self.held_chunks = Vec::new();
    }

    pub fn has_released_chunks(&self) -> bool {
        !self.released_chunks.is_empty()
    }

    pub fn count_unsaved_bytes(&self) -> usize {
        self.held_chunks.iter().chain(&self.released_chunks).map(|chunk| chunk.bytes.len()).sum()
    }

    /// Returns the file offset and the chunks of the next save.
    pub fn get_next_batch(&self) -> (u64, Vec<RecordingChunk>) {
        let mut chunks = Vec::new();
        let mut batch_bytes = 0;
        for chunk in &self.released_chunks {
            if batch_bytes >= MAX_BATCH_BYTES {
                break;
            }
            batch_bytes += chunk.bytes.len();
            chunks.push(chunk.clone());
        }
        (self.saved_bytes, chunks)
    }

    /// Removes the first `chunk_count` released chunks, which have been saved.
    pub fn remove_saved_chunks(&mut self, chunk_count: usize) {
        for chunk in self.released_chunks.drain(..chunk_count.min(self.released_chunks.len())) {
            self.saved_bytes += chunk.bytes.len() as u64;
        }
    }
}
