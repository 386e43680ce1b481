//! Writes a file with a reproducible pattern, reads and verifies the file, and times the system calls.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use aligned_vec::{AVec, RuntimeAlign};
use rustix::fs::{
    Advice, AtFlags, FallocateFlags, Mode, OFlags, fadvise, fallocate, fcntl_getfl, fcntl_setfl, openat, statat,
    unlinkat,
};
use rustix::io::Errno;

use super::pattern::DataPattern;
use super::{ProgressCallback, WorkloadError, WorkloadErrorKind};

/// The request size of uncached I/O: Lustre's default stripe size.
const UNCACHED_REQUEST_BYTES: u64 = 1 << 20;
/// The request size of buffered streams, which is the size that SAS uses.
pub const STREAM_REQUEST_BYTES: u64 = 64 << 10;
/// The pattern's block size for uncached I/O. The content of shared files depends on this value, so it must never
/// change.
const UNCACHED_BLOCK_BYTES: u64 = 64 << 10;
/// The pattern's block size for buffered streams, which fits in the CPU's L1 cache.
const STREAM_BLOCK_BYTES: u64 = 4 << 10;
/// A test file is named `ioregime-probe-PID-SEED`.
const TEST_FILE_PREFIX: &str = "ioregime-probe-";

/// The request size, caching and content of a [`TestFile`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoMode {
    /// Requests of `UNCACHED_REQUEST_BYTES` (1 MiB) that bypass the page cache.
    Uncached,
    /// Buffered requests of `STREAM_REQUEST_BYTES`, like those of an application, with incompressible data.
    Stream,
    /// Buffered requests of `STREAM_REQUEST_BYTES` whose data is all zeros.
    StreamOfZeros,
}

/// The name, size and content of a test file. Holds no descriptor, so that the file system can be unmounted between
/// probes.
#[derive(Clone, Debug)]
pub struct TestFile {
    name: String,
    /// The file size in bytes, rounded up to a multiple of the page size for `O_DIRECT`.
    pub size_bytes: u64,
    seed: u64,
    /// The request size, caching and data pattern of reads and writes.
    pub io_mode: IoMode,
    /// Whether the file system rejected `O_DIRECT`.
    pub is_buffered: bool,
    /// The time after which `write_and_sync_content` starts no further request, and lowers `size_bytes` to match.
    pub max_write_duration: Duration,
}

/// Allocates `size_bytes` of zeros with the page alignment that `O_DIRECT` requires.
pub(super) fn allocate_aligned_buffer(size_bytes: u64) -> AVec<u8, RuntimeAlign> {
    AVec::from_iter(rustix::param::page_size(), std::iter::repeat_n(0, size_bytes as usize))
}

/// Returns the pid in `file_name`, or `None` if `file_name` is not the name of a test file.
pub(super) fn parse_creator_pid(file_name: &str) -> Option<u32> {
    let (pid, _seed) = file_name.strip_prefix(TEST_FILE_PREFIX)?.split_once('-')?;
    pid.parse().ok()
}

impl TestFile {
    /// Creates a `TestFile` of at least `min_bytes` with a unique name and a random seed. Performs no I/O.
    pub fn new(min_bytes: u64) -> Self {
        let seed = fastrand::u64(..);
        Self::with_name(format!("{TEST_FILE_PREFIX}{}-{seed:016x}", std::process::id()), min_bytes, seed)
    }

