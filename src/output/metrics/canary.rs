//! The `canary_*` metrics and `mount_without_canary`, from the canary statuses and the mount table of a snapshot.

use strum::VariantArray;

use super::cap::get_max_degraded_count;
use super::family::metrics;
use crate::canary::status::{CanaryStatus, OstProbeState, OstStatusEntry};
use crate::config::OutputSettings;
use crate::monitor::Snapshot;
use crate::source::locality::LocalityChecker;
use crate::source::lustre::split_target_name;
use crate::workload::WorkloadErrorKind;

metrics! {
    SUCCESS: GAUGE "canary_success" [canary] "1 if the canary's last probe succeeded; 0 if it failed or the current probe has exceeded its timeout.";
    STALLED_SECONDS: GAUGE "canary_stalled_seconds" [canary] "Time for which the canary's current probe has made no progress; 0 during the first second.";
    PAUSED: GAUGE "canary_paused" [canary] "1 while the canary suspends its probes so that an idle automount can expire. canary_success is then absent.";
    FAILURE: GAUGE "canary_failure" [canary, reason] "1 for the reason why the canary currently fails, while canary_success is 0.";
    PROBE_COUNT: COUNTER "canary_probes_total" [canary] "Completed canary probes and commands, including failed ones. Streams are not counted.";
    FAILURE_COUNT: COUNTER "canary_failures_total" [canary, reason] "Failed canary probes, streams and commands. A timeout is counted as soon as it is reached.";
    DURATION: HISTOGRAM "canary_duration_seconds" [canary, op] "Duration of a canary's write with fsync, uncached read, metadata operations or command. Metadata is a create, a stat and an unlink if every probe writes, and otherwise a lookup.";
    STREAM_THROUGHPUT: GAUGE "canary_stream_bytes_per_second" [canary, op] "Throughput of the canary's last stream, which is an uncached write and read of one file.";
    STREAM_TIMESTAMP: GAUGE "canary_stream_timestamp_seconds" [canary] "Unix time at which the canary's last stream ended. No stream starts while storage is saturated or stalled.";
    INFO: GAUGE "canary_info" [canary, path, mountpoint, fstype, io] "The path and the mount that the canary probes; always 1. io is direct, or buffered if the file system rejects O_DIRECT.";
    LOCAL: GAUGE "canary_local" [canary] "1 if the storage that the canary probes is known to be local to this node; otherwise 0.";
    STORAGE_INFO: GAUGE "canary_storage_info" [canary, fs, server] "The Lustre file system or the NFS server that the canary probes; always 1.";
    OST_COUNT: GAUGE "canary_osts" [canary, state] "Number of OSTs by the state of the canary's read: ok, failed, stalled or skipped. Only for a canary with per_ost.";
    OST_MEDIAN_SECONDS: GAUGE "canary_ost_median_read_seconds" [canary] "Median duration of the canary's last read of each OST, over the OSTs in state ok.";
    OST_SUCCESS: GAUGE "canary_ost_success" [canary, fs, target] "1 if the canary read the OST successfully within the last minute; otherwise 0. With more OSTs than lustre.max_targets, only stalled and failed OSTs have series.";
    OST_READ_SECONDS: GAUGE "canary_ost_read_seconds" [canary, fs, target] "Duration of the canary's last read of the OST, while canary_ost_success is 1.";
    MOUNT_WITHOUT_CANARY: GAUGE "mount_without_canary" [mountpoint, fstype] "1 for each Lustre, NFS or other network file system that no canary probes, for at most max_devices file systems. The other types count only if they are writable and not private to one user.";
}

/// Adds the series of every canary in `snapshot` to `collector`.
pub fn collect_series(collector: &mut SeriesCollector, snapshot: &Snapshot, settings: &OutputSettings) {
    for canary in &snapshot.canaries {
        collect_probe_series(collector, canary);
        collect_stream_series(collector, canary);
        collect_ost_series(collector, canary, snapshot.sample.time.monotonic_ms, settings);
        collect_mount_series(collector, canary, snapshot);
    }
    for mount in snapshot.find_mounts_without_canary().into_iter().take(settings.max_devices) {
        collector.add_series(MOUNT_WITHOUT_CANARY, [&mount.point, &mount.fs_type], true);
    }
}

