"""Kernels on a bounded-variable simplex tableau: local search and vertex enumeration.

A move changes one nonbasic variable, and pivots if a basic variable reaches its bound first. From
a vertex this follows an edge, and on a box it is a coordinate step (Zangwill's convex simplex
method). The bounds are randomly perturbed, so that no vertex is degenerate.
"""

import math
from typing import NamedTuple

from solvers.arrays import FloatArray, IntArray
from solvers.jit import jit_inline, jit_kernel, jit_nogil

# The rows of a search tableau that follow those of the basic variables.
MEAN_ROW, GRADIENT_ROW, DIRECTION_ROW, HESSIAN_ROW = 0, 1, 2, 3

_PIVOT_TOLERANCE = 1e-9
_MIN_SLACK = 1e-13
# Relative to an objective of magnitude 1. A degenerate pivot gains about the perturbation.
_MIN_GAIN, _MIN_INTERIOR_GAIN = 1e-13, 1e-7
_LEVEL_PENALTY = 100.0


class Tableau(NamedTuple):
    """A point of a polytope with d variables and m rows, whose activities are variables too."""

    matrix: FloatArray
    """Row i < m is the gradient of basic variable i in the nonbasic ones. Others may follow."""
    indices: IntArray
    """The variable of each column, then of each row."""
    values: FloatArray
    """Shape (d + m,), by variable."""
    limits: FloatArray
    """Shape (2, d + m): the perturbed lower and upper bounds."""
    exact_limits: FloatArray
    workspace: FloatArray
    """Shape (2, d)."""


class SearchObjective(NamedTuple):
    """A function of a linear form, the mean, and of a quadratic form that is `q` at the origin.

    If `radius` is NaN it is q. Otherwise it is U = mean + radius sqrt(q) or, for a finite `level`,
    the mean with an exact penalty on U < level.
    """

    q: float
    radius: float
    level: float


@jit_nogil
def run_local_search(
    tableau: Tableau,
    objective: SearchObjective,
    directions: FloatArray,
    points: FloatArray,
    scores: FloatArray,
) -> None:
    """For each k, maximize `directions[k]` from the previous point, then ascend the objective.

    The tableau starts at the origin. `points[k]` receives the local maximum, and `scores[k]` its
    objective value.
    """
    matrix, indices, size = tableau.matrix, tableau.indices, tableau.matrix.shape[1]
    row_count, mean, q = len(indices) - size, 0.0, objective.q
    reduced_costs = matrix[row_count + DIRECTION_ROW]
    for k in range(len(directions)):
        for j in range(size):
            reduced_costs[j] = directions[k, indices[j]] if indices[j] < size else 0.0
        for i in range(row_count):
            if indices[size + i] < size:
                _add_multiple(reduced_costs, directions[k, indices[size + i]], matrix[i])
        for phase in range(2):
            mean, q = _ascend(tableau, objective, mean, q, phase == 0)
        scores[k] = _evaluate_objective(objective, mean, q)
        _write_exact_point(tableau, points[k])


@jit_nogil
def enumerate_bases(
    tableau: Tableau,
    keys: IntArray,
    table: IntArray,
    stack: IntArray,
    points: FloatArray,
    neighbors: IntArray,
) -> int:
    """Visit every feasible basis by depth-first search, and return their number.

    Args:
        tableau: At the origin. It ends at the first vertex.
        keys: Shape (2, d + m): a random Zobrist key for each bound.
        table: Shape (a power of two, 2), filled with -1: a hash table from key to vertex.
        stack: Shape (capacity, 4): the vertex, key, next column and entering row at each depth.
        points: Shape (capacity, d). Receives the vertices.
        neighbors: Shape (capacity, d). Receives the vertex at the end of each edge.

    Returns:
        The number of vertices, or 0 if they exceed the capacity.
    """
    size, key = points.shape[1], 0
    for column in range(size):
        row, step = _apply_ratio_test(tableau, column, 1.0)
        _move(tableau, row, column, step)
        key ^= keys[int(_get_inward_sign(tableau, column) < 0), tableau.indices[column]]
    depth, count, row = -1, 0, -1
    while True:
        slot = _find_slot(table, key)
        if table[slot, 1] < 0:
            if count == len(points):
                return 0
            _write_exact_point(tableau, points[count])
            table[slot, 0], table[slot, 1] = key, count
            depth += 1
            stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3] = count, key, 0, row
            count += 1
        while stack[depth, 2] == size:
            if depth == 0:
                return count
            row, column = stack[depth, 3], stack[depth - 1, 2] - 1
            sign = _get_inward_sign(tableau, column)
            _move(tableau, row, column, sign * _compute_max_step(tableau, row, column, sign))
            depth -= 1
        column = stack[depth, 2]
        stack[depth, 2] += 1
        sign = _get_inward_sign(tableau, column)
        row, step = _apply_ratio_test(tableau, column, sign)
        rate = sign if row < 0 else sign * tableau.matrix[row, column]
        key = stack[depth, 1] ^ keys[int(sign < 0), tableau.indices[column]]
        key ^= keys[int(rate > 0), tableau.indices[column if row < 0 else size + row]]
        vertex = table[_find_slot(table, key), 1]
        neighbors[stack[depth, 0], column] = count if vertex < 0 else vertex
        if vertex < 0:
            _move(tableau, row, column, step)


