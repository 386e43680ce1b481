#!/usr/bin/env python3
"""Checks that the rules, the runbook and the dashboards are consistent with each other and with Grafana's schema."""

import json
import re
import subprocess
from typing import Any

from panels import load_dashboard, load_dashboards
from stack import PACKAGING_DIRECTORY, PROJECT_DIRECTORY

RULES_TEXT = (PACKAGING_DIRECTORY / "prometheus/ioregime.rules.yml").read_text()
RULE_TEST_PATHS = sorted(PROJECT_DIRECTORY.glob("tests/fleet/rules/*.test.yml"))
DASHBOARDS = load_dashboards()
PANELS = [panel for dashboard in DASHBOARDS for panel in dashboard["panels"] if panel["type"] != "row"]
QUERY_PANELS = [panel for panel in PANELS if panel["type"] != "text"]
PANEL_QUERIES = [target["expr"] for panel in QUERY_PANELS for target in panel["targets"]]
ANNOTATIONS = [
    annotation for dashboard in DASHBOARDS for annotation in dashboard.get("annotations", {}).get("list", [])
]
RULES_AND_QUERIES_TEXT = "\n".join([RULES_TEXT, *PANEL_QUERIES, *(annotation["expr"] for annotation in ANNOTATIONS)])
# .ci/fleet installs @grafana/schema and typescript in this directory.
NPM_DIRECTORY = PROJECT_DIRECTORY / "target/npm"
SCHEMA_NAME_BY_PANEL_TYPE = {
    "timeseries": "TimeSeries",
    "state-timeline": "StateTimeline",
    "table": "Table",
    "stat": "Stat",
    "text": "Text",
}
# The keys of an annotation that the Prometheus data source reads. Grafana's general schema does not list them.
PROMETHEUS_ANNOTATION_KEYS = {"expr", "titleFormat", "tagKeys"}
# An integral over a dashboard's whole time range. Prometheus 3 omits a step that is exactly at the start of that range.
RANGE_INTEGRAL_PATTERN = re.compile(r"sum_over_time(?=\(sum\(.*?\)\[\$__range:30s\]\))")
# A counter has a rate, an increase over the time range, or a test of its presence in a `group` or in `last_over_time`.
COUNTER_USE_PATTERN = re.compile(
    r"rate\(.*\[\$__rate_interval\]|(increase|last_over_time)\(.*\[\$__range\]|\) \(ioregime_batch_job_cpu_\w+{.*}"
)
# Each breaking change of Prometheus 3, with a pattern that matches the affected PromQL.
PROMETHEUS_3_BREAKING_CHANGES = {
    "a dot in a regular expression matches a newline": r"""[=!]~["'][^"']*\.""",
    "a subquery excludes its first point": r"\[\w+:\w*\]",
    "the values of le and quantile are normalised": r"\b(le|quantile)\s*(=|!)",
    "holt_winters is renamed": r"holt_winters",
    "a range may contain one sample fewer": r"\b(count|sum)_over_time|\[\d+s\]",
}


def read_project_file(relative_path: str) -> str:
    """Return the text of the file at `relative_path` in the project."""
    return (PROJECT_DIRECTORY / relative_path).read_text()


def assert_same_alerts(actual: set[str], expected: set[str], location: str) -> None:
    """Fail unless the alert names that were found in `location` equal `expected`."""
    assert actual == expected, f"{location}: missing alerts {expected - actual}, unknown alerts {actual - expected}"


def test_each_alert_has_runbook_section_and_rule_test() -> None:
    """The rules file defines exactly the alerts that docs/alerts.md, the runbook URLs and the rule tests name."""
    alerts = set(re.findall(r"- alert: (\w+)", RULES_TEXT))
    documented_alerts = set(re.findall(r"^### (Ioregime\w+)$", read_project_file("docs/alerts.md"), re.MULTILINE))
    assert_same_alerts(documented_alerts, alerts, "docs/alerts.md")
    # A rule whose annotations are a YAML alias has no runbook_url of its own.
    linked_alerts = set()
    for rule in RULES_TEXT.split("- alert: ")[1:]:
        alert = rule.split()[0]
        for url in re.findall(r"runbook_url: (?:>-\s+)?(.*)", rule):
            expected_suffix = f"/d/ioregime-runbook?var-alert={alert}"
            assert url.endswith(expected_suffix), (
                f"{alert}: expected runbook_url to end in {expected_suffix}, got {url}"
            )
            linked_alerts.add(alert)
    assert_same_alerts(linked_alerts, alerts, "runbook_url annotations")
    tested_alerts = set(re.findall(r"Ioregime\w+", "".join(path.read_text() for path in RULE_TEST_PATHS)))
    assert_same_alerts(tested_alerts, alerts, "tests/fleet/rules")


