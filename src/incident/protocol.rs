//! The requests to the store and its responses. The daemon and the worker exchange each as one line of JSON.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::{Incident, IncidentList};
use crate::recording::RecordingChunk;

/// An operation on the store.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoreRequest {
    pub(super) operation: StoreOperation,
    pub(super) limits: StoreLimits,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum StoreOperation {
    /// Reads all records, and changes nothing.
    Load,
    /// Applies the limits, appends to a recording, and replaces its record. Repeating a save is harmless.
    Save(IncidentUpdate),
    /// Applies the limits.
    Prune,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct StoreLimits {
    /// The value of `IncidentSettings::max_bytes`.
    pub max_bytes: u64,
    /// The incidents that ended before this Unix time are removed.
    pub min_end_ms: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct IncidentUpdate {
    pub incident: Arc<Incident>,
    /// The offset in the recording at which `chunks` start.
    pub recording_offset: u64,
    pub chunks: Vec<EncodedChunk>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct EncodedChunk {
    /// The Unix time of the last sample.
    pub end_ms: i64,
    pub base64: String,
}

impl EncodedChunk {
    pub fn from_chunk(chunk: &RecordingChunk) -> Self {
        Self { end_ms: chunk.end.unix_ms, base64: BASE64_STANDARD.encode(&chunk.bytes) }
    }
}

/// The result of a successful `StoreRequest`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StoreResponse {
    /// All incidents after a load, and the saved incident after a save.
    pub(super) list: IncidentList,
    /// The number of leading chunks of a save for which the store had space.
    pub(super) saved_chunk_count: usize,
    /// The incidents that have a record after a save or a prune.
    pub(super) record_ids: BTreeSet<String>,
    /// The incidents that have a recording after a save or a prune.
    pub(super) recording_ids: BTreeSet<String>,
}

impl StoreRequest {
    /// Creates a request for all stored incidents.
    pub(super) fn new_load() -> Self {
        Self { operation: StoreOperation::Load, limits: StoreLimits::default() }
    }
}
