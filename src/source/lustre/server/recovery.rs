//! Parses the `recovery_status` file of a served target.

use std::sync::Arc;

use crate::source::lustre::names::split_target_name;
use crate::source::lustre::stats::find_field_value;

/// The known `status` values in `recovery_status`. Other values map to `UNKNOWN`, which bounds the label cardinality.
const RECOVERY_STATES: [&str; 5] = ["COMPLETE", "INACTIVE", "RECOVERING", "WAITING", "WAITING_FOR_CLIENTS"];
/// The maximum length of `RecoveryStatus::awaited_targets`, which bounds the length of the evidence.
const MAX_AWAITED_TARGET_COUNT: usize = 64;

/// The progress of a target's recovery after a restart or failover.
#[derive(Clone, Debug, PartialEq)]
pub struct RecoveryStatus {
    /// The `status` value in `recovery_status`, such as `COMPLETE` or `RECOVERING`, or `UNKNOWN`.
    pub status: &'static str,
    /// The maximum remaining duration of the recovery in seconds, from `time_remaining`.
    pub remaining_seconds: Option<u64>,
    /// The number of clients that have reconnected, and the total number of clients.
    pub clients: Option<RecoveryClients>,
    /// The other MDTs that a `WAITING` target waits for, from `non-ready MDTs`.
    pub awaited_targets: Vec<Arc<str>>,
}

/// The client counts of a recovery in progress.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RecoveryClients {
    /// The number of reconnected clients: the numerator of `connected_clients`.
    pub connected_count: u64,
    /// The total number of clients to recover: the denominator of `connected_clients`.
    pub total_count: u64,
}

impl RecoveryStatus {
    /// Parses the `text` of the `recovery_status` of `target_name`. Returns `None` if it has no `status` line.
    pub(super) fn parse_status_file(target_name: &str, text: &str) -> Option<Self> {
        let status = find_field_value(text, "status")?;
        Some(Self {
            status: RECOVERY_STATES.into_iter().find(|known_state| *known_state == status).unwrap_or("UNKNOWN"),
            remaining_seconds: find_field_value(text, "time_remaining").and_then(|seconds| seconds.parse().ok()),
            clients: find_field_value(text, "connected_clients").and_then(parse_client_counts),
            awaited_targets: find_field_value(text, "non-ready MDTs")
                .map_or_default(|indexes| parse_awaited_targets(target_name, indexes)),
        })
    }

    /// Returns whether `status` is `COMPLETE`, or `INACTIVE` (no recovery was required).
    pub fn is_finished(&self) -> bool {
        matches!(self.status, "COMPLETE" | "INACTIVE")
    }

    /// Returns the number of clients that have not reconnected yet.
    pub fn count_missing_clients(&self) -> Option<u64> {
        self.clients.map(|clients| clients.total_count.saturating_sub(clients.connected_count))
    }
}

/// Converts the hexadecimal MDT `indexes` to target names. The list includes the index of `target_name` until that MDT
/// has read its own update log (`lod_show_update_logs_retrievers` in Lustre 2.17.0).
fn parse_awaited_targets(target_name: &str, indexes: &str) -> Vec<Arc<str>> {
    let (fs_name, _) = split_target_name(target_name);
    indexes
        .split_ascii_whitespace()
        .filter_map(|index| u16::from_str_radix(index, 16).ok())
        .map(|index| Arc::from(format!("{fs_name}-MDT{index:04x}")))
        .filter(|name: &Arc<str>| &**name != target_name)
        .take(MAX_AWAITED_TARGET_COUNT)
        .collect()
}

/// Parses `text`, a `connected_clients` value in the format `CONNECTED/TOTAL`.
fn parse_client_counts(text: &str) -> Option<RecoveryClients> {
    let (connected_count, total_count) = text.split_once('/')?;
    Some(RecoveryClients { connected_count: connected_count.parse().ok()?, total_count: total_count.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn awaited_targets_omit_own_index_and_malformed_words(indexes in vec(0..40u16, 0..20)) {
            let list: String = indexes.iter().map(|index| format!(" {index:04x} unknown")).collect();
            let text = format!("status: WAITING\nnon-ready MDTs: {list}\ntime_waited: 9\n");
            let recovery = RecoveryStatus::parse_status_file("my-fs-MDT001a", &text).unwrap();
            let expected = indexes.iter().filter(|&&index| index != 26).map(|index| format!("my-fs-MDT{index:04x}"));
            prop_assert_eq!(recovery.awaited_targets, Vec::from_iter(expected.map(Arc::from)));
        }
    }

    #[test]
    fn recovery_in_progress_parses_remaining_time_and_missing_clients() {
        let text = "status: RECOVERING\ntime_remaining: 95\nconnected_clients: 3/7\n";
        let recovery = RecoveryStatus::parse_status_file("fs-MDT0000", text).unwrap();
        assert!(!recovery.is_finished());
        assert_eq!(recovery.remaining_seconds, Some(95));
        assert_eq!(recovery.count_missing_clients(), Some(4));
    }

    #[test]
    fn unlisted_status_is_unknown_and_missing_status_is_rejected() {
        let expected =
            RecoveryStatus { awaited_targets: Vec::new(), status: "UNKNOWN", remaining_seconds: None, clients: None };
        assert_eq!(RecoveryStatus::parse_status_file("fs-MDT0000", "status: other\n"), Some(expected));
        assert_eq!(RecoveryStatus::parse_status_file("fs-MDT0000", "time_remaining: 95\n"), None);
    }
}
