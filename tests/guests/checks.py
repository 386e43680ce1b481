"""Evaluates the inequalities that verify a phase's label, such as `reader.latency_ms > 3 * phase1.reader.latency_ms`."""

import math
import re


def evaluate_product(expression: str, figures: dict[str, float]) -> float:
    """Multiply the numbers and the names of `figures` in `expression`. A figure that was not measured is NaN."""
    factors = [factor.strip() for factor in expression.split("*")]
    return math.prod(float(factor) if factor[:1].isdigit() else figures.get(factor, math.nan) for factor in factors)


def find_failed_checks(checks: list[str], figures: dict[str, float]) -> list[str]:
    """Return a message for each of `checks` that does not hold for `figures`."""
    failures = []
    for check in checks:
        match = re.fullmatch(r"([^<>]+)([<>])([^<>]+)", check)
        if match is None:
            raise ValueError(f"the check {check!r} must contain exactly one < or >")
        left, operator, right = evaluate_product(match[1], figures), match[2], evaluate_product(match[3], figures)
        if not (left < right if operator == "<" else left > right):
            failures.append(f"expected {check}, measured {left:.4g} and {right:.4g}")
    return failures
