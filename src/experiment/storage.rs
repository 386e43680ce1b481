//! Opens a directory that an experiment writes to. Yields its mount, its backing devices and checks of its free space.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, open};
use rustix::process::{Resource, geteuid, getrlimit};

use super::backing::StorageBacking;
use super::error::{ExperimentError, Result};
use super::space::SpaceBudget;
use crate::source::{ReadHints, Sample};
use crate::sys::clock::SampleTime;
use crate::sys::mounts::{Mount, MountTable};
use crate::sys::rootfs::{LiveRootFs, RootFs};
use crate::workload::{WorkloadError, WorkloadErrorKind};

/// The directory under test or the scratch directory, with the file system that contains that directory.
pub struct TestStorage {
    path: PathBuf,
    handle: OwnedFd,
    mount: Mount,
    backing: Arc<StorageBacking>,
    /// The total and available bytes of the file system before the experiment wrote its files.
    space_budget: SpaceBudget,
}

impl TestStorage {
    /// Opens the directory `path`. Fails if `path` is on memory-backed storage.
    pub fn from_path(path: &Path) -> Result<Self> {
        let action = format!("use {}", path.display());
        let handle = open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            .map_err(WorkloadError::map_io_error(&action))?;
        let (_, mount) =
            MountTable::default().locate_directory(&handle).map_err(WorkloadError::map_io_error(&action))?;
        let space_budget = read_space_budget(&handle, path)?;
        let mut root_fs = LiveRootFs::new("/".as_ref());
        let sample = read_single_sample(&mut root_fs);
        let backing = StorageBacking::from_mount(&mut root_fs, &sample, &mount);
        if let Some(location) = backing.memory_location() {
            return Err(ExperimentError::MemoryBacked { directory: path.into(), location: location.into() });
        }
        Ok(Self { path: path.into(), handle, mount, backing: backing.into(), space_budget })
    }

    /// The path that was passed to `from_path`.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The mount table entry of the file system that contains `path`.
    pub fn mount(&self) -> &Mount {
        &self.mount
    }

    /// The block devices and loop backing files that back the mount.
    pub fn backing(&self) -> &Arc<StorageBacking> {
        &self.backing
    }

    /// The total and available bytes of the file system before the experiment wrote its files.
    pub fn space_budget(&self) -> SpaceBudget {
        self.space_budget
    }

    /// Reads `space_budget` again, so that `available_bytes` includes the space of removed files.
    pub fn refresh_space_budget(&mut self) -> Result<()> {
        self.space_budget = read_space_budget(&self.handle, &self.path)?;
        Ok(())
    }

    /// Returns the maximum size in bytes of each of `file_count` files if neither `--size` nor `--file-size` is set.
    pub fn get_max_default_file_bytes(&self, file_count: usize) -> u64 {
        (self.space_budget.get_default_usable_bytes() / file_count as u64).min(get_file_size_limit())
    }

    /// Fails if `file_count` files of `file_bytes` each exceed the space budget or `RLIMIT_FSIZE`.
    pub fn check_space(&self, file_count: usize, file_bytes: u64) -> Result<()> {
        let limit_bytes = get_file_size_limit();
        if file_bytes > limit_bytes {
            return Err(ExperimentError::FileSizeLimit { file_bytes, limit_bytes });
        }
        let usable_bytes = self.space_budget.get_usable_bytes();
        if file_bytes.saturating_mul(file_count as u64) > usable_bytes {
            return Err(ExperimentError::InsufficientSpace {
                directory: self.path.clone(),
                file_count,
                file_bytes,
                available_bytes: self.space_budget.available_bytes,
                usable_bytes,
            });
        }
        Ok(())
    }

    /// Fails if the available space is below `SpaceBudget::get_min_available_bytes`, for example because of other
    /// writers.
    pub fn check_reserved_space(&self) -> Result<()> {
        let available_bytes = read_space_budget(&self.handle, &self.path)?.available_bytes;
        let min_available_bytes = self.space_budget.get_min_available_bytes();
        if available_bytes < min_available_bytes {
            return Err(ExperimentError::ReserveExhausted {
                mount_point: self.mount.point.clone(),
                available_bytes,
                min_available_bytes,
            });
        }
        Ok(())
    }

    /// Converts `error` to an `ExperimentError`. For `WorkloadErrorKind::Quota`, adds the mount point, the effective
    /// uid and the quota command.
    pub fn convert_error(&self, error: WorkloadError) -> ExperimentError {
        if error.reason != WorkloadErrorKind::Quota {
            return error.into();
        }
        ExperimentError::QuotaExceeded {
            mount_point: self.mount.point.clone(),
            uid: geteuid().as_raw(),
            quota_command: if self.mount.get_lustre_name().is_some() { "lfs quota" } else { "quota" },
            error,
        }
    }
}

/// Reads all sources in `root_fs` once, without the state of an earlier sample.
pub fn read_single_sample(root_fs: &mut dyn RootFs) -> Sample {
    Sample::default().read_next_sample(root_fs, SampleTime::now(), &ReadHints::default())
}

fn read_space_budget(handle: &OwnedFd, path: &Path) -> Result<SpaceBudget> {
    let action = format!("read the free space of {}", path.display());
    Ok(SpaceBudget::from_directory(handle).map_err(WorkloadError::map_io_error(action))?)
}

fn get_file_size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}
