//! Reads the root cause of a verdict, and yields the recommended action as complete sentences.

use super::evidence::MIB;
use crate::canary::status::CanaryStatus;
use crate::regime::condition::Condition;
use crate::regime::features::{Maintenance, NFS_DISCONNECTED_STATE, NFSD_RESOURCE_NAME, NfsSlotTable};
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::verdict::{Cause, Confidence, Regime, Resource, ResourceKind};
use crate::source::SourceError;
use crate::source::lustre::RpcLimitTunable;
use crate::source::nfs::TransportProtocol;
use crate::util::format::escape_control_characters;

/// The advice for the first sample, and for the first sample after a gap.
pub const FIRST_SAMPLE_ADVICE: &str = "Wait one second for the next sample.";
/// The advice for an idle or healthy node.
pub const NO_ACTION_ADVICE: &str = "No action is needed.";
/// The advice for tasks that wait while an unmeasured file system is mounted.
pub const UNMEASURED_FILE_SYSTEM_ADVICE: &str = "Check that file system with its own tools. Add a canary on it, so that the daemon reports when it is slow or hangs.";
/// Up to this request size, the advice for `Regime::Latency` addresses random reads and syncs instead of streams.
const MAX_SMALL_REQUEST_BYTES: f64 = 64.0 * 1024.0;
/// The suggested value of a tunable is this multiple of its current value.
const SUGGESTED_LIMIT_FACTOR: u64 = 2;
/// The suggested RPC limit is at least this value, which is Lustre's default for `max_rpcs_in_flight`.
const MIN_SUGGESTED_RPC_LIMIT: u64 = 8;
/// The suggested RPC limit is at most this value, which is `OSC_MAX_RIF_MAX` in Lustre 2.15 and 2.17.
const MAX_SUGGESTED_RPC_LIMIT: u64 = 256;
/// The suggested number of `nfsd` threads is at least this value, which is twice the traditional default.
const MIN_SUGGESTED_NFSD_THREAD_COUNT: u64 = 16;
/// The suggested `max_dirty_mb` is at least this value, which keeps eight RPCs of 4 MiB in flight.
const MIN_SUGGESTED_DIRTY_MIB: u64 = 32;
/// The suggested `max_dirty_mb` is at most this value, because Lustre refuses 2048 and more.
const MAX_SUGGESTED_DIRTY_MIB: u64 = 2000;

/// Returns the advice for the degraded `resource`, whose finding is `finding`.
pub fn build_root_cause_advice(resource: &Resource, finding: &Finding) -> String {
    let mut advice = build_finding_advice(resource, finding);
    if resource.kind.is_remote() && (resource.regime.is_storage_saturated() || resource.regime == Regime::Stalled) {
        advice += " A client cannot distinguish a slow server from a slow network path, so check the network too.";
    }
    escape_control_characters(&advice)
}

/// Returns the advice for the most urgent of `conditions`, with its summary, or `None` if no condition holds.
pub fn build_condition_advice(conditions: &[Condition]) -> Option<String> {
    let condition = conditions.first()?;
    Some(format!("Condition {}: {}. {}", condition.kind, condition.summary, condition.advice))
}

/// Returns the advice for a storage source that has failed with `error`.
pub fn build_source_error_advice(error: &SourceError) -> String {
    format!("{} Run `ioregime check` to list all unreadable sources.", error.advice)
}

/// Returns the advice for the first error of `canary`, or `None` if all its probes succeed.
pub fn build_canary_failure_advice(canary: &CanaryStatus) -> Option<String> {
    let (location, error) = match canary.error.as_ref().or(canary.per_ost_error.as_ref()) {
        Some(error) => (String::new(), error),
        None => {
            canary.ost_probes.iter().find_map(|(name, probe)| Some((format!(" on {name}"), probe.get_failure()?)))?
        }
    };
    let advice = format!("Canary {} fails{location}: {error}. {}", canary.name, error.reason.get_advice());
    Some(escape_control_characters(&advice))
}

