"""The most profitable prices under all rules and targets."""

import math
from typing import NamedTuple

import numpy as np

from pricing.demand.nested import NestedDemand
from pricing.recommendation.constraints import DRIFT, SeriesConstraints
from pricing.recommendation.eligibility import PricingEligibility
from pricing.recommendation.multipliers import search_multipliers
from pricing.recommendation.objective import compute_derivatives
from pricing.recommendation.optimize import PriceOptimizer
from pricing.recommendation.polytope import Evidence, build_polytope
from pricing.recommendation.targets import TargetSystem
from pricing.rules import RuleClash, Target
from solvers.arrays import BoolArray, FloatArray

OTHER_RULES = "the other rules"
CAP_AND_OTHER_RULES = "`max_changes` and the other rules"


class CategoryProblem(NamedTuple):
    """Maximize `objective` on `demand`, subject to `constraints`, `evidence` and `targets`."""

    demand: NestedDemand
    objective: FloatArray
    constraints: SeriesConstraints
    evidence: Evidence
    targets: TargetSystem

    def build_optimizer(self) -> PriceOptimizer:
        """Return an optimizer over this problem's polytope."""
        return PriceOptimizer(build_polytope(self.constraints, self.evidence), self.demand)

    def fix_series(self, mask: BoolArray) -> "CategoryProblem":
        """Return the problem in which the series of `mask` keep their current prices."""
        is_fixed = self.constraints.is_fixed | mask
        return self._replace(constraints=self.constraints._replace(is_fixed=is_fixed))

    def compute_slacks(self, prices: FloatArray) -> FloatArray:
        """Return the slack of each target constraint at the series' `prices`."""
        return self.targets.compute_slacks(prices, self.demand.predict_units(prices))

    def compute_target_gradient(self, constraint: int, prices: FloatArray) -> FloatArray:
        """Return the gradient of one constraint's slack in the series' prices."""
        layer = self.targets.layer_index[constraint]
        terms = self.targets.layers[layer] * (self.targets.constraint_index[layer] == constraint)
        units = self.demand.predict_units(prices)
        return compute_derivatives(self.demand, terms, prices, units).gradient


class Solution(NamedTuple):
    """The optimum `point` of the variables, and which target constraints it misses.

    `problem` is the one that was solved, with any constraints relaxed for a target.
    """

    problem: CategoryProblem
    optimizer: PriceOptimizer
    point: FloatArray
    multipliers: FloatArray
    is_missed: BoolArray

    @property
    def prices(self) -> FloatArray:
        """The price of each series."""
        return self.optimizer.polytope.get_series_prices(self.point)

    def build_lagrangian(self) -> FloatArray:
        """Return the objective plus the targets at their multipliers."""
        return self.problem.targets.build_lagrangian(self.problem.objective, self.multipliers)


def solve_problem(problem: CategoryProblem) -> Solution:
    """Return the optimum. A violated target relaxes default bounds, then lower-priority rules."""
    solution = _solve_lagrangian(problem)
    if solution.is_missed.any():
        solution = _solve_lagrangian(relax_evidence_bounds(solution))
    while solution.is_missed.any() and (relaxed := drop_lowest_priority_rows(solution)):
        solution = _solve_lagrangian(relaxed)
    return solution


def check_targets(solution: Solution, cause: str = OTHER_RULES) -> None:
    """Raise `RuleClash` for a hard target that neither this step nor later ones can reach.

    A ratio to current prices must hold in each step, since its base moves with the prices. A
    partition's share of a target has already been checked.
    """
    problem, final = solution.problem, None
    for index in np.flatnonzero(solution.is_missed):
        metric, nearest = problem.targets.metrics[index], solution
        if metric.rule.priority is not None or problem.targets.slack_offsets is not None:
            continue
        if metric.rule.has_fixed_base:
            nearest = final = final or _solve_lagrangian(remove_step_bounds(problem))
        if nearest.is_missed[index]:
            prices = nearest.prices
            totals = metric.compute_totals(prices, problem.demand.predict_units(prices))
            raise build_target_error(metric.rule, totals[0] / totals[1], cause)


