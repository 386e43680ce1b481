//! Runs commands whose files are on an unresponsive FUSE mount, where requests block uninterruptibly, even on SIGKILL.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use crate::support::*;

/// A FUSE mount on which every request blocks until the value is dropped.
struct UnresponsiveFuseMount {
    mount_point: PathBuf,
    stop_sender: mpsc::Sender<()>,
    server: Option<JoinHandle<()>>,
}

impl UnresponsiveFuseMount {
    fn new(mount_point: &Path) -> Self {
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let device = File::from(rustix::fs::open("/dev/fuse", flags, Mode::empty()).unwrap());
        let mut command = Command::new("mount");
        command.args(["-i", "-t", "fuse", "-o", "fd=0,rootmode=40000,user_id=0,group_id=0", "none"]);
        run_checked_command(command.arg(mount_point).stdin(device.try_clone().unwrap()));
        let (stop_sender, stop_receiver) = mpsc::channel();
        let server = std::thread::spawn(move || ignore_requests(device, stop_receiver));
        Self { mount_point: mount_point.into(), stop_sender, server: Some(server) }
    }
}

/// Responds only to `FUSE_INIT`. Other requests are read and dropped, because the kernel can cancel an unread request.
fn ignore_requests(mut device: File, stop_receiver: mpsc::Receiver<()>) {
    const FUSE_INIT: u32 = 26;
    let mut request = vec![0; 1 << 16];
    while stop_receiver.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout) {
        if device.read(&mut request).is_ok() && request[4..8] == FUSE_INIT.to_ne_bytes() {
            let length_and_error = [40u32, 0].map(u32::to_ne_bytes);
            let version_and_limits = [7u32, 22, 0, 0, 0, 4096].map(u32::to_ne_bytes);
            let response = [length_and_error.as_flattened(), &request[8..16], version_and_limits.as_flattened()];
            device.write_all(&response.concat()).unwrap();
        }
    }
}

impl Drop for UnresponsiveFuseMount {
    /// Closing `/dev/fuse` aborts all pending FUSE requests with an error.
    fn drop(&mut self) {
        self.stop_sender.send(()).ok();
        self.server.take().map(JoinHandle::join);
        run_command(Command::new("umount").arg("--lazy").arg(&self.mount_point));
    }
}

#[test]
#[ignore = "requires root and FUSE"]
fn startup_on_unresponsive_mount_times_out_and_closes_output() {
    let daemon = DaemonProcess::start_with_config("canary = []");
    let directory = create_temp_dir();
    // `processes` is dropped after `_mount`, because SIGKILL cannot terminate a process blocked in a FUSE request.
    let mut processes = Vec::new();
    let _mount = UnresponsiveFuseMount::new(directory.path());
    let cases = [
        ("status --fail-on stalled --config", 0, "timed out after 3 s"),
        ("status --fail-on stalled --root", 2, "timed out after 3 s"),
        ("run --root", 2, "timed out after 10 s"),
        ("run --web.config.file", 2, "timed out after 10 s"),
        ("audit --dir", 2, "timed out after 10 s"),
        ("record", 2, "timed out after 10 s"),
        ("replay", 2, "timed out after 10 s"),
    ];
    for (command_line, ..) in cases {
        let mut command = create_command();
        command.args(command_line.split(' ')).arg(directory.path().join("path")).args(["--listen", &daemon.address]);
        processes.push(BackgroundCommand::spawn_process(&mut command));
    }
    let has_exited = |process: &BackgroundCommand| {
        let stat = procfs::process::Process::new(process.get_pid() as i32).unwrap().stat().unwrap();
        stat.state == 'Z' && stat.num_threads == 1
    };
    wait_until("all commands exit", CONDITION_TIMEOUT_SECONDS, || processes.iter().all(has_exited));
    for (process, (command_line, expected_code, expected_message)) in processes.drain(..).zip(cases) {
        let output = process.wait_for_output(CONDITION_TIMEOUT_SECONDS);
        assert_eq!(
            output.code, expected_code,
            "expected exit code {expected_code} from `{command_line}`; stderr: {}",
            output.stderr
        );
        assert_contains(&output.stderr, expected_message);
    }
}
