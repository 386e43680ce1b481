"""Builds panels in Grafana's JSON model."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from regimes import REGIME_COLOURS, REGIME_RANKS, UNREACHABLE_REGIME

JsonObject = dict[str, Any]

# The legend of the throughput target per core, which is drawn as a dashed line.
FLOOR_LEGEND = "floor"
DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
# The dashboard that a label's value links to. That dashboard has a variable with the name of the label.
LINKED_DASHBOARD_BY_LABEL = {"instance": "node", "fs": "file system", "jobid": "job"}
# Opens a new tab, because Grafana resolves `var-alert` from an alert name to its option only when a dashboard loads.
RUNBOOK_LINK = {
    "title": "Open the runbook",
    "url": "/d/ioregime-runbook?var-alert=${__value.raw:percentencode}",
    "targetBlank": True,
}
LEGEND_OPTIONS = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}


class DisplayUnit(StrEnum):
    """Grafana's identifiers of the units that the panels use."""

    BYTES = "bytes"
    BYTES_PER_SECOND = "binBps"
    OPERATIONS_PER_SECOND = "ops"
    RATIO = "percentunit"
    SECONDS = "s"
    COUNT = "none"


@dataclass
class Panel:
    """A panel without a position. `queries` maps each legend to PromQL.

    In a query, `{*` is a placeholder for `{` followed by the dashboard's label matchers.
    """

    panel_type: str
    title: str
    description: str
    queries: dict[str, str]
    field_defaults: JsonObject
    options: JsonObject
    overrides: list[JsonObject] = field(default_factory=list)
    transformations: list[JsonObject] = field(default_factory=list)
    height: int = 8

    def to_json(self, matchers: str) -> JsonObject:
        """Return the panel's JSON model, with `matchers` substituted into each query."""
        is_instant = self.panel_type in ("table", "stat")
        targets = [
            {
                "refId": chr(ord("A") + index),
                "datasource": DATASOURCE,
                "expr": expand_query(query, matchers),
                "legendFormat": legend,
                "format": "table" if self.panel_type == "table" else "time_series",
                "instant": is_instant,
                "range": not is_instant,
            }
            for index, (legend, query) in enumerate(self.queries.items())
        ]
        return {
            "type": self.panel_type,
            "title": self.title,
            "description": self.description,
            "datasource": DATASOURCE,
            "targets": targets,
            "fieldConfig": {"defaults": self.field_defaults, "overrides": self.overrides},
            "options": self.options,
            "transformations": self.transformations,
        }

    def add_links(self, label: str) -> Self:
        """Link each series to the dashboard for the value of its `label`, and return the panel."""
        self.field_defaults["links"] = [build_data_link(label, f"__field.labels.{label}")]
        return self


def expand_query(query: str, matchers: str) -> str:
    """Return `query` as one line, with `matchers` in place of the `*` of each `{*`."""
    return " ".join(query.replace("{*", "{" + matchers).split())


def format_uid(dashboard_name: str) -> str:
    """Return the UID of the dashboard `dashboard_name`, which is part of its URL."""
    return f"ioregime-{dashboard_name.replace(' ', '-')}"


def build_data_link(label: str, value_variable: str) -> JsonObject:
    """Return a link to the dashboard for `label`, which selects the value of the Grafana variable `value_variable`."""
    name = LINKED_DASHBOARD_BY_LABEL[label]
    query = f"var-{label}=${{{value_variable}:percentencode}}&${{datasource:queryparam}}&${{__url_time_range}}"
    return {"title": f"Open the {name} dashboard", "url": f"/d/{format_uid(name)}?{query}"}


def build_override(matcher_value: str, properties: JsonObject, matcher_id: str = "byName") -> JsonObject:
    """Return an override that sets `properties` on the fields whose name or type is `matcher_value`."""
    return {
        "matcher": {"id": matcher_id, "options": matcher_value},
        "properties": [{"id": key, "value": value} for key, value in properties.items()],
    }


def build_fixed_colour(colour: str) -> JsonObject:
    """Return a Grafana colour setting with the mode `fixed` and the colour `colour`."""
    return {"mode": "fixed", "fixedColor": colour}


def build_regime_mappings(is_keyed_by_rank: bool) -> list[JsonObject]:
    """Return the value mappings from a regime's rank, or from its name, to its name and colour."""
    options = {
        str(rank) if is_keyed_by_rank else regime: {"text": regime, "color": REGIME_COLOURS[regime], "index": index}
        for index, (regime, rank) in enumerate(REGIME_RANKS.items())
    }
    return [{"type": "value", "options": options}]


