//! Parses sizes, byte rates and durations from text with a unit, such as `8MiB`, `10 Gbit/s` and `5m`.

use std::ops::RangeInclusive;
use std::time::Duration;

use humantime::format_duration;

/// The minimum nonzero size in bytes that `parse_size` accepts without a unit. A lower value is assumed to lack a
/// prefix such as `M`.
const MIN_UNITLESS_BYTES: u64 = 4096;
/// Describes the syntax of a size in error messages.
pub const SIZE_SYNTAX: &str = "a size such as \"8MiB\" or \"1.5G\"";
/// Describes the syntax of a byte rate in error messages.
pub const RATE_SYNTAX: &str = "a rate such as \"100MiB\"";
/// Describes the syntax of a duration in error messages.
pub const DURATION_SYNTAX: &str = "a duration such as \"10s\" or \"5m\"";

/// The error of parsing a size, byte rate or duration.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnitError {
    /// `text` does not match `syntax`.
    #[error("{text:?} is not {syntax}")]
    InvalidSyntax {
        /// The input string that failed to parse.
        text: String,
        /// A description of the expected syntax.
        syntax: &'static str,
    },
    /// A positive number would be rounded to 0, which disables `floor_per_core` or a canary's stream.
    #[error("{0:?} would be rounded to 0; is the unit missing?")]
    RoundsToZero(String),
    /// A size below `MIN_UNITLESS_BYTES` has no unit.
    #[error("{0} has no unit; write \"{0}MiB\" or \"{0}B\"")]
    MissingSizeUnit(String),
    /// The duration string in field 0 is a number without a unit.
    #[error("{0} has no unit; write \"{0}s\" for seconds")]
    MissingDurationUnit(String),
    /// The unit of a rate is ambiguous between bits and bytes, such as `Mb`.
    #[error("{text:?} has an ambiguous unit (bits or bytes); write \"{as_bits}\" or \"{as_bytes}\"")]
    AmbiguousRateUnit {
        /// The input string with the ambiguous unit.
        text: String,
        /// The same number and prefix with an explicit bit unit.
        as_bits: String,
        /// The same number and prefix with an explicit byte unit.
        as_bytes: String,
    },
    /// The duration in `text` is outside `range`.
    #[error("{text:?} is not between {} and {}", format_duration(*range.start()), format_duration(*range.end()))]
    DurationOutOfRange {
        /// The input string of the out-of-range duration.
        text: String,
        /// The inclusive range of valid durations.
        range: RangeInclusive<Duration>,
    },
}

/// Parses a size in bytes. All prefixes are binary, and a size from 1 to 4095 needs a unit.
pub fn parse_size(text: &str) -> Result<u64, UnitError> {
    let text = text.trim();
    match parse_size_with_optional_unit(text)? {
        1..MIN_UNITLESS_BYTES if !text.ends_with(char::is_alphabetic) => Err(UnitError::MissingSizeUnit(text.into())),
        bytes => Ok(bytes),
    }
}

/// Parses a size in bytes, and accepts any number without a unit. All prefixes are binary.
pub fn parse_size_with_optional_unit(text: &str) -> Result<u64, UnitError> {
    parse_quantity(parse_size::Config::new().with_binary(), text, SIZE_SYNTAX)
}

/// Parses `text` as a number with one of `prefixes`. Rejects a positive number that rounds to 0.
fn parse_quantity(prefixes: parse_size::Config, text: &str, syntax: &'static str) -> Result<u64, UnitError> {
    let mut mantissa = text.chars().take_while(|character| !character.is_alphabetic());
    let is_positive = mantissa.any(|character| matches!(character, '1'..='9'));
    match prefixes.parse_size(text) {
        Ok(0) if is_positive => Err(UnitError::RoundsToZero(text.into())),
        Ok(quantity) => Ok(quantity),
        Err(_) => Err(UnitError::InvalidSyntax { text: text.into(), syntax }),
    }
}

/// Parses a rate in bytes per second. Byte units have binary prefixes; bit units have decimal ones, as link speeds do.
pub fn parse_byte_rate(text: &str) -> Result<f64, UnitError> {
    let text = text.trim();
    let quantity = strip_suffix_ignoring_case(text, &["/s", "/sec"]).unwrap_or(text).trim_end();
    if let Some(size) = quantity.strip_suffix("ps").filter(|size| size.ends_with('B')) {
        Ok(parse_size(size)? as f64)
    } else if let Some(prefixed_number) = strip_ambiguous_unit(quantity) {
        let prefixed_number = prefixed_number.trim_end_matches(['i', 'I']).to_ascii_uppercase();
        let byte_unit = if prefixed_number.ends_with(char::is_alphabetic) { "iB" } else { "B" };
        Err(UnitError::AmbiguousRateUnit {
            text: text.into(),
            as_bits: format!("{prefixed_number}bit"),
            as_bytes: format!("{prefixed_number}{byte_unit}"),
        })
    } else if let Some(bits) = strip_suffix_ignoring_case(quantity, &["bit", "bits", "bps"]) {
        Ok(parse_quantity(parse_size::Config::new(), bits.trim_end(), RATE_SYNTAX)? as f64 / 8.0)
    } else {
        Ok(parse_size(quantity)? as f64)
    }
}

