#!/usr/bin/env python3
"""Injects faults into the simulated fleet, checks that each causes one page, and measures Prometheus's resource use."""

import argparse
import statistics
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from panels import run_dashboard_queries
from stack import FleetSimulator, MonitoringStack


@dataclass
class InjectedFault:
    """A simulator command, and the page that it must cause. The page's summary must contain `expected_subject`.

    Its description must contain `expected_diagnosis`.
    """

    command: str
    expected_alert: str
    expected_subject: str
    expected_diagnosis: str
    timeout_seconds: int = 180


class RuleGroup(NamedTuple):
    """A group in the rules file, and its evaluation interval."""

    name: str
    interval_seconds: float


BASIC_FAULTS = [
    InjectedFault("freeze scratch-OST0003", "IoregimeTargetStalled", "scratch-OST0003", "cause no_response"),
    InjectedFault("kill oss1", "IoregimeServerStalled", "10.0.1.11@tcp", "cannot reach the server oss1"),
    InjectedFault("kill mds0", "IoregimeTargetStalled", "scratch-MDT0000", "cannot reach the server mds0"),
]
FULL_RUN_FAULTS = [
    *BASIC_FAULTS,
    InjectedFault("flood scratch-OST000c", "IoregimeTargetSlow", "scratch-OST000c", "job 9001", timeout_seconds=300),
    InjectedFault("freeze archive-OST0021", "IoregimeTargetStalled", "archive-OST0021", "cause no_response"),
]
# Exceeds the time after which the affected clients would fire IoregimeThroughputPerCoreDropped without suppression.
FAULT_DURATION_SECONDS = 300
FAILOVER_DURATION_SECONDS = 95
EVALUATION_POLL_INTERVAL_SECONDS = 7
# The limit on the 95th percentile of a rule group's evaluation time, as a fraction of the group's interval.
MAX_EVALUATION_FRACTION = 0.1
MAX_QUERY_SECONDS = 1


