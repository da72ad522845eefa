"""The time of solves over a polytope, through `PolytopeSolver` with its checks.

Feature polytopes have three rows for each variable. A first LP includes building the polytope and
the solver. SCIP's time is the faster of a plain model and `exact=True`. OFUL on 100 features is
measured in `linprog` solves on the same polytope, of which ascent by LPs alone took 104. The
baseline on box QPs is the convex-concave procedure from nine starts.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import cvxpy
import numpy as np
from scipy.optimize import linprog

from benchmarks.measure import (
    Job,
    Row,
    build_speedup_row,
    format_duration,
    time_best_of,
    time_interleaved,
)
from benchmarks.suites.solver_accuracy import BOX_QP_DIRECTORY, TOLERANCE
from pricing import Bandit
from pricing.comparison import families
from pricing.comparison.problems import create_bounds, generate_linear_reward, generate_price_reward
from pricing.numerics.rng import create_generator
from solvers import Polytope, PolytopeSolver
from solvers.backends.highs import Highs
from solvers.problems import QuadraticProblem, record_problems
from solvers.quadratic import ConvexConcaveProcedure, Quadratic
from tests.support.solver_references import read_box_qp, solve_optimistic_by_scip


def measure_rows() -> Iterator[Row]:
    yield from _time_linear_programs()
    yield from _time_first_linear_programs()
    yield from _time_quadratic_programs()
    yield from _time_box_qps()
    yield _time_small_oful()
    yield _time_large_oful()
    yield from _time_sizes()


def _create_job(solve: Callable[[Any], object], items: Sequence[Any]) -> Job:
    return Job(lambda: [solve(item) for item in items], len(items))


def _solve_by_linprog(polytope: Polytope, c: Any) -> Any:
    bounds = np.column_stack([polytope.lower, polytope.upper])
    return linprog(-c, polytope.A, polytope.b, polytope.A_eq, polytope.b_eq, bounds)


def _time_linear_programs() -> Iterator[Row]:
    for size, lints_target in (5, 30), (20, 10), (100, 4):
        rng = create_generator(0, size)
        polytope = families.generate_feature_polytope(rng, size)
        bandit, theta = Bandit(size, "lints", seed=0), rng.normal(size=size)
        with record_problems() as problems:
            for _ in range(1000):
                action = bandit.choose(polytope).action
                bandit.observe(action, theta @ action + rng.normal())
        cases = (
            ("1,000 rounds of LinTS", [problem.c for problem in problems], lints_target),
            ("unrelated objectives", rng.normal(size=(2000 // size, size)), None),
        )
        for name, objectives, target in cases:
            ours = _create_job(PolytopeSolver(polytope).linear, objectives)
            sample = objectives[:: len(objectives) // 20]
            baseline = _create_job(partial(_solve_by_linprog, polytope), sample)
            times = time_interleaved(ours, baseline, turns=2 if size > 20 else 7)
            yield build_speedup_row(f"LP, {size} variables, {name}", *times, "linprog", target)


def _time_first_linear_programs() -> Iterator[Row]:
    def solve_from_scratch(source: Polytope, c: Any) -> object:
        return PolytopeSolver(Polytope(A_eq=source.A_eq, b_eq=source.b_eq, lower=0)).linear(c)

    rng = create_generator(0, 0)
    cases = (
        ("a flow of 1,200 arcs", families.generate_flow_polytope(rng, 1200)),
        ("Birkhoff 30", families.build_assignment_polytope(30)),
    )
    for name, polytope in cases:
        c = -rng.uniform(1, 10, polytope.dimension)
        jobs = (
            Job(partial(solve, polytope, c)) for solve in (solve_from_scratch, _solve_by_linprog)
        )
        work = f"First LP with no upper bounds, {name}"
        yield build_speedup_row(work, *time_interleaved(*jobs), "linprog", 0.5)


def _time_quadratic_programs() -> Iterator[Row]:
    for size, target in (2, None), (20, 40), (100, None):
        rng = create_generator(1, size)
        polytope = families.generate_price_polytope(rng, size)
        rewards = (generate_price_reward(rng, polytope) for _ in range(400 // size + 10))
        profits = [(means[:, 1:], means[:, 0] - cost @ means[:, 1:]) for cost, means, *_ in rewards]
        solver = PolytopeSolver(polytope)
        ours = _create_job(lambda terms, solver=solver: solver.quadratic(*terms), profits * 10)
        baseline = _create_job(_compile_cvxpy(polytope), profits[:30])
        times = time_interleaved(ours, baseline, turns=3 if size > 20 else 20)
        yield build_speedup_row(f"Concave QP, {size} products", *times, "cvxpy", target)


def _compile_cvxpy(polytope: Polytope) -> Callable[[Any], object]:
    size = polytope.dimension
    x, root, slope = cvxpy.Variable(size), cvxpy.Parameter((size, size)), cvxpy.Parameter(size)
    constraints = [polytope.A @ x <= polytope.b, polytope.lower <= x, x <= polytope.upper]
    problem = cvxpy.Problem(cvxpy.Maximize(slope @ x - cvxpy.sum_squares(root @ x)), constraints)

    def solve(terms: Any) -> object:
        Q, slope.value = terms
        root.value = np.linalg.cholesky(-(Q + Q.T) / 2).T
        return problem.solve(solver="CLARABEL")

    return solve


def _time_box_qps() -> Iterator[Row]:
    def solve(problem: QuadraticProblem) -> Any:
        return PolytopeSolver(problem.polytope).quadratic(problem.Q, problem.c)

    def ascend_from_nine_starts(problem: QuadraticProblem) -> object:
        polytope, Q, c = problem
        objective = Quadratic(-2 * Q, c).normalize()[0]
        procedure = ConvexConcaveProcedure(Highs(polytope, 60.0), objective)
        maxima = [
            procedure.run(x, is_coarse=True) for x in create_generator(0, 0).random((9, len(c)))
        ]
        return procedure.run(max(maxima, key=objective.evaluate))

    if problems := [read_box_qp(path) for path in sorted(BOX_QP_DIRECTORY.glob("*.in"))]:
        methods = solve, ascend_from_nine_starts, lambda problem: solve(problem).bound
        ours, baseline, total = time_interleaved(
            *(_create_job(each, problems) for each in methods), turns=2
        )
        work = f"Published box QPs (the bound adds {format_duration(total - ours)})"
        yield build_speedup_row(work, ours, baseline, "nine starts", 1)


def _time_small_oful() -> Row:
    def solve(polytope: Polytope, *posterior: Any, exact: bool = False) -> float:
        return PolytopeSolver(polytope).optimistic(*posterior, exact=exact).value

    ours = plain = exact = 0.0
    sizes, match_count = [5, 6, 7, 8] * 2, 0
    for seed, size in enumerate(sizes):
        rng = create_generator(2, seed)
        polytope = families.generate_feature_polytope(rng, size)
        mean, root, radius = generate_linear_reward(rng, polytope)
        problem = polytope, mean, root.T @ root, radius
        ours += time_best_of(partial(solve, *problem))
        exact += time_best_of(partial(solve, *problem, exact=True), 1)
        plain += time_best_of(partial(solve_optimistic_by_scip, *problem), 1)
        match_count += solve(*problem) >= solve(*problem, exact=True) * (1 - TOLERANCE)
    work = f"OFUL, 5 to 8 variables; SCIP's value in {match_count} of {len(sizes)}"
    row = build_speedup_row(work, ours / len(sizes), min(plain, exact) / len(sizes), "SCIP", 10)
    return row._replace(met=row.met and match_count == len(sizes))


def _time_large_oful() -> Row:
    rng = create_generator(3, 100)
    polytope = families.generate_feature_polytope(rng, 100)
    reward = generate_linear_reward(rng, polytope)
    ours = Job(lambda: create_bounds(PolytopeSolver(polytope), reward).most_optimistic())
    baseline = _create_job(partial(_solve_by_linprog, polytope), rng.normal(size=(10, 100)))
    oful, lp = time_interleaved(ours, baseline, turns=3)
    return build_speedup_row("OFUL, 100 features", oful, 104 * lp, "104 x linprog", 5)


def _time_sizes() -> Iterator[Row]:
    def generate_hull(rng: Any, count: int) -> Polytope:
        return Polytope.from_vertices(rng.normal(size=(count, 10)))

    cases = (
        ("features", families.generate_feature_polytope, generate_linear_reward, (2, 20, 100)),
        ("joint prices", families.generate_price_polytope, generate_price_reward, (2, 20, 100)),
        ("vertices of 10 features", generate_hull, generate_linear_reward, (20, 2000)),
    )
    for name, generate_polytope, generate_reward, sizes in cases:
        for size in sizes:
            rng = create_generator(3, size)
            polytope = generate_polytope(rng, size)
            create = partial(
                create_bounds, PolytopeSolver(polytope), generate_reward(rng, polytope)
            )
            oful = time_best_of(lambda create=create: create().most_optimistic(), 1)
            sieved = time_best_of(lambda create=create: create().sieved(0.5), 1)
            yield Row(
                f"OFUL / Sieved-Greedy, {size:,} {name}",
                f"{format_duration(oful)} / {format_duration(sieved)}",
            )
