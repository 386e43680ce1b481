//! Aggregates the osc or mdc devices of all mounts into the client-side statistics of one OST or MDT.

use std::ops::Add;
use std::sync::Arc;

use super::device::ClientDevice;
use super::import::ImportStatus;
use super::rpcs::RpcCounters;
use crate::source::ReadContext;
use crate::source::lustre::names::{TargetKind, split_target_name};
use crate::source::lustre::paths::PathResolver;
use crate::sys::clock::SampleTime;
use crate::util::ReadWrite;

/// The client-side statistics of one OST or MDT, summed over all mounts of its file system.
#[derive(Clone, Debug)]
pub struct ClientTarget {
    /// The target name including the file system name, such as `scratch-OST0001`.
    pub name: Arc<str>,
    /// Whether the target is an OST or an MDT.
    pub kind: TargetKind,
    /// The monotonic RPC counters, summed over `devices`.
    pub rpcs: RpcCounters,
    /// The monotonic time of the last read, in seconds. With more than `TARGETS_PER_SAMPLE` targets, each sample reads
    /// only a subset.
    pub last_read_seconds: Option<f64>,
    /// The target's osc or mdc devices, one per mount.
    pub(super) devices: Vec<ClientDevice>,
}

/// The gauges of a target, summed over the mounts. An `Option` is `None` if no mount provides its file.
#[derive(Clone, Copy, Debug, Default)]
pub struct TargetGauges {
    /// The number of data RPCs in flight.
    pub in_flight: Option<ReadWrite<u64>>,
    /// The number of pages queued for an RPC, from `rpc_stats`.
    pub pending_pages: Option<ReadWrite<u64>>,
    /// The number of modifying metadata RPCs in flight.
    pub modifying_in_flight: Option<u64>,
    /// The number of outstanding RPCs of any type, or 0 if `import` was not read with the last read of `stats`.
    pub outstanding_rpcs: u64,
    /// The number of outstanding RPCs at the last read of `import`, which may be stale.
    pub last_known_outstanding_rpcs: u64,
    /// The dirty bytes in the client's page cache, from `cur_dirty_bytes`.
    pub dirty_bytes: Option<u64>,
    /// The minimum over the mounts of the unused grant, from `cur_grant_bytes`. Grant is the space that the OST has
    /// reserved for a mount's cached writes.
    pub grant_bytes: Option<u64>,
    /// The grant that dirty pages use, from `cur_dirty_grant_bytes`, which Lustre 2.12 does not have.
    pub dirty_grant_bytes: Option<u64>,
    /// The tunable `max_rpcs_in_flight`.
    pub max_rpcs_in_flight: Option<u64>,
    /// The tunable `max_mod_rpcs_in_flight`.
    pub max_mod_rpcs_in_flight: Option<u64>,
    /// The minimum of the tunable `max_pages_per_rpc` over the mounts.
    pub max_pages_per_rpc: Option<u64>,
    /// The tunable `max_dirty_mb`, in bytes.
    pub max_dirty_bytes: Option<f64>,
}

/// A client parameter that limits the RPCs in flight to one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RpcLimitTunable {
    /// The parameter name, such as `max_rpcs_in_flight`.
    pub parameter: &'static str,
    /// The current value of `parameter`.
    pub value: u64,
}

impl ClientTarget {
    /// Creates the target `name` of type `kind`, with empty `devices` and zero `rpcs` counters.
    pub(super) fn new(name: Arc<str>, kind: TargetKind) -> Self {
        Self { name, kind, rpcs: RpcCounters::default(), last_read_seconds: None, devices: Vec::new() }
    }

    /// Returns the name of the file system, such as `scratch`.
    pub fn get_fs_name(&self) -> &str {
        split_target_name(&self.name).0
    }

    /// Returns the name without the file system, such as `OST0001`.
    pub fn get_label(&self) -> &str {
        split_target_name(&self.name).1
    }

    /// Returns whether the last read of `stats` succeeded for every mount.
    pub fn has_stats(&self) -> bool {
        self.devices.iter().all(|device| device.stats_error.is_none())
    }

