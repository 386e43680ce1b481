#!/usr/bin/env python3
"""Tests `top` and `job` on the simulated fleet and a real Prometheus, during a flood and with a dead server."""

import argparse
import os
import pty
import select
import signal
import subprocess
import time
from pathlib import Path

from commands import ENVIRONMENT, build_command, check_run_time, fetch_json, print_text, run_command
from stack import FleetSimulator, MonitoringStack, wait_until

FLOODED_TARGET = "scratch-OST0003"
FLOODING_JOB = "9001"
# A job on seven nodes with four CPUs each.
VICTIM_JOB = "5001"
VICTIM_CPU_COUNT = 28
SERVER_COUNT = 9
# In the simulator, a flood leaves a job this share of its speed.
FLOODED_SPEED_RATIO = 0.156
# The daemon's detection and its reads of the jobs take up to this long, in which a loss is not yet counted.
ACCOUNTING_DELAY_SECONDS = 15
SAMPLE_PERIOD_SECONDS = 2
WARM_UP_SECONDS = 20
STATE_TIMEOUT_SECONDS = 120


def count_busy_clients(node_count: int) -> int:
    """Return the number of simulated clients that run a job, which is all except every tenth."""
    return sum(index % 10 != 0 for index in range(node_count - SERVER_COUNT))


def test_healthy_fleet_has_no_cause(stack: MonitoringStack, node_count: int) -> None:
    """Check the answers before any fault."""
    overview = fetch_json(stack, "top")
    assert (overview["node_count"], overview["causes"]) == (node_count, []), f"expected no cause, got {overview}"
    assert "Storage was not the cause" in print_text(stack, "job", VICTIM_JOB)
    assert "There is no data for job" in print_text(stack, "job", FLOODING_JOB)


def test_flood_is_one_row_with_flooding_job(stack: MonitoringStack, node_count: int) -> None:
    """Check that `top` names the flooded target, its server, its victims and the flooding job."""

    def summarize_causes() -> list[object]:
        return [
            (
                cause["resources"],
                cause["server_node"],
                cause["victim_count"],
                [consumer["name"] for consumer in cause["top_consumers"]],
                FLOODING_JOB in [job["jobid"] for job in cause["top_jobs"]],
            )
            for cause in fetch_json(stack, "top")["causes"]
        ]

    expected = [([FLOODED_TARGET], "oss0", count_busy_clients(node_count), [FLOODING_JOB], True)]
    try:
        wait_until(lambda: summarize_causes() == expected, f"the causes {expected}", STATE_TIMEOUT_SECONDS)
    finally:
        text = print_text(stack, "top")
    rows = [line for line in text.splitlines() if FLOODED_TARGET in line]
    assert len(rows) == 1 and "oss0" in rows[0] and FLOODING_JOB in rows[0], f"expected one complete row, got {rows}"


def test_victim_has_loss_and_flooding_job(stack: MonitoringStack, flood_start_time: float) -> None:
    """Compare the victim's loss with the simulated loss since the Unix time `flood_start_time`."""
    print_text(stack, "job", VICTIM_JOB)
    report = fetch_json(stack, "job", VICTIM_JOB)
    assert report["outcome"] == "held_back", f"expected the outcome held_back, got {report}"
    (episode,) = report["episodes"]
    consumers = [consumer["name"] for consumer in episode["top_consumers"]]
    assert (episode["resource"], episode["node"], consumers) == (FLOODED_TARGET, "oss0", [FLOODING_JOB]), episode
    flood_seconds = report["end_ms"] / 1000 - flood_start_time
    counted_seconds = report["lost_cpu_seconds"] / (VICTIM_CPU_COUNT * (1 - FLOODED_SPEED_RATIO))
    print(f"the reported loss equals {counted_seconds:.0f} s of the flood's {flood_seconds:.0f} s", flush=True)
    assert 0.9 * (flood_seconds - ACCOUNTING_DELAY_SECONDS) < counted_seconds < 1.1 * flood_seconds


def test_job_known_only_to_servers_is_its_own_cause(stack: MonitoringStack) -> None:
    """Check the report of the flooding job, which runs on no simulated node."""
    assert "this job had" in print_text(stack, "job", FLOODING_JOB)
    report = fetch_json(stack, "job", FLOODING_JOB)
    assert report["outcome"] == "not_measured" and report["traffic"][0]["written_bytes"] > 0, report


def test_loss_is_complete_after_flood(
    stack: MonitoringStack, simulator: FleetSimulator, flood_start_time: float
) -> None:
    """End the flood, and check that the victim's loss in all regimes reaches the simulated loss."""
    simulator.send_command("heal")
    flood_seconds = time.time() - flood_start_time
    tolerance_seconds = 0.05 * flood_seconds + 2 * SAMPLE_PERIOD_SECONDS

    def fetch_counted_seconds() -> float:
        lost_seconds: float = sum(fetch_json(stack, "job", VICTIM_JOB)["lost_cpu_seconds_by_regime"].values())
        return lost_seconds / (VICTIM_CPU_COUNT * (1 - FLOODED_SPEED_RATIO))

    wait_until(
        lambda: abs(fetch_counted_seconds() - flood_seconds) < tolerance_seconds,
        f"a loss that equals the flood's {flood_seconds:.0f} s",
        STATE_TIMEOUT_SECONDS,
    )


