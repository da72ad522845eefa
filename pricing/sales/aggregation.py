"""Aggregates validated rows into a panel with one entry per series and period."""

import numpy as np

from pricing.numerics.segments import Segments, fill_nan
from pricing.sales.checks.values import note_quantity_discounts
from pricing.sales.findings import COUNT, PLURAL, ROWS, ImportLog
from pricing.sales.history import Covariate, SalesPanel
from pricing.sales.planning import ImportPlan
from pricing.sales.regular_prices import forward_fill_values
from pricing.sales.rows import SalesRows
from pricing.sales.statistics import MAX_LOW_VOLUME_UNITS
from pricing.tables.table import MAX_ROWS
from solvers.arrays import BoolArray, FloatArray, IntArray

MIN_LOW_VOLUME_SHARE = 0.1
"""A low-volume series sells at most MAX_SMALL_UNITS in at least this share of its rows."""


def aggregate_rows(
    rows: SalesRows, periods: IntArray, is_excluded: BoolArray, plan: ImportPlan, log: ImportLog
) -> SalesPanel:
    """Return the panel of `rows`. Its price is NaN only in a series with no price in any period.

    Args:
        rows: The validated rows.
        periods: Each row's calendar index, or a negative number to leave it out.
        is_excluded: Rows to leave out, whose period does not count as zero either.
        plan: The decisions for the whole file.
        log: Receives the findings.
    """
    width, series_count = len(plan.calendar.starts), rows.series.size
    row_keys = rows.series.segment_ids * width + periods
    is_used = (periods >= 0) & ~is_excluded
    fills_gaps = _select_filled_series(rows, plan)
    missing_keys = row_keys[is_excluded & (periods >= 0)]
    if not is_used.all():
        rows, row_keys = rows.select(is_used), row_keys[is_used]
    cells = Segments.from_sorted_keys(row_keys)
    keys = row_keys[np.r_[True, row_keys[1:] != row_keys[:-1]][: len(row_keys)]]
    if not plan.is_lines and not plan.calendar.summed_by and cells.size < len(row_keys):
        row_numbers = rows.row_numbers[cells.count_rows()[cells.segment_ids] > 1]
        message = (
            f"Rows that repeat a series and date were combined ({ROWS}). "
            "If a column tells them apart, name it in `product` or `store`."
        )
        log.record("combined_rows", "noted", message, row_numbers, "store")
    if plan.calendar.summed_by:
        note_quantity_discounts(rows, cells, plan.calendar.unit, log)
    if fills_gaps.any():
        gaps = np.setdiff1d(_list_gaps(keys, fills_gaps, width), missing_keys, assume_unique=True)
        if len(gaps) and not plan.fills_all_gaps:
            message = (
                f"The file omits periods without sales, so {COUNT} gap{PLURAL} in "
                "low-volume series count as zero."
            )
            log.record("zero_periods", "repaired", message, count=len(gaps))
        cell_indices = np.arange(len(keys)) + np.searchsorted(gaps, keys)
        keys = np.sort(np.r_[keys, gaps], kind="stable")
        cells = Segments(cell_indices[cells.segment_ids], len(keys))
    series = Segments(keys // width, series_count)
    units = cells.sum(rows.units)
    if (is_negative := units < 0).any():
        row_numbers = rows.row_numbers[is_negative[cells.segment_ids] & (rows.units < 0)]
        message = f"Periods with more returns than sales count as zero ({ROWS})."
        log.record("negative_periods", "repaired", message, row_numbers)
    promo = _aggregate_promotions(rows, cells, series)
    regimes = Segments(2 * series.segment_ids + promo, 2 * series.size)
    price = _compute_mean_price(rows, cells)
    if np.isnan(price).any():
        for mask in (promo, ~promo):
            price[mask] = forward_fill_values(price[mask], series.select(mask))
        price = forward_fill_values(price, series)
    return SalesPanel(
        series=series,
        period=keys - series.segment_ids * width,
        price=price,
        units=np.maximum(units, 0),
        sold_out=_find_any(rows.find_sold_out(is_stock_closing=plan.is_stock_closing), cells),
        promo=promo,
        cost=_aggregate_positive(rows.values.get("cost"), cells),
        competitor_price=_aggregate_positive(rows.values.get("competitor"), cells),
        covariates=[
            _average_covariate(covariate, cells, regimes if covariate.is_promotion else series)
            for covariate in rows.covariates
        ],
    )


def _select_filled_series(rows: SalesRows, plan: ImportPlan) -> BoolArray:
    """Many exports have no row where nothing sold, but a gap among large sales is missing data."""
    if plan.fills_all_gaps or not plan.fills_small_gaps:
        return np.full(rows.series.size, plan.fills_all_gaps)
    units = rows.units
    is_small = (units > 0) & (units <= MAX_LOW_VOLUME_UNITS) & (units == np.rint(units))
    min_count = np.maximum(MIN_LOW_VOLUME_SHARE * rows.series.count_rows(), 1)
    return np.asarray(rows.series.sum(is_small) >= min_count)


def _list_gaps(keys: IntArray, fills_gaps: BoolArray, width: int) -> IntArray:
    """Return the sorted keys that are missing after the first key of each filled series."""
    series_ids = keys // width
    next_keys = np.minimum(np.r_[keys[1:], np.iinfo(np.int64).max], (series_ids + 1) * width)
    lengths = (next_keys - keys - 1) * fills_gaps[series_ids]
    if lengths.sum() + len(keys) > MAX_ROWS:
        raise ValueError(
            f"The series span {lengths.sum() + len(keys):,} periods in all; the limit is "
            f"{MAX_ROWS:,}. Give a longer `period`, or check the earliest and latest dates."
        )
    offsets = np.repeat(keys + 1 - (np.cumsum(lengths) - lengths), lengths)
    return np.asarray(offsets + np.arange(len(offsets)))


def _compute_mean_price(rows: SalesRows, cells: Segments) -> FloatArray:
    """Return the price of each cell, weighted by units sold. Returns do not count."""
    price = np.where(rows.units >= 0, rows.price, np.nan)
    highest = cells.max(price)
    if not (cells.segment_ids[1:] == cells.segment_ids[:-1]).any():
        return highest
    weights = np.where(price > 0, rows.units, 0)
    # Measured from the highest price, so that lines at one price give exactly that price.
    discount = cells.sum(weights * fill_nan(highest[cells.segment_ids] - price, 0))
    return highest - discount / np.maximum(cells.sum(weights), 1e-300)


def _aggregate_promotions(rows: SalesRows, cells: Segments, series: Segments) -> BoolArray:
    """A period with no rows is on promotion only if the periods on both sides of the gap are."""
    promo, has_rows = _find_any(rows.find_promotions(), cells), _find_any(slice(None), cells)
    if has_rows.all() or not promo.any():
        return promo
    known, indices = np.flatnonzero(has_rows), np.arange(len(promo))
    before = known[np.cumsum(has_rows) - 1]
    after = known[np.minimum(np.searchsorted(known, indices), len(known) - 1)]
    is_enclosed = (after >= indices) & (series.segment_ids[after] == series.segment_ids)
    return np.asarray(promo[before] & promo[after] & is_enclosed)


def _find_any(row_mask: BoolArray | slice, cells: Segments) -> BoolArray:
    result = np.zeros(cells.size, dtype=bool)
    result[cells.segment_ids[row_mask]] = True
    return result


def _aggregate_positive(values: FloatArray | None, cells: Segments) -> FloatArray:
    if values is None:
        return np.full(cells.size, np.nan)
    return cells.max(np.where(values > 0, values, np.nan))


def _average_covariate(covariate: Covariate, cells: Segments, strata: Segments) -> Covariate:
    """Average over each cell's rows. A cell with no value gets the mean of its stratum."""
    has_value = ~np.isnan(covariate.values)
    means = cells.select(has_value).mean(covariate.values[has_value])
    if not (is_known := ~np.isnan(means)).all():
        default = means[is_known].mean() if is_known.any() and not covariate.is_promotion else 0.0
        stratum_means = fill_nan(strata.select(is_known).mean(means[is_known]), default)
        means = fill_nan(means, stratum_means[strata.segment_ids])
    return covariate._replace(values=means)
