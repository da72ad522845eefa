"""The result of `evaluate`, for the terminal and as an HTML page."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pricing.evaluation.holdout_lift import Evaluation
from pricing.report.tables import Table
from pricing.sales.findings import format_count

MIN_PLOTTED_BASELINE_PERIODS = 26


def build_lift_rows(evaluation: Evaluation) -> Table:
    """Return the lifts and their intervals as formatted cells."""
    rows = [
        [metric.capitalize(), "unknown", ""]
        if np.isnan(lift)
        else [metric.capitalize(), f"{lift:+z.1%}", f"{low:+z.1%} to {high:+z.1%}"]
        for metric, lift, low, high in evaluation.lifts.itertuples(index=False)
    ]
    return Table(["Metric", "Lift", "95% interval"], rows)


def describe_experiment(evaluation: Evaluation, period_unit: str) -> Iterator[str]:
    """Yield sentences on the sizes of the arms, on compliance, and any notes."""
    summary = evaluation.summary
    yield (
        f"Compared {format_count(summary['priced_periods'], period_unit)} from "
        f"{summary['since']} with the {format_count(summary['baseline_periods'], period_unit)} "
        "before."
    )
    for arm, share, outcome in (
        ("repriced", summary["repriced_share"], "differed from the last one before"),
        ("holdout", summary["held_share"], "were held"),
    ):
        yield (
            f"{arm.capitalize()}: {format_count(summary[f'{arm}_series'], 'series')} in "
            f"{format_count(summary[f'{arm}_blocks'], 'block')}; "
            f"{share:.0%} of their regular prices {outcome}."
        )
    if summary["followed_share"] is not None:
        yield f"{summary['followed_share']:.0%} of the changes on the sheets were followed."
    yield from summary["notes"]


def render_evaluation_page(evaluation: Evaluation, period_unit: str, sources: list[str]) -> str:
    """Return the HTML page. `sources` are the lines of the import summary."""
    from pricing.report.page import Section, render_page

    summary = evaluation.summary
    plotted_count = summary["priced_periods"] + max(
        summary["baseline_periods"], MIN_PLOTTED_BASELINE_PERIODS
    )
    sections = [
        Section(
            "Lift over held prices",
            " ".join(describe_experiment(evaluation, period_unit)),
            build_lift_rows(evaluation),
        )
    ]
    for metric, *lift in evaluation.lifts.dropna().itertuples(index=False):
        periods = evaluation.periods[evaluation.periods["metric"] == metric].tail(plotted_count)
        caption = (
            "Left: each arm as a share of its own baseline. Right: the repriced arm over the "
            "holdout, with the overall lift and its 95% interval. The dotted line marks the start."
        )
        charts = _build_charts(periods, period_unit, *lift)
        sections.append(Section(metric.capitalize(), caption * (len(sections) == 1), charts=charts))
    sections.append(Section("Input", " ".join(sources)))
    return render_page("What the prices earned", summary["verdict"], sections)


def _build_charts(
    periods: pd.DataFrame, period_unit: str, lift: float, low: float, high: float
) -> list[dict[str, Any]]:
    from pricing.report.page import TEXT_COLOR, build_chart, get_series_color

    def build_line(column: str, name: str, color: str) -> dict[str, Any]:
        values = periods[column].round(4).tolist()
        return {"x": labels, "y": values, "name": name, "mode": "lines", "line": {"color": color}}

    labels, priced = periods["period"].tolist(), periods["period"][periods["is_priced"]].tolist()
    start = {"type": "line", "x0": priced[0], "x1": priced[0], "yref": "paper", "y0": 0, "y1": 1}
    shapes = [start | {"line": {"color": TEXT_COLOR, "dash": "dot", "width": 1}}]
    color, span = get_series_color(0), [priced[0], priced[-1]]
    arms = [
        build_line("repriced", "repriced", color),
        build_line("holdout", "holdout", get_series_color(1)),
    ]
    band: dict[str, Any] = {
        "x": span + span[::-1],
        "y": [low, low, high, high],
        "name": "95% interval",
        "mode": "none",
        "fill": "toself",
        "fillcolor": f"{color}26",
    }
    overall: dict[str, Any] = {"x": span, "y": [lift] * 2, "name": "overall", "mode": "lines"}
    lifts = [
        band,
        build_line("lift", f"by {period_unit}", TEXT_COLOR),
        overall | {"line": {"color": color}},
    ]
    lift_axis = {"tickformat": "+.0%", "zeroline": True, "zerolinecolor": "#9AA5B1"}
    return [
        build_chart(
            arms, period_unit, "share of baseline", shapes=shapes, yaxis={"tickformat": ".0%"}
        ),
        build_chart(lifts, period_unit, "lift", shapes=shapes, yaxis=lift_axis),
    ]
