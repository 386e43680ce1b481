//! Parses the `import` and `state` files of an osc or mdc, which describe a client's connection to one target.

use std::sync::Arc;

use crate::source::lustre::stats::find_field_value;
use crate::source::text::split_key_value_lines;

/// The known `state` values in `import`. Other values map to `UNKNOWN`, which bounds the label cardinality.
const IMPORT_STATES: [&str; 11] = [
    "FULL",
    "IDLE",
    "NEW",
    "CONNECTING",
    "DISCONN",
    "REPLAY",
    "REPLAY_LOCKS",
    "REPLAY_WAIT",
    "RECOVER",
    "EVICTED",
    "CLOSED",
];

/// The state of a client's connection to one target.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ImportStatus {
    /// The connection state: one of `IMPORT_STATES`, such as `FULL`, or `UNKNOWN`.
    pub state: &'static str,
    /// True if `import_flags` contains `deactive`, which means that an administrator has deactivated the target.
    pub is_deactivated: bool,
    /// The NID of the server that currently serves the target.
    pub server_nid: Option<Arc<str>>,
    /// The number of RPCs of any type that have been sent or are waiting for the connection.
    pub in_flight_count: u64,
    /// The number of RPCs that have timed out. `None` if only the `state` file was readable.
    pub timeout_count: Option<u64>,
    /// The seconds since the last RPC reply, from the `idle` key of Lustre 2.12 and later.
    pub idle_seconds: Option<u64>,
    /// The number of connection attempts, from `connection_attempts`.
    pub connection_attempt_count: Option<u64>,
    /// The value of `generation`, which increases when the import is invalidated.
    pub generation: Option<u64>,
    /// The grant in the reply to the last connection, from `initial_grant`. A read-only mount has none.
    pub initial_grant_bytes: Option<u64>,
    /// The unit in which writes consume grant, from `grant_block_size`.
    pub grant_block_bytes: Option<u64>,
    /// The grant that each extent consumes in addition to its blocks, from `grant_extent_tax`.
    pub grant_extent_tax_bytes: Option<u64>,
}

impl ImportStatus {
    /// Parses the `text` of an `import` file. Returns `None` if `state` is missing or `inflight` is not a number.
    pub fn parse_import_file(text: &str) -> Option<Self> {
        let mut import = Self::default();
        for (key, value) in split_key_value_lines(text) {
            let value = value.trim_ascii();
            match key.trim_ascii_start() {
                "state" => import.state = intern_state(value),
                "import_flags" => import.is_deactivated = has_import_flag(value, "deactive"),
                "initial_grant" => import.initial_grant_bytes = value.parse().ok(),
                "grant_block_size" => import.grant_block_bytes = value.parse().ok(),
                "grant_extent_tax" => import.grant_extent_tax_bytes = value.parse().ok(),
                "connection_attempts" => import.connection_attempt_count = value.parse().ok(),
                "generation" => import.generation = value.parse().ok(),
                "current_connection" => import.server_nid = Some(value.trim_matches('"').into()),
                "idle" => {
                    import.idle_seconds = value.split_ascii_whitespace().next().and_then(|idle| idle.parse().ok());
                }
                "inflight" => import.in_flight_count = value.parse().ok()?,
                "timeouts" => {
                    import.timeout_count = value.parse().ok();
                    // `timeouts` is the last key to parse in `import`.
                    break;
                }
                _ => {}
            }
        }
        (!import.state.is_empty()).then_some(import)
    }

    /// Parses the `text` of a `state` file, which provides only the field `state`.
    pub fn parse_state_file(text: &str) -> Option<Self> {
        Some(Self { state: intern_state(find_field_value(text, "current_state")?), ..Self::default() })
    }

    /// Returns whether `state` is neither `FULL` nor `IDLE` (disconnected because unused), and the import has not been
    /// deactivated by an administrator.
    pub fn is_connection_lost(&self) -> bool {
        !self.is_deactivated && !matches!(self.state, "FULL" | "IDLE")
    }

