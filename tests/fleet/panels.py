"""Runs the queries of the dashboards against Prometheus, with variables interpolated as in Grafana."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from stack import PROJECT_DIRECTORY, SECONDS_PER_UNIT, MonitoringStack

SCRAPE_INTERVAL_SECONDS = 15
# The approximate width of a panel in pixels, from which Grafana derives the step of a long time range.
MAX_POINT_COUNT = 1000
VARIABLE_PATTERN = re.compile(r"\$(?P<name>\w+)|\${(?P<formatted_name>\w+):(?P<format>\w+)}")


class DashboardQuery(NamedTuple):
    """A query before interpolation. `location` names its dashboard and its panel, variable or annotation."""

    location: str
    expression: str


@dataclass
class QueryResult:
    """The duration of one execution of `query`, and the response: a variable's options, or else a list of series."""

    query: DashboardQuery
    duration_seconds: float
    items: list[Any]
    has_data: bool


def load_dashboards() -> list[Any]:
    """Return the parsed JSON model of each file that matches dashboards/*.json."""
    return [json.loads(path.read_text()) for path in sorted(PROJECT_DIRECTORY.glob("dashboards/*.json"))]


def load_dashboard(uid: str) -> Any:
    """Return the parsed JSON model of the dashboard `uid`."""
    return json.loads((PROJECT_DIRECTORY / f"dashboards/{uid}.json").read_text())


def escape_regex(text: str) -> str:
    """Put a backslash before each metacharacter in `text`."""
    return re.sub(r"[\\^$*+?.()|\[\]{}]", r"\\\g<0>", text)


def escape_backslashes(text: str) -> str:
    """Apply Grafana's default format for PromQL, which does not escape double quotes."""
    return text.replace("\\", "\\\\")


