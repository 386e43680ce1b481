"""Prepares and starts loads, and computes their rates and latencies from their own logs."""

import json
import statistics
import subprocess
from dataclasses import dataclass

from .bed import COMMAND_TIMEOUT_SECONDS, Bed, map_concurrently
from .scenario import Load

COMMON_FIO_OPTIONS = (
    "thread time_based runtime=1h group_reporting size=16m fallocate=none norandommap randrepeat=0 disk_util=0"
    " clocksource=clock_gettime disable_slat=1"
)
PROGRAM_FIXTURES = {"tar": "archive", "find": "tree", "compile": "tree"}


@dataclass(frozen=True)
class Operation:
    """One line of a latency log."""

    completion_ms: int
    latency_ns: int
    byte_count: int


@dataclass(frozen=True)
class Fixture:
    """The input files of a load, which create_fixture of guest/library.sh writes."""

    directory: str
    kind: str
    # The guest, if the files are in its memory instead of in `directory`.
    guest_name: str | None


def get_fixture(load: Load, directory: str) -> Fixture:
    """Return the input files that `load` needs in order to run in `directory`."""
    kind = load.file or PROGRAM_FIXTURES.get(load.program, "none")
    return Fixture(directory, kind, load.guest if kind == "archive" else None)


def list_directories(bed: Bed, load: Load) -> list[str]:
    """Return the paths of the directories in which `load` runs."""
    return [f"{bed.get_work_directory(load.mount)}/{index}" for index in load.directories]


def prepare_loads(bed: Bed, loads: list[Load]) -> None:
    """Create the cgroups, directories and input files of `loads`."""
    for name, guest in bed.guests.items():
        for job_id in {load.job_id for load in loads if load.guest == name}:
            guest.call("create_job", str(job_id))
    # The guest that creates a fixture on a shared file system is arbitrary.
    creators = {
        get_fixture(load, directory): bed.guests[load.guest]
        for load in loads
        for directory in list_directories(bed, load)
    }
    map_concurrently(
        lambda fixture: creators[fixture].call("create_fixture", fixture.directory, fixture.kind), creators
    )


def start_load(bed: Bed, load: Load) -> subprocess.Popen[bytes]:
    """Start `load`. It runs until stop_loads of guest/library.sh is called."""
    directories = list_directories(bed, load)
    if load.program == "fio":
        options = [*COMMON_FIO_OPTIONS.split(), *load.options.split(), f"numjobs={load.jobs}"]
        file_option = f"filename={load.file}" if load.file else f"filename_format={load.guest}-{load.name}.$jobnum"
        for directory in directories:
            options += [f"name={load.name}", f"directory={directory}", file_option]
        arguments = ["start_fio_jobs", *(f"--{option}" for option in options)]
    else:
        arguments = ["start_program_jobs", load.program, str(load.jobs), *directories]
    return bed.guests[load.guest].start_call("run_load", str(load.job_id), *arguments)


def wait_for_load(bed: Bed, load: Load) -> None:
    """Wait until the jobs of `load` have started. Besides them, every load has two threads or more."""
    bed.guests[load.guest].call("wait_for_load", str(load.job_id), str(len(load.directories) * load.jobs + 1))


def parse_operation(line: str) -> Operation:
    """Parse one line of a latency log in fio's format."""
    completion_ms, latency_ns, _direction, byte_count, *_ = (int(column) for column in line.split(","))
    return Operation(completion_ms, latency_ns, byte_count)


def measure_load(process: subprocess.Popen[bytes], start_ms: float, end_ms: float) -> dict[str, float]:
    """Wait for a stopped load, and return its figures between `start_ms` and `end_ms` of its guest's clock."""
    output = process.communicate(timeout=COMMAND_TIMEOUT_SECONDS)[0].decode()
    log, brace, report = output.partition("{")
    logged = [parse_operation(line) for line in log.splitlines() if line[:1].isdigit()]
    operations = [operation for operation in logged if start_ms <= operation.completion_ms < end_ms]
    seconds = (end_ms - start_ms) / 1000
    figures = {"ops": len(operations) / seconds}
    if operations:
        figures["latency_ms"] = statistics.fmean(operation.latency_ns for operation in operations) / 1e6
    if brace:
        figures["mbps"] = sum(operation.byte_count for operation in operations) / seconds / 1e6
        # fio does not log each fsync, so this mean covers the load's whole run.
        fsync_ns = json.loads(brace + report)["jobs"][0]["sync"]["lat_ns"]["mean"]
        if fsync_ns:
            figures["fsync_ms"] = fsync_ns / 1e6
    return figures
