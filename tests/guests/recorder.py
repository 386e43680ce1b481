"""Installs ioregime in a guest, and runs `ioregime record` there."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .bed import COMMAND_TIMEOUT_SECONDS, Bed, Guest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Product:
    """The build under test. If both are set, `package` is tested as a service and `binary` records."""

    package: Path | None
    binary: Path | None


def install_product(guest: Guest, product: Product) -> None:
    """Install `product` in `guest`."""
    if product.package:
        guest.upload(product.package, "package.deb")
        guest.call("install_package")
        logger.info("%s: the packaged service runs under systemd and answers", guest.name)
    else:
        logger.warning("%s: the packaged service is not tested, because --package is not set", guest.name)
    if product.binary:
        guest.upload(product.binary, "ioregime")


@contextmanager
def record_guest(bed: Bed, guest: Guest, canary_mounts: list[str], output_path: Path) -> Iterator[None]:
    """Record `guest` to `output_path`, with no stored baselines and with a canary on each of `canary_mounts`."""
    directories = {mount: bed.get_work_directory(mount) for mount in canary_mounts}
    canaries = ", ".join(f'{{ name = "{mount}", path = "{path}" }}' for mount, path in directories.items())
    process = guest.start_call("run_recorder", f"canary = [{canaries}]")
    try:
        guest.call("wait_for_recorder")
        yield
    finally:
        guest.call("stop_recorder")
        output_path.write_bytes(process.communicate(timeout=COMMAND_TIMEOUT_SECONDS)[0])
    if process.returncode != 0:
        raise RuntimeError(f"{guest.name}: `ioregime record` exited with status {process.returncode}")
