//! Runs the jobs of each point on the data set, and yields the efficiency, throughput and regime of each point.

use std::time::{Duration, Instant};

use super::data_set::DataSet;
use super::options::{InputMode, SeriesSetting, SweepOptions};
use super::report::SweepPoint;
use super::search;
use crate::experiment::RegimeLabel;
use crate::experiment::error::{ExperimentError, Result};
use crate::experiment::progress::StageLength;
use crate::experiment::runner::ExperimentRunner;
use crate::experiment::traffic::TrafficVerifier;
use crate::regime::{Cause, Regime};
use crate::util::format::{format_bytes, format_count};
use crate::workload::{JobMeasurement, PrivateDirectory};

/// The fraction of wall time in reads above which the jobs are classified as I/O-bound.
const MAX_HEALTHY_WAIT_RATIO: f64 = 0.5;
/// The interval at which the backing file of a loop device is evicted from the page cache during a point.
const EVICTION_INTERVAL: Duration = Duration::from_millis(500);

/// Runs the jobs of a sweep on `data_set`, and produces one `SweepPoint` for each `SeriesSetting` and job count.
pub struct SweepPointRunner<'a> {
    /// The `ExperimentRunner` that executes the jobs as tasks.
    pub runner: &'a mut ExperimentRunner,
    /// The series, job counts, job model and `point_duration` of the sweep.
    pub options: &'a SweepOptions,
    /// The input files that the jobs read.
    pub data_set: &'a DataSet,
    /// The directory for staged copies. `None` if no series is staged.
    pub scratch_directory: Option<PrivateDirectory>,
}

impl SweepPointRunner<'_> {
    /// Returns the points of all series, sorted by series and then by job count.
    pub fn measure_points(mut self) -> Result<Vec<SweepPoint>> {
        let options = self.options;
        let first_setting = options.series[0];
        if options.is_warm_up_needed() {
            self.measure_point(SeriesSetting { mode: InputMode::Direct, ..first_setting }, 1)?;
        }
        match &options.job_counts {
            Some(job_counts) => self.measure_grid(&options.series, job_counts),
            None => {
                let mut points = self.search_for_knee(first_setting)?;
                let job_counts = search::get_comparison_job_counts(&points);
                points.extend(self.measure_grid(&options.series[1..], &job_counts)?);
                Ok(points)
            }
        }
    }

    /// Measures every combination of `settings` and `job_counts`.
    fn measure_grid(&mut self, settings: &[SeriesSetting], job_counts: &[usize]) -> Result<Vec<SweepPoint>> {
        let mut points = Vec::new();
        for &setting in settings {
            for &job_count in job_counts {
                points.push(self.measure_point(setting, job_count)?);
            }
        }
        Ok(points)
    }

    /// Measures `setting` at the job counts that the bisection selects. Returns the points sorted by job count.
    fn search_for_knee(&mut self, setting: SeriesSetting) -> Result<Vec<SweepPoint>> {
        let mut points = Vec::new();
        while let Some(job_count) = search::get_next_job_count(&points) {
            points.push(self.measure_point(setting, job_count)?);
            points.sort_by_key(|point| point.job_count);
        }
        Ok(points)
    }

    fn measure_point(&mut self, setting: SeriesSetting, job_count: usize) -> Result<SweepPoint> {
        let buffer_size = format_bytes(setting.buffer_bytes as f64);
        let title = format!("{}, {buffer_size}, {}", setting.mode, format_count(job_count as u64, "job"));
        let duration = self.options.get_min_point_duration(setting.mode, self.data_set.file_bytes());
        self.runner.begin_stage(title, StageLength::Time(duration), duration.as_secs_f64());

        let backing = self.runner.storage().backing().clone();
        backing.evict_cached_files();
        let verifier = TrafficVerifier::new(backing);
        self.runner.reset_classifier();
        let job_results = self.run_jobs(setting, job_count)?;
        if !verifier.is_read_confirmed(job_results.iter().map(|result| result.read_bytes).sum()) {
            return Err(ExperimentError::ReadsCached(self.runner.storage().path().into()));
        }
        let label = self.runner.monitor().get_stage_label();
        Ok(compute_point(setting, &job_results, self.options.job.compute_seconds, label))
    }

    /// Runs `job_count` concurrent jobs for `point_duration`, and returns the `JobMeasurement` of each job.
    fn run_jobs(&mut self, setting: SeriesSetting, job_count: usize) -> Result<Vec<JobMeasurement>> {
        let job = self.options.job;
        let duration = self.options.point_duration;
        let buffer_bytes = setting.buffer_bytes;
        let input_directory = self.data_set.directory().handle.clone();
        let scratch_directory = if setting.mode == InputMode::Staged { self.scratch_directory.clone() } else { None };
        let mut last_eviction_time = Instant::now();
        self.runner.run_tasks_with_callback(
            self.data_set.assign_files(job_count),
            move |inputs, report_request| match &scratch_directory {
                Some(scratch) => job.run_staged_job(
                    &input_directory,
                    &scratch.handle,
                    inputs,
                    buffer_bytes,
                    duration,
                    report_request,
                ),
                None => job.run_in_place_job(&input_directory, inputs, buffer_bytes, duration, report_request),
            },
            |runner| {
                if last_eviction_time.elapsed() >= EVICTION_INTERVAL {
                    runner.storage().backing().evict_cached_files();
                    last_eviction_time = Instant::now();
                }
                Ok(())
            },
        )
    }
}

