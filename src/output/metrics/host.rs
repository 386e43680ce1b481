//! Exports the sources in `source::host`: CPU, load, I/O pressure, page cache, block devices and network links.

use std::sync::Arc;

use super::cap::CandidateDevice;
use super::family::metrics;
use crate::config::OutputSettings;
use crate::monitor::Snapshot;
use crate::regime::ResourceKind;
use crate::source::host::disk::{BlockDevice, DiskLayer};
use crate::source::host::net::NetworkLink;
use crate::source::{Counter, Sample};

metrics! {
    CPU_SECONDS: COUNTER "cpu_seconds_total" [mode] "CPU time of the node in seconds by mode, including iowait, from /proc/stat.";
    LOGICAL_CPUS: GAUGE "logical_cpus" [] "Number of online CPUs, including hyperthreads.";
    PHYSICAL_CORES: GAUGE "physical_cores" [] "Number of online physical cores, excluding hyperthreads.";
    BLOCKED_TASKS: GAUGE "blocked_tasks" [] "Number of tasks that are waiting for I/O (procs_blocked in /proc/stat).";
    LOAD_AVERAGE: GAUGE "load_average" [minutes] "System load average over 1, 5 or 15 minutes.";
    PRESSURE_SECONDS: COUNTER "io_pressure_seconds_total" [tasks] "Seconds in which at least one task (some) or all non-idle tasks (full) waited for I/O, from /proc/pressure/io.";
    DIRTY_BYTES: GAUGE "page_cache_dirty_bytes" [] "Bytes in the page cache that are waiting to be written to storage.";
    WRITEBACK_BYTES: GAUGE "page_cache_writeback_bytes" [] "Bytes in the page cache that are being written to storage.";
    DISK_INFO: GAUGE "disk_info" [device, layer, rotational] "1 for each whole block device that has done I/O. layer is physical, loop, volume or memory.";
    DISK_OPERATIONS: COUNTER "disk_operations_total" [device, op] "Completed requests of a physical disk or loop device.";
    DISK_BYTES: COUNTER "disk_bytes_total" [device, op] "Bytes read or written by a physical disk or loop device.";
    DISK_OPERATION_SECONDS: COUNTER "disk_operation_seconds_total" [device, op] "Total duration in seconds of the completed requests of a physical disk or loop device, including queueing.";
    DISK_BUSY_SECONDS: COUNTER "disk_busy_seconds_total" [device] "Seconds in which a physical disk or loop device had a request in flight. The rate is iostat's %util, which does not prove saturation.";
    DISK_QUEUE_SECONDS: COUNTER "disk_queue_seconds_total" [device] "Seconds weighted by the number of requests in flight on a physical disk or loop device. The rate is the mean queue depth.";
    DISK_IN_FLIGHT: GAUGE "disk_requests_in_flight" [device] "Number of requests in flight on a physical disk or loop device.";
    VOLUME_OPERATIONS: COUNTER "volume_operations_total" [device, op] "Completed requests of a dm, md, multipath or memory device. Volumes have separate metrics so that a sum over disks does not count their requests twice.";
    VOLUME_BYTES: COUNTER "volume_bytes_total" [device, op] "Bytes read or written by a dm, md, multipath or memory device.";
    VOLUME_OPERATION_SECONDS: COUNTER "volume_operation_seconds_total" [device, op] "Total duration in seconds of the completed requests of a dm, md, multipath or memory device.";
    VOLUME_IN_FLIGHT: GAUGE "volume_requests_in_flight" [device] "Number of requests in flight on a dm, md, multipath or memory device.";
    RAID_SYNC_ACTION: GAUGE "raid_sync_action" [device, action] "1 while an md array runs the action: check, resync, recover, repair or reshape. For at most max_devices arrays.";
    NETWORK_INFO: GAUGE "network_info" [device, layer] "1 for each network interface that has had traffic. layer is physical, aggregate, stacked or virtual. A sum over the physical interfaces counts no traffic twice.";
    NETWORK_BYTES: COUNTER "network_bytes_total" [device, direction] "Bytes received or transmitted by a network interface. The loopback interface and interfaces without traffic are omitted.";
    NETWORK_SPEED: GAUGE "network_speed_bytes_per_second" [device] "Link speed of a network interface in bytes per second in each direction. Omitted if the driver reports no speed or a placeholder.";
    INFINIBAND_BYTES: COUNTER "infiniband_bytes_total" [device, port, direction] "Bytes received or transmitted by an RDMA port: InfiniBand, RoCE, iWARP, Omni-Path or EFA. Includes IPoIB traffic. A direction without a usable counter is omitted.";
    INFINIBAND_SPEED: GAUGE "infiniband_speed_bytes_per_second" [device, port] "Nominal rate of an RDMA port in bytes per second in each direction.";
}

