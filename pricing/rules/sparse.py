"""The constraints of a whole catalogue as flat arrays, for compiled code."""

import math
from typing import Any, NamedTuple

import numpy as np

from pricing.rules.components import label_components
from pricing.rules.grids import TOLERANCE
from pricing.rules.kernels import snap_price
from solvers.arrays import BoolArray, FloatArray, IntArray
from solvers.jit import jit_allocating
from solvers.separable import CompressedRows


class PackedGrids(NamedTuple):
    """The grid of each price, with the fields of `ConstraintArrays` and bounds that never bind."""

    lower: FloatArray
    upper: FloatArray
    grid_index: IntArray
    offsets: FloatArray
    offset_starts: IntArray
    periods: FloatArray
    ticks_per_unit: FloatArray


@jit_allocating
def snap_to_grids(grids: PackedGrids, prices: FloatArray, direction: int) -> FloatArray:
    """Return `Grid.snap_up` (`direction` 1) or `Grid.snap_down` (-1) of each price with a grid."""
    snapped = prices.copy()
    for j in range(len(prices)):
        grid = grids.grid_index[j]
        if grid >= 0 and not (prices[j] == math.inf and grids.periods[grid] > 0):
            price = snap_price(grids, j, min(max(prices[j], 1e-12), 1e16), direction)
            snapped[j] = direction * math.inf if math.isnan(price) else price
    return snapped


class SparseConstraints(NamedTuple):
    """Prices p with rows p <= rhs and lower <= p <= upper, each on its grid.

    `columns` is the transpose of `rows`. The grid fields are those of `ConstraintArrays`. A price
    whose bounds differ has a grid, and both bounds are on it.
    """

    lower: FloatArray
    upper: FloatArray
    rows: CompressedRows
    columns: CompressedRows
    rhs: FloatArray
    grid_index: IntArray
    offsets: FloatArray
    offset_starts: IntArray
    periods: FloatArray
    ticks_per_unit: FloatArray


def build_sparse_constraints(
    lower: FloatArray,
    upper: FloatArray,
    matrix: Any,
    rhs: FloatArray,
    grids: PackedGrids,
) -> SparseConstraints:
    """Return the constraints of a SciPy CSR `matrix` of shape (rows, prices)."""
    rows, columns = CompressedRows.from_csr(matrix), CompressedRows.from_csr(matrix.T.tocsr())
    return SparseConstraints(lower, upper, rows, columns, rhs, *grids[2:])


def find_violated_rows(matrix: Any, rhs: FloatArray, prices: FloatArray) -> BoolArray:
    """Return a mask of the rows of a sparse `matrix` for which matrix prices > rhs."""
    if not len(rhs):
        return np.zeros(0, dtype=bool)
    return np.asarray(matrix @ prices > rhs + TOLERANCE * (abs(matrix) @ prices))


def label_columns(matrix: Any) -> IntArray:
    """Label each column of a CSR `matrix` with no empty row by the component that rows connect."""
    if not matrix.nnz:
        return np.arange(matrix.shape[1])
    first_columns = np.repeat(matrix.indices[matrix.indptr[:-1]], np.diff(matrix.indptr))
    return label_components(first_columns, matrix.indices, matrix.shape[1])
