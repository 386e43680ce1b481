//! Simulates an analysis job for `sweep`: reads the fraction `read_ratio` of a file's records through a buffer, and
//! sleeps after each record to model computation. One record with its computation is an event.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::test_file::allocate_aligned_buffer;
use super::{IoMode, ProgressCallback, TestFile, WorkloadError};

/// The parameters of the simulated job. The JSON output of `sweep` includes them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AnalysisJob {
    /// The size of one record in bytes.
    pub record_bytes: u64,
    /// The fraction of a file's records that the job reads.
    #[serde(rename = "share")]
    pub read_ratio: f64,
    /// The simulated computation time per record in seconds.
    pub compute_seconds: f64,
    /// Whether records are read by ascending offset. Otherwise the offsets are random, as with a columnar format.
    pub is_in_order: bool,
}

/// The event count, byte count and durations of one run of an `AnalysisJob`.
#[derive(Clone, Copy, Debug, Default)]
pub struct JobMeasurement {
    /// The number of records processed.
    pub event_count: u64,
    /// The bytes read from the storage under test.
    pub read_bytes: u64,
    /// The wall-clock duration of the run in seconds.
    pub elapsed_seconds: f64,
    /// The seconds spent in reads from the storage under test.
    pub wait_seconds: f64,
}

struct OpenInputFile {
    test_file: TestFile,
    file: File,
}

/// The size and duration of the reads that one record needed. Both are 0 if the record was in the buffer.
#[derive(Default)]
struct RecordReadCost {
    bytes: u64,
    seconds: f64,
}

impl OpenInputFile {
    fn from_test_file(directory: &OwnedFd, mut test_file: TestFile) -> Result<Self, WorkloadError> {
        let file = test_file.open_file(directory)?;
        test_file.set_io_flags(&file);
        Ok(Self { test_file, file })
    }
}

impl AnalysisJob {
    /// The alignment of offsets and buffer sizes in bytes: the largest sector size, as `O_DIRECT` requires.
    pub const ALIGNMENT_BYTES: u64 = 4096;

    /// Reads `inputs` directly from `directory` for `duration`. All `inputs` must have the same size.
    pub fn run_in_place_job(
        &self,
        directory: &OwnedFd,
        inputs: Vec<TestFile>,
        buffer_bytes: u64,
        duration: Duration,
        on_progress: ProgressCallback,
    ) -> Result<JobMeasurement, WorkloadError> {
        let mut open_inputs = Vec::new();
        for input in inputs {
            open_inputs.push(OpenInputFile::from_test_file(directory, input)?);
            on_progress(0);
        }
        let mut measurement = JobMeasurement::default();
        let start = Instant::now();
        self.process_records(&mut open_inputs, buffer_bytes, |cost| {
            measurement.event_count += 1;
            measurement.read_bytes += cost.bytes;
            measurement.wait_seconds += cost.seconds;
            on_progress(cost.bytes) && start.elapsed() < duration
        })?;
        measurement.elapsed_seconds = start.elapsed().as_secs_f64();
        Ok(measurement)
    }

    /// Copies each of `inputs` from `input_directory` to `scratch_directory`, and reads the copy. The last input is
    /// processed completely even after `duration`, because a partial pass would overweight the time of the copy.
    pub fn run_staged_job(
        &self,
        input_directory: &OwnedFd,
        scratch_directory: &OwnedFd,
        inputs: Vec<TestFile>,
        buffer_bytes: u64,
        duration: Duration,
        on_progress: ProgressCallback,
    ) -> Result<JobMeasurement, WorkloadError> {
        let mut measurement = JobMeasurement::default();
        let start = Instant::now();
        for mut input in inputs.into_iter().cycle() {
            let events_per_file = self.count_events_per_file(input.size_bytes);
            let mut copy = TestFile::new(input.size_bytes);
            copy.io_mode = IoMode::Stream;
            measurement.wait_seconds += input.copy_content(
                &input.open_file(input_directory)?,
                &copy.create_file(scratch_directory)?,
                on_progress,
            )?;
            measurement.read_bytes += input.size_bytes;
            self.process_records(
                &mut [OpenInputFile::from_test_file(scratch_directory, copy.clone())?],
                buffer_bytes,
                |_| {
                    measurement.event_count += 1;
                    on_progress(0) && !measurement.event_count.is_multiple_of(events_per_file)
                },
            )?;
            copy.remove_file(scratch_directory)?;
            if start.elapsed() >= duration {
                break;
            }
        }
        measurement.elapsed_seconds = start.elapsed().as_secs_f64();
        Ok(measurement)
    }

    /// Returns the number of records that the job reads from a file of `file_bytes`, which is at least 1.
    pub fn count_events_per_file(&self, file_bytes: u64) -> u64 {
        let record_count = file_bytes / self.record_bytes;
        ((record_count as f64 * self.read_ratio).round() as u64).max(1)
    }

