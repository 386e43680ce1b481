//! Executes a command with the streams of this node, and yields the wall time of each stream.

use std::time::Instant;

use super::QualifyOptions;
use super::command::{NodeResult, StreamCommand, StreamOperation};
use crate::experiment::backing::StorageBacking;
use crate::experiment::error::Result;
use crate::experiment::runner::ExperimentRunner;
use crate::experiment::traffic::TrafficVerifier;
use crate::workload::{IoMode, PrivateDirectory, ProgressCallback, TestFile, WorkloadError};

/// The streams of this node, each with its own file.
pub struct StreamSet {
    directory: PrivateDirectory,
    stream_count: usize,
    io_mode: IoMode,
    /// The test files of the last `StreamOperation::Write`, one for each stream.
    files: Vec<TestFile>,
}

impl StreamSet {
    /// Creates `stream_count` streams, whose files will be in `directory`.
    pub fn new(directory: PrivateDirectory, stream_count: usize, options: &QualifyOptions) -> Self {
        let io_mode = if options.is_full { IoMode::StreamOfZeros } else { IoMode::Stream };
        Self { directory, stream_count, io_mode, files: Vec::new() }
    }

    /// Executes `command` with all streams concurrently, and calls `on_poll` periodically while the streams run.
    pub fn execute_command(
        &mut self,
        runner: &mut ExperimentRunner,
        command: StreamCommand,
        on_poll: impl FnMut(&mut ExperimentRunner) -> Result<()>,
    ) -> Result<NodeResult> {
        if command.operation == StreamOperation::Write {
            self.files = (0..self.stream_count).map(|_| self.build_test_file(command.file_bytes)).collect();
        }
        let backing = runner.storage().backing().clone();
        let needs_verification = command.operation != StreamOperation::Remove && !command.exceeds_memory;
        let verifier = needs_verification.then(|| TrafficVerifier::new(backing.clone()));
        if command.operation == StreamOperation::Read {
            backing.evict_cached_files();
        }
        let directory = self.directory.clone();
        let stream_seconds = runner.run_tasks_with_callback(
            self.files.clone(),
            move |file, report_request| run_stream(&directory, &backing, file, command, report_request),
            on_poll,
        )?;
        let total_bytes = self.files.iter().map(|file| file.size_bytes).sum();
        let is_served_from_memory = match verifier {
            Some(verifier) if command.operation == StreamOperation::Write => !verifier.is_write_confirmed(total_bytes),
            Some(verifier) => !verifier.is_read_confirmed(total_bytes),
            None => false,
        };
        Ok(NodeResult { stream_seconds, is_served_from_memory, label: runner.monitor().get_stage_label() })
    }

    fn build_test_file(&self, file_bytes: u64) -> TestFile {
        let mut file = TestFile::new(file_bytes);
        file.io_mode = self.io_mode;
        file
    }
}

/// Executes `command` on `test_file`. Returns the seconds from opening the file to the end of the fsync or last read.
fn run_stream(
    directory: &PrivateDirectory,
    backing: &StorageBacking,
    mut test_file: TestFile,
    command: StreamCommand,
    report_request: ProgressCallback,
) -> std::result::Result<f64, WorkloadError> {
    let start_time = Instant::now();
    let file = match command.operation {
        StreamOperation::Remove => {
            test_file.remove_file(&directory.handle)?;
            return Ok(0.0);
        }
        StreamOperation::Write => {
            let file = test_file.create_file(&directory.handle)?;
            test_file.write_and_sync_content(&file, report_request)?;
            backing.sync_cached_files().map_err(WorkloadError::map_io_error("sync the loop device's backing file"))?;
            file
        }
        StreamOperation::Read => {
            let file = test_file.open_file(&directory.handle)?;
            test_file.read_and_verify_content(&file, report_request)?;
            file
        }
    };
    let elapsed_seconds = start_time.elapsed().as_secs_f64();
    if !command.exceeds_memory {
        TestFile::evict_from_page_cache(&file);
    } else if command.operation == StreamOperation::Write {
        let action = format!("sync the file system of {}", directory.path.display());
        rustix::fs::syncfs(&file).map_err(WorkloadError::map_io_error(action))?;
    }
    Ok(elapsed_seconds)
}
