//! Aggregates the job counters of one file system's targets into totals for the top jobs and for all other jobs.
//!
//! A counter delta is added to a job's own series only if that series exists in both the previous and the current poll.
//! Otherwise the delta is added to the `OTHER_JOBS_ID` series. The rates of all series therefore sum to the server's
//! load, even when jobs expire or restart, or the set of top jobs changes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::counters::{
    FIRST_OPERATION_INDEX, JobCounter, JobCounterCursor, JobHash, OperationNames, READ_BYTES_INDEX, TargetJobCounters,
    WRITE_BYTES_INDEX, sort_and_merge_counters,
};
use super::parse::{JobEntry, JobStatsFile};
use super::report::{FileSystemJobs, JobIoStats, JobRates, OTHER_JOBS_ID, TargetJobLoads};
use crate::source::lustre::names::TargetKind;
use crate::util::ReadWrite;

/// For ranking, the load of a job in `top_jobs` is increased by `load / HYSTERESIS_DIVISOR`, which prevents flapping
/// between jobs whose loads differ by less than that margin.
const HYSTERESIS_DIVISOR: u64 = 4;

/// The job totals of one file system. Each poll calls `add_target` for every readable target, and then `finish_poll`.
#[derive(Default)]
pub struct JobAggregator {
    /// The jobs that are exported as separate series, by job id hash.
    top_jobs: BTreeMap<JobHash, TopJobSeries>,
    other_jobs_totals: JobCounterTotals,
    /// The load of each job parsed in the current poll, by job id hash.
    activities: HashMap<JobHash, JobActivity>,
    /// Whether `add_target` was called with an `interval_ratio` of `None` in the current poll.
    has_unknown_increase: bool,
}

/// The byte and operation totals of one job series, indexed by `JobCounter::get_index`.
#[derive(Clone, Default)]
struct JobCounterTotals(Vec<u64>);

#[derive(Default)]
struct TopJobSeries {
    /// The job's exported counter totals at the end of the previous poll.
    totals: JobCounterTotals,
    /// The counter deltas of the current poll. They are added to `other_jobs_totals` if the job is removed from
    /// `top_jobs`.
    pending_increase: JobCounterTotals,
}

/// The load of one job in the current poll, summed over the targets.
struct JobActivity {
    id: Box<str>,
    recent_bytes: u64,
    recent_ost_operations: u64,
    recent_mdt_operations: u64,
    /// The cumulative byte and operation counts in the job's `job_stats` entries, summed over the targets.
    lifetime: JobLoad,
}

/// A byte count and an operation count, which are the two ranking keys of a job.
#[derive(Clone, Copy, Default, PartialEq)]
struct JobLoad {
    bytes: u64,
    operations: u64,
}

