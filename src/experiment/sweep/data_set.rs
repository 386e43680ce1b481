//! Writes the input files of a sweep, and adds files until the data set exceeds the cache of the servers.

use std::time::{Duration, Instant};

use super::options::SweepOptions;
use crate::experiment::error::{ExperimentError, Result};
use crate::experiment::progress::StageLength;
use crate::experiment::runner::ExperimentRunner;
use crate::util::format::format_bytes;
use crate::workload::{self, PrivateDirectory, TestFile};

/// The minimum default file size in bytes. Every default file size is a multiple of this size.
const MIN_DEFAULT_FILE_BYTES: u64 = 1 << 20;
/// The maximum default file size in bytes. A staged job processes a file of this size in about the default
/// `point_duration`.
const MAX_DEFAULT_FILE_BYTES: u64 = 16 << 20;
/// The maximum number of input files. With a job count of 1, that job holds a file descriptor for every input file.
const MAX_FILE_COUNT: usize = 2048;
/// The data set is doubled only while the total time spent writing and probing is below this limit.
const MAX_WRITE_TIME: Duration = Duration::from_secs(120);
/// The value of `cached_ratio` above which the number of files is doubled.
const TARGET_CACHED_RATIO: f64 = 0.2;
/// The value of `cached_ratio` above which a sweep with a default data set fails. The margin over `TARGET_CACHED_RATIO`
/// allows for sampling noise.
const MAX_CACHED_RATIO: f64 = 0.4;

/// The input files of a sweep, which all have the same size.
pub struct DataSet {
    directory: PrivateDirectory,
    file_bytes: u64,
    cached_ratio: Option<f64>,
    files: Vec<TestFile>,
    /// Whether `--file-size` is set. In that case each job has one file, and the data set does not grow.
    is_size_specified: bool,
}

impl DataSet {
    /// Writes a file of `file_bytes` for each job, and doubles the number of files while `cached_ratio` exceeds
    /// `TARGET_CACHED_RATIO`.
    pub fn write_files(runner: &mut ExperimentRunner, options: &SweepOptions, file_bytes: u64) -> Result<Self> {
        let directory = runner.create_directory(runner.storage().path().into(), "sweep")?;
        let is_size_specified = options.file_bytes.is_some();
        let mut data_set = Self { directory, file_bytes, cached_ratio: None, files: Vec::new(), is_size_specified };
        let job_count = options.get_max_job_count();
        let start_time = Instant::now();
        data_set.add_files(runner, job_count, options.point_duration.as_secs_f64())?;
        loop {
            data_set.probe_server_cache(runner)?;
            let is_cached = data_set.cached_ratio.is_some_and(|ratio| ratio > TARGET_CACHED_RATIO);
            let doubled_count = 2 * data_set.files.len();
            let can_grow = !is_size_specified
                && doubled_count <= MAX_FILE_COUNT
                && runner.storage().get_max_default_file_bytes(doubled_count) >= file_bytes
                && start_time.elapsed() < MAX_WRITE_TIME;
            if !is_cached || !can_grow {
                data_set.check_cached_ratio(runner)?;
                return Ok(data_set);
            }
            data_set.add_files(runner, job_count, 0.0)?;
        }
    }

    /// The private directory that contains the input files.
    pub fn directory(&self) -> &PrivateDirectory {
        &self.directory
    }

    /// The size of each input file in bytes.
    pub fn file_bytes(&self) -> u64 {
        self.file_bytes
    }

    /// The last estimate of the fraction of the data that is in a server's cache. `None` on local storage.
    pub fn cached_ratio(&self) -> Option<f64> {
        self.cached_ratio
    }

    /// Returns the total size of `files` in bytes.
    pub fn get_total_bytes(&self) -> u64 {
        self.files.len() as u64 * self.file_bytes
    }

    /// Returns random, disjoint sets of files for `job_count` jobs. A default data set is partitioned evenly among the
    /// jobs, because a single file per job would soon be cached.
    pub fn assign_files(&self, job_count: usize) -> Vec<Vec<TestFile>> {
        let mut files = self.files.clone();
        fastrand::shuffle(&mut files);
        let files_per_job = if self.is_size_specified { 1 } else { files.len() / job_count };
        files.chunks(files_per_job).take(job_count).map(<[_]>::to_vec).collect()
    }