def test_runbook_dashboard_has_option_and_section_for_each_alert() -> None:
    """Each alert's name selects a distinct value, which orders that alert's section first. No link is relative."""
    dashboard = load_dashboard("ioregime-runbook")
    (variable,) = dashboard["templating"]["list"]
    alerts_by_key = {option["value"]: option["text"] for option in variable["options"]}
    assert_same_alerts(set(alerts_by_key.values()), set(re.findall(r"- alert: (\w+)", RULES_TEXT)), "runbook options")
    content = dashboard["panels"][0]["options"]["content"]
    headings_by_key = dict(re.findall(r"order: .*?\${alert} - (\d+).*\n\n## (\w+)\n", content))
    assert headings_by_key == alerts_by_key, f"expected the runbook sections {alerts_by_key}, got {headings_by_key}"
    relative_links = re.findall(r"\]\((?!https?:).*?\)|\]\[\w*\]", content)
    assert not relative_links, f"the runbook has links that do not resolve in Grafana: {relative_links}"


def test_links_name_existing_dashboards_and_variables() -> None:
    """Each link in a rule or a panel names a dashboard and a variable of it. A panel's link encodes the value."""
    dashboards_text = json.dumps(DASHBOARDS)
    links = set(re.findall(r"(ioregime-[\w-]+)\?var-(\w+)=", RULES_TEXT + dashboards_text))
    assert links, "expected at least 1 link to a dashboard, found 0"
    for uid, name in links:
        names = [variable["name"] for variable in load_dashboard(uid)["templating"]["list"]]
        assert name in names, f"a link sets the variable {name} of {uid}, which has only {names}"
    unencoded_values = re.findall(r"var-\w+=(?!\${[\w.]+:percentencode})[^&\"]*", dashboards_text)
    assert not unencoded_values, f"expected the format percentencode in the links' values {unencoded_values}"


def test_each_queried_metric_is_exported_or_recorded() -> None:
    """Every metric in a rule or panel is listed in docs/metrics.md or is the result of a recording rule."""
    exported_names = re.findall(r"^\| `(\w+)` \|", read_project_file("docs/metrics.md"), re.MULTILINE)
    known_names = {f"ioregime_{name}" for name in exported_names} | set(re.findall(r"- record: (\S+)", RULES_TEXT))
    queried_names = re.findall(r"[\w:]*ioregime_[\w:]+", RULES_AND_QUERIES_TEXT)
    unknown_names = {re.sub("_(sum|count)$", "", name) for name in queried_names} - known_names
    assert not unknown_names, f"queried metrics missing from docs/metrics.md and the recording rules: {unknown_names}"


def test_queries_avoid_prometheus_3_breaking_changes() -> None:
    """No rule or panel uses PromQL whose meaning differs between Prometheus 2 and 3, except in a range integral."""
    text = RANGE_INTEGRAL_PATTERN.sub("", RULES_AND_QUERIES_TEXT)
    for change, pattern in PROMETHEUS_3_BREAKING_CHANGES.items():
        match = re.search(pattern, text)
        assert match is None, f"{match[0]!r} matches a breaking change in Prometheus 3: {change}"


