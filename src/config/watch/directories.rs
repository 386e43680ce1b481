//! Reports changes to a set of files and drop-in directories, and to the symlinks that resolve to them, through inotify.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use notify::{Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use parking_lot::Mutex;

use crate::config::files::is_drop_in_name;

/// The kernel's limit on the number of symlinks in one path lookup.
const MAX_SYMLINK_COUNT: usize = 40;
/// The file name in `watched_paths` that represents all drop-in files of a directory, including future ones.
const DROP_IN_PATTERN: &str = "*.toml";

/// Watches the parent directories of files, because editors and Kubernetes replace a file by a rename or a symlink.
pub(super) struct DirectoryWatcher {
    /// `None` if the inotify instance could not be created.
    inotify: Option<RecommendedWatcher>,
    has_unwatched_directory: bool,
    /// The union of the symlink chains of all files. The event handler reads this set.
    watched_paths: Arc<Mutex<BTreeSet<PathBuf>>>,
}

impl DirectoryWatcher {
    /// Creates a watcher that calls `on_change` for each event on a path in `watched_paths` or an ancestor of that
    /// path, and after an inotify queue overflow.
    pub(super) fn new(on_change: impl Fn(Event) + Send + 'static) -> Self {
        let watched_paths = Arc::new(Mutex::new(BTreeSet::<PathBuf>::new()));
        let handler_paths = watched_paths.clone();
        let handle_event = move |event: notify::Result<Event>| {
            let Ok(event) = event else { return };
            if event.need_rescan() || event.paths.iter().any(|path| is_relevant_path(path, &handler_paths.lock())) {
                on_change(event);
            }
        };
        // Exclude access events, because otherwise the read of one reload would trigger the next reload.
        let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        Self {
            inotify: RecommendedWatcher::new(handle_event, config).ok(),
            has_unwatched_directory: true,
            watched_paths,
        }
    }

    /// Returns whether a directory has no inotify watch, in which case the caller must poll for changes.
    pub(super) fn has_unwatched_directory(&self) -> bool {
        self.has_unwatched_directory
    }

    /// Replaces `watched_paths` with the symlink chains of `files` and `drop_in_directories`, and updates the inotify
    /// watches.
    pub(super) fn set_paths<'a>(
        &mut self,
        files: impl Iterator<Item = &'a Path>,
        drop_in_directories: impl Iterator<Item = &'a Path>,
    ) {
        let mut new_paths: BTreeSet<_> = files.flat_map(resolve_symlink_chain).collect();
        for directory in drop_in_directories {
            new_paths.extend(resolve_symlink_chain(&directory.join(DROP_IN_PATTERN)));
        }
        let new_directories = collect_parent_directories(&new_paths);
        let old_directories = collect_parent_directories(&self.watched_paths.lock());
        *self.watched_paths.lock() = new_paths;
        let Some(inotify) = &mut self.inotify else { return };
        for directory in old_directories {
            inotify.unwatch(&directory).ok();
        }
        self.has_unwatched_directory = false;
        for directory in new_directories {
            self.has_unwatched_directory |= inotify.watch(&directory, RecursiveMode::NonRecursive).is_err();
        }
    }
}

fn is_relevant_path(path: &Path, watched_paths: &BTreeSet<PathBuf>) -> bool {
    let is_drop_in =
        path.file_name().is_some_and(is_drop_in_name) && watched_paths.contains(&path.with_file_name(DROP_IN_PATTERN));
    is_drop_in || watched_paths.iter().any(|watched| watched.starts_with(path))
}

fn collect_parent_directories(paths: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    paths.iter().filter_map(|path| path.parent()).map(PathBuf::from).collect()
}

/// Returns each symlink that the lookup of `file` traverses, and the resolved file or the first missing component.
fn resolve_symlink_chain(file: &Path) -> BTreeSet<PathBuf> {
    let mut chain = BTreeSet::new();
    let mut resolved_prefix = PathBuf::new();
    let mut remaining_path = file.to_owned();
    let mut symlink_count = 0;
    loop {
        let mut components = remaining_path.components();
        match components.next() {
            Some(Component::ParentDir) => _ = resolved_prefix.pop(),
            Some(component) => resolved_prefix.push(component),
            None => break,
        }
        remaining_path = components.as_path().to_owned();
        if let Ok(target) = resolved_prefix.read_link() {
            chain.insert(resolved_prefix.clone());
            resolved_prefix.pop();
            remaining_path = target.join(remaining_path);
            symlink_count += 1;
        }
        if symlink_count > MAX_SYMLINK_COUNT || !resolved_prefix.exists() {
            break;
        }
    }
    chain.insert(resolved_prefix);
    chain
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::time::Duration;

    use super::*;

    #[test]
    fn symlink_chain_has_each_link_and_first_missing_component() {
        let directory = tempfile::tempdir().unwrap();
        let base = directory.path().canonicalize().unwrap();
        fs::create_dir(base.join("v1")).unwrap();
        symlink("v1/../v1", base.join("data")).unwrap();
        symlink("data/missing/config", base.join("config")).unwrap();
        let expected = ["config", "data", "v1/missing"].map(|path| base.join(path));
        assert_eq!(resolve_symlink_chain(&base.join("config")), expected.into());
    }

    #[test]
    fn symlink_chain_with_loop_terminates() {
        let directory = tempfile::tempdir().unwrap();
        let base = directory.path().canonicalize().unwrap();
        symlink("loop", base.join("loop")).unwrap();
        assert_eq!(resolve_symlink_chain(&base.join("loop")), [base.join("loop"), base].into());
    }

    #[test]
    fn read_and_unrelated_write_raise_no_event() {
        let directory = tempfile::tempdir().unwrap();
        let base = directory.path().canonicalize().unwrap();
        let config_file = base.join("config");
        let drop_in_directory = base.join("config.d");
        let sentinel_file = drop_in_directory.join("sentinel.toml");
        fs::create_dir(&drop_in_directory).unwrap();
        fs::write(&config_file, "").unwrap();
        let (sender, events) = std::sync::mpsc::channel();
        let mut watcher = DirectoryWatcher::new(move |event| _ = sender.send(event));
        watcher.set_paths([config_file.as_path()].into_iter(), [drop_in_directory.as_path()].into_iter());

        fs::read(&config_file).unwrap();
        fs::read_dir(&drop_in_directory).unwrap().for_each(drop);
        for name in ["unrelated.toml", "config.d/.a.toml.swp", "config.d/a.toml~"] {
            fs::write(base.join(name), "").unwrap();
        }
        fs::write(&sentinel_file, "").unwrap();
        // inotify delivers events in order, so an event for an earlier operation would precede that of `sentinel_file`.
        assert_eq!(events.recv_timeout(Duration::from_secs(60)).unwrap().paths, [sentinel_file]);
    }
}
