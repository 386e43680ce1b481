//! Derives the consumer that a cgroup belongs to from the names that systemd, the batch systems and the container
//! runtimes give to their cgroups.

use crate::source::batch::parse_job_id;
use crate::source::consumer::{ConsumerId, ConsumerKind};

/// The units that are never a consumer. The first has the canaries. The others have all jobs of a batch system, if the
/// jobs have no I/O counters of their own.
const UNNAMED_UNITS: [&str; 4] = ["ioregime.service", "slurmd.service", "slurmstepd.scope", "condor.service"];
/// The number of hexadecimal digits in the ID of an OCI container.
const CONTAINER_ID_LENGTH: usize = 64;
/// The number of those digits that `docker ps` and `podman ps` print.
const SHORT_CONTAINER_ID_LENGTH: usize = 12;

/// Returns the owner of the cgroup `name`, whose parent has `parent_name` and `parent_owner`.
///
/// A job is its own owner wherever it runs. A container inside a service is its own owner too. Otherwise the outermost
/// name counts, so the services and containers of a user belong to that user.
pub fn find_owner(name: &str, parent_name: &str, parent_owner: Option<&ConsumerId>) -> Option<ConsumerId> {
    let create_id = |kind, name: &str| ConsumerId { kind, name: name.into() };
    if let Some(job_id) = parse_job_id(parent_name, name) {
        return Some(create_id(ConsumerKind::Job, job_id));
    }
    if parent_owner.is_none_or(|owner| owner.kind == ConsumerKind::Service)
        && let Some(container_id) = parse_container_id(name)
    {
        return Some(create_id(ConsumerKind::Container, container_id));
    }
    if parent_owner.is_some() {
        return parent_owner.cloned();
    }
    if let Some(uid) = name.strip_prefix("user-").and_then(|rest| rest.strip_suffix(".slice")) {
        return Some(create_id(ConsumerKind::User, uid));
    }
    let is_unit = name.ends_with(".service") || name.ends_with(".scope");
    (is_unit && !UNNAMED_UNITS.iter().any(|unit| name.ends_with(unit))).then(|| create_id(ConsumerKind::Service, name))
}

/// Parses `ID`, `RUNTIME-ID.scope`, `lxc.payload.NAME` and `machine-NAME.scope`.
fn parse_container_id(name: &str) -> Option<&str> {
    let unit_name = name.strip_suffix(".scope");
    let last_part = unit_name.unwrap_or(name).rsplit('-').next()?;
    if last_part.len() == CONTAINER_ID_LENGTH && last_part.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Some(&last_part[..SHORT_CONTAINER_ID_LENGTH]);
    }
    name.strip_prefix("lxc.payload.").or_else(|| unit_name?.strip_prefix("machine-"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn describe_owner(path: &str) -> Option<String> {
        let mut owner = None;
        let mut parent_name = "";
        for name in path.split('/') {
            owner = find_owner(name, parent_name, owner.as_ref());
            parent_name = name;
        }
        owner.map(|owner| format!("{} {}", owner.kind, owner.name))
    }

    #[test]
    fn owner_follows_cgroup_path() {
        let id = "0123456789abcdef".repeat(4);
        for (path, expected) in [
            ("system.slice/slurmstepd.scope/job_17", Some("job 17")),
            ("system.slice/node1_slurmstepd.scope/system", None),
            ("slurm/uid_1000/job_17", Some("job 17")),
            ("system.slice/condor.service/htcondor/execute_slot1_4@node", Some("job slot1_4")),
            ("system.slice/slurmd.service", None),
            ("system.slice/ioregime.service", None),
            ("system.slice", None),
            ("system.slice/backup.service/job_1", Some("service backup.service")),
            ("user.slice/user-1002.slice/session-3.scope", Some("user 1002")),
            (&format!("user.slice/user-1002.slice/user@1002.service/libpod-{id}.scope"), Some("user 1002")),
            (&format!("system.slice/docker-{id}.scope/init.scope"), Some("container 0123456789ab")),
            (&format!("system.slice/containerd.service/pod1/{id}"), Some("container 0123456789ab")),
            (&format!("kubepods/{id}/system.slice/slurmstepd.scope/job_8"), Some("job 8")),
            ("lxc.payload.web/system.slice/nginx.service", Some("container web")),
            ("machine.slice/machine-build.scope", Some("container build")),
        ] {
            assert_eq!(describe_owner(path).as_deref(), expected, "{path}");
        }
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn owner_name_is_part_of_cgroup_name(name in "(user-|machine-|job_)?\\PC{0,70}(\\.slice|\\.scope)?") {
            if let Some(owner) = find_owner(&name, "slurmstepd.scope", None) {
                prop_assert!(name.contains(&*owner.name));
            }
        }
    }
}