class DashboardSession:
    """One load of `dashboard` over its default time range, which ends at the Unix time `end_time` or else now.

    `selected_values` sets variables as a URL does.
    """

    def __init__(
        self, stack: MonitoringStack, dashboard: Any, selected_values: dict[str, str], end_time: float | None = None
    ) -> None:
        self.end_time = end_time or time.time()
        self.stack = stack
        self.dashboard = dashboard
        time_range = dashboard["time"]["from"].removeprefix("now-")
        self.range_seconds = int(time_range[:-1]) * SECONDS_PER_UNIT[time_range[-1]]
        self.step_seconds = max(SCRAPE_INTERVAL_SECONDS, self.range_seconds // MAX_POINT_COUNT)
        rate_seconds = max(4 * SCRAPE_INTERVAL_SECONDS, self.step_seconds + SCRAPE_INTERVAL_SECONDS)
        self.variable_values = {"__range": time_range, "__rate_interval": f"{rate_seconds}s"}
        self.variable_results: list[QueryResult] = []
        for variable in dashboard["templating"]["list"]:
            if variable["type"] != "datasource":
                self.variable_values[variable["name"]] = self.resolve_variable(variable, selected_values)

    def interpolate_variables(self, text: str) -> str:
        """Replace each $name and ${name:format} in `text`."""
        formatters: dict[str | None, Callable[[str], str]] = {
            None: escape_backslashes,
            "raw": str,
            "regex": escape_regex,
        }
        return VARIABLE_PATTERN.sub(
            lambda match: formatters[match["format"]](self.variable_values[match["name"] or match["formatted_name"]]),
            text,
        )

    def resolve_variable(self, variable: Any, selected_values: dict[str, str]) -> str:
        """Return the selected or default value of `variable`, or else its first option. "All" gives a regex."""
        name = variable["name"]
        if variable["type"] == "textbox":
            return selected_values[name]
        result = self.run_variable_query(variable)
        self.variable_results.append(result)
        options = result.items
        value: str = variable.get("current", {}).get("value", options[0] if options else "")
        if value == "$__all":
            return str(variable.get("allValue", f"({'|'.join(map(escape_regex, options))})"))
        return selected_values.get(name, value)

    def run_variable_query(self, variable: Any) -> QueryResult:
        """Run the `label_names` or `label_values` query of `variable`, and filter the options by its `regex`."""
        query = DashboardQuery(f"{self.dashboard['title']}: variable {variable['name']}", variable["query"])
        expression = self.interpolate_variables(query.expression)
        match = re.fullmatch(r"label_(?:names|values)\((?P<selector>.*?)(?:, (?P<label>\w+))?\)", expression)
        assert match, f"{query.location}: expected label_names(...) or label_values(...), got {expression}"
        endpoint = f"label/{match['label']}/values" if match["label"] else "labels"
        start_time = time.time()
        labels = self.stack.call_api(endpoint, **{"match[]": match["selector"]})
        duration_seconds = time.time() - start_time
        pattern = self.interpolate_variables(variable.get("regex", "//"))[1:-1]
        options = [label for label in labels if re.search(pattern, label)]
        return QueryResult(query, duration_seconds, options, has_data=bool(options))

    def run_query(self, title: str, expression: str, is_instant: bool) -> QueryResult:
        """Run `expression` at `end_time` if `is_instant`, otherwise over the time range."""
        query = DashboardQuery(f"{self.dashboard['title']}: {title}", expression)
        # Grafana's Prometheus data source interpolates twice, so a variable in a variable's value is replaced too.
        expression = self.stack.scale_durations(self.interpolate_variables(self.interpolate_variables(expression)))
        request_time = time.time()
        if is_instant:
            series_list = self.stack.call_api("query", query=expression, time=self.end_time)["result"]
            samples = [series["value"] for series in series_list]
        else:
            start_time = self.end_time - self.range_seconds / self.stack.speed
            step_seconds = self.step_seconds / self.stack.speed
            matrix = self.stack.call_api(
                "query_range", query=expression, start=start_time, end=self.end_time, step=step_seconds
            )
            series_list = matrix["result"]
            samples = [sample for series in series_list for sample in series["values"]]
        has_data = any(value != "NaN" for _timestamp, value in samples)
        return QueryResult(query, time.time() - request_time, series_list, has_data)

    def run_all_queries(self) -> list[QueryResult]:
        """Return the results of the variables, the annotations and the panels."""
        results = list(self.variable_results)
        for annotation in self.dashboard["annotations"]["list"]:
            results.append(self.run_query(f"annotation {annotation['name']}", annotation["expr"], is_instant=False))
        for panel in self.dashboard["panels"]:
            for target in panel.get("targets", []):
                results.append(self.run_query(panel["title"], target["expr"], target["instant"]))
        return results

    def fetch_panel_series(self, title: str) -> list[Any]:
        """Return the series of the panel `title`, which must have exactly one query."""
        (target,) = (
            target for panel in self.dashboard["panels"] if panel["title"] == title for target in panel["targets"]
        )
        return self.run_query(title, target["expr"], target["instant"]).items

    def fetch_label_values(self, title: str, label: str) -> set[str]:
        """Return the values of `label` in the panel `title`."""
        return {series["metric"][label] for series in self.fetch_panel_series(title) if label in series["metric"]}

    def fetch_stat(self, title: str) -> float | str | None:
        """Return what the headline figure `title` shows: its mapped text, its value, or None if it has no data."""
        series_list = self.fetch_panel_series(title)
        if not series_list:
            return None
        assert len(series_list) == 1, f"{title}: expected one series, got {series_list}"
        _timestamp, value = series_list[0]["value"]
        (panel,) = (panel for panel in self.dashboard["panels"] if panel["title"] == title)
        mappings = panel["fieldConfig"]["defaults"].get("mappings")
        return str(mappings[0]["options"][value]["text"]) if mappings else float(value)


def find_job_id(stack: MonitoringStack, instance: str) -> str:
    """Return the ID of a batch job on the node `instance`, or an empty string if the node has had none."""
    selector = f"ioregime_batch_job_cpu_seconds_total{{instance={json.dumps(instance)}}}"
    return str(min(stack.call_api("label/jobid/values", **{"match[]": selector}), default=""))


def run_dashboard_queries(stack: MonitoringStack, selected_values: dict[str, str]) -> list[QueryResult]:
    """Run every query. `selected_values` has `instance` and `fs`. The default `jobid` is a job on that instance."""
    selected_values = {"jobid": find_job_id(stack, selected_values["instance"])} | selected_values
    results = []
    for dashboard in load_dashboards():
        if dashboard["uid"] != "ioregime-runbook":
            results += DashboardSession(stack, dashboard, selected_values).run_all_queries()
    return results
