//! The cause `link_full`: a link is full in one direction.

use crate::regime::features::LinkFeatures;
use crate::regime::finding::{Evidence, Finding, Rule};
use crate::regime::model::flow::is_majority;
use crate::regime::thresholds::Thresholds;
use crate::regime::verdict::{Cause, Confidence, Regime};

/// Matches a full link whose traffic the Lustre and NFS counters account for.
///
/// A full Ethernet link also matches, tentatively, if it carries as much as the local disks do, or if it is the only
/// path to remote storage that is slow.
pub fn detect_full_link(link: &LinkFeatures, thresholds: &Thresholds) -> Option<Finding> {
    let is_storage_traffic = is_majority(link.storage_bytes_per_second, link.bytes_per_second);
    let may_serve_disks = is_majority(link.disk_bytes_per_second, link.bytes_per_second);
    // The counters of the storage advance only when a request completes, which a backlog of over a second delays.
    let is_storage_slow = link.is_remote_storage_saturated || link.storage_backlog_bytes > link.bytes_per_second;
    let may_slow_storage = !link.is_rdma && (may_serve_disks || (link.is_only_path && is_storage_slow));
    if !is_storage_traffic && !may_slow_storage {
        return None;
    }
    create_finding_if_full(Rule::LinkFull, Confidence::from_is_firm(is_storage_traffic), link, thresholds)
}

/// Matches any other full Ethernet link, which may carry a protocol that no counter shows, such as XRootD. RDMA traffic
/// that the storage counters do not account for is MPI.
pub fn detect_unattributed_link(link: &LinkFeatures, thresholds: &Thresholds) -> Option<Finding> {
    if link.is_rdma {
        return None;
    }
    create_finding_if_full(Rule::UnattributedLink, Confidence::Tentative, link, thresholds)
}

fn create_finding_if_full(
    rule: Rule,
    confidence: Confidence,
    link: &LinkFeatures,
    thresholds: &Thresholds,
) -> Option<Finding> {
    let speed_bytes_per_second = link.speed_bytes_per_second?;
    let is_congested = link.was_saturated || link.is_remote_storage_saturated;
    let min_fraction = if is_congested { thresholds.congested_link_fraction } else { thresholds.full_link_fraction };
    (link.bytes_per_second >= min_fraction * speed_bytes_per_second).then_some(Finding {
        rule,
        regime: Regime::Network,
        cause: Cause::LinkFull,
        confidence,
        evidence: Evidence::LinkFull {
            is_receiving: link.is_receiving,
            speed_bytes_per_second,
            storage_bytes_per_second: link.storage_bytes_per_second,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::rules::{LINK_RULES, apply_rules};

    #[test]
    fn full_link_is_firm_only_with_storage_traffic_and_rdma_needs_it() {
        for (bytes_per_second, storage_bytes_per_second, is_rdma, is_remote_storage_saturated, expected) in [
            (96.0, 90.0, true, false, Some((Rule::LinkFull, Confidence::Firm))),
            (87.0, 80.0, false, true, Some((Rule::LinkFull, Confidence::Firm))),
            (87.0, 80.0, false, false, None),
            (96.0, 1.0, false, true, Some((Rule::LinkFull, Confidence::Tentative))),
            (96.0, 1.0, false, false, Some((Rule::UnattributedLink, Confidence::Tentative))),
            (96.0, 1.0, true, true, None),
        ] {
            let link = LinkFeatures {
                bytes_per_second,
                speed_bytes_per_second: Some(100.0),
                storage_bytes_per_second,
                is_rdma,
                is_only_path: true,
                is_remote_storage_saturated,
                ..LinkFeatures::default()
            };
            let finding = apply_rules(LINK_RULES, &link, &Thresholds::default());
            assert_eq!(finding.map(|finding| (finding.rule, finding.confidence)), expected, "{link:?}");
        }
    }
}
