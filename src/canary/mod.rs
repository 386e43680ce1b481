//! Canaries: periodic latency probes that time I/O on a file system, or time a command.
//!
//! The daemon never accesses a monitored file system, not even for its state files, because any call can block
//! indefinitely. One worker process for each target performs that I/O, one request at a time.
//!
//! | Runs in | Modules |
//! |---|---|
//! | The daemon | `set` starts one `scheduler` task for each canary. `pool` owns the worker processes. `state_files` |
//! | A worker process | [`worker`] and its submodules |
//! | Both | `protocol` (the messages), [`status`] (the results), `jitter` |

mod jitter;
mod pool;
mod protocol;
mod scheduler;
mod set;
mod settings;
mod state_files;
pub mod status;
pub mod worker;

pub use set::CanarySet;
pub use settings::{CanarySettings, CanaryTarget, StreamSettings};
pub use state_files::StateFiles;
