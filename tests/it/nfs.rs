//! Tests the verdicts of NFS clients and servers on generated kernel files.

use ioregime::regime::{Cause, Confidence, Regime, ResourceScope};

use crate::support::*;

const SWITCHES_PATH: &str = "sys/kernel/sunrpc/xprt-switches";
const MOUNT_TABLE: &str = "1 0 8:0 / / rw - ext4 /dev/sda rw\n2 1 8:16 / /srv/home rw - xfs /dev/sdb rw\n";
const EXPORTS: &str = "/\t*(ro,v4root,fsid=0)\n/srv/home\t*(rw,sync)\n";

/// A client that mounts `nas:/home` with NFSv4.2. The fields are cumulative counters.
#[derive(Default)]
struct MockClient {
    node: MockNode,
    uses_pnfs: bool,
    send_count: u64,
    reply_count: u64,
    depth_sum: u64,
    sending_sum: u64,
    read_count: u64,
    queue_ms: u64,
    round_trip_ms: u64,
    /// The procedure line of a housekeeping call.
    housekeeping_line: String,
    pending_sum: u64,
    event_count: u64,
    /// The sections of other mounts.
    other_sections: String,
}

impl MockClient {
    /// Creates a client whose kernel has a gauge, and that has served a single reader for 20 s.
    fn new() -> Self {
        let servers = "v4 0a000001 801 1 nas\nv4 0a000002 801 1 10.0.0.2\n";
        let mut client = Self { node: MockNode::with_files(&[("proc/net/nfsfs/servers", servers)]), ..Self::default() };
        client.set_switch(1, 0, Some(0));
        client.run_reads(20, 1, 10, 0, 0);
        client
    }

    /// Sets the gauge of the switch to `10.0.0.HOST`. `pending_count` is `None` while it is disconnected.
    fn set_switch(&mut self, host: u8, queue_length: u64, pending_count: Option<u64>) {
        self.set_indexed_switch(host, host, queue_length, pending_count);
    }

    /// Sets the gauge of the switch `index`. The `last_used` of switch 1, which `/home` uses, follows its replies.
    fn set_indexed_switch(&mut self, index: u8, host: u8, queue_length: u64, pending_count: Option<u64>) {
        let last_used = if index == 1 { self.reply_count } else { 1 };
        let info = pending_count.map_or("<closed>\n".into(), |count| {
            format!("last_used={last_used}\npending_q_len={count}\ntasks_queuelen={queue_length}\n")
        });
        for (name, text) in [
            ("xprt_switch_info", format!("num_xprts=1\nqueue_len={queue_length}\n")),
            ("xprt-0-tcp/dstaddr", format!("10.0.0.{host}\n")),
            ("xprt-0-tcp/xprt_info", info),
        ] {
            self.node.root_fs.set_file(format!("{SWITCHES_PATH}/switch-{index}/{name}"), text);
        }
    }

    /// Keeps `depth` reads in flight for `seconds`. Each waits `queue_ms`, while `sending_count` calls wait for the socket.
    fn run_reads(&mut self, seconds: u64, depth: u64, round_trip_ms: u64, queue_ms: u64, sending_count: u64) {
        let call_count = depth * 1000 / round_trip_ms;
        for _ in 0..seconds {
            self.send_count += call_count;
            self.reply_count += call_count;
            self.read_count += call_count;
            self.depth_sum += call_count * depth;
            self.sending_sum += call_count * sending_count;
            self.queue_ms += call_count * queue_ms;
            self.round_trip_ms += call_count * round_trip_ms;
            self.collect_regimes(1);
        }
    }

    /// Completes the first call of the housekeeping `procedure`.
    fn complete_housekeeping(&mut self, procedure: &str) {
        self.send_count += 1;
        self.reply_count += 1;
        self.housekeeping_line = format!("\t{procedure}: 1 1 0 0 0 0 1 1\n");
    }

