//! Recognizes the cgroups under which Slurm and HTCondor create their jobs, and lists the jobs in one of them.

use std::sync::Arc;

use super::cgroup::{BatchScheduler, JobCgroup};
use crate::source::cgroup::CGROUP_ROOT;
use crate::source::{ReadContext, SourceError};

/// The naming scheme of the children of a [`SchedulerCgroup`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobLayout {
    /// Slurm's cgroup v2 plugin: `job_ID`, or from Slurm 26.05 a bare SLUID with `step_` children.
    SlurmScope,
    /// Slurm's cgroup v1 plugin: `uid_UID/job_ID`.
    SlurmUsers,
    /// HTCondor's default `BASE_CGROUP`, in which each child with a slot name is a job.
    HtCondorBase,
    /// Any other `BASE_CGROUP`, which can also have unrelated children.
    HtCondorCustomBase,
}

impl JobLayout {
    /// Returns the layout that the cgroup name `name` implies.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "slurm" => Some(Self::SlurmUsers),
            "htcondor" | "htcondor.slice" => Some(Self::HtCondorBase),
            _ => name.ends_with("slurmstepd.scope").then_some(Self::SlurmScope),
        }
    }

    /// Returns the layout of the cgroup `parent_name` if its child `child_name` belongs to a job or to a Slurm user.
    pub fn from_child_name(parent_name: &str, child_name: &str) -> Option<Self> {
        if Self::from_name(parent_name) == Some(Self::HtCondorBase) {
            parse_slot_name(child_name).map(|_| Self::HtCondorBase)
        } else if parent_name.starts_with("slurm") && child_name.starts_with("uid_") {
            Some(Self::SlurmUsers)
        } else {
            parse_qualified_slot_name(child_name).map(|_| Self::HtCondorCustomBase)
        }
    }
}

/// A cgroup whose children are batch jobs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SchedulerCgroup {
    /// The mount point of the hierarchy under [`CGROUP_ROOT`].
    pub hierarchy: &'static str,
    /// The path within the hierarchy, with a leading slash unless it is empty.
    pub path: String,
    pub layout: JobLayout,
}

impl SchedulerCgroup {
    /// Returns the job cgroups, or `Ok(None)` if this cgroup no longer exists.
    pub fn list_jobs(&self, context: &mut ReadContext) -> Result<Option<Vec<JobCgroup>>, SourceError> {
        let names = list_cgroup(context, self.hierarchy, &self.path)?;
        let mut jobs = Vec::new();
        let mut add_job = |scheduler, job_id: &str, path| {
            jobs.push(JobCgroup { scheduler, job_id: job_id.into(), hierarchy: self.hierarchy, path });
        };
        for name in names.iter() {
            let get_path = || format!("{}/{name}", self.path);
            match self.layout {
                // Control files have a dot in their name, and the `system` cgroup contains the Slurm daemon processes.
                JobLayout::SlurmScope if name.contains('.') || name == "system" => {}
                JobLayout::SlurmScope => {
                    let path = get_path();
                    if let Some(job_id) = name.strip_prefix("job_") {
                        add_job(BatchScheduler::Slurm, job_id, path);
                    } else if list_cgroup(context, self.hierarchy, &path)?
                        .iter()
                        .any(|child| child.starts_with("step_"))
                    {
                        add_job(BatchScheduler::Slurm, name, path);
                    }
                }
                JobLayout::SlurmUsers if !name.starts_with("uid_") => {}
                JobLayout::SlurmUsers => {
                    let user_path = get_path();
                    for child in list_cgroup(context, self.hierarchy, &user_path)?.iter() {
                        if let Some(job_id) = child.strip_prefix("job_") {
                            add_job(BatchScheduler::Slurm, job_id, format!("{user_path}/{child}"));
                        }
                    }
                }
                JobLayout::HtCondorBase | JobLayout::HtCondorCustomBase => {
                    let is_default_base = self.layout == JobLayout::HtCondorBase;
                    let slot_name =
                        if is_default_base { parse_slot_name(name) } else { parse_qualified_slot_name(name) };
                    if let Some(slot_name) = slot_name {
                        add_job(BatchScheduler::HtCondor, slot_name, get_path());
                    }
                }
            }
        }
        Ok((!names.is_empty()).then_some(jobs))
    }
}

