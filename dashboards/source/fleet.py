"""The fleet dashboard: the regime, limiting resource, throughput and job efficiency of all nodes."""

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
from dashboard import GROUP_VARIABLE, build_dashboard, build_multi_value_variable
from grafana import (
    FLOOR_LEGEND,
    DisplayUnit,
    build_graph,
    build_regime_timeline,
    build_stacked_regime_graph,
    build_stat,
    build_table,
)
from promql import FIRING_ALERT_MATCHERS, REGIME_RANK, add_label, build_count_query, build_top_rate_query
from regimes import REGIME_RANKS, SATURATED_OR_STALLED_MATCHER, UNREACHABLE_REGIME

NODES = "ioregime_build_info{*}"
ALERTS = f"ALERTS{{{FIRING_ALERT_MATCHERS}}}"
IO_PRESSURE_RATIO = 'rate(ioregime_io_pressure_seconds_total{*, tasks="some"}[$__rate_interval])'
BYTES_PER_CORE = "instance:ioregime_bytes_per_core:rate1m{*}"
ACTIVE_BYTES_PER_CORE = f"{BYTES_PER_CORE} and {REGIME_RANK} > {REGIME_RANKS['idle']}"
WAITING_BYTES_PER_CORE = f"{BYTES_PER_CORE} and {REGIME_RANK} >= {REGIME_RANKS['latency']}"
MAX_RANK = f"max_over_time({REGIME_RANK}[$__range] @ end())"
# Sorts stalled nodes first, then saturated nodes (`client` is the lowest such rank), then the others. The mean rank,
# which is below 10, sorts the nodes within each class.
SEVERITY_SCORE = f"""10 * ({MAX_RANK} == bool {REGIME_RANKS["stalled"]})
    + 10 * ({MAX_RANK} >= bool {REGIME_RANKS["client"]})
    + avg_over_time({REGIME_RANK}[$__range] @ end())"""
# The same condition as in IoregimeAbsent, because "All" also matches the scrape jobs of other exporters.
UNREACHABLE_NODES = (
    'up{*} == 0 and on (job) (up{job="ioregime"} or last_over_time(ioregime_build_info{job=~"$job"}[1h]))'
)
USED_CPU_RATE = "rate(ioregime_batch_cpu_seconds_total{*}[$__rate_interval])"
ALLOCATED_CPU_RATE = "rate(ioregime_batch_allocated_cpu_seconds_total{*}[$__rate_interval])"