def build_graph(title: str, unit: DisplayUnit, description: str, queries: dict[str, str]) -> Panel:
    """Return a `timeseries` panel that plots `queries`, a mapping from legend to PromQL, in `unit`."""
    field_defaults = {"unit": unit, "min": 0, "custom": {"showPoints": "never", "fillOpacity": 0}}
    options = {"legend": LEGEND_OPTIONS, "tooltip": {"mode": "multi", "sort": "desc"}}
    floor_style = {"color": build_fixed_colour("text"), "custom.lineStyle": {"fill": "dash", "dash": [10, 10]}}
    overrides = [build_override(FLOOR_LEGEND, floor_style)] if FLOOR_LEGEND in queries else []
    return Panel("timeseries", title, description, queries, field_defaults, options, overrides)


def build_stacked_regime_graph(title: str, unit: DisplayUnit, description: str, query: str) -> Panel:
    """Return a stacked time series panel with one area for each `regime` label of `query`."""
    panel = build_graph(title, unit, description, {"{{regime}}": query})
    panel.field_defaults["custom"] |= {"fillOpacity": 80, "lineWidth": 0, "stacking": {"mode": "normal"}}
    colours = REGIME_COLOURS | ({UNREACHABLE_REGIME: "text"} if UNREACHABLE_REGIME in query else {})
    panel.overrides = [
        build_override(regime, {"color": build_fixed_colour(colour)}) for regime, colour in colours.items()
    ]
    return panel


def build_regime_timeline(title: str, description: str, queries: dict[str, str], height: int) -> Panel:
    """Return a state timeline for `queries`, whose values are regime ranks."""
    field_defaults = {
        "unit": DisplayUnit.COUNT,
        "color": build_fixed_colour("transparent"),
        "mappings": build_regime_mappings(is_keyed_by_rank=True),
        "custom": {"fillOpacity": 100, "lineWidth": 0},
    }
    options = {
        "legend": LEGEND_OPTIONS,
        "tooltip": {"mode": "single", "sort": "none"},
        "mergeValues": True,
        "showValue": "auto",
        "rowHeight": 0.9,
    }
    return Panel("state-timeline", title, description, queries, field_defaults, options, height=height)


def build_table(
    title: str, unit: DisplayUnit, description: str, query: str, value_column: str = "", is_ascending: bool = False
) -> Panel:
    """Return a table with a column for each label, sorted by `value_column`. If that is empty, the value is hidden."""
    sort_order = [{"displayName": value_column, "desc": not is_ascending}]
    options = {"frameIndex": 0, "showHeader": True, "sortBy": sort_order}
    columns = {"excludeByName": {"Time": True, "Value": not value_column}, "renameByName": {"Value": value_column}}
    regime_mappings = build_regime_mappings(is_keyed_by_rank=False)
    overrides = [
        # Without this override, Grafana formats a numeric label, such as a job ID, in the table's unit.
        build_override("string", {"unit": "string"}, matcher_id="byType"),
        build_override("regime", {"mappings": regime_mappings, "custom.cellOptions": {"type": "color-text"}}),
        build_override("alertname", {"links": [RUNBOOK_LINK]}),
        *(
            build_override(label, {"links": [build_data_link(label, "__value.raw")]})
            for label in LINKED_DASHBOARD_BY_LABEL
        ),
    ]
    transformations = [{"id": "organize", "options": columns}]
    return Panel("table", title, description, {"": query}, {"unit": unit}, options, overrides, transformations)


def build_stat(title: str, unit: DisplayUnit, description: str, query: str, is_fault_count: bool = False) -> Panel:
    """Return a headline figure for `query`, which has one series. If `is_fault_count`, a value above 0 is red."""
    field_defaults: JsonObject = {"unit": unit, "color": build_fixed_colour("text")}
    if is_fault_count:
        steps = [{"color": "text", "value": None}, {"color": "red", "value": 1}]
        field_defaults |= {"color": {"mode": "thresholds"}, "thresholds": {"mode": "absolute", "steps": steps}}
    options = {
        "reduceOptions": {"calcs": ["lastNotNull"]},
        "orientation": "auto",
        "colorMode": "value",
        "graphMode": "none",
        "justifyMode": "center",
        "textMode": "value",
        "wideLayout": True,
        "showPercentChange": False,
        "percentChangeColorMode": "standard",
    }
    return Panel("stat", title, description, {"": query}, field_defaults, options, height=4)


def build_mapped_stat(title: str, description: str, query: str, mappings: list[JsonObject]) -> Panel:
    """Return a headline figure that shows the text and the colour that `mappings` has for the value of `query`."""
    panel = build_stat(title, DisplayUnit.COUNT, description, query)
    panel.field_defaults["mappings"] = mappings
    return panel
