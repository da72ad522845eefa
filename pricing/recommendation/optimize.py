"""Joint prices for every block at once: sequential quadratic programming, and then rounding.

A block is a set of variables that nests, shared prices and joint rules connect. Each QP has the
exact gradient and the Hessian's diagonal, and each block has its own backtracking step. The result
is rounded by fix-and-propagate, and improved by local search on the exact objective. Small blocks
with joint rules are then enumerated.
"""

from collections.abc import Callable

import numpy as np

from pricing.demand.nested import NestedDemand
from pricing.numerics.segments import Segments
from pricing.recommendation.objective import (
    PER_REVENUE,
    PER_UNIT,
    IncrementalObjective,
    compute_derivatives,
    evaluate_terms,
)
from pricing.recommendation.polytope import Box, PricePolytope, build_sparse
from pricing.recommendation.targets import TargetSystem
from pricing.rules.components import label_components
from pricing.rules.enumeration import enumerate_small_blocks
from pricing.rules.propagation import fix_and_propagate
from pricing.rules.sparse import find_violated_rows, label_columns
from pricing.rules.sparse_search import Neighborhoods, search_prices
from solvers.arrays import FloatArray
from solvers.separable import SeparablePolytope, project_weighted

MAX_ITERATIONS = 40
# Fractions of a price: the step at which a block has converged, and the largest Newton step.
STEP_TOLERANCE, MAX_NEWTON_STEP = 2e-4, 0.25
NEIGHBOR_COUNT = 12


