//! The errors of reading a recording.

use std::io;

use super::player::MAX_PARTIAL_SAMPLE_BYTES;
use super::{FORMAT_VERSION, METADATA_PATH};
use crate::sys::rootfs::MAX_FILE_BYTES;

/// The reason why a recording cannot be replayed. The caller adds the file name to the message.
#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    /// The input cannot be decompressed or is not a tar archive.
    #[error("the file is not a recording, which is a zstd-compressed tar archive of samples ({0})")]
    NotARecording(io::Error),
    /// The archive contains no complete sample directory.
    #[error(
        "the recording contains no complete sample; each sample is a directory named by its Unix time in milliseconds"
    )]
    Empty,
    /// The archive is corrupt after the number of samples in the first field.
    #[error("the recording is corrupt after sample {0}: {1}")]
    Damaged(u64, io::Error),
    /// An archive entry exceeds `MAX_FILE_BYTES`. The field is the path of the entry.
    #[error("{0} exceeds the file size limit of {limit} MiB", limit = MAX_FILE_BYTES >> 20)]
    FileTooLarge(String),
    /// One sample exceeds `MAX_SAMPLE_BYTES`.
    #[error("a sample exceeds the size limit of {} MiB", super::MAX_SAMPLE_BYTES >> 20)]
    SampleTooLarge,
    /// The partial samples since the last complete sample exceed `MAX_PARTIAL_SAMPLE_BYTES` in total.
    #[error("the partial samples between two complete samples exceed the size limit of {} MiB", MAX_PARTIAL_SAMPLE_BYTES >> 20)]
    PartialSamplesTooLarge,
    /// The timestamp of a sample is not later than that of the previous sample. The field is the directory name.
    #[error(
        "the timestamp of sample {0} is not after that of the previous sample; archive the directories in order, with \
         tar --sort=name"
    )]
    OutOfOrder(i64),
    /// The `frame.json` of a sample cannot be parsed. The first field is the directory name.
    #[error("{0}/{METADATA_PATH} is not valid: {1}")]
    InvalidMetadata(i64, serde_json::Error),
    /// The format version of the recording, which the field contains, is greater than `FORMAT_VERSION`.
    #[error("the recording has format {0}, but this release supports only formats up to {FORMAT_VERSION}")]
    NewerFormat(u64),
}
