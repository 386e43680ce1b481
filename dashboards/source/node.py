"""The node dashboard: the verdict of one node, and the measurements that support it."""

from common_panels import (
    DELAYED_JOBS_TABLE,
    FILE_SYSTEMS_TABLE,
    IOWAIT_CAVEAT,
    IOWAIT_RATIO,
    LOST_CORE_HOURS_GRAPH,
    LOST_CORE_HOURS_STAT,
    WAITING_TASKS_GRAPH,
    WAITING_TASKS_STAT,
    build_alert_count_stat,
    build_alerts_table,
    build_conditions_table,
    build_consumers_table,
)
from dashboard import build_dashboard, build_variable
from grafana import (
    FLOOR_LEGEND,
    DisplayUnit,
    build_graph,
    build_mapped_stat,
    build_regime_mappings,
    build_regime_timeline,
    build_stacked_regime_graph,
    build_stat,
    build_table,
)
from promql import REGIME_RANK, build_alerts_query, build_rate_query

ALERTS = build_alerts_query(own_matchers='instance="$instance"', shared_matchers='instance=""')


def build_mean_query(sum_counter: str, count_counter: str, group_labels: str) -> str:
    """Return PromQL for the rate of `sum_counter` divided by the rate of `count_counter`, where that is positive."""
    return f"{build_rate_query(sum_counter, group_labels)} / ({build_rate_query(count_counter, group_labels)} > 0)"


