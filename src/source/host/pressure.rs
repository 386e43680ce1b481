//! Reads `/proc/pressure/io`, and yields the total time in which tasks waited for I/O.

use std::io::ErrorKind;

use crate::source::{Counter, ReadContext, Source, SourceError, SourceState};

const PRESSURE_PATH: &str = "proc/pressure/io";

/// The node's I/O pressure stall information (PSI).
#[derive(Clone, Debug, Default)]
pub struct PressureSource {
    some_microseconds: Counter,
    full_microseconds: Option<Counter>,
}

impl PressureSource {
    /// Returns the total seconds in which at least one task waited for I/O.
    pub fn get_partial_stall_seconds(&self) -> f64 {
        self.some_microseconds.total() as f64 / 1e6
    }

    /// Returns the total seconds in which all non-idle tasks waited for I/O, if the file has a `full` line.
    pub fn get_full_stall_seconds(&self) -> Option<f64> {
        self.full_microseconds.map(|counter| counter.total() as f64 / 1e6)
    }
}

impl Source for PressureSource {
    const NAME: &'static str = "pressure";

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let text = context.root_fs.read_file(PRESSURE_PATH).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::Unsupported => SourceError {
                state: SourceState::Unsupported,
                detail: "this kernel does not report I/O pressure in /proc/pressure/io".into(),
                advice: "Boot with psi=1 to distinguish `latency` from `healthy` more reliably.",
            },
            _ => SourceError::from_io_error(PRESSURE_PATH, &error),
        })?;
        let lines = context.parse_lines(PRESSURE_PATH, text.lines(), parse_pressure_line)?;
        let find_total = |kind| lines.iter().find(|line| line.kind == kind).map(|line| line.total_microseconds);
        let some_total = find_total("some").ok_or_else(|| SourceError::from_unparsable_file(PRESSURE_PATH))?;
        self.some_microseconds.update_monotonic_total(some_total);
        if let Some(full_total) = find_total("full") {
            self.full_microseconds.get_or_insert_default().update_monotonic_total(full_total);
        }
        Ok(())
    }
}

/// Returns the `some` total of `io.pressure` in `cgroup_directory`, or `None` after any error.
pub(in crate::source) fn read_cgroup_wait_microseconds(
    context: &mut ReadContext,
    cgroup_directory: &str,
) -> Option<u64> {
    let text = context.read_optional_file_cached(format!("{cgroup_directory}/io.pressure")).ok()??;
    Some(text.lines().filter_map(parse_pressure_line).find(|line| line.kind == "some")?.total_microseconds)
}

/// One line of `/proc/pressure/io` or of a cgroup's `io.pressure`.
struct PressureLine<'a> {
    /// The first field of the line: `some` or `full`.
    kind: &'a str,
    /// The cumulative stall time in microseconds, from the `total=` field.
    total_microseconds: u64,
}

/// Parses a line such as `some avg10=0.00 avg60=0.00 avg300=0.00 total=10`.
fn parse_pressure_line(line: &str) -> Option<PressureLine<'_>> {
    let (kind, _) = line.split_once(' ')?;
    // `parse_pressure_record` slices `line` at byte 5, and panics if that is not a character boundary.
    if !matches!(kind, "some" | "full") {
        return None;
    }
    Some(PressureLine { kind, total_microseconds: procfs::parse_pressure_record(line).ok()?.total })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::test_support::read_source;

    const SOME_LINE: &str = "some avg10=4.50 avg60=0.91 avg300=0.00 total=1500000\n";

    #[test]
    fn pressure_totals_are_converted_to_seconds() {
        let mut pressure = PressureSource::default();
        let text = format!("{SOME_LINE}full avg10=2.10 avg60=0.12 avg300=0.00 total=250000\n");
        read_source(&mut pressure, &[(PRESSURE_PATH, &text)]);
        assert_eq!((pressure.get_partial_stall_seconds(), pressure.get_full_stall_seconds()), (1.5, Some(0.25)));
    }

    #[test]
    fn malformed_full_line_is_skipped() {
        for bad_line in ["full", "fullé total=1", "full avg10=2.10 avg60=0.12 avg300=0.00 total=-1"] {
            let mut pressure = PressureSource::default();
            let health = read_source(&mut pressure, &[(PRESSURE_PATH, &format!("{SOME_LINE}{bad_line}"))]);
            assert_eq!(
                (health.get_state(), health.bad_line_count),
                (SourceState::Up, 1),
                "source state and unparsable line count for {bad_line:?}"
            );
            assert_eq!(
                (pressure.get_partial_stall_seconds(), pressure.get_full_stall_seconds()),
                (1.5, None),
                "stall seconds with malformed line {bad_line:?}"
            );
        }
    }

    #[test]
    fn missing_file_is_unsupported() {
        assert_eq!(read_source(&mut PressureSource::default(), &[]).get_state(), SourceState::Unsupported);
    }
}
