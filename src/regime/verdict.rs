//! The result types of the classifier. Their variant and field names are JSON keys, JSON values and label values.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumCount, EnumString, IntoStaticStr, VariantArray};

use super::accounting::JobAccounts;
use super::assessment::Assessment;
use super::attribution::Consumer;
use super::condition::Condition;
use super::features::{NodeFeatures, ResourceFeatures};
use super::finding::Finding;
use crate::source::backing::ResourceKey;
use crate::source::lustre::split_target_name;
use crate::util::ReadWrite;

/// The state of a resource or node: which limit, if any, delays its I/O.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumCount,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Regime {
    /// No job issues I/O.
    Idle,
    /// I/O completes without delaying any job.
    Healthy,
    /// Jobs block on synchronous requests, while the storage has spare capacity.
    Latency,
    /// The request rate saturates the storage; by default, at a mean request size of at most `large_request_bytes`.
    Iops,
    /// The byte rate saturates the storage; by default, at a mean request size above `large_request_bytes`.
    Bandwidth,
    /// A network link is saturated.
    Network,
    /// A limit on this node is reached, while the storage has spare capacity.
    Client,
    /// The metadata server is saturated.
    Metadata,
    /// Jobs wait for locks that other clients take back.
    Contention,
    /// Requests are outstanding and none completes.
    Stalled,
    /// Jobs may be waiting on something that the daemon cannot see.
    #[default]
    Unknown,
}

impl Regime {
    /// Returns whether more demand would add latency instead of throughput.
    pub fn is_saturated(self) -> bool {
        matches!(self, Self::Iops | Self::Bandwidth | Self::Network | Self::Client | Self::Metadata | Self::Contention)
    }

    /// Returns whether the storage itself is saturated, instead of a link, a lock or a limit on this node.
    pub fn is_storage_saturated(self) -> bool {
        matches!(self, Self::Iops | Self::Bandwidth | Self::Metadata)
    }

    /// Returns whether the regime is `Stalled` or one of the saturated regimes.
    pub fn is_saturated_or_stalled(self) -> bool {
        self.is_saturated() || self == Self::Stalled
    }

    /// Returns whether I/O delays jobs: the regime is saturated, `Stalled` or `Latency`.
    pub fn is_degraded(self) -> bool {
        self.is_saturated_or_stalled() || self == Self::Latency
    }

    /// Returns the severity by which resources are sorted, from 0 (`Idle`) to 6 (`Stalled`).
    pub fn get_severity(self) -> u8 {
        match self {
            Self::Idle => 0,
            Self::Healthy => 1,
            Self::Unknown => 2,
            Self::Latency => 3,
            Self::Iops | Self::Bandwidth | Self::Client | Self::Metadata | Self::Contention => 4,
            // A saturated link raises the latency of every remote resource, so `Network` has a higher severity than
            // their regimes.
            Self::Network => 5,
            Self::Stalled => 6,
        }
    }
}

/// The reason for a degraded or unknown `Regime`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    /// Jobs wait for one request or fsync after another, and the storage has headroom.
    SynchronousIo,
    /// The requests of this node fill the resource; on a server, the requests of its clients.
    OwnLoad,
    /// Shared storage is slower than the load of this node explains.
    ExternalLoad,
    /// The device is far slower than its peers, under no more load.
    SlowDevice,
    /// An md check or resync, or a ZFS scrub, slows the jobs.
    Maintenance,
    /// All service threads of the server are busy.
    ServerThreads,
    /// A link that storage traffic uses is full.
    LinkFull,
    /// The client's limit on RPCs in flight is reached.
    RpcSlots,
    /// The client's limit on dirty data is reached.
    DirtyLimit,
    /// The client has used all the space that the server has granted for cached writes.
    Grant,
    /// An I/O limit of a cgroup is reached.
    CgroupLimit,
    /// Jobs wait for LDLM locks that other clients take back.
    LockContention,
    /// Requests are outstanding and the storage makes no progress.
    NoResponse,
    /// A Lustre target is in recovery.
    Recovery,
    /// A ZFS pool has suspended all I/O.
    PoolSuspended,
    /// Jobs may be waiting for a file system that the daemon does not measure.
    UnmeasuredFilesystem,
    /// A storage source is unreadable.
    UnreadableSource,
    /// There are too few samples for a verdict.
    WarmingUp,
}

/// The set of nodes that a regime affects: only this node, or all nodes that use the resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ResourceScope {
    /// Only this node uses the resource.
    #[default]
    Node,
    /// Other nodes may use the resource too.
    Shared,
}