/// Returns the job ID if the cgroup `name`, a child of `parent_name`, is that of a batch job.
pub fn parse_job_id<'a>(parent_name: &str, name: &'a str) -> Option<&'a str> {
    match JobLayout::from_name(parent_name) {
        Some(JobLayout::SlurmScope) => (name != "system").then(|| name.strip_prefix("job_").unwrap_or(name)),
        Some(JobLayout::HtCondorBase) => parse_slot_name(name),
        _ if parent_name.starts_with("uid_") => name.strip_prefix("job_"),
        _ => parse_qualified_slot_name(name),
    }
}

/// Returns the child cgroups and the control files of the cgroup at `path` in `hierarchy`.
pub fn list_cgroup(context: &mut ReadContext, hierarchy: &str, path: &str) -> Result<Arc<[String]>, SourceError> {
    context.list_directory_cached(format!("{CGROUP_ROOT}{hierarchy}{path}"))
}

/// Returns `slot1_N` for a `cgroup_name` of the form `EXECUTEDIR_slot1_N@HOST` (`vanilla_proc.cpp`, HTCondor 26.3).
fn parse_slot_name(cgroup_name: &str) -> Option<&str> {
    let before_host = cgroup_name.split('@').next()?;
    before_host[before_host.rfind("slot")?..].split('.').next()
}

/// Like [`parse_slot_name`], but requires the complete form, with a numeric slot ID and a host.
fn parse_qualified_slot_name(cgroup_name: &str) -> Option<&str> {
    let (before_host, _) = cgroup_name.split_once('@')?;
    let slot_name = &before_host[before_host.rfind("_slot")? + 1..];
    let slot_id = slot_name.strip_prefix("slot")?;
    slot_id.split('_').all(|number| number.parse::<u32>().is_ok()).then_some(slot_name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::ReadHints;
    use crate::source::test_support::create_root_fs;
    use crate::util::create_proptest_config;

    #[test]
    fn slot_name_excludes_execute_directory_host_and_suffix() {
        assert_eq!(parse_slot_name("condor_slots_slot1_3@rack3-slot07.site"), Some("slot1_3"));
        assert_eq!(parse_slot_name("condor_x_slot2.scope"), Some("slot2"));
        assert_eq!(parse_slot_name("cgroup.procs"), None);
    }

    #[test]
    fn qualified_slot_name_rejects_unrelated_units() {
        for name in ["backup_slot1.service", "time_slots@1.service", "user@1000.service", "a_slot@b"] {
            assert_eq!(parse_qualified_slot_name(name), None, "cgroup name {name:?}");
        }
    }

    #[test]
    fn slurm_cgroup_is_job_only_with_prefix_or_steps() {
        let mut root_fs = create_root_fs(&[
            ("sys/fs/cgroup/slurmstepd.scope/cpu.stat", ""),
            ("sys/fs/cgroup/slurmstepd.scope/job_7/cpu.stat", ""),
            ("sys/fs/cgroup/slurmstepd.scope/other/cpu.stat", ""),
            ("sys/fs/cgroup/slurmstepd.scope/sEKN1/step_0/cpu.stat", ""),
            ("sys/fs/cgroup/slurmstepd.scope/system/step_0/cpu.stat", ""),
        ]);
        let scope = SchedulerCgroup { hierarchy: "", path: "/slurmstepd.scope".into(), layout: JobLayout::SlurmScope };
        let jobs = scope.list_jobs(&mut ReadContext::new(&mut root_fs, 0.0, &ReadHints::default())).unwrap().unwrap();
        assert_eq!(Vec::from_iter(jobs.iter().map(|cgroup| &*cgroup.job_id)), ["7", "sEKN1"]);
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn slot_name_is_independent_of_directory_and_host(
            directory in "(_slot1|_é|_execute){0,3}",
            slot_name in "slot[0-9]{1,2}(_[0-9]{1,3})?",
            host in r"\PC{0,12}",
        ) {
            let cgroup_name = format!("{directory}_{slot_name}@{host}.slice");
            prop_assert_eq!(parse_slot_name(&cgroup_name), Some(&*slot_name));
            prop_assert_eq!(parse_qualified_slot_name(&cgroup_name), Some(&*slot_name));
        }
    }
}
