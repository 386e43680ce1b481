//! Limits the number of per-device series. In each device group, the degraded and the most active devices have
//! their own series, and the counters of the remaining devices are summed under the name `(other)`.
//!
//! Devices are selected at each scrape. The delta of a device's counter between two scrapes is added to the device's
//! series if the device is selected in both scrapes, and to `(other)` otherwise. The rates of all series therefore sum
//! to the total rate of all devices.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use prometheus::proto::MetricType;

use super::collector::{CollectedSeries, SeriesCollector};
use crate::config::OutputSettings;
use crate::monitor::Snapshot;
use crate::regime::{Resource, ResourceKind};

/// The device name of the series that sum the unselected devices.
const OTHER_DEVICE_NAME: &str = "(other)";
/// The half-life of `recent_activity` in seconds. The gradual decay prevents a device from being deselected after one
/// idle scrape interval.
const ACTIVITY_HALF_LIFE_SECONDS: f64 = 300.0;
/// The factor by which a device's `recent_activity` must exceed that of a selected device to replace the selected
/// device. The hysteresis prevents flapping between devices whose `recent_activity` differs by less than this factor.
pub const HYSTERESIS_RATIO: f64 = 2.0;
/// The weight of one request in `activity_total`, in bytes, so that metadata-only load affects the ranking.
const REQUEST_WEIGHT_BYTES: u64 = 4096;
/// The lower bound of [`get_max_degraded_count`], which applies if `lustre.max_targets` is smaller.
const MIN_DEGRADED_COUNT: usize = 32;

/// Returns the maximum number of degraded resources per kind and file system that have `resource_*` series.
pub fn get_max_degraded_count(settings: &OutputSettings) -> usize {
    settings.max_targets.max(MIN_DEGRADED_COUNT)
}

/// Returns the resources that have `resource_*` series, in order of decreasing severity.
pub fn select_degraded_resources<'a>(
    snapshot: &'a Snapshot,
    settings: &OutputSettings,
) -> impl Iterator<Item = &'a Resource> {
    let max_count = get_max_degraded_count(settings);
    let mut counts = BTreeMap::<_, usize>::new();
    snapshot.assessment.resources.iter().filter(|resource| resource.regime.is_degraded()).filter(move |resource| {
        let count = counts.entry((resource.kind, resource.get_lustre_fs_name())).or_default();
        *count += 1;
        *count <= max_count
    })
}

/// A disk, link, mount or target that may be selected to have its own series.
pub struct CandidateDevice<'a, T> {
    /// The device name, which is unique in its group.
    pub name: &'a Arc<str>,
    /// The device statistics that `add_capped_series` passes to its `add_series` callback.
    pub device: &'a T,
    /// The cumulative number of bytes that the device has transferred.
    pub byte_count: u64,
    /// The cumulative number of requests that the device has completed.
    pub request_count: u64,
}

/// The device selection and the `(other)` counter totals of one device group, retained between scrapes.
#[derive(Default)]
pub struct SeriesCap {
    devices: HashMap<Arc<str>, CappedDeviceState>,
    /// The `(other)` counters with their running totals.
    other_series: Vec<CollectedSeries>,
    /// The monotonic time of the previous scrape in seconds, or `None` before the first scrape.
    last_scrape_seconds: Option<f64>,
}

/// The activity and the counters of one device at the previous scrape.
#[derive(Default)]
struct CappedDeviceState {
    /// Whether the device was selected at the previous scrape.
    has_series: bool,
    /// The value of `byte_count + request_count * REQUEST_WEIGHT_BYTES` at the previous scrape.
    activity_total: u64,
    /// The exponentially decaying sum of the increases of `activity_total`.
    recent_activity: f64,
    /// The counter states, indexed like `SeriesCap::other_series`. Empty until the group first exceeds `max_devices`.
    counters: Vec<Option<CappedCounterState>>,
}

