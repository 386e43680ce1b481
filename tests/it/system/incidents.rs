//! Stores incidents on a paused disk and on a nearly full tmpfs, and reads them as root and as another user.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;

use tempfile::TempDir;

use super::mounts::mount_file_system;
use super::rig::RigDisk;
use crate::incidents::{create_root_with_stalled_disk, end_stall, get_store_path, list_incidents};
use crate::support::*;

const SERVICE_UID: u32 = 4321;

fn start_daemon(root_directory: &TempDir, state_directory: &Path) -> DaemonProcess {
    DaemonProcess::start_with_options("canary = []", |command| {
        command.arg("--root").arg(root_directory.path()).arg("--state-dir").arg(state_directory)
    })
}

#[test]
#[ignore = "requires root and loop devices"]
fn incident_during_hang_of_state_directory_is_saved_after_recovery() {
    let disk = RigDisk::new_raid();
    let state_directory = Path::new(&disk.mount_point).join("state");
    let root_directory = create_root_with_stalled_disk();
    disk.run_command("pause a");
    let daemon = start_daemon(&root_directory, &state_directory);
    daemon.wait_for_log("has not responded for over 30s");
    end_stall(&root_directory);
    wait_until("the daemon lists the end of the incident", CONDITION_TIMEOUT_SECONDS, || {
        list_incidents("--listen", &daemon.address)[0]["end_ms"].is_i64()
    });
    let end_ms = list_incidents("--listen", &daemon.address)[0]["end_ms"].as_i64();

    disk.run_command("resume a");
    wait_until("the whole incident is stored", CONDITION_TIMEOUT_SECONDS, || {
        let incidents = list_incidents("--state-dir", &state_directory);
        incidents.len() == 1 && incidents[0]["recording_end_ms"].as_i64() >= end_ms
    });
}

#[test]
#[ignore = "requires root"]
fn store_leaves_reserve_of_file_system_free() {
    let root_directory = create_root_with_stalled_disk();
    let mount_point = root_directory.path().join("mount");
    let _mount = mount_file_system("-t tmpfs -o size=40m", &mount_point);
    // The reserve is 1 MiB for a record, and 2 MiB for a recording.
    fs::write(mount_point.join("first"), vec![1; 77 << 19]).unwrap();
    fs::write(mount_point.join("second"), vec![1; 1 << 20]).unwrap();
    let daemon = start_daemon(&root_directory, &mount_point);
    daemon.wait_for_log("cannot access the incidents in state_dir");
    assert_eq!(list_file_names(&get_store_path(&mount_point)), Vec::<String>::new());

    fs::remove_file(mount_point.join("second")).unwrap();
    daemon.wait_for_log("the incidents in state_dir are accessible again");
    let [incident] = &list_incidents("--state-dir", &mount_point)[..] else { panic!("expected 1 incident") };
    assert!(incident["recording"].is_null(), "expected no recording in {incident}");
}

#[test]
#[ignore = "requires root"]
fn store_of_service_user_is_readable_by_root_but_not_by_others() {
    let directory = TempDir::new_in("/var/tmp").unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    let state_directory = directory.path().join("state");
    let record_path = get_store_path(&state_directory).join("20270109-021004.json");
    write_file(&record_path, include_str!("../../data/golden/incident-format-1.json"));
    for path in record_path.ancestors().take(4) {
        chown(path, Some(SERVICE_UID), Some(SERVICE_UID)).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
    }
    assert_eq!(list_incidents("--state-dir", &state_directory).len(), 1);

    let program_path = directory.path().join("ioregime");
    fs::copy(PROGRAM_PATH, &program_path).unwrap();
    let mut command = std::process::Command::new(program_path);
    command.env_clear().uid(SERVICE_UID + 1).gid(SERVICE_UID + 1);
    run_command(command.args(["incidents", "--config", "/dev/null", "--state-dir"]).arg(state_directory))
        .assert_fatal_error("Permission denied");
}
