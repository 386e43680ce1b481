//! Reads the `llite` directory of each mount, and yields the VFS call counters of each file system, which include page
//! cache hits.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::source::context::ReadSchedule;
use crate::source::lustre::names::strip_instance_suffix;
use crate::source::lustre::paths::{DeviceListing, PathResolver, diagnose_missing_devices};
use crate::source::lustre::stats::{
    CountAndSum, StatsDeltaTracker, StatsLine, StatsTable, StatsUnit, find_field_value,
};
use crate::source::{ReadContext, SLOW_PERIOD_SECONDS, Source, SourceError, SourceState};
use crate::util::ReadWrite;

/// The read period of `max_cached_mb` and `read_ahead_stats`.
const CACHE_PERIOD_SECONDS: f64 = 10.0;
/// The lines of `stats` that do not count calls, or that count a subset of another line.
const NON_CALL_LINES: [&str; 5] =
    ["opencount", "openclosetime", "dirty_pages_hits", "dirty_pages_misses", "getxattr_hits"];

/// The llite statistics of all mounted Lustre file systems.
#[derive(Clone, Debug, Default)]
pub struct LliteStatsSource {
    /// The llite statistics of each mounted file system, by file system name.
    pub file_systems: BTreeMap<Arc<str>, ClientFileSystem>,
    mount_listing: DeviceListing,
    resolver: PathResolver,
}

/// The llite statistics of one file system, summed over its mounts. The counters include mounts that have since been
/// unmounted.
#[derive(Clone, Debug, Default)]
pub struct ClientFileSystem {
    /// The monotonic totals of the llite `stats` files.
    pub stats: StatsTable,
    read_ahead_stats: StatsTable,
    /// Whether `stats` was read for every mount in this sample.
    pub is_readable: bool,
    /// The mounts by llite device name.
    mounts: BTreeMap<Arc<str>, LliteMount>,
}

/// The delta trackers, cached values and read schedules of one llite directory.
#[derive(Clone, Debug, Default)]
struct LliteMount {
    stats_tracker: StatsDeltaTracker,
    read_ahead_tracker: StatsDeltaTracker,
    page_cache: Option<PageCacheUsage>,
    read_ahead_error: Option<Arc<SourceError>>,
    /// Set while a `stats_track_*` tunable restricts `stats` to one PID, parent PID or GID.
    process_filter_error: Option<Arc<SourceError>>,
    cache_schedule: ReadSchedule,
    process_filter_schedule: ReadSchedule,
}

/// The page cache usage from `max_cached_mb`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PageCacheUsage {
    /// The page cache usage in bytes, from `used_mb`.
    pub used_bytes: f64,
    /// The page cache limit in bytes, from `max_cached_mb`.
    pub limit_bytes: f64,
}

impl Source for LliteStatsSource {
    const NAME: &'static str = "lustre_client";

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        self.mount_listing.merge_newer_listing(DeviceListing::list_client_mounts(context));
        let device_names = &self.mount_listing.names;
        for file_system in self.file_systems.values_mut() {
            file_system.mounts.retain(|device_name, _| device_names.contains(&**device_name));
            file_system.is_readable = true;
        }
        for device_name in device_names.iter() {
            let Some(fs_name) = strip_instance_suffix(device_name) else { continue };
            let file_system = self
                .file_systems
                .entry(fs_name.into())
                .or_insert_with(|| ClientFileSystem { is_readable: true, ..ClientFileSystem::default() });
            if let Err(error) = file_system.read_mount(context, &mut self.resolver, device_name) {
                file_system.is_readable = false;
                context.record_partial_error(&Arc::new(error));
            }
        }
        self.file_systems.retain(|_, file_system| !file_system.mounts.is_empty());
        if self.file_systems.is_empty() { Err(diagnose_missing_devices(context, "llite")) } else { Ok(()) }
    }
}

impl ClientFileSystem {
    /// Returns the number of llite devices in `mounts`, which is the mount count of the file system.
    pub fn count_mounts(&self) -> usize {
        self.mounts.len()
    }

    /// Returns the call count and byte sum of the `read_bytes` and `write_bytes` lines.
    pub fn get_data_bytes(&self) -> ReadWrite<CountAndSum> {
        self.stats.get_data_bytes()
    }

    /// Returns the accumulated `read_ahead_stats`, in pages, or `None` if the last read failed for any mount.
    pub fn get_read_ahead_stats(&self) -> Option<&StatsTable> {
        self.mounts.values().all(|mount| mount.read_ahead_error.is_none()).then_some(&self.read_ahead_stats)
    }

    /// Returns the page cache usage, summed over the mounts.
    pub fn sum_page_cache_usage(&self) -> Option<PageCacheUsage> {
        self.mounts.values().filter_map(|mount| mount.page_cache).reduce(|total, usage| PageCacheUsage {
            used_bytes: total.used_bytes + usage.used_bytes,
            limit_bytes: total.limit_bytes + usage.limit_bytes,
        })
    }

