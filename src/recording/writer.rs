//! Appends samples to a recording. Each sample is flushed, so the file can be replayed even if the writer is killed.

use std::io::{self, Write};

use tar::{Builder, EntryType, Header};
use zstd::stream::raw::CParameter;

use super::{FORMAT_VERSION, FrameMetadata, METADATA_PATH, RecordedSample};
use crate::sys::rootfs::MemoryRootFs;

/// The zstd parameters of a writer that the daemon keeps for its whole run: the fastest level, and a window of 128 KiB.
const COMPACT_PARAMETERS: [CParameter; 2] = [CParameter::CompressionLevel(1), CParameter::WindowLog(17)];

/// Encodes samples into a recording.
pub struct RecordingWriter<W: Write> {
    archive: Builder<zstd::Encoder<'static, W>>,
    /// The directory name of the latest sample, in Unix milliseconds.
    directory_ms: i64,
}

impl<W: Write> RecordingWriter<W> {
    /// Starts a recording that is written to `output`.
    pub fn new(output: W) -> io::Result<Self> {
        Ok(Self { archive: Builder::new(create_encoder(output, &[])?), directory_ms: 0 })
    }

    /// Like `new`, but uses less CPU time and memory, and compresses less.
    pub(super) fn new_compact(output: W) -> io::Result<Self> {
        Ok(Self { archive: Builder::new(create_encoder(output, &COMPACT_PARAMETERS)?), directory_ms: 0 })
    }

    /// Returns the output, which lacks the data that the encoder has buffered.
    pub(super) fn get_output(&self) -> &W {
        self.archive.get_ref().get_ref()
    }

    /// Ends the zstd frame and returns its output. The archive continues in `new_output`, as after `new_compact`.
    pub(super) fn replace_output(&mut self, new_output: W) -> io::Result<W> {
        std::mem::replace(self.archive.get_mut(), create_encoder(new_output, &COMPACT_PARAMETERS)?).finish()
    }

    /// Writes `sample` as one directory, and flushes the output.
    pub fn append_sample(&mut self, sample: RecordedSample) -> io::Result<()> {
        self.encode_sample(sample)?;
        self.archive.get_mut().flush()
    }

    /// Writes `sample` as one directory, which the encoder may buffer.
    pub(super) fn encode_sample(&mut self, sample: RecordedSample) -> io::Result<()> {
        // Directory names must increase even when the wall clock steps back.
        self.directory_ms = sample.time.unix_ms.max(self.directory_ms + 1);
        let unread_paths = if sample.is_complete { find_unread_paths(&sample.frame) } else { Vec::new() };
        let metadata = FrameMetadata {
            format_version: FORMAT_VERSION,
            unix_ms: Some(sample.time.unix_ms),
            monotonic_ms: Some(sample.time.monotonic_ms),
            is_complete: Some(sample.is_complete),
            file_count: sample.frame.files.len(),
            directories: sample.frame.directories,
            errors: sample.frame.errors,
            checkpoint: sample.checkpoint,
            inputs: sample.inputs,
        };
        self.append_entry(EntryType::Regular, METADATA_PATH, &serde_json::to_vec(&metadata)?)?;
        for path in unread_paths {
            self.append_entry(EntryType::Directory, &path, &[])?;
        }
        for (path, text) in sample.frame.files {
            self.append_entry(EntryType::Regular, &path, text.as_bytes())?;
        }
        Ok(())
    }

    /// Writes the end-of-archive blocks and the checksum, and returns the output.
    pub fn finish_archive(self) -> io::Result<W> {
        self.archive.into_inner()?.finish()
    }

    fn append_entry(&mut self, entry_type: EntryType, path: &str, content: &[u8]) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_entry_type(entry_type);
        header.set_mode(if entry_type.is_dir() { 0o700 } else { 0o600 });
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(self.directory_ms as u64 / 1000);
        header.set_size(content.len() as u64);
        self.archive.append_data(&mut header, format!("{}/{path}", self.directory_ms), content)
    }
}

fn create_encoder<W: Write>(output: W, parameters: &[CParameter]) -> io::Result<zstd::Encoder<'static, W>> {
    let mut encoder = zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    for &parameter in parameters {
        encoder.set_parameter(parameter)?;
    }
    Ok(encoder)
}

/// Returns the paths that appear in a listing of `frame` but were not read. The archive stores those paths as empty
/// directories, so that an unpacked sample has the same listings.
fn find_unread_paths(frame: &MemoryRootFs) -> Vec<String> {
    let mut unread_paths = Vec::new();
    for (directory, names) in &frame.directories {
        for name in names {
            let path = format!("{directory}/{name}");
            if !frame.files.contains_key(&path) && frame.list_files_recursively(&path).next().is_none() {
                unread_paths.push(path);
            }
        }
    }
    unread_paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listed_path_without_files_is_unread() {
        let mut frame = MemoryRootFs::default();
        frame.directories.insert("sys/block".into(), vec!["loop0".into(), "sda".into()]);
        frame.set_file("sys/block/sda/size", "1");
        assert_eq!(find_unread_paths(&frame), ["sys/block/loop0"]);
    }
}
