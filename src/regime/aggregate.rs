//! Reads the assessments of all resources, separates causes from symptoms, and yields the resources with the most
//! likely root cause first.

use std::cmp::Ordering;

use super::assessment::Assessment;
use super::dependency::is_backed_by;
use super::finding::Rule;
use super::scope::ScopeResolver;
use super::thresholds::Thresholds;
use super::verdict::{NodeVerdict, Regime, Resource, ResourceKind};
use crate::canary::status::CanaryStatus;
use crate::source::Sample;

/// Converts `assessments` to resources, in order of decreasing severity.
pub fn rank_resources(mut assessments: Vec<Assessment>, sample: &Sample, canaries: &[CanaryStatus]) -> Vec<Resource> {
    // The counters and a probe can each assess the same resource. The more severe assessment counts.
    assessments.sort_by(|left, right| {
        let compare_severity = || right.get_regime().get_severity().cmp(&left.get_regime().get_severity());
        left.kind.cmp(&right.kind).then_with(|| left.name.cmp(&right.name)).then_with(compare_severity)
    });
    assessments.dedup_by(|later, earlier| later.kind == earlier.kind && later.name == earlier.name);

    let scopes = ScopeResolver::new(sample, canaries, &assessments);
    let mut possible_causes: Vec<&Assessment> =
        assessments.iter().filter(|assessment| is_possible_cause(assessment)).collect();
    // All targets of a file system back the same resources, so one target for each regime represents them.
    possible_causes.dedup_by(|later, earlier| {
        later.kind.is_remote() && later.get_key() == earlier.get_key() && later.get_regime() == earlier.get_regime()
    });
    let symptom_flags: Vec<bool> = assessments
        .iter()
        .map(|upper| {
            let is_cause =
                |lower: &&Assessment| can_explain(lower, upper) && is_backed_by(upper, lower, sample, canaries);
            upper.finding.is_some() && possible_causes.iter().any(is_cause)
        })
        .collect();

    let create_resource = |(assessment, is_symptom): (Assessment, bool)| {
        let scope = scopes.get_scope(&assessment);
        Resource::from_assessment(assessment, scope, is_symptom)
    };
    let mut resources: Vec<Resource> = assessments.into_iter().zip(symptom_flags).map(create_resource).collect();
    resources.sort_by(compare_resources);
    resources
}

/// Returns the first of `resources` if that resource is degraded. The resource of `previous_verdict` takes precedence
/// if it has the same rank and is within `resource_change_ratio` of the first.
pub fn select_root_cause<'a>(
    resources: &'a [Resource],
    previous_verdict: Option<&NodeVerdict>,
    thresholds: &Thresholds,
) -> Option<&'a Resource> {
    let most_severe = resources.first().filter(|resource| resource.regime.is_degraded())?;
    let mut similar_resources = resources.iter().take_while(|resource| {
        get_rank(resource) == get_rank(most_severe)
            && count_queued_requests(resource) * thresholds.resource_change_ratio >= count_queued_requests(most_severe)
    });
    let previous_name = previous_verdict.and_then(|verdict| verdict.resource.as_ref());
    Some(similar_resources.find(|resource| Some(&resource.name) == previous_name).unwrap_or(most_severe))
}

fn is_possible_cause(assessment: &Assessment) -> bool {
    assessment.finding.as_ref().is_some_and(|finding| finding.rule != Rule::UnattributedLink)
}

/// Returns whether the regime of `lower` accounts for that of `upper`, given that `lower` backs `upper`.
///
/// Saturated storage can delay a request beyond any timeout, whereas a full link still delivers some replies. A
/// recovery blocks requests whatever the disks do.
fn can_explain(lower: &Assessment, upper: &Assessment) -> bool {
    let (lower_regime, upper_regime) = (lower.get_regime(), upper.get_regime());
    if upper.finding.as_ref().is_some_and(|finding| finding.rule == Rule::Recovery) {
        return false;
    }
    if lower.kind == ResourceKind::Link {
        return upper_regime != Regime::Stalled || upper.kind == ResourceKind::Canary;
    }
    lower_regime.is_saturated_or_stalled() || upper_regime == Regime::Latency
}

/// The primary sort key of a resource. A later variant is a more likely root cause.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Healthy,
    /// No job is known to wait for such a link.
    UnattributedLink,
    Symptom {
        severity: u8,
    },
    Cause {
        severity: u8,
    },
    /// The pool stays blocked until an operator resumes it, even after its stalled disks respond again.
    SuspendedPool,
}

fn get_rank(resource: &Resource) -> Rank {
    let severity = resource.regime.get_severity();
    match &resource.finding {
        None => Rank::Healthy,
        Some(finding) if finding.rule == Rule::UnattributedLink => Rank::UnattributedLink,
        Some(finding) if finding.rule == Rule::PoolSuspended => Rank::SuspendedPool,
        Some(_) if resource.is_symptom => Rank::Symptom { severity },
        Some(_) => Rank::Cause { severity },
    }
}