fn build_finding_advice(resource: &Resource, finding: &Finding) -> String {
    let is_remote = resource.kind.is_remote();
    let server = describe_server(resource);
    let advice = match finding.evidence {
        Evidence::HighLatency { .. } | Evidence::SlowProbe { .. } if finding.cause == Cause::ExternalLoad => {
            return if is_remote {
                format!(
                    "The load may come from other nodes, or the storage may be degraded. \
                     Run `ioregime status` on {server} to find out which."
                )
            } else {
                "The storage that this canary probes is slow, and the daemon does not measure who loads it. \
                 Check the storage servers and the network path."
                    .into()
            };
        }
        Evidence::HighLatency { .. } | Evidence::CapacityReached => get_own_load_advice(resource),
        Evidence::SlowFlush { is_pending, .. } => {
            let hang_check =
                if is_pending { " If the flush does not complete, check the disks of the server." } else { "" };
            return format!("Jobs write faster than {server} commits. {}{hang_check}", get_own_load_advice(resource));
        }
        Evidence::Maintenance(ref maintenance) => return build_maintenance_advice(maintenance),
        Evidence::SlowDevice(_) | Evidence::SlowProbe { .. } => {
            "The jobs are not the cause. Check this device and its path: dmesg, smartctl, the cable and the controller."
        }
        Evidence::SynchronousWait { is_flush_bound, .. } => return build_wait_advice(resource, is_flush_bound),
        Evidence::LockContention { .. } => {
            "Several nodes use the same part of one file, and at least one writes to it. Give each node its own file or \
             its own stripe-aligned range, or use collective MPI-IO. Faster storage will not help."
        }
        Evidence::CgroupLimit(ref usage) => {
            return format!(
                "A cgroup limit throttles the job. If that is not intended, raise {} in {}.",
                usage.key, usage.limit_path
            );
        }
        Evidence::RpcLimitReached(limit) => return build_rpc_limit_advice(resource, limit),
        Evidence::NfsSlotsFull(slot_wait) => return build_nfs_slot_advice(slot_wait.table, finding.confidence),
        Evidence::GrantExhausted { .. } => {
            "Without grant, each write waits for the server. Check with `lfs df` whether the OST is nearly full. \
             If it is not, the job's small scattered writes use up the grant, so write larger contiguous blocks."
        }
        Evidence::DirtyLimitReached { reached_limit_bytes, .. } => {
            return build_dirty_limit_advice(resource, reached_limit_bytes);
        }
        Evidence::NoCompletions { .. } if finding.cause == Cause::Recovery => {
            return format!("The target is in recovery, which ends automatically. Check recovery_status on {server}.");
        }
        Evidence::NoCompletions { lost_import_state: Some(NFS_DISCONNECTED_STATE), .. } => {
            return format!(
                "The connection is refused or unanswered. Check that {server} and its pNFS data servers, if any, \
                 are up and run their NFS service, and that no firewall blocks them."
            );
        }
        Evidence::NoCompletions { .. } | Evidence::ProbeTimeout { .. } if is_remote => {
            return format!("Check whether {server} is down, in recovery, or waiting for a disk.");
        }
        Evidence::NoCompletions { .. }
            if resource.kind == ResourceKind::Service && *resource.name == *NFSD_RESOURCE_NAME =>
        {
            "All nfsd threads are blocked. Check dmesg, /proc/PID/stack of the threads, and the exported file systems."
        }
        Evidence::NoCompletions { .. } if resource.kind == ResourceKind::Service => {
            "This server's service threads are blocked. \
             Check dmesg and the backend storage of the targets (zpool status, multipath)."
        }
        Evidence::NoCompletions { .. } => "Check the device and its I/O path: dmesg, the controller and multipath.",
        Evidence::ProbeTimeout { .. } if finding.regime == Regime::Latency => {
            "The storage completes requests, but the probe is queued behind other I/O, as a job's fsync would be."
        }
        Evidence::ProbeTimeout { .. } => {
            "Check the storage that this canary probes: the mount, the server, and dmesg on this node."
        }
        Evidence::TargetRecovery { ref awaited_targets, .. } if !awaited_targets.is_empty() => {
            return format!(
                "This recovery does not end by itself. Start {}, or check the network path to them.",
                awaited_targets.join(", ")
            );
        }
        Evidence::PoolSuspended => {
            "Run `zpool status`, restore the failed devices, and then resume the pool with `zpool clear`. \
             If it has multihost=on, first make sure that no other server has imported it."
        }
        Evidence::TargetRecovery { .. } => {
            "Clients of this target are blocked until recovery ends, which happens automatically. \
             Check the clients that have not reconnected."
        }
        Evidence::ServiceQueue { service_name, .. } if finding.cause == Cause::ServerThreads => {
            return format!(
                "All threads of {service_name} are busy. If this server's CPUs have spare capacity, raise its threads_max. \
                 Otherwise throttle the busiest jobs."
            );
        }
        Evidence::ServiceQueue { .. } => {
            "Requests queue although not all threads are busy. Check this server's CPU load and its NRS policies, \
             and throttle the busiest jobs."
        }
        Evidence::NfsdThreadsBusy { thread_count, .. } => {
            return build_nfsd_thread_advice(thread_count, finding.confidence);
        }
        Evidence::LinkFull { .. } if finding.rule == Rule::LinkFull && finding.confidence == Confidence::Firm => {
            "Transfer less data, with smaller buffers or less read-ahead, or use a faster link."
        }
        Evidence::LinkFull { .. } => {
            "Most of this traffic is not measured storage; it may be XRootD, MPI or a copy. \
             Find its process with `ss -tip` before you change the storage."
        }
        Evidence::UnexplainedWait { .. } => UNMEASURED_FILE_SYSTEM_ADVICE,
    };
    advice.into()
}

