//! Reads one transport switch in `/sys/kernel/sunrpc`, and yields the calls that it holds without making progress.
//!
//! A switch has the connections of one NFS client to one server. The files are those of `net/sunrpc/sysfs.c` in Linux
//! 5.16 and 6.1. `xprt_info` shows nothing while its transport is disconnected, so `xprt_switch_info` is the gauge.

use std::net::IpAddr;
use std::sync::Arc;

use super::addresses::parse_address;
use crate::source::ReadContext;

/// The directory of the switches, relative to the `RootFs` root.
pub const SWITCHES_PATH: &str = "sys/kernel/sunrpc/xprt-switches";
/// The maximum number of transports that are read for one switch. `nconnect` and `max_connect` each allow 16.
const MAX_TRANSPORT_COUNT: usize = 32;
/// Two reads that are further apart, in seconds, are not compared.
const MAX_READ_GAP_SECONDS: f64 = 3.0;
/// The number of changes of `last_used` in 8 reads that indicates progress. One change can be a lease renewal
/// that `mountstats` omits.
const MIN_PROGRESS_COUNT: u32 = 2;
/// The time in seconds for which calls count as new. It includes the read that shows that they make no progress.
const NEW_CALL_SECONDS: f64 = 3.5;

/// The calls that a switch holds while it completes none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockedCalls {
    /// The number of calls, whether or not they have been sent.
    pub count: u64,
    /// Whether the calls wait for a connection.
    pub is_disconnected: bool,
    /// Whether the previous read had calls too, and the switch has made no progress since.
    pub is_confirmed: bool,
    /// Whether calls were added in the last `NEW_CALL_SECONDS`.
    pub has_new_calls: bool,
}

/// The cumulative completions of the mounts that can use a switch.
#[derive(Clone, Copy, Debug, Default)]
pub struct MountCompletions {
    /// The sum of `NfsTransport::progress_count`.
    pub progress_count: u64,
    /// The number of housekeeping calls.
    pub housekeeping_count: u64,
}

/// The state of one switch between reads.
#[derive(Clone, Debug)]
pub struct TransportSwitch {
    /// The directory name, such as `switch-0`.
    pub name: Arc<str>,
    /// The destination address of the first transport.
    pub address: IpAddr,
    /// The export to which the blocked calls are attributed. It outlives its mount, so that the calls of a lazily
    /// unmounted server do not move to another mount.
    pub owner_export: Option<Arc<str>>,
    /// Whether the kernel created the switch after the first discovery, and it has not been read yet.
    pub is_new: bool,
    transport_names: Arc<[String]>,
    /// The part of the gauge that belongs to no call. Linux 6.1 does not decrement the gauge when
    /// `rpc_task_set_transport` moves a call off an offline transport.
    leaked_count: u64,
    /// One bit for each of the last 8 reads, which is set if `last_used` had changed although no mount completed a call.
    progress_bits: u8,
    /// The time of the last read that showed additional calls, in seconds on the monotonic clock.
    last_increase_seconds: Option<f64>,
    previous_read: Option<SwitchRead>,
}

/// The result of one read of a switch.
#[derive(Clone, Copy, Debug)]
struct SwitchRead {
    monotonic_seconds: f64,
    task_count: u64,
    last_used_sum: u64,
    completions: MountCompletions,
    /// Whether `last_used` had changed while a mount made progress.
    has_mount_progress: bool,
    /// The value of the gauge if no call was in a wait queue, and otherwise 0.
    unqueued_count: u64,
    blocked: BlockedCalls,
}

/// The sums over the transports of a switch.
#[derive(Default)]
struct TransportSums {
    /// The sum of `tasks_queuelen`, if any transport shows it.
    task_count: Option<u64>,
    /// The calls in the wait queues of the connected transports.
    queued_count: u64,
    /// The sum of `last_used`, the time in jiffies at which a transport last released a call.
    last_used_sum: u64,
    has_disconnected_transport: bool,
}

impl TransportSwitch {
    /// Reads the transports of the switch `name`. Returns `None` unless the switch has an IP address.
    pub fn discover_switch(context: &mut ReadContext, name: &str) -> Option<Self> {
        let entry_names = context.list_directory(&format!("{SWITCHES_PATH}/{name}")).ok()?;
        let transport_names: Arc<[String]> =
            entry_names.into_iter().filter(|entry| entry.starts_with("xprt-")).take(MAX_TRANSPORT_COUNT).collect();
        let address_text =
            context.read_file(&format!("{SWITCHES_PATH}/{name}/{}/dstaddr", transport_names.first()?)).ok()?;
        Some(Self {
            name: name.into(),
            address: parse_address(&address_text)?,
            owner_export: None,
            is_new: false,
            transport_names,
            leaked_count: 0,
            last_increase_seconds: None,
            progress_bits: 0,
            previous_read: None,
        })
    }

