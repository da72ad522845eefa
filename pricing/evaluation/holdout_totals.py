"""The map step of `evaluate`: totals by block and by period for one partition of a history.

A series' baseline is its mean outcome in its last periods before the experiment. Totals are kept
for several lengths of that window, and the reduce step chooses one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.evaluation.price_list import PriceList
from pricing.numerics.segments import compute_upper_median, fill_nan
from pricing.recommendation.holdout import HoldoutBlocks
from pricing.sales.history import SalesHistory
from pricing.sales.periods import Calendar
from pricing.sales.regular_prices import forward_fill_values, infer_regular_prices
from solvers.arrays import BoolArray, FloatArray

METRICS = ("profit", "revenue", "units")
BASELINE_WEEKS = (4, 13, 26, 52)
# Prices count as equal within this share, or up to the maximum where mean prices paid are noisy.
MIN_PRICE_TOLERANCE, MAX_PRICE_TOLERANCE = 0.005, 0.03
NOISE_WINDOW_PERIODS = 13


class HoldoutTotals(NamedTuple):
    """Additive summaries, whose rows are summed by index across partitions.

    Outcome columns are named as in `METRICS`, and their baselines by `format_baseline_column`.

    Attributes:
        blocks: By (group, location, is_holdout): outcomes and baselines since the start;
            "price_count" and "moved_count" of series-periods; and counts of series.
        periods: By (period, is_holdout): outcomes and baselines, before the start as well.
        sheets: By (sheet, period): "recommended_count" and "followed_count" of price changes.
    """

    blocks: pd.DataFrame
    periods: pd.DataFrame
    sheets: pd.DataFrame


def format_baseline_column(metric: str, weeks: int) -> str:
    """Return the name of the column with the baseline of `metric` from a window of `weeks`."""
    return f"{metric}_baseline_{weeks}"


def count_baseline_periods(calendar: Calendar, weeks: int) -> int:
    """Return the number of periods in a window of `weeks`. Undated periods count as weeks."""
    return max(round(7 * weeks / calendar.step), 1) if calendar.dated else weeks


def compute_holdout_totals(
    history: SalesHistory,
    blocks: HoldoutBlocks,
    sheets: Sequence[PriceList],
    *,
    first_period: int,
    margin: float | None,
    tax: float,
) -> HoldoutTotals:
    """Return the totals of an experiment that starts at the calendar index `first_period`.

    A series with no period before the start has no baseline, and is left out. A series with no
    cost earns `margin` at its last regular price before the start, or is left out of profit.
    """
    sales, series_ids = history.sales, history.sales.series.segment_ids
    is_before = sales.period < first_period
    before = sales.series.select(is_before)
    has_baseline = before.count_rows() > 0
    is_measured = ~is_before & has_baseline[series_ids]
    regular_price = infer_regular_prices(sales.price, sales.promo, sales.series, history.calendar)
    default_cost = history.catalogue.cost
    if margin is not None:
        held_price = before.take_last(regular_price[is_before], 1)[:, 0]
        default_cost = fill_nan(default_cost, (1 - margin) * held_price / (1 + tax))
    cost = fill_nan(forward_fill_values(sales.cost, sales.series), default_cost[series_ids])
    revenue = sales.units * sales.price / (1 + tax)
    outcomes = (fill_nan(revenue - sales.units * cost, 0.0), revenue, sales.units)

    is_holdout = blocks.is_holdout[blocks.block_index]
    period_keys = 2 * sales.period + is_holdout[series_ids]
    measured, period_count = sales.series.select(is_measured), len(history.calendar.starts)
    by_series, by_period = {}, {}
    for metric, outcome in zip(METRICS, outcomes, strict=True):
        by_series[metric] = measured.sum(outcome[is_measured])
        by_period[metric] = np.bincount(
            period_keys, outcome * has_baseline[series_ids], 2 * period_count
        )
    remaining = before.count_rows()[before.segment_ids] - before.compute_positions()
    for weeks in BASELINE_WEEKS:
        in_window = remaining <= count_baseline_periods(history.calendar, weeks)
        window, window_rows = before.select(in_window), np.flatnonzero(is_before)[in_window]
        for metric, outcome in zip(METRICS, outcomes, strict=True):
            baseline = fill_nan(window.mean(outcome[window_rows]), 0.0)
            column = format_baseline_column(metric, weeks)
            by_series[column] = baseline * measured.count_rows()
            by_period[column] = np.bincount(period_keys, baseline[series_ids], 2 * period_count)

    is_regular = is_measured & (regular_price == sales.price) & ~sales.promo
    tolerance = _compute_price_tolerance(history, regular_price, is_before)
    has_moved = _detect_moved_prices(history, regular_price, cost, is_before, tolerance)
    by_series |= {
        "price_count": sales.series.sum(is_regular),
        "moved_count": sales.series.sum(is_regular & has_moved),
        "series_count": has_baseline.astype(float),
        "new_series_count": (~has_baseline).astype(float),
        "costless_series_count": (has_baseline & np.isnan(default_cost)).astype(float),
    }
    block_totals = pd.DataFrame(by_series).groupby(blocks.block_index).sum()
    block_totals.index = pd.MultiIndex.from_arrays(
        [*zip(*blocks.labels, strict=True), blocks.is_holdout],
        names=["group", "location", "is_holdout"],
    )
    period_index = pd.MultiIndex.from_product(
        [range(period_count), [False, True]], names=["period", "is_holdout"]
    )
    is_treated = is_regular & ~is_holdout[series_ids]
    return HoldoutTotals(
        block_totals,
        pd.DataFrame(by_period, index=period_index),
        _count_followed_prices(history, sheets, is_treated, tolerance),
    )


def _compute_price_tolerance(
    history: SalesHistory, regular_price: FloatArray, is_before: BoolArray
) -> FloatArray:
    """Return, for each row, the log difference below which two prices count as equal."""
    series = history.sales.series
    recent = series.select(is_before).take_last(regular_price[is_before], NOISE_WINDOW_PERIODS)
    noise = fill_nan(compute_upper_median(np.abs(np.diff(np.log(recent)))), 0.0)
    return np.clip(3 * noise, MIN_PRICE_TOLERANCE, MAX_PRICE_TOLERANCE)[series.segment_ids]


def _detect_moved_prices(
    history: SalesHistory,
    regular_price: FloatArray,
    cost: FloatArray,
    is_before: BoolArray,
    tolerance: FloatArray,
) -> BoolArray:
    """Return the rows whose regular price has left its last value before the experiment.

    A price that has only passed on part or all of a change in cost counts as held.
    """
    series = history.sales.series
    price_growth, cost_growth = (
        values / series.select(is_before).take_last(values[is_before], 1)[series.segment_ids, 0]
        for values in (regular_price, np.where(cost > 0, cost, np.nan))
    )
    lowest, highest = np.fmin(cost_growth, 1), np.fmax(cost_growth, 1)
    return np.asarray(
        np.abs(np.log(price_growth / np.clip(price_growth, lowest, highest))) > tolerance
    )


def _count_followed_prices(
    history: SalesHistory, sheets: Sequence[PriceList], is_treated: BoolArray, tolerance: FloatArray
) -> pd.DataFrame:
    """Return how many of each sheet's changes were in force in each period."""
    sales, period_count = history.sales, len(history.calendar.starts)
    counts = np.zeros((len(sheets), period_count, 2))
    for index, sheet in enumerate(sheets):
        price, previous = (prices[sales.series.segment_ids] for prices in sheet)
        is_change = is_treated & (price > 0) & (price != previous)
        error = np.abs(np.log(sales.price / price))
        is_followed = (error <= tolerance) & ~(error > np.abs(np.log(sales.price / previous)))
        for column, mask in enumerate((is_change, is_change & is_followed)):
            counts[index, :, column] = np.bincount(sales.period[mask], minlength=period_count)
    return pd.DataFrame(
        counts.reshape(-1, 2),
        pd.MultiIndex.from_product(map(range, counts.shape[:2]), names=["sheet", "period"]),
        ["recommended_count", "followed_count"],
    )
