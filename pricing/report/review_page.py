"""The offline page on which a reviewer signs off a price sheet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pricing.common.text import format_parameters
from pricing.estimation.fitting import DemandFit
from pricing.recommendation.review import Review
from pricing.report.fit import format_fit_inputs
from pricing.report.page import (
    COLORS,
    TEXT_COLOR,
    Chart,
    Section,
    build_chart,
    encode_rows,
    render_page,
)
from pricing.report.sheet import format_sheet_summary
from pricing.report.tables import Table
from pricing.report.totals import METRICS, compare_totals, list_levels

MAX_TABLE_ROWS = 500


def render_review_page(sheet: pd.DataFrame, review: Review, fit: DemandFit) -> str:
    """Return the HTML of the page.

    Args:
        sheet: The price sheet, with its `attrs`.
        review: The totals, the frontier and the details of each series.
        fit: Supplies the calendar, and what was read and found.
    """
    source, calendar = fit.history.import_summary.source, fit.history.calendar
    input_lines = dict.fromkeys([*format_fit_inputs(fit), *sheet.attrs["notes"]])
    period_labels = [calendar.format_period(index) for index in range(len(calendar.starts))]
    overall = compare_totals(review.totals).iloc[0]
    period = sheet.attrs["period"]
    has_costs = bool(sheet["expected_profit"].notna().any())
    legend = {"orientation": "h", "y": 1.02, "yanchor": "bottom"}
    detail_layout: dict[str, Any] = {"height": 320, "legend": legend}
    return render_page(
        f"Price review: the {period} after {period_labels[-1]}",
        " ".join([f"From {Path(source).name}.", *format_sheet_summary(sheet)]),
        [
            *_build_target_sections(sheet),
            *_build_level_sections(review.totals, has_costs),
            Section("What was read", table=Table([""], [[line] for line in input_lines])),
        ],
        "review.html",
        cards=list(_build_cards(overall, has_costs)),
        frontier=_build_frontier_chart(review, overall) if has_costs else None,
        rule_costs=sheet.attrs["rule_costs"][:MAX_TABLE_ROWS],
        objective=sheet.attrs["objective"],
        series=_encode_series(review.series),
        omitted_count=len(sheet) - len(review.series),
        period_labels=period_labels,
        history_frame=build_chart([], "", "Price", **detail_layout),
        curve_frame=build_chart(
            [], "Price", f"Expected {sheet.attrs['objective']}", **detail_layout
        ),
        colors=COLORS,
    )


def _build_cards(overall: pd.Series, has_costs: bool) -> Iterator[tuple[str, str, str]]:
    """Yield the title, the change and the before-and-after values of each headline metric."""
    for metric in METRICS if has_costs else METRICS[1:]:
        before, after = overall[f"{metric}_before"], overall[f"{metric}_after"]
        change = _format_change(overall[f"{metric}_change"])
        yield metric.capitalize(), change, f"{before:,.0f} → {after:,.0f}"
    index = overall["price_index"]
    yield "Price index", _format_change(index - 1), f"1.000 → {index:.3f}"


def _build_frontier_chart(review: Review, overall: pd.Series) -> Chart:
    revenue, profit = review.frontier[:, np.argsort(review.frontier[0])].tolist()
    traces: list[dict[str, Any]] = [
        {
            "x": revenue,
            "y": profit,
            "name": "Frontier",
            "mode": "lines",
            "line": {"color": TEXT_COLOR},
        }
    ]
    for name, suffix, color in (("Today", "before", COLORS[1]), ("Proposal", "after", COLORS[0])):
        point = {"x": [overall[f"revenue_{suffix}"]], "y": [overall[f"profit_{suffix}"]]}
        marker = {"color": color, "size": 13}
        label = {"text": [name], "textposition": "bottom center", "cliponaxis": False}
        traces.append({**point, **label, "name": name, "mode": "markers+text", "marker": marker})
    margin = {"l": 60, "r": 40, "t": 10, "b": 48}
    return build_chart(traces, "Revenue", "Profit", height=300, showlegend=False, margin=margin)


def _build_target_sections(sheet: pd.DataFrame) -> Iterator[Section]:
    if targets := sheet.attrs["targets"]:
        rows = [
            [target["description"], f"{target['value']:.4f}", "yes" if target["is_met"] else "no"]
            for target in targets
        ]
        yield Section("Targets", table=Table(["Target", "At the new prices", "Met"], rows))


def _build_level_sections(totals: pd.DataFrame, has_costs: bool) -> Iterator[Section]:
    metrics = METRICS if has_costs else METRICS[1:]
    for level in list_levels(totals):
        sums = compare_totals(totals, level)
        headings = [level.capitalize(), "Series", "Flagged"]
        for metric in metrics:
            headings += [metric.capitalize(), "New", "Change"]
        rows = []
        for name, row in sums.head(MAX_TABLE_ROWS).iterrows():
            cells = [f"{row[f'{count}_count']:,.0f}" for count in ("series", "flagged")]
            for metric in metrics:
                cells += [f"{row[f'{metric}_{suffix}']:,.0f}" for suffix in ("before", "after")]
                cells.append(_format_change(row[f"{metric}_change"]))
            rows.append([name, *cells, f"{row['price_index']:.3f}".replace("nan", "")])
        caption = "Largest revenue first."
        if len(sums) > MAX_TABLE_ROWS:
            caption += f" The first {MAX_TABLE_ROWS} of {len(sums):,}; the workbook has them all."
        yield Section(f"By {level}", caption, Table([*headings, "Price index"], rows))


def _encode_series(series: pd.DataFrame) -> dict[str, list[Any]]:
    """Return the columns as JSON-ready lists, with each array encoded as a string."""
    columns = {
        name: encode_rows(np.stack(column))
        if name.startswith(("history_", "curve_"))
        else column.tolist()
        for name, column in series.items()
    }
    columns["reason"] = list(map(format_parameters, columns["reason"]))
    columns["change"] = (series["price"] / series["current_price"] - 1).round(4).tolist()
    return columns


def _format_change(fraction: float) -> str:
    return "" if np.isnan(fraction) else f"{round(fraction, 3) + 0.0:+.1%}"
