"""What spans partitions: the multipliers of targets, and the ranking for `max_changes`.

This is dual decomposition followed by resource allocation. Multipliers are searched on sums over
the partitions. Each partition then gets the share of each target that it attained, and meets that
share on its own, price tests and minimum changes included.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pricing.common.partitions import Partitions
from pricing.recommendation.multipliers import search_multipliers
from pricing.recommendation.polytope import Evidence
from pricing.recommendation.solution import (
    CategoryProblem,
    Solution,
    build_target_error,
    drop_lowest_priority_rows,
    relax_evidence_bounds,
    remove_step_bounds,
)
from pricing.recommendation.targets import TargetConstraint
from solvers.arrays import BoolArray, FloatArray, IntArray


class Allocation(NamedTuple):
    """The parts of one partition's problem that coordination decides."""

    evidence: Evidence
    row_rhs: FloatArray
    is_fixed: BoolArray
    slack_offsets: FloatArray

    def apply(self, problem: CategoryProblem) -> CategoryProblem:
        """Return `problem` with these parts."""
        rows = problem.constraints.rows._replace(rhs=self.row_rhs)
        return problem._replace(
            evidence=self.evidence,
            constraints=problem.constraints._replace(rows=rows, is_fixed=self.is_fixed),
            targets=problem.targets._replace(slack_offsets=self.slack_offsets),
        )


class DualSolution(NamedTuple):
    """Arrays of shape (partitions, constraints), and the catalogue's slacks and metrics."""

    multipliers: FloatArray
    partition_slacks: FloatArray
    slacks: FloatArray
    values: FloatArray


def strip_descriptions(problem: CategoryProblem) -> CategoryProblem:
    """Return `problem` without the closures that describe its bounds, so that it can be pickled."""
    constraints = problem.constraints.map_bounds(lambda bound: bound._replace(description=""))
    return problem._replace(constraints=constraints)


def allocate_targets(
    problems: Partitions[CategoryProblem], constraints: list[TargetConstraint], cause: str
) -> list[Allocation]:
    """Return each partition's share of the targets. The steps are those of `solve_problem`.

    Args:
        constraints: The constraints of the whole catalogue.
        cause: What the error names as the limit on a target.

    Raises:
        RuleClash: A hard target is out of reach.
    """
    layer_index = np.array([constraint.layer for constraint in constraints], dtype=np.int64)
    step: Callable[[Solution], CategoryProblem | None] = relax_evidence_bounds
    dual = _solve_dual(problems, layer_index)
    while (is_missed := dual.slacks < 0).any():
        problems, has_changed = problems.transform(
            partial(_relax_problem, step, is_missed), list(dual.multipliers)
        )
        if not any(has_changed):
            break
        dual, step = _solve_dual(problems, layer_index), drop_lowest_priority_rows
    for index in np.flatnonzero(is_missed):
        rule, nearest = constraints[index].rule, dual
        if rule.priority is None and rule.has_fixed_base:
            nearest = _solve_dual(problems.transform(_remove_step_bounds)[0], layer_index)
        if rule.priority is None and nearest.slacks[index] < 0:
            raise build_target_error(rule, nearest.values[index], cause)
    return problems.map(_build_allocation, list(np.maximum(dual.slacks, 0) - dual.partition_slacks))


def _solve_dual(problems: Partitions[CategoryProblem], layer_index: IntArray) -> DualSolution:
    if not len(layer_index):
        return DualSolution(*np.zeros((2, len(problems), 0)), *np.zeros((2, 0)))
    revenues, sizes = np.array(problems.map(_get_scales)).transpose(1, 0, 2)
    # These factors give a unit of each metric the same price in every partition.
    factors = revenues.sum(axis=0) / sizes.sum(axis=0) * sizes / revenues
    solutions: dict[bytes, DualSolution] = {}

    def evaluate_slacks(multipliers: FloatArray) -> FloatArray:
        if (key := multipliers.tobytes()) not in solutions:
            results = np.array(problems.map(_evaluate_partition, multipliers * factors))
            slacks, (numerators, denominators) = results[:, 0], results[:, 1:].sum(axis=0)
            total = (slacks * sizes).sum(axis=0) / sizes.sum(axis=0)
            solutions[key] = DualSolution(
                multipliers * factors, slacks, total, numerators / denominators
            )
        return solutions[key].slacks

    return solutions[search_multipliers(evaluate_slacks, layer_index).tobytes()]


def _get_scales(problem: CategoryProblem) -> tuple[FloatArray, FloatArray]:
    return problem.targets.revenues, problem.targets.sizes


def _maximize_lagrangian(problem: CategoryProblem, multipliers: FloatArray) -> Solution:
    optimizer = problem.build_optimizer()
    point = optimizer.maximize(problem.targets.build_lagrangian(problem.objective, multipliers))
    return Solution(problem, optimizer, point, multipliers, np.zeros(len(multipliers), dtype=bool))


def _evaluate_partition(problem: CategoryProblem, multipliers: FloatArray) -> FloatArray:
    """Return each constraint's slack, numerator and denominator, of shape (3, constraints)."""
    prices = _maximize_lagrangian(problem, multipliers).prices
    units = problem.demand.predict_units(prices)
    totals = [metric.compute_totals(prices, units) for metric in problem.targets.metrics]
    return np.vstack([problem.targets.compute_slacks(prices, units), np.transpose(totals)])


def _relax_problem(
    step: Callable[[Solution], CategoryProblem | None],
    is_missed: BoolArray,
    problem: CategoryProblem,
    multipliers: FloatArray,
) -> tuple[CategoryProblem, bool]:
    relaxed = step(_maximize_lagrangian(problem, multipliers)._replace(is_missed=is_missed))
    return relaxed or problem, relaxed is not None


def _remove_step_bounds(problem: CategoryProblem) -> tuple[CategoryProblem, None]:
    return remove_step_bounds(problem), None


def _build_allocation(problem: CategoryProblem, slack_offsets: FloatArray) -> Allocation:
    constraints = problem.constraints
    return Allocation(problem.evidence, constraints.rows.rhs, constraints.is_fixed, slack_offsets)
