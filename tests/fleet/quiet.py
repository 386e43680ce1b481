#!/usr/bin/env python3
"""Tests that harmless events on a node cause no page. Requires root.

Each scenario runs real loads on a rig disk, through the daemon, Prometheus and Alertmanager with the packaged files,
and checks in the metrics that its event occurred. `quiet_recordings.py` has the scenarios that need md or InfiniBand.
"""

import argparse
import time

from rig_node import INSTANCE, RIG_LINK, RigNode
from stack import MonitoringStack

# Serves 400 requests per second.
DISK_OPTIONS = "--preset raid --units 4 --read-ms 10"
# About 32 requests per second.
PACED_LOAD = "--think-ms 20"
SATURATING_LOAD = "--jobs 24"
LINK_MEGABITS = 100
BASELINE_SECONDS = 90
# Exceeds the 300 s within which a harmful event causes a page.
OBSERVATION_SECONDS = 360
BYTE_RATE_QUERY = "sum(rate(ioregime_storage_bytes_total[1m]))"


def check_minimum(stack: MonitoringStack, description: str, expression: str, minimum: float) -> None:
    """Print the value of the query `expression` with `description`, and fail if it is below `minimum`."""
    value = stack.query_value(expression)
    print(f"{description}: {value:.3g}", flush=True)
    assert value >= minimum, f"{description}: expected at least {minimum:g} from {expression}, got {value:g}"


def start_paced_job(node: RigNode) -> None:
    """Start job 1 with `PACED_LOAD` and the monitoring, and wait for `BASELINE_SECONDS`."""
    node.start_load(1, PACED_LOAD)
    node.stack.start_servers([node.start_daemon()])
    time.sleep(BASELINE_SECONDS)


def run_busy_jobs(node: RigNode) -> None:
    """Add seven jobs to the first. Together they use 60% of the disk's capacity, and each waits a third of its time."""
    start_paced_job(node)
    for job_id in range(2, 9):
        node.start_load(job_id, PACED_LOAD)
    time.sleep(OBSERVATION_SECONDS)
    check_minimum(node.stack, "busy: requests per second", "sum(rate(ioregime_disk_operations_total[5m]))", 200)
    check_minimum(node.stack, "busy: waiting jobs", "count(rate(ioregime_batch_job_wait_seconds_total[5m]) > 0.2)", 8)


def run_ending_job(node: RigNode) -> None:
    """Let the only job saturate the disk for two minutes. Then end it, and start a job with a far lower throughput."""
    start_paced_job(node)
    node.start_load(1, SATURATING_LOAD)
    time.sleep(120)
    check_minimum(node.stack, "job-end: saturated ratio", 'rate(ioregime_regime_seconds_total{regime="iops"}[1m])', 0.9)
    previous_byte_rate = node.stack.query_value(BYTE_RATE_QUERY)
    node.end_job(1)
    node.start_load(2, PACED_LOAD)
    time.sleep(OBSERVATION_SECONDS)
    check_minimum(node.stack, "job-end: throughput drop", f"1 - {BYTE_RATE_QUERY} / {previous_byte_rate}", 0.8)
    check_minimum(node.stack, "job-end: job 1 is absent", 'absent(ioregime_batch_job_allocated_cpus{jobid="1"})', 1)


def run_daemon_restart(node: RigNode) -> None:
    """Stop the daemon for two scrapes while the only job saturates the disk, which harms no other job."""
    start_paced_job(node)
    node.start_load(1, SATURATING_LOAD)
    time.sleep(60)
    node.stack.restart_daemon(INSTANCE, nominal_down_seconds=30)
    time.sleep(OBSERVATION_SECONDS)
    check_minimum(node.stack, "restart: failed scrape", "1 - min_over_time(up[10m])", 1)
    check_minimum(node.stack, "restart: counter resets", "max(resets(ioregime_regime_seconds_total[10m]))", 1)
    check_minimum(node.stack, "restart: saturated ratio", 'rate(ioregime_regime_seconds_total{regime="iops"}[5m])', 0.9)


def run_full_link(node: RigNode) -> None:
    """Let a second job fill the node's link with messages that are served from memory, as MPI does."""
    node.add_link(LINK_MEGABITS)
    start_paced_job(node)
    node.start_load(2, "--jobs 4 --size-kb 512", resource=RIG_LINK)
    time.sleep(OBSERVATION_SECONDS)
    utilization_query = 'max(avg_over_time(ioregime_resource_utilization_ratio{kind="link"}[5m]))'
    check_minimum(node.stack, "mpi: link utilization", utilization_query, 0.9)
    check_minimum(node.stack, "mpi: disk requests per second", "sum(rate(ioregime_disk_operations_total[5m]))", 20)


SCENARIOS = {"busy": run_busy_jobs, "job-end": run_ending_job, "restart": run_daemon_restart, "mpi": run_full_link}


def test_harmless_event_sends_no_page(stack: MonitoringStack, name: str) -> None:
    """Run the scenario `name`, and print the seconds that the node spent in each regime."""
    SCENARIOS[name](RigNode(stack, DISK_OPTIONS))
    regime_series = stack.run_query("round(increase(ioregime_regime_seconds_total[1h])) > 0")
    print(f"{name}:", ", ".join(f"{series['metric']['regime']} {series['value'][1]} s" for series in regime_series))
    pages = stack.list_pages(start_time=0)
    assert not pages, f"{name}: expected no page, got:\n" + "\n".join(page.format_text() for page in pages)
    pending_alerts = stack.run_query('ALERTS{severity="critical"}')
    assert not pending_alerts, f"{name}: expected no pending critical alert, got {pending_alerts}"
    stack.assert_no_rule_failures()
    print(f"{name}: no page", flush=True)


def main() -> None:
    """Run one scenario."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=SCENARIOS)
    with MonitoringStack(speed=1) as stack:
        test_harmless_event_sends_no_page(stack, parser.parse_args().scenario)


if __name__ == "__main__":
    main()
