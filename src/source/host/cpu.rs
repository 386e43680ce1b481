//! Reads `/proc/stat`, and yields the CPU time by mode, the CPU count and the number of tasks blocked on I/O.

use crate::source::text::split_lines;
use crate::source::{Counter, ReadContext, Source, SourceError};

const STAT_PATH: &str = "proc/stat";
/// `USER_HZ`, which is 100 on every architecture that runs Lustre.
const TICKS_PER_SECOND: f64 = 100.0;
/// The first columns of the `cpu` line. The guest columns that follow are included in `user` and `nice`.
const MODES: [&str; 8] = ["user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal"];

/// The node-wide CPU times, CPU count and blocked task count from `/proc/stat`.
#[derive(Clone, Debug, Default)]
pub struct CpuSource {
    /// The CPU time in `USER_HZ` ticks for each of `MODES`, summed over all CPUs.
    mode_ticks: [Counter; MODES.len()],
    /// The number of online logical CPUs.
    pub logical_cpu_count: usize,
    /// The value of `procs_blocked`.
    pub blocked_task_count: Option<u64>,
}

impl CpuSource {
    /// Returns the name and the total CPU seconds of each mode.
    pub fn iter_mode_seconds(&self) -> impl Iterator<Item = (&'static str, f64)> {
        MODES.into_iter().zip(self.mode_ticks).map(|(mode, ticks)| (mode, ticks.total() as f64 / TICKS_PER_SECOND))
    }

    /// Returns the total CPU seconds in all modes except `idle` and `iowait`.
    pub fn get_busy_seconds(&self) -> f64 {
        let busy_modes = self.iter_mode_seconds().filter(|(mode, _)| !matches!(*mode, "idle" | "iowait"));
        busy_modes.map(|(_, seconds)| seconds).sum()
    }
}

impl Source for CpuSource {
    const NAME: &'static str = "cpu";

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let text = context.read_file(STAT_PATH)?;
        let mut raw_ticks: Option<Vec<u64>> = None;
        self.logical_cpu_count = 0;
        self.blocked_task_count = None;
        for line in split_lines(&text) {
            if let Some(fields) = line.strip_prefix("cpu ") {
                raw_ticks = fields.split_ascii_whitespace().map(|field| field.parse().ok()).collect();
            } else if line.starts_with("cpu") {
                self.logical_cpu_count += 1;
            } else if let Some(field) = line.strip_prefix("procs_blocked ") {
                self.blocked_task_count = field.trim().parse().ok();
            }
        }
        let Some(raw_ticks) = raw_ticks.filter(|ticks| ticks.len() >= MODES.len()) else {
            return Err(SourceError::from_unparsable_file(STAT_PATH));
        };
        for (counter, raw_value) in self.mode_ticks.iter_mut().zip(raw_ticks) {
            counter.update_monotonic_total(raw_value);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::SourceState;
    use crate::source::test_support::read_source;

    #[test]
    fn stat_with_malformed_per_cpu_line_yields_totals_and_counts() {
        let mut cpu = CpuSource::default();
        let text = "cpu  100 200 300 400 500 600 700 800 900 1000\ncpu0 1\ncpu1 garbage\nprocs_blocked 3\n";
        assert_eq!(read_source(&mut cpu, &[(STAT_PATH, text)]).get_state(), SourceState::Up);
        assert_eq!((cpu.logical_cpu_count, cpu.blocked_task_count), (2, Some(3)));
        assert_eq!(cpu.iter_mode_seconds().nth(4), Some(("iowait", 5.0)));
        assert_eq!(cpu.get_busy_seconds(), 27.0);
    }

    #[test]
    fn stat_without_valid_total_line_fails() {
        for text in ["", "cpu  1 2 3 4 5 6 7\n", "cpu  1 2 3 4 5 6 7 x\n"] {
            let health = read_source(&mut CpuSource::default(), &[(STAT_PATH, text)]);
            assert_eq!(health.get_state(), SourceState::Failed, "source state for /proc/stat content {text:?}");
        }
    }
}
