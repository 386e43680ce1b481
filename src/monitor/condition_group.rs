//! Groups the conditions of a verdict by kind, so that a fault of 1,000 targets takes a few lines and little memory.

use crate::regime::{Condition, ConditionKind};

/// The maximum length of `ConditionGroup::listed`.
pub const MAX_LISTED_CONDITION_COUNT: usize = 3;

/// The conditions of one kind.
#[derive(Clone, Debug, PartialEq)]
pub struct ConditionGroup {
    /// The kind of all conditions of the group.
    pub kind: ConditionKind,
    /// The first `MAX_LISTED_CONDITION_COUNT` conditions.
    pub listed: Vec<Condition>,
    /// The number of conditions that `listed` omits.
    pub omitted_count: usize,
}

impl ConditionGroup {
    /// Returns the groups of `conditions`, which must be sorted by kind, as `NodeVerdict::conditions` is.
    pub fn list_groups(conditions: &[Condition]) -> Vec<Self> {
        let create_group = |chunk: &[Condition]| {
            let (listed, omitted) = chunk.split_at(chunk.len().min(MAX_LISTED_CONDITION_COUNT));
            Self { kind: chunk[0].kind, listed: listed.to_vec(), omitted_count: omitted.len() }
        };
        conditions.chunk_by(|left, right| left.kind == right.kind).map(create_group).collect()
    }

    /// Returns whether `other` has the same kind and lists the same resources, regardless of the figures.
    pub fn has_same_resources(&self, other: &Self) -> bool {
        let other_names = other.listed.iter().map(|condition| &condition.resource);
        self.kind == other.kind && self.listed.iter().map(|condition| &condition.resource).eq(other_names)
    }
}

/// Returns `count` conditions of `kind`, on the resources `fs-OST0000` and following.
#[cfg(test)]
pub fn create_test_conditions(kind: ConditionKind, count: usize) -> Vec<Condition> {
    let create_condition = |index| Condition {
        kind,
        resource: format!("fs-OST{index:04x}").into(),
        summary: format!("fs-OST{index:04x} has a fault"),
        advice: "Repair the target.".into(),
    };
    (0..count).map(create_condition).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use ConditionKind::{Eviction, TargetFull};

    #[test]
    fn group_lists_first_conditions_and_counts_the_others() {
        let conditions = [create_test_conditions(Eviction, 1), create_test_conditions(TargetFull, 1000)].concat();
        let groups = ConditionGroup::list_groups(&conditions);
        let sizes = Vec::from_iter(groups.iter().map(|group| (group.kind, group.listed.len(), group.omitted_count)));
        assert_eq!(sizes, [(Eviction, 1, 0), (TargetFull, 3, 997)]);
    }

    #[test]
    fn comparison_ignores_figures_and_omitted_resources() {
        let create_group = |kind, count| ConditionGroup::list_groups(&create_test_conditions(kind, count)).remove(0);
        let mut group = create_group(TargetFull, 5);
        group.listed[0].summary = "another summary".into();
        assert!(group.has_same_resources(&create_group(TargetFull, 9)));
        assert!(!group.has_same_resources(&create_group(TargetFull, 2)));
        assert!(!group.has_same_resources(&create_group(Eviction, 5)));
    }
}