    /// Returns whether the import needs a connection and has none. In the recovery states, the server has answered.
    pub fn is_unreachable(&self) -> bool {
        !self.is_deactivated && matches!(self.state, "NEW" | "CONNECTING" | "DISCONN")
    }

    /// Returns `in_flight_count` without the import's own reconnection RPC, or 0 if `is_deactivated` is true.
    pub fn count_outstanding_rpcs(&self) -> u64 {
        if self.is_deactivated {
            return 0;
        }
        match self.state {
            "CONNECTING" | "REPLAY" | "REPLAY_LOCKS" | "REPLAY_WAIT" => self.in_flight_count.saturating_sub(1),
            _ => self.in_flight_count,
        }
    }
}

/// Returns whether the list `flags` contains `name`. Lustre 2.17.0 prints a flag as `deactive`, and 2.18.0 as
/// `IMPF_DEACTIVE` (`obd_import_flags2str`).
fn has_import_flag(flags: &str, name: &str) -> bool {
    flags.split([' ', ',', '[', ']']).any(|flag| flag.strip_prefix("IMPF_").unwrap_or(flag).eq_ignore_ascii_case(name))
}

fn intern_state(state: &str) -> &'static str {
    IMPORT_STATES.into_iter().find(|known_state| *known_state == state).unwrap_or("UNKNOWN")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn complete_import_file_parses_all_fields() {
        let text = "import:\n    state: FULL\n    import_flags: [ deactive, pingable ]\n    connection:\n       \
                    current_connection: \"fd00::1@tcp\"\n       idle: 7 sec\n    rpcs:\n       inflight: 3\n       \
                    timeouts: 2\n";
        let expected = ImportStatus {
            state: "FULL",
            is_deactivated: true,
            server_nid: Some("fd00::1@tcp".into()),
            in_flight_count: 3,
            timeout_count: Some(2),
            idle_seconds: Some(7),
            connection_attempt_count: Some(4),
            generation: Some(5),
            initial_grant_bytes: Some(0),
            grant_block_bytes: Some(4096),
            grant_extent_tax_bytes: Some(24576),
        };
        let connection_lines = "initial_grant: 0\ngrant_block_size: 4096\ngrant_extent_tax: 24576\n\
                                connection_attempts: 4\ngeneration: 5\n";
        assert_eq!(ImportStatus::parse_import_file(&[connection_lines, text].concat()), Some(expected));
    }

    #[test]
    fn import_flag_matches_both_spellings_and_only_whole_names() {
        let lists = ["[ invalid, deactive ]", "[IMPF_DEACTIVE]", "[ IMPF_INVALID, not_deactive ]", "[  ]"];
        assert_eq!(lists.map(|flags| has_import_flag(flags, "deactive")), [true, true, false, false]);
    }

    #[test]
    fn import_file_without_state_or_with_invalid_count_is_rejected() {
        assert_eq!(ImportStatus::parse_import_file("inflight: 3\n"), None);
        assert_eq!(ImportStatus::parse_import_file("state: FULL\ninflight: x\n"), None);
    }

    #[test]
    fn state_file_with_unlisted_state_returns_unknown() {
        assert_eq!(ImportStatus::parse_state_file("current_state: DISCONN\n").unwrap().state, "DISCONN");
        assert_eq!(ImportStatus::parse_state_file("current_state: other\n").unwrap().state, "UNKNOWN");
    }

    #[test]
    fn import_state_and_deactivation_determine_connection_loss_and_outstanding_rpc_count() {
        for (state, is_deactivated, expected_lost, expected_count) in [
            ("FULL", false, false, 3),
            ("IDLE", false, false, 3),
            ("DISCONN", false, true, 3),
            ("CONNECTING", false, true, 2),
            ("DISCONN", true, false, 0),
        ] {
            let import = ImportStatus { state, is_deactivated, in_flight_count: 3, ..ImportStatus::default() };
            assert_eq!(import.is_connection_lost(), expected_lost, "is_connection_lost for {import:?}");
            assert_eq!(import.count_outstanding_rpcs(), expected_count, "outstanding RPC count for {import:?}");
        }
    }
}
