//! Passes libFuzzer's input to the group of parsers that `FUZZ_SUBJECT` names. `.ci/fuzz` builds and runs this target.
//!
//! Each parser of the group receives each input. The byte 0xff separates samples, so that fuzzing also covers the
//! code that computes counter deltas and the classifier.

#![no_main]

use std::ops::ControlFlow;
use std::sync::LazyLock;

use clap::Parser;
use ioregime::audit::{self, AuditProfile};
use ioregime::cli::Arguments;
use ioregime::config::Config;
use ioregime::monitor::slow_poll::SlowPoller;
use ioregime::monitor::{Monitor, SampleInputs, Snapshot};
use ioregime::output::metrics;
use ioregime::output::status::NodeStatus;
use ioregime::recording;
use ioregime::source::lustre::stripe_layout;
use ioregime::sys::clock::SampleTime;
use ioregime::sys::rootfs::MemoryRootFs;

const MAX_SAMPLE_COUNT: usize = 8;
const SAMPLE_SEPARATOR: u8 = 0xff;
const LUSTRE_DIRECTORY: &str = "proc/fs/lustre/";
const HOST_PATHS: &str = "proc/stat proc/diskstats proc/net/dev proc/meminfo proc/loadavg proc/pressure/io proc/cpuinfo \
    proc/self/mountinfo sys/class/infiniband/a/ports/1/rate sys/class/infiniband/a/ports/1/counters/port_rcv_data \
    sys/class/infiniband/a/ports/1/counters/port_xmit_data sys/fs/cgroup/slurmstepd.scope/job_1/cpuset.cpus \
    sys/fs/cgroup/slurmstepd.scope/job_1/cpu.stat sys/fs/cgroup/slurmstepd.scope/job_1/io.pressure \
    sys/fs/cgroup/io.max sys/fs/cgroup/io.stat sys/fs/cgroup/cgroup.subtree_control sys/block/md0/md/sync_action \
    sys/fs/cgroup/blkio/a/blkio.throttle.read_iops_device sys/fs/cgroup/blkio/a/blkio.throttle.io_serviced";
const LUSTRE_CLIENT_PATHS: &str = "llite/a-f/stats llite/a-f/max_cached_mb llite/a-f/read_ahead_stats \
    osc/a-OST0000-osc-f/stats osc/a-OST0000-osc-f/import osc/a-OST0000-osc-f/state osc/a-OST0000-osc-f/rpc_stats \
    osc/a-OST0000-osc-f/max_dirty_mb osc/a-OST0000-osc-f/max_rpcs_in_flight osc/a-OST0001-osc-f/rpc_stats \
    mdc/a-MDT0000-mdc-f/stats mdc/a-MDT0000-mdc-f/import osc/a-OST0000-osc-f/cur_grant_bytes \
    ldlm/services/ldlm_cbd/stats";
const LUSTRE_SERVER_PATHS: &str = "obdfilter/a-OST0000/stats obdfilter/a-OST0000/recovery_status \
    osd-ldiskfs/a-OST0000/brw_stats mdt/a-MDT0000/md_stats ost/OSS/ost_io/stats mds/MDS/mdt/stats";
const JOB_STATS_PATHS: &str = "obdfilter/a-OST0000/job_stats mdt/a-MDT0000/job_stats";

static SUBJECT: LazyLock<String> = LazyLock::new(|| {
    std::env::var("FUZZ_SUBJECT").expect("FUZZ_SUBJECT should be set to host, nfs, lustre, jobs, settings or recording")
});
static SAS_PROFILE: LazyLock<AuditProfile> = LazyLock::new(AuditProfile::new_sas);

libfuzzer_sys::fuzz_target!(|input: &[u8]| fuzz_subject(input));

fn fuzz_subject(input: &[u8]) {
    match SUBJECT.as_str() {
        "host" => fuzz_sources(input, &prefix_paths("", HOST_PATHS)),
        "nfs" => fuzz_sources(input, &prefix_paths("proc/self/", "mountstats")),
        "lustre" => {
            let mut paths = prefix_paths(LUSTRE_DIRECTORY, LUSTRE_CLIENT_PATHS);
            paths.extend(prefix_paths(LUSTRE_DIRECTORY, LUSTRE_SERVER_PATHS));
            paths.extend(prefix_paths("proc/sys/lnet/", "stats nis"));
            fuzz_sources(input, &paths);
        }
        "jobs" => fuzz_sources(input, &prefix_paths(LUSTRE_DIRECTORY, JOB_STATS_PATHS)),
        "settings" => fuzz_settings(input),
        "recording" => fuzz_replay(input),
        subject => panic!("invalid FUZZ_SUBJECT {subject:?}; expected host, nfs, lustre, jobs, settings or recording"),
    }
}