/// The basis of a `Regime`: measured or configured values (`Firm`), or a prior or an estimate (`Tentative`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Confidence {
    /// The regime is based on measured or configured values.
    Firm,
    /// The regime is based on a prior or an estimate.
    #[default]
    Tentative,
}

impl Confidence {
    /// Returns `Firm` if `is_firm`, and `Tentative` otherwise.
    pub(super) fn from_is_firm(is_firm: bool) -> Self {
        if is_firm { Self::Firm } else { Self::Tentative }
    }
}

/// The type of a classified resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ResourceKind {
    /// A block device.
    Disk,
    /// A network interface or InfiniBand port.
    Link,
    /// A Lustre object storage target, measured on a client.
    Ost,
    /// A Lustre metadata target, measured on a client.
    Mdt,
    /// An NFS mount.
    Nfs,
    /// A thread pool of a Lustre server, named after its busiest target.
    Service,
    /// A ZFS pool.
    Pool,
    /// The storage that a canary probes.
    Canary,
}

impl ResourceKind {
    /// Returns whether the resource is storage on a server, as a client sees it.
    pub fn is_remote(self) -> bool {
        matches!(self, Self::Ost | Self::Mdt | Self::Nfs)
    }

    /// Returns the key of the resource `name` on `server`, or `None` if no mount can use a resource of this kind.
    pub(super) fn create_key<'a>(self, name: &'a str, server: Option<&'a str>) -> Option<ResourceKey<'a>> {
        match self {
            Self::Disk => Some(ResourceKey::Disk { name }),
            Self::Ost | Self::Mdt => Some(ResourceKey::LustreTarget { file_system: split_target_name(name).0 }),
            Self::Nfs => Some(ResourceKey::NfsMount { server: server? }),
            Self::Link => Some(ResourceKey::Link),
            Self::Service | Self::Pool | Self::Canary => None,
        }
    }
}

/// The regime of the node in one sample, with its cause.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeVerdict {
    /// The Unix time of the sample, in milliseconds.
    pub time_ms: i64,
    /// The regime of the node.
    pub regime: Regime,
    /// The reason for `regime`. `None` if the node is idle or healthy.
    #[serde(default)]
    pub cause: Option<Cause>,
    /// The name of the resource that causes `regime`. `None` unless `regime` is degraded.
    pub resource: Option<Arc<str>>,
    /// The kind of `resource`.
    pub kind: Option<ResourceKind>,
    /// The server of `resource`, for a Lustre target or NFS mount.
    pub server: Option<Arc<str>>,
    /// `Shared` if `regime` may affect other nodes too, and `Node` otherwise.
    pub scope: ResourceScope,
    /// `Firm` if `regime` is based on measured or configured values, and `Tentative` for a prior or an estimate.
    pub confidence: Confidence,
    /// The Unix time at which the node entered `regime`, in milliseconds.
    pub since_ms: i64,
    /// The mean number of tasks that wait for storage. `None` if unknown.
    #[serde(default)]
    pub waiting_tasks: Option<f64>,
    /// The share of the estimated capacity in use, of `resource` or else of the busiest resource. `None` until a
    /// capacity is known.
    #[serde(default)]
    pub utilization: Option<f64>,
    /// Who causes the load on `resource`, the largest first. Empty unless a consumer has a large share of it.
    #[serde(default)]
    pub top_consumers: Vec<Consumer>,
    /// The faults that give errors instead of slowness, the most urgent first.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The measurements that support `regime`, as text for an operator.
    pub evidence: String,
    /// The recommended action, as text for an operator.
    pub advice: String,
}

/// The classification of one resource that is not idle.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resource {
    /// The type of the resource.
    pub kind: ResourceKind,
    /// The name of the device, target, mount point, service or canary.
    pub name: Arc<str>,
    /// The server of a Lustre target or NFS mount.
    pub server: Option<Arc<str>>,
    /// For a disk of a Lustre server, the targets that the disk stores.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<Arc<str>>,
    /// The regime of the resource.
    pub regime: Regime,
    /// The reason for `regime`. `None` while the resource is healthy.
    #[serde(default)]
    pub cause: Option<Cause>,
    /// The time since the resource entered `regime`. `None` while the resource is healthy.
    pub regime_seconds: Option<f64>,
    /// `Shared` if `regime` may affect other nodes too, and `Node` otherwise.
    pub scope: ResourceScope,
    /// `Firm` if `regime` is based on measured or configured values, and `Tentative` for a prior or an estimate.
    pub confidence: Confidence,
    /// The moving averages of the request rate, throughput, latency and concurrency.
    #[serde(flatten)]
    pub load: ResourceLoad,
    /// The finding behind `regime`, which `explain` formats as text. `None` while the resource is healthy.
    #[serde(skip)]
    pub(super) finding: Option<Finding>,
    /// The plural noun for the dominant requests, such as `reads`.
    #[serde(skip)]
    pub(super) request_noun: &'static str,
    /// The features of the latest interval.
    #[serde(skip)]
    pub(super) features: Option<Arc<ResourceFeatures>>,
    /// Whether a resource that backs this one is known to cause `regime`.
    #[serde(skip)]
    pub(super) is_symptom: bool,
}

