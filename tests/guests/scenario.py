"""Reads scenario files. docs/test-bed.md describes their format."""

import random
import string
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FIRST_JOB_ID = 101


@dataclass(frozen=True)
class Load:
    """`jobs` instances of `program` in each of `directories`, in the cgroup of one batch job."""

    name: str
    mount: str
    job_id: int
    program: str = "fio"
    guest: str = "client"
    directories: list[int] = field(default_factory=lambda: [0])
    jobs: int = 1
    # For fio: the existing file that all jobs of a directory share. By default, each job writes its own.
    file: str | None = None
    options: str = ""


@dataclass(frozen=True)
class Throttle:
    """A limit that QEMU imposes on each of `disks`. A rate of 0 is unlimited."""

    disks: list[str]
    iops: int = 0
    bytes_per_second: int = 0
    frozen: bool = False


@dataclass(frozen=True)
class Setting:
    """A limit that the function set_`name` of guest/library.sh imposes."""

    guest: str
    name: str
    value: str | int


Limit = Throttle | Setting


@dataclass(frozen=True)
class Phase:
    """A constant load under constant limits. Its label holds if all `checks` do."""

    what: str
    accept: list[str]
    loads: list[Load]
    limits: list[Limit]
    checks: list[str] = field(default_factory=list)
    resource: str | None = None
    cause: str | None = None
    seconds: int = 25


@dataclass(frozen=True)
class Scenario:
    """The phases of one recording. `limits` hold throughout, and `canaries` lists the mounts that are probed."""

    name: str
    about: str
    phases: list[Phase]
    limits: list[Limit]
    canaries: list[str] = field(default_factory=list)


def substitute_parameters(value: Any, parameters: dict[str, Any]) -> Any:
    """Replace each $name in the strings of `value`. A string that is only a $name takes the parameter's type."""
    if isinstance(value, dict):
        return {key: substitute_parameters(item, parameters) for key, item in value.items()}
    if isinstance(value, list):
        return [substitute_parameters(item, parameters) for item in value]
    if not isinstance(value, str):
        return value
    if value.startswith("$") and value[1:] in parameters:
        return parameters[value[1:]]
    return string.Template(value).substitute(parameters)


def parse_limits(tables: list[dict[str, Any]]) -> list[Limit]:
    """Convert the tables of a `limits` array."""
    return [Throttle(**table) if "disks" in table else Setting(**table) for table in tables]


def parse_phase(table: dict[str, Any]) -> Phase:
    """Convert one [[phase]] table."""
    load_tables = table.pop("loads", {})
    loads = [Load(name, job_id=job_id, **load_tables[name]) for job_id, name in enumerate(load_tables, FIRST_JOB_ID)]
    phase = Phase(loads=loads, limits=parse_limits(table.pop("limits", [])), **table)
    if phase.limits and not phase.checks:
        raise ValueError(f"the phase {phase.what!r} has `limits` but no `checks`")
    return phase


def read_scenario(path: Path, seed: int, mounts: dict[str, str], interface: str) -> Scenario:
    """Read the scenario at `path`. `seed` selects one value of each of its parameters."""
    try:
        document = tomllib.loads(path.read_text())
        generator = random.Random(f"{seed}:{path.stem}")
        parameters = {name: generator.choice(values) for name, values in document.pop("parameters", {}).items()}
        document = substitute_parameters(document, {**mounts, "interface": interface, **parameters})
        phases = [parse_phase(table) for table in document.pop("phase")]
        return Scenario(path.stem, phases=phases, limits=parse_limits(document.pop("limits", [])), **document)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: {type(error).__name__}: {error}") from error
