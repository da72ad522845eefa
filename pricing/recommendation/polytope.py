"""The polytope of the price variables for one period, with a feasible point in it.

Where the rules cannot be met within one step, the polytope is relaxed by as little as possible, so
that repeated steps converge to them.
"""

from typing import NamedTuple

import numpy as np

from pricing.numerics.segments import fill_nan
from pricing.recommendation.constraints import JointRows, SeriesConstraints
from pricing.recommendation.eligibility import PricingEligibility, get_allowed_moves
from pricing.recommendation.variables import PriceVariables, build_variables, map_rows
from pricing.rules import ConstraintComponent, Grid
from pricing.rules.bounds import BoundTable
from pricing.rules.grids import TOLERANCE, snap_prices
from pricing.rules.propagation import fix_and_propagate
from pricing.rules.sparse import (
    SparseConstraints,
    build_sparse_constraints,
    find_violated_rows,
    label_columns,
)
from solvers.arrays import BoolArray, FloatArray, IntArray

# A price with no step bound still changes by at most this factor.
MAX_STEP_FACTOR = 2.0


class Evidence(NamedTuple):
    """How far the data let each series' price move, unless a rule forces more.

    Attributes:
        eligibility: Each series' `PricingEligibility`.
        weights: Its expected revenue at current prices, which is positive.
        pinned_prices: A price that is decided elsewhere, such as a markdown, or NaN.
        requires_increase, requires_decrease: Whether a target needs the full step that way.
    """

    eligibility: IntArray
    weights: FloatArray
    pinned_prices: FloatArray
    requires_increase: BoolArray
    requires_decrease: BoolArray


class Box(NamedTuple):
    """Lower and upper bounds."""

    lower: FloatArray
    upper: FloatArray

    def clip(self, values: FloatArray) -> FloatArray:
        """Return the nearest point of the box."""
        return np.minimum(np.maximum(values, self.lower), self.upper)

    def include(self, values: FloatArray) -> "Box":
        """Return the smallest box that contains this one and `values`."""
        return Box(np.minimum(self.lower, values), np.maximum(self.upper, values))


class PricePolytope(NamedTuple):
    """The variables x with rows.matrix x <= rows.rhs, in `box` and on their grids.

    Attributes:
        test_box: The bounds on test prices. It contains `box`.
        source_rows: The index of each row in `SeriesConstraints.rows`.
        anchor: A feasible point near the current prices.
        reach: For each series, the prices within one step. Its price is its variable's, clipped.
        eligibility: The `PricingEligibility` of each variable.
    """

    variables: PriceVariables
    box: Box
    test_box: Box
    rows: JointRows
    source_rows: IntArray
    anchor: FloatArray
    reach: Box
    eligibility: IntArray

    def get_series_prices(self, point: FloatArray) -> FloatArray:
        """Return each series' price when the variables are at `point`."""
        return self.reach.clip(point[self.variables.series_index])


def build_polytope(constraints: SeriesConstraints, evidence: Evidence) -> PricePolytope:
    """Return the polytope. Each variable's hard bounds must admit a price on its grid."""
    variables = build_variables(constraints, evidence.weights)
    rows, source_rows = map_rows(constraints.rows, variables)
    reach = _compute_step_limits(constraints)
    hard_box = compute_hard_box(constraints, variables)
    step_box = _compute_step_box(variables, reach, hard_box)
    preferred = fill_nan(evidence.pinned_prices, constraints.current)
    median = preferred[variables.find_medians(preferred)]
    base = step_box.clip(variables.snap_nearest(median))
    eligibility = evidence.eligibility[variables.find_medians(evidence.eligibility)]
    anchor = base
    if find_violated_rows(rows.matrix, rows.rhs, base).any():
        # The price with the least evidence, and then with the most revenue, moves least.
        order = np.lexsort((-variables.members.sum(evidence.weights), -eligibility))
        anchor = find_anchor(variables, rows, step_box, base, order)
        extended = _extend_stalled_steps(variables, rows, step_box, hard_box, median, anchor)
        if extended is not None:
            anchor, step_box = find_anchor(variables, rows, extended, base, order), extended
        is_violated = find_violated_rows(rows.matrix, rows.rhs, anchor)
        rows = rows._replace(rhs=np.where(is_violated, rows.matrix @ anchor, rows.rhs))
    boxes = _compute_boxes(constraints, evidence, variables, eligibility, step_box, base)
    box, test_box = (box.include(anchor) for box in boxes)
    return PricePolytope(variables, box, test_box, rows, source_rows, anchor, reach, eligibility)


