//! Parses the lines of `stats` files (`NAME COUNT samples [UNIT] MIN MAX SUM SUMSQ`) and of `key: value` files.

use super::table::{CountAndSum, StatsLine, StatsUnit};
use crate::source::text::split_lines;

/// A parsed counter line of a `stats` file, and the validity of its `SUM` column.
#[derive(Debug, PartialEq)]
pub(super) struct ParsedCounterLine<'a> {
    pub line: StatsLine<'a>,
    /// Whether the `SUM` column is present but is not a `u64`, as after an overflow. The count is still valid.
    pub has_invalid_sum: bool,
}

/// Parses a counter line from `head` and `tail`, the text before and after its first `[`.
pub(super) fn parse_counter_line<'a>(head: &'a str, tail: &str) -> Option<ParsedCounterLine<'a>> {
    // `head` is parsed from the right, because up to Lustre 2.14 some names contain spaces.
    let head = head.strip_suffix(" samples ")?;
    let space_index = head.bytes().rposition(|byte| byte == b' ')?;
    let name = head[..space_index].trim_ascii();
    let count = head[space_index + 1..].parse().ok()?;

    let bracket_index = tail.bytes().position(|byte| byte == b']')?;
    let unit = if tail.starts_with("usec") { StatsUnit::Microseconds } else { StatsUnit::Other };
    let sum_column = tail[bracket_index + 1..].split_ascii_whitespace().nth(2);
    let sum = sum_column.and_then(|column| column.parse().ok());
    Some(ParsedCounterLine {
        line: StatsLine { name, unit, value: CountAndSum { count, sum } },
        has_invalid_sum: sum_column.is_some() && sum.is_none(),
    })
}

/// Iterates over the counter lines of the `stats` file `text`, and skips all other lines.
pub fn iter_counter_lines(text: &str) -> impl Iterator<Item = StatsLine<'_>> {
    split_lines(text).filter_map(|line| {
        let (head, tail) = line.split_once('[')?;
        Some(parse_counter_line(head, tail)?.line)
    })
}

/// Returns the value of the first line of `text` that has the form `key: value`, at any indentation.
pub fn find_field_value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    split_lines(text).find_map(|line| Some(line.trim_ascii_start().strip_prefix(key)?.strip_prefix(':')?.trim_ascii()))
}

/// Returns whether the line `name` in a server's or a job's statistics must be excluded from request counts.
/// Lines such as `samedir_rename` are subsets of `rename`, and `prealloc` does not count client requests.
pub fn is_redundant_operation(name: &str) -> bool {
    (name.contains("rename") && name != "rename") || name == "prealloc"
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(line: &str) -> Option<ParsedCounterLine<'_>> {
        let (head, tail) = line.split_once('[')?;
        parse_counter_line(head, tail)
    }

    #[test]
    fn valid_counter_line_parses_name_unit_count_and_sum() {
        for (text, name, unit, count, sum) in [
            ("ost_read   3 samples [usecs] 10 50 90 3500", "ost_read", StatsUnit::Microseconds, 3, Some(90)),
            ("req_waittime 2 samples [usec] 1 4 5", "req_waittime", StatsUnit::Microseconds, 2, Some(5)),
            ("read_bytes 1 samples [bytes] 8 8 8", "read_bytes", StatsUnit::Other, 1, Some(8)),
            ("zero size window  7 samples [pages]", "zero size window", StatsUnit::Other, 7, None),
        ] {
            let line = StatsLine { name, unit, value: CountAndSum { count, sum } };
            assert_eq!(parse_line(text), Some(ParsedCounterLine { line, has_invalid_sum: false }));
        }
    }

    #[test]
    fn negative_sum_is_flagged_and_count_is_retained() {
        let parsed = parse_line("read_bytes 4 samples [bytes] 1 2 -3").unwrap();
        assert!(parsed.has_invalid_sum);
        assert_eq!(parsed.line.value, CountAndSum { count: 4, sum: None });
    }

    #[test]
    fn malformed_counter_line_is_rejected() {
        for text in ["open x samples [reqs]", "open 1 [reqs]", "open 1 samples [reqs", "1 samples [reqs]"] {
            assert_eq!(parse_line(text), None, "parse result for line {text:?}");
        }
    }

    #[test]
    fn field_lookup_requires_exact_key_match() {
        let text = "status_flags: 1\n    status:  COMPLETE \n";
        assert_eq!(find_field_value(text, "status"), Some("COMPLETE"));
        assert_eq!(find_field_value(text, "flags"), None);
    }

    #[test]
    fn rename_subtypes_and_prealloc_are_redundant() {
        let names = ["rename", "samedir_rename", "prealloc", "open"];
        assert_eq!(names.map(is_redundant_operation), [false, true, true, false]);
    }
}
