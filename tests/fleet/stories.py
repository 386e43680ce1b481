#!/usr/bin/env python3
"""Tests that a flood which harms other jobs causes one page, although the node's throughput rises. Requires root.

Each scenario runs real loads on a rig disk, through the daemon, Prometheus and Alertmanager with the packaged files.
"""

import argparse
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from rig_node import DISK_NAME, INSTANCE, RigNode
from stack import MonitoringStack, Notification, wait_until

VICTIM_JOB = 4701
FLOODING_JOB = 4999
# Provides the minute of history that a baseline needs, and a minute for `measure_load`.
BASELINE_SECONDS = 120
PAGE_TIMEOUT_SECONDS = 300
# Exceeds the timeout by Alertmanager's `group_interval`, which delays a second page for the same node.
FLOOD_SECONDS = PAGE_TIMEOUT_SECONDS + 135


@dataclass
class LoadMeasurement:
    """The means of the disk's and of `VICTIM_JOB`'s counters over one minute."""

    latency_ms: float
    node_bytes_per_second: float
    victim_bytes_per_second: float

    def __str__(self) -> str:
        return (
            f"latency {self.latency_ms:.1f} ms, node {self.node_bytes_per_second / 1e6:.2f} MB/s, "
            f"job {VICTIM_JOB} {self.victim_bytes_per_second / 1e6:.2f} MB/s"
        )


@dataclass
class FloodScenario:
    """A rig disk, its loads as options of `rig load`, and a check of the measurements before and during the flood."""

    disk_options: str
    victim_load: str
    victim_job_count: int
    flood_load: str
    expected_alert: str
    expected_regime: str
    check_measurements: Callable[[LoadMeasurement, LoadMeasurement], None]


def check_latency_rise(baseline: LoadMeasurement, flood: LoadMeasurement) -> None:
    """Fail unless the latency rose from about 11 ms to about 64 ms."""
    assert 9 < baseline.latency_ms < 15, f"expected about 11 ms before the flood, got {baseline}"
    assert 50 < flood.latency_ms < 80, f"expected about 64 ms during the flood, got {flood}"


def check_victim_loss(baseline: LoadMeasurement, flood: LoadMeasurement) -> None:
    """Fail unless `VICTIM_JOB` lost about 75% of its throughput."""
    loss_ratio = 1 - flood.victim_bytes_per_second / baseline.victim_bytes_per_second
    assert 0.65 < loss_ratio < 0.85, f"expected job {VICTIM_JOB} to lose about 75%, got {loss_ratio:.0%}"


SCENARIOS = {
    # Analysis jobs make small random reads. Their think time gives them 25% efficiency at a latency of 64 ms.
    "liverpool": FloodScenario(
        disk_options="--preset raid --units 4 --read-ms 10.5",
        victim_load="--think-ms 21",
        victim_job_count=4,
        flood_load="--jobs 21",
        expected_alert="IoregimeThroughputPerCoreDropped",
        expected_regime="iops",
        check_measurements=check_latency_rise,
    ),
    # With a longer think time, the jobs keep over half of their throughput, so only their lost time can page.
    "long-think-time": FloodScenario(
        disk_options="--preset raid --units 4 --read-ms 10.5",
        victim_load="--think-ms 70",
        victim_job_count=4,
        flood_load="--jobs 22",
        expected_alert="IoregimeJobsLosingTime",
        expected_regime="iops",
        check_measurements=check_latency_rise,
    ),
    # One job streams large blocks, and the flood takes most of the disk's bandwidth.
    "sas": FloodScenario(
        disk_options="--preset raid --read-ms 4 --mbps 20",
        victim_load="--size-kb 256 --think-ms 10",
        victim_job_count=1,
        flood_load="--size-kb 256 --jobs 7",
        expected_alert="IoregimeThroughputPerCoreDropped",
        expected_regime="bandwidth",
        check_measurements=check_victim_loss,
    ),
}


def measure_load(stack: MonitoringStack) -> LoadMeasurement:
    """Query Prometheus for the load in the last minute."""

    def query_rate(name: str, matchers: str = "") -> float:
        return stack.query_value(f"sum(rate(ioregime_{name}_total{{{matchers}}}[1m]))")

    return LoadMeasurement(
        latency_ms=1000 * query_rate("disk_operation_seconds") / query_rate("disk_operations"),
        node_bytes_per_second=query_rate("storage_bytes"),
        victim_bytes_per_second=query_rate("batch_job_bytes", f'jobid="{VICTIM_JOB}"'),
    )


def check_page_content(page: Notification, scenario: FloodScenario) -> None:
    """Fail unless `page` has only the expected alert, which names the node and the diagnosis and has HTTP links."""
    alert_names = [alert["labels"]["alertname"] for alert in page.alerts]
    assert alert_names == [scenario.expected_alert], f"expected only {scenario.expected_alert}, got {alert_names}"
    annotations = page.alerts[0]["annotations"]
    text = f"{annotations['summary']} {annotations['description']}"
    for pattern in (INSTANCE, scenario.expected_regime, "own[_ ]load", DISK_NAME, f"job {FLOODING_JOB}"):
        assert re.search(rf"\b{pattern}\b", text), f"expected {pattern} in the page, got {text!r}"
    for name in ("dashboard_url", "runbook_url"):
        assert re.match("https?://", annotations.get(name, "")), f"expected an HTTP URL as {name}, got {annotations}"


def test_flood_sends_one_page_with_diagnosis(stack: MonitoringStack, name: str) -> None:
    """Run the victims of the scenario `name` for `BASELINE_SECONDS`, and add its flood for `FLOOD_SECONDS`."""
    scenario = SCENARIOS[name]
    node = RigNode(stack, scenario.disk_options)
    for index in range(scenario.victim_job_count):
        node.start_load(VICTIM_JOB + index, scenario.victim_load)
    stack.start_servers([node.start_daemon()])
    time.sleep(BASELINE_SECONDS)
    baseline = measure_load(stack)
    print(f"{name}: before the flood: {baseline}", flush=True)
    assert not stack.notifications, f"expected no notification before the flood, got {stack.notifications}"

    start_time = time.monotonic()
    node.start_load(FLOODING_JOB, scenario.flood_load)
    time.sleep(90)
    flood = measure_load(stack)
    print(f"{name}: during the flood: {flood}", flush=True)

    remaining_seconds = start_time + PAGE_TIMEOUT_SECONDS - time.monotonic()
    wait_until(lambda: stack.list_pages(start_time), f"a page within {PAGE_TIMEOUT_SECONDS} s", remaining_seconds)
    page = stack.list_pages(start_time)[0]
    print(f"{name}: page after {page.received_at - start_time:.0f} s:\n{page.format_text()}", flush=True)
    check_page_content(page, scenario)

    time.sleep(start_time + FLOOD_SECONDS - time.monotonic())
    pages = stack.list_pages(start_time)
    assert pages == [page], f"expected one page in {FLOOD_SECONDS} s of flood, got {pages}"
    stack.assert_no_rule_failures()
    print(f"{name}: one page in {FLOOD_SECONDS} s", flush=True)
    # These checks come last, because a busy host, which adds to a rig disk's latency, can fail them alone.
    scenario.check_measurements(baseline, flood)
    assert flood.node_bytes_per_second > baseline.node_bytes_per_second, "expected the node's throughput to rise"


def main() -> None:
    """Run one scenario. There is no accelerated run, because the daemon reads the jobs only every 5 s."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=SCENARIOS)
    with MonitoringStack(speed=1) as stack:
        test_flood_sends_one_page_with_diagnosis(stack, parser.parse_args().scenario)


if __name__ == "__main__":
    main()
