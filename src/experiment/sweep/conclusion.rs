//! Reads the points of a sweep, and yields the knee and the effects of buffer size and staging as values and sentences.

use serde::{Deserialize, Serialize};

use super::options::InputMode;
use super::report::{SweepPoint, split_into_series};
use crate::util::format::{format_bytes, format_count, format_number, format_percent};
use crate::util::stats::compute_median;

/// The knee is the highest job count that has this fraction of the maximum efficiency in its series.
const KNEE_EFFICIENCY_RATIO: f64 = 0.85;
/// The minimum ratio of the efficiencies or event rates of two series that is reported as an improvement. A smaller
/// ratio may be measurement noise.
const MIN_SIGNIFICANT_GAIN: f64 = 1.15;

/// The knee of a sweep, and the effects of buffer size and staging.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepConclusion {
    /// The highest job count with at least `KNEE_EFFICIENCY_RATIO` of the maximum efficiency. `None` if that count is
    /// the highest measured job count.
    #[serde(rename = "knee_jobs")]
    pub knee_job_count: Option<usize>,
    /// `Some(true)` if a larger `buffer_bytes` multiplies the efficiency by at least `MIN_SIGNIFICANT_GAIN`. `None`
    /// with fewer than two direct series.
    #[serde(rename = "larger_buffer_helps")]
    pub is_larger_buffer_more_efficient: Option<bool>,
    /// `Some(true)` if staging multiplies `events_per_second` by at least `MIN_SIGNIFICANT_GAIN` at the highest job
    /// count. `None` unless both modes were measured.
    #[serde(rename = "staging_wins")]
    pub is_staging_faster: Option<bool>,
    /// The text that describes the job count at the knee and its measurements.
    #[serde(rename = "knee")]
    pub knee_description: String,
    /// The text that describes the effect of `buffer_bytes` on efficiency.
    #[serde(rename = "buffers")]
    pub buffer_description: Option<String>,
    /// The text that compares the event rates of staged and direct jobs.
    #[serde(rename = "staging")]
    pub staging_description: Option<String>,
}

/// The job count at the knee and its description for the report.
#[derive(Debug, Default, PartialEq)]
pub struct KneeSummary {
    /// The highest job count with at least `KNEE_EFFICIENCY_RATIO` of the maximum efficiency. `None` if that count is
    /// the highest measured job count.
    pub job_count: Option<usize>,
    /// One sentence that states the position of the knee, without a final period if `details` is present.
    pub headline: String,
    /// Sentences with the measurements at the knee and at the highest job count.
    pub details: Option<String>,
}

/// The result of comparing two buffer sizes, or staged with direct reads.
struct SettingComparison {
    /// Whether the gain of the alternative is at least [`MIN_SIGNIFICANT_GAIN`].
    is_improvement: bool,
    description: String,
}

/// The event rate of staged jobs divided by that of direct jobs, each maximized over the buffer sizes.
struct StagingGain {
    job_count: usize,
    ratio: f64,
}

impl SweepConclusion {
    /// Evaluates `points`, which are sorted by mode, then by buffer size, then by job count.
    pub(super) fn from_points(points: &[SweepPoint]) -> Self {
        let knee = KneeSummary::from_points(points);
        let buffers = compare_buffer_sizes(points);
        let staging = compare_modes(points);
        Self {
            knee_job_count: knee.job_count,
            is_larger_buffer_more_efficient: buffers.as_ref().map(|comparison| comparison.is_improvement),
            is_staging_faster: staging.as_ref().map(|comparison| comparison.is_improvement),
            knee_description: knee.format_paragraph(),
            buffer_description: buffers.map(|comparison| comparison.description),
            staging_description: staging.map(|comparison| comparison.description),
        }
    }
}

impl KneeSummary {
    /// Summarizes the first direct series of `points`, or the first series if no series is direct.
    pub fn from_points(points: &[SweepPoint]) -> Self {
        let knee_series = iter_direct_series(points).next().or(split_into_series(points).next()).unwrap_or_default();
        let (Some(knee), Some(last)) = (find_knee(knee_series), knee_series.last()) else { return Self::default() };
        let last_jobs = format_job_count(last);
        let last_values = format_measurements(last);
        if knee_series.len() == 1 {
            let details = Some(format!("At {last_jobs}: {last_values}."));
            return Self {
                job_count: None,
                headline: "Locating the knee requires at least 2 job counts".into(),
                details,
            };
        }
        let Some(next) = knee_series.iter().find(|point| point.job_count > knee.job_count) else {
            let headline = format!(
                "Efficiency is stable up to {last_jobs} ({last_values}), so the knee is at a higher job count."
            );
            return Self { job_count: None, headline, details: None };
        };
        let headline = if next.job_count > knee.job_count + 1 {
            format!("The knee is between {} and {}", knee.job_count, format_job_count(next))
        } else {
            format!("The knee is at {}", format_job_count(knee))
        };
        let details =
            format!("At {}: {}. At {}: {last_values}.", knee.job_count, format_measurements(knee), last.job_count);
        Self { job_count: Some(knee.job_count), headline, details: Some(details) }
    }

