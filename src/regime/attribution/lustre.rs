//! Reads the job and client statistics of a Lustre server, and yields who causes the load on a saturated resource.

use std::collections::{BTreeMap, BTreeSet};

use super::{Attribution, Consumer, describe_shares, select_top_consumers};
use crate::regime::features::ResourceFeatures;
use crate::regime::verdict::{Regime, Resource, ResourceKind};
use crate::source::consumer::ConsumerKind;
use crate::source::lustre::{FileSystemJobLoads, JobReport, LoadDistribution, LoadMetric, TargetJobLoads};
use crate::sys::subprocess::is_canary_job_id;
use crate::util::format::format_count;

/// If all jobs together have less than this fraction of a resource's rate, the load is attributed to non-job I/O, such
/// as a scrub.
const MIN_JOB_LOAD_FRACTION: f64 = 0.1;
/// A link transfers each byte of a job once, so the jobs must account for this larger fraction of its rate.
const MIN_LINK_LOAD_FRACTION: f64 = 0.5;

/// The load on a server during one interval, by job or by client.
struct ServerLoads<'a> {
    kind: ConsumerKind,
    interval_seconds: f64,
    targets: &'a BTreeMap<String, TargetJobLoads>,
    file_systems: Vec<(&'a String, &'a FileSystemJobLoads)>,
}

/// Returns the jobs and then the clients that load `cause`, a resource of this server, as far as `report` attributes the
/// load unambiguously. `report` must cover a time in which `cause` was saturated.
pub fn attribute_server_load(cause: &Resource, report: &JobReport) -> Vec<Attribution> {
    let job_loads = report.interval_seconds.map(|interval_seconds| ServerLoads {
        kind: ConsumerKind::Job,
        interval_seconds,
        targets: &report.targets,
        file_systems: report.file_systems.iter().map(|(name, jobs)| (name, &jobs.loads)).collect(),
    });
    let client_loads = report.clients.as_ref().map(|clients| ServerLoads {
        kind: ConsumerKind::Client,
        interval_seconds: clients.interval_seconds,
        targets: &clients.targets,
        file_systems: clients.file_systems.iter().collect(),
    });
    [job_loads, client_loads].iter().flatten().filter_map(|loads| attribute_load(cause, loads)).collect()
}

fn attribute_load(cause: &Resource, loads: &ServerLoads) -> Option<Attribution> {
    let (metric, rate) = match cause.regime {
        Regime::Bandwidth | Regime::Network | Regime::Contention => (LoadMetric::Bytes, cause.load.bytes_per_second?),
        Regime::Iops => (LoadMetric::OstOperations, cause.load.operations_per_second?),
        Regime::Metadata => (LoadMetric::MdtOperations, cause.load.operations_per_second?),
        Regime::Idle | Regime::Healthy | Regime::Latency | Regime::Client | Regime::Stalled | Regime::Unknown => {
            return None;
        }
    };
    // Each candidate is a target or file system whose I/O may use the resource `cause`.
    let mut candidates: Vec<(&String, &LoadDistribution)> = match cause.kind {
        ResourceKind::Disk => {
            let may_be_on_disk =
                |name: &str| cause.targets.is_empty() || cause.targets.iter().any(|target| **target == *name);
            let targets = loads.targets.iter().filter(|(name, _)| may_be_on_disk(name));
            targets.map(|(name, target)| (name, target.get_load_distribution(metric))).collect()
        }
        // The report has only Lustre jobs, which do not use the NFS server.
        ResourceKind::Service if matches!(cause.features.as_deref(), Some(ResourceFeatures::NfsServer(_))) => {
            return None;
        }
        ResourceKind::Link | ResourceKind::Service => {
            loads.file_systems.iter().map(|&(name, load)| (name, load.get_load_distribution(metric))).collect()
        }
        ResourceKind::Ost | ResourceKind::Mdt | ResourceKind::Nfs | ResourceKind::Pool | ResourceKind::Canary => {
            return None;
        }
    };
    let resource_total = rate * loads.interval_seconds;
    let job_total: f64 = candidates.iter().map(|(_, load)| sum_job_load(load) as f64).sum();
    if cause.kind == ResourceKind::Link && job_total < MIN_LINK_LOAD_FRACTION * resource_total {
        return None;
    }
    candidates.retain(|(_, load)| sum_job_load(load) as f64 >= (MIN_JOB_LOAD_FRACTION * resource_total).max(1.0));
    let &(busiest_name, busiest_load) = candidates.iter().max_by_key(|(_, load)| load.total)?;
    iter_jobs(busiest_load).next()?;

    // Any of the candidates may saturate `cause`, so all candidates must have the same top consumers.
    let collect_names =
        |load| BTreeSet::from_iter(list_top_consumers(load, loads.kind).into_iter().map(|consumer| consumer.name));
    if candidates.iter().any(|&(_, load)| collect_names(load) != collect_names(busiest_load)) {
        return None;
    }
    let unit = if metric == LoadMetric::Bytes { "bytes" } else { "requests" };
    let destination = if candidates.len() == 1 { busiest_name } else { "the busiest target on this server" };
    let consumers = list_top_consumers(busiest_load, loads.kind);
    let shares = describe_consumers(busiest_load, &consumers, loads.kind);
    Some(Attribution { consumers, description: format!("{shares} of the {unit} to {destination}") })
}

