"""The job dashboard: whether storage held one batch job back, when, on which resource, and whose load that was."""

from common_panels import SECONDS_PER_HOUR
from dashboard import HIDDEN_VARIABLE, build_dashboard, build_variable
from grafana import (
    DisplayUnit,
    build_graph,
    build_mapped_stat,
    build_regime_timeline,
    build_stacked_regime_graph,
    build_stat,
    build_table,
)
from promql import build_alerts_query, build_increase_query, build_rate_query
from regimes import REGIME_COLOURS, SATURATED_OR_STALLED_MATCHER

# A job ID is untrusted text, and none of Grafana's formats escapes it for PromQL: the default format does not escape
# quotes, and Grafana interpolates a query twice. Queries therefore use only `matched_jobid`, in a raw string. That is
# the label value that equals `jobid`, unless it contains a backtick, or a `$` or `[` that could start a variable.
MATCHERS = 'job=~"$job", jobid=`${matched_jobid:raw}`'
VARIABLES = [
    {"type": "textbox", "name": "jobid", "label": "Job ID", "query": "", "current": {"text": "", "value": ""}},
    build_variable(
        "matched_jobid",
        "Matched job ID",
        'label_values({__name__=~"ioregime_(batch_job_cpu_seconds|lustre_job_bytes)_total", job=~"$job"}, jobid)',
        regex="/^(?=[^`$[]+$)${jobid:regex}$/",
        hide=HIDDEN_VARIABLE,
        skipUrlSync=True,
    ),
    # Has no `allValue`, so "All" expands to the job's nodes, and a query does not read the series of the whole fleet.
    build_variable(
        "nodes",
        "Nodes",
        f"label_values(ioregime_batch_job_cpu_seconds_total{{{MATCHERS}}}, instance)",
        multi=True,
        includeAll=True,
        current={"text": "All", "value": "$__all"},
        hide=HIDDEN_VARIABLE,
        skipUrlSync=True,
    ),
]
NODE_MATCHERS = 'job=~"$job", instance=~"$nodes"'
# One series for each node, at the times at which the job runs there.
RUNNING_NODES = "group by (job, instance) (ioregime_batch_job_cpu_seconds_total{*})"
WHILE_RUNNING = f"and on (job, instance) {RUNNING_NODES}"
LIMITING_VERDICTS = f"ioregime_regime_info{{{NODE_MATCHERS}, {SATURATED_OR_STALLED_MATCHER}}}"
# The servers of the Lustre targets that limit the job's nodes.
LIMITING_SERVERS = f"""instance_resource:ioregime_served:info{{job=~"$job"}}
    and on (resource) ({LIMITING_VERDICTS} {WHILE_RUNNING})"""

# The thresholds of `ioregime job`, from src/cluster/job/report.rs.
MIN_HELD_BACK_RATIO = 0.05
MIN_IO_BOUND_RATIO = 0.1
MIN_UNKNOWN_RATIO = 0.1
INTEGRATION_STEP_SECONDS = 30


def build_integral_query(gauge_query: str) -> str:
    """Return PromQL for the integral of the sum of `gauge_query` over the time range, in seconds."""
    return f"{INTEGRATION_STEP_SECONDS} * sum_over_time(sum({gauge_query})[$__range:{INTEGRATION_STEP_SECONDS}s])"


def build_loss_query(matchers: str, group_labels: str = "") -> str:
    """Return PromQL for the CPU seconds that the job lost in the regimes that `matchers` selects."""
    return build_increase_query("batch_job_lost_cpu_seconds_total", group_labels, matchers)


def build_delay_query(group_labels: str = "") -> str:
    """Return PromQL for the CPU seconds lost to saturation and stalls. It is absent only if no loss is measured."""
    healthy_loss = build_loss_query('regime="healthy"', group_labels)
    return f"({build_loss_query(SATURATED_OR_STALLED_MATCHER, group_labels)} or 0 * {healthy_loss})"


def build_bytes_query(operation: str) -> str:
    """Return PromQL for the bytes of `operation` on Lustre and on local disks."""
    lustre_bytes = build_increase_query("lustre_job_bytes_total", "fs", f'op="{operation}"')
    disk_bytes = build_increase_query("batch_job_bytes_total", matchers=f'op="{operation}"')
    return f"sum({lustre_bytes} or {disk_bytes})"


