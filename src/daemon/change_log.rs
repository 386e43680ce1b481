//! Compares each snapshot with the previously logged state, and logs changes of the verdict, sources and canaries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use super::condition_log::ConditionLogger;
use crate::monitor::Snapshot;
use crate::output::condition_text::format_headline_suffix;
use crate::output::status::describe_confidence;
use crate::output::verdict_text::{format_summary_prefix, get_cause_title};
use crate::regime::{Cause, NodeVerdict, Regime};
use crate::source::SourceState;
use crate::util::format::format_duration;
use crate::util::rate_limit::{RateLimit, RateLimiter};
use crate::workload::{WorkloadError, WorkloadErrorKind};

/// The rate limit for log lines, applied separately to each source, each canary and sampling gap warnings.
const ERROR_LOG_LIMIT: RateLimit = RateLimit { interval: Duration::from_secs(300), burst: 10 };
/// The rate limit for log lines about regime changes.
const REGIME_LOG_LIMIT: RateLimit = RateLimit { interval: Duration::from_secs(30), burst: 30 };
/// The sample interval in seconds above which a warning is logged. The nominal interval is 1 s.
const MAX_SAMPLE_GAP_SECONDS: f64 = 5.0;

/// Logs state changes, with a rate limit for each source and canary.
#[derive(Default)]
pub struct ChangeLogger {
    /// The monotonic time of the previous sample.
    previous_sample_seconds: Option<f64>,
    gap_rate_limiter: RateLimiter,
    regime: RateLimitedLogState<RegimeAndCause>,
    /// The log state of each source, in the order of `Snapshot::iter_source_health`.
    sources: Vec<SourceLogState>,
    canaries: BTreeMap<Arc<str>, CanaryLogState>,
    conditions: ConditionLogger,
}

/// The parts of a verdict whose change is logged.
#[derive(Clone, Copy, PartialEq)]
struct RegimeAndCause {
    regime: Regime,
    cause: Option<Cause>,
}

impl Default for RegimeAndCause {
    /// Returns the values of the first sample, so that the first sample is not logged as a change.
    fn default() -> Self {
        Self { regime: Regime::Unknown, cause: Some(Cause::WarmingUp) }
    }
}

/// The last logged value of a state, and the rate limiter for logging its changes.
#[derive(Default)]
struct RateLimitedLogState<T> {
    value: T,
    rate_limiter: RateLimiter,
}

#[derive(Default)]
struct SourceLogState {
    error_state: RateLimitedLogState<Option<SourceState>>,
    has_logged_unparsable_line: bool,
}

#[derive(Default)]
struct CanaryLogState {
    error_kind: RateLimitedLogState<Option<WorkloadErrorKind>>,
    has_logged_buffered_io: bool,
}

impl<T: PartialEq> RateLimitedLogState<T> {
    /// Stores `new_value` and returns `true` if it differs from `self.value` and `limit` allows a log line. A
    /// suppressed change is not stored, so the latest value is logged once `limit` allows it.
    fn try_update_value(&mut self, new_value: T, limit: RateLimit) -> bool {
        let should_log = new_value != self.value && self.rate_limiter.try_acquire(limit);
        if should_log {
            self.value = new_value;
        }
        should_log
    }
}

impl ChangeLogger {
    /// Logs the differences between `snapshot` and the previously logged state.
    pub fn log_changes(&mut self, snapshot: &Snapshot) {
        self.log_sample_gap(snapshot.sample.time.get_monotonic_seconds());
        self.log_source_changes(snapshot);
        self.log_canary_changes(snapshot);
        self.log_regime_change(&snapshot.assessment.verdict);
        self.conditions.log_changes(&snapshot.assessment.verdict.conditions);
    }

    fn log_sample_gap(&mut self, sample_seconds: f64) {
        let gap_seconds = self.previous_sample_seconds.map_or(0.0, |previous| sample_seconds - previous);
        self.previous_sample_seconds = Some(sample_seconds);
        if gap_seconds > MAX_SAMPLE_GAP_SECONDS && self.gap_rate_limiter.try_acquire(ERROR_LOG_LIMIT) {
            warn!(gap_seconds, "the interval between two consecutive samples was {}", format_duration(gap_seconds));
        }
    }

    fn log_regime_change(&mut self, verdict: &NodeVerdict) {
        let previous = self.regime.value;
        let current = RegimeAndCause { regime: verdict.regime, cause: verdict.cause };
        if !self.regime.try_update_value(current, REGIME_LOG_LIMIT) {
            return;
        }
        let message = describe_regime_change(previous, verdict);
        // The fields have the same values as the metric labels.
        let regime = <&str>::from(verdict.regime);
        let previous_regime = <&str>::from(previous.regime);
        let cause = verdict.cause.map(<&str>::from);
        let previous_cause = previous.cause.map(<&str>::from);
        let NodeVerdict { waiting_tasks, utilization, .. } = verdict;
        let resource = verdict.resource.as_deref();
        let scope = <&str>::from(verdict.scope);
        let confidence = <&str>::from(verdict.confidence);
        if verdict.regime.is_saturated_or_stalled() {
            warn!(
                regime,
                previous_regime,
                cause,
                previous_cause,
                resource,
                scope,
                confidence,
                waiting_tasks,
                utilization,
                advice = verdict.advice,
                "{message}"
            );
        } else {
            info!(
                regime,
                previous_regime,
                cause,
                previous_cause,
                resource,
                scope,
                confidence,
                waiting_tasks,
                utilization,
                "{message}"
            );
        }
    }

