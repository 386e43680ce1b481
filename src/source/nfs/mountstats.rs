//! Parses `/proc/self/mountstats` into one section of raw counters for each NFS mount.

use std::collections::BTreeSet;
use std::ops::AddAssign;

use crate::source::ReadContext;
use crate::source::text::split_lines;
use crate::sys::mounts::get_export_server;
use crate::util::ReadWrite;

/// The path of `mountstats`, relative to the `RootFs` root.
pub const MOUNTSTATS_PATH: &str = "proc/self/mountstats";

/// A class of NFS procedures. The serialized variant names are the values of the `op` label.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum CallClass {
    /// The `READ` and `READ_PLUS` procedures.
    Read,
    /// The `WRITE` procedure.
    Write,
    /// The `COMMIT` procedure.
    Commit,
    /// Every procedure that is in no other class.
    Metadata,
    /// The background procedures of the client and the `statfs` procedures, which do not indicate job activity.
    #[strum(serialize = "upkeep")]
    Housekeeping,
}

impl CallClass {
    /// All `CallClass` variants, in discriminant order.
    pub const ALL: [Self; 5] = [Self::Read, Self::Write, Self::Commit, Self::Metadata, Self::Housekeeping];

    fn from_procedure(procedure: &str) -> Self {
        match procedure {
            "READ" | "READ_PLUS" => Self::Read,
            "WRITE" => Self::Write,
            "COMMIT" => Self::Commit,
            "NULL" | "FSSTAT" | "STATFS" => Self::Housekeeping,
            // The NFSv4 client maintains its lease, returns recalled state and rebinds its session without a job.
            "SEQUENCE"
            | "RENEW"
            | "TEST_STATEID"
            | "FREE_STATEID"
            | "DELEGRETURN"
            | "LAYOUTRETURN"
            | "LAYOUTSTATS"
            | "BIND_CONN_TO_SESSION" => Self::Housekeeping,
            _ => Self::Metadata,
        }
    }
}

/// The raw totals of one [`CallClass`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallTotals {
    /// The number of completed calls.
    pub count: u64,
    /// The total duration of the completed calls in milliseconds.
    pub duration_ms: u64,
    /// The part of `duration_ms` before the last transmission of each call.
    pub queue_ms: u64,
}

/// The protocol of a transport, each of which has its own limit on calls in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TransportProtocol {
    /// TCP, with or without TLS.
    #[default]
    Tcp,
    /// UDP.
    Udp,
    /// RPC over RDMA.
    Rdma,
}

/// The sums of the counters in a mount's `xprt:` lines. A mount with `nconnect` has one line per connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TransportCounters {
    /// The protocol of the last `xprt:` line.
    pub protocol: TransportProtocol,
    /// The number of connections that have sent a request.
    pub used_connection_count: u64,
    /// Whether the transport has connected more than once, or uses UDP and has no connection count.
    pub may_have_reconnected: bool,
    /// The number of requests sent.
    pub send_count: u64,
    /// The number of replies that matched a call.
    pub reply_count: u64,
    /// The number of replies whose XID matched no pending call (`bad_xids`).
    pub late_reply_count: u64,
    /// The sum over all sends of `send_count - reply_count` at that send (`req_u`).
    pub unreplied_sum: u64,
    /// The sum over all sends of the calls that waited for a slot of the transport (`bklog_u`).
    pub backlog_sum: Option<u64>,
    /// The sum over all sends of the calls that waited for the socket (`sending_u`).
    pub sending_sum: Option<u64>,
    /// The sum over all sends of the other calls that waited for a reply (`pending_u`).
    pub pending_sum: Option<u64>,
}

/// The completed calls of all procedures, of one mount or of all mounts on a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CompletedCalls {
    /// The number of completed calls.
    pub call_count: u64,
    /// The number of transmissions of the completed calls, including retransmissions.
    pub transmission_count: u64,
    /// The number of completed calls, excluding `CallClass::Housekeeping`.
    pub job_call_count: u64,
    /// The total duration of the completed calls in milliseconds.
    pub duration_ms: u64,
    /// The sum of the `events:` line, which increases when a job enters the file system, before any call completes.
    pub event_count: u64,
}

impl CompletedCalls {
    /// Returns the retransmission count, `transmission_count - call_count`, saturating at 0.
    pub fn count_retransmissions(self) -> u64 {
        self.transmission_count.saturating_sub(self.call_count)
    }
}

