//! Computes the counter deltas between successive reads of one `stats` file, and detects counter resets.

use compact_str::CompactString;
use memchr::memchr;

use super::parse::parse_counter_line;
use super::table::{CountAndSum, MAX_LINE_COUNT, StatsLine, StatsTable};
use crate::source::lustre::paths::LustreFile;
use crate::source::text::split_complete_lines;
use crate::source::{ReadContext, SourceError};

/// The initial capacity of the vector of parsed lines, which avoids reallocation for the `stats` of an osc or mdc.
const TYPICAL_LINE_COUNT: usize = 32;

/// The previous values of one device's `stats` file. A tracker stores line indices of the table passed as `totals`,
/// so every call must pass the same table.
#[derive(Clone, Debug, Default)]
pub struct StatsDeltaTracker {
    /// The `start_time` header, which changes when the file is cleared. Present from Lustre 2.15.
    start_time: Option<CompactString>,
    /// The counter values of the previous read, indexed by `StatsTable` line index.
    previous_values: Vec<CountAndSum>,
}

/// A counter value from the current read, with its line index in the `StatsTable`.
struct IndexedCounterValue {
    line_index: usize,
    value: CountAndSum,
}

impl StatsDeltaTracker {
    /// Parses `file`, and adds the increases since the previous call to `totals`.
    pub fn accumulate_file(
        &mut self,
        context: &mut ReadContext,
        file: &LustreFile,
        totals: &mut StatsTable,
    ) -> Result<(), SourceError> {
        let mut values = Vec::with_capacity(TYPICAL_LINE_COUNT);
        let mut start_time = None;
        let mut has_header = false;
        for line in split_complete_lines(&file.text) {
            if let Some(bracket_index) = memchr(b'[', line.as_bytes()) {
                let parsed = parse_counter_line(&line[..bracket_index], &line[bracket_index + 1..]);
                if let Some(parsed) = &parsed {
                    values.extend(index_counter_line(&parsed.line, &values, totals));
                }
                if parsed.is_none_or(|parsed| parsed.has_invalid_sum) {
                    context.record_unparsable_line(&file.path, line);
                }
            } else if let Some(time) = line.strip_prefix("start_time") {
                let time = time.trim_ascii();
                start_time = Some(time.strip_suffix(" secs.nsecs").unwrap_or(time));
            } else {
                has_header |= line.starts_with("snapshot_time");
            }
        }
        if !has_header && values.is_empty() {
            return Err(SourceError::from_unparsable_file(&file.path));
        }
        let was_cleared = match (start_time, self.start_time.as_deref()) {
            (Some(current), Some(previous)) => current != previous,
            // Without a `start_time` header, a file that has no counter lines indicates a counter reset.
            (None, None) => values.is_empty(),
            _ => false,
        };
        if let Some(time) = start_time
            && (was_cleared || self.start_time.is_none())
        {
            self.start_time = Some(time.into());
        }
        self.add_increases(&values, was_cleared, totals);
        Ok(())
    }

    /// Adds the deltas of `lines` since the previous call to `totals`. `lines` is parsed from a file other than
    /// `stats`.
    pub fn accumulate_lines(&mut self, lines: &[StatsLine], totals: &mut StatsTable) {
        let mut values = Vec::new();
        for line in lines {
            values.extend(index_counter_line(line, &values, totals));
        }
        self.add_increases(&values, false, totals);
    }

    fn add_increases(&mut self, values: &[IndexedCounterValue], was_cleared: bool, totals: &mut StatsTable) {
        self.previous_values.resize(totals.count_lines(), CountAndSum::default());
        // Lustre resets all lines of a `stats` file together, so a decrease of any `count` means that all were reset to
        // 0.
        let has_decreased =
            values.iter().any(|current| current.value.count < self.previous_values[current.line_index].count);
        if was_cleared || has_decreased {
            self.previous_values.fill(CountAndSum::default());
        }
        for &IndexedCounterValue { line_index, value } in values {
            let previous = &mut self.previous_values[line_index];
            totals.add_to_line(line_index, value.saturating_sub(*previous));
            *previous = CountAndSum { count: value.count, sum: value.sum.max(previous.sum) };
        }
    }
}