def test_dead_server_is_one_row(stack: MonitoringStack, simulator: FleetSimulator) -> None:
    """Stop a server with eight targets, and check that both commands name it."""
    simulator.send_command("kill oss1")

    def is_server_reported() -> bool:
        overview = fetch_json(stack, "top")
        causes = [(cause["regime"], cause["server_node"], len(cause["resources"])) for cause in overview["causes"]]
        return causes == [("stalled", "oss1", 8)] and overview["down_nodes"] == ["oss1"]

    def is_stall_reported() -> bool:
        episodes = fetch_json(stack, "job", VICTIM_JOB)["episodes"]
        return any((episode["regime"], episode["node"]) == ("stalled", "oss1") for episode in episodes)

    try:
        wait_until(is_server_reported, "one stalled row for oss1", STATE_TIMEOUT_SECONDS)
        wait_until(is_stall_reported, "a stalled episode on oss1", STATE_TIMEOUT_SECONDS)
    finally:
        print_text(stack, "top")
        print_text(stack, "job", VICTIM_JOB)


def test_clients_without_three_servers_are_one_row(stack: MonitoringStack, simulator: FleetSimulator) -> None:
    """Stop all five servers of `archive`, and check that `top` names the file system instead of each server."""
    simulator.send_command("heal")
    simulator.send_command("kill archive-OST")

    def list_resources() -> list[list[str]]:
        return [cause["resources"] for cause in fetch_json(stack, "top")["causes"]]

    try:
        wait_until(lambda: list_resources() == [["archive"]], "one row for archive", STATE_TIMEOUT_SECONDS)
    finally:
        print_text(stack, "top")


def test_top_refreshes_on_terminal(stack: MonitoringStack) -> None:
    """Check that `top` clears a terminal twice, and then exits with 0 on SIGINT."""
    primary_descriptor, secondary_descriptor = pty.openpty()
    stack.callback(os.close, primary_descriptor)
    stack.callback(os.close, secondary_descriptor)
    process = stack.enter_context(
        subprocess.Popen(build_command(stack, "top"), env=ENVIRONMENT, stdout=secondary_descriptor)
    )
    stack.callback(process.kill)
    output = bytearray()

    def has_two_screens() -> bool:
        if select.select([primary_descriptor], [], [], 0)[0]:
            output.extend(os.read(primary_descriptor, 1 << 16))
        return output.count(b"\x1b[H\x1b[J") >= 2

    wait_until(has_two_screens, "the second screen of top", timeout_seconds=60)
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=30) == 0, f"expected exit status 0 after SIGINT, got {process.returncode}"


def test_unavailable_prometheus_is_error(stack: MonitoringStack) -> None:
    """Suspend and then kill Prometheus, and check that both commands exit with 2."""
    commands = [("top",), ("job", VICTIM_JOB)]
    stack.prometheus_process.send_signal(signal.SIGSTOP)
    for command in commands:
        assert "timed out" in run_command(stack, *command, "--timeout", "1s", expected_status=2).stderr
    stack.prometheus_process.kill()
    stack.prometheus_process.wait()
    for command in commands:
        assert "Connection refused" in run_command(stack, *command, expected_status=2).stderr


def main() -> None:
    """Run the tests in sequence. At speed 1, also check the run times of the commands."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help="number of simulated nodes (default 1000)")
    parser.add_argument("--speed", type=float, default=1, help="divisor of the scrape and rule intervals")
    parser.add_argument("--flood-seconds", type=float, default=180, help="minimum duration of the flood (default 180)")
    parser.add_argument("--html", type=Path, help="write the victim's HTML report to this file")
    arguments = parser.parse_args()
    is_real_time = arguments.speed == 1
    with MonitoringStack(arguments.speed) as stack:
        # With 1s, a client completes about one request per sample on the flooded target, and its verdict alternates.
        simulator = stack.start_simulator(arguments.nodes, sample_period=f"{SAMPLE_PERIOD_SECONDS}s")
        stack.start_servers(simulator.targets)
        time.sleep(WARM_UP_SECONDS)
        stack.sleep_scaled_seconds(60)
        test_healthy_fleet_has_no_cause(stack, arguments.nodes)

        flood_start_time = time.time()
        simulator.send_command(f"flood {FLOODED_TARGET}")
        time.sleep(arguments.flood_seconds)
        test_flood_is_one_row_with_flooding_job(stack, arguments.nodes)
        test_victim_has_loss_and_flooding_job(stack, flood_start_time)
        test_job_known_only_to_servers_is_its_own_cause(stack)
        if is_real_time:
            check_run_time(stack, "top")
            check_run_time(stack, "job", VICTIM_JOB)

        test_loss_is_complete_after_flood(stack, simulator, flood_start_time)
        test_dead_server_is_one_row(stack, simulator)
        if is_real_time:
            check_run_time(stack, "top")
        if arguments.html:
            run_command(stack, "job", VICTIM_JOB, "--html", str(arguments.html))
        test_clients_without_three_servers_are_one_row(stack, simulator)
        test_top_refreshes_on_terminal(stack)
        test_unavailable_prometheus_is_error(stack)


if __name__ == "__main__":
    main()
