//! Parses the TOML text of an audit profile into an [`AuditProfile`].

use std::collections::BTreeMap;

use config::{Value, ValueKind};
use serde::Deserialize;

use super::profile::{
    AuditProfile, AuditRole, ExpectedValue, TunableRule, ValueRange, get_last_component, has_wildcard,
};
use crate::util::document::scalars::StringOrNumber;
use crate::util::document::{DocumentError, deserialize_value, parse_toml, redact_key};
use crate::util::format::MIB;
use crate::util::units::{UnitError, parse_size_with_optional_unit};

/// The maximum length of a parameter name in bytes. A TOML table's name is copied into each of its rules, so this limit
/// bounds the memory usage of a profile.
const MAX_PARAMETER_BYTES: usize = 255;
/// The parameters that send an RPC to a server when read, so that the read can block indefinitely.
const RPC_PARAMETER_NAMES: [&str; 10] = [
    "ping",
    "kbytestotal",
    "kbytesfree",
    "kbytesavail",
    "filestotal",
    "filesfree",
    "blocksize",
    "maxbytes",
    "statfs_state",
    "namelen_max",
];
/// The order in which tunables must be set: first `brw_size` and `max_pages_per_rpc`, which may require a remount and
/// change `max_dirty_mb`, then each upper bound before the tunable that it bounds. Unlisted tunables are set last.
const FIX_ORDER: [&str; 7] = [
    "brw_size",
    "max_pages_per_rpc",
    "max_rpcs_in_flight",
    "max_mod_rpcs_in_flight",
    "max_dirty_mb",
    "max_read_ahead_mb",
    "max_read_ahead_per_file_mb",
];

/// The top-level tables of a profile file. The values are untyped, because their unit depends on the parameter name.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ProfileDocument {
    client: BTreeMap<String, Value>,
    oss: BTreeMap<String, Value>,
    mds: BTreeMap<String, Value>,
    layout: LayoutTable,
}

/// The `[layout]` table.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct LayoutTable {
    stripe_count: Option<Value>,
    stripe_size: Option<Value>,
}

/// A value of the form `{ min = 16, max = 64 }`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ValueRangeTable {
    min: Option<StringOrNumber>,
    max: Option<StringOrNumber>,
}

impl AuditProfile {
    /// Parses the text of a profile file, which must have at least one rule.
    pub fn from_toml(text: &str) -> Result<Self, DocumentError> {
        let document: ProfileDocument = deserialize_value(parse_toml(text)?.into())?;
        let mut rules = Vec::new();
        for (role, key, table) in [
            (AuditRole::Client, "client", document.client),
            (AuditRole::Oss, "oss", document.oss),
            (AuditRole::Mds, "mds", document.mds),
        ] {
            for (parameter, value) in table {
                append_rules(&mut rules, role, parameter, value).map_err(|error| error.with_key(key))?;
            }
        }
        rules.sort_by_key(|rule| (rule.role, get_fix_rank(rule)));
        let profile = Self {
            rules,
            stripe_count: parse_layout_range("stripe_count", document.layout.stripe_count)?,
            stripe_size: parse_layout_range("stripe_size", document.layout.stripe_size)?,
        };
        if profile == Self::default() {
            return Err(DocumentError::new("the profile has no rule under [client], [oss], [mds] or [layout]"));
        }
        Ok(profile)
    }
}

fn get_fix_rank(rule: &TunableRule) -> usize {
    FIX_ORDER.iter().position(|name| *name == rule.get_tunable_name()).unwrap_or(FIX_ORDER.len())
}

/// Appends the rule for `parameter`. TOML parses a dotted name without quotes as nested tables, which are flattened.
fn append_rules(
    rules: &mut Vec<TunableRule>,
    role: AuditRole,
    parameter: String,
    value: Value,
) -> Result<(), DocumentError> {
    if parameter.len() > MAX_PARAMETER_BYTES {
        let message = format!(
            "the parameter name has {} bytes, which exceeds the limit of {MAX_PARAMETER_BYTES} bytes",
            parameter.len()
        );
        return Err(DocumentError::from_key(redact_key(&parameter), message));
    }
    let is_range_key = |key: &String| key.eq_ignore_ascii_case("min") || key.eq_ignore_ascii_case("max");
    match value.kind {
        ValueKind::Table(table) if !table.is_empty() && !table.keys().any(is_range_key) => {
            for (key, value) in BTreeMap::from_iter(table) {
                append_rules(rules, role, format!("{parameter}.{key}"), value)?;
            }
        }
        _ => {
            let expected = check_parameter(&parameter)
                .and_then(|()| parse_expected_value(value, get_last_component(&parameter)))
                .map_err(|error| error.with_key(format!("{parameter:?}")))?;
            rules.push(TunableRule { role, parameter, expected });
        }
    }
    Ok(())
}

fn check_parameter(parameter: &str) -> Result<(), DocumentError> {
    let is_valid_character = |character: char| character.is_ascii_alphanumeric() || "-_*?@".contains(character);
    let is_valid_component = |component: &str| !component.is_empty() && component.chars().all(is_valid_character);
    let tunable_name = get_last_component(parameter);
    if !parameter.split('.').all(is_valid_component) || has_wildcard(tunable_name) {
        Err(DocumentError::new("the key is not a parameter name such as \"osc.*.max_dirty_mb\""))
    } else if RPC_PARAMETER_NAMES.contains(&tunable_name) {
        Err(DocumentError::new(format!(
            "{tunable_name} is not a tunable, and reading the parameter sends an RPC that can block"
        )))
    } else {
        Ok(())
    }
}

