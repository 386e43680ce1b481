"""The runbook dashboard: the alert sections of docs/alerts.md, with the selected alert's section at the top.

A text panel has no conditional content, so the sections are flex items whose CSS `order` depends on the variable
`alert`. Each option of that variable has an alert's name as its text and a number as its value. Grafana matches
`var-alert` in a URL against both.
"""

import posixpath
import re
import zlib
from typing import NamedTuple

from dashboard import GRID_WIDTH, build_base_dashboard
from grafana import JsonObject

# The directory of alerts.md in the package.
INSTALLED_DOCS_DIRECTORY = "/usr/share/doc/ioregime/docs"
SECTION_PATTERN = re.compile(r"^### (?P<alert>Ioregime\w+)\n(?P<body>.*?)(?=^#{1,3} |\Z)", re.MULTILINE | re.DOTALL)
RELATIVE_LINK_PATTERN = re.compile(r"\[(?P<text>[^\]]+)\]\((?!https?:)(?P<path>[^)#]*)(?:#(?P<anchor>[^)]*))?\)")


class RunbookSection(NamedTuple):
    """The Markdown `body` of the section for the alert `alert_name`."""

    alert_name: str
    body: str

    def compute_key(self) -> str:
        """Return the value of the section's option. It depends only on the name, because Grafana puts it in URLs."""
        # Six digits are exact in the single-precision arithmetic that a browser may use for CSS.
        return str(zlib.crc32(self.alert_name.encode()) % 1_000_000)

    def format_flex_item(self) -> str:
        """Return the section as an element whose `order` is 0 if the section is selected, and otherwise 1."""
        key = self.compute_key()
        style = f"order: min(1, max(${{alert}} - {key}, {key} - ${{alert}})); padding-bottom: 4em"
        return f'<div style="{style}">\n\n## {self.alert_name}\n\n{self.body}\n\n</div>\n'


def format_relative_link(link: re.Match[str]) -> str:
    """Return the text of `link` and the path of its installed file, because Grafana does not serve that file."""
    if not link["path"] and link["anchor"].startswith("ioregime"):
        return link["text"]
    path = posixpath.normpath(posixpath.join(INSTALLED_DOCS_DIRECTORY, link["path"] or "alerts.md"))
    return f"{link['text']} (`{path}`)"


def parse_sections(markdown: str) -> list[RunbookSection]:
    """Return the `### Ioregime…` sections of `markdown`, without relative links."""
    return [
        RunbookSection(match["alert"], RELATIVE_LINK_PATTERN.sub(format_relative_link, match["body"].strip()))
        for match in SECTION_PATTERN.finditer(markdown)
    ]


def build_runbook(markdown: str) -> JsonObject:
    """Return the JSON model of the runbook for `markdown`, the text of docs/alerts.md."""
    sections = parse_sections(markdown)
    options = [{"text": section.alert_name, "value": section.compute_key()} for section in sections]
    variable = {
        "type": "custom",
        "name": "alert",
        "label": "Alert",
        "query": ",".join(f"{option['text']} : {option['value']}" for option in options),
        "options": options,
        "current": options[0],
    }
    items = "".join(section.format_flex_item() for section in sections)
    panel = {
        "id": 1,
        "gridPos": {"x": 0, "y": 0, "w": GRID_WIDTH, "h": 24},
        "type": "text",
        "title": "The selected alert, followed by the others",
        "options": {
            "mode": "markdown",
            "content": f'<div style="display: flex; flex-direction: column; max-width: 60em">\n{items}</div>\n',
        },
    }
    return build_base_dashboard("runbook", "What each alert means, and what to do about it.") | {
        "timepicker": {"hidden": True},
        "templating": {"list": [variable]},
        "panels": [panel],
    }
