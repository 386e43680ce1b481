//! The classifier: reads a `Sample` and the canary statuses, and yields a [`ClassificationResult`].
//!
//! The module reads no clock and does no I/O, so a replay produces the same verdicts as the daemon. It asks three
//! questions:
//!
//! 1. Do jobs wait? `wait` measures the tasks that wait for storage.
//! 2. On what? `dependency` says which resource waits for which, and `aggregate` selects the root cause.
//! 3. Why? `rules` has one pure function for each cause.
//!
//! `classifier` runs one adapter from `adapters` for each kind of resource. An adapter computes `features`, with the
//! queueing formulas and learned baselines of `model`, and `votes` keeps the findings that persist. `node` builds the
//! verdict, and `explain` writes its texts. Every tunable value is in `thresholds`.
//!
//! After the diagnosis, `attribution` names who causes the load, and `accounting` computes what each batch job loses.

mod accounting;
mod adapters;
mod aggregate;
mod assessment;
mod attribution;
mod classifier;
mod condition;
mod conditions;
mod dependency;
mod explain;
mod features;
mod finding;
mod model;
mod node;
mod queue;
mod rules;
mod scope;
mod thresholds;
mod trace;
mod tracker_map;
mod verdict;
mod votes;
mod wait;

pub use crate::source::consumer::ConsumerKind;
pub use accounting::{JobAccount, JobAccounts};
pub use adapters::{iter_resource_names, iter_transferred_bytes};
pub use attribution::Consumer;
pub use classifier::Classifier;
pub use condition::{Condition, ConditionKind};
pub use finding::Rule;
pub use model::limit::{ResourceLimit, ResourceLimits};
pub use model::store::{BaselineStore, BaselineStoreError};
pub use thresholds::Thresholds;
pub use trace::{Feature, ResourceTrace, VerdictTrace};
pub use verdict::{
    Cause, ClassificationResult, Confidence, NodeVerdict, Regime, Resource, ResourceKind, ResourceLoad, ResourceScope,
};