fn build_maintenance_advice(maintenance: &Maintenance) -> String {
    let Maintenance { array, action } = maintenance;
    let progress = "competes with the jobs and ends by itself; `zpool status` shows its progress";
    if *action == "scrub" {
        return format!("The scrub of {array} {progress}. To favour the jobs, pause it with `zpool scrub -p`.");
    }
    if *action == "resilver" {
        return format!("The resilver of {array} {progress}. Do not slow it down, because the pool lacks redundancy.");
    }
    let remedy = if matches!(*action, "check" | "repair") {
        format!("To favour the jobs, lower /sys/block/{array}/md/sync_speed_max.")
    } else {
        "Do not slow it down, because the array may lack redundancy until it ends.".into()
    };
    format!(
        "The md operation `{action}` competes with the jobs and ends by itself; /proc/mdstat shows its progress. {remedy}"
    )
}

/// Returns the advice for storage that this node's requests saturate.
fn get_own_load_advice(resource: &Resource) -> &'static str {
    if resource.regime == Regime::Metadata {
        "Open, create, stat and sync fewer files, or distribute the files over more metadata servers."
    } else if resource.regime == Regime::Iops && resource.request_noun == "writes" {
        "Write larger blocks, sync less often, or run fewer concurrent jobs."
    } else if resource.regime == Regime::Iops {
        "Stage the input or run fewer concurrent jobs. Larger buffers do not help sparse reads."
    } else if resource.kind == ResourceKind::Ost {
        "Stripe the files over more targets, or run fewer streams."
    } else {
        "Distribute the data over more devices, or run fewer streams."
    }
}

/// Returns the advice for `Regime::Latency`. It suggests more concurrency only if the headroom is proven.
fn build_wait_advice(resource: &Resource, is_flush_bound: bool) -> String {
    let remedy = match resource.load.request_bytes {
        _ if is_flush_bound => "Call fsync less often, or after larger batches of writes.",
        None => "Open and stat fewer files, or pack small files into archives.",
        Some(_) if resource.request_noun == "writes" => "Write larger blocks, and use fsync or O_DIRECT less often.",
        Some(size_bytes) if size_bytes <= MAX_SMALL_REQUEST_BYTES => "Stage the input, read ahead, or sync less often.",
        Some(_) => "Raise read-ahead, or overlap the I/O with computation.",
    };
    let headroom = match resource.confidence {
        Confidence::Firm => "The storage has spare capacity, so more parallel requests help and more disks do not.",
        Confidence::Tentative => {
            "The counters do not show whether the storage has spare capacity; `ioregime sweep` measures that."
        }
    };
    format!("{remedy} {headroom}")
}