class RuleEvaluationRecorder:
    """Records the duration of each evaluation of each rule group, from a thread that runs until `stack` exits."""

    def __init__(self, stack: MonitoringStack) -> None:
        # The inner key is the timestamp of the evaluation, so that an evaluation that is polled twice counts once.
        self.durations_by_group: dict[RuleGroup, dict[str, float]] = {}
        stop_event = threading.Event()
        thread = threading.Thread(target=self.poll_rule_groups, args=(stack, stop_event))
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop_event.set)

    def poll_rule_groups(self, stack: MonitoringStack, stop_event: threading.Event) -> None:
        """Record each group's last evaluation every `EVALUATION_POLL_INTERVAL_SECONDS` until `stop_event` is set."""
        while not stop_event.wait(EVALUATION_POLL_INTERVAL_SECONDS):
            for group in stack.call_api("rules", type="record")["groups"]:
                durations = self.durations_by_group.setdefault(RuleGroup(group["name"], group["interval"]), {})
                durations[group["lastEvaluation"]] = group["evaluationTime"]

    def report_durations(self) -> list[str]:
        """Print the evaluation times, and return a message for each group that reaches `MAX_EVALUATION_FRACTION`."""
        failures = []
        for group, durations_by_timestamp in self.durations_by_group.items():
            durations = sorted(durations_by_timestamp.values())
            p95_seconds = durations[len(durations) * 95 // 100]
            print(
                f"{group.name}, every {group.interval_seconds} s: median {statistics.median(durations):.2f} s, "
                f"95th percentile {p95_seconds:.2f} s, maximum {durations[-1]:.2f} s, {len(durations)} evaluations"
            )
            limit_seconds = MAX_EVALUATION_FRACTION * group.interval_seconds
            if p95_seconds >= limit_seconds:
                failures.append(f"rule group {group.name}: p95 duration {p95_seconds:.2f} s, limit {limit_seconds:g} s")
        return failures


def print_resource_usage(stack: MonitoringStack, node_count: int, elapsed_seconds: float) -> None:
    """Print the series per node, and Prometheus's peak memory and mean CPU use over `elapsed_seconds`."""
    _timestamp, scraped_series = stack.run_query("avg(scrape_samples_scraped)")[0]["value"]
    stored_series = stack.sum_prometheus_metric("prometheus_tsdb_head_series") / node_count
    status = Path(f"/proc/{stack.prometheus_process.pid}/status").read_text()
    peak_gib = int(status.split("VmHWM:")[1].split()[0]) / 2**20
    mean_cores = stack.sum_prometheus_metric("process_cpu_seconds_total") / elapsed_seconds
    print(f"series per node: {float(scraped_series):.0f} scraped, {stored_series:.0f} including rules and past faults")
    print(f"Prometheus over {elapsed_seconds / 60:.0f} min: peak {peak_gib:.2f} GiB, mean {mean_cores:.2f} cores")


def report_slowest_query(stack: MonitoringStack) -> list[str]:
    """Print the slowest dashboard query, and return a message if it reaches `MAX_QUERY_SECONDS`.

    The duration of a query is the median of three runs, because other processes on the machine can delay one run.
    """
    runs = [run_dashboard_queries(stack, {"instance": "node0001", "fs": "scratch"}) for _ in range(3)]
    median_seconds = {
        results[0].query: statistics.median(result.duration_seconds for result in results) for results in zip(*runs)
    }
    slowest_query = max(median_seconds, key=lambda query: median_seconds[query])
    max_seconds = median_seconds[slowest_query]
    print(f"slowest query: {max_seconds:.2f} s, {slowest_query.location}")
    if max_seconds >= MAX_QUERY_SECONDS:
        return [f"query of {slowest_query.location}: median duration {max_seconds:.2f} s, limit {MAX_QUERY_SECONDS} s"]
    return []


def simulate_failover(stack: MonitoringStack, simulator: FleetSimulator) -> None:
    """Stop one server for `FAILOVER_DURATION_SECONDS`, then wait 120 nominal seconds for a resulting page."""
    simulator.send_command("kill oss0")
    stack.sleep_scaled_seconds(FAILOVER_DURATION_SECONDS)
    simulator.send_command("heal")
    stack.sleep_scaled_seconds(120)


def test_injected_fault_fires_one_alert_and_resolves(
    stack: MonitoringStack, simulator: FleetSimulator, fault: InjectedFault, nominal_seconds: float
) -> None:
    """Inject `fault` until a page is sent and for at least `nominal_seconds`, then remove the fault."""
    start_time = time.monotonic()
    simulator.send_command(fault.command)
    page = stack.wait_for_page(fault.expected_alert, "firing", start_time, fault.timeout_seconds)
    time.sleep(max(0, start_time + nominal_seconds / stack.speed - time.monotonic()))
    summaries = [alert["annotations"]["summary"] for alert in page.alerts]
    assert len(summaries) == 1, f"{fault.command}: expected one alert in the page, got {summaries}"
    assert fault.expected_subject in summaries[0], f"expected {fault.expected_subject} in the summary {summaries[0]!r}"
    annotations = page.alerts[0]["annotations"]
    print(f"  {annotations['description']}", flush=True)
    for expected in (fault.expected_diagnosis, "Next step: "):
        assert expected in annotations["description"], f"expected {expected!r} in the description of {annotations}"
    for name in ("dashboard_url", "runbook_url"):
        assert annotations[name].startswith("http://"), f"expected an HTTP link as {name} in {annotations}"
    other_alerts = stack.run_query(f'ALERTS{{alertstate="firing", alertname!="{fault.expected_alert}"}}')
    assert not other_alerts, f"{fault.command}: expected only {fault.expected_alert} to fire, got {other_alerts}"
    simulator.send_command("heal")
    stack.wait_for_page(fault.expected_alert, "resolved", time.monotonic(), nominal_seconds=240)


def main() -> None:
    """Test each fault in sequence. At speed 1, also check the rule evaluation and query times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help="number of simulated nodes (default 1000)")
    parser.add_argument(
        "--speed", type=float, default=1, help="divisor of all durations; above 1, only the pages are checked"
    )
    parser.add_argument("--brief", action="store_true", help="inject three faults, each only until a page is sent")
    arguments = parser.parse_args()
    is_real_time = arguments.speed == 1
    is_full_run = is_real_time and not arguments.brief
    with MonitoringStack(arguments.speed) as stack:
        simulator = stack.start_simulator(arguments.nodes, sample_period="2s" if is_real_time else "1s")
        stack.start_servers(simulator.targets)
        start_time = time.monotonic()
        evaluation_recorder = RuleEvaluationRecorder(stack)
        stack.sleep_scaled_seconds(90)
        # The daemon's detection time is not scaled, so a failover differs from a stall only at speed 1.
        if is_full_run:
            simulate_failover(stack, simulator)
        assert not stack.notifications, f"expected no notification before the faults, got {stack.notifications}"

        faults = FULL_RUN_FAULTS if is_full_run else BASIC_FAULTS
        fault_seconds = 0 if arguments.brief else FAULT_DURATION_SECONDS
        for fault in faults:
            test_injected_fault_fires_one_alert_and_resolves(stack, simulator, fault, fault_seconds)

        if is_real_time:
            print_resource_usage(stack, arguments.nodes, time.monotonic() - start_time)
        performance_failures = []
        if arguments.speed <= 1:
            performance_failures = evaluation_recorder.report_durations() + report_slowest_query(stack)
        firing = [notification for notification in stack.notifications if notification.status == "firing"]
        assert len(firing) == len(faults), f"expected {len(faults)} firing notifications, got {firing}"
        stack.assert_no_rule_failures()
        print(f"{len(faults)} faults caused {len(firing)} pages")
        assert not performance_failures, "; ".join(performance_failures)


if __name__ == "__main__":
    main()
