//! Reads the CPU time, I/O wait and CPU allocation from the cgroup of one batch job, in cgroup v1 or v2.

use std::collections::BTreeMap;

use crate::source::cgroup::{CGROUP_ROOT, Cgroup, RequestCounts};
use crate::source::host::pressure::read_cgroup_wait_microseconds;
use crate::source::{ReadContext, SourceError};

/// The mount points of the v1 `cpuacct` controller under [`CGROUP_ROOT`].
pub const CPUACCT_HIERARCHIES: [&str; 2] = ["/cpuacct", "/cpu,cpuacct"];
/// The CPU weight that HTCondor assigns for each requested CPU.
const HTCONDOR_WEIGHT_PER_CPU: f64 = 100.0;
/// The kernel's default for `cpu.weight` in cgroup v2.
const DEFAULT_CPU_WEIGHT: u32 = 100;
/// The kernel's default for `cpu.shares` in cgroup v1, which means that HTCondor has set no weight.
const DEFAULT_CPU_SHARES: u32 = 1024;

/// A batch system. The variant names are the values of the `scheduler` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum BatchScheduler {
    /// HTCondor, whose jobs are identified by their slot.
    HtCondor,
    /// Slurm, whose jobs are identified by their job ID.
    Slurm,
}

/// The CPU allocation of a job according to its cgroup.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CpuAllocation {
    /// The number of CPUs, which is positive.
    Known(f64),
    /// The default `cpu.weight`, which an HTCondor job has with one CPU and with over 100.
    DefaultWeight,
    /// The scheduler has set neither a cpuset nor a CPU weight.
    Unknown,
}

/// The hierarchy and path of the cgroup of one batch job.
pub struct JobCgroup {
    /// The batch system that created the cgroup.
    pub scheduler: BatchScheduler,
    /// The Slurm job ID or the HTCondor slot name.
    pub job_id: String,
    /// The mount point of the hierarchy under [`CGROUP_ROOT`].
    pub hierarchy: &'static str,
    /// The path of the cgroup within the hierarchy, with a leading slash.
    pub path: String,
}

impl JobCgroup {
    /// Returns the cumulative CPU time in microseconds from `cpuacct.usage` (v1) or `cpu.stat` (v2), or `Ok(None)` if
    /// the cgroup has been removed.
    pub fn read_cpu_microseconds(&self, context: &mut ReadContext) -> Result<Option<u64>, SourceError> {
        if CPUACCT_HIERARCHIES.contains(&self.hierarchy) {
            let path = self.get_file_path(self.hierarchy, "cpuacct.usage");
            return Ok(context.read_optional_value::<u64>(&path)?.map(|nanoseconds| nanoseconds / 1000));
        }
        let path = self.get_file_path(self.hierarchy, "cpu.stat");
        let Some(text) = context.read_optional_value::<String>(&path)? else { return Ok(None) };
        let microseconds = text.lines().find_map(|line| line.strip_prefix("usage_usec ")?.parse().ok());
        microseconds.map(Some).ok_or_else(|| SourceError::from_unparsable_file(&path))
    }

    /// Returns the cumulative microseconds in which at least one task stalled on I/O, from the `some` line of
    /// `io.pressure`.
    pub fn read_wait_microseconds(&self, context: &mut ReadContext) -> Option<u64> {
        read_cgroup_wait_microseconds(context, &format!("{CGROUP_ROOT}{}{}", self.hierarchy, self.path))
    }

    /// Returns the cgroup in the hierarchy in which the job was found.
    pub fn to_cgroup(&self) -> Cgroup {
        Cgroup::new(self.hierarchy, &self.path, !CPUACCT_HIERARCHIES.contains(&self.hierarchy))
    }

    /// Returns the raw I/O counters by device number, which are empty without the I/O controller.
    pub fn read_device_counts(&self, context: &mut ReadContext) -> BTreeMap<String, RequestCounts> {
        let cgroup = self.to_cgroup();
        if cgroup.is_v2 { cgroup } else { Cgroup::new_blkio(&self.path) }.read_subtree_counts(context)
    }

