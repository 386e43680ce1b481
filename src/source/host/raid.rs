//! Reads `/sys/block/md*`, and yields the members, the missing members and the running operation of each md array.
//!
//! `/proc/mdstat` is not read. In Linux 6.1.197, `md_seq_show` takes the bitmap mutex, which `md_bitmap_daemon_work`
//! holds while it waits for writes to the array. `action_show`, which prints `md/sync_action`, takes no mutex.
//! `degraded_show` only prints a field.

use std::sync::Arc;

use crate::source::context::ReadSchedule;
use crate::source::{ReadContext, Source, SourceError};

/// The period in seconds at which the arrays and their members are listed.
const LISTING_PERIOD_SECONDS: f64 = 10.0;
/// The maximum number of arrays; further arrays are ignored.
const MAX_ARRAY_COUNT: usize = 256;
/// The values of `md/sync_action` that cause I/O. The other values are `idle` and `frozen`.
const SYNC_ACTIONS: [&str; 5] = ["check", "resync", "recover", "repair", "reshape"];

/// The md arrays of this node, including those without I/O of their own.
#[derive(Clone, Debug, Default)]
pub struct RaidSource {
    arrays: Vec<RaidArray>,
    listing_schedule: ReadSchedule,
}

/// One md array.
#[derive(Clone, Debug, PartialEq)]
pub struct RaidArray {
    /// The kernel's name of the array, such as `md0`.
    pub name: Arc<str>,
    /// The kernel's names of the member devices, which may be partitions.
    pub members: Vec<String>,
    /// `check`, `resync`, `recover`, `repair` or `reshape`; `None` if the array is idle or has no redundancy.
    pub sync_action: Option<&'static str>,
    /// The value of `md/degraded`; `None` if the array has no redundancy or the file is unreadable.
    pub missing_member_count: Option<u64>,
}

impl RaidSource {
    /// Iterates over the arrays, sorted by name.
    pub fn iter_arrays(&self) -> impl Iterator<Item = &RaidArray> {
        self.arrays.iter()
    }
}

impl Source for RaidSource {
    const NAME: &'static str = "raid";

    fn get_period_seconds(&self) -> f64 {
        if self.arrays.is_empty() { LISTING_PERIOD_SECONDS } else { 0.0 }
    }

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        if self.listing_schedule.start_period_if_due(context, LISTING_PERIOD_SECONDS) || self.arrays.is_empty() {
            self.arrays.clear();
            let device_names = context.list_directory_cached("sys/block".into())?;
            let array_names = device_names.iter().filter(|name| name.starts_with("md")).take(MAX_ARRAY_COUNT);
            self.arrays = array_names
                .map(|name| RaidArray {
                    name: name.as_str().into(),
                    members: Vec::new(),
                    sync_action: None,
                    missing_member_count: None,
                })
                .collect();
        }
        for array in &mut self.arrays {
            let sync_action = read_sync_action(context, &array.name);
            // A `recover` starts when a member is added.
            if array.members.is_empty() || sync_action != array.sync_action {
                let members = context.list_directory_cached(format!("sys/block/{}/slaves", array.name));
                array.members = members.unwrap_or_default().to_vec();
                array.missing_member_count = context.read_value(&format!("sys/block/{}/md/degraded", array.name));
            }
            array.sync_action = sync_action;
        }
        if self.arrays.is_empty() { Err(SourceError::new_absent()) } else { Ok(()) }
    }
}

/// Returns the running action of the array `name`. RAID 0, linear and stopped arrays have no `sync_action` file.
fn read_sync_action(context: &mut ReadContext, name: &str) -> Option<&'static str> {
    match context.read_optional_value::<String>(&format!("sys/block/{name}/md/sync_action")) {
        Ok(text) => SYNC_ACTIONS.into_iter().find(|&action| Some(action) == text.as_deref()),
        Err(error) => {
            context.record_partial_error(&Arc::new(error));
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::SourceState;
    use crate::source::test_support::{read_source, read_source_at};

    const ACTION_PATH: &str = "sys/block/md0/md/sync_action";

    #[test]
    fn node_without_arrays_is_absent_and_read_rarely() {
        let mut source = RaidSource::default();
        assert_eq!(read_source(&mut source, &[("sys/block/sda/size", "1")]).get_state(), SourceState::Absent);
        assert_eq!(source.get_period_seconds(), LISTING_PERIOD_SECONDS);
    }

    #[test]
    fn recovery_and_its_new_member_are_seen_in_next_sample() {
        let mut source = RaidSource::default();
        let member = ("sys/block/md0/slaves/sda1/dev", "8:1");
        read_source(&mut source, &[(ACTION_PATH, "idle\n"), member]);
        assert_eq!((source.arrays[0].sync_action, source.get_period_seconds()), (None, 0.0));
        read_source_at(&mut source, 1.0, &[(ACTION_PATH, "recover\n"), member, ("sys/block/md0/slaves/sdb/dev", "")]);
        let members = vec!["sda1".into(), "sdb".into()];
        assert_eq!(
            source.arrays,
            [RaidArray { name: "md0".into(), members, sync_action: Some("recover"), missing_member_count: None }]
        );
    }

    #[test]
    fn lost_member_is_seen_at_next_listing() {
        let mut source = RaidSource::default();
        for (now_seconds, text, expected) in [(0.0, "0\n", Some(0)), (10.0, "1\n", Some(1)), (20.0, "x\n", None)] {
            let files = [("sys/block/md0/md/degraded", text), ("sys/block/md0/slaves/sda1/dev", "")];
            read_source_at(&mut source, now_seconds, &files);
            assert_eq!(source.arrays[0].missing_member_count, expected, "count at {now_seconds} s");
        }
    }

    #[test]
    fn array_without_redundancy_has_no_action_and_no_error() {
        let mut source = RaidSource::default();
        let health = read_source(&mut source, &[("sys/block/md0/md/level", "raid0\n")]);
        assert_eq!((source.arrays[0].sync_action, health.get_state()), (None, SourceState::Up));
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn action_is_set_only_for_known_word(word in "(check|resync|recover|repair|reshape|idle|frozen)[a-zé]?") {
            let mut source = RaidSource::default();
            read_source(&mut source, &[(ACTION_PATH, &format!("{word}\n"))]);
            prop_assert_eq!(source.arrays[0].sync_action, SYNC_ACTIONS.contains(&&*word).then_some(&*word));
        }
    }
}
