//! Reads the byte counters of the network interfaces and RDMA ports, and yields their assessments.
//!
//! Several links can count the same bytes, as a VLAN, its bond and the bond's members do. [`LinkRole`] decides which of
//! them is reported.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{AdapterContext, AdapterOutput};
use crate::regime::assessment::Assessment;
use crate::regime::features::{LinkFeatures, ResourceFeatures};
use crate::regime::model::debounce::VoteWindow;
use crate::regime::model::flow::{MAX_SAMPLE_GAP_SECONDS, is_majority};
use crate::regime::rules::{LINK_RULES, apply_rules};
use crate::regime::thresholds::Thresholds;
use crate::regime::tracker_map::TrackerMap;
use crate::regime::verdict::{ResourceKind, ResourceLoad};
use crate::regime::votes::FindingVotes;
use crate::source::Sample;
use crate::source::host::net::{LinkLayer, NetworkLink};
use crate::util::ReadWrite;

/// The maximum ratio of the bytes on the link to the payload bytes of a stream probe.
const MAX_STREAM_OVERHEAD_RATIO: f64 = 1.15;
/// The assumed size of an outstanding request, which no counter shows: the usual size of a bulk RPC of Lustre and NFS.
const RPC_BYTES: f64 = 1024.0 * 1024.0;
/// The minimum ratio of RoCE to IP traffic at which a RoCE port is assessed with the sum of both. Below it, the Ethernet
/// interface alone reaches `full_link_fraction` when the physical port is full.
const MIN_ROCE_TO_IP_RATIO: f64 = 0.1;

/// A network interface or an RDMA port in a `Sample`.
pub(super) struct LinkRef<'a> {
    pub name: &'a Arc<str>,
    link: &'a NetworkLink,
    is_rdma: bool,
}

/// The way in which a link is reported.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LinkRole<'a> {
    /// No other reported link counts the same bytes. The link is reported whenever it is active.
    Independent,
    /// A member of the named bond or team. It is reported only if it is full and the aggregate is not, as when all
    /// flows hash to one member, or when only one member receives (`balance-tlb`).
    Member(&'a str),
    /// A measured lower link counts the same bytes. The link is reported only if it has a configured bandwidth.
    Duplicate,
}

impl<'a> LinkRef<'a> {
    /// Returns the cumulative bytes, with the received ones as `read`.
    pub fn get_transferred_bytes(&self) -> ReadWrite<f64> {
        self.link.get_last_byte_counts().map(|byte_count| byte_count as f64)
    }

    /// Whether the counters of a lower link in `sample` include the traffic of this link.
    pub fn has_lower_link(&self, sample: &Sample) -> bool {
        self.iter_lower_links(sample).next().is_some()
    }

    fn iter_lower_links<'s>(&self, sample: &'s Sample) -> impl Iterator<Item = &'s NetworkLink> {
        self.link.attributes.lower_links.iter().filter_map(|name| {
            let interface = sample.net.get().and_then(|net| net.get(name));
            interface.or_else(|| sample.infiniband.get()?.get(name)).map(|(_, link)| link)
        })
    }

    /// Whether the link is a bond or team of physical links. One of IPoIB interfaces is assessed at the RDMA ports.
    fn is_physical_aggregate(&self, sample: &Sample) -> bool {
        self.link.attributes.layer == LinkLayer::Aggregate
            && self.iter_lower_links(sample).any(|member| member.attributes.layer == LinkLayer::Physical)
    }

    fn is_stacked_on(&self, lower_name: &str) -> bool {
        self.link.attributes.lower_links.iter().any(|name| name == lower_name)
    }

    /// Returns the role of the link. `aggregates` has the links of `sample` for which `is_physical_aggregate` holds.
    fn get_role(&self, sample: &Sample, aggregates: &[LinkRef<'a>]) -> LinkRole<'a> {
        if self.has_lower_link(sample) && !self.is_physical_aggregate(sample) {
            return LinkRole::Duplicate;
        }
        let aggregate = aggregates.iter().find(|aggregate| aggregate.is_stacked_on(self.name));
        aggregate.map_or(LinkRole::Independent, |aggregate| LinkRole::Member(aggregate.name))
    }
}

/// Iterates over the network interfaces and RDMA ports.
pub(super) fn iter_links(sample: &Sample) -> impl Iterator<Item = LinkRef<'_>> {
    let interfaces = sample.net.get().into_iter().flat_map(|net| net.iter());
    let rdma_ports = sample.infiniband.get().into_iter().flat_map(|ports| ports.iter());
    let interface_refs = interfaces.map(|(name, link)| LinkRef { name, link, is_rdma: false });
    interface_refs.chain(rdma_ports.map(|(name, link)| LinkRef { name, link, is_rdma: true }))
}

/// The state of all links between samples.
#[derive(Debug, Default)]
pub struct LinkAdapter {
    links: TrackerMap<Arc<str>, LinkState>,
}

