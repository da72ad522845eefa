"""Rounding to feasible grid prices: local search first, and a MILP only if that finds none."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from pricing.rules.base import RuleClash
from pricing.rules.components import ConstraintComponent
from pricing.rules.grids import Grid
from pricing.rules.kernels import ConstraintArrays, is_feasible
from pricing.rules.local_search import search_grid_prices
from solvers import Polytope, PolytopeSolver
from solvers.arrays import FloatArray
from solvers.jit import bind_kernel


class PriceRounder:
    """Rounds prices under `constraints`, which the caller may update in place between calls."""

    def __init__(self, constraints: ConstraintArrays, grids: Sequence[Grid | None]) -> None:
        self._constraints, self._grids = constraints, grids
        self._is_discrete = constraints.grid_index >= 0
        self._is_feasible = bind_kernel(is_feasible, constraints, constraints.lower)
        self._solver: PolytopeSolver | None = None

    def round_prices(self, start: FloatArray, Q: FloatArray, c: FloatArray) -> FloatArray:
        """Return feasible prices near `start` at a local maximum of p'Qp + c.p."""
        if not self._is_discrete.any():
            return self._project_prices(start)
        prices = self._search(Q, c, start)
        if prices is None:
            prices = self._search(Q, c, self._project_prices(start))
        is_free = self._constraints.lower < self._constraints.upper
        if prices is not None and not self._is_discrete[is_free].all():
            prices = self._optimize_continuous_prices(prices, Q, c)
        if prices is not None and self._is_feasible(prices):
            return prices
        return self._project_prices(start)

    @cached_property
    def _search(self) -> Callable[[FloatArray, FloatArray, FloatArray], FloatArray | None]:
        lower, _, matrix = self._constraints[:3]
        return bind_kernel(search_grid_prices, self._constraints, matrix, lower, lower)

    def _optimize_continuous_prices(
        self, prices: FloatArray, Q: FloatArray, c: FloatArray
    ) -> FloatArray:
        """Solve the QP over the prices that have no grid, with the others fixed."""
        lower, upper = (np.where(self._is_discrete, prices, x) for x in self._constraints[:2])
        polytope = Polytope(*self._constraints[2:4], lower=lower, upper=upper)
        self._solver = self._solver or PolytopeSolver(polytope)
        self._solver.update(polytope)
        return self._solver.quadratic(Q, c).point

    def _project_prices(self, start: FloatArray) -> FloatArray:
        lower, upper, matrix, rhs = self._constraints[:4]
        target, rows = np.clip(start, lower, upper), matrix.any(axis=1)
        component = ConstraintComponent(
            np.arange(len(start)), matrix[rows], rhs[rows], [], lower, upper, self._grids
        )
        if not self._is_discrete.any() and not component.find_violated_rows(target).any():
            return target
        from pricing.rules.projection import project_prices  # PuLP and HiGHS load slowly.

        if (prices := project_prices(component, target)) is None:
            raise RuleClash("No prices satisfy all the rules. Loosen or remove one of them.")
        return prices
