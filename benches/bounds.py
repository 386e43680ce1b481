#!/usr/bin/env python3
"""Check the daemon's series count and memory with 1,000 multipath disks and 2,000 network links.

Each second, the read latency of one more disk increases 40-fold, and one more HTTP client that reads 2 KiB/s connects.
"""

import argparse
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from nodes import SCRAPE_INTERVAL_SECONDS, count_series, read_peak_rss_mib, wait_until_ready

DISK_COUNT = 1000
PATHS_PER_DISK = 4
LINK_COUNT = 2000
MAX_SERIES = 5000
MAX_RESIDENT_MIB = 64


class PeakUsage(NamedTuple):
    """The maximum number of series in a scrape, and the daemon's peak resident memory."""

    series_count: int
    resident_mib: float


def write_file(path: Path, text: str) -> None:
    """Replace the file at `path` atomically, creating its directory if necessary."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_text(text)
    temporary_path.replace(path)


def list_path_devices(disk_index: int) -> list[str]:
    """Return the names of the SCSI devices that are the paths of the multipath disk `disk_index`."""
    letters = "".join(chr(ord("a") + disk_index // 26**digit % 26) for digit in range(3))
    return [f"sd{letters}{chr(ord('a') + path_index)}" for path_index in range(PATHS_PER_DISK)]


def write_counters(root: Path, elapsed_seconds: float) -> None:
    """Write diskstats and net/dev. Each disk reads at a constant rate; disk N is 40 times slower from second N + 5."""
    disk_lines: list[str] = []
    for disk_index in range(DISK_COUNT):
        slow_seconds = max(0.0, elapsed_seconds - 5 - disk_index)
        read_count = int(1 + 100 * elapsed_seconds)
        busy_ms = int(100 * elapsed_seconds + 900 * slow_seconds)
        read_ms = int(100 * elapsed_seconds + 3900 * slow_seconds)
        in_flight_count = 4 if slow_seconds else 0
        counters = f"{read_count} 0 {8 * read_count} {read_ms} 1 0 8 1 {in_flight_count} {busy_ms} {read_ms}"
        for name in [f"dm-{disk_index}", *list_path_devices(disk_index)]:
            disk_lines.append(f"8 {len(disk_lines)} {name} {counters} 0 0 0 0 0 0\n")
    write_file(root / "proc/diskstats", "".join(disk_lines))
    received_bytes = int(1 + 1e5 * elapsed_seconds)
    link_lines = [f"veth{index}: {received_bytes} 0 0 0 0 0 0 0 1 0 0 0 0 0 0 0\n" for index in range(LINK_COUNT)]
    write_file(root / "proc/net/dev", "\n\n" + "".join(link_lines))


def open_slow_client(port: int) -> socket.socket:
    """Request /metrics on a non-blocking socket with `SO_RCVBUF` set to 1,024 bytes."""
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    client.connect(("127.0.0.1", port))
    client.sendall(b"GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n")
    client.setblocking(False)
    return client


def read_chunk(client: socket.socket) -> bool:
    """Read up to 2 KiB from `client`, and return whether the connection is still open."""
    try:
        return bool(client.recv(2048))
    except BlockingIOError:
        return True
    except OSError:
        return False


def wait_for_port(daemon: subprocess.Popen[bytes], log_path: Path) -> int:
    """Return the port that `daemon` logs to `log_path`. Exit with the log if the daemon exits first."""
    while not (match := re.search(r"http://127.0.0.1:(\d+)/", log_path.read_text())):
        if daemon.poll() is not None:
            sys.exit(f"ioregime exited with status {daemon.returncode}:\n{log_path.read_text()}")
        time.sleep(0.1)
    return int(match[1])


def measure_peak_usage(program: str, root: Path, duration_seconds: int) -> PeakUsage:
    """Run the daemon on `root` for `duration_seconds`, updating the counters and adding a client each second."""
    log_path = root / "log"
    command = [program, f"--root={root}", "--config=/dev/null", f"--state-dir={root}", "--listen=127.0.0.1:0"]
    with log_path.open("w") as log_file, subprocess.Popen(command, stderr=log_file) as daemon:
        try:
            port = wait_for_port(daemon, log_path)
            address = f"127.0.0.1:{port}"
            wait_until_ready(daemon, address)
            start_time = time.monotonic()
            max_series_count = 0
            clients: list[socket.socket] = []
            for second in range(duration_seconds):
                write_counters(root, time.monotonic() - start_time)
                clients = [client for client in clients if read_chunk(client)]
                clients.append(open_slow_client(port))
                if second % SCRAPE_INTERVAL_SECONDS == 0:
                    max_series_count = max(max_series_count, count_series(address))
                time.sleep(max(0, start_time + second + 1 - time.monotonic()))
            return PeakUsage(max_series_count, read_peak_rss_mib(daemon.pid))
        finally:
            daemon.terminate()


def main() -> int:
    """Return 1 if the daemon's series count reaches `MAX_SERIES` or its peak RSS reaches `MAX_RESIDENT_MIB`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="path of a release build of ioregime")
    parser.add_argument("--seconds", type=int, default=300, help="duration (default 300)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        for disk_index in range(DISK_COUNT):
            for name in list_path_devices(disk_index):
                (root / f"sys/block/dm-{disk_index}/slaves/{name}").mkdir(parents=True)
        write_counters(root, 0)
        peak = measure_peak_usage(arguments.program, root, arguments.seconds)
    print(f"{peak.series_count} series (limit {MAX_SERIES})", end=", ")
    print(f"peak {peak.resident_mib:.1f} MiB (limit {MAX_RESIDENT_MIB})")
    return int(peak.series_count >= MAX_SERIES or peak.resident_mib >= MAX_RESIDENT_MIB)


if __name__ == "__main__":
    sys.exit(main())
