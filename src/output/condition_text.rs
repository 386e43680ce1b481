//! Describes conditions for the terminal and the page.

use super::Severity;
use crate::monitor::condition_group::ConditionGroup;
use crate::regime::{ConditionKind, NodeVerdict};
use crate::util::format::format_count;

/// The summaries of consecutive conditions that have the same advice.
#[derive(Debug, PartialEq)]
pub struct ConditionParagraph<'a> {
    /// One line for each condition. In the last paragraph of a group, one more line counts the omitted conditions.
    pub summaries: Vec<String>,
    /// The advice of the conditions.
    pub advice: &'a str,
}

/// Returns `Error` if requests already fail under `kind`, and `Warning` if they are only at risk.
pub fn get_severity(kind: ConditionKind) -> Severity {
    if kind < ConditionKind::PoolDegraded { Severity::Error } else { Severity::Warning }
}

/// Returns the severity with which an undegraded `verdict` is displayed instead of the colour of its regime, or `None`
/// if no condition holds or the regime has a warning colour of its own.
pub fn find_overriding_severity(verdict: &NodeVerdict) -> Option<Severity> {
    let most_urgent = verdict.conditions.first().filter(|_| !verdict.regime.is_degraded())?;
    Some(get_severity(most_urgent.kind))
}

/// Returns the text that follows the regime in a headline, such as `, with 2 conditions`, or an empty string.
pub fn format_headline_suffix(verdict: &NodeVerdict) -> String {
    match verdict.conditions.len() {
        0 => String::new(),
        count => format!(", with {}", format_count(count as u64, "condition")),
    }
}

/// Returns the advice of `verdict`, or `None` if it only repeats the most urgent condition.
pub fn find_regime_advice(verdict: &NodeVerdict) -> Option<&str> {
    let is_repeated = verdict.conditions.first().is_some_and(|condition| verdict.advice.ends_with(&condition.advice));
    (!is_repeated).then_some(&verdict.advice)
}

/// Returns the paragraphs of `group`, so that an advice that is common to several resources appears once.
pub fn list_paragraphs(group: &ConditionGroup) -> Vec<ConditionParagraph<'_>> {
    let mut paragraphs = Vec::new();
    for conditions in group.listed.chunk_by(|left, right| left.advice == right.advice) {
        let summaries = conditions.iter().map(|condition| condition.summary.clone()).collect();
        paragraphs.push(ConditionParagraph { summaries, advice: &conditions[0].advice });
    }
    if let Some(paragraph) = paragraphs.last_mut().filter(|_| group.omitted_count > 0) {
        paragraph.summaries.push(format!("and {} more, which the JSON output lists", group.omitted_count));
    }
    paragraphs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::condition_group::create_test_conditions;
    use crate::regime::Regime;

    #[test]
    fn common_advice_appears_once_and_distinct_advice_is_kept() {
        let mut conditions = create_test_conditions(ConditionKind::TargetFull, 1000);
        conditions[0].advice = "Delete files.".into();
        let groups = ConditionGroup::list_groups(&conditions);
        let paragraphs = list_paragraphs(&groups[0]);
        let sizes = Vec::from_iter(paragraphs.iter().map(|paragraph| (paragraph.summaries.len(), paragraph.advice)));
        assert_eq!(sizes, [(1, "Delete files."), (3, "Repair the target.")]);
        assert_eq!(paragraphs[1].summaries[2], "and 997 more, which the JSON output lists");
    }

    #[test]
    fn condition_overrides_colour_of_undegraded_regime_only() {
        for (regime, kind, count, expected) in [
            (Regime::Healthy, ConditionKind::Eviction, 1, Some(Severity::Error)),
            (Regime::Idle, ConditionKind::PoolDegraded, 1, Some(Severity::Warning)),
            (Regime::Healthy, ConditionKind::Eviction, 0, None),
            (Regime::Stalled, ConditionKind::PoolDegraded, 1, None),
        ] {
            let verdict = NodeVerdict { regime, conditions: create_test_conditions(kind, count), ..Default::default() };
            assert_eq!(find_overriding_severity(&verdict), expected, "{verdict:?}");
        }
    }

    #[test]
    fn advice_that_repeats_condition_is_omitted() {
        let conditions = create_test_conditions(ConditionKind::Eviction, 1);
        for (advice, is_expected) in [("Condition eviction: a fault. Repair the target.", false), ("Wait.", true)] {
            let verdict = NodeVerdict { advice: advice.into(), conditions: conditions.clone(), ..Default::default() };
            assert_eq!(find_regime_advice(&verdict), is_expected.then_some(advice));
        }
    }
}
