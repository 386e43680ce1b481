//! Keeps the latest samples in memory as compressed chunks of a recording.
//!
//! Each chunk is one zstd frame of tar entries. Consecutive chunks that start at a checkpoint, followed by
//! `encode_end_of_archive`, are a valid recording.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::{RecordedSample, RecordingWriter};
use crate::sys::clock::SampleTime;
use crate::sys::rootfs::MemoryRootFs;

/// The minimum time that the ring covers. The oldest chunk starts at the last checkpoint before that time.
pub const RING_HISTORY_MS: u64 = 60_000;
/// The compressed size above which the ring discards its samples, and restarts at the next checkpoint.
const MAX_RING_BYTES: usize = 16 << 20;
const VEC_WRITE_MESSAGE: &str = "encoding a recording into a `Vec` should succeed";

/// Consecutive samples, as one zstd frame.
#[derive(Clone, Debug)]
pub struct RecordingChunk {
    /// The time of the first sample.
    pub start: SampleTime,
    /// The time of the last sample.
    pub end: SampleTime,
    /// Whether the first sample has a checkpoint, at which a replay can start.
    pub has_checkpoint: bool,
    /// The compressed tar entries.
    pub bytes: Arc<[u8]>,
}

/// The samples of the last `RING_HISTORY_MS`, extended back to a checkpoint.
#[derive(Default)]
pub struct RecordingRing {
    chunks: VecDeque<RecordingChunk>,
    /// `None` until a sample has a checkpoint.
    writer: Option<RecordingWriter<Vec<u8>>>,
    /// The chunk whose bytes are still in `writer`.
    open_chunk: Option<RecordingChunk>,
    change_filter: ChangeFilter,
}

impl RecordingRing {
    /// Appends `sample`, and removes the chunks that are no longer needed.
    pub fn append_sample(&mut self, mut sample: RecordedSample) {
        let time = sample.time;
        let has_checkpoint = sample.checkpoint.is_some();
        if has_checkpoint {
            self.finish_chunk();
            self.change_filter.content_hashes.clear();
            self.writer.get_or_insert_with(|| RecordingWriter::new_compact(Vec::new()).expect(VEC_WRITE_MESSAGE));
        }
        let Some(writer) = &mut self.writer else { return };
        self.change_filter.remove_unchanged_entries(&mut sample.frame, sample.is_complete);
        // `tar` rejects a path with a `..` component, which a device or cgroup name must not turn into a panic.
        let is_encoded = writer.encode_sample(sample).is_ok();
        let new_chunk = || RecordingChunk { start: time, end: time, has_checkpoint, bytes: Arc::default() };
        self.open_chunk.get_or_insert_with(new_chunk).end = time;

        let finished_bytes: usize = self.chunks.iter().map(|chunk| chunk.bytes.len()).sum();
        if !is_encoded || finished_bytes + writer.get_output().len() > MAX_RING_BYTES {
            *self = Self::default();
        }
        self.remove_chunks_before(time.monotonic_ms.saturating_sub(RING_HISTORY_MS));
    }

    /// Returns whether the ring holds the latest sample and all samples since a checkpoint.
    pub fn is_recording(&self) -> bool {
        self.writer.is_some()
    }

    /// Ends the open chunk, so that `iter_chunks` includes the latest sample.
    pub fn finish_chunk(&mut self) {
        if let (Some(chunk), Some(writer)) = (self.open_chunk.take(), &mut self.writer) {
            let bytes = writer.replace_output(Vec::new()).expect(VEC_WRITE_MESSAGE);
            self.chunks.push_back(RecordingChunk { bytes: bytes.into(), ..chunk });
        }
    }

    /// Iterates over the finished chunks, the oldest first. The first chunk has a checkpoint.
    pub fn iter_chunks(&self) -> impl Iterator<Item = &RecordingChunk> {
        self.chunks.iter()
    }

