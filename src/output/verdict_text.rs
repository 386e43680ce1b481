//! Describes the cause, the wait and the utilization of a verdict in plain words, for the terminal, the page and the log.

use crate::regime::{Cause, Consumer, NodeVerdict, Regime};
use crate::util::format::{format_number, format_percent};

/// Describes `consumer` and its share, as in `job 4711 (91%)`. The caller must escape control characters.
pub fn describe_consumer(consumer: &Consumer) -> String {
    format!("{} {} ({})", consumer.kind, consumer.name, format_percent(consumer.ratio))
}

/// Returns the name of `cause` in at most three words, for a table cell or a log message.
pub fn get_cause_title(cause: Cause) -> &'static str {
    match cause {
        Cause::SynchronousIo => "synchronous I/O",
        Cause::OwnLoad => "own load",
        Cause::ExternalLoad => "external load",
        Cause::SlowDevice => "slow device",
        Cause::Maintenance => "maintenance",
        Cause::ServerThreads => "server threads",
        Cause::LinkFull => "link full",
        Cause::RpcSlots => "RPC slots",
        Cause::DirtyLimit => "dirty limit",
        Cause::Grant => "grant",
        Cause::CgroupLimit => "cgroup limit",
        Cause::LockContention => "lock contention",
        Cause::NoResponse => "no response",
        Cause::Recovery => "recovery",
        Cause::PoolSuspended => "pool suspended",
        Cause::UnmeasuredFilesystem => "unmeasured file system",
        Cause::UnreadableSource => "unreadable source",
        Cause::WarmingUp => "warming up",
    }
}

/// Returns the table cell for `cause`: its title, or `-` for `None`.
pub fn format_cause_cell(cause: Option<Cause>) -> &'static str {
    cause.map_or("-", get_cause_title)
}

/// Returns the title and the meaning of the cause of `verdict`, or `None` if `verdict` has no cause.
pub fn describe_cause(verdict: &NodeVerdict) -> Option<String> {
    let cause = verdict.cause?;
    let meaning = match cause {
        Cause::SynchronousIo => "jobs wait for one request or fsync after another",
        Cause::OwnLoad => "the requests that this node issues or serves fill the resource",
        Cause::ExternalLoad => "the storage is slower than this node's load explains",
        Cause::SlowDevice => "the device is far slower than its peers, under no more load",
        Cause::Maintenance => "a check or rebuild of the array or pool slows the jobs",
        Cause::ServerThreads => "all service threads of the server are busy",
        Cause::LinkFull => "the link carries as much traffic as it can",
        Cause::RpcSlots => "this client has reached its limit on RPCs in flight",
        Cause::DirtyLimit => "this client has reached its limit on cached writes",
        Cause::Grant => "the server has reserved too little space for this client's cached writes",
        Cause::CgroupLimit => "a cgroup on this node has reached its I/O limit",
        Cause::LockContention => "jobs wait for locks that other clients take back",
        Cause::NoResponse => "requests are outstanding, and the storage makes no progress",
        Cause::Recovery => "the target serves no requests until its recovery ends",
        Cause::PoolSuspended => "ZFS blocks all I/O to the pool after a failure",
        Cause::UnmeasuredFilesystem => "jobs may be waiting for storage that ioregime does not measure",
        Cause::UnreadableSource => "ioregime cannot read all storage statistics",
        Cause::WarmingUp => "there are too few samples for a verdict",
    };
    Some(format!("{}: {meaning}", get_cause_title(cause)))
}

/// Describes the tasks that wait for storage. Returns `None` if the node is idle or the number is unknown.
pub fn describe_waiting_tasks(verdict: &NodeVerdict) -> Option<String> {
    let task_count = verdict.waiting_tasks.filter(|_| verdict.regime != Regime::Idle)?;
    Some(format!("{} on average", format_task_count(task_count)))
}

/// Describes the unused share of the capacity. Returns `None` if the capacity is unknown, unless the storage is in use
/// and not saturated, in which case the text says how the capacity becomes known.
pub fn describe_headroom(verdict: &NodeVerdict) -> Option<String> {
    let Some(utilization) = verdict.utilization else {
        let is_relevant = matches!(verdict.regime, Regime::Healthy | Regime::Latency);
        return is_relevant.then(|| "unknown until the capacity is observed, or set in [limits]".into());
    };
    // Rounding before the subtraction makes the two percentages add up to 100.
    let utilization = (utilization * 100.0).round() / 100.0;
    let headroom = (1.0 - utilization).max(0.0);
    Some(format!(
        "{}; {} is at {} of its estimated capacity",
        format_percent(headroom),
        verdict.resource.as_deref().unwrap_or("the busiest resource"),
        format_percent(utilization)
    ))
}

/// Lists the cause, the waiting tasks and the utilization of `verdict` for one row of a timeline. Omits the values that
/// are unknown, and returns `None` if no value remains.
pub fn summarize_verdict(verdict: &NodeVerdict) -> Option<String> {
    let waiting_tasks = verdict.waiting_tasks.filter(|&task_count| format_number(task_count) != "0");
    let mut parts = Vec::new();
    parts.extend(verdict.cause.map(|cause| get_cause_title(cause).to_owned()));
    parts.extend(waiting_tasks.map(|task_count| format!("{} waiting", format_task_count(task_count))));
    parts.extend(verdict.utilization.map(|utilization| format!("{} utilization", format_percent(utilization))));
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Returns the result of `summarize_verdict` in brackets, to precede the evidence on one line, or an empty string.
pub fn format_summary_prefix(verdict: &NodeVerdict) -> String {
    summarize_verdict(verdict).map(|summary| format!("[{summary}] ")).unwrap_or_default()
}

fn format_task_count(task_count: f64) -> String {
    let number = format_number(task_count);
    format!("{number} {}", if number == "1" { "task" } else { "tasks" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headroom_is_complement_of_utilization_and_never_negative() {
        for (resource, utilization, expected) in [
            (None, 0.125, "87%; the busiest resource is at 13% of its estimated capacity"),
            (Some("sda"), 1.08, "0%; sda is at 108% of its estimated capacity"),
        ] {
            let verdict = NodeVerdict {
                resource: resource.map(Into::into),
                utilization: Some(utilization),
                ..Default::default()
            };
            assert_eq!(describe_headroom(&verdict).unwrap(), expected);
        }
    }

    #[test]
    fn unknown_headroom_is_described_only_for_unsaturated_storage_in_use() {
        let regimes = [Regime::Idle, Regime::Healthy, Regime::Latency, Regime::Iops, Regime::Stalled];
        let is_described =
            regimes.map(|regime| describe_headroom(&NodeVerdict { regime, ..Default::default() }).is_some());
        assert_eq!(is_described, [false, true, true, false, false]);
    }

    #[test]
    fn summary_omits_unknown_values_and_zero_wait() {
        let mut verdict = NodeVerdict { waiting_tasks: Some(0.001), ..Default::default() };
        assert_eq!(summarize_verdict(&verdict), None);
        verdict.cause = Some(Cause::OwnLoad);
        verdict.waiting_tasks = Some(1.02);
        verdict.utilization = Some(0.98);
        assert_eq!(summarize_verdict(&verdict).unwrap(), "own load, 1 task waiting, 98% utilization");
    }
}
