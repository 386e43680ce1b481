//! Reads `/proc/loadavg`, and yields the three load averages.

use procfs::{FromRead, LoadAverage};

use crate::source::{ReadContext, Source, SourceError};

const LOADAVG_PATH: &str = "proc/loadavg";
/// The interval in seconds at which the kernel recomputes the load averages.
const PERIOD_SECONDS: f64 = 5.0;

/// The system load averages.
#[derive(Clone, Debug, Default)]
pub struct LoadAverageSource {
    /// The 1-minute load average, field 1 of `/proc/loadavg`.
    pub one_minute: f64,
    /// The 5-minute load average, field 2 of `/proc/loadavg`.
    pub five_minutes: f64,
    /// The 15-minute load average, field 3 of `/proc/loadavg`.
    pub fifteen_minutes: f64,
}

impl Source for LoadAverageSource {
    const NAME: &'static str = "load";

    fn get_period_seconds(&self) -> f64 {
        PERIOD_SECONDS
    }

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let text = context.read_file(LOADAVG_PATH)?;
        let load =
            LoadAverage::from_read(text.as_bytes()).map_err(|_| SourceError::from_unparsable_file(LOADAVG_PATH))?;
        self.one_minute = round_to_hundredths(load.one);
        self.five_minutes = round_to_hundredths(load.five);
        self.fifteen_minutes = round_to_hundredths(load.fifteen);
        Ok(())
    }
}

/// Rounds `value` to the two decimals of `/proc/loadavg`, which the `f32` of `procfs` only approximates.
fn round_to_hundredths(value: f32) -> f64 {
    (f64::from(value) * 100.0).round() / 100.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::test_support::read_source;

    #[test]
    fn load_averages_equal_decimals_in_file() {
        let mut load = LoadAverageSource::default();
        read_source(&mut load, &[(LOADAVG_PATH, "0.10 2.27 130.33 1/100 7\n")]);
        assert_eq!((load.one_minute, load.five_minutes, load.fifteen_minutes), (0.1, 2.27, 130.33));
    }
}
