//! Defines the terms that the status page and the experiment reports use.

use crate::regime::Regime;

/// One term and its definition.
#[derive(Clone, Copy)]
pub struct GlossaryEntry {
    /// The term, spelled as the column title or the label that uses it.
    pub term: &'static str,
    /// The definition, as complete sentences or a noun phrase with a final period.
    pub definition: &'static str,
}

const fn define_term(term: &'static str, definition: &'static str) -> GlossaryEntry {
    GlossaryEntry { term, definition }
}

const REGIME_ENTRY: GlossaryEntry = define_term("regime", "The kind of limit that holds the jobs back, if any.");
const CAUSE_ENTRY: GlossaryEntry = define_term("cause", "The reason why the resource is in its regime.");

/// The terms of the status page.
pub const STATUS_ENTRIES: &[GlossaryEntry] = &[
    REGIME_ENTRY,
    define_term("resource", "A disk, link, Lustre target, NFS mount, ZFS pool, server thread pool or canary."),
    CAUSE_ENTRY,
    define_term("confidence", "High if measured or configured values prove the verdict, and low if it is an estimate."),
    define_term("condition", "A fault that gives errors instead of slowness, such as a full target or an eviction."),
    define_term(
        "consumer",
        "A job, user, service, container or client that causes a large share of a resource's load.",
    ),
    define_term("victim", "A batch job that waited for storage and was not a consumer."),
    define_term("episode", "A period in which the regime, the cause and the resource do not change."),
    define_term("incident", "A lasting saturation, stall or condition. Episodes in quick succession are one incident."),
    define_term("waiting tasks", "The mean number of threads on this node that are blocked on storage."),
    define_term("ops/s", "Completed requests per second."),
    define_term("size", "The mean size of a request."),
    define_term("throughput", "Bytes per second, without cache hits. For a link, those of the busier direction."),
    define_term("latency", "The mean time that a request takes, including its time in the queue."),
    define_term("baseline", "The latency of the same requests on this resource without a queue."),
    define_term("in flight", "The mean number of requests that have been issued and have not completed."),
    define_term(
        "utilization",
        "The share of the capacity in use. The capacity is observed at saturation, or configured.",
    ),
    define_term("headroom", "The unused share of the capacity."),
    define_term("floor", "The throughput that each physical core is meant to get, from the setting floor_per_core."),
    define_term("canary", "A small periodic test request, which shows whether a file system responds."),
    define_term("OST, MDT", "The Lustre targets that store file contents and metadata, respectively."),
];

const REPORT_ENTRIES: &[GlossaryEntry] = &[
    REGIME_ENTRY,
    CAUSE_ENTRY,
    define_term("knee", "The largest number of jobs that keeps 85% of the best efficiency."),
    define_term("efficiency", "The share of a job's wall time in which it computes instead of waiting for storage."),
    define_term("mode", "A direct job reads from the storage. A staged job first copies its file to a scratch disk."),
    define_term("buffer", "The size of each read request."),
    define_term("events/s", "The records that all jobs together process per second."),
    define_term("from storage", "The rate at which all jobs together read from the storage under test."),
    define_term("streams", "The sequential writers or readers. Each models one physical core."),
    define_term("per core", "The throughput of one stream, which is compared with the floor: the target per core."),
    define_term("supports", "The number of cores that would each get the floor, at the best total throughput."),
];

/// Returns the entries for those column titles and labels of an experiment report that `labels` contains.
pub fn list_report_entries(labels: &[&str]) -> Vec<GlossaryEntry> {
    REPORT_ENTRIES.iter().filter(|entry| labels.contains(&entry.term)).copied().collect()
}

/// Returns the definition of the status page's `term`, or an empty string.
pub fn find_definition(term: &str) -> &'static str {
    STATUS_ENTRIES.iter().find(|entry| entry.term == term).map_or("", |entry| entry.definition)
}

/// Returns the meaning of `regime` as one sentence.
pub fn describe_regime(regime: Regime) -> &'static str {
    match regime {
        Regime::Idle => "No job issues I/O.",
        Regime::Healthy => "Jobs issue I/O, and none is known to be held back by it.",
        Regime::Latency => "Jobs wait for one request after another, and no limit is reached.",
        Regime::Iops => "Small requests saturate the storage, so more demand only adds waiting.",
        Regime::Bandwidth => "Large requests saturate the storage, so more demand only adds waiting.",
        Regime::Network => "A network link is full.",
        Regime::Client => "A limit on this node is reached, and the storage is not saturated.",
        Regime::Metadata => "Requests such as open, create and stat saturate the server.",
        Regime::Contention => "Jobs wait for Lustre locks that other clients take back.",
        Regime::Stalled => "Requests are outstanding, and none completes.",
        Regime::Unknown => "Jobs may be waiting for something that ioregime cannot measure.",
    }
}