class PriceOptimizer:
    """Maximizes objectives over one polytope. Points have one price for each variable.

    Attributes:
        blocks: The block of each variable.
    """

    def __init__(self, polytope: PricePolytope, demand: NestedDemand) -> None:
        self.polytope, self.demand = polytope, demand
        variables, rows = polytope.variables, polytope.rows
        count, index = variables.members.size, variables.series_index
        self._sparse = build_sparse(variables, rows, polytope.box)
        self._row_labels = label_columns(rows.matrix)
        block_starts = np.flatnonzero(
            np.diff(self._row_labels[rows.get_first_columns()], prepend=-1, append=-1)
        )
        self._separable = SeparablePolytope(
            self._sparse.rows, rows.rhs, *polytope.box, block_starts
        )
        self._nests = Segments(demand.nest_index, int(demand.nest_index.max()) + 1)
        labels = label_components(
            np.r_[index, np.arange(count)],
            count + np.r_[demand.nest_index, self._nests.size + self._row_labels],
            2 * count + self._nests.size,
        )[:count]
        self.blocks = Segments(labels, int(labels.max()) + 1)
        self._weights = variables.members.sum(variables.series_weights)
        self._rounding_order = np.argsort(-self._weights, kind="stable")
        self._members = np.argsort(index, kind="stable")

    def maximize(self, objective: FloatArray) -> FloatArray:
        """Return feasible grid prices at a local maximum of `objective`."""
        point = self.round_point(self.maximize_continuous(objective), self.polytope.anchor)
        return self._search(search_prices, point, objective, None, 0)

    def improve(
        self, point: FloatArray, objective: FloatArray, targets: TargetSystem | None
    ) -> FloatArray:
        """Search wider neighborhoods of `point`, with `targets` as constraints."""
        targets = targets if targets and targets.metrics else None
        point = self._search(search_prices, point, objective, targets, NEIGHBOR_COUNT)
        if targets is None and not len(self.polytope.rows.rhs):
            return point
        return self._search(enumerate_small_blocks, point, objective, targets, 0)

    def maximize_continuous(self, objective: FloatArray) -> FloatArray:
        """Return a local maximum of `objective` over the polytope, ignoring the grids."""
        index, blocks = self.polytope.variables.series_index, self.blocks.segment_ids
        series_blocks = Segments(blocks[index], self.blocks.size)
        point, multipliers = self.polytope.anchor, np.zeros(len(self._separable.rhs))
        units = self.demand.predict_units(point[index])
        values = series_blocks.sum(evaluate_terms(objective, point[index], units))
        step_sizes = np.ones(self.blocks.size)
        for _ in range(MAX_ITERATIONS):
            step, curvature = self.compute_newton_step(objective, point, units)
            step = project_weighted(self._separable, point + step, curvature, multipliers) - point
            step *= step_sizes[blocks]
            trial = point + step
            trial_units = self.demand.predict_units(trial[index])
            trial_values = series_blocks.sum(evaluate_terms(objective, trial[index], trial_units))
            is_better = trial_values >= values
            point = np.where(is_better[blocks], trial, point)
            units = np.where(is_better[series_blocks.segment_ids], trial_units, units)
            values = np.maximum(values, trial_values)
            step_sizes = np.where(is_better, np.minimum(2 * step_sizes, 1), step_sizes / 3)
            step_sizes *= self.blocks.sum(np.abs(step) > STEP_TOLERANCE * point) > 0
            if not step_sizes.any():
                break
        return point

    def compute_newton_step(
        self, objective: FloatArray, point: FloatArray, units: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each variable's unconstrained step, and the positive curvature that gives it."""
        members = self.polytope.variables.members
        derivatives = compute_derivatives(self.demand, objective, point[members.segment_ids], units)
        gradient = members.sum(derivatives.gradient)
        minimum = np.abs(gradient) / (MAX_NEWTON_STEP * point) + 1e-6 * self._weights / point**2
        curvature = np.maximum(-members.sum(derivatives.curvature), minimum)
        return gradient / curvature, curvature

    def round_point(
        self, target: FloatArray, fallback: FloatArray, box: Box | None = None
    ) -> FloatArray:
        """Return feasible grid prices near `target`, in `box` if that is given.

        Where fix-and-propagate fails, the result has the prices of the feasible point `fallback`.
        """
        sparse, rows = self._sparse, self.polytope.rows
        sparse = sparse if box is None else sparse._replace(lower=box.lower, upper=box.upper)
        point = fix_and_propagate(sparse, target, self._rounding_order).prices
        is_violated = find_violated_rows(rows.matrix, rows.rhs, point)
        failed_labels = self._row_labels[rows.get_first_columns()[is_violated]]
        return np.where(np.isin(self._row_labels, failed_labels), fallback, point)

    def compute_implied_box(self) -> Box:
        """Return the bounds of the test box, tightened by what the rows imply."""
        lower, upper = self.polytope.test_box
        sparse = self._sparse._replace(lower=lower, upper=upper)
        return Box(*fix_and_propagate(sparse, self.polytope.anchor, self._rounding_order)[1:])

    def _search(
        self,
        kernel: Callable[..., FloatArray],
        point: FloatArray,
        objective: FloatArray,
        targets: TargetSystem | None,
        width: int,
    ) -> FloatArray:
        order = np.argsort(self.blocks.segment_ids, kind="stable")
        sizes = self.blocks.count_rows() if targets is None else [len(point)]
        neighborhoods = Neighborhoods(order, np.r_[0, np.cumsum(sizes)], width)
        state = self._build_state(point, objective, targets)
        return kernel(self._sparse, state, neighborhoods, point)

    def _build_state(
        self, point: FloatArray, objective: FloatArray, targets: TargetSystem | None
    ) -> IncrementalObjective:
        demand, nests, members = self.demand, self._nests, self.polytope.variables.members
        prices = self.polytope.get_series_prices(point)
        layers, constraint_index = objective[None], np.full((1, nests.size), -1)
        slacks = np.zeros(0)
        if targets is not None:
            layers = np.concatenate([layers, targets.layers])
            by_nest = [np.fmax(nests.max(index), -1) for index in targets.constraint_index]
            constraint_index = np.vstack([constraint_index, *by_nest]).astype(np.int64)
            slacks = targets.compute_slacks(prices, demand.predict_units(prices))
        shares, attractions = demand.compute_shares(), demand.compute_attraction(prices).value
        inclusive_values = nests.sum(shares * attractions)
        terms = (layers[:, PER_REVENUE] * prices + layers[:, PER_UNIT]) * attractions
        return IncrementalObjective(
            demand,
            shares,
            np.r_[0, np.cumsum(members.count_rows())],
            self._members,
            *self.polytope.reach,
            layers,
            constraint_index,
            self._weights,
            point.copy(),
            prices,
            attractions,
            inclusive_values,
            np.maximum(inclusive_values, 1e-300) ** -np.nan_to_num(nests.max(demand.nesting)),
            np.array([nests.sum(row * demand.reference_units) for row in terms]),
            slacks,
            np.array([(slacks < 0).sum(), -np.minimum(slacks, 0).sum()]),
        )
