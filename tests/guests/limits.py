"""Imposes and lifts limits."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .bed import Bed, Disk
from .scenario import Limit, Throttle

# At this rate, QEMU holds every request after the first until the throttle is lifted.
FROZEN_BYTES_PER_SECOND = 1


def throttle_disk(bed: Bed, disk: Disk, bytes_per_second: int, iops: int) -> None:
    """Set the total rates of `disk`. A rate of 0 is unlimited."""
    bed.guests[disk.guest].run_monitor_command(f"block_set_io_throttle {disk.drive} {bytes_per_second} 0 0 {iops} 0 0")


@contextmanager
def impose_limits(bed: Bed, limits: list[Limit]) -> Iterator[None]:
    """Impose `limits` in order, and lift them in reverse order on exit."""
    with ExitStack() as stack:
        for limit in limits:
            if isinstance(limit, Throttle):
                bytes_per_second = FROZEN_BYTES_PER_SECOND if limit.frozen else limit.bytes_per_second
                for name in limit.disks:
                    throttle_disk(bed, bed.disks[name], bytes_per_second, limit.iops)
                    stack.callback(throttle_disk, bed, bed.disks[name], 0, 0)
            else:
                guest = bed.guests[limit.guest]
                revert_command = guest.call(f"set_{limit.name}", str(limit.value), bed.interface)
                stack.callback(guest.run, revert_command)
        yield
