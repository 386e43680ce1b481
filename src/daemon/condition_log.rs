//! Compares the conditions of each verdict with those that were logged, and logs the ones that begin or end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use strum::VariantArray;
use tracing::{info, warn};

use crate::monitor::condition_group::MAX_LISTED_CONDITION_COUNT;
use crate::regime::{Condition, ConditionKind};
use crate::util::format::escape_control_characters;
use crate::util::rate_limit::{RateLimit, RateLimiter};

/// The rate limit for samples whose changes are logged, applied separately to each kind of condition.
const CONDITION_LOG_LIMIT: RateLimit = RateLimit { interval: Duration::from_secs(60), burst: 20 };

/// Logs one line when a condition begins, and one when it ends.
#[derive(Default)]
pub struct ConditionLogger {
    kinds: BTreeMap<ConditionKind, KindLogState>,
}

#[derive(Default)]
struct KindLogState {
    /// The resources for which the beginning was logged, and the end was not.
    logged_resources: BTreeSet<Arc<str>>,
    rate_limiter: RateLimiter,
}

/// The changes of one kind of condition since its last log lines.
#[derive(Default)]
struct ConditionChanges<'a> {
    begun: Vec<&'a Condition>,
    ended: Vec<Arc<str>>,
}

impl ConditionLogger {
    /// Logs the differences between `conditions`, which are sorted by kind, and the previously logged conditions.
    pub fn log_changes(&mut self, conditions: &[Condition]) {
        for &kind in ConditionKind::VARIANTS {
            let start_index = conditions.partition_point(|condition| condition.kind < kind);
            let end_index = conditions.partition_point(|condition| condition.kind <= kind);
            let state = self.kinds.entry(kind).or_default();
            let changes = state.take_changes(&conditions[start_index..end_index], CONDITION_LOG_LIMIT);
            log_changes_of_kind(kind, &changes);
        }
    }
}

impl KindLogState {
    /// Returns the differences between `conditions` and `logged_resources`, and updates `logged_resources`. Above
    /// `limit` nothing is returned or updated, so the latest state is logged once `limit` allows it.
    fn take_changes<'a>(&mut self, conditions: &'a [Condition], limit: RateLimit) -> ConditionChanges<'a> {
        let begun: Vec<_> =
            conditions.iter().filter(|condition| !self.logged_resources.contains(&condition.resource)).collect();
        let is_unchanged = begun.is_empty() && conditions.len() == self.logged_resources.len();
        if is_unchanged || !self.rate_limiter.try_acquire(limit) {
            return ConditionChanges::default();
        }
        let resources = conditions.iter().map(|condition| condition.resource.clone()).collect();
        let ended = self.logged_resources.difference(&resources).cloned().collect();
        self.logged_resources = resources;
        ConditionChanges { begun, ended }
    }
}

fn log_changes_of_kind(kind: ConditionKind, changes: &ConditionChanges) {
    // The fields `condition` and `resource` have the same values as the metric labels.
    let condition = <&str>::from(kind);
    let (line_count, resource_count) = plan_lines(changes.ended.len());
    for resource in &changes.ended[..line_count] {
        let subject = describe_resources(resource, resource_count);
        info!(condition, resource = &**resource, resource_count, "condition {condition} ended on {subject}");
    }
    let (line_count, resource_count) = plan_lines(changes.begun.len());
    for Condition { resource, summary, advice, .. } in &changes.begun[..line_count] {
        let subject = describe_resources(resource, resource_count);
        warn!(
            condition,
            resource = &**resource,
            resource_count,
            advice,
            "condition {condition} began on {subject}: {summary}"
        );
    }
}

/// Returns the number of log lines for `change_count` changes, and the number of resources that each line covers.
fn plan_lines(change_count: usize) -> (usize, usize) {
    if change_count <= MAX_LISTED_CONDITION_COUNT { (change_count, 1) } else { (1, change_count) }
}

fn describe_resources(first_name: &str, resource_count: usize) -> String {
    let name = escape_control_characters(first_name);
    if resource_count == 1 { name } else { format!("{name} and {} more", resource_count - 1) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::condition_group::create_test_conditions;

    #[test]
    fn each_change_is_returned_once_and_is_deferred_above_rate_limit() {
        let limit = RateLimit { interval: Duration::from_secs(86_400), burst: 3 };
        let conditions = create_test_conditions(ConditionKind::TargetFull, 3);
        let mut state = KindLogState::default();
        for (range, expected_counts) in [(0..2, (2, 0)), (0..2, (0, 0)), (1..3, (1, 1)), (2..3, (0, 1)), (0..0, (0, 0))]
        {
            let changes = state.take_changes(&conditions[range.clone()], limit);
            assert_eq!((changes.begun.len(), changes.ended.len()), expected_counts, "conditions {range:?}");
        }
        state.rate_limiter = RateLimiter::default();
        assert_eq!(state.take_changes(&[], limit).ended, [Arc::from("fs-OST0002")]);
    }

    #[test]
    fn many_changes_share_one_line() {
        assert_eq!([0, 3, 1000].map(plan_lines), [(0, 1), (3, 1), (1, 1000)]);
        assert_eq!(describe_resources("fs-OST0000", 1000), "fs-OST0000 and 999 more");
    }
}