/// Iterates over the ID and amount of the top jobs of `load`, except the canaries.
fn iter_jobs(load: &LoadDistribution) -> impl Iterator<Item = (&str, u64)> {
    load.iter_top_jobs().filter(|(job_id, _)| !is_canary_job_id(job_id))
}

/// Returns the total of `load` without the canaries among its top jobs.
fn sum_job_load(load: &LoadDistribution) -> u64 {
    let canaries = load.iter_top_jobs().filter(|(job_id, _)| is_canary_job_id(job_id));
    canaries.fold(load.total, |total, (_, amount)| total.saturating_sub(amount))
}

fn list_top_consumers(load: &LoadDistribution, kind: ConsumerKind) -> Vec<Consumer> {
    let create_consumer =
        |(name, amount): (&str, u64)| Consumer { kind, name: name.into(), ratio: amount as f64 / load.total as f64 };
    select_top_consumers(iter_jobs(load).map(create_consumer))
}

/// Returns a clause that ends in a percentage, for example `of 231 jobs, job 17 has 81%`.
fn describe_consumers(load: &LoadDistribution, consumers: &[Consumer], kind: ConsumerKind) -> String {
    let canary_count = load.iter_top_jobs().count() - iter_jobs(load).count();
    let active_count = load.job_count.saturating_sub(canary_count);
    let count_text = format_count(active_count as u64, kind.into());
    match iter_jobs(load).next() {
        Some((_, max_amount)) if consumers.is_empty() => {
            let max_percent = (100.0 * max_amount as f64 / load.total as f64).ceil();
            format!("{count_text} are active, and none has over {max_percent:.0}%")
        }
        _ if consumers.len() == active_count => describe_shares(consumers),
        _ => format!("of {count_text}, {}", describe_shares(consumers)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Attributes 100 bytes per second on a resource of `kind` to `jobs`, which are the bytes of each job in one second.
    fn attribute_bytes(kind: &str, jobs: &[(&str, u64)]) -> Option<String> {
        let resource = json!({
            "kind": kind, "name": "x", "regime": "bandwidth", "confidence": "firm", "scope": "shared",
            "targets": ["fs-OST0000"], "bytes_per_second": 100.0,
        });
        let load = json!({"jobs": jobs.len(), "total": jobs.iter().map(|job| job.1).sum::<u64>(), "leaders": jobs});
        let other_load = json!({"jobs": 1, "total": 900, "leaders": [["elsewhere", 900]]});
        let report = json!({
            "seconds": 1.0,
            "targets": {"fs-OST0000": [load, {}], "fs-OST0001": [other_load, {}]},
            "file_systems": {"fs": {"shares": [load, {}, {}]}},
        });
        let (resource, report) = (serde_json::from_value(resource).unwrap(), serde_json::from_value(report).unwrap());
        attribute_server_load(&resource, &report).pop().map(|attribution| attribution.description)
    }

    #[test]
    fn canary_is_never_named() {
        assert_eq!(attribute_bytes("disk", &[("ioregime-worker.900", 100)]), None);
        assert_eq!(
            attribute_bytes("disk", &[("ioregime-worker.900", 60), ("17", 40)]).unwrap(),
            "job 17 has 40% of the bytes to fs-OST0000"
        );
    }

    #[test]
    fn job_is_named_for_link_only_if_jobs_have_most_of_its_traffic() {
        assert_eq!(attribute_bytes("link", &[("17", 30)]), None);
        assert_eq!(attribute_bytes("link", &[("17", 80)]).unwrap(), "job 17 has 100% of the bytes to fs");
    }
}