@jit_inline
def _find_slot(table: IntArray, key: int) -> int:
    """Return the slot of `key`, or the free slot for it, by linear probing."""
    slot = key & (len(table) - 1)
    while table[slot, 1] >= 0 and table[slot, 0] != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@jit_inline
def _evaluate_objective(objective: SearchObjective, mean: float, q: float) -> float:
    if math.isnan(objective.radius):
        return q
    upper = mean + objective.radius * math.sqrt(max(q, 0.0))
    if math.isinf(objective.level):
        return upper
    return mean - _LEVEL_PENALTY * max(objective.level - upper, 0.0)


@jit_inline
def _add_multiple(target: FloatArray, factor: float, source: FloatArray) -> None:
    for j in range(len(target)):
        target[j] += factor * source[j]


@jit_kernel
def _ascend(
    tableau: Tableau, objective: SearchObjective, mean: float, q: float, is_linear: bool
) -> tuple[float, float]:
    """Take the best move until none gains, on the direction row if `is_linear`."""
    matrix, steps, size = tableau.matrix, tableau.workspace, tableau.matrix.shape[1]
    row_count = len(tableau.indices) - size
    for j in range(size if is_linear and not row_count else 0):  # On a box, one sweep is optimal.
        step = _apply_ratio_test(tableau, j, math.copysign(1.0, matrix[DIRECTION_ROW, j]))[1]
        if step:
            mean, q = _move_with_objective(tableau, -1, j, step, mean, q)
    for _ in range(10 * (size + row_count)):
        _compute_max_steps(tableau)
        score = _evaluate_objective(objective, mean, q)
        best_column, best_step, best_gain = -1, 0.0, _MIN_GAIN
        for side in range(2):
            for j in range(size):
                step, min_gain = steps[side, j], best_gain
                if abs(step) <= _MIN_SLACK:
                    continue
                if is_linear:
                    gain = step * matrix[row_count + DIRECTION_ROW, j]
                else:
                    slope = matrix[row_count + GRADIENT_ROW, j]
                    curvature = matrix[row_count + HESSIAN_ROW + j, j]
                    if math.isnan(objective.radius) and 0 < slope * step < -2 * curvature * step**2:
                        step, min_gain = -slope / (2 * curvature), max(min_gain, _MIN_INTERIOR_GAIN)
                    new_mean = mean + step * matrix[row_count + MEAN_ROW, j]
                    new_q = q + step * (slope + step * curvature)
                    gain = _evaluate_objective(objective, new_mean, new_q) - score
                if gain > min_gain:
                    best_column, best_step, best_gain = j, step, gain
        if best_column < 0:
            break
        row, step = _apply_ratio_test(tableau, best_column, math.copysign(1.0, best_step))
        if abs(best_step) < (1 - 1e-9) * abs(step):
            row, step = -1, best_step
        mean, q = _move_with_objective(tableau, row, best_column, step, mean, q)
    return mean, q


@jit_kernel
def _compute_max_steps(tableau: Tableau) -> None:
    """Write each column's most negative and most positive feasible step to the workspace."""
    matrix, indices, values, limits, _, workspace = tableau
    size, down, up = matrix.shape[1], workspace[0], workspace[1]
    for j in range(size):
        down[j], up[j] = (
            limits[0, indices[j]] - values[indices[j]],
            limits[1, indices[j]] - values[indices[j]],
        )
    if len(indices) == size:
        return
    # With reciprocal steps, the inner loop has no division. LLVM vectorizes it in this form,
    # but not with the built-in `max` and `min`.
    for j in range(size):
        down[j], up[j] = -1 / max(-down[j], _MIN_SLACK / 2), 1 / max(up[j], _MIN_SLACK / 2)
    for i in range(len(indices) - size):
        variable, row = indices[size + i], matrix[i]
        to_lower = -1 / max(values[variable] - limits[0, variable], _MIN_SLACK / 2)
        to_upper = 1 / max(limits[1, variable] - values[variable], _MIN_SLACK / 2)
        for j in range(size):
            first, second, highest, lowest = row[j] * to_lower, row[j] * to_upper, up[j], down[j]
            highest, lowest = (
                first if first > highest else highest,
                first if first < lowest else lowest,
            )
            up[j] = second if second > highest else highest
            down[j] = second if second < lowest else lowest
    for j in range(size):
        down[j], up[j] = 1 / down[j], 1 / up[j]