    /// Removes the chunks that precede the last checkpoint at or before `monotonic_ms`.
    fn remove_chunks_before(&mut self, monotonic_ms: u64) {
        let is_start = |chunk: &RecordingChunk| chunk.has_checkpoint && chunk.start.monotonic_ms <= monotonic_ms;
        if let Some(start_index) = self.chunks.iter().rposition(is_start) {
            self.chunks.drain(..start_index);
        }
    }
}

/// Returns the bytes that follow the last chunk of a recording.
pub fn encode_end_of_archive() -> io::Result<Vec<u8>> {
    RecordingWriter::new_compact(Vec::new())?.finish_archive()
}

/// Remembers a hash of the latest result for each path. A replay takes an entry that a partial sample lacks from the
/// earlier samples, so only the changed entries need to be compressed.
#[derive(Default)]
struct ChangeFilter {
    hasher: RandomState,
    /// The hash of the content, listing or `errno`, by the hash of the path.
    content_hashes: HashMap<u64, u64>,
}

impl ChangeFilter {
    fn remove_unchanged_entries(&mut self, frame: &mut MemoryRootFs, is_complete: bool) {
        frame.files.retain(|path, text| self.update_hash(path, ("file", text)) || is_complete);
        frame.directories.retain(|path, names| self.update_hash(path, ("directory", names)) || is_complete);
        frame.errors.retain(|path, errno| self.update_hash(path, ("error", errno)) || is_complete);
    }

    /// Stores the hash of `content` for `path`, and returns whether the hash has changed.
    fn update_hash(&mut self, path: &str, content: impl Hash) -> bool {
        let content_hash = self.hasher.hash_one(content);
        self.content_hashes.insert(self.hasher.hash_one(path), content_hash) != Some(content_hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::create_test_sample;

    fn list_chunk_seconds(ring: &RecordingRing) -> Vec<(u64, u64)> {
        ring.iter_chunks().map(|chunk| (chunk.start.monotonic_ms / 1000, chunk.end.monotonic_ms / 1000)).collect()
    }

    #[test]
    fn ring_starts_at_last_checkpoint_that_is_a_minute_old() {
        let mut ring = RecordingRing::default();
        for second in 30..60 {
            ring.append_sample(create_test_sample(second));
        }
        assert!(!ring.is_recording());
        for second in 60..=239 {
            ring.append_sample(create_test_sample(second));
        }
        ring.finish_chunk();
        assert_eq!(list_chunk_seconds(&ring), [(120, 179), (180, 239)]);
        ring.append_sample(create_test_sample(240));
        assert_eq!(list_chunk_seconds(&ring), [(180, 239)]);
    }

    #[test]
    fn ring_above_size_limit_restarts_at_next_checkpoint() {
        let mut ring = RecordingRing::default();
        let mut rng = fastrand::Rng::with_seed(1);
        for second in 0..6 {
            let mut sample = create_test_sample(second);
            sample.frame.set_file("proc/random", String::from_iter((0..4 << 20).map(|_| rng.alphanumeric())));
            ring.append_sample(sample);
        }
        assert!(!ring.is_recording());
        ring.append_sample(create_test_sample(60));
        ring.finish_chunk();
        assert_eq!(list_chunk_seconds(&ring), [(60, 60)]);
    }

    #[test]
    fn filter_keeps_content_that_returns_after_error() {
        let mut filter = ChangeFilter::default();
        let results = [Ok("1"), Ok("1"), Err(5), Err(5), Ok("1"), Ok("2")];
        let entry_counts = results.map(|result| {
            let mut frame = MemoryRootFs::default();
            match result {
                Ok(text) => frame.set_file("proc/stat", text),
                Err(errno) => _ = frame.errors.insert("proc/stat".into(), errno),
            }
            filter.remove_unchanged_entries(&mut frame, false);
            frame.files.len() + frame.errors.len()
        });
        assert_eq!(entry_counts, [1, 0, 1, 0, 1, 1]);
    }
}
