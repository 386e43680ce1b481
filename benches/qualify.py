#!/usr/bin/env python3
"""Check the throughput that `ioregime qualify` reports.

checks:
  capped   agrees with fio within 5% on three bandwidth-limited disks of `tools/rig`
  fastest  reaches 95% of fio's throughput on the disk that contains DIRECTORY
  nodes    divides one disk's throughput evenly, within 10%, among up to three nodes
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from nodes import create_rig_disk, print_table_header, print_table_row, run_json_command

# "write" precedes "read", because the read pass reads the files that the write pass creates.
DIRECTIONS = ("write", "read")
BANDWIDTH_LIMITS_MBPS = (10, 40, 120)
REPETITION_COUNT = 11
NODE_COUNT = 3


class ThroughputComparison(NamedTuple):
    """The bytes per second of all streams according to `qualify` and to fio, keyed by direction."""

    qualify: dict[str, float]
    fio: dict[str, float]


def run_fio(directory: Path, stream_count: int, file_bytes: int) -> dict[str, float]:
    """Write and then read `stream_count` files in `directory`, and return the total bytes per second by direction."""
    options = [f"--directory={directory}", f"--numjobs={stream_count}", f"--size={file_bytes}", "--bs=64k"]
    options += ["--end_fsync=1", "--name=fio", "--invalidate=1", "--group_reporting", "--output-format=json"]
    throughput = {
        direction: run_json_command("fio", f"--rw={direction}", *options)["jobs"][0][direction]["bw_bytes"]
        for direction in DIRECTIONS
    }
    for path in directory.glob("fio.*"):
        path.unlink()
    return throughput


def compare_with_fio(program: Path, directory: Path, *options: str) -> ThroughputComparison:
    """Run `qualify` with `options` in `directory`, then fio with the same stream count and file size."""
    row = run_json_command(program, "qualify", directory, "--json", *options)["rows"][0]
    return ThroughputComparison(
        qualify={direction: row[direction]["bytes_per_second"] for direction in DIRECTIONS},
        fio=run_fio(directory, row["streams"], row["file_bytes"]),
    )


def report_comparisons(disk_name: str, comparisons: list[ThroughputComparison]) -> list[float]:
    """Print the medians of `comparisons` as a table row, and return the median ratio to fio for each direction."""
    cells = []
    ratios = []
    for direction in DIRECTIONS:
        mb_per_second = statistics.median(comparison.qualify[direction] for comparison in comparisons) / 1e6
        ratio = statistics.median(
            comparison.qualify[direction] / comparison.fio[direction] for comparison in comparisons
        )
        cells += [f"{mb_per_second:.1f}", f"{ratio:.3f}"]
        ratios.append(ratio)
    print_table_row(disk_name, *cells)
    return ratios


def check_limited_disks(program: Path) -> bool:
    """Return whether `qualify` is within 5% of fio on a disk with each of `BANDWIDTH_LIMITS_MBPS`."""
    ratios = []
    for limit_mbps in BANDWIDTH_LIMITS_MBPS:
        with create_rig_disk("--mbps", limit_mbps, "--size-mb", 2048) as disk:
            ratios += report_comparisons(f"capped at {limit_mbps} MB/s", [compare_with_fio(program, disk.mount_point)])
    return all(abs(ratio - 1) <= 0.05 for ratio in ratios)


def check_local_disk(program: Path, directory: Path) -> bool:
    """Return whether `qualify` reaches 95% of fio's throughput in `directory`."""
    comparisons = [compare_with_fio(program, directory, "--size", "1g") for _ in range(REPETITION_COUNT)]
    return min(report_comparisons("this machine's disk", comparisons)) >= 0.95


def check_node_scaling(program: Path) -> bool:
    """Return whether the throughput per core with N nodes on one disk is 1/N of that with one node, within 10%."""
    with create_rig_disk("--size-mb", 2048) as disk:
        command = [str(program), "qualify", str(disk.mount_point), "--nodes", str(NODE_COUNT), "--json"]
        processes = [
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for _ in range(NODE_COUNT)
        ]
        # Each node prints the same JSON report. `communicate` waits for each process; `max` selects a non-empty stdout.
        rows = json.loads(max(process.communicate()[0] for process in processes))["rows"]
    is_within_tolerance = True
    for direction in DIRECTIONS:
        rates_per_core = [row[direction]["bytes_per_second_per_core"] for row in rows]
        ratios = [rate / rates_per_core[0] for rate in rates_per_core]
        print(f"{direction} per core on 1 to {NODE_COUNT} nodes:", ", ".join(f"{ratio:.3f}" for ratio in ratios))
        is_within_tolerance &= all(abs(ratio * node_count - 1) <= 0.1 for node_count, ratio in enumerate(ratios, 1))
    return is_within_tolerance


def main() -> int:
    """Run the checks `capped`, `fastest` and `nodes`, or the one in --only, and return 1 if a check fails."""
    checks: dict[str, Callable[[argparse.Namespace], bool]] = {
        "capped": lambda arguments: check_limited_disks(arguments.program),
        "fastest": lambda arguments: check_local_disk(arguments.program, arguments.directory),
        "nodes": lambda arguments: check_node_scaling(arguments.program),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path, help="path of a release build of ioregime")
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="a writable directory on a local disk")
    parser.add_argument("--only", choices=checks, help="run only this check")
    arguments = parser.parse_args()
    print_table_header("disk", "write, MB/s", "ratio to fio", "read, MB/s", "ratio to fio")
    results = [run_check(arguments) for name, run_check in checks.items() if arguments.only in (None, name)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