    fn format_paragraph(&self) -> String {
        match &self.details {
            Some(details) => format!("{}. {details}", self.headline),
            None => self.headline.clone(),
        }
    }
}

/// Returns the point with the highest job count that has [`KNEE_EFFICIENCY_RATIO`] of the maximum efficiency in
/// `points`.
pub(super) fn find_knee(points: &[SweepPoint]) -> Option<&SweepPoint> {
    let best_efficiency = points.iter().map(|point| point.efficiency).fold(0.0, f64::max);
    // The search starts at the highest job count, so that one outlier at a lower count is not reported as the knee.
    points.iter().rfind(|point| point.efficiency >= best_efficiency * KNEE_EFFICIENCY_RATIO)
}

fn iter_direct_series(points: &[SweepPoint]) -> impl Iterator<Item = &[SweepPoint]> {
    split_into_series(points).filter(|series_points| series_points[0].mode == InputMode::Direct)
}

fn format_job_count(point: &SweepPoint) -> String {
    format_count(point.job_count as u64, "job")
}

fn format_measurements(point: &SweepPoint) -> String {
    let event_rate = format_number(point.events_per_second);
    format!("{} efficiency, {event_rate} events/s, {}", format_percent(point.efficiency), point.label.regime)
}

/// Compares the direct series with the smallest buffer and the most efficient direct series with a larger buffer.
fn compare_buffer_sizes(points: &[SweepPoint]) -> Option<SettingComparison> {
    let mut direct_series = iter_direct_series(points);
    let reference = direct_series.next()?;
    let compute_efficiency_gain = |alternative| compute_median_gain(alternative, reference, |point| point.efficiency);
    let best =
        direct_series.max_by(|left, right| compute_efficiency_gain(left).total_cmp(&compute_efficiency_gain(right)))?;
    let efficiency_gain = compute_efficiency_gain(best);
    let is_improvement = efficiency_gain >= MIN_SIGNIFICANT_GAIN;
    let description = format!(
        "A larger buffer {}: {} has {} times the efficiency of {}, at {} times the byte rate.",
        if is_improvement { "is more efficient" } else { "is not significantly more efficient" },
        format_bytes(best[0].buffer_bytes as f64),
        format_number(efficiency_gain),
        format_bytes(reference[0].buffer_bytes as f64),
        format_number(compute_median_gain(best, reference, |point| point.bytes_per_second))
    );
    Some(SettingComparison { is_improvement, description })
}

/// Returns the median ratio of `get_value` in `alternative` to that in `reference`, over the job counts that both have.
fn compute_median_gain(alternative: &[SweepPoint], reference: &[SweepPoint], get_value: fn(&SweepPoint) -> f64) -> f64 {
    let compute_ratio = |point: &SweepPoint| {
        let reference_point = reference.iter().find(|candidate| candidate.job_count == point.job_count)?;
        Some(get_value(point) / get_value(reference_point))
    };
    compute_median(alternative.iter().filter_map(compute_ratio).collect()).unwrap_or(1.0)
}

/// Compares staged with direct reads at each job count. `is_improvement` depends only on the `StagingGain` at the
/// highest job count.
fn compare_modes(points: &[SweepPoint]) -> Option<SettingComparison> {
    let first_series = split_into_series(points).next()?;
    let gains: Vec<_> = first_series.iter().filter_map(|point| compute_staging_gain(points, point.job_count)).collect();
    let is_improvement = gains.last()?.ratio >= MIN_SIGNIFICANT_GAIN;
    let significant_gains = gains.iter().filter(|gain| gain.ratio >= MIN_SIGNIFICANT_GAIN);
    let improved_job_counts: Vec<_> = significant_gains.map(|gain| gain.job_count.to_string()).collect();
    let outcome = match improved_job_counts.len() {
        0 => "is not significantly faster".into(),
        count if count == gains.len() => "is faster at every job count".into(),
        _ => format!("is faster only with {} jobs", improved_job_counts.join(", ")),
    };
    let min_gain = format_number(gains.iter().map(|gain| gain.ratio).fold(f64::MAX, f64::min));
    let max_gain = format_number(gains.iter().map(|gain| gain.ratio).fold(0.0, f64::max));
    let gain_range = if min_gain == max_gain { max_gain } else { format!("{min_gain} to {max_gain}") };
    let description = format!("Staging {outcome}: staged jobs have {gain_range} times the event rate of direct jobs.");
    Some(SettingComparison { is_improvement, description })
}