#[derive(Debug, Default)]
struct LinkState {
    /// The time of the previous sample in seconds on the monotonic clock, and the cumulative bytes then.
    previous: Option<(f64, ReadWrite<Option<u64>>)>,
    /// The features for the evidence. While the link is saturated, only saturated intervals update them.
    reported_features: LinkFeatures,
    votes: FindingVotes,
    activity_votes: VoteWindow,
    overspeed_votes: VoteWindow,
    /// A reported speed that the measured throughput has exceeded, in bytes per second.
    invalid_speed: Option<f64>,
}

/// The traffic of a link in one interval.
#[derive(Clone, Copy)]
struct LinkTraffic {
    elapsed_seconds: f64,
    /// The throughput in bytes per second, with the received bytes as `read`. An unreadable counter contributes nothing.
    rates: ReadWrite<f64>,
    /// Whether most of the traffic is RDMA rather than IP.
    is_rdma: bool,
}

/// A link with its role and its traffic in the current sample.
struct MeasuredLink<'a> {
    link: LinkRef<'a>,
    role: LinkRole<'a>,
    traffic: Option<LinkTraffic>,
}

impl MeasuredLink<'_> {
    /// Returns the traffic on the physical port. For an RDMA port, that depends on the IP interfaces among `links`.
    fn get_port_traffic(&self, links: &[MeasuredLink]) -> Option<LinkTraffic> {
        let mut traffic = self.traffic?;
        if !self.link.is_rdma {
            return Some(traffic);
        }
        let shared_interface = self.link.link.attributes.shared_interface.as_deref();
        let mut ip_rates = ReadWrite::default();
        for other in links {
            if other.link.is_stacked_on(self.link.name) || shared_interface == Some(other.link.name) {
                ip_rates += other.traffic.map(|traffic| traffic.rates).unwrap_or_default();
            }
        }
        // The port's counters include IPoIB, but not the traffic of an Ethernet interface.
        if shared_interface.is_some() {
            if get_max_rate(traffic.rates) < MIN_ROCE_TO_IP_RATIO * get_max_rate(ip_rates) {
                return Some(traffic);
            }
            traffic.rates += ip_rates;
        }
        let ip_rate = get_max_rate(ip_rates);
        traffic.is_rdma = ip_rate == 0.0 || !is_majority(ip_rate, get_max_rate(traffic.rates));
        Some(traffic)
    }
}

fn get_max_rate(rates: ReadWrite<f64>) -> f64 {
    rates.read.max(rates.write)
}

impl LinkAdapter {
    /// Adds the links that are not idle to `output`, which must already have the queues and the services.
    pub fn assess_links(&mut self, context: &AdapterContext, output: &mut AdapterOutput) {
        let sum_throughput = |is_included: fn(ResourceKind) -> bool| -> f64 {
            let assessments = output.assessments.iter().filter(|assessment| is_included(assessment.kind));
            assessments.filter_map(|assessment| assessment.load.bytes_per_second).fold(0.0, |sum, rate| sum + rate)
        };
        let storage = LinkFeatures {
            storage_bytes_per_second: sum_throughput(|kind| kind.is_remote() || kind == ResourceKind::Service),
            storage_backlog_bytes: output.remote_request_count * RPC_BYTES,
            disk_bytes_per_second: sum_throughput(|kind| kind == ResourceKind::Disk),
            is_remote_storage_saturated: output
                .assessments
                .iter()
                .any(|assessment| assessment.kind.is_remote() && assessment.get_regime().is_storage_saturated()),
            ..LinkFeatures::default()
        };
        let links = self.measure_links(context);
        let shared_features =
            LinkFeatures { is_only_path: self.count_paths(&links, storage.storage_bytes_per_second) <= 1, ..storage };
        let mut assessments = Vec::new();
        for measured in &links {
            let MeasuredLink { link, role, .. } = measured;
            let Some(traffic) = measured.get_port_traffic(&links) else { continue };
            let state = self.links.get_or_insert_with(link.name.clone(), LinkState::default);
            assessments.extend(state.assess(link, traffic, shared_features, context).map(|result| (*role, result)));
        }
        self.links.remove_absent_trackers();

        let full_assessments = assessments.iter().filter(|(_, assessment)| assessment.finding.is_some());
        let full_rate: f64 = full_assessments.clone().filter_map(|(_, link)| link.load.bytes_per_second).sum();
        if full_rate > 0.0 {
            output.link_backlog_seconds = storage.storage_backlog_bytes / full_rate;
        }
        let full_names: Vec<Arc<str>> = full_assessments.map(|(_, assessment)| assessment.name.clone()).collect();
        output.assessments.extend(assessments.into_iter().filter_map(|(role, assessment)| {
            let is_reported = match role {
                LinkRole::Independent => true,
                LinkRole::Member(aggregate) => {
                    assessment.finding.is_some() && !full_names.iter().any(|name| **name == *aggregate)
                }
                LinkRole::Duplicate => context.get_limit(&assessment.name).bandwidth.is_some(),
            };
            is_reported.then_some(assessment)
        }));
    }

