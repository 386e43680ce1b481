//! Reads a `Resource`, and yields its measurements as text that an operator can verify. The texts have no final period.

use std::collections::BTreeSet;

use crate::regime::features::{CgroupUsage, NFS_DISCONNECTED_STATE, NodeFeatures, UnprovenLeak};
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Regime, Resource, ResourceKind, ResourceLoad};
use crate::source::SourceError;
use crate::source::lustre::{RecoveryClients, RpcLimitTunable};
use crate::util::ReadWrite;
use crate::util::format::{
    escape_control_characters, format_bit_rate, format_byte_rate, format_bytes, format_count, format_duration,
    format_number, format_percent,
};
use crate::util::stats::compute_median;

/// The evidence of the first sample, and of the first sample after a gap.
pub const FIRST_SAMPLE_EVIDENCE: &str = "only one sample has been taken, and rates require two";
/// The evidence of `Regime::Idle`.
pub const IDLE_EVIDENCE: &str = "no job is issuing I/O";
/// The bytes of one unit of `max_dirty_mb`.
pub(super) const MIB: f64 = 1024.0 * 1024.0;
/// The maximum number of server names in the evidence. For more servers, the evidence contains only the count.
const MAX_LISTED_SERVER_COUNT: usize = 4;

/// Describes `cause`, which is one of `resources`, together with the resources that have the same regime.
pub fn describe_root_cause(cause: &Resource, resources: &[Resource]) -> String {
    let mut text = describe_affected_servers(cause, resources).unwrap_or_default();
    text += &cause.name;
    if !cause.targets.is_empty() {
        text += &format!(" ({})", cause.targets.join(", "));
    }
    text += &format!(": {}", describe_measurements(cause));
    if let Some(comparison) = describe_healthy_osts(cause, resources) {
        text += &format!("; {comparison}");
    }
    escape_control_characters(&text)
}

/// Describes a node in `Regime::Healthy`. `throughput` is in bytes per second.
pub fn describe_healthy_node(busiest_resource: Option<&Resource>, throughput: ReadWrite<f64>) -> String {
    let Some(resource) = busiest_resource else {
        return "jobs read or write, and no request has reached the storage".into();
    };
    let mut text = String::new();
    if throughput.get_total() > 0.0 {
        let rates = throughput.map(format_byte_rate);
        text = format!("reading {} and writing {}; ", rates.read, rates.write);
    }
    text += &format!("the busiest resource is {}: {}", resource.name, describe_measurements(resource));
    escape_control_characters(&text)
}

/// Describes a node in `Regime::Unknown` whose storage source has failed with `error`.
pub fn describe_source_error(error: &SourceError) -> String {
    escape_control_characters(&format!("some storage statistics are unreadable: {}", error.detail))
}

/// Describes a finding of `NODE_RULES`, which has no resource.
pub fn describe_node_finding(finding: &Finding) -> String {
    escape_control_characters(&describe_finding(finding, &ResourceLoad::default(), ""))
}

/// Describes the reason why jobs on an idle or healthy node may be waiting unseen, or returns `None` if there is none.
pub fn describe_unseen_wait(node: &NodeFeatures, thresholds: &Thresholds) -> Option<String> {
    if node.has_unexplained_wait(thresholds) {
        let stall_percent = format_percent(node.stall_fraction.min(1.0));
        return Some(format!("I/O pressure is {stall_percent}, which no measured resource explains"));
    }
    let text = if let Some(UnprovenLeak { disk_name, request_count }) = &node.unproven_leak {
        let requests = format_count(*request_count, "request");
        format!("{disk_name} counts {requests} in flight and completes none, but no task waits")
    } else {
        format!("waits on {} are not measured", node.unmeasured_mount.as_ref()?)
    };
    Some(escape_control_characters(&text))
}

