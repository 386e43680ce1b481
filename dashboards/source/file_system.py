"""The file system dashboard: one Lustre file system, as measured by its clients and by its servers."""

from common_panels import build_alert_count_stat, build_alerts_table, build_conditions_table, build_consumers_table
from dashboard import GROUP_VARIABLE, build_dashboard, build_variable
from grafana import FLOOR_LEGEND, DisplayUnit, build_graph, build_stacked_regime_graph, build_stat, build_table
from promql import add_label, build_alerts_query, build_count_query, build_rate_query
from regimes import SATURATED_OR_STALLED_MATCHER, SATURATED_OR_STALLED_REGIMES

ALERTS = build_alerts_query(own_matchers='fs="$fs"', shared_matchers='fs="", instance=""')
CLIENTS = "ioregime_lustre_client_mounts{*}"
DEGRADED_IMPORTS = f"ioregime_resource_info{{*, {SATURATED_OR_STALLED_MATCHER}}}"
DATA_OPERATIONS_MATCHER = 'op=~"read|write"'
# Excludes maintenance RPCs, and the operations that an MDS serves in queues other than `mdt`.
METADATA_OPERATIONS_MATCHER = 'op!~"ping|connect|disconnect|statfs|set_info|quotactl|cancel|close|readpage|read|write"'
FILE_SYSTEM_SELECTOR = '{__name__=~"ioregime_lustre_(client_mounts|server_recovery_status)", job=~"$job"}'
# One series for each saturated or stalled target. `or` keeps the first match, so the ranks are in descending order.
TARGETS_BY_MOST_SEVERE_REGIME = " or on (resource) ".join(
    f'group by (regime, resource) (resource:ioregime_troubled:nodes{{*, regime="{regime}"}})'
    for regime in reversed(SATURATED_OR_STALLED_REGIMES)
)
# PromQL filters that select only the canaries that probe the selected file system, or only the servers that serve it.
CANARY_FILTER = "and on (job, instance, canary) ioregime_canary_storage_info{*}"
SERVER_FILTER = "and on (job, instance) ioregime_lustre_server_recovery_status{*}"
STREAM_AGE = f"""ioregime_sample_timestamp_seconds{{job=~"$job"}}
    - on (job, instance) group_right () ioregime_canary_stream_timestamp_seconds{{job=~"$job"}} {CANARY_FILTER}"""


def build_client_latency_query(group_labels: str, matchers: str) -> str:
    """Return PromQL for the mean latency of the clients' RPCs that match `matchers`, by `group_labels`."""
    total_seconds = f"sum by ({group_labels}) (target_op:ioregime_lustre_rpc_seconds:rate1m{{*, {matchers}}})"
    rpc_count = f"sum by ({group_labels}) (target_op:ioregime_lustre_rpcs:rate1m{{*, {matchers}}})"
    return f"{total_seconds} / ({rpc_count} > 0)"


def build_service_latency_query(queue: str, *operation_matchers: str) -> str:
    """Return PromQL for the mean queueing time plus the mean service time of the requests in `queue`.

    Service statistics have no `fs` label, so the result covers every file system on the selected servers.
    """

    def build_service_rate_query(counter: str, *extra_matchers: str) -> str:
        matchers = ", ".join(['job=~"$job"', f'queue="{queue}"', *extra_matchers])
        return f"sum(rate(ioregime_lustre_service_{counter}_total{{{matchers}}}[$__rate_interval]) {SERVER_FILTER})"

    wait_seconds = build_service_rate_query("wait_seconds")
    request_count = build_service_rate_query("requests")
    operation_seconds = build_service_rate_query("operation_seconds", *operation_matchers)
    operation_count = build_service_rate_query("operations", *operation_matchers)
    return f"{wait_seconds} / ({request_count} > 0) + {operation_seconds} / ({operation_count} > 0)"


def build_used_ratio_query(capacity_kind: str, free_gauge: str, total_gauge: str) -> str:
    """Return PromQL for the used fraction of each target, with `capacity_kind` in the label `of`."""
    used_ratio = f"1 - ioregime_lustre_server_{free_gauge}{{*}} / (ioregime_lustre_server_{total_gauge}{{*}} > 0)"
    return add_label(used_ratio, "of", capacity_kind)


USED_RATIOS = f"""{build_used_ratio_query("space", "available_bytes", "size_bytes")}
    or {build_used_ratio_query("inodes", "free_inodes", "inodes")}"""

