//! Tells the owner of a job whose load caused an episode, and what to change.

use crate::cluster::job::DelayEpisode;
use crate::regime::{Cause, Consumer, ConsumerKind, Regime, ResourceKind};
use crate::util::format::format_percent;

/// The advice for a job that waits for its own requests on unsaturated storage.
pub const SYNCHRONOUS_IO_ADVICE: &str = "The job waits for one request after another. Use larger requests, call fsync \
    less often, stage small files, or overlap the I/O with computation.";

fn is_job(consumer: &Consumer, jobid: &str) -> bool {
    consumer.kind == ConsumerKind::Job && *consumer.name == *jobid
}

/// Returns whether `consumer` cannot be the job `jobid` under another name. A Lustre client may be a node of the job,
/// and a Lustre ID such as `dd.1000` may be a process of a job with a numeric ID.
fn is_distinct_from_job(consumer: &Consumer, jobid: &str) -> bool {
    let is_numeric = |id: &str| id.bytes().all(|byte| byte.is_ascii_digit());
    match consumer.kind {
        ConsumerKind::Client => false,
        ConsumerKind::Job => *consumer.name != *jobid && is_numeric(&consumer.name) == is_numeric(jobid),
        ConsumerKind::User | ConsumerKind::Service | ConsumerKind::Container => true,
    }
}

/// Returns whether load saturates the resource of `episode`, so that a consumer can be responsible.
fn is_caused_by_load(episode: &DelayEpisode) -> bool {
    matches!(episode.cause, Some(Cause::OwnLoad | Cause::ExternalLoad | Cause::ServerThreads | Cause::LinkFull))
}

/// Describes whose load saturated the resource of `episode`. Returns `None` if load is not the cause.
pub fn describe_load(episode: &DelayEpisode, jobid: &str) -> Option<String> {
    let location = format_load_location(episode);
    if !episode.top_consumers.is_empty() {
        let shares = episode.top_consumers.iter().map(|consumer| {
            let name = if is_job(consumer, jobid) {
                "this job".into()
            } else {
                format!("{} {}", consumer.kind, consumer.name)
            };
            format!("{name} had {}", format_percent(consumer.ratio))
        });
        return Some(format!(
            "{} of the load on {}",
            Vec::from_iter(shares).join(" and "),
            location.unwrap_or_default()
        ));
    }
    is_caused_by_load(episode).then(|| match location {
        Some(location) => format!("the daemon named no consumer with a large share of {location}"),
        None if episode.cause == Some(Cause::OwnLoad) => "the requests of the job's own nodes".into(),
        None if episode.node.is_some() => "unknown; the server reported no saturation of its own".into(),
        None => "unknown; no daemon on the server reported it".into(),
    })
}

/// Returns the saturated resource and its node, if a daemon on that node reported the saturation.
fn format_load_location(episode: &DelayEpisode) -> Option<String> {
    let own_resource = episode.resource.as_ref().filter(|_| !episode.kind.is_some_and(ResourceKind::is_remote));
    Some(format!("{} of {}", episode.server_resource.as_ref().or(own_resource)?, episode.node.as_ref()?))
}

/// Returns what the owner of the job `jobid` can do about `episode`.
pub fn build_advice(episode: &DelayEpisode, jobid: &str) -> String {
    if is_caused_by_load(episode) { build_load_advice(episode, jobid) } else { get_cause_advice(episode).into() }
}

fn get_cause_advice(episode: &DelayEpisode) -> &'static str {
    match episode.cause {
        _ if episode.regime == Regime::Latency => SYNCHRONOUS_IO_ADVICE,
        _ if episode.regime == Regime::Stalled => {
            "The storage stopped responding, which no change to the job prevents. Send this report to the operators."
        }
        Some(Cause::SlowDevice) => "A device was far slower than its peers. Send this report to the operators.",
        Some(Cause::Maintenance) => "A check or rebuild of the storage slowed the job. It ends by itself.",
        Some(Cause::LockContention) => {
            "Several nodes accessed the same parts of a file. Give each node its own file or its own stripe-aligned \
             range, or use collective MPI-IO."
        }
        Some(Cause::CgroupLimit) => {
            "The job reached the I/O limit of its cgroup. Do less I/O, or ask for a higher limit."
        }
        Some(Cause::RpcSlots | Cause::DirtyLimit) => {
            "A limit of the node's file system client was reached. Spread the I/O over more nodes or targets, or ask \
             the operators to raise the limit."
        }
        Some(Cause::Grant) => {
            "The target reserved too little space for cached writes. Write larger contiguous blocks, and check with \
             `lfs df` whether it is nearly full."
        }
        _ => "Run `ioregime incidents` on a node of the job for the details.",
    }
}

