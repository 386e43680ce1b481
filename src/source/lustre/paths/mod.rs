//! Resolves the paths of Lustre's parameter files and device directories, which are in debugfs, sysfs or procfs
//! depending on the Lustre release.

mod errors;
mod listing;
mod resolver;

pub use errors::{convert_io_error, diagnose_missing_devices};
pub use listing::DeviceListing;
pub use resolver::{LustreFile, PathResolver};

/// The directories that can contain Lustre's files, in search order.
const SEARCH_ROOTS: [&str; 3] = [DEBUGFS_ROOT, "sys/fs/lustre", "proc/fs/lustre"];
const DEBUGFS_ROOT: &str = "sys/kernel/debug/lustre";