/// Describes the median latency of the healthy OSTs in the same file system, if `cause` is a saturated OST.
fn describe_healthy_osts(cause: &Resource, resources: &[Resource]) -> Option<String> {
    if cause.kind != ResourceKind::Ost || !cause.regime.is_storage_saturated() || cause.load.concurrency.is_none() {
        return None;
    }
    let is_healthy_peer = |resource: &&Resource| {
        resource.kind == ResourceKind::Ost
            && resource.get_lustre_fs_name() == cause.get_lustre_fs_name()
            && resource.regime == Regime::Healthy
    };
    let latencies: Vec<_> =
        resources.iter().filter(is_healthy_peer).filter_map(|ost| ost.load.latency_seconds).collect();
    let peer_count = format_count(latencies.len() as u64, "other OST");
    Some(format!("the median latency of {peer_count} is {}", format_duration(compute_median(latencies)?)))
}

/// Returns a sentence that names the servers, if at least two remote resources have the kind and the saturated or
/// stalled regime of `cause`.
fn describe_affected_servers(cause: &Resource, resources: &[Resource]) -> Option<String> {
    let affected: Vec<_> =
        resources.iter().filter(|resource| resource.regime == cause.regime && resource.kind == cause.kind).collect();
    let server_names: BTreeSet<&str> = affected.iter().filter_map(|resource| resource.server.as_deref()).collect();
    if affected.len() < 2 || server_names.is_empty() || !cause.regime.is_saturated_or_stalled() {
        return None;
    }
    let affected_count =
        format_count(affected.len() as u64, if cause.kind == ResourceKind::Nfs { "mount" } else { "target" });
    let servers = if server_names.len() > MAX_LISTED_SERVER_COUNT {
        format!("{} servers", server_names.len())
    } else {
        let noun = if server_names.len() == 1 { "server" } else { "servers" };
        format!("{noun} {}", Vec::from_iter(server_names).join(", "))
    };
    let state =
        if cause.regime == Regime::Stalled { "stalled".into() } else { format!("in the {} regime", cause.regime) };
    Some(format!("{affected_count} on {servers} are {state}. "))
}

/// Describes the load and the finding of `resource`, without its name.
fn describe_measurements(resource: &Resource) -> String {
    let load = &resource.load;
    if let Some(finding) = &resource.finding {
        return describe_finding(finding, load, resource.request_noun);
    }
    let latency = format_duration(load.latency_seconds.unwrap_or(0.0));
    match resource.kind {
        ResourceKind::Link => format_byte_rate(load.bytes_per_second.unwrap_or(0.0)),
        ResourceKind::Service if load.latency_seconds.is_none() => describe_rate(load, "requests"),
        ResourceKind::Service => format!("{} with a queue wait of {latency}", describe_rate(load, "requests")),
        ResourceKind::Disk
        | ResourceKind::Ost
        | ResourceKind::Mdt
        | ResourceKind::Nfs
        | ResourceKind::Pool
        | ResourceKind::Canary => {
            format!("{} with a latency of {latency}", describe_rate(load, "requests"))
        }
    }
}

