//! Tests incidents: the fidelity of their recordings, the daemon across restarts, and the `incidents` command.

mod command;
mod daemon;
mod replay;

use std::path::{Path, PathBuf};

use ioregime::sys::hostname::get_hostname;

pub use daemon::{create_root_with_stalled_disk, end_stall, list_incidents};

/// Returns the directory of this node's incidents under `state_directory`.
pub fn get_store_path(state_directory: &Path) -> PathBuf {
    state_directory.join(get_hostname()).join("incidents")
}
