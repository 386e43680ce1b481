//! Parses the values of command-line options. `clap` prefixes each error with the option and the value.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use strum::VariantArray;

use crate::config::ListenAddress;
use crate::regime::Regime;
use crate::util::format::format_bytes;
use crate::util::host_list::expand_host_list;
use crate::util::units::{parse_duration, parse_size};
use crate::workload::AnalysisJob;

const MAX_DURATION: Duration = Duration::from_secs(86_400);
/// The nodes of an experiment send one heartbeat per second, so the minimum `--timeout` spans 3 heartbeats.
const MIN_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BUFFER_BYTES: u64 = 1 << 30;

/// The regimes that one name on the command line selects.
#[derive(Clone)]
pub struct RegimeSelection(pub Vec<Regime>);

/// The expanded names of a Slurm host list.
#[derive(Clone)]
pub struct HostList(pub Vec<String>);

/// Parses `HOST:PORT`. An empty `text` stays empty, because an empty variable counts as unset.
pub fn parse_listen_flag(text: &str) -> Result<String> {
    if text.is_empty() { Ok(String::new()) } else { Ok(text.parse::<ListenAddress>()?.0) }
}

/// Parses the name of one regime, or `saturated` for all saturated regimes.
pub fn parse_regimes(name: &str) -> Result<RegimeSelection> {
    let all_regimes = Regime::VARIANTS.iter().copied();
    if name.trim().eq_ignore_ascii_case("saturated") {
        return Ok(RegimeSelection(all_regimes.filter(|regime| regime.is_saturated()).collect()));
    }
    match name.trim().parse() {
        Ok(regime) => Ok(RegimeSelection(vec![regime])),
        Err(_) => {
            bail!("expected one of {}, or saturated", all_regimes.map(<&str>::from).collect::<Vec<_>>().join(", "))
        }
    }
}

/// Expands a Slurm host list such as `node[01-16],login1`.
pub fn parse_host_list(text: &str) -> Result<HostList> {
    Ok(HostList(expand_host_list(text)?))
}

/// Returns a parser for a size in bytes within `range`.
pub fn create_size_parser(range: RangeInclusive<u64>) -> impl Fn(&str) -> Result<u64> + Clone {
    move |text| parse_size_in_range(text, &range)
}

fn parse_size_in_range(text: &str, range: &RangeInclusive<u64>) -> Result<u64> {
    let bytes = parse_size(text)?;
    ensure!(
        range.contains(&bytes),
        "{text:?} is not between {} and {}",
        format_bytes(*range.start() as f64),
        format_bytes(*range.end() as f64)
    );
    Ok(bytes)
}

/// Parses the size of an I/O buffer, which must be aligned for `O_DIRECT`.
pub fn parse_buffer_size(text: &str) -> Result<u64> {
    let bytes = parse_size_in_range(text, &(AnalysisJob::ALIGNMENT_BYTES..=MAX_BUFFER_BYTES))?;
    ensure!(
        bytes.is_multiple_of(AnalysisJob::ALIGNMENT_BYTES),
        "{text:?} is not a multiple of 4 KiB, which O_DIRECT requires"
    );
    Ok(bytes)
}

/// Parses the simulated compute time between two requests, from 1 µs to 10 s.
pub fn parse_compute_time(text: &str) -> Result<Duration> {
    ensure!(!is_unitless_number(text), "{text} has no unit; write {text}ms or {text}us");
    Ok(parse_duration(text, Duration::from_micros(1)..=Duration::from_secs(10))?)
}

/// Parses a duration from 500 ms to one day. A number without a unit is in seconds.
pub fn parse_duration_argument(text: &str) -> Result<Duration> {
    let unit = if is_unitless_number(text) { "s" } else { "" };
    Ok(parse_duration(&format!("{text}{unit}"), Duration::from_millis(500)..=MAX_DURATION)?)
}

fn is_unitless_number(text: &str) -> bool {
    text.trim().parse::<f64>().is_ok()
}

/// Parses the timeout of an experiment, from 3 s to one day. A number without a unit is in seconds.
pub fn parse_timeout(text: &str) -> Result<Duration> {
    let duration = parse_duration_argument(text)?;
    ensure!(duration >= MIN_TIMEOUT, "the timeout must be at least {}s", MIN_TIMEOUT.as_secs());
    Ok(duration)
}

/// Parses a ratio above 0 and up to 1, written as `25%` or `0.25`.
pub fn parse_ratio(text: &str) -> Result<f64> {
    let parsed = match text.trim().strip_suffix('%') {
        Some(percentage) => percentage.trim().parse::<f64>().map(|percent| percent / 100.0),
        None => text.trim().parse(),
    };
    parsed.ok().filter(|&ratio| ratio > 0.0 && ratio <= 1.0).context("expected a ratio in (0, 1], such as 25% or 0.25")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratio_as_percentage_or_fraction_must_be_above_0_and_at_most_1() {
        assert_eq!(["25%", " 0.25 ", "100 %"].map(|text| parse_ratio(text).unwrap()), [0.25, 0.25, 1.0]);
        for text in ["0", "25", "101%", "nan"] {
            assert!(parse_ratio(text).is_err(), "expected an error for the ratio {text:?}, got Ok");
        }
    }

    #[test]
    fn timeout_without_unit_is_in_seconds_and_at_least_3() {
        assert_eq!(parse_timeout("3").unwrap(), Duration::from_secs(3));
        assert_eq!(parse_timeout("2999ms").unwrap_err().to_string(), "the timeout must be at least 3s");
    }

    #[test]
    fn buffer_size_without_alignment_is_rejected() {
        assert_eq!(parse_buffer_size("8k").unwrap(), 8192);
        assert!(parse_buffer_size("6k").unwrap_err().to_string().contains("multiple of 4 KiB"));
    }
}
