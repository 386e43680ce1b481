//! Formats numbers, times and untrusted text for display.

use jiff::Timestamp;
use jiff::tz::TimeZone;

/// The number of bytes in one mebibyte.
pub const MIB: f64 = (1 << 20) as f64;

/// Formats `value` with at least two significant digits (at most two decimals) and no trailing zeros.
pub fn format_number(value: f64) -> String {
    let decimal_count = match value.abs() {
        9.95.. => return format!("{value:.0}"),
        0.995.. => 1,
        _ => 2,
    };
    let mut text = format!("{value:.decimal_count$}");
    text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
    text
}

/// Formats a size with a binary unit, such as `1.4 GiB`.
pub fn format_bytes(bytes: f64) -> String {
    let mut value = bytes;
    let mut unit = "B";
    for larger_unit in ["KiB", "MiB", "GiB", "TiB"] {
        // Values from 1023.5 would be rounded to 1024.
        if value >= 1023.5 {
            value /= 1024.0;
            unit = larger_unit;
        }
    }
    format!("{} {unit}", format_number(value))
}

/// Formats a throughput with a binary unit, such as `100 MiB/s`.
pub fn format_byte_rate(bytes_per_second: f64) -> String {
    format!("{}/s", format_bytes(bytes_per_second))
}

/// Formats a link speed in bits with a decimal prefix, such as `25 Gbit/s`.
pub fn format_bit_rate(bytes_per_second: f64) -> String {
    let megabits_per_second = bytes_per_second * 8.0 / 1e6;
    if megabits_per_second < 1000.0 {
        format!("{} Mbit/s", format_number(megabits_per_second))
    } else {
        format!("{} Gbit/s", format_number(megabits_per_second / 1000.0))
    }
}

/// Formats a duration with one unit from milliseconds to days, such as `98 ms`.
pub fn format_duration(seconds: f64) -> String {
    let (value, unit) = match seconds {
        172_800.0.. => (seconds / 86_400.0, "days"),
        7200.0.. => (seconds / 3600.0, "h"),
        120.0.. => (seconds / 60.0, "min"),
        0.9995.. | 0.0 => (seconds, "s"),
        _ => (seconds * 1000.0, "ms"),
    };
    format!("{} {unit}", format_number(value))
}

/// Formats `ratio` as an integer percentage: 0.25 is `25%`.
pub fn format_percent(ratio: f64) -> String {
    format!("{:.0}%", ratio * 100.0)
}

/// Formats `count` followed by `noun`, with a plural `s` unless `count` is 1.
pub fn format_count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats `unix_ms` as a time of day in the system's time zone.
pub fn format_time(unix_ms: i64) -> String {
    format_local_timestamp(unix_ms, "%H:%M:%S")
}

/// Formats `unix_ms` as a date, a time and the abbreviation of the system's time zone.
pub fn format_date_and_time(unix_ms: i64) -> String {
    format_local_timestamp(unix_ms, "%Y-%m-%d %H:%M:%S %Z")
}

fn format_local_timestamp(unix_ms: i64, pattern: &str) -> String {
    let timestamp = Timestamp::from_millisecond(unix_ms).unwrap_or_default();
    timestamp.to_zoned_datetime(TimeZone::system()).strftime(pattern).to_string()
}

/// Returns whether `character` is a control character or a Unicode bidirectional override.
pub fn is_control_character(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces control characters with escape sequences, so that `text` cannot move the cursor or forge a log line.
pub fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_control_character(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatted_values_keep_two_significant_digits() {
        assert_eq!([0.0, 0.254, 1.0, 9.96, 310.4].map(format_number), ["0", "0.25", "1", "10", "310"]);
        assert_eq!([0.0, 4096.0, 1_048_570.0, 1.5e9].map(format_bytes), ["0 B", "4 KiB", "1 MiB", "1.4 GiB"]);
        assert_eq!(
            [0.00008, 0.098, 0.9999, 40.0, 600.0].map(format_duration),
            ["0.08 ms", "98 ms", "1 s", "40 s", "10 min"]
        );
    }

    #[test]
    fn bit_rate_uses_decimal_prefixes() {
        assert_eq!([1.25e7, 1.25e8, 3.125e9].map(format_bit_rate), ["100 Mbit/s", "1 Gbit/s", "25 Gbit/s"]);
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(escape_control_characters("/mnt/é\x1b[2J\n\u{202e}"), "/mnt/é\\u{1b}[2J\\n\\u{202e}");
    }
}
