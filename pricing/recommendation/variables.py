"""Price variables: the sets of series that share one price, through a zone or a family."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pricing.numerics.segments import Segments
from pricing.recommendation.constraints import JointRows, SeriesConstraints
from pricing.rules import Grid, PriceBound, RuleClash
from pricing.rules.bounds import BoundTable
from pricing.rules.grids import build_grid
from pricing.rules.kernels import pack_grids
from pricing.rules.sparse import PackedGrids, label_columns, snap_to_grids
from solvers.arrays import BoolArray, FloatArray, IntArray


class PriceVariables(NamedTuple):
    """The variable of each series, and each variable's grid.

    Attributes:
        members: An assignment of series to variables. A fixed series is alone in its variable.
        series_weights: Each series' expected revenue, which is positive.
        grid_index: Each variable's index into `grids`, or -1 if its price cannot change.
        has_no_grid: Whether the grids of a variable's series have no price in common.
    """

    members: Segments
    series_weights: FloatArray
    grids: list[Grid]
    grid_index: IntArray
    has_no_grid: BoolArray
    packed_grids: PackedGrids

    @property
    def series_index(self) -> IntArray:
        """The variable of each series."""
        return self.members.segment_ids

    def snap_down(self, prices: FloatArray) -> FloatArray:
        """Return each variable's highest grid price at or below its price, or -inf."""
        return snap_to_grids(self.packed_grids, prices, -1)

    def snap_up(self, prices: FloatArray) -> FloatArray:
        """Return each variable's lowest grid price at or above its price, or inf."""
        return snap_to_grids(self.packed_grids, prices, 1)

    def snap_nearest(self, prices: FloatArray) -> FloatArray:
        """Return each variable's grid price nearest to its price."""
        down, up = self.snap_down(prices), self.snap_up(prices)
        return np.where(up - prices < prices - down, up, down)

    def find_medians(self, values: FloatArray | IntArray) -> IntArray:
        """Return the series at each variable's revenue-weighted median of `values`."""
        order = np.lexsort((values, self.series_index))
        shares = self.series_weights / self.members.sum(self.series_weights)[self.series_index]
        return order[
            np.searchsorted(np.cumsum(shares[order]), np.arange(self.members.size) + 0.499)
        ]

    def find_maxima(self, values: FloatArray) -> IntArray:
        """Return the series with each variable's largest value."""
        return np.lexsort((values, self.series_index))[np.cumsum(self.members.count_rows()) - 1]

    def intersect_bounds(self, bounds: Sequence[PriceBound]) -> tuple[FloatArray, FloatArray]:
        """Return each variable's tightest lower and upper bound, which may cross."""
        table = BoundTable(bounds, len(self.series_index))
        return self.members.max(table.lower), np.fmin(self.members.min(table.upper), np.inf)


def group_series(constraints: SeriesConstraints) -> Segments:
    """Assign the series that share a price to one segment."""
    count = len(constraints.current)
    family = constraints.family_index - constraints.family_index.min()
    keys = family * (constraints.zone_index.max() + 2) + constraints.zone_index + 1
    keys = np.where(constraints.is_fixed, -1 - np.arange(count), keys)
    distinct, index = np.unique(keys, return_inverse=True)
    return Segments(index, len(distinct))


def build_variables(constraints: SeriesConstraints, series_weights: FloatArray) -> PriceVariables:
    """Return the variables. A variable's grid is the intersection of its series' grids."""
    members, grids = group_series(constraints), list(constraints.grids)
    series_grid = np.where(constraints.is_fixed, -1, constraints.grid_index)
    grid_index = members.min(series_grid).astype(np.int64)
    is_mixed = (grid_index >= 0) & (grid_index < members.max(series_grid))
    grids_by_variable: dict[int, set[int]] = {}
    for series in np.flatnonzero(is_mixed[members.segment_ids]):
        grids_by_variable.setdefault(members.segment_ids[series], set()).add(series_grid[series])
    index_by_set = dict.fromkeys(map(frozenset, grids_by_variable.values()), -1)
    for indices in index_by_set:
        try:
            grids.append(build_grid([rule for i in sorted(indices) for rule in grids[i].rules]))
        except RuleClash:
            continue  # The index stays -1, and `has_no_grid` reports the conflict.
        index_by_set[indices] = len(grids) - 1
    for variable, own_grids in grids_by_variable.items():
        grid_index[variable] = index_by_set[frozenset(own_grids)]
    lower, upper = np.full(members.size, 1e-300), np.full(members.size, np.inf)
    packed = PackedGrids(lower, upper, grid_index, *pack_grids(grids))
    has_no_grid = is_mixed & (grid_index < 0)
    return PriceVariables(members, series_weights, grids, grid_index, has_no_grid, packed)


def map_rows(rows: JointRows, variables: PriceVariables) -> tuple[JointRows, IntArray]:
    """Return `rows` over the variables, and the index in `rows` of each.

    Of the copies of a row in the stores of a zone, only the tightest is kept. Rows that no variable
    can change are dropped. The rest are sorted by connected component.
    """
    index, count = variables.series_index, variables.members.size
    if not len(rows.rhs):
        return rows._replace(matrix=csr_array((0, count))), rows.rule_index
    membership = csr_array((np.ones(len(index)), index, np.arange(len(index) + 1)))
    matrix = (rows.matrix @ membership).sorted_indices()
    # Equal rows have equal random projections, and unequal rows almost surely do not.
    fingerprints = matrix @ np.random.default_rng(0).uniform(1, 2, count)
    order = np.lexsort((rows.rhs, fingerprints, rows.rule_index))
    is_copy = (np.diff(fingerprints[order]) == 0) & (np.diff(rows.rule_index[order]) == 0)
    is_active = (abs(matrix) @ (variables.grid_index >= 0) > 0) & (rows.rhs < np.inf)
    kept = np.sort(order[np.r_[True, ~is_copy] & is_active[order]])
    mapped = rows._replace(matrix=matrix).select(kept)
    order = np.argsort(label_columns(mapped.matrix)[mapped.get_first_columns()], kind="stable")
    return mapped.select(order), kept[order]
