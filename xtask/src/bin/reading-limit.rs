//! Prints the CPU time, in milliseconds per second, of the daemon's timer wakeups and file reads without parsing.
//!
//! Each second, a background thread runs the daemon's sampling code to collect the paths. Half a second later the
//! main thread opens, reads and closes those paths. Only the CPU time of the main thread is measured.

use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use ioregime::monitor::slow_poll::SlowPoller;
use ioregime::monitor::{Monitor, SampleInputs};
use ioregime::sys::clock::SampleTime;
use ioregime::sys::rootfs::{LiveRootFs, RootFs};
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags, RawDir, open};
use rustix::time::{ClockId, clock_gettime};

const SECOND: Duration = Duration::from_secs(1);

/// A file that the daemon has read, or a directory that the daemon has listed.
struct AccessedPath {
    path: PathBuf,
    is_directory: bool,
}

/// A `RootFs` that delegates to a `LiveRootFs` and collects the accessed paths.
struct TracingRootFs {
    root_directory: PathBuf,
    inner: LiveRootFs,
    accessed_paths: Vec<AccessedPath>,
}

impl RootFs for TracingRootFs {
    fn read_file(&mut self, path: &str) -> io::Result<String> {
        self.accessed_paths.push(AccessedPath { path: self.root_directory.join(path), is_directory: false });
        self.inner.read_file(path)
    }

    fn open_file(&mut self, path: &str) -> io::Result<Box<dyn Read>> {
        self.accessed_paths.push(AccessedPath { path: self.root_directory.join(path), is_directory: false });
        self.inner.open_file(path)
    }

    fn list_directory(&mut self, path: &str) -> io::Result<Vec<String>> {
        self.accessed_paths.push(AccessedPath { path: self.root_directory.join(path), is_directory: true });
        self.inner.list_directory(path)
    }
}

fn sleep_until(deadline: Instant) {
    thread::sleep(deadline.saturating_duration_since(Instant::now()));
}

/// Samples `root_directory` each second from `start`, and appends the accessed paths to `pending_paths`.
fn trace_samples(root_directory: &Path, start: Instant, pending_paths: &Mutex<Vec<AccessedPath>>) {
    let mut root_fs = TracingRootFs {
        root_directory: root_directory.to_owned(),
        inner: LiveRootFs::new(root_directory),
        accessed_paths: Vec::new(),
    };
    let mut monitor = Monitor::default();
    let mut slow_poller = SlowPoller::default();
    for second in 0..u32::MAX {
        sleep_until(start + SECOND * second);
        let time = SampleTime::now();
        monitor.sample_and_classify(&mut root_fs, time, false, SampleInputs::default());
        slow_poller.run_poll_if_due(&mut root_fs, time.get_monotonic_seconds(), false);
        // The first sample reads every file, and the benchmarks exclude that sample.
        if second == 0 {
            root_fs.accessed_paths.clear();
        }
        pending_paths.lock().append(&mut root_fs.accessed_paths);
    }
}

/// Reads the file or directory `accessed` into `buffer` until EOF. A path that cannot be opened is skipped.
fn read_path_to_end(accessed: &AccessedPath, buffer: &mut [MaybeUninit<u8>]) -> io::Result<()> {
    match open(&accessed.path, OFlags::RDONLY, Mode::empty()) {
        Ok(directory) if accessed.is_directory => {
            let mut entries = RawDir::new(directory, buffer);
            while entries.next().is_some() {}
        }
        Ok(file) => while !rustix::io::read(&file, &mut *buffer)?.0.is_empty() {},
        Err(_) => {}
    }
    Ok(())
}

fn main() -> anyhow::Result<()> {
    let get_argument = |index| std::env::args().nth(index).context("usage: reading-limit ROOT SECONDS");
    let root_directory = PathBuf::from(get_argument(1)?);
    let duration_seconds: u32 = get_argument(2)?.parse()?;
    let start = Instant::now();
    let pending_paths = Arc::new(Mutex::new(Vec::new()));
    thread::spawn({
        let pending_paths = pending_paths.clone();
        move || trace_samples(&root_directory, start, &pending_paths)
    });

    let mut buffer = vec![MaybeUninit::uninit(); 1 << 16];
    let initial_cpu_time = clock_gettime(ClockId::ThreadCPUTime);
    for second in 1..=duration_seconds {
        sleep_until(start + SECOND * second + SECOND / 2);
        let paths = std::mem::take(&mut *pending_paths.lock());
        for path in &paths {
            read_path_to_end(path, &mut buffer)?;
        }
        // `paths` is leaked, so that the measurement excludes freeing the other thread's allocations.
        std::mem::forget(paths);
    }
    let cpu_time = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime) - initial_cpu_time)?;
    println!("{}", cpu_time.as_secs_f64() * 1e3 / f64::from(duration_seconds));
    Ok(())
}