    /// Iterates over the `stats` lines that count VFS calls. From Lustre 2.14, these lines have latency sums and
    /// include `read` and `write`.
    pub fn iter_calls(&self) -> impl Iterator<Item = StatsLine<'_>> {
        self.stats.iter_lines().filter(|line| {
            !NON_CALL_LINES.contains(&line.name) && !line.name.ends_with("_bytes") && !line.name.starts_with("hybrid_")
        })
    }

    /// Returns the total duration of all VFS calls in seconds, or `None` if no line has the unit `Microseconds`.
    pub fn sum_call_duration_seconds(&self) -> Option<f64> {
        self.iter_calls()
            .filter(|line| line.unit == StatsUnit::Microseconds)
            .map(|line| line.value.to_seconds().unwrap_or(0.0))
            .reduce(|total, seconds| total + seconds)
    }

    fn read_mount(
        &mut self,
        context: &mut ReadContext,
        resolver: &mut PathResolver,
        device_name: &str,
    ) -> Result<(), SourceError> {
        let directory = format!("llite/{device_name}/");
        let mount = self.mounts.entry(device_name.into()).or_default();
        if mount.cache_schedule.start_period_if_due(context, CACHE_PERIOD_SECONDS) {
            let cache_file = resolver.read_file(context, &directory, "max_cached_mb");
            mount.page_cache = cache_file.ok().and_then(|file| parse_page_cache_usage(&file.text));
            let result = resolver
                .read_file(context, &directory, "read_ahead_stats")
                .and_then(|file| mount.read_ahead_tracker.accumulate_file(context, &file, &mut self.read_ahead_stats));
            mount.read_ahead_error = result.err().filter(SourceError::is_blocked_or_failed).map(Arc::new);
        }
        if let Some(error) = &mount.read_ahead_error {
            context.record_partial_error(error);
        }
        if mount.process_filter_schedule.start_period_if_due(context, SLOW_PERIOD_SECONDS) {
            mount.process_filter_error = detect_process_filter(context, resolver, &directory).map(Arc::new);
        }
        if let Some(error) = &mount.process_filter_error {
            return Err(SourceError::clone(error));
        }
        let file = resolver.read_file(context, &directory, "stats")?;
        mount.stats_tracker.accumulate_file(context, &file, &mut self.stats)
    }
}

fn parse_page_cache_usage(text: &str) -> Option<PageCacheUsage> {
    let parse_mib_as_bytes =
        |key| Some(f64::from(find_field_value(text, key)?.parse::<u32>().ok()?) * f64::from(1 << 20));
    Some(PageCacheUsage {
        used_bytes: parse_mib_as_bytes("used_mb")?,
        limit_bytes: parse_mib_as_bytes("max_cached_mb")?,
    })
}

/// Returns an error if a `stats_track_*` tunable is nonzero. `stats` then counts only the selected processes, and would
/// be misreported as the node's total load.
fn detect_process_filter(
    context: &mut ReadContext,
    resolver: &mut PathResolver,
    directory: &str,
) -> Option<SourceError> {
    let tunable = ["stats_track_pid", "stats_track_ppid", "stats_track_gid"]
        .into_iter()
        .find(|tunable| resolver.read_value::<u64>(context, directory, tunable).is_some_and(|id| id != 0))?;
    Some(SourceError {
        state: SourceState::Failed,
        detail: format!("{directory}{tunable} is nonzero, which limits Lustre's statistics to the matching processes"),
        advice: "Disable the process filter: lctl set_param llite.*.stats_track_pid=0",
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::lustre::test_support::{create_root_fs, run_source};

    #[test]
    fn page_cache_usage_in_mib_is_converted_to_bytes() {
        let expected = PageCacheUsage { used_bytes: 1_048_576.0, limit_bytes: 4_194_304.0 };
        assert_eq!(parse_page_cache_usage("max_cached_mb: 4\nunused_mb: 3\nused_mb: 1\n"), Some(expected));
        assert_eq!(parse_page_cache_usage("max_cached_mb: 4\n"), None);
    }

    #[test]
    fn call_seconds_exclude_lines_that_are_not_calls() {
        let stats = StatsTable::from_text(
            "read 1 samples [usecs] 1 1 500000\nopen 1 samples [usecs] 1 1 250000\n\
             openclosetime 1 samples [usecs] 1 1 9000000\nread_bytes 1 samples [bytes] 1 1 4096",
        );
        assert_eq!(ClientFileSystem { stats, ..ClientFileSystem::default() }.sum_call_duration_seconds(), Some(0.75));
    }

    #[test]
    fn totals_after_unmount_include_the_removed_mount() {
        let mut root_fs = create_root_fs(&[
            ("sys/fs/lustre/llite/fs-01/stats", "open 3 samples [reqs]\n"),
            ("sys/fs/lustre/llite/fs-02/stats", "open 4 samples [reqs]\n"),
        ]);
        let mut client = LliteStatsSource::default();
        run_source(&mut root_fs, 0.0, |context| client.update_from_files(context));
        root_fs.files.remove("sys/fs/lustre/llite/fs-02/stats");
        run_source(&mut root_fs, 1.0, |context| client.update_from_files(context));
        assert_eq!(client.file_systems["fs"].count_mounts(), 1);
        assert_eq!(client.file_systems["fs"].stats.get("open").count, 7);
    }

    #[test]
    fn process_filter_makes_file_system_unreadable() {
        let mut root_fs = create_root_fs(&[
            ("sys/fs/lustre/llite/fs-01/stats", "open 3 samples [reqs]\n"),
            ("sys/fs/lustre/llite/fs-01/stats_track_gid", "100\n"),
        ]);
        let mut client = LliteStatsSource::default();
        let (_, health) = run_source(&mut root_fs, 0.0, |context| client.update_from_files(context));
        assert!(!client.file_systems["fs"].is_readable);
        assert!(health.error.unwrap().detail.starts_with("llite/fs-01/stats_track_gid "));
    }
}