    /// Returns the most severe `ImportStatus` of `devices`: first one for which `is_connection_lost` is true, then one
    /// whose `state` is not `IDLE`.
    pub fn find_most_severe_import(&self) -> Option<&ImportStatus> {
        let imports = self.devices.iter().filter_map(|device| device.import.as_ref());
        imports.max_by_key(|import| (import.is_connection_lost(), import.state != "IDLE"))
    }

    /// Returns whether an administrator has deactivated the target in any mount.
    pub fn is_deactivated(&self) -> bool {
        self.devices.iter().any(|device| device.is_deactivated)
    }

    /// Returns whether any mount has been unable to connect to the target for longer than a reconnection takes.
    pub fn is_unreachable(&self) -> bool {
        self.devices.iter().any(|device| device.connection.is_outage_confirmed())
    }

    /// Returns whether the OST has answered the recent writes of any mount without granting space.
    pub fn is_grant_exhausted(&self) -> bool {
        self.devices.iter().any(|device| device.grant.is_exhausted())
    }

    /// Returns the seconds from the last eviction of any mount to `time`.
    pub fn find_eviction_age_seconds(&self, time: SampleTime) -> Option<f64> {
        self.devices.iter().filter_map(|device| device.connection.find_eviction_age_seconds(time)).reduce(f64::min)
    }

    /// Returns the recent 99th percentile of the data RPCs' latency in seconds, as the maximum over the mounts.
    pub fn find_tail_latency_seconds(&self) -> ReadWrite<Option<f64>> {
        let iter_tails = || self.devices.iter().map(|device| device.latency.tail_seconds);
        ReadWrite::new(
            iter_tails().filter_map(|tail| tail.read).reduce(f64::max),
            iter_tails().filter_map(|tail| tail.write).reduce(f64::max),
        )
    }

    /// Returns whether `TargetGauges::outstanding_rpcs` was read with the last read of `stats` for every mount.
    pub fn has_current_imports(&self) -> bool {
        self.devices.iter().all(|device| device.get_current_import().is_some())
    }

    /// Returns the NID of the current server from `import`, or else from sysfs.
    pub fn find_server_nid(&self) -> Option<&Arc<str>> {
        self.find_most_severe_import()
            .and_then(|import| import.server_nid.as_ref())
            .or_else(|| self.devices.iter().find_map(|device| device.tunables.server_nid.as_ref()))
    }

    /// Sums the gauges and tunables over `devices`, except `grant_bytes` and `max_pages_per_rpc`, which are minima.
    pub fn sum_gauges(&self) -> TargetGauges {
        let iter_devices = || self.devices.iter();
        let sum_devices = |get_value: fn(&ClientDevice) -> Option<u64>| {
            iter_devices().filter_map(get_value).reduce(u64::saturating_add)
        };
        let iter_rpc_gauges = || iter_devices().filter_map(|device| device.gauges);
        TargetGauges {
            in_flight: iter_rpc_gauges().map(|gauges| gauges.in_flight).reduce(Add::add),
            pending_pages: iter_rpc_gauges().map(|gauges| gauges.pending_pages).reduce(Add::add),
            modifying_in_flight: sum_devices(|device| device.gauges?.modifying_in_flight),
            outstanding_rpcs: sum_devices(|device| Some(device.get_current_import()?.count_outstanding_rpcs()))
                .unwrap_or(0),
            last_known_outstanding_rpcs: sum_devices(|device| Some(device.import.as_ref()?.count_outstanding_rpcs()))
                .unwrap_or(0),
            dirty_bytes: sum_devices(|device| device.dirty_bytes),
            grant_bytes: iter_devices().filter_map(|device| device.grant_bytes).min(),
            dirty_grant_bytes: sum_devices(|device| device.dirty_grant_bytes),
            max_rpcs_in_flight: sum_devices(|device| device.tunables.max_rpcs_in_flight),
            max_mod_rpcs_in_flight: sum_devices(|device| device.tunables.max_mod_rpcs_in_flight),
            max_pages_per_rpc: iter_devices().filter_map(|device| device.tunables.max_pages_per_rpc).min(),
            max_dirty_bytes: iter_devices().filter_map(|device| device.tunables.max_dirty_bytes).reduce(Add::add),
        }
    }

