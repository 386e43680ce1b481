//! Stores snapshots as a bounded number of plot points and episodes, for the HTML page.

mod episode;
mod point;

pub use episode::{EpisodePriority, RegimeEpisode};
pub use point::{HistoryPoint, PlottedResource, SampleSummary};

use std::collections::VecDeque;

use super::Snapshot;

/// The time span of a `RegimeHistory` in the daemon, in milliseconds.
pub const LIVE_WINDOW_MS: u64 = 15 * 60 * 1000;
const MAX_LIVE_POINT_COUNT: usize = 1024;
/// A recording of up to 68 minutes has one point for each sample.
const MAX_RECORDING_POINT_COUNT: usize = 4096;
const MAX_EPISODE_COUNT: usize = 200;

/// The plot points and episodes of a node. The default covers the last `LIVE_WINDOW_MS`.
#[derive(Clone, Debug, Default)]
pub struct RegimeHistory {
    /// The plot points, oldest first.
    pub points: VecDeque<HistoryPoint>,
    /// The episodes, oldest first.
    pub episodes: VecDeque<RegimeEpisode>,
    /// The number of low-priority episodes that were evicted at `MAX_EPISODE_COUNT`, if `covers_whole_recording` is
    /// set.
    pub omitted_episode_count: usize,
    /// Whether all samples are kept at decreasing resolution, as opposed to only the last `LIVE_WINDOW_MS`.
    pub covers_whole_recording: bool,
    /// The base-2 logarithm of the number of samples in each point.
    samples_per_point_log2: u32,
}

impl RegimeHistory {
    /// Creates an empty history that covers a recording of any length.
    pub fn new_for_recording() -> Self {
        Self { covers_whole_recording: true, ..Self::default() }
    }

    /// Appends `snapshot`, and drops or merges old entries to stay within the limits on points and episodes.
    pub fn push_snapshot(&mut self, snapshot: &Snapshot) {
        self.push_point(HistoryPoint::from_snapshot(snapshot, self.points.back()));
        let is_same_episode =
            self.episodes.back_mut().is_some_and(|episode| episode.extend_duration_to_snapshot(snapshot));
        if !is_same_episode {
            self.push_episode(RegimeEpisode::from_snapshot(snapshot));
        }
        if !self.covers_whole_recording {
            let oldest_ms = snapshot.sample.time.monotonic_ms.saturating_sub(LIVE_WINDOW_MS);
            while self.points.pop_front_if(|point| point.monotonic_ms < oldest_ms).is_some() {}
            while self.episodes.pop_front_if(|episode| episode.get_end_monotonic_ms() < oldest_ms).is_some() {}
        }
    }

    /// Returns the number of samples that each complete point represents.
    pub fn get_samples_per_point(&self) -> u32 {
        1 << self.samples_per_point_log2
    }

    fn push_episode(&mut self, episode: RegimeEpisode) {
        if self.episodes.len() >= MAX_EPISODE_COUNT {
            if self.covers_whole_recording {
                let lowest_index = (0..self.episodes.len()).min_by_key(|&index| self.episodes[index].get_priority());
                self.episodes.remove(lowest_index.unwrap_or(0));
                self.omitted_episode_count += 1;
            } else {
                self.episodes.pop_front();
            }
        }
        self.episodes.push_back(episode);
    }

    fn push_point(&mut self, point: HistoryPoint) {
        let samples_per_point = self.get_samples_per_point();
        if let Some(last_point) = self.points.back_mut()
            && last_point.sample_count < samples_per_point
        {
            last_point.merge_point(point);
            return;
        }
        if self.covers_whole_recording && self.points.len() >= MAX_RECORDING_POINT_COUNT {
            self.samples_per_point_log2 += 1;
            for earlier_point in std::mem::take(&mut self.points) {
                self.push_point(earlier_point);
            }
        } else if !self.covers_whole_recording && self.points.len() >= MAX_LIVE_POINT_COUNT {
            self.points.pop_front();
        }
        self.points.push_back(point);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::{ConditionKind, Regime};

    #[test]
    fn full_history_merges_pairs_and_keeps_most_severe_sample() {
        let mut history = RegimeHistory::new_for_recording();
        for index in 0..=MAX_RECORDING_POINT_COUNT {
            let sample = SampleSummary {
                unix_ms: index as i64,
                regime: if index == 0 { Regime::Stalled } else { Regime::Healthy },
                waiting_tasks: Some(index as f64),
                ..SampleSummary::default()
            };
            let condition = (index == 1).then_some(ConditionKind::Eviction);
            history.push_point(HistoryPoint { condition, sample, sample_count: 1, ..HistoryPoint::default() });
        }
        assert_eq!((history.points.len(), history.get_samples_per_point()), (MAX_RECORDING_POINT_COUNT / 2 + 1, 2));
        assert_eq!(history.points[0].condition, Some(ConditionKind::Eviction));
        assert_eq!([0, 1, 2].map(|index| history.points[index].sample.unix_ms), [0, 3, 5]);
    }
}
