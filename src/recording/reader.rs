//! Decodes a recording as a stream, with one sample in memory and no temporary files.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read};
use std::ops::ControlFlow;

use super::player::{SampleDirectory, SamplePlayer};
use super::{FORMAT_VERSION, FrameMetadata, MAX_SAMPLE_BYTES, METADATA_PATH, RecordingError};
use crate::monitor::Snapshot;
use crate::sys::rootfs::MAX_FILE_BYTES;
use crate::util::format_version::parse_format_version;

/// The reason why a replay ended without an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplayCompletionStatus {
    /// All samples were replayed.
    Complete,
    /// The file is truncated. All samples before the truncation point were replayed.
    Truncated,
    /// The `on_snapshot` callback returned `ControlFlow::Break`.
    Cancelled,
}

/// Classifies each sample of the recording `input`, and passes the snapshot to `on_snapshot`.
pub fn replay_recording(
    input: impl Read,
    on_snapshot: impl FnMut(Snapshot) -> ControlFlow<()>,
) -> Result<ReplayCompletionStatus, RecordingError> {
    let sample_bytes = Cell::new(0);
    let decoder = zstd::Decoder::new(input).map_err(RecordingError::NotARecording)?;
    let archive = tar::Archive::new(CountingReader { inner: decoder, sample_bytes: &sample_bytes });
    let mut reader =
        ArchiveReader { player: SamplePlayer::default(), on_snapshot, sample_bytes: &sample_bytes, current: None };
    let end = match reader.replay_archive(archive) {
        Ok(ControlFlow::Break(())) => return Ok(ReplayCompletionStatus::Cancelled),
        Ok(ControlFlow::Continue(())) => ReplayCompletionStatus::Complete,
        Err(ArchiveError::Content(error)) => return Err(error),
        Err(ArchiveError::Io(_)) if sample_bytes.get() > MAX_SAMPLE_BYTES => {
            return Err(RecordingError::SampleTooLarge);
        }
        Err(ArchiveError::Io(error)) if is_truncation(&error) => ReplayCompletionStatus::Truncated,
        Err(ArchiveError::Io(error)) if reader.player.sample_count() == 0 => {
            return Err(RecordingError::NotARecording(error));
        }
        Err(ArchiveError::Io(error)) => return Err(RecordingError::Damaged(reader.player.sample_count(), error)),
    };
    if let Some(last_sample) = reader.current.take()
        && (end == ReplayCompletionStatus::Complete || last_sample.has_all_files())
    {
        _ = reader.replay_sample(last_sample)?;
    }
    if reader.player.sample_count() == 0 { Err(RecordingError::Empty) } else { Ok(end) }
}

/// Returns whether `error` means that the input ended early. The `zstd` crate reports that with an error kind, and the
/// `tar` crate only in the message.
fn is_truncation(error: &io::Error) -> bool {
    error.kind() == ErrorKind::UnexpectedEof
        || ["EOF", "entire block"].iter().any(|fragment| error.to_string().contains(fragment))
}

/// Separates errors of the byte stream, which may mean truncation, from errors in decoded content.
#[derive(Debug, thiserror::Error)]
enum ArchiveError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Content(#[from] RecordingError),
}

/// Counts all bytes of the current sample, including those that `tar` skips or buffers, and returns
/// `ErrorKind::FileTooLarge` if the count exceeds `MAX_SAMPLE_BYTES`.
struct CountingReader<'a, R> {
    inner: R,
    sample_bytes: &'a Cell<u64>,
}

impl<R: Read> Read for CountingReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.inner.read(buffer)?;
        self.sample_bytes.update(|bytes| bytes + byte_count as u64);
        if self.sample_bytes.get() > MAX_SAMPLE_BYTES {
            return Err(ErrorKind::FileTooLarge.into());
        }
        Ok(byte_count)
    }
}

/// Groups archive entries into samples, and replays each sample when the next one starts.
struct ArchiveReader<'a, F> {
    player: SamplePlayer,
    on_snapshot: F,
    sample_bytes: &'a Cell<u64>,
    /// The sample whose entries are being read.
    current: Option<SampleDirectory>,
}

impl<F: FnMut(Snapshot) -> ControlFlow<()>> ArchiveReader<'_, F> {
    /// Replays every sample of `archive` except the last, which stays in `self.current`.
    fn replay_archive(&mut self, mut archive: tar::Archive<impl Read>) -> Result<ControlFlow<()>, ArchiveError> {
        for entry in archive.entries()? {
            let mut entry = entry?;
            let entry_path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let Some((directory_name, path)) = entry_path.trim_start_matches("./").split_once('/') else { continue };
            let Ok(unix_ms) = directory_name.parse() else { continue };
            if let Some(finished) = self.current.take_if(|sample| sample.unix_ms != unix_ms)
                && self.replay_sample(finished)?.is_break()
            {
                return Ok(ControlFlow::Break(()));
            }
            let sample = self.current.get_or_insert_with(|| SampleDirectory { unix_ms, ..SampleDirectory::default() });
            if !entry.header().entry_type().is_file() {
                continue;
            }
            if path == METADATA_PATH {
                sample.metadata = Some(parse_metadata(unix_ms, &read_entry(&mut entry)?)?);
            } else if entry.size() > MAX_FILE_BYTES {
                return Err(RecordingError::FileTooLarge(entry_path).into());
            } else {
                sample.frame.set_file(path, String::from_utf8_lossy_owned(read_entry(&mut entry)?));
            }
        }
        // `tar` stops at the first of two end-of-archive blocks. Reading to EOF verifies that the second block exists,
        // and makes `zstd` verify the checksum.
        if io::copy(&mut archive.into_inner(), &mut io::sink())? == 0 {
            return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
        }
        Ok(ControlFlow::Continue(()))
    }

    fn replay_sample(&mut self, sample: SampleDirectory) -> Result<ControlFlow<()>, RecordingError> {
        let snapshot = self.player.classify_sample(sample, self.sample_bytes.take())?;
        Ok((self.on_snapshot)(snapshot))
    }
}

fn read_entry(entry: &mut tar::Entry<impl Read>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(entry.size().min(MAX_FILE_BYTES) as usize);
    if (entry.read_to_end(&mut bytes)? as u64) < entry.size() {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes)
}

fn parse_metadata(unix_ms: i64, json: &[u8]) -> Result<FrameMetadata, RecordingError> {
    let map_error = |error| RecordingError::InvalidMetadata(unix_ms, error);
    let format_version = parse_format_version(json).map_err(map_error)?;
    if format_version > u64::from(FORMAT_VERSION) {
        return Err(RecordingError::NewerFormat(format_version));
    }
    serde_json::from_slice(json).map_err(map_error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn newer_format_is_reported_before_other_fields_are_parsed() {
        assert!(matches!(parse_metadata(7, br#"{"format":2,"files":"changed"}"#), Err(RecordingError::NewerFormat(2))));
        assert!(matches!(
            parse_metadata(7, br#"{"format":1,"files":"changed"}"#),
            Err(RecordingError::InvalidMetadata(7, _))
        ));
    }
}
