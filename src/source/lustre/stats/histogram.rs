//! Parses the read/write histograms in `rpc_stats` and `brw_stats`.

use crate::util::ReadWrite;

/// One bucket of a read/write histogram in `rpc_stats` or `brw_stats`.
#[derive(Debug, PartialEq)]
pub struct HistogramRow {
    /// The inclusive upper bound, in the unit of the histogram.
    pub upper_bound: u64,
    /// The number of reads and of writes in this bucket.
    pub counts: ReadWrite<u64>,
}

/// Returns the rows that follow the first line starting with `title`, up to the first line that is not a row.
pub fn parse_histogram_rows<'a>(text: &'a str, title: &'a str) -> impl Iterator<Item = HistogramRow> + 'a {
    text.lines().skip_while(move |line| !line.starts_with(title)).skip(1).map_while(parse_histogram_row)
}

/// Parses `BOUND: READS % CUM% | WRITES % CUM%`, where `BOUND` may have a binary suffix such as `K` or `M`.
fn parse_histogram_row(line: &str) -> Option<HistogramRow> {
    let (bound, columns) = line.split_once(':')?;
    let (read_columns, write_columns) = columns.split_once('|')?;
    let parse_count = |columns: &str| columns.split_ascii_whitespace().next()?.parse().ok();
    Some(HistogramRow {
        upper_bound: parse_size::Config::new().with_binary().parse_size(bound.trim()).ok()?,
        counts: ReadWrite::new(parse_count(read_columns)?, parse_count(write_columns)?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "other title\n1: 9 0 0 | 9 0 0\n\ndisk I/O size  ios % cum % | ios % cum %\n\
                        4K:\t1 25 25 | 2 33 33\n1M:\t3 75 100 | 4 66 100\n\nlast title\n1: 8 0 0 | 8 0 0\n";

    #[test]
    fn section_with_binary_suffixes_ends_at_blank_line() {
        assert_eq!(
            Vec::from_iter(parse_histogram_rows(TEXT, "disk I/O size")),
            [
                HistogramRow { upper_bound: 4096, counts: ReadWrite::new(1, 2) },
                HistogramRow { upper_bound: 1 << 20, counts: ReadWrite::new(3, 4) },
            ]
        );
    }

    #[test]
    fn missing_section_has_no_rows() {
        assert_eq!(parse_histogram_rows(TEXT, "pages per rpc").count(), 0);
    }
}
