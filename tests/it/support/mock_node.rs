//! Samples an in-memory file tree on a simulated clock, and yields snapshots and scrapes without a daemon.

use std::cell::RefCell;
use std::io::Read;

use ioregime::config::Config;
use ioregime::monitor::slow_poll::SlowPoller;
use ioregime::monitor::{Monitor, SampleInputs, Snapshot};
use ioregime::output::metrics::MetricsEncoder;
use ioregime::regime::NodeVerdict;
use ioregime::sys::clock::SampleTime;
use ioregime::sys::rootfs::MemoryRootFs;

use super::{MetricsScrape, get_project_path};

/// The Unix time in milliseconds at which the simulated monotonic clock is 0.
const START_UNIX_MS: i64 = 1_800_000_000_000;
/// The path and content of a minimal file for each host, NFS and batch source.
const HOST_FILES: [(&str, &str); 17] = [
    ("sys/fs/cgroup/system.slice/slurmstepd.scope/job_1/cpu.stat", "usage_usec 5\n"),
    (
        "sys/fs/cgroup/system.slice/slurmstepd.scope/job_1/io.pressure",
        "some avg10=0.00 avg60=0.00 avg300=0.00 total=10\n",
    ),
    ("sys/fs/cgroup/system.slice/slurmstepd.scope/job_1/cpuset.cpus", "0-3\n"),
    ("sys/fs/cgroup/cgroup.subtree_control", "cpu io\n"),
    ("sys/fs/cgroup/system.slice/io.max", "8:0 rbps=max wbps=max riops=30 wiops=max\n"),
    ("sys/fs/cgroup/system.slice/io.stat", "8:0 rbytes=4096 wbytes=0 rios=1 wios=0 dbytes=0 dios=0\n"),
    ("sys/fs/cgroup/blkio/a/blkio.throttle.read_iops_device", "8:0 30\n"),
    ("sys/fs/cgroup/blkio/a/blkio.throttle.io_serviced", "8:0 Read 1\n8:0 Write 0\nTotal 1\n"),
    ("sys/block/md0/md/sync_action", "check\n"),
    ("proc/stat", "cpu  1 2 3 4 5 6 7 8 0 0\ncpu0 1 2 3 4 5 6 7 8 0 0\nprocs_blocked 2\n"),
    ("proc/diskstats", "8 0 sda 9 0 72 9 9 0 72 9 1 9 9 1 0 8 1 1 1\n8 1 sda1 9 0 72 9 9 0 72 9 1 9 9\n"),
    (
        "proc/pressure/io",
        "some avg10=0.00 avg60=0.00 avg300=0.00 total=10\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=5\n",
    ),
    ("proc/loadavg", "0.10 0.20 0.30 1/100 7\n"),
    ("proc/meminfo", "Dirty: 4 kB\nWriteback: 8 kB\n"),
    ("proc/net/dev", "\n\neth0: 5 0 0 0 0 0 0 0 6 0 0 0 0 0 0 0\n"),
    ("sys/class/net/eth0/speed", "1000\n"),
    (
        "proc/self/mountstats",
        "device s:/x mounted on /x with fstype nfs4 statvers=1.1\n\tage:\t5\n\tevents:\t1 2\n\tbytes:\t1 0 0 0 9 9 0 0\n\
         \txprt:\ttcp 832 0 1 0 11 64 60 0 121 0 24 26 57\n\tREAD: 12 12 0 20 12 6 79 79\n\tGETATTR: 3 4 0 2 1 6 7 9\n",
    ),
];

/// A mock node with in-memory kernel files and a simulated clock.
#[derive(Default)]
pub struct MockNode {
    /// The in-memory `/proc` and `/sys` files that `advance_and_sample` reads.
    pub root_fs: MemoryRootFs,
    /// The `Config` that `advance_and_sample` and `scrape_metrics` apply on each call.
    pub config: Config,
    /// If `true`, samples receive no slow poll result, which simulates a blocked read in the slow poller.
    pub is_slow_poller_blocked: bool,
    monitor: Monitor,
    slow_poller: SlowPoller,
    /// The metrics encoder, which is reused across scrapes as in the daemon.
    encoder: RefCell<MetricsEncoder>,
    monotonic_ms: u64,
    latest_snapshot: Option<Snapshot>,
}

/// Formats a line of `/proc/diskstats` for a disk that has completed only reads of 4 KiB.
pub fn format_diskstats_line(name: &str, read_count: u64, read_ms: u64, in_flight: u64, busy_ms: u64) -> String {
    let sector_count = read_count * 8;
    format!("8 0 {name} {read_count} 0 {sector_count} {read_ms} 0 0 0 0 {in_flight} {busy_ms} {read_ms}\n")
}

impl MockNode {
    /// Creates a node with an empty `proc/diskstats` and `files`, which are pairs of path and content.
    pub fn with_files(files: &[(&str, &str)]) -> Self {
        let mut node = Self::default();
        node.root_fs.set_file("proc/diskstats", "");
        for &(path, text) in files {
            node.root_fs.set_file(path, text);
        }
        node
    }

    /// Creates a node from the files of a real Lustre 2.17 client with four OSTs.
    pub fn new_lustre_client() -> Self {
        Self::from_archive("tests/data/live-2.17-client.tar.zst")
    }

