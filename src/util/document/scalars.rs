//! Newtypes that validate one scalar value of a document while it is deserialized.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{Deserializer, Error, Visitor};

use crate::util::units::{DURATION_SYNTAX, RATE_SYNTAX, SIZE_SYNTAX, parse_byte_rate, parse_duration, parse_size};

/// A string that is trimmed and not empty.
#[derive(PartialEq)]
pub struct NonEmptyString(pub String);

/// A trimmed string, or a number converted to a string.
pub struct StringOrNumber(pub String);

/// A non-negative integer, which may be quoted.
pub struct UnsignedInteger(pub usize);

/// A finite number above 0, which may be quoted.
pub struct PositiveNumber(pub f64);

/// A size in bytes, in the syntax of `parse_size`.
pub struct ByteSize(pub u64);

/// A rate in bytes per second, in the syntax of `parse_byte_rate`.
pub struct ByteRate(pub f64);

/// A duration from `MIN_MICROS` to `MAX_MICROS` microseconds, in the syntax of `parse_duration`.
pub struct BoundedDuration<const MIN_MICROS: u64, const MAX_MICROS: u64>(pub Duration);

impl<'de> Deserialize<'de> for NonEmptyString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.trim() {
            "" => Err(D::Error::custom("the string must not be empty")),
            text => Ok(Self(text.into())),
        }
    }
}

impl<'de> Deserialize<'de> for StringOrNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_as_string(deserializer, "a string or a number").map(Self)
    }
}

impl<'de> Deserialize<'de> for UnsignedInteger {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = deserialize_as_string(deserializer, "an integer")?;
        text.parse().map(Self).map_err(|_| D::Error::custom(format!("{text:?} is not a non-negative integer")))
    }
}

impl<'de> Deserialize<'de> for PositiveNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = deserialize_as_string(deserializer, "a number")?;
        match text.parse::<f64>() {
            Ok(number) if number.is_finite() && number > 0.0 => Ok(Self(number)),
            _ => Err(D::Error::custom(format!("{text:?} is not a positive number"))),
        }
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_size(&deserialize_as_string(deserializer, SIZE_SYNTAX)?).map(Self).map_err(D::Error::custom)
    }
}

impl<'de> Deserialize<'de> for ByteRate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_byte_rate(&deserialize_as_string(deserializer, RATE_SYNTAX)?).map(Self).map_err(D::Error::custom)
    }
}

impl<'de, const MIN_MICROS: u64, const MAX_MICROS: u64> Deserialize<'de> for BoundedDuration<MIN_MICROS, MAX_MICROS> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = deserialize_as_string(deserializer, DURATION_SYNTAX)?;
        let range = Duration::from_micros(MIN_MICROS)..=Duration::from_micros(MAX_MICROS);
        parse_duration(&text, range).map(Self).map_err(D::Error::custom)
    }
}

/// Returns a trimmed string, or a number converted to a string. The error for any other type names `expected`.
fn deserialize_as_string<'de, D: Deserializer<'de>>(
    deserializer: D,
    expected: &'static str,
) -> Result<String, D::Error> {
    deserializer.deserialize_any(StringOrNumberVisitor { expected })
}

struct StringOrNumberVisitor {
    expected: &'static str,
}

impl Visitor<'_> for StringOrNumberVisitor {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.expected)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<String, E> {
        Ok(text.trim().into())
    }
}

#[cfg(test)]
mod tests {
    use config::Value;

    use super::*;
    use crate::util::document::{DocumentError, deserialize_value};

    #[test]
    fn unsigned_integer_accepts_only_non_negative_integers() {
        let parse_value = |value: Value| deserialize_value(value).map(|UnsignedInteger(integer)| integer);
        assert_eq!(parse_value(8.into()), Ok(8));
        assert_eq!(parse_value(" 8 ".into()), Ok(8));
        assert_eq!(parse_value(1.5.into()), Err(DocumentError::new("\"1.5\" is not a non-negative integer")));
        assert_eq!(parse_value(true.into()), Err(DocumentError::new("expected an integer, found a boolean")));
    }

    #[test]
    fn non_empty_string_is_trimmed_and_rejected_if_blank() {
        let parse_text = |text: &str| deserialize_value(text.into()).map(|NonEmptyString(text)| text);
        assert_eq!(parse_text(" a "), Ok("a".into()));
        assert_eq!(parse_text(" "), Err(DocumentError::new("the string must not be empty")));
    }
}
