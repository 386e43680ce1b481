#!/usr/bin/env python3
"""Evaluates the packaged rules on a recording, offline, and lists the alerts that fire with the node's verdicts.

`promtool test rules` does the evaluation. Alertmanager is not involved: it sends each `critical` alert as a page.
The node is the whole fleet, so an alert that requires several nodes cannot fire.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stack import BINARY_DIRECTORY, PACKAGING_DIRECTORY, SECONDS_PER_UNIT

SCRAPE_SECONDS = 15
# With --stretch, each sample of the recording is one scrape.
STRETCH_FACTOR = SCRAPE_SECONDS
# The period in which the daemon reads the batch jobs.
JOB_READ_SECONDS = 5
JOB_COUNTER_PATTERN = re.compile(r"ioregime_batch_\w+_total\{")
RULES_PATH = PACKAGING_DIRECTORY / "prometheus/ioregime.rules.yml"
TARGET_LABELS = 'job="ioregime",instance="recorded"'
COUNTER_SUFFIXES = ("_total", "_sum", "_count", "_bucket")
SAMPLE_PATTERN = re.compile(r"^(?P<name>\w+)(?:\{(?P<labels>.*)\})? (?P<value>\S+)$", re.MULTILINE)
# In promtool's report of a failed test, matches the evaluation time, or the labels and annotations of one alert.
REPORT_PATTERN = re.compile(
    r"alertname: \w+, time: (?P<time>\w+),|Labels:\{(?P<labels>.*)\}\s+Annotations:\{(?P<annotations>.*)\}"
)


@dataclass
class Scrape:
    """One output line of `scrape-recording`. `metrics` is in the Prometheus text format."""

    unix_ms: int
    verdict: dict[str, Any]
    metrics: str

    def format_verdict(self) -> str:
        """Return the UTC time, the regime with its cause and confidence, and the evidence."""
        verdict = self.verdict
        time_text = time.strftime("%T", time.gmtime(self.unix_ms / 1000))
        return f"{time_text} {verdict['regime']} ({verdict['cause']}, {verdict['confidence']}): {verdict['evidence']}"


@dataclass
class FiredAlert:
    """An alert that fires at each scrape from `first_index` to `last_index`, with its annotations at the first."""

    labels: dict[str, str]
    annotations: dict[str, str]
    first_index: int
    last_index: int


def scrape_recording(path: Path, stretch_factor: float) -> list[Scrape]:
    """Return the scrapes of the recording at `path`, played `stretch_factor` times slower."""
    period = f"{round(1000 * SCRAPE_SECONDS / stretch_factor)}ms"
    command = [str(BINARY_DIRECTORY / "scrape-recording"), "--period", period, str(path)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [Scrape(**json.loads(line)) for line in output.splitlines()]


def compute_moving_mean(values_by_index: dict[int, float], window_size: int) -> dict[int, float]:
    """Interpolate a counter that advances only at every `window_size`-th index. Otherwise its rate would have gaps."""
    values = list(values_by_index.values())
    return {
        index: statistics.fmean(values[max(0, end - window_size) : end])
        for end, index in enumerate(values_by_index, start=1)
    }


def build_input_series(scrapes: list[Scrape], stretch_factor: float) -> list[dict[str, str]]:
    """Convert `scrapes` to promtool's `input_series`, whose time starts at 0. Stretching preserves each rate."""
    values_by_series: dict[str, dict[int, float]] = defaultdict(dict)
    for index, scrape in enumerate(scrapes):
        for sample in SAMPLE_PATTERN.finditer(f"up 1\n{scrape.metrics}"):
            value = float(sample["value"])
            if sample["name"].endswith(COUNTER_SUFFIXES):
                value *= stretch_factor
            elif sample["name"].endswith("_timestamp_seconds"):
                value = (value - scrapes[0].unix_ms / 1000) * stretch_factor
            values_by_series[f"{sample['name']}{{{TARGET_LABELS},{sample['labels'] or ''}}}"][index] = value
    if stretch_factor > 1:
        scrapes_per_read = round(JOB_READ_SECONDS * stretch_factor / SCRAPE_SECONDS)
        for series in filter(JOB_COUNTER_PATTERN.match, values_by_series):
            values_by_series[series] = compute_moving_mean(values_by_series[series], scrapes_per_read)
    return [
        {"series": series, "values": " ".join(str(values.get(index, "stale")) for index in range(len(scrapes)))}
        for series, values in values_by_series.items()
    ]


