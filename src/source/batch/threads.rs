//! Samples the states of the threads of batch jobs, and yields how many threads of each job are blocked.
//!
//! The kernel has no per-job counter of the waits for Lustre and NFS, and I/O pressure does not count threads.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::source::cgroup::{Cgroup, MAX_CGROUP_DEPTH};
use crate::source::host::task::TaskStatus;
use crate::source::{ReadContext, Source, SourceError};

/// The mean number of file reads and directory listings per sample. The jobs take turns within this budget.
const READS_PER_SAMPLE: usize = 48;
/// The maximum number of threads of one job whose state is read. They are spread evenly over all its threads.
const MAX_SAMPLED_THREAD_COUNT: usize = 32;
/// The maximum number of cgroups of one job that are searched for threads.
const MAX_CGROUP_COUNT: usize = 512;

/// The blocked threads of the jobs in `ReadHints::waiting_jobs`.
#[derive(Clone, Debug, Default)]
pub struct JobThreadSource {
    /// The estimated number of blocked threads, by cgroup directory, of each job that this sample has read. The
    /// value is `None` if the job has no visible thread.
    pub blocked_counts: BTreeMap<Arc<str>, Option<f64>>,
    /// The directory of the job that was read last, after which the next sample continues.
    last_directory: Arc<str>,
    /// The reads that the earlier samples have done beyond their budget.
    excess_read_count: usize,
    /// The number of passes over all jobs that have started. Each pass selects the next threads of a large job.
    pass_count: usize,
}

impl Source for JobThreadSource {
    const NAME: &'static str = "job_threads";

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        self.blocked_counts.clear();
        let jobs = &context.hints.waiting_jobs;
        let last_index = jobs.iter().position(|job| job.directory == self.last_directory);
        let mut read_count = self.excess_read_count;
        for (index, job) in
            jobs.iter().enumerate().cycle().skip(last_index.map_or(0, |index| index + 1)).take(jobs.len())
        {
            if read_count >= READS_PER_SAMPLE {
                break;
            }
            self.pass_count = self.pass_count.wrapping_add(usize::from(index == 0));
            read_count += self.read_job(context, job);
        }
        self.excess_read_count = read_count.saturating_sub(READS_PER_SAMPLE);
        Ok(())
    }
}

impl JobThreadSource {
    /// Adds `job` to `blocked_counts`, and returns the number of reads.
    fn read_job(&mut self, context: &mut ReadContext, job: &Cgroup) -> usize {
        self.last_directory = job.directory.clone();
        let (thread_ids, cgroup_count) = list_threads(context, job);
        let stride = thread_ids.len().div_ceil(MAX_SAMPLED_THREAD_COUNT).max(1);
        let sampled_ids = Vec::from_iter(thread_ids.iter().skip(self.pass_count % stride).step_by(stride));
        let read_status = |id: &&u32| TaskStatus::read_from_directory(context, format_args!("{id}/task/{id}"));
        let statuses = Vec::from_iter(sampled_ids.iter().filter_map(read_status));
        let blocked_count = statuses.iter().filter(|status| status.is_blocked_or_idle()).count() * stride;
        self.blocked_counts.insert(job.directory.clone(), (!statuses.is_empty()).then_some(blocked_count as f64));
        2 * cgroup_count + sampled_ids.len()
    }
}

/// Returns the IDs of the threads in `job` and in its descendants, and the number of those cgroups.
fn list_threads(context: &mut ReadContext, job: &Cgroup) -> (Vec<u32>, usize) {
    let mut thread_ids = Vec::new();
    let mut cgroup_count = 0;
    let mut stack = vec![(job.clone(), 0)];
    while cgroup_count < MAX_CGROUP_COUNT
        && let Some((cgroup, depth)) = stack.pop()
    {
        cgroup_count += 1;
        thread_ids.extend(cgroup.list_thread_ids(context));
        if depth < MAX_CGROUP_DEPTH {
            stack.extend(cgroup.list_children(context).into_iter().map(|child| (child, depth + 1)));
        }
    }
    (thread_ids, cgroup_count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::ReadHints;
    use crate::source::test_support::ReadLog;
    use crate::sys::rootfs::MemoryRootFs;

    /// The directory of a job and its blocked count.
    type JobCount = (Arc<str>, Option<f64>);

    /// Returns the blocked counts of `sample_count` samples and the number of reads. Each job has threads in `states`.
    fn sample_jobs(job_count: usize, states: &str, sample_count: usize) -> (Vec<JobCount>, usize) {
        let mut root_fs = MemoryRootFs::default();
        let mut hints = ReadHints::default();
        for (id, state) in states.chars().enumerate() {
            root_fs.set_file(format!("proc/{id}/task/{id}/stat"), format!("{id} (fio) {state} 1\n"));
        }
        for index in 0..job_count {
            let thread_ids = String::from_iter((0..states.len()).map(|id| format!("{id}\n")));
            root_fs.set_file(format!("job_{index}/step_0/cgroup.threads"), thread_ids);
            hints.waiting_jobs.push(Cgroup { directory: format!("job_{index}").into(), is_v2: true });
        }
        let mut log = ReadLog { root_fs: &mut root_fs, paths: Vec::new() };
        let mut source = JobThreadSource::default();
        let mut counts = Vec::new();
        for _ in 0..sample_count {
            source.update_from_files(&mut ReadContext::new(&mut log, 0.0, &hints)).unwrap();
            counts.extend(source.blocked_counts.clone());
        }
        (counts, log.paths.len())
    }

    #[test]
    fn uninterruptible_threads_are_counted_and_large_job_is_extrapolated() {
        assert_eq!(sample_jobs(1, "DISR", 1).0, [("job_0".into(), Some(2.0))]);
        assert_eq!(sample_jobs(1, &("D".repeat(80) + &"S".repeat(240)), 1).0, [("job_0".into(), Some(80.0))]);
        assert_eq!(sample_jobs(1, "", 1).0, [("job_0".into(), None)]);
    }

    #[test]
    fn alternating_worker_and_helper_threads_are_both_sampled_in_each_job() {
        let (counts, _) = sample_jobs(2, &"DS".repeat(32), 3);
        let first_job_counts = counts.iter().filter(|(directory, _)| &**directory == "job_0").map(|&(_, count)| count);
        assert_eq!(Vec::from_iter(first_job_counts.take(2)), [Some(0.0), Some(64.0)]);
    }

    #[test]
    fn many_jobs_take_turns_within_budget() {
        let (counts, read_count) = sample_jobs(100, "DS", 13);
        assert_eq!(BTreeMap::from_iter(counts).len(), 100);
        assert!(read_count <= 14 * READS_PER_SAMPLE, "{read_count} reads");
    }
}
