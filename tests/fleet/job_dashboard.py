#!/usr/bin/env python3
"""Tests the job dashboard on a backfilled history: it agrees with `ioregime job`, and a job ID stays text."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from commands import fetch_json
from job_history import CPU_COUNT, HOUR_SECONDS, READ_BYTES_PER_SECOND, JobHistory, start_prometheus
from panels import DashboardSession, load_dashboard
from stack import MonitoringStack

OUTCOME_TEXTS = {
    "held_back": "Held back",
    "io_bound": "I/O-bound",
    "not_measured": "Not measured",
    "not_storage": "Not storage",
}
# `increase` extrapolates by half a scrape interval, and the allocation is integrated in steps of 30 s.
RELATIVE_TOLERANCE = 0.02
# The jobs end with the dashboard's time range, because a backfilled series has no staleness marker at its end.
END_TIME = int(time.time())


@dataclass
class SteadyJob(JobHistory):
    """A job on one node that constantly loses `loss_ratio` of its CPU time in `regime`, and uses `used_ratio`."""

    jobid: str
    expected_outcome: str
    regime: str = "iops"
    loss_ratio: float = 0.5
    used_ratio: float = 0.25
    has_allocation: bool = True

    def iter_node_series(self, index: int) -> Iterator[str]:
        """Yield the series of the job and of its node."""
        node = {"job": "ioregime", "instance": f"node-{self.jobid.encode().hex()}.example"}

        def format_counter(name: str, rate: float, **labels: str) -> str:
            job_labels = node | labels | {"jobid": self.jobid}
            return self.format_series(f"batch_job_{name}_total", lambda seconds: rate * seconds, **job_labels)

        yield self.format_series("build_info", lambda _: 1, **node)
        yield self.format_series("regime_info", lambda _: 1, regime=self.regime, **node)
        yield format_counter("cpu_seconds", self.used_ratio * CPU_COUNT)
        yield format_counter("bytes", READ_BYTES_PER_SECOND, op="read")
        yield format_counter("lost_cpu_seconds", 0, regime="healthy")
        yield format_counter("lost_cpu_seconds", self.loss_ratio * CPU_COUNT, regime=self.regime)
        if self.has_allocation:
            yield self.format_series("batch_job_allocated_cpus", lambda _: CPU_COUNT, jobid=self.jobid, **node)


def open_job_dashboard(stack: MonitoringStack, jobid: str) -> DashboardSession:
    """Load the job dashboard with `jobid` in its text box."""
    return DashboardSession(stack, load_dashboard("ioregime-job"), {"jobid": jobid}, END_TIME)


def test_headline_figures_match_job_command(stack: MonitoringStack, job: SteadyJob) -> None:
    """Compare the dashboard's outcome and totals with the report of `ioregime job`."""
    report = fetch_json(stack, "job", job.jobid)
    session = open_job_dashboard(stack, job.jobid)
    assert report["outcome"] == job.expected_outcome, f"job {job.jobid}: expected {job.expected_outcome}, got {report}"
    outcome = session.fetch_stat("Outcome")
    assert outcome == OUTCOME_TEXTS[job.expected_outcome], f"{job}: the dashboard shows the outcome {outcome}"
    expected_values = {
        "CPU time lost": report["lost_cpu_ratio"],
        "Core-hours lost": report["lost_cpu_seconds"] / HOUR_SECONDS,
        "Read": report["traffic"][0]["read_bytes"],
        "Nodes": 1,
    }
    for title, expected in expected_values.items():
        actual = session.fetch_stat(title)
        is_close = isinstance(actual, float) and math.isclose(actual, expected, rel_tol=RELATIVE_TOLERANCE)
        assert is_close, f"job {job.jobid}, {title}: expected {expected}, got {actual}"


def test_unmatched_job_id_gives_no_data(stack: MonitoringStack, jobid: str) -> None:
    """Run every query of the dashboard for `jobid`. A query that Prometheus rejects raises an exception."""
    results = open_job_dashboard(stack, jobid).run_all_queries()
    locations = [result.query.location for result in results if result.has_data]
    assert locations == ["ioregime job: variable job"], f"job {jobid!r}: expected no data, got data in {locations}"


def main() -> None:
    """Backfill jobs on both sides of each threshold, and jobs whose IDs contain PromQL or Grafana syntax."""
    run = (END_TIME - HOUR_SECONDS, HOUR_SECONDS, 1)
    jobs = [
        SteadyJob(*run, "1", "held_back", loss_ratio=0.055),
        SteadyJob(*run, "2", "not_storage", loss_ratio=0.045),
        SteadyJob(*run, "3", "io_bound", regime="latency", loss_ratio=0.11),
        SteadyJob(*run, "4", "not_storage", regime="latency", loss_ratio=0.09),
        SteadyJob(*run, "5", "not_measured", regime="unknown"),
        SteadyJob(*run, "6", "held_back", loss_ratio=0.045, has_allocation=False),
        SteadyJob(*run, "47\"11\\.*é' slot1@n/2#2}", "held_back", regime="stalled"),
    ]
    excluded_jobs = [SteadyJob(*run, jobid, "held_back") for jobid in ("1`, job=`ioregime", '$jobid"`', "[[job]]")]
    with MonitoringStack(speed=1) as stack:
        start_prometheus(stack, [*jobs, *excluded_jobs])
        for job in jobs:
            test_headline_figures_match_job_command(stack, job)
        for jobid in ["", ".*", "1|2", '1", job="ioregime', *(job.jobid for job in excluded_jobs)]:
            test_unmatched_job_id_gives_no_data(stack, jobid)
    print(f"the job dashboard agrees with `ioregime job` on {len(jobs)} jobs")


if __name__ == "__main__":
    main()
