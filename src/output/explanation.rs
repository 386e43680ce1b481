//! Renders the `VerdictTrace` of a sample for `replay --explain` and for the debug log.

use std::fmt::Write;

use serde::{Serialize, Serializer};

use super::terminal::{get_regime_style, get_verdict_style, render_conditions};
use crate::monitor::condition_group::ConditionGroup;
use crate::regime::{Cause, Feature, NodeVerdict, Regime, ResourceKind, ResourceTrace, VerdictTrace};
use crate::util::format::{escape_control_characters, format_time};

/// The number of most severe resources that the text and the log describe in each sample.
const MAX_RESOURCE_COUNT: usize = 4;
/// The width in characters at which a list of features continues on the next line.
const MAX_LINE_WIDTH: usize = 120;
const FEATURE_INDENT: &str = "    ";

/// One line of `replay --json --explain`.
#[derive(Serialize)]
pub struct ExplainedVerdict<'a> {
    #[serde(flatten)]
    verdict: &'a NodeVerdict,
    explanation: NodeExplanation<'a>,
}

#[derive(Serialize)]
struct NodeExplanation<'a> {
    rule: &'static str,
    features: FeatureMap<'a>,
    resources: Vec<ResourceExplanation<'a>>,
}

#[derive(Serialize)]
struct ResourceExplanation<'a> {
    kind: ResourceKind,
    name: &'a str,
    regime: Regime,
    cause: Option<Cause>,
    rule: Option<&'static str>,
    is_symptom: bool,
    features: FeatureMap<'a>,
}

/// Serializes features as one JSON object, in their original order.
struct FeatureMap<'a>(&'a [Feature]);

impl Serialize for FeatureMap<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|feature| (feature.name, feature.value)))
    }
}

impl<'a> ExplainedVerdict<'a> {
    /// Combines `verdict` with all resources of its `trace`.
    pub fn new(verdict: &'a NodeVerdict, trace: &'a VerdictTrace) -> Self {
        let resources = trace.resources.iter().map(|resource| ResourceExplanation {
            kind: resource.kind,
            name: &resource.name,
            regime: resource.regime,
            cause: resource.cause,
            rule: resource.rule,
            is_symptom: resource.is_symptom,
            features: FeatureMap(&resource.features),
        });
        let explanation =
            NodeExplanation { rule: trace.rule, features: FeatureMap(&trace.features), resources: resources.collect() };
        Self { verdict, explanation }
    }
}

/// Returns the first `MAX_RESOURCE_COUNT` resources of `trace`, and the resource that `verdict` names.
pub fn select_explained_resources<'a>(verdict: &NodeVerdict, trace: &'a VerdictTrace) -> Vec<&'a ResourceTrace> {
    let mut selected = Vec::new();
    for (index, resource) in trace.resources.iter().enumerate() {
        let is_named = Some(resource.kind) == verdict.kind && Some(&resource.name) == verdict.resource.as_ref();
        if index < MAX_RESOURCE_COUNT || is_named {
            selected.push(resource);
        }
    }
    selected
}

/// Formats `features` as a JSON object with rounded values, for a log field.
pub fn format_features_as_json(features: &[Feature]) -> String {
    let rounded: Vec<_> =
        features.iter().map(|feature| Feature { value: round_value(feature.value), ..*feature }).collect();
    serde_json::to_string(&FeatureMap(&rounded)).unwrap_or_default()
}

/// Renders the lines of `replay --explain` for one sample.
pub fn render_explanation(verdict: &NodeVerdict, trace: &VerdictTrace) -> String {
    let style = get_verdict_style(verdict);
    let mut text = format!("{} {style}{}{style:#}", format_time(verdict.time_ms), verdict.regime);
    if let Some(name) = &verdict.resource {
        _ = write!(text, " on {}", escape_control_characters(name));
    }
    _ = writeln!(text, "{}, {}", format_decision(verdict.cause, Some(trace.rule)), verdict.confidence);
    text += &render_features(&trace.features);
    for line in render_conditions(&ConditionGroup::list_groups(&verdict.conditions)).lines() {
        _ = writeln!(text, "  {line}");
    }
    let resources = select_explained_resources(verdict, trace);
    for resource in &resources {
        _ = writeln!(
            text,
            "  {} {}: {}{}{}",
            resource.kind,
            escape_control_characters(&resource.name),
            render_regime(resource.regime),
            format_decision(resource.cause, resource.rule),
            if resource.is_symptom { ", a symptom" } else { "" }
        );
        text += &render_features(&resource.features);
    }
    if trace.resources.len() > resources.len() {
        _ = writeln!(text, "  and {} more", trace.resources.len() - resources.len());
    }
    text
}

