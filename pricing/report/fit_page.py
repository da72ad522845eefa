"""The page of a fit. It draws one series at a time, so that thousands do not slow it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pricing.estimation.fitting import DemandFit
from pricing.estimation.mean_function import evaluate_curve
from pricing.report.fit import format_fit_inputs, format_fit_results, format_series_columns
from pricing.report.page import COLORS, Chart, Section, build_chart, encode_rows, render_page
from solvers.arrays import BoolArray, FloatArray

MAX_POINTS, MAX_SERIES = 500_000, 20_000
POINTS_PER_SERIES_RANGE = (26, 2000)
CURVE_POINTS, MIN_CURVE_HALF_RANGE = 7, 0.03
REGULAR, PROMOTED, SOLD_OUT = range(3)
SORT_KEYS = {
    "Periods": "rows",
    "Elasticity": "elasticity",
    "95% interval": "elasticity_high",
    "On promotion": "promo_elasticity",
    "From tests": "test_weight",
}


def render_fit_page(fit: DemandFit, description: DemandFit, full_table: pd.DataFrame) -> str:
    """Return the HTML of the page, which lists the series of `fit`, largest revenue first.

    `description` and `full_table` cover the whole history, of which `fit` may be a sample.
    """
    sales, table = fit.history.sales, fit.build_table()
    shown = np.argsort(-sales.series.sum(sales.price * sales.units), kind="stable")[:MAX_SERIES]
    cells = format_series_columns(fit, table.iloc[shown])
    point_count = int(np.clip(MAX_POINTS // len(shown), *POINTS_PER_SERIES_RANGE))
    plots = _build_plot_arrays(fit, min(point_count, max(int(table["rows"].max()), 1)))
    data: dict[str, Any] = {
        "name": np.array(fit.history.catalogue.names, dtype=object)[shown].tolist(),
        "cells": list(zip(*cells.values(), strict=True)),
        **table[["evidence", *map(SORT_KEYS.get, cells)]].iloc[shown].round(2).to_dict("list"),
        **{name: encode_rows(values[shown]) for name, values in plots.items()},
    }
    distribution = Section(
        "Elasticities across the catalogue",
        "The change in units sold, in percent, when the regular price rises by 1% from its mean. "
        "To the right of the dotted line, sales fall more slowly than the price rises.",
        charts=[_build_histogram(full_table["elasticity"].to_numpy())],
    )
    inputs = Section("What was read", " ".join(format_fit_inputs(description)))
    numeric_columns = [(SORT_KEYS[heading], heading, False) for heading in cells]
    return render_page(
        f"Demand fitted to {Path(fit.history.import_summary.source).name}",
        " ".join(format_fit_results(description, full_table)),
        [distribution, inputs] if len(table) > 1 else [inputs],
        "fit.html",
        data=data,
        columns=[("name", "Series", True), *numeric_columns, ("evidence", "Evidence", True)],
        figure=build_chart([], "Price", f"Units a {fit.history.calendar.unit}", height=440),
        colors=COLORS,
        omitted_count=len(full_table) - len(shown),
    )


def _build_histogram(elasticities: FloatArray) -> Chart:
    counts, edges = np.histogram(elasticities, int(np.clip(np.sqrt(len(elasticities)) * 2, 5, 60)))
    bars = {"x": ((edges[1:] + edges[:-1]) / 2).tolist(), "y": counts.tolist()}
    unit_elasticity = {"type": "line", "x0": -1, "x1": -1, "yref": "paper", "y0": 0, "y1": 1}
    return build_chart(
        [{"type": "bar", **bars, "marker": {"color": COLORS[0]}}],
        "Elasticity",
        "Series",
        height=260,
        shapes=[{**unit_elasticity, "line": {"dash": "dot", "width": 1}}],
    )


def _build_plot_arrays(fit: DemandFit, point_count: int) -> dict[str, FloatArray]:
    """Return each series' latest points, and its curves through the mean of its fitted units."""
    sales, elasticities = fit.history.sales, fit.elasticities
    is_promoted = sales.promo | (fit.design.regular_price > sales.price)
    kinds = np.select([sales.sold_out, is_promoted], [SOLD_OUT, PROMOTED], REGULAR)
    points = {"price": sales.price, "units": sales.units, "kind": kinds}
    arrays = {name: sales.series.take_last(values, point_count) for name, values in points.items()}

    def build_grid(row_mask: BoolArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return prices over the rows' range, their log ratios to the centre, and its units."""
        series, prices = sales.series.select(row_mask), sales.price[row_mask]
        center = np.exp(series.mean(np.log(prices)))
        units = np.exp(series.mean(np.log(fit.posterior.fitted_units[row_mask])))
        low = np.minimum(series.min(prices), center * (1 - MIN_CURVE_HALF_RANGE))
        high = np.maximum(series.max(prices), center * (1 + MIN_CURVE_HALF_RANGE))
        grid = np.linspace(low, high, CURVE_POINTS, axis=1)
        return grid, np.log(grid / center[:, None]), units[:, None]

    arrays["grid"], log_ratios, units = build_grid(~is_promoted)
    slopes = {"fitted": elasticities.estimate, "low": elasticities.low, "high": elasticities.high}
    for name, slope in slopes.items():
        point = evaluate_curve(fit.curve, slope[:, None], log_ratios)
        arrays[name] = units * np.exp(point.log_attraction)
    arrays["promo_grid"], log_ratios, units = build_grid(is_promoted)
    arrays["promo_fitted"] = units * np.exp(elasticities.promotional[:, None] * log_ratios)
    return arrays