    /// Returns the regime and the confidence of the last verdict.
    fn get_regime_and_confidence(&self) -> (Regime, Confidence) {
        let verdict = self.node.get_verdict();
        (verdict.regime, verdict.confidence)
    }

    /// Samples the current counters for `seconds`, and returns the regime of each second.
    fn collect_regimes(&mut self, seconds: u64) -> Vec<Regime> {
        let Self { send_count, reply_count, depth_sum, sending_sum, read_count, queue_ms, round_trip_ms, .. } = *self;
        let text = format!(
            "device nas:/home mounted on /home with fstype nfs4\n\tnfsv4:\tacl=0x3,sessions,pnfs={}\n\
             \tevents:\t{}\n\tbytes:\t0 0 0 0 {} 0 0 0\n\
             \txprt:\ttcp 0 0 1 0 0 {send_count} {reply_count} 0 {depth_sum} 0 2 {sending_sum} {}\n\
             \tREAD: {read_count} {read_count} 0 0 0 {queue_ms} {round_trip_ms} {}\n{}{}",
            if self.uses_pnfs { "LAYOUT_FLEX_FILES" } else { "not configured" },
            self.event_count,
            read_count * 4096,
            self.pending_sum,
            queue_ms + round_trip_ms,
            self.housekeeping_line,
            self.other_sections
        );
        self.node.root_fs.set_file("proc/self/mountstats", text);
        let sample_regime = |_| {
            self.node.advance_and_sample(1);
            self.node.get_verdict().regime
        };
        (0..seconds).map(sample_regime).collect()
    }
}

#[test]
fn refused_connection_is_firm_stall_until_calls_complete() {
    let mut client = MockClient::new();
    client.collect_regimes(15);
    client.set_switch(1, 6, None);
    assert_eq!(client.collect_regimes(8).last(), Some(&Regime::Stalled));
    let verdict = client.node.get_verdict();
    assert_eq!((verdict.confidence, verdict.scope), (Confidence::Firm, ResourceScope::Shared));
    assert_contains(&verdict.evidence, "6 requests outstanding");
    assert_contains(&verdict.evidence, "no connection to the server");

    client.set_switch(1, 0, Some(0));
    client.run_reads(1, 1, 10, 0, 0);
    assert_ne!(client.node.get_verdict().regime, Regime::Stalled);
}

#[test]
fn hung_data_server_stalls_only_pnfs_mount_and_lease_renewal_does_not_end_stall() {
    for (uses_pnfs, expected) in [(true, Regime::Stalled), (false, Regime::Idle)] {
        let mut client = MockClient { uses_pnfs, ..MockClient::new() };
        client.set_switch(2, 4, Some(4));
        client.collect_regimes(15);
        client.complete_housekeeping("SEQUENCE");
        assert_eq!(client.collect_regimes(10), [expected; 10]);
    }
}

#[test]
fn idle_mount_stays_idle_with_recalled_delegation_or_leaked_gauge() {
    for leaked_count in [None, Some(0), Some(3)] {
        let mut client = MockClient::new();
        match leaked_count {
            Some(count) => client.set_switch(1, count, Some(0)),
            None => client.node.root_fs.files.retain(|path, _| !path.starts_with(SWITCHES_PATH)),
        }
        client.collect_regimes(15);
        // The reply to the callback is a send that receives no reply.
        client.send_count += 1;
        client.complete_housekeeping("DELEGRETURN");
        assert_eq!(client.collect_regimes(20), [Regime::Idle; 20], "gauge {leaked_count:?}");
    }
}

#[test]
fn statfs_polling_does_not_end_stall() {
    for period_seconds in [1, 2, 5] {
        let mut client = MockClient::new();
        client.send_count += 8;
        client.set_switch(1, 8, Some(8));
        client.collect_regimes(8);
        for statfs_count in 1..=10 {
            client.complete_housekeeping("STATFS");
            client.housekeeping_line = format!("\tSTATFS: {statfs_count} {statfs_count} 0 0 0 0 1 1\n");
            client.pending_sum += 8;
            client.set_switch(1, 8, Some(8));
            assert_eq!(client.collect_regimes(period_seconds), vec![Regime::Stalled; period_seconds as usize]);
            assert_eq!(client.node.get_verdict().confidence, Confidence::Firm, "period {period_seconds} s");
        }
    }
}