def build_target_error(rule: Target, value: float, cause: str) -> RuleClash:
    """Return the error for a target whose nearest `value` is limited by `cause`."""
    is_too_low = rule.at_least is not None and value < rule.at_least
    reachable = (
        math.floor(value * 1e4 + 1e-7) if is_too_low else math.ceil(value * 1e4 - 1e-7)
    ) / 1e4
    period = "" if rule.has_fixed_base else " in one period"
    return RuleClash(
        f"No prices reach {rule}. The nearest value that {cause} allow{period} is {reachable:.4f}. "
        "Change the target, or give it a priority to come as near as possible."
    )


def _solve_lagrangian(problem: CategoryProblem) -> Solution:
    optimizer, targets = problem.build_optimizer(), problem.targets
    points: dict[bytes, FloatArray] = {}

    def evaluate_slacks(multipliers: FloatArray) -> FloatArray:
        if (key := multipliers.tobytes()) not in points:
            points[key] = optimizer.maximize(
                targets.build_lagrangian(problem.objective, multipliers)
            )
        return problem.compute_slacks(optimizer.polytope.get_series_prices(points[key]))

    multipliers = search_multipliers(evaluate_slacks, targets.layer_index)
    point = optimizer.improve(points[multipliers.tobytes()], problem.objective, targets)
    slacks = problem.compute_slacks(optimizer.polytope.get_series_prices(point))
    return Solution(problem, optimizer, point, multipliers, slacks < -1e-9)


def relax_evidence_bounds(solution: Solution) -> CategoryProblem:
    """Allow each price its whole step in the direction that helps a missed target."""
    problem, evidence = solution.problem, solution.problem.evidence
    for index in np.flatnonzero(solution.is_missed).tolist():
        gradient = problem.compute_target_gradient(index, solution.prices)
        gradient = np.where(np.isnan(evidence.pinned_prices), gradient, 0.0)
        evidence = evidence._replace(
            requires_increase=evidence.requires_increase | (gradient > 0),
            requires_decrease=evidence.requires_decrease | (gradient < 0),
        )
    return problem._replace(evidence=evidence)


def drop_lowest_priority_rows(solution: Solution) -> CategoryProblem | None:
    """Drop the lowest-priority soft rows, if a violated target has a higher priority."""
    problem, rows = solution.problem, solution.problem.constraints.rows
    target_rank = np.full(len(problem.constraints.current), np.inf)
    for index in np.flatnonzero(solution.is_missed)[::-1]:
        metric = problem.targets.metrics[index]
        target_rank[metric.series] = metric.rule.rank
    has_lower_priority = (rows.rank > target_rank[rows.get_first_columns()]) & (rows.rhs < np.inf)
    if not has_lower_priority.any():
        return None
    is_dropped = has_lower_priority & (rows.rank == rows.rank[has_lower_priority].max())
    rows = rows._replace(rhs=np.where(is_dropped, np.inf, rows.rhs))
    return problem._replace(constraints=problem.constraints._replace(rows=rows))


def remove_step_bounds(problem: CategoryProblem) -> CategoryProblem:
    """Return the problem over the prices that are reachable in any number of periods."""
    constraints, evidence = problem.constraints, problem.evidence
    drift = [bound for bound in constraints.default_bounds if np.all(bound.rule_index == DRIFT)]
    all_false = np.zeros_like(evidence.requires_increase)
    eligibility = np.full_like(evidence.eligibility, PricingEligibility.MEASURED)
    return problem._replace(
        constraints=constraints._replace(step_bounds=[], default_bounds=drift),
        evidence=evidence._replace(
            eligibility=eligibility, requires_increase=all_false, requires_decrease=all_false
        ),
    )
