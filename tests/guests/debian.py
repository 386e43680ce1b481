"""Boots the Debian guests: an NFS server, and a client that also has a local disk and an md array."""

import logging
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .bed import Bed, Disk, Guest, map_concurrently
from .image import Image
from .paths import CACHE_DIRECTORY, GUEST_SCRIPT_DIRECTORY

ADDRESSES = {"server": "10.78.0.1", "client": "10.78.0.2"}
HOST_ADDRESS = "10.78.0.254"
DISKS = {
    "export": Disk("server", "export", "vda"),
    "scratch": Disk("client", "scratch", "vda"),
    "member0": Disk("client", "member0", "vdb"),
    "member1": Disk("client", "member1", "vdc"),
    "member2": Disk("client", "member2", "vdd"),
    "member3": Disk("client", "member3", "vde"),
}
MOUNTS = {"nfs3": "/nfs3", "nfs4": "/nfs4", "export": "/srv/export", "scratch": "/scratch", "raid": "/raid"}
DISK_SIZE_BYTES = 1 << 30
DISK_LATENCY = "8ms"
BOOT_TIMEOUT_SECONDS = 400

logger = logging.getLogger(__name__)


def wait_until(condition: Callable[[], bool], description: str) -> None:
    """Poll `condition` for up to BOOT_TIMEOUT_SECONDS."""
    deadline = time.monotonic() + BOOT_TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError(f"timed out after {BOOT_TIMEOUT_SECONDS} s waiting for {description}")
        time.sleep(0.1)


def start_process(stack: ExitStack, command: Sequence[str | Path]) -> subprocess.Popen[bytes]:
    """Start `command`. It is killed when `stack` unwinds, or by the kernel if this process dies first."""
    process = subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *command], stdin=subprocess.DEVNULL, process_group=0)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def create_network(stack: ExitStack) -> list[str]:
    """Create a bridge and the guests' tap devices, and return the command prefix that enters their namespace.

    The network namespace is anonymous, so it disappears with its last process.
    """
    holder = start_process(stack, ["unshare", "--net", "sleep", "infinity"])
    namespace = Path(f"/proc/{holder.pid}/ns/net")
    wait_until(lambda: namespace.readlink() != Path("/proc/self/ns/net").readlink(), "the network namespace")
    commands = ["link add bridge0 up type bridge", f"address add {HOST_ADDRESS}/24 dev bridge0"]
    for name in ADDRESSES:
        commands += [f"tuntap add tap-{name} mode tap", f"link set tap-{name} master bridge0 up"]
    prefix = ["nsenter", f"--net={namespace}"]
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
    return prefix


def start_disk(stack: ExitStack, disk: Disk, directory: Path) -> str:
    """Serve an empty disk with DISK_LATENCY over NBD, and return the value of QEMU's -drive option."""
    contents, socket = directory / f"{disk.drive}.img", directory / f"{disk.drive}.sock"
    with contents.open("wb") as file:
        file.truncate(DISK_SIZE_BYTES)
    delays = [f"rdelay={DISK_LATENCY}", f"wdelay={DISK_LATENCY}"]
    start_process(stack, ["nbdkit", "--foreground", "--unix", socket, "--filter=delay", "file", contents, *delays])
    wait_until(socket.exists, f"nbdkit to create {socket}")
    return f"id={disk.drive},file=nbd+unix:///?socket={socket},format=raw,if=virtio,cache=unsafe"


def start_guest(stack: ExitStack, name: str, image: Image, network_prefix: list[str], directory: Path) -> Guest:
    """Start QEMU for the guest `name`, with its sockets and disks in `directory`."""
    monitor_socket = directory / f"{name}.monitor"
    kernel_arguments = (
        "root=/dev/nvme0n1 rw console=ttyS0 quiet net.ifnames=0 mitigations=off cryptomgr.notests no_timer_check"
        " norandmaps tsc=reliable"
        f" systemd.hostname={name} systemd.setenv=ADDRESS={ADDRESSES[name]}/24"
    )
    mac_address = f"52:54:00:00:00:{list(ADDRESSES).index(name):02x}"
    command = [*network_prefix, "qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none"]
    command += [
        "-accel",
        "tcg,thread=multi",
        "-cpu",
        "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand",
        "-smp",
        "2",
        "-m",
        "1G",
    ]
    command += ["-kernel", str(image.kernel), "-append", kernel_arguments]
    command += ["-serial", f"file:{get_console_log(name)}", "-monitor", f"unix:{monitor_socket},server,nowait"]
    command += ["-drive", f"id=root,file={image.root_file_system},format=raw,if=none,snapshot=on"]
    command += ["-device", "nvme,drive=root,serial=root"]
    command += ["-netdev", f"tap,id=network,ifname=tap-{name},script=no,downscript=no"]
    command += ["-device", f"virtio-net-pci,netdev=network,mac={mac_address},romfile="]
    for disk in DISKS.values():
        if disk.guest == name:
            command += ["-drive", start_disk(stack, disk, directory)]
    start_process(stack, command)

    ssh = [*network_prefix, "ssh", "-F", "none", "-i", str(image.ssh_key), "-S", str(directory / f"{name}.ssh")]
    for option in ("BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=QUIET"):
        ssh += ["-o", option]
    return Guest(name, [*ssh, f"root@{ADDRESSES[name]}"], monitor_socket)


def get_console_log(name: str) -> Path:
    """Return the file that receives the serial console of the guest `name`."""
    return CACHE_DIRECTORY / f"{name}-console.log"


def connect_guest(stack: ExitStack, guest: Guest) -> None:
    """Wait for `guest` to boot, and open the SSH connection that later commands share."""
    deadline = time.monotonic() + BOOT_TIMEOUT_SECONDS
    *ssh, destination = guest.command_prefix
    control_socket = Path(ssh[ssh.index("-S") + 1])
    while time.monotonic() < deadline:
        master = start_process(stack, [*ssh, "-M", "-N", "-o", "ConnectTimeout=30", destination])
        while master.poll() is None and not control_socket.exists():
            time.sleep(0.1)
        if control_socket.exists():
            return
        time.sleep(0.5)
    raise RuntimeError(f"{guest.name} did not boot in {BOOT_TIMEOUT_SECONDS} s; see {get_console_log(guest.name)}")


def set_up_storage(guest: Guest) -> None:
    """Create the file systems of `guest`."""
    script = (GUEST_SCRIPT_DIRECTORY / "set-up-storage.sh").read_bytes()
    guest.run(f"bash -s {guest.name} {ADDRESSES['server']}", script)


@contextmanager
def boot_debian_guests(image: Image) -> Iterator[Bed]:
    """Boot the guests from `image`, and destroy them on exit."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ioregime-guests-")))
        network_prefix = create_network(stack)
        logger.info("booting the guests")
        guests = {name: start_guest(stack, name, image, network_prefix, directory) for name in ADDRESSES}
        for guest in guests.values():
            connect_guest(stack, guest)
        logger.info("creating the file systems")
        map_concurrently(set_up_storage, guests.values())
        yield Bed(guests, DISKS, MOUNTS, interface="eth0", is_disposable=True)