DASHBOARD = build_dashboard(
    name="file system",
    description="The targets, canaries and jobs of a Lustre file system, as measured by all its clients and servers.",
    variables=[build_variable("fs", "File system", f"label_values({FILE_SYSTEM_SELECTOR}, fs)"), GROUP_VARIABLE],
    matchers='job=~"$job", fs="$fs"',
    alerts_query=ALERTS,
    rows=[
        [
            build_stat(
                "Clients",
                DisplayUnit.COUNT,
                "The number of nodes with the daemon that mount the file system.",
                f"count({CLIENTS})",
            ),
            build_stat(
                "Affected clients",
                DisplayUnit.COUNT,
                "The number of clients that report a saturated or stalled target.",
                build_count_query(f"group by (job, instance) ({DEGRADED_IMPORTS})", CLIENTS),
                is_fault_count=True,
            ),
            build_stat(
                "Saturated or stalled targets",
                DisplayUnit.COUNT,
                "The number of targets that at least one client reports as saturated or stalled.",
                build_count_query(f"group by (resource) ({DEGRADED_IMPORTS})", CLIENTS),
                is_fault_count=True,
            ),
            build_stat(
                "Total throughput",
                DisplayUnit.BYTES_PER_SECOND,
                "The bytes that the clients with the daemon read and wrote per second in the last minute.",
                "sum(target_op:ioregime_lustre_rpc_bytes:rate1m{*})",
            ),
            build_stat(
                "Fullest target",
                DisplayUnit.RATIO,
                "The highest used fraction of space or inodes on any target. This needs the daemon on the servers.",
                f"max({USED_RATIOS})",
            ),
            build_alert_count_stat(ALERTS, CLIENTS),
        ],
        [
            build_stacked_regime_graph(
                "Degraded targets",
                DisplayUnit.COUNT,
                "The number of saturated or stalled targets. Each target is counted once, in the most severe regime "
                "that any client reports.",
                f"count by (regime) ({TARGETS_BY_MOST_SEVERE_REGIME})",
            ),
            build_table(
                "Currently degraded targets",
                DisplayUnit.COUNT,
                "Saturated or stalled targets, with the number of clients that report each. The table does not depend "
                "on the number of OSTs.",
                f"topk(50, count by (resource, server, regime) ({DEGRADED_IMPORTS}))",
                value_column="clients",
            ),
            build_table(
                "Lost connections",
                DisplayUnit.COUNT,
                "Imports in an abnormal state, with the server that the clients are trying to connect to.",
                "topk(50, count by (resource, server) (ioregime_lustre_import_lost{*}))",
                value_column="clients",
            ),
        ],
        [
            build_alerts_table(
                ALERTS,
                "The firing alerts of this file system, and the critical alerts that name no file system or node.",
            ),
            build_conditions_table('ioregime_condition{job=~"$job", resource=~"$fs-(OST|MDT)[0-9a-f]+"}'),
            build_consumers_table('job=~"$job"', SERVER_FILTER),
        ],
        "Client and server latency",
        [
            build_graph(
                "Data latency: clients and servers",
                DisplayUnit.SECONDS,
                "If client latency increases and server latency does not, the delay is in the network: check for a "
                "saturated link. The service time includes the bulk transfer, and the OST read time does not.",
                {
                    "clients": build_client_latency_query("fs", DATA_OPERATIONS_MATCHER),
                    "servers, queueing and service": build_service_latency_query("ost_io"),
                    "OST reads": """
                        sum(rate(ioregime_lustre_server_operation_seconds_total{*, op="read"}[$__rate_interval]))
                        / (sum(rate(ioregime_lustre_server_operations_total{*, op="read"}[$__rate_interval])) > 0)""",
                },
            ),
            build_graph(
                "Metadata latency: clients and servers",
                DisplayUnit.SECONDS,
                "Excludes housekeeping RPCs, lock cancellations, closes and directory reads. An increasing difference "
                "indicates a network delay. A constant difference may not, because the servers also count other file "
                "systems and clients that run no daemon.",
                {
                    "clients": build_client_latency_query(
                        "fs", f'target=~"MDT[0-9a-f*]+", {METADATA_OPERATIONS_MATCHER}'
                    ),
                    "servers, queueing and service": build_service_latency_query("mdt", METADATA_OPERATIONS_MATCHER),
                },
            ),
            build_graph(
                "OST latency by client $group",
                DisplayUnit.SECONDS,
                "The mean over the clients of each client's median OST latency. A rack with higher latency than the "
                "others has a saturated or failing uplink.",
                {"{{$group}}": 'avg by ($group) (ioregime_lustre_median_latency_seconds{*, kind="ost"})'},
            ),
        ],
        "Targets",
        [
            build_graph(
                "Throughput",
                DisplayUnit.BYTES_PER_SECOND,
                "Throughput as measured by the clients and by the servers, which also count clients without a daemon.",
                {
                    "{{op}}, clients": "sum by (op) (target_op:ioregime_lustre_rpc_bytes:rate1m{*})",
                    "{{op}}, servers": build_rate_query("lustre_server_bytes_total", "op"),
                },
            ),
            build_graph(
                "Busiest targets",
                DisplayUnit.BYTES_PER_SECOND,
                "The ten targets with the highest throughput, as measured by their servers.",
                {"{{target}}": f"topk(10, {build_rate_query('lustre_server_bytes_total', 'target, instance')})"},
            ).add_links("instance"),
            build_graph(
                "Slowest targets",
                DisplayUnit.SECONDS,
                "The ten targets with the highest latency, as measured by their clients. Above lustre.max_targets, the "
                "OSTs are aggregated as OST*, and only degraded OSTs are shown individually.",
                {
                    "{{target}}": f"topk(10, {build_client_latency_query('target', DATA_OPERATIONS_MATCHER)})",
                    "{{resource}}, degraded": """topk(10, avg by (resource) (
                        ioregime_resource_latency_seconds{job=~"$job", kind="ost", resource=~"$fs-OST[0-9a-f]+"}))""",
                },
            ),
            build_table(
                "Fullest targets",
                DisplayUnit.RATIO,
                "The used fraction of space and of inodes. A nearly full OST is slow, and a target without free inodes "
                "cannot create files.",
                f"topk(20, max by (target, instance, of) ({USED_RATIOS}))",
                value_column="used",
            ),
        ],
        "Jobs, as measured by the servers",
        [
            build_graph(
                "Top jobs by bytes",
                DisplayUnit.BYTES_PER_SECOND,
                "The ten jobs with the highest throughput in job_stats, which requires jobid_var on the clients.",
                {"{{jobid}}": f"topk(10, {build_rate_query('lustre_job_bytes_total', 'jobid')})"},
            ).add_links("jobid"),
            build_graph(
                "Top jobs by requests",
                DisplayUnit.OPERATIONS_PER_SECOND,
                "The ten jobs with the highest total rate of data and metadata requests.",
                {"{{jobid}}": f"topk(10, {build_rate_query('lustre_job_operations_total', 'jobid')})"},
            ).add_links("jobid"),
        ],
        "Canaries",
        [
            build_graph(
                "Probe latency",
                DisplayUnit.SECONDS,
                "The median over the nodes of the mean probe duration.",
                {
                    "{{canary}} {{op}}": f"""quantile by (canary, op) (0.5,
                        instance_canary_op:ioregime_canary_duration_seconds:mean2m{{job=~"$job"}} {CANARY_FILTER})"""
                },
            ),
            build_graph(
                "Stream throughput",
                DisplayUnit.BYTES_PER_SECOND,
                "The single-core throughput of the last stream, as the median over the nodes whose canary succeeds.",
                {
                    "{{canary}} {{op}}": f"""quantile by (canary, op) (0.5,
                        ioregime_canary_stream_bytes_per_second{{job=~"$job"}} {CANARY_FILTER}
                        unless on (job, instance, canary) ioregime_canary_success{{job=~"$job"}} == 0)""",
                    FLOOR_LEGEND: 'max(ioregime_floor_per_core_bytes_per_second{job=~"$job"})',
                },
            ),
            build_graph(
                "Stream age",
                DisplayUnit.SECONDS,
                "The time since the last stream. No stream runs while storage is saturated or stalled, so an age above "
                "stream_interval means that the stream throughput is outdated.",
                {
                    "{{canary}} median": f"quantile by (canary) (0.5, {STREAM_AGE})",
                    "{{canary}} oldest": f"max by (canary) ({STREAM_AGE})",
                },
            ),
            build_graph(
                "Failing canaries",
                DisplayUnit.COUNT,
                "The number of nodes on which the last probe failed or is blocked.",
                {"{{canary}}": f'sum by (canary) (1 - ioregime_canary_success{{job=~"$job"}} {CANARY_FILTER})'},
            ),
        ],
    ],
)
