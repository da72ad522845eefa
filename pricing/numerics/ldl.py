"""Recursive weighted least squares on an LDL factorization, with no explicit inverse.

For d features, a factor is a (d + 1, d + 1) array that holds the precision matrix as R'DR, with
R unit upper triangular:

    diagonal [i, i]       D, always positive
    upper triangle [i, j] R
    last column [i, d]    R times the estimate
    corner [d, d]         the residual sum of squares, penalty included

A row is d features followed by the response.
"""

from typing import Any

import numpy as np

from solvers.arrays import FloatArray
from solvers.jit import jit_inline, jit_kernel

# The wraparound check on a signed index prevents vectorization, so indices are cast to unsigned.
# Loops that revisit a row run backwards, so that each pass first loads the latest stored values.
_to_unsigned = np.uint64


@jit_inline
def update_factor(factor: FloatArray, row: FloatArray, weight: float) -> float:
    """Add one row by square-root-free Givens rotations (Gentleman, 1973), overwriting `row`.

    Returns the determinant of the precision before the update, divided by that after it.
    """
    size = len(row)
    remaining_weight = weight
    for i in range(size - 1):
        entry = row[i]
        if entry == 0.0:
            continue
        old_pivot = factor[i, i]
        new_pivot = old_pivot + remaining_weight * entry * entry
        cosine, sine = old_pivot / new_pivot, remaining_weight * entry / new_pivot
        factor[i, i] = new_pivot
        remaining_weight *= cosine
        for offset in range(size - 1 - i):
            j = _to_unsigned(size - 1 - offset)
            previous = factor[i, j]
            factor[i, j] = cosine * previous + sine * row[j]
            row[j] -= entry * previous
    factor[size - 1, size - 1] += remaining_weight * row[size - 1] ** 2
    return remaining_weight / weight


@jit_inline
def predict_mean_and_variance(
    factor: FloatArray, row: FloatArray, count: int
) -> tuple[float, float]:
    """Return the mean and the variance (for unit noise) due to the first `count` features.

    This is a partial forward substitution. The other features are set to their linear regression
    on the first `count`, and their entries in `row` are overwritten with the residuals.
    """
    size = len(factor) - 1
    mean = variance = 0.0
    for i in range(count):
        entry = row[i]
        mean += entry * factor[i, size]
        variance += entry * entry / factor[i, i]
        for offset in range(size - 1 - i):
            j = _to_unsigned(size - 1 - offset)
            row[j] -= entry * factor[i, j]
    return mean, variance


@jit_kernel
def back_substitute(factor: FloatArray, vector: FloatArray) -> None:
    """Overwrite `vector` with the x that solves Rx = vector."""
    size = len(factor) - 1
    for i in range(size - 2, -1, -1):
        total = vector[i]
        for j in range(i + 1, size):
            total -= factor[i, j] * vector[j]
        vector[i] = total


@jit_inline
def update_moments(moments: FloatArray, row: FloatArray, weight: float) -> None:
    """Add a row whose first feature is 1 to running moments, by Welford's method.

    `moments` holds the total weight at [0, 0], the means in the rest of that row, and the
    centred sums of products in the upper triangle below it.
    """
    size = len(row)
    moments[0, 0] += weight
    fraction = weight / moments[0, 0]
    for i in range(1, size):
        scaled = weight * (1.0 - fraction) * (row[i] - moments[0, i])
        for j in range(_to_unsigned(i), _to_unsigned(size)):
            moments[i, j] += scaled * (row[j] - moments[0, j])
    for i in range(1, size):
        moments[0, i] += fraction * (row[i] - moments[0, i])


@jit_kernel
def factorize_moments(moments: FloatArray, priors: Any, factor: FloatArray) -> None:
    """Fill `factor` from moments and a prior: flat for the intercept, normal for the rest.

    `priors` has a record for each feature, with its `prior_mean` and `ridge_penalty`.
    """
    last = len(moments) - 1
    for i in range(last + 1):
        for j in range(i, last + 1):
            factor[i, j] = moments[i, j]
    for i in range(1, last):
        factor[i, i] += priors[i].ridge_penalty
        factor[i, last] += priors[i].ridge_penalty * priors[i].prior_mean
        factor[last, last] += priors[i].ridge_penalty * priors[i].prior_mean ** 2
    for i in range(1, last):
        # In exact arithmetic the pivot is at least the ridge.
        pivot = factor[i, i] = max(factor[i, i], priors[i].ridge_penalty)
        for j in range(i + 1, last + 1):
            ratio = factor[i, j] / pivot
            for k in range(_to_unsigned(j), _to_unsigned(last + 1)):
                factor[j, k] -= ratio * factor[i, k]
            factor[i, j] = ratio
    factor[last, last] = max(factor[last, last], 0.0)
