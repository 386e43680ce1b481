"""Fixtures of the benchmarks: synthetic nodes with increasing counters, modelled disks, ports and measurements."""

import atexit
import json
import os
import shlex
import socket
import subprocess
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

TOOLS_DIRECTORY = Path(__file__).resolve().parent.parent / "tools"
SCRAPE_INTERVAL_SECONDS = 15
INITIAL_UPTIME_SECONDS = 86400
# Ignores the proxy environment variables, because every request goes to a loopback address.
HTTP_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class ExporterCommand(NamedTuple):
    """The command line of an exporter that serves /metrics on `address`."""

    address: str
    argv: list[str]


class ExporterCost(NamedTuple):
    """The measurements of one exporter and its child processes. The field names are JSON keys of `tools/cost`."""

    series: int
    cpu_ms_per_s: float
    peak_rss_mib: float
    latency_median_ms: float


class RigDisk(NamedTuple):
    """The loop device and mount point of a disk that `tools/rig` created."""

    device: Path
    mount_point: Path


def reserve_address() -> str:
    """Return a loopback host:port that the kernel assigns to no other socket until this process exits.

    The reserving socket is bound with SO_REUSEADDR and does not listen, so a server can still listen on the address.
    """
    reserving_socket = socket.socket()
    reserving_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserving_socket.bind(("127.0.0.1", 0))
    atexit.register(reserving_socket.close)
    _, port = reserving_socket.getsockname()
    return f"127.0.0.1:{port}"


def write_tree(preset: str, root: Path, scale: float, uptime_seconds: float = INITIAL_UPTIME_SECONDS) -> None:
    """Write the files of a `tools/mktree` preset under `root`."""
    options = ["--uptime", str(uptime_seconds), "--scale", str(scale)]
    subprocess.run([TOOLS_DIRECTORY / "mktree", *options, preset, root], check=True)


@contextmanager
def simulate_node(preset: str, scale: float = 1) -> Iterator[Path]:
    """Yield a root with the `tools/mktree` preset, whose counters a thread keeps updating, or / for "real".

    The root is on tmpfs, so that reading it causes no disk I/O, as with procfs and sysfs.
    """
    if preset == "real":
        yield Path("/")
        return
    start_time = time.monotonic()
    stop_event = threading.Event()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as root:

        def update_counters() -> None:
            write_tree(preset, Path(root), scale, INITIAL_UPTIME_SECONDS + time.monotonic() - start_time)

        def update_counters_periodically() -> None:
            while not stop_event.wait(0.5):
                update_counters()

        update_counters()
        update_thread = threading.Thread(target=update_counters_periodically)
        update_thread.start()
        try:
            yield Path(root)
        finally:
            stop_event.set()
            update_thread.join()


@contextmanager
def create_work_directory() -> Iterator[Path]:
    """Yield a temporary directory on a disk. The default canary runs only if the state directory is on a disk."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        yield Path(directory)


def run_json_command(*command: object) -> Any:
    """Run `command` and parse its stdout. The exit status is ignored, because `qualify` exits with 1 on a slow disk."""
    argv = [str(argument) for argument in command]
    return json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=False).stdout)


@contextmanager
def create_rig_disk(*options: object) -> Iterator[RigDisk]:
    """Yield a mounted disk that is created with the `rig disk` `options` and removed on exit."""
    os.environ["RIG_DIR"] = f"/dev/shm/ioregime-bench-{os.getpid()}"
    try:
        metadata = run_json_command(TOOLS_DIRECTORY / "rig", "disk", "a", *options, "--mount")
        yield RigDisk(Path(metadata["device"]), Path(metadata["mount"]))
    finally:
        run_json_command(TOOLS_DIRECTORY / "rig", "down")


def build_daemon_command(
    program: Path, root: Path, work_directory: Path, config_path: Path = Path("/dev/null")
) -> ExporterCommand:
    """Return a command that runs ioregime on `root`, with its own port and state directory.

    The default `config_path` selects the default configuration.
    """
    address = reserve_address()
    state_directory = tempfile.mkdtemp(dir=work_directory)
    options = [f"--config={config_path}", f"--listen={address}", f"--root={root}", f"--state-dir={state_directory}"]
    return ExporterCommand(address, [str(program.resolve()), *options])


def measure_costs(commands: Sequence[ExporterCommand], duration_seconds: int) -> list[ExporterCost]:
    """Run `commands` concurrently under `tools/cost`, and return their costs in the same order."""
    specifications = [
        f"{index}=http://{command.address}/metrics=exec {shlex.join(command.argv)}"
        for index, command in enumerate(commands)
    ]
    options = ["--json", "--timeout=120", f"--every={SCRAPE_INTERVAL_SECONDS}", f"--seconds={duration_seconds}"]
    output = subprocess.check_output([TOOLS_DIRECTORY / "cost", *options, *specifications])
    return [ExporterCost._make(result[key] for key in ExporterCost._fields) for result in json.loads(output)]


def request_url_path(address: str, path: str) -> bool:
    """Request `path` with gzip, and return whether the response is successful and not empty."""
    request = urllib.request.Request(f"http://{address}{path}", headers={"Accept-Encoding": "gzip"})
    try:
        return bool(HTTP_OPENER.open(request).read())
    except urllib.error.URLError:
        return False


def wait_until_ready(daemon: subprocess.Popen[bytes], address: str) -> None:
    """Poll /-/ready at `address` until `daemon` has its first sample. Exit if `daemon` exits first."""
    while not request_url_path(address, "/-/ready"):
        if daemon.poll() is not None:
            raise SystemExit(f"ioregime exited with status {daemon.returncode} before /-/ready succeeded on {address}")
        time.sleep(0.001)


def count_series(address: str) -> int:
    """Scrape the exporter at `address`, and return the number of samples."""
    with HTTP_OPENER.open(f"http://{address}/metrics", timeout=30) as response:
        return sum(not line.startswith(b"#") for line in response)


def read_peak_rss_mib(pid: int) -> float:
    """Return VmHWM of the running process `pid`."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def print_table_row(*cells: object) -> None:
    """Print `cells` as a row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_table_header(*titles: str) -> None:
    """Print the header of a Markdown table in which every column but the first is right-aligned."""
    print_table_row(*titles)
    print(f"|---{'|--:' * (len(titles) - 1)}|", flush=True)
