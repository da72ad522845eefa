"""Smallest conflicts among joint rules, by the implicit hitting set method.

A conflict (an irreducible infeasible subsystem) intersects every correction set, that is, every
set of constraints whose removal restores feasibility. Constraints are numbered as in
`PriceProgram.iterate_residuals`.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from pricing.rules.components import ConstraintComponent
from pricing.rules.projection import PriceProgram
from solvers.milp import find_minimum_hitting_set, get_value

# Proving that no smaller conflict exists can take exponentially many iterations.
MAX_HITTING_SETS = 60


class Conflict(NamedTuple):
    """Constraints that cannot all hold: row indices, and member indices for the other kinds."""

    rows: list[int]
    lower: list[int]
    upper: list[int]
    grids: list[int]


def find_minimal_conflict(component: ConstraintComponent, typical_price: float) -> Conflict:
    """Return a smallest conflict of an infeasible component.

    Grids are included only if the continuous relaxation is feasible.
    """
    if conflict := _find_pairwise_conflict(component):
        return conflict
    member_count, row_count = len(component.members), len(component.rhs)
    relaxed = component._replace(grids=[None] * member_count)
    if find_correction_set(relaxed, range(row_count + 2 * member_count), typical_price) is None:
        component = relaxed
    indices = _find_smallest_infeasible_subset(component, typical_price)
    for member, grid in enumerate(component.grids):
        grids = [*component.grids[:member], None, *component.grids[member + 1 :]]
        relaxed = component._replace(grids=grids)
        if grid is not None and find_correction_set(relaxed, indices, typical_price) is None:
            component = relaxed
    return Conflict(
        rows=[index for index in sorted(indices) if index < row_count],
        lower=[j for j in range(member_count) if row_count + j in indices],
        upper=[j for j in range(member_count) if row_count + member_count + j in indices],
        grids=[j for j in range(member_count) if component.grids[j] is not None],
    )


def find_correction_set(
    component: ConstraintComponent, enforced: Collection[int], typical_price: float
) -> set[int] | None:
    """Return a small correction set outside `enforced`, or None if `enforced` is infeasible."""
    program = PriceProgram(component.grids, typical_price)
    slacks = {}
    for index, residual in program.iterate_residuals(component):
        slacks[index] = program.add_variable(0, 0 if index in enforced else None)
        program.add_constraint(residual <= slacks[index])
    if program.minimize_sum(slacks.values()) is None:
        return None
    return {index for index, slack in slacks.items() if get_value(slack) > 1e-9}


def _find_pairwise_conflict(component: ConstraintComponent) -> Conflict | None:
    """Find the usual conflict without a solver: a gap, and one bound on each of its products."""
    matrix = component.matrix
    norms, term_counts = np.linalg.norm(matrix, axis=1), np.count_nonzero(matrix, axis=1)
    are_opposite = matrix @ matrix.T < (1e-9 - 1) * np.outer(norms, norms)
    rhs = component.rhs / norms
    if (term_counts == 1).any() or (are_opposite & (rhs[:, None] + rhs < 0)).any():
        return None  # A conflict of only two constraints may exist.
    for row in np.flatnonzero(component.find_unsatisfiable_rows() & (term_counts == 2)).tolist():
        lower, upper = (np.flatnonzero(sign * matrix[row] > 0).tolist() for sign in (1, -1))
        return Conflict([row], lower, upper, [])
    return None


def _find_smallest_infeasible_subset(
    component: ConstraintComponent, typical_price: float
) -> set[int]:
    """After `MAX_HITTING_SETS` iterations, a deletion filter gives an irreducible subset."""
    correction_sets: list[set[int]] = []
    subset: set[int] = set()
    while correction := find_correction_set(component, subset, typical_price):
        correction_sets.append(correction)
        is_exact = len(correction_sets) <= MAX_HITTING_SETS
        subset = find_minimum_hitting_set(correction_sets) if is_exact else subset | correction
    if len(correction_sets) > MAX_HITTING_SETS:
        for index in sorted(subset):
            if find_correction_set(component, subset - {index}, typical_price) is None:
                subset.remove(index)
    return subset
