//! The load experiments [`qualify`] and [`sweep`], which write and read test files in a directory and yield a report.
//!
//! Any call in this module can block indefinitely on unresponsive storage. An experiment therefore runs in a [`worker`]
//! process, which sends `ExperimentEvent`s to the parent process. Both experiments run their I/O through the
//! `ExperimentRunner` in `runner`.

mod backing;
mod directories;
mod error;
mod event;
mod hang_detector;
mod progress;
pub mod qualify;
mod runner;
mod space;
mod stale_directories;
mod storage;
mod storage_info;
mod storage_monitor;
pub mod sweep;
mod task_pool;
mod traffic;
pub mod worker;

pub use error::ExperimentError;
pub use event::ExperimentEvent;
pub use progress::ExperimentProgress;
pub use runner::ExperimentSetup;
pub use storage_info::{StorageInfo, StripeComponentInfo, TunableInfo};
pub use storage_monitor::RegimeLabel;
