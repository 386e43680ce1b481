//! Runs real daemons on a root directory whose disk is stalled.

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::get_store_path;
use crate::support::*;

/// Creates a root directory in which `sdb` has requests in flight and completes none.
pub fn create_root_with_stalled_disk() -> TempDir {
    let directory = create_temp_dir();
    write_file(directory.path().join("proc/diskstats"), &format_diskstats_line("sdb", 1, 1, 3, 1));
    directory
}

/// Completes the requests of the disk in `root_directory`.
pub fn end_stall(root_directory: &TempDir) {
    write_file(root_directory.path().join("diskstats"), &format_diskstats_line("sdb", 4, 2, 0, 2));
    std::fs::rename(root_directory.path().join("diskstats"), root_directory.path().join("proc/diskstats")).unwrap();
}

/// Runs `ioregime incidents --json` with `flag` and `value`, and returns the incidents.
pub fn list_incidents(flag: &str, value: impl AsRef<Path>) -> Vec<Value> {
    let output = run_command(create_command().args(["incidents", "--json", flag]).arg(value.as_ref()));
    output.parse_json()["incidents"].as_array().unwrap().clone()
}

/// Starts a daemon whose root directory is also its state directory.
fn start_daemon(directory: &TempDir, config: &str) -> DaemonProcess {
    DaemonProcess::start_with_options(&format!("canary = []\n{config}"), |command: &mut Command| {
        command.arg("--root").arg(directory.path()).arg("--state-dir").arg(directory.path())
    })
}

#[track_caller]
fn wait_for_stored_incident(directory: &TempDir, predicate: impl Fn(&Value) -> bool) -> Value {
    wait_until("the newest stored incident satisfies the predicate", CONDITION_TIMEOUT_SECONDS, || {
        list_incidents("--state-dir", directory).first().is_some_and(&predicate)
    });
    list_incidents("--state-dir", directory).remove(0)
}

#[test]
fn stall_across_sigkill_and_sigterm_is_one_incident_with_recording() {
    let directory = create_root_with_stalled_disk();
    let first_daemon = start_daemon(&directory, "");
    let first_record = wait_for_stored_incident(&directory, |incident| {
        incident["recording_end_ms"].as_i64() >= incident["time_ms"].as_i64()
    });
    assert_eq!(first_record["end_ms"], Value::Null);
    first_daemon.send_signal(Signal::KILL);

    let mut daemon = start_daemon(&directory, "");
    wait_for_stored_incident(&directory, |incident| incident["episode_count"] == 2);
    let status_text = run_checked_command(create_command().args(["status", "--listen", &daemon.address]));
    assert_contains(&status_text, "\nincident  stalled on sdb, since ");
    assert_eq!(daemon.fetch_status()["last_incident"]["id"], first_record["id"]);
    assert_eq!(list_incidents("--listen", &daemon.address).len(), 1);
    daemon.terminate_process();

    let incident = wait_for_stored_incident(&directory, |incident| incident["end_ms"].is_i64());
    assert_eq!(list_incidents("--state-dir", &directory).len(), 1);
    assert_eq!((&incident["id"], &incident["start_ms"]), (&first_record["id"], &first_record["start_ms"]));
    let replay_output =
        run_command(create_command().args(["replay", "--json", incident["recording"].as_str().unwrap()]));
    assert_eq!(replay_output.stderr, "");
    let peak_time = format!("{{\"time_ms\":{},", first_record["time_ms"]);
    let peak_line = replay_output.stdout.lines().find(|line| line.starts_with(&peak_time)).unwrap();
    for (key, value) in serde_json::from_str::<Value>(peak_line).unwrap().as_object().unwrap() {
        assert_eq!(value, &first_record[key], "replayed value of {key} at the peak");
    }
}

#[test]
fn incident_is_served_while_store_fails_and_is_saved_after_recovery() {
    let directory = create_root_with_stalled_disk();
    let store_path = get_store_path(directory.path());
    write_file(&store_path, "a file instead of the directory");
    let daemon = start_daemon(&directory, "");
    daemon.wait_for_log("cannot access the incidents in state_dir");
    wait_until("the daemon lists an incident", CONDITION_TIMEOUT_SECONDS, || {
        !list_incidents("--listen", &daemon.address).is_empty()
    });
    end_stall(&directory);
    let output = run_command(create_command().args(["incidents", "--listen", &daemon.address]));
    assert_contains(&output.stderr, "Not a directory");

    std::fs::remove_file(store_path).unwrap();
    let incident = wait_for_stored_incident(&directory, |incident| incident["end_ms"].is_i64());
    assert_eq!((&incident["regime"], incident["recording"].is_string()), (&"stalled".into(), true));
}

#[test]
fn reload_enables_incidents_and_their_recordings() {
    let directory = create_root_with_stalled_disk();
    let daemon = start_daemon(&directory, "incidents.enabled = false");
    daemon.wait_for_metric("regime_seconds_total", &["regime=stalled"], |seconds| seconds > 6.0);
    assert_eq!(daemon.fetch_text("/api/v1/incidents"), "null\n");
    assert!(!get_store_path(directory.path()).exists());

    write_file(daemon.get_path("config.toml"), "canary = []");
    assert!(wait_for_stored_incident(&directory, |_| true)["recording"].is_string());
}

#[test]
fn local_command_needs_no_password() {
    let directory = create_root_with_stalled_disk();
    let web_config_path = directory.path().join("web.yml");
    write_file(&web_config_path, &format!("basic_auth_users: {{a: '{}'}}", bcrypt::hash("password", 4).unwrap()));
    let mut command = create_command();
    command.args(["--listen", "127.0.0.1:0", "--web.config.file"]).arg(web_config_path);
    command.arg("--root").arg(directory.path()).arg("--state-dir").arg(directory.path());
    let daemon = DaemonProcess::from_listening_command(command, directory);
    assert_eq!(daemon.send_request("/api/v1/incidents", &[]).status(), 401);
    wait_until("the Unix socket serves an incident", CONDITION_TIMEOUT_SECONDS, || {
        let output = run_command(create_command().args(["incidents", "--listen", &daemon.address]));
        output.stderr.is_empty() && output.stdout.contains("stalled on sdb")
    });
}
