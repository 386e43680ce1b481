//! Reads the ZFS pools of a snapshot, and yields their series.

use super::family::metrics;
use crate::config::OutputSettings;
use crate::monitor::Snapshot;

metrics! {
    POOL_COUNT: GAUGE "zfs_pools" [] "Number of imported ZFS pools, including pools that have no series of their own.";
    POOL_STATE: GAUGE "zfs_pool_state" [pool, state] "1 for the current state of a ZFS pool, such as online, degraded or suspended.";
    POOL_SCANNING: GAUGE "zfs_pool_scanning" [pool] "1 while a scrub or a resilver reads a ZFS pool, and 0 otherwise. Absent if the kernel's files do not tell.";
    POOL_DISK_COUNT: GAUGE "zfs_pool_disks" [pool] "Number of disks whose label in the udev database names a ZFS pool. Absent if there is none.";
}

/// Adds the series of at most `settings.max_devices` pools to `collector`, by urgency of their state and then by scan.
pub fn collect_series(collector: &mut SeriesCollector, snapshot: &Snapshot, settings: &OutputSettings) {
    let Some(zfs) = snapshot.sample.zfs.get() else { return };
    let mut pools: Vec<_> = zfs.iter_pools().collect();
    collector.add_series(POOL_COUNT, [], pools.len());
    pools.sort_by_key(|pool| (pool.state.is_none(), pool.state, pool.is_scanning != Some(true)));
    for pool in pools.into_iter().take(settings.max_devices) {
        if let Some(state) = pool.state {
            collector.add_series(POOL_STATE, [&pool.name, state.into()], true);
        }
        collector.add_series(POOL_SCANNING, [&pool.name], pool.is_scanning);
        let disk_count = snapshot.sample.disks.get().map(|disks| disks.iter_pool_disks(&pool.name).count());
        collector.add_series(POOL_DISK_COUNT, [&pool.name], disk_count.filter(|&count| count > 0));
    }
}