    /// Creates a node from the files of a real Lustre 2.17 server, with the MGS, the MDT and four OSTs on ZFS.
    pub fn new_lustre_server() -> Self {
        Self::from_archive("tests/data/live-2.17-server.tar.zst")
    }

    /// Creates a node from the files of `new_lustre_client`, `new_lustre_server` and `HOST_FILES`. Retains only the
    /// files that `Monitor` or `SlowPoller` reads, and only `OST0000` of the four OSTs.
    pub fn new_with_all_sources() -> Self {
        let mut node = Self::new_lustre_client();
        let server_files = Self::new_lustre_server().root_fs.files;
        node.root_fs.files.extend(server_files.into_iter().filter(|(path, _)| !path.ends_with("mountinfo")));
        for (path, text) in HOST_FILES {
            node.root_fs.set_file(path, text);
        }
        let mut recorder = ioregime::recording::RecordingRootFs::new(&mut node.root_fs);
        Monitor::default().sample_and_classify(&mut recorder, Default::default(), true, Default::default());
        SlowPoller::default().run_poll(&mut recorder, 0.0);
        let mut files = recorder.frame.files;
        files.retain(|path, _| !["OST0001", "OST0002", "OST0003"].iter().any(|target| path.contains(target)));
        node.root_fs.files = files;
        node
    }

    fn from_archive(relative_path: &str) -> Self {
        let mut node = Self::with_files(&[]);
        let file = std::fs::File::open(get_project_path(relative_path)).unwrap();
        for entry in tar::Archive::new(zstd::Decoder::new(file).unwrap()).entries().unwrap() {
            let mut entry = entry.unwrap();
            if entry.header().entry_type().is_file() {
                let mut bytes = Vec::new();
                entry.read_to_end(&mut bytes).unwrap();
                let path = entry.path().unwrap();
                node.root_fs.set_file(path.to_str().unwrap().trim_start_matches("./"), String::from_utf8_lossy(&bytes));
            }
        }
        node
    }

    /// Returns the content of the first file whose path contains all of `path_parts` and ends with the last part.
    pub fn get_file_mut(&mut self, path_parts: &[&str]) -> &mut String {
        let is_match = |path: &str| {
            path_parts.iter().all(|part| path.contains(part)) && path.ends_with(path_parts.last().unwrap())
        };
        self.root_fs.files.iter_mut().find(|(path, _)| is_match(path)).unwrap().1
    }

    /// Replaces each `old_text`, which must occur, with `new_text` in the file that `get_file_mut` selects.
    #[track_caller]
    pub fn replace_in_file(&mut self, path_parts: &[&str], old_text: &str, new_text: &str) {
        let content = self.get_file_mut(path_parts);
        assert!(content.contains(old_text), "the file {path_parts:?} does not contain {old_text:?}:\n{content}");
        *content = content.replace(old_text, new_text);
    }

    /// Calls `advance_and_sample`, asserts that no counter decreased during `seconds` and returns the final scrape.
    #[track_caller]
    pub fn advance_and_scrape(&mut self, seconds: u64) -> MetricsScrape {
        let previous_scrape = self.latest_snapshot.is_some().then(|| self.scrape_metrics());
        self.advance_and_sample(seconds);
        let scrape = self.scrape_metrics();
        if let Some(previous_scrape) = previous_scrape {
            scrape.assert_no_counter_decreased_since(&previous_scrape);
        }
        scrape
    }

    /// Advances the clock by `seconds`, and collects one sample per second.
    pub fn advance_and_sample(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.monotonic_ms += 1000;
            let time =
                SampleTime { unix_ms: START_UNIX_MS + self.monotonic_ms as i64, monotonic_ms: self.monotonic_ms };
            let is_saturated_or_stalled =
                self.latest_snapshot.is_some() && self.get_verdict().regime.is_saturated_or_stalled();
            self.slow_poller.apply_settings((&self.config).into());
            let slow_poll_result = if self.is_slow_poller_blocked {
                None
            } else {
                self.slow_poller.run_poll_if_due(
                    &mut self.root_fs,
                    time.get_monotonic_seconds(),
                    is_saturated_or_stalled,
                )
            };
            let inputs = SampleInputs {
                limits: self.config.limits.clone(),
                slow_poll: slow_poll_result,
                ..SampleInputs::default()
            };
            self.latest_snapshot = Some(self.monitor.sample_and_classify(&mut self.root_fs, time, false, inputs));
        }
    }

    /// Returns the latest snapshot. Panics before the first sample.
    pub fn get_snapshot(&self) -> &Snapshot {
        self.latest_snapshot.as_ref().unwrap()
    }

    /// Returns the verdict of the latest snapshot.
    pub fn get_verdict(&self) -> &NodeVerdict {
        &self.get_snapshot().assessment.verdict
    }

    /// Encodes and parses the metrics of the latest snapshot.
    pub fn scrape_metrics(&self) -> MetricsScrape {
        MetricsScrape::from_exposition(
            self.encoder.borrow_mut().encode_snapshot(self.get_snapshot(), &self.config.get_output_settings()),
        )
    }
}
