"""Projection onto the feasible grid prices, as a mixed-integer linear program."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pricing.rules.components import ConstraintComponent
from pricing.rules.grids import Grid
from solvers.arrays import FloatArray, IntArray
from solvers.backends.pulp import build_weighted_sum
from solvers.milp import MixedIntegerProgram, get_value

# Prices are scaled so that a typical one has this value, far above HiGHS's tolerances.
SCALED_PRICE = 1e4
# A price with no upper bound is bounded by this multiple of the LP relaxation's largest price.
UPPER_BOUND_FACTOR = 10

MAX_SCALED_RHS = 1e19  # HiGHS takes 1e20 as infinite, and rejects a row with such a bound.


class PriceProgram(MixedIntegerProgram):
    """A program with one variable for each price, restricted to its grid."""

    def __init__(self, grids: Sequence[Grid | None], typical_price: float) -> None:
        super().__init__()
        self._grids = grids
        self._scale = float(typical_price) / SCALED_PRICE
        self._prices = [self._add_price(grid) for grid in grids]

    def build_residual(self, columns: Sequence[int], weights: FloatArray, rhs: float) -> Any:
        """Return the scaled expression weights . prices[columns] - rhs."""
        norm = np.abs(weights).max()
        activity = build_weighted_sum([self._prices[column] for column in columns], weights / norm)
        return activity - float(np.clip(rhs / norm / self._scale, -MAX_SCALED_RHS, MAX_SCALED_RHS))

    def iterate_residuals(self, component: ConstraintComponent) -> Iterator[tuple[int, Any]]:
        """Yield the index and residual of each row, finite lower bound and finite upper bound."""
        rows = [(np.flatnonzero(row).tolist(), row[row != 0]) for row in component.matrix]
        rows += [([j], np.array([sign])) for sign in (-1, 1) for j in range(len(self._prices))]
        for index, rhs in enumerate(np.r_[component.rhs, -component.lower, component.upper]):
            if math.isfinite(rhs):
                yield index, self.build_residual(*rows[index], rhs)

    def minimize_sum(self, terms: Iterable[Any], is_bounded: bool = False) -> FloatArray | None:
        """Return the prices that minimize the sum of `terms`, or None if it is infeasible."""
        self.set_objective(terms)
        if not ((is_bounded or self._add_upper_bounds()) and self.solve()):
            return None
        pairs = zip(self._get_prices(), self._grids, strict=True)
        return np.array([round(price, grid.decimals) if grid else price for price, grid in pairs])

    def _add_upper_bounds(self) -> bool:
        """Bound the prices far above the LP relaxation's, and return whether that is feasible.

        On an infeasible program with unbounded integers, HiGHS's bound propagation never ends.
        """
        grids = [grid for grid in self._grids if grid is not None]
        if not grids:
            return True
        if not self.solve(relax=True):
            return False
        largest = max(*self._get_prices(), *(x.offsets[-1] + 100 * x.period for x in grids))
        upper = UPPER_BOUND_FACTOR * max(float(largest) / self._scale, SCALED_PRICE)
        for price in self._prices:
            self.add_constraint(price <= upper)
        return True

    def _get_prices(self) -> list[float]:
        return [get_value(price) * self._scale for price in self._prices]

    def _add_price(self, grid: Grid | None) -> Any:
        price = self.add_variable(None)
        if grid is not None:
            selectors = [self.add_variable(0, 1, is_integer=True) for _ in grid.offsets]
            total = build_weighted_sum(selectors, grid.offsets / self._scale)
            if grid.period:
                total += self.add_variable(is_integer=True) * (grid.period / self._scale)
            self.add_constraint(build_weighted_sum(selectors, np.ones(len(selectors))) == 1)
            self.add_constraint(price == total)
            if grid.offsets[0] == 0:
                self.add_constraint(price >= float(grid.get_prices(1)) / self._scale)
        return price


def minimize_violation(
    component: ConstraintComponent, target: FloatArray, max_rhs: FloatArray, ranks: IntArray
) -> FloatArray:
    """Return prices near `target` that minimize the rows' violations, lowest rank first.

    `target` must satisfy the bounds, the grids and the right-hand sides `max_rhs`.
    """
    rhs, prices = max_rhs.copy(), target
    for rank in np.unique(ranks):
        program, violations = PriceProgram(component.grids, target.max()), []
        for _, residual in program.iterate_residuals(component._replace(rhs=rhs)):
            program.add_constraint(residual <= 0)
        for index, residual in program.iterate_residuals(component):
            if index < len(ranks) and ranks[index] == rank:
                violations.append(program.add_variable())
                program.add_constraint(residual <= violations[-1])
        solution = program.minimize_sum(violations, is_bounded=True)
        prices = prices if solution is None else solution
        rhs = np.where(ranks == rank, np.maximum(component.rhs, component.matrix @ prices), rhs)
    nearest = project_prices(component._replace(rhs=rhs), target)
    return prices if nearest is None else nearest


def project_prices(component: ConstraintComponent, target: FloatArray) -> FloatArray | None:
    """Return the feasible prices that minimize sum |price / target - 1|, or None if none exist."""
    program = PriceProgram(component.grids, target.max())
    for _, residual in program.iterate_residuals(component):
        program.add_constraint(residual <= 0)
    distances = []
    for column, price in enumerate(target):
        distance, deviation = (
            program.add_variable(),
            program.build_residual([column], np.ones(1), price),
        )
        program.add_constraint(distance >= deviation)
        program.add_constraint(distance >= -deviation)
        distances.append(distance * float(target.max() / price))
    prices = program.minimize_sum(distances, bool(np.isfinite(component.upper).all()))
    return None if prices is None else np.clip(prices, component.lower, component.upper)