impl AddAssign for CompletedCalls {
    fn add_assign(&mut self, other: Self) {
        self.call_count = self.call_count.saturating_add(other.call_count);
        self.transmission_count = self.transmission_count.saturating_add(other.transmission_count);
        self.job_call_count = self.job_call_count.saturating_add(other.job_call_count);
        self.duration_ms = self.duration_ms.saturating_add(other.duration_ms);
        self.event_count = self.event_count.saturating_add(other.event_count);
    }
}

/// The raw counters from the `mountstats` section of one NFS mount.
#[derive(Default)]
pub struct MountSection<'a> {
    /// The mount source, as `server:/path`.
    pub export: &'a str,
    /// The mount point, with octal escapes.
    pub mount_point: &'a str,
    /// The seconds since the export was mounted.
    pub age_seconds: Option<u64>,
    /// The bytes read from and written to the server.
    pub server_bytes: Option<ReadWrite<u64>>,
    /// The counters of the mount's connection.
    pub transport: TransportCounters,
    /// The call and transmission counts of this mount, summed over all procedures.
    pub completed: CompletedCalls,
    /// Whether the mount uses NFSv4.1 sessions, whose connection also carries the callbacks of the server.
    pub has_sessions: bool,
    /// Whether the mount can send reads and writes to pNFS data servers, which have no `xprt:` line.
    pub uses_pnfs: bool,
    /// The unparsed `events:` line, which is equal in mounts with shared statistics.
    events: &'a str,
    /// The raw totals of each call class, indexed by `CallClass as usize`.
    call_totals: [CallTotals; CallClass::ALL.len()],
}

/// Returns the sections of the NFS mounts in `text`, and records unparsable lines in `context`. Of several mounts with
/// shared statistics, such as bind mounts, only the first is returned.
pub fn parse_sections<'a>(context: &mut ReadContext, text: &'a str) -> Vec<MountSection<'a>> {
    let mut sections = Vec::new();
    let mut is_in_nfs_section = false;
    for line in split_lines(text) {
        if line.starts_with("device ") {
            let section = MountSection::from_device_line(line);
            is_in_nfs_section = section.is_some();
            sections.extend(section);
        } else if is_in_nfs_section
            && let Some(section) = sections.last_mut()
            && section.parse_line(line).is_none()
        {
            context.record_unparsable_line(MOUNTSTATS_PATH, line);
        }
    }
    remove_duplicate_sections(&mut sections);
    sections
}

fn remove_duplicate_sections(sections: &mut Vec<MountSection>) {
    let mut unique_keys = BTreeSet::new();
    sections.retain(|section| {
        // Unused mounts of different exports have equal counters although their statistics are separate.
        let is_unused = section.completed.event_count == 0;
        let origin = if is_unused { section.export } else { get_export_server(section.export) };
        let bytes = section.server_bytes.map(|bytes| (bytes.read, bytes.write));
        unique_keys.insert((origin, section.events, bytes, section.call_totals))
    });
}

impl<'a> MountSection<'a> {
    /// Parses `device EXPORT mounted on POINT with fstype TYPE …`. Returns `None` unless `TYPE` is NFS.
    fn from_device_line(line: &'a str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let export = words.nth(1)?;
        let mount_point = words.nth(2)?;
        let fs_type = words.nth(2)?;
        // The `nfsv4:` line corrects `has_sessions` for NFSv4.0.
        let has_sessions = fs_type == "nfs4";
        matches!(fs_type, "nfs" | "nfs4").then(|| Self { export, mount_point, has_sessions, ..Self::default() })
    }

    /// Returns the totals of the procedures in `class`.
    pub fn get_call_totals(&self, class: CallClass) -> CallTotals {
        self.call_totals[class as usize]
    }

    /// Returns the server and the send count, which are equal in mounts that use the same connection.
    pub fn get_connection_key(&self) -> (&'a str, u64) {
        (get_export_server(self.export), self.transport.send_count)
    }

