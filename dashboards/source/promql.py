"""Builds the PromQL expressions that several dashboards use. `{*` is the placeholder that `Panel` describes."""

FIRING_ALERT_MATCHERS = 'alertstate="firing", alertname=~"Ioregime[A-Za-z]+"'
REGIME_RANK = "instance:ioregime_regime:rank{*}"


def add_label(query: str, label: str, value: str) -> str:
    """Return PromQL that sets `label` to `value` on each series of `query`."""
    return f'label_replace({query}, "{label}", "{value}", "", "")'


def format_selector(metric: str, matchers: str) -> str:
    """Return a selector for ioregime_`metric` with the dashboard's matchers and `matchers`, which may be empty."""
    return f"ioregime_{metric}{{*{', ' if matchers else ''}{matchers}}}"


def build_rate_query(counter: str, group_labels: str, matchers: str = "") -> str:
    """Return PromQL for the rate of the metric ioregime_`counter`, summed by `group_labels`."""
    return f"sum by ({group_labels}) (rate({format_selector(counter, matchers)}[$__rate_interval]))"


def build_increase_query(counter: str, group_labels: str = "", matchers: str = "") -> str:
    """Return PromQL for the increase of ioregime_`counter` over the whole time range, summed by `group_labels`."""
    return f"sum by ({group_labels}) (increase({format_selector(counter, matchers)}[$__range] @ end()))"


def build_top_rate_query(counter: str, group_labels: str, matchers: str = "") -> str:
    """Return `build_rate_query` for the ten groups with the largest increase, which bounds the size of a legend."""
    increase = build_increase_query(counter, group_labels, matchers)
    return f"{build_rate_query(counter, group_labels, matchers)} and topk(10, {increase})"


def build_count_query(query: str, presence_query: str) -> str:
    """Return PromQL for the number of series of `query`. A count of 0 is absent unless `presence_query` has data."""
    return f"count({query}) or 0 * count({presence_query})"


def build_alerts_query(own_matchers: str, shared_matchers: str) -> str:
    """Return PromQL for the firing alerts that match `own_matchers`, and critical ones that match `shared_matchers`."""
    return f"""ALERTS{{{FIRING_ALERT_MATCHERS}, {own_matchers}}}
        or ALERTS{{{FIRING_ALERT_MATCHERS}, severity="critical", {shared_matchers}}}"""
