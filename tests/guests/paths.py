"""Locations in the source tree."""

from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).resolve().parent
PROJECT_DIRECTORY = PACKAGE_DIRECTORY.parents[1]
GUEST_SCRIPT_DIRECTORY = PACKAGE_DIRECTORY / "guest"
SCENARIO_DIRECTORY = PACKAGE_DIRECTORY / "scenarios"
CACHE_DIRECTORY = PROJECT_DIRECTORY / "target/guests"
