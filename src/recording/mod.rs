//! Writes and replays recordings. A recording is a zstd-compressed tar archive with one directory for each sample.

mod error;
mod player;
mod reader;
mod recorder;
mod ring;
mod writer;

pub use error::RecordingError;
pub use reader::{ReplayCompletionStatus, replay_recording};
pub use recorder::RecordingRootFs;
pub use ring::{RecordingChunk, RecordingRing, encode_end_of_archive};
pub use writer::RecordingWriter;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::monitor::{MonitorCheckpoint, SampleInputs};
use crate::sys::clock::SampleTime;
use crate::sys::rootfs::MemoryRootFs;

/// The format version that is written, which is also the newest version that can be read.
const FORMAT_VERSION: u32 = 1;
/// The path of the `FrameMetadata` file within the directory of a sample.
const METADATA_PATH: &str = "ioregime/frame.json";
/// The size limit of one sample, including tar headers. A complete sample of 10,000 targets is about half this size.
pub const MAX_SAMPLE_BYTES: u64 = 256 << 20;

/// The data of one sample that a recording stores.
#[derive(Debug)]
pub struct RecordedSample {
    /// The Unix time and the monotonic time of the sample.
    pub time: SampleTime,
    /// True if the sample was read with `reads_all_files`, and false if only the scheduled files were read.
    pub is_complete: bool,
    /// The file contents, directory listings and `errno` values that `RecordingRootFs` recorded.
    pub frame: MemoryRootFs,
    /// The classifier's inputs other than the files in `frame`.
    pub inputs: SampleInputs,
    /// The state with which a replay can start at this sample. Only the daemon sets it, in each complete sample.
    pub checkpoint: Option<MonitorCheckpoint>,
}

/// The contents of `frame.json`: the data of a sample that the copied files cannot represent.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct FrameMetadata {
    #[serde(rename = "format")]
    format_version: u32,
    /// The wall-clock time, which equals the directory name unless the clock has stepped back.
    unix_ms: Option<i64>,
    #[serde(rename = "clock_ms")]
    monotonic_ms: Option<u64>,
    /// The value of `RecordedSample::is_complete`, or `None` in a recording that another tool wrote.
    #[serde(rename = "complete")]
    is_complete: Option<bool>,
    /// The number of other files in the directory, which is used to detect missing files in the last sample of a
    /// truncated recording.
    #[serde(rename = "files")]
    file_count: usize,
    #[serde(rename = "folders")]
    directories: BTreeMap<String, Vec<String>>,
    errors: BTreeMap<String, i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    checkpoint: Option<MonitorCheckpoint>,
    #[serde(flatten)]
    inputs: SampleInputs,
}

/// Returns the time that is `second` seconds after the start of a test.
#[cfg(test)]
pub(crate) fn create_test_time(second: u64) -> SampleTime {
    SampleTime { unix_ms: 1_800_000_000_000 + second as i64 * 1000, monotonic_ms: second * 1000 }
}

/// Returns a sample without files, which is complete and has a checkpoint if `second` is a multiple of 60.
#[cfg(test)]
pub(crate) fn create_test_sample(second: u64) -> RecordedSample {
    let is_complete = second.is_multiple_of(60);
    RecordedSample {
        time: create_test_time(second),
        is_complete,
        frame: MemoryRootFs::default(),
        inputs: SampleInputs::default(),
        checkpoint: is_complete.then(MonitorCheckpoint::default),
    }
}
