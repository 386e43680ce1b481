//! Searches `/sys/fs/cgroup` for the cgroups of Slurm and HTCondor, and yields their jobs.
//!
//! Each read checks the default locations. A bounded search, which can span several reads, finds a scheduler at any other
//! location, such as another slice or a pod.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::cgroup::{CPUACCT_HIERARCHIES, JobCgroup};
use super::scheduler_cgroup::{JobLayout, SchedulerCgroup, list_cgroup};
use crate::source::cgroup::UNIFIED_HIERARCHIES;
use crate::source::context::ReadSchedule;
use crate::source::{ReadContext, SLOW_PERIOD_SECONDS, SourceError};

/// The default parents of a scheduler's cgroup. Each is a child of the previous entry.
const DEFAULT_PARENT_PATHS: [&str; 3] = ["", "/system.slice", "/system.slice/condor.service"];
/// The maximum mean rate of listings. After a search of many cgroups, this rate lengthens the period.
const MAX_CGROUPS_PER_SECOND: f64 = 4.0;
/// The maximum number of cgroups that the search lists in one read.
const MAX_CGROUPS_PER_READ: usize = 512;
/// The maximum number of cgroups that one search lists.
const MAX_CGROUPS_PER_SEARCH: usize = 8192;
/// The maximum depth of a listed cgroup. Slurm's scope in a pod of a containerized Kubernetes node is at depth 9.
const MAX_DEPTH: usize = 12;
/// The maximum number of scheduler cgroups. It exceeds the number of pods on a node.
const MAX_SCHEDULER_COUNT: usize = 512;
/// The names of the controllers, which are the prefixes of the control files and the mount points of cgroup v1.
const CONTROLLER_NAMES: [&str; 15] = [
    "blkio", "cpu", "cpuacct", "cpuset", "devices", "dmem", "freezer", "hugetlb", "io", "irq", "memory", "misc",
    "net_cls", "pids", "rdma",
];

/// The known scheduler cgroups, and the progress of the search for others.
#[derive(Clone, Debug, Default)]
pub struct CgroupDiscovery {
    /// The cgroups that have been found and still exist.
    schedulers: BTreeSet<SchedulerCgroup>,
    /// The hierarchy and the path of each cgroup that the current search has yet to list.
    queue: VecDeque<(&'static str, String)>,
    /// The number of cgroups that the current or last search has listed.
    listed_count: usize,
    search_schedule: ReadSchedule,
    /// The first error of the current or last search, which the source reports until the next search starts.
    search_error: Option<Arc<SourceError>>,
}

impl CgroupDiscovery {
    /// Whether a scheduler's cgroup exists, with or without jobs.
    pub fn has_scheduler(&self) -> bool {
        !self.schedulers.is_empty()
    }

