//! Runs a command concurrently with the test, and sends signals to processes.

use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{CommandOutput, wait_until};

/// A running command with piped output. Dropping the value kills the process.
pub struct BackgroundCommand {
    /// `None` only after `wait_for_output` has consumed the process.
    child: Option<Child>,
}

impl BackgroundCommand {
    /// Spawns `command` without waiting for the process to exit.
    pub fn spawn_process(command: &mut Command) -> Self {
        Self { child: Some(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()) }
    }

    /// Returns the process ID of the command.
    pub fn get_pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    /// Returns the process ID of the only child of the command's main thread.
    pub fn get_worker_pid(&self) -> u32 {
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.get_pid())).unwrap().trim().parse().unwrap()
    }

    /// Waits up to `timeout_seconds` for the process to exit, and then reads both pipes to EOF, as a shell does.
    #[track_caller]
    pub fn wait_for_output(mut self, timeout_seconds: u64) -> CommandOutput {
        wait_until(&format!("process {} exits", self.get_pid()), timeout_seconds, || {
            self.child.as_mut().unwrap().try_wait().unwrap().is_some()
        });
        self.child.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for BackgroundCommand {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().ok();
            child.wait().ok();
        }
    }
}

/// Sends `signal` to the process `pid`, which must exist.
pub fn send_signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}
