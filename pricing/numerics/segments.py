"""Segmented reductions: grouped sums, means and extrema over NumPy arrays."""

from typing import NamedTuple

import numpy as np

from solvers.arrays import BoolArray, FloatArray, IntArray

MIN_SLICE_LENGTH = 20


class Segments(NamedTuple):
    """An assignment of rows to `size` segments, some of which may be empty.

    Reductions take one value per row and return one per segment. `compute_positions`,
    `take_first` and `take_last` require sorted `segment_ids`.
    """

    segment_ids: IntArray
    size: int

    @classmethod
    def from_sorted_keys(cls, keys: IntArray) -> "Segments":
        """Return a segment for each run of equal `keys`."""
        segment_ids = np.zeros(len(keys), dtype=np.int64)
        np.cumsum(keys[1:] != keys[:-1], out=segment_ids[1:])
        return cls(segment_ids, int(segment_ids[-1]) + 1 if len(keys) else 0)

    def count_rows(self) -> IntArray:
        """Return the number of rows in each segment."""
        if (bounds := self._find_bounds()) is not None:
            return np.diff(bounds)
        return np.bincount(self.segment_ids, minlength=self.size)

    def sum(self, values: FloatArray | BoolArray) -> FloatArray:
        """Return the sum of each segment, which is 0 for an empty one."""
        if (bounds := self._find_bounds()) is not None:
            return _reduce_slices(np.add, values, bounds, 0.0)
        return np.bincount(self.segment_ids, values, self.size).astype(float, copy=False)

    def mean(self, values: FloatArray) -> FloatArray:
        """Return the mean of each segment, which is NaN for an empty one."""
        counts = self.count_rows()
        return self.sum(values) / np.where(counts > 0, counts, np.nan)

    def max(self, values: FloatArray | IntArray) -> FloatArray:
        """Return the maximum of each segment, ignoring NaN. It is NaN if there is no value."""
        return self._reduce_ignoring_nan(np.fmax, values)

    def min(self, values: FloatArray | IntArray) -> FloatArray:
        """Return the minimum of each segment, ignoring NaN. It is NaN if there is no value."""
        return self._reduce_ignoring_nan(np.fmin, values)

    def select(self, row_mask: BoolArray) -> "Segments":
        """Return the same segments, with only the rows where `row_mask` is true."""
        return self if row_mask.all() else Segments(self.segment_ids[row_mask], self.size)

    def compute_positions(self) -> IntArray:
        """Return the zero-based index of each row within its segment."""
        counts = self.count_rows()
        return np.arange(len(self.segment_ids)) - (np.cumsum(counts) - counts)[self.segment_ids]

    def take_first(self, values: FloatArray, width: int) -> FloatArray:
        """Return each segment's first values, shape (size, width), right-padded with NaN."""
        return self._take_window(values, 0, width)

    def take_last(self, values: FloatArray, width: int) -> FloatArray:
        """Return each segment's last values, shape (size, width), left-padded with NaN."""
        return self._take_window(values, self.count_rows()[:, None] - width, width)

    def _take_window(self, values: FloatArray, offset: IntArray | int, width: int) -> FloatArray:
        counts = self.count_rows()[:, None]
        positions = offset + np.arange(width)
        rows = np.cumsum(counts)[:, None] - counts + positions
        window = values.take(rows, mode="clip") if len(values) else np.nan
        return np.where((positions >= 0) & (positions < counts), window, np.nan)

    def _reduce_ignoring_nan(self, function: np.ufunc, values: FloatArray | IntArray) -> FloatArray:
        if (bounds := self._find_bounds()) is not None:
            return _reduce_slices(function, values, bounds, np.nan)
        result = np.full(self.size, np.nan)
        function.at(result, self.segment_ids, values.astype(float, copy=False))
        return result

    def _find_bounds(self) -> IntArray | None:
        """Return the segments' first rows and the row count, if they are long sorted slices."""
        ids = self.segment_ids
        if len(ids) < MIN_SLICE_LENGTH * self.size + 2000 or not (ids[1:] >= ids[:-1]).all():
            return None
        return np.searchsorted(ids, np.arange(self.size + 1))


def _reduce_slices(
    function: np.ufunc, values: FloatArray | IntArray | BoolArray, bounds: IntArray, empty: float
) -> FloatArray:
    """Reduce the slices between `bounds`, which is several times faster than a scatter."""
    is_filled, result = bounds[1:] > bounds[:-1], np.full(len(bounds) - 1, empty)
    result[is_filled] = function.reduceat(values, bounds[:-1][is_filled])
    return result


def compute_upper_median(table: FloatArray) -> FloatArray:
    """Return the upper median of each row, ignoring NaN. It is always an observed value."""
    counts = (~np.isnan(table)).sum(axis=1)
    return np.take_along_axis(np.sort(table, axis=1), counts[:, None] // 2, axis=1)[:, 0]


def fill_nan(values: FloatArray, fallback: FloatArray | float) -> FloatArray:
    """Return `values` with each NaN replaced by `fallback`."""
    return np.where(np.isnan(values), fallback, values)
