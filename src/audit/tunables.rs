//! Reads the Lustre tunables that a profile names, and compares them with the profile's rules.

use std::collections::BTreeSet;

use super::AuditFinding;
use super::fix::FixPlanner;
use super::parameters::{ParameterValue, RuleParameterValues, detect_roles, read_rule_values};
use super::profile::{AuditProfile, TunableRule};
use crate::source::{ReadContext, ReadHints, Source};
use crate::sys::mounts::MountTable;
use crate::sys::rootfs::RootFs;

/// The number of hexadecimal digits of the index in a target name such as `fs-OST001f`.
const TARGET_INDEX_LENGTH: usize = 4;

/// A value that a tunable has on at least one device.
#[derive(Debug, PartialEq)]
pub struct TunableValue {
    /// The profile's parameter pattern, such as `osc.*.max_dirty_mb`.
    pub parameter: String,
    /// The raw parameter value, in the unit that `lctl get_param` uses.
    pub value: String,
}

/// Returns the distinct readable values of each tunable that `profile` names, without comparing them with the rules.
pub fn read_tunables(root_fs: &mut dyn RootFs, profile: &AuditProfile) -> Vec<TunableValue> {
    let mut tunables = Vec::new();
    visit_rule_values(root_fs, profile, |_, rule, values| {
        for value in values.directories_by_value.into_keys() {
            if let ParameterValue::Readable(value) = value {
                tunables.push(TunableValue { parameter: rule.parameter.clone(), value });
            }
        }
    });
    tunables
}

/// Audits the tunables in `profile`, and returns the findings in the order in which their fixes must be applied.
pub fn audit_tunables(root_fs: &mut dyn RootFs, profile: &AuditProfile) -> Vec<AuditFinding> {
    let mut findings = Vec::new();
    let mut fix_planner = FixPlanner::default();
    visit_rule_values(root_fs, profile, |context, rule, values| {
        for (value, directories) in &values.directories_by_value {
            let mut finding = create_finding(rule, value, directories);
            if let ParameterValue::Readable(actual) = value
                && finding.is_mismatch()
            {
                let parameters = select_fix_parameters(rule, &values, directories);
                finding.fix_lines = fix_planner.plan_fix(context, rule, actual, directories, &parameters);
            }
            findings.push(finding);
        }
    });
    findings
}

/// Calls `visit` with the values of each rule of `profile`, except the rules for a role that the node does not have.
fn visit_rule_values(
    root_fs: &mut dyn RootFs,
    profile: &AuditProfile,
    mut visit: impl FnMut(&mut ReadContext, &TunableRule, RuleParameterValues),
) {
    let hints = ReadHints::default();
    let mut mounts = MountTable::default();
    let mut context = ReadContext::new(root_fs, 0.0, &hints);
    if mounts.update_from_files(&mut context).is_ok() {
        context.mounts = Some(&mounts);
    }
    let roles = detect_roles(&mut context);
    for rule in profile.rules.iter().filter(|rule| roles.contains(&rule.role)) {
        let values = read_rule_values(&mut context, rule);
        visit(&mut context, rule, values);
    }
}

/// Creates the finding for the devices in `directories`, without a fix.
fn create_finding(rule: &TunableRule, value: &ParameterValue, directories: &[String]) -> AuditFinding {
    let example_device = directories.first().and_then(|directory| directory.split('/').nth(1));
    let mut finding = AuditFinding {
        parameter: rule.parameter.clone(),
        expected: rule.expected.to_string(),
        device_count: directories.len(),
        example_device: example_device.unwrap_or_default().into(),
        ..AuditFinding::default()
    };
    match value {
        ParameterValue::Readable(actual) => {
            finding.is_compliant = rule.expected.is_satisfied_by(actual);
            finding.actual = Some(actual.clone());
        }
        ParameterValue::Unreadable(message) => finding.read_error = Some(message.clone()),
    }
    finding
}

/// Returns the `lctl set_param` parameter names that match the devices in `directories`.
fn select_fix_parameters(rule: &TunableRule, values: &RuleParameterValues, directories: &[String]) -> BTreeSet<String> {
    // If `rule.expected` is a range, setting one bound on all devices would also modify the compliant devices.
    let can_set_all_devices = rule.expected.is_single_value() || values.directories_by_value.len() == 1;
    let device_parameters = directories.iter().map(|directory| directory.replace('/', ".") + rule.get_tunable_name());
    if can_set_all_devices && !values.matches_other_role {
        [rule.parameter.clone()].into()
    } else if can_set_all_devices && rule.parameter.contains(".*.") {
        device_parameters.map(replace_ost_index_with_wildcard).collect()
    } else {
        device_parameters.collect()
    }
}

/// Converts `osc.fs-OST001f-osc-ffff.x` to `osc.fs-OST*-osc-ffff.x`, so that one command covers all OSTs of a mount.
fn replace_ost_index_with_wildcard(parameter: String) -> String {
    if let Some((prefix, index_and_suffix)) = parameter.split_once("-OST")
        && let Some(suffix) = index_and_suffix.get(TARGET_INDEX_LENGTH..)
    {
        return format!("{prefix}-OST*{suffix}");
    }
    parameter
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ost_index_is_replaced_only_if_present() {
        for (parameter, expected) in [
            ("osc.fs-OST001f-osc-ffff.x", "osc.fs-OST*-osc-ffff.x"),
            ("mdc.fs-MDT0000-mdc-ffff.x", "mdc.fs-MDT0000-mdc-ffff.x"),
            ("osc.fs-OST.x", "osc.fs-OST.x"),
        ] {
            assert_eq!(replace_ost_index_with_wildcard(parameter.into()), expected);
        }
    }
}