fn parse_layout_range(key: &str, value: Option<Value>) -> Result<Option<ValueRange>, DocumentError> {
    let Some(value) = value else { return Ok(None) };
    let error = match parse_expected_value(value, key) {
        Ok(ExpectedValue::Number(range)) => return Ok(Some(range)),
        Ok(ExpectedValue::Text(text)) => DocumentError::new(format!("{text:?} is not a number")),
        Err(error) => error,
    };
    Err(error.with_key(key).with_key("layout"))
}

fn parse_expected_value(value: Value, tunable_name: &str) -> Result<ExpectedValue, DocumentError> {
    let text = match value.kind {
        ValueKind::Table(_) => return parse_range(deserialize_value(value)?, tunable_name).map(ExpectedValue::Number),
        ValueKind::Boolean(is_enabled) => is_enabled.to_string(),
        _ => deserialize_value::<StringOrNumber>(value)?.0,
    };
    let text = match text.to_lowercase().as_str() {
        "on" | "true" | "yes" => "1".into(),
        "off" | "false" | "no" => "0".into(),
        _ => text,
    };
    match parse_value_in_reported_unit(&text, tunable_name) {
        Ok(number) => Ok(ExpectedValue::Number(ValueRange { min: number, max: number })),
        Err(error) if text.starts_with(|character: char| character.is_ascii_digit()) => Err(DocumentError::new(error)),
        Err(_) => Ok(ExpectedValue::Text(text)),
    }
}

fn parse_range(table: ValueRangeTable, tunable_name: &str) -> Result<ValueRange, DocumentError> {
    if table.min.is_none() && table.max.is_none() {
        return Err(DocumentError::new("a range must specify `min`, `max` or both"));
    }
    let parse_bound = |key: &str, bound: Option<StringOrNumber>, default: f64| match bound {
        Some(text) => {
            parse_value_in_reported_unit(&text.0, tunable_name).map_err(|error| DocumentError::from_key(key, error))
        }
        None => Ok(default),
    };
    let min = parse_bound("min", table.min, f64::NEG_INFINITY)?;
    let max = parse_bound("max", table.max, f64::INFINITY)?;
    if min > max {
        return Err(DocumentError::new(format!("`min` ({min}) is greater than `max` ({max})")));
    }
    Ok(ValueRange { min, max })
}

/// Returns the number that Lustre reports after the tunable has been set to `text`. A size is converted to pages or MiB
/// if the tunable has that unit.
fn parse_value_in_reported_unit(text: &str, tunable_name: &str) -> Result<f64, UnitError> {
    let unit_bytes = match tunable_name {
        "max_pages_per_rpc" => rustix::param::page_size() as f64,
        _ if tunable_name == "brw_size" || tunable_name.ends_with("_mb") => MIB,
        _ => 1.0,
    };
    match text.parse::<f64>() {
        // For `max_pages_per_rpc` and `brw_size`, Lustre interprets a number of at least `MIB` as a byte count.
        Ok(number) if number >= MIB && matches!(tunable_name, "max_pages_per_rpc" | "brw_size") => {
            Ok(number / unit_bytes)
        }
        Ok(number) if number.is_finite() => Ok(number),
        _ => Ok(parse_size_with_optional_unit(text)? as f64 / unit_bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_rules(text: &str) -> Vec<String> {
        let rules = AuditProfile::from_toml(text).unwrap().rules;
        rules.iter().map(|rule| format!("{}={}", rule.parameter, rule.expected)).collect()
    }

    #[test]
    fn size_is_converted_to_unit_of_tunable() {
        let page_count = ((4 << 20) / rustix::param::page_size()) as f64;
        assert_eq!(parse_value_in_reported_unit("4M", "max_pages_per_rpc"), Ok(page_count));
        assert_eq!(parse_value_in_reported_unit("4194304", "brw_size"), Ok(4.0));
        assert_eq!(parse_value_in_reported_unit("1G", "max_dirty_mb"), Ok(1024.0));
        assert_eq!(parse_value_in_reported_unit("4194304", "max_dirty_mb"), Ok(4_194_304.0));
        assert_eq!(parse_value_in_reported_unit("4k", "stripesize"), Ok(4096.0));
    }

    #[test]
    fn rules_are_sorted_by_role_and_fix_order() {
        let text = "client = {a = 1, max_dirty_mb = 2, max_rpcs_in_flight = 3}\noss.b = 4\nmds.c = 5";
        assert_eq!(format_rules(text), ["c=5", "b=4", "max_rpcs_in_flight=3", "max_dirty_mb=2", "a=1"]);
    }

    #[test]
    fn nested_tables_are_flattened_with_original_spelling() {
        let text = "[OSS]\nost.OSS.a-b = { MIN = 2 }\nost.OSS.c = 'Off'\nost.OSS.d = true\nost.OSS.e = 'Text'";
        assert_eq!(format_rules(text), ["ost.OSS.a-b=at least 2", "ost.OSS.c=0", "ost.OSS.d=1", "ost.OSS.e=Text"]);
    }
}
