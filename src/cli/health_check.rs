//! Decides whether a status document fails `status --fail-on`, and thus whether Slurm drains the node.

use super::arguments::StatusArguments;
use crate::output::status::NodeStatus;
use crate::regime::{NodeVerdict, Regime, Resource, ResourceScope};

/// The conditions from `--fail-on`, `--include-shared` and `--for`.
pub struct HealthCheck {
    failing_regimes: Vec<Regime>,
    includes_shared: bool,
    min_seconds: f64,
}

/// The result of a [`HealthCheck`] for one status document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HealthCheckResult {
    /// Neither the node nor a resource is in a failing regime.
    Passed,
    /// A failing regime is present, but has lasted less than `--for`.
    Pending,
    /// A failing regime has lasted at least `--for`.
    Failed,
}

impl HealthCheck {
    /// Creates the check for `options`. Without `--fail-on`, the check always passes.
    pub fn from_arguments(options: &StatusArguments) -> Self {
        Self {
            failing_regimes: options.fail_on.iter().flat_map(|regimes| regimes.0.iter().copied()).collect(),
            includes_shared: options.include_shared,
            min_seconds: options.min_duration.unwrap_or_default().as_secs_f64(),
        }
    }

    /// Returns whether `--fail-on` names any regime.
    pub fn is_enabled(&self) -> bool {
        !self.failing_regimes.is_empty()
    }

    /// Applies the check to the verdict and the resources of `status`.
    pub fn evaluate_status(&self, status: &NodeStatus) -> HealthCheckResult {
        self.evaluate_regimes(&status.verdict, &status.resources)
    }

    fn evaluate_regimes(&self, verdict: &NodeVerdict, resources: &[Resource]) -> HealthCheckResult {
        let resource_seconds = resources
            .iter()
            .filter(|resource| resource.regime.is_degraded() && self.is_failing(resource.regime, resource.scope))
            .map(|resource| resource.regime_seconds.unwrap_or(0.0));
        match resource_seconds.chain(self.get_node_failure_duration_seconds(verdict)).reduce(f64::max) {
            None => HealthCheckResult::Passed,
            Some(seconds) if seconds < self.min_seconds => HealthCheckResult::Pending,
            Some(_) => HealthCheckResult::Failed,
        }
    }

    /// Returns the duration in seconds of `verdict.regime`: 0 for a degraded regime, and `None` if `is_failing` is
    /// `false` for `verdict`.
    fn get_node_failure_duration_seconds(&self, verdict: &NodeVerdict) -> Option<f64> {
        if !self.is_failing(verdict.regime, verdict.scope) {
            None
        } else if verdict.regime.is_degraded() {
            // The node regime remains `stalled` across consecutive stalls of different resources, so only each
            // resource's `regime_seconds` measures the duration of one fault.
            Some(0.0)
        } else {
            Some(verdict.time_ms.saturating_sub(verdict.since_ms) as f64 / 1e3)
        }
    }

    fn is_failing(&self, regime: Regime, scope: ResourceScope) -> bool {
        self.failing_regimes.contains(&regime) && (self.includes_shared || scope == ResourceScope::Node)
    }
}

#[cfg(test)]
mod tests {
    use super::HealthCheckResult::{Failed, Passed, Pending};
    use super::*;

    fn create_check(regime: Regime, includes_shared: bool) -> HealthCheck {
        HealthCheck { failing_regimes: vec![regime], includes_shared, min_seconds: 60.0 }
    }

    /// Returns a verdict whose `regime` has lasted 100 s.
    fn create_verdict(regime: Regime, scope: ResourceScope) -> NodeVerdict {
        NodeVerdict { regime, scope, time_ms: 100_000, since_ms: 0, ..NodeVerdict::default() }
    }

    fn create_stalled_disk(scope: ResourceScope, regime_seconds: f64) -> Resource {
        let json = serde_json::json!({
            "kind": "disk", "name": "sda", "regime": "stalled", "confidence": "firm",
            "scope": scope, "regime_seconds": regime_seconds,
        });
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn shared_stall_fails_only_with_include_shared() {
        let verdict = create_verdict(Regime::Stalled, ResourceScope::Shared);
        let resources = [create_stalled_disk(ResourceScope::Shared, 100.0)];
        assert_eq!(create_check(Regime::Stalled, false).evaluate_regimes(&verdict, &resources), Passed);
        assert_eq!(create_check(Regime::Stalled, true).evaluate_regimes(&verdict, &resources), Failed);
    }

    #[test]
    fn local_stall_counts_duration_of_resource_under_any_verdict_scope() {
        for verdict_scope in [ResourceScope::Node, ResourceScope::Shared] {
            let verdict = create_verdict(Regime::Stalled, verdict_scope);
            for (seconds, expected) in [(59.0, Pending), (60.0, Failed)] {
                let resources = [create_stalled_disk(ResourceScope::Node, seconds)];
                assert_eq!(create_check(Regime::Stalled, false).evaluate_regimes(&verdict, &resources), expected);
            }
        }
    }

    #[test]
    fn regime_without_resource_counts_duration_of_verdict() {
        let verdict = create_verdict(Regime::Unknown, ResourceScope::Node);
        assert_eq!(create_check(Regime::Unknown, false).evaluate_regimes(&verdict, &[]), Failed);
        assert_eq!(create_check(Regime::Stalled, false).evaluate_regimes(&verdict, &[]), Passed);
    }
}