/// The raw and the exported value of one counter of one device.
#[derive(Clone, Copy)]
struct CappedCounterState {
    /// The raw counter value at the previous scrape.
    last_value: f64,
    /// The exported value of the device's series, which excludes the deltas added to `(other)`. Otherwise `rate()` over
    /// a range in which the device was deselected and reselected would count those deltas twice.
    own_total: f64,
}

impl SeriesCollector {
    /// Calls `add_series` for at most `settings.max_devices` of `candidates`, which are resources of `kind`, and adds
    /// the `(other)` counters for the remaining candidates. `group_name` identifies the [`SeriesCap`].
    pub fn add_capped_series<'a, T: 'a>(
        &mut self,
        group_name: &'static str,
        kind: ResourceKind,
        snapshot: &Snapshot,
        settings: &OutputSettings,
        candidates: impl Iterator<Item = CandidateDevice<'a, T>>,
        add_series: impl Fn(&mut Self, &str, &T),
    ) {
        let mut cap = self.caps.remove(group_name).unwrap_or_default();
        let candidates: Vec<_> = candidates.collect();
        let is_first_scrape = cap.last_scrape_seconds.is_none();
        let mut states = cap.update_activity(&candidates, snapshot.sample.time.get_monotonic_seconds());
        let degraded_ranks = rank_degraded_resources(snapshot, kind);
        let selection = select_devices(&candidates, &states, &degraded_ranks, settings.max_devices);
        let has_other_series = candidates.len() > settings.max_devices || !cap.other_series.is_empty();
        let mut other_collector = Self::default();
        for ((candidate, state), is_selected) in candidates.iter().zip(&mut states).zip(selection) {
            let own_start_index = self.series.len();
            if is_selected {
                add_series(self, candidate.name, candidate.device);
            }
            if has_other_series {
                other_collector.series.clear();
                add_series(&mut other_collector, OTHER_DEVICE_NAME, candidate.device);
                let own_series = is_selected.then(|| &mut self.series[own_start_index..]);
                cap.update_counters(state, &other_collector.series, own_series, is_first_scrape);
            }
            state.has_series = is_selected;
        }
        self.series.extend_from_slice(&cap.other_series);
        cap.devices = candidates.iter().map(|candidate| candidate.name.clone()).zip(states).collect();
        self.caps.insert(group_name, cap);
    }
}

/// Maps the name of each degraded resource of `kind` to its rank, where 0 is the most severe.
fn rank_degraded_resources(snapshot: &Snapshot, kind: ResourceKind) -> HashMap<&str, usize> {
    let resources = snapshot.assessment.resources.iter();
    let degraded = resources.filter(|resource| resource.kind == kind && resource.regime.is_degraded());
    degraded.enumerate().map(|(rank, resource)| (&*resource.name, rank)).collect()
}

/// Returns whether each candidate is among the first `max_count` by degraded rank and then by activity.
fn select_devices<T>(
    candidates: &[CandidateDevice<T>],
    states: &[CappedDeviceState],
    degraded_ranks: &HashMap<&str, usize>,
    max_count: usize,
) -> Vec<bool> {
    let mut indices: Vec<_> = (0..candidates.len()).collect();
    indices.sort_by_cached_key(|&index| {
        let state = &states[index];
        let degraded_rank = degraded_ranks.get(&**candidates[index].name).copied().unwrap_or(usize::MAX);
        let activity = state.recent_activity * if state.has_series { HYSTERESIS_RATIO } else { 1.0 };
        (degraded_rank, Reverse((activity as u64, state.has_series, state.activity_total)))
    });
    let mut selection = vec![false; candidates.len()];
    for index in indices.into_iter().take(max_count) {
        selection[index] = true;
    }
    selection
}