fn render_regime(regime: Regime) -> String {
    let style = get_regime_style(regime);
    format!("{style}{regime}{style:#}")
}

/// Formats `cause` and `rule`, each after a comma unless it is `None`.
fn format_decision(cause: Option<Cause>, rule: Option<&str>) -> String {
    let cause = cause.map(|cause| format!(", cause {cause}"));
    let rule = rule.map(|rule| format!(", rule {rule}"));
    cause.into_iter().chain(rule).collect()
}

/// Renders `features` as `name=value` on indented lines of at most `MAX_LINE_WIDTH` characters.
fn render_features(features: &[Feature]) -> String {
    let mut lines = Vec::<String>::new();
    for feature in features {
        let pair = format!("{}={}", feature.name, round_value(feature.value));
        match lines.last_mut() {
            Some(line) if line.len() + 1 + pair.len() <= MAX_LINE_WIDTH => *line += &format!(" {pair}"),
            _ => lines.push(format!("{FEATURE_INDENT}{pair}")),
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

/// Rounds `value` to four significant digits, or to an integer if that keeps more digits.
fn round_value(value: f64) -> f64 {
    if value.abs() >= 1000.0 { value.round() } else { format!("{value:.3e}").parse().unwrap_or(value) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_disk_trace(name: &str) -> ResourceTrace {
        ResourceTrace {
            kind: ResourceKind::Disk,
            name: name.into(),
            regime: Regime::Iops,
            cause: Some(Cause::OwnLoad),
            rule: Some("plateau"),
            is_symptom: true,
            features: vec![
                Feature { name: "latency_seconds", value: 0.012_345_6 },
                Feature { name: "bytes_per_second", value: 1_234_567.8 },
            ],
        }
    }

    fn create_verdict(resource_name: &str) -> NodeVerdict {
        NodeVerdict {
            regime: Regime::Iops,
            cause: Some(Cause::OwnLoad),
            kind: Some(ResourceKind::Disk),
            resource: Some(resource_name.into()),
            ..NodeVerdict::default()
        }
    }

    fn create_trace(disk_names: &[&str]) -> VerdictTrace {
        VerdictTrace {
            rule: "most_severe",
            features: vec![Feature { name: "waiting_tasks", value: 2.0 }],
            resources: disk_names.iter().copied().map(create_disk_trace).collect(),
        }
    }

    #[test]
    fn text_has_rules_rounded_features_and_escaped_names() {
        let text = render_explanation(&create_verdict("sd\n"), &create_trace(&["sd\n"]));
        assert_eq!(
            anstream::adapter::strip_str(&text).to_string().split_once(' ').unwrap().1,
            "iops on sd\\n, cause own_load, rule most_severe, tentative\n    waiting_tasks=2\n  \
             disk sd\\n: iops, cause own_load, rule plateau, a symptom\n    \
             latency_seconds=0.01235 bytes_per_second=1234568\n"
        );
    }

    #[test]
    fn selection_has_most_severe_resources_and_named_resource() {
        let trace = create_trace(&["a", "b", "c", "d", "e", "f", "g"]);
        let selected = select_explained_resources(&create_verdict("f"), &trace);
        assert_eq!(Vec::from_iter(selected.iter().map(|resource| &*resource.name)), ["a", "b", "c", "d", "f"]);
        assert!(render_explanation(&create_verdict("f"), &trace).ends_with("\n  and 2 more\n"));
    }

    #[test]
    fn features_above_line_width_continue_on_next_line() {
        let text = render_features(&[Feature { name: "operations_per_second", value: 1.0 }; 5]);
        assert_eq!(Vec::from_iter(text.lines().map(str::len)), [99, 27]);
    }

    #[test]
    fn json_line_has_verdict_fields_and_exact_features() {
        let line =
            serde_json::to_value(ExplainedVerdict::new(&create_verdict("sda"), &create_trace(&["sda"]))).unwrap();
        assert_eq!(line["resource"], "sda");
        let expected = serde_json::json!({
            "rule": "most_severe",
            "features": { "waiting_tasks": 2.0 },
            "resources": [{
                "kind": "disk", "name": "sda", "regime": "iops", "cause": "own_load", "rule": "plateau",
                "is_symptom": true, "features": { "latency_seconds": 0.012_345_6, "bytes_per_second": 1_234_567.8 },
            }],
        });
        assert_eq!(line["explanation"], expected);
    }

    #[test]
    fn log_features_are_rounded_and_null_if_not_finite() {
        let features = [Feature { name: "a", value: 1.234_56 }, Feature { name: "b", value: f64::INFINITY }];
        assert_eq!(format_features_as_json(&features), r#"{"a":1.235,"b":null}"#);
    }
}
