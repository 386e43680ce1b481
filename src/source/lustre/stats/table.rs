//! Stores the accumulated counters of `stats` files by line name.

use std::sync::Arc;

use compact_str::CompactString;

use crate::util::ReadWrite;

/// The maximum number of lines in a `StatsTable`. The limit exceeds the `stats` line count of every Lustre release, and
/// bounds the memory usage for a corrupt file.
pub(super) const MAX_LINE_COUNT: usize = 128;

/// The `COUNT` and `SUM` columns of a `stats` line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CountAndSum {
    /// The number of samples, from the `COUNT` column.
    pub count: u64,
    /// The sum of the sample values, from the `SUM` column. `None` if the line has no `SUM` column or the sum has
    /// overflowed.
    pub sum: Option<u64>,
}

/// The unit of the `SUM` column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatsUnit {
    /// The unit column is `[usec]` or `[usecs]`.
    Microseconds,
    /// Any other unit, such as bytes, pages or requests.
    Other,
}

/// One line of a `stats` file or of a [`StatsTable`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StatsLine<'a> {
    /// The counter name, from the first column of the `stats` line.
    pub name: &'a str,
    /// The unit of `value.sum`.
    pub unit: StatsUnit,
    /// The values of the `COUNT` and `SUM` columns.
    pub value: CountAndSum,
}

/// Counters by line name. Lines are only appended, so the index of a line never changes.
#[derive(Clone, Debug, Default)]
pub struct StatsTable {
    /// The name and unit of each line. Clones share this `Arc`, because each sample clones the tables that it updates
    /// and lines are rarely appended.
    descriptors: Arc<[StatsLineDescriptor]>,
    /// One value for each of `descriptors`.
    values: Vec<CountAndSum>,
}

#[derive(Clone, Debug)]
struct StatsLineDescriptor {
    name: CompactString,
    unit: StatsUnit,
    /// For the latency line of one RPC type, the byte offset of the operation in `name`, such as 4 for `ost_read`.
    operation_offset: Option<u16>,
}

impl CountAndSum {
    /// Returns `sum`, or 0 if `sum` is `None`.
    pub fn get_sum_or_zero(self) -> u64 {
        self.sum.unwrap_or(0)
    }

    /// Converts `sum` from microseconds to seconds.
    pub fn to_seconds(self) -> Option<f64> {
        self.sum.map(|microseconds| microseconds as f64 / 1e6)
    }

    /// Adds `other`, saturating at `u64::MAX`. The result has a sum if either operand has one.
    pub fn saturating_add(self, other: Self) -> Self {
        let sum = match (self.sum, other.sum) {
            (None, None) => None,
            _ => Some(self.get_sum_or_zero().saturating_add(other.get_sum_or_zero())),
        };
        Self { count: self.count.saturating_add(other.count), sum }
    }

    /// Subtracts `other`, saturating at 0. The result has a sum if `self` has one.
    pub fn saturating_sub(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_sub(other.count),
            sum: self.sum.map(|sum| sum.saturating_sub(other.get_sum_or_zero())),
        }
    }
}

impl StatsLineDescriptor {
    fn new(name: &str, unit: StatsUnit) -> Self {
        // Lines with the prefix `req`, such as `req_waittime`, aggregate all RPC types and have no operation name.
        let operation_offset = match name.split_once('_') {
            Some((prefix, _)) if prefix != "req" && unit == StatsUnit::Microseconds => {
                u16::try_from(prefix.len() + 1).ok()
            }
            _ => None,
        };
        Self { name: name.into(), unit, operation_offset }
    }
}