/// Strips from `quantity` a unit that is ambiguous between bits and bytes: a lower-case `b`, or `BPS` in upper case.
fn strip_ambiguous_unit(quantity: &str) -> Option<&str> {
    let prefixed_number = ["b", "BPS", "BPs", "BpS"].into_iter().find_map(|unit| quantity.strip_suffix(unit))?;
    parse_size::parse_size(prefixed_number.trim_end()).is_ok().then_some(prefixed_number)
}

/// Strips the first of the lower-case `suffixes` that matches the end of `text` in any letter case.
fn strip_suffix_ignoring_case<'a>(text: &'a str, suffixes: &[&str]) -> Option<&'a str> {
    let lower_case = text.to_ascii_lowercase();
    let prefix = suffixes.iter().find_map(|suffix| lower_case.strip_suffix(suffix))?;
    Some(&text[..prefix.len()])
}

/// Parses a duration, which must have a unit and lie within `range`.
pub fn parse_duration(text: &str, range: RangeInclusive<Duration>) -> Result<Duration, UnitError> {
    let text = text.trim();
    if text.parse::<f64>().is_ok() {
        return Err(UnitError::MissingDurationUnit(text.into()));
    }
    // Convert to lower case, because `humantime` reads an upper-case `M` as a month.
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if range.contains(&duration) => Ok(duration),
        Ok(_) => Err(UnitError::DurationOutOfRange { text: text.into(), range }),
        Err(_) => Err(UnitError::InvalidSyntax { text: text.into(), syntax: DURATION_SYNTAX }),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::create_proptest_config;

    #[test]
    fn size_with_any_prefix_spelling_is_binary() {
        for text in ["4k", "4K", "4KiB", " 4 kB ", "4096", "4096B"] {
            assert_eq!(parse_size(text), Ok(4096), "parsed size of {text:?}");
        }
        assert_eq!(parse_size("1.5G"), Ok(3 << 29));
    }

    #[test]
    fn size_below_4096_without_unit_is_rejected_unless_zero() {
        assert_eq!(parse_size("4095"), Err(UnitError::MissingSizeUnit("4095".into())));
        assert_eq!(parse_size("4095B"), Ok(4095));
        assert_eq!(parse_size("0"), Ok(0));
        assert_eq!(parse_size_with_optional_unit("4095"), Ok(4095));
    }

    #[test]
    fn duration_with_upper_case_m_is_in_minutes() {
        assert_eq!(parse_duration("1M", Duration::ZERO..=Duration::MAX), Ok(Duration::from_secs(60)));
    }

    #[test]
    fn duration_outside_inclusive_range_is_rejected() {
        let parse_text = |text| parse_duration(text, Duration::from_secs(1)..=Duration::from_secs(60));
        assert_eq!(parse_text("1s"), Ok(Duration::from_secs(1)));
        assert_eq!(parse_text("60s"), Ok(Duration::from_secs(60)));
        assert_eq!(parse_text("61s").unwrap_err().to_string(), "\"61s\" is not between 1s and 1m");
        assert_eq!(parse_text("5"), Err(UnitError::MissingDurationUnit("5".into())));
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn rate_with_ambiguous_unit_is_rejected_with_valid_alternatives(
            text in "[1-9][0-9]? ?([kmgtpKMGTP][iI]?)?(b|b/s|b/S|b /s|b/sec|BPS)"
        ) {
            let Err(UnitError::AmbiguousRateUnit { as_bits, as_bytes, .. }) = parse_byte_rate(&text) else {
                panic!("expected `UnitError::AmbiguousRateUnit` for {text:?}, got {:?}", parse_byte_rate(&text));
            };
            prop_assert!(parse_byte_rate(&as_bits).is_ok(), "expected Ok for suggested rate {as_bits:?}, got Err");
            prop_assert!(parse_byte_rate(&as_bytes).is_ok(), "expected Ok for suggested rate {as_bytes:?}, got Err");
        }

        #[test]
        fn rate_with_explicit_unit_ignores_case_of_prefix(
            number in 1..100u32,
            prefix in " ?[gG]",
            byte_unit in "|i?B(/s|/S|/sec|ps)?",
            bit_unit in "bps|(bit|Bit|BIT|bits)(/s)?",
        ) {
            let parse_rate = |unit: &str| parse_byte_rate(&format!("{number}{prefix}{unit}"));
            prop_assert_eq!(parse_rate(&byte_unit), Ok(f64::from(number) * f64::from(1 << 30)));
            prop_assert_eq!(parse_rate(&bit_unit), Ok(f64::from(number) * 1.25e8));
        }
    }
}