def compute_hard_box(constraints: SeriesConstraints, variables: PriceVariables) -> Box:
    """Return the grid prices within each variable's hard bounds. The box may be empty."""
    lower, upper = variables.intersect_bounds(constraints.hard_bounds)
    is_fixed = variables.members.sum(constraints.is_fixed) > 0
    current = variables.members.max(constraints.current)
    bounds = variables.snap_up(lower), variables.snap_down(upper)
    return Box(*(np.where(is_fixed, current, bound) for bound in bounds))


def build_sparse(variables: PriceVariables, rows: JointRows, box: Box) -> SparseConstraints:
    """Return the constraints in the form that the kernels of `pricing.rules` take."""
    return build_sparse_constraints(*box, rows.matrix, rows.rhs, variables.packed_grids)


def extract_component(
    variables: PriceVariables, rows: JointRows, box: Box, row_indices: IntArray
) -> ConstraintComponent:
    """Return some rows and their variables in the dense form that the MILP takes."""
    matrix = rows.matrix[row_indices]
    members = np.unique(matrix.indices).astype(np.int64)
    grids = [variables.grids[i] if i >= 0 else None for i in variables.grid_index[members]]
    dense, lower, upper = matrix[:, members].toarray(), box.lower[members], box.upper[members]
    return ConstraintComponent(members, dense, rows.rhs[row_indices], [], lower, upper, grids)


def find_anchor(
    variables: PriceVariables, rows: JointRows, box: Box, base: FloatArray, order: IntArray
) -> FloatArray:
    """Return grid prices near `base` that violate the rows least, in the order of their ranks.

    No hard row is violated by more than it is at `base`.
    """
    is_violated = find_violated_rows(rows.matrix, rows.rhs, base)
    initial_rhs = np.where(is_violated, rows.matrix @ base, rows.rhs)
    initial = rows._replace(rhs=np.where(rows.rank > 0, np.inf, initial_rhs))
    pending = np.flatnonzero(initial.rhs > rows.rhs)
    pending = pending[np.argsort(rows.rank[pending], kind="stable")]
    sparse = build_sparse(variables, initial, box)
    anchor = fix_and_propagate(sparse, base, order, (pending, rows.rhs[pending])).prices
    # Propagation is exact unless a row has several negative weights. Only those need the MILP.
    labels = label_columns(rows.matrix)[rows.get_first_columns()]
    is_general = (rows.matrix < 0).sum(axis=1) > 1
    is_violated = find_violated_rows(rows.matrix, rows.rhs, anchor)
    for label in np.intersect1d(labels[is_violated], labels[is_general]):
        from pricing.rules.projection import minimize_violation  # PuLP and HiGHS load slowly.

        indices = np.flatnonzero(labels == label)
        component = extract_component(variables, rows, box, indices)
        anchor[component.members] = minimize_violation(
            component, base[component.members], initial.rhs[indices], rows.rank[indices]
        )
    return anchor