fn collect_probe_series(collector: &mut SeriesCollector, canary: &CanaryStatus) {
    let name = &*canary.name;
    if canary.is_paused {
        collector.add_series(PAUSED, [name], true);
    } else {
        collector.add_series(SUCCESS, [name], canary.is_success());
    }
    collector.add_series(STALLED_SECONDS, [name], canary.get_stall_duration_seconds().unwrap_or(0.0));
    collector.add_series(PROBE_COUNT, [name], canary.probe_count);
    if let Some(kind) = canary.get_error_kind() {
        collector.add_series(FAILURE, [name, kind.into()], true);
    }
    // `NoCreate` occurs only in per-OST reads, which `failure_counts` does not cover.
    for &kind in WorkloadErrorKind::VARIANTS.iter().filter(|&&kind| kind != WorkloadErrorKind::NoCreate) {
        collector.add_series(
            FAILURE_COUNT,
            [name, kind.into()],
            canary.failure_counts.get(&kind).copied().unwrap_or(0),
        );
    }
    for (&operation, histogram) in &canary.durations {
        collector.add_histogram(DURATION, [name, operation.into()], histogram);
    }
}

fn collect_stream_series(collector: &mut SeriesCollector, canary: &CanaryStatus) {
    let name = &*canary.name;
    for (&operation, &bytes_per_second) in &canary.stream_bytes_per_second {
        collector.add_series(STREAM_THROUGHPUT, [name, operation.into()], bytes_per_second);
    }
    collector.add_series(STREAM_TIMESTAMP, [name], canary.stream_time_ms.map(|unix_ms| unix_ms as f64 / 1e3));
}

fn collect_mount_series(collector: &mut SeriesCollector, canary: &CanaryStatus, snapshot: &Snapshot) {
    let name = &*canary.name;
    if let Some(mount) = canary.find_mount(snapshot.sample.mounts.get()) {
        let lustre_name = mount.get_lustre_name();
        let nfs_server = mount.get_nfs_server();
        if lustre_name.is_some() || nfs_server.is_some() {
            let labels = [name, lustre_name.unwrap_or_default(), nfs_server.unwrap_or_default()];
            collector.add_series(STORAGE_INFO, labels, true);
        }
    }
    if let Some((path, mount)) = canary.path.as_ref().zip(canary.mount.as_ref()) {
        let io_mode = if canary.is_buffered { "buffered" } else { "direct" };
        collector.add_series(INFO, [name, &path.to_string_lossy(), &mount.point, &mount.fs_type, io_mode], true);
        collector.add_series(LOCAL, [name], canary.is_local(LocalityChecker::new(&snapshot.sample)));
    }
}

fn collect_ost_series(collector: &mut SeriesCollector, canary: &CanaryStatus, now_ms: u64, settings: &OutputSettings) {
    let name = &*canary.name;
    let osts = canary.list_osts_by_severity(now_ms);
    if osts.is_empty() && canary.per_ost_error.is_none() {
        return;
    }
    for &state in OstProbeState::VARIANTS {
        collector.add_series(OST_COUNT, [name, state.into()], osts.iter().filter(|ost| ost.state == state).count());
    }
    collector.add_series(OST_MEDIAN_SECONDS, [name], canary.compute_median_ost_latency_seconds(now_ms));
    for ost in select_exported_osts(&osts, settings.max_targets).take(get_max_degraded_count(settings)) {
        let (fs_name, target_name) = split_target_name(ost.name);
        let is_ok = ost.state == OstProbeState::Ok;
        collector.add_series(OST_SUCCESS, [name, fs_name, target_name], is_ok);
        if is_ok {
            collector.add_series(OST_READ_SECONDS, [name, fs_name, target_name], ost.probe.seconds);
        }
    }
}

/// Returns all `osts`, or only those in state `Stalled` or `Failed` if there are more than `max_count`. A degraded OST
/// in state `Ok` is still exported in the `resource_*` series, and `Skipped` OSTs have no measurement to export.
fn select_exported_osts<'a>(osts: &[OstStatusEntry<'a>], max_count: usize) -> impl Iterator<Item = OstStatusEntry<'a>> {
    let is_within_limit = osts.len() <= max_count;
    osts.iter().copied().filter(move |ost| is_within_limit || ost.state < OstProbeState::Skipped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn osts_above_max_count_are_exported_only_if_stalled_or_failed() {
        let name = "fs-OST0000".into();
        let probe = Default::default();
        let osts: Vec<_> =
            OstProbeState::VARIANTS.iter().map(|&state| OstStatusEntry { name: &name, state, probe: &probe }).collect();
        let list_states = |max_count| select_exported_osts(&osts, max_count).map(|ost| ost.state).collect::<Vec<_>>();
        assert_eq!(list_states(4), OstProbeState::VARIANTS);
        assert_eq!(list_states(3), [OstProbeState::Stalled, OstProbeState::Failed]);
    }
}
