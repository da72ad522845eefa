"""One self-contained HTML page, made of sections that hold a table or a chart."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from pricing.common.text import format_parameters
from pricing.report.tables import Table
from solvers.arrays import FloatArray

# The Okabe-Ito colours, which readers with colour blindness can tell apart.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F", "#5D3A9B"]
TEXT_COLOR = "#1F2933"

Chart = dict[str, Any]
"""A plotly figure as plain data, which skips plotly's slow validation."""


class Section(NamedTuple):
    """A heading and a caption, above an optional table and charts."""

    heading: str
    caption: str = ""
    table: Table | None = None
    charts: Sequence[Chart] = ()


def get_series_color(index: int) -> str:
    """Return the color of the series at `index`, cycling through the palette."""
    return COLORS[index % len(COLORS)]


def escape_label(text: str) -> str:
    """Escape users' text for a chart, where plotly would interpret tags and links."""
    return html.escape(text, quote=False)


def build_chart(traces: Sequence[dict[str, Any]], x: str, y: str, **layout: Any) -> Chart:
    """Return a figure with axis titles `x` and `y`. `layout` overrides the default style."""
    axis = {"gridcolor": "#E8EBEF", "zeroline": False, "automargin": True}
    return {
        "data": list(traces),
        "layout": {
            "font": {"family": "system-ui, sans-serif", "color": TEXT_COLOR},
            "margin": {"l": 60, "r": 16, "t": 36, "b": 48},
            "legend": {"orientation": "h", "y": -0.2, "yanchor": "top"},
            "height": 400,
            **layout,
            "xaxis": {**axis, "title": {"text": escape_label(x)}, **layout.get("xaxis", {})},
            "yaxis": {**axis, "title": {"text": escape_label(y)}, **layout.get("yaxis", {})},
        },
    }


def render_page(
    title: str, summary: str, sections: Sequence[Section], template: str = "page.html", **extra: Any
) -> str:
    """Return the HTML of a page. Another `template` may extend page.html, and receives `extra`."""
    environment = Environment(
        loader=PackageLoader("pricing.report"), autoescape=True, finalize=_format_value
    )
    environment.policies["json.dumps_function"] = to_json_plotly
    environment.policies["json.dumps_kwargs"] = {}
    return environment.get_template(template).render(
        title=title, summary=summary, sections=sections, plotly=get_plotlyjs(), **extra
    )


def _format_value(value: Any) -> Any:
    """Apply `format_parameters` to plain text, and leave markup and other values unchanged."""
    return format_parameters(value) if type(value) is str else value


def encode_rows(table: FloatArray) -> list[str]:
    """Encode each row, without its NaNs, as one string that the page parses only when drawn."""
    return [" ".join([f"{value:.5g}" for value in row if value == value]) for row in table.tolist()]