def run_promtool(input_series: list[dict[str, str]], scrape_count: int) -> subprocess.CompletedProcess[str]:
    """Run a rule test that expects no alert at any scrape, so that its report lists every firing alert."""
    rules_text = RULES_PATH.read_text()
    alert_tests = [
        {"alertname": name, "eval_time": f"{index * SCRAPE_SECONDS}s"}
        for index in range(scrape_count)
        for name in sorted(set(re.findall(r"- alert: (\w+)", rules_text)))
    ]
    document = {
        "rule_files": [str(RULES_PATH)],
        "evaluation_interval": f"{SCRAPE_SECONDS}s",
        "group_eval_order": re.findall(r"- name: (\S+)", rules_text),
        "tests": [{"interval": f"{SCRAPE_SECONDS}s", "input_series": input_series, "alert_rule_test": alert_tests}],
    }
    with tempfile.NamedTemporaryFile("w", suffix=".yml") as test_file:
        print(json.dumps(document, ensure_ascii=False), file=test_file, flush=True)
        command = ["promtool", "test", "rules", test_file.name]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)


def parse_labels(text: str) -> dict[str, str]:
    """Parse the comma-separated `name="value"` pairs in `text`."""
    return {name: value.replace('\\"', '"') for name, value in re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', text)}


def list_fired_alerts(scrapes: list[Scrape], stretch_factor: float) -> list[FiredAlert]:
    """Evaluate the rules on `scrapes`, and return the alerts in the order in which they start to fire."""
    result = run_promtool(build_input_series(scrapes, stretch_factor), len(scrapes))
    alerts: list[FiredAlert] = []
    index = 0
    for match in REPORT_PATTERN.finditer(result.stdout):
        if match["time"]:
            terms = re.findall(r"(\d+)([smhd])", match["time"])
            index = sum(int(count) * SECONDS_PER_UNIT[unit] for count, unit in terms) // SCRAPE_SECONDS
            continue
        labels = parse_labels(match["labels"])
        alert = next((alert for alert in alerts if (alert.labels, alert.last_index) == (labels, index - 1)), None)
        if alert:
            alert.last_index = index
        else:
            alerts.append(FiredAlert(labels, parse_labels(match["annotations"]), index, index))
    assert alerts or result.returncode == 0, f"promtool failed without listing an alert: {result.stdout[-3000:]}"
    return alerts


def print_alerts(alerts: list[FiredAlert], scrapes: list[Scrape]) -> None:
    """Print each of `alerts` with the verdicts at its first and last scrape."""
    for alert in alerts:
        print(f"{alert.labels['alertname']} ({alert.labels['severity']}): {alert.annotations['summary']}")
        print(f"  {alert.annotations['description']}")
        print(f"  from {scrapes[alert.first_index].format_verdict()}")
        print(f"  to   {scrapes[alert.last_index].format_verdict()}")


def list_pages(alerts: list[FiredAlert]) -> list[FiredAlert]:
    """Return the `alerts` that the packaged Alertmanager configuration routes to the receiver `page`."""
    return [alert for alert in alerts if alert.labels["severity"] == "critical"]


def main() -> int:
    """Print the alerts of one recording. Return 1 if one of them pages."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--stretch", action="store_true", help=f"let each second last {STRETCH_FACTOR} s")
    arguments = parser.parse_args()
    stretch_factor = STRETCH_FACTOR if arguments.stretch else 1
    try:
        scrapes = scrape_recording(arguments.recording, stretch_factor)
    except (OSError, subprocess.CalledProcessError) as error:
        parser.error(f"{error}; scrape-recording is built by `cargo build -p xtask --bins`")
    alerts = list_fired_alerts(scrapes, stretch_factor)
    print_alerts(alerts, scrapes)
    page_count = len(list_pages(alerts))
    print(f"{len(scrapes)} scrapes, {len(alerts)} alerts, of which {page_count} page")
    return 1 if page_count else 0


if __name__ == "__main__":
    sys.exit(main())
