"""The solvers' values and bounds, against enumerated, published and SCIP optima.

A shortfall or a bound's excess is relative to the optimum, or to 1 if that is more. The random
polytopes have 2 to 8 variables and three rows for each. "Secants" is the bound of the SOCP
relaxation alone. Rows marked "no enumeration" switch vertex enumeration off, to measure the local
search and the relaxations that larger polytopes rely on. The box QPs are those of Vandenbussche
and Nemhauser (2005), Burer and Vandenbussche (2009) and Burer (2010), read from ../shared/data.
"""

import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.measure import Row
from pricing import simulate
from pricing.comparison import families
from pricing.comparison.problems import generate_linear_reward
from pricing.numerics.rng import create_generator
from solvers import PolytopeSolver
from solvers.bounds.linear import LinearBounds
from solvers.feasible_region import FeasibleRegion
from tests.support import solver_accuracy
from tests.support.solver_accuracy import AuditResult
from tests.support.solver_references import compute_upper_bounds, list_assignments, read_box_qp

BOX_QP_DIRECTORY = Path(__file__).parents[3] / "shared" / "data" / "boxqp"
TOLERANCE = 1e-6
MIN_OPTIMAL_SHARES = {"OFUL": 0.99, "LP": 1.0, "Concave QP": 1.0}


def measure_rows() -> Iterator[Row]:
    yield from _measure_box_qps()
    yield from _measure_structured_polytopes()
    yield from _measure_linear_rewards()
    yield from _build_rows(_run_audit(solver_accuracy.audit_by_scip, 70), "SCIP")
    yield from _build_rows(_run_audit(solver_accuracy.audit_by_exact_mode, 16), "SCIP")
    yield from _measure_regret()


def _measure_box_qps() -> Iterator[Row]:
    if not BOX_QP_DIRECTORY.is_dir():
        yield Row("Published box QPs", "skipped: ../shared/data/boxqp is missing")
        return
    ratios = []
    for row in csv.DictReader((BOX_QP_DIRECTORY / "optima.csv").read_text().splitlines()):
        polytope, Q, c = read_box_qp(BOX_QP_DIRECTORY / f"{row['instance']}.in")
        solution = PolytopeSolver(polytope).quadratic(Q, c)
        ratios.append(np.array([solution.value, solution.bound]) / float(row["optimum"]))
    values, bounds = np.array(ratios).T
    is_optimal, median = values >= 1 - TOLERANCE, np.median(bounds)
    yield Row(
        f"Published box QPs, {len(values)} of 20 to 125 variables",
        f"optimal in {is_optimal.sum()}",
        "published optima",
        f"bound {bounds.min():.2f} to {bounds.max():.2f} times the optimum, median {median:.2f}",
        "97% optimal; bound holds, median 1.10, at worst 1.25",
        bool(
            is_optimal.mean() >= 0.97
            and median <= 1.1
            and 1 <= bounds.min() <= bounds.max() <= 1.25
        ),
    )


def _measure_structured_polytopes() -> Iterator[Row]:
    """Half the covariances are ridge posteriors and half are Wishart. Every tenth bound is read."""
    cases = (
        ("simplex of 30 variables", families.build_simplex(30), np.eye(30)),
        ("6 x 6 Birkhoff polytope", families.build_assignment_polytope(6), list_assignments(6)),
    )
    for name, polytope, vertices in cases:
        solver, optimal_count, ratios, count = PolytopeSolver(polytope), 0, [], 300
        for seed in range(count):
            rng = create_generator(seed, 4)
            mean, root, radius = generate_linear_reward(rng, polytope)
            root = rng.normal(size=root.shape) / len(root) ** 0.5 if seed % 2 else root
            solution = solver.optimistic(mean, root.T @ root, radius)
            optimum = compute_upper_bounds(vertices, mean, root.T @ root, radius).max()
            optimal_count += solution.value >= optimum * (1 - TOLERANCE)
            if seed % 20 < 2:
                ratios.append(solution.bound / optimum)
        yield Row(
            f"OFUL on the {name}, {count} problems",
            f"optimal in {optimal_count}",
            "vertex enumeration",
            f"bound {min(ratios):.2f} to {max(ratios):.2f} times the optimum",
            "99% optimal, bound holds",
            bool(optimal_count >= 0.99 * count and min(ratios) >= 1 - TOLERANCE),
        )