    /// Takes the state of `previous` if that is the same switch.
    pub fn inherit_state(&mut self, previous: &Self) {
        if (&self.name, self.address) == (&previous.name, previous.address) {
            *self = Self { transport_names: self.transport_names.clone(), ..previous.clone() };
        }
    }

    /// Returns whether the last read showed calls that may be blocked, so that the next sample must read the switch.
    pub fn has_suspected_calls(&self) -> bool {
        self.owner_export.is_some()
            || self.previous_read.is_some_and(|read| read.blocked.count > 0 && !read.has_mount_progress)
    }

    /// Returns the blocked calls, or `None` if no gauge is readable.
    pub fn read_blocked_calls(
        &mut self,
        context: &mut ReadContext,
        completions: MountCompletions,
    ) -> Option<BlockedCalls> {
        let now = context.now_seconds;
        let previous = self.previous_read.take().filter(|read| now - read.monotonic_seconds <= MAX_READ_GAP_SECONDS);
        if let Some(read) = previous.filter(|read| read.monotonic_seconds == now) {
            self.previous_read = previous;
            return Some(read.blocked);
        }
        let switch_text = context.read_file(&format!("{SWITCHES_PATH}/{}/xprt_switch_info", self.name));
        let queue_length = switch_text.ok().and_then(|text| parse_field(&text, "queue_len"));
        // `xprt_info` takes the receive lock of its socket, so it is read only while calls exist.
        let sums = if queue_length == Some(0) { TransportSums::default() } else { self.read_transports(context) };
        let task_count = queue_length.or(sums.task_count)?;

        let has_more_calls = previous.map_or(self.is_new, |read| task_count > read.task_count);
        self.is_new = false;
        let previous = previous.filter(|read| read.task_count > 0);
        // `last_used_sum` is 0 while no transport is connected.
        let before_release =
            previous.filter(|read| sums.last_used_sum != 0 && read.last_used_sum != sums.last_used_sum);
        let has_mount_progress =
            before_release.is_some_and(|read| read.completions.progress_count != completions.progress_count);
        // A switch also carries the calls of mounts in other mount namespaces, whose completions `mountstats` omits.
        let has_unlisted_completion =
            before_release.is_some_and(|read| read.completions.housekeeping_count == completions.housekeeping_count);
        self.progress_bits = match previous {
            Some(_) if !has_mount_progress => self.progress_bits << 1 | u8::from(has_unlisted_completion),
            _ => 0,
        };
        if has_more_calls || has_mount_progress {
            self.last_increase_seconds = Some(now);
        }

        let is_unqueued = sums.queued_count == 0 && !sums.has_disconnected_transport;
        let unqueued_count = if is_unqueued { task_count } else { 0 };
        if let Some(read) = previous.filter(|_| !has_mount_progress) {
            self.leaked_count = self.leaked_count.max(read.unqueued_count.min(unqueued_count));
        }
        self.leaked_count = self.leaked_count.min(task_count);
        let has_progress = self.progress_bits.count_ones() >= MIN_PROGRESS_COUNT;
        let count =
            if is_unqueued || has_progress { 0 } else { (task_count - self.leaked_count).max(sums.queued_count) };
        // A call is in no wait queue while it is being retransmitted, which does not change its owner.
        if task_count == self.leaked_count || has_progress || has_mount_progress {
            self.owner_export = None;
        }
        let blocked = BlockedCalls {
            count,
            is_disconnected: count > 0 && sums.queued_count == 0,
            is_confirmed: previous.is_some() && !has_mount_progress,
            has_new_calls: self.last_increase_seconds.is_some_and(|seconds| now - seconds <= NEW_CALL_SECONDS),
        };
        self.previous_read = Some(SwitchRead {
            monotonic_seconds: now,
            task_count,
            last_used_sum: sums.last_used_sum,
            completions,
            has_mount_progress,
            unqueued_count,
            blocked,
        });
        Some(blocked)
    }

