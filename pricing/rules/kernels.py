"""Bounds, grid lookup and feasibility tests for compiled callers."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from pricing.rules.feasible_set import FeasibleSet
from pricing.rules.grids import TOLERANCE, Grid
from pricing.rules.rule_set import RuleSet
from solvers.arrays import FloatArray, IntArray
from solvers.jit import jit_inline, jit_kernel


class ConstraintArrays(NamedTuple):
    """Prices p with lower <= p <= upper and matrix p <= rhs, each on its grid if it has one.

    Grids are those of `Grid`, in integer ticks. A price has the grid g = `grid_index[j]`, or none
    if that is -1. Grid g has `ticks_per_unit[g]` ticks in a unit of money, and the offsets from
    `offset_starts[g]` to `offset_starts[g + 1]`.
    """

    lower: FloatArray
    upper: FloatArray
    matrix: FloatArray
    rhs: FloatArray
    grid_index: IntArray
    offsets: FloatArray
    offset_starts: IntArray
    periods: FloatArray
    ticks_per_unit: FloatArray


class GridBounds(Protocol):
    """The fields of `ConstraintArrays` that grid lookup reads."""

    @property
    def lower(self) -> FloatArray: ...
    @property
    def upper(self) -> FloatArray: ...
    @property
    def grid_index(self) -> IntArray: ...
    @property
    def offsets(self) -> FloatArray: ...
    @property
    def offset_starts(self) -> IntArray: ...
    @property
    def periods(self) -> FloatArray: ...
    @property
    def ticks_per_unit(self) -> FloatArray: ...


def pack_grids(grids: Sequence[Grid]) -> tuple[FloatArray, IntArray, FloatArray, FloatArray]:
    """Return the last four fields of `ConstraintArrays`."""
    ticks = np.array([10.0**grid.decimals for grid in grids])
    offsets = [np.rint(grid.offsets * 10.0**grid.decimals) for grid in grids]
    periods = np.rint(ticks * [grid.period for grid in grids])
    return np.concatenate([[], *offsets]), np.cumsum([0, *map(len, offsets)]), periods, ticks


def allocate_constraint_arrays(rule_set: RuleSet) -> ConstraintArrays:
    """Return arrays with the grids of `rule_set`. `load_constraints` fills in the rest."""
    count, row_count = len(rule_set), rule_set.joint_row_count
    polytope = np.zeros(count), np.zeros(count), np.zeros((row_count, count)), np.zeros(row_count)
    return ConstraintArrays(*polytope, rule_set.grid_index, *pack_grids(rule_set.grids))


def load_constraints(constraints: ConstraintArrays, feasible_set: FeasibleSet) -> None:
    """Copy in the bounds and joint rules. Unused rows are zero, which all prices satisfy."""
    constraints.lower[:], constraints.upper[:] = feasible_set.lower, feasible_set.upper
    constraints.matrix[:], constraints.rhs[:], start = 0.0, 0.0, 0
    for component in feasible_set.components:
        rows = slice(start, start := start + len(component.rhs))
        constraints.matrix[rows, component.members] = component.matrix
        constraints.rhs[rows] = component.rhs


@jit_inline
def compute_scalar_bounds(
    low: float,
    high: float,
    floor: float,
    ceiling: float,
    min_margin: float,
    max_change: float,
    cost: float,
    current: float,
) -> tuple[float, float]:
    """Intersect [low, high] with one product's `compute_rule_bounds`. `current` may be NaN."""
    low, high = max(low, floor), min(high, ceiling)
    if min_margin > -math.inf:
        low = max(low, cost / (1 - min_margin))
    if max_change < math.inf and not math.isnan(current):
        low, high = max(low, current * (1 - max_change)), min(high, current * (1 + max_change))
    return low, high


@jit_kernel
def find_grid_index(sorted_prices: FloatArray, price: float) -> int:
    """Return the index of the first entry at or above `price`, by binary search."""
    below, above = -1, len(sorted_prices)
    while above - below > 1:
        middle = (below + above) // 2
        if sorted_prices[middle] < price:
            below = middle
        else:
            above = middle
    return above


