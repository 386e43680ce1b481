//! Reloads a set of files on request, or when they have changed and then stayed unchanged for a debounce interval.

mod directories;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use crate::sys::file_reader::FileReader;
use directories::DirectoryWatcher;

/// The minimum time without a file change before a reload is applied, because a partially written file can parse
/// successfully.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(1500);
/// The debounce interval after SIGHUP. Shorter than `DEBOUNCE_INTERVAL`, because the sender of the signal has finished
/// writing.
const REQUESTED_DEBOUNCE_INTERVAL: Duration = Duration::from_millis(50);
/// The polling interval for files that cannot be watched, such as keys in a directory without read permission.
const POLL_INTERVAL: Duration = Duration::from_secs(60);
/// The capacity of the `reload_requests` channel. Further requests are dropped, because the queued requests already
/// trigger a reload.
const MAX_QUEUED_REQUESTS: usize = 16;

/// The handle of a thread that `spawn_watcher` has started.
pub struct ConfigWatcher {
    /// The reload request channel. Each message is the debounce interval to apply.
    reload_requests: SyncSender<Duration>,
}

impl ConfigWatcher {
    /// Requests a reload, even if no file has changed.
    pub fn request_reload(&self) {
        self.reload_requests.try_send(REQUESTED_DEBOUNCE_INTERVAL).ok();
    }
}

/// Watches the files that `applied_files` has read, and after each reload the files that `load_files` has read. Passes
/// the result of each reload to `apply_result`. A dedicated thread does all file I/O, which can block indefinitely.
pub fn spawn_watcher<T>(
    applied_files: FileReader,
    load_files: impl Fn(&mut FileReader) -> T + Send + 'static,
    apply_result: impl FnMut(T) + Send + 'static,
) -> ConfigWatcher {
    let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_REQUESTS);
    let event_sender = sender.clone();
    let directory_watcher = DirectoryWatcher::new(move |_| _ = event_sender.try_send(DEBOUNCE_INTERVAL));
    std::thread::spawn(move || run_reload_loop(applied_files, directory_watcher, &receiver, load_files, apply_result));
    ConfigWatcher { reload_requests: sender }
}

fn run_reload_loop<T>(
    mut applied_files: FileReader,
    mut directory_watcher: DirectoryWatcher,
    reload_requests: &Receiver<Duration>,
    load_files: impl Fn(&mut FileReader) -> T,
    mut apply_result: impl FnMut(T),
) {
    directory_watcher.set_paths(applied_files.iter_paths(), applied_files.iter_directories());
    // Use a zero `timeout` first, because an edit between the initial read and `set_paths` raises no inotify event.
    let mut timeout = Duration::ZERO;
    loop {
        let debounce_interval = match reload_requests.recv_timeout(timeout) {
            Ok(interval) => Some(interval),
            Err(RecvTimeoutError::Timeout) => applied_files.has_changed_file().then_some(DEBOUNCE_INTERVAL),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if let Some(interval) = debounce_interval {
            let (result, files) = load_stable_files(&load_files, interval, |files, timeout| {
                directory_watcher.set_paths(files.iter_paths(), files.iter_directories());
                reload_requests.recv_timeout(timeout).ok()
            });
            applied_files = files;
            apply_result(result);
        }
        timeout = if directory_watcher.has_unwatched_directory() { POLL_INTERVAL } else { Duration::MAX };
    }
}

/// Calls `load_files` repeatedly until `debounce_interval` elapses without a reload request or a file change.
/// `wait_for_request` blocks for at most its `Duration` argument, and returns the debounce interval of a new request.
fn load_stable_files<T>(
    load_files: impl Fn(&mut FileReader) -> T,
    mut debounce_interval: Duration,
    mut wait_for_request: impl FnMut(&FileReader, Duration) -> Option<Duration>,
) -> (T, FileReader) {
    loop {
        let mut files = FileReader::default();
        let result = load_files(&mut files);
        match wait_for_request(&files, debounce_interval) {
            Some(requested_interval) => debounce_interval = debounce_interval.max(requested_interval),
            None if files.has_changed_file() => {}
            None => return (result, files),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_modified_during_debounce_interval_is_loaded_again() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut remaining_versions = ["partial", "complete"].into_iter();
        let load_text = |files: &mut FileReader| files.read_text(file.path()).unwrap();
        let (text, _) = load_stable_files(load_text, DEBOUNCE_INTERVAL, |_, _| {
            if let Some(version) = remaining_versions.next() {
                std::fs::write(file.path(), version).unwrap();
            }
            None
        });
        assert_eq!(text, "complete");
    }

    #[test]
    fn request_during_debounce_interval_restarts_longest_interval() {
        let mut requests = [DEBOUNCE_INTERVAL, REQUESTED_DEBOUNCE_INTERVAL].into_iter();
        let mut timeouts = Vec::new();
        load_stable_files(
            |_| (),
            REQUESTED_DEBOUNCE_INTERVAL,
            |_, timeout| {
                timeouts.push(timeout);
                requests.next()
            },
        );
        assert_eq!(timeouts, [REQUESTED_DEBOUNCE_INTERVAL, DEBOUNCE_INTERVAL, DEBOUNCE_INTERVAL]);
    }
}
