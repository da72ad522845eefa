"""Kalman filters for the local level model: a random walk observed with noise, for each series.

The rows of series `i` are `offsets[i]` to `offsets[i + 1]`, in order of `periods`. A row whose
variance is infinite is missing. See Durbin and Koopman, Time Series Analysis by State Space
Methods (2012), chapters 2 and 6.
"""

import math

from pricing.estimation.row_kernels import Float32Array
from solvers.arrays import BoolArray, FloatArray, IntArray
from solvers.jit import jit_nogil

INITIAL_LEVEL_VARIANCE = 100.0
# Innovation variances are multiplied over this many rows before one logarithm is taken.
LOGARITHM_INTERVAL = 16


@jit_nogil
def smooth_levels(
    offsets: IntArray,
    periods: IntArray,
    values: FloatArray,
    variances: FloatArray,
    step_variances: FloatArray,
    levels: FloatArray,
    workspace: FloatArray,
) -> None:
    """Write each row's smoothed level (Rauch, Tung and Striebel) to `levels`."""
    for series in range(len(offsets) - 1):
        start, stop = offsets[series], offsets[series + 1]
        level, level_variance = 0.0, INITIAL_LEVEL_VARIANCE
        for row in range(start, stop):
            if variances[row] < math.inf:
                gain = level_variance / (level_variance + variances[row])
                level += gain * (values[row] - level)
                level_variance = gain * variances[row]
            levels[row] = level
            if row + 1 < stop:
                step = step_variances[series] * (periods[row + 1] - periods[row])
                workspace[row] = level_variance / (level_variance + step)
                level_variance += step
        for row in range(stop - 2, start - 1, -1):
            levels[row] += workspace[row] * (levels[row + 1] - levels[row])


@jit_nogil
def accumulate_likelihood_terms(
    offsets: IntArray,
    periods: IntArray,
    values: FloatArray,
    variances: FloatArray,
    is_censored: BoolArray,
    step_grid: FloatArray,
    squares: FloatArray,
    log_determinants: FloatArray,
    workspace: FloatArray,
) -> None:
    """Add the two terms of the prediction error decomposition, for each step variance of a grid.

    `squares` and `log_determinants` have shape (series, grid), and `workspace` (3, grid).
    A censored row updates the level, and adds to neither term.
    """
    levels, level_variances, products = workspace[0], workspace[1], workspace[2]
    for series in range(len(offsets) - 1):
        start, stop = offsets[series], offsets[series + 1]
        for index in range(len(step_grid)):
            levels[index], level_variances[index] = 0.0, INITIAL_LEVEL_VARIANCE
            products[index] = 1.0
        previous_row = start
        for row in range(start, stop):
            value, variance = values[row], variances[row]
            if variance < math.inf:
                gap, weight = periods[row] - periods[previous_row], 1.0 - is_censored[row]
                previous_row = row
                for index in range(len(step_grid)):
                    predicted = level_variances[index] + gap * step_grid[index]
                    total, innovation = predicted + variance, value - levels[index]
                    precision = 1 / total
                    levels[index] += predicted * precision * innovation
                    level_variances[index] = predicted * precision * variance
                    squares[series, index] += weight * precision * innovation**2
                    products[index] *= weight * total + (1 - weight)
            if (stop - 1 - row) % LOGARITHM_INTERVAL == 0:
                for index in range(len(step_grid)):
                    log_determinants[series, index] += math.log(products[index])
                    products[index] = 1.0


@jit_nogil
def whiten_columns(
    offsets: IntArray,
    periods: IntArray,
    columns: Float32Array,
    variances: FloatArray,
    step_variances: FloatArray,
    innovations: Float32Array,
    loadings: FloatArray,
    states: FloatArray,
    state_variances: FloatArray,
) -> None:
    """Filter every column alike, so that least squares on the `innovations` is GLS.

    `loadings` receives the reciprocal standard deviation of each row's innovation. `states`,
    of shape (series, columns) and initially zero, and `state_variances` receive the filter's
    state after each series' last observed row. Missing rows are left unwritten.
    """
    for series in range(len(offsets) - 1):
        level_variance, previous_row = INITIAL_LEVEL_VARIANCE, offsets[series]
        for row in range(offsets[series], offsets[series + 1]):
            if variances[row] < math.inf:
                level_variance += step_variances[series] * (periods[row] - periods[previous_row])
                loading = 1 / math.sqrt(level_variance + variances[row])
                gain = level_variance * loading**2
                for column in range(columns.shape[1]):
                    innovation = columns[row, column] - states[series, column]
                    states[series, column] += gain * innovation
                    innovations[row, column] = loading * innovation
                loadings[row], level_variance, previous_row = loading, gain * variances[row], row
        state_variances[series] = level_variance
