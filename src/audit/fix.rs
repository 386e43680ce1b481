//! Generates the `lctl set_param` commands that fix a mismatch, and a warning if Lustre would reject a command or the
//! command would disable checksums.

use std::collections::{BTreeMap, BTreeSet};

use super::parameters::{ParameterValue, read_parameter};
use super::profile::TunableRule;
use crate::source::ReadContext;
use crate::source::host::memory::parse_meminfo_bytes;
use crate::source::lustre::{PathResolver, find_field_value};
use crate::util::format::{MIB, escape_control_characters, format_bytes};

/// Generates the fixes of one audit in order, and tracks the values that the earlier fixes set.
#[derive(Default)]
pub(super) struct FixPlanner {
    planned_values: BTreeMap<TunableKey, f64>,
}

/// Identifies a tunable on all devices of one type, such as `max_rpcs_in_flight` on `mdc`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TunableKey {
    device_type: String,
    name: String,
}

/// Quotes `argument` for a POSIX shell, with its control characters escaped.
pub(super) fn quote_shell_argument(argument: &str) -> String {
    shlex::try_quote(&escape_control_characters(argument))
        .expect("`argument` should contain no NUL byte after escape_control_characters")
        .into_owned()
}

impl FixPlanner {
    /// Returns the shell lines that set the devices in `directories` to the allowed value nearest to `actual`.
    /// `parameters` are the `lctl set_param` names that match those devices.
    pub(super) fn plan_fix(
        &mut self,
        context: &mut ReadContext,
        rule: &TunableRule,
        actual: &str,
        directories: &[String],
        parameters: &BTreeSet<String>,
    ) -> Vec<String> {
        let new_value = rule.expected.find_nearest_value(actual);
        let mut lines: Vec<_> = parameters
            .iter()
            .map(|parameter| format!("lctl set_param {}", quote_shell_argument(&format!("{parameter}={new_value}"))))
            .collect();
        if let Ok(number) = new_value.parse() {
            if let Some(reason) = self.find_fix_rejection_reason(context, rule, number, directories) {
                lines.insert(0, reason);
                return lines.iter().map(|line| format!("# {line}")).collect();
            }
            let key = TunableKey { device_type: rule.get_device_type().into(), name: rule.get_tunable_name().into() };
            self.planned_values.insert(key, number);
        }
        if rule.get_tunable_name() == "brw_size" {
            lines.push("# Clients use a new brw_size only after a remount.".into());
        }
        lines
    }

    /// Returns the reason why setting the tunable of `rule` to `new_value` would fail or would disable checksums.
    fn find_fix_rejection_reason(
        &self,
        context: &mut ReadContext,
        rule: &TunableRule,
        new_value: f64,
        directories: &[String],
    ) -> Option<String> {
        match rule.get_tunable_name() {
            "checksums" if new_value == 0.0 => Some(
                "Disabling checksums increases throughput, but data corruption on the network would not be detected."
                    .into(),
            ),
            "max_pages_per_rpc" => check_server_rpc_size(context, new_value, directories),
            "max_dirty_mb" => check_memory_limit(context, new_value, 0.25, "a quarter"),
            "max_read_ahead_mb" => check_memory_limit(context, new_value, 0.5, "half"),
            "max_read_ahead_per_file_mb" | "max_mod_rpcs_in_flight" => {
                self.check_limiting_tunable(context, rule.get_device_type(), new_value, directories)
            }
            _ => None,
        }
    }

    /// Returns a rejection reason if `new_value` exceeds the limit set by the planned or current value of
    /// `max_read_ahead_mb` (for `llite`) or `max_rpcs_in_flight` (for other values of `device_type`).
    fn check_limiting_tunable(
        &self,
        context: &mut ReadContext,
        device_type: &str,
        new_value: f64,
        directories: &[String],
    ) -> Option<String> {
        // Lustre requires `max_read_ahead_per_file_mb <= max_read_ahead_mb` and
        // `max_mod_rpcs_in_flight < max_rpcs_in_flight`.
        let (limit_name, margin) =
            if device_type == "llite" { ("max_read_ahead_mb", 0.0) } else { ("max_rpcs_in_flight", 1.0) };
        let key = TunableKey { device_type: device_type.into(), name: limit_name.into() };
        let limit = match self.planned_values.get(&key) {
            Some(&planned_value) => planned_value,
            None => read_min_value(context, directories, limit_name)?,
        };
        let max_value = limit - margin;
        (new_value > max_value).then(|| format!("{limit_name}={limit} allows at most {max_value}."))
    }
}

/// Returns the minimum of the numeric parameter `name` over the devices in `directories`.
fn read_min_value(context: &mut ReadContext, directories: &[String], name: &str) -> Option<f64> {
    let mut path_resolver = PathResolver::default();
    let read_number = |directory: &String| match read_parameter(context, &mut path_resolver, directory, name) {
        ParameterValue::Readable(text) => text.parse().ok(),
        ParameterValue::Unreadable(_) => None,
    };
    directories.iter().filter_map(read_number).reduce(f64::min)
}

/// Returns a reason if an RPC of `page_count` pages exceeds the `max_brw_size` that a server has negotiated.
fn check_server_rpc_size(context: &mut ReadContext, page_count: f64, directories: &[String]) -> Option<String> {
    let mut path_resolver = PathResolver::default();
    let imports = directories
        .iter()
        .filter_map(|directory| path_resolver.read_text_or_record_failure(context, directory, "import"));
    let max_rpc_bytes =
        imports.filter_map(|import| find_field_value(&import, "max_brw_size")?.parse::<u64>().ok()).min();
    let rpc_bytes = page_count * rustix::param::page_size() as f64;
    let reason = match max_rpc_bytes {
        Some(max_bytes) if rpc_bytes <= max_bytes as f64 => return None,
        Some(max_bytes) => format!("The servers limit max_brw_size to {}.", format_bytes(max_bytes as f64)),
        None if rpc_bytes <= MIB => return None,
        None => "The max_brw_size of the servers could not be read, and may be lower.".into(),
    };
    let server_command = format!("lctl set_param 'obdfilter.*.brw_size={}'", (rpc_bytes / MIB).ceil());
    Some(format!(
        "{reason} First, on each OSS: {server_command}. Then remount on this node, and run all following commands:"
    ))
}

/// Returns a reason if `new_mib` exceeds `max_ratio` of the node's memory. `ratio_text` is `max_ratio` in words.
fn check_memory_limit(context: &mut ReadContext, new_mib: f64, max_ratio: f64, ratio_text: &str) -> Option<String> {
    let memory_bytes = parse_meminfo_bytes(&context.read_file("proc/meminfo").ok()?, "MemTotal:")? as f64;
    let max_mib = (memory_bytes * max_ratio / MIB).floor();
    (new_mib > max_mib).then(|| {
        let memory = format_bytes(memory_bytes);
        format!("This node has insufficient memory: Lustre allows {ratio_text} of {memory}, which is {max_mib} MiB.")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_argument_is_one_word_without_control_characters() {
        assert_eq!(shlex::split(&quote_shell_argument("a b'$(c)\n\0")).unwrap(), ["a b'$(c)\\n\\u{0}"]);
    }
}