impl JobAggregator {
    /// Adds the increases from `previous` to `file` for one target. Returns the counters to pass as `previous` in the
    /// next poll, and the target's load during the poll interval.
    ///
    /// `interval_ratio` is the poll interval divided by the age of `previous`, and is below 1 after a failed read. If
    /// `interval_ratio` is `None`, the age is unknown and all counter deltas are discarded.
    pub fn add_target(
        &mut self,
        file: JobStatsFile,
        previous: &TargetJobCounters,
        kind: TargetKind,
        interval_ratio: Option<f64>,
    ) -> (TargetJobCounters, TargetJobLoads) {
        self.has_unknown_increase |= interval_ratio.is_none();
        let JobStatsFile { mut entries, mut counters, .. } = file;
        // Entries with the same job id `hash` are merged into one job.
        entries.sort_unstable_by_key(|entry| entry.hash);
        entries.dedup_by_key(|entry| entry.hash);
        sort_and_merge_counters(&mut counters);

        let mut current_cursor = JobCounterCursor { remaining: &counters };
        let mut previous_cursor = JobCounterCursor { remaining: &previous.present };
        let mut skipped_cursor = JobCounterCursor { remaining: &previous.skipped };
        let mut skipped = Vec::new();
        let mut loads = TargetJobLoads::default();
        for JobEntry { hash, id } in entries {
            skipped.extend(previous_cursor.take_preceding_job_counters(hash));
            let current_counters = current_cursor.take_job_counters(hash);
            let mut previous_counters = previous_cursor.take_job_counters(hash);
            if previous_counters.is_empty() {
                previous_counters = skipped_cursor.take_job_counters(hash);
            }
            if has_job_restarted(previous_counters, current_counters) {
                previous_counters = &[];
            }

            let activity = self.activities.entry(hash).or_insert(JobActivity::new(id));
            let series_totals = match self.top_jobs.get_mut(&hash) {
                Some(series) => &mut series.pending_increase,
                None => &mut self.other_jobs_totals,
            };
            let mut job_increase = JobLoad::default();
            for counter in current_counters {
                let index = counter.get_index();
                let increase = counter.value - find_counter_value(previous_counters, index).unwrap_or(0);
                if interval_ratio.is_some() {
                    series_totals.add_counter_value(index, increase);
                }
                job_increase.add_counter_value(index, increase);
                activity.lifetime.add_counter_value(index, counter.value);
            }

            let recent_load = job_increase.scale_load(interval_ratio.unwrap_or(0.0));
            activity.add_recent_load(recent_load, kind);
            loads.bytes.add_job(&activity.id, recent_load.bytes);
            loads.operations.add_job(&activity.id, recent_load.operations);
        }
        skipped.extend(previous_cursor.remaining);
        (TargetJobCounters { present: counters, skipped }, loads)
    }

    /// Selects the top jobs and returns the report for the file system. `targets` holds the last counters of all its
    /// targets, including those that this poll could not read. `interval_seconds` is `None` in the first poll.
    pub fn finish_poll(
        &mut self,
        targets: &[&TargetJobCounters],
        operation_names: &OperationNames,
        top_job_count: usize,
        interval_seconds: Option<f64>,
    ) -> FileSystemJobs {
        self.update_top_jobs(targets, top_job_count, interval_seconds.is_none());
        let report = self.build_report(operation_names, interval_seconds);
        // `HashMap::clear` would retain the allocation of `activities` between polls; assigning a new map frees it.
        self.activities = HashMap::new();
        self.has_unknown_increase = false;
        report
    }

    fn update_top_jobs(&mut self, targets: &[&TargetJobCounters], top_job_count: usize, is_first_poll: bool) {
        let mut previous_top_jobs = std::mem::take(&mut self.top_jobs);
        // A top job that exists only on unreadable targets is retained in `top_jobs` with unchanged totals.
        let is_only_on_unread_targets =
            |job: &JobHash| !self.activities.contains_key(job) && targets.iter().any(|target| target.has_job(*job));
        self.top_jobs = previous_top_jobs.extract_if(.., |job, _| is_only_on_unread_targets(job)).collect();

        let mut cursors: Vec<_> =
            targets.iter().map(|target| JobCounterCursor { remaining: &target.present }).collect();
        for job in select_top_jobs(&self.activities, &previous_top_jobs, top_job_count) {
            let mut totals = JobCounterTotals::default();
            if let Some(series) = previous_top_jobs.remove(&job) {
                totals = series.totals;
                totals.add_totals(&series.pending_increase);
            } else {
                // A new series is initialized with the job's current `job_stats` counter values.
                for counter in cursors.iter_mut().flat_map(|cursor| cursor.take_job_counters(job)) {
                    totals.add_counter_value(counter.get_index(), counter.value);
                }
            }
            if is_first_poll {
                // `add_target` added this job's counters to `other_jobs_totals`, which has not been exported yet.
                self.other_jobs_totals.subtract_totals(&totals);
            }
            self.top_jobs.insert(job, TopJobSeries { totals, pending_increase: JobCounterTotals::default() });
        }
        for removed_series in previous_top_jobs.values() {
            self.other_jobs_totals.add_totals(&removed_series.pending_increase);
        }
    }