    /// Calls `on_event` after each record, until `on_event` returns `false`. Random records come from all `inputs`.
    fn process_records(
        &self,
        inputs: &mut [OpenInputFile],
        buffer_bytes: u64,
        mut on_event: impl FnMut(RecordReadCost) -> bool,
    ) -> Result<(), WorkloadError> {
        let file_bytes = inputs[0].test_file.size_bytes;
        let record_count = file_bytes / self.record_bytes;
        let events_per_file = self.count_events_per_file(file_bytes);
        let mut buffer = allocate_aligned_buffer(buffer_bytes);
        let mut buffered_range = 0..0;
        let mut buffered_input_index = 0;
        let mut pending_compute_seconds = 0.0;
        for event_count in 0.. {
            let pass_count = (event_count / events_per_file) as usize;
            let event_index = event_count % events_per_file;
            let input_index =
                if self.is_in_order { pass_count % inputs.len() } else { fastrand::usize(..inputs.len()) };
            // Each pass models a new input file, so a pass starts with an empty buffer.
            if event_index == 0 || input_index != buffered_input_index {
                buffered_range = 0..0;
                buffered_input_index = input_index;
            }
            let record_index = if self.is_in_order {
                (u128::from(event_index) * u128::from(record_count) / u128::from(events_per_file)) as u64
            } else {
                fastrand::u64(..record_count)
            };

            let OpenInputFile { test_file, file } = &mut inputs[input_index];
            let record_offset = self.record_bytes * record_index;
            let mut next_offset =
                if buffered_range.contains(&record_offset) { buffered_range.end } else { record_offset };
            let mut cost = RecordReadCost::default();
            while next_offset < record_offset + self.record_bytes {
                let aligned_offset = next_offset - next_offset % Self::ALIGNMENT_BYTES;
                buffered_range = aligned_offset..file_bytes.min(aligned_offset + buffer_bytes);
                let length = buffered_range.end - aligned_offset;
                cost.seconds += test_file.read_chunk(file, aligned_offset, &mut buffer[..length as usize])?;
                cost.bytes += length;
                next_offset = buffered_range.end;
            }

            // `thread::sleep` can exceed the requested duration, so the excess is subtracted from the next sleep.
            pending_compute_seconds += self.compute_seconds;
            let sleep_start = Instant::now();
            std::thread::sleep(Duration::from_secs_f64(pending_compute_seconds.max(0.0)));
            pending_compute_seconds -= sleep_start.elapsed().as_secs_f64();
            if !on_event(cost) {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{create_test_directory, list_sorted_names};

    const KIB: u64 = 1024;
    /// Reads every fourth record of 4 KiB: 4 records from a file of 64 KiB.
    const JOB: AnalysisJob =
        AnalysisJob { record_bytes: 4 * KIB, read_ratio: 0.25, compute_seconds: 0.0, is_in_order: true };

    fn create_input_file(directory: &OwnedFd) -> TestFile {
        let mut input = TestFile::new(64 * KIB);
        input.write_and_sync_content(&input.create_file(directory).unwrap(), &mut |_| true).unwrap();
        input
    }

    #[test]
    fn in_order_job_reads_only_records_outside_buffer() {
        let (_temp_dir, directory) = create_test_directory();
        let input = create_input_file(&directory);
        for (buffer_kib, expected_kib) in [(4, [4, 4, 4, 4, 4]), (32, [32, 0, 32, 0, 32]), (128, [64, 0, 0, 0, 64])] {
            let mut inputs = [OpenInputFile::from_test_file(&directory, input.clone()).unwrap()];
            let mut read_kib = Vec::new();
            let on_event = |cost: RecordReadCost| {
                read_kib.push(cost.bytes / KIB);
                read_kib.len() < expected_kib.len()
            };
            JOB.process_records(&mut inputs, buffer_kib * KIB, on_event).unwrap();
            assert_eq!(read_kib, expected_kib, "KiB read per event with a buffer of {buffer_kib} KiB");
        }
    }

    #[test]
    fn staged_job_with_zero_duration_processes_one_file_and_removes_copy() {
        let (_input_temp_dir, input_directory) = create_test_directory();
        let (_scratch_temp_dir, scratch_directory) = create_test_directory();
        let inputs = vec![create_input_file(&input_directory)];
        let measurement = JOB
            .run_staged_job(&input_directory, &scratch_directory, inputs, 4 * KIB, Duration::ZERO, &mut |_| true)
            .unwrap();
        assert_eq!(measurement.event_count, 4);
        assert_eq!(measurement.read_bytes, 64 * KIB);
        assert_eq!(list_sorted_names(&scratch_directory), [""; 0]);
    }
}
