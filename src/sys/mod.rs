//! Access to the operating system: clocks, files, mounts, processes, signals and privileges.

pub mod clock;
pub mod file_reader;
pub mod hostname;
pub mod mounts;
pub mod rootfs;
pub mod sandbox;
pub mod signal;
pub mod subprocess;