/// Prepends `directory` to each of the whitespace-separated `relative_paths`.
fn prefix_paths(directory: &str, relative_paths: &str) -> Vec<String> {
    relative_paths.split_whitespace().map(|path| format!("{directory}{path}")).collect()
}

/// Splits `input` into samples, and yields each sample with its time in seconds, starting at 1.
fn split_samples(input: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    (1..).zip(input.splitn(MAX_SAMPLE_COUNT, |&byte| byte == SAMPLE_SEPARATOR))
}

/// Runs the monitor on each sample of `input`, which becomes the content of every file in `paths`.
fn fuzz_sources(input: &[u8], paths: &[String]) {
    let mut monitor = Monitor::default();
    let mut slow_poller = SlowPoller::default();
    slow_poller.apply_settings((&Config { top_job_count: 2, ..Config::default() }).into());
    let mut root_fs = MemoryRootFs::default();
    let mut last_snapshot = None;
    for (second, content) in split_samples(input) {
        for path in paths {
            root_fs.set_file(path, String::from_utf8_lossy(content));
        }
        let time = SampleTime { unix_ms: 0, monotonic_ms: second * 1000 };
        let slow_poll_result =
            (*SUBJECT == "jobs").then(|| slow_poller.run_poll(&mut root_fs, time.get_monotonic_seconds()));
        let inputs = SampleInputs { slow_poll: slow_poll_result, ..SampleInputs::default() };
        last_snapshot = Some(monitor.sample_and_classify(&mut root_fs, time, true, inputs));
    }
    if *SUBJECT == "lustre" {
        audit::audit_tunables(&mut root_fs, &SAS_PROFILE);
    }
    if let Some(snapshot) = last_snapshot {
        check_outputs(&snapshot);
    }
}

/// Renders the metrics and the status of `snapshot`, and asserts that each series has a numeric value.
fn check_outputs(snapshot: &Snapshot) {
    let settings = Config::default().get_output_settings();
    for line in
        metrics::encode_snapshot(snapshot, &settings).split_terminator('\n').filter(|line| !line.starts_with('#'))
    {
        let value = line.rsplit_once(' ').and_then(|(_, value)| value.parse::<f64>().ok());
        assert!(
            line.starts_with("ioregime_") && value.is_some_and(|value| !value.is_nan()),
            "expected `ioregime_NAME NUMBER`, found {line:?}"
        );
    }
    NodeStatus::new(snapshot, &settings, None).describe_verdict_details();
}

/// Parses `input` as a stripe layout, as a command line and as each kind of configuration file.
fn fuzz_settings(input: &[u8]) {
    stripe_layout::parse_layout(input);
    let text = String::from_utf8_lossy(input);
    // Each line of `input` is one argument. The command line is parsed, and the command is not executed.
    Arguments::try_parse_from(["ioregime"].into_iter().chain(text.lines())).ok();
    // Skips input with a path-valued key, which would make a parser open an arbitrary file.
    if !["profile", "_file", "-file"].iter().any(|word| text.to_lowercase().contains(word)) {
        Config::from_toml(&text).ok();
        AuditProfile::from_toml(&text).ok();
        ioregime::http::web_config::parse_policy(&text, "/nonexistent".as_ref(), &mut Default::default()).ok();
    }
}

/// Builds a tar archive in which each sample of `input` is a `frame.json`, next to a valid `proc/diskstats`.
fn build_metadata_archive(input: &[u8]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (second, metadata) in split_samples(input) {
        let diskstats = format!("8 0 sda {0} 0 {0} {0} 0 0 0 0 1 {0} {0}\n", second * 500);
        for (name, content) in [("ioregime/frame.json", metadata), ("proc/diskstats", diskstats.as_bytes())] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            let path = format!("{second}000/{name}");
            archive.append_data(&mut header, path, content).expect("appending a tar entry to a Vec<u8> is infallible");
        }
    }
    archive.into_inner().expect("finishing a tar archive in a Vec<u8> is infallible")
}

/// Replays `input` as a recording, as a tar archive and as `frame.json` files, whose mutations no checksum rejects.
fn fuzz_replay(input: &[u8]) {
    let compress_bytes =
        |bytes: &[u8]| zstd::bulk::compress(bytes, 1).expect("zstd compression of `bytes` at level 1 should succeed");
    for bytes in [input.to_vec(), compress_bytes(input), compress_bytes(&build_metadata_archive(input))] {
        let mut last_snapshot = None;
        let store_snapshot = |snapshot| {
            last_snapshot = Some(snapshot);
            ControlFlow::Continue(())
        };
        recording::replay_recording(bytes.as_slice(), store_snapshot).ok();
        if let Some(snapshot) = last_snapshot {
            check_outputs(&snapshot);
        }
    }
}