    /// Whether a search has started and has not finished.
    pub fn is_searching(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Returns the job cgroups, with those of the v2 hierarchy first.
    pub fn find_job_cgroups(&mut self, context: &mut ReadContext) -> Result<Vec<JobCgroup>, SourceError> {
        for hierarchy in UNIFIED_HIERARCHIES.into_iter().chain(CPUACCT_HIERARCHIES) {
            self.check_default_locations(context, hierarchy)?;
        }
        let period_seconds = SLOW_PERIOD_SECONDS.max(self.listed_count as f64 / MAX_CGROUPS_PER_SECOND);
        if !self.is_searching() && self.search_schedule.start_period_if_due(context, period_seconds) {
            self.queue = list_hierarchies(context)?.into_iter().map(|hierarchy| (hierarchy, String::new())).collect();
            self.listed_count = 0;
            self.search_error = None;
        }
        for _ in 0..MAX_CGROUPS_PER_READ {
            let Some((hierarchy, path)) = self.queue.pop_front() else { break };
            self.search_cgroup(context, hierarchy, &path);
        }
        if let Some(error) = &self.search_error {
            context.record_partial_error(error);
        }

        let mut jobs = Vec::new();
        let mut first_error = None;
        self.schedulers.retain(|scheduler| match scheduler.list_jobs(context) {
            Ok(listed_jobs) => listed_jobs.map(|listed_jobs| jobs.extend(listed_jobs)).is_some(),
            // The mode that a user gives to a delegated cgroup must not make the other jobs unreadable.
            Err(error) if !error.is_blocked_or_failed() && scheduler.path.starts_with("/user.slice/") => false,
            Err(error) => {
                first_error.get_or_insert(error);
                true
            }
        });
        jobs.sort_by_key(|job| !UNIFIED_HIERARCHIES.contains(&job.hierarchy));
        first_error.map_or(Ok(jobs), Err)
    }

    fn check_default_locations(
        &mut self,
        context: &mut ReadContext,
        hierarchy: &'static str,
    ) -> Result<(), SourceError> {
        for parent_path in DEFAULT_PARENT_PATHS {
            let names = list_cgroup(context, hierarchy, parent_path)?;
            for name in names.iter() {
                // A build of Slurm with multiple slurmd support appends the node name.
                let is_slurm_node = parent_path.is_empty() && name.starts_with("slurm_");
                if let Some(layout) = JobLayout::from_name(name).or(is_slurm_node.then_some(JobLayout::SlurmUsers)) {
                    self.add_scheduler(hierarchy, format!("{parent_path}/{name}"), layout);
                }
            }
            if !names.iter().any(|name| matches!(name.as_str(), "system.slice" | "condor.service")) {
                break;
            }
        }
        Ok(())
    }

    /// Lists the cgroup at `path`, and queues its children. The search does not enter a job, so the jobs of a pilot that
    /// runs inside that job are not counted again.
    fn search_cgroup(&mut self, context: &mut ReadContext, hierarchy: &'static str, path: &str) {
        self.listed_count += 1;
        let names = match list_cgroup(context, hierarchy, path) {
            Ok(names) => names,
            // A user can make a delegated cgroup private, which does not make the source unreadable.
            Err(error) if !error.is_blocked_or_failed() => return,
            Err(error) => {
                self.search_error.get_or_insert_with(|| Arc::new(error));
                return;
            }
        };
        let own_name = path.rsplit('/').next().unwrap_or_default();
        let is_at_max_depth = path.matches('/').count() >= MAX_DEPTH;
        for name in names.iter().filter(|name| can_contain_scheduler(name)) {
            if let Some(layout) = JobLayout::from_child_name(own_name, name) {
                self.add_scheduler(hierarchy, path.to_owned(), layout);
                continue;
            }
            let child_path = format!("{path}/{name}");
            let layout = JobLayout::from_name(name);
            if let Some(layout) = layout {
                self.add_scheduler(hierarchy, child_path.clone(), layout);
            }
            if layout == Some(JobLayout::SlurmScope) || is_at_max_depth {
                continue;
            }
            // In a large tree, a name that mentions a scheduler is listed first, and displaces the last queued cgroup.
            if name.contains("slurm") || name.contains("condor") {
                self.queue.push_front((hierarchy, child_path));
            } else {
                self.queue.push_back((hierarchy, child_path));
            }
            self.queue.truncate(MAX_CGROUPS_PER_SEARCH.saturating_sub(self.listed_count));
        }
    }

    fn add_scheduler(&mut self, hierarchy: &'static str, path: String, layout: JobLayout) {
        if self.schedulers.len() < MAX_SCHEDULER_COUNT {
            self.schedulers.insert(SchedulerCgroup { hierarchy, path, layout });
        }
    }
}

/// Returns the hierarchies to search: the v2 hierarchy, and with cgroup v1 also one mount point of `cpuacct`.
fn list_hierarchies(context: &mut ReadContext) -> Result<Vec<&'static str>, SourceError> {
    let names = list_cgroup(context, "", "")?;
    let is_mounted = |hierarchy: &&str| names.iter().any(|name| hierarchy.strip_prefix('/') == Some(name));
    let is_controller_mount = |name: &String| name.split(',').all(|part| CONTROLLER_NAMES.contains(&part));
    if names.iter().any(|name| name.starts_with("cgroup.")) || !names.iter().any(is_controller_mount) {
        return Ok(if UNIFIED_HIERARCHIES.iter().any(is_mounted) { UNIFIED_HIERARCHIES.to_vec() } else { vec![""] });
    }
    let hierarchies = [UNIFIED_HIERARCHIES, CPUACCT_HIERARCHIES];
    Ok(hierarchies.into_iter().filter_map(|mount_points| mount_points.into_iter().find(is_mounted)).collect())
}

/// Whether the directory entry `name` is neither a control file nor a systemd unit that never has child cgroups.
fn can_contain_scheduler(name: &str) -> bool {
    match (name.split_once('.'), name.rsplit_once('.')) {
        (_, Some((_, "slice" | "scope" | "service"))) => true,
        (_, Some((_, "mount" | "socket" | "swap"))) => false,
        (Some((prefix, _)), _) => prefix != "cgroup" && !CONTROLLER_NAMES.contains(&prefix),
        (None, _) => !matches!(name, "tasks" | "notify_on_release" | "release_agent"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::ReadHints;
    use crate::source::test_support::ReadLog;
    use crate::sys::rootfs::MemoryRootFs;

    fn create_cgroups(paths: impl IntoIterator<Item = String>) -> MemoryRootFs {
        let mut root_fs = MemoryRootFs::default();
        for path in paths {
            root_fs.set_file(format!("sys/fs/cgroup/{path}/cgroup.procs"), "");
        }
        root_fs
    }

    /// Performs one read at `now_seconds`, and returns the job IDs and the number of listings.
    fn read_job_ids(
        discovery: &mut CgroupDiscovery,
        root_fs: &mut MemoryRootFs,
        now_seconds: f64,
    ) -> (Vec<String>, usize) {
        let mut log = ReadLog { root_fs, paths: Vec::new() };
        let jobs = discovery.find_job_cgroups(&mut ReadContext::new(&mut log, now_seconds, &ReadHints::default()));
        (jobs.unwrap().into_iter().map(|job| job.job_id).collect(), log.paths.len())
    }

    #[test]
    fn large_tree_is_searched_in_bounded_reads_and_not_again_before_its_period() {
        let pods = (0..1000).map(|index| format!("kubepods/pod{index}/container"));
        let mut root_fs = create_cgroups(pods.chain(["kubepods/pod999/container/slurmstepd.scope/job_7".into()]));
        let mut discovery = CgroupDiscovery::default();
        let reads: Vec<_> =
            (0..100).map(|index| read_job_ids(&mut discovery, &mut root_fs, f64::from(index * 5))).collect();
        assert!(reads.iter().all(|&(_, listing_count)| listing_count < MAX_CGROUPS_PER_READ + 10));
        for (job_ids, listing_count) in &reads[4..] {
            assert_eq!((job_ids.join(","), *listing_count), ("7".into(), 5));
        }
    }

    #[test]
    fn search_stops_at_max_count_and_max_depth() {
        let wide_tree = (0..2 * MAX_CGROUPS_PER_SEARCH).map(|index| index.to_string());
        for (mut root_fs, expected_count) in [
            (create_cgroups(wide_tree), MAX_CGROUPS_PER_SEARCH),
            (create_cgroups([["a"; 40].join("/")]), MAX_DEPTH + 1),
        ] {
            let mut discovery = CgroupDiscovery::default();
            for _ in 0..20 {
                read_job_ids(&mut discovery, &mut root_fs, 0.0);
            }
            assert_eq!((discovery.listed_count, discovery.is_searching()), (expected_count, false));
        }
    }

    #[test]
    fn job_inside_another_job_is_not_listed() {
        let paths =
            ["a.slice/slurmstepd.scope/job_7/step_0/htcondor/x_slot1@n1", "b/x_slot2@n1.slice/x_slot2@n1.scope"];
        let mut root_fs = create_cgroups(paths.map(String::from));
        assert_eq!(read_job_ids(&mut CgroupDiscovery::default(), &mut root_fs, 0.0).0, ["7", "slot2"]);
    }

    #[test]
    fn scheduler_is_retained_while_its_cgroup_exists() {
        let mut discovery = CgroupDiscovery::default();
        for (path, expected) in [("pod/jobs/x_slot1@n1", true), ("pod/jobs", true), ("pod", false)] {
            read_job_ids(&mut discovery, &mut create_cgroups([path.into()]), 0.0);
            assert_eq!(discovery.has_scheduler(), expected, "cgroup {path}");
        }
    }
}
