"""Runs `ioregime top` and `ioregime job` against the Prometheus of a `MonitoringStack`."""

import json
import statistics
import subprocess
import time
from typing import Any

from stack import BINARY_DIRECTORY, MonitoringStack

ENVIRONMENT = {"IOREGIME_CONFIG": "/dev/null", "TZ": "UTC"}
LINE_WIDTH = 80
# The limit on the median run time of each command.
MAX_COMMAND_SECONDS = 2


def build_command(stack: MonitoringStack, *arguments: str) -> list[str]:
    """Return the command line for the subcommand and its `arguments`."""
    return [str(BINARY_DIRECTORY / "ioregime"), *arguments, "--prometheus", f"http://{stack.prometheus_address}"]


def run_command(stack: MonitoringStack, *arguments: str, expected_status: int = 0) -> subprocess.CompletedProcess[str]:
    """Run the subcommand and its `arguments`, and fail unless it exits with `expected_status`."""
    command = build_command(stack, *arguments)
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=False)
    assert result.returncode == expected_status, f"{arguments}: expected exit status {expected_status}, got {result}"
    return result


def fetch_json(stack: MonitoringStack, *arguments: str) -> Any:
    """Return the document that the subcommand prints with --json."""
    return json.loads(run_command(stack, *arguments, "--json").stdout)


def print_text(stack: MonitoringStack, *arguments: str) -> str:
    """Print and return the text of the subcommand. Fail unless it is plain and fits in `LINE_WIDTH` columns."""
    text = run_command(stack, *arguments).stdout
    print(f"$ ioregime {' '.join(arguments)}\n{text}", flush=True)
    assert "\x1b" not in text, f"{arguments}: expected no escape sequence in a pipe"
    assert max(map(len, text.splitlines())) <= LINE_WIDTH, f"{arguments}: expected at most {LINE_WIDTH} columns"
    return text


def check_run_time(stack: MonitoringStack, *arguments: str) -> None:
    """Print the run times of five runs of the subcommand, and fail if the median reaches `MAX_COMMAND_SECONDS`."""
    durations = []
    for _ in range(5):
        start_time = time.monotonic()
        run_command(stack, *arguments)
        durations.append(time.monotonic() - start_time)
    median_seconds = statistics.median(durations)
    print(f"{' '.join(arguments)}: median {median_seconds:.2f} s, maximum {max(durations):.2f} s", flush=True)
    assert median_seconds < MAX_COMMAND_SECONDS, f"{arguments}: the median exceeds {MAX_COMMAND_SECONDS} s"
