//! Splits kernel files into lines with `memchr`. Parsing dominates the CPU time of a sample, and `str::lines` with
//! `str::split_once` is several times slower.

use memchr::{memchr, memchr_iter};

/// Returns only the lines that end in a newline. A truncated file can end in a partial number, which would be
/// interpreted as a counter reset.
pub fn split_complete_lines(text: &str) -> impl Iterator<Item = &str> {
    let mut line_start = 0;
    memchr_iter(b'\n', text.as_bytes()).map(move |line_end| {
        let line = &text[line_start..line_end];
        line_start = line_end + 1;
        line
    })
}

/// Returns all lines, including a last line without a newline.
pub fn split_lines(text: &str) -> impl Iterator<Item = &str> {
    let tail_start = text.bytes().rposition(|byte| byte == b'\n').map_or(0, |newline_index| newline_index + 1);
    let tail = &text[tail_start..];
    split_complete_lines(text).chain((!tail.is_empty()).then_some(tail))
}

/// Returns the untrimmed text before and after the first colon of each line that has a colon.
pub fn split_key_value_lines(text: &str) -> impl Iterator<Item = (&str, &str)> {
    split_lines(text).filter_map(|line| {
        let colon_index = memchr(b':', line.as_bytes())?;
        Some((&line[..colon_index], &line[colon_index + 1..]))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn complete_lines_exclude_unterminated_last_line() {
        assert_eq!(Vec::from_iter(split_complete_lines("a\n\nb 12")), ["a", ""]);
    }

    #[test]
    fn key_value_lines_split_at_first_colon() {
        assert_eq!(Vec::from_iter(split_key_value_lines("a: 1:2\nno colon\nb:")), [("a", " 1:2"), ("b", "")]);
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn split_lines_equals_split_terminator(text in "[aé \n]{0,20}") {
            prop_assert_eq!(Vec::from_iter(split_lines(&text)), Vec::from_iter(text.split_terminator('\n')));
        }
    }
}