/// Adds the node-wide series, and those of the block devices and links selected by `add_capped_series`.
pub fn collect_series(collector: &mut SeriesCollector, snapshot: &Snapshot, settings: &OutputSettings) {
    add_node_series(collector, &snapshot.sample);
    add_block_device_groups(collector, snapshot, settings);
    add_raid_series(collector, &snapshot.sample, settings);
    add_link_series(collector, snapshot, settings);
}

fn add_node_series(collector: &mut SeriesCollector, sample: &Sample) {
    if let Some(cpu) = sample.cpu.get() {
        for (mode, seconds) in cpu.iter_mode_seconds() {
            collector.add_series(CPU_SECONDS, [mode], seconds);
        }
        if cpu.logical_cpu_count > 0 {
            collector.add_series(LOGICAL_CPUS, [], cpu.logical_cpu_count);
        }
        collector.add_series(BLOCKED_TASKS, [], cpu.blocked_task_count);
    }
    if let Some(topology) = sample.topology.get() {
        collector.add_series(PHYSICAL_CORES, [], topology.physical_core_count);
    }
    if let Some(load) = sample.load.get() {
        collector.add_series(LOAD_AVERAGE, ["1"], load.one_minute);
        collector.add_series(LOAD_AVERAGE, ["5"], load.five_minutes);
        collector.add_series(LOAD_AVERAGE, ["15"], load.fifteen_minutes);
    }
    if let Some(pressure) = sample.pressure.get() {
        collector.add_series(PRESSURE_SECONDS, ["some"], pressure.get_partial_stall_seconds());
        collector.add_series(PRESSURE_SECONDS, ["full"], pressure.get_full_stall_seconds());
    }
    if let Some(memory) = sample.memory.get() {
        collector.add_series(DIRTY_BYTES, [], memory.dirty_bytes);
        collector.add_series(WRITEBACK_BYTES, [], memory.writeback_bytes);
    }
}

/// Returns whether `disk` is exported as `volume_*` rather than `disk_*`.
fn is_volume(disk: &BlockDevice) -> bool {
    matches!(disk.attributes.layer, DiskLayer::Volume | DiskLayer::Memory)
}

fn add_block_device_groups(collector: &mut SeriesCollector, snapshot: &Snapshot, settings: &OutputSettings) {
    let Some(disks) = snapshot.sample.disks.get() else { return };
    for (group_name, is_volume_group) in [("disks", false), ("volumes", true)] {
        let members = disks.iter().filter(|(_, disk)| is_volume(disk) == is_volume_group);
        let candidates = members.map(|(name, device)| CandidateDevice {
            name,
            device,
            byte_count: device.read.get_byte_count().saturating_add(device.write.get_byte_count()),
            request_count: device.read.count.total().saturating_add(device.write.count.total()),
        });
        collector.add_capped_series(
            group_name,
            ResourceKind::Disk,
            snapshot,
            settings,
            candidates,
            add_block_device_series,
        );
    }
}