    /// Parses one `mountstats` line into this section. Ignores an unknown key, and returns `None` if a known key has
    /// malformed fields.
    fn parse_line(&mut self, line: &'a str) -> Option<()> {
        let Some((key, fields)) = line.trim_start().split_once(':') else { return Some(()) };
        match key {
            "age" => self.age_seconds = fields.trim().parse().ok(),
            "events" => {
                self.events = fields;
                let counts = fields.split_ascii_whitespace().filter_map(|count| count.parse().ok());
                self.completed.event_count = counts.fold(0, u64::saturating_add);
            }
            "nfsv4" => {
                self.has_sessions = fields.contains(",sessions");
                self.uses_pnfs = fields.contains(",pnfs=") && !fields.contains(",pnfs=not configured");
            }
            "bytes" => {
                let [read_bytes, written_bytes] = parse_numbers(fields, 4)?;
                self.server_bytes = Some(ReadWrite::new(read_bytes, written_bytes));
            }
            "xprt" => self.parse_transport_fields(fields)?,
            // Skip a procedure line whose call count is 0, because the line adds nothing to `call_totals`.
            _ if fields.starts_with(" 0 ") => {}
            _ if key.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_') => {
                self.parse_procedure_fields(key, fields)?;
            }
            _ => {}
        }
        Some(())
    }

    /// Adds the `fields` of an `xprt:` line to `transport`. A UDP line omits the three connection fields.
    fn parse_transport_fields(&mut self, fields: &str) -> Option<()> {
        let protocol = match fields.split_ascii_whitespace().next()? {
            "udp" => TransportProtocol::Udp,
            "rdma" => TransportProtocol::Rdma,
            _ => TransportProtocol::Tcp,
        };
        let (may_have_reconnected, send_count_index) = if protocol == TransportProtocol::Udp {
            (true, 3)
        } else {
            let [connection_count] = parse_numbers(fields, 3)?;
            (connection_count > 1, 6)
        };
        let [send_count, reply_count, late_reply_count, unreplied_sum] = parse_numbers(fields, send_count_index)?;
        let sums = &mut self.transport;
        sums.protocol = protocol;
        sums.used_connection_count += u64::from(send_count > 0);
        sums.may_have_reconnected |= may_have_reconnected;
        sums.send_count = sums.send_count.saturating_add(send_count);
        sums.reply_count = sums.reply_count.saturating_add(reply_count);
        sums.late_reply_count = sums.late_reply_count.saturating_add(late_reply_count);
        sums.unreplied_sum = sums.unreplied_sum.saturating_add(unreplied_sum);
        let add_to_sum = |sum: &mut Option<u64>, value: u64| *sum = Some(sum.unwrap_or(0).saturating_add(value));
        if let Some([backlog_sum]) = parse_numbers(fields, send_count_index + 4) {
            add_to_sum(&mut sums.backlog_sum, backlog_sum);
        }
        // In Linux 6.1, an RDMA line has chunk counters at these indices.
        if protocol != TransportProtocol::Rdma
            && let Some([sending_sum, pending_sum]) = parse_numbers(fields, send_count_index + 6)
        {
            add_to_sum(&mut sums.sending_sum, sending_sum);
            add_to_sum(&mut sums.pending_sum, pending_sum);
        }
        Some(())
    }

    /// Adds the `fields` of the per-operation line of `procedure`, such as `READ`, to `call_totals` and `completed`.
    fn parse_procedure_fields(&mut self, procedure: &str, fields: &str) -> Option<()> {
        let [call_count, transmission_count, .., queue_ms, _, duration_ms] = parse_numbers::<8>(fields, 0)?;
        let class = CallClass::from_procedure(procedure);
        let totals = &mut self.call_totals[class as usize];
        totals.count = totals.count.saturating_add(call_count);
        totals.duration_ms = totals.duration_ms.saturating_add(duration_ms);
        totals.queue_ms = totals.queue_ms.saturating_add(queue_ms);
        let job_call_count = if matches!(class, CallClass::Housekeeping) { 0 } else { call_count };
        self.completed +=
            CompletedCalls { call_count, transmission_count, job_call_count, duration_ms, event_count: 0 };
        self.uses_pnfs |= procedure == "LAYOUTGET";
        Some(())
    }
}

