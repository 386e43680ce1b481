//! Reads the size and the available space of a file system, and yields how much of that space an experiment may use.

use std::io;
use std::os::fd::OwnedFd;

/// The fraction of the file system's size that is reserved as free space.
const RESERVED_RATIO: f64 = 0.1;
/// The maximum fraction of `available_bytes` that files of a default size use. ext4 throttles writers near 0.5.
const DEFAULT_USAGE_RATIO: f64 = 0.3;

/// The total and available bytes of a file system from one `fstatvfs` call.
#[derive(Clone, Copy, Debug)]
pub struct SpaceBudget {
    /// The size of the file system in bytes (`f_blocks` times `f_frsize`).
    pub total_bytes: u64,
    /// The space that is available to unprivileged users in bytes (`f_bavail` times `f_frsize`).
    pub available_bytes: u64,
}

impl SpaceBudget {
    /// Reads the capacity of the file system that contains `directory`.
    pub fn from_directory(directory: &OwnedFd) -> io::Result<Self> {
        let statistics = rustix::fs::fstatvfs(directory)?;
        Ok(Self {
            total_bytes: statistics.f_blocks.saturating_mul(statistics.f_frsize),
            available_bytes: statistics.f_bavail.saturating_mul(statistics.f_frsize),
        })
    }

    /// Returns the bytes that can be written while [`RESERVED_RATIO`] of the file system stays free.
    pub fn get_unreserved_bytes(self) -> u64 {
        self.available_bytes.saturating_sub((self.total_bytes as f64 * RESERVED_RATIO) as u64)
    }

    /// Returns the bytes that files of a user-specified size may occupy. A file system that is 90% full can still have
    /// terabytes available, so half of `available_bytes` is always usable.
    pub fn get_usable_bytes(self) -> u64 {
        self.get_unreserved_bytes().max(self.available_bytes / 2)
    }

    /// Returns the bytes that files of a default size may occupy.
    pub fn get_default_usable_bytes(self) -> u64 {
        (self.available_bytes as f64 * DEFAULT_USAGE_RATIO) as u64
    }

    /// Returns the available space below which the run stops: half of the space that the experiment may not use.
    pub fn get_min_available_bytes(self) -> u64 {
        (self.available_bytes - self.get_usable_bytes()) / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn budget_of_mostly_empty_file_system_reserves_10_percent_of_size() {
        let budget = SpaceBudget { total_bytes: 1000, available_bytes: 800 };
        assert_eq!(budget.get_usable_bytes(), 700);
        assert_eq!(budget.get_default_usable_bytes(), 240);
        assert_eq!(budget.get_min_available_bytes(), 50);
    }

    #[test]
    fn budget_of_nearly_full_file_system_allows_half_of_available_space() {
        let budget = SpaceBudget { total_bytes: 1000, available_bytes: 80 };
        assert_eq!(budget.get_unreserved_bytes(), 0);
        assert_eq!(budget.get_usable_bytes(), 40);
        assert_eq!(budget.get_min_available_bytes(), 20);
    }
}
