//! The sources that every Linux node has: CPUs, memory, pressure, mounts, block devices and network links.
//!
//! The `procfs` crate parses `diskstats`, `mountinfo`, `loadavg`, the pressure files and `cpuinfo`. The other files
//! have custom parsers, because a malformed line must not invalidate the file, and because they are read every second:
//!
//! | file | behaviour of `procfs` 0.18 |
//! |---|---|
//! | `/proc/stat` | Parses the line of every CPU, and fails the file if one line is invalid. |
//! | `/proc/meminfo` | Allocates twice per line, and fails the file if one line is invalid. Two lines are needed. |
//! | `/proc/net/dev` | Has no public line parser, and fails the file if one line is invalid. |
//! | `/proc/PID/stat` | Parses about 50 fields, and panics on a line that ends after the name. Two fields are needed. |
//! | `/proc/self/mountstats` | Skips the `xprt:` lines, and fails all mounts if one line is invalid. |

pub mod cpu;
pub mod disk;
pub mod flushers;
pub mod infiniband;
pub mod load;
pub mod memory;
pub mod mounts;
pub mod net;
pub mod pressure;
pub mod raid;
pub mod task;
pub mod topology;