# As in `ioregime job`, the used plus the lost CPU time replaces an unknown allocation.
ALLOCATED_CPU_SECONDS = f"""({build_integral_query("ioregime_batch_job_allocated_cpus{*}")}
    or {build_increase_query("batch_job_cpu_seconds_total")} + {build_loss_query("")})"""
DELAY_RATIO = f"{build_delay_query()} / ({ALLOCATED_CPU_SECONDS} > 0)"
DELAY_RATE = build_rate_query("batch_job_lost_cpu_seconds_total", "job, instance", SATURATED_OR_STALLED_MATCHER)
OWN_IO_RATIO = f"""{build_loss_query('regime=~"idle|healthy|latency"')} / ({ALLOCATED_CPU_SECONDS} > 0)"""
UNKNOWN_VERDICTS = f'ioregime_regime_info{{{NODE_MATCHERS}, regime="unknown", cause!="warming_up"}} {WHILE_RUNNING}'
UNKNOWN_RATIO = f"{build_integral_query(UNKNOWN_VERDICTS)} / ({build_integral_query(RUNNING_NODES)})"
IS_KNOWN = """count(last_over_time(ioregime_batch_job_cpu_seconds_total{*}[$__range])
    or last_over_time(ioregime_lustre_job_bytes_total{*}[$__range]))"""
# The values are the keys of `OUTCOME_MAPPINGS`. `or` keeps the first alternative that has a value.
OUTCOME = f"""3 * group({DELAY_RATIO} >= {MIN_HELD_BACK_RATIO})
    or 2 * group({OWN_IO_RATIO} >= {MIN_IO_BOUND_RATIO})
    or 0 * group({UNKNOWN_RATIO} >= {MIN_UNKNOWN_RATIO})
    or 1 * group({OWN_IO_RATIO})
    or 0 * {IS_KNOWN}"""
OUTCOME_MAPPINGS = {
    "0": {"text": "Not measured", "color": REGIME_COLOURS["unknown"]},
    "1": {"text": "Not storage", "color": REGIME_COLOURS["healthy"]},
    "2": {"text": "I/O-bound", "color": REGIME_COLOURS["latency"]},
    "3": {"text": "Held back", "color": REGIME_COLOURS["stalled"]},
}