    fn measure_links<'a>(&mut self, context: &AdapterContext<'a>) -> Vec<MeasuredLink<'a>> {
        let sample = context.sample;
        let aggregates: Vec<_> = iter_links(sample).filter(|link| link.is_physical_aggregate(sample)).collect();
        let measure_link = |link: LinkRef<'a>| {
            let state = self.links.get_or_insert_with(link.name.clone(), LinkState::default);
            let traffic = state.measure_traffic(&link, context.now);
            MeasuredLink { role: link.get_role(sample, &aggregates), traffic, link }
        };
        iter_links(sample).map(measure_link).collect()
    }

    /// Returns the number of distinct ports and aggregates that carry enough to be the path to the storage. The rates of
    /// the previous sample suffice for that.
    fn count_paths(&self, links: &[MeasuredLink], storage_bytes_per_second: f64) -> usize {
        let paths = links.iter().filter(|MeasuredLink { link, role, .. }| {
            let can_be_path =
                |state: &LinkState| is_majority(state.reported_features.bytes_per_second, storage_bytes_per_second);
            *role == LinkRole::Independent
                && link.link.attributes.layer != LinkLayer::Virtual
                && self.links.get(link.name).is_some_and(can_be_path)
        });
        let port_names = paths
            .map(|MeasuredLink { link, .. }| link.link.attributes.shared_interface.as_deref().unwrap_or(link.name));
        BTreeSet::from_iter(port_names).len()
    }
}

impl LinkState {
    /// Returns the traffic of `link` since the previous sample, or `None` if there is no recent sample.
    fn measure_traffic(&mut self, link: &LinkRef, now: f64) -> Option<LinkTraffic> {
        let bytes = link.link.get_byte_counts();
        let (previous_time, previous_bytes) = self.previous.replace((now, bytes))?;
        let elapsed_seconds = now - previous_time;
        let rates = bytes.zip_with(previous_bytes, |current, previous| {
            current
                .zip(previous)
                .map_or(0.0, |(current, previous)| current.saturating_sub(previous) as f64 / elapsed_seconds)
        });
        (elapsed_seconds <= MAX_SAMPLE_GAP_SECONDS).then_some(LinkTraffic {
            elapsed_seconds,
            rates,
            is_rdma: link.is_rdma,
        })
    }

    /// Returns the assessment of `link`, or `None` if it is idle. `storage` has the features that all links share.
    fn assess(
        &mut self,
        link: &LinkRef,
        traffic: LinkTraffic,
        storage: LinkFeatures,
        context: &AdapterContext,
    ) -> Option<Assessment> {
        let thresholds = context.thresholds;
        let LinkTraffic { elapsed_seconds, rates, is_rdma } = traffic;
        let rate = get_max_rate(rates);
        let attributes = &link.link.attributes;
        // A broadcast bond counts each packet once per member, so only the members' counters are comparable to a speed.
        let reported_speed =
            attributes.speed.filter(|_| !attributes.is_broadcast).map(|speed| speed.usable_bytes_per_second);
        let plausible_speed = self.validate_speed(reported_speed, rate, thresholds);
        let was_saturated = self.votes.find_active_finding().is_some();
        let features = LinkFeatures {
            bytes_per_second: rate,
            is_receiving: rates.read > rates.write,
            speed_bytes_per_second: context.get_limit(link.name).bandwidth.or(plausible_speed),
            is_rdma,
            was_saturated,
            ..storage
        };
        let is_canary_io = rate * elapsed_seconds <= context.canary_io.stream_bytes * MAX_STREAM_OVERHEAD_RATIO;
        let finding = if is_canary_io { None } else { apply_rules(LINK_RULES, &features, thresholds) };
        self.votes.add_findings(finding.as_slice(), thresholds);
        self.activity_votes.add_vote(rate > thresholds.idle_link_bytes_per_second && !is_canary_io, thresholds);

        let active_finding = self.votes.find_active_finding();
        if finding.is_some() || active_finding.is_none() {
            self.reported_features = features;
        }
        if active_finding.is_none() && !self.activity_votes.is_active() {
            return None;
        }
        let LinkFeatures { bytes_per_second, speed_bytes_per_second, .. } = self.reported_features;
        let load = ResourceLoad {
            bytes_per_second: Some(bytes_per_second),
            utilization: speed_bytes_per_second.map(|speed| bytes_per_second / speed),
            ..ResourceLoad::default()
        };
        Some(Assessment {
            features: Some(Arc::new(ResourceFeatures::Link(features))),
            ..Assessment::new(ResourceKind::Link, link.name, load, active_finding.cloned())
        })
    }

    /// Returns `reported_speed`, or `None` if `rate` exceeds that speed or has done so repeatedly.
    fn validate_speed(&mut self, reported_speed: Option<f64>, rate: f64, thresholds: &Thresholds) -> Option<f64> {
        let is_exceeded = reported_speed.is_some_and(|speed| rate > speed * thresholds.implausible_link_ratio);
        self.overspeed_votes.add_vote(is_exceeded, thresholds);
        if self.overspeed_votes.is_active() {
            self.invalid_speed = reported_speed;
        }
        if is_exceeded || reported_speed == self.invalid_speed { None } else { reported_speed }
    }
}
