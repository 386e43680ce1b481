//! Reads the statistics of a Lustre server's targets (OSTs and MDTs), RPC services and backend file systems.

mod backend;
mod discovery;
mod recovery;
mod remote_target;
mod service;
mod target;

pub use backend::{IO_SIZE_BOUNDS, TargetBackend, TargetBackends};
pub use discovery::{ServedTargetDiscovery, ServedTargetEntry};
pub use recovery::{RecoveryClients, RecoveryStatus};
pub use remote_target::{RemoteTarget, RemoteTargetFault};
pub use service::RpcService;
pub use target::ServedTarget;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::lnet::LNET_DIRECTORIES;
use super::paths::PathResolver;
use crate::source::context::ReadSchedule;
use crate::source::{DeviceMap, ReadContext, SLOW_PERIOD_SECONDS, Source, SourceError, SourceState};
use service::{SERVICE_DEFINITIONS, ServiceDefinition};

/// The read period of a target's files other than `stats`, of the thread counts, of the services without a
/// `target_kind`, and of `LustreServer` on a node without targets or services.
const LOW_PRIORITY_PERIOD_SECONDS: f64 = 10.0;

/// The targets and services of an OSS, MDS or MGS.
#[derive(Clone, Debug, Default)]
pub struct LustreServer {
    /// The served OSTs and MDTs, by name.
    pub targets: DeviceMap<ServedTarget>,
    /// The number of CPU partitions. Each has its own service threads, and `req_active` counts those of one partition.
    pub cpu_partition_count: usize,
    services: BTreeMap<&'static str, RpcService>,
    discovery: ServedTargetDiscovery,
    resolver: PathResolver,
    low_priority_schedule: ReadSchedule,
    partition_schedule: ReadSchedule,
}

impl Source for LustreServer {
    const NAME: &'static str = "lustre_server";

    fn get_period_seconds(&self) -> f64 {
        if self.is_empty() { LOW_PRIORITY_PERIOD_SECONDS } else { 0.0 }
    }

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        let is_low_priority_due = self.low_priority_schedule.start_period_if_due(context, LOW_PRIORITY_PERIOD_SECONDS);
        self.update_targets(context, is_low_priority_due);
        for definition in &SERVICE_DEFINITIONS {
            self.update_service(context, definition, is_low_priority_due);
        }
        if self.is_empty() {
            return Err(SourceError::new_absent());
        }
        if self.partition_schedule.start_period_if_due(context, SLOW_PERIOD_SECONDS) {
            self.cpu_partition_count = count_cpu_partitions(context);
        }
        Ok(())
    }
}

impl LustreServer {
    /// Iterates over the name and statistics of each service whose last read succeeded.
    pub fn iter_readable_services(&self) -> impl Iterator<Item = (&'static str, &RpcService)> {
        self.services.iter().filter(|(_, service)| service.is_readable).map(|(&name, service)| (name, service))
    }

    fn is_empty(&self) -> bool {
        self.targets.is_empty() && self.services.is_empty()
    }

    fn update_targets(&mut self, context: &mut ReadContext, is_low_priority_due: bool) {
        self.targets.update_devices(context, |targets, context| {
            for entry in self.discovery.list_targets(context) {
                if let Some(target) = targets.mark_device_present(&entry.name, || ServedTarget::new(entry.kind)) {
                    target.read_files(context, &mut self.resolver, &entry, is_low_priority_due);
                }
            }
        });
    }

    fn update_service(&mut self, context: &mut ReadContext, definition: &ServiceDefinition, is_low_priority_due: bool) {
        let &ServiceDefinition { name, directory, target_kind } = definition;
        let has_targets = self.targets.iter().any(|(_, target)| Some(target.kind) == target_kind);
        // The classifier reads a service with a `target_kind` even while the target listing fails, and would interpret
        // stale counters as a stall.
        let is_classified = target_kind.is_some() && self.services.contains_key(name);
        if !is_low_priority_due && !has_targets && !is_classified {
            return;
        }
        let mut service = self.services.remove(name).unwrap_or_else(|| RpcService::new(target_kind));
        let result = service.read_files(context, &mut self.resolver, directory, is_low_priority_due);
        let is_retained = match &result {
            Ok(()) => true,
            // After a read error, the accumulated `stats` are retained, unless the state is `Missing` and `has_targets`
            // is false, which means that the service has been stopped.
            Err(error) => !service.stats.is_empty() && (has_targets || error.state != SourceState::Missing),
        };
        if is_retained {
            self.services.insert(name, service);
        }
        if has_targets && let Err(error) = result {
            context.record_partial_error(&Arc::new(error));
        }
    }
}

/// Returns the number of lines in LNet's `cpu_partition_table`, or 1 if that file is empty or unreadable.
fn count_cpu_partitions(context: &mut ReadContext) -> usize {
    LNET_DIRECTORIES
        .iter()
        .find_map(|directory| context.read_value::<String>(&format!("{directory}/cpu_partition_table")))
        .map_or(1, |table| table.lines().count().max(1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::lustre::test_support::{create_root_fs, run_source};

    const SERVICE_STATS_PATH: &str = "proc/fs/lustre/ost/OSS/ost_io/stats";

    #[test]
    fn node_without_targets_or_services_is_absent() {
        let (_, health) =
            run_source(&mut create_root_fs(&[]), 0.0, |context| LustreServer::default().update_from_files(context));
        assert_eq!(health.get_state(), SourceState::Absent);
    }

    #[test]
    fn service_with_missing_stats_is_omitted_and_retains_totals() {
        let mut root_fs = create_root_fs(&[
            ("proc/fs/lustre/obdfilter/fs-OST0000/stats", "snapshot_time 1.0\n"),
            (SERVICE_STATS_PATH, "req_waittime 10 samples [usecs] 1 1 100\nreq_active 10 samples [reqs] 1 4 25\n"),
            ("proc/sys/lnet/cpu_partition_table", "0 : 0 1\n1 : 2 3\n"),
        ]);
        let mut server = LustreServer::default();
        run_source(&mut root_fs, 0.0, |context| server.update_from_files(context));
        assert_eq!(server.cpu_partition_count, 2);

        root_fs.files.remove(SERVICE_STATS_PATH);
        let (_, health) = run_source(&mut root_fs, 1.0, |context| server.update_from_files(context));
        assert_eq!(health.get_state(), SourceState::Missing);
        assert_eq!(server.iter_readable_services().count(), 0);

        root_fs.set_file(SERVICE_STATS_PATH, "req_waittime 3 samples [usecs] 1 1 30\n");
        run_source(&mut root_fs, 2.0, |context| server.update_from_files(context));
        let (name, service) = server.iter_readable_services().next().unwrap();
        assert_eq!(name, "ost_io");
        assert_eq!(service.get_request_wait_totals().count, 13);
        assert_eq!(service.get_busy_thread_totals().sum, Some(25));
    }
}
