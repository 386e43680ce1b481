#!/usr/bin/env python3
"""Tests that the packaged Alertmanager configuration groups, routes and inhibits alerts as docs/fleet.md specifies."""

import json
import urllib.request
from typing import NamedTuple

from stack import HTTP_OPENER, MonitoringStack, wait_until


class NotificationSummary(NamedTuple):
    """The receiver of a notification, the sorted names of its firing alerts, and its number of alerts."""

    receiver: str
    alert_names: list[str]
    alert_count: int


def build_alert(name_suffix: str, severity: str, **labels: str) -> dict[str, dict[str, str]]:
    """Return the alert Ioregime`name_suffix` in the format of Alertmanager's API."""
    return {"labels": {"alertname": f"Ioregime{name_suffix}", "severity": severity, **labels}}


AFFECTED_NODES = [f"node{index}" for index in range(1000)]
ALERTS = [
    *(build_alert("ThroughputPerCoreDropped", "critical", scope="shared", instance=node) for node in AFFECTED_NODES),
    *(build_alert("BelowFloorPerCore", "warning", instance=node) for node in [*AFFECTED_NODES, "slow"]),
    *(build_alert("Saturated", "warning", instance=node) for node in [*AFFECTED_NODES, "slow", "busy"]),
    build_alert("NodeStalled", "critical", scope="node", instance="stalled"),
    build_alert("ThroughputPerCoreDropped", "critical", scope="node", instance="stalled"),
    build_alert("CanaryStreamDropped", "critical", scope="node", instance="stalled", canary="local"),
    build_alert("TargetStalled", "critical", scope="shared", resource="/home", server="nfs1"),
    build_alert("TargetStalled", "critical", scope="shared", resource="/home", server="nfs2"),
    build_alert("ServerStalled", "critical", scope="shared", server="s1"),
    build_alert("TargetSlow", "critical", scope="shared", fs="f", server="s1", resource="f-OST0000"),
    *(
        build_alert("TargetSlow", "critical", scope="shared", fs="f", server="s2", resource=f"f-OST001{index}")
        for index in range(8)
    ),
    build_alert("CanaryStalled", "critical", scope="shared", canary="c"),
    build_alert("CanaryStreamDropped", "critical", scope="shared", canary="c"),
]
EXPECTED_NOTIFICATIONS = [
    NotificationSummary("page", ["IoregimeCanaryStalled"], alert_count=1),
    NotificationSummary(
        "page",
        ["IoregimeCanaryStreamDropped", "IoregimeNodeStalled", "IoregimeThroughputPerCoreDropped"],
        alert_count=3,
    ),
    NotificationSummary("page", ["IoregimeServerStalled"], alert_count=1),
    NotificationSummary("page", ["IoregimeTargetSlow"], alert_count=8),
    NotificationSummary("page", ["IoregimeTargetStalled"], alert_count=2),
    NotificationSummary("page", ["IoregimeThroughputPerCoreDropped"], alert_count=1000),
    NotificationSummary("ticket", ["IoregimeBelowFloorPerCore"], alert_count=1),
    NotificationSummary("ticket", ["IoregimeSaturated"], alert_count=1),
]


def main() -> None:
    """Post `ALERTS` to Alertmanager, and compare the notifications with `EXPECTED_NOTIFICATIONS`."""
    with MonitoringStack(speed=5) as stack:
        stack.start_servers(targets=[])
        request = urllib.request.Request(
            f"http://{stack.alertmanager_address}/api/v2/alerts",
            data=json.dumps(ALERTS).encode(),
            headers={"Content-Type": "application/json"},
        )
        HTTP_OPENER.open(request).close()
        expected_count = len(EXPECTED_NOTIFICATIONS)
        wait_until(lambda: len(stack.notifications) >= expected_count, f"{expected_count} notifications", 60)
        # Wait 15 nominal seconds, so that the assertion detects notifications in excess of `expected_count`.
        stack.sleep_scaled_seconds(15)
        actual = sorted(
            NotificationSummary(
                notification.receiver, sorted(notification.get_alert_names("firing")), len(notification.alerts)
            )
            for notification in stack.notifications
        )
        assert actual == EXPECTED_NOTIFICATIONS, f"expected the notifications {EXPECTED_NOTIFICATIONS}, got {actual}"
        print(f"{len(ALERTS)} alerts caused {len(actual)} notifications")


if __name__ == "__main__":
    main()