@jit_inline
def has_grid(constraints: GridBounds, product: int) -> bool:
    """Return whether the price of `product` is discrete."""
    return bool(constraints.grid_index[product] >= 0)


@jit_kernel
def find_next_grid_price(
    constraints: GridBounds, product: int, price: float, direction: int
) -> float:
    """Return the next grid price above (`direction` 1) or below (-1), or NaN outside the bounds."""
    if not has_grid(constraints, product):
        return math.nan
    starts, grid = constraints.offset_starts, constraints.grid_index[product]
    offsets = constraints.offsets[starts[grid] : starts[grid + 1]]
    period, ticks_per_unit = constraints.periods[grid], constraints.ticks_per_unit[grid]
    ticks = price * ticks_per_unit * (1 + direction * TOLERANCE)
    period_count = math.floor(ticks / period) if period > 0 else 0
    index = find_grid_index(offsets, ticks - period_count * period) - (direction < 0)
    if not 0 <= index < len(offsets):
        if period == 0:
            return math.nan
        period_count, index = period_count + direction, index - direction * len(offsets)
    result = float((period_count * period + offsets[index]) / ticks_per_unit)
    return (
        result if constraints.lower[product] <= result <= constraints.upper[product] else math.nan
    )


@jit_inline
def snap_price(constraints: GridBounds, product: int, price: float, direction: int) -> float:
    """Return the first allowed price at or above (`direction` 1), or at or below (-1), `price`."""
    if not has_grid(constraints, product):
        return price
    start = price * (1 - 2 * direction * TOLERANCE)
    return find_next_grid_price(constraints, product, start, direction)


@jit_kernel
def find_nearest_grid_price(constraints: GridBounds, product: int, price: float) -> float:
    """Return the price nearest to `price` within the bounds and on the grid of `product`."""
    lower, upper = constraints.lower[product], constraints.upper[product]
    price = min(max(price, lower), upper)
    if not has_grid(constraints, product) or not lower < price < upper:
        return price
    below = snap_price(constraints, product, price, -1)
    above = find_next_grid_price(constraints, product, below, 1)
    return above if above - price < price - below else below


@jit_inline
def compute_slack(constraints: ConstraintArrays, row: int, prices: FloatArray) -> float:
    """Return the slack of one row, with tolerance. It is negative if the row is violated."""
    activity = magnitude = 0.0
    for product in range(len(prices)):
        term = constraints.matrix[row, product] * prices[product]
        activity, magnitude = activity + term, magnitude + abs(term)
    return float(constraints.rhs[row] + TOLERANCE / 2 * magnitude - activity)


@jit_kernel
def is_in_polytope(constraints: ConstraintArrays, prices: FloatArray) -> bool:
    """Return whether `prices` satisfy the bounds and rows, ignoring grids."""
    result = True
    for product in range(len(prices)):
        result &= constraints.lower[product] <= prices[product] <= constraints.upper[product]
    for row in range(len(constraints.rhs)):
        result &= compute_slack(constraints, row, prices) >= 0
    return result


@jit_kernel
def is_feasible(constraints: ConstraintArrays, prices: FloatArray) -> bool:
    """Return whether `prices` satisfy the bounds, rows and grids."""
    result = is_in_polytope(constraints, prices)
    for product in range(len(prices)):
        price = prices[product]
        result = result and find_nearest_grid_price(constraints, product, price) == price
    return result


@jit_kernel
def apply_max_change_bounds(
    constraints: ConstraintArrays,
    static: ConstraintArrays,
    current: FloatArray,
    max_changes: FloatArray,
) -> bool:
    """Set the bounds of `constraints` to those of `static` within `max_changes` of `current`.

    Returns False, and changes nothing, if `current` is infeasible for `static`.
    """
    if not is_feasible(static, current):
        return False
    for product in range(len(current)):
        price, step = current[product], max_changes[product] * current[product]
        lower, upper = static.lower[product], static.upper[product]
        if price - step > lower:
            lower = snap_price(static, product, price - step, 1)
        if price + step < upper:
            upper = snap_price(static, product, price + step, -1)
        constraints.lower[product], constraints.upper[product] = lower, upper
    return True
