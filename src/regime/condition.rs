//! A fault that gives errors instead of slowness. Its variant and field names are JSON keys, JSON values and labels.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::util::format::escape_control_characters;

/// The type of a [`Condition`], in order of decreasing urgency.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ConditionKind {
    /// A ZFS pool has suspended all I/O.
    PoolSuspended,
    /// Lustre's `health_check` reports a failure.
    HealthCheckFailed,
    /// A target that was served or connected is gone.
    TargetMissing,
    /// A target has no free bytes.
    TargetFull,
    /// A target has no free inodes.
    InodesFull,
    /// An MDT cannot finish its recovery until other MDTs start.
    MdtWaiting,
    /// A server has evicted this client, or this server has evicted a client.
    Eviction,
    /// An LNet router is down.
    LnetRouterDown,
    /// A ZFS pool has lost redundancy.
    PoolDegraded,
    /// An md array has lost a member.
    ArrayDegraded,
    /// LNet drops messages.
    LnetDrops,
    /// Messages wait for LNet send credits.
    LnetCreditsExhausted,
    /// A target has few free bytes.
    TargetNearlyFull,
    /// A target has few free inodes.
    InodesNearlyFull,
    /// A target is far fuller than its peers.
    TargetImbalanced,
    /// A target is deactivated. An administrator did that, and a retired target stays so, which makes it the least urgent.
    TargetInactive,
}

/// One fault of one resource, which is reported beside the regime.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    /// The type of the fault.
    #[serde(rename = "condition")]
    pub kind: ConditionKind,
    /// The name of the target, pool, array or network.
    pub resource: Arc<str>,
    /// The fault with its figures, as one clause that names `resource` and has no final period.
    pub summary: String,
    /// The recommended action, as complete sentences.
    pub advice: String,
}

impl Condition {
    /// Creates a condition, and escapes the control characters of `summary` and `advice`.
    pub(super) fn new(kind: ConditionKind, resource: &Arc<str>, summary: &str, advice: &str) -> Self {
        Self {
            kind,
            resource: resource.clone(),
            summary: escape_control_characters(summary),
            advice: escape_control_characters(advice),
        }
    }
}