/// Aggregates `job_results` into a `SweepPoint`. `compute_seconds` is the compute time per event.
fn compute_point(
    setting: SeriesSetting,
    job_results: &[JobMeasurement],
    compute_seconds: f64,
    label: RegimeLabel,
) -> SweepPoint {
    let job_count = job_results.len();
    let total_seconds: f64 = job_results.iter().map(|result| result.elapsed_seconds).sum();
    let total_wait_seconds: f64 = job_results.iter().map(|result| result.wait_seconds).sum();
    let total_events: u64 = job_results.iter().map(|result| result.event_count).sum();
    let total_bytes: u64 = job_results.iter().map(|result| result.read_bytes).sum();
    let mean_seconds = total_seconds / job_count as f64;
    let events_per_second = total_events as f64 / mean_seconds;
    SweepPoint {
        mode: setting.mode,
        job_count,
        buffer_bytes: setting.buffer_bytes,
        efficiency: (events_per_second * compute_seconds / job_count as f64).min(1.0),
        events_per_second,
        bytes_per_second: total_bytes as f64 / mean_seconds,
        label: adjust_label_for_wait_ratio(label, total_wait_seconds / total_seconds),
    }
}

/// Replaces `idle` and `healthy` with `latency` if `wait_ratio` exceeds [`MAX_HEALTHY_WAIT_RATIO`]. The jobs measure
/// their read latency directly, which is more accurate than the classifier's inference from counters.
fn adjust_label_for_wait_ratio(label: RegimeLabel, wait_ratio: f64) -> RegimeLabel {
    let is_wait_undetected =
        matches!(label.regime, Regime::Idle | Regime::Healthy) && wait_ratio > MAX_HEALTHY_WAIT_RATIO;
    if is_wait_undetected {
        RegimeLabel { regime: Regime::Latency, cause: Some(Cause::SynchronousIo), ..label }
    } else {
        label
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn point_of_two_jobs_divides_totals_by_mean_wall_time() {
        let job_results = [
            JobMeasurement { event_count: 10, read_bytes: 1000, elapsed_seconds: 3.0, wait_seconds: 2.0 },
            JobMeasurement { event_count: 6, read_bytes: 600, elapsed_seconds: 5.0, wait_seconds: 4.0 },
        ];
        let setting = SeriesSetting { mode: InputMode::Direct, buffer_bytes: 4096 };
        let point = compute_point(
            setting,
            &job_results,
            0.125,
            RegimeLabel { regime: Regime::Healthy, ..RegimeLabel::default() },
        );
        assert_eq!(point.events_per_second, 4.0);
        assert_eq!(point.bytes_per_second, 400.0);
        assert_eq!(point.efficiency, 0.25);
        assert_eq!(point.label.regime, Regime::Latency);
    }

    #[test]
    fn idle_or_healthy_label_above_max_wait_ratio_becomes_latency() {
        for (regime, wait_ratio, expected) in [
            (Regime::Healthy, 0.9, Regime::Latency),
            (Regime::Idle, 0.9, Regime::Latency),
            (Regime::Healthy, 0.2, Regime::Healthy),
            (Regime::Iops, 0.9, Regime::Iops),
        ] {
            assert_eq!(
                adjust_label_for_wait_ratio(RegimeLabel { regime, ..RegimeLabel::default() }, wait_ratio).regime,
                expected
            );
        }
    }
}