DASHBOARD = build_dashboard(
    name="node",
    description="The regime of one node, and the supporting measurements. The node's status page, on port 10469, "
    "has the recommended action.",
    variables=[build_variable("instance", "Node", 'label_values(ioregime_build_info{job=~"$job"}, instance)')],
    matchers='job=~"$job", instance="$instance"',
    alerts_query=ALERTS,
    rows=[
        [
            build_mapped_stat(
                "Current regime",
                "The node's regime at the last scrape.",
                f"max({REGIME_RANK})",
                build_regime_mappings(is_keyed_by_rank=True),
            ),
            WAITING_TASKS_STAT,
            build_stat(
                "Utilization",
                DisplayUnit.RATIO,
                "The share of the estimated capacity in use on the most utilized resource whose capacity is known.",
                "max(ioregime_resource_utilization_ratio{*})",
            ),
            build_stat(
                "Throughput per core",
                DisplayUnit.BYTES_PER_SECOND,
                "Storage throughput per physical core in the last minute, excluding cache hits.",
                "max(instance:ioregime_bytes_per_core:rate1m{*})",
            ),
            LOST_CORE_HOURS_STAT,
            build_alert_count_stat(ALERTS, "ioregime_build_info{*}"),
        ],
        [
            build_regime_timeline(
                "Regime",
                "The node's regime at each scrape.",
                {"{{instance}}": REGIME_RANK},
                height=4,
            )
        ],
        [
            build_table(
                "Verdict",
                DisplayUnit.SECONDS,
                "The resource that limits the node most, and the cause. If the scope is shared, other nodes can be "
                "affected too.",
                """max by (regime, cause, resource, server, scope, confidence) (ioregime_regime_info{*}
                    * on (job, instance) group_left ()
                    (ioregime_sample_timestamp_seconds{*} - ioregime_regime_start_timestamp_seconds{*}))""",
                value_column="duration",
            ),
            build_stacked_regime_graph(
                "Time in each regime",
                DisplayUnit.RATIO,
                "The fraction of time in each regime. The daemon counts every second, so regimes between two scrapes "
                "are included.",
                build_rate_query("regime_seconds_total", "regime"),
            ),
        ],
        [
            build_alerts_table(ALERTS, "The firing alerts of this node, and the critical alerts that name no node."),
            build_conditions_table("ioregime_condition{*}"),
            build_consumers_table(),
        ],
        "Waiting for storage",
        [
            WAITING_TASKS_GRAPH,
            build_graph(
                "iowait",
                DisplayUnit.RATIO,
                f"The share of the CPU time that is idle while a task waits for I/O. {IOWAIT_CAVEAT}",
                {"iowait": IOWAIT_RATIO},
            ),
            build_graph(
                "I/O pressure",
                DisplayUnit.RATIO,
                "The share of the time in which at least one task (some) or all non-idle tasks (full) wait for I/O. "
                "The kernel must have pressure stall information enabled, and excludes most waits for Lustre.",
                {"{{tasks}}": build_rate_query("io_pressure_seconds_total", "tasks")},
            ),
        ],
        [
            build_graph(
                "Throughput per core and floor",
                DisplayUnit.BYTES_PER_SECOND,
                "Storage throughput per physical core; the floor is its target. A drop is throughput below half of the "
                "baseline while jobs wait for storage.",
                {
                    "current": "instance:ioregime_bytes_per_core:rate1m{*}",
                    "baseline": "max(sum by (layer) (instance_layer:ioregime_usual_bytes_per_core:rate1m{*}))",
                    FLOOR_LEGEND: "ioregime_floor_per_core_bytes_per_second{*}",
                },
            ),
            build_graph(
                "Latency of degraded resources",
                DisplayUnit.SECONDS,
                "The current latency, and the baseline latency of similar requests without queueing. The panel is "
                "empty while no resource is degraded.",
                {
                    "{{resource}}": "ioregime_resource_latency_seconds{*}",
                    "{{resource}} baseline": "ioregime_resource_unloaded_latency_seconds{*}",
                },
            ),
            build_graph(
                "Resource utilization",
                DisplayUnit.RATIO,
                "The share of the estimated capacity in use; the rest is headroom. A resource appears while it is in "
                "use, once its capacity has been observed or configured.",
                {"{{resource}}": "ioregime_resource_utilization_ratio{*}"},
            ),
        ],
        "Jobs",
        [
            LOST_CORE_HOURS_GRAPH,
            DELAYED_JOBS_TABLE,
            build_graph(
                "Job efficiency",
                DisplayUnit.RATIO,
                "CPU time used divided by CPU time allocated, for all batch jobs and for the five least efficient.",
                {
                    "all jobs": build_mean_query(
                        "batch_cpu_seconds_total", "batch_allocated_cpu_seconds_total", "instance"
                    ),
                    "{{jobid}}": "bottomk(5, ioregime_batch_job_cpu_efficiency_ratio{*})",
                },
            ),
        ],
        "Lustre and NFS",
        [
            build_graph(
                "Throughput",
                DisplayUnit.BYTES_PER_SECOND,
                "Application throughput in excess of RPC throughput is served by the page cache.",
                {
                    "{{fs}} {{op}}, RPCs": build_rate_query("lustre_rpc_bytes_total", "fs, op"),
                    "{{fs}} {{op}}, applications": build_rate_query("lustre_client_bytes_total", "fs, op"),
                    "{{mountpoint}} {{op}}": build_rate_query("nfs_bytes_total", "mountpoint, op"),
                },
            ),
            build_graph(
                "RPC latency",
                DisplayUnit.SECONDS,
                "The mean latency of completed RPCs, so a stall appears as a gap. OST* is the aggregate of many OSTs.",
                {
                    "{{fs}}-{{target}}": build_mean_query(
                        "lustre_rpc_seconds_total", "lustre_rpcs_total", "fs, target"
                    ),
                    "{{mountpoint}}": build_mean_query("nfs_rpc_seconds_total", "nfs_rpcs_total", "mountpoint"),
                },
            ),
            build_graph(
                "RPCs outstanding",
                DisplayUnit.COUNT,
                "RPCs that are in flight or waiting for the connection. A constant count without throughput indicates "
                "a stall.",
                {"{{fs}}-{{target}}": "ioregime_lustre_rpcs_outstanding{*}"},
            ),
            FILE_SYSTEMS_TABLE,
        ],
        "Disks and links",
        [
            build_graph(
                "Disk throughput",
                DisplayUnit.BYTES_PER_SECOND,
                "The bytes read and written per second on physical disks and loop devices.",
                {"{{device}} {{op}}": build_rate_query("disk_bytes_total", "device, op")},
            ),
            build_graph(
                "Disk IOPS",
                DisplayUnit.OPERATIONS_PER_SECOND,
                "Completed requests per second. A constant rate with increasing latency indicates saturation.",
                {"{{device}}": build_rate_query("disk_operations_total", "device")},
            ),
            build_graph(
                "Disk queue depth",
                DisplayUnit.COUNT,
                "The mean number of requests in flight, which is iostat's aqu-sz. A queue that grows without more IOPS "
                "or throughput indicates saturation.",
                {"{{device}}": build_rate_query("disk_queue_seconds_total", "device")},
            ),
        ],
        [
            build_graph(
                "Disk latency",
                DisplayUnit.SECONDS,
                "The mean latency of completed requests, including queueing time.",
                {"{{device}}": build_mean_query("disk_operation_seconds_total", "disk_operations_total", "device")},
            ),
            build_graph(
                "Link utilization",
                DisplayUnit.RATIO,
                "All traffic on the link, divided by the link's reported speed.",
                {
                    "{{device}} {{direction}}": """rate(ioregime_network_bytes_total{*}[$__rate_interval])
                        / ignoring (direction) group_left () ioregime_network_speed_bytes_per_second{*}""",
                    "{{device}}/{{port}} {{direction}}": """rate(ioregime_infiniband_bytes_total{*}[$__rate_interval])
                        / ignoring (direction) group_left () ioregime_infiniband_speed_bytes_per_second{*}""",
                },
            ),
        ],
        "Canaries and the daemon",
        [
            build_graph(
                "Probe latency",
                DisplayUnit.SECONDS,
                "The mean duration of the small probes, and the age of a probe that is blocked.",
                {
                    "{{canary}} {{op}}": build_mean_query(
                        "canary_duration_seconds_sum", "canary_duration_seconds_count", "canary, op"
                    ),
                    "{{canary}} blocked": "ioregime_canary_stalled_seconds{*} > 0",
                },
            ),
            build_graph(
                "Stream throughput",
                DisplayUnit.BYTES_PER_SECOND,
                "The single-core throughput of the canary's last stream; the next panel shows its age. A gap means "
                "that the canary is failing or blocked.",
                {
                    "{{canary}} {{op}}": """ioregime_canary_stream_bytes_per_second{*}
                        unless on (job, instance, canary) ioregime_canary_success{*} == 0""",
                    FLOOR_LEGEND: "ioregime_floor_per_core_bytes_per_second{*}",
                },
            ),
            build_graph(
                "Stream age",
                DisplayUnit.SECONDS,
                "The time since the last stream. No stream runs while storage is saturated or stalled, so an age above "
                "stream_interval means that the stream throughput is outdated.",
                {
                    "{{canary}}": """ioregime_sample_timestamp_seconds{*}
                        - on (job, instance) group_right () ioregime_canary_stream_timestamp_seconds{*}"""
                },
            ),
            build_table(
                "Problems to fix",
                DisplayUnit.COUNT,
                "Unreadable sources, failing canaries, and tunables that differ from the profile. Run `ioregime check` "
                "for details.",
                """group by (source, state, canary, reason, parameter) (
                    ioregime_source_state{*, state!~"up|absent|unsupported"}
                    or ioregime_canary_failure{*} or ioregime_audit_mismatches{*} > 0)""",
            ),
        ],
    ],
)
