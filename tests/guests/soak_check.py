"""Compares each firm saturated or stalled verdict of a soak with the server's own counters for the same time."""

import bisect
import itertools
import json
import re
import statistics
import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from .counters import Reading, compute_figures, format_figures
from .soak import CLIENT_RECORDING_NAME, SERVER_COUNTERS_NAME

Figures = dict[str, dict[str, float]]

ALARM_REGIMES = ("iops", "bandwidth", "network", "client", "metadata", "contention", "stalled")
# A verdict summarizes the preceding seconds, so the server's counters are read from this long before it.
LOOKBACK_MS = 5000
# Longer runs of one verdict are split, so that one busy moment does not justify all of it.
MAX_EPISODE_VERDICTS = 15
# A disk queues if its await exceeds its median over the soak by this factor.
QUEUEING_AWAIT_RATIO = 2
QUEUEING_SERVICE_WAIT_MS = 10
SATURATED_CPU_PERCENT = 80
CONTENDED_CANCELS_PER_SECOND = 1
# Fewer disk requests per second than this, for the whole episode, are no progress.
STALLED_IOPS = 1


@dataclass(frozen=True)
class Verdict:
    """The fields of a line of `replay --json` that the check uses."""

    time_ms: int
    regime: str
    resource: str
    kind: str
    is_firm_alarm: bool
    evidence: str


def replay_recording(binary: Path, recording_path: Path) -> list[Verdict]:
    """Return the verdict on each sample of a recording."""
    output = subprocess.check_output([binary.absolute(), "replay", "--json", recording_path], text=True)
    return [
        Verdict(
            time_ms=line["time_ms"],
            regime=line["regime"],
            resource=line["resource"] or "",
            kind=line["kind"] or "",
            is_firm_alarm=line["regime"] in ALARM_REGIMES and line["confidence"] == "firm",
            evidence=line["evidence"],
        )
        for line in map(json.loads, output.splitlines())
    ]


def list_episodes(verdicts: list[Verdict]) -> list[list[Verdict]]:
    """Return the runs of firm alarms with the same regime and resource."""
    episodes = []
    for _, group in itertools.groupby(verdicts, lambda item: (item.is_firm_alarm, item.regime, item.resource)):
        run = [verdict for verdict in group if verdict.is_firm_alarm]
        episodes += [run[index : index + MAX_EPISODE_VERDICTS] for index in range(0, len(run), MAX_EPISODE_VERDICTS)]
    return episodes


def compute_server_figures(readings: list[Reading], start_ms: float, end_ms: float) -> Figures:
    """Return the figures between the closest two `readings` that enclose the interval."""
    start_index = bisect.bisect_right(readings, start_ms, key=lambda reading: reading.time_ms) - 1
    start_index = min(max(start_index, 0), len(readings) - 2)
    end_index = bisect.bisect_left(readings, end_ms, key=lambda reading: reading.time_ms)
    end_index = max(min(end_index, len(readings) - 1), start_index + 1)
    return compute_figures("server", readings[start_index], readings[end_index])


def compute_median_awaits(readings: list[Reading]) -> dict[str, float]:
    """Return each disk's median await, over the intervals in which it completed requests."""
    awaits: dict[str, list[float]] = {}
    for start, end in itertools.pairwise(readings):
        for name, values in compute_figures("server", start, end).items():
            if values.get("await_ms"):
                awaits.setdefault(name, []).append(values["await_ms"])
    return {name: statistics.median(values) for name, values in awaits.items()}


def list_backing_parts(verdict: Verdict, figures: Figures) -> list[str]:
    """Return the server's disks and services behind the resource of `verdict`, or all if the resource is neither."""
    if match := re.search(r"-OST([0-9a-f]{4})$", verdict.resource):
        # The `ost` service handles the requests without data, such as size requests and syncs.
        return [f"ost{int(match[1], 16)}", "ost_io_service", "ost_service"]
    if "-MDT" in verdict.resource:
        return ["mdt", "mdt_service"]
    # A canary has the name of its mount.
    if "nfs" in verdict.resource:
        return ["export", "nfsd_service"]
    return [name for name in figures if name != "server"]


def find_contradiction(verdict: Verdict, figures: Figures, median_awaits: dict[str, float]) -> str | None:
    """Return how the server's `figures` contradict `verdict`, or None if they do not."""
    parts = {name: figures[name] for name in list_backing_parts(verdict, figures) if name in figures}
    is_queueing = any(
        values.get("await_ms", 0) > QUEUEING_AWAIT_RATIO * median_awaits.get(name, 0)
        or values.get("wait_ms", 0) > QUEUEING_SERVICE_WAIT_MS
        for name, values in parts.items()
    )
    if verdict.regime == "stalled":
        has_progress = any(values["iops"] > STALLED_IOPS for values in parts.values() if "iops" in values)
        return "the disks completed requests" if has_progress else None
    if verdict.regime == "contention":
        # The server does not count the blocking callbacks that it sends, but a client answers each with a cancel.
        is_contended = figures.get("ldlm_canceld_service", {}).get("rpcs", 0) >= CONTENDED_CANCELS_PER_SECOND
        return None if is_contended else "the server received too few lock cancels"
    if verdict.regime == "client":
        return "requests queued on the server" if is_queueing else None
    if verdict.regime == "network":
        return "the soak imposes no limit on the link"
    if is_queueing or figures["server"]["cpu_percent"] > SATURATED_CPU_PERCENT:
        return None
    return "no disk or service queued, and the CPUs had headroom"


def check_soak(directory: Path, binary: Path) -> bool:
    """Print each episode of the soak in `directory`, and return whether the server's counters contradict none."""
    verdicts = replay_recording(binary, directory / CLIENT_RECORDING_NAME)
    readings = [Reading(**json.loads(line)) for line in (directory / SERVER_COUNTERS_NAME).read_text().splitlines()]
    if not verdicts or len(readings) < 2:
        raise ValueError(f"{directory} holds {len(verdicts)} verdicts and {len(readings)} readings, which is too few")
    median_awaits = compute_median_awaits(readings)
    episodes = list_episodes(verdicts)
    contradicted_count = 0
    for episode in episodes:
        first = episode[0]
        # A stall is compared with its own seconds only, since the disks made progress before it.
        lookback_ms = 0 if first.regime == "stalled" else LOOKBACK_MS
        figures = compute_server_figures(readings, first.time_ms - lookback_ms, episode[-1].time_ms)
        contradiction = find_contradiction(first, figures, median_awaits)
        contradicted_count += contradiction is not None
        start_time = datetime.fromtimestamp(first.time_ms / 1000, UTC)
        result = f"CONTRADICTED: {contradiction}" if contradiction else "not contradicted"
        print(f"{start_time:%T} for {len(episode)} s, {first.regime} on {first.resource}: {result}")
        print(f"  verdict: {first.evidence}\n  server: {format_figures(figures)}")
    print(
        f"{len(verdicts)} verdicts; {len(episodes)} firm saturated or stalled episodes; {contradicted_count} contradicted"
    )
    return contradicted_count == 0
