#!/usr/bin/env python3
"""Compare the daemon's scan of job_stats with grep, on synthetic servers with 10,000 and 100,000 jobs per OST.

The time of a scan is the CPU time that the daemon's `slow-poll` thread uses to read all job_stats files. That
includes reading the files, which are in memory. The exit status is 1 if, with 10,000 jobs, a scan
takes more than twice grep's time plus 150 ms, or the daemon reaches 32 MiB or 3,000 series; or if,
with 100,000 jobs, there are more series or a scan takes more than ten times as long.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from nodes import (
    build_daemon_command,
    count_series,
    create_work_directory,
    print_table_header,
    print_table_row,
    read_peak_rss_mib,
    write_tree,
)

SCAN_THREAD_NAME = "slow-poll"
# The daemon limits scans to 2% of the time, so a scan of 2 s delays the next scan by 100 s.
SCAN_START_TIMEOUT_SECONDS = 600
# A wakeup of the thread without a scan uses less CPU time than this.
MIN_SCAN_CPU_MS = 10
POLL_INTERVAL_SECONDS = 2
SCAN_COUNT = 3
BASE_JOBS_PER_OST = 10_000
LARGE_SCALE = 10
MAX_RESIDENT_MIB = 32
MAX_SERIES = 3000


@dataclass
class ScanMeasurement:
    """The median grep and scan times, and the daemon's peak RSS and series count, on one synthetic server."""

    grep_ms: float
    scan_ms: float
    peak_rss_mib: float
    series_count: int


def measure_grep_ms(root: Path) -> float:
    """Return the wall time in milliseconds of `grep -c job_id` on every job_stats file under `root`."""
    start_time = time.perf_counter()
    # stdout is a pipe, because grep exits at the first match if stdout is /dev/null.
    subprocess.run(["grep", "-c", "job_id", *root.rglob("job_stats")], check=True, stdout=subprocess.PIPE)
    return (time.perf_counter() - start_time) * 1000


def read_scan_thread_cpu_ms(pid: int) -> float:
    """Return the CPU time of the thread `SCAN_THREAD_NAME` of process `pid`."""
    for thread_directory in Path(f"/proc/{pid}/task").iterdir():
        if (thread_directory / "comm").read_text() == f"{SCAN_THREAD_NAME}\n":
            return int((thread_directory / "schedstat").read_text().split()[0]) / 1e6
    raise SystemExit(f"process {pid} has no thread named {SCAN_THREAD_NAME}")


def wait_for_idle_scan_thread(pid: int) -> float:
    """Wait until the scan thread of `pid` uses no CPU for `POLL_INTERVAL_SECONDS`, and return its CPU time in ms."""
    while True:
        cpu_ms = read_scan_thread_cpu_ms(pid)
        time.sleep(POLL_INTERVAL_SECONDS)
        if read_scan_thread_cpu_ms(pid) == cpu_ms:
            return cpu_ms


def measure_next_scan_ms(pid: int) -> float:
    """Wait for the next complete scan of process `pid`, and return its CPU time in milliseconds."""
    initial_cpu_ms = wait_for_idle_scan_thread(pid)
    deadline = time.monotonic() + SCAN_START_TIMEOUT_SECONDS
    while read_scan_thread_cpu_ms(pid) - initial_cpu_ms < MIN_SCAN_CPU_MS:
        if time.monotonic() > deadline:
            raise SystemExit(f"process {pid} started no job_stats scan within {SCAN_START_TIMEOUT_SECONDS} s")
        time.sleep(POLL_INTERVAL_SECONDS)
    return wait_for_idle_scan_thread(pid) - initial_cpu_ms


def measure_server(program: Path, scale: int) -> ScanMeasurement:
    """Run the daemon for `SCAN_COUNT` scans on a server with `scale` times `BASE_JOBS_PER_OST` jobs per OST."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory, create_work_directory() as work_directory:
        root = Path(directory)
        write_tree("oss", root, scale)
        command = build_daemon_command(program, root, work_directory)
        with subprocess.Popen(command.argv, stderr=subprocess.DEVNULL) as daemon:
            try:
                # The scan thread exists only after the daemon has loaded its configuration.
                time.sleep(POLL_INTERVAL_SECONDS)
                grep_times_ms = []
                scan_times_ms = []
                for _ in range(SCAN_COUNT):
                    grep_times_ms.append(measure_grep_ms(root))
                    scan_times_ms.append(measure_next_scan_ms(daemon.pid))
                series_count = count_series(command.address)
                peak_rss_mib = read_peak_rss_mib(daemon.pid)
            finally:
                daemon.terminate()
    return ScanMeasurement(
        statistics.median(grep_times_ms), statistics.median(scan_times_ms), peak_rss_mib, series_count
    )


def print_measurement(scale: int, measurement: ScanMeasurement) -> None:
    """Print the table row of the server with `scale`."""
    print_table_row(
        f"{scale * BASE_JOBS_PER_OST:,}",
        f"{measurement.grep_ms:.0f}",
        f"{measurement.scan_ms:.0f}",
        f"{measurement.peak_rss_mib:.1f}",
        measurement.series_count,
    )


def main() -> int:
    """Measure the scales 1 and `LARGE_SCALE`, and return 1 if a check fails.

    At scale 1, the limits are `MAX_RESIDENT_MIB`, `MAX_SERIES` and a scan time of 2 * `grep_ms` + 150 ms.
    At `LARGE_SCALE`, the series count must not increase, and the scan time must increase at most linearly.
    """
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path, help="path of a release build of ioregime")
    arguments = parser.parse_args()
    print_table_header("jobs per OST", "grep, ms", "scan, ms", "peak MiB", "series")
    base = measure_server(arguments.program, scale=1)
    print_measurement(1, base)
    large = measure_server(arguments.program, LARGE_SCALE)
    print_measurement(LARGE_SCALE, large)
    is_within_limits = (
        base.scan_ms <= 2 * base.grep_ms + 150
        and base.peak_rss_mib < MAX_RESIDENT_MIB
        and base.series_count < MAX_SERIES
        and large.series_count <= base.series_count
        and large.scan_ms <= LARGE_SCALE * base.scan_ms
    )
    return 0 if is_within_limits else 1


if __name__ == "__main__":
    sys.exit(main())