@jit_inline
def _get_inward_sign(tableau: Tableau, column: int) -> float:
    variable = tableau.indices[column]
    return -1.0 if tableau.values[variable] >= tableau.limits[1, variable] else 1.0


@jit_inline
def _compute_max_step(tableau: Tableau, row: int, column: int, sign: float) -> float:
    """Return the distance at which the variable of `row` (or, for -1, of `column`) blocks."""
    rate = sign if row < 0 else sign * tableau.matrix[row, column]
    variable = tableau.indices[column if row < 0 else tableau.matrix.shape[1] + row]
    distance = tableau.limits[int(rate > 0), variable] - tableau.values[variable]
    return float(max(distance / rate, 0.0))


@jit_kernel
def _apply_ratio_test(tableau: Tableau, column: int, sign: float) -> tuple[int, float]:
    """Return the blocking row, or -1 for the column's own bound, and the signed step to it."""
    row, step = -1, _compute_max_step(tableau, -1, column, sign)
    for i in range(len(tableau.indices) - tableau.matrix.shape[1]):
        if abs(tableau.matrix[i, column]) > _PIVOT_TOLERANCE:
            candidate = _compute_max_step(tableau, i, column, sign)
            if candidate < step:
                row, step = i, candidate
    return row, sign * step


@jit_kernel
def _move(tableau: Tableau, row: int, column: int, step: float) -> None:
    """Change the column's variable by `step` and, unless `row` is -1, pivot on that row."""
    matrix, indices, values, limits, _, _ = tableau
    size = matrix.shape[1]
    values[indices[column]] += step
    for i in range(len(indices) - size):
        values[indices[size + i]] += step * matrix[i, column]
    if row >= 0:
        indices[column], indices[size + row] = indices[size + row], indices[column]
        pivot_row, inverse = matrix[row], 1 / matrix[row, column]
        pivot_row[column] = -1.0
        for j in range(size):
            pivot_row[j] *= -inverse
        for i in range(len(matrix)):
            other_row, factor = matrix[i], matrix[i, column]
            if i != row and factor != 0:
                other_row[column] = 0.0
                _add_multiple(other_row, factor, pivot_row)
    variable = indices[column]
    for side in range(2):
        if abs(values[variable] - limits[side, variable]) < 1e-11:
            values[variable] = limits[side, variable]


@jit_kernel
def _move_with_objective(
    tableau: Tableau, row: int, column: int, step: float, mean: float, q: float
) -> tuple[float, float]:
    """Make a move, update the reduced gradient and Hessian of q, and return the new mean and q."""
    matrix, size = tableau.matrix, tableau.matrix.shape[1]
    row_count = len(tableau.indices) - size
    gradient, hessian_row = (
        matrix[row_count + GRADIENT_ROW],
        matrix[row_count + HESSIAN_ROW + column],
    )
    mean += step * matrix[row_count + MEAN_ROW, column]
    q += step * (gradient[column] + step * hessian_row[column])
    _add_multiple(gradient, 2 * step, hessian_row)
    _move(tableau, row, column, step)
    if row >= 0:  # `_move` changed the variables of the Hessian's columns. This changes its rows'.
        for i in range(size):
            other_row, factor = matrix[row_count + HESSIAN_ROW + i], matrix[row, i]
            if i != column and factor != 0:
                _add_multiple(other_row, factor, hessian_row)
        for j in range(size):
            hessian_row[j] *= matrix[row, column]
    return mean, q


@jit_kernel
def _write_exact_point(tableau: Tableau, point: FloatArray) -> None:
    """Write the current basic solution for the unperturbed bounds."""
    matrix, indices, values, _, exact_limits, workspace = tableau
    size, shifts = len(point), workspace[0]
    for i in range(len(indices)):
        variable, value = indices[i], values[indices[i]]
        if i < size:
            value = min(max(value, exact_limits[0, variable]), exact_limits[1, variable])
            shifts[i] = value - values[variable]
        elif variable < size:
            for j in range(size):
                value += matrix[i - size, j] * shifts[j]
        if variable < size:
            point[variable] = value