/// Looks up or inserts `line` in `totals`. Returns `None` if `totals` or `preceding_values` would exceed
/// [`MAX_LINE_COUNT`] lines.
fn index_counter_line(
    line: &StatsLine,
    preceding_values: &[IndexedCounterValue],
    totals: &mut StatsTable,
) -> Option<IndexedCounterValue> {
    if preceding_values.len() >= MAX_LINE_COUNT {
        return None;
    }
    let index_hint = preceding_values.last().map_or(0, |preceding| preceding.line_index + 1);
    Some(IndexedCounterValue { line_index: totals.find_or_insert_line(line, index_hint)?, value: line.value })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::SourceHealth;
    use crate::source::lustre::test_support::{create_root_fs, run_source};
    use crate::util::create_proptest_config;

    /// Accumulates `texts` as successive reads of one file. Returns the totals and the health after the last read.
    fn accumulate_texts(texts: &[impl AsRef<str>]) -> (StatsTable, SourceHealth) {
        let mut tracker = StatsDeltaTracker::default();
        let mut totals = StatsTable::default();
        let mut health = SourceHealth::default();
        for text in texts {
            let file = LustreFile { path: "stats".into(), text: text.as_ref().into() };
            (_, health) = run_source(&mut create_root_fs(&[]), 0.0, |context| {
                tracker.accumulate_file(context, &file, &mut totals)
            });
        }
        (totals, health)
    }

    #[test]
    fn decreased_count_resets_all_lines() {
        let (totals, _) = accumulate_texts(&[
            "a 10 samples [reqs]\nb 10 samples [reqs]\n",
            "a 2 samples [reqs]\nb 11 samples [reqs]\n",
        ]);
        assert_eq!([totals.get("a").count, totals.get("b").count], [12, 21]);
    }

    #[test]
    fn start_time_resets_counts_only_if_changed() {
        for (start_time, expected_count) in [("1.0 secs.nsecs", 15), ("1.0", 15), ("2.0 secs.nsecs", 25)] {
            let (totals, _) = accumulate_texts(&[
                "start_time 1.0 secs.nsecs\na 10 samples [reqs]\n",
                &format!("start_time {start_time}\na 15 samples [reqs]\n"),
            ]);
            assert_eq!(totals.get("a").count, expected_count, "total count with start_time {start_time}");
        }
    }

    #[test]
    fn header_only_file_without_start_time_resets_counts() {
        let (totals, _) = accumulate_texts(&["a 10 samples [reqs]\n", "snapshot_time 1.0\n", "a 15 samples [reqs]\n"]);
        assert_eq!(totals.get("a").count, 25);
    }

    #[test]
    fn truncated_last_line_is_not_counted_as_reset() {
        let text = "a 1 samples [reqs]\nb 5 samples [bytes] 1 1 5000\n";
        let (totals, _) = accumulate_texts(&[text, &text[..text.len() - 3], text]);
        assert_eq!(totals.get("b"), CountAndSum { count: 5, sum: Some(5000) });
    }

    #[test]
    fn malformed_line_is_recorded_and_valid_lines_are_counted() {
        let (totals, health) = accumulate_texts(&["a x samples [reqs]\nb 5 samples [reqs]\n"]);
        assert_eq!(totals.get("b").count, 5);
        assert_eq!(health.bad_line_count, 1);
        assert_eq!(health.error, None);
    }

    #[test]
    fn empty_file_is_unparsable() {
        let (_, health) = accumulate_texts(&[""]);
        assert_eq!(health.error.as_deref(), Some(&SourceError::from_unparsable_file("stats")));
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn totals_across_clears_equal_sum_of_increases(
            steps in prop::collection::vec((0..1000u64, any::<bool>()), 1..20),
        ) {
            let mut start_time = 0;
            let mut count = 0;
            let mut texts = Vec::new();
            for &(increase, is_cleared) in &steps {
                if is_cleared {
                    start_time += 1;
                    count = 0;
                }
                count += increase;
                texts.push(format!("start_time {start_time}\na {count} samples [bytes] 1 1 {}\n", count * 3));
            }
            let expected_count = steps.iter().map(|(increase, _)| increase).sum();
            let (totals, _) = accumulate_texts(&texts);
            prop_assert_eq!(totals.get("a"), CountAndSum { count: expected_count, sum: Some(expected_count * 3) });
        }
    }
}
