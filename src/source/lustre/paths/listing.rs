//! Lists the device directories of one type, and retains the previous names while the listing fails.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::SEARCH_ROOTS;
use crate::source::lustre::names::{is_target, strip_instance_suffix};
use crate::source::{ReadContext, SourceError};

/// The directory entries for one device type, such as `osc`.
#[derive(Clone, Debug, Default)]
pub struct DeviceListing {
    /// The union of the entry names under the search roots, including regular files such as `num_refs`.
    pub names: Arc<BTreeSet<String>>,
    /// The error of the first search root that could not be listed.
    pub error: Option<Arc<SourceError>>,
    /// The result of listing each of [`SEARCH_ROOTS`].
    root_states: [SearchRootState; SEARCH_ROOTS.len()],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum SearchRootState {
    #[default]
    NoDevices,
    HasDevices,
    Failed,
}

#[derive(Clone, Copy, PartialEq)]
enum SearchRootScope {
    AllRoots,
    UntilFirstDevice,
}

/// Returns whether `name` is a device directory. Returns false for a regular file such as `num_refs`, and for an
/// `*-osc-MDT*` device (an MDS's connection to an OST), which exists in only some of `SEARCH_ROOTS`.
fn is_device(name: &str) -> bool {
    strip_instance_suffix(name).is_some() || (is_target(name) && !name.contains("-osc-MDT"))
}

impl DeviceListing {
    /// Lists `device_type` under all search roots. A failure is also recorded in `context` as a partial error.
    pub fn list_devices(context: &mut ReadContext, device_type: &str) -> Self {
        Self::search_roots(context, SearchRootScope::AllRoots, |context, search_root| {
            context.list_directory(&[search_root, "/", device_type].concat())
        })
    }

    /// Lists the `llite` directory, which has one entry per client mount. Each client source calls this function in
    /// every sample, so the listing is cached per sample and stops at the first search root with a mount.
    pub fn list_client_mounts(context: &mut ReadContext) -> Self {
        Self::search_roots(context, SearchRootScope::UntilFirstDevice, |context, search_root| {
            context.list_directory_cached([search_root, "/llite"].concat()).map(|entries| entries.to_vec())
        })
    }

    /// Returns whether a search root has a device directory.
    pub fn has_devices(&self) -> bool {
        self.root_states.contains(&SearchRootState::HasDevices)
    }

    /// Replaces `self` with `newer`, because a search root lists either all devices or none. The previous `names` are
    /// retained only if `newer` has no device and a search root changed from `HasDevices` to `Failed`.
    pub fn merge_newer_listing(&mut self, newer: Self) {
        let has_used_root_failed = std::iter::zip(self.root_states, newer.root_states)
            .any(|states| states == (SearchRootState::HasDevices, SearchRootState::Failed));
        if has_used_root_failed && !newer.has_devices() {
            self.error = newer.error;
        } else {
            *self = newer;
        }
    }

    /// Merges the entries that `list_entries` returns for each search root within `extent`.
    fn search_roots(
        context: &mut ReadContext,
        extent: SearchRootScope,
        list_entries: impl Fn(&mut ReadContext, &str) -> Result<Vec<String>, SourceError>,
    ) -> Self {
        let mut names = BTreeSet::new();
        let mut first_error = None;
        let mut root_states = [SearchRootState::NoDevices; SEARCH_ROOTS.len()];
        for (search_root, state) in SEARCH_ROOTS.into_iter().zip(&mut root_states) {
            match list_entries(context, search_root) {
                Ok(entries) => {
                    if entries.iter().any(|name| is_device(name)) {
                        *state = SearchRootState::HasDevices;
                    }
                    names.extend(entries);
                }
                Err(error) if error.is_blocked_or_failed() => {
                    *state = SearchRootState::Failed;
                    first_error.get_or_insert_with(|| Arc::new(error));
                }
                Err(_) => {}
            }
            if extent == SearchRootScope::UntilFirstDevice && *state == SearchRootState::HasDevices {
                break;
            }
        }
        if let Some(error) = &first_error {
            context.record_partial_error(error);
        }
        Self { names: names.into(), error: first_error, root_states }
    }
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;
    use crate::source::lustre::test_support::{create_root_fs, run_source};
    use crate::sys::rootfs::MemoryRootFs;

    fn list_mounts(root_fs: &mut MemoryRootFs) -> DeviceListing {
        run_source(root_fs, 0.0, |context| Ok(DeviceListing::list_client_mounts(context))).0.unwrap()
    }

    #[test]
    fn mount_listing_stops_at_first_search_root_with_a_device() {
        let mut root_fs = create_root_fs(&[("sys/fs/lustre/llite/a-01/x", ""), ("proc/fs/lustre/llite/b-02/x", "")]);
        assert_eq!(Vec::from_iter(&*list_mounts(&mut root_fs).names), ["a-01"]);
    }

    #[test]
    fn previous_names_are_retained_only_if_their_search_root_fails() {
        for (failing_path, expected_count) in [("sys/fs/lustre/llite", 1), ("proc/fs/lustre/llite", 0)] {
            let mut listing = list_mounts(&mut create_root_fs(&[("sys/fs/lustre/llite/a-01/x", "")]));
            let mut root_fs = MemoryRootFs::default();
            root_fs.errors.insert(failing_path.into(), Errno::IO.raw_os_error());
            listing.merge_newer_listing(list_mounts(&mut root_fs));
            assert_eq!(listing.names.len(), expected_count, "device count after EIO on {failing_path}");
            assert!(listing.error.is_some(), "expected a listing error after EIO on {failing_path}, found None");
        }
    }
}
