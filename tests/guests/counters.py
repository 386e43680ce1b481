"""Reads a guest's kernel counters independently of ioregime, and derives figures from two readings."""

from dataclasses import dataclass

from .bed import Bed, Guest, map_concurrently

SECTOR_BYTES = 512


@dataclass(frozen=True)
class Reading:
    """The cumulative counters of one guest at `time_ms` of its clock."""

    time_ms: float
    counters: dict[str, float]


def parse_line(source: str, columns: list[str], disk_names: dict[str, str]) -> dict[str, float]:
    """Return the counters in one line of the file `source`. `disk_names` maps devices to the bed's disk names."""
    if source == "/proc/stat" and columns[0] == "cpu":
        user, nice, system, idle, iowait, irq, softirq, steal = map(float, columns[1:9])
        busy = user + nice + system + irq + softirq + steal
        return {"cpu.busy": busy, "cpu.total": busy + idle + iowait}
    if source == "/proc/diskstats" and columns[2] in disk_names:
        name = disk_names[columns[2]]
        reads, _, read_sectors, read_ms, writes, _, write_sectors, write_ms, _, _, queue_ms = map(float, columns[3:14])
        return {
            f"{name}.requests": reads + writes,
            f"{name}.bytes": (read_sectors + write_sectors) * SECTOR_BYTES,
            f"{name}.request_ms": read_ms + write_ms,
            f"{name}.queue_ms": queue_ms,
        }
    if source.startswith("/sys/class/net/"):
        return {source.rpartition("/")[2]: float(columns[0])}
    if source == "/proc/net/rpc/nfsd" and columns[0] == "rpc":
        return {"nfsd_service.requests": float(columns[1])}
    if source.endswith("/stats") and columns[0] == "req_waittime":
        service = source.split("/")[-2] + "_service"
        return {f"{service}.requests": float(columns[1]), f"{service}.wait_us": float(columns[6])}
    return {}


def read_counters(bed: Bed, guest: Guest) -> Reading:
    """Read the counters of `guest`."""
    disk_names = {disk.device: name for name, disk in bed.disks.items() if disk.guest == guest.name}
    time_line, *lines = guest.call("print_counters", bed.interface).splitlines()
    counters: dict[str, float] = {}
    for line in lines:
        source, _, text = line.partition(":")
        counters |= parse_line(source, text.split(), disk_names)
    return Reading(float(time_line) * 1000, counters)


def read_all_counters(bed: Bed) -> dict[str, Reading]:
    """Read the counters of every guest."""
    return dict(zip(bed.guests, map_concurrently(lambda guest: read_counters(bed, guest), bed.guests.values())))


def compute_figures(guest_name: str, start: Reading, end: Reading) -> dict[str, dict[str, float]]:
    """Return the mean figures between two readings, for the guest and for each of its disks and services."""
    seconds = (end.time_ms - start.time_ms) / 1000
    increase = {name: value - start.counters.get(name, 0) for name, value in end.counters.items()}
    figures = {
        guest_name: {
            "cpu_percent": 100 * increase["cpu.busy"] / increase["cpu.total"],
            "receive_mbit": increase["rx_bytes"] * 8 / 1e6 / seconds,
            "send_mbit": increase["tx_bytes"] * 8 / 1e6 / seconds,
        }
    }
    for name in (key.removesuffix(".requests") for key in increase if key.endswith(".requests")):
        request_count = increase[f"{name}.requests"]
        divisor = max(request_count, 1)
        if f"{name}.bytes" in increase:
            figures[name] = {
                "iops": request_count / seconds,
                "mbps": increase[f"{name}.bytes"] / 1e6 / seconds,
                "await_ms": increase[f"{name}.request_ms"] / divisor,
                "queue": increase[f"{name}.queue_ms"] / 1000 / seconds,
            }
        else:
            figures[name] = {"rpcs": request_count / seconds}
            if f"{name}.wait_us" in increase:
                figures[name]["wait_ms"] = increase[f"{name}.wait_us"] / 1000 / divisor
    return figures


def format_figures(figures: dict[str, dict[str, float]]) -> str:
    """Return `figures` as text, without the disks and services that were idle."""
    return "; ".join(
        f"{subject} " + ", ".join(f"{name} {round(value, 2 if value < 10 else 0):g}" for name, value in values.items())
        for subject, values in figures.items()
        if "ops" in values or any(values.values())
    )