/// Returns an `lctl` command that raises `limit` for the target `resource`.
fn build_rpc_limit_advice(resource: &Resource, limit: RpcLimitTunable) -> String {
    let RpcLimitTunable { parameter, value } = limit;
    let suggested_value =
        value.saturating_mul(SUGGESTED_LIMIT_FACTOR).clamp(MIN_SUGGESTED_RPC_LIMIT, MAX_SUGGESTED_RPC_LIMIT);
    if suggested_value <= value {
        return format!(
            "This client's {parameter} is at its maximum. Distribute the I/O over more targets or more nodes."
        );
    }
    let constraint = if parameter.contains("mod") {
        " The value must stay below max_rpcs_in_flight, and must not exceed the server's max_mod_rpcs_per_client."
    } else {
        ""
    };
    let caveat = match resource.confidence {
        Confidence::Firm => "",
        Confidence::Tentative => " If only the latency rises with a higher value, the server is the limit.",
    };
    format!(
        "This client's {parameter} limits the request rate.{constraint}{caveat} Try: {}",
        format_set_param_command(resource, parameter, suggested_value)
    )
}

/// Returns the advice for an NFS mount whose calls wait for a slot of `table`. The kernel reads each limit when it
/// creates the client that all mounts of a server share.
fn build_nfs_slot_advice(table: Option<NfsSlotTable>, confidence: Confidence) -> String {
    let Some(table) = table else {
        return "Calls wait on this client before they are sent, and the server answers them at its usual speed. \
                Check the connection's send queue with `ss -ti`, the network path and the RPC slot limits, \
                or add connections with the mount option nconnect."
            .into();
    };
    let remedy = match table {
        NfsSlotTable::Transport(TransportProtocol::Tcp) => {
            "Raise the sysctl sunrpc.tcp_max_slot_table_entries, or add connections with the mount option nconnect."
        }
        NfsSlotTable::Transport(TransportProtocol::Udp) => {
            "Mount with proto=tcp, or raise the sysctl sunrpc.udp_slot_table_entries."
        }
        NfsSlotTable::Transport(TransportProtocol::Rdma) => "Raise the sysctl sunrpc.rdma_slot_table_entries.",
        NfsSlotTable::Session => {
            "Raise /sys/module/nfs/parameters/max_session_slots, and the server's limit on session slots if it is lower. \
             nconnect adds no session slots."
        }
    };
    let caveat = match confidence {
        Confidence::Firm => "",
        Confidence::Tentative => " If only the round trip rises with more slots, the server is the limit.",
    };
    format!(
        "This client's RPC slots limit the request rate. {remedy} \
         The change applies after all mounts of this server are unmounted and mounted again.{caveat}"
    )
}

/// Returns the advice for an NFS server whose `thread_count` threads are all busy.
fn build_nfsd_thread_advice(thread_count: u64, confidence: Confidence) -> String {
    let suggested_count = thread_count.saturating_mul(SUGGESTED_LIMIT_FACTOR).max(MIN_SUGGESTED_NFSD_THREAD_COUNT);
    let caveat = match confidence {
        Confidence::Firm => "",
        Confidence::Tentative => " If only the latency of the disks rises with more threads, the disks are the limit.",
    };
    format!(
        "All nfsd threads are busy. If this server's CPUs have spare capacity, run `rpc.nfsd {suggested_count}`, \
         and set threads={suggested_count} in the [nfsd] section of /etc/nfs.conf.{caveat}"
    )
}

