//! Compares the stripe layout that new files in a directory inherit with the `[layout]` rules of a profile.

use std::path::Path;

use super::fix::quote_shell_argument;
use super::inheritance::{LayoutError, ResolvedLayout, StripeSettings};
use super::profile::ValueRange;
use super::{AuditFinding, AuditProfile};

/// The stripe count that selects all OSTs. A lower value selects overstriping (multiple stripes per OST).
const ALL_OSTS: i64 = -1;

/// A layout property (`stripe_count` or `stripe_size`) and its expected range.
struct LayoutRule {
    name: &'static str,
    /// The option of `lfs setstripe` that sets the property.
    flag: &'static str,
    /// The expected range of the property `name`, or `None` if the profile has no rule for that property.
    expected: Option<ValueRange>,
    get_value: fn(&StripeSettings) -> i64,
}

/// Returns one finding for each layout rule of `profile`. A composite layout is compliant if all its OST components
/// satisfy the rule.
pub fn audit_layout(
    directory: &Path,
    layout: &Result<ResolvedLayout, LayoutError>,
    profile: &AuditProfile,
) -> Vec<AuditFinding> {
    let rules = [
        LayoutRule {
            name: "stripe_count",
            flag: "-c",
            expected: profile.stripe_count,
            get_value: |striping| striping.stripe_count,
        },
        LayoutRule {
            name: "stripe_size",
            flag: "-S",
            expected: profile.stripe_size,
            get_value: |striping| striping.stripe_bytes,
        },
    ];
    let mut findings: Vec<_> = rules.iter().filter_map(|rule| rule.create_finding(directory, layout)).collect();
    if let Ok(layout) = layout {
        for finding in findings.iter_mut().filter(|finding| finding.is_mismatch()) {
            finding.fix_lines = format_layout_fix(directory, layout, &rules);
        }
    }
    findings
}

impl LayoutRule {
    /// Returns the `AuditFinding` for `layout` with empty `fix_lines`, or `None` if the profile has no rule for this
    /// property.
    fn create_finding(&self, directory: &Path, layout: &Result<ResolvedLayout, LayoutError>) -> Option<AuditFinding> {
        let expected = self.expected?;
        let mut finding = AuditFinding {
            parameter: format!("layout.{}", self.name),
            expected: expected.to_string(),
            device_count: 1,
            example_device: directory.display().to_string(),
            ..AuditFinding::default()
        };
        match layout.as_ref().map(|layout| layout.components.iter().map(self.get_value).collect::<Vec<_>>()) {
            Err(error) => finding.read_error = Some(error.to_string()),
            Ok(values) if values.contains(&0) => finding.read_error = Some(LayoutError::UnreadableDefaults.to_string()),
            Ok(values) if values.is_empty() => finding.actual = Some("on the MDT only".into()),
            Ok(values) => {
                finding.is_compliant =
                    values.iter().all(|&value| expected.is_satisfied_by(to_comparable_value(value, expected)));
                finding.actual = Some(values.iter().map(i64::to_string).collect::<Vec<_>>().join(", then "));
            }
        }
        Some(finding)
    }
}

fn format_layout_fix(directory: &Path, layout: &ResolvedLayout, rules: &[LayoutRule]) -> Vec<String> {
    let mut command = String::from("lfs setstripe");
    // `lfs setstripe` overwrites all layout properties, so `command` also sets the values that are already compliant.
    for rule in rules {
        let current_value = layout.components.last().map_or(0, rule.get_value);
        let new_value = rule.expected.map_or(current_value, |expected| clamp_layout_value(current_value, expected));
        command += &format!(" {} {new_value}", rule.flag);
    }
    command += &format!(" {}", quote_shell_argument(&directory.to_string_lossy()));
    if layout.is_composite {
        let warning = "# This command would replace the directory's composite layout with a plain layout:";
        vec![warning.into(), format!("# {command}")]
    } else {
        vec![command, "# The new layout applies only to new files.".into()]
    }
}

/// Maps a stripe count of `ALL_OSTS` or below to infinity, unless `expected` is a single value.
fn to_comparable_value(value: i64, expected: ValueRange) -> f64 {
    if value <= ALL_OSTS && !expected.is_single_value() { f64::INFINITY } else { value as f64 }
}

fn clamp_layout_value(value: i64, expected: ValueRange) -> i64 {
    let clamped = expected.clamp_value(to_comparable_value(value, expected));
    if clamped.is_finite() { clamped as i64 } else { ALL_OSTS }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_osts_count_satisfies_any_minimum_and_no_maximum() {
        assert_eq!(clamp_layout_value(ALL_OSTS, ValueRange { min: 100.0, max: f64::INFINITY }), ALL_OSTS);
        assert_eq!(clamp_layout_value(ALL_OSTS, ValueRange { min: 2.0, max: 8.0 }), 8);
        assert_eq!(clamp_layout_value(4, ValueRange { min: -1.0, max: -1.0 }), ALL_OSTS);
    }

    #[test]
    fn layout_fix_repeats_value_without_rule() {
        let components = vec![StripeSettings { stripe_count: 1, stripe_bytes: 65_536 }];
        let profile = AuditProfile::from_toml("layout.stripe_count = 4").unwrap();
        let findings = audit_layout("/a".as_ref(), &Ok(ResolvedLayout { is_composite: false, components }), &profile);
        assert_eq!(findings.len(), 1);
        assert_eq!(findings[0].fix_lines[0], "lfs setstripe -c 4 -S 65536 /a");
    }
}