/// Parses `N` consecutive whitespace-separated fields, starting with the field at `start_index`.
fn parse_numbers<const N: usize>(fields: &str, start_index: usize) -> Option<[u64; N]> {
    let mut fields = fields.split_ascii_whitespace().skip(start_index);
    let mut values = [0; N];
    for value in &mut values {
        *value = fields.next()?.parse().ok()?;
    }
    Some(values)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::{ReadHints, SourceHealth};
    use crate::sys::rootfs::MemoryRootFs;

    /// Returns the sections in `text` and the number of unparsable lines.
    fn parse_mountstats(text: &str) -> (Vec<MountSection<'_>>, u64) {
        let mut root_fs = MemoryRootFs::default();
        let hints = ReadHints::default();
        let mut context = ReadContext::new(&mut root_fs, 0.0, &hints);
        let (sections, health) =
            context.run_source("nfs", &SourceHealth::default(), |context| Ok(parse_sections(context, text)));
        (sections.unwrap(), health.bad_line_count)
    }

    #[test]
    fn procedures_are_summed_by_class_and_malformed_line_is_skipped() {
        let (sections, bad_line_count) = parse_mountstats(
            "device s:/x mounted on /x with fstype nfs4 statvers=1.1\n\topts:\trw\n\tage:\t5\n\
             \tbytes:\t1 2 3 4 50 60 7 8\n\tREAD: 1 2 0 0 0 0 0 10\n\tREAD_PLUS: 2 2 0 0 0 0 0 20 0\n\
             \tWRITE: 5 x\n\tGETATTR: 4 4 0 0 0 0 0 40\n\tSEQUENCE: 8 8 0 0 0 0 0 80\n\
             device /dev/sda mounted on / with fstype xfs\n\tREAD: garbage\n",
        );
        assert_eq!((sections.len(), bad_line_count), (1, 1));
        let section = &sections[0];
        assert_eq!((section.export, section.mount_point, section.age_seconds), ("s:/x", "/x", Some(5)));
        assert_eq!(section.server_bytes, Some(ReadWrite::new(50, 60)));
        assert_eq!(CallClass::ALL.map(|class| section.get_call_totals(class).count), [3, 0, 0, 4, 8]);
        assert_eq!(section.get_call_totals(CallClass::Read).duration_ms, 30);
        let expected = CompletedCalls {
            call_count: 15,
            transmission_count: 16,
            job_call_count: 7,
            duration_ms: 150,
            event_count: 0,
        };
        assert_eq!(section.completed, expected);
    }

    #[test]
    fn transport_lines_of_each_protocol_are_summed() {
        let first_line = "device s:/x mounted on /x with fstype nfs\n\txprt:\ttcp 832 0 1 0 11 64 60 1 121 0\n";
        assert!(!parse_mountstats(first_line).0[0].transport.may_have_reconnected);
        for (second_line, protocol, socket_sums) in [
            ("\txprt:\ttcp 833 0 2 0 11 6 5 1 9 3 2 7 8\n", TransportProtocol::Tcp, Some((7, 8))),
            ("\txprt:\tudp 833 0 6 5 1 9 3 2 7 8\n", TransportProtocol::Udp, Some((7, 8))),
            ("\txprt:\trdma 0 0 2 0 11 6 5 1 9 3 2 7 8\n", TransportProtocol::Rdma, None),
        ] {
            let (sending_sum, pending_sum) = socket_sums.unzip();
            let expected = TransportCounters {
                protocol,
                used_connection_count: 2,
                backlog_sum: Some(3),
                sending_sum,
                pending_sum,
                may_have_reconnected: true,
                send_count: 70,
                reply_count: 65,
                late_reply_count: 2,
                unreplied_sum: 130,
            };
            assert_eq!(
                parse_mountstats(&[first_line, second_line].concat()).0[0].transport,
                expected,
                "transport counters with xprt line {second_line:?}"
            );
        }
    }

    #[test]
    fn mounts_with_equal_statistics_are_merged_unless_unused() {
        for (events, expected_count) in [("3 1", 1), ("0 0", 2)] {
            let format_section =
                |path| format!("device s:{path} mounted on {path} with fstype nfs\n\tevents:\t{events}\n");
            assert_eq!(
                parse_mountstats(&["/a", "/b"].map(format_section).concat()).0.len(),
                expected_count,
                "section count with events {events:?}"
            );
        }
    }

    #[test]
    fn sessions_and_pnfs_come_from_nfsv4_line() {
        for (options, expected) in [
            ("acl=0x3,pnfs=not configured", (false, false)),
            ("acl=0x3,sessions,pnfs=not configured", (true, false)),
            ("acl=0x3,sessions,pnfs=LAYOUT_FLEX_FILES,lease_time=90", (true, true)),
        ] {
            let text = format!("device s:/x mounted on /x with fstype nfs4\n\tnfsv4:\t{options}\n");
            let section = &parse_mountstats(&text).0[0];
            assert_eq!((section.has_sessions, section.uses_pnfs), expected, "{options}");
        }
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn arbitrary_line_does_not_change_read_totals(
            line in "(xprt|events|nfsv4|bytes|WRITE):( (tcp|udp|rdma|é|[0-9]{1,21})){0,16}",
            count in 1..u64::MAX,
            queue_ms: u64,
            duration_ms: u64,
        ) {
            let text = format!(
                "device s:/x mounted on /x with fstype nfs4\n\t{line}\n\tREAD: {count} 1 0 0 0 {queue_ms} 0 {duration_ms}\n"
            );
            let totals = parse_mountstats(&text).0[0].get_call_totals(CallClass::Read);
            prop_assert_eq!(totals, CallTotals { count, duration_ms, queue_ms });
        }
    }
}
