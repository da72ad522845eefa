"""The inequalities of joint rules, split into the connected components of the constraint graph."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pricing.rules.grids import TOLERANCE, Grid
from pricing.rules.joint import JointRule
from pricing.rules.rule_set import JointRuleBinding
from solvers.arrays import BoolArray, FloatArray, IntArray


class ConstraintRow(NamedTuple):
    """The inequality weights . prices[members] <= rhs, and the rule that it comes from."""

    rule: JointRule
    members: list[int]
    weights: tuple[float, ...]
    rhs: float


class ConstraintComponent(NamedTuple):
    """Series whose prices p satisfy matrix p <= rhs and lower <= p <= upper, each on its grid."""

    members: IntArray
    matrix: FloatArray
    rhs: FloatArray
    rules: Sequence[object]  # One for each row of the matrix.
    lower: FloatArray
    upper: FloatArray
    grids: Sequence[Grid | None]

    def find_violated_rows(self, prices: FloatArray) -> BoolArray:
        """Return a mask of shape (..., rows) for `prices` of shape (..., members)."""
        tolerance = TOLERANCE * (np.abs(prices) @ np.abs(self.matrix.T))
        return np.asarray(prices @ self.matrix.T > self.rhs + tolerance)

    def find_unsatisfiable_rows(self) -> BoolArray:
        """Return a mask of the rows whose minimum activity within the bounds exceeds `rhs`."""
        corner = np.where(self.matrix > 0, self.lower, np.where(self.matrix < 0, self.upper, 0.0))
        terms = self.matrix * corner
        return np.asarray(terms.sum(axis=1) - TOLERANCE * np.abs(terms).sum(axis=1) > self.rhs)


def build_rows(bindings: Sequence[JointRuleBinding], current: FloatArray) -> list[ConstraintRow]:
    """Return the inequalities of every joint rule in every store."""
    rows = []
    for rule, members in bindings:
        for weights, constant, factor in rule.build_inequalities():
            rhs = constant + (factor * current[members] @ weights if factor else 0.0)
            if np.isnan(rhs).any():
                raise ValueError(f"Give a current price for every product in {rule}.")
            stores = zip(members.tolist(), np.broadcast_to(rhs, len(members)), strict=True)
            rows += [ConstraintRow(rule, series, weights, value) for series, value in stores]
    return rows


def label_components(first: IntArray, second: IntArray, node_count: int) -> IntArray:
    """Label each node with its connected component, given the edges (first[k], second[k])."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(first)), (first, second)), shape=(node_count, node_count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1], dtype=np.int64)


def split_rows(rows: Sequence[ConstraintRow]) -> list[list[ConstraintRow]]:
    """Split `rows` into sets that share no series."""
    if not rows:
        return []
    edges = np.array([(row.members[0], series) for row in rows for series in row.members])
    labels = label_components(edges[:, 0], edges[:, 1], edges.max() + 1)
    rows_by_label = defaultdict(list)
    for row in rows:
        rows_by_label[labels[row.members[0]]].append(row)
    return list(rows_by_label.values())


def build_component(
    rows: Sequence[ConstraintRow],
    lower: FloatArray,
    upper: FloatArray,
    grids: Sequence[Grid | None],
) -> ConstraintComponent:
    """Return the component that `rows` connect, given the bounds and grids of all series."""
    members = np.unique([series for row in rows for series in row.members])
    matrix = np.zeros((len(rows), len(members)))
    for index, row in enumerate(rows):
        matrix[index, members.searchsorted(row.members)] = row.weights
    rhs, rules = np.array([row.rhs for row in rows]), [row.rule for row in rows]
    member_grids = [grids[series] for series in members]
    return ConstraintComponent(
        members, matrix, rhs, rules, lower[members], upper[members], member_grids
    )
