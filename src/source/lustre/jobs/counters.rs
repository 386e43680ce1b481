//! Stores the per-job counters of a target compactly, as a sorted vector with 16 bytes per counter.

use std::hash::{DefaultHasher, Hasher};

use crate::source::lustre::stats::is_redundant_operation;

/// The counter index of the bytes read.
pub const READ_BYTES_INDEX: usize = 0;
/// The counter index of the bytes written.
pub const WRITE_BYTES_INDEX: usize = 1;
/// The counter index of the first operation in [`OperationNames`]. All higher indices are operations too.
pub const FIRST_OPERATION_INDEX: usize = 2;
/// The maximum length of `OperationNames`. The limit exceeds Lustre's operation count, and bounds the number of series
/// that a corrupt `job_stats` file can create.
const MAX_OPERATION_COUNT: usize = 64;
const MAX_OPERATION_NAME_BYTES: usize = 31;
/// The bits of a counter's key that hold the counter index.
const INDEX_MASK: u64 = 0xff;

/// The hash of a job id, with the bits of [`INDEX_MASK`] cleared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobHash(u64);

impl JobHash {
    /// Hashes `job_id`. `DefaultHasher::new` uses fixed keys, so the hash is deterministic across processes.
    pub fn from_id(job_id: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(job_id.as_bytes());
        Self(hasher.finish() & !INDEX_MASK)
    }
}

/// One counter of one job on one target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobCounter {
    /// The job's hash with the counter index in the low byte, so that sorting by `key` groups the counters by job.
    key: u64,
    /// The raw counter value from `job_stats`.
    pub value: u64,
}

impl JobCounter {
    /// Creates a counter with `value`, whose key combines the hash `job` and the counter index `index`.
    pub fn new(job: JobHash, index: usize, value: u64) -> Self {
        Self { key: job.0 | index as u64, value }
    }

    /// Returns the job id hash, which is `key` without the bits of `INDEX_MASK`.
    pub fn get_job(self) -> JobHash {
        JobHash(self.key & !INDEX_MASK)
    }

    /// Returns the counter index, such as [`READ_BYTES_INDEX`].
    pub fn get_index(self) -> usize {
        (self.key & INDEX_MASK) as usize
    }
}

/// The counters of one target after a read. Both vectors are sorted by job.
#[derive(Default)]
pub struct TargetJobCounters {
    /// The counters parsed from the last read of `job_stats`.
    pub present: Vec<JobCounter>,
    /// The counters of the jobs that were present in the previous read and are absent from the last read. Lustre can
    /// omit an active job when another job expires during the read, and the omitted job's totals must not be counted as
    /// a delta in the next read.
    pub skipped: Vec<JobCounter>,
}

impl TargetJobCounters {
    /// Returns whether `present` has a counter of `job`.
    pub fn has_job(&self, job: JobHash) -> bool {
        self.present.binary_search_by_key(&job, |counter| counter.get_job()).is_ok()
    }
}

/// Sorts `counters` by job and index, and replaces those with the same job and index by their sum.
pub fn sort_and_merge_counters(counters: &mut Vec<JobCounter>) {
    counters.sort_unstable_by_key(|counter| counter.key);
    counters.dedup_by(|duplicate, retained| {
        let is_duplicate = duplicate.key == retained.key;
        if is_duplicate {
            retained.value = retained.value.saturating_add(duplicate.value);
        }
        is_duplicate
    });
    counters.shrink_to_fit();
}

/// A cursor over a `JobCounter` slice sorted by `key`. Iterating over all jobs in ascending order is O(n).
pub struct JobCounterCursor<'a> {
    /// The suffix of the `JobCounter` slice that the cursor has not consumed.
    pub remaining: &'a [JobCounter],
}

impl<'a> JobCounterCursor<'a> {
    /// Consumes and returns the counters of all jobs that sort before `job`.
    pub fn take_preceding_job_counters(&mut self, job: JobHash) -> &'a [JobCounter] {
        self.take_matching_counters(|counter| counter.get_job() < job)
    }

    /// Consumes the counters up to and including those of `job`, and returns those of `job`.
    pub fn take_job_counters(&mut self, job: JobHash) -> &'a [JobCounter] {
        self.take_preceding_job_counters(job);
        self.take_matching_counters(|counter| counter.get_job() == job)
    }

    fn take_matching_counters(&mut self, predicate: impl Fn(&JobCounter) -> bool) -> &'a [JobCounter] {
        let count = self.remaining.iter().take_while(|counter| predicate(counter)).count();
        let (taken, remaining) = self.remaining.split_at(count);
        self.remaining = remaining;
        taken
    }
}

/// Assigns a counter index to each operation name, in order of first appearance.
#[derive(Default)]
pub struct OperationNames(Vec<Box<str>>);

impl OperationNames {
    /// Returns the operation name for a `counter_index` that [`Self::find_or_insert_index`] has returned.
    pub fn get_name(&self, counter_index: usize) -> &str {
        &self.0[counter_index - FIRST_OPERATION_INDEX]
    }

    /// Returns the counter index of the operation `name`. Returns `None` for a new `name` that is malformed or
    /// redundant, or that would exceed [`MAX_OPERATION_COUNT`].
    pub fn find_or_insert_index(&mut self, name: &[u8]) -> Option<usize> {
        if let Some(position) = self.0.iter().position(|known_name| known_name.as_bytes() == name) {
            return Some(FIRST_OPERATION_INDEX + position);
        }
        let is_well_formed = name.len() <= MAX_OPERATION_NAME_BYTES
            && name.iter().all(|&byte| byte.is_ascii_lowercase() || byte == b'_');
        let name = str::from_utf8(name).ok()?;
        if !is_well_formed || is_redundant_operation(name) || self.0.len() >= MAX_OPERATION_COUNT {
            return None;
        }
        self.0.push(name.into());
        Some(FIRST_OPERATION_INDEX + self.0.len() - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cursor_returns_merged_counters_of_requested_job_only() {
        let [first, second, third] = [0x100, 0x200, 0x300].map(JobHash);
        let mut counters = vec![
            JobCounter::new(third, 0, 1),
            JobCounter::new(second, 2, 2),
            JobCounter::new(first, 0, 3),
            JobCounter::new(second, 2, 4),
        ];
        sort_and_merge_counters(&mut counters);
        let mut cursor = JobCounterCursor { remaining: &counters };
        assert_eq!(cursor.take_job_counters(second), [JobCounter::new(second, 2, 6)]);
        assert_eq!(cursor.remaining, [JobCounter::new(third, 0, 1)]);
    }

    #[test]
    fn operation_names_reject_malformed_and_redundant_names() {
        let mut names = OperationNames::default();
        let indices =
            ["open", "Open", "samedir_rename", "close", "open"].map(|name| names.find_or_insert_index(name.as_bytes()));
        assert_eq!(indices, [Some(2), None, None, Some(3), Some(2)]);
        assert_eq!(names.get_name(3), "close");
    }

    #[test]
    fn operation_names_above_max_count_are_rejected() {
        let mut names = OperationNames::default();
        let candidates = (b'a'..=b'j').flat_map(|first| (b'a'..=b'j').map(move |second| [first, second]));
        assert_eq!(candidates.filter_map(|name| names.find_or_insert_index(&name)).count(), 64);
    }
}
