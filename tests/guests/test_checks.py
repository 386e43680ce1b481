"""Unit tests of the logic that decides whether a label or a verdict is trusted. They need no guests."""

import unittest

from .checks import find_failed_checks
from .debian import MOUNTS
from .paths import SCENARIO_DIRECTORY
from .scenario import read_scenario
from .soak_check import Figures, Verdict, find_contradiction, list_episodes


def build_verdict(regime: str, is_firm_alarm: bool = True) -> Verdict:
    return Verdict(0, regime, "lustre-OST0001", "ost", is_firm_alarm, evidence="")


def build_figures(iops: float = 20, await_ms: float = 10, cancels_per_second: float = 0) -> Figures:
    """Return a server's figures. The arguments describe ost1; ost0 always queues."""
    return {
        "server": {"cpu_percent": 20},
        "ost0": {"iops": 20, "await_ms": 500},
        "ost1": {"iops": iops, "await_ms": await_ms},
        "ldlm_canceld_service": {"rpcs": cancels_per_second},
    }


def is_contradicted(regime: str, figures: Figures) -> bool:
    return find_contradiction(build_verdict(regime), figures, {"ost0": 10, "ost1": 10}) is not None


class LabelTest(unittest.TestCase):
    def test_check_that_does_not_hold_fails(self) -> None:
        failures = find_failed_checks(["a.ops > 2 * b.ops", "a.ops < 2 * b.ops"], {"a.ops": 5, "b.ops": 3})
        self.assertEqual(failures, ["expected a.ops > 2 * b.ops, measured 5 and 6"])

    def test_check_of_missing_figure_fails(self) -> None:
        self.assertEqual(len(find_failed_checks(["a.ops > 1", "a.ops < 1"], {})), 2)

    def test_every_scenario_parses(self) -> None:
        paths = list(SCENARIO_DIRECTORY.rglob("*.toml"))
        self.assertTrue(paths)
        for path in paths:
            for phase in read_scenario(path, 0, MOUNTS, "eth0").phases:
                self.assertEqual(len(find_failed_checks(phase.checks, {})), len(phase.checks), path)


class SoakTest(unittest.TestCase):
    def test_alarm_on_disk_without_queue_is_contradicted(self) -> None:
        for regime in ("iops", "bandwidth", "contention", "stalled"):
            self.assertTrue(is_contradicted(regime, build_figures()), regime)

    def test_alarm_that_counters_support_is_not_contradicted(self) -> None:
        self.assertFalse(is_contradicted("iops", build_figures(await_ms=100)))
        self.assertFalse(is_contradicted("stalled", build_figures(iops=0)))
        self.assertFalse(is_contradicted("contention", build_figures(cancels_per_second=10)))
        self.assertFalse(is_contradicted("client", build_figures()))

    def test_client_limit_on_queueing_disk_is_contradicted(self) -> None:
        self.assertTrue(is_contradicted("client", build_figures(await_ms=100)))

    def test_episodes_hold_only_firm_alarms_and_are_split(self) -> None:
        verdicts = [build_verdict("iops")] * 20 + [build_verdict("iops", is_firm_alarm=False), build_verdict("stalled")]
        self.assertEqual([len(episode) for episode in list_episodes(verdicts)], [15, 5, 1])
