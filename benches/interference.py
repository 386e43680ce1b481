#!/usr/bin/env python3
"""Measure the daemon's overhead for a CPU-bound and an I/O-bound job.

The overhead is computed from the kernel's counters, because it is below the variance of a job's run time.
The CPU-bound job runs on the same core as the daemon on a small Lustre client; its overhead is the daemon's CPU time.
The I/O-bound job saturates a disk that has a canary; its overhead is the fraction of requests that are not its own.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from nodes import (
    RigDisk,
    build_daemon_command,
    create_rig_disk,
    create_work_directory,
    measure_costs,
    run_json_command,
    simulate_node,
)

MAX_OVERHEAD_RATIO = 0.001
PIN_TO_FIRST_CORE = ["taskset", "-c", "0"]


class OverheadRatios(NamedTuple):
    """The fractions of one core's time and of the disk's requests that the daemon uses."""

    cpu: float
    disk: float


def read_request_count(device: Path) -> int:
    """Return the number of reads and writes that the block device `device` has completed."""
    fields = Path("/sys/block", device.name, "stat").read_text().split()
    read_count = int(fields[0])
    write_count = int(fields[4])
    return read_count + write_count


def measure_overhead(
    program: Path, duration_seconds: int, root: Path, work_directory: Path, disk: RigDisk
) -> OverheadRatios:
    """Run the daemon, a busy loop on the daemon's core and fio on `disk` together for `duration_seconds`."""
    config_path = work_directory / "config"
    config_path.write_text(f'[[canary]]\nname = "disk"\npath = "{disk.mount_point}/.ioregime"\n')
    daemon_command = build_daemon_command(program, root, work_directory, config_path)
    pinned_command = daemon_command._replace(argv=[*PIN_TO_FIRST_CORE, *daemon_command.argv])
    fio_command = [
        "fio", "--name=job", f"--filename={disk.mount_point}/rig-load", "--rw=randread", "--direct=1", "--numjobs=24",
        "--time_based", f"--runtime={duration_seconds}", "--group_reporting", "--output-format=json",
    ]  # fmt: skip
    with subprocess.Popen([*PIN_TO_FIRST_CORE, "sh", "-c", "while :; do :; done"]) as busy_loop:
        try:
            with ThreadPoolExecutor() as pool:
                costs_future = pool.submit(measure_costs, [pinned_command], duration_seconds)
                initial_request_count = read_request_count(disk.device)
                fio_report = run_json_command(*fio_command)
                total_request_count = read_request_count(disk.device) - initial_request_count
                daemon_cost = costs_future.result()[0]
        finally:
            busy_loop.kill()
    job_request_count = fio_report["jobs"][0]["read"]["total_ios"]
    return OverheadRatios(cpu=daemon_cost.cpu_ms_per_s / 1e3, disk=1 - job_request_count / total_request_count)


def main() -> int:
    """Run the benchmark, and return 1 if an overhead reaches `MAX_OVERHEAD_RATIO`."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=300, help="duration (default 300)")
    parser.add_argument("program", type=Path, help="path of a release build of ioregime")
    arguments = parser.parse_args()
    with (
        create_rig_disk("--preset", "ssd") as disk,
        simulate_node("small") as root,
        create_work_directory() as work_directory,
    ):
        overhead = measure_overhead(arguments.program, arguments.seconds, root, work_directory, disk)
    print(
        f"the daemon uses {overhead.cpu:.3%} of the CPU-bound job's core "
        f"and {overhead.disk:.3%} of the I/O-bound job's disk requests (limit {MAX_OVERHEAD_RATIO:.1%})"
    )
    return 0 if max(overhead.cpu, overhead.disk) < MAX_OVERHEAD_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
