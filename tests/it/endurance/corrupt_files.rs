//! Makes kernel files unreadable, empty, truncated, unparsable or infinite. The `serving` module tests blocked reads.

use ioregime::regime::Regime;
use ioregime::sys::rootfs::MemoryRootFs;
use rustix::io::Errno;

use crate::support::*;

/// The maximum interval in seconds between two reads of the same kernel file.
const MAX_READ_PERIOD_SECONDS: u64 = 31;
const GARBAGE_LINE: &str = "\0\u{fffd} -1 [x]: {\n";
/// The path and the source name of each source that depends on a single file.
const SINGLE_FILE_SOURCES: [(&str, &str); 7] = [
    ("proc/stat", "cpu"),
    ("proc/diskstats", "disk"),
    ("proc/net/dev", "net"),
    ("proc/loadavg", "load"),
    ("proc/meminfo", "memory"),
    ("proc/pressure/io", "pressure"),
    ("proc/self/mountstats", "nfs"),
];
/// The `source` label values of the sources whose failure makes the regime `unknown`.
const STORAGE_SOURCES: [&str; 4] = ["disk", "nfs", "lustre_targets", "lustre_server"];

/// The kind of fault that `corrupt_file` injects into one file.
#[derive(Clone, Copy, Debug)]
enum CorruptionKind {
    /// Reads fail with `ENODEV`.
    Unreadable,
    /// The content consists of `GARBAGE_LINE`s.
    Garbage,
    /// The content is truncated to `length` bytes.
    Truncated { length: usize },
}

/// Returns the `CorruptionKind` values to test for a file with the content `text`.
fn list_corruption_cases(text: &str) -> Vec<CorruptionKind> {
    // `lengths` includes an offset inside the first and an offset inside the last multi-digit number of `text`.
    let mut offsets_inside_numbers =
        (1..text.len()).filter(|&offset| text.as_bytes()[offset - 1..=offset].iter().all(u8::is_ascii_digit));
    let lengths = [Some(0), offsets_inside_numbers.next(), offsets_inside_numbers.next_back(), Some(text.len() / 2)];
    let truncations = lengths.into_iter().flatten().map(|length| CorruptionKind::Truncated { length });
    [CorruptionKind::Unreadable, CorruptionKind::Garbage].into_iter().chain(truncations).collect()
}

fn corrupt_file(root_fs: &mut MemoryRootFs, path: &str, corruption: CorruptionKind) {
    match corruption {
        CorruptionKind::Unreadable => _ = root_fs.errors.insert(path.to_owned(), Errno::NODEV.raw_os_error()),
        CorruptionKind::Garbage => root_fs.set_file(path, GARBAGE_LINE.repeat(9)),
        CorruptionKind::Truncated { length } => root_fs.files.get_mut(path).unwrap().truncate(length),
    }
}

/// Validates `scrape` and `regime` for an idle node with `corruption` injected into the file `path`.
/// Returns a description of the first mismatch as the error.
fn check_degraded_output(
    path: &str,
    corruption: CorruptionKind,
    scrape: &MetricsScrape,
    regime: Regime,
) -> Result<(), String> {
    let is_down = |source: &str| scrape.get_value("source_up", &[&format!("source={source}")]) == 0.0;
    if let Some((_, source)) = SINGLE_FILE_SOURCES.into_iter().find(|&(source_path, _)| source_path == path) {
        let is_failure_expected = match corruption {
            CorruptionKind::Unreadable => true,
            // The mount table has no NFS mount, so a `mountstats` file without an NFS entry is valid.
            CorruptionKind::Garbage => source != "nfs",
            CorruptionKind::Truncated { .. } => false,
        };
        if is_failure_expected && !is_down(source) {
            return Err(format!("expected source_up 0 for source {source}, got 1"));
        }
    }
    let failed_sources: Vec<_> =
        scrape.find_series("source_up", &[]).into_iter().filter(|&(_, up)| up == 0.0).collect();
    if failed_sources.len() > 1 {
        return Err(format!("expected at most 1 series with source_up 0, got {failed_sources:?}"));
    }
    let has_storage_failure = STORAGE_SOURCES
        .into_iter()
        .any(|source| failed_sources.iter().any(|(series, _)| series.contains(&format!("\"{source}\""))));
    let expected_regime = if has_storage_failure { Regime::Unknown } else { Regime::Idle };
    if regime != expected_regime {
        return Err(format!("expected regime {expected_regime}, got {regime}; failed sources: {failed_sources:?}"));
    }
    Ok(())
}

