//! The sources of a Lustre client: `llite` reads the VFS call counters, `targets` the per-target RPC counters, and
//! `lock_callbacks` the callbacks from servers.
//!
//! A target has one `device` (an osc or mdc directory) per mount. `discovery` lists the devices, `import`,
//! `state_history` and `rpc_stats` parse their files, and `rpcs` holds their accumulated counters. `connection` and
//! `grant` follow a device's faults across reads.

mod connection;
mod device;
mod discovery;
mod grant;
mod import;
mod llite;
mod lock_callbacks;
mod rpc_stats;
mod rpcs;
mod state_history;
mod target;
mod targets;

pub use discovery::list_active_osts;
pub use llite::{ClientFileSystem, LliteStatsSource};
pub use lock_callbacks::LockCallbacks;
pub use rpcs::RpcCounters;
pub use target::{ClientTarget, RpcLimitTunable, TargetGauges};
pub use targets::ClientTargets;