/// Orders resources by decreasing `Rank`, then by decreasing queued request count, then by name.
fn compare_resources(left: &Resource, right: &Resource) -> Ordering {
    get_rank(right)
        .cmp(&get_rank(left))
        .then_with(|| count_queued_requests(right).total_cmp(&count_queued_requests(left)))
        .then_with(|| left.name.cmp(&right.name))
}

/// Returns the requests in flight that are queued instead of in service, if the storage is saturated. Otherwise returns
/// all requests in flight, or the utilization of a link.
fn count_queued_requests(resource: &Resource) -> f64 {
    let load = &resource.load;
    let concurrency = load.concurrency.or(load.utilization).unwrap_or(0.0);
    match (load.baseline_latency_seconds, load.latency_seconds) {
        (Some(baseline_latency), Some(latency)) if resource.regime.is_storage_saturated() => {
            concurrency * (1.0 - baseline_latency / latency).max(0.0)
        }
        _ => concurrency,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regime::finding::{Evidence, Finding};
    use crate::regime::verdict::{Cause, Confidence, ResourceLoad};
    use crate::source::ReadHints;
    use crate::sys::rootfs::MemoryRootFs;

    fn create_assessment(kind: ResourceKind, name: &str, regime: Regime, rule: Rule) -> Assessment {
        let finding = Finding {
            rule,
            regime,
            cause: Cause::OwnLoad,
            confidence: Confidence::Firm,
            evidence: Evidence::CapacityReached,
        };
        Assessment::new(kind, &name.into(), ResourceLoad::default(), Some(finding))
    }

    /// Returns the names of `assessments` by rank, on a node on which `dm-0` is backed by `sda`, and `loop0` by Lustre.
    fn rank_names(assessments: Vec<Assessment>) -> Vec<String> {
        let mut root_fs = MemoryRootFs::default();
        let devices = ["8 0 sda", "8 16 sdb", "7 0 loop0", "253 0 dm-0"];
        root_fs.set_file("proc/diskstats", devices.map(|device| format!("{device} 1 0 8 1 0 0 0 0 0 1 1\n")).concat());
        root_fs.set_file("sys/block/dm-0/slaves/sda/dev", "");
        root_fs.set_file("sys/block/loop0/loop/backing_file", "/lustre/image.sif\n");
        root_fs.set_file("proc/self/mountinfo", "30 1 0:50 / /lustre rw - lustre 10.0.0.1@tcp:/fs rw\n");
        let sample = Sample::default().read_next_sample(&mut root_fs, Default::default(), &ReadHints::default());
        rank_resources(assessments, &sample, &[]).iter().map(|resource| resource.name.to_string()).collect()
    }

    #[test]
    fn backing_resource_outranks_its_symptom() {
        use Regime::{Iops, Latency, Network, Stalled};
        use ResourceKind::{Disk, Link, Ost};
        for (first, second) in [
            ((Disk, "sda", Iops), (Disk, "dm-0", Stalled)),
            ((Disk, "dm-0", Iops), (Disk, "sda", Latency)),
            ((Disk, "dm-0", Stalled), (Disk, "sdb", Iops)),
            ((Ost, "fs-OST0000", Iops), (Disk, "loop0", Stalled)),
            ((Link, "eth0", Network), (Ost, "fs-OST0000", Iops)),
            ((Ost, "fs-OST0000", Stalled), (Link, "eth0", Network)),
        ] {
            let assessments =
                [second, first].map(|(kind, name, regime)| create_assessment(kind, name, regime, Rule::OwnQueue));
            assert_eq!(rank_names(assessments.into()), [first.1, second.1]);
        }
    }

    #[test]
    fn unattributed_link_ranks_below_waiting_jobs() {
        let link = create_assessment(ResourceKind::Link, "eth0", Regime::Network, Rule::UnattributedLink);
        let ost = create_assessment(ResourceKind::Ost, "fs-OST0000", Regime::Latency, Rule::SynchronousIo);
        assert_eq!(rank_names(vec![link, ost]), ["fs-OST0000", "eth0"]);
    }

    #[test]
    fn previous_resource_is_kept_until_another_has_twice_its_queue() {
        for (concurrency, expected_name) in [(15.0, "sda"), (25.0, "sdb")] {
            let assessments = [("sda", 10.0), ("sdb", concurrency)].map(|(name, concurrency)| Assessment {
                load: ResourceLoad { concurrency: Some(concurrency), ..ResourceLoad::default() },
                ..create_assessment(ResourceKind::Disk, name, Regime::Iops, Rule::OwnQueue)
            });
            let resources = rank_resources(assessments.into(), &Sample::default(), &[]);
            let previous_verdict = NodeVerdict { resource: Some("sda".into()), ..NodeVerdict::default() };
            let root_cause = select_root_cause(&resources, Some(&previous_verdict), &Thresholds::default());
            assert_eq!(root_cause.map(|resource| &*resource.name), Some(expected_name));
        }
    }
}