/// Returns the files of a node with `source_up` 1 for every source and no request in flight.
fn create_idle_files() -> MemoryRootFs {
    let mut node = MockNode::new_with_all_sources();
    node.replace_in_file(&["diskstats"], " 1 9 9", " 0 9 9");
    node.replace_in_file(&["mountstats"], " 64 60 ", " 64 64 ");
    node.root_fs.set_file("proc/cpuinfo", "processor\t: 0\nphysical id\t: 0\ncore id\t: 0\n");
    let scrape = node.advance_and_scrape(MAX_READ_PERIOD_SECONDS);
    assert_eq!(
        node.get_verdict().regime,
        Regime::Idle,
        "regime before file corruption; evidence: {}",
        node.get_verdict().evidence
    );
    let source_series = scrape.find_series("source_up", &[]);
    assert!(
        source_series.iter().all(|&(_, up)| up == 1.0),
        "expected source_up 1 for every source, got {source_series:?}"
    );
    node.root_fs
}

/// Returns the lines of `scrape`, except `excluded_names`, which depend on the time or count unparsable lines.
fn select_comparable_lines(scrape: &MetricsScrape) -> Vec<&str> {
    let excluded_names = ["bad_lines", "timestamp", "regime_seconds", "wait_seconds", "allocated_cpu_seconds"];
    scrape.text.lines().filter(|line| !excluded_names.iter().any(|name| line.contains(name))).collect()
}

#[test]
fn corrupt_file_affects_only_its_source_until_restored() {
    let intact_files = create_idle_files();
    assert!(SINGLE_FILE_SOURCES.iter().all(|(path, _)| intact_files.files.contains_key(*path)));
    let create_node = || {
        let mut node = MockNode::default();
        node.root_fs = intact_files.clone();
        node.advance_and_sample(MAX_READ_PERIOD_SECONDS);
        node
    };
    let expected_scrape = create_node().advance_and_scrape(2 * MAX_READ_PERIOD_SECONDS);
    let expected_lines = select_comparable_lines(&expected_scrape);

    let mut failures = Vec::new();
    for (path, text) in &intact_files.files {
        for corruption in list_corruption_cases(text) {
            let mut node = create_node();
            corrupt_file(&mut node.root_fs, path, corruption);
            let degraded_scrape = node.advance_and_scrape(MAX_READ_PERIOD_SECONDS);
            if let Err(error) = check_degraded_output(path, corruption, &degraded_scrape, node.get_verdict().regime) {
                failures.push(format!("{path} with {corruption:?}: {error}"));
            }

            node.root_fs = intact_files.clone();
            let restored_scrape = node.advance_and_scrape(2 * MAX_READ_PERIOD_SECONDS);
            let actual_lines = select_comparable_lines(&restored_scrape);
            if actual_lines != expected_lines {
                let difference = actual_lines.iter().zip(&expected_lines).find(|(actual, expected)| actual != expected);
                failures.push(format!("{path} restored after {corruption:?}: (actual, expected) is {difference:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "expected 0 failed cases, got {}:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn infinite_file_fails_only_its_source() {
    let root_directory = create_temp_dir();
    let stat_path = root_directory.path().join("proc/stat");
    write_file(root_directory.path().join("proc/diskstats"), &format_diskstats_line("sda", 1, 1, 0, 1));
    std::os::unix::fs::symlink("/dev/zero", &stat_path).unwrap();
    let daemon =
        DaemonProcess::start_with_options("canary = []", |command| command.arg("--root").arg(root_directory.path()));
    daemon.wait_for_metric("regime_seconds_total", &["regime=idle"], |seconds| seconds >= 2.0);
    assert_eq!(daemon.scrape_metrics().get_value("source_up", &["source=cpu"]), 0.0);
    // While reading `/dev/zero`, the sampler holds a buffer of up to the file size limit, so `RssAnon` is polled.
    wait_until("RssAnon is below 12 MiB", CONDITION_TIMEOUT_SECONDS, || daemon.read_status_kib("RssAnon") < 12 << 10);
    std::fs::remove_file(&stat_path).unwrap();
    write_file(&stat_path, "cpu  1 1 1 1 1 1 1 1\n");
    daemon.wait_for_value("source_up", &["source=cpu"], 1.0);
}
