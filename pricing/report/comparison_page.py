"""The HTML page of a comparison of solvers."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pricing.comparison.results import Comparison
from pricing.report.page import (
    Chart,
    Section,
    build_chart,
    escape_label,
    get_series_color,
    render_page,
)
from pricing.report.tables import Table

# Each back end has a color. These distinguish the methods that share one.
_SYMBOLS = {"SOCP alone": "square", "box, 2d LPs": "diamond"}
_DASHES = {"SOCP alone": "dot", "box, 2d LPs": "dash"}
_LOG_AXIS = {"type": "log", "dtick": 1, "tickformat": ",~r"}


def render_comparison_page(
    comparison: Comparison, legend: str, tables: Mapping[str, tuple[Table, list[str]]]
) -> str:
    """Return the HTML of a page: the ranking, then a table and charts for each class of problem."""
    summary, profiles = comparison.summary, comparison.profiles
    colors = {name: get_series_color(i) for i, name in enumerate(summary["backend"].unique())}
    summary, profiles = (
        frame.assign(color=frame["backend"].map(colors)) for frame in (summary, profiles)
    )
    sections: list[Section] = []
    for title, (table, notes) in tables.items():
        rows = summary[(summary["problem"] == title) & (summary["solved"] > 0)]
        if title not in set(summary["problem"]):
            sections.insert(0, Section(title, " ".join(notes), table))
            continue
        charts = [_build_profile_chart(profiles[profiles["problem"] == title])]
        # Size is a meaningful axis only within one family.
        if rows["family"].nunique() == 1 and not rows["instance"].any():
            charts.append(
                _build_chart(rows.assign(y=rows["seconds"] * 1000), "median time (ms)", _LOG_AXIS)
            )
            proven = rows[rows["proven"]]
            if (proven["gap"] > 1e-6).any():
                gaps = proven.assign(y=(proven["gap"] * 100).round(4))
                charts.append(
                    _build_chart(gaps, "mean gap to the optimum (%)", {"rangemode": "tozero"})
                )
        sections.append(Section(title, " ".join(notes), table, charts))
    return render_page(f"Solvers on {comparison.source}", legend, sections)


def _get_series_names(rows: pd.DataFrame) -> pd.Series:
    names = (
        rows["method"] + ", " + rows["backend"] if rows["method"].nunique() > 1 else rows["backend"]
    )
    return names.map(escape_label)


def _build_profile_chart(steps: pd.DataFrame) -> Chart:
    """Plot the performance profile of each method as a step function."""
    lines, end = [], max(2.0, 1.3 * steps["ratio"].max())
    for name, rows in steps.groupby(_get_series_names(steps), sort=False):
        x, y = [*rows["ratio"], end], [*rows["fraction"], rows["fraction"].iloc[-1]]
        style = _get_line_style(rows)
        lines.append(
            {"x": x, "y": y, "name": name, "mode": "lines", "line": style | {"shape": "hv"}}
        )
    ratios = [
        factor * 10**power for power in range(7) for factor in ((1, 2, 5) if end < 1e3 else (1,))
    ]
    return build_chart(
        lines,
        "time relative to the fastest method",
        "problems solved (performance profile)",
        xaxis={"type": "log", "tickvals": ratios},
        yaxis={"range": [-0.02, 1.03], "tickformat": ".0%"},
        height=480,
        showlegend=True,
    )


def _get_line_style(rows: pd.DataFrame) -> dict[str, Any]:
    return {"color": rows["color"].iloc[0], "dash": _DASHES.get(rows["method"].iloc[0], "solid")}


def _build_chart(rows: pd.DataFrame, heading: str, axis: dict[str, Any]) -> Chart:
    """Plot the column `y` against the size or, if there is only one size, as bars."""
    names, sizes = _get_series_names(rows), sorted(set(rows["variables"].tolist()))
    if len(sizes) <= 1:
        bars = {
            "type": "bar",
            "orientation": "h",
            "x": rows["y"].tolist(),
            "y": names.tolist(),
            "marker": {"color": rows["color"].tolist()},
            "texttemplate": "%{x:,.3~r}",
        }
        height, reversed_axis = 110 + 32 * len(rows), {"autorange": "reversed"}
        return build_chart([bars], heading, "", xaxis=axis, yaxis=reversed_axis, height=height)
    lines = [_build_line(name, group) for name, group in rows.groupby(names, sort=False)]
    size_axis = {"type": "log", "tickvals": sizes}
    return build_chart(
        lines, "variables", heading, xaxis=size_axis, yaxis=axis, height=480, showlegend=True
    )


def _build_line(name: str, rows: pd.DataFrame) -> dict[str, Any]:
    method, color = rows["method"].iloc[0], rows["color"].iloc[0]
    return {
        "x": rows["variables"].tolist(),
        "y": rows["y"].tolist(),
        "name": name,
        "mode": "lines+markers",
        "line": _get_line_style(rows),
        "marker": {"color": color, "size": 8, "symbol": _SYMBOLS.get(method, "circle")},
    }