    fn build_report(&self, operation_names: &OperationNames, interval_seconds: Option<f64>) -> FileSystemJobs {
        let mut report = FileSystemJobs::default();
        let mut other_jobs_rates = JobRates::default();
        let mut active_job_count = 0;
        for (job, activity) in &self.activities {
            let recent_load = activity.get_recent_load();
            let rates = interval_seconds.map(|seconds| recent_load.to_rates(seconds)).unwrap_or_default();
            if let Some(series) = self.top_jobs.get(job) {
                report.jobs.insert(activity.id.to_string(), series.totals.to_job_counts(operation_names, rates));
            } else {
                other_jobs_rates.bytes_per_second += rates.bytes_per_second;
                other_jobs_rates.operations_per_second += rates.operations_per_second;
            }
            if interval_seconds.is_some() {
                report.loads.bytes.add_job(&activity.id, activity.recent_bytes);
                report.loads.ost_operations.add_job(&activity.id, activity.recent_ost_operations);
                report.loads.mdt_operations.add_job(&activity.id, activity.recent_mdt_operations);
            }
            if recent_load != JobLoad::default() {
                active_job_count += 1;
            }
        }
        report
            .jobs
            .insert(OTHER_JOBS_ID.into(), self.other_jobs_totals.to_job_counts(operation_names, other_jobs_rates));
        if interval_seconds.is_some() && !self.has_unknown_increase {
            report.active_job_count = Some(active_job_count);
        }
        report
    }
}

impl JobCounterTotals {
    fn add_counter_value(&mut self, index: usize, amount: u64) {
        if self.0.len() <= index {
            self.0.resize(index + 1, 0);
        }
        self.0[index] = self.0[index].saturating_add(amount);
    }

    fn add_totals(&mut self, other: &Self) {
        for (index, &amount) in other.0.iter().enumerate() {
            self.add_counter_value(index, amount);
        }
    }

    fn subtract_totals(&mut self, other: &Self) {
        for (total, &amount) in self.0.iter_mut().zip(&other.0) {
            *total = total.saturating_sub(amount);
        }
    }

    fn to_job_counts(&self, operation_names: &OperationNames, rates: JobRates) -> JobIoStats {
        let operations = self.0.iter().enumerate().skip(FIRST_OPERATION_INDEX).filter(|(_, count)| **count > 0);
        JobIoStats {
            bytes: ReadWrite::new(READ_BYTES_INDEX, WRITE_BYTES_INDEX)
                .map(|index| self.0.get(index).copied().unwrap_or(0)),
            operations: operations.map(|(index, &count)| (operation_names.get_name(index).into(), count)).collect(),
            rates,
        }
    }
}

impl JobActivity {
    fn new(id: Box<str>) -> Self {
        Self { id, recent_bytes: 0, recent_ost_operations: 0, recent_mdt_operations: 0, lifetime: JobLoad::default() }
    }

    fn add_recent_load(&mut self, load: JobLoad, kind: TargetKind) {
        let operations = match kind {
            TargetKind::Ost => &mut self.recent_ost_operations,
            TargetKind::Mdt => &mut self.recent_mdt_operations,
        };
        *operations = operations.saturating_add(load.operations);
        self.recent_bytes = self.recent_bytes.saturating_add(load.bytes);
    }

    fn get_recent_load(&self) -> JobLoad {
        JobLoad {
            bytes: self.recent_bytes,
            operations: self.recent_ost_operations.saturating_add(self.recent_mdt_operations),
        }
    }
}

impl JobLoad {
    /// Adds `amount` to `bytes` if `index` is below `FIRST_OPERATION_INDEX`, and otherwise to `operations`.
    fn add_counter_value(&mut self, index: usize, amount: u64) {
        let total = if index < FIRST_OPERATION_INDEX { &mut self.bytes } else { &mut self.operations };
        *total = total.saturating_add(amount);
    }

    fn scale_load(self, ratio: f64) -> Self {
        Self { bytes: (self.bytes as f64 * ratio) as u64, operations: (self.operations as f64 * ratio) as u64 }
    }

