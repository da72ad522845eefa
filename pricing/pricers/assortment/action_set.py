"""The feasible prices of an assortment as a bandit's action set: a polytope with price grids."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from pricing.bandits.action_sets import ArmBounds
from pricing.bandits.policies.linear import ConfidenceBounds
from pricing.pricers.assortment.objective import LinearDemand, solve_interior_optimum
from pricing.pricers.assortment.posterior import AssortmentPosterior
from pricing.rules import FeasibleSet, RuleSet
from pricing.rules.kernels import (
    allocate_constraint_arrays,
    apply_max_change_bounds,
    find_next_grid_price,
    is_feasible,
    is_in_polytope,
    load_constraints,
)
from pricing.rules.rounding import PriceRounder
from solvers import Polytope, PolytopeSolver
from solvers.arrays import FloatArray
from solvers.bounds import Bounds as SolverBounds
from solvers.jit import bind_kernel


class PricePolytope:
    """The prices that the rules allow in one round. An action is an array of one per product.

    Attributes:
        lower, upper, cost: Each product's bounds and unit cost in this round.
        constraints: This round's constraints, for kernels.
        long_run: `constraints` without the maximum change.
    """

    def __init__(self, rule_set: RuleSet, static_set: FeasibleSet, cost: FloatArray) -> None:
        self.constraints = arrays = allocate_constraint_arrays(rule_set)
        self.lower, self.upper, self.cost = arrays.lower, arrays.upper, cost.copy()
        self.long_run, self._static = (
            arrays._replace(lower=self.lower.copy(), upper=self.upper.copy()) for _ in range(2)
        )
        self._grid_products = np.flatnonzero(arrays.grid_index >= 0).tolist()
        self._is_frozen = rule_set.frozen.is_set
        self._rounder = PriceRounder(arrays, rule_set.list_grids())
        self._is_in_polytope = bind_kernel(is_in_polytope, arrays, self.cost)
        self._is_feasible = bind_kernel(is_feasible, arrays, self.cost)
        self._solve_interior = bind_kernel(solve_interior_optimum, arrays, arrays.matrix, self.cost)
        self._apply_max_changes = bind_kernel(
            apply_max_change_bounds, arrays, self._static, self.cost, self.cost
        )
        self._solver: PolytopeSolver | None = None
        self._polytope: Polytope | None = None
        self.set_static_constraints(static_set, cost)

    def set_static_constraints(self, static_set: FeasibleSet, cost: FloatArray) -> None:
        """Load the costs, and the constraints that do not depend on the current prices."""
        self.cost[:] = cost
        self._static.lower[:], self._static.upper[:] = static_set.lower, static_set.upper
        self.set_round_constraints(static_set)

    def set_round_constraints(self, feasible_set: FeasibleSet) -> None:
        """Load all the constraints of one round."""
        self._polytope = None
        load_constraints(self.constraints, feasible_set)
        self._update_long_run_bounds()

    def apply_max_changes(self, current: FloatArray, max_changes: FloatArray) -> bool:
        """Bound the change from `current`, or return False if `current` is itself infeasible."""
        if not self._apply_max_changes(self._static, current, max_changes):
            return False
        if self._polytope is not None:
            self._polytope = self._polytope.with_limits(lower=self.lower, upper=self.upper)
        self._update_long_run_bounds()
        return True

    def best(self, demand: LinearDemand) -> FloatArray:
        """Return the most profitable feasible prices under `demand`."""
        return self.round_for_profit(self.solve_relaxation(demand), demand)

    def bounds(self, posterior: AssortmentPosterior, radius: float) -> ConfidenceBounds:
        """Return the confidence bounds on profit, `radius` standard deviations from its mean."""
        demand, roots = posterior.estimate(), posterior.compute_loadings().transpose(0, 2, 1)
        relaxed = self.get_solver().quartic_bounds(self.cost, demand.coefficients, roots, radius)
        if self._grid_products:
            return GridBounds(self, relaxed, demand)
        return ContinuousBounds(self, relaxed)

    def solve_relaxation(self, demand: LinearDemand) -> FloatArray:
        """Return the most profitable prices in the polytope, ignoring grids."""
        coefficients = np.ascontiguousarray(demand.coefficients)
        prices: FloatArray | None = self._solve_interior(coefficients, self.cost)
        if prices is None:
            return self.get_solver().quadratic(*demand.compute_profit_terms(self.cost)).point
        return prices

    def round_for_profit(self, prices: FloatArray, demand: LinearDemand) -> FloatArray:
        """Return the most profitable feasible prices that a local search from `prices` finds."""
        if self._is_feasible(prices):
            return prices
        return self._rounder.round_prices(prices, *demand.compute_profit_terms(self.cost))

    def project_to_polytope(self, prices: FloatArray) -> FloatArray:
        """Return the prices in the polytope that are nearest in relative terms, ignoring grids."""
        if self._is_in_polytope(prices):
            return prices
        clipped = np.clip(prices, self.lower, self.upper)
        if self._is_in_polytope(clipped):
            return clipped
        return self.get_solver().quadratic(*self._build_distance_terms(prices)).point

    def project_to_feasible(self, prices: FloatArray) -> FloatArray:
        """Return prices near `prices` that are in the polytope and on the grids."""
        if self._is_feasible(prices):
            return prices
        start = self.project_to_polytope(prices)
        return self._rounder.round_prices(start, *self._build_distance_terms(prices))

    def iterate_neighbors(self, prices: FloatArray) -> Iterator[FloatArray]:
        """Yield the feasible prices that differ from `prices` by one grid step of one product."""
        for product in self._grid_products:
            for direction in (-1, 1):
                neighbor = prices.copy()
                neighbor[product] = self._find_next_price(product, prices[product], direction)
                if self._is_in_polytope(neighbor):
                    yield neighbor

    def get_solver(self) -> PolytopeSolver:
        """Return the cached solver, updated to this round's polytope."""
        if self._polytope is None:
            matrix, rhs = self.constraints.matrix, self.constraints.rhs
            self._polytope = Polytope(matrix, rhs, lower=self.lower, upper=self.upper)
        self._solver = self._solver or PolytopeSolver(self._polytope)
        self._solver.update(self._polytope)
        return self._solver

    @cached_property
    def _find_next_price(self) -> Callable[[int, float, int], float]:
        return bind_kernel(find_next_grid_price, self.constraints, 0, 0.0, 0)

    def _update_long_run_bounds(self) -> None:
        lower = np.minimum(self._static.lower, self.lower)
        upper = np.maximum(self._static.upper, self.upper)
        self.long_run.lower[:] = np.where(self._is_frozen, self.lower, lower)
        self.long_run.upper[:] = np.where(self._is_frozen, self.upper, upper)

    def _build_distance_terms(self, prices: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return Q and c of the negated squared relative distance from `prices`."""
        weights = np.clip(prices, np.maximum(self.lower, 0.01 * self.upper), self.upper) ** -2.0
        return np.diag(-weights), 2 * weights * prices


class ContinuousBounds:
    """`ConfidenceBounds` over prices that have no grid."""

    def __init__(self, polytope: PricePolytope, relaxed: SolverBounds) -> None:
        self._polytope, self._relaxed = polytope, relaxed

    def most_optimistic(self) -> FloatArray:
        return self._polytope.project_to_feasible(self._relaxed.most_optimistic().point)

    def highest_upper(self) -> float:
        return self._relaxed.highest_upper()

    def highest_lower(self) -> float:
        return self._relaxed.highest_lower()

    def best_above(self, level: float) -> FloatArray:
        return self._polytope.project_to_feasible(self._relaxed.best_above(level).point)


class GridBounds:
    """`ConfidenceBounds` over candidate grid prices, because rounding can cancel a small test.

    The candidates are the greedy prices, the most optimistic prices, and their neighbors.
    """

    def __init__(
        self, polytope: PricePolytope, relaxed: SolverBounds, demand: LinearDemand
    ) -> None:
        self._polytope, self._relaxed = polytope, relaxed
        self._candidates: list[FloatArray] = []
        self._values: list[tuple[float, float]] = []
        self._add_neighborhood(polytope.best(demand))
        self._add_neighborhood(relaxed.most_optimistic().point)

    def most_optimistic(self) -> FloatArray:
        return self._candidates[self._build_arm_bounds().most_optimistic()]

    def highest_upper(self) -> float:
        return self._build_arm_bounds().highest_upper()

    def highest_lower(self) -> float:
        return self._build_arm_bounds().highest_lower()

    def best_above(self, level: float) -> FloatArray:
        self._add_neighborhood(self._relaxed.best_above(level).point)
        return self._candidates[self._build_arm_bounds().best_above(level)]

    def _add_neighborhood(self, point: FloatArray) -> None:
        center = self._polytope.project_to_feasible(point)
        for prices in (center, *self._polytope.iterate_neighbors(center)):
            self._candidates.append(prices)
            self._values.append((self._relaxed.mean(prices), self._relaxed.upper(prices)))

    def _build_arm_bounds(self) -> ArmBounds:
        means, upper_bounds = np.array(self._values).T.copy()
        return ArmBounds(means, upper_bounds - means)
