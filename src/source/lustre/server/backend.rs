//! Reads the `osd-*` directory of each served target, and yields its device, capacity, disk I/O sizes and latency.
//!
//! `TargetBackends` is a separate source because reading `kbytestotal` calls `statfs` on the backend file system, which
//! can block.

use std::collections::BTreeMap;

use super::discovery::ServedTargetDiscovery;
use super::remote_target::RemoteTargets;
use crate::source::context::ReadSchedule;
use crate::source::lustre::names::is_target;
use crate::source::lustre::paths::{DeviceListing, PathResolver};
use crate::source::lustre::stats::{TailLatencyTracker, parse_histogram_rows};
use crate::source::{Counter, DeviceMap, ReadContext, SLOW_PERIOD_SECONDS, Source, SourceError};
use crate::util::ReadWrite;

/// The read period of the capacity on a server, in seconds. ZFS updates it with each transaction group, every 5 s.
const CAPACITY_PERIOD_SECONDS: f64 = 5.0;
/// The title of the I/O size histogram in `brw_stats`.
const IO_SIZE_TITLE: &str = "disk I/O size";
const BACKEND_FS_TYPES: [&str; 2] = ["ldiskfs", "zfs"];
/// The inclusive upper bounds of the disk I/O size buckets, in bytes.
pub const IO_SIZE_BOUNDS: [u64; 7] = [4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20];
/// One bucket for each of [`IO_SIZE_BOUNDS`], and one for larger I/Os.
const IO_SIZE_BUCKET_COUNT: usize = IO_SIZE_BOUNDS.len() + 1;

/// The backend file systems of all served targets.
#[derive(Clone, Debug, Default)]
pub struct TargetBackends {
    /// The backends by target name. The name of the management target is `MGS`.
    pub by_target: DeviceMap<TargetBackend>,
    /// The connections of the served MDTs to other targets.
    pub remote_targets: RemoteTargets,
    discovery: ServedTargetDiscovery,
    /// One listing for each of [`BACKEND_FS_TYPES`].
    osd_listings: [DeviceListing; BACKEND_FS_TYPES.len()],
    resolver: PathResolver,
}

/// The local file system that stores one target. An `Option` is `None` if its file is unreadable.
#[derive(Clone, Debug, Default)]
pub struct TargetBackend {
    /// `ldiskfs` or `zfs`, or empty if the target has no `osd-*` directory.
    pub fs_type: &'static str,
    /// The path of a block device, or the name of a ZFS dataset.
    pub device: Option<String>,
    /// The capacity in bytes, from `kbytestotal`.
    pub total_bytes: Option<u64>,
    /// The bytes available to unprivileged users, from `kbytesavail`.
    pub available_bytes: Option<u64>,
    /// The bytes that an OST has reserved for cached writes, from `tot_granted`. Other writes can use only the rest of
    /// `available_bytes` (`tgt_grant_space_left` in Lustre 2.17.0).
    pub granted_bytes: Option<u64>,
    /// The tail latency of the disk I/Os, refreshed every `SLOW_PERIOD_SECONDS`. Present only on ldiskfs.
    pub latency: TailLatencyTracker,
    /// The total inode count, from `filestotal`.
    pub total_inodes: Option<u64>,
    /// The free inode count, from `filesfree`.
    pub free_inodes: Option<u64>,
    io_size_buckets: [ReadWrite<Counter>; IO_SIZE_BUCKET_COUNT],
    /// Whether the last read of `brw_stats` succeeded.
    has_io_sizes: bool,
    /// The schedule of the files other than the capacity.
    slow_schedule: ReadSchedule,
}

/// The file system type of one backend, and the directories that can contain the backend's files.
#[derive(Default)]
struct BackendLocation {
    fs_type: &'static str,
    /// The directories relative to a search root, in search order.
    directories: Vec<String>,
}

impl Source for TargetBackends {
    const NAME: &'static str = "lustre_backends";

    fn get_period_seconds(&self) -> f64 {
        if self.by_target.is_empty() { SLOW_PERIOD_SECONDS } else { CAPACITY_PERIOD_SECONDS }
    }

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let locations = self.locate_backends(context);
        self.by_target.update_devices(context, |backends, context| {
            for (name, location) in locations {
                if let Some(backend) = backends.mark_device_present(&name, TargetBackend::default) {
                    backend.fs_type = location.fs_type;
                    backend.read_files(context, &mut self.resolver, &location.directories);
                    if name.contains("-OST") {
                        let directory = format!("obdfilter/{name}/");
                        backend.granted_bytes = self.resolver.read_value(context, &directory, "tot_granted");
                    }
                }
            }
        });
        if self.by_target.iter().any(|(name, _)| name.contains("-MDT")) {
            self.remote_targets.read_devices(context, &mut self.resolver);
        } else {
            self.remote_targets = RemoteTargets::default();
        }
        if self.by_target.is_empty() { Err(SourceError::new_absent()) } else { Ok(()) }
    }
}

impl TargetBackends {
    fn locate_backends(&mut self, context: &mut ReadContext) -> BTreeMap<String, BackendLocation> {
        let mut locations = BTreeMap::new();
        // Some Lustre releases symlink the `osd-*` files into `entry.directory`, and a copy of a root file system may
        // contain only that directory.
        for entry in self.discovery.list_targets(context) {
            locations.insert(entry.name, BackendLocation { fs_type: "", directories: vec![entry.directory] });
        }
        for (fs_type, listing) in BACKEND_FS_TYPES.into_iter().zip(&mut self.osd_listings) {
            listing.merge_newer_listing(DeviceListing::list_devices(context, &format!("osd-{fs_type}")));
            for name in listing.names.iter().filter(|name| is_target(name)) {
                let location = locations.entry(name.clone()).or_default();
                location.fs_type = fs_type;
                location.directories.insert(0, format!("osd-{fs_type}/{name}/"));
            }
        }
        locations
    }
}

