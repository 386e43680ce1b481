"""The panels that several dashboards have. Each applies to the nodes that its dashboard selects."""

from grafana import DisplayUnit, Panel, build_stacked_regime_graph, build_stat, build_table
from promql import build_count_query, build_increase_query, build_rate_query
from regimes import SATURATED_OR_STALLED_MATCHER

SECONDS_PER_HOUR = 3600
IOWAIT_RATIO = f"""{build_rate_query("cpu_seconds_total", "job, instance", 'mode="iowait"')}
    / on (job, instance) ioregime_logical_cpus{{*}}"""
IOWAIT_CAVEAT = (
    "It falls when other tasks use the idle CPUs, and the kernel excludes most waits for Lustre, so a low value does "
    "not show that storage is healthy."
)

WAITING_TASKS_STAT = build_stat(
    "Waiting tasks",
    DisplayUnit.COUNT,
    "The recent mean number of tasks that wait for storage.",
    "sum(ioregime_waiting_tasks{*})",
)
LOST_CORE_HOURS_STAT = build_stat(
    "Core-hours lost",
    DisplayUnit.COUNT,
    "The allocated CPU time that batch jobs left unused while they waited for storage, in the whole time range and in "
    "all regimes.",
    f"{build_increase_query('batch_lost_cpu_seconds_total')} / {SECONDS_PER_HOUR}",
)
WAITING_TASKS_GRAPH = build_stacked_regime_graph(
    "Tasks waiting for storage",
    DisplayUnit.COUNT,
    "The mean number of tasks that wait for storage, by the regime of their node at the time.",
    build_rate_query("wait_seconds_total", "regime"),
)
LOST_CORE_HOURS_GRAPH = build_stacked_regime_graph(
    "Core-hours lost per hour",
    DisplayUnit.COUNT,
    "The number of allocated CPUs that batch jobs leave unused while they wait for storage. The part that unloaded "
    "storage would also cause counts as healthy.",
    build_rate_query("batch_lost_cpu_seconds_total", "regime"),
)
DELAYED_JOBS_TABLE = build_table(
    "Jobs that lost most",
    DisplayUnit.COUNT,
    "The 20 batch jobs that lost the most core-hours to saturated or stalled storage in the time range. Click an ID to "
    "open the job's dashboard.",
    f"""topk(20, {build_increase_query("batch_job_lost_cpu_seconds_total", "jobid", SATURATED_OR_STALLED_MATCHER)} > 0)
        / {SECONDS_PER_HOUR}""",
    value_column="core-hours",
)
FILE_SYSTEMS_TABLE = build_table(
    "Lustre file systems",
    DisplayUnit.COUNT,
    "The Lustre file systems that are mounted or served. Click a name to open the file system's dashboard.",
    "group by (fs) (ioregime_lustre_client_mounts{*} or ioregime_lustre_server_recovery_status{*})",
)


def build_alert_count_stat(alerts_query: str, presence_query: str) -> Panel:
    """Return the number of alerts of `alerts_query`, which is absent if it is 0 and `presence_query` has no data."""
    description = "The number of firing alerts, both critical alerts and warnings. The table below lists them."
    query = build_count_query(alerts_query, presence_query)
    return build_stat("Firing alerts", DisplayUnit.COUNT, description, query, is_fault_count=True)


def build_alerts_table(alerts_query: str, scope_description: str) -> Panel:
    """Return a table of the alerts of `alerts_query`, which `scope_description` describes in one sentence."""
    return build_table(
        "Alerts",
        DisplayUnit.COUNT,
        f"{scope_description} Click an alert's name to open its section of the runbook.",
        f"topk(50, group by (alertname, severity, instance, fs, resource, server) ({alerts_query}))",
    )


def build_conditions_table(selector: str) -> Panel:
    """Return a table of the series of ioregime_condition that `selector` selects."""
    return build_table(
        "Conditions",
        DisplayUnit.COUNT,
        "Current faults that give errors instead of slowness, such as an eviction or a full target, with the number of "
        "nodes that report each. `ioregime status` on such a node has the recommended action.",
        f"topk(50, count by (condition, resource) ({selector}))",
        value_column="nodes",
    )


def build_consumers_table(matchers: str = "*", node_filter: str = "") -> Panel:
    """Return a table of the top consumers on the nodes that `matchers` and the PromQL filter `node_filter` select."""
    # A job's name is moved to the label `jobid`, because only that column links to the job dashboard.
    jobs = f"""max by (instance, resource, consumer_kind, jobid) (label_join(
        ioregime_top_consumer_ratio{{{matchers}, consumer_kind="job"}} {node_filter}, "jobid", "", "consumer"))"""
    others = f"""max by (instance, resource, consumer_kind, consumer) (
        ioregime_top_consumer_ratio{{{matchers}, consumer_kind!="job"}} {node_filter})"""
    return build_table(
        "Top consumers",
        DisplayUnit.RATIO,
        "The jobs, users, services, containers and Lustre clients that currently cause at least a quarter of the load "
        "on a saturated resource.",
        f"topk(50, {jobs} or {others})",
        value_column="share",
    )
