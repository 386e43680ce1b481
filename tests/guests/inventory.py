"""Reads the description of guests that the tester supplies."""

import tomllib
from pathlib import Path

from .bed import Bed, Disk, Guest


def read_inventory(path: Path) -> Bed:
    """Return the test bed that the TOML file at `path` describes."""
    document = tomllib.loads(path.read_text())
    try:
        return Bed(
            guests={
                name: Guest(name, table["command"], Path(table["monitor"]) if "monitor" in table else None)
                for name, table in document["guests"].items()
            },
            disks={name: Disk(**table) for name, table in document["disks"].items()},
            mounts=document["mounts"],
            interface=document["interface"],
        )
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path}: missing or unknown key: {error}") from error
