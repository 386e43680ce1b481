//! Reads the queue time and the transport counters of an NFS mount, and yields the time that calls wait to be sent.
//!
//! In Linux 6.1, `rpc_count_iostats_metrics` counts as queue time everything before the last transmission of a call. That
//! includes the wait for a slot, but also for a socket that a full link or a slow server blocks, and retransmissions.

use strum::VariantArray;

use crate::regime::features::{NfsSlotTable, NfsSlotWait};
use crate::regime::model::flow::is_majority;
use crate::regime::model::interval::QueueInterval;
use crate::regime::model::op_class::{OpClass, PerOpClass};
use crate::source::nfs::{NfsCallCounters, NfsMount, TransportCounters};

/// The cumulative counters of a mount that show where its calls wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct SlotCounters {
    queue_seconds: PerOpClass<f64>,
    retransmission_count: u64,
    transport: TransportCounters,
    has_sessions: bool,
}

impl SlotCounters {
    /// Returns the counters of `mount`, with all writes in `OpClass::Write`.
    pub fn from_mount(mount: &NfsMount) -> Self {
        let get_seconds = |calls: NfsCallCounters| calls.queue_ms.total() as f64 / 1e3;
        Self {
            queue_seconds: PerOpClass {
                read: get_seconds(mount.read),
                write: get_seconds(mount.write),
                metadata: get_seconds(mount.metadata),
                flush: get_seconds(mount.commit),
                sync_write: 0.0,
            },
            retransmission_count: mount.retransmissions.total(),
            transport: mount.transport.counters,
            has_sessions: mount.has_sessions,
        }
    }

    /// Accounts for the queue time of `interval`, which begins at `previous`, if that is most of its calls' duration.
    ///
    /// Removes that time from the latency and returns it, so that the rules compare the round trip with its baseline.
    pub fn apply_queue_time(&self, previous: &Self, interval: &mut QueueInterval) -> Option<NfsSlotWait> {
        let flow = &interval.flow;
        let mut remote_flow = *flow;
        for &op_class in OpClass::VARIANTS {
            let latency_sum = &mut remote_flow.counters[op_class].latency_sum;
            *latency_sum = (*latency_sum - (self.queue_seconds[op_class] - previous.queue_seconds[op_class])).max(0.0);
        }
        let total = flow.sum_all_classes();
        let queue_seconds = total.latency_sum - remote_flow.sum_all_classes().latency_sum;
        let has_retransmissions = self.retransmission_count > previous.retransmission_count;
        if queue_seconds <= 0.0 || !is_majority(queue_seconds, total.latency_sum) || has_retransmissions {
            return None;
        }
        let waiting_call_count = queue_seconds / flow.duration_seconds;
        let table = self.find_full_table(&previous.transport, remote_flow.get_concurrency());
        interval.flow = remote_flow;
        Some(NfsSlotWait { table, wait_seconds: queue_seconds / total.op_count, waiting_call_count })
    }

    /// Returns the slot table for which calls wait, or `None` if they wait for the socket or for an unknown reason.
    /// `sent_call_count` is the mean number of calls that await a reply.
    fn find_full_table(&self, previous: &TransportCounters, sent_call_count: f64) -> Option<NfsSlotTable> {
        let current = &self.transport;
        let send_count = current.send_count.checked_sub(previous.send_count).filter(|&count| count > 0)?;
        let compute_mean = |current: Option<u64>, previous: Option<u64>| {
            Some(current?.saturating_sub(previous?) as f64 / send_count as f64)
        };
        let connection_count = current.used_connection_count as f64;
        let sending_count = compute_mean(current.sending_sum, previous.sending_sum).map(|mean| mean * connection_count);
        // If many of the calls that hold a slot wait for the socket, more slots would only lengthen that queue.
        if sending_count.is_some_and(|count| is_majority(count, sent_call_count)) {
            None
        } else if compute_mean(current.backlog_sum, previous.backlog_sum) > Some(0.0) {
            Some(NfsSlotTable::Transport(current.protocol))
        } else {
            // No counter shows the calls that wait for a slot of a session, so the other queues must be known to be short.
            (self.has_sessions && sending_count.is_some()).then_some(NfsSlotTable::Session)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::model::flow::RequestFlow;
    use crate::source::nfs::TransportProtocol;

    #[test]
    fn queue_time_is_slot_wait_only_if_socket_and_retransmissions_do_not_explain_it() {
        let tcp_table = Some(NfsSlotTable::Transport(TransportProtocol::Tcp));
        for (queue_seconds, backlog_count, sending_count, retransmission_count, has_sessions, expected) in [
            (84.0, 84, Some(1), 0, false, tcp_table),
            (84.0, 84, None, 0, true, tcp_table),
            (84.0, 0, Some(1), 0, true, Some(NfsSlotTable::Session)),
            (84.0, 0, Some(1), 0, false, None),
            (84.0, 0, None, 0, true, None),
            (84.0, 70, Some(14), 0, true, None),
            (84.0, 84, Some(1), 3, false, None),
            (20.0, 20, Some(1), 0, false, None),
        ] {
            let create_transport = |send_count: u64| TransportCounters {
                send_count,
                used_connection_count: 1,
                backlog_sum: Some(send_count * backlog_count),
                sending_sum: sending_count.map(|count| send_count * count),
                ..TransportCounters::default()
            };
            let previous = SlotCounters { transport: create_transport(0), ..SlotCounters::default() };
            let current = SlotCounters {
                queue_seconds: PerOpClass { read: queue_seconds, ..PerOpClass::default() },
                retransmission_count,
                transport: create_transport(800),
                has_sessions,
            };
            let mut interval = QueueInterval::from_flow(RequestFlow::from_reads(800.0, 4096.0, 0.125), 16.0);
            let slot_wait = current.apply_queue_time(&previous, &mut interval);
            assert_eq!(slot_wait.and_then(|wait| wait.table), expected, "{current:?}");
            let is_queued = queue_seconds == 84.0 && retransmission_count == 0;
            assert_eq!(slot_wait.is_some(), is_queued, "{current:?}");
            assert_eq!(interval.flow.get_concurrency(), if is_queued { 16.0 } else { 100.0 }, "{current:?}");
        }
    }
}
