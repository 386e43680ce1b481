//! Reads the I/O limits, the I/O counters, the threads and the children of one cgroup, in cgroup v1 or v2.

mod parse;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::source::host::pressure::read_cgroup_wait_microseconds;
use crate::source::{ReadContext, SourceError};
use crate::util::ReadWrite;
use parse::parse_device_fields;

/// The directory that contains all cgroup hierarchies.
pub const CGROUP_ROOT: &str = "sys/fs/cgroup";
/// The mount points of the v2 hierarchy under [`CGROUP_ROOT`], without and with v1 hierarchies.
pub const UNIFIED_HIERARCHIES: [&str; 2] = ["", "/unified"];
/// The maximum depth of a search. A Slurm task inside a Kubernetes pod is at depth 10.
pub const MAX_CGROUP_DEPTH: usize = 12;
/// The maximum number of limited devices per cgroup; `read_limits` ignores further devices.
const MAX_DEVICE_COUNT: usize = 32;
/// The parts before the first dot of the names of control files. A listing does not tell files from child cgroups.
const CONTROL_FILE_PREFIXES: [&str; 13] =
    ["blkio", "cgroup", "cpu", "cpuacct", "cpuset", "dmem", "hugetlb", "io", "irq", "memory", "misc", "pids", "rdma"];

/// A cgroup in the v2 hierarchy or in a v1 hierarchy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cgroup {
    /// The directory relative to the root, such as `sys/fs/cgroup/system.slice`.
    pub directory: Arc<str>,
    /// Whether the cgroup is in the v2 hierarchy.
    pub is_v2: bool,
}

/// The limits per second or the counters of one device. A value that the kernel does not print is `None`.
#[derive(Clone, Copy, Default)]
pub struct DeviceValues {
    /// The values in requests.
    pub operations: ReadWrite<Option<u64>>,
    /// The values in bytes.
    pub bytes: ReadWrite<Option<u64>>,
}

/// The requests and the bytes of a cgroup on block devices.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RequestCounts {
    /// The number of bios, which the block layer may merge into fewer requests.
    pub operations: ReadWrite<u64>,
    /// The byte count of those bios.
    pub bytes: ReadWrite<u64>,
}

impl RequestCounts {
    /// Adds each count of `other` to that of `self`.
    pub fn add_counts(&mut self, other: Self) {
        *self = self.combine_counts(other, u64::saturating_add);
    }

    /// Returns the counts by which `self` exceeds `other`.
    pub fn subtract_counts(self, other: Self) -> Self {
        self.combine_counts(other, u64::saturating_sub)
    }

    fn combine_counts(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            operations: self.operations.zip_with(other.operations, combine),
            bytes: self.bytes.zip_with(other.bytes, combine),
        }
    }
}

/// The file and the key of one of the four [`DeviceValues`].
#[derive(Clone, Copy)]
struct FieldLocation {
    file_name: &'static str,
    key: &'static str,
}

/// The locations of all [`DeviceValues`].
struct FieldLocations {
    operations: ReadWrite<FieldLocation>,
    bytes: ReadWrite<FieldLocation>,
}

const fn locate_field(file_name: &'static str, key: &'static str) -> FieldLocation {
    FieldLocation { file_name, key }
}

const V2_LIMITS: FieldLocations = FieldLocations {
    operations: ReadWrite::new(locate_field("io.max", "riops"), locate_field("io.max", "wiops")),
    bytes: ReadWrite::new(locate_field("io.max", "rbps"), locate_field("io.max", "wbps")),
};
const V2_COUNTERS: FieldLocations = FieldLocations {
    operations: ReadWrite::new(locate_field("io.stat", "rios"), locate_field("io.stat", "wios")),
    bytes: ReadWrite::new(locate_field("io.stat", "rbytes"), locate_field("io.stat", "wbytes")),
};
const V1_LIMITS: FieldLocations = FieldLocations {
    operations: ReadWrite::new(
        locate_field("blkio.throttle.read_iops_device", ""),
        locate_field("blkio.throttle.write_iops_device", ""),
    ),
    bytes: ReadWrite::new(
        locate_field("blkio.throttle.read_bps_device", ""),
        locate_field("blkio.throttle.write_bps_device", ""),
    ),
};
/// A v1 limit does not apply to child cgroups (`throtl_pd_init` in Linux 6.1), so the `*_recursive` files would count
/// requests that are not limited.
const V1_COUNTERS: FieldLocations = FieldLocations {
    operations: ReadWrite::new(
        locate_field("blkio.throttle.io_serviced", "Read"),
        locate_field("blkio.throttle.io_serviced", "Write"),
    ),
    bytes: ReadWrite::new(
        locate_field("blkio.throttle.io_service_bytes", "Read"),
        locate_field("blkio.throttle.io_service_bytes", "Write"),
    ),
};

/// The counters that include the descendants, which Linux has from 4.16.
const V1_SUBTREE_COUNTERS: FieldLocations = FieldLocations {
    operations: ReadWrite::new(
        locate_field("blkio.throttle.io_serviced_recursive", "Read"),
        locate_field("blkio.throttle.io_serviced_recursive", "Write"),
    ),
    bytes: ReadWrite::new(
        locate_field("blkio.throttle.io_service_bytes_recursive", "Read"),
        locate_field("blkio.throttle.io_service_bytes_recursive", "Write"),
    ),
};

