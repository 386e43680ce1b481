//! Reads the files whose read time can exceed `SAMPLE_PERIOD`: Lustre's `job_stats`, and the audited tunables of every
//! target.

use std::io::ErrorKind;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::audit::{self, AuditFinding, AuditProfile};
use crate::config::Config;
use crate::source::lustre::{JobReport, JobStatsReader};
use crate::source::{ReadContext, ReadHints, SourceError, SourceHealth};
use crate::sys::clock::has_period_elapsed;
use crate::sys::rootfs::RootFs;

/// The source name under which the health of `job_stats` reads is reported.
pub const JOB_STATS_SOURCE_NAME: &str = "lustre_jobs";
const DEFAULT_PERIOD_SECONDS: f64 = 30.0;
/// The poll period while the node is saturated or job rates are not known yet, if the `job_stats` files total at most
/// `MAX_BYTES_FOR_SHORT_PERIOD`.
const SHORT_PERIOD_SECONDS: f64 = 5.0;
/// The largest total size of the `job_stats` files for which `SHORT_PERIOD_SECONDS` applies.
const MAX_BYTES_FOR_SHORT_PERIOD: u64 = 2 << 20;
/// The largest ratio of a poll's duration to the period. Before Lustre 2.16, the read time of `job_stats` is quadratic
/// in the entry count, and the read holds a lock that service threads need.
const MAX_DUTY_CYCLE: f64 = 0.02;
/// The cap on the wall-clock duration of a poll; CPU time is not capped. A longer wall-clock duration indicates a
/// blocked read or a stopped process, which must not suspend polling for hours.
const MAX_COUNTED_WAIT_SECONDS: f64 = 10.0;
/// The age above which a `SlowPollResult` is stale, which indicates that the polling thread is blocked.
const MAX_RESULT_AGE_SECONDS: f64 = 4.0 * DEFAULT_PERIOD_SECONDS;

/// The result of one slow poll. Recordings store this type.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SlowPollResult {
    /// The start of the poll on the monotonic clock.
    #[serde(rename = "at")]
    pub start_seconds: f64,
    /// The duration of the poll, as computed by `SlowPoller::record_duration`.
    pub duration_seconds: f64,
    /// The job statistics, or `None` if `job_stats` is absent, disabled or unreadable.
    pub jobs: Option<JobReport>,
    /// The outcome of reading `job_stats`.
    #[serde(skip)]
    pub health: SourceHealth,
    /// The audit findings, or `None` if no audit profile is configured.
    pub audit: Option<Vec<AuditFinding>>,
}

impl SlowPollResult {
    /// Returns an empty result with a timeout error if `last_result` is stale at `now`, so that old values are not
    /// served as current. Without a `last_result`, the age counts from `first_sample_seconds`.
    pub fn create_timeout_result(last_result: Option<&Self>, first_sample_seconds: f64, now: f64) -> Option<Self> {
        if last_result.is_some_and(|result| result.jobs.is_none() && result.audit.is_none()) {
            return None;
        }
        let start_seconds = last_result.map_or(first_sample_seconds, |result| result.start_seconds);
        let min_period = last_result.map_or(0.0, |result| result.duration_seconds / MAX_DUTY_CYCLE);
        if now - start_seconds <= MAX_RESULT_AGE_SECONDS + min_period {
            return None;
        }
        let error = SourceError::from_io_error("proc/fs/lustre/*/*/job_stats", &ErrorKind::TimedOut.into());
        let health = SourceHealth { error: Some(error.into()), ..SourceHealth::default() };
        Some(Self { start_seconds, health, ..Self::default() })
    }
}

/// The fields of `Config` that `SlowPoller` uses.
#[derive(Clone, PartialEq)]
pub struct SlowPollSettings {
    reads_job_stats: bool,
    top_job_count: usize,
    audit_profile: Option<Arc<AuditProfile>>,
}

impl From<&Config> for SlowPollSettings {
    fn from(config: &Config) -> Self {
        Self {
            reads_job_stats: config.reads_job_stats,
            top_job_count: config.top_job_count,
            audit_profile: config.audit_profile.clone(),
        }
    }
}

impl Default for SlowPollSettings {
    fn default() -> Self {
        Self::from(&Config::default())
    }
}

/// Schedules and runs slow polls. All times are seconds on the monotonic clock.
#[derive(Default)]
pub struct SlowPoller {
    settings: SlowPollSettings,
    have_settings_changed: bool,
    job_stats: JobStatsReader,
    health: SourceHealth,
    last_start_seconds: Option<f64>,
    /// Whether at least two polls have run. Job rates are computed from the difference between two polls.
    has_rates: bool,
    /// The shortest period that keeps the last poll within `MAX_DUTY_CYCLE`.
    min_period: f64,
}

impl SlowPoller {
    /// Replaces the settings. If the settings differ, the next poll starts as soon as `MAX_DUTY_CYCLE` allows.
    pub fn apply_settings(&mut self, settings: SlowPollSettings) {
        self.have_settings_changed |= settings != self.settings;
        self.settings = settings;
    }