impl Resource {
    /// Creates the resource of `assessment`, without `regime_seconds`.
    pub(super) fn from_assessment(assessment: Assessment, scope: ResourceScope, is_symptom: bool) -> Self {
        let finding = assessment.finding.as_ref();
        Self {
            regime: assessment.get_regime(),
            cause: finding.map(|finding| finding.cause),
            confidence: finding.map_or(assessment.healthy_confidence, |finding| finding.confidence),
            regime_seconds: None,
            kind: assessment.kind,
            name: assessment.name,
            server: assessment.server,
            targets: assessment.served_targets.unwrap_or_default(),
            scope,
            load: assessment.load,
            finding: assessment.finding,
            request_noun: assessment.request_noun,
            features: assessment.features,
            is_symptom,
        }
    }

    /// Returns the name of the Lustre file system, if the resource is an OST or MDT.
    pub fn get_lustre_fs_name(&self) -> Option<&str> {
        if !matches!(self.kind, ResourceKind::Ost | ResourceKind::Mdt) {
            return None;
        }
        let (fs_name, _) = split_target_name(&self.name);
        Some(fs_name)
    }

    /// Returns the key that `MountResources::contains` takes, or `None` if no mount can use the resource.
    pub fn get_key(&self) -> Option<ResourceKey<'_>> {
        self.kind.create_key(&self.name, self.server.as_deref())
    }
}

/// The moving averages of a resource's rates, latency and concurrency. A value that does not apply to the kind of
/// resource is `None`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ResourceLoad {
    /// The number of completed requests per second.
    pub operations_per_second: Option<f64>,
    /// The throughput in bytes per second. For a link, the throughput in the busier direction.
    pub bytes_per_second: Option<f64>,
    /// The mean size of a read or write request, in bytes.
    pub request_bytes: Option<f64>,
    /// The mean latency of a completed request, in seconds.
    pub latency_seconds: Option<f64>,
    /// The baseline latency: the latency of the same requests without queueing.
    #[serde(rename = "floor_seconds")]
    pub baseline_latency_seconds: Option<f64>,
    /// The mean number of requests in flight.
    pub concurrency: Option<f64>,
    /// The share of the estimated capacity in use. `None` until a capacity is known.
    pub utilization: Option<f64>,
}

/// The output of the classifier for one sample.
#[derive(Clone, Debug, Default)]
pub struct ClassificationResult {
    /// The regime of the node.
    pub verdict: NodeVerdict,
    /// The resources that are not idle, in order of decreasing severity.
    pub resources: Vec<Resource>,
    /// The bytes read from and written to storage since the start, each counted at one layer. Excludes cache hits.
    pub storage_bytes: ReadWrite<f64>,
    /// The current read and write throughput of the storage that `storage_bytes` counts.
    pub storage_bytes_per_second: ReadWrite<f64>,
    /// The total time that the node has spent in each regime, indexed by `Regime as usize`.
    pub regime_seconds: [f64; Regime::COUNT],
    /// The total task-seconds of storage wait in each regime of the node, indexed by `Regime as usize`.
    pub wait_seconds: [f64; Regime::COUNT],
    /// What storage has cost the batch jobs.
    pub job_accounts: Arc<JobAccounts>,
    /// The name of the rule that determines `verdict`. `None` if no sample was classified.
    pub(crate) rule: Option<&'static str>,
    /// The wait of the node.
    pub(crate) features: NodeFeatures,
}

impl ClassificationResult {
    /// Returns a copy with only the cumulative fields.
    pub fn to_counters_only(&self) -> Self {
        Self {
            storage_bytes: self.storage_bytes,
            regime_seconds: self.regime_seconds,
            wait_seconds: self.wait_seconds,
            job_accounts: self.job_accounts.clone(),
            ..Self::default()
        }
    }
}