def test_timeline_regimes_match_rule_ranks_and_status_page_colours() -> None:
    """Each state timeline maps a regime's rank in the rules to its name and to its colour in page.css."""
    page_colours = dict(re.findall(r"\.(\w+) { --regime: (#\w+); }", read_project_file("templates/page.css")))
    ranks = dict(re.findall(r'regime="(\w+)"} \* ([\d.]+)', RULES_TEXT))
    expected = {rank: {"text": regime, "color": page_colours[regime]} for regime, rank in ranks.items()}
    assert len(expected) == len(page_colours), f"expected a distinct rank for each of {list(page_colours)}, got {ranks}"
    timelines = [panel for panel in PANELS if panel["type"] == "state-timeline"]
    assert timelines, f"expected at least 1 state-timeline panel, found 0 in {len(PANELS)} panels"
    for panel in timelines:
        mappings = panel["fieldConfig"]["defaults"]["mappings"][0]["options"]
        actual = {rank: {"text": mapping["text"], "color": mapping["color"]} for rank, mapping in mappings.items()}
        assert actual == expected, f"panel {panel['title']!r}: expected the mappings {expected}, got {actual}"


def test_panels_satisfy_dashboard_linter_rules() -> None:
    """Panels have a description, a unit and the data source variable; queries filter by job and apply `rate`."""
    for panel in QUERY_PANELS:
        title = panel["title"]
        assert panel["description"], f"panel {title!r} has no description"
        assert panel["fieldConfig"]["defaults"]["unit"], f"panel {title!r} has no unit"
        assert panel["datasource"]["uid"] == "${datasource}", (
            f"panel {title!r}: expected the datasource uid ${{datasource}}, got {panel['datasource']['uid']!r}"
        )
    for query in PANEL_QUERIES:
        for matchers in re.findall(r"ioregime_[\w:]+({.*?}|)", query):
            assert 'job=~"$job"' in matchers, f'expected job=~"$job" in the matchers {matchers!r} of {query}'
        for use in re.findall(r"(?:\w+|\))? ?\(?\w+_total{.*?}(?!`)(?:\[.*?\])?", query):
            assert COUNTER_USE_PATTERN.fullmatch(use), f"expected a rate, an increase or a presence test, got {use}"


def format_type_check(value: Any, type_name: str) -> str:
    """Return a TypeScript statement that compiles only if the JSON `value` has the type `type_name`."""
    return f"({json.dumps(value)}) satisfies JsonValueOf<{type_name}>;"


def test_dashboards_satisfy_grafana_schema() -> None:
    """The dashboards compile as TypeScript object literals, in which an unknown key is also an error."""
    lines = [
        "import type { Dashboard } from '@grafana/schema';",
        # `JsonValueOf` replaces each string enum with the union of its values, because JSON has no enum members.
        "type JsonValueOf<T> = T extends string ? `${T}`",
        "  : T extends object ? { [K in keyof T]: JsonValueOf<T[K]> } : T;",
    ]
    for name in SCHEMA_NAME_BY_PANEL_TYPE.values():
        module = f"@grafana/schema/dist/esm/raw/composable/{name.lower()}/panelcfg/x/{name}PanelCfg_types.gen"
        lines.append(f"import type * as {name} from '{module}';")
    for dashboard in load_dashboards():
        for annotation in dashboard.get("annotations", {}).get("list", []):
            for key in PROMETHEUS_ANNOTATION_KEYS:
                del annotation[key]
        lines.append(format_type_check(dashboard, "Dashboard"))
    for panel in PANELS:
        name = SCHEMA_NAME_BY_PANEL_TYPE[panel["type"]]
        lines.append(format_type_check(panel["options"], f"{name}.Options"))
        if custom_field_config := panel.get("fieldConfig", {}).get("defaults", {}).get("custom"):
            lines.append(format_type_check(custom_field_config, f"Partial<{name}.FieldConfig>"))
    (NPM_DIRECTORY / "dashboards.ts").write_text("\n".join(lines))
    options = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve"]
    subprocess.run([NPM_DIRECTORY / "node_modules/.bin/tsc", *options, "dashboards.ts"], cwd=NPM_DIRECTORY, check=True)


if __name__ == "__main__":
    test_each_queried_metric_is_exported_or_recorded()
    test_queries_avoid_prometheus_3_breaking_changes()
    test_timeline_regimes_match_rule_ranks_and_status_page_colours()
    test_panels_satisfy_dashboard_linter_rules()
    test_dashboards_satisfy_grafana_schema()
    test_links_name_existing_dashboards_and_variables()
    test_runbook_dashboard_has_option_and_section_for_each_alert()
    test_each_alert_has_runbook_section_and_rule_test()
