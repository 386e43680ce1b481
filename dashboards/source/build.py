#!/usr/bin/env python3
"""Generates the Grafana dashboard files dashboards/*.json."""

import argparse
import json
import sys
from pathlib import Path

import file_system
import fleet
import job
import node
import runbook

OUTPUT_DIRECTORY = Path(__file__).resolve().parent.parent
ALERTS_PAGE_PATH = OUTPUT_DIRECTORY.parent / "docs/alerts.md"


def main() -> None:
    """Write each dashboard to UID.json, or with --check compare it with that file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is outdated")
    arguments = parser.parse_args()
    runbook_dashboard = runbook.build_runbook(ALERTS_PAGE_PATH.read_text())
    for dashboard in (fleet.DASHBOARD, node.DASHBOARD, file_system.DASHBOARD, job.DASHBOARD, runbook_dashboard):
        path = OUTPUT_DIRECTORY / f"{dashboard['uid']}.json"
        text = json.dumps(dashboard, indent=2) + "\n"
        if not arguments.check:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path.name} is outdated; run dashboards/source/build.py")


if __name__ == "__main__":
    main()
