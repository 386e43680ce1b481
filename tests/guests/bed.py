"""The guests, disks and mounts of a test bed, and how commands reach them."""

import shlex
import socket
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

# On a tmpfs, so that recordings and logs cause no I/O in the guest. guest/library.sh is copied here.
RUNTIME_DIRECTORY = "/dev/shm/ioregime-test"
COMMAND_TIMEOUT_SECONDS = 300
MONITOR_PROMPT = b"(qemu) "

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_concurrently(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` to each of `items` in a thread pool, and return the results in order."""
    with ThreadPoolExecutor(max_workers=4) as executor:
        return list(executor.map(function, items))


def format_call(function: str, *arguments: str) -> str:
    """Return the shell command that calls `function` of guest/library.sh."""
    return shlex.join(["bash", f"{RUNTIME_DIRECTORY}/library.sh", function, *arguments])


@dataclass(frozen=True)
class Guest:
    """A virtual machine. `command_prefix` runs its last argument as a shell command under root."""

    name: str
    command_prefix: list[str]
    monitor_socket: Path | None = None

    def run(self, command: str, standard_input: bytes = b"") -> bytes:
        """Run the shell `command`, and return its standard output."""
        process = subprocess.run(
            [*self.command_prefix, command],
            input=standard_input,
            capture_output=True,
            timeout=COMMAND_TIMEOUT_SECONDS,
            check=False,
        )
        if process.returncode != 0:
            message = process.stderr.decode(errors="replace").strip()
            raise RuntimeError(f"{self.name}: `{command}` exited with status {process.returncode}: {message}")
        return process.stdout

    def call(self, function: str, *arguments: str) -> str:
        """Call `function` of guest/library.sh, and return its standard output."""
        return self.run(format_call(function, *arguments)).decode()

    def start_call(self, function: str, *arguments: str) -> subprocess.Popen[bytes]:
        """Call `function` of guest/library.sh without waiting for it."""
        return subprocess.Popen(
            [*self.command_prefix, format_call(function, *arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            process_group=0,
        )

    def upload(self, source: Path, name: str) -> None:
        """Copy the host's file `source` to `name` in RUNTIME_DIRECTORY."""
        self.run(f"mkdir -p {RUNTIME_DIRECTORY} && cat >{RUNTIME_DIRECTORY}/{name}", source.read_bytes())

    def run_monitor_command(self, command: str) -> None:
        """Run `command`, which must have no output, in QEMU's human monitor."""
        if self.monitor_socket is None:
            raise ValueError(f"guest {self.name} has no `monitor`")
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(COMMAND_TIMEOUT_SECONDS)
            connection.connect(str(self.monitor_socket))
            connection.sendall(f"{command}\n".encode())
            response = b""
            while response.count(MONITOR_PROMPT) < 2:
                chunk = connection.recv(65536)
                if not chunk:
                    raise RuntimeError(f"{self.name}: the monitor closed the connection during `{command}`")
                response += chunk
        # The first line after the prompt is the echo of the command.
        output = response.split(MONITOR_PROMPT)[1].partition(b"\r\n")[2].decode().strip()
        if output:
            raise RuntimeError(f"{self.name}: monitor command `{command}` failed: {output}")


@dataclass(frozen=True)
class Disk:
    """A disk of `guest`, with its QEMU drive id and its kernel name in the guest."""

    guest: str
    drive: str
    device: str


@dataclass(frozen=True)
class Bed:
    """A running test bed. Scenarios refer to its parts by the keys of these dictionaries."""

    guests: dict[str, Guest]
    disks: dict[str, Disk]
    mounts: dict[str, str]
    interface: str
    # Disposable guests are destroyed after the run, so nothing in them needs to be removed.
    is_disposable: bool = False

    def get_work_directory(self, mount: str) -> str:
        """Return the directory on `mount` that holds all of the test bed's files."""
        return f"{self.mounts[mount]}/ioregime-test-{mount}"
