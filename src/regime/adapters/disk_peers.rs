//! Reads the recent load of all disks, and yields how each compares with the median disk of its model.

use std::sync::Arc;

use foldhash::HashMap;

use super::disk::iter_disks;
use crate::regime::features::PeerLoad;
use crate::regime::model::flow::{RequestFlow, is_majority};
use crate::regime::thresholds::Thresholds;
use crate::source::Sample;
use crate::source::host::disk::DiskLayer;

/// The comparison of each active disk with its peers.
pub struct DiskPeers<'a>(HashMap<&'a str, PeerLoad>);

/// The attributes that disks of one model have in common.
#[derive(PartialEq, Eq, Hash)]
struct DiskModel {
    layer: DiskLayer,
    is_rotational: Option<bool>,
    sector_count: Option<u64>,
}

/// The recent load of one disk.
#[derive(Clone, Copy)]
struct DiskLoad<'a> {
    name: &'a str,
    latency_seconds: f64,
    ops_per_second: f64,
    bytes_per_second: f64,
}

impl<'a> DiskPeers<'a> {
    /// Groups the disks of `sample` by model. `find_flow` returns the recent flow of a disk.
    pub fn new<'f>(
        sample: &'a Sample,
        thresholds: &Thresholds,
        find_flow: impl Fn(&Arc<str>) -> Option<&'f RequestFlow>,
    ) -> Self {
        let mut groups = HashMap::<DiskModel, Vec<DiskLoad>>::default();
        for (name, disk) in iter_disks(sample) {
            let Some(flow) =
                find_flow(name).filter(|flow| flow.get_ops_per_second() >= thresholds.min_peer_ops_per_second)
            else {
                continue;
            };
            let total = flow.sum_all_classes();
            let attributes = &disk.attributes;
            let model = DiskModel {
                layer: attributes.layer,
                is_rotational: attributes.is_rotational,
                sector_count: attributes.sector_count,
            };
            groups.entry(model).or_default().push(DiskLoad {
                name,
                latency_seconds: total.get_mean_latency(),
                ops_per_second: flow.get_ops_per_second(),
                bytes_per_second: total.byte_count / flow.duration_seconds,
            });
        }
        let mut comparisons = HashMap::default();
        for mut loads in groups
            .into_values()
            .filter(|loads| loads.len() as f64 >= thresholds.min_peer_group_count || is_array(loads, sample))
        {
            loads.sort_by(|left, right| left.latency_seconds.total_cmp(&right.latency_seconds));
            let median = loads[(loads.len() - 1) / 2];
            // The members of an array share its load unevenly, so the reference is the busiest of the fast disks.
            let iter_fast_loads =
                || loads.iter().filter(|load| is_majority(median.latency_seconds, load.latency_seconds));
            let max_ops_per_second = iter_fast_loads().map(|load| load.ops_per_second).fold(0.0, f64::max);
            let max_bytes_per_second = iter_fast_loads().map(|load| load.bytes_per_second).fold(0.0, f64::max);
            for load in &loads {
                let peer_load = PeerLoad {
                    peer_count: loads.len() - 1,
                    latency_seconds: median.latency_seconds,
                    latency_ratio: load.latency_seconds / median.latency_seconds,
                    load_ratio: (load.ops_per_second / max_ops_per_second)
                        .max(load.bytes_per_second / max_bytes_per_second),
                };
                comparisons.insert(load.name, peer_load);
            }
        }
        Self(comparisons)
    }

    /// Returns the comparison of the disk `name`, or `None` if it is idle or has too few active peers.
    pub fn compare_with_peers(&self, name: &str) -> Option<PeerLoad> {
        self.0.get(name).copied()
    }
}

/// Returns whether `loads` has several disks, which are all members of one md array.
fn is_array(loads: &[DiskLoad], sample: &Sample) -> bool {
    let (Some(raid), Some(disks)) = (sample.raid.get(), sample.disks.get()) else { return false };
    let is_on_disk =
        |member: &String, name: &str| disks.find_disk_by_name(member).is_some_and(|(disk_name, _)| disk_name == name);
    loads.len() > 1
        && raid
            .iter_arrays()
            .any(|array| loads.iter().all(|load| array.members.iter().any(|member| is_on_disk(member, load.name))))
}
