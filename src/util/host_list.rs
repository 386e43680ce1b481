//! Expands a host list in Slurm's syntax, such as `node[01-16],login1`.

/// Bounds the memory of a host list, which is expanded to one string per host.
const MAX_HOST_COUNT: u64 = 65_536;
/// The maximum length of one bound of a range in a host list, including leading zeros.
const MAX_RANGE_DIGITS: usize = 20;

/// The reason why a host list cannot be expanded.
#[derive(Debug, thiserror::Error)]
pub enum HostListError {
    /// The text is not a host list.
    #[error("expected a host list such as node[01-16],login1")]
    InvalidSyntax,
    /// The list has this number of names, which is too many.
    #[error("the host list expands to {0} names, which exceeds the limit of {MAX_HOST_COUNT}")]
    TooManyHosts(u64),
}

/// Returns the names in the host list `text`, which may be empty.
pub fn expand_host_list(text: &str) -> Result<Vec<String>, HostListError> {
    if text.is_empty() {
        return Ok(Vec::new());
    }
    let host_count = count_hosts(text).ok_or(HostListError::InvalidSyntax)?;
    if host_count > MAX_HOST_COUNT {
        return Err(HostListError::TooManyHosts(host_count));
    }
    hostlist_parser::parse(text).map_err(|_| HostListError::InvalidSyntax)
}

/// Counts the names in the host list `text` without expanding it. A pattern's count is the product of its bracket
/// sizes.
fn count_hosts(text: &str) -> Option<u64> {
    let mut finished_patterns_count = 0u64;
    let mut current_pattern_count = 1u64;
    for segment in text.split(']') {
        let (literal, ranges) = segment.split_once('[').unwrap_or((segment, "1"));
        for _ in literal.matches(',') {
            finished_patterns_count = finished_patterns_count.saturating_add(current_pattern_count);
            current_pattern_count = 1;
        }
        current_pattern_count = current_pattern_count.saturating_mul(count_range_values(ranges)?);
    }
    Some(finished_patterns_count.saturating_add(current_pattern_count))
}

/// Counts the numbers in the content of one bracket, such as `1,5-6`.
fn count_range_values(ranges: &str) -> Option<u64> {
    let parse_bound = |text: &str| if text.len() <= MAX_RANGE_DIGITS { text.trim().parse::<u64>().ok() } else { None };
    let mut value_count = 0u64;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        value_count = value_count.saturating_add(parse_bound(first)?.abs_diff(parse_bound(last)?)).saturating_add(1);
    }
    Some(value_count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_count_equals_length_of_expanded_list() {
        for (text, expected) in
            [("a", 1), ("a,b[01-16],c", 18), ("r[1-3]n[1,5-6],s[9-8].x", 11), ("n[1-256]x[1-256]", 65_536)]
        {
            assert_eq!(count_hosts(text), Some(expected), "count_hosts for the host list {text:?}");
            assert_eq!(
                expand_host_list(text).unwrap().len() as u64,
                expected,
                "expanded length of the host list {text:?}"
            );
        }
    }
}
