"""The constraint that keeps each price from its best response to the other prices."""

import numpy as np

from pricing.recommendation.eligibility import PricingEligibility
from pricing.recommendation.solution import Solution
from pricing.rules.base import quote_name
from pricing.rules.bounds import BoundTable
from pricing.rules.grids import TOLERANCE
from solvers.arrays import FloatArray

HALF_STEP = "the half step allowed while its evidence is borrowed from similar products"


class BindingConstraints:
    """Why each variable of a solution is not at its own best price.

    Attributes:
        best_prices: Each variable's best response, if no rule applied.
        directions: The sign of the move toward it.
    """

    def __init__(self, solution: Solution) -> None:
        self._solution, optimizer, point = solution, solution.optimizer, solution.point
        self._polytope = polytope = optimizer.polytope
        self._constraints = constraints = solution.problem.constraints
        variables = polytope.variables
        units = optimizer.demand.predict_units(point[variables.series_index])
        step = optimizer.compute_newton_step(solution.problem.objective, point, units)[0]
        self.best_prices, self.directions = point + step, np.sign(step)
        above, below = (
            variables.snap_up(point * (1 + 1e-9)),
            variables.snap_down(point * (1 - 1e-9)),
        )
        adjacent = np.where(step > 0, above, below)
        self._prefers_adjacent = np.abs(step) > np.abs(adjacent - point) / 2
        self._is_past_grid = ~np.isfinite(adjacent)
        self._is_past_box = polytope.box.clip(adjacent) != adjacent
        self._table = BoundTable(constraints.list_bounds(), len(constraints.current))
        lowest, highest = (
            variables.find_maxima(self._table.lower),
            variables.find_maxima(-self._table.upper),
        )
        self._bounding_series = np.where(step > 0, highest, lowest)
        limit = np.where(step > 0, self._table.upper[highest], self._table.lower[lowest])
        probe = np.where(self._prefers_adjacent, adjacent, self.best_prices)
        self._is_bounded = self.directions * (probe - limit) > TOLERANCE * point
        self._blocking_rows = self._find_blocking_rows(
            np.nan_to_num(adjacent - point, posinf=0, neginf=0)
        )
        self._blocking_targets = self._find_blocking_targets()
        self._member_counts = variables.members.count_rows()

    def describe(self, variable: int) -> str:
        """Describe the constraint that binds one variable, or return "" if none does."""
        if self._is_bounded[variable] and self._is_past_box[variable]:
            return self._describe_bound(variable)
        if not self._prefers_adjacent[variable]:
            is_limited = self._is_past_grid[variable]
            return self._describe_grid(variable) if is_limited else ""
        if (row := self._blocking_rows[variable]) >= 0:
            return self._constraints.describe_row(self._polytope.source_rows[row])
        if (constraint := self._blocking_targets[variable]) >= 0:
            return str(self._solution.problem.targets.metrics[constraint].rule)
        if self._is_past_box[variable]:
            eligibility = self._polytope.eligibility[variable]
            return HALF_STEP if eligibility == PricingEligibility.BORROWED else ""
        return ""

    def _describe_bound(self, variable: int) -> str:
        series, catalogue = self._bounding_series[variable], self._constraints.catalogue
        is_upper = self.directions[variable] > 0
        text = (self._table.describe_upper if is_upper else self._table.describe_lower)(series)
        if self._member_counts[variable] > 1:
            text += f" of {quote_name(catalogue.product[series])}" * bool(catalogue.family[series])
            text += f" in store {quote_name(catalogue.store[series])}" * bool(
                catalogue.store[series]
            )
        return text

    def _describe_grid(self, variable: int) -> str:
        return str(self._polytope.variables.grids[self._polytope.variables.grid_index[variable]])

    def _find_blocking_rows(self, steps: FloatArray) -> list[int]:
        """Return a row that each variable's step would violate, or -1."""
        rows, blocking = self._polytope.rows, np.full(len(steps), -1)
        if len(rows.rhs):
            slacks, entries = rows.rhs - rows.matrix @ self._solution.point, rows.matrix.tocoo()
            is_blocked = entries.data * steps[entries.col] > slacks[entries.row] + TOLERANCE
            blocking[entries.col[is_blocked]] = entries.row[is_blocked]
        return list(blocking.tolist())

    def _find_blocking_targets(self) -> list[int]:
        """Return the target constraint that each variable's move would harm most, or -1."""
        solution, members = self._solution, self._polytope.variables.members
        blocking, largest = np.full(members.size, -1), np.zeros(members.size)
        for index in np.flatnonzero(solution.multipliers).tolist():
            gradient = members.sum(solution.problem.compute_target_gradient(index, solution.prices))
            weight = solution.multipliers[index] * solution.problem.targets.revenues[index]
            harm = -weight * gradient * self.directions
            blocking, largest = np.where(harm > largest, index, blocking), np.maximum(harm, largest)
        return list(blocking.tolist())
