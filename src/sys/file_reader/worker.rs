//! Accesses a path in a worker process, so that the caller can time out and exit.
//!
//! SIGKILL does not terminate a thread in uninterruptible sleep, which keeps its process and output pipes open.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use rustix::io::{Errno, retry_on_intr};

/// The first command-line argument of the worker. The second is a `FileOperation`, and the third is a path.
pub const WORKER_SUBCOMMAND: &str = "file-worker";
/// The maximum file size, which suffices for the `limits` of 10,000 targets or for a system's CA bundle.
pub(super) const MAX_FILE_BYTES: u64 = 1 << 20;

/// A file system operation that can block indefinitely on unresponsive storage.
#[derive(Clone, Copy, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum FileOperation {
    /// Reads and returns at most `MAX_FILE_BYTES + 1` bytes of the file.
    Read,
    /// Returns the entry names of a directory in byte order, separated by NUL bytes.
    List,
    /// Calls `stat` on the path, and returns an empty buffer.
    Stat,
    /// Calls `statfs` and returns an empty buffer. Fails with `ENOTDIR` if the path exists and is not a directory.
    CheckDirectory,
}

/// A deadline of `timeout` after `start`, shared by a sequence of file operations.
#[derive(Clone, Copy)]
pub(super) struct ReadDeadline {
    start: Instant,
    timeout: Duration,
}

impl ReadDeadline {
    pub fn new(timeout: Duration) -> Self {
        Self { start: Instant::now(), timeout }
    }

    fn to_error(self) -> io::Error {
        io::Error::new(ErrorKind::TimedOut, format!("timed out after {} s", self.timeout.as_secs_f64()))
    }
}

impl FileOperation {
    /// Runs the operation in the calling thread, which blocks until the storage responds.
    pub fn run_in_process(self, path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self {
            Self::Read => _ = File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?,
            Self::List => bytes = list_entry_names(path)?.join(&0),
            Self::Stat => _ = path.metadata()?,
            // `stat` can be served from the attribute cache, but `statfs` sends a request to a network file server.
            Self::CheckDirectory if path.metadata()?.is_dir() => _ = rustix::fs::statfs(path)?,
            Self::CheckDirectory => return Err(Errno::NOTDIR.into()),
        }
        Ok(bytes)
    }

    /// Runs the operation in a new worker process, and fails with `TimedOut` at `deadline`.
    pub fn run_in_worker(self, path: &Path, deadline: ReadDeadline) -> io::Result<Vec<u8>> {
        let remaining = deadline.timeout.saturating_sub(deadline.start.elapsed());
        if remaining.is_zero() {
            return Err(deadline.to_error());
        }
        let Ok((mut worker, mut output)) = self.spawn_worker(path) else {
            // If the spawn fails (no `/proc`, or the process limit is reached), fall back to an in-process operation.
            return self.run_in_process(path);
        };
        output.set_read_timeout(Some(remaining))?;
        let mut bytes = Vec::new();
        match output.read_to_end(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(deadline.to_error()),
            result => result?,
        };
        match bytes.pop() {
            Some(errno) => {
                // `wait` fails if SIGCHLD was inherited as `SIG_IGN`, in which case the kernel reaps the worker.
                worker.wait().ok();
                if errno == 0 { Ok(bytes) } else { Err(io::Error::from_raw_os_error(errno.into())) }
            }
            None => Err(io::Error::other(format!("worker process exited without a response ({})", worker.wait()?))),
        }
    }

    /// Spawns a worker process that runs this operation on `path`. The worker inherits stdin and all descriptors
    /// without `FD_CLOEXEC`, because `path` can be `/dev/stdin` or `/dev/fd/63`.
    fn spawn_worker(self, path: &Path) -> io::Result<(Child, UnixStream)> {
        let (parent_socket, worker_socket) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("ioregime").args([WORKER_SUBCOMMAND, self.into()]).arg(path);
        command.stdout(OwnedFd::from(worker_socket)).stderr(Stdio::null());
        Ok((command.spawn()?, parent_socket))
    }
}

/// Returns the sorted entry names of `directory`. Fails with `EFBIG` if their total size exceeds `MAX_FILE_BYTES`.
fn list_entry_names(directory: &Path) -> io::Result<Vec<Vec<u8>>> {
    let mut names = Vec::new();
    let mut byte_count = 0;
    for entry in directory.read_dir()? {
        let name = entry?.file_name().into_vec();
        byte_count += name.len() as u64;
        if byte_count > MAX_FILE_BYTES {
            return Err(Errno::FBIG.into());
        }
        names.push(name);
    }
    names.sort();
    Ok(names)
}

/// Runs the worker process. Writes the operation's bytes to stdout and then one byte: 0, or the errno of the failure.
pub fn run_file_worker() -> ExitCode {
    let mut arguments = std::env::args_os().skip(2);
    let operation = arguments.next().and_then(|name| name.to_str()?.parse::<FileOperation>().ok());
    let (Some(operation), Some(path)) = (operation, arguments.next()) else { return ExitCode::FAILURE };
    std::thread::Builder::new().spawn(exit_when_parent_disconnects).ok();
    let response = match operation.run_in_process(path.as_ref()) {
        Ok(bytes) => [bytes, vec![0]].concat(),
        Err(error) => {
            let errno = error.raw_os_error().and_then(|errno| u8::try_from(errno).ok());
            vec![errno.unwrap_or(Errno::IO.raw_os_error() as u8)]
        }
    };
    let mut stdout = io::stdout();
    if stdout.write_all(&response).and_then(|()| stdout.flush()).is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// Exits with status 1 when the parent closes its socket on timeout or exit. The parent never writes to the socket
/// (stdout), so `read` blocks until EOF.
fn exit_when_parent_disconnects() {
    retry_on_intr(|| rustix::io::read(io::stdout(), &mut [0u8])).ok();
    std::process::exit(1);
}
