"""Audits of the solvers on seeded random problems, against reference optima."""

from collections.abc import Iterator
from typing import NamedTuple

from pricing.comparison import families
from pricing.comparison import problems as generators
from pricing.numerics.rng import create_generator
from solvers import Polytope, PolytopeSolver, Solution
from tests.support.solver_references import (
    VertexGraph,
    compute_upper_bounds,
    solve_quadratic_by_scip,
)


class AuditResult(NamedTuple):
    """`shortfall` and `slack` are relative to the optimum, or to 1 if that is more."""

    problem_class: str
    shortfall: float
    slack: float
    """How far the bound is above the optimum."""
    violation: float
    """Of the polytope, or of the sieve."""

    @classmethod
    def from_solution(
        cls,
        problem_class: str,
        polytope: Polytope,
        solution: Solution,
        optimum: float,
        sieve_violation: float = 0.0,
    ) -> "AuditResult":
        scale, violation = (
            max(abs(optimum), 1.0),
            max(polytope.violation(solution.point), sieve_violation),
        )
        return cls(
            problem_class,
            (optimum - solution.value) / scale,
            (solution.bound - optimum) / scale,
            violation,
        )


def audit_by_enumeration(seed: int) -> Iterator[AuditResult]:
    """Audit an LP, OFUL and Sieved-Greedy, on a polytope of 2 to 8 features."""
    rng = create_generator(seed, 1)
    polytope = families.generate_feature_polytope(rng, 2 + seed % 7)
    mean, root, radius = generators.generate_linear_reward(rng, polytope)
    posterior = mean, root.T @ root, radius
    solver, graph = PolytopeSolver(polytope), VertexGraph.from_polytope(polytope)
    yield AuditResult.from_solution(
        "LP", polytope, solver.linear(mean), (graph.vertices @ mean).max()
    )
    yield AuditResult.from_solution(
        "OFUL", polytope, solver.optimistic(*posterior), graph.maximize_upper_bound(*posterior)
    )
    bounds = solver.linear_bounds(mean, root, radius)
    sieved = bounds.best_above(generators.sample_binding_level(rng, bounds))
    optimum = graph.maximize_sieved_mean(*posterior, sieved.level)
    sieve_violation = sieved.level - float(compute_upper_bounds(sieved.point, *posterior))
    yield AuditResult.from_solution("Sieved-Greedy", polytope, sieved, optimum, sieve_violation)


def audit_by_scip(seed: int) -> Iterator[AuditResult]:
    """Audit a concave and a non-concave QP, in 2 to 8 variables."""
    rng = create_generator(seed, 2)
    polytope = families.generate_feature_polytope(rng, 2 + seed % 7)
    for problem_class, concave in ("Concave QP", True), ("Non-concave QP", False):
        _, Q, c = generators.generate_quadratic_problem(rng, polytope, concave)
        x = solve_quadratic_by_scip(polytope, Q, c)
        yield AuditResult.from_solution(
            problem_class, polytope, PolytopeSolver(polytope).quadratic(Q, c), x @ Q @ x + c @ x
        )


def audit_by_exact_mode(seed: int) -> Iterator[AuditResult]:
    """Audit OFUL and Sieved-Greedy on 2 or 3 prices, against SCIP as `exact=True` calls it."""
    rng = create_generator(seed, 3)
    polytope = families.generate_price_polytope(rng, 2 + seed % 2)
    reward, solver = generators.generate_price_reward(rng, polytope), PolytopeSolver(polytope)
    local, exact = (solver.quartic_bounds(*reward, exact=mode) for mode in (False, True))
    yield AuditResult.from_solution(
        "OFUL on prices", polytope, local.most_optimistic(), exact.highest_upper()
    )
    sieved = local.best_above(generators.sample_binding_level(rng, local))
    optimum, sieve_violation = (
        exact.best_above(sieved.level).value,
        sieved.level - local.upper(sieved.point),
    )
    yield AuditResult.from_solution(
        "Sieved-Greedy on prices", polytope, sieved, optimum, sieve_violation
    )
