//! Reads the export cache of `nfsd`, and yields the mounts that hold the exported directories.
//!
//! In Linux 6.1, `e_show` in `fs/nfsd/export.c` lists the exports that a client has used and that have not expired.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use crate::source::ReadContext;
use crate::source::text::split_complete_lines;
use crate::sys::mounts::{Mount, MountTable, unescape_mount_field};

/// The paths of the export list. The second exists even if the `nfsd` file system is not mounted.
pub const EXPORTS_PATHS: [&str; 2] = ["proc/fs/nfsd/exports", "proc/fs/nfs/exports"];
/// The maximum number of exported paths that are resolved to mounts.
const MAX_PATH_COUNT: usize = 256;

/// The exported file systems. By default they are unknown.
#[derive(Clone, Debug, Default)]
pub struct ExportedFileSystems(Option<Arc<ResolvedExports>>);

#[derive(Debug)]
struct ResolvedExports {
    paths: BTreeSet<String>,
    /// The mount table with which `paths` were resolved.
    mount_table: Arc<[Mount]>,
    /// One mount for each exported file system.
    mounts: Vec<Mount>,
}

impl ExportedFileSystems {
    /// Returns one mount for each exported file system, or `None` if any file system can be exported.
    pub fn get_mounts(&self) -> Option<&[Mount]> {
        self.0.as_ref().map(|exports| &*exports.mounts)
    }

    /// Resolves `paths` with `table`, unless both are unchanged. No exported directory is accessed.
    pub(super) fn update_mounts(&mut self, paths: BTreeSet<String>, table: Option<&MountTable>) {
        let Some(table) = table.filter(|_| paths.len() <= MAX_PATH_COUNT) else {
            self.0 = None;
            return;
        };
        if self.0.as_ref().is_some_and(|old| old.paths == paths && Arc::ptr_eq(&old.mount_table, &table.mounts)) {
            return;
        }
        let find_mount = |path: &String| table.find_mount_by_path(Path::new(path)).map(|mount| (&mount.device, mount));
        let mounts_by_device: Option<BTreeMap<_, _>> = paths.iter().map(find_mount).collect();
        self.0 = mounts_by_device.map(|mounts| {
            let mounts = mounts.into_values().cloned().collect();
            Arc::new(ResolvedExports { paths, mount_table: table.mounts.clone(), mounts })
        });
    }
}

/// Returns the exported paths, or `None` if the list is unreadable.
pub fn read_export_paths(context: &mut ReadContext) -> Option<BTreeSet<String>> {
    let (path, text) = EXPORTS_PATHS.into_iter().find_map(|path| Some((path, context.read_file(path).ok()?)))?;
    let lines = split_complete_lines(&text).filter(|line| !line.starts_with('#'));
    let exports = context.parse_lines(path, lines, parse_export_line).ok()?;
    let paths: BTreeSet<&str> =
        exports.into_iter().filter(|export| export.has_data).map(|export| export.path).collect();
    Some(paths.into_iter().take(MAX_PATH_COUNT + 1).map(unescape_mount_field).collect())
}

/// One line of the export list.
#[derive(Debug, PartialEq, Eq)]
struct ExportLine<'a> {
    /// The exported directory, with octal escapes.
    path: &'a str,
    /// False for a denied export, and for a `v4root` directory, which only leads NFSv4 clients to the exports.
    has_data: bool,
}

/// Parses `PATH CLIENT(OPTION,…)`.
fn parse_export_line(line: &str) -> Option<ExportLine<'_>> {
    let (path, client) = line.split_once(['\t', ' ']).filter(|(path, _)| path.starts_with('/'))?;
    let (options, _) = client.split_once('(')?.1.split_once(')')?;
    Some(ExportLine { path, has_data: !options.is_empty() && !options.split(',').any(|option| option == "v4root") })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::ReadHints;
    use crate::source::test_support::create_root_fs;

    #[test]
    fn exports_resolve_to_one_mount_per_file_system_without_pseudo_root() {
        let text = "# Version 1.1\n/\t*(ro,v4root,fsid=0)\n/srv/a\\040b/x\tc1(rw)\n/srv/a\\040b/y\tc2(rw)\n\
                    garbage\n/var\tc1()\n";
        let mut root_fs = create_root_fs(&[(EXPORTS_PATHS[1], text)]);
        let paths = read_export_paths(&mut ReadContext::new(&mut root_fs, 0.0, &ReadHints::default())).unwrap();
        let mut table = MountTable::default();
        let lines = ["1 0 8:0 / / rw - ext4 /dev/sda rw", "2 1 8:16 / /srv/a\\040b rw - xfs /dev/sdb rw"];
        table.mounts = lines.into_iter().filter_map(Mount::parse_mountinfo_line).collect();
        let mut exports = ExportedFileSystems::default();
        exports.update_mounts(paths.clone(), Some(&table));
        assert_eq!(Vec::from_iter(exports.get_mounts().unwrap().iter().map(|mount| &*mount.source)), ["/dev/sdb"]);

        exports.update_mounts((0..=MAX_PATH_COUNT).map(|index| format!("/{index}")).collect(), Some(&table));
        assert!(exports.get_mounts().is_none());
        exports.update_mounts(paths, None);
        assert!(exports.get_mounts().is_none());
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn path_of_export_line_is_not_interpreted(path in "/[a-zé(),#/]{0,12}(v4root)?", client in "[a-z0-9.*@/]{1,9}") {
            let line = format!("{path}\t{client}(rw,sec=1)");
            prop_assert_eq!(parse_export_line(&line), Some(ExportLine { path: &path, has_data: true }));
        }
    }
}
