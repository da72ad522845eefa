"""Small additive statistics of sales rows, from which the whole file's import is planned."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.numerics.segments import Segments
from pricing.sales.rows import RowFormat, SalesRows
from solvers.arrays import FloatArray, IntArray

MAX_LOW_VOLUME_UNITS = 2
MIN_WHOLE_CURRENCY_PRICE = 100
MAX_SAMPLED_PAIRS = 5000
LINE_TOTAL_ROLES = ("price", "cost")


class RowStatistics(NamedTuple):
    """Statistics whose size depends on the number of days, not of rows.

    Attributes:
        days: The distinct days or period numbers, sorted.
        daily: Sums for each day: "rows", "units", "sold_out", and "price_change" (of the log
            price, from each series' previous row).
        last_minutes: The time of each day's last sale.
        minutes: Up to three distinct times of day.
        sums: Counts and sums over all rows, by name.
    """

    format: RowFormat
    days: IntArray
    daily: dict[str, FloatArray]
    last_minutes: IntArray
    minutes: frozenset[int]
    sums: Counter[str]


def compute_statistics(rows: SalesRows) -> RowStatistics:
    """Return the statistics of `rows`, which must hold whole series."""
    codes, days = pd.factorize(rows.day, sort=True)
    by_day, units, price = Segments(codes, len(days)), rows.units, rows.price
    same_series = np.diff(rows.series.segment_ids) == 0
    price_change = np.r_[0, np.where(same_series, np.log(price[1:] / price[:-1]), 0)]
    price_change[np.isnan(price_change)] = 0
    masks = {
        "repeats": rows.find_repeats(),
        "zero_units": units == 0,
        "small_units": (units > 0) & (units <= MAX_LOW_VOLUME_UNITS),
        "whole_price": price == np.rint(price),
        "large_price": price >= MIN_WHOLE_CURRENCY_PRICE,
        "priced": price > 0,
    }
    if (cost := rows.values.get("cost")) is not None:
        masks |= {"costed": cost > 0, "cost_above_price": cost > price}
    if (revenue := rows.values.get("revenue")) is not None:
        masks["net_refunds"] = ((units <= 0) & (np.abs(revenue) > 0)) | (revenue < 0)
    if (stock := rows.values.get("stock")) is not None:
        decrease = np.where(same_series & (units[1:] != units[:-1]), -np.diff(stock), np.nan)
        masks |= {
            "units_above_stock": (units > stock) & (stock > 0),
            "closing_stock": decrease == units[1:],
            "opening_stock": decrease == units[:-1],
        }
    sums: dict[str, float] = {name: float(np.count_nonzero(mask)) for name, mask in masks.items()}
    sums |= {"rows": len(units), "series": rows.series.size}
    pairs = np.flatnonzero(same_series & (np.minimum(units[1:], units[:-1]) > 0))
    pairs = pairs[:: len(pairs) // MAX_SAMPLED_PAIRS + 1]
    for role in rows.values.keys() & LINE_TOTAL_ROLES:
        evidence = _measure_proportionality(rows.values[role], units, pairs)
        sums |= {f"{role}_{name}": value for name, value in evidence.items()}
    has_minutes = bool(rows.minute.any())
    return RowStatistics(
        rows.format,
        days,
        {
            "rows": by_day.count_rows().astype(float),
            "units": by_day.sum(units),
            "sold_out": by_day.sum(rows.find_sold_out(is_stock_closing=True)),
            "price_change": by_day.sum(price_change),
        },
        by_day.max(rows.minute).astype(np.int64) if has_minutes else np.zeros_like(days),
        frozenset(np.sort(pd.unique(rows.minute))[:3].tolist() if has_minutes else [0]),
        Counter(sums),
    )


def merge_statistics(parts: Sequence[RowStatistics]) -> RowStatistics:
    """Return the statistics of a file from those of its partitions, which share no series."""
    days, codes = np.unique(np.concatenate([part.days for part in parts]), return_inverse=True)
    by_day = Segments(codes, len(days))
    sums: Counter[str] = Counter()
    for part in parts:
        sums.update(part.sums)
    return RowStatistics(
        parts[0].format,
        days,
        {x: by_day.sum(np.concatenate([part.daily[x] for part in parts])) for x in parts[0].daily},
        by_day.max(np.concatenate([part.last_minutes for part in parts])).astype(np.int64),
        frozenset(sorted(set().union(*(part.minutes for part in parts)))[:3]),
        sums,
    )


def _measure_proportionality(
    values: FloatArray, units: FloatArray, pairs: IntArray
) -> dict[str, float]:
    """Return evidence that `values` are line totals, from the rows `pairs` and `pairs + 1`.

    "covariance" / "variance" is the log-log slope of values on units, in first differences.
    "exact" counts pairs whose value per unit is equal, or a whole number of cents.
    """
    pairs = pairs[
        (values[pairs] > 0) & (values[pairs + 1] > 0) & (units[pairs] != units[pairs + 1])
    ]
    value_change, units_change = (np.log(x[pairs + 1] / x[pairs]) for x in (values, units))
    cents = 100 * np.stack([values[rows] / units[rows] for rows in (pairs, pairs + 1)])
    is_whole = (np.abs(cents - cents.round()) < 1e-6).all(axis=0)
    is_equal = np.abs(value_change - units_change) < 0.005
    return {
        "pairs": len(pairs),
        "covariance": float((value_change * units_change).sum()),
        "variance": float((units_change**2).sum()),
        "exact": float(np.count_nonzero(is_whole | is_equal)),
    }