    /// Updates [`Self::cached_ratio`] from timed random reads if the storage is remote.
    pub fn probe_server_cache(&mut self, runner: &mut ExperimentRunner) -> Result<()> {
        let backing = runner.storage().backing();
        if backing.is_remote() {
            backing.evict_cached_files();
            let directory = self.directory.handle.clone();
            let ratios = runner.run_tasks(vec![self.files.clone()], move |files, report_request| {
                workload::measure_cached_ratio(&directory, &files, report_request)
            })?;
            self.cached_ratio = Some(ratios[0]);
        }
        Ok(())
    }

    /// Fails if more than [`MAX_CACHED_RATIO`] of a default data set is cached. With `--file-size` any ratio is
    /// accepted, because the read latency of flash storage can equal that of a cache hit.
    pub fn check_cached_ratio(&self, runner: &ExperimentRunner) -> Result<()> {
        match self.cached_ratio {
            Some(cached_ratio) if cached_ratio > MAX_CACHED_RATIO && !self.is_size_specified => {
                Err(ExperimentError::ServerCached {
                    directory: runner.storage().path().into(),
                    data_set_bytes: self.get_total_bytes(),
                    cached_ratio,
                })
            }
            _ => Ok(()),
        }
    }

    /// Doubles the number of files with `stream_count` streams, or writes one file per stream if there are no files.
    fn add_files(&mut self, runner: &mut ExperimentRunner, stream_count: usize, progress_weight: f64) -> Result<()> {
        let file_bytes = self.file_bytes;
        let files_per_stream = (self.files.len() / stream_count).max(1);
        let added_bytes = (files_per_stream * stream_count) as u64 * file_bytes;
        let title = format!("writing {} of input files", format_bytes((self.get_total_bytes() + added_bytes) as f64));
        runner.begin_stage(title, StageLength::Bytes(added_bytes), progress_weight);
        let directory = self.directory.handle.clone();
        let files_by_stream = runner.run_tasks(vec![(); stream_count], move |(), report_request| {
            let mut files: Vec<_> = (0..files_per_stream).map(|_| TestFile::new(file_bytes)).collect();
            for file in &mut files {
                file.write_and_sync_content(&file.create_file(&directory)?, report_request)?;
            }
            Ok(files)
        })?;
        self.files.extend(files_by_stream.into_iter().flatten());
        Ok(())
    }
}

/// Returns `--file-size` or a default size. Fails unless one file per job fits in the directory under test and in the
/// scratch directory.
pub fn choose_file_bytes(runner: &ExperimentRunner, options: &SweepOptions) -> Result<u64> {
    let storage_device = &runner.storage().mount().device;
    let is_scratch_on_storage = runner.scratch().is_some_and(|scratch| scratch.mount().device == *storage_device);
    let files_per_job = if is_scratch_on_storage { 2 } else { 1 };
    let file_count = files_per_job * options.get_max_job_count();
    let file_bytes = options.file_bytes.unwrap_or_else(|| {
        let limits = runner.iter_storages().map(|storage| storage.get_max_default_file_bytes(file_count));
        let max_bytes = limits.fold(MAX_DEFAULT_FILE_BYTES, u64::min);
        (max_bytes - max_bytes % MIN_DEFAULT_FILE_BYTES).max(MIN_DEFAULT_FILE_BYTES)
    });
    let record_bytes = options.job.record_bytes;
    if record_bytes > file_bytes {
        return Err(ExperimentError::RecordTooLarge { record_bytes, file_bytes });
    }
    runner.iter_storages().try_for_each(|storage| storage.check_space(file_count, file_bytes))?;
    Ok(file_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_assignment_is_even_by_default_and_one_per_job_with_specified_size() {
        let parent = tempfile::tempdir().unwrap();
        let directory = PrivateDirectory::create(&parent.path().join("inputs")).unwrap();
        for (is_size_specified, expected_counts) in [(false, [2, 2, 2]), (true, [1, 1, 1])] {
            let files = (0..8).map(|_| TestFile::new(4096)).collect();
            let data_set = DataSet {
                directory: directory.clone(),
                file_bytes: 4096,
                cached_ratio: None,
                files,
                is_size_specified,
            };
            assert_eq!(data_set.assign_files(3).iter().map(Vec::len).collect::<Vec<_>>(), expected_counts);
        }
    }
}