    /// Creates a `TestFile` named `name`, whose content is derived from `seed`. Performs no I/O.
    pub fn with_name(name: String, min_bytes: u64, seed: u64) -> Self {
        let size_bytes = min_bytes.next_multiple_of(rustix::param::page_size() as u64);
        Self {
            name,
            size_bytes,
            seed,
            io_mode: IoMode::Uncached,
            is_buffered: false,
            max_write_duration: Duration::MAX,
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Creates the empty file in `directory`, and opens it for writing.
    pub fn create_file(&self, directory: &OwnedFd) -> Result<File, WorkloadError> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let result = openat(directory, &self.name, flags, Mode::RUSR | Mode::WUSR);
        result.map(File::from).map_err(|error| self.convert_error("create", error))
    }

    /// Opens the file in `directory` for reading.
    pub fn open_file(&self, directory: &OwnedFd) -> Result<File, WorkloadError> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let result = openat(directory, &self.name, flags, Mode::empty());
        result.map(File::from).map_err(|error| self.convert_error("open", error))
    }

    /// Writes the pattern to `file` and syncs it. Returns the seconds spent in `pwrite` and `fsync`.
    pub fn write_and_sync_content(&mut self, file: &File, on_progress: ProgressCallback) -> Result<f64, WorkloadError> {
        // Preallocate as fio does: at several GB/s, per-block allocation would make the write CPU-bound.
        if self.io_mode == IoMode::Stream {
            fallocate(file, FallocateFlags::empty(), 0, self.size_bytes).ok();
        }
        let pattern = self.create_pattern();
        let start = Instant::now();
        let write_seconds = self.process_chunks(file, on_progress, |test_file, offset, chunk| {
            pattern.fill_chunk(offset, chunk);
            let result = test_file.time_call(file, || file.write_all_at(chunk, offset));
            if start.elapsed() >= test_file.max_write_duration {
                test_file.size_bytes = offset + chunk.len() as u64;
            }
            result.map_err(|error| test_file.convert_error("write", error))
        })?;
        let sync_seconds =
            self.time_call(file, || file.sync_all()).map_err(|error| self.convert_error("sync", error))?;
        Ok(write_seconds + sync_seconds)
    }

    /// Reads `file` and compares its content with the pattern. Returns the seconds spent in `pread`.
    pub fn read_and_verify_content(
        &mut self,
        file: &File,
        on_progress: ProgressCallback,
    ) -> Result<f64, WorkloadError> {
        let pattern = self.create_pattern();
        self.process_chunks(file, on_progress, |test_file, offset, chunk| {
            let seconds = test_file.read_chunk(file, offset, chunk)?;
            if !pattern.matches_chunk(offset, chunk) {
                return Err(test_file.create_mismatch_error(offset, chunk.len()));
            }
            Ok(seconds)
        })
    }

    /// Copies `source` to `destination`, and returns the seconds spent reading. Syncs `destination`, so that the copy
    /// loads the destination's storage and not only the page cache.
    pub(super) fn copy_content(
        &mut self,
        source: &File,
        destination: &File,
        on_progress: ProgressCallback,
    ) -> Result<f64, WorkloadError> {
        let read_seconds = self.process_chunks(source, on_progress, |test_file, offset, chunk| {
            let seconds = test_file.read_chunk(source, offset, chunk)?;
            destination
                .write_all_at(chunk, offset)
                .map_err(|error| test_file.convert_error("write a copy of", error))?;
            Ok(seconds)
        })?;
        destination.sync_data().map_err(|error| self.convert_error("sync a copy of", error))?;
        Ok(read_seconds)
    }

    /// Reads the start of `file`, which may be shorter and have any content. Returns the seconds spent in `pread`.
    pub fn read_unverified_content(&mut self, file: &File) -> Result<f64, WorkloadError> {
        let mut buffer = allocate_aligned_buffer(self.size_bytes);
        self.set_io_flags(file);
        self.evict_if_buffered(file);
        let result = self.time_call(file, || file.read_at(&mut buffer, 0).map(drop));
        result.map_err(|error| self.convert_error("read", error))
    }

    /// Drops the pages of `file`, and of no other file, from the page cache.
    pub fn evict_from_page_cache(file: &File) {
        fadvise(file, 0, None, Advice::DontNeed).ok();
    }