/// Describes `finding` with the figures of `load`. `request_noun` is the plural noun for the dominant requests.
fn describe_finding(finding: &Finding, load: &ResourceLoad, request_noun: &str) -> String {
    let rate = describe_rate(load, request_noun);
    let latency = format_duration(load.latency_seconds.unwrap_or(0.0));
    let baseline_latency = format_duration(load.baseline_latency_seconds.unwrap_or(0.0));
    let concurrency = format_number(load.concurrency.unwrap_or(0.0));
    match finding.evidence {
        Evidence::HighLatency { is_baseline_measured } => {
            let increase = if is_baseline_measured {
                format!("latency rose from {baseline_latency} to {latency}")
            } else {
                format!("latency is {latency}, against an assumed baseline of {baseline_latency}")
            };
            if finding.rule == Rule::ExternalLoad {
                format!("this node issues only {rate}, but {increase}")
            } else {
                format!("{rate}, while {increase}; {concurrency} in flight")
            }
        }
        Evidence::CapacityReached => {
            let capacity = if finding.rule == Rule::ConfiguredLimit {
                "the configured limit"
            } else {
                "the rate at which more load has added only latency"
            };
            format!("{rate}, which is {capacity}; {concurrency} in flight with a latency of {latency}")
        }
        Evidence::Maintenance(ref maintenance) => format!(
            "{rate} with a latency of {latency} against a baseline of {baseline_latency}, while {} runs the operation `{}`",
            maintenance.array, maintenance.action
        ),
        Evidence::SlowDevice(peers) => format!(
            "{rate} with a latency of {latency}, against {} on {} of the same size under no less load",
            format_duration(peers.latency_seconds),
            format_count(peers.peer_count as u64, "other disk")
        ),
        Evidence::SlowFlush { seconds, byte_count, is_pending: false } => {
            format!("a flush of {} of written data takes {}", format_bytes(byte_count), format_duration(seconds))
        }
        Evidence::SlowFlush { seconds, byte_count, is_pending: true } => format!(
            "a flush of {} of written data has been outstanding for {}",
            format_bytes(byte_count),
            format_duration(seconds.round())
        ),
        Evidence::SynchronousWait { target_count, is_flush_bound } => {
            let request = if is_flush_bound { "fsync" } else { "request" };
            if target_count > 1 {
                format!(
                    "jobs block on one {request} at a time across {target_count} targets; \
                     this target serves {rate} with a latency of {latency}"
                )
            } else {
                format!("{rate} with {concurrency} in flight and a latency of {latency}; jobs block on each {request}")
            }
        }
        Evidence::LockContention { requests_per_second, revocations_per_second, waiting_tasks } => format!(
            "{} extent lock requests/s and {} lock revocations/s{}",
            format_number(requests_per_second),
            format_number(revocations_per_second),
            describe_waiting_tasks(waiting_tasks, "read or write")
        ),
        Evidence::CgroupLimit(ref usage) => {
            format!("{}; the latency of the disk is {latency}", describe_cgroup_usage(usage))
        }
        Evidence::RpcLimitReached(RpcLimitTunable { parameter, value }) => format!(
            "{rate} with {concurrency} RPCs in flight and a latency of {latency}; \
             more requests wait because of {parameter}={value}"
        ),
        Evidence::NfsSlotsFull(slot_wait) => format!(
            "{rate} with {concurrency} RPCs in flight and a round trip of {latency}; \
             {} more wait on this node {}, for {} each",
            format_number(slot_wait.waiting_call_count),
            if slot_wait.table.is_some() { "for a slot" } else { "to be sent" },
            format_duration(slot_wait.wait_seconds)
        ),
        Evidence::GrantExhausted { grant_bytes, waiting_tasks } => format!(
            "cur_grant_bytes falls to {}{}; {rate} with a latency of {latency}",
            format_bytes(grant_bytes),
            describe_waiting_tasks(waiting_tasks, "write")
        ),
        Evidence::DirtyLimitReached { dirty_bytes, reached_limit_bytes, waiting_tasks } => format!(
            "cur_dirty_bytes reaches {}{}{}; {rate} with a latency of {latency}",
            format_bytes(dirty_bytes),
            reached_limit_bytes.map(|bytes| format!(" (max_dirty_mb={})", bytes / MIB)).unwrap_or_default(),
            describe_waiting_tasks(waiting_tasks, "write")
        ),
        Evidence::NoCompletions { seconds, lost_import_state } => format!(
            "{} outstanding and none completed for {}{}",
            format_count(load.concurrency.unwrap_or(0.0) as u64, "request"),
            format_duration(seconds),
            match lost_import_state {
                Some(NFS_DISCONNECTED_STATE) => "; the client has no connection to the server".into(),
                Some(state) => format!("; the import state is {state}"),
                None => String::new(),
            }
        ),
        Evidence::ServiceQueue { service_name, ref operation, busy_thread_count, threads_max } => format!(
            "{service_name} receives {rate}, mostly {operation}; each request waits {latency} for a thread, \
             with {concurrency} queued and {} threads busy{}",
            format_number(busy_thread_count),
            threads_max.map(|threads_max| format!(" (threads_max={threads_max})")).unwrap_or_default()
        ),
        Evidence::NfsdThreadsBusy { thread_count, starved_fraction } => format!(
            "{rate} on {}; {} of the calls find no idle thread",
            format_count(thread_count, "thread"),
            format_percent(starved_fraction)
        ),
        Evidence::TargetRecovery { status, ref awaited_targets, .. } if !awaited_targets.is_empty() => {
            format!("the recovery status is {status}, and the target waits for {}", awaited_targets.join(", "))
        }
        Evidence::TargetRecovery { status, remaining_seconds, clients, .. } => {
            describe_recovery(status, remaining_seconds, clients)
        }
        Evidence::PoolSuspended => "the state of the ZFS pool is SUSPENDED, so all its I/O is blocked".into(),
        Evidence::LinkFull { is_receiving, speed_bytes_per_second, storage_bytes_per_second } => format!(
            "{} {}, which is {} of the link speed of {}; measured storage transfers {}",
            if is_receiving { "receiving" } else { "sending" },
            format_byte_rate(load.bytes_per_second.unwrap_or(0.0)),
            format_percent(load.utilization.unwrap_or(0.0)),
            format_bit_rate(speed_bytes_per_second),
            format_byte_rate(storage_bytes_per_second)
        ),
        Evidence::ProbeTimeout { seconds } => {
            format!("the canary's probe has had no response for {}", format_duration(seconds))
        }
        Evidence::SlowProbe { operation } => {
            format!("the canary's {operation} probe takes {latency}, against a baseline latency of {baseline_latency}")
        }
        Evidence::UnexplainedWait { stall_fraction, ref mount } => format!(
            "tasks wait for I/O {} of the time, no measured resource is busy, and {mount} is not measured",
            format_percent(stall_fraction.min(1.0))
        ),
    }
}

