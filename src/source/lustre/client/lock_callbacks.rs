//! Reads the `stats` of the `ldlm_cbd` service, which handles the lock callbacks that servers send to this client.

use crate::source::lustre::paths::{DeviceListing, PathResolver};
use crate::source::lustre::stats::{StatsDeltaTracker, StatsTable};
use crate::source::{ReadContext, Source, SourceError};

/// The service's directory, which is in procfs in Lustre 2.10 and in debugfs from 2.12 (`ldlm_setup`).
const SERVICE_DIRECTORY: &str = "ldlm/services/ldlm_cbd/";

/// The lock callbacks that this node has received, from all targets of all file systems.
#[derive(Clone, Debug, Default)]
pub struct LockCallbacks {
    stats: StatsTable,
    stats_tracker: StatsDeltaTracker,
    resolver: PathResolver,
}

impl LockCallbacks {
    /// Returns the monotonic count of blocking callbacks, with which a server revokes a lock that conflicts with
    /// another request.
    pub fn count_blocking_callbacks(&self) -> u64 {
        self.stats.get("ldlm_bl_callback").count
    }
}

impl Source for LockCallbacks {
    const NAME: &'static str = "lustre_locks";

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        if !DeviceListing::list_client_mounts(context).has_devices() {
            return Err(SourceError::new_absent());
        }
        // `lustre_targets` reports an unmounted debugfs, and older recordings do not have this file.
        let file =
            self.resolver.read_file(context, SERVICE_DIRECTORY, "stats").map_err(SourceError::map_missing_to_absent)?;
        self.stats_tracker.accumulate_file(context, &file, &mut self.stats)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::source::SourceState;
    use crate::source::test_support::read_source;

    const MOUNT_FILE: (&str, &str) = ("sys/fs/lustre/llite/fs-ffff/uuid", "");
    const STATS_PATH: &str = "sys/kernel/debug/lustre/ldlm/services/ldlm_cbd/stats";

    #[test]
    fn source_is_absent_without_client_mount_or_stats_file() {
        for file in [MOUNT_FILE, (STATS_PATH, "ldlm_bl_callback 1 samples [usecs] 1 1 1\n")] {
            assert_eq!(read_source(&mut LockCallbacks::default(), &[file]).get_state(), SourceState::Absent);
        }
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn blocking_count_is_sum_of_increases_across_resets(steps in vec((0..1000u64, any::<bool>()), 1..12)) {
            let mut source = LockCallbacks::default();
            let (mut raw_count, mut start_time, mut expected_count) = (0, 0, 0);
            for (increase, is_reset) in steps {
                raw_count = if is_reset { increase } else { raw_count + increase };
                start_time += u32::from(is_reset);
                expected_count += increase;
                let stats = format!(
                    "start_time {start_time}.0\nldlm_bl_callback {raw_count} samples [usecs] 1 1 1\n\
                     ldlm_cp_callback 7 samples [usecs] 1 1 1\n"
                );
                read_source(&mut source, &[MOUNT_FILE, (STATS_PATH, &stats)]);
                prop_assert_eq!(source.count_blocking_callbacks(), expected_count);
            }
        }
    }
}