impl SeriesCap {
    /// Removes the state of each candidate from `devices`, and returns the states updated to `now_seconds`.
    fn update_activity<T>(&mut self, candidates: &[CandidateDevice<T>], now_seconds: f64) -> Vec<CappedDeviceState> {
        let elapsed_seconds = self.last_scrape_seconds.map_or(0.0, |previous| (now_seconds - previous).max(0.0));
        self.last_scrape_seconds = Some(now_seconds);
        let decay_factor = 0.5f64.powf(elapsed_seconds / ACTIVITY_HALF_LIFE_SECONDS);
        let update_state = |candidate: &CandidateDevice<T>| {
            let activity_total =
                candidate.request_count.saturating_mul(REQUEST_WEIGHT_BYTES).saturating_add(candidate.byte_count);
            let new_state = CappedDeviceState { activity_total, ..Default::default() };
            let state = self.devices.remove(candidate.name).unwrap_or(new_state);
            let increase = activity_total.saturating_sub(state.activity_total) as f64;
            let recent_activity = state.recent_activity * decay_factor + increase;
            CappedDeviceState { activity_total, recent_activity, ..state }
        };
        candidates.iter().map(update_state).collect()
    }

    /// Adds the increase of each counter of one device to its own series or to `(other)`.
    ///
    /// `device_series` holds the uncapped values under the name `(other)`. If the device is selected, `own_series`
    /// holds the same series in the same order under the device's name, and its counter values are overwritten.
    fn update_counters(
        &mut self,
        state: &mut CappedDeviceState,
        device_series: &[CollectedSeries],
        mut own_series: Option<&mut [CollectedSeries]>,
        is_first_scrape: bool,
    ) {
        let is_selected = own_series.is_some();
        for (series_index, series) in device_series.iter().enumerate() {
            if series.declaration.metric_type != MetricType::COUNTER {
                continue;
            }
            let other_index = self.find_or_insert_other_series(series);
            state.counters.resize(state.counters.len().max(other_index + 1), None);
            // After the first scrape, a new device's `start_value` is its current value, which avoids a rate spike in
            // `(other)`.
            let start_value = if is_first_scrape && !is_selected { 0.0 } else { series.value };
            let counter = state.counters[other_index]
                .get_or_insert(CappedCounterState { last_value: start_value, own_total: start_value });
            let increase = (series.value - counter.last_value).max(0.0);
            counter.last_value = series.value;
            if is_selected && state.has_series {
                counter.own_total += increase;
            } else {
                self.other_series[other_index].value += increase;
            }
            if let Some(own_series) = &mut own_series {
                own_series[series_index].value = counter.own_total;
            }
        }
    }

    /// Returns the index in `other_series` of the counter with the name and labels of `series`.
    fn find_or_insert_other_series(&mut self, series: &CollectedSeries) -> usize {
        self.other_series.iter().position(|other| other.has_same_identity(series)).unwrap_or_else(|| {
            self.other_series.push(CollectedSeries { value: 0.0, ..series.clone() });
            self.other_series.len() - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Calls `select_devices` with a `max_count` of 1 for the devices `current` (selected, activity 100) and `new`
    /// (activity `new_activity`).
    fn select_one_device(new_activity: f64, degraded_name: Option<&str>) -> Vec<bool> {
        let names = [Arc::from("current"), Arc::from("new")];
        let candidates =
            names.each_ref().map(|name| CandidateDevice { name, device: &(), byte_count: 0, request_count: 0 });
        let states = [
            CappedDeviceState { has_series: true, recent_activity: 100.0, ..Default::default() },
            CappedDeviceState { recent_activity: new_activity, ..Default::default() },
        ];
        let degraded_ranks = degraded_name.into_iter().map(|name| (name, 0)).collect();
        select_devices(&candidates, &states, &degraded_ranks, 1)
    }

    #[test]
    fn selected_device_is_replaced_only_above_hysteresis_ratio() {
        assert_eq!(select_one_device(200.0, None), [true, false]);
        assert_eq!(select_one_device(201.0, None), [false, true]);
    }

    #[test]
    fn degraded_idle_device_is_selected_before_active_device() {
        assert_eq!(select_one_device(0.0, Some("new")), [false, true]);
    }
}
