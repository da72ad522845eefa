"""The rules that given prices violate."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from pricing.demand.nested import NestedDemand
from pricing.estimation.fitting import DemandFit
from pricing.recommendation.constraints import SeriesConstraints, build_constraints, build_rule_set
from pricing.recommendation.targets import build_result, build_target_system
from pricing.recommendation.variables import group_series
from pricing.rules import Rules
from pricing.rules.sparse import find_violated_rows
from pricing.sales.costs import Costs
from solvers.arrays import FloatArray

TOLERANCE = 1e-9


class ViolationKind(Enum):
    """The kind of constraint that is violated."""

    BOUND = auto()
    ROW = auto()
    SOFT_ROW = auto()
    SHARING = auto()
    GRID = auto()


class Violation(NamedTuple):
    """One violated constraint of one series.

    Attributes:
        describe: Returns the rule's description.
        excess: The size of the violation, as a fraction of the prices involved.
        direction: The sign of the change in this price that would reduce it, or 0 for either.
    """

    kind: ViolationKind
    describe: Callable[[], str]
    excess: float
    direction: float = 0.0

    def __str__(self) -> str:
        is_measured = self.kind is not ViolationKind.GRID
        return self.describe() + (f", by {format_distance(self.excess)}" if is_measured else "")


def format_distance(fraction: float) -> str:
    """Format a positive fraction as a percentage that is never shown as zero."""
    return f"{max(fraction, 0.001):.1%}"


def list_violations(
    fit: DemandFit,
    rules: Rules,
    prices: FloatArray,
    current: FloatArray,
    costs: Costs,
    demand: NestedDemand | None = None,
    same_price: bool = False,
    is_partial: bool = False,
) -> list[str]:
    """Describe the rules that each series' price violates, or give "" if there are none.

    The defaults of `recommend` do not count as rules. Targets are checked if `demand` is given.
    With `is_partial`, the fit is of one partition, and only the targets of groups are checked.
    """
    rule_set = build_rule_set(fit.history, rules, is_partial)
    constraints = build_constraints(
        fit.history.catalogue, rule_set, current, costs.gross, same_price
    )
    texts: list[list[str]] = [[] for _ in prices]
    for series, violations in find_violations(constraints, prices).items():
        texts[series] += map(str, violations)
    if demand is not None:
        targets = build_target_system(fit, rule_set, demand, current, costs.gross)
        units = demand.predict_units(prices)
        for metric in targets.list_metrics():
            if not len(metric.series) or (is_partial and metric.rule.group is None):
                continue
            result = build_result(metric.rule, metric.compute_totals(prices, units))
            for series in () if result.is_met else metric.series.tolist():
                texts[series].append(f"{result.description}, at {result.value:.4f}")
    return ["; ".join(dict.fromkeys(parts)) for parts in texts]


def find_violations(
    constraints: SeriesConstraints, prices: FloatArray
) -> dict[int, list[Violation]]:
    """Return the violations of each series that has any, in the order of `ViolationKind`."""
    violations = defaultdict(list)
    for find in (_check_bounds, _check_rows, _check_sharing, _check_grids):
        for series, violation in find(constraints, prices):
            violations[series].append(violation)
    return dict(violations)


def _check_bounds(
    constraints: SeriesConstraints, prices: FloatArray
) -> Iterator[tuple[int, Violation]]:
    for bound in (*constraints.hard_bounds, *constraints.step_bounds):
        for direction, limit in ((1, bound.lower), (-1, bound.upper)):
            excess = direction * (np.asarray(limit) / prices - 1)
            for i in np.flatnonzero(excess > TOLERANCE).tolist():
                describe = partial(bound.describe, i)
                yield i, Violation(ViolationKind.BOUND, describe, excess[i], direction)


def _check_rows(
    constraints: SeriesConstraints, prices: FloatArray
) -> Iterator[tuple[int, Violation]]:
    matrix, rhs, _, rank = constraints.rows
    violated = np.flatnonzero(find_violated_rows(matrix, rhs, prices))
    if not len(violated):
        return
    sides = np.maximum(matrix.maximum(0) @ prices, -(matrix.minimum(0) @ prices))
    excess = (matrix @ prices - rhs) / sides
    for row in violated[np.argsort(rank[violated], kind="stable")].tolist():
        kind = ViolationKind.SOFT_ROW if rank[row] else ViolationKind.ROW
        describe, entries = (
            partial(constraints.describe_row, row),
            slice(*matrix.indptr[row : row + 2]),
        )
        for i, weight in zip(matrix.indices[entries].tolist(), matrix.data[entries], strict=True):
            yield i, Violation(kind, describe, excess[row], -np.sign(weight))


def _check_sharing(
    constraints: SeriesConstraints, prices: FloatArray
) -> Iterator[tuple[int, Violation]]:
    is_fixed = constraints.catalogue.discontinued
    members = group_series(constraints._replace(is_fixed=is_fixed))
    spread = (members.max(prices) / members.min(prices) - 1)[members.segment_ids]
    for i in np.flatnonzero(spread > TOLERANCE).tolist():
        describe = partial(constraints.describe_sharing, i)
        yield i, Violation(ViolationKind.SHARING, describe, spread[i])


def _check_grids(
    constraints: SeriesConstraints, prices: FloatArray
) -> Iterator[tuple[int, Violation]]:
    rule_set = constraints.rule_set
    is_off_grid = rule_set.snap_down(prices * (1 + TOLERANCE)) < prices * (1 - TOLERANCE)
    for i in np.flatnonzero(is_off_grid & (rule_set.grid_rule_index >= 0)).tolist():
        yield i, Violation(ViolationKind.GRID, partial(str, rule_set.get_grid(i)), 0.0)
