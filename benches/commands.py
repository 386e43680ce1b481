#!/usr/bin/env python3
"""Time the commands and HTTP endpoints on synthetic clients of three sizes, with `cat` of all files as a reference."""

import argparse
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nodes import (
    ExporterCommand,
    build_daemon_command,
    create_work_directory,
    print_table_header,
    print_table_row,
    request_url_path,
    wait_until_ready,
    write_tree,
)


class ClientSize(NamedTuple):
    """A `tools/mktree` preset and the multiplier for its OST count."""

    preset: str
    scale: int


CLIENT_SIZES = {
    "small": ClientSize("small", scale=1),
    "large": ClientSize("large", scale=1),
    "large × 10": ClientSize("large", scale=10),
}
REPETITION_COUNT = 5
RECORDING_SECONDS = 10


def measure_median_ms(action: Callable[[], object], delay_seconds: float = 0) -> float:
    """Return the median wall time of `action`, sleeping for `delay_seconds` before each call."""
    durations = []
    for _ in range(REPETITION_COUNT):
        time.sleep(delay_seconds)
        start_time = time.perf_counter()
        action()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations) * 1e3


def run_subcommand(command: ExporterCommand, *arguments: object) -> None:
    """Run `command` with `arguments`. Exit status 1 is accepted, because `audit` reports mismatches on these roots."""
    argv = [*command.argv, *map(str, arguments)]
    exit_status = subprocess.run(argv, capture_output=True, check=False).returncode
    if exit_status > 1:
        raise SystemExit(f"{' '.join(argv)} exited with status {exit_status}")


def read_children_cpu_ms() -> float:
    """Return the total CPU time of the child processes that have been reaped."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1e3


def measure_commands(program: Path, root: Path, work_directory: Path) -> dict[str, float]:
    """Return the duration in milliseconds of each operation on `root`, keyed by the title of its table row."""
    command = build_daemon_command(program, root, work_directory)
    cat_command = ["find", str(root), "-type", "f", "-exec", "cat", "{}", "+"]
    read_all_files = partial(subprocess.run, cat_command, stdout=subprocess.DEVNULL, check=True)
    durations_ms = {"`cat` of every file": measure_median_ms(read_all_files)}
    for subcommand in ("metrics", "check", "audit"):
        durations_ms[f"`{subcommand}`"] = measure_median_ms(partial(run_subcommand, command, subcommand))

    recording_path = work_directory / "recording"
    initial_cpu_ms = read_children_cpu_ms()
    run_subcommand(command, "record", recording_path, "--seconds", RECORDING_SECONDS)
    durations_ms[f"`record`, CPU for {RECORDING_SECONDS} s"] = read_children_cpu_ms() - initial_cpu_ms
    durations_ms["`replay` of that"] = measure_median_ms(partial(run_subcommand, command, "replay", recording_path))

    start_time = time.perf_counter()
    with subprocess.Popen(command.argv, stderr=subprocess.DEVNULL) as daemon:
        try:
            wait_until_ready(daemon, command.address)
            durations_ms["start, until ready"] = (time.perf_counter() - start_time) * 1e3
            # `delay_seconds` is one sample interval, so that the daemon serves no response from its cache.
            durations_ms["`status`"] = measure_median_ms(partial(run_subcommand, command, "status"), delay_seconds=1)
            for path in ("/metrics", "/api/v1/status", "/"):
                send_request = partial(request_url_path, command.address, path)
                durations_ms[f"`{path}`"] = measure_median_ms(send_request, delay_seconds=1)
        finally:
            daemon.terminate()
    return durations_ms


def main() -> None:
    """Measure each entry of `CLIENT_SIZES`, and print a Markdown table with one column per entry."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="path of a release build of ioregime")
    arguments = parser.parse_args()
    columns = []
    for size in CLIENT_SIZES.values():
        with tempfile.TemporaryDirectory(dir="/dev/shm") as root, create_work_directory() as work_directory:
            write_tree(size.preset, Path(root), size.scale)
            columns.append(measure_commands(arguments.program, Path(root), work_directory))
    print_table_header("ms", *CLIENT_SIZES)
    for title in columns[0]:
        print_table_row(title, *(f"{column[title]:.1f}" for column in columns))


if __name__ == "__main__":
    main()