/// Returns the `StagingGain` at `job_count`, or `None` unless `points` has both input modes at `job_count`.
fn compute_staging_gain(points: &[SweepPoint], job_count: usize) -> Option<StagingGain> {
    let find_best_event_rate = |mode| {
        let matching_points = points.iter().filter(|point| point.mode == mode && point.job_count == job_count);
        matching_points.map(|point| point.events_per_second).reduce(f64::max)
    };
    Some(StagingGain {
        job_count,
        ratio: find_best_event_rate(InputMode::Staged)? / find_best_event_rate(InputMode::Direct)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a series in which each job processes `rate_per_job` events per second, up to `max_total_rate` in total.
    fn create_series(mode: InputMode, buffer_bytes: u64, rate_per_job: f64, max_total_rate: f64) -> Vec<SweepPoint> {
        let create_point = |job_count: usize| {
            let events_per_second = (rate_per_job * job_count as f64).min(max_total_rate);
            SweepPoint {
                mode,
                job_count,
                buffer_bytes,
                efficiency: events_per_second / 500.0 / job_count as f64,
                events_per_second,
                bytes_per_second: events_per_second * buffer_bytes as f64,
                label: Default::default(),
            }
        };
        [1, 2, 3, 4, 16].map(create_point).into()
    }

    #[test]
    fn conclusion_on_iops_limited_storage_reports_knee_and_faster_staging() {
        let direct =
            [4096, 65536].map(|buffer_bytes| create_series(InputMode::Direct, buffer_bytes, 100.0, 300.0)).concat();
        let conclusion =
            SweepConclusion::from_points(&[direct, create_series(InputMode::Staged, 4096, 400.0, 2000.0)].concat());
        assert_eq!(conclusion.knee_job_count, Some(3));
        assert_eq!(conclusion.is_larger_buffer_more_efficient, Some(false));
        assert_eq!(conclusion.is_staging_faster, Some(true));
        assert_eq!(
            conclusion.buffer_description.unwrap(),
            "A larger buffer is not significantly more efficient: 64 KiB has 1 times the efficiency of 4 KiB, at 16 \
             times the byte rate."
        );
    }

    #[test]
    fn conclusion_on_unsaturated_storage_reports_buffer_gain_and_no_knee() {
        let points = [
            create_series(InputMode::Direct, 4096, 100.0, 1e6),
            create_series(InputMode::Direct, 65536, 200.0, 1e6),
            create_series(InputMode::Staged, 4096, 400.0, 500.0),
        ];
        let conclusion = SweepConclusion::from_points(&points.concat());
        assert_eq!(conclusion.knee_job_count, None);
        assert_eq!(conclusion.is_larger_buffer_more_efficient, Some(true));
        assert_eq!(conclusion.is_staging_faster, Some(false));
        assert!(conclusion.staging_description.unwrap().contains("only with 1, 2 jobs"));
    }

    #[test]
    fn series_with_fewer_job_counts_are_compared_at_equal_counts() {
        let retain_end_points =
            |points: Vec<SweepPoint>| points.into_iter().filter(|point| [1, 16].contains(&point.job_count)).collect();
        let points = [
            create_series(InputMode::Direct, 4096, 100.0, 300.0),
            retain_end_points(create_series(InputMode::Direct, 65536, 100.0, 300.0)),
            retain_end_points(create_series(InputMode::Staged, 4096, 400.0, 2000.0)),
        ];
        let conclusion = SweepConclusion::from_points(&points.concat());
        assert_eq!(conclusion.is_staging_faster, Some(true));
        assert!(conclusion.buffer_description.unwrap().contains("has 1 times the efficiency"));
    }

    #[test]
    fn conclusion_of_single_series_has_no_comparisons() {
        let conclusion = SweepConclusion::from_points(&create_series(InputMode::Staged, 4096, 100.0, 200.0));
        assert_eq!(conclusion.knee_job_count, Some(2));
        assert_eq!(conclusion.is_larger_buffer_more_efficient, None);
        assert_eq!(conclusion.is_staging_faster, None);
    }

    #[test]
    fn knee_summary_between_measured_counts_separates_headline_from_details() {
        let summary = KneeSummary::from_points(&create_series(InputMode::Direct, 4096, 100.0, 400.0));
        let details = "At 4: 20% efficiency, 400 events/s, unknown. At 16: 5% efficiency, 400 events/s, unknown.";
        assert_eq!(summary.headline, "The knee is between 4 and 16 jobs");
        assert_eq!(summary.details.as_deref(), Some(details));
        assert_eq!(summary.format_paragraph(), format!("The knee is between 4 and 16 jobs. {details}"));
    }
}