    fn to_rates(self, seconds: f64) -> JobRates {
        JobRates {
            bytes_per_second: self.bytes as f64 / seconds,
            operations_per_second: self.operations as f64 / seconds,
        }
    }
}

/// Returns the value of the counter `index` among the `counters` of one job.
fn find_counter_value(counters: &[JobCounter], index: usize) -> Option<u64> {
    counters.iter().find(|counter| counter.get_index() == index).map(|counter| counter.value)
}

/// Returns whether any counter of a job has decreased, which means that its entry expired and restarted from 0.
fn has_job_restarted(previous_counters: &[JobCounter], current_counters: &[JobCounter]) -> bool {
    previous_counters.iter().any(|previous| {
        find_counter_value(current_counters, previous.get_index()).is_some_and(|value| value < previous.value)
    })
}

/// The sort key of a job, compared field by field. A greater key ranks higher.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct JobSortKey {
    /// The byte or operation count of the poll interval, plus the hysteresis margin if `is_top_job` is true.
    weighted_amount: u64,
    /// Whether the job is in `previous_top_jobs`. This tie-breaker keeps the set of series stable.
    is_top_job: bool,
    lifetime_amount: u64,
    job: Reverse<JobHash>,
}

/// Returns the union of the top `top_job_count` jobs by bytes and the top `top_job_count` jobs by operations.
fn select_top_jobs(
    activities: &HashMap<JobHash, JobActivity>,
    previous_top_jobs: &BTreeMap<JobHash, TopJobSeries>,
    top_job_count: usize,
) -> BTreeSet<JobHash> {
    let select_jobs_by = |get_amount: fn(JobLoad) -> u64| {
        let mut ranks = Vec::new();
        for (&job, activity) in activities {
            let lifetime_amount = get_amount(activity.lifetime);
            if lifetime_amount > 0 {
                let is_top_job = previous_top_jobs.contains_key(&job);
                let amount = get_amount(activity.get_recent_load());
                let weighted_amount = amount.saturating_add(if is_top_job { amount / HYSTERESIS_DIVISOR } else { 0 });
                ranks.push(JobSortKey { weighted_amount, is_top_job, lifetime_amount, job: Reverse(job) });
            }
        }
        if top_job_count < ranks.len() {
            ranks.select_nth_unstable_by(top_job_count, |left, right| right.cmp(left));
            ranks.truncate(top_job_count);
        }
        ranks.into_iter().map(|rank| rank.job.0)
    };
    select_jobs_by(|load| load.bytes).chain(select_jobs_by(|load| load.operations)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::parse::parse_job_stats;
    use super::*;
    use crate::util::create_proptest_config;

    /// A `JobAggregator` fixture with one OST, a poll interval of 10 s and a `top_job_count` of 1.
    #[derive(Default)]
    struct SingleOstFixture {
        aggregator: JobAggregator,
        operation_names: OperationNames,
        counters: Option<TargetJobCounters>,
    }

    impl SingleOstFixture {
        /// Polls a `job_stats` file with one entry per `(id, read_count)` in `jobs`. Each read has 100 bytes.
        fn poll_jobs(&mut self, jobs: &[(&str, u64)], interval_ratio: Option<f64>) -> FileSystemJobs {
            let mut text = String::from("job_stats:\n");
            for (id, read_count) in jobs {
                text +=
                    &format!("- job_id: {id}\n read_bytes: {{ samples: {read_count}, sum: {} }}\n", read_count * 100);
            }
            let file = parse_job_stats(&mut text.as_bytes(), &mut self.operation_names, 100).unwrap();
            let interval_seconds = self.counters.is_some().then_some(10.0);
            let previous = self.counters.take().unwrap_or_default();
            let (counters, _) = self.aggregator.add_target(file, &previous, TargetKind::Ost, interval_ratio);
            let counters = self.counters.insert(counters);
            self.aggregator.finish_poll(&[counters], &self.operation_names, 1, interval_seconds)
        }

        /// Polls `jobs`, and returns the read count of each series as `ID=COUNT`, separated by spaces.
        fn poll_read_counts(&mut self, jobs: &[(&str, u64)]) -> String {
            let report = self.poll_jobs(jobs, Some(1.0));
            Vec::from_iter(report.jobs.iter().map(|(id, counts)| format!("{id}={}", counts.bytes.read / 100))).join(" ")
        }
    }

    #[test]
    fn first_poll_splits_lifetime_totals_and_merges_duplicate_ids() {
        assert_eq!(SingleOstFixture::default().poll_read_counts(&[("a", 4), ("b", 5), ("a", 4)]), "(other)=5 a=8");
    }

    #[test]
    fn top_job_is_replaced_only_above_hysteresis_margin() {
        let mut fixture = SingleOstFixture::default();
        fixture.poll_read_counts(&[("a", 2), ("b", 1)]);
        assert_eq!(fixture.poll_read_counts(&[("a", 102), ("b", 126)]), "(other)=126 a=102");
        // In the poll in which `b` replaces `a`, both counter deltas (100 and 126) are added to `(other)`.
        assert_eq!(fixture.poll_read_counts(&[("a", 202), ("b", 252)]), "(other)=352 b=252");
    }

    #[test]
    fn restarted_job_adds_its_new_count_to_its_total() {
        let mut fixture = SingleOstFixture::default();
        fixture.poll_read_counts(&[("a", 50)]);
        assert_eq!(fixture.poll_read_counts(&[("a", 3)]), "(other)=0 a=53");
    }

    #[test]
    fn absent_job_counters_are_retained_for_one_poll() {
        for (absent_poll_count, expected_increase) in [(1, 2), (2, 52)] {
            let mut fixture = SingleOstFixture::default();
            fixture.poll_read_counts(&[("a", 50)]);
            for _ in 0..absent_poll_count {
                fixture.poll_read_counts(&[]);
            }
            assert_eq!(fixture.poll_read_counts(&[("a", 52)]), format!("(other)={expected_increase} a=52"));
        }
    }

    #[test]
    fn interval_ratio_scales_rates_but_not_totals() {
        let mut fixture = SingleOstFixture::default();
        fixture.poll_read_counts(&[("a", 10)]);
        let report = fixture.poll_jobs(&[("a", 50)], Some(0.5));
        assert_eq!(report.jobs["a"].operations["read"], 50);
        assert_eq!(report.jobs["a"].get_rates(), JobRates { bytes_per_second: 200.0, operations_per_second: 2.0 });
        assert_eq!((report.loads.ost_operations.total, report.loads.mdt_operations.total), (20, 0));
        assert_eq!(report.active_job_count, Some(1));
    }

    #[test]
    fn unknown_interval_ratio_counts_no_increase() {
        let mut fixture = SingleOstFixture::default();
        fixture.poll_read_counts(&[]);
        let report = fixture.poll_jobs(&[("a", 50), ("b", 40)], None);
        assert_eq!(report.jobs[OTHER_JOBS_ID].bytes.read, 0);
        assert_eq!(report.active_job_count, None);
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn series_increases_sum_to_total_load(polls in prop::collection::vec(prop::array::uniform4(0..100u64), 1..12)) {
            let mut fixture = SingleOstFixture::default();
            let mut jobs = [("a", 1), ("b", 1), ("c", 1), ("d", 1)];
            let mut previous = fixture.poll_jobs(&jobs, Some(1.0));
            for increases in polls {
                for ((_, read_count), increase) in jobs.iter_mut().zip(increases) {
                    *read_count += increase;
                }
                let current = fixture.poll_jobs(&jobs, Some(1.0));
                let series_increases = current.jobs.iter().filter_map(|(id, counts)| {
                    Some(counts.bytes.read - previous.jobs.get(id)?.bytes.read)
                });
                prop_assert_eq!(series_increases.sum::<u64>(), 100 * increases.iter().sum::<u64>());
                previous = current;
            }
        }
    }
}
