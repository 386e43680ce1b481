//! Estimates the fraction of a data set that a server has cached, from the latency of uncached reads.
//!
//! A read of a hole in a sparse file causes a server request but no disk I/O, so its latency equals that of a cache
//! hit.

use std::os::fd::OwnedFd;

use super::test_file::allocate_aligned_buffer;
use super::{AnalysisJob, ProgressCallback, TestFile, WorkloadError};
use crate::util::stats::compute_median;

/// The number of random blocks that `measure_cached_ratio` reads. With 64 samples, the standard error of the ratio is
/// at most about 0.06.
const SAMPLE_COUNT: usize = 64;
/// The number of samples per timed read of a hole in the sparse file.
const HOLE_INTERVAL: usize = 4;
/// A read counts as a cache hit if its latency is at most this multiple of the hit latency.
const HIT_LATENCY_MULTIPLE: f64 = 2.0;
/// Upper bound in seconds on the hit latency that is derived from repeated reads. A slower repeated read may be a cache
/// miss.
const MAX_REPEATED_HIT_SECONDS: f64 = 0.0005;

/// The read latencies in seconds from which `into_cached_ratio` estimates the cache hit ratio.
#[derive(Default)]
struct LatencySamples {
    /// The latencies of the first reads of random blocks of the data set.
    first: Vec<f64>,
    /// The latencies of an immediate second read of each block that `first` measures.
    repeated: Vec<f64>,
    /// The latencies of reads of holes in a sparse file.
    hole: Vec<f64>,
}

impl LatencySamples {
    fn into_cached_ratio(self) -> f64 {
        let hole_seconds = compute_median(self.hole).unwrap_or(0.0);
        let repeated_seconds = compute_median(self.repeated).unwrap_or(0.0);
        // Some clients serve holes without a request, and a cache hit on data can be slower than a hole.
        let hit_seconds = hole_seconds.max(repeated_seconds.min(MAX_REPEATED_HIT_SECONDS));
        let hit_count = self.first.iter().filter(|&&seconds| seconds <= HIT_LATENCY_MULTIPLE * hit_seconds).count();
        hit_count as f64 / self.first.len() as f64
    }
}

/// The latencies of two consecutive reads of one block.
struct BlockLatency {
    first_seconds: f64,
    repeated_seconds: f64,
}

/// Returns the fraction of random reads from `inputs` whose latency is at most `HIT_LATENCY_MULTIPLE` times that of a
/// cache hit. Reads from flash storage can be that fast too.
pub fn measure_cached_ratio(
    directory: &OwnedFd,
    inputs: &[TestFile],
    on_progress: ProgressCallback,
) -> Result<f64, WorkloadError> {
    let mut sparse_file = TestFile::new(inputs[0].size_bytes);
    let action = format!("extend {} to {} bytes", sparse_file.name(), sparse_file.size_bytes);
    sparse_file.create_file(directory)?.set_len(sparse_file.size_bytes).map_err(WorkloadError::map_io_error(action))?;
    let mut samples = LatencySamples::default();
    for index in 0..SAMPLE_COUNT {
        let mut input = inputs[fastrand::usize(..inputs.len())].clone();
        let latency = time_random_block(directory, &mut input)?;
        samples.first.push(latency.first_seconds);
        samples.repeated.push(latency.repeated_seconds);
        if index.is_multiple_of(HOLE_INTERVAL) {
            // The first read of a hole may have to acquire a lock, so only the repeated read counts.
            samples.hole.push(time_random_block(directory, &mut sparse_file)?.repeated_seconds);
        }
        on_progress(0);
    }
    sparse_file.remove_file(directory)?;
    Ok(samples.into_cached_ratio())
}

fn time_random_block(directory: &OwnedFd, input: &mut TestFile) -> Result<BlockLatency, WorkloadError> {
    let file = input.open_file(directory)?;
    let mut buffer = allocate_aligned_buffer(AnalysisJob::ALIGNMENT_BYTES);
    input.set_io_flags(&file);
    // This untimed read acquires the locks and attributes that only the first read of an open file needs.
    input.read_chunk(&file, 0, &mut buffer)?;
    let offset = AnalysisJob::ALIGNMENT_BYTES * fastrand::u64(..input.size_bytes / AnalysisJob::ALIGNMENT_BYTES);
    let first_seconds = input.read_chunk(&file, offset, &mut buffer)?;
    let repeated_seconds = input.read_chunk(&file, offset, &mut buffer)?;
    Ok(BlockLatency { first_seconds, repeated_seconds })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_ratio_for_latency_samples_equals_hit_fraction() {
        for (scenario, first_ms, repeated_ms, hole_ms, expected) in [
            ("all cached", [0.21, 0.2, 0.3, 0.25], 0.2, 0.18, 1.0),
            ("all cached, high network latency", [5.1, 5.0, 6.0, 5.2], 5.0, 5.0, 1.0),
            ("all cached, client serves holes", [0.21, 0.2, 0.3, 0.25], 0.2, 0.005, 1.0),
            ("half cached", [0.2, 8.0, 0.25, 11.0], 0.2, 0.18, 0.5),
            ("disks without a cache", [9.0, 8.0, 4.0, 11.0], 8.0, 0.18, 0.0),
        ] {
            let first = first_ms.map(|ms| ms / 1e3).into();
            let samples = LatencySamples { first, repeated: vec![repeated_ms / 1e3], hole: vec![hole_ms / 1e3] };
            assert_eq!(samples.into_cached_ratio(), expected, "cached ratio in the scenario {scenario:?}");
        }
    }
}