DASHBOARD = build_dashboard(
    name="job",
    description="Whether storage held one batch job back. Enter its ID, and set the time range to cover its run.",
    variables=VARIABLES,
    matchers=MATCHERS,
    alerts_query=build_alerts_query(own_matchers='instance=~"$nodes", instance!=""', shared_matchers='instance=""'),
    time_range="6h",
    rows=[
        [
            build_mapped_stat(
                "Outcome",
                f"Held back: the job lost at least {MIN_HELD_BACK_RATIO:.0%} of its CPU time to saturated or stalled "
                f"storage. I/O-bound: it spent at least {MIN_IO_BOUND_RATIO:.0%} in waits that unloaded storage would "
                "also cause. Not measured: its nodes cannot tell. Not storage: none of these. No data: the time range "
                "has no job with this ID. `ioregime job ID` gives the recommended action.",
                OUTCOME,
                [{"type": "value", "options": OUTCOME_MAPPINGS}],
            ),
            build_stat(
                "CPU time lost",
                DisplayUnit.RATIO,
                "The share of the allocated CPU time that the job lost to saturated or stalled storage.",
                f"clamp_max({DELAY_RATIO}, 1)",
            ),
            build_stat(
                "Core-hours lost",
                DisplayUnit.COUNT,
                "The CPU time that the job lost to saturated or stalled storage.",
                f"{build_delay_query()} / {SECONDS_PER_HOUR}",
            ),
            build_stat(
                "Read",
                DisplayUnit.BYTES,
                "The bytes read from Lustre and local disks. This is a lower bound; see the Throughput panel.",
                build_bytes_query("read"),
            ),
            build_stat(
                "Written",
                DisplayUnit.BYTES,
                "The bytes written to Lustre and local disks. This is a lower bound; see the Throughput panel.",
                build_bytes_query("write"),
            ),
            build_stat(
                "Nodes",
                DisplayUnit.COUNT,
                "The number of nodes on which the job ran in the time range.",
                "count(group by (instance) (last_over_time(ioregime_batch_job_cpu_seconds_total{*}[$__range])))",
            ),
        ],
        "When",
        [
            build_stacked_regime_graph(
                "CPUs lost to storage",
                DisplayUnit.COUNT,
                "The number of allocated CPUs that the job leaves unused while it waits for storage. The part that "
                "unloaded storage would also cause counts as healthy.",
                build_rate_query("batch_job_lost_cpu_seconds_total", "regime"),
            ),
            build_graph(
                "CPUs and waiting tasks",
                DisplayUnit.COUNT,
                "The allocated and the used CPUs, and the mean number of the job's tasks that wait for storage.",
                {
                    "allocated CPUs": "sum(ioregime_batch_job_allocated_cpus{*})",
                    "used CPUs": build_rate_query("batch_job_cpu_seconds_total", "jobid"),
                    "waiting tasks": build_rate_query("batch_job_wait_seconds_total", "jobid"),
                },
            ),
        ],
        "By what",
        [
            build_graph(
                "CPUs lost by limiting resource",
                DisplayUnit.COUNT,
                "The CPUs that the job loses to saturated or stalled storage, by the resource, the regime and the "
                "cause in the verdict of each of its nodes. The panel is empty if storage never held the job back.",
                {
                    "{{resource}}: {{regime}}, {{cause}}": f"""sum by (resource, regime, cause) ({LIMITING_VERDICTS}
                        * on (job, instance) group_left () {DELAY_RATE})"""
                },
            ),
            build_graph(
                "Top consumers of those resources",
                DisplayUnit.RATIO,
                "The share of the load that each top consumer has, on the job's nodes and on the servers of the Lustre "
                "targets that limit those nodes. The job itself can be among them.",
                {
                    "{{consumer_kind}} {{consumer}} on {{resource}}": f"""max by (consumer_kind, consumer, resource) (
                        ioregime_top_consumer_ratio{{job=~"$job"}}
                        and on (job, instance) ({RUNNING_NODES} or {LIMITING_SERVERS}))"""
                },
            ),
        ],
        "What it read and wrote",
        [
            build_graph(
                "Throughput",
                DisplayUnit.BYTES_PER_SECOND,
                "Lustre traffic counts while the job is among a server's top jobs, and requires jobid_var. Local disks "
                "require the cgroup I/O controller. NFS traffic is not counted.",
                {
                    "{{fs}} {{op}}": build_rate_query("lustre_job_bytes_total", "fs, op"),
                    "local disks {{op}}": build_rate_query("batch_job_bytes_total", "op"),
                },
            ),
            build_graph(
                "Requests",
                DisplayUnit.OPERATIONS_PER_SECOND,
                "The job's data and metadata requests per second, with the same limits as the throughput.",
                {
                    "{{fs}} {{op}}": build_rate_query("lustre_job_operations_total", "fs, op"),
                    "local disks {{op}}": build_rate_query("batch_job_operations_total", "op"),
                },
            ),
            build_table(
                "Lustre traffic",
                DisplayUnit.BYTES,
                "The job's bytes on each file system. Click a name to open the file system's dashboard.",
                build_increase_query("lustre_job_bytes_total", "fs, op"),
                value_column="bytes",
            ),
        ],
        "Its nodes",
        [
            build_regime_timeline(
                "Regime by node",
                "The regime while the job runs, for the 30 nodes on which it lost the most CPU time. Click a node to "
                "open its dashboard.",
                {
                    "{{instance}}": f"""instance:ioregime_regime:rank{{{NODE_MATCHERS}}} {WHILE_RUNNING}
                        and on (instance) topk(30, {build_delay_query("instance")})"""
                },
                height=12,
            ).add_links("instance"),
            build_table(
                "Core-hours lost by node",
                DisplayUnit.COUNT,
                "The 100 nodes on which the job lost the most CPU time to saturated or stalled storage.",
                f"topk(100, {build_delay_query('instance')}) / {SECONDS_PER_HOUR}",
                value_column="core-hours",
            ),
            build_graph(
                "Conditions on its nodes",
                DisplayUnit.COUNT,
                "The number of the job's nodes that report a fault that gives errors instead of slowness, such as an "
                "eviction or a full target.",
                {
                    "{{condition}}": f"""count by (condition) (
                        group by (instance, condition) (ioregime_condition{{{NODE_MATCHERS}}} {WHILE_RUNNING}))"""
                },
            ),
        ],
    ],
)
