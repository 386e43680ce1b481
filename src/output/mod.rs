//! Renders snapshots and experiment results as metrics, JSON, terminal text and HTML. No module here does I/O.

pub mod check_report;
pub mod cluster;
pub mod condition_text;
pub mod experiment_report;
pub mod explanation;
pub mod html;
pub mod incident_text;
pub mod metrics;
pub mod replay_report;
mod severity;
pub mod status;
pub mod terminal;
pub mod verdict_text;

pub use severity::Severity;
