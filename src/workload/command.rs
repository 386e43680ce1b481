//! Runs and times an external command, for storage that is accessed through its own client program.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::{WorkloadError, WorkloadErrorKind};
use crate::util::format::format_duration;

const MAX_OUTPUT_BYTES: u64 = 4096;
/// The timeout for reading the output after the command has exited. A descendant in another process group can keep the
/// pipe open indefinitely.
const OUTPUT_TIMEOUT: Duration = Duration::from_millis(200);

/// Runs `program`, and returns its run time in seconds. Kills its process group after `timeout`.
///
/// `output` receives the first `MAX_OUTPUT_BYTES` of standard output and standard error. Errors name only the
/// program, because the arguments and the output can contain secrets.
pub fn time_command(
    program: &str,
    arguments: &[String],
    timeout: Duration,
    output: Option<&mut String>,
) -> Result<f64, WorkloadError> {
    let start = Instant::now();
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    let program = redact_program_name(program);
    let output_receiver = output
        .is_some()
        .then(|| capture_output(&mut command))
        .transpose()
        .map_err(WorkloadError::map_io_error(format!("capture the output of {program}")))?;
    let mut child = command.spawn().map_err(WorkloadError::map_io_error(format!("start {program}")))?;
    // `command` owns write ends of the pipe, which must be closed for the reader to receive EOF.
    drop(command);
    let pid = Pid::from_child(&child);

    let (exit_sender, exit_receiver) = mpsc::channel::<()>();
    let watchdog = thread::spawn(move || {
        let has_timed_out = exit_receiver.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout);
        // Kill the group after a normal exit too, so that background processes of the command do not accumulate.
        kill_process_group(pid, Signal::KILL).ok();
        has_timed_out
    });
    // `NOWAIT` leaves the child unreaped, so that `pid` cannot be reused before the watchdog sends its signal.
    waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).ok();
    let elapsed_seconds = start.elapsed().as_secs_f64();
    drop(exit_sender);
    let has_timed_out = watchdog.join().unwrap_or(true);
    let status = child.wait().map_err(WorkloadError::map_io_error(format!("wait for {program}")))?;
    if let Some((output, receiver)) = output.zip(output_receiver) {
        *output = receiver.recv_timeout(OUTPUT_TIMEOUT).unwrap_or_default();
    }

    if has_timed_out {
        let detail = format!("{program} was killed after the timeout of {}", format_duration(timeout.as_secs_f64()));
        Err(WorkloadError::new(WorkloadErrorKind::Timeout, detail))
    } else if status.success() {
        Ok(elapsed_seconds)
    } else {
        Err(WorkloadError::new(WorkloadErrorKind::Exit, format!("{program} terminated with {status}")))
    }
}

/// Redirects the output of `command` to a pipe, and returns a channel that delivers the start of that output.
fn capture_output(command: &mut Command) -> io::Result<Receiver<String>> {
    let (mut reader, writer) = io::pipe()?;
    command.stdout(writer.try_clone()?).stderr(writer);
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        (&mut reader).take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).ok();
        sender.send(String::from_utf8_lossy_owned(bytes)).ok();
        // Discard the remaining output, because a full pipe would block the command.
        io::copy(&mut reader, &mut io::sink()).ok();
    })?;
    Ok(receiver)
}

/// Truncates `program` at the first space, tab or `=`. A misconfigured `program` may be a complete command line or a
/// variable assignment, which can contain secrets.
pub fn redact_program_name(program: &str) -> String {
    program.split_once([' ', '\t', '=']).map_or(program.into(), |(prefix, _)| format!("{prefix}…"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_script(script: &str, timeout: Duration) -> Result<f64, WorkloadError> {
        time_command("sh", &["-c".into(), script.into()], timeout, None)
    }

    #[test]
    fn nonzero_exit_status_is_exit_error_without_arguments() {
        let error = run_script("exit 3", Duration::from_secs(600)).unwrap_err();
        assert_eq!(error, WorkloadError::new(WorkloadErrorKind::Exit, "sh terminated with exit status: 3"));
    }

    #[test]
    fn command_exceeding_timeout_is_killed() {
        let error = run_script("sleep 600", Duration::from_millis(10)).unwrap_err();
        assert_eq!(error.reason, WorkloadErrorKind::Timeout);
    }

    #[test]
    fn redaction_removes_arguments_and_variable_values() {
        assert_eq!(redact_program_name("/usr/bin/rados"), "/usr/bin/rados");
        assert_eq!(redact_program_name("curl -u user:secret"), "curl…");
        assert_eq!(redact_program_name("TOKEN=secret curl"), "TOKEN…");
    }
}
