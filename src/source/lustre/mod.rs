//! Reads the statistics files of Lustre 2.10 to 2.18, and yields typed counters and gauges.
//!
//! `client` and `server` implement the per-sample sources, and `jobs` implements the `job_stats` poller. These modules
//! resolve file paths with `paths`; `client` and `server` parse files with `stats`. Files that send an RPC when read
//! are never opened.

mod client;
mod identity;
mod jobs;
mod lnet;
mod names;
mod paths;
mod server;
mod stats;
pub mod stripe_layout;
#[cfg(test)]
mod test_support;

pub use client::{
    ClientFileSystem, ClientTarget, ClientTargets, LliteStatsSource, LockCallbacks, RpcCounters, RpcLimitTunable,
    TargetGauges, list_active_osts,
};
pub use identity::LustreInfo;
pub use jobs::{
    FileSystemJobLoads, JobRates, JobReport, JobStatsReader, LoadDistribution, LoadMetric, OTHER_JOBS_ID,
    TargetJobLoads,
};
pub use lnet::LnetStats;
pub use names::{TargetKind, is_target, split_target_name};
pub use paths::{DeviceListing, PathResolver};
pub use server::{
    IO_SIZE_BOUNDS, LustreServer, RecoveryClients, RecoveryStatus, RemoteTarget, RemoteTargetFault, RpcService,
    ServedTarget, TargetBackend, TargetBackends,
};
pub use stats::{CountAndSum, StatsUnit, find_field_value};
