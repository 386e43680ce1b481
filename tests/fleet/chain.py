#!/usr/bin/env python3
"""End-to-end test from a rig disk through the daemon, Prometheus and Alertmanager to a webhook. Requires root."""

import argparse
import time
from pathlib import Path

from rig_node import run_rig
from stack import MonitoringStack

DROP_ALERT = "IoregimeThroughputPerCoreDropped"
STALL_ALERT = "IoregimeNodeStalled"
DISK_NAME = "fchain"
INSTANCE = "node"
STREAMING_LOAD = "--jobs 2 --size-kb 256 --think-ms 10"
# Small random reads, which saturate the disk at a fraction of the throughput of `STREAMING_LOAD`.
SATURATING_LOAD = "--jobs 32"
SATURATION_SECONDS = 390


def start_load(stack: MonitoringStack, load_options: str, nominal_seconds: float) -> None:
    """Start a background load on the disk, for `nominal_seconds` divided by the stack's speed."""
    run_rig(f"load {DISK_NAME} {load_options} --seconds {round(nominal_seconds / stack.speed)} --background")


def test_throughput_drop_sends_one_page_and_resolves(stack: MonitoringStack) -> None:
    """Run `STREAMING_LOAD`, `SATURATING_LOAD`, then `STREAMING_LOAD` again, which continues after the return."""
    start_time = time.monotonic()
    start_load(stack, STREAMING_LOAD, 120)
    stack.sleep_scaled_seconds(125)
    pages = stack.list_pages(start_time)
    assert not pages, f"expected no page under the streaming load, got {pages}"

    saturation_start_time = time.monotonic()
    start_load(stack, SATURATING_LOAD, SATURATION_SECONDS)
    page = stack.wait_for_page(DROP_ALERT, "firing", saturation_start_time, nominal_seconds=300)
    instances = [alert["labels"]["instance"] for alert in page.alerts]
    assert instances == [INSTANCE], f"expected one alert for the instance {INSTANCE}, got {instances}"
    time.sleep(saturation_start_time + SATURATION_SECONDS / stack.speed - time.monotonic())
    pages = stack.list_pages(start_time)
    assert pages == [page], f"expected only the firing page of {DROP_ALERT} during the saturation, got {pages}"

    time.sleep(1)
    start_load(stack, STREAMING_LOAD, 900)
    stack.wait_for_page(DROP_ALERT, "resolved", time.monotonic(), nominal_seconds=240)


def test_paused_disk_sends_page_with_device_name(stack: MonitoringStack, device_name: str) -> None:
    """Check that `STALL_ALERT` fires on `rig pause` and resolves on `rig resume`. Requires a running load."""
    pause_time = time.monotonic()
    run_rig(f"pause {DISK_NAME}")
    page = stack.wait_for_page(STALL_ALERT, "firing", pause_time, nominal_seconds=180)
    summaries = [alert["annotations"]["summary"] for alert in page.alerts]
    assert any(device_name in summary for summary in summaries), f"expected {device_name} in one of {summaries}"
    run_rig(f"resume {DISK_NAME}")
    stack.wait_for_page(STALL_ALERT, "resolved", time.monotonic(), nominal_seconds=240)


def main() -> None:
    """Run the `DROP_ALERT` and `STALL_ALERT` tests against one rig disk and one daemon."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speed", type=float, default=1, help="divisor of the durations in the packaged files")
    arguments = parser.parse_args()
    with MonitoringStack(arguments.speed) as stack:
        stack.callback(run_rig, "down")
        device_name = Path(run_rig(f"disk {DISK_NAME} --preset raid --units 2")["device"]).name
        stack.start_servers([stack.start_daemon(INSTANCE)])
        test_throughput_drop_sends_one_page_and_resolves(stack)
        test_paused_disk_sends_page_with_device_name(stack, device_name)
        stack.assert_no_rule_failures()


if __name__ == "__main__":
    main()