    /// Runs a poll if one is due at `now`. `is_saturated_or_stalled` describes the regime of the node.
    pub fn run_poll_if_due(
        &mut self,
        root_fs: &mut dyn RootFs,
        now: f64,
        is_saturated_or_stalled: bool,
    ) -> Option<SlowPollResult> {
        self.job_stats.reads_clients = is_saturated_or_stalled;
        self.is_due(now, is_saturated_or_stalled).then(|| self.run_poll(root_fs, now))
    }

    /// Reads `job_stats` and the audited tunables from `root_fs`, even if `is_due` is false.
    pub fn run_poll(&mut self, root_fs: &mut dyn RootFs, now: f64) -> SlowPollResult {
        self.has_rates = self.last_start_seconds.is_some();
        self.last_start_seconds = Some(now);
        self.have_settings_changed = false;
        let jobs = self.read_job_stats(root_fs, now);
        SlowPollResult {
            start_seconds: now,
            duration_seconds: 0.0,
            jobs,
            health: self.health.clone(),
            audit: self.settings.audit_profile.as_deref().map(|profile| audit::audit_tunables(root_fs, profile)),
        }
    }

    /// Stores the duration of the last poll in `result`, and lengthens the period to stay within `MAX_DUTY_CYCLE`.
    pub fn record_duration(&mut self, result: &mut SlowPollResult, elapsed_seconds: f64, cpu_seconds: f64) {
        result.duration_seconds = elapsed_seconds.min(MAX_COUNTED_WAIT_SECONDS).max(cpu_seconds);
        self.min_period = result.duration_seconds / MAX_DUTY_CYCLE;
    }

    /// Returns the time from `now` until the next poll would be due on a saturated node.
    pub fn get_next_check_delay_seconds(&self, now: f64) -> f64 {
        let period = self.get_period(true);
        let elapsed = now - self.last_start_seconds.unwrap_or(now);
        period - elapsed % period
    }

    fn get_period(&self, is_saturated_or_stalled: bool) -> f64 {
        let is_small = self.job_stats.has_targets() && self.job_stats.bytes_read <= MAX_BYTES_FOR_SHORT_PERIOD;
        let period = if is_small && (is_saturated_or_stalled || !self.has_rates) {
            SHORT_PERIOD_SECONDS
        } else {
            DEFAULT_PERIOD_SECONDS
        };
        period.max(self.min_period)
    }

    fn is_due(&self, now: f64, is_saturated_or_stalled: bool) -> bool {
        let Some(last_start) = self.last_start_seconds else { return true };
        if self.have_settings_changed {
            !self.settings.reads_job_stats || has_period_elapsed(self.min_period, last_start, now)
        } else {
            has_period_elapsed(self.get_period(is_saturated_or_stalled), last_start, now)
        }
    }

    fn read_job_stats(&mut self, root_fs: &mut dyn RootFs, now: f64) -> Option<JobReport> {
        if !self.settings.reads_job_stats {
            self.job_stats = JobStatsReader::default();
            self.health = SourceHealth::default();
            return None;
        }
        let hints = ReadHints::default();
        let (report, health) =
            ReadContext::new(root_fs, now, &hints).run_source(JOB_STATS_SOURCE_NAME, &self.health, |context| {
                self.job_stats.poll_targets(context, self.settings.top_job_count)
            });
        self.health = health;
        report
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::rootfs::MemoryRootFs;

    #[test]
    fn long_poll_delays_next_poll_and_stays_current_until_then() {
        let mut poller = SlowPoller::default();
        let mut result = poller.run_poll(&mut MemoryRootFs::default(), 100.0);
        result.audit = Some(Vec::new());
        poller.record_duration(&mut result, 6.0, 1.0);
        assert_eq!([399.0, 400.0].map(|now| poller.is_due(now, true)), [false, true]);
        poller.apply_settings(SlowPollSettings { top_job_count: 1, ..SlowPollSettings::default() });
        assert_eq!([399.0, 400.0].map(|now| poller.is_due(now, true)), [false, true]);
        let is_stale = |now| SlowPollResult::create_timeout_result(Some(&result), 0.0, now).is_some();
        assert_eq!([410.0, 530.0].map(is_stale), [false, true]);
    }

    #[test]
    fn changed_settings_start_one_early_poll() {
        let mut poller = SlowPoller::default();
        let mut root_fs = MemoryRootFs::default();
        assert!(poller.run_poll_if_due(&mut root_fs, 100.0, false).is_some());
        poller.apply_settings(SlowPollSettings::default());
        assert!(poller.run_poll_if_due(&mut root_fs, 101.0, false).is_none());
        poller.apply_settings(SlowPollSettings { top_job_count: 1, ..SlowPollSettings::default() });
        let has_polled = [102.0, 103.0, 132.0].map(|now| poller.run_poll_if_due(&mut root_fs, now, false).is_some());
        assert_eq!(has_polled, [true, false, true]);
    }

    #[test]
    fn wall_clock_duration_is_capped_and_cpu_time_is_not() {
        let mut poller = SlowPoller::default();
        for (cpu_seconds, expected_period) in [(0.1, 500.0), (60.0, 3000.0)] {
            poller.record_duration(&mut SlowPollResult::default(), 600.0, cpu_seconds);
            assert_eq!(poller.get_period(true), expected_period);
        }
    }
}
