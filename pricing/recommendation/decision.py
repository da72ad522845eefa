"""From the optimum to the prices on the sheet: price tests, and the limits on changes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pricing.recommendation.objective import attribute_gains
from pricing.recommendation.polytope import Box
from pricing.recommendation.solution import (
    CAP_AND_OTHER_RULES,
    CategoryProblem,
    Solution,
    check_targets,
    solve_problem,
)
from pricing.rules.base import format_percent
from solvers.arrays import BoolArray, FloatArray

MAX_TEST_REPAIRS = 10
# A current price that is this fraction of the offset from a test price serves as the test.
SAME_TEST_FRACTION = 0.2


class PriceTests(NamedTuple):
    """Each series' relative offset, its centre or NaN for the optimum, and its test's value."""

    offsets: FloatArray
    centers: FloatArray
    values: FloatArray


class Decision(NamedTuple):
    """The variables' `point` with tests, and the optimum that it departs from.

    Attributes:
        withheld: For each series whose change is not made, the cause.
    """

    solution: Solution
    point: FloatArray
    tests: PriceTests
    withheld: dict[int, str]

    @property
    def prices(self) -> FloatArray:
        """The price of each series."""
        return self.solution.optimizer.polytope.get_series_prices(self.point)

    def list_changes(self) -> "Changes":
        """Return the change of each variable."""
        problem, polytope, prices = (
            self.solution.problem,
            self.solution.optimizer.polytope,
            self.prices,
        )
        current, members = problem.constraints.current, polytope.variables.members
        gains = attribute_gains(problem.demand, self.solution.build_lagrangian(), current, prices)
        is_forced = polytope.get_series_prices(polytope.anchor) != current
        return Changes(
            values=members.sum(gains.total + self.tests.values * (prices != self.solution.prices)),
            counts=members.sum(prices != current),
            is_forced=members.sum(is_forced) > 0,
        )


class Changes(NamedTuple):
    """Each variable's gain, its number of changed series, and whether a rule forces it."""

    values: FloatArray
    counts: FloatArray
    is_forced: BoolArray

    def select(self, max_changes: int) -> BoolArray:
        """Return the variables that change: forced ones first, then by value for each series."""
        is_selected, remaining = np.zeros(len(self.values), dtype=bool), max_changes
        for variable in np.lexsort((-self.values / np.maximum(self.counts, 1), ~self.is_forced)):
            if 0 < self.counts[variable] <= remaining:
                is_selected[variable], remaining = True, remaining - self.counts[variable]
        return is_selected


def describe_cap(max_changes: int) -> str:
    """Return the cause of withholding a change beyond `max_changes`."""
    return f"the cap of {max_changes:,} changes went to more urgent ones"


def decide_prices(
    problem: CategoryProblem,
    design_tests: Callable[[Solution], PriceTests],
    min_change: float,
    max_changes: int | None,
) -> Decision:
    """Solve, add tests, withhold the changes that are too small or too many, and solve again.

    Raises:
        RuleClash: A hard target is out of reach.
    """
    solution, current = solve_problem(problem), problem.constraints.current
    check_targets(solution)
    tests = design_tests(solution)
    decision = Decision(solution, _apply_tests(solution, tests), tests, {})
    is_required = ~np.isnan(problem.evidence.pinned_prices)
    while min_change or max_changes is not None:
        solution, prices = decision.solution, decision.prices
        polytope = solution.optimizer.polytope
        members, index = polytope.variables.members, polytope.variables.series_index
        changes = decision.list_changes()
        is_forced = changes.is_forced | (members.sum(is_required) > 0)
        is_small = members.max(np.abs(prices / current - 1)) < min_change - 1e-12
        is_dropped = (is_small & (changes.counts > 0) & ~is_forced)[index]
        if is_dropped.any():
            cause = (
                f"the change would be under the smallest worthwhile, {format_percent(min_change)}"
            )
            candidate = solve_problem(solution.problem.fix_series(is_dropped))
            newly_missed = np.flatnonzero(candidate.is_missed & ~solution.is_missed)
            for constraint in newly_missed:
                is_required[problem.targets.metrics[constraint].series] = True
            if (is_required & is_dropped).any():
                continue
        elif max_changes is not None and changes.counts.sum() > max_changes:
            cause, is_selected = describe_cap(max_changes), changes.select(max_changes)
            candidate = solve_problem(solution.problem.fix_series(~is_selected[index]))
            check_targets(candidate, CAP_AND_OTHER_RULES)
            is_dropped = ~is_selected[index] & (prices != current)
        else:
            break
        withheld = decision.withheld | dict.fromkeys(np.flatnonzero(is_dropped).tolist(), cause)
        decision = Decision(candidate, _apply_tests(candidate, tests), tests, withheld)
    return decision


def _apply_tests(solution: Solution, tests: PriceTests) -> FloatArray:
    """Move each variable from the optimum toward its test price, as far as the rules allow.

    If the tests together would violate a target, drop the least valuable that reduce its slack.
    """
    if not tests.offsets.any():
        return solution.point
    problem, optimizer, optimum = solution.problem, solution.optimizer, solution.point
    members = optimizer.polytope.variables.members
    offsets, centers = members.mean(tests.offsets), members.mean(tests.centers)
    current = members.mean(problem.constraints.current)
    target = np.where(np.isnan(centers) | (offsets == 0), optimum, centers) * (1 + offsets)
    is_current = np.abs(target / current - 1) < SAME_TEST_FRACTION * np.abs(offsets)
    target = optimizer.polytope.variables.snap_nearest(np.where(is_current, current, target))
    target = optimizer.polytope.test_box.clip(target)
    order = np.argsort(members.sum(tests.values), kind="stable")
    min_slacks = np.minimum(problem.compute_slacks(solution.prices), 0)
    for _ in range(MAX_TEST_REPAIRS):
        point = optimizer.round_point(target, optimum, Box(optimum, optimum).include(target))
        prices = optimizer.polytope.get_series_prices(point)
        deficits = min_slacks - problem.compute_slacks(prices)
        if not (deficits > 0).any():
            return point
        for constraint in np.flatnonzero(deficits > 0).tolist():
            gradient = problem.compute_target_gradient(constraint, (prices + solution.prices) / 2)
            slack_loss = np.maximum(members.sum(gradient * (solution.prices - prices)), 0)[order]
            dropped = order[
                (slack_loss > 0) & (np.cumsum(slack_loss) - slack_loss < deficits[constraint])
            ]
            target[dropped] = optimum[dropped]
    return optimum
