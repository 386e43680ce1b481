"""Runs ioregime in QEMU guests under imposed limits. Requires root. See docs/test-bed.md."""

import argparse
import fnmatch
import logging
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from .bed import Bed
from .debian import boot_debian_guests
from .image import get_image
from .inventory import read_inventory
from .paths import SCENARIO_DIRECTORY
from .recorder import Product, install_product
from .runner import prepare_bed, record_scenario
from .scenario import read_scenario
from .soak import record_soak
from .soak_check import check_soak

logger = logging.getLogger(__name__)


def parse_arguments() -> argparse.Namespace:
    """Parse and validate the command line."""
    parser = argparse.ArgumentParser(prog="python3 -m tests.guests", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("image", help="build the image of the Debian guests, unless it is cached")
    record = commands.add_parser("record", help="record labelled scenarios")
    soak = commands.add_parser("soak", help="record mixed work on Lustre and NFS, with no limit")
    check = commands.add_parser("check-soak", help="compare the verdicts on a soak with the server's counters")
    for command in (record, soak, check):
        command.add_argument("directory", type=Path, help="the directory of the recordings")
    for command in (record, soak):
        command.add_argument("--package", type=Path, help="the .deb to install and to test as a service")
        command.add_argument("--binary", type=Path, help="the executable that records (default: the package's)")
        command.add_argument("--seed", type=int, default=0, help="selects the limits and the job counts (default: 0)")
        command.add_argument(
            "--inventory", type=Path, required=command is soak, help="use these Lustre guests, not Debian guests"
        )
    set_names = sorted(path.name for path in SCENARIO_DIRECTORY.iterdir() if path.is_dir())
    record.add_argument("--set", choices=set_names, required=True, help="the set of scenarios")
    record.add_argument("--only", nargs="+", default=["*"], metavar="GLOB", help="select scenarios by name")
    record.add_argument("--phase-seconds", type=int, help="override the duration of every phase")
    soak.add_argument("--seconds", type=int, default=3600, help="the duration (default: 3600)")
    check.add_argument("--binary", type=Path, required=True, help="the executable that replays")
    arguments = parser.parse_args()
    if arguments.command in ("record", "soak") and not (arguments.package or arguments.binary):
        parser.error("--package or --binary is required")
    return arguments


def list_scenario_paths(set_name: str, patterns: list[str], has_lustre: bool) -> list[Path]:
    """Return the scenarios of `set_name` that match one of `patterns`, for the Lustre or for the Debian guests."""
    paths = [
        path
        for path in sorted((SCENARIO_DIRECTORY / set_name).glob("*.toml"))
        if path.stem.startswith("lustre-") == has_lustre and any(fnmatch.fnmatch(path.stem, p) for p in patterns)
    ]
    if not paths:
        raise ValueError(f"no scenario of the set {set_name} matches {patterns}; lustre-* scenarios need --inventory")
    return paths


def record_scenarios(arguments: argparse.Namespace) -> bool:
    """Run the `record` command, and return whether every phase passed its checks."""
    paths = list_scenario_paths(arguments.set, arguments.only, has_lustre=arguments.inventory is not None)
    with ExitStack() as stack:
        bed: Bed = (
            read_inventory(arguments.inventory)
            if arguments.inventory
            else stack.enter_context(boot_debian_guests(get_image()))
        )
        scenarios = [read_scenario(path, arguments.seed, bed.mounts, bed.interface) for path in paths]
        stack.enter_context(prepare_bed(bed, [phase for scenario in scenarios for phase in scenario.phases]))
        install_product(bed.guests["client"], Product(arguments.package, arguments.binary))
        arguments.directory.mkdir(parents=True, exist_ok=True)
        rejected_count = sum(
            record_scenario(bed, scenario, arguments.seed, arguments.phase_seconds, arguments.directory)
            for scenario in scenarios
        )
    logger.info("recorded %d scenarios; %d phases were rejected", len(scenarios), rejected_count)
    return rejected_count == 0


def run_command(arguments: argparse.Namespace) -> bool:
    """Run the selected command, and return whether its checks passed."""
    if arguments.command == "record":
        return record_scenarios(arguments)
    if arguments.command == "check-soak":
        return check_soak(arguments.directory, arguments.binary)
    if arguments.command == "soak":
        product = Product(arguments.package, arguments.binary)
        record_soak(
            read_inventory(arguments.inventory), product, arguments.seed, arguments.seconds, arguments.directory
        )
    else:
        print(get_image().directory)
    return True


def main() -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%T")
    # SIGTERM and SIGHUP unwind the stack like Ctrl-C, which lifts the limits and stops the guests.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        return 0 if run_command(parse_arguments()) else 1
    except (OSError, RuntimeError, ValueError, subprocess.SubprocessError) as error:
        logger.error("error: %s", error)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


sys.exit(main())