#[test]
fn calls_on_unmatched_switch_stall_mount_only_if_they_follow_its_activity() {
    for (idle_seconds, expected) in
        [(0, (Regime::Stalled, Confidence::Tentative)), (15, (Regime::Idle, Confidence::Firm))]
    {
        let mut client = MockClient { uses_pnfs: true, ..MockClient::new() };
        client.collect_regimes(idle_seconds);
        client.set_switch(2, 2, None);
        client.collect_regimes(10);
        // Later activity does not make the mount the owner of old calls.
        client.run_reads(2, 1, 10, 0, 0);
        client.collect_regimes(20);
        assert_eq!(client.get_regime_and_confidence(), expected, "after {idle_seconds} idle seconds");
    }
}

#[test]
fn calls_of_lazily_unmounted_server_do_not_move_to_pnfs_mount() {
    let mut client = MockClient { uses_pnfs: true, ..MockClient::new() };
    client.other_sections = "device 10.0.0.2:/old mounted on /old with fstype nfs\n".into();
    client.set_switch(2, 2, None);
    client.run_reads(10, 1, 10, 0, 0);
    assert_eq!(client.node.get_verdict().resource.as_deref(), Some("/old"));

    client.other_sections.clear();
    client.set_switch(2, 3, None);
    client.run_reads(10, 1, 10, 0, 0);
    assert_eq!(client.collect_regimes(20).last(), Some(&Regime::Idle));
}

#[test]
fn blocked_switch_stalls_busy_mount_only_with_pnfs() {
    for (uses_pnfs, host) in [(true, 2), (true, 1), (false, 2), (false, 1)] {
        let mut client = MockClient { uses_pnfs, ..MockClient::new() };
        client.set_indexed_switch(2, host, 16, Some(16));
        client.run_reads(12, 1, 10, 0, 0);
        let is_stalled = client.node.get_verdict().regime == Regime::Stalled;
        assert_eq!(is_stalled, uses_pnfs, "uses_pnfs {uses_pnfs}, host {host}");
        assert!(!is_stalled || client.node.get_verdict().confidence == Confidence::Tentative);

        client.set_indexed_switch(2, host, 0, Some(0));
        client.run_reads(1, 1, 10, 0, 0);
        assert_ne!(client.node.get_verdict().regime, Regime::Stalled);
    }
}

#[test]
fn busy_switch_stalls_neither_its_pnfs_mount_nor_idle_mount_of_same_server() {
    let mut client = MockClient { uses_pnfs: true, ..MockClient::new() };
    client.other_sections = "device nas:/idle mounted on /idle with fstype nfs\n".into();
    for second in 0..20 {
        client.set_switch(1, 16, Some(16));
        client.run_reads(1, 16, 10, 0, 0);
        assert_ne!(client.node.get_verdict().regime, Regime::Stalled, "at {second} s");
    }
}

#[test]
fn refused_connection_stalls_mount_while_other_mount_of_server_completes_calls() {
    let mut client = MockClient::new();
    client.other_sections = "device nas:/data mounted on /data with fstype nfs\n".into();
    client.set_indexed_switch(2, 1, 16, None);
    client.run_reads(12, 1, 10, 0, 0);
    assert_eq!(client.get_regime_and_confidence(), (Regime::Stalled, Confidence::Tentative));
    assert_eq!(client.node.get_verdict().resource.as_deref(), Some("/data"));
}