fn add_block_device_series(collector: &mut SeriesCollector, name: &str, disk: &BlockDevice) {
    let to_seconds = |milliseconds: Counter| milliseconds.total() as f64 / 1e3;
    let rotational_label = match disk.attributes.is_rotational {
        Some(true) => "1",
        Some(false) => "0",
        None => "",
    };
    collector.add_series(DISK_INFO, [name, disk.attributes.layer.into(), rotational_label], true);
    let (count_metric, bytes_metric, seconds_metric) = if is_volume(disk) {
        collector.add_series(VOLUME_IN_FLIGHT, [name], disk.in_flight);
        (VOLUME_OPERATIONS, VOLUME_BYTES, VOLUME_OPERATION_SECONDS)
    } else {
        collector.add_series(DISK_IN_FLIGHT, [name], disk.in_flight);
        collector.add_series(DISK_BUSY_SECONDS, [name], to_seconds(disk.busy_ms));
        collector.add_series(DISK_QUEUE_SECONDS, [name], to_seconds(disk.weighted_busy_ms));
        (DISK_OPERATIONS, DISK_BYTES, DISK_OPERATION_SECONDS)
    };
    for (op, counters) in disk.iter_operations() {
        collector.add_series(count_metric, [name, op], counters.count.total());
        collector.add_series(seconds_metric, [name, op], to_seconds(counters.duration_ms));
        if matches!(op, "read" | "write") {
            collector.add_series(bytes_metric, [name, op], counters.get_byte_count());
        }
    }
}

fn add_raid_series(collector: &mut SeriesCollector, sample: &Sample, settings: &OutputSettings) {
    let Some(raid) = sample.raid.get() else { return };
    let actions = raid.iter_arrays().filter_map(|array| Some((&array.name, array.sync_action?)));
    for (name, action) in actions.take(settings.max_devices) {
        collector.add_series(RAID_SYNC_ACTION, [name, action], true);
    }
}

fn add_link_series(collector: &mut SeriesCollector, snapshot: &Snapshot, settings: &OutputSettings) {
    if let Some(interfaces) = snapshot.sample.net.get() {
        let candidates = interfaces.iter().map(|(name, link)| build_link_candidate(name, link));
        collector.add_capped_series(
            "interfaces",
            ResourceKind::Link,
            snapshot,
            settings,
            candidates,
            add_interface_series,
        );
    }
    if let Some(ports) = snapshot.sample.infiniband.get() {
        let candidates = ports.iter().map(|(name, link)| build_link_candidate(name, link));
        collector.add_capped_series("ports", ResourceKind::Link, snapshot, settings, candidates, add_port_series);
    }
}

fn build_link_candidate<'a>(name: &'a Arc<str>, link: &'a NetworkLink) -> CandidateDevice<'a, NetworkLink> {
    let bytes = link.get_last_byte_counts();
    let byte_count = bytes.read.saturating_add(bytes.write);
    CandidateDevice { name, device: link, byte_count, request_count: 0 }
}

fn add_interface_series(collector: &mut SeriesCollector, name: &str, link: &NetworkLink) {
    let bytes = link.get_byte_counts();
    collector.add_series(NETWORK_INFO, [name, link.attributes.layer.into()], true);
    collector.add_series(NETWORK_BYTES, [name, "receive"], bytes.read);
    collector.add_series(NETWORK_BYTES, [name, "transmit"], bytes.write);
    collector.add_series(NETWORK_SPEED, [name], get_nominal_speed(link));
}

/// Adds the series of the RDMA port `name`, which is `DEVICE/PORT` or `(other)`.
fn add_port_series(collector: &mut SeriesCollector, name: &str, link: &NetworkLink) {
    let (device, port) = name.split_once('/').unwrap_or((name, ""));
    let bytes = link.get_byte_counts();
    collector.add_series(INFINIBAND_BYTES, [device, port, "receive"], bytes.read);
    collector.add_series(INFINIBAND_BYTES, [device, port, "transmit"], bytes.write);
    collector.add_series(INFINIBAND_SPEED, [device, port], get_nominal_speed(link));
}

fn get_nominal_speed(link: &NetworkLink) -> Option<f64> {
    link.attributes.speed.map(|speed| speed.nominal_bytes_per_second)
}
