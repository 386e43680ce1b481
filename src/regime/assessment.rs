//! The state of one resource, considered alone. The adapters yield it, and `aggregate` relates it to the others.

use std::sync::Arc;

use super::features::ResourceFeatures;
use super::finding::Finding;
use super::verdict::{Confidence, Regime, ResourceKind, ResourceLoad};
use crate::source::backing::ResourceKey;

/// The load and the finding of a resource that is not idle.
#[derive(Clone, Debug)]
pub struct Assessment {
    /// The type of the resource.
    pub kind: ResourceKind,
    /// The name of the resource.
    pub name: Arc<str>,
    /// The server of a Lustre target or NFS mount.
    pub server: Option<Arc<str>>,
    /// For a disk that may store targets of this Lustre server, the targets that it is known to store.
    pub served_targets: Option<Vec<Arc<str>>>,
    /// The recent load.
    pub load: ResourceLoad,
    /// The plural noun for the dominant requests, such as `reads`.
    pub request_noun: &'static str,
    /// The finding that has persisted, or `None` if the resource is healthy.
    pub finding: Option<Finding>,
    /// Whether measured values prove that the resource is healthy, if it has no finding.
    pub healthy_confidence: Confidence,
    /// The features of the latest interval.
    pub features: Option<Arc<ResourceFeatures>>,
}

impl Assessment {
    /// Creates an assessment without a server and without features.
    pub fn new(kind: ResourceKind, name: &Arc<str>, load: ResourceLoad, finding: Option<Finding>) -> Self {
        Self {
            kind,
            name: name.clone(),
            server: None,
            served_targets: None,
            load,
            request_noun: "requests",
            finding,
            healthy_confidence: Confidence::Firm,
            features: None,
        }
    }

    /// Returns the regime of `finding`, or `Healthy`.
    pub fn get_regime(&self) -> Regime {
        self.finding.as_ref().map_or(Regime::Healthy, |finding| finding.regime)
    }

    /// Returns the key that `MountResources::contains` takes, or `None` if no mount can use the resource.
    pub fn get_key(&self) -> Option<ResourceKey<'_>> {
        self.kind.create_key(&self.name, self.server.as_deref())
    }
}
