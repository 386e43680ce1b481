"""Runs phases and scenarios, and writes their labels."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .bed import Bed, map_concurrently
from .checks import find_failed_checks
from .counters import compute_figures, format_figures, read_all_counters
from .limits import impose_limits
from .loads import measure_load, prepare_loads, start_load, wait_for_load
from .paths import GUEST_SCRIPT_DIRECTORY
from .recorder import record_guest
from .scenario import Phase, Scenario

# Above this, the server's emulated CPUs may be the bottleneck, which no label describes.
MAX_SERVER_CPU_PERCENT = 80

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measurement:
    """The labelled interval of a phase on the client's clock, and the figures of its loads and of the guests."""

    start_ms: int
    end_ms: int
    load_figures: dict[str, dict[str, float]]
    guest_figures: dict[str, dict[str, float]]

    def flatten_figures(self, prefix: str = "") -> dict[str, float]:
        """Return all figures under the names that checks use."""
        subjects = self.guest_figures | self.load_figures
        return {f"{prefix}{subject}.{name}": value for subject in subjects for name, value in subjects[subject].items()}


@contextmanager
def prepare_bed(bed: Bed, phases: list[Phase]) -> Iterator[None]:
    """Copy the library to the guests and create the files that `phases` need. Remove them on exit."""
    loads = [load for phase in phases for load in phase.loads]
    with ExitStack() as stack:
        for guest in bed.guests.values():
            guest.upload(GUEST_SCRIPT_DIRECTORY / "library.sh", "library.sh")
            directories = {bed.get_work_directory(load.mount) for load in loads if load.guest == guest.name}
            if not bed.is_disposable:
                stack.callback(guest.call, "clean_up", *directories)
        logger.info("creating the loads' files")
        prepare_loads(bed, loads)
        yield


def run_phase(bed: Bed, phase: Phase, seconds: int) -> Measurement:
    """Run the loads of `phase` under its limits for `seconds`."""
    map_concurrently(lambda guest: guest.call("reset_caches", guest.name), bed.guests.values())
    with impose_limits(bed, phase.limits):
        processes = [start_load(bed, load) for load in phase.loads]
        try:
            map_concurrently(lambda load: wait_for_load(bed, load), phase.loads)
            start = read_all_counters(bed)
            time.sleep(seconds)
            end = read_all_counters(bed)
            exited = [load.name for load, process in zip(phase.loads, processes) if process.poll() is not None]
        finally:
            map_concurrently(lambda name: bed.guests[name].call("stop_loads"), {load.guest for load in phase.loads})
    if exited:
        raise RuntimeError(f"the loads {exited} exited before the end of the phase {phase.what!r}")
    load_figures = {
        load.name: measure_load(process, start[load.guest].time_ms, end[load.guest].time_ms)
        for load, process in zip(phase.loads, processes)
    }
    guest_figures: dict[str, dict[str, float]] = {}
    for name in bed.guests:
        guest_figures |= compute_figures(name, start[name], end[name])
    return Measurement(round(start["client"].time_ms), round(end["client"].time_ms), load_figures, guest_figures)


def list_checks(phase: Phase) -> list[str]:
    """Return the checks of `phase`, and those that apply to every phase."""
    progress_checks = [f"{load.name}.ops > 0" for load in phase.loads if "stalled" not in phase.accept]
    return [*phase.checks, *progress_checks, f"server.cpu_percent < {MAX_SERVER_CPU_PERCENT}"]


def build_label(phase: Phase, measurement: Measurement) -> dict[str, Any]:
    """Return the entry of `phase` in a .truth.json."""
    return {
        "start_ms": measurement.start_ms,
        "end_ms": measurement.end_ms,
        "regime": phase.accept[0],
        "accept": phase.accept,
        "resource": phase.resource,
        **({"cause": phase.cause} if phase.cause else {}),
        "what": f"{phase.what} Measured by the loads: {format_figures(measurement.load_figures) or 'no load'}."
        f" Measured by the guests: {format_figures(measurement.guest_figures)}.",
    }


def record_scenario(bed: Bed, scenario: Scenario, seed: int, phase_seconds: int | None, output_directory: Path) -> int:
    """Write the recording and the labels of `scenario`, and return the number of phases that failed a check."""
    labels: list[dict[str, Any]] = []
    rejected_labels: list[dict[str, Any]] = []
    earlier_figures: dict[str, float] = {}
    recording_path = output_directory / f"{scenario.name}.tar.zst"
    with (
        impose_limits(bed, scenario.limits),
        record_guest(bed, bed.guests["client"], scenario.canaries, recording_path),
    ):
        for number, phase in enumerate(scenario.phases, 1):
            measurement = run_phase(bed, phase, phase_seconds or phase.seconds)
            label = build_label(phase, measurement)
            logger.info("%s phase %d, %s: %s", scenario.name, number, label["regime"], label["what"])
            failures = find_failed_checks(list_checks(phase), earlier_figures | measurement.flatten_figures())
            if failures:
                logger.error("%s phase %d is REJECTED: %s", scenario.name, number, "; ".join(failures))
                rejected_labels.append(label | {"failed_checks": failures})
            else:
                labels.append(label)
            earlier_figures |= measurement.flatten_figures(f"phase{number}.")
    about = (
        f"{scenario.about} Recorded on the client, an emulated guest of the test bed, with seed {seed}, no stored"
        f" baselines and canaries on {', '.join(scenario.canaries) or 'no mount'}. The phases are model-labelled from"
        " the imposed limits and from the loads' own measurements. The seconds between phases carry no label."
    )
    truth = {"about": about, "phases": labels} | ({"rejected_phases": rejected_labels} if rejected_labels else {})
    (output_directory / f"{scenario.name}.truth.json").write_text(json.dumps(truth, indent=1) + "\n")
    return len(rejected_labels)