    /// Returns the CPU allocation of the job.
    pub fn read_allocation(&self, context: &mut ReadContext) -> CpuAllocation {
        let cpu_count = match self.scheduler {
            BatchScheduler::HtCondor => {
                let parse_weight = |text: String| text.parse::<u32>().ok();
                let v2_weight = self.read_file(context, self.hierarchy, "cpu.weight").and_then(parse_weight);
                if v2_weight == Some(DEFAULT_CPU_WEIGHT) {
                    return CpuAllocation::DefaultWeight;
                }
                v2_weight
                    .or_else(|| self.read_controller_file(context, "/cpu", "cpu.shares").and_then(parse_weight))
                    .filter(|&weight| weight != DEFAULT_CPU_SHARES)
                    .map(|weight| f64::from(weight) / HTCONDOR_WEIGHT_PER_CPU)
            }
            // `cpuset.cpus.effective` would list all CPUs of the node for a job without a cpuset.
            BatchScheduler::Slurm => {
                self.read_controller_file(context, "/cpuset", "cpuset.cpus").and_then(|text| count_listed_cpus(&text))
            }
        };
        cpu_count.filter(|&cpu_count| cpu_count > 0.0).map_or(CpuAllocation::Unknown, CpuAllocation::Known)
    }

    fn get_file_path(&self, hierarchy: &str, file_name: &str) -> String {
        format!("{CGROUP_ROOT}{hierarchy}{}/{file_name}", self.path)
    }

    fn read_file(&self, context: &mut ReadContext, hierarchy: &str, file_name: &str) -> Option<String> {
        context.read_value(&self.get_file_path(hierarchy, file_name))
    }

    /// Reads `file_name` from `self.hierarchy`, with a fallback to `v1_hierarchy`, the controller's v1 mount point.
    fn read_controller_file(&self, context: &mut ReadContext, v1_hierarchy: &str, file_name: &str) -> Option<String> {
        self.read_file(context, self.hierarchy, file_name).or_else(|| self.read_file(context, v1_hierarchy, file_name))
    }
}

/// Returns the number of online CPUs of the node.
pub fn read_node_cpu_count(context: &mut ReadContext) -> Option<f64> {
    count_listed_cpus(&context.read_value::<String>("sys/devices/system/cpu/online")?)
}

/// Returns the number of CPUs in a `cpu_list` such as `0-3,8`.
fn count_listed_cpus(cpu_list: &str) -> Option<f64> {
    let mut cpu_count = 0.0;
    for range in cpu_list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let difference = last.parse::<u16>().ok()?.checked_sub(first.parse().ok()?)?;
        cpu_count += f64::from(difference) + 1.0;
    }
    Some(cpu_count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::ReadHints;
    use crate::source::test_support::create_root_fs;

    #[test]
    fn cpu_list_counts_ranges_and_single_cpus() {
        assert_eq!(count_listed_cpus("0-3,8,10-11"), Some(7.0));
        for cpu_list in ["", "3-1", "0-", "0,x", "0-65536"] {
            assert_eq!(count_listed_cpus(cpu_list), None, "expected CPU list {cpu_list:?} to be rejected");
        }
    }

    #[test]
    fn htcondor_allocation_is_unknown_with_default_or_zero_shares() {
        use CpuAllocation::{Known, Unknown};
        let cgroup = JobCgroup {
            scheduler: BatchScheduler::HtCondor,
            job_id: "slot1".into(),
            hierarchy: "/cpuacct",
            path: "/job".into(),
        };
        for (shares, expected_cpus) in
            [("250", Known(2.5)), ("100", Known(1.0)), ("12800", Known(128.0)), ("1024", Unknown), ("0", Unknown)]
        {
            let mut root_fs = create_root_fs(&[("sys/fs/cgroup/cpu/job/cpu.shares", shares)]);
            let allocated_cpus =
                cgroup.read_allocation(&mut ReadContext::new(&mut root_fs, 0.0, &ReadHints::default()));
            assert_eq!(allocated_cpus, expected_cpus, "allocated CPUs for cpu.shares={shares}");
        }
    }
}