    /// Returns `max_mod_rpcs_in_flight` or `max_rpcs_in_flight` with its value, if the in-flight RPC count of any
    /// device is at least that value. The in-flight count can exceed either limit.
    pub fn find_reached_rpc_limit(&self) -> Option<RpcLimitTunable> {
        self.devices.iter().find_map(|device| {
            let gauges = device.gauges?;
            if let Some(limit) = device.tunables.max_mod_rpcs_in_flight
                && gauges.modifying_in_flight.unwrap_or(0) >= limit
            {
                return Some(RpcLimitTunable { parameter: "max_mod_rpcs_in_flight", value: limit });
            }
            let in_flight_count = match self.kind {
                TargetKind::Ost => gauges.in_flight.get_total(),
                TargetKind::Mdt => device.get_current_import().map_or(0, |import| import.in_flight_count),
            };
            let limit = device.tunables.max_rpcs_in_flight?;
            (in_flight_count >= limit).then_some(RpcLimitTunable { parameter: "max_rpcs_in_flight", value: limit })
        })
    }

    /// Returns whether the devices are exactly those in `directories`, in the same order.
    pub(super) fn has_devices(&self, directories: &[Arc<str>]) -> bool {
        self.devices.iter().map(|device| &device.directory).eq(directories)
    }

    /// Replaces the devices with those in `directories`. A device that already exists keeps its state.
    pub(super) fn set_devices(&mut self, directories: &[Arc<str>]) {
        let get_or_create_device = |directory: &Arc<str>| {
            let existing = self.devices.iter().find(|device| device.directory == *directory);
            existing.cloned().unwrap_or_else(|| ClientDevice::new(directory.clone(), self.kind))
        };
        self.devices = directories.iter().map(get_or_create_device).collect();
    }

    pub(super) fn read_devices(&mut self, context: &mut ReadContext, resolver: &mut PathResolver) {
        let elapsed_seconds = self.last_read_seconds.map_or(1.0, |previous| context.now_seconds - previous);
        self.last_read_seconds = Some(context.now_seconds);
        let reads_write_cache = context.hints.reads_write_cache || context.hints.targets.contains(&self.name);
        for device in &mut self.devices {
            device.read_files(context, resolver, &mut self.rpcs, elapsed_seconds, reads_write_cache);
        }
    }

    pub(super) fn has_suspected_fault(&self) -> bool {
        self.devices.iter().any(ClientDevice::has_suspected_fault)
    }

    pub(super) fn read_fault_files(&mut self, context: &mut ReadContext, resolver: &mut PathResolver) {
        for device in self.devices.iter_mut().filter(|device| device.has_suspected_fault()) {
            device.read_fault_files(context, resolver, &mut self.rpcs);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::lustre::client::rpc_stats::RpcGauges;

    fn create_target_with_two_mounts() -> ClientTarget {
        let mut target = ClientTarget::new("fs-OST0000".into(), TargetKind::Ost);
        target.set_devices(&["osc/a/".into(), "osc/b/".into()]);
        target
    }

    #[test]
    fn lost_import_of_one_mount_takes_precedence() {
        let mut target = create_target_with_two_mounts();
        for (device, state) in target.devices.iter_mut().zip(["DISCONN", "FULL"]) {
            device.import = Some(ImportStatus { state, ..ImportStatus::default() });
        }
        assert_eq!(target.find_most_severe_import().unwrap().state, "DISCONN");
    }

    #[test]
    fn grant_is_minimum_over_mounts() {
        let mut target = create_target_with_two_mounts();
        target.devices[0].grant_bytes = Some(9);
        target.devices[1].grant_bytes = Some(2);
        assert_eq!(target.sum_gauges().grant_bytes, Some(2));
    }

    #[test]
    fn rpc_limit_is_compared_per_mount() {
        let mut target = create_target_with_two_mounts();
        for device in &mut target.devices {
            device.tunables.max_rpcs_in_flight = Some(8);
            device.gauges = Some(RpcGauges { in_flight: ReadWrite::new(4, 3), ..RpcGauges::default() });
        }
        assert_eq!(target.sum_gauges().max_rpcs_in_flight, Some(16));
        assert_eq!(target.find_reached_rpc_limit(), None);
        target.devices[1].tunables.max_rpcs_in_flight = Some(7);
        assert_eq!(
            target.find_reached_rpc_limit(),
            Some(RpcLimitTunable { parameter: "max_rpcs_in_flight", value: 7 })
        );
    }
}
