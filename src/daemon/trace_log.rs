//! Logs the rules and features behind the verdict of each sample, at the level `debug`.

use tracing::{Level, debug};

use crate::output::explanation::{format_features_as_json, select_explained_resources};
use crate::regime::ClassificationResult;

/// Logs one event for the node and one for each of its most severe resources. Builds no trace above the level `debug`.
pub fn log_verdict_trace(assessment: &ClassificationResult) {
    if !tracing::enabled!(Level::DEBUG) {
        return;
    }
    let verdict = &assessment.verdict;
    let trace = assessment.build_trace();
    // `tracing` requires constant field names, so the features are one field that contains JSON.
    debug!(
        time_ms = verdict.time_ms,
        regime = <&str>::from(verdict.regime),
        cause = verdict.cause.map(<&str>::from),
        resource = verdict.resource.as_deref(),
        confidence = <&str>::from(verdict.confidence),
        rule = trace.rule,
        resource_count = trace.resources.len(),
        features = %format_features_as_json(&trace.features),
        "classified the node"
    );
    for resource in select_explained_resources(verdict, &trace) {
        debug!(
            time_ms = verdict.time_ms,
            kind = <&str>::from(resource.kind),
            resource = &*resource.name,
            regime = <&str>::from(resource.regime),
            cause = resource.cause.map(<&str>::from),
            rule = resource.rule,
            is_symptom = resource.is_symptom,
            features = %format_features_as_json(&resource.features),
            "classified a resource"
        );
    }
}