impl TargetBackend {
    /// Returns the number of disk I/Os in each bucket of [`IO_SIZE_BOUNDS`], followed by the number of larger I/Os.
    /// The buckets are not cumulative. Returns `None` if the last read of `brw_stats` failed.
    pub fn get_io_size_buckets(&self) -> Option<&[ReadWrite<Counter>; IO_SIZE_BUCKET_COUNT]> {
        self.has_io_sizes.then_some(&self.io_size_buckets)
    }

    fn read_files(&mut self, context: &mut ReadContext, resolver: &mut PathResolver, directories: &[String]) {
        let is_slow_read_due = self.slow_schedule.start_period_if_due(context, SLOW_PERIOD_SECONDS);
        if is_slow_read_due && self.fs_type == "ldiskfs" {
            // An error is not recorded, because the source's health would change with `slow_schedule`.
            let file = directories.first().and_then(|path| resolver.read_file(context, path, "io_latency_stats").ok());
            self.latency.update_from_text(file.as_ref().map(|file| &*file.text));
        }
        let mut read_text = |file_name| {
            directories.iter().find_map(|directory| resolver.read_text_or_record_failure(context, directory, file_name))
        };
        if is_slow_read_due || self.device.is_none() {
            self.device = read_text("mntdev").map(|device| device.trim().into());
        }
        if is_slow_read_due || !self.has_io_sizes {
            let io_counts = read_text("brw_stats").and_then(|text| parse_io_sizes(&text));
            self.has_io_sizes = io_counts.is_some();
            for (bucket, counts) in self.io_size_buckets.iter_mut().zip(io_counts.into_iter().flatten()) {
                bucket.read.update_total(counts.read);
                bucket.write.update_total(counts.write);
            }
        }

        let mut read_number = |file_name| read_text(file_name)?.trim().parse::<u64>().ok();
        let total_kib = read_number("kbytestotal");
        // If reading `kbytestotal` blocked, reading `kbytesavail`, `filestotal` and `filesfree` would also block, each
        // in a separate thread.
        let mut read_number_if_responsive = |file_name| if total_kib.is_some() { read_number(file_name) } else { None };
        self.total_bytes = total_kib.and_then(|kib| kib.checked_mul(1024));
        self.available_bytes = read_number_if_responsive("kbytesavail").and_then(|kib| kib.checked_mul(1024));
        self.total_inodes = read_number_if_responsive("filestotal");
        self.free_inodes = read_number_if_responsive("filesfree");
    }
}

/// Sums the I/O size histogram in the `text` of `brw_stats` into buckets. Returns `None` if `text` is truncated or
/// lacks the histogram, because missing rows would be interpreted as a counter reset.
fn parse_io_sizes(text: &str) -> Option<[ReadWrite<u64>; IO_SIZE_BUCKET_COUNT]> {
    if !text.contains(IO_SIZE_TITLE) || !text.ends_with('\n') {
        return None;
    }
    let mut buckets = [ReadWrite::default(); IO_SIZE_BUCKET_COUNT];
    for row in parse_histogram_rows(text, IO_SIZE_TITLE) {
        let bucket = &mut buckets[IO_SIZE_BOUNDS.partition_point(|&bound| bound < row.upper_bound)];
        *bucket = bucket.zip_with(row.counts, u64::saturating_add);
    }
    Some(buckets)
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;
    use crate::source::lustre::test_support::{create_root_fs, run_source};

    const BRW_STATS: &str = "disk I/O size ios % cum % | ios % cum %\n4K: 1 0 0 | 10 0 0\n8K: 2 0 0 | 20 0 0\n\
                             16K: 3 0 0 | 30 0 0\n32M: 4 0 0 | 40 0 0\n";

    #[test]
    fn io_sizes_are_summed_into_buckets_with_inclusive_bounds() {
        let buckets = parse_io_sizes(BRW_STATS).unwrap();
        assert_eq!(buckets.map(|bucket| bucket.read), [1, 5, 0, 0, 0, 0, 0, 4]);
        assert_eq!(buckets.map(|bucket| bucket.write), [10, 50, 0, 0, 0, 0, 0, 40]);
    }

    #[test]
    fn truncated_brw_stats_is_rejected() {
        assert_eq!(parse_io_sizes(BRW_STATS.trim_end()), None);
        assert_eq!(parse_io_sizes("snapshot_time: 1.0\n"), None);
    }

    #[test]
    fn blocked_total_capacity_skips_other_capacity_files() {
        let total_path = "sys/fs/lustre/osd-zfs/MGS/kbytestotal";
        let mut root_fs = create_root_fs(&[(total_path, "8\n"), ("sys/fs/lustre/osd-zfs/MGS/kbytesavail", "2\n")]);
        let mut backends = TargetBackends::default();
        run_source(&mut root_fs, 0.0, |context| backends.update_from_files(context));
        let (_, backend) = backends.by_target.get("MGS").unwrap();
        assert_eq!((backend.fs_type, backend.total_bytes, backend.available_bytes), ("zfs", Some(8192), Some(2048)));

        root_fs.errors.insert(total_path.into(), Errno::TIMEDOUT.raw_os_error());
        run_source(&mut root_fs, 30.0, |context| backends.update_from_files(context));
        assert_eq!(backends.by_target.get("MGS").unwrap().1.available_bytes, None);
    }
}
