//! Defines the options of a sweep, and derives the durations and the runner settings from those options.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::search;
use crate::experiment::runner::{DEFAULT_SAMPLE_PERIOD, RunnerSettings};
use crate::workload::AnalysisJob;

/// The target number of samples per point. The classifier detects blocked jobs from the variance over this many
/// samples, so the sample period is `point_duration / SAMPLES_PER_POINT`, clamped to the range from `MIN_SAMPLE_PERIOD`
/// to `DEFAULT_SAMPLE_PERIOD`.
const SAMPLES_PER_POINT: u32 = 20;
const MIN_SAMPLE_PERIOD: Duration = Duration::from_millis(100);

/// The location from which a job reads its input. The comments of the variants are the help text of `--mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum InputMode {
    /// Read the input files directly from the storage under test
    Direct,
    /// Copy each input file to the scratch directory first, and include the copy time
    Staged,
}

/// The options of `ioregime sweep`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepOptions {
    /// The job counts to measure, in ascending order. `None` selects a search for the knee.
    pub job_counts: Option<Vec<usize>>,
    /// The series to measure, in the order of the report. Not empty.
    pub series: Vec<SeriesSetting>,
    /// The record size, read ratio, compute time and access order of each simulated job.
    pub job: AnalysisJob,
    /// The size of each input file in bytes. `None` selects the size and the file count automatically.
    pub file_bytes: Option<u64>,
    /// The measurement duration of each `SweepPoint` (`--seconds`).
    pub point_duration: Duration,
    /// The candidate directories for staged copies, in order of preference.
    pub scratch_candidates: Vec<PathBuf>,
}

/// The `mode` and `buffer_bytes` that all `SweepPoint`s of one series have in common.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SeriesSetting {
    /// The input source of the jobs: the storage under test (`Direct`) or a scratch copy (`Staged`).
    pub mode: InputMode,
    /// The size of each read request in bytes (`--buffer`).
    pub buffer_bytes: u64,
}

impl SweepOptions {
    /// Returns the last element of `job_counts`, or `search::MAX_JOB_COUNT` if `job_counts` is `None`.
    pub fn get_max_job_count(&self) -> usize {
        self.job_counts.as_ref().and_then(|job_counts| job_counts.last().copied()).unwrap_or(search::MAX_JOB_COUNT)
    }

    /// Returns the scratch directories, timeout extension and sample period that this sweep requires.
    pub(in crate::experiment) fn get_runner_settings(&self) -> RunnerSettings {
        let has_staged_series = self.series.iter().any(|setting| setting.mode == InputMode::Staged);
        RunnerSettings {
            scratch_candidates: if has_staged_series { self.scratch_candidates.clone() } else { Vec::new() },
            compute_time: Duration::from_secs_f64(self.job.compute_seconds),
            sample_period: (self.point_duration / SAMPLES_PER_POINT).clamp(MIN_SAMPLE_PERIOD, DEFAULT_SAMPLE_PERIOD),
        }
    }

    /// Returns the minimum duration of a point in `mode`. A staged job always processes at least one complete file of
    /// `file_bytes`.
    pub(super) fn get_min_point_duration(&self, mode: InputMode, file_bytes: u64) -> Duration {
        match mode {
            InputMode::Direct => self.point_duration,
            InputMode::Staged => {
                let compute_seconds = self.job.count_events_per_file(file_bytes) as f64 * self.job.compute_seconds;
                self.point_duration.max(Duration::from_secs_f64(compute_seconds))
            }
        }
    }

    /// Returns `true` if `job_counts[0]` exceeds 1. The classifier then requires a warm-up with one job to measure the
    /// baseline latency.
    pub(super) fn is_warm_up_needed(&self) -> bool {
        self.job_counts.as_ref().is_some_and(|job_counts| job_counts[0] > 1)
    }

    /// Returns the expected duration of all points, plus the duration of one point for writing the input files.
    pub(super) fn estimate_sweep_duration(&self, file_bytes: u64) -> Duration {
        let mut duration = self.point_duration;
        if self.is_warm_up_needed() {
            duration += self.point_duration;
        }
        for (index, setting) in self.series.iter().enumerate() {
            let point_count = match &self.job_counts {
                Some(job_counts) => job_counts.len(),
                None if index == 0 => search::EXPECTED_POINT_COUNT,
                None => search::COMPARISON_POINT_COUNT,
            };
            duration += self.get_min_point_duration(setting.mode, file_bytes) * point_count as u32;
        }
        duration
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns options with points of 6 s, in which a job computes for 0.5 s after each record of 4 KiB.
    fn create_options(modes: &[InputMode], job_counts: Option<Vec<usize>>) -> SweepOptions {
        SweepOptions {
            job_counts,
            series: modes.iter().map(|&mode| SeriesSetting { mode, buffer_bytes: 4096 }).collect(),
            job: AnalysisJob { record_bytes: 4096, read_ratio: 1.0, compute_seconds: 0.5, is_in_order: false },
            file_bytes: None,
            point_duration: Duration::from_secs(6),
            scratch_candidates: vec!["/scratch".into()],
        }
    }

    #[test]
    fn sweep_duration_includes_input_writing_warm_up_and_staged_file_time() {
        let estimate_seconds = |job_counts| {
            create_options(&[InputMode::Direct, InputMode::Staged], job_counts)
                .estimate_sweep_duration(20 * 4096)
                .as_secs()
        };
        assert_eq!(estimate_seconds(None), 6 + 7 * 6 + 3 * 10);
        assert_eq!(estimate_seconds(Some(vec![2, 4])), 6 + 6 + 2 * 6 + 2 * 10);
    }

    #[test]
    fn runner_settings_have_scratch_only_with_staged_series() {
        let settings = create_options(&[InputMode::Direct], None).get_runner_settings();
        assert!(settings.scratch_candidates.is_empty());
        assert_eq!(settings.compute_time, Duration::from_millis(500));
        assert_eq!(settings.sample_period, Duration::from_millis(300));
        assert_eq!(create_options(&[InputMode::Staged], None).get_runner_settings().scratch_candidates.len(), 1);
    }
}
