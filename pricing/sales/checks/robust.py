"""Robust outlier tests over many series at once, whose rows are sorted by series and time.

A Hampel filter compares a value with the median of a sliding window. A gap test, as in Dixon's Q,
compares the extreme value of a series with the runner-up.
"""

import numpy as np

from pricing.numerics.segments import Segments, compute_upper_median
from solvers.arrays import BoolArray, FloatArray, IntArray

WINDOW_SIZE = 9
GROSS_RATIO = 6.0
"""A misplaced decimal point gives 10, less the ordinary variation of the series."""


def compute_step_ratios(values: FloatArray, series_ids: IntArray) -> FloatArray:
    """Return the larger over the smaller of consecutive values, or 1 between two series."""
    ratios = values[1:] / values[:-1]
    return np.where(series_ids[1:] == series_ids[:-1], np.maximum(ratios, 1 / ratios), 1)


def take_windows(values: FloatArray, series: Segments, indices: IntArray) -> FloatArray:
    """Return the WINDOW values of the series that are nearest each index, padded with NaN."""
    series_ids = series.segment_ids[indices]
    start, stop = (
        np.searchsorted(series.segment_ids, series_ids, side) for side in ("left", "right")
    )
    first = np.maximum(np.minimum(indices - WINDOW_SIZE // 2, stop - WINDOW_SIZE), start)
    window = first[:, None] + np.arange(WINDOW_SIZE)
    return np.where(window < stop[:, None], values[np.minimum(window, len(values) - 1)], np.nan)


def compute_local_median(values: FloatArray, series: Segments, indices: IntArray) -> FloatArray:
    """Return the upper median of the window around each index, ignoring NaN."""
    return compute_upper_median(take_windows(values, series, indices))


def find_high_range_series(values: FloatArray, series: Segments, ratio: float) -> BoolArray:
    """Return the series whose values span at least `ratio`, as any with such an outlier must."""
    return np.asarray(series.max(values) >= ratio * series.min(values))


def _select_high_range_rows(values: FloatArray, series: Segments, ratio: float) -> IntArray:
    has_high_range = find_high_range_series(values, series, ratio)
    return np.flatnonzero(
        has_high_range.any() and has_high_range[series.segment_ids] & (values > 0)
    )


def find_gross_outliers(values: FloatArray, series: Segments) -> BoolArray:
    """Hampel filter: find positive values GROSS_RATIO from the median of a steady window."""
    is_outlier = np.zeros(len(values), dtype=bool)
    valid = _select_high_range_rows(values, series, GROSS_RATIO)
    values, series = values[valid], Segments(series.segment_ids[valid], series.size)
    jumps = np.flatnonzero(compute_step_ratios(values, series.segment_ids) >= GROSS_RATIO / 2)
    if len(jumps):
        candidates = np.unique(np.clip(jumps[:, None] + np.arange(-1, 3), 0, len(values) - 1))
        window = take_windows(values, series, candidates)
        median = compute_upper_median(window)
        near_count = (np.abs(np.log(window / median[:, None])) < np.log(1.5)).sum(axis=1)
        is_stable = 2 * near_count > (window > 0).sum(axis=1)
        exceeds_ratio = np.abs(np.log(values[candidates] / median)) >= np.log(GROSS_RATIO)
        is_outlier[valid[candidates[exceeds_ratio & is_stable]]] = True
    return is_outlier


def find_extremes(
    values: FloatArray, series: Segments, high_ratio: float, low_ratio: float
) -> tuple[IntArray, IntArray]:
    """Gap test: return the rows that exceed, or fall below, all others of their series by a ratio.

    Only positive values count, and only in series that have at least four.
    """
    indices = _select_high_range_rows(values, series, min(high_ratio, low_ratio))
    values, series = values[indices], Segments(series.segment_ids[indices], series.size)
    highest, lowest = series.max(values), series.min(values)
    has_min_rows = series.count_rows() >= 4
    high, low = (
        indices[is_near & (has_min_rows & (series.sum(is_near) == 1))[series.segment_ids]]
        for is_near in (
            values > (highest / high_ratio)[series.segment_ids],
            values < (lowest * low_ratio)[series.segment_ids],
        )
    )
    return high, low
