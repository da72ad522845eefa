"""Separable concave quadratic programs over a sparse polytope, by Hildreth's method.

That is coordinate ascent on the dual: each step sets one row's multiplier exactly, with the bounds
handled by clipping. The work is linear in the nonzeros, so one call solves thousands of
independent blocks, and the multipliers of one solve warm-start the next.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from solvers.arrays import FloatArray, IntArray
from solvers.jit import jit_allocating, jit_kernel

MAX_SWEEPS = 2_000
RELATIVE_TOLERANCE = 1e-8


class CompressedRows(NamedTuple):
    """A sparse matrix in CSR form. Row i has the entries from `starts[i]` to `starts[i + 1]`."""

    starts: IntArray
    indices: IntArray
    values: FloatArray

    @classmethod
    def from_csr(cls, matrix: Any) -> "CompressedRows":
        """Convert a SciPy CSR array."""
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)


class SeparablePolytope(NamedTuple):
    """The points with rows x <= rhs and lower <= x <= upper.

    The rows from `block_starts[k]` to `block_starts[k + 1]` share no variable with other rows.
    """

    rows: CompressedRows
    rhs: FloatArray
    lower: FloatArray
    upper: FloatArray
    block_starts: IntArray


def project_weighted(
    polytope: SeparablePolytope, target: FloatArray, weights: FloatArray, multipliers: FloatArray
) -> FloatArray:
    """Return the point of a nonempty polytope that minimizes sum(weights * (x - target)^2) / 2.

    Args:
        polytope: The constraints.
        target: The unconstrained optimum, of shape (variables,).
        weights: The positive curvature of each variable.
        multipliers: The nonnegative dual start, of shape (rows,). It is updated in place.
    """
    if len(multipliers):
        target = _ascend_dual(polytope, target, 1 / weights, multipliers)
    return np.asarray(np.clip(target, polytope.lower, polytope.upper))


@jit_allocating
def _ascend_dual(
    polytope: SeparablePolytope, target: FloatArray, scales: FloatArray, multipliers: FloatArray
) -> FloatArray:
    """Return the minimizer of the Lagrangian before clipping."""
    point = target.copy()
    for row in range(len(multipliers)):
        _shift_point(polytope.rows, row, multipliers[row], scales, point)
    for block in range(len(polytope.block_starts) - 1):
        for _ in range(MAX_SWEEPS):
            has_changed = False
            for row in range(polytope.block_starts[block], polytope.block_starts[block + 1]):
                has_changed |= _update_multiplier(polytope, row, scales, multipliers, point)
            if not has_changed:
                break
    return point


@jit_kernel
def _shift_point(
    rows: CompressedRows, row: int, change: float, scales: FloatArray, point: FloatArray
) -> None:
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        point[rows.indices[entry]] -= change * rows.values[entry] * scales[rows.indices[entry]]


@jit_kernel
def _update_multiplier(
    polytope: SeparablePolytope,
    row: int,
    scales: FloatArray,
    multipliers: FloatArray,
    point: FloatArray,
) -> bool:
    """Move one multiplier along its piecewise linear residual. Return whether it changed."""
    rows, has_changed = polytope.rows, False
    first, last = rows.starts[row], rows.starts[row + 1]
    for _ in range(2 * (last - first) + 1):
        residual, magnitude = -polytope.rhs[row], 0.0
        for entry in range(first, last):
            j = rows.indices[entry]
            term = rows.values[entry] * min(max(point[j], polytope.lower[j]), polytope.upper[j])
            residual, magnitude = residual + term, magnitude + abs(term)
        is_inactive = residual < 0 and multipliers[row] == 0
        if is_inactive or abs(residual) <= RELATIVE_TOLERANCE * magnitude:
            break
        # The step ends at the root, at a multiplier of 0, or where a variable leaves a bound.
        sign = math.copysign(1.0, residual)
        slope, step = 0.0, math.inf if residual > 0 else multipliers[row]
        for entry in range(first, last):
            j = rows.indices[entry]
            velocity = -sign * rows.values[entry] * scales[j]
            lower, upper = polytope.lower[j], polytope.upper[j]
            to_entry = ((lower if velocity > 0 else upper) - point[j]) / velocity
            to_exit = ((upper if velocity > 0 else lower) - point[j]) / velocity
            epsilon = 1e-12 * abs(point[j] / velocity)
            if to_entry > epsilon and lower < upper:
                step = min(step, to_entry)
            elif to_exit > epsilon and lower < upper:
                slope += abs(rows.values[entry] * velocity)
        step = min(step, abs(residual) / slope) if slope > 0 else step
        if step == math.inf:
            break
        multipliers[row] += sign * step
        _shift_point(rows, row, sign * step, scales, point)
        has_changed = True
    return has_changed