/// Returns a clause such as `, while 0.9 tasks wait in write`, or nothing if `waiting_tasks` is not measured.
fn describe_waiting_tasks(waiting_tasks: Option<f64>, call_names: &str) -> String {
    waiting_tasks
        .map(|count| format!(", while {} tasks wait in {call_names}", format_number(count)))
        .unwrap_or_default()
}

fn describe_cgroup_usage(usage: &CgroupUsage) -> String {
    format!(
        "a cgroup uses {} of {}={} in {}, and its tasks wait {} of the time",
        format_percent(usage.usage_ratio),
        usage.key,
        usage.limit,
        usage.limit_path,
        format_percent(usage.wait_fraction)
    )
}

fn describe_recovery(status: &str, remaining_seconds: Option<u64>, clients: Option<RecoveryClients>) -> String {
    let mut text = format!("the recovery status is {status}");
    if let Some(RecoveryClients { connected_count, total_count }) = clients {
        text += &format!(", {connected_count} of {total_count} clients have reconnected");
    }
    if let Some(seconds) = remaining_seconds {
        text += &format!(", at most {seconds} s remain");
    }
    text
}

/// Formats the request rate, size and throughput of `load`, for example `310 reads/s of 4 KiB (1.2 MiB/s)`.
fn describe_rate(load: &ResourceLoad, request_noun: &str) -> String {
    let request_rate = format!("{} {request_noun}/s", format_number(load.operations_per_second.unwrap_or(0.0)));
    match (load.request_bytes, load.bytes_per_second) {
        (Some(size_bytes), Some(bytes_per_second)) => {
            format!("{request_rate} of {} ({})", format_bytes(size_bytes), format_byte_rate(bytes_per_second))
        }
        _ => request_rate,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::assessment::Assessment;
    use crate::regime::verdict::{Cause, Confidence, ResourceScope};

    #[test]
    fn stalled_targets_on_one_server_are_summarized_before_root_cause() {
        let finding = Finding {
            rule: Rule::NoCompletions,
            regime: Regime::Stalled,
            cause: Cause::NoResponse,
            confidence: Confidence::Firm,
            evidence: Evidence::NoCompletions { seconds: 6.0, lost_import_state: Some("DISCONN") },
        };
        let load = ResourceLoad { concurrency: Some(8.0), ..ResourceLoad::default() };
        let resources = ["fs-OST0000", "fs-OST0001"].map(|name| {
            let assessment = Assessment::new(ResourceKind::Ost, &name.into(), load, Some(finding.clone()));
            Resource::from_assessment(
                Assessment { server: Some("oss1".into()), ..assessment },
                ResourceScope::Shared,
                false,
            )
        });
        assert_eq!(
            describe_root_cause(&resources[0], &resources),
            "2 targets on server oss1 are stalled. \
             fs-OST0000: 8 requests outstanding and none completed for 6 s; the import state is DISCONN"
        );
    }
}