    fn read_transports(&self, context: &mut ReadContext) -> TransportSums {
        let mut sums = TransportSums::default();
        for transport_name in self.transport_names.iter() {
            let directory = format!("{SWITCHES_PATH}/{}/{transport_name}", self.name);
            let info = context.read_file(&format!("{directory}/xprt_info")).unwrap_or_default();
            let state = context.read_file(&format!("{directory}/xprt_state")).ok();
            let has_flag = |flag| Some(state.as_ref()?.split(['=', ' ', '\n']).any(|word| word == flag));
            let task_count = parse_field(&info, "tasks_queuelen");
            if let Some(count) = task_count {
                sums.task_count = Some(sums.task_count.unwrap_or(0).saturating_add(count));
            }
            if has_flag("CONNECTED").unwrap_or(task_count.is_some()) {
                let queue_keys = ["binding_q_len", "sending_q_len", "pending_q_len", "backlog_q_len"];
                let queue_lengths = queue_keys.into_iter().filter_map(|key| parse_field(&info, key));
                sums.queued_count = queue_lengths.fold(sums.queued_count, u64::saturating_add);
                sums.last_used_sum = sums.last_used_sum.wrapping_add(parse_field(&info, "last_used").unwrap_or(0));
            } else if has_flag("OFFLINE") != Some(true) {
                sums.has_disconnected_transport = true;
            }
        }
        sums
    }
}

/// Returns the value of the line `key=VALUE` in `text`, unless the line is missing or `VALUE` is negative or malformed.
fn parse_field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::ReadHints;
    use crate::sys::rootfs::MemoryRootFs;

    /// Returns the blocked call count after each of `reads`. An entry has `queue_len` and, if the transport is
    /// connected, `pending_q_len` and `last_used`.
    fn count_blocked_calls(reads: &[(u64, Option<(u64, u64)>)]) -> Vec<u64> {
        let directory = format!("{SWITCHES_PATH}/switch-0");
        let mut root_fs = MemoryRootFs::default();
        root_fs.set_file(format!("{directory}/xprt-0-tcp/dstaddr"), "10.0.0.1\n\0");
        let hints = ReadHints::default();
        let mut switch =
            TransportSwitch::discover_switch(&mut ReadContext::new(&mut root_fs, 0.0, &hints), "switch-0").unwrap();
        let mut counts = Vec::new();
        for (index, &(queue_length, connection)) in reads.iter().enumerate() {
            root_fs.set_file(format!("{directory}/xprt_switch_info"), format!("queue_len={queue_length}\n"));
            let info = connection.map_or("<closed>\n".into(), |(pending_count, last_used)| {
                format!("last_used={last_used}\npending_q_len={pending_count}\ntasks_queuelen={queue_length}\n")
            });
            root_fs.set_file(format!("{directory}/xprt-0-tcp/xprt_info"), info);
            let blocked = switch
                .read_blocked_calls(
                    &mut ReadContext::new(&mut root_fs, index as f64, &hints),
                    MountCompletions::default(),
                )
                .unwrap();
            assert_eq!(blocked.is_disconnected, blocked.count > 0 && connection.is_none());
            counts.push(blocked.count);
        }
        counts
    }

    #[test]
    fn calls_are_blocked_with_or_without_connection() {
        assert_eq!(count_blocked_calls(&[(0, None), (6, None), (6, Some((2, 1))), (0, Some((0, 2)))]), [0, 6, 6, 0]);
    }

    #[test]
    fn leaked_gauge_is_subtracted_after_disconnection() {
        let reads = [(3, Some((0, 1))), (3, Some((0, 1))), (3, None), (5, None)];
        assert_eq!(count_blocked_calls(&reads), [0, 0, 0, 2]);
    }

    #[test]
    fn repeated_completions_are_progress_and_single_completion_is_not() {
        assert_eq!(count_blocked_calls(&[1, 2, 2, 2].map(|last_used| (4, Some((4, last_used))))), [4, 4, 4, 4]);
        assert_eq!(count_blocked_calls(&[1, 2, 2, 3].map(|last_used| (4, Some((4, last_used))))), [4, 4, 4, 0]);
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn field_is_found_after_arbitrary_lines(prefix in "[a-z=é0-9\n]{0,40}", value: i64) {
            let text = format!("{prefix}\nqueue_len={value}\n");
            prop_assert_eq!(parse_field(&text, "queue_len"), u64::try_from(value).ok());
        }
    }
}
