//! Fixtures and assertions that several test modules use: commands, daemons, mock nodes, scrapes and files.

mod background_command;
mod command;
mod daemon;
mod files;
mod mock_node;
mod scrape;

pub use background_command::{BackgroundCommand, send_signal};
pub use command::{CommandOutput, PROGRAM_PATH, create_command, run_checked_command, run_command};
pub use daemon::{DaemonProcess, LogDestination};
pub use files::{
    assert_matches_golden_file, create_disk_backed_dir, create_temp_dir, get_project_path, list_file_names,
    unpack_archive, write_file,
};
pub use mock_node::{MockNode, format_diskstats_line};
pub use scrape::MetricsScrape;

use std::time::{Duration, Instant};

/// The default timeout in seconds for `wait_until`. The value includes a margin for a heavily loaded host.
pub const CONDITION_TIMEOUT_SECONDS: u64 = 60;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Polls `condition` every `POLL_INTERVAL` until it is `true`. Panics with `description` after `timeout_seconds`.
#[track_caller]
pub fn wait_until(description: &str, timeout_seconds: u64, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(timeout_seconds),
            "timed out after {timeout_seconds} s waiting for the condition: {description}"
        );
        std::thread::sleep(POLL_INTERVAL);
    }
    println!("{description}: {:.1} s", start.elapsed().as_secs_f64());
}

/// Asserts that `text` contains `substring`.
#[track_caller]
pub fn assert_contains(text: &str, substring: &str) {
    assert!(text.contains(substring), "expected the substring {substring:?} in:\n{text}");
}

/// Returns the duration of a fault or load from the environment variable `HOLD_SECONDS`, which `.ci/long` sets.
/// Returns `default_seconds` if the variable is unset.
pub fn get_soak_duration(default_seconds: u64) -> Duration {
    Duration::from_secs(std::env::var("HOLD_SECONDS").map_or(default_seconds, |text| text.parse().unwrap()))
}