def _measure_linear_rewards() -> Iterator[Row]:
    def generate_secant_bound(
        bounds: LinearBounds, level: float | None, _: float
    ) -> Iterator[float]:
        yield bounds._tight_relaxation.compute_bound(level)

    audit = solver_accuracy.audit_by_enumeration
    results = _run_audit(audit, 500)
    yield from _build_rows(results, "vertex enumeration")
    with patch.object(LinearBounds, "_generate_bounds", generate_secant_bound):
        secants = _run_audit(audit, 500)
    with patch.object(FeasibleRegion, "enumerate_vertices", lambda *_: None):
        relaxed = _run_audit(audit, 140)
    for name in "OFUL", "Sieved-Greedy":
        yield from _build_rows({f"{name}, no enumeration": relaxed[name]}, "vertex enumeration")
        for label, ours in (name, results[name]), (f"{name}, no enumeration", relaxed[name]):
            new, old = np.percentile(
                [ours[:, 1], secants[name][: len(ours), 1]], [50, 100], axis=1
            ).T
            yield Row(
                f"Excess of the bound, {label}, {len(ours)} problems",
                f"median {new[0]:z.1%}, worst {new[1]:z.1%}",
                f"secants: median {old[0]:z.1%}, worst {old[1]:.0%}",
                target="both halved",
                met=bool((new <= old / 2).all()),
            )


def _run_audit(audit: Callable[[int], Iterator[AuditResult]], count: int) -> dict[str, np.ndarray]:
    """Return, for each class of problem, rows of (shortfall, slack, violation)."""
    by_class: dict[str, list[list[float]]] = {}
    for seed in range(count):
        for problem_class, *numbers in audit(seed):
            by_class.setdefault(problem_class, []).append(numbers)
    return {problem_class: np.array(numbers) for problem_class, numbers in by_class.items()}


def _build_rows(results: dict[str, np.ndarray], reference: str) -> Iterator[Row]:
    for problem_class, numbers in results.items():
        shortfalls, slacks, violations = numbers.T
        optimal_count = np.count_nonzero(shortfalls <= TOLERANCE)
        is_valid = violations.max() <= TOLERANCE and slacks.min() >= -TOLERANCE
        share = MIN_OPTIMAL_SHARES.get(problem_class, 0.0)
        yield Row(
            f"{problem_class}, {len(numbers)} problems",
            f"optimal in {optimal_count}; shortfall {shortfalls.max():z.2%} at worst",
            reference,
            f"violation at most {violations.max():.0e}; bound {slacks.min():z.1%} to "
            f"{slacks.max():z.1%} high",
            "feasible, bound holds" + f", {share:.0%} optimal" * bool(share),
            bool(is_valid and optimal_count >= share * len(numbers)),
        )


def _measure_regret() -> Iterator[Row]:
    results = simulate("feature-polytope", jobs=1)
    late = results.checkpoints >= results.scenario.rounds / 10
    for (label, means), curve in zip(results.compute_means().items(), results.regret, strict=True):
        power = np.polyfit(np.log(results.checkpoints[late]), np.log(curve[late]), 1)[0]
        explores = label != "greedy"
        yield Row(
            f"Regret on feature-polytope, {label}",
            f"{means['regret']:.0f} ± {means['regret_se']:.0f}",
            result=f"grows as rounds^{power:.2f}; violation {means['violation']:.0e}",
            target="power at most 0.6, feasible" * explores,
            met=bool(power <= 0.6 and means["violation"] <= TOLERANCE) if explores else None,
        )