/// Returns the advice for a full write cache. `reached_limit_bytes` is `max_dirty_mb`, if that is the limit.
fn build_dirty_limit_advice(resource: &Resource, reached_limit_bytes: Option<f64>) -> String {
    let Some(limit_bytes) = reached_limit_bytes.filter(|&bytes| bytes / MIB < MAX_SUGGESTED_DIRTY_MIB as f64) else {
        return "Writers wait for space in this client's write cache. \
                Check osc.*.max_dirty_mb, the client-wide max_dirty_mb, vm.dirty_ratio and the job's memory limit."
            .into();
    };
    let suggested_mib = ((limit_bytes / MIB) as u64).saturating_mul(SUGGESTED_LIMIT_FACTOR);
    format!(
        "This client's max_dirty_mb limits the data in flight. Try: {}",
        format_set_param_command(
            resource,
            "max_dirty_mb",
            suggested_mib.clamp(MIN_SUGGESTED_DIRTY_MIB, MAX_SUGGESTED_DIRTY_MIB)
        )
    )
}

fn format_set_param_command(target: &Resource, parameter: &str, value: u64) -> String {
    let device_type = if target.kind == ResourceKind::Mdt { "mdc" } else { "osc" };
    // An operator pastes the command into a shell, so a name with characters outside `[A-Za-z0-9_-]` is replaced by a
    // wildcard.
    let is_shell_safe =
        target.name.chars().all(|character| character.is_ascii_alphanumeric() || "-_".contains(character));
    let device_pattern = if is_shell_safe { format!("{}-*", target.name) } else { "*".into() };
    format!("lctl set_param '{device_type}.{device_pattern}.{parameter}={value}'")
}

fn describe_server(resource: &Resource) -> String {
    resource.server.as_ref().map_or_else(|| "the server".into(), |server| format!("server {server}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::assessment::Assessment;
    use crate::regime::verdict::{ResourceLoad, ResourceScope};

    /// Returns the advice for the OST `name`, on which a limit of the client is reached.
    fn build_client_advice(name: &str, evidence: Evidence) -> String {
        let finding = Finding {
            rule: Rule::RpcSlots,
            regime: Regime::Client,
            cause: Cause::RpcSlots,
            confidence: Confidence::Firm,
            evidence,
        };
        let assessment =
            Assessment::new(ResourceKind::Ost, &name.into(), ResourceLoad::default(), Some(finding.clone()));
        build_root_cause_advice(&Resource::from_assessment(assessment, ResourceScope::Node, false), &finding)
    }

    #[test]
    fn suggested_command_omits_target_name_with_shell_characters() {
        let limit = RpcLimitTunable { parameter: "max_rpcs_in_flight", value: 8 };
        for (name, device_pattern) in [("fs-OST0000", "fs-OST0000-*"), ("it's-OST0000", "*")] {
            let expected = format!(
                "This client's max_rpcs_in_flight limits the request rate. \
                 Try: lctl set_param 'osc.{device_pattern}.max_rpcs_in_flight=16'"
            );
            assert_eq!(build_client_advice(name, Evidence::RpcLimitReached(limit)), expected);
        }
    }

    #[test]
    fn command_is_suggested_only_if_tunable_can_be_raised() {
        let create_dirty_evidence = |mib: f64| Evidence::DirtyLimitReached {
            dirty_bytes: mib * MIB,
            reached_limit_bytes: Some(mib * MIB),
            waiting_tasks: None,
        };
        let create_rpc_evidence =
            |value| Evidence::RpcLimitReached(RpcLimitTunable { parameter: "max_rpcs_in_flight", value });
        for (evidence, expected_value) in [
            (create_dirty_evidence(1.0), Some("32'")),
            (create_dirty_evidence(2000.0), None),
            (create_rpc_evidence(200), Some("256'")),
            (create_rpc_evidence(256), None),
        ] {
            let advice = build_client_advice("fs-OST0000", evidence);
            assert_eq!(advice.rsplit_once('=').map(|(_, value)| value), expected_value, "{advice}");
        }
    }
}