    /// Calls `stat` on the file in `directory`, and discards the attributes.
    pub fn stat_file(&self, directory: &OwnedFd) -> Result<(), WorkloadError> {
        let result = statat(directory, &self.name, AtFlags::SYMLINK_NOFOLLOW);
        result.map(drop).map_err(|error| self.convert_error("stat", error))
    }

    /// Removes the file from `directory`. Succeeds if the file does not exist.
    pub fn remove_file(&self, directory: &OwnedFd) -> Result<(), WorkloadError> {
        match unlinkat(directory, &self.name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            result => result.map_err(|error| self.convert_error("remove", error)),
        }
    }

    /// For uncached I/O, sets `O_DIRECT` and `O_NOATIME` on `file` where they are permitted.
    pub(super) fn set_io_flags(&mut self, file: &File) {
        if self.io_mode == IoMode::Uncached {
            self.is_buffered = self.is_buffered || fcntl_setfl(file, OFlags::DIRECT).is_err();
            // Lustre would write a new access time to the MDT once a minute. Only the file's owner may set this flag.
            fcntl_getfl(file).and_then(|flags| fcntl_setfl(file, flags | OFlags::NOATIME)).ok();
        }
    }

    /// Fills `chunk` from `offset` of `file`, and returns the seconds spent in `pread`.
    pub(super) fn read_chunk(&mut self, file: &File, offset: u64, chunk: &mut [u8]) -> Result<f64, WorkloadError> {
        self.evict_if_buffered(file);
        self.time_call(file, || file.read_exact_at(chunk, offset)).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => self.create_mismatch_error(offset, chunk.len()),
            _ => self.convert_error("read", error),
        })
    }

    /// Substitutes for `O_DIRECT`: evicts the cached pages of `file`, and disables read-ahead.
    fn evict_if_buffered(&self, file: &File) {
        if self.is_buffered {
            Self::evict_from_page_cache(file);
            fadvise(file, 0, None, Advice::Random).ok();
        }
    }

    /// Calls `transfer_chunk` with the offset and a buffer for each chunk of `file`, and sums the seconds returned.
    fn process_chunks(
        &mut self,
        file: &File,
        on_progress: ProgressCallback,
        mut transfer_chunk: impl FnMut(&mut Self, u64, &mut [u8]) -> Result<f64, WorkloadError>,
    ) -> Result<f64, WorkloadError> {
        let request_bytes =
            if self.io_mode == IoMode::Uncached { UNCACHED_REQUEST_BYTES } else { STREAM_REQUEST_BYTES };
        let mut buffer = allocate_aligned_buffer(self.size_bytes.min(request_bytes));
        let mut total_seconds = 0.0;
        self.set_io_flags(file);
        let mut offset = 0;
        while offset < self.size_bytes {
            let length = request_bytes.min(self.size_bytes - offset);
            total_seconds += transfer_chunk(self, offset, &mut buffer[..length as usize])?;
            if !on_progress(length) {
                let detail = format!("I/O on {} was cancelled after {} bytes", self.name, offset + length);
                return Err(WorkloadError::new(WorkloadErrorKind::Worker, detail));
            }
            offset += length;
        }
        Ok(total_seconds)
    }

    /// Returns the duration of `call` in seconds. Retries with buffered I/O after `EINVAL`, because some file systems
    /// accept `O_DIRECT` and then reject the first request.
    fn time_call(&mut self, file: &File, mut call: impl FnMut() -> io::Result<()>) -> io::Result<f64> {
        let start = Instant::now();
        match call() {
            Err(error) if error.kind() == ErrorKind::InvalidInput && !self.is_buffered => {
                self.is_buffered = true;
                fcntl_setfl(file, OFlags::empty())?;
                self.time_call(file, call)
            }
            result => result.map(|()| start.elapsed().as_secs_f64()),
        }
    }

    fn create_pattern(&self) -> DataPattern {
        match self.io_mode {
            IoMode::Uncached => DataPattern::from_seed(self.seed, self.size_bytes.min(UNCACHED_BLOCK_BYTES)),
            IoMode::Stream => DataPattern::from_seed(self.seed, STREAM_BLOCK_BYTES),
            IoMode::StreamOfZeros => DataPattern::with_zeros(STREAM_BLOCK_BYTES),
        }
    }

    fn convert_error(&self, action: &str, error: impl Into<io::Error>) -> WorkloadError {
        WorkloadError::map_io_error(format!("{action} {}", self.name))(error)
    }

    fn create_mismatch_error(&self, offset: u64, length: usize) -> WorkloadError {
        let detail = format!("data mismatch in {} at offset {offset} ({length} bytes)", self.name);
        WorkloadError::new(WorkloadErrorKind::WrongData, detail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::create_test_directory;

    const MIB: u64 = 1 << 20;

    #[test]
    fn write_and_read_use_request_size_of_io_mode() {
        let (_temp_dir, directory) = create_test_directory();
        for (io_mode, expected) in [
            (IoMode::Uncached, vec![MIB, MIB / 2]),
            (IoMode::Stream, vec![STREAM_REQUEST_BYTES; 24]),
            (IoMode::StreamOfZeros, vec![STREAM_REQUEST_BYTES; 24]),
        ] {
            let mut test_file = TestFile { io_mode, ..TestFile::new(3 * MIB / 2) };
            let mut request_sizes = Vec::new();
            let mut on_progress = |bytes| {
                request_sizes.push(bytes);
                true
            };
            test_file.write_and_sync_content(&test_file.create_file(&directory).unwrap(), &mut on_progress).unwrap();
            test_file.read_and_verify_content(&test_file.open_file(&directory).unwrap(), &mut on_progress).unwrap();
            assert_eq!(request_sizes, expected.repeat(2), "request sizes in IoMode::{io_mode:?}");
        }
    }

    #[test]
    fn write_beyond_max_duration_leaves_shorter_valid_file() {
        let (_temp_dir, directory) = create_test_directory();
        let mut test_file = TestFile { max_write_duration: Duration::ZERO, ..TestFile::new(3 * MIB) };
        test_file.write_and_sync_content(&test_file.create_file(&directory).unwrap(), &mut |_| true).unwrap();
        assert_eq!(test_file.size_bytes, MIB);
        test_file.read_and_verify_content(&test_file.open_file(&directory).unwrap(), &mut |_| true).unwrap();
    }

    #[test]
    fn read_of_corrupt_or_truncated_file_reports_offset() {
        let (temp_dir, directory) = create_test_directory();
        let mut test_file = TestFile::with_name("data".into(), 2 * MIB, 1);
        test_file.write_and_sync_content(&test_file.create_file(&directory).unwrap(), &mut |_| true).unwrap();
        let writer = File::options().write(true).open(temp_dir.path().join("data")).unwrap();
        let mut read_error =
            || test_file.read_and_verify_content(&test_file.open_file(&directory).unwrap(), &mut |_| true).unwrap_err();
        let expected =
            WorkloadError::new(WorkloadErrorKind::WrongData, "data mismatch in data at offset 1048576 (1048576 bytes)");

        writer.write_all_at(b"corrupt", MIB + 5).unwrap();
        assert_eq!(read_error(), expected);
        writer.set_len(MIB).unwrap();
        assert_eq!(read_error(), expected);
    }

    #[test]
    fn write_stops_when_progress_callback_returns_false() {
        let (_temp_dir, directory) = create_test_directory();
        let mut test_file = TestFile::new(3 * MIB);
        let file = test_file.create_file(&directory).unwrap();
        assert_eq!(
            test_file.write_and_sync_content(&file, &mut |_| false).unwrap_err().reason,
            WorkloadErrorKind::Worker
        );
        assert_eq!(file.metadata().unwrap().len(), MIB);
    }
}
