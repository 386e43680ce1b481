//! Exports the state of the daemon: its version, the sample time, the last reload and the health of each source.

use super::family::metrics;
use crate::config::OutputSettings;
use crate::monitor::Snapshot;
use crate::source::SourceState;

metrics! {
    BUILD_INFO: GAUGE "build_info" [version] "Always 1. The version label is the version of ioregime.";
    SAMPLE_TIMESTAMP: GAUGE "sample_timestamp_seconds" [] "Unix time in seconds of the sample that this scrape reports. A scrape does not read kernel files.";
    RELOAD_SUCCESSFUL: GAUGE "config_last_reload_successful" [] "0 if the configuration file was invalid, empty or missing at the last reload, else 1.";
    SOURCE_UP: GAUGE "source_up" [source] "1 if the source was read completely, else 0. An absent or unsupported source has no series.";
    SOURCE_STATE: GAUGE "source_state" [source, state] "1 for the current state of the source: up, absent, unsupported, missing, denied, blocked or failed.";
    SOURCE_BAD_LINES: COUNTER "source_bad_lines_total" [source] "Lines of the source's files that could not be parsed. A line is counted again at each read.";
}

/// Adds the build, sample time, reload and per-source health series to `collector`.
pub fn collect_series(collector: &mut SeriesCollector, snapshot: &Snapshot, settings: &OutputSettings) {
    collector.add_series(BUILD_INFO, [env!("CARGO_PKG_VERSION")], true);
    collector.add_series(SAMPLE_TIMESTAMP, [], snapshot.sample.time.unix_ms as f64 / 1e3);
    collector.add_series(RELOAD_SUCCESSFUL, [], settings.last_reload_succeeded);
    for (source, health) in snapshot.iter_source_health() {
        let state = health.get_state();
        collector.add_series(SOURCE_STATE, [source, state.into()], true);
        if state == SourceState::Up || state.is_unreadable() {
            collector.add_series(SOURCE_UP, [source], state == SourceState::Up);
            collector.add_series(SOURCE_BAD_LINES, [source], health.bad_line_count);
        }
    }
}