def _compute_step_limits(constraints: SeriesConstraints) -> Box:
    """Return the farthest price in each direction that one step allows.

    It is on the series' grid if a grid price lies that way within the step. Otherwise it is a
    multiple of the currency unit, so that a price can cross a gap in its grid in several steps.
    """
    current, unit = constraints.current, constraints.catalogue.currency_unit
    table = BoundTable(constraints.step_bounds, len(current))
    has_step = np.isfinite(table.upper)
    lower = np.where(has_step, table.lower, current / MAX_STEP_FACTOR)
    upper = np.where(has_step, table.upper, current * MAX_STEP_FACTOR)
    grids = constraints.grids, constraints.grid_index
    down, up = snap_prices(Grid.snap_up, *grids, lower), snap_prices(Grid.snap_down, *grids, upper)
    unit_down = (np.ceil(lower / unit * (1 - TOLERANCE)) * unit).round(9)
    unit_up = (np.floor(upper / unit * (1 + TOLERANCE)) * unit).round(9)
    reach = Box(np.where(down < current, down, unit_down), np.where(up > current, up, unit_up))
    is_fixed = constraints.is_fixed | (constraints.grid_index < 0)
    return Box(*(np.where(is_fixed, current, bound) for bound in reach.include(current)))


def _compute_step_box(variables: PriceVariables, reach: Box, hard_box: Box) -> Box:
    """Return the grid prices that all of a variable's series can reach.

    If there are none, return the prices in between, toward which all of them can move.
    """
    lower, upper = variables.members.max(reach.lower), variables.members.min(reach.upper)
    first = variables.snap_up(np.minimum(lower, upper))
    last = variables.snap_down(np.maximum(lower, upper))
    first, last = np.where(first < np.inf, first, last), np.where(last > -np.inf, last, first)
    return Box(hard_box.clip(np.minimum(first, last)), hard_box.clip(np.maximum(first, last)))


def _extend_stalled_steps(
    variables: PriceVariables,
    rows: JointRows,
    step_box: Box,
    hard_box: Box,
    current: FloatArray,
    anchor: FloatArray,
) -> Box | None:
    """Add the next grid price for the variables of hard rows on which a step makes no progress."""
    is_stalled = find_violated_rows(rows.matrix, rows.rhs, anchor) & (rows.rank == 0)
    is_stalled &= rows.matrix @ (anchor - current) >= 0
    if not is_stalled.any():
        return None
    stalled = rows.matrix[np.flatnonzero(is_stalled)]
    above, below = (
        variables.snap_up(current * (1 + 1e-9)),
        variables.snap_down(current * (1 - 1e-9)),
    )
    above = np.where(((stalled < 0).sum(axis=0) > 0) & (above < np.inf), above, anchor)
    below = np.where(((stalled > 0).sum(axis=0) > 0) & (below > 0), below, anchor)
    return step_box.include(hard_box.clip(above)).include(hard_box.clip(below))


def _compute_boxes(
    constraints: SeriesConstraints,
    evidence: Evidence,
    variables: PriceVariables,
    eligibility: IntArray,
    step_box: Box,
    base: FloatArray,
) -> tuple[Box, Box]:
    """Narrow `step_box` by the default bounds and the evidence, for the optimum and for tests."""
    lower, upper = variables.intersect_bounds(constraints.default_bounds)
    fraction = np.where(eligibility == PricingEligibility.BORROWED, 0.5, 1.0)
    fraction *= variables.members.sum(~np.isnan(evidence.pinned_prices)) == 0
    lower = variables.snap_up(np.maximum(lower, base + fraction * (step_box.lower - base)))
    upper = variables.snap_down(np.minimum(upper, base + fraction * (step_box.upper - base)))
    lower, upper = np.minimum(lower, base), np.maximum(upper, base)
    movement = get_allowed_moves(eligibility)
    requires_decrease = variables.members.sum(evidence.requires_decrease) > 0
    requires_increase = variables.members.sum(evidence.requires_increase) > 0
    box = Box(
        np.where(requires_decrease, step_box.lower, np.where(movement.can_cut, lower, base)),
        np.where(requires_increase, step_box.upper, np.where(movement.can_raise, upper, base)),
    )
    return box, box.include(lower).include(upper)
