//! Snapshot tests of the metrics and JSON of deterministic recordings that are built from `frame-released.json`.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::{assert_matches_golden_file, normalize_json, parse_fixture, read_fixture};
use crate::support::{
    DaemonProcess, MetricsScrape, create_command, create_temp_dir, run_checked_command, wait_until, write_file,
};

/// The number of 1 s samples per recording, which suffices to classify a disk without completions as `stalled`.
const SAMPLE_COUNT: u64 = 12;
const FIRST_UNIX_MS: u64 = 1_800_000_000_000;
const LAST_UNIX_MS: u64 = FIRST_UNIX_MS + (SAMPLE_COUNT - 1) * 1000;

/// Writes a recording in which each sample has `files`, and `metadata` with increasing timestamps as `frame.json`.
fn write_recording(path: &Path, mut metadata: Value, files: &BTreeMap<String, String>) {
    let directory = create_temp_dir();
    let mut archive = tar::Builder::new(zstd::Encoder::new(std::fs::File::create(path).unwrap(), 1).unwrap());
    for (file_path, content) in files {
        write_file(directory.path().join(file_path), content);
    }
    for index in 0..SAMPLE_COUNT {
        let unix_ms = FIRST_UNIX_MS + index * 1000;
        metadata["unix_ms"] = unix_ms.into();
        metadata["clock_ms"] = ((index + 1) * 1000).into();
        metadata["files"] = files.len().into();
        write_file(directory.path().join("ioregime/frame.json"), &metadata.to_string());
        archive.append_dir_all(unix_ms.to_string(), directory.path()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap();
}

/// Writes a recording of a host with every disk layer, NFS, InfiniBand, batch jobs and two canaries.
fn write_host_recording(path: &Path) {
    let mut metadata = parse_fixture("frame-released.json");
    metadata["errors"] = json!({});
    metadata["survey"]["audit"][0]["ok"] = false.into();
    let per_ost_canary = json!({
        "name": "per_ost", "probes": 1, "timeout_seconds": 5.0,
        "targets": { "fs-OST0001": { "ended_ms": 900, "seconds": 0.01 } },
    });
    metadata["canaries"].as_array_mut().unwrap().push(per_ost_canary);
    write_recording(path, metadata, &serde_json::from_str(&read_fixture("host-files.json")).unwrap());
}

fn serve_recording(path: &Path) -> DaemonProcess {
    DaemonProcess::start_with_options("", |command| command.args(["replay", "--serve", "--speed", "1000"]).arg(path))
}

/// Calls `fetch_body` until the result contains `marker`. `replay --serve` loops and pauses at the last sample.
fn fetch_until_contains(marker: &str, fetch_body: impl Fn() -> String) -> String {
    let mut body = String::new();
    wait_until(marker, 60, || {
        body = fetch_body();
        body.contains(marker)
    });
    body
}

fn scrape_last_sample(daemon: &DaemonProcess) -> String {
    let marker = format!("\nioregime_sample_timestamp_seconds {}\n", LAST_UNIX_MS / 1000);
    MetricsScrape::from_exposition(fetch_until_contains(&marker, || daemon.fetch_text("/metrics"))).get_series_text()
}

#[test]
fn host_recording_outputs_match_golden_files() {
    let directory = create_temp_dir();
    let path = directory.path().join("host.tar.zst");
    write_host_recording(&path);

    let verdicts = run_checked_command(create_command().args(["replay", "--json"]).arg(&path));
    assert_matches_golden_file(&(normalize_json(verdicts.lines().last().unwrap()) + "\n"), "replay.json");

    let daemon = serve_recording(&path);
    assert_matches_golden_file(&scrape_last_sample(&daemon), "host.prom");
    let marker = format!(":{LAST_UNIX_MS},");
    let api_status = fetch_until_contains(&marker, || daemon.fetch_text("/api/v1/status"));
    assert_matches_golden_file(&normalize_json(&api_status), "status.json");
    let run_status = || run_checked_command(create_command().args(["status", "--json", "--listen", &daemon.address]));
    assert_eq!(fetch_until_contains(&marker, run_status), api_status);
    assert_eq!(daemon.fetch_text("/-/ready"), "ready\n");
    assert_eq!(daemon.fetch_text("/-/healthy"), "healthy\n");
}

#[test]
fn recording_with_read_errors_exports_every_source_name_and_state() {
    let directory = create_temp_dir();
    let path = directory.path().join("read-errors.tar.zst");
    let files = BTreeMap::from([("proc/diskstats".to_owned(), String::new())]);
    write_recording(&path, parse_fixture("frame-released.json"), &files);

    let daemon = serve_recording(&path);
    let series = scrape_last_sample(&daemon);
    let states: String = series.split_inclusive('\n').filter(|line| line.contains("_source_state{")).collect();
    assert_matches_golden_file(&states, "source-states.prom");
    let status = fetch_until_contains(&format!(":{LAST_UNIX_MS},"), || daemon.fetch_text("/api/v1/status"));
    assert_matches_golden_file(&normalize_json(&status), "status-read-errors.json");
}
