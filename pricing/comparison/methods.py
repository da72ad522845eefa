"""The methods that solve each class of problem."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pricing.comparison.problems import ProblemClass, create_bounds
from pricing.demand.curves import LINEAR, DemandCurve, DemandPosterior
from pricing.pricers.single.price_range import NO_GRID, PriceRange
from solvers import Backend, PolytopeSolver, Solution
from solvers.backends import resolve_backend
from solvers.jit import jit_kernel
from solvers.problems import BanditProblem, LinearProblem, Problem, QuadraticProblem, QuarticReward

DEFAULT_BACKEND = "highs"
EXACT_METHOD = "branch and bound"

# The method that policies use on each class, and the methods of `Backend` that it calls.
_QP_ASCENT = "SOCP + QP ascent", ["concave", "cone"]
_DEFAULT_METHODS = {
    ProblemClass.LINEAR: ("LP", ["linear"]),
    ProblemClass.CONCAVE: ("QP", ["concave"]),
    ProblemClass.NON_CONCAVE: ("local search", ["concave"]),
    ProblemClass.OFUL_FEATURES: ("vertex search", ["linear"]),
    ProblemClass.SIEVED_FEATURES: ("vertex search", ["linear"]),
}


class Method(NamedTuple):
    """One method on one back end. `name` and `backend` are its labels in the results."""

    name: str
    backend: str
    solve: Callable[[PolytopeSolver, Any], Solution]
    backend_type: str | type[Backend] = DEFAULT_BACKEND


def list_methods(
    problem_class: ProblemClass, backends: Mapping[str, type[Backend]], exact: bool
) -> Iterator[Method]:
    """Yield each back end that differs from the default on this class, then the other methods."""
    name, calls = _DEFAULT_METHODS.get(problem_class, _QP_ASCENT)
    default = resolve_backend(DEFAULT_BACKEND)
    for label, backend in backends.items():
        if backend is default or any(getattr(backend, f) is not getattr(default, f) for f in calls):
            yield Method(name, label, solve_problem, backend)
    if problem_class.name.startswith("OFUL"):
        yield Method("SOCP alone", DEFAULT_BACKEND, _solve_relaxation)
    if problem_class == ProblemClass.OFUL_FEATURES:
        yield Method("box, 2d LPs", DEFAULT_BACKEND, _solve_box_confidence_set)
    if problem_class.name.endswith("RANGE"):
        yield Method("exact roots", "numba", _solve_by_root_finding)
    if exact and problem_class not in (ProblemClass.LINEAR, ProblemClass.CONCAVE):
        yield Method(EXACT_METHOD, "scip", partial(solve_problem, exact=True))


def solve_problem(solver: PolytopeSolver, problem: Problem, exact: bool = False) -> Solution:
    """Solve a problem by the method that a policy uses."""
    if isinstance(problem, LinearProblem):
        return solver.linear(problem.c)
    if isinstance(problem, QuadraticProblem):
        return solver.quadratic(problem.Q, problem.c, exact=exact)
    bounds = create_bounds(solver, problem.reward, exact)
    return bounds.most_optimistic() if problem.level is None else bounds.best_above(problem.level)


def _solve_relaxation(solver: PolytopeSolver, problem: BanditProblem) -> Solution:
    return create_bounds(solver, problem.reward).relaxed()


def _solve_box_confidence_set(solver: PolytopeSolver, problem: BanditProblem) -> Solution:
    assert not isinstance(problem.reward, QuarticReward)
    mean, root, radius = problem.reward
    return solver.box_optimistic(mean, root.T @ root, radius)


def _solve_by_root_finding(_: PolytopeSolver, problem: BanditProblem) -> Solution:
    """Solve a problem in one price as a `Pricer` does, from the roots of U and its derivative."""
    polytope, reward, level = problem
    assert isinstance(reward, QuarticReward)
    (intercept, slope), (intercept_root, slope_root) = reward.means[0], reward.roots[0].T
    slope_variance = slope_root.dot(slope_root)
    pivot = -intercept_root.dot(slope_root) / (slope_variance or 1.0)
    level_root = intercept_root + pivot * slope_root
    curve = DemandCurve(LINEAR, pivot, intercept + slope * pivot, slope)
    posterior = DemandPosterior(curve, level_root.dot(level_root), slope_variance, 0.0, 0.0, 0.0)
    prices = PriceRange(polytope.lower[0], polytope.upper[0], reward.offsets[0], NO_GRID)
    price, value = _find_price(
        prices, posterior, reward.radius, math.nan if level is None else level
    )
    return Solution(np.array([price]), value, lambda: value)


@jit_kernel
def _find_price(
    prices: PriceRange, posterior: DemandPosterior, radius: float, level: float
) -> tuple[float, float]:
    """Return Sieved-Greedy's price and profit or, if `level` is NaN, OFUL's price and U."""
    bounds = prices.bounds(posterior, radius)
    if math.isnan(level):
        return bounds.most_optimistic(), bounds.highest_upper()
    price = bounds.best_above(level)
    return price, prices.compute_profit(posterior.mean_curve, price)
