//! Parses `io_latency_stats`, and yields the 99th percentile of the latency between two reads.
//!
//! An osc has the file from Lustre 2.17.0 (`obd_io_latency_stats_seq_show`), and `osd-ldiskfs` from 2.18.0. In 2.18.0
//! all counts are multiplied by 1.024, which does not affect a percentile.

use std::sync::Arc;

use crate::source::text::split_complete_lines;
use crate::util::ReadWrite;

/// The number of buckets (`OBD_HIST_MAX`). Bucket `i` counts the latencies up to `2^i` units.
const BUCKET_COUNT: usize = 32;
/// The unit that the file labels `us`. Lustre shifts nanoseconds right by 10 bits.
const UNIT_SECONDS: f64 = 1.024e-6;
/// One in this many requests may exceed the tail latency.
const TAIL_DIVISOR: u64 = 100;

/// The request counts by latency bucket, summed over all request sizes.
type LatencyBuckets = ReadWrite<[u64; BUCKET_COUNT]>;

/// The last read of one `io_latency_stats` file.
#[derive(Clone, Debug, Default)]
pub struct TailLatencyTracker {
    /// The upper bound in seconds of the bucket that contains the 99th percentile of the requests between the last two
    /// reads. `None` without such requests.
    pub tail_seconds: ReadWrite<Option<f64>>,
    previous_buckets: Option<Arc<LatencyBuckets>>,
}

impl TailLatencyTracker {
    /// Updates `tail_seconds` from the `text` of the file, which is `None` if the file is unreadable.
    pub fn update_from_text(&mut self, text: Option<&str>) {
        let current = text.and_then(parse_latency_buckets).map(Arc::new);
        let previous = std::mem::replace(&mut self.previous_buckets, current);
        self.tail_seconds = match (previous, &self.previous_buckets) {
            (Some(previous), Some(current)) => (*previous).zip_with(**current, compute_tail_seconds),
            _ => ReadWrite::default(),
        };
    }
}

/// Returns `None` if no count has increased, or if a count has decreased because the statistics were cleared.
fn compute_tail_seconds(previous: [u64; BUCKET_COUNT], mut counts: [u64; BUCKET_COUNT]) -> Option<f64> {
    for (count, previous_count) in counts.iter_mut().zip(previous) {
        *count = count.checked_sub(previous_count)?;
    }
    let max_tail_count = counts.into_iter().fold(0, u64::saturating_add) / TAIL_DIVISOR;
    let mut tail_count = 0u64;
    let index = counts.iter().rposition(|&count| {
        tail_count = tail_count.saturating_add(count);
        tail_count > max_tail_count
    })?;
    Some((1u64 << index) as f64 * UNIT_SECONDS)
}

/// Sums lines such as `rd_4K: { 512us: 3, 1024us: 1, }`. Returns `None` if `text` lacks the title or is truncated.
fn parse_latency_buckets(text: &str) -> Option<LatencyBuckets> {
    if !text.starts_with("io_latency_by_size:") || !text.ends_with('\n') {
        return None;
    }
    let mut buckets = LatencyBuckets::default();
    for (name, entries) in split_complete_lines(text).filter_map(|line| line.split_once('{')) {
        let counts = match name.trim_ascii_start().split_once('_') {
            Some(("rd", _)) => &mut buckets.read,
            Some(("wr", _)) => &mut buckets.write,
            _ => continue,
        };
        for (index, count) in entries.trim_end_matches(['}', ' ']).split(',').filter_map(parse_bucket_entry) {
            counts[index] = counts[index].saturating_add(count);
        }
    }
    Some(buckets)
}

/// Parses `LOWER_BOUNDus: COUNT` into the bucket index and the count. The label of bucket `i` is `2^(i-1)`, or 0.
fn parse_bucket_entry(entry: &str) -> Option<(usize, u64)> {
    let (lower_bound, count) = entry.split_once("us:")?;
    let index = lower_bound.trim_ascii().parse::<u32>().ok()?.checked_ilog2().map_or(0, |exponent| exponent + 1);
    Some(((index as usize).min(BUCKET_COUNT - 1), count.trim_ascii().parse().ok()?))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn update_tracker(tracker: &mut TailLatencyTracker, lines: &str) -> ReadWrite<Option<f64>> {
        tracker.update_from_text(Some(&format!("io_latency_by_size:\nsnapshot_time: 1.0\n{lines}")));
        tracker.tail_seconds.map(|seconds| seconds.map(|seconds| (seconds / UNIT_SECONDS).round()))
    }

    #[test]
    fn tail_covers_only_requests_since_previous_read() {
        let mut tracker = TailLatencyTracker::default();
        for (lines, expected_read, expected_write) in [
            ("rd_4K: { 65536us: 50, }\n", None, None),
            ("rd_4K: { 512us: 99, 65536us: 51, }\nwr_4K: { uninit }\n", Some(1024.0), None),
            (
                "rd_4K: { 512us: 197, 65536us: 51, }\nrd_8K: { 4096us: 2, }\nwr_4K: { 0us: 1 }\n",
                Some(8192.0),
                Some(1.0),
            ),
            ("rd_4K: { 512us: 1, }\n", None, None),
            ("rd_4K: { 512us: 5", None, None),
        ] {
            assert_eq!(update_tracker(&mut tracker, lines), ReadWrite::new(expected_read, expected_write), "{lines}");
        }
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn counts_are_summed_over_sizes_despite_malformed_lines(
            rows in vec((1..BUCKET_COUNT, 0..1u64 << 40, "[^\n_]{0,20}"), 0..20),
        ) {
            let mut text = String::from("io_latency_by_size:\n");
            let mut expected = LatencyBuckets::default();
            for (index, count, malformed_line) in rows {
                text += &format!("wr_{index}K: {{ {}us: {count}, xus: 1, }}\n{malformed_line}\n", 1u32 << (index - 1));
                expected.write[index] += count;
            }
            prop_assert_eq!(parse_latency_buckets(&text), Some(expected));
        }
    }
}