DASHBOARD = build_dashboard(
    name="fleet",
    description="The nodes that storage limits, and the limiting resource of each.",
    variables=[
        GROUP_VARIABLE,
        build_multi_value_variable(
            "member", "Group filter", 'label_values(ioregime_build_info{job=~"$job"}, $group)', all_pattern=".*"
        ),
        build_multi_value_variable(
            "instance", "Node", 'label_values(ioregime_build_info{job=~"$job", $group=~"$member"}, instance)'
        ),
    ],
    matchers='job=~"$job", instance=~"$instance", $group=~"$member"',
    alerts_query=ALERTS,
    rows=[
        [
            build_stat("Nodes", DisplayUnit.COUNT, "The number of nodes that report a regime.", f"count({NODES})"),
            build_stat(
                "Saturated or stalled",
                DisplayUnit.COUNT,
                "The number of nodes whose regime is saturated or stalled.",
                build_count_query(f"ioregime_regime_info{{*, {SATURATED_OR_STALLED_MATCHER}}}", NODES),
                is_fault_count=True,
            ),
            build_stat(
                "Unreachable",
                DisplayUnit.COUNT,
                "The number of nodes whose last scrape failed.",
                build_count_query(UNREACHABLE_NODES, NODES),
                is_fault_count=True,
            ),
            WAITING_TASKS_STAT,
            LOST_CORE_HOURS_STAT,
            build_alert_count_stat(ALERTS, NODES),
        ],
        [
            build_stacked_regime_graph(
                "Nodes by regime",
                DisplayUnit.COUNT,
                "The number of nodes in each regime. Nodes that Prometheus cannot scrape are counted as unreachable.",
                "count by (regime) (ioregime_regime_info{*}) or "
                + add_label(f"count({UNREACHABLE_NODES})", "regime", UNREACHABLE_REGIME),
            ),
            build_table(
                "Limiting resources",
                DisplayUnit.COUNT,
                "The resource and the cause in each node's current verdict. Investigate the highest count first.",
                """topk(50, count by (regime, cause, resource, server, scope) (
                    ioregime_regime_info{*, regime!~"idle|healthy"}))""",
                value_column="nodes",
            ),
            build_table(
                "Unreachable nodes",
                DisplayUnit.COUNT,
                "Nodes whose last scrape failed; the other tables omit them. Prometheus's Targets page has the error.",
                f"group by (instance, $group) ({UNREACHABLE_NODES})",
            ),
        ],
        [
            build_alerts_table(ALERTS, "The firing alerts of the whole cluster, whichever nodes are selected."),
            build_conditions_table("ioregime_condition{*}"),
            build_consumers_table(),
        ],
        [
            build_regime_timeline(
                "Regime by node",
                "The 30 nodes with the most severe regimes in the time range: stalled nodes first, then saturated "
                "nodes. Click a node to open its dashboard.",
                {"{{instance}}": f"{REGIME_RANK} and topk(30, {SEVERITY_SCORE})"},
                height=16,
            ).add_links("instance"),
            build_regime_timeline(
                "Most severe regime by $group",
                "The most severe regime in each group. If only one rack is saturated or stalled, check its switch.",
                {"{{$group}}": f"max by ($group) ({REGIME_RANK})"},
                height=16,
            ),
        ],
        "Waiting for storage",
        [
            WAITING_TASKS_GRAPH,
            build_graph(
                "iowait",
                DisplayUnit.RATIO,
                f"The share of a node's CPU time that is idle while a task waits for I/O. {IOWAIT_CAVEAT}",
                {"mean of the nodes": f"avg({IOWAIT_RATIO})", "maximum": f"max({IOWAIT_RATIO})"},
            ),
            build_graph(
                "I/O pressure",
                DisplayUnit.RATIO,
                "The share of the time in which at least one task of a node waits for I/O. The kernel must have "
                "pressure stall information enabled, and excludes most waits for Lustre.",
                {"mean of the nodes": f"avg({IO_PRESSURE_RATIO})", "maximum": f"max({IO_PRESSURE_RATIO})"},
            ),
        ],
        "Throughput per physical core",
        [
            build_graph(
                "Throughput per core and floor",
                DisplayUnit.BYTES_PER_SECOND,
                "Storage throughput per physical core, excluding cache hits. The floor is the throughput target per "
                "core, and applies only to nodes that wait for storage.",
                {
                    "median of nodes with I/O": f"quantile(0.5, {ACTIVE_BYTES_PER_CORE})",
                    "minimum of waiting nodes": f"min({WAITING_BYTES_PER_CORE})",
                    FLOOR_LEGEND: "max(ioregime_floor_per_core_bytes_per_second{*})",
                },
            ),
            build_graph(
                "Throughput per core by $group",
                DisplayUnit.BYTES_PER_SECOND,
                "The mean throughput per physical core of the nodes that are not idle.",
                {"{{$group}}": f"avg by ($group) ({ACTIVE_BYTES_PER_CORE})"},
            ),
            build_table(
                "Slowest nodes",
                DisplayUnit.BYTES_PER_SECOND,
                "The 20 nodes with the lowest throughput per core among those that currently wait for storage.",
                f"""bottomk(20, max by (instance, $group, regime, cause, resource) (
                    ({WAITING_BYTES_PER_CORE})
                    * on (job, instance) group_left (regime, cause, resource) ioregime_regime_info{{*}}))""",
                value_column="per core",
                is_ascending=True,
            ),
        ],
        "Resources",
        [
            build_graph(
                "Highest utilization",
                DisplayUnit.RATIO,
                "The share of the estimated capacity in use, for the most utilized resource of each kind. A resource "
                "counts once its capacity has been observed or configured.",
                {"{{kind}}": "max by (kind) (ioregime_resource_utilization_ratio{*})"},
            ),
            build_table(
                "Least headroom",
                DisplayUnit.RATIO,
                "The 20 most utilized resources. A Lustre target or an NFS mount is listed once, with the node that "
                "reports the highest utilization.",
                """topk(20, max by (instance, kind, resource) (
                    topk by (resource) (1, ioregime_resource_utilization_ratio{*, kind=~"ost|mdt|nfs"})
                    or ioregime_resource_utilization_ratio{*, kind!~"ost|mdt|nfs"}))""",
                value_column="utilization",
            ),
            FILE_SYSTEMS_TABLE,
        ],
        [
            build_graph(
                "Disk IOPS",
                DisplayUnit.OPERATIONS_PER_SECOND,
                "Completed requests per second, for the ten disks with the most requests in the time range.",
                {"{{instance}} {{device}}": build_top_rate_query("disk_operations_total", "instance, device")},
            ).add_links("instance"),
            build_graph(
                "Disk queue depth",
                DisplayUnit.COUNT,
                "The mean number of requests in flight, for the ten disks with the deepest queues in the time range.",
                {"{{instance}} {{device}}": build_top_rate_query("disk_queue_seconds_total", "instance, device")},
            ).add_links("instance"),
        ],
        "Jobs",
        [LOST_CORE_HOURS_GRAPH, DELAYED_JOBS_TABLE],
        [
            build_graph(
                "Job efficiency by $group",
                DisplayUnit.RATIO,
                "CPU time used divided by CPU time allocated. Group by node class, because in a mean over all classes "
                "the nodes with slow CPUs mask the efficiency loss of the fast nodes.",
                {"{{$group}}": f"sum by ($group) ({USED_CPU_RATE}) / (sum by ($group) ({ALLOCATED_CPU_RATE}) > 0)"},
            ),
            build_table(
                "Least efficient jobs",
                DisplayUnit.RATIO,
                "The 20 batch jobs with the lowest ratio of used to allocated CPU time in the last few seconds.",
                "bottomk(20, min by (instance, scheduler, jobid) (ioregime_batch_job_cpu_efficiency_ratio{*}))",
                value_column="efficiency",
                is_ascending=True,
            ),
        ],
    ],
)
