"""Gather and scatter operations on the rows of a single-precision matrix, without temporaries."""

import numpy as np
from numpy.typing import NDArray

from solvers.arrays import FloatArray, IntArray
from solvers.jit import jit_nogil

Float32Array = NDArray[np.float32]


@jit_nogil
def accumulate_weighted_rows(
    values: Float32Array, weights: FloatArray, cell_index: IntArray, sums: FloatArray
) -> None:
    """Add each row of `values`, times its weight, to the row `cell_index` of `sums`."""
    for row in range(len(values)):
        for column in range(values.shape[1]):
            sums[cell_index[row], column] += weights[row] * values[row, column]


@jit_nogil
def subtract_weighted_rows(
    values: Float32Array, weights: FloatArray, cell_index: IntArray, means: FloatArray
) -> None:
    """Subtract from each row of `values` its weight times the row `cell_index` of `means`."""
    for row in range(len(values)):
        for column in range(values.shape[1]):
            values[row, column] -= weights[row] * means[cell_index[row], column]


@jit_nogil
def compute_row_products(
    columns: Float32Array, series_index: IntArray, coefficients: FloatArray, products: FloatArray
) -> None:
    """Write the dot product of each row's leading columns with its series' `coefficients`."""
    for row in range(len(columns)):
        total = 0.0
        for column in range(coefficients.shape[1]):
            total += columns[row, column] * coefficients[series_index[row], column]
        products[row] = total
