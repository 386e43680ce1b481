//! Reads kernel files into typed samples. Each [`Source`] parses one kind of file.
//!
//! A [`Sample`] holds the complete state of all sources, so the next sample depends only on the previous sample and
//! on the files. A new thread can therefore continue when a read blocks the sampling thread, and a replay reads
//! exactly the files that the recorder read.
//!
//! To add a source, implement [`Source`] in a new file and add one line to `sources!` below.

pub mod backing;
pub mod batch;
pub mod cgroup;
pub mod cgroup_limits;
pub mod cgroup_usage;
pub mod consumer;
mod context;
mod counter;
mod devices;
mod error;
pub mod host;
pub mod locality;
pub mod lustre;
pub mod nfs;
pub mod nfs_server;
mod slot;
#[cfg(test)]
mod test_support;
mod text;
pub mod zfs;

pub use context::{ReadContext, ReadHints};
pub use counter::Counter;
pub use devices::DeviceMap;
pub use error::{SourceError, SourceHealth, SourceState, UnparsableLine};
pub use slot::SourceSlot;

use std::sync::Arc;

use crate::sys::clock::SampleTime;
use crate::sys::mounts::MountTable;
use crate::sys::rootfs::RootFs;

/// The read period in seconds for the CPU topology, tunables, disk attributes and link speeds.
const SLOW_PERIOD_SECONDS: f64 = 30.0;

/// The values and the parser state for one kind of kernel file.
pub trait Source: Clone + Default {
    /// The value of the `source` label in metrics and JSON output.
    const NAME: &'static str;

    /// Returns the read period of this source in seconds. A period of 0 reads the source in every sample.
    fn get_period_seconds(&self) -> f64 {
        0.0
    }

    /// Reads the source's files through `context` and updates the values. After an error, [`SourceSlot::get`] returns
    /// `None` until a later read succeeds.
    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError>;
}

/// The effect of an unreadable source on the verdict.
#[derive(Clone, Copy)]
enum SourceRole {
    /// The source counts storage requests. While it is unreadable, the node is `unknown` rather than `idle`.
    Storage {
        /// If several storage sources are unreadable, the error of the source with the lowest rank is reported.
        error_rank: u8,
    },
    /// The source is optional: a read error does not make the verdict `unknown`.
    Auxiliary,
}

/// Defines [`Sample`] from a list of `field: Type => role,` entries, in read order. The mount table is read first,
/// because other sources use `ReadContext::mounts`.
macro_rules! sources {
    ($($field:ident: $source:ty => $role:expr,)*) => {
        /// The values and health of every source at `time`.
        #[derive(Clone, Debug, Default)]
        pub struct Sample {
            /// The time at which the sample was read.
            pub time: SampleTime,
            /// The mount table from `/proc/self/mountinfo`, and the health of its last read.
            pub mounts: SourceSlot<MountTable>,
            $(
                #[doc = concat!("The values and the health of the `", stringify!($field), "` source.")]
                pub $field: SourceSlot<$source>,
            )*
        }

        impl Sample {
            /// Returns the sample at `time`, reading each source that is due from `root_fs`.
            pub fn read_next_sample(&self, root_fs: &mut dyn RootFs, time: SampleTime, hints: &ReadHints) -> Self {
                let mut next = Self { time, ..self.clone() };
                let mut context = ReadContext::new(root_fs, time.get_monotonic_seconds(), hints);
                next.mounts.read_source_if_due(&mut context);
                context.mounts = next.mounts.get();
                $(next.$field.read_source_if_due(&mut context);)*
                next
            }

            /// Returns a copy of the sample in which each valid source is invalidated and reports `error`.
            pub fn to_stale(&self, error: SourceError) -> Self {
                let mut sample = self.clone();
                let error = Arc::new(error);
                sample.mounts.invalidate_values(&error);
                $(sample.$field.invalidate_values(&error);)*
                sample
            }

            /// Returns the name and the health of each source.
            pub fn iter_source_health(&self) -> impl Iterator<Item = (&'static str, &SourceHealth)> {
                [
                    (MountTable::NAME, &self.mounts.health),
                    $((<$source>::NAME, &self.$field.health),)*
                ]
                .into_iter()
            }

            fn iter_source_roles(&self) -> impl Iterator<Item = (SourceRole, &SourceHealth)> {
                use SourceRole::{Auxiliary, Storage};
                [$(($role, &self.$field.health),)*].into_iter()
            }
        }
    };
}

