//! Runs this program as a worker process for I/O that may block indefinitely, and exchanges JSON lines with the worker.
//!
//! The worker must be a process, because SIGKILL does not terminate a thread in uninterruptible sleep, and such a
//! thread keeps the listening socket and the terminal of its process open.

use std::ffi::CStr;
use std::io;
use std::process::Stdio;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

/// The process name (`comm`) of a canary worker.
pub const CANARY_PROCESS_NAME: &CStr = c"ioregime-worker";

/// Returns whether the Lustre job id `job_id` is that of a canary worker on any node. Outside a batch job, Lustre
/// builds the id from `jobid_name`, whose default is the process name and the UID.
pub fn is_canary_job_id(job_id: &str) -> bool {
    CANARY_PROCESS_NAME.to_str().is_ok_and(|name| job_id.contains(name))
}

/// A handle to a worker process. The worker exits when its standard input is closed.
pub struct WorkerProcess {
    child: Child,
    stdout_lines: Lines<BufReader<ChildStdout>>,
}

/// Serializes `message` as one line of JSON, including the newline.
pub fn encode_message(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

impl WorkerProcess {
    /// Starts this program with `subcommand` as its only argument.
    pub fn spawn(subcommand: &str) -> io::Result<Self> {
        // Set `FD_CLOEXEC` on descriptors 3 and above, so that the worker does not inherit the descriptors of this
        // process's parent.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        // `/proc/self/exe` refers to the running binary even after a package upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("ioregime").arg(subcommand).current_dir("/");
        // Redirect stderr to `/dev/null`, so that a blocked worker does not keep the log pipe open.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // In a separate process group the worker receives no SIGINT from the terminal, and can delete its files on
        // exit.
        command.process_group(0);
        let mut child = command.spawn()?;
        let stdout = child.stdout.take().expect("`child.stdout` should be `Some`, because stdout is `Stdio::piped()`");
        Ok(Self { child, stdout_lines: BufReader::new(stdout).lines() })
    }

    /// Writes `message` to the standard input of the worker.
    pub async fn send_message(&mut self, message: &impl Serialize) -> io::Result<()> {
        let stdin = self.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        stdin.write_all(&encode_message(message)?).await
    }

    /// Waits for the next line on the standard output of the worker, and deserializes the line.
    pub async fn receive_message<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let Some(line) = self.stdout_lines.next_line().await? else {
            let pid = self.child.id().map_or_else(String::new, |pid| format!(" {pid}"));
            return Err(io::Error::other(format!("worker process{pid} closed stdout before sending a response")));
        };
        Ok(serde_json::from_str(&line)?)
    }

    /// Returns whether the worker process is running, according to a non-blocking `try_wait`.
    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Closes the standard input of the worker, which makes the worker clean up and exit.
    pub fn close_stdin(&mut self) {
        self.child.stdin = None;
    }

    /// Closes the standard input of the worker, and waits until the worker has exited.
    pub async fn wait_for_exit(mut self) {
        self.child.wait().await.ok();
    }
}
