#!/usr/bin/env python3
"""Tests on recordings that an md check and MPI traffic on InfiniBand cause no page.

The events last about 25 s, so each recording is stretched until its event outlasts the delay of the alerts.
"""

import re
from dataclasses import dataclass

from recorded import SCRAPE_SECONDS, STRETCH_FACTOR, list_fired_alerts, list_pages, print_alerts, scrape_recording
from stack import PROJECT_DIRECTORY

# Exceeds the delay of each critical alert by a minute.
MIN_EVENT_SECONDS = 240
MAINTENANCE_PATTERN = r'ioregime_regime_info\{.*cause="maintenance"'


@dataclass
class RecordedEvent:
    """A harmless event in the recording at `path`. `metrics_pattern` matches each scrape during the event.

    `expected_page_causes` has the verdicts' causes at the pages for the recording's other phases. Those pages show
    that the alerts can fire on this recording.
    """

    path: str
    metrics_pattern: str
    expected_page_causes: set[str]


EVENTS = [
    # The check slows a job. In another phase, one member of the array is slow.
    RecordedEvent("recordings/guest-md-check.tar.zst", MAINTENANCE_PATTERN, {"slow_device"}),
    # The check fills the disks, and no job waits.
    RecordedEvent("tests/data/cases/host-md-check.tar.zst", r'ioregime_raid_sync_action\{.*action="check"', set()),
    RecordedEvent(
        "tests/data/cases/link-mpi-beside-healthy-lustre.tar.zst",
        r'ioregime_resource_utilization_ratio\{kind="link",resource="mlx5_0/1"\} 0\.9',
        set(),
    ),
]


def test_recorded_event_sends_no_page(event: RecordedEvent) -> None:
    """Check that `event` shows in the metrics for `MIN_EVENT_SECONDS`, and that no page starts during it."""
    scrapes = scrape_recording(PROJECT_DIRECTORY / event.path, STRETCH_FACTOR)
    event_indexes = [index for index, scrape in enumerate(scrapes) if re.search(event.metrics_pattern, scrape.metrics)]
    event_seconds = len(event_indexes) * SCRAPE_SECONDS
    assert event_seconds >= MIN_EVENT_SECONDS, f"{event.path}: {event.metrics_pattern} matches for {event_seconds} s"
    pages = list_pages(list_fired_alerts(scrapes, STRETCH_FACTOR))
    causes = {scrapes[page.first_index].verdict["cause"] for page in pages}
    if causes != event.expected_page_causes or any(page.first_index in event_indexes for page in pages):
        print_alerts(pages, scrapes)
        raise AssertionError(f"{event.path}: expected pages for exactly {event.expected_page_causes}, got {causes}")
    print(f"{event.path}: no page in the event's {event_seconds} s", flush=True)


def main() -> None:
    """Test each of `EVENTS`."""
    for event in EVENTS:
        test_recorded_event_sends_no_page(event)


if __name__ == "__main__":
    main()
