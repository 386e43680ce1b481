//! Reads `/proc/spl/kstat/zfs`, and yields the state of each imported pool and whether a scrub or a resilver runs.
//!
//! No file that is read here waits for the pool's I/O. From OpenZFS 2.1.11 to 2.4.5, `spa_state_data` takes no lock of
//! the pool, and `txgs` takes only the mutex of its own list.

pub mod label;
mod scan;

use std::sync::Arc;

use super::context::ReadSchedule;
use super::{ReadContext, SLOW_PERIOD_SECONDS, Source, SourceError};

/// The directory with one subdirectory for each imported pool, beside the files of the ZFS module.
const KSTAT_DIRECTORY: &str = "proc/spl/kstat/zfs";
const STATE_PERIOD_SECONDS: f64 = 2.0;
/// The period in seconds at which the pools are listed and their scans are detected.
const LISTING_PERIOD_SECONDS: f64 = 4.0;
/// The read period in seconds on a node without a pool.
const ABSENT_PERIOD_SECONDS: f64 = 10.0;
/// The maximum number of pools; further pools are ignored.
const MAX_POOL_COUNT: usize = 256;

/// The imported pools of this node.
#[derive(Clone, Debug, Default)]
pub struct ZfsSource {
    pools: Vec<ZfsPool>,
    /// The entries of `KSTAT_DIRECTORY` at the last search for pools.
    entry_names: Arc<[String]>,
    listing_schedule: ReadSchedule,
    search_schedule: ReadSchedule,
}

/// One imported pool.
#[derive(Clone, Debug, PartialEq)]
pub struct ZfsPool {
    /// The name of the pool.
    pub name: Arc<str>,
    /// The state, or `None` if its file is unreadable or has an unknown word.
    pub state: Option<PoolState>,
    /// Whether a scrub or a resilver reads the pool, or `None` if the kernel's files do not tell.
    pub is_scanning: Option<bool>,
}

/// The results of `spa_state_to_name` in OpenZFS 2.1.11 to 2.4.5, the most urgent first. The variant names are the
/// values of the `state` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum PoolState {
    /// All I/O is blocked until `zpool clear`.
    Suspended,
    /// The metadata or the intent log is corrupt.
    Faulted,
    /// Too few devices remain to serve the data.
    Unavail,
    /// The devices were removed.
    Removed,
    /// A device has failed, and the redundancy covers it.
    Degraded,
    /// The devices are closed, as during an import or an export.
    Offline,
    /// The devices were split into another pool.
    Split,
    /// The pool is being imported or exported.
    Transitioning,
    /// The devices have not been opened yet.
    Unknown,
    /// All devices work.
    Online,
}

impl ZfsSource {
    /// Iterates over the pools, sorted by name.
    pub fn iter_pools(&self) -> impl Iterator<Item = &ZfsPool> {
        self.pools.iter()
    }

    /// Lists `KSTAT_DIRECTORY`. Returns its entries if they can include a new pool, and otherwise `None`.
    fn list_changed_entries(&mut self, context: &mut ReadContext) -> Result<Option<Arc<[String]>>, SourceError> {
        let entry_names = context.list_directory_cached(KSTAT_DIRECTORY.into())?;
        // An import creates the directory of a pool before its `state` file, so an unchanged listing is searched too.
        let is_search_due = self.search_schedule.start_period_if_due(context, SLOW_PERIOD_SECONDS);
        if !is_search_due && entry_names == self.entry_names {
            return Ok(None);
        }
        self.entry_names = entry_names.clone();
        Ok(Some(entry_names))
    }
}

impl Source for ZfsSource {
    const NAME: &'static str = "zfs";

