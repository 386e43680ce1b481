//! Runs the daemon on full, read-only, unmounted, overmounted and in-memory file systems, and as an unprivileged user.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ioregime::workload::{WorkloadError, WorkloadErrorKind};
use rustix::io::Errno;

use crate::support::*;

const SAVE_FAILURE_MESSAGE: &str = "cannot save the baselines";

/// A guard that unmounts its mount point when dropped.
pub struct MountGuard(
    /// The path of the mount point to unmount on drop.
    pub PathBuf,
);

/// Creates `mount_point`, and runs `mount` on it with the space-separated `arguments` and the source `none`.
pub fn mount_file_system(arguments: &str, mount_point: &Path) -> MountGuard {
    fs::create_dir_all(mount_point).unwrap();
    run_checked_command(Command::new("mount").args(arguments.split(' ')).arg("none").arg(mount_point));
    MountGuard(mount_point.to_owned())
}

impl Drop for MountGuard {
    fn drop(&mut self) {
        run_command(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}

fn start_daemon_with_canary(directory: &Path) -> DaemonProcess {
    DaemonProcess::start_with_config(&format!(
        "[[canary]]\nname = 'a'\npath = {:?}\ninterval = '1s'",
        directory.join(".ioregime")
    ))
}

/// Waits until the first canary fails with `expected_reason`, or succeeds if `expected_reason` is `None`.
#[track_caller]
fn wait_for_failure_reason(daemon: &DaemonProcess, expected_reason: Option<&str>) {
    wait_until(&format!("the canary's failure reason is {expected_reason:?}"), CONDITION_TIMEOUT_SECONDS, || {
        let canary = &daemon.fetch_status()["canaries"][0];
        canary["reason"].as_str() == expected_reason && canary["success"] == expected_reason.is_none()
    });
}

/// Retries `command` until the exit code is 0, because a probe in progress causes `EBUSY` on the mount.
#[track_caller]
fn retry_command(command: &mut Command) {
    wait_until(&format!("{command:?} succeeds"), CONDITION_TIMEOUT_SECONDS, || run_command(command).code == 0);
}

#[test]
#[ignore = "requires root"]
fn canary_with_mount_faults_reports_each_reason_and_recovers() {
    let directory = create_temp_dir();
    let mount_point = directory.path().join("mount");
    let _first_mount = mount_file_system("-t tmpfs -o size=1m", &mount_point);
    let daemon = start_daemon_with_canary(&mount_point);
    wait_for_failure_reason(&daemon, None);

    fs::write(mount_point.join("filler"), vec![1; 2 << 20]).unwrap_err();
    daemon.wait_for_metric("canary_failures_total", &["reason=full"], |count| count > 0.0);
    fs::remove_file(mount_point.join("filler")).unwrap();
    retry_command(Command::new("mount").args(["-o", "remount,ro,size=32m"]).arg(&mount_point));
    wait_for_failure_reason(&daemon, Some("read_only"));
    retry_command(Command::new("mount").args(["-o", "remount,rw"]).arg(&mount_point));
    wait_for_failure_reason(&daemon, None);
    run_checked_command(Command::new("chmod").args(["-R", "a-w"]).arg(&mount_point));
    wait_for_failure_reason(&daemon, Some("permission"));

    retry_command(Command::new("umount").arg(&mount_point));
    write_file(mount_point.join("underlying-file"), "");
    wait_for_failure_reason(&daemon, Some("not_mounted"));
    assert_eq!(list_file_names(&mount_point), ["underlying-file"]);
    let _second_mount = mount_file_system("-t tmpfs", &mount_point);
    wait_for_failure_reason(&daemon, None);
}

#[test]
fn edquot_and_enospc_map_to_different_reasons() {
    let map_to_reason = |errno| WorkloadError::map_io_error("write")(errno).reason;
    assert_eq!(map_to_reason(Errno::DQUOT), WorkloadErrorKind::Quota);
    assert_eq!(map_to_reason(Errno::NOSPC), WorkloadErrorKind::Full);
}

#[test]
#[ignore = "requires root"]
fn canary_on_mount_hidden_by_later_mount_reports_not_mounted() {
    let directory = create_temp_dir();
    let user_home = directory.path().join("home/user");
    let _hidden_mount = mount_file_system("-t tmpfs", &user_home);
    // systemd's `ProtectHome=` overmounts `/home` and its submounts in the same way.
    let _covering_mount = mount_file_system("-t tmpfs", &directory.path().join("home"));
    write_file(user_home.join("file"), "");
    wait_for_failure_reason(&start_daemon_with_canary(&user_home), Some("not_mounted"));
}

#[test]
#[ignore = "requires root"]
fn canary_without_o_direct_support_uses_and_reports_buffered_io() {
    let directory = create_temp_dir();
    let _mount = mount_file_system("-t ramfs", directory.path());
    let daemon = start_daemon_with_canary(directory.path());
    wait_for_failure_reason(&daemon, None);
    assert_eq!(daemon.scrape_metrics().get_value("canary_info", &["io=buffered", "fstype=ramfs"]), 1.0);
    daemon.wait_for_log("rejects O_DIRECT");
}

#[test]
#[ignore = "requires root"]
fn state_directory_on_tmpfs_has_no_default_canary() {
    let directory = create_temp_dir();
    let _mount = mount_file_system("-t tmpfs", directory.path());
    let daemon = DaemonProcess::start_with_config(&format!("state_dir = {:?}", directory.path()));
    daemon.wait_for_metric("regime_seconds_total", &[], |seconds| seconds > 3.0);
    assert!(!daemon.scrape_metrics().has_series("canary_success", &[]));
    assert_eq!(list_file_names(directory.path()), [""; 0]);
}

#[test]
#[ignore = "requires root"]
fn daemon_of_unprivileged_user_runs_without_configuration() {
    const NOBODY_ID: u32 = 65_534;
    let home = tempfile::TempDir::new_in("/var/tmp").unwrap();
    fs::copy(PROGRAM_PATH, home.path().join("ioregime")).unwrap();
    std::os::unix::fs::chown(&home, Some(NOBODY_ID), Some(NOBODY_ID)).unwrap();
    let mut command = Command::new(home.path().join("ioregime"));
    command.env_clear().env("HOME", home.path()).args(["--listen", "127.0.0.1:0"]).uid(NOBODY_ID).gid(NOBODY_ID);
    let daemon = DaemonProcess::from_command(command, home);
    daemon.wait_for_value("canary_success", &["canary=state"], 1.0);
    daemon.wait_for_value("regime", &["regime=unknown"], 0.0);
    assert!(daemon.get_path(".local/state/ioregime").is_dir());
    let log = daemon.read_log();
    assert!(
        !log.lines().any(|line| line.contains("WARN") && line.contains("source=")),
        "expected no WARN line with a source field in the log, got: {log}"
    );
}

#[test]
#[ignore = "requires root"]
fn unwritable_state_directory_only_prevents_saving_until_writable() {
    let directory = create_temp_dir();
    let _mount = mount_file_system("-t tmpfs -o size=64k", directory.path());
    let config = format!("state_dir = {:?}", directory.path());
    let baselines_path = directory.path().join(ioregime::sys::hostname::get_hostname()).join("baselines.json");
    let run_daemon_and_read_log = || {
        let mut daemon = DaemonProcess::start_with_config(&config);
        daemon.wait_for_value("regime", &["regime=unknown"], 0.0);
        daemon.terminate_process();
        daemon.read_log()
    };
    run_daemon_and_read_log();
    let initial_baselines = fs::read_to_string(&baselines_path).unwrap();
    fs::write(directory.path().join("filler"), vec![1; 1 << 20]).unwrap_err();
    for (mount_options, expected_cause) in [("remount,rw", "No space left"), ("remount,ro", "Read-only")] {
        run_checked_command(Command::new("mount").args(["-o", mount_options]).arg(directory.path()));
        let log = run_daemon_and_read_log();
        assert_contains(&log, SAVE_FAILURE_MESSAGE);
        assert_contains(&log, expected_cause);
        assert_eq!(fs::read_to_string(&baselines_path).unwrap(), initial_baselines);
    }

    // The first write of `baselines.json`, after 60 s, fails. The same process must then write the file at shutdown.
    let mut daemon = DaemonProcess::start_with_config(&config);
    let initial_inode = baselines_path.metadata().unwrap().ino();
    wait_until("the first write of baselines.json fails", 60 + CONDITION_TIMEOUT_SECONDS, || {
        daemon.read_log().contains(SAVE_FAILURE_MESSAGE)
    });
    run_checked_command(Command::new("mount").args(["-o", "remount,rw"]).arg(directory.path()));
    fs::remove_file(directory.path().join("filler")).unwrap();
    daemon.terminate_process();
    assert_ne!(baselines_path.metadata().unwrap().ino(), initial_inode);
    assert_eq!(daemon.read_log().matches(SAVE_FAILURE_MESSAGE).count(), 1);
}
