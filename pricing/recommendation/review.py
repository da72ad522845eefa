"""The figures behind the review page and the workbook's summary, as tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.recommendation.reasons import FLAGGED
from pricing.recommendation.result import Recommendations
from solvers.arrays import FloatArray

MAX_DETAILED_SERIES = 20_000
MAX_HISTORY_POINTS = 1_000_000
MIN_HISTORY_PERIODS, MAX_HISTORY_PERIODS = 52, 156
PROFIT_CURVE_POINTS = 11
# The profit curve extends this fraction beyond the current price and the new one.
PROFIT_CURVE_MARGIN = 0.15


class Review(NamedTuple):
    """What a reviewer sees of one run.

    Attributes:
        totals: The result of `compute_totals`.
        frontier: Shape (2, k): the revenue and the profit at each point of the Pareto frontier.
        series: A row for each of the first `MAX_DETAILED_SERIES` series in review order, with the
            legal range. The columns `history_*` and `curve_*` hold one array per series.
    """

    totals: pd.DataFrame
    frontier: FloatArray
    series: pd.DataFrame


def compute_totals(result: Recommendations) -> pd.DataFrame:
    """Return additive totals at current and new prices, indexed by group and zone.

    `index_after / index_before` is the Laspeyres price index. Series with no cost add no profit.
    """
    before, after = result.before, result.after
    columns = {
        "group": result.groups,
        "zone": result.zones,
        "series_count": 1,
        "change_count": result.prices != result.current,
        "flagged_count": np.array(result.statuses) == FLAGGED,
        "index_before": before.units * result.current,
        "index_after": before.units * result.prices,
    }
    for metric in ("profit", "revenue", "units"):
        columns[f"{metric}_before"] = getattr(before, metric)
        columns[f"{metric}_after"] = getattr(after, metric)
    return pd.DataFrame(columns).groupby(["group", "zone"]).sum()


def build_totals_review(partition_count: int, result: Recommendations) -> Review:
    """Return a partition's totals alone, without the analyses that only the page needs."""
    series = pd.DataFrame({"gain": [], "status": []})
    return Review(compute_totals(result), np.empty((2, 0)), series)


def merge_reviews(parts: Sequence[Review]) -> Review:
    """Return the review of a catalogue from those of its partitions."""
    return Review(
        pd.concat([part.totals for part in parts]).groupby(["group", "zone"]).sum(),
        np.sum([part.frontier for part in parts], axis=0),
        _sort_for_review(pd.concat([part.series for part in parts]), MAX_DETAILED_SERIES),
    )


def build_review(partition_count: int, result: Recommendations) -> Review:
    """Return a partition's totals and frontier, and the details of its first series."""
    history = result.fit.history
    lower, upper = result.compute_legal_ranges()
    series = pd.DataFrame(
        {
            "name": history.catalogue.names,
            "group": result.groups,
            "zone": result.zones,
            "status": result.statuses,
            "reason": result.reasons,
            "current_price": result.current,
            "price": result.prices,
            "gain": np.nan_to_num(result.gains.total),
            "lower": lower,
            "upper": upper,
        }
    )
    # A partition may contribute several times its share, since flagged rows tend to cluster.
    series = _sort_for_review(series, MAX_DETAILED_SERIES // max(partition_count // 4, 1))
    period_count = MIN_HISTORY_PERIODS
    if partition_count == 1:
        period_count = min(
            max(MAX_HISTORY_POINTS // len(series), period_count), MAX_HISTORY_PERIODS
        )
    sales = history.sales
    curve_prices = np.linspace(
        np.fmin(result.current, result.prices) * (1 - PROFIT_CURVE_MARGIN),
        np.fmax(result.current, result.prices) * (1 + PROFIT_CURVE_MARGIN),
        PROFIT_CURVE_POINTS,
        axis=1,
    )
    # The last two prices place the current price and the new one on the curve.
    curve_prices = np.column_stack([curve_prices, result.current, result.prices])
    arrays = {
        "history_period": sales.series.take_last(sales.period.astype(float), period_count),
        "history_price": sales.series.take_last(sales.price, period_count),
        "history_units": sales.series.take_last(sales.units, period_count),
        "curve_price": curve_prices,
        "curve_value": result.compute_profit_curves(curve_prices),
    }
    series = series.assign(**{name: list(rows[series.index]) for name, rows in arrays.items()})
    return Review(compute_totals(result), np.array(result.compute_frontier()), series)


def _sort_for_review(series: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return the first `count` rows: flagged ones, then by absolute gain."""
    order = np.lexsort((-series["gain"].abs(), series["status"] != FLAGGED))
    return series.iloc[order[:count]]
