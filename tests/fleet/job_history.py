#!/usr/bin/env python3
"""Tests `job` on a real Prometheus with a backfilled history, which has a counter reset, a gap and a reused job ID."""

import argparse
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from commands import check_run_time, fetch_json, print_text
from stack import MonitoringStack, is_ready, wait_until

# The ID and the node names contain characters that are special in PromQL strings and in regular expressions.
JOB_ID = '47"11\\.*é'
NODE_NAME_FORMAT = "n{}+(x).example:10469"
CPU_COUNT = 4
LOST_CPU_COUNT = 3
SCRAPE_SECONDS = 15
HOUR_SECONDS = 3600
READ_BYTES_PER_SECOND = 1 << 20

# Returns the value of a series at a number of seconds after the start of the job, or None if it has no sample.
SeriesFunction = Callable[[int], float | None]


@dataclass
class JobHistory:
    """A job that is held back from 25% to 75% of its run. On its first node, the daemon restarts at 50%."""

    start_time: int
    duration_seconds: int
    node_count: int

    def count_flood_seconds(self, seconds: int) -> int:
        """Return the time for which the job has been held back after `seconds` of its run."""
        return min(max(0, seconds - self.duration_seconds // 4), self.duration_seconds // 2)

    def is_flooded(self, seconds: int) -> bool:
        """Return whether the job is held back after `seconds` of its run."""
        return self.count_flood_seconds(seconds) > self.count_flood_seconds(seconds - 1)

    def compute_loss(self, seconds: int, has_restart: bool) -> float | None:
        """Return the counter of lost CPU time, which has no series while it is 0."""
        restart_seconds = self.duration_seconds // 2
        reset_seconds = self.count_flood_seconds(restart_seconds) if has_restart and seconds > restart_seconds else 0
        return LOST_CPU_COUNT * (self.count_flood_seconds(seconds) - reset_seconds) or None

    def format_series(self, name: str, function: SeriesFunction, **labels: str) -> str:
        """Format the samples of one series as OpenMetrics. No node is scraped from 60% to 65% of the run."""
        label_text = ",".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in labels.items())
        return "".join(
            f"ioregime_{name}{{{label_text}}} {value} {self.start_time + seconds}\n"
            for seconds in range(0, self.duration_seconds + 1, SCRAPE_SECONDS)
            if not 0.6 < seconds / self.duration_seconds < 0.65 and (value := function(seconds)) is not None
        )

    def iter_node_series(self, index: int) -> Iterator[str]:
        """Yield the series of the compute node `index`."""
        node = NODE_NAME_FORMAT.format(index)

        def format_job_series(name: str, function: SeriesFunction, **labels: str) -> str:
            return self.format_series(f"batch_job_{name}", function, instance=node, jobid=JOB_ID, **labels)

        yield format_job_series("allocated_cpus", lambda _: CPU_COUNT)
        yield format_job_series(
            "cpu_seconds_total",
            lambda seconds: CPU_COUNT * seconds - LOST_CPU_COUNT * self.count_flood_seconds(seconds),
        )
        yield format_job_series("wait_seconds_total", lambda seconds: self.compute_loss(seconds, index == 0) or 0)
        yield format_job_series("lost_cpu_seconds_total", lambda _: 0, regime="healthy")
        yield format_job_series(
            "lost_cpu_seconds_total", lambda seconds: self.compute_loss(seconds, index == 0), regime="iops"
        )
        for operation, rate in (("read", 1), ("write", 0)):
            yield format_job_series("bytes_total", (rate * READ_BYTES_PER_SECOND).__mul__, op=operation)
            yield format_job_series("operations_total", rate.__mul__, op=operation)

        def format_flood_series(name: str, value: float, **labels: str) -> str:
            return self.format_series(
                name,
                lambda seconds: value if self.is_flooded(seconds) else None,
                instance=node,
                kind="disk",
                resource="sda",
                **labels,
            )

        yield format_flood_series("regime_info", 1, regime="iops", cause="own_load", scope="node")
        yield format_flood_series("top_consumer_ratio", 0.8, consumer_kind="service", consumer="backup.service")


def start_prometheus(stack: MonitoringStack, histories: list[JobHistory]) -> None:
    """Start a Prometheus that has the samples of `histories`, and no scrape target."""
    with (stack.directory / "history.txt").open("w") as history_file:
        for history in histories:
            for index in range(history.node_count):
                history_file.writelines(history.iter_node_series(index))
        history_file.write("# EOF\n")
    backfill_command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=18h"]
    subprocess.run([*backfill_command, "history.txt", "data"], cwd=stack.directory, check=True, stdout=subprocess.PIPE)
    listen_flag = f"--web.listen-address={stack.prometheus_address}"
    stack.spawn_process("prometheus", "--config.file=/dev/null", "--storage.tsdb.path=data", listen_flag)
    wait_until(lambda: is_ready(stack.prometheus_address), "Prometheus to be ready", timeout_seconds=60)


def test_totals_match_history(stack: MonitoringStack, history: JobHistory) -> None:
    """Compare the report with the values that `history` defines."""
    print_text(stack, "job", JOB_ID)
    report = fetch_json(stack, "job", JOB_ID)
    assert (report["outcome"], report["has_earlier_run"], report["is_partial"]) == ("held_back", True, False), report
    assert len(report["nodes"]) == history.node_count
    step_seconds = report["resolution_seconds"]
    node_seconds = history.node_count * history.duration_seconds
    # A reset can hide at most one step of the counter's increase.
    loss_error = LOST_CPU_COUNT * node_seconds / 2 - report["lost_cpu_seconds"]
    assert -1 < loss_error <= LOST_CPU_COUNT * step_seconds, f"lost_cpu_seconds is {loss_error} below the history"
    assert abs(report["lost_cpu_ratio"] - LOST_CPU_COUNT / CPU_COUNT / 2) < 0.01, report["lost_cpu_ratio"]
    assert report["traffic"][0]["read_bytes"] == READ_BYTES_PER_SECOND * node_seconds, report["traffic"]
    (episode,) = report["episodes"]
    for key, fraction in (("start_ms", 0.25), ("end_ms", 0.75)):
        time_error = episode[key] / 1000 - history.start_time - fraction * history.duration_seconds
        assert abs(time_error) <= step_seconds, f"{key} of the episode differs from the history by {time_error} s"
    assert (episode["resource"], episode["top_consumers"][0]["name"]) == ("sda", "backup.service"), episode


def test_short_lookback_gives_partial_report_or_no_data(stack: MonitoringStack, history: JobHistory) -> None:
    """Search from the last eighth of the job, in which it lost nothing, and from after its end."""
    end_age_seconds = int(time.time()) - history.start_time - history.duration_seconds
    report = fetch_json(stack, "job", JOB_ID, "--since", f"{end_age_seconds + history.duration_seconds // 8}s")
    assert (report["outcome"], report["is_partial"], report["lost_cpu_seconds"]) == ("not_storage", True, 0), report
    assert fetch_json(stack, "job", JOB_ID, "--since", "1h")["outcome"] == "no_data"
    assert fetch_json(stack, "job", ".*")["outcome"] == "no_data"


def main() -> None:
    """Backfill a job that ended a day ago and an earlier job with the same ID, and check the report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=3, help="number of nodes of the job (default 3)")
    parser.add_argument("--hours", type=int, default=6, help="duration of the job (default 6)")
    parser.add_argument("--timed", action="store_true", help="also check the run time of the command")
    arguments = parser.parse_args()
    start_time = int(time.time()) - (24 + arguments.hours) * HOUR_SECONDS
    history = JobHistory(start_time, arguments.hours * HOUR_SECONDS, arguments.nodes)
    earlier_history = JobHistory(start_time - 3 * HOUR_SECONDS, HOUR_SECONDS, node_count=1)
    with MonitoringStack(speed=1) as stack:
        start_prometheus(stack, [earlier_history, history])
        test_totals_match_history(stack, history)
        test_short_lookback_gives_partial_report_or_no_data(stack, history)
        if arguments.timed:
            check_run_time(stack, "job", JOB_ID)


if __name__ == "__main__":
    main()