sources! {
    cpu: host::cpu::CpuSource => Auxiliary,
    flushers: host::flushers::FlusherSource => Auxiliary,
    pressure: host::pressure::PressureSource => Auxiliary,
    load: host::load::LoadAverageSource => Auxiliary,
    memory: host::memory::MemorySource => Auxiliary,
    topology: host::topology::TopologySource => Auxiliary,
    disks: host::disk::DiskSource => Storage { error_rank: 3 },
    raid: host::raid::RaidSource => Auxiliary,
    zfs: zfs::ZfsSource => Auxiliary,
    net: host::net::InterfaceSource => Auxiliary,
    infiniband: host::infiniband::InfinibandSource => Auxiliary,
    nfs: nfs::NfsSource => Storage { error_rank: 2 },
    nfs_server: nfs_server::NfsServerSource => Auxiliary,
    lustre: lustre::LustreInfo => Auxiliary,
    lustre_client: lustre::LliteStatsSource => Auxiliary,
    lustre_targets: lustre::ClientTargets => Storage { error_rank: 0 },
    lustre_locks: lustre::LockCallbacks => Auxiliary,
    lnet: lustre::LnetStats => Auxiliary,
    lustre_server: lustre::LustreServer => Storage { error_rank: 1 },
    lustre_backends: lustre::TargetBackends => Auxiliary,
    batch: batch::BatchJobSource => Auxiliary,
    job_threads: batch::JobThreadSource => Auxiliary,
    io_limits: cgroup_limits::CgroupIoLimits => Auxiliary,
    cgroup_usage: cgroup_usage::CgroupUsageSource => Auxiliary,
}

impl Sample {
    /// Returns the error of the unreadable `Storage` source with the lowest `error_rank`, or `None` if none is
    /// unreadable.
    pub fn find_storage_source_error(&self) -> Option<&SourceError> {
        let ranked_errors = self.iter_source_roles().filter_map(|(role, health)| match role {
            SourceRole::Storage { error_rank } => Some((error_rank, health.get_error_if_unreadable()?)),
            SourceRole::Auxiliary => None,
        });
        ranked_errors.min_by_key(|&(error_rank, _)| error_rank).map(|(_, error)| error)
    }
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::test_support::{ReadLog, create_root_fs};
    use super::*;
    use crate::sys::rootfs::MemoryRootFs;

    #[test]
    fn llite_directory_is_listed_once_in_each_sample() {
        let mut root_fs = create_root_fs(&[("sys/fs/lustre/llite/fs-01/stats", "open 3 samples [reqs]\n")]);
        let mut recorder = ReadLog { root_fs: &mut root_fs, paths: Vec::new() };
        let mut sample = Sample::default();
        for expected_count in [1, 2] {
            sample = sample.read_next_sample(&mut recorder, SampleTime::default(), &ReadHints::default());
            let listing_count = recorder.paths.iter().filter(|path| *path == "sys/fs/lustre/llite").count();
            assert_eq!(listing_count, expected_count);
        }
    }

    #[test]
    fn failed_llite_listing_is_reported_by_both_client_sources() {
        let mut root_fs = MemoryRootFs::default();
        root_fs.errors.insert("sys/fs/lustre/llite".into(), Errno::IO.raw_os_error());
        let sample = Sample::default().read_next_sample(&mut root_fs, SampleTime::default(), &ReadHints::default());
        assert_eq!(sample.lustre_client.health.get_state(), SourceState::Failed);
        assert_eq!(sample.lustre_targets.health.get_state(), SourceState::Failed);
    }

    /// Returns the detail of the storage source error if reading each of `failing_paths` returns `EIO`.
    fn find_error_detail(failing_paths: &[&str]) -> Option<String> {
        let mut root_fs = create_root_fs(&[("proc/diskstats", "")]);
        root_fs.errors.extend(failing_paths.iter().map(|&path| (path.into(), Errno::IO.raw_os_error())));
        let sample = Sample::default().read_next_sample(&mut root_fs, SampleTime::default(), &ReadHints::default());
        sample.find_storage_source_error().map(|error| error.detail.clone())
    }

    #[test]
    fn storage_source_error_ignores_auxiliary_sources() {
        assert_eq!(find_error_detail(&["proc/stat", "proc/net/dev"]), None);
    }

    #[test]
    fn storage_source_error_with_multiple_failures_uses_lowest_rank() {
        assert!(find_error_detail(&["proc/diskstats"]).unwrap().starts_with("/proc/diskstats "));
        let detail = find_error_detail(&["proc/diskstats", "proc/self/mountstats"]).unwrap();
        assert!(
            detail.starts_with("/proc/self/mountstats "),
            "expected the prefix /proc/self/mountstats, got {detail:?}"
        );
    }
}
