"""Builds variables, annotations and dashboards in Grafana's JSON model."""

from grafana import DATASOURCE, JsonObject, Panel, expand_query, format_uid

GRID_WIDTH = 24
# The oldest Grafana that docs/dashboards.md names, 10.3, is the first release with this version.
SCHEMA_VERSION = 39
# The `hide` setting of a variable that has no control on the dashboard.
HIDDEN_VARIABLE = 2
ANNOTATION_COLOUR_BY_SEVERITY = {"critical": "red", "warning": "yellow"}


def build_variable(name: str, label: str, query: str, **settings: object) -> JsonObject:
    """Return a dashboard variable whose options are the sorted results of `query`."""
    variable = {"type": "query", "name": name, "label": label, "datasource": DATASOURCE, "query": query}
    return variable | {"refresh": 2, "sort": 1} | settings


def build_multi_value_variable(name: str, label: str, query: str, all_pattern: str = ".+") -> JsonObject:
    """Return a variable that allows several values. The default, "All", expands to the regex `all_pattern`."""
    default = {"text": "All", "value": "$__all"}
    return build_variable(name, label, query, multi=True, includeAll=True, allValue=all_pattern, current=default)


JOB_VARIABLE = build_multi_value_variable("job", "Scrape job", "label_values(ioregime_build_info, job)")
GROUP_VARIABLE = build_variable(
    "group",
    "Group by",
    "label_names(ioregime_build_info)",
    # `version` is excluded because only ioregime_build_info has that label.
    regex="/^(?!__name__$|instance$|version$)(.+)$/",
    current={"text": "rack", "value": "rack"},
)


def lay_out_panels(rows: list[str | list[Panel]], matchers: str) -> list[JsonObject]:
    """Return the JSON models of `rows` with IDs and grid positions. A row is a heading or a list of panels."""
    panels: list[JsonObject] = []
    y_position = 0
    for row in rows:
        if isinstance(row, str):
            models = [{"type": "row", "title": row, "collapsed": False, "panels": []}]
            height = 1
        else:
            models = [panel.to_json(matchers) for panel in row]
            height = max(panel.height for panel in row)
        width = GRID_WIDTH // len(models)
        for column_index, model in enumerate(models):
            position = {"x": column_index * width, "y": y_position, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": position} | model)
        y_position += height
    return panels


def build_alert_annotation(alerts_query: str, severity: str) -> JsonObject:
    """Return an annotation that marks the intervals in which the alerts of `alerts_query` with `severity` fired."""
    # `instance` is omitted, so that a fault that affects 1,000 nodes is one annotation.
    tag_labels = "fs,resource,server,canary"
    query = f"""group by (alertname, {tag_labels.replace(",", ", ")}) (
        ({alerts_query}) and on (alertname, severity) ALERTS{{alertstate="firing", severity="{severity}"}})"""
    return {
        "name": f"{severity.capitalize()} alerts",
        "datasource": DATASOURCE,
        # A warning can last for days, and would then cover every graph.
        "enable": severity == "critical",
        "iconColor": ANNOTATION_COLOUR_BY_SEVERITY[severity],
        "expr": expand_query(query, matchers=""),
        "titleFormat": "{{alertname}}",
        "tagKeys": tag_labels,
    }


def build_base_dashboard(name: str, description: str) -> JsonObject:
    """Return the settings that all dashboards share, including the links between them."""
    dashboard_links = {
        "type": "dashboards",
        "title": "ioregime",
        "tags": ["ioregime"],
        "icon": "dashboard",
        "tooltip": "",
        "asDropdown": False,
        "includeVars": False,
        "keepTime": True,
        "targetBlank": False,
    }
    return {
        "uid": format_uid(name),
        "title": f"ioregime {name}",
        "description": description,
        "tags": ["ioregime"],
        "schemaVersion": SCHEMA_VERSION,
        "editable": False,
        "links": [dashboard_links],
    }


def build_dashboard(
    *,
    name: str,
    description: str,
    variables: list[JsonObject],
    matchers: str,
    alerts_query: str,
    rows: list[str | list[Panel]],
    time_range: str = "30m",
) -> JsonObject:
    """Return the JSON model of the dashboard `name`. `matchers` replaces the `*` of `{*` in every query of `rows`."""
    datasource_variable = {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"}
    annotations = [build_alert_annotation(alerts_query, severity) for severity in ANNOTATION_COLOUR_BY_SEVERITY]
    return build_base_dashboard(name, description) | {
        "graphTooltip": 1,
        "refresh": "1m",
        "time": {"from": f"now-{time_range}", "to": "now"},
        "templating": {"list": [datasource_variable, JOB_VARIABLE, *variables]},
        "annotations": {"list": annotations},
        "panels": lay_out_panels(rows, matchers),
    }
