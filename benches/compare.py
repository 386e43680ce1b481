#!/usr/bin/env python3
"""Compare the CPU time and peak memory of two ioregime builds, including their child processes.

For each case, both builds run concurrently on the same synthetic root, in the default
configuration, and are scraped with gzip every 15 s. Each ratio is the new build's value divided
by the old build's. The exit status is 1 if a ratio exceeds --max-ratio.
"""

import argparse
import sys
from pathlib import Path

from nodes import (
    build_daemon_command,
    create_work_directory,
    measure_costs,
    print_table_header,
    print_table_row,
    simulate_node,
)

PRESETS = ("small", "large")


def compare_builds(preset: str, arguments: argparse.Namespace) -> list[str]:
    """Measure both builds on `preset` and print a table row. Return a message for each ratio above --max-ratio."""
    with simulate_node(preset) as root, create_work_directory() as work_directory:
        old_command = build_daemon_command(arguments.old_program, root, work_directory)
        new_command = build_daemon_command(arguments.new_program, root, work_directory)
        old_cost, new_cost = measure_costs([old_command, new_command], arguments.seconds)
    cpu_ratio = new_cost.cpu_ms_per_s / old_cost.cpu_ms_per_s
    memory_ratio = new_cost.peak_rss_mib / old_cost.peak_rss_mib
    print_table_row(
        preset,
        old_cost.series,
        new_cost.series,
        f"{old_cost.cpu_ms_per_s:.3f}",
        f"{new_cost.cpu_ms_per_s:.3f}",
        f"{cpu_ratio:.3f}",
        f"{old_cost.peak_rss_mib:.1f}",
        f"{new_cost.peak_rss_mib:.1f}",
        f"{memory_ratio:.3f}",
    )
    return [
        f"{preset}: {resource} ratio {ratio:.3f} exceeds --max-ratio {arguments.max_ratio:g}"
        for resource, ratio in {"CPU": cpu_ratio, "memory": memory_ratio}.items()
        if ratio > arguments.max_ratio
    ]


def main() -> int:
    """Compare the builds in each --case, and return 1 if a CPU or memory ratio exceeds --max-ratio."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=300, help="duration of each case (default 300)")
    parser.add_argument(
        "--case", dest="cases", action="append", choices=PRESETS, help="a case to run; may be repeated (default all)"
    )
    parser.add_argument("--max-ratio", type=float, default=1.15, help="maximum CPU and memory ratio (default 1.15)")
    parser.add_argument("old_program", type=Path, metavar="OLD_BINARY", help="path of the reference build")
    parser.add_argument("new_program", type=Path, metavar="NEW_BINARY", help="path of the build under test")
    arguments = parser.parse_args()
    for program in (arguments.old_program, arguments.new_program):
        if not program.is_file():
            parser.error(f"binary {program} does not exist")
    print_table_header(
        "case", "old series", "new series", "old CPU ms/s", "new CPU ms/s", "ratio", "old MiB", "new MiB", "ratio"
    )
    failures = []
    for preset in arguments.cases or PRESETS:
        failures += compare_builds(preset, arguments)
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