impl Cgroup {
    /// Returns the root of each hierarchy that can have the I/O controller.
    pub fn list_io_roots() -> Vec<Self> {
        let v2_roots = UNIFIED_HIERARCHIES.map(|hierarchy| Self::new(hierarchy, "", true));
        v2_roots.into_iter().chain([Self::new_blkio("")]).collect()
    }

    /// Returns the cgroup at `path` in the hierarchy that is mounted at `hierarchy` under [`CGROUP_ROOT`].
    pub fn new(hierarchy: &str, path: &str, is_v2: bool) -> Self {
        Self { directory: format!("{CGROUP_ROOT}{hierarchy}{path}").into(), is_v2 }
    }

    /// Returns the cgroup at `path` in the v1 hierarchy of the I/O controller.
    pub fn new_blkio(path: &str) -> Self {
        Self::new("/blkio", path, false)
    }

    /// Returns the last component of `directory`.
    pub fn get_name(&self) -> &str {
        self.directory.rsplit('/').next().unwrap_or_default()
    }

    /// Returns the raw counters of the cgroup and its descendants, by device number.
    pub fn read_subtree_counts(&self, context: &mut ReadContext) -> BTreeMap<String, RequestCounts> {
        let devices = self.read_values(context, if self.is_v2 { &V2_COUNTERS } else { &V1_SUBTREE_COUNTERS });
        let convert_values = |values: DeviceValues| RequestCounts {
            operations: values.operations.map(Option::unwrap_or_default),
            bytes: values.bytes.map(Option::unwrap_or_default),
        };
        devices.into_iter().map(|(device_number, values)| (device_number, convert_values(values))).collect()
    }

    /// Returns the IDs of the threads in this cgroup, without its descendants.
    pub fn list_thread_ids(&self, context: &mut ReadContext) -> Vec<u32> {
        let text = self.read_text(context, if self.is_v2 { "cgroup.threads" } else { "tasks" });
        text.lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// Returns the limits by device number, for at most `MAX_DEVICE_COUNT` devices.
    pub fn read_limits(&self, context: &mut ReadContext) -> BTreeMap<String, DeviceValues> {
        let limits = self.read_values(context, if self.is_v2 { &V2_LIMITS } else { &V1_LIMITS });
        limits.into_iter().take(MAX_DEVICE_COUNT).collect()
    }

    /// Returns the raw counters by device number.
    pub fn read_counters(&self, context: &mut ReadContext) -> BTreeMap<String, DeviceValues> {
        self.read_values(context, if self.is_v2 { &V2_COUNTERS } else { &V1_COUNTERS })
    }

    /// Returns the `some` total of `io.pressure`, which includes the descendants. `None` in v1 and without PSI.
    pub fn read_wait_microseconds(&self, context: &mut ReadContext) -> Option<u64> {
        if self.is_v2 { read_cgroup_wait_microseconds(context, &self.directory) } else { None }
    }

    /// Returns the children that have I/O counters and limits. In v2, that requires `io` in `cgroup.subtree_control`.
    pub fn list_io_children(&self, context: &mut ReadContext) -> Vec<Self> {
        if self.is_v2 && !self.read_text(context, "cgroup.subtree_control").split_whitespace().any(|name| name == "io")
        {
            return Vec::new();
        }
        self.list_children(context)
    }

    /// Returns all children.
    pub fn list_children(&self, context: &mut ReadContext) -> Vec<Self> {
        let result = context.list_directory_cached(self.directory.to_string());
        let names = unwrap_or_record_failure(context, result);
        let child_names = names.iter().filter(|name| !is_control_file(name));
        child_names.map(|name| Self { directory: format!("{}/{name}", self.directory).into(), ..*self }).collect()
    }

    fn read_values(&self, context: &mut ReadContext, locations: &FieldLocations) -> BTreeMap<String, DeviceValues> {
        let mut devices = BTreeMap::<String, DeviceValues>::new();
        let mut read_field = |location: FieldLocation, select_value: fn(&mut DeviceValues) -> &mut Option<u64>| {
            let text = self.read_text(context, location.file_name);
            for field in parse_device_fields(&text).iter().filter(|field| field.key == location.key) {
                *select_value(devices.entry(field.device_number.into()).or_default()) = Some(field.value);
            }
        };
        read_field(locations.operations.read, |values| &mut values.operations.read);
        read_field(locations.operations.write, |values| &mut values.operations.write);
        read_field(locations.bytes.read, |values| &mut values.bytes.read);
        read_field(locations.bytes.write, |values| &mut values.bytes.write);
        devices
    }

    /// Returns the content of `file_name`, which is empty after any error.
    fn read_text(&self, context: &mut ReadContext, file_name: &str) -> Arc<str> {
        let result = context.read_optional_file_cached(format!("{}/{file_name}", self.directory));
        unwrap_or_record_failure(context, result).unwrap_or_default()
    }
}

fn is_control_file(name: &str) -> bool {
    match name.split_once('.') {
        Some((prefix, _)) => CONTROL_FILE_PREFIXES.contains(&prefix),
        None => matches!(name, "tasks" | "notify_on_release" | "release_agent"),
    }
}

/// Returns the default value after an error. A denied permission is not recorded as a partial error, because the owner
/// of a delegated cgroup chooses its mode.
fn unwrap_or_record_failure<T: Default>(context: &mut ReadContext, result: Result<T, SourceError>) -> T {
    result.unwrap_or_else(|error| {
        if error.is_blocked_or_failed() {
            context.record_partial_error(&Arc::new(error));
        }
        T::default()
    })
}
