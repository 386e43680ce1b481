//! Passes the decoded samples of a recording to a `Monitor`.

use super::{FrameMetadata, MAX_SAMPLE_BYTES, RecordingError};
use crate::monitor::slow_poll::SlowPoller;
use crate::monitor::{Monitor, Snapshot};
use crate::sys::clock::{SAMPLE_PERIOD, SampleTime};
use crate::sys::rootfs::MemoryRootFs;

/// The wall clock has stepped if its increase differs from that of `proc/uptime` by more than this many milliseconds.
const MAX_CLOCK_DISAGREEMENT_MS: u64 = 500;
/// The limit on the total size of the partial samples between two complete samples, which are a minute apart.
pub const MAX_PARTIAL_SAMPLE_BYTES: u64 = 8 * MAX_SAMPLE_BYTES;

/// The decoded contents of one sample directory.
#[derive(Default)]
pub struct SampleDirectory {
    /// The directory name, which is a Unix time in milliseconds.
    pub unix_ms: i64,
    /// The contents of the kernel files in the sample directory, keyed by relative path.
    pub frame: MemoryRootFs,
    /// The contents of `frame.json`, which recordings from other tools do not have.
    pub(super) metadata: Option<FrameMetadata>,
}

impl SampleDirectory {
    /// Returns whether `metadata` is present and its `file_count` equals the number of files in `frame`.
    pub fn has_all_files(&self) -> bool {
        self.metadata.as_ref().is_some_and(|metadata| metadata.file_count == self.frame.files.len())
    }
}

/// The timestamps of the previously replayed sample.
#[derive(Clone, Copy)]
struct PreviousTimestamps {
    time: SampleTime,
    uptime_ms: Option<i64>,
}

/// The state of a replay between samples.
#[derive(Default)]
pub struct SamplePlayer {
    monitor: Monitor,
    slow_poller: SlowPoller,
    is_saturated_or_stalled: bool,
    /// The last complete sample, with all later partial samples merged into it.
    root_fs: MemoryRootFs,
    partial_sample_bytes: u64,
    previous_clocks: Option<PreviousTimestamps>,
    sample_count: u64,
}

impl SamplePlayer {
    /// Returns the number of samples that have been replayed.
    pub fn sample_count(&self) -> u64 {
        self.sample_count
    }

    /// Classifies `sample`, which occupies `archive_bytes` in the decompressed archive.
    pub fn classify_sample(&mut self, sample: SampleDirectory, archive_bytes: u64) -> Result<Snapshot, RecordingError> {
        let metadata = sample.metadata.unwrap_or_default();
        let uptime_ms = parse_uptime_ms(&sample.frame);
        let monotonic_ms = match (metadata.monotonic_ms, self.previous_clocks) {
            (Some(recorded_ms), _) => recorded_ms,
            (None, Some(previous)) => estimate_monotonic_ms(previous, sample.unix_ms, uptime_ms)?,
            (None, None) => 0,
        };
        if self.previous_clocks.is_some_and(|previous| monotonic_ms <= previous.time.monotonic_ms) {
            return Err(RecordingError::OutOfOrder(sample.unix_ms));
        }
        let time = SampleTime { unix_ms: metadata.unix_ms.unwrap_or(sample.unix_ms), monotonic_ms };
        self.previous_clocks = Some(PreviousTimestamps { time, uptime_ms });

        let frame =
            MemoryRootFs { files: sample.frame.files, directories: metadata.directories, errors: metadata.errors };
        if metadata.is_complete == Some(false) {
            self.partial_sample_bytes += archive_bytes;
            self.root_fs.merge_newer_frame(frame);
        } else {
            self.partial_sample_bytes = 0;
            self.root_fs = frame;
        }
        if self.partial_sample_bytes > MAX_PARTIAL_SAMPLE_BYTES {
            return Err(RecordingError::PartialSamplesTooLarge);
        }

        if let Some(checkpoint) = metadata.checkpoint.filter(|_| self.sample_count == 0) {
            self.monitor = Monitor::from_checkpoint(checkpoint);
        }
        let mut inputs = metadata.inputs;
        // `ioregime record` stores slow poll results. Other tools store the raw `job_stats` files.
        if metadata.is_complete.is_none()
            && let Some(result) = self.slow_poller.run_poll_if_due(
                &mut self.root_fs,
                time.get_monotonic_seconds(),
                self.is_saturated_or_stalled,
            )
        {
            inputs.slow_poll = Some(result);
        }
        let reads_all_files = metadata.is_complete == Some(true);
        let snapshot = self.monitor.sample_and_classify(&mut self.root_fs, time, reads_all_files, inputs);
        self.is_saturated_or_stalled = snapshot.assessment.verdict.regime.is_saturated_or_stalled();
        self.sample_count += 1;
        Ok(snapshot)
    }
}

fn parse_uptime_ms(frame: &MemoryRootFs) -> Option<i64> {
    let seconds: f64 = frame.files.get("proc/uptime")?.split(' ').next()?.parse().ok()?;
    Some((seconds * 1000.0) as i64)
}

/// Derives the monotonic time of a sample without metadata from `unix_ms`, or from `uptime_ms` if the wall clock has
/// stepped.
fn estimate_monotonic_ms(
    previous: PreviousTimestamps,
    unix_ms: i64,
    uptime_ms: Option<i64>,
) -> Result<u64, RecordingError> {
    let wall_clock_delta = unix_ms.saturating_sub(previous.time.unix_ms);
    let has_stepped_back = wall_clock_delta < 0;
    let uptime_delta = uptime_ms.zip(previous.uptime_ms).map(|(current, earlier)| current.saturating_sub(earlier));
    let elapsed_ms = match uptime_delta {
        Some(..=0) if has_stepped_back => return Err(RecordingError::OutOfOrder(unix_ms)),
        Some(delta @ 1..) if has_stepped_back || delta.abs_diff(wall_clock_delta) > MAX_CLOCK_DISAGREEMENT_MS => {
            delta as u64
        }
        _ if has_stepped_back => SAMPLE_PERIOD.as_millis() as u64,
        _ => wall_clock_delta as u64,
    };
    Ok(previous.time.monotonic_ms.saturating_add(elapsed_ms))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn monotonic_time_uses_uptime_only_when_wall_clock_steps() {
        let previous =
            PreviousTimestamps { time: SampleTime { unix_ms: 50_000, monotonic_ms: 100 }, uptime_ms: Some(7000) };
        let estimate_time = |unix_ms, uptime_ms| estimate_monotonic_ms(previous, unix_ms, uptime_ms).ok();
        assert_eq!(estimate_time(51_003, Some(8000)), Some(1103));
        assert_eq!(estimate_time(90_000, Some(9000)), Some(2100));
        assert_eq!(estimate_time(10_000, Some(9000)), Some(2100));
        assert_eq!(estimate_time(10_000, None), Some(1100));
        assert_eq!(estimate_time(49_000, Some(6000)), None);
    }
}
