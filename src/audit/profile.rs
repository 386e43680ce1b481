//! An audit profile: the expected values of Lustre tunables for each node role, and the expected stripe layout.

use std::fmt;

/// The expected tunables and layout of a site, from a TOML file or built in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AuditProfile {
    /// The rules in the order in which their fixes must be applied.
    pub(super) rules: Vec<TunableRule>,
    /// The expected number of stripes of a new file.
    pub(super) stripe_count: Option<ValueRange>,
    /// The expected stripe size of a new file, in bytes.
    pub(super) stripe_size: Option<ValueRange>,
}

/// The Lustre role to which a rule applies. Fixes are printed in the order of the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AuditRole {
    Mds,
    Oss,
    Client,
}

/// The expected value of one tunable on all devices that match a pattern.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct TunableRule {
    pub role: AuditRole,
    /// A pattern in the syntax of `lctl get_param`, such as `osc.*.max_dirty_mb`.
    pub parameter: String,
    pub expected: ExpectedValue,
}

/// The expected value of a tunable, in the unit in which Lustre reports the tunable.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum ExpectedValue {
    Number(ValueRange),
    Text(String),
}

/// An inclusive range of numbers. A bound that the profile omits is infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ValueRange {
    pub min: f64,
    pub max: f64,
}

impl AuditProfile {
    /// Returns the built-in profile for SAS Grid.
    pub fn new_sas() -> Self {
        Self::from_toml(include_str!("sas.toml")).expect("the built-in sas.toml should parse as an AuditProfile")
    }
}

impl TunableRule {
    /// Returns the last component of `parameter`, such as `max_dirty_mb`.
    pub fn get_tunable_name(&self) -> &str {
        get_last_component(&self.parameter)
    }

    /// Returns the first component of `parameter`, such as `osc`.
    pub fn get_device_type(&self) -> &str {
        self.parameter.split('.').next().unwrap_or_default()
    }
}

pub(super) fn get_last_component(parameter: &str) -> &str {
    parameter.rsplit('.').next().unwrap_or(parameter)
}

pub(super) fn has_wildcard(component: &str) -> bool {
    component.contains(['*', '?'])
}

impl ValueRange {
    pub fn is_satisfied_by(self, actual: f64) -> bool {
        (self.min..=self.max).contains(&actual)
    }

    pub fn is_single_value(self) -> bool {
        self.min == self.max
    }

    pub fn clamp_value(self, actual: f64) -> f64 {
        actual.clamp(self.min, self.max)
    }
}

impl ExpectedValue {
    pub fn is_satisfied_by(&self, actual: &str) -> bool {
        match self {
            Self::Number(range) => actual.parse().is_ok_and(|actual| range.is_satisfied_by(actual)),
            Self::Text(text) => text == actual,
        }
    }

    pub fn is_single_value(&self) -> bool {
        match self {
            Self::Number(range) => range.is_single_value(),
            Self::Text(_) => true,
        }
    }

    /// Returns `actual` clamped to the range of a `Number`, or the expected string of a `Text`.
    pub fn find_nearest_value(&self, actual: &str) -> String {
        match self {
            Self::Number(range) => range.clamp_value(actual.parse().unwrap_or(0.0)).to_string(),
            Self::Text(text) => text.clone(),
        }
    }
}

impl fmt::Display for ValueRange {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match (self.min, self.max) {
            (value, _) if self.is_single_value() => write!(formatter, "{value}"),
            (min, f64::INFINITY) => write!(formatter, "at least {min}"),
            (f64::NEG_INFINITY, max) => write!(formatter, "at most {max}"),
            (min, max) => write!(formatter, "{min} to {max}"),
        }
    }
}

impl fmt::Display for ExpectedValue {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(range) => range.fmt(formatter),
            Self::Text(text) => formatter.write_str(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expected_range_includes_bounds_and_clamps_other_values() {
        let expected = ExpectedValue::Number(ValueRange { min: 6.0, max: 64.0 });
        let actual_values = ["5", "6", "64.00", "65", "text"];
        assert_eq!(actual_values.map(|actual| expected.is_satisfied_by(actual)), [false, true, true, false, false]);
        assert_eq!(actual_values.map(|actual| expected.find_nearest_value(actual)), ["6", "6", "64", "64", "6"]);
    }

    #[test]
    fn range_display_omits_infinite_bound() {
        let format_range = |min, max| ValueRange { min, max }.to_string();
        assert_eq!(format_range(2.0, 2.0), "2");
        assert_eq!(format_range(2.0, f64::INFINITY), "at least 2");
        assert_eq!(format_range(f64::NEG_INFINITY, 2.0), "at most 2");
        assert_eq!(format_range(1.0, 2.0), "1 to 2");
    }
}
