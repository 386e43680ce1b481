//! Collects the Lustre conditions of one sample, and limits their number.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use crate::regime::condition::{Condition, ConditionKind};

/// The maximum number of targets that are named for each kind of condition. It covers all targets of a failed server
/// pair. A client that loses its network can have a condition for each of thousands of targets.
const MAX_TARGETS_PER_KIND: usize = 32;
/// The resource of the condition that represents the targets in excess of [`MAX_TARGETS_PER_KIND`].
const OTHER_TARGETS_NAME: &str = "(other)";

/// The conditions of one sample, with at most one for each kind and target.
#[derive(Default)]
pub struct ConditionList {
    conditions: Vec<Condition>,
    targets_by_kind: BTreeMap<ConditionKind, HashSet<Arc<str>>>,
}

impl ConditionList {
    /// Adds a condition, unless `target_name` already has one of this `kind`. `format_summary` is called only for the
    /// first [`MAX_TARGETS_PER_KIND`] targets.
    pub fn add_condition(
        &mut self,
        kind: ConditionKind,
        target_name: &Arc<str>,
        advice: &str,
        format_summary: impl FnOnce() -> String,
    ) {
        let targets = self.targets_by_kind.entry(kind).or_default();
        if targets.insert(target_name.clone()) && targets.len() <= MAX_TARGETS_PER_KIND {
            self.conditions.push(Condition::new(kind, target_name, &format_summary(), advice));
        }
    }

    /// Returns the conditions, and for each kind with too many targets one condition that counts them all.
    pub fn into_conditions(mut self) -> Vec<Condition> {
        for (kind, targets) in self.targets_by_kind {
            if targets.len() > MAX_TARGETS_PER_KIND {
                let summary = format!("{} Lustre targets have the condition {kind}", targets.len());
                let advice =
                    "Many targets have the same fault. Look for a common cause, such as a server or a network.";
                self.conditions.push(Condition::new(kind, &OTHER_TARGETS_NAME.into(), &summary, advice));
            }
        }
        self.conditions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn duplicates_are_dropped_and_excess_targets_are_counted() {
        let mut list = ConditionList::default();
        for summary in ["first", "second"] {
            for index in 0..40 {
                list.add_condition(ConditionKind::TargetMissing, &index.to_string().into(), "", || summary.into());
            }
        }
        let conditions = list.into_conditions();
        let (remainder, named) = conditions.split_last().unwrap();
        assert_eq!(Vec::from_iter(named.iter().map(|condition| &*condition.summary)), ["first"; 32]);
        assert_eq!(remainder.summary, "40 Lustre targets have the condition target_missing");
    }
}