    fn log_source_changes(&mut self, snapshot: &Snapshot) {
        let source_count = snapshot.iter_source_health().count();
        self.sources.resize_with(self.sources.len().max(source_count), SourceLogState::default);
        for ((source, health), log_state) in snapshot.iter_source_health().zip(&mut self.sources) {
            let error = health.get_error_if_unreadable();
            if log_state.error_state.try_update_value(error.map(|error| error.state), ERROR_LOG_LIMIT) {
                match error {
                    Some(error) => {
                        let state = <&str>::from(error.state);
                        warn!(source, state, advice = error.advice, error = %error.detail, "source {source} failed");
                    }
                    None => info!(source, "source {source} has recovered"),
                }
            }
            if let Some(bad_line) = health.latest_bad_line.as_deref()
                && !log_state.has_logged_unparsable_line
            {
                log_state.has_logged_unparsable_line = true;
                let path = format!("/{}", bad_line.path);
                let line = &bad_line.excerpt;
                warn!(
                    source,
                    path,
                    line,
                    "source {source} skipped an unparsable line; subsequent unparsable lines are counted but not logged"
                );
            }
        }
    }

    fn log_canary_changes(&mut self, snapshot: &Snapshot) {
        self.canaries.retain(|name, _| snapshot.canaries.iter().any(|status| status.name == *name));
        for status in &snapshot.canaries {
            let log_state = self.canaries.entry(status.name.clone()).or_default();
            let canary = &*status.name;
            if log_state.error_kind.try_update_value(status.get_error_kind(), ERROR_LOG_LIMIT) {
                match &status.error {
                    Some(WorkloadError { reason, detail }) => {
                        warn!(canary, %reason, advice = reason.get_advice(), error = %detail, "canary {canary} failed");
                    }
                    None => info!(canary, "canary {canary} has recovered"),
                }
            }
            if status.is_buffered && !log_state.has_logged_buffered_io {
                log_state.has_logged_buffered_io = true;
                info!(
                    canary,
                    "the file system rejects O_DIRECT, so canary {canary} uses buffered I/O and drops the page cache"
                );
            }
        }
    }
}

/// Returns the log message for a change from `previous` to `verdict`. Users search the log for its prefix,
/// `regime NAME `.
fn describe_regime_change(previous: RegimeAndCause, verdict: &NodeVerdict) -> String {
    let mut details = vec![match previous.cause {
        Some(cause) if previous.regime == verdict.regime => format!("cause was {}", get_cause_title(cause)),
        _ => format!("was {}", previous.regime),
    }];
    if verdict.regime.is_degraded() {
        details.push(format!("confidence: {}", describe_confidence(verdict.confidence)));
    }
    let summary = format_summary_prefix(verdict);
    let conditions = format_headline_suffix(verdict);
    format!("regime {} ({}){conditions}: {summary}{}", verdict.regime, details.join(", "), verdict.evidence)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::Confidence;

    #[test]
    fn regime_change_message_starts_with_regime_and_has_confidence_only_if_degraded() {
        for (regime, expected) in [
            (Regime::Stalled, "regime stalled (was idle, confidence: low): Evidence."),
            (Regime::Healthy, "regime healthy (was idle): Evidence."),
        ] {
            let verdict = NodeVerdict {
                regime,
                confidence: Confidence::Tentative,
                evidence: "Evidence.".into(),
                ..NodeVerdict::default()
            };
            assert_eq!(
                describe_regime_change(RegimeAndCause { regime: Regime::Idle, cause: None }, &verdict),
                expected
            );
        }
    }

    #[test]
    fn cause_change_in_same_regime_is_logged_with_both_causes() {
        let previous = RegimeAndCause { regime: Regime::Iops, cause: Some(Cause::OwnLoad) };
        let verdict = NodeVerdict {
            regime: Regime::Iops,
            cause: Some(Cause::ExternalLoad),
            waiting_tasks: Some(3.0),
            evidence: "Evidence.".into(),
            ..NodeVerdict::default()
        };
        assert_eq!(
            describe_regime_change(previous, &verdict),
            "regime iops (cause was own load, confidence: low): [external load, 3 tasks waiting] Evidence."
        );
        let mut logger = ChangeLogger::default();
        logger.regime.value = previous;
        logger.log_regime_change(&verdict);
        assert_eq!(logger.regime.value.cause, Some(Cause::ExternalLoad));
    }

    #[test]
    fn try_update_value_above_rate_limit_keeps_previous_value() {
        let limit = RateLimit { interval: Duration::from_secs(86_400), burst: 2 };
        let mut logged = RateLimitedLogState::<u8>::default();
        let updates = [0, 1, 1, 2, 3].map(|value| logged.try_update_value(value, limit));
        assert_eq!(updates, [false, true, false, true, false]);
        assert_eq!(logged.value, 2);
    }
}
