"""The primal simplex method with Devex pricing, on a dense tableau, in a compiled kernel.

It solves the packing LP: maximize c.x subject to A x <= 1 and x >= 0, where A >= 0. The origin is
feasible, so there is no phase one. When A changes in every round, a library takes far longer to
load a small model than this kernel takes to solve it.
"""

from typing import NamedTuple

import numpy as np

from solvers.arrays import FloatArray, IntArray
from solvers.jit import jit_inline, jit_kernel

_PIVOT_TOLERANCE = 1e-11
_ZERO_TOLERANCE = 1e-14
_MAX_ITERATIONS_PER_ROW = 50


class PackingProgram(NamedTuple):
    """The input, the solution and the workspace of a packing LP with m rows and n variables."""

    tableau: FloatArray
    """Shape (m + 1, n + 1). The caller writes A to [:m, :n] and c to [m, :n] before each solve."""
    point: FloatArray
    """The optimal x."""
    column_scales: FloatArray
    devex_weights: FloatArray
    variable_indices: IntArray
    """The nonbasic variable of each column, then the basic one of each row. Slacks are >= n."""


def create_packing_program(row_count: int, variable_count: int) -> PackingProgram:
    """Allocate a `PackingProgram` of this size, filled with zeros."""
    tableau = np.zeros((row_count + 1, variable_count + 1))
    point, column_scales, devex_weights = np.zeros((3, variable_count))
    variable_indices = np.zeros(row_count + variable_count, np.int64)
    return PackingProgram(tableau, point, column_scales, devex_weights, variable_indices)


@jit_kernel
def solve_packing_program(program: PackingProgram) -> float:
    """Write the optimal x to `program.point`, overwrite the tableau, and return c.x.

    Every column of A must have a positive entry.
    """
    tableau, point, column_scales, weights, indices = program
    row_count, variable_count = len(tableau) - 1, len(point)
    objective_scale = _initialize_tableau(program)
    for _ in range(_MAX_ITERATIONS_PER_ROW * row_count):
        column, best_score = -1, 0.0
        for j in range(variable_count):
            if tableau[row_count, j] > max(best_score * weights[j], _PIVOT_TOLERANCE):
                column, best_score = j, tableau[row_count, j] / weights[j]
        if column < 0:
            break
        row = _select_leaving_row(tableau, column)
        _pivot_tableau(tableau, row, column)
        leaving = variable_count + row
        indices[column], indices[leaving] = indices[leaving], indices[column]
        weight, weights[column] = weights[column], 1.0
        for j in range(variable_count):
            weights[j] = max(weights[j], min(abs(tableau[row, j]) * weight, 1 / _PIVOT_TOLERANCE))
    for i in range(row_count):
        variable = indices[variable_count + i]
        if variable < variable_count:
            point[variable] = max(tableau[i, variable_count], 0.0) * column_scales[variable]
    return float(-objective_scale * tableau[row_count, variable_count])


@jit_inline
def _initialize_tableau(program: PackingProgram) -> float:
    """Set the slack basis, scale c and each column to a maximum of 1, and return c's scale."""
    tableau, point, column_scales, weights, indices = program
    row_count, variable_count, objective_scale = len(tableau) - 1, len(point), 0.0
    for j in range(variable_count):
        point[j], column_scales[j], weights[j] = 0.0, 0.0, 1.0
    for i in range(row_count):
        for j in range(variable_count):
            column_scales[j] = max(column_scales[j], tableau[i, j])
    for j in range(variable_count):
        column_scales[j] = 1 / column_scales[j]
        objective_scale = max(objective_scale, tableau[row_count, j] * column_scales[j])
    for i in range(row_count + 1):
        factor = 1 / objective_scale if i == row_count and objective_scale > 0 else 1.0
        for j in range(variable_count):
            tableau[i, j] *= column_scales[j] * factor
        tableau[i, variable_count] = i < row_count
    for variable in range(len(indices)):
        indices[variable] = variable
    return objective_scale


@jit_inline
def _select_leaving_row(tableau: FloatArray, column: int) -> int:
    """Apply the minimum ratio test, perturbed so that near ties go to the largest pivot."""
    row, min_ratio = 0, np.inf
    for i in range(len(tableau) - 1):
        entry, slack = tableau[i, column], max(tableau[i, -1], 0.0) + _PIVOT_TOLERANCE
        if entry > _PIVOT_TOLERANCE and slack < min_ratio * entry:
            row, min_ratio = i, slack / entry
    return row


@jit_inline
def _pivot_tableau(tableau: FloatArray, row: int, column: int) -> None:
    pivot_row, inverse = tableau[row], 1 / tableau[row, column]
    pivot_row[column] = 1.0
    for j in range(len(pivot_row)):
        pivot_row[j] *= inverse
    for i in range(len(tableau)):
        other_row, factor = tableau[i], tableau[i, column]
        if i != row:
            other_row[column] = 0.0
            # In most rows the factor is zero up to rounding, so the elimination is skipped.
            for j in range(len(other_row) if abs(factor) > _ZERO_TOLERANCE else 0):
                other_row[j] -= factor * pivot_row[j]
