"""Recovers the prices charged from totals that are net of refunds of earlier sales.

With k refunds at an earlier price q, n net units at the price p give the revenue
(n + k) p - k q. Dividing that by n gives a price that was never charged, and that varies with n.
"""

import numpy as np

from pricing.numerics.segments import Segments
from pricing.sales.findings import ROWS, ImportLog
from pricing.sales.rows import SalesRows, group_rows
from solvers.arrays import BoolArray, FloatArray, IntArray

MIN_LIST_PRICE_SHARE = 0.25
MAX_LIST_PRICES = 12
MAX_REFUNDS = 3


def separate_refunds(rows: SalesRows, log: ImportLog) -> tuple[SalesRows, IntArray]:
    """Solve for p and k where the series' list prices allow one solution.

    Returns:
        The rows with those prices and gross units, and the indices of the rows left unsolved.
        A series that has too few list prices to judge by is unchanged.
    """
    series, units, revenue = rows.series, rows.units, rows.values["revenue"]
    is_listed = _find_list_prices(rows)
    has_list_prices = series.sum(is_listed) > MIN_LIST_PRICE_SHARE * series.sum(units > 0)
    is_active = (units != 0) | (np.abs(revenue) > 0)
    indices = np.flatnonzero(~is_listed & is_active & has_list_prices[series.segment_ids])
    pairs = np.unique(np.c_[series.segment_ids, rows.price][is_listed], axis=0)
    by_series = Segments(pairs[:, 0].astype(np.int64), series.size)
    width = min(MAX_LIST_PRICES, by_series.count_rows().max())
    candidates = by_series.take_last(pairs[:, 1], width)[series.segment_ids[indices]]
    price, refunds = _solve_refunds(candidates, units[indices], revenue[indices])
    # A series' latest ratio may be a new price that has not recurred yet, unless it splits a cent.
    is_last = np.diff(series.segment_ids, append=-1)[indices] != 0
    cents = 100 * rows.price[indices]
    may_be_new = is_last & (units[indices] > 0) & (np.abs(cents - np.rint(cents)) < 1e-6)
    is_solved = ~np.isnan(price) & ~may_be_new
    if len(solved := indices[is_solved]):
        prices, gross_units = rows.price.copy(), units.copy()
        prices[solved] = price[is_solved]
        gross_units[solved] += refunds[is_solved]
        rows = rows.replace_values("price", prices).replace_values("units", gross_units)
        message = (
            f'"{log.columns["revenue"]}" is net of refunds at earlier prices. The price charged '
            f"and the units sold were recovered in {ROWS}."
        )
        log.record("net_refunds", "repaired", message, rows.row_numbers[solved])
    return rows, indices[~is_solved]


def _find_list_prices(rows: SalesRows) -> BoolArray:
    """Return the rows whose revenue per unit recurs with other unit counts, so was charged."""
    is_sale = (rows.price > 0) & (rows.units > 0)
    same_price = group_rows(rows.series.segment_ids, np.where(is_sale, rows.price.round(4), 0))
    same_units = group_rows(same_price.segment_ids, rows.units)
    unit_counts = same_price.sum(1 / same_units.count_rows()[same_units.segment_ids])
    support = np.where(is_sale, unit_counts[same_price.segment_ids].round(), 0)
    # Distorted ratios coincide now and then in a series with many rows at each price.
    min_support = np.where(rows.series.max(support) >= 6, 3, 2)
    return np.asarray(support >= min_support[rows.series.segment_ids])


def _solve_refunds(
    candidates: FloatArray, units: FloatArray, revenue: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return p and k for each row, or NaN for p unless the smallest possible k has just one p."""
    price, refunds = np.full(len(units), np.nan), np.zeros(len(units))
    for count in range(1, MAX_REFUNDS + 1):
        gross_units = (units + count)[:, None]
        refund_price = (gross_units * candidates - revenue[:, None]) / count
        is_solution = np.zeros(candidates.shape, dtype=bool)
        for column in candidates.T:
            is_solution |= (np.abs(refund_price - column[:, None]) < 0.004) & (gross_units > 0)
        is_first = is_solution.any(axis=1) & (refunds == 0)
        is_unique = is_first & (is_solution.sum(axis=1) == 1)
        refunds[is_first] = count
        price[is_unique] = candidates[is_solution & is_unique[:, None]]
    return price, refunds