#[test]
fn send_without_gauge_is_stall_only_if_job_has_just_entered_mount() {
    for (send_count, event_seconds, expected) in [(2, 0, Regime::Idle), (1, 15, Regime::Idle), (1, 1, Regime::Stalled)]
    {
        let mut client = MockClient::new();
        client.node.root_fs.files.retain(|path, _| !path.starts_with(SWITCHES_PATH));
        client.collect_regimes(15);
        for _ in 0..event_seconds {
            client.event_count += 1;
            client.collect_regimes(1);
        }
        client.send_count += send_count;
        assert_eq!(
            client.collect_regimes(10).last(),
            Some(&expected),
            "{send_count} sends, {event_seconds} s of events"
        );
    }
}

#[test]
fn queue_time_is_client_limit_only_with_fast_round_trip_and_firm_only_with_free_socket() {
    for (round_trip_ms, sending_count, expected_cause, expected_confidence) in [
        (10, 0, Cause::RpcSlots, Confidence::Firm),
        (10, 48, Cause::RpcSlots, Confidence::Tentative),
        (160, 0, Cause::OwnLoad, Confidence::Firm),
        (160, 48, Cause::OwnLoad, Confidence::Firm),
    ] {
        let mut client = MockClient::new();
        client.run_reads(10, 16, round_trip_ms, 1000, sending_count);
        let verdict = client.node.get_verdict();
        assert_eq!((verdict.cause, verdict.confidence), (Some(expected_cause), expected_confidence), "{verdict:?}");
        assert_eq!(verdict.advice.contains("max_session_slots"), (round_trip_ms, sending_count) == (10, 0));
        if expected_cause == Cause::RpcSlots {
            assert_contains(&verdict.evidence, "round trip of 10 ms");
            assert_contains(&verdict.evidence, "for 1 s each");
        }
        assert!(client.node.scrape_metrics().get_value("nfs_rpc_queue_seconds_total", &["op=read"]) >= 1000.0);
    }
}

/// An NFS server with the system disk `sda` and the exported disk `sdb`. The fields are cumulative counters.
#[derive(Default)]
struct MockServer {
    node: MockNode,
    read_count: u64,
    read_ms: u64,
    busy_ms: u64,
    woken_count: u64,
    /// The sockets that were enqueued without a read.
    idle_socket_count: u64,
    /// The requests in flight on `sda` and `sdb` that never complete.
    hung_counts: [u64; 2],
}

impl MockServer {
    /// Creates a server that has served a single reader for 20 s.
    fn new(exports: &str) -> Self {
        let files = [("proc/self/mountinfo", MOUNT_TABLE), ("proc/fs/nfsd/exports", exports)];
        let mut server = Self { node: MockNode::with_files(&files), ..Self::default() };
        if exports.is_empty() {
            return server;
        }
        server.run_reads(20, 8, 1, 10);
        server
    }

    /// Serves `job_count` synchronous readers for `seconds`, from a disk with a latency of `latency_ms`.
    fn run_reads(&mut self, seconds: u64, thread_count: u64, job_count: u64, latency_ms: u64) {
        let depth = job_count.min(thread_count);
        let call_count = depth * 1000 / latency_ms;
        for _ in 0..seconds {
            self.read_count += call_count;
            self.read_ms += call_count * latency_ms;
            self.busy_ms += if depth > 0 { 1000 } else { 0 };
            self.woken_count += if job_count < thread_count { call_count } else { 0 };
            let Self { read_count, read_ms, busy_ms, woken_count, hung_counts, .. } = *self;
            let diskstats = format_diskstats_line("sda", 1, 1, hung_counts[0], 1)
                + &format_diskstats_line("sdb", read_count, read_ms, depth + hung_counts[1], busy_ms)
                    .replacen("8 0", "8 16", 1);
            let stats = format!(
                "io {} 0\nth {thread_count} 0\nrpc {read_count} 0\nproc3 7 0 0 0 0 0 0 {read_count}\n",
                read_count * 4096
            );
            let enqueued_count = read_count + self.idle_socket_count;
            let root_fs = &mut self.node.root_fs;
            root_fs.set_file("proc/diskstats", diskstats);
            root_fs.set_file("proc/net/rpc/nfsd", stats);
            root_fs.set_file("proc/fs/nfsd/pool_stats", format!("# pool\n0 0 {enqueued_count} {woken_count} 0\n"));
            self.node.advance_and_sample(1);
        }
    }
}