impl StatsTable {
    /// Iterates over the lines whose value differs from `CountAndSum::default()`.
    pub fn iter_lines(&self) -> impl Iterator<Item = StatsLine<'_>> {
        self.iter_nondefault_entries().map(|(descriptor, value)| StatsLine {
            name: &descriptor.name,
            unit: descriptor.unit,
            value,
        })
    }

    /// Returns whether the value of every line equals `CountAndSum::default()`.
    pub fn is_empty(&self) -> bool {
        self.iter_nondefault_entries().next().is_none()
    }

    /// Returns the value of the line `name`. Lustre prints a line only after its first event, so a missing line has a
    /// count and a sum of 0.
    pub fn get(&self, name: &str) -> CountAndSum {
        match self.find_line_index(name).map(|index| self.values[index]) {
            Some(value) if value != CountAndSum::default() => value,
            _ => CountAndSum { count: 0, sum: Some(0) },
        }
    }

    /// Returns the lines `read_bytes` and `write_bytes`, whose sums are in bytes.
    pub fn get_data_bytes(&self) -> ReadWrite<CountAndSum> {
        ReadWrite::new(self.get("read_bytes"), self.get("write_bytes"))
    }

    /// Iterates over the per-RPC latency lines. Yields the operation name, such as `read` for `ost_read`, with the RPC
    /// count and the total duration in microseconds.
    pub fn iter_timed_rpcs(&self) -> impl Iterator<Item = (&str, CountAndSum)> {
        self.iter_nondefault_entries()
            .filter_map(|(descriptor, value)| Some((&descriptor.name[descriptor.operation_offset?.into()..], value)))
    }

    /// Adds each line of `other` to the line of the same name.
    pub fn add_table(&mut self, other: &Self) {
        for (index_hint, line) in other.iter_lines().enumerate() {
            if let Some(index) = self.find_or_insert_line(&line, index_hint) {
                self.add_to_line(index, line.value);
            }
        }
    }

    /// Returns the number of line indices, including those of lines without a value.
    pub(super) fn count_lines(&self) -> usize {
        self.values.len()
    }

    pub(super) fn add_to_line(&mut self, index: usize, increase: CountAndSum) {
        self.values[index] = self.values[index].saturating_add(increase);
    }

    /// Returns the index for `line.name`, and appends an empty line if the name is new. Returns `None` if the table
    /// already has [`MAX_LINE_COUNT`] lines. `index_hint` is checked first, which usually avoids a linear search
    /// because the line order of a `stats` file is stable.
    pub(super) fn find_or_insert_line(&mut self, line: &StatsLine, index_hint: usize) -> Option<usize> {
        if self.descriptors.get(index_hint).is_some_and(|descriptor| descriptor.name == line.name) {
            return Some(index_hint);
        }
        if let Some(index) = self.find_line_index(line.name) {
            return Some(index);
        }
        if self.values.len() >= MAX_LINE_COUNT {
            return None;
        }
        let descriptor = StatsLineDescriptor::new(line.name, line.unit);
        self.descriptors = self.descriptors.iter().cloned().chain([descriptor]).collect();
        self.values.push(CountAndSum::default());
        Some(self.values.len() - 1)
    }

    fn find_line_index(&self, name: &str) -> Option<usize> {
        self.descriptors.iter().position(|descriptor| descriptor.name == name)
    }

    fn iter_nondefault_entries(&self) -> impl Iterator<Item = (&StatsLineDescriptor, CountAndSum)> {
        self.descriptors.iter().zip(self.values.iter().copied()).filter(|(_, value)| *value != CountAndSum::default())
    }
}

#[cfg(test)]
impl StatsTable {
    /// Creates a table from the `text` of a `stats` file.
    pub(crate) fn from_text(text: &str) -> Self {
        let mut table = Self::default();
        for line in text.lines() {
            let (head, tail) = line.split_once('[').unwrap();
            let line = super::parse::parse_counter_line(head, tail).unwrap().line;
            if let Some(index) = table.find_or_insert_line(&line, 0) {
                table.add_to_line(index, line.value);
            }
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_line_reads_as_zero() {
        assert_eq!(StatsTable::default().get("open"), CountAndSum { count: 0, sum: Some(0) });
    }

    #[test]
    fn timed_rpcs_exclude_totals_and_untimed_lines() {
        let table = StatsTable::from_text(
            "req_waittime 3 samples [usecs] 1 1 30\nread_bytes 2 samples [bytes] 1 1 8\n\
             ost_set_info 1 samples [usecs] 1 1 7\nopen 5 samples [usecs] 1 1 9",
        );
        assert_eq!(Vec::from_iter(table.iter_timed_rpcs()), [("set_info", CountAndSum { count: 1, sum: Some(7) })]);
    }

    #[test]
    fn tables_with_different_line_order_add_by_name() {
        let mut table = StatsTable::from_text("a 1 samples [reqs]\nb 2 samples [usecs] 1 1 20");
        table.add_table(&StatsTable::from_text("b 3 samples [usecs] 1 1 30\nc 4 samples [reqs]\na 5 samples [reqs]"));
        let lines = Vec::from_iter(table.iter_lines().map(|line| (line.name, line.value.count, line.value.sum)));
        assert_eq!(lines, [("a", 6, None), ("b", 5, Some(50)), ("c", 4, None)]);
    }

    #[test]
    fn lines_above_max_line_count_are_dropped() {
        let text = String::from_iter((0..200).map(|index| format!("line{index} 1 samples [reqs]\n")));
        assert_eq!(StatsTable::from_text(&text).iter_lines().count(), 128);
    }

    #[test]
    fn count_and_sum_arithmetic_saturates() {
        let small = CountAndSum { count: 1, sum: Some(1) };
        let large = CountAndSum { count: u64::MAX, sum: Some(u64::MAX) };
        assert_eq!(small.saturating_add(large), large);
        assert_eq!(small.saturating_sub(large), CountAndSum { count: 0, sum: Some(0) });
    }
}