    fn get_period_seconds(&self) -> f64 {
        if self.pools.is_empty() { ABSENT_PERIOD_SECONDS } else { STATE_PERIOD_SECONDS }
    }

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let is_listing_due = self.listing_schedule.start_period_if_due(context, LISTING_PERIOD_SECONDS);
        if is_listing_due {
            match self.list_changed_entries(context) {
                Ok(Some(entry_names)) => {
                    // `$import` is the temporary name under which `zpool import` inspects a pool.
                    let names = entry_names.iter().filter(|name| !name.starts_with('$'));
                    let create_pool =
                        |name: &String| ZfsPool { name: name.as_str().into(), state: None, is_scanning: None };
                    self.pools = names.map(create_pool).collect();
                }
                Ok(None) => {}
                Err(error) => context.record_partial_error(&Arc::new(error)),
            }
        }
        self.pools.retain_mut(|pool| pool.read_state(context));
        self.pools.truncate(MAX_POOL_COUNT);
        if is_listing_due {
            scan::detect_scans(context, &mut self.pools);
        }
        if self.pools.is_empty() { Err(SourceError::new_absent()) } else { Ok(()) }
    }
}

impl ZfsPool {
    /// Reads `state`. Returns `false` if the file does not exist, so that `name` is not a pool.
    fn read_state(&mut self, context: &mut ReadContext) -> bool {
        let path = format!("{KSTAT_DIRECTORY}/{}/state", self.name);
        match context.read_optional_value::<String>(&path) {
            Ok(None) => false,
            Ok(Some(word)) => {
                self.state = word.parse().ok();
                if self.state.is_none() {
                    context.record_unparsable_line(&path, &word);
                }
                true
            }
            Err(error) => {
                context.record_partial_error(&Arc::new(error));
                self.state = None;
                true
            }
        }
    }
}

/// Returns the pool of a ZFS dataset such as `tank/ost0` or `tank@snapshot`.
pub fn get_pool_name(dataset: &str) -> &str {
    dataset.split(['/', '@']).next().unwrap_or(dataset)
}

/// Returns whether the ZFS module is loaded.
pub(super) fn is_module_loaded(context: &mut ReadContext) -> bool {
    context.list_directory_cached(KSTAT_DIRECTORY.into()).is_ok_and(|names| !names.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::SourceState;
    use crate::source::test_support::{read_source, read_source_at};

    const MODULE_FILE: (&str, &str) = ("proc/spl/kstat/zfs/arcstats", "");
    const STATE_PATH: &str = "proc/spl/kstat/zfs/tank/state";

    fn list_states(source: &ZfsSource) -> Vec<(&str, Option<PoolState>)> {
        source.iter_pools().map(|pool| (&*pool.name, pool.state)).collect()
    }

    #[test]
    fn module_without_pools_is_absent_and_read_rarely() {
        let mut source = ZfsSource::default();
        let health = read_source(&mut source, &[MODULE_FILE, ("proc/spl/kstat/zfs/$import/state", "UNAVAIL\n")]);
        assert_eq!((health.get_state(), source.get_period_seconds()), (SourceState::Absent, ABSENT_PERIOD_SECONDS));
    }

    #[test]
    fn import_suspension_and_export_are_seen() {
        let mut source = ZfsSource::default();
        read_source(&mut source, &[MODULE_FILE, (STATE_PATH, "ONLINE\n")]);
        assert_eq!(list_states(&source), [("tank", Some(PoolState::Online))]);
        read_source_at(&mut source, 2.0, &[MODULE_FILE, (STATE_PATH, "SUSPENDED\n")]);
        assert_eq!(list_states(&source), [("tank", Some(PoolState::Suspended))]);
        read_source_at(&mut source, 4.0, &[MODULE_FILE, ("proc/spl/kstat/zfs/new pool/state", "DEGRADED\n")]);
        assert_eq!(list_states(&source), [("new pool", Some(PoolState::Degraded))]);
    }

    #[test]
    fn pool_name_precedes_dataset_and_snapshot() {
        assert_eq!(["tank", "tank/ost/0", "tank@monday"].map(get_pool_name), ["tank"; 3]);
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn unknown_state_loses_only_its_pool(word in "[0-9é][ -~]{0,12}") {
            let mut source = ZfsSource::default();
            let health = read_source(&mut source, &[(STATE_PATH, &word), ("proc/spl/kstat/zfs/z/state", "ONLINE\n")]);
            prop_assert_eq!(list_states(&source), [("tank", None), ("z", Some(PoolState::Online))]);
            prop_assert_eq!(health.bad_line_count, 1);
        }
    }
}