#[test]
fn busy_threads_are_cause_only_if_exported_disk_has_headroom() {
    for (thread_count, latency_ms, expected_resource, expected_cause) in
        [(1, 10, "nfsd", Cause::ServerThreads), (8, 10, "nfsd", Cause::ServerThreads), (8, 80, "sdb", Cause::OwnLoad)]
    {
        let mut server = MockServer::new(EXPORTS);
        server.run_reads(8, thread_count, 32, latency_ms);
        let verdict = server.node.get_verdict();
        assert_eq!((verdict.resource.as_deref(), verdict.cause), (Some(expected_resource), Some(expected_cause)));
        assert_eq!(
            (verdict.regime, verdict.scope, verdict.confidence),
            (Regime::Iops, ResourceScope::Shared, Confidence::Firm)
        );
    }
}

#[test]
fn enqueued_sockets_without_wakeup_stall_server_until_call_starts() {
    for (increase_count, wakeup_count, expected) in [
        (3, 0, (Regime::Stalled, Confidence::Firm)),
        (1, 0, (Regime::Stalled, Confidence::Tentative)),
        (3, 1, (Regime::Idle, Confidence::Firm)),
    ] {
        let mut server = MockServer::new(EXPORTS);
        server.run_reads(15, 8, 0, 10);
        for _ in 0..increase_count {
            server.idle_socket_count += 1;
            server.woken_count += wakeup_count;
            server.run_reads(2, 8, 0, 10);
        }
        server.run_reads(10, 8, 0, 10);
        let verdict = server.node.get_verdict();
        assert_eq!((verdict.regime, verdict.confidence), expected, "{verdict:?}");
        assert_eq!(verdict.advice.contains("nfsd threads are blocked"), expected.0 == Regime::Stalled);

        server.run_reads(1, 8, 1, 10);
        assert_ne!(server.node.get_verdict().regime, Regime::Stalled);
    }
}

#[test]
fn threads_that_wait_for_exported_disk_are_not_synchronous_jobs() {
    let mut server = MockServer::new(EXPORTS);
    server.node.root_fs.set_file("proc/stat", "cpu  1 2 3 4 5 6 7 8 0 0\nprocs_blocked 4\n");
    server.run_reads(10, 8, 4, 10);
    assert_eq!(server.node.get_verdict().regime, Regime::Healthy);
}

#[test]
fn server_exports_operations_bytes_and_threads() {
    let scrape = MockServer::new(EXPORTS).node.scrape_metrics();
    assert_eq!(scrape.get_value("nfsd_threads", &[]), 8.0);
    assert_eq!(scrape.sum_series("nfsd_operations_total", &[]), Some(2000.0));
    assert_eq!(scrape.get_value("nfsd_bytes_total", &["op=read"]), 2000.0 * 4096.0);
}

#[test]
fn stalled_disk_is_shared_only_if_it_holds_export() {
    for (exports, hung_counts, expected) in [
        (EXPORTS, [0, 4], ResourceScope::Shared),
        (EXPORTS, [4, 0], ResourceScope::Node),
        ("", [0, 4], ResourceScope::Node),
    ] {
        let mut server = MockServer { hung_counts, ..MockServer::new(exports) };
        server.run_reads(8, 8, 0, 10);
        let verdict = server.node.get_verdict();
        assert_eq!((verdict.regime, verdict.scope), (Regime::Stalled, expected), "{exports:?}, {hung_counts:?}");
        assert_eq!(server.node.scrape_metrics().has_series("nfsd_threads", &[]), !exports.is_empty());
    }
}
