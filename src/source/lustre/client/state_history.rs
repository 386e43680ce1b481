//! Parses the `state_history` in the `state` file of an osc or mdc, which lists the last states of the import.

use crate::source::text::split_lines;

/// The number of entries that Lustre retains (`IMP_STATE_HIST_LEN` in 2.17.0).
pub const MAX_HISTORY_LENGTH: usize = 16;

/// The events in one `state_history`.
#[derive(Debug, Default, PartialEq)]
pub struct StateHistory {
    /// The Unix time in seconds of each `EVICTED` entry, the oldest first. At most [`MAX_HISTORY_LENGTH`] values.
    pub eviction_times: Vec<i64>,
    /// Whether a `DISCONN` entry follows the last `FULL` or `IDLE` entry. An unused import passes through `CONNECTING`
    /// on its way to and from `IDLE`, but never through `DISCONN`.
    pub has_failed_connection: bool,
}

impl StateHistory {
    /// Parses the lines ` - [ UNIX_TIME, STATE ]` of `text` (`lprocfs_state_seq_show` in Lustre 2.17.0), and skips all
    /// other lines.
    pub fn parse_state_file(text: &str) -> Self {
        let mut history = Self::default();
        for (unix_seconds, state) in split_lines(text).filter_map(parse_history_entry) {
            match state {
                "EVICTED" if history.eviction_times.len() < MAX_HISTORY_LENGTH => {
                    history.eviction_times.push(unix_seconds);
                }
                "DISCONN" => history.has_failed_connection = true,
                "FULL" | "IDLE" => history.has_failed_connection = false,
                _ => {}
            }
        }
        history
    }
}

fn parse_history_entry(line: &str) -> Option<(i64, &str)> {
    let entry = line.trim_ascii().strip_prefix('-')?.trim_ascii_start().strip_prefix('[')?.strip_suffix(']')?;
    let (unix_seconds, state) = entry.split_once(',')?;
    Some((unix_seconds.trim_ascii().parse().ok()?, state.trim_ascii()))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn connection_has_failed_only_after_disconnection() {
        for (states, expected) in [
            (["FULL", "DISCONN", "CONNECTING"], true),
            (["DISCONN", "FULL", "CONNECTING"], false),
            (["DISCONN", "IDLE", "CONNECTING"], false),
        ] {
            let text = states.map(|state| format!(" - [ 7, {state} ]\n")).concat();
            assert_eq!(StateHistory::parse_state_file(&text).has_failed_connection, expected, "{states:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn malformed_lines_do_not_affect_eviction_times(
            entries in vec((0..i64::MAX, any::<bool>(), "[^\n\\]]{0,20}"), 0..=MAX_HISTORY_LENGTH),
        ) {
            let mut text = String::from("current_state: EVICTED\nstate_history:\n");
            for (time, is_eviction, malformed_line) in &entries {
                let state = if *is_eviction { "EVICTED" } else { "FULL" };
                text += &format!(" - [ {time}, {state} ]\n - [{malformed_line}\n");
            }
            let expected = Vec::from_iter(entries.iter().filter(|entry| entry.1).map(|entry| entry.0));
            prop_assert_eq!(StateHistory::parse_state_file(&text).eviction_times, expected);
        }
    }
}