fn build_load_advice(episode: &DelayEpisode, jobid: &str) -> String {
    let consumers = &episode.top_consumers;
    if consumers.is_empty() && episode.cause == Some(Cause::ExternalLoad) {
        return "The storage was slower than this job's load explains. Send this report to the operators.".into();
    }
    if consumers.is_empty() && episode.server_resource.is_some() {
        return "The server was saturated, and no single job was named. Send this report to the operators, or run the \
                job again at another time."
            .into();
    }
    let job_advice = get_own_load_advice(episode);
    if consumers.iter().any(|consumer| is_job(consumer, jobid)) {
        job_advice.into()
    } else if consumers.iter().any(|consumer| is_distinct_from_job(consumer, jobid)) {
        "The load was not this job's. Send this report to the operators, or run the job again at another time.".into()
    } else {
        format!("If the load was not this job's, send this report to the operators. If it was: {job_advice}")
    }
}

/// Returns how a job can reduce its own load on the resource of `episode`.
fn get_own_load_advice(episode: &DelayEpisode) -> &'static str {
    match episode.regime {
        Regime::Metadata => "Open, create and stat fewer files, or pack small files into archives.",
        Regime::Iops => "Use fewer and larger requests, stage the input, or run fewer tasks at once.",
        Regime::Network => "Transfer less data, or spread the job over more nodes.",
        _ if episode.kind == Some(ResourceKind::Ost) => {
            "Stripe the files over more targets with `lfs setstripe`, or run fewer streams at once."
        }
        _ => "Spread the data over more devices, or run fewer streams at once.",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_flood(consumer_names: &[&str]) -> DelayEpisode {
        let create_consumer = |&name: &&str| Consumer { kind: ConsumerKind::Job, name: name.into(), ratio: 0.4 };
        DelayEpisode {
            regime: Regime::Bandwidth,
            cause: Some(Cause::OwnLoad),
            kind: Some(ResourceKind::Ost),
            node: Some("oss1".into()),
            server_resource: Some("sdb".into()),
            top_consumers: consumer_names.iter().map(create_consumer).collect(),
            ..DelayEpisode::default()
        }
    }

    #[test]
    fn job_is_told_to_change_only_if_it_is_among_consumers() {
        let episode = create_flood(&["1", "2"]);
        assert_eq!(
            describe_load(&episode, "2").unwrap(),
            "job 1 had 40% and this job had 40% of the load on sdb of oss1"
        );
        assert!(build_advice(&episode, "2").contains("lfs setstripe"));
        assert!(build_advice(&episode, "3").contains("not this job's"));
        assert!(build_advice(&create_flood(&["dd.1000"]), "3").starts_with("If the load was not this job's"));
    }

    #[test]
    fn job_is_not_blamed_for_unattributed_load_on_its_node() {
        let episode = DelayEpisode { kind: Some(ResourceKind::Disk), server_resource: None, ..create_flood(&[]) };
        assert!(build_advice(&episode, "1").starts_with("If the load was not this job's"));
    }

    #[test]
    fn load_without_consumer_distinguishes_even_load_from_unknown_load() {
        assert!(
            describe_load(&create_flood(&[]), "1").unwrap().contains("no consumer with a large share of sdb of oss1")
        );
        let episode = DelayEpisode { cause: Some(Cause::ExternalLoad), server_resource: None, ..create_flood(&[]) };
        assert!(describe_load(&episode, "1").unwrap().starts_with("unknown"));
        assert_eq!(describe_load(&DelayEpisode { cause: Some(Cause::SlowDevice), ..episode }, "1"), None);
    }
}
