"""Feasible grid prices by bound propagation, and the fix-and-propagate heuristic.

Propagation decides feasibility exactly when no row has two negative weights. That covers gaps, the
size rule and baskets: the propagated lower bounds are then a feasible point.
"""

import math
from typing import NamedTuple

import numpy as np

from pricing.rules.grids import TOLERANCE
from pricing.rules.kernels import find_nearest_grid_price, snap_price
from pricing.rules.sparse import SparseConstraints
from solvers.arrays import BoolArray, FloatArray, IntArray
from solvers.jit import jit_allocating, jit_inline, jit_kernel

# A cycle of conflicting rows tightens bounds by one grid step per visit.
MAX_ROW_VISITS = 100_000
BISECTION_STEPS = 30
QUEUE_SIZE, TRAIL_SIZE = range(2)


class Workspace(NamedTuple):
    """A stack of rows to visit, and a trail of the bounds to restore if propagation fails."""

    queue: IntArray
    is_queued: BoolArray
    trail: IntArray
    saved_lower: FloatArray  # NaN for a variable that is not on the trail.
    saved_upper: FloatArray
    sizes: IntArray


class Propagation(NamedTuple):
    """Prices, which the caller must check against the rows, and the bounds that the rows imply."""

    prices: FloatArray
    lower: FloatArray
    upper: FloatArray


def fix_and_propagate(
    constraints: SparseConstraints,
    target: FloatArray,
    variable_order: IntArray,
    tightenings: tuple[IntArray, FloatArray] | None = None,
) -> Propagation:
    """Fix each price in turn as near to `target` as the rows and the earlier prices allow.

    Args:
        constraints: Constraints that some grid prices satisfy.
        target: The preferred prices.
        variable_order: Every variable, with the one that should move least first.
        tightenings: Rows, and a lower right-hand side for each. Before any price is fixed, each
            row in turn is tightened as far toward that value as remains feasible.
    """
    rows, rhs = tightenings or (np.zeros(0, dtype=np.int64), np.zeros(0))
    copies = {name: getattr(constraints, name).copy() for name in ("lower", "upper", "rhs")}
    return Propagation(*_dive(constraints._replace(**copies), target, variable_order, rows, rhs))


@jit_allocating
def _dive(
    constraints: SparseConstraints,
    target: FloatArray,
    variable_order: IntArray,
    tightened_rows: IntArray,
    tightened_rhs: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    row_count, count = len(constraints.rhs), len(target)
    workspace = Workspace(
        np.empty(row_count, dtype=np.int64),
        np.zeros(row_count, dtype=np.bool_),
        np.empty(count, dtype=np.int64),
        np.full(count, np.nan),
        np.empty(count),
        np.zeros(2, dtype=np.int64),
    )
    for row in range(row_count):
        _try_rhs(constraints, workspace, row, constraints.rhs[row])
    for index in range(len(tightened_rows)):
        _tighten_row(constraints, workspace, tightened_rows[index], tightened_rhs[index])
    lower, upper = constraints.lower.copy(), constraints.upper.copy()
    for j in variable_order:
        nearest = find_nearest_grid_price(constraints, j, target[j])
        for price in (nearest, constraints.lower[j], constraints.upper[j]):
            _set_bounds(constraints, workspace, j, price, price)
            if _propagate(constraints, workspace):
                break
    return constraints.lower, lower, upper


@jit_kernel
def _tighten_row(
    constraints: SparseConstraints, workspace: Workspace, row: int, rhs: float
) -> None:
    """Lower a row's right-hand side to `rhs` or, by bisection, as far as is feasible."""
    if _try_rhs(constraints, workspace, row, rhs):
        return
    feasible, rows = 0.0, constraints.rows
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        j, weight = rows.indices[entry], rows.values[entry]
        feasible += weight * (constraints.upper[j] if weight > 0 else constraints.lower[j])
    feasible = min(feasible, constraints.rhs[row])
    for _ in range(BISECTION_STEPS):
        middle = (rhs + feasible) / 2
        if _try_rhs(constraints, workspace, row, middle):
            feasible = middle
        else:
            rhs = middle


@jit_kernel
def _try_rhs(constraints: SparseConstraints, workspace: Workspace, row: int, rhs: float) -> bool:
    previous, constraints.rhs[row] = constraints.rhs[row], rhs
    _enqueue_row(workspace, row)
    is_feasible = _propagate(constraints, workspace)
    if not is_feasible:
        constraints.rhs[row] = previous
    return is_feasible


@jit_kernel
def _propagate(constraints: SparseConstraints, workspace: Workspace) -> bool:
    """Visit queued rows until no bound changes. On infeasibility, restore the bounds."""
    is_feasible, visit_count, sizes = True, 0, workspace.sizes
    while sizes[QUEUE_SIZE]:
        sizes[QUEUE_SIZE] -= 1
        row, visit_count = workspace.queue[sizes[QUEUE_SIZE]], visit_count + 1
        is_feasible = is_feasible and visit_count < MAX_ROW_VISITS
        is_feasible = is_feasible and _visit_row(constraints, workspace, row)
        workspace.is_queued[row] = False
    for index in range(sizes[TRAIL_SIZE]):
        j = workspace.trail[index]
        if not is_feasible:
            constraints.lower[j] = workspace.saved_lower[j]
            constraints.upper[j] = workspace.saved_upper[j]
        workspace.saved_lower[j] = math.nan
    sizes[TRAIL_SIZE] = 0
    return is_feasible


@jit_kernel
def _visit_row(constraints: SparseConstraints, workspace: Workspace, row: int) -> bool:
    """Tighten the bounds that one row implies, and return whether it can hold."""
    rows, slack = constraints.rows, constraints.rhs[row]
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        j, weight = rows.indices[entry], rows.values[entry]
        term = weight * (constraints.lower[j] if weight > 0 else constraints.upper[j])
        slack += TOLERANCE / 2 * abs(term) - term
    if slack < 0:
        return False
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        j, weight = rows.indices[entry], rows.values[entry]
        lower, upper = constraints.lower[j], constraints.upper[j]
        if abs(weight) * (upper - lower) > slack:
            if weight > 0:
                upper = snap_price(constraints, j, lower + slack / weight, -1)
            else:
                lower = snap_price(constraints, j, upper + slack / weight, 1)
            _set_bounds(constraints, workspace, j, lower, upper)
    return True


@jit_kernel
def _set_bounds(
    constraints: SparseConstraints, workspace: Workspace, j: int, lower: float, upper: float
) -> None:
    if not (lower > constraints.lower[j] or upper < constraints.upper[j]):
        return
    if math.isnan(workspace.saved_lower[j]):
        workspace.trail[workspace.sizes[TRAIL_SIZE]] = j
        workspace.sizes[TRAIL_SIZE] += 1
        workspace.saved_lower[j] = constraints.lower[j]
        workspace.saved_upper[j] = constraints.upper[j]
    constraints.lower[j], constraints.upper[j] = lower, upper
    for entry in range(constraints.columns.starts[j], constraints.columns.starts[j + 1]):
        _enqueue_row(workspace, constraints.columns.indices[entry])


@jit_inline
def _enqueue_row(workspace: Workspace, row: int) -> None:
    if not workspace.is_queued[row]:
        workspace.is_queued[row] = True
        workspace.queue[workspace.sizes[QUEUE_SIZE]] = row
        workspace.sizes[QUEUE_SIZE] += 1
